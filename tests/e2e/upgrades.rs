//! SIGUSR2, and listeners that change at a reload.

use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::*;

const RULES: &str = "User-agent: *\nDisallow: /no\nCrawl-delay: 3600\n";

/// A process that one of ours has started. It is killed when this is dropped.
struct Successor(Pid);

impl Drop for Successor {
    fn drop(&mut self) {
        _ = kill_process(self.0, Signal::KILL);
    }
}

/// `from` is the process that is serving, if that is not the first.
fn upgrade(gate: &Robotgate, from: Option<&Successor>) -> Successor {
    let successors = || -> Vec<i32> {
        let log = gate.process.log();
        log.lines().filter_map(|line| line.split_once(" has taken over")?.0.rsplit(' ').next()?.parse().ok()).collect()
    };
    let before = successors().len();
    match from {
        Some(process) => kill_process(process.0, Signal::USR2).unwrap(),
        None => gate.process.signal(Signal::USR2),
    }
    eventually("a new process has taken over", || successors().len() > before);
    Successor(Pid::from_raw(successors()[before]).unwrap())
}

fn start_by_link(setup: &Setup) -> Robotgate {
    symlink(BINARY, setup.path("robotgate")).unwrap();
    setup.start_with(Command::new(setup.path("robotgate")).args(["run", "--config", &setup.arg("robotgate.toml")]))
}

#[test]
fn upgrades_under_load_fail_no_request_and_the_old_process_finishes_its_own() {
    let authority = Authority::new();
    let setup =
        Setup::new(RULES).main("", "[[listen]]\naddress = '127.0.0.1:0'\ntls = true\n[limits]\ndrain_timeout = '1ms'");
    setup.write_site("example", &authority.install(&setup, "example", 2100));
    let mut gate = setup.start();
    let (mut download, mut idle, mut h2) =
        (Client::connect(gate.proxy), Client::connect(gate.proxy), authority.http2(gate.listeners[1]));
    download.send("GET /half HTTP/1.1\r\nHost: example.org\r\nConnection: close\r\n\r\n").head();
    idle.get(FIREFOX, "/", "");
    let held = h2.start(FIREFOX, "/hold");
    eventually("the origin has it", || setup.origin.times_asked("/hold") == 1);

    let (is_done, address) = (AtomicBool::new(false), gate.proxy);
    let load = |keeps_alive: bool| {
        let mut client = Client::connect(address);
        for _ in (0..200_000).take_while(|_| !is_done.load(Relaxed)) {
            let response = client.get(FIREFOX, "/", "");
            assert_eq!(response.status, 200);
            if !keeps_alive || response.header("connection") == Some("close") {
                client = Client::connect(address);
            }
        }
    };
    let _successors = std::thread::scope(|scope| {
        [true, false].into_iter().for_each(|keeps_alive| _ = scope.spawn(move || load(keeps_alive)));
        let second = upgrade(&gate, None);
        let third = upgrade(&gate, Some(&second));
        gate.process.wait_for_log("stopped");
        is_done.store(true, Relaxed);
        [second, third]
    });

    assert_eq!(gate.process.exited(), None);
    let last = idle.get(FIREFOX, "/", "");
    assert_eq!((last.status, last.header("connection")), (200, Some("close")));
    setup.origin.release();
    assert_eq!((download.rest(), h2.runtime.block_on(held).unwrap().status().as_u16()), ("a\nb\n".into(), 200));
    assert!(gate.process.wait().success());
    assert_eq!([gate.status(GPTBOT, "/no"), gate.admin("/readyz").status], [403, 200]);
}

#[test]
fn an_upgrade_during_a_crowd_keeps_the_guard_on_and_the_regulars_known() {
    let setup = Setup::new("User-agent: *\nDisallow: /hold").site("exempt.cookies = 'session'");
    let (gate, session) = (setup.start(), "session=0123456789abcdef0123");
    setup.origin.serve("/login", 200, &format!("Set-Cookie: {session}\r\n"), "");
    gate.get(FIREFOX, "/login");
    let _crowd = start_a_crowd(&gate);
    let since = gate.report("")["sites"][0]["crowd"]["since"].take();

    let _successor = upgrade(&gate, None);
    eventually("the new process answers", || gate.metric("requests_total", &[]) == 0.0);
    let crowd = &gate.report("")["sites"][0]["crowd"];
    assert_eq!((&crowd["guard"], &crowd["since"]), (&true.into(), &since));
    assert_eq!(get(gate.proxy, FIREFOX, "/", &format!("Cookie: {session}\r\n")).status, 200);
    assert_eq!(gate.metric("crowd_requests_total", &[("rank", "regular")]), 1.0);
}

