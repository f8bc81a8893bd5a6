use std::net::TcpStream;
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::process::Command;

use rustix::process::Signal;

use crate::support::*;

#[test]
fn a_port_in_use_or_a_mistyped_file_is_a_clear_failure() {
    let origin = Origin::start();
    let taken = robotgate(&["run", "--upstream", &origin.url(), "--listen", &origin.address.to_string()], b"");
    let line = format!(
        "error: cannot listen on {}: the address is already in use; stop what has it, or choose another\n",
        origin.address
    );
    assert_eq!((taken.code, taken.stderr), (Some(1), line));
    let mistyped =
        robotgate(&["run", "--upstream", &origin.url(), "--listen", "127.0.0.1:0", "--robots", "robot.txt"], b"");
    assert!(
        mistyped.code == Some(1) && mistyped.stderr.contains("no such file") && mistyped.stderr.contains("robot.txt"),
        "{}",
        mistyped.stderr
    );
}

#[test]
fn sigterm_finishes_open_requests_and_waits_for_neither_idlers_nor_streams() {
    let setup = Setup::new("").main("", "[limits]\ndrain_timeout = '1h'\nidle_timeout = '1h'");
    let streaming = Origin::start();
    setup.write_site("events", &format!("upstream = '{}'", streaming.url()));
    let mut gate = setup.start();
    let [mut idle, mut slow, mut events] = [(); 3].map(|()| Client::connect(gate.proxy));
    idle.get(FIREFOX, "/", "");
    events.send("GET /events HTTP/1.1\r\nHost: events.org\r\nAccept: text/event-stream\r\n\r\n").head();
    slow.send("GET /hold HTTP/1.1\r\nHost: example.org\r\n\r\n");
    eventually("the origin has it", || setup.origin.times_asked("/hold") == 1);

    gate.process.signal(Signal::TERM);
    eventually("the port closes", || TcpStream::connect(gate.proxy).is_err());
    assert_eq!((gate.admin("/readyz").status, idle.rest()), (503, String::new()));
    setup.origin.release();
    let finished = slow.response();
    assert_eq!((finished.status, finished.header("connection")), (200, Some("close")));
    assert!(gate.process.wait().success());
}

#[test]
fn systemd_hears_ready_once_it_listens_then_the_watchdog_and_the_stop() {
    let setup = Setup::new("");
    let systemd = UnixDatagram::bind(setup.path("notify")).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let script = format!("WATCHDOG_PID=$$ exec {BINARY} run --config {}", setup.arg("robotgate.toml"));
    let gate = setup.start_with(
        Command::new("sh")
            .args(["-c", &script])
            .env("NOTIFY_SOCKET", setup.path("notify"))
            .env("WATCHDOG_USEC", "300000"),
    );
    let mut heard = std::iter::repeat_with(|| {
        let mut message = [0; 64];
        let length = systemd.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).trim().to_owned()
    });
    assert_eq!(heard.by_ref().take(3).collect::<Vec<_>>(), ["READY=1", "WATCHDOG=1", "WATCHDOG=1"]);
    gate.process.signal(Signal::TERM);
    assert_eq!(heard.find(|message| message != "WATCHDOG=1").unwrap(), "STOPPING=1");
}

#[test]
fn listeners_take_ipv6_and_unix_sockets_and_replace_only_a_dead_socket() {
    let ipv6 = std::net::TcpListener::bind("[::1]:0").is_ok();
    let second = if ipv6 { "[::1]:0" } else { "127.0.0.1:0" };
    let setup =
        Setup::new("").main("", &format!("[[listen]]\naddress = '{second}'\n[[listen]]\naddress = 'unix:http.sock'"));
    setup.write("http.sock", "precious");
    assert_eq!((setup.command(&["run"]).code, setup.read("http.sock")), (Some(1), "precious".into()));
    std::fs::remove_file(setup.path("http.sock")).unwrap();
    drop(setup.start());

    let gate = setup.start();
    Client::over(UnixStream::connect(setup.path("http.sock")).unwrap()).get(
        FIREFOX,
        "/",
        "X-Forwarded-For: 192.0.2.1\r\n",
    );
    assert_eq!(setup.origin.last().headers.get("x-forwarded-for"), Some("192.0.2.1, 127.0.0.1"));
    if !ipv6 {
        return skip("this machine has no IPv6 loopback");
    }
    get(gate.listeners[1], FIREFOX, "/", "");
    assert_eq!(setup.origin.last().headers.get("x-forwarded-for"), Some("::1"));
}

