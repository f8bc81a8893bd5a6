use std::os::unix::fs::PermissionsExt;

use crate::identity::{LIST, with_lists};
use crate::support::*;

const RULES: &str = "User-agent: *\nUser-agent: Twitterbot\nUser-agent: Wget\nDisallow: /no\nDisallow: /trap\n";
const BANS: &str = "[bans]\nstrikes = 2\ntrap = '/trap'\n";

fn is_banned(gate: &Robotgate, address: &str) -> bool {
    gate.from(address, FIREFOX, "/").header("robotgate-reason") == Some("banned")
}

fn offend(gate: &Robotgate, address: &str, user_agent: &str, path: &str) {
    (0..2).for_each(|_| drop(gate.from(address, user_agent, path)));
}

#[test]
fn strikes_ban_an_address_on_one_site_whatever_it_sends_next() {
    let setup = Setup::new(RULES).site(BANS);
    setup.write_site("other", "");
    let gate = setup.start();
    gate.from("2001:db8::1", GPTBOT, "/no");
    assert!(!is_banned(&gate, "2001:db8::1"));
    gate.from("2001:db8::2", "CCBot", "/no");
    assert_eq!(["2001:db8::3", "2001:db8:0:1::1"].map(|address| is_banned(&gate, address)), [true, false]);
    assert_eq!(gate.from("2001:db8::1", GPTBOT, "/robots.txt").status, 200);
    assert_eq!(get(gate.proxy, FIREFOX, "/", "Host: other.org\r\nX-Forwarded-For: 2001:db8::1\r\n").status, 200);
    assert_eq!(
        (gate.metric("bans", &[("site", "example")]), gate.metric("bans_imposed_total", &[("cause", "strikes")])),
        (1.0, 1.0)
    );
    assert!(gate.admin("/").text().contains("2001:db8::/64"));
    gate.process.wait_for_log("site example: 2001:db8::/64 is banned until");
    gate.process.wait_for_log("(strikes); its last request was for /no as CCBot");
}

#[test]
fn nobody_innocent_is_banned() {
    let site = format!("{BANS}[exempt]\naddresses = ['198.51.100.9']");
    let setup = with_lists(Setup::new(RULES).site(&site), "'google.json'", "ranges = true");
    setup.write("google.json", LIST);
    let gate = setup.start();
    setup.write("robots.txt", format!("{RULES}Disallow: /fresh\n"));
    gate.wait_for_status(GPTBOT, "/fresh", 403);
    for (address, user_agent, path, banned) in [
        ("198.51.100.1", "Twitterbot/1.0", "/no", false),
        ("198.51.100.2", "Wget/1.21", "/no", false),
        ("198.51.100.3", GPTBOT, "/fresh", false),
        ("198.51.100.4", GPTBOT, "//no", false),
        ("198.51.100.9", GPTBOT, "/no", false),
        ("127.0.0.1", GPTBOT, "/no", false),
        ("192.0.2.1, 10.0.0.1", GPTBOT, "/no", false),
        ("192.0.2.1", GOOGLEBOT, "/no", false),
        ("198.51.100.5", GOOGLEBOT, "/no", true),
    ] {
        offend(&gate, address, user_agent, path);
        assert_eq!(is_banned(&gate, address), banned, "{user_agent} from {address} at {path}");
    }
    setup.command(&["bans", "add", "192.0.2.1"]).success();
    assert_eq!((is_banned(&gate, "192.0.2.1"), gate.from("192.0.2.1", GOOGLEBOT, "/").status), (true, 200));
}

#[test]
fn a_trap_bans_only_the_address_that_follows_its_own_link() {
    let setup = Setup::new(RULES).site(BANS);
    let gate = setup.start();
    let link = trap_link(&gate.from("192.0.2.1", FIREFOX, "/trap"));
    gate.from("192.0.2.2", FIREFOX, &link);
    gate.from("192.0.2.1", FIREFOX, &link.replacen("k=1", "k=2", 1));
    get(gate.proxy, FIREFOX, &link, "X-Forwarded-For: 192.0.2.1\r\nSec-Purpose: prefetch\r\n");
    assert_eq!(["192.0.2.1", "192.0.2.2"].map(|address| is_banned(&gate, address)), [false; 2]);
    assert_eq!((gate.from("192.0.2.1", FIREFOX, &link).status, is_banned(&gate, "192.0.2.1")), (403, true));
    assert!(setup.origin.seen().iter().all(|seen| seen.path() == "/"));
}

