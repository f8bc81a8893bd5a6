//! What the status page remembers, and the search for refusals.

use std::io::Write;
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;
use std::process::Command;

use rustix::process::{Pid, Signal, getpriority_process};
use serde_json::{Value, json};

use crate::support::*;

const RULES: &str = "User-agent: *\nDisallow: /no\n";

fn found(gate: &Robotgate, query: &str) -> Vec<Value> {
    let report = gate.report(&format!("?q={query}"));
    let refusals = report["sites"][0]["latest_refusals"].as_array().unwrap().clone();
    assert_eq!(report["found"], refusals.len());
    refusals
}

#[test]
fn counts_and_refusals_outlast_a_stop_and_a_kill() {
    let setup = Setup::new(RULES);
    let mut gate = setup.start();
    gate.get(GPTBOT, "/bytes/5000");
    gate.from("192.0.2.1", GPTBOT, "/no");
    gate.process.stop();

    let mut gate = setup.start();
    gate.from("192.0.2.2", GPTBOT, "/no/killed");
    let is_saved =
        || std::fs::read(setup.path("state/history.sqlite-wal")).unwrap().windows(6).any(|six| six == b"killed");
    eventually("it saves by itself", is_saved);
    assert_eq!(gate.report("")["requests"], 3);
    gate.process.signal(Signal::KILL);
    gate.process.wait();

    let gate = setup.start();
    let site = &gate.report("")["sites"][0];
    let in_chart: u64 =
        site["chart"]["bars"].as_array().unwrap().iter().map(|bar| bar["refused"].as_u64().unwrap()).sum();
    assert_eq!(json!([site["requests"], site["crawlers"][0]["broken"][0]["count"], in_chart]), json!([3, 2, 2]));
    assert_eq!(json!([site["cost"]["saved"]["requests"], site["cost"]["saved"]["bytes"]]), json!([2, null]));
    assert_eq!([found(&gate, "192.0.2.1").len(), found(&gate, "192.0.2.2").len()], [1, 1]);
    for file in ["history.sqlite", "history.sqlite-wal"] {
        assert_eq!(std::fs::metadata(setup.path("state").join(file)).unwrap().permissions().mode() & 0o777, 0o600);
    }
}

#[test]
fn a_customers_refusal_is_found_among_a_crawlers_and_its_remedy_works() {
    let setup = Setup::new(RULES);
    let gate = setup.start();
    setup.command(&["bans", "add", "2001:db8::/48"]).success();
    assert_eq!(gate.from("2001:db8::7", FIREFOX, "/caf%C3%A9?order=1").status, 403);
    let mut client = Client::connect(gate.proxy);
    for number in 0..2000 {
        client.get(GPTBOT, "/no", &format!("X-Forwarded-For: 198.18.{}.{}\r\n", number / 250, number % 250));
    }
    let queries = [
        "2001:db8::7",
        "+2001:0DB8:0::8.",
        "2001:db8::/32",
        "browsers",
        "firefox/140",
        "/café",
        "https://example.org/caf%25C3",
    ];
    for query in queries {
        assert_eq!(found(&gate, query).len(), 1, "{query}");
    }
    assert_eq!([found(&gate, "2001:db8:1::7").len(), found(&gate, "198.18.7.24").len()], [0, 1]);
    assert!(gate.admin("/").text().contains("/caf%C3%A9"), "the first page shows it too");

    let page = gate.admin("/?q=2001:db8::7").text();
    let today = jiff::Timestamp::now().strftime("%Y-%m-").to_string();
    assert!(
        ["1 refusal found", &today, "<code>banned</code>", FIREFOX].iter().all(|words| page.contains(words)),
        "{page}"
    );
    let remedy = found(&gate, "firefox")[0]["remedy"].as_str().unwrap().to_owned();
    let command: Vec<&str> = remedy.split('`').nth(1).unwrap().split(' ').skip(1).collect();
    setup.command(&command).success();
    assert_eq!(gate.from("2001:db8::7", FIREFOX, "/").status, 200);
    assert!(gate.admin("/?q=2001:db8::7").text().contains("The ban has ended"));
}

#[test]
fn addresses_go_when_their_time_is_up_and_the_counts_stay() {
    let setup = Setup::new(RULES);
    let gate = setup.start();
    gate.from("192.0.2.1", GPTBOT, "/no");
    assert!(gate.admin("/?q=192.0.2.1").text().contains("kept for 7 d") && found(&gate, "192.0.2.1").len() == 1);
    setup.write_main("", "[history]\nkeep_addresses = '1ms'");
    eventually("it has expired", || found(&gate, "192.0.2.1").is_empty());
    assert_eq!(gate.report("")["refused"]["403"], 1);
}

#[test]
fn a_history_that_cannot_be_used_stops_nothing_and_is_not_lost() {
    let setup = Setup::new(RULES);
    let works = |gate: &Robotgate| gate.status(GPTBOT, "/no") == 403 && gate.report("")["requests"] == 1;
    setup.write("state/history.sqlite", "not a database, but somebody may want it");
    let mut gate = setup.start();
    assert!(works(&gate) && gate.process.log().contains("starts anew") && gate.metric("history_ok", &[]) == 1.0);
    assert!(setup.read("state/history.sqlite.damaged").starts_with("not a database"));
    gate.process.stop();

    let database = rusqlite::Connection::open(setup.path("state/history.sqlite")).unwrap();
    database.execute_batch("PRAGMA user_version = 2").unwrap();
    drop(database);
    let of_a_later_version = std::fs::read(setup.path("state/history.sqlite")).unwrap();
    let mut gate = setup.start();
    assert!(
        works(&gate)
            && gate.admin("/").text().contains("from a later version")
            && gate.metric("history_ok", &[]) == 0.0
    );
    gate.process.stop();
    assert!(std::fs::read(setup.path("state/history.sqlite")).unwrap() == of_a_later_version);
}

