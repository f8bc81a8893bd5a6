//! The state directory, when it is damaged or stalled, the versions that it keeps, and what a release left in it.

use std::process::Command;

use serde_json::json;

use crate::support::released::SECOND;
use crate::support::*;

const RULES: &str = "User-agent: *\nDisallow: /private\n";
const COPY: &str = "state/robots/example.copy";

fn publish(setup: &Setup, gate: &Robotgate, text: &str) {
    setup.write("robots.txt", text);
    eventually("it is in force", || gate.get(FIREFOX, "/robots.txt").text() == text);
}

#[test]
fn a_version_outlasts_many_edits_a_restart_and_a_change_of_source() {
    let always = "User-agent: *\nDisallow: /always\n";
    let setup = Setup::new(always).site("spare_search_engines = true");
    let mut gate = setup.start();
    for number in 0..8 {
        publish(&setup, &gate, &format!("{always}Disallow: /private\nDisallow: /draft-{number}\n"));
    }
    let statuses = |gate: &Robotgate| ["/always", "/private"].map(|path| gate.status(GOOGLEBOT, path));
    assert_eq!(statuses(&gate), [403, 200]);
    gate.process.stop();
    std::fs::rename(setup.path("robots.txt"), setup.path("moved.txt")).unwrap();
    setup.write_site("example", "robots = '../moved.txt'\nspare_search_engines = true");
    assert_eq!(statuses(&setup.start()), [403, 200]);
}

#[test]
fn files_with_one_changed_byte_are_reported_and_done_without() {
    let setup = Setup::new("").site("#follow");
    setup.origin.serve("/robots.txt", 200, "", RULES);
    let mut gate = setup.start();
    gate.wait_for_status(GPTBOT, "/private", 403);
    setup.command(&["bans", "add", "192.0.2.1"]).success();
    gate.process.stop();
    setup.origin.serve("/robots.txt", 503, "", "");
    setup.write(COPY, setup.read(COPY).replace("/private", "/\nrivate"));
    setup.write("state/bans.json", setup.read("state/bans.json").replace("192.0.2.1", "192.0.2.7"));

    let gate = setup.start();
    assert_eq!([gate.status(GPTBOT, "/public"), gate.from("192.0.2.7", FIREFOX, "/").status], [200; 2]);
    gate.process.wait_for_log("this saved copy cannot be used: it is damaged");
    gate.process.wait_for_log("its bans cannot be used: it is damaged");
}

#[test]
fn a_save_that_never_ends_delays_no_change_and_no_stop() {
    let setup = Setup::new(RULES);
    // The draft of the copy is a pipe that nobody reads, which stands in for a stalled disk.
    std::fs::create_dir_all(setup.path("state/robots")).unwrap();
    run(Command::new("mkfifo").arg(setup.path(&format!("{COPY}.new"))), b"").success();
    let mut gate = setup.start();
    for path in ["/a", "/b"] {
        publish(&setup, &gate, &format!("{RULES}Disallow: {path}\n"));
    }
    assert!(gate.process.stop().success());
}

/// The site that the second release served when its fixtures were written.
fn released_site() -> Setup {
    Setup::new("User-agent: *\nDisallow: /no\nDisallow: /trap\n").site("bans.trap = '/trap'")
}

fn files_with(setup: &Setup, text: &str) -> Vec<String> {
    let files = std::fs::read_dir(setup.path("state")).unwrap().flatten();
    let has_it = |file: &std::fs::DirEntry| {
        std::fs::read(file.path()).is_ok_and(|bytes| memchr::memmem::find(&bytes, text.as_bytes()).is_some())
    };
    files.filter(has_it).map(|file| file.file_name().into_string().unwrap()).collect()
}

#[test]
fn a_released_history_and_its_bans_open_whole_and_lose_only_their_secrets() {
    const SECRET: &str = "not-for-the-record";
    let setup = released_site();
    setup.write("state/bans.json", SECOND.as_if_just_written(&SECOND.read("state/bans.json")));
    for name in ["state/history.sqlite", "state/history.sqlite-wal"] {
        setup.write(name, std::fs::read(SECOND.path(name)).unwrap());
    }
    // By whole days, so that each step still starts where it should.
    let age = (SECOND.age().as_secs() - 1).div_euclid(86_400) * 86_400;
    let moves = format!(
        "PRAGMA secure_delete = ON;
         UPDATE recorded SET start = start + {age}, first = first + {age}; UPDATE refusals SET time = time + {age};
         UPDATE totals SET start = start + {age}; UPDATE clients SET start = start + {age};"
    );
    rusqlite::Connection::open(setup.path("state/history.sqlite")).unwrap().execute_batch(&moves).unwrap();
    assert_eq!(files_with(&setup, SECRET).len(), 2);

    let mut gate = setup.start();
    let report = gate.report("?period=7d");
    let site = &report["sites"][0];
    let figures = [&site["requests"], &site["refused"]["403"], &site["cost"]["all"]["bytes"], &report["problems"]];
    assert_eq!(json!(figures), json!([10, 4, 5752, []]));
    let column =
        |list: &str, field: &str| json!(Vec::from_iter(site[list].as_array().unwrap().iter().map(|row| &row[field])));
    assert_eq!(
        [column("crawlers", "name"), column("crawlers", "requests")],
        [json!(["GPTBot", "MadeUpBot"]), json!([7, 1])]
    );
    let clean = "/no/reset?token=REDACTED";
    assert_eq!(column("latest_refusals", "path"), json!([clean, clean, clean, "/no/plain?page=2"]));
    assert_eq!(gate.report(&format!("?q=/no/reset%3Ftoken={SECRET}"))["found"], 3);
    assert_eq!(["192.0.2.1", "198.51.100.7"].map(|address| gate.from(address, FIREFOX, "/").status), [403; 2]);
    let listed = setup.command(&["bans", "list"]).success();
    assert!(listed.contains(clean) && listed.lines().count() == 3 && !report.to_string().contains(SECRET), "{listed}");
    eventually("no file has the secret", || files_with(&setup, SECRET).is_empty());
    gate.process.stop();
    assert_eq!((files_with(&setup, SECRET).len(), files_with(&setup, clean).len()), (0, 2));
}

#[test]
fn released_signing_keys_accept_what_they_signed() {
    let (setup, link, at) = (released_site(), SECOND.read("trap-link"), SECOND.written_at().to_string());
    let question = ["explain", "--user-agent", FIREFOX, "--ip", "192.0.2.3", "--at", &at, "--json", link.trim()];
    let is_caught = || setup.command(&question).json()["status"] == 403;
    assert!(!is_caught());
    setup.write("state/signing-keys.json", SECOND.read("state/signing-keys.json"));
    assert!(is_caught());
}
