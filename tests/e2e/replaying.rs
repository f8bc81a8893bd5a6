use std::io::Write;

use serde_json::{Value, json};

use crate::support::*;

const RULES: &str = "User-agent: *\nDisallow: /no\nCrawl-delay: 10\nUser-agent: CCBot\nVisit-time: 1200-1259\n";

pub fn line(second: u32, user_agent: &str, path: &str) -> String {
    let time =
        jiff::Timestamp::from_second(1_767_571_200 + i64::from(second)).unwrap().strftime("%d/%b/%Y:%H:%M:%S +0000");
    format!("192.0.2.1 - - [{time}] \"GET {path} HTTP/1.1\" 200 1000 \"-\" \"{user_agent}\"\n")
}

fn mixed_log() -> String {
    let requests = [
        (GPTBOT, "/robots.txt"),
        (GPTBOT, "/a"),
        (GPTBOT, "/b"),
        (GOOGLEBOT, "/no/é"),
        ("CCBot/2.0", "/"),
        (FIREFOX, "/no"),
    ];
    requests.iter().zip(0..).map(|((who, path), second)| line(second, who, path)).collect()
}

pub fn replay(setup: &Setup, flags: &[&str], log: &[u8]) -> Outcome {
    robotgate(&[&["replay", "--robots", &setup.arg("robots.txt")], flags].concat(), log)
}

fn totals(report: &Value) -> Value {
    json!([report["requests"], report["skipped"], report["refused"]])
}

#[test]
fn the_report_starts_with_who_should_not_be_refused() {
    let (setup, log) = (Setup::new(RULES), mixed_log() + "not a log line\n");
    let report = replay(&setup, &["--json"], log.as_bytes()).json();
    assert_eq!(totals(&report), json!([6, 1, {"403": 1, "429": 1, "503": 1}]));
    assert_eq!((&report["bytes_spared"], &report["rate_is_lower_bound"]), (&json!(3000), &json!(true)));
    let text = replay(&setup, &[], log.as_bytes()).success();
    assert_eq!(text.lines().nth(1), Some("  Googlebot (search): 1 request, most by line 2: Disallow: /no"));
    for words in
        ["standard input:7: not a log line", "a lower bound", "such as /no/é", "User-agent: GPTBot\nDisallow: /\n"]
    {
        assert!(text.contains(words), "{text}");
    }
}

#[test]
fn rotated_files_may_come_gzipped_and_in_any_order() {
    let setup = Setup::new(RULES);
    let (older, newer) =
        (line(0, GPTBOT, "/") + &line(1000, GPTBOT, "/"), line(1002, GPTBOT, "/") + &line(1003, GPTBOT, "/"));
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(older.as_bytes()).unwrap();
    let gzip = gzip.finish().unwrap();
    [("a.log", newer.as_bytes()), ("a.log.1", b""), ("a.log.2.gz", &gzip)]
        .into_iter()
        .for_each(|(name, bytes)| setup.write(name, bytes));
    let report =
        replay(&setup, &["--json", &setup.arg("a.log"), &setup.arg("a.log.1"), &setup.arg("a.log.2.gz")], b"").json();
    assert_eq!(report["refused"]["429"], 2);
    let piped_newest_first = newer + &line(0, GPTBOT, "/") + &line(2, GPTBOT, "/");
    assert_eq!(replay(&setup, &["--json"], piped_newest_first.as_bytes()).json()["refused"]["429"], 2);
}

#[test]
fn whole_seconds_and_disorder_invent_no_429() {
    let mut random = fastrand::Rng::with_seed(6);
    for delay in [0.3, 1.0, 1.5, 10.0] {
        let setup = Setup::new(&format!("User-agent: *\nCrawl-delay: {delay}"));
        let mut seconds: Vec<u32> = (0..500).map(|request| (0.9 + f64::from(request) * delay) as u32).collect();
        (0..100).map(|_| random.usize(..497)).for_each(|at| seconds.swap(at, at + 3));
        let log: String = seconds.iter().map(|second| line(*second, GPTBOT, "/")).collect();
        assert_eq!(
            totals(&replay(&setup, &["--json"], log.as_bytes()).json()),
            json!([500, 0, {"403": 0, "429": 0, "503": 0}]),
            "{delay}"
        );
    }
}

#[test]
fn a_log_that_is_of_no_use_is_an_error_that_says_why() {
    let setup = Setup::new(RULES);
    let traefik = r#"{"RequestPath":"/","StartUTC":"2026-01-05T02:00:00.25Z"}"#;
    for (log, cause) in [
        (&*line(0, "", "/").replace(" \"-\" \"\"", ""), "no User-Agent field"),
        (&*line(0, "-", "/"), "no User-Agent field, or only empty ones"),
        (traefik, "no User-Agent field"),
        ("hello", "no line of"),
        ("[\n  {\n", "one request on each line"),
        ("", "no line to read"),
    ] {
        let outcome = replay(&setup, &[], log.as_bytes());
        assert!(outcome.code == Some(1) && outcome.stderr.contains(cause), "{}", outcome.stderr);
    }
}