#[test]
fn budgets_strikes_bans_and_the_history_go_across() {
    let setup = Setup::new(RULES).site("[bans]\nstrikes = 2");
    let mut gate = setup.start();
    let mut late = Client::connect(gate.proxy);
    late.get(FIREFOX, "/", "");
    assert_eq!([GPTBOT, "UnlistedBot"].map(|who| gate.from("192.0.2.1", who, "/").status), [200; 2]);
    gate.from("192.0.2.2", GPTBOT, "/no");
    gate.from("192.0.2.3", GPTBOT, "/no");
    setup.command(&["bans", "add", "192.0.2.4"]).success();

    let successor = upgrade(&gate, None);
    setup.command(&["bans", "add", "192.0.2.5"]).success();
    for who in [GPTBOT, "UnlistedBot"] {
        assert!((3500..=3600).contains(&gate.from("192.0.2.9", who, "/").retry_after()), "{who}");
    }
    gate.from("192.0.2.2", GPTBOT, "/no");
    // The old process still has this connection, and so bans the address itself.
    late.get(GPTBOT, "/no", "X-Forwarded-For: 192.0.2.3\r\n");
    assert!(gate.process.wait().success());
    assert_eq!(gate.report("")["requests"], 9);
    let are_banned =
        |gate: &Robotgate| (2..=5).all(|last| gate.from(&format!("192.0.2.{last}"), FIREFOX, "/").status == 403);
    eventually("all four are banned", || are_banned(&gate));

    kill_process(successor.0, Signal::TERM).unwrap();
    eventually("both have stopped", || gate.process.log().matches("stopped").count() == 2);
    assert!(are_banned(&setup.start()));
}

#[test]
fn a_new_process_that_cannot_serve_leaves_the_old_one_serving() {
    let setup = Setup::new(RULES);
    let gate = start_by_link(&setup);
    let mut failures = 0;
    let mut assert_fails = |cause: &str| {
        failures += 1;
        gate.process.signal(Signal::USR2);
        eventually("the upgrade has failed", || {
            gate.process.log().matches("the upgrade has failed").count() == failures
        });
        gate.process.wait_for_log(cause);
        assert_eq!([gate.status(GPTBOT, "/no"), gate.status(FIREFOX, "/")], [403, 200]);
    };
    setup.write_site("example", "typo = 1");
    assert_fails("site example would no longer be served");
    setup.write_site("example", "");
    setup.write_main("threads = 'many'", "");
    assert_fails("the new process did not start");
    setup.write_main("", "");
    std::fs::remove_file(setup.path("robotgate")).unwrap();
    assert_fails("not found");
    // It gets as far as the old process's memory.
    setup.write(
        "robotgate",
        "#!/bin/sh\nread -r offer; read -r offer; echo '\"loaded\"' >&0; read -r memory; echo gave up\n",
    );
    std::fs::set_permissions(setup.path("robotgate"), PermissionsExt::from_mode(0o755)).unwrap();
    assert_fails("gave up");
    setup.command(&["bans", "add", "192.0.2.1"]).success();
    eventually("it saves again", || setup.read("state/bans.json").contains("192.0.2.1"));

    std::fs::remove_file(setup.path("robotgate")).unwrap();
    symlink(BINARY, setup.path("robotgate")).unwrap();
    drop(upgrade(&gate, None));
}

/// Replaces the link with a script, and starts an upgrade to it.
fn upgrade_to_script(setup: &Setup, gate: &Robotgate, script: &str) {
    std::fs::remove_file(setup.path("robotgate")).unwrap();
    setup.write("robotgate", format!("#!/bin/sh\n{script}\n"));
    std::fs::set_permissions(setup.path("robotgate"), PermissionsExt::from_mode(0o755)).unwrap();
    gate.process.signal(Signal::USR2);
}