#[test]
fn what_cannot_be_saved_now_is_saved_later() {
    let setup = Setup::new(RULES);
    let gate = setup.start();
    let other_writer = rusqlite::Connection::open(setup.path("state/history.sqlite")).unwrap();
    other_writer.execute_batch("BEGIN IMMEDIATE").unwrap();
    assert_eq!(gate.status(GPTBOT, "/no"), 403);
    assert!(gate.admin("/").text().contains("cannot save the history"));
    assert_eq!(gate.status(GPTBOT, "/no"), 403);
    drop(other_writer);
    let report = gate.report("");
    assert_eq!(json!([report["requests"], report["problems"]]), json!([2, []]));
}

#[test]
fn only_the_thread_that_saves_the_history_has_a_lower_priority() {
    let setup = Setup::new("");
    let gate = setup.start();
    let usual = getpriority_process(None).unwrap();
    let lowered = || -> Vec<String> {
        let name_if_lowered = |thread: std::fs::DirEntry| {
            let id = Pid::from_raw(thread.file_name().to_str()?.parse().ok()?)?;
            let name = std::fs::read_to_string(thread.path().join("comm")).ok()?;
            (getpriority_process(Some(id)).ok()? > usual).then_some(name)
        };
        gate.process.threads().filter_map(name_if_lowered).collect()
    };
    eventually("the history gives way", || lowered() == ["history\n"]);
}

fn lock_history(setup: &Setup) -> rusqlite::Connection {
    let other_writer = rusqlite::Connection::open(setup.path("state/history.sqlite")).unwrap();
    other_writer.execute_batch("BEGIN IMMEDIATE").unwrap();
    other_writer
}

#[test]
fn a_stop_waits_for_a_slow_save_asks_systemd_for_time_and_leaves_one_file() {
    let setup = Setup::new(RULES);
    let systemd = UnixDatagram::bind(setup.path("notify")).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let mut command = Command::new(BINARY);
    command.args(["run", "--config", &setup.arg("robotgate.toml")]).env("NOTIFY_SOCKET", setup.path("notify"));
    let mut gate = setup.start_with(&mut command);
    let other_writer = lock_history(&setup);
    gate.get(GPTBOT, "/no");
    gate.process.signal(Signal::TERM);
    let heard = std::iter::repeat_with(|| {
        let mut message = [0; 64];
        systemd.recv(&mut message).unwrap();
        message
    });
    heard.filter(|message| message.starts_with(b"EXTEND_TIMEOUT_USEC=")).nth(1);
    drop(other_writer);
    assert!(gate.process.wait().success() && !setup.path("state/history.sqlite-wal").exists());
    assert_eq!(setup.start().report("")["requests"], 1);
}

#[test]
fn a_history_that_was_read_only_is_shown_and_is_saved_once_it_is_writable() {
    let setup = Setup::new(RULES);
    let mut gate = setup.start();
    gate.get(GPTBOT, "/no");
    gate.process.stop();
    let set_mode = |mode| {
        std::fs::set_permissions(setup.path("state/history.sqlite"), PermissionsExt::from_mode(mode)).unwrap();
    };
    set_mode(0o400);
    // For root, a file's mode counts only without this capability.
    let start: &[&str] = if rustix::process::geteuid().is_root() {
        &["setpriv", "--bounding-set=-dac_override", BINARY]
    } else {
        &[BINARY]
    };
    let mut gate = setup.start_with(Command::new(start[0]).args(&start[1..]).args([
        "run",
        "--config",
        &setup.arg("robotgate.toml"),
    ]));
    gate.get(GPTBOT, "/no");
    let report = gate.report("");
    assert!(report["requests"] == 1 && report["problems"].to_string().contains("cannot save the history"), "{report}");
    set_mode(0o600);
    gate.wait_for_metric("history_ok", &[], 1.0);
    gate.process.stop();
    assert_eq!(setup.start().report("")["requests"], 2);
}

#[test]
fn status_views_that_pile_up_leave_room_for_health_checks_and_go_with_their_clients() {
    let setup = Setup::new(RULES);
    let gate = setup.start();
    let _other_writer = lock_history(&setup);
    let ask = || {
        let mut socket = Client::socket(gate.admin);
        socket.write_all(b"GET /status.json HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n").unwrap();
        socket.set_nonblocking(true).unwrap();
        socket
    };
    // Each view waits two seconds for the lock, so answering all of these would outlast the test's patience.
    let waiting: Vec<TcpStream> = (0..40).map(|_| ask()).collect();
    let is_turned_away = |socket: &TcpStream| {
        let mut start = [0; 12];
        socket.peek(&mut start).is_ok() && start == *b"HTTP/1.1 503"
    };
    eventually("further views are turned away", || waiting.iter().any(is_turned_away));
    assert_eq!(["/healthz", "/readyz", "/metrics"].map(|path| gate.admin(path).status), [200; 3]);
    drop(waiting);
    eventually("a view is made again", || gate.admin("/status.json").status == 200);
}

#[test]
fn the_json_of_an_unknown_site_is_not_found() {
    let setup = Setup::new(RULES);
    let unknown = setup.start().admin("/status.json?site=shop");
    assert!(unknown.status == 404 && unknown.text().starts_with("{\"error\":\"There is no site shop."));
}