#[test]
fn a_trap_that_the_file_allows_fails_the_check_and_one_under_a_day_old_is_not_set() {
    let setup = Setup::new("User-agent: *\nDisallow: /trap\n\nUser-agent: CCBot\nAllow: /\n").site(BANS);
    let check = setup.command(&["check"]);
    assert!(check.code == Some(1) && check.stdout.contains("CCBot may enter the trap /trap"), "{}", check.stdout);
    let gate = setup.start();
    setup.write("robots.txt", RULES);
    gate.wait_for_status("CCBot", "/trap", 403);
    assert_eq!(gate.from("192.0.2.1", "CCBot", "/trap").status, 403);
    setup.command(&["check", "--strict"]).success();
}

#[test]
fn observe_mode_only_reports_and_its_bans_never_come_true() {
    let setup = Setup::new(RULES).site(&format!("mode = 'observe'\n{BANS}"));
    let gate = setup.start();
    offend(&gate, "192.0.2.1", GPTBOT, "/no");
    assert_eq!(gate.from("192.0.2.1", FIREFOX, "/trap").text(), "origin got 0 bytes\n");
    assert_eq!(gate.metric("requests_total", &[("outcome", "banned"), ("applied", "false")]), 1.0);
    assert!(setup.command(&["bans", "list"]).success().contains("only observed"));
    setup.write_site("example", BANS);
    gate.wait_for_status(GPTBOT, "/no", 403);
    assert!(!is_banned(&gate, "192.0.2.1"));
}