#[test]
fn a_log_saved_on_windows_gives_the_same_report() {
    let setup = Setup::new(RULES);
    let windows = format!("\u{feff}{}", mixed_log().replace('\n', "\r\n\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let clean = replay(&setup, &[], mixed_log().as_bytes()).success();
    for log in [windows.as_bytes(), &utf16, mixed_log().replace('\n', "\r").trim_end().as_bytes()] {
        assert_eq!(replay(&setup, &[], log).success(), clean);
    }
}

#[test]
fn against_shows_what_a_proposed_file_changes() {
    let setup = Setup::new(RULES);
    setup.write("other.txt", "User-agent: GPTBot\nDisallow: /\n");
    let report = replay(&setup, &["--json", "--against", &setup.arg("other.txt")], mixed_log().as_bytes()).json();
    let changes: Vec<Value> = report["changes"]
        .as_array()
        .unwrap()
        .iter()
        .map(|change| json!([change["client"], change["from"], change["to"]]))
        .collect();
    assert_eq!(
        json!(changes),
        json!([["CCBot", 503, null], ["GPTBot", null, 403], ["GPTBot", 429, 403], ["Googlebot", 403, null]])
    );
    assert_eq!(replay(&setup, &["--against", "missing.txt"], mixed_log().as_bytes()).code, Some(1));
}

#[test]
fn with_a_configuration_hosts_choose_the_site_and_bans_are_played_out() {
    let setup = Setup::new(RULES).site("mode = 'observe'\n[bans]\nstrikes = 1");
    setup.write_site("other", "");
    let hosted =
        [("example.org:443", GPTBOT), ("example.org", FIREFOX), ("other.org", FIREFOX), ("unknown.org", GPTBOT)];
    setup.write("hosted.log", hosted.map(|(host, who)| format!("{host} {}", line(0, who, "/no"))).concat());
    let report = setup.command(&["replay", "--json", &setup.arg("hosted.log")]).json();
    assert_eq!(json!([report["refused"]["403"], report["no_site"], report["sites"][0]["ban_count"]]), json!([2, 1, 1]));
    setup.write("bare.log", mixed_log());
    assert!(setup.command(&["replay", &setup.arg("bare.log")]).stderr.contains("--site"));
    assert_eq!(setup.command(&["replay", "--json", "--site", "other", &setup.arg("bare.log")]).json()["requests"], 6);
    let shipped = |host| json!({"host": host, "time": 1767578400, "uri": "/no", "agent": GPTBOT}).to_string() + "\n";
    setup.write("shipped.log", ["web1", "web2.internal", "unknown.org"].map(shipped).concat());
    let report = setup.command(&["replay", "--json", "--site", "other", &setup.arg("shipped.log")]).json();
    assert_eq!(json!([report["requests"], report["no_site"]]), json!([2, 1]));
}

#[test]
fn a_clients_text_stays_text_in_every_output() {
    let setup = Setup::new(RULES);
    let nasty = "<script>alert(1)</script>\\x1b[2J\u{9b}";
    let log = line(0, &format!("{nasty} EvilBot{nasty}"), &format!("/no/{nasty}")) + "<script>\x1b[2J\n";
    replay(&setup, &["--html", &setup.arg("report.html")], log.as_bytes()).success();
    let page = setup.read("report.html");
    assert!(page.contains("&lt;script&gt;alert") && !page.contains("<script") && !page.contains("src="));
    let explained = setup.command(&["explain", "--user-agent", "\x1b[2J EvilBot\x1b", "/a/../no\x1b[2J"]).success();
    for output in [
        page,
        explained,
        replay(&setup, &[], log.as_bytes()).success(),
        replay(&setup, &["--json"], log.as_bytes()).success(),
    ] {
        assert!(output.contains("EvilBot") && !output.contains(['\x1b', '\u{9b}']), "{output}");
    }
}

#[test]
fn the_decision_log_replays_to_what_the_proxy_decided() {
    let setup = Setup::new(&format!(
        "{}\nUser-agent: *\nDisallow: /no\nRequest-rate: 2/1h",
        RULES.split_once("10\n").unwrap().1.replace("1200-1259", &closed_hours())
    ));
    setup.write_main("", "[log]\ndecisions = 'all'\nfile = 'all.jsonl'");
    let mut gate = setup.start();
    let statuses = [(GPTBOT, "/"), (GPTBOT, "/"), (GPTBOT, "/"), (GPTBOT, "/no"), ("CCBot", "/"), ("", "/no")]
        .map(|(who, path)| gate.status(who, path));
    assert_eq!(statuses, [200, 200, 429, 403, 503, 200]);
    gate.process.stop();
    let report = setup.command(&["replay", "--json", &setup.arg("all.jsonl")]).json();
    assert_eq!(
        (totals(&report), &report["rate_is_lower_bound"]),
        (json!([6, 0, {"403": 1, "429": 1, "503": 1}]), &json!(false))
    );
}

#[test]
fn there_may_be_more_logs_than_descriptors() {
    let setup = Setup::new("User-agent: *\nDisallow: /");
    // Each is longer than one read, and all overlap in time.
    let line = |second| {
        format!("192.0.2.1 - - [05/Jan/2026:00:00:0{second} +0000] \"GET / HTTP/1.1\" 200 5 \"-\" \"GPTBot\"\n")
    };
    let log = line(0) + &format!("{}\n", " ".repeat(70_000)) + &line(1);
    (0..100).for_each(|number| setup.write(&format!("access.log.{number}"), &log));
    let script = "ulimit -n 64 && exec \"$0\" replay --json --robots robots.txt access.log.*";
    let mut command = std::process::Command::new("sh");
    assert_eq!(run(command.current_dir(setup.path("")).args(["-c", script, BINARY]), b"").json()["requests"], 200);
}