#[test]
fn the_new_process_serves_if_the_old_one_is_killed_during_the_hand_over() {
    let (setup, port) = (Setup::new(RULES), free_port());
    setup.write_main("", &format!("[[listen]]\naddress = '127.0.0.1:{port}'"));
    let mut gate = start_by_link(&setup);
    setup.command(&["bans", "add", "192.0.2.1"]).success();
    let go = setup.arg("go");
    upgrade_to_script(
        &setup,
        &gate,
        &format!("echo new id $$; until [ -e {go} ]; do sleep 0.1; done; exec {BINARY} \"$@\""),
    );
    gate.process.wait_for_log("new id ");
    let id = gate.process.log().lines().find_map(|line| line.strip_prefix("new id ")?.parse().ok());
    let _successor = Successor(Pid::from_raw(id.unwrap()).unwrap());
    gate.process.signal(Signal::KILL);
    gate.process.wait();
    setup.write("go", "");
    eventually("the new one is ready", || gate.process.log().matches("is ready").count() == 2);
    let status = |address| get(gate.listeners[1], FIREFOX, "/", &format!("X-Forwarded-For: {address}\r\n")).status;
    assert_eq!(["192.0.2.1", "192.0.2.2"].map(status), [403, 200]);
}

#[test]
fn a_stop_during_the_hand_over_saves_the_bans() {
    let setup = Setup::new(RULES).site("bans.strikes = 1");
    let mut gate = start_by_link(&setup);
    let script =
        "read -r offer; read -r offer; echo '\"loaded\"' >&0; read -r memory; echo has the memory; read -r more";
    upgrade_to_script(&setup, &gate, script);
    gate.process.wait_for_log("has the memory");
    gate.from("192.0.2.1", GPTBOT, "/no");
    assert!(gate.process.stop().success() && setup.read("state/bans.json").contains("192.0.2.1"));
}

#[test]
fn systemd_is_told_the_new_process_and_the_old_one_ends_at_its_time_limit() {
    let setup = Setup::new(RULES).main("", "[limits]\nupgrade_timeout = '1ms'");
    let systemd = UnixDatagram::bind(setup.path("notify")).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    let script = format!("WATCHDOG_PID=$$ exec {BINARY} run --config {}", setup.arg("robotgate.toml"));
    let mut command = Command::new("sh");
    command.args(["-c", &script]).env("NOTIFY_SOCKET", setup.path("notify")).env("WATCHDOG_USEC", "3000000");
    let mut gate = setup.start_with(&mut command);
    let mut download = Client::connect(gate.proxy);
    download.send("GET /half HTTP/1.1\r\nHost: example.org\r\n\r\n").head();

    let successor = upgrade(&gate, None);
    assert!(gate.process.wait().success() && download.rest() == "a\n");
    let mut heard = std::iter::repeat_with(|| {
        let mut message = [0; 128];
        let length = systemd.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..length]).into_owned()
    });
    assert!(heard.any(|message| message.contains(&format!("MAINPID={}\n", successor.0.as_raw_nonzero()))));
    assert_eq!(heard.find(|message| !message.starts_with("EXTEND_TIMEOUT")).unwrap(), "WATCHDOG=1\n");
}

/// systemd waits at a stop only for a main process that was its own child when it was named.
#[test]
fn the_new_process_is_no_child_of_the_old_one() {
    let setup = Setup::new(RULES);
    let gate = setup.start();
    let mut download = Client::connect(gate.proxy);
    download.send("GET /half HTTP/1.1\r\nHost: example.org\r\n\r\n").head();
    let successor = upgrade(&gate, None);
    let status = std::fs::read_to_string(format!("/proc/{}/status", successor.0.as_raw_pid())).unwrap();
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:")).unwrap();
    assert_ne!(parent.trim(), gate.process.id().to_string());
}

#[test]
fn listeners_follow_a_reload_and_a_wrong_one_closes_none() {
    let setup = Setup::new(RULES);
    let gate = setup.start();
    let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
    let listen =
        |address: SocketAddr, more: &str| setup.write_main("", &format!("[[listen]]\naddress = '{address}'\n{more}"));
    listen(address, "");
    eventually("it listens", || TcpStream::connect(address).is_ok());
    let mut open = Client::connect(address);
    assert_eq!(open.get(GPTBOT, "/no", "").status, 403);

    listen(address, "mode = 'forward-auth'");
    eventually("its mode has changed", || get(address, GPTBOT, "/no", "").status == 200);
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let other = taken.local_addr().unwrap();
    listen(other, "");
    gate.wait_for_metric("config_ok", &[], 0.0);
    assert!(gate.admin("/").text().contains("the old listeners stay") && TcpStream::connect(address).is_ok());

    drop(taken);
    gate.process.signal(Signal::HUP);
    gate.wait_for_metric("config_ok", &[], 1.0);
    assert!(TcpStream::connect(address).is_err());
    let statuses =
        [get(other, GPTBOT, "/no", "").status, open.get(GPTBOT, "/no", "").status, gate.status(GPTBOT, "/no")];
    assert_eq!((statuses, gate.metric("restart_needed", &[])), ([403; 3], 0.0));
}