#[test]
fn bans_are_managed_through_a_private_socket_survive_a_kill_and_expire() {
    let setup = Setup::new(RULES);
    assert!(setup.command(&["bans", "list"]).stderr.contains("is it running?"));
    let gate = setup.start();
    assert_eq!(std::fs::metadata(setup.path("state/control.sock")).unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(Client::connect(gate.admin).send("POST / HTTP/1.1\r\nHost: a\r\n\r\n").response().status, 405);
    for (refused, cause) in [
        (&["add", "127.0.0.1"][..], "trusted proxy"),
        (&["add", "10.0.0.0/7"], "/8 or narrower"),
        (&["remove", "192.0.2.9"], "not banned"),
        (&["list", "--site", "x"], "example"),
    ] {
        let outcome = setup.command(&[&["bans"], refused].concat());
        assert!(outcome.code != Some(0) && outcome.stderr.contains(cause), "{}", outcome.stderr);
    }
    for address in ["2001:db8::1", "192.0.2.1"] {
        setup.command(&["bans", "add", address, "--for", "2h"]).success();
    }
    setup.command(&["bans", "remove", "2001:db8::/64"]).success();
    eventually("it is saved", || setup.read("state/bans.json").contains("\"lifted\":true"));

    drop(gate);
    let gate = setup.start();
    assert_eq!(["192.0.2.1", "2001:db8::1"].map(|address| is_banned(&gate, address)), [true, false]);
    assert_eq!(setup.command(&["bans", "list", "--json"]).json()[0]["network"], "192.0.2.1/32");
    let explain = |hours| {
        let at = (jiff::Timestamp::now() + jiff::SignedDuration::from_hours(hours)).to_string();
        setup.command(&["explain", "--user-agent", FIREFOX, "--ip", "192.0.2.1", "--at", &at, "/"]).success()
    };
    assert!(explain(1).contains("192.0.2.1/32 is banned until") && explain(3).starts_with("Passes"));
}

/// These are the formats of the first release. Later ones must go on reading them as they stand here.
#[test]
fn a_state_directory_of_format_1_opens_whole() {
    let setup = Setup::new("");
    std::fs::remove_file(setup.path("robots.txt")).unwrap();
    let source = setup.arg("sites.d/../robots.txt");
    let head = format!(
        r#"{{"format":1,"source":"{source}","copies":[{{"time":"2026-01-05T00:00:00Z","length":{}}}]}}"#,
        RULES.len()
    );
    setup.write("state/robots/example.copy", format!("{head}\n{RULES}"));
    let ban = r#"{"site":"example","network":"192.0.2.1/32","since":"2026-01-05T00:00:00Z","until":"2999-01-01T00:00:00Z","cause":"trap","observed":false,"lifted":false}"#;
    setup.write("state/bans.json", format!(r#"{{"format":1,"bans":[{ban}]}}"#));
    let gate = setup.start();
    assert_eq!((gate.status(GPTBOT, "/no"), is_banned(&gate, "192.0.2.1")), (403, true));
}

#[test]
fn a_damaged_ban_file_is_set_aside_and_the_site_starts() {
    let setup = Setup::new(RULES);
    setup.write("state/bans.json", "{\"format\":1,\"ba");
    let mut gate = setup.start();
    gate.process.wait_for_log("its bans cannot be used");
    setup.command(&["bans", "add", "192.0.2.1"]).success();
    gate.process.stop();
    assert!(
        setup.read("state/bans.json").contains("192.0.2.1") && setup.read("state/bans.json.damaged").ends_with("\"ba")
    );
}

#[test]
fn a_ban_for_all_sites_is_one_entry_holds_on_a_new_site_and_can_be_lifted_on_one() {
    let setup = Setup::new(RULES);
    setup.write_site("other", "");
    let banned_on = |gate: &Robotgate| {
        let status = |site: &str| {
            get(gate.proxy, FIREFOX, "/", &format!("Host: {site}.org\r\nX-Forwarded-For: 192.0.2.1\r\n")).status
        };
        Vec::from_iter(["example", "other", "new"].into_iter().filter(|site| status(site) == 403))
    };
    let bans = |words: &[&str]| setup.command(&[&["bans"], words].concat()).success();
    let gate = setup.start();
    assert!(bans(&["add", "192.0.2.1", "--for", "7d"]).starts_with("banned 192.0.2.1/32 on every site until"));
    assert_eq!((gate.metric("table_entries", &[("table", "bans")]), gate.metric("bans", &[])), (1.0, 2.0));
    assert_eq!(gate.report("?site=other")["sites"][0]["bans"][0]["site"], "other");
    assert!(bans(&["remove", "192.0.2.1", "--site", "other"]).starts_with("lifted 192.0.2.1/32 on other"));

    // A kill, straight after the command.
    drop(gate);
    setup.write_site("new", "");
    let gate = setup.start();
    assert_eq!(banned_on(&gate), ["example", "new"]);
    assert!(bans(&["list"]).contains("on every site but other until"));
    assert_eq!(bans(&["list", "--site", "other"]), "nobody is banned\n");
    bans(&["add", "192.0.2.1", "--site", "other"]);
    assert_eq!(bans(&["remove", "192.0.2.1"]).lines().count(), 2);
    assert_eq!(banned_on(&gate), [""; 0]);
}

#[test]
fn a_ban_that_cannot_be_saved_holds_but_the_command_fails() {
    let setup = Setup::new(RULES);
    std::fs::create_dir_all(setup.path("state/bans.json.new")).unwrap();
    let gate = setup.start();
    let outcome = setup.command(&["bans", "add", "192.0.2.1"]);
    assert!(outcome.code == Some(1) && outcome.stderr.contains("is not saved yet"), "{}", outcome.stderr);
    assert!(is_banned(&gate, "192.0.2.1"));
    std::fs::remove_dir(setup.path("state/bans.json.new")).unwrap();
    eventually("it is saved", || setup.read("state/bans.json").contains("192.0.2.1"));
}

#[test]
fn a_ban_keeps_no_secret_of_its_path() {
    let setup = Setup::new(RULES).site(BANS);
    let mut gate = setup.start();
    offend(&gate, "192.0.2.1", GPTBOT, "/no?token=hunter2&page=2");
    let listed = setup.command(&["bans", "list"]).success();
    gate.process.stop();
    for text in [listed, gate.process.log(), setup.read("state/bans.json")] {
        assert!(text.contains("/no?token=REDACTED&page=2") && !text.contains("hunter2"), "{text}");
    }
}

#[test]
fn the_commands_say_what_holds_afterwards() {
    let setup = Setup::new(RULES);
    setup.write_site("watched", "mode = 'observe'");
    let mut gate = setup.start();
    let bans = |arguments: &[&str]| setup.command(&[&["bans"], arguments].concat());
    assert!(bans(&["add", "::ffff:192.0.2.0/120"]).success().starts_with("banned 192.0.2.0/24 "));
    bans(&["add", "192.0.2.9"]).success();
    let removal = bans(&["remove", "192.0.2.9"]);
    assert!(removal.stderr.contains("192.0.2.0/24 is still banned") && is_banned(&gate, "192.0.2.9"));
    assert!(bans(&["add", "198.51.100.1", "--site", "watched"]).success().contains("only observed"));

    gate.process.stop();
    setup.write_site("watched", "mode = 'broken'");
    let _gate = setup.start();
    assert!(bans(&["remove", "198.51.100.1"]).success().starts_with("lifted 198.51.100.1/32 on watched"));
}