#[test]
fn the_demo_prints_commands_that_give_what_they_promise() {
    let setup = Setup::new("");
    let mut gate = setup.start_with(
        Command::new(BINARY).args(["demo", "--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0"]).current_dir("/"),
    );
    gate.process.wait_for_log("Ctrl-C");
    let mut statuses = Vec::new();
    for line in gate.process.log().lines().filter_map(|line| line.trim().strip_prefix("curl -i -A ")) {
        let (user_agent, rest) = line.split_once(&format!(" http://{}", gate.proxy)).unwrap();
        let (path, promise) = rest.split_once("   # ").unwrap();
        statuses.push(gate.status(user_agent.trim_matches('\''), path));
        assert_eq!(statuses.last().unwrap().to_string(), promise[..3], "{line}");
    }
    assert_eq!(statuses, [200, 403, 200, 429, 503]);
    assert!(gate.process.stop().success());
}

#[test]
fn flags_may_come_from_the_environment_and_health_asks_the_admin_address() {
    let setup = Setup::new("User-agent: *\nDisallow: /no");
    let admin = format!("127.0.0.1:{}", free_port());
    let command = |arguments: &[&str]| {
        let mut command = Command::new(BINARY);
        command.args(arguments).env("ROBOTGATE_UPSTREAM", setup.origin.url()).env("ROBOTGATE_ADMIN", &admin);
        let others =
            [("LISTEN", "the flag wins"), ("ROBOTS_ADD", "seo, ai-training"), ("OBSERVE", "False"), ("STORE", "")];
        command.envs(others.map(|(name, value)| (format!("ROBOTGATE_{name}"), value)));
        command
    };
    assert!(run(&mut command(&["health"]), b"").stderr.contains("cannot reach robotgate"));
    let gate = setup.start_with(&mut command(&["run", "--listen=127.0.0.1:0"]));
    assert_eq!([GPTBOT, "SemrushBot", FIREFOX].map(|who| gate.status(who, "/")), [403, 403, 200]);
    assert_eq!(run(&mut command(&["health"]), b"").success(), "ready\n");
    drop(gate);

    let by_flag = setup.start_with(&mut command(&["run", "--config", &setup.arg("robotgate.toml")]));
    assert_eq!([by_flag.status(GPTBOT, "/"), by_flag.status(GPTBOT, "/no")], [200, 403]);
    drop(by_flag);
    let by_variable = setup.start_with(command(&["run"]).env("ROBOTGATE_CONFIG", setup.path("robotgate.toml")));
    assert_eq!([by_variable.status(GPTBOT, "/"), by_variable.status(GPTBOT, "/no")], [200, 403]);
}

#[test]
fn health_reaches_a_unix_socket_and_says_why_it_is_not_ready() {
    let setup = Setup::new("");
    setup.write("robotgate.toml", "[[listen]]\naddress = '127.0.0.1:0'\n[admin]\naddress = 'unix:admin.sock'");
    let _gate = setup.start();
    assert_eq!(setup.command(&["health"]).success(), "ready\n");
    std::fs::remove_file(setup.path("sites.d/example.toml")).unwrap();
    eventually("it is not ready", || setup.command(&["health"]).stderr.contains("is not ready: no site is loaded"));
}

#[test]
fn no_command_reads_a_file_of_the_configuration_without_limit() {
    let (setup, too_large) = (Setup::new(""), "#".repeat((1 << 20) + 1));
    let assert_refuses = |command: &[&str]| {
        let outcome = setup.command(command);
        assert!(
            outcome.code == Some(1) && outcome.stderr.contains("over the limit"),
            "{command:?}: {}",
            outcome.stderr
        );
    };
    setup.write("password", &too_large);
    setup.write_main("", &format!("[store]\nurl = 'unix://{}'\npassword_file = 'password'", setup.arg("store.sock")));
    assert_refuses(&["run"]);
    setup.write("robotgate.toml", &too_large);
    [&["bans", "list"][..], &["health"], &["run"]].into_iter().for_each(assert_refuses);
}
