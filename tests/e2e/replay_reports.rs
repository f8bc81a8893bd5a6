//! What a replay's report says must be true, and must do no harm.

use std::io::{Read, Write};

use serde_json::json;

use crate::replaying::{line, replay};
use crate::support::*;

const RULES: &str = "User-agent: *\nDisallow: /no\n";

#[test]
fn html_overwrites_only_a_report() {
    let (setup, log) = (Setup::new(RULES), line(0, GPTBOT, "/"));
    for (name, content) in
        [("access.log", &*log), ("rotated.log", ""), ("index.html", "<!DOCTYPE html><title>Home</title>")]
    {
        setup.write(name, content);
        let outcome = replay(&setup, &["--html", &setup.arg(name)], log.as_bytes());
        assert!(outcome.code == Some(1) && outcome.stderr.contains("is not a report") && setup.read(name) == content);
    }
    setup.write("tmp.x1", "");
    for name in ["report.html", "report.html", "tmp.x1"] {
        replay(&setup, &["--html", &setup.arg(name)], log.as_bytes()).success();
        assert!(setup.read(name).contains("GPTBot"));
    }
}

#[test]
fn the_summary_judges_the_proposed_file() {
    let (setup, log) = (Setup::new(RULES), line(0, GOOGLEBOT, "/"));
    setup.write("closed.txt", "User-agent: *\nDisallow: /\n");
    let text = replay(&setup, &["--against", &setup.arg("closed.txt"), "--html", &setup.arg("r.html")], log.as_bytes())
        .success();
    assert!(text.starts_with("Search engines, people or their tools that would have been refused with /"), "{text}");
    for report in [text, setup.read("r.html")] {
        assert!(report.contains("Googlebot (search): 1 request") && !report.contains("No person"), "{report}");
    }
    let text = replay(&setup, &["--against", &setup.arg("robots.txt")], log.as_bytes()).success();
    assert!(text.starts_with("No person and no search engine would have been refused with /"));
}

#[test]
fn the_lines_to_paste_shut_out_those_they_name_and_nobody_else() {
    let setup = Setup::new("");
    let unwanted = [GPTBOT, "Mozilla/5.0 (compatible; HoardBot/2.0; +https://hoard.example)"];
    let others = [
        "bot/1.0",
        "Mozilla/5.0 (compatible; Crawler/0.9; http://a.example/)",
        "Mozilla/3.0 (Slurp/si; slurp@a.example)",
        "Mozilla/5.0 (compatible; Google Search Console)",
        "Web Spider 1.0",
        "WebCrawler/1",
        "Renovate/41.0.0 (https://github.com/renovatebot/renovate)",
        "Feedthing/2 (+https://feedthing.example)",
        "Wget/1.21",
        GOOGLEBOT,
    ];
    let log: String = unwanted.iter().chain(&others).map(|agent| line(0, agent, "/")).collect();
    let text = replay(&setup, &[], log.as_bytes()).success();
    setup.write("robots.txt", text.split_once("add:\n\n").unwrap().1);
    let answers = setup.explain(unwanted.iter().chain(&others).map(|agent| json!({"user_agent": agent, "url": "/"})));
    let refused: Vec<bool> = answers.iter().map(|answer| answer["status"] == 403).collect();
    assert_eq!(refused, [&[true; 2][..], &[false; 10]].concat(), "{text}");
}

#[test]
fn the_chart_is_the_same_in_any_order() {
    let setup = Setup::new(RULES);
    let lines: Vec<String> =
        (0..2000).map(|number| line(number * 300, GPTBOT, if number % 3 == 0 { "/no" } else { "/" })).collect();
    let report = |lines: Vec<&String>| {
        replay(&setup, &["--json"], &lines.into_iter().cloned().collect::<String>().into_bytes()).json()
    };
    let in_order = report(lines.iter().collect());
    let (newest_file_first, reversed) =
        (report(lines.chunks(500).rev().flatten().collect()), report(lines.iter().rev().collect()));
    let bars = in_order["sites"][0]["chart"]["bars"].as_array().unwrap();
    assert!(bars.len() == 56 && bars[..55].iter().all(|bar| bar["refused"] == 12 && bar["robots_passed"] == 24));
    for other in [&newest_file_first, &reversed] {
        assert_eq!(other["sites"][0]["chart"], in_order["sites"][0]["chart"]);
        assert_eq!(other["sites"][0]["crawlers"][0]["busiest_minute"], 1);
    }
    assert_eq!(newest_file_first["warnings"], json!([]));
    assert!(reversed["warnings"][0].as_str().unwrap().contains("tac"));
}

#[test]
fn a_log_that_is_only_a_part_gets_a_warning_and_no_all_clear() {
    let setup = Setup::new(RULES).main("", "[log]\nfile = 'refusals.jsonl'");
    let mut gate = setup.start();
    assert_eq!([gate.status(GPTBOT, "/"), gate.status(GPTBOT, "/no")], [200, 403]);
    gate.process.stop();
    let text = replay(&setup, &[&setup.arg("refusals.jsonl")], b"").success();
    assert!(text.starts_with("warning: ") && text.contains("holds only refusals") && !text.contains("No person"));

    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    (0..5000).for_each(|second| gzip.write_all(line(second, GPTBOT, "/no").as_bytes()).unwrap());
    let gzip = gzip.finish().unwrap();
    let outcome = replay(&setup, &["--json"], &gzip[..gzip.len() / 2]);
    assert!(outcome.stderr.contains("standard input is cut short"));
    let report = outcome.json();
    assert!((2000..3000).contains(&report["requests"].as_u64().unwrap()) && report["skipped"] == 0);
    let nothing_read = replay(&setup, &[], &gzip[..12]);
    assert!(nothing_read.code == Some(1) && nothing_read.stderr.contains("is cut short"), "{}", nothing_read.stderr);
}

#[test]
fn since_and_until_choose_the_period() {
    let setup = Setup::new(RULES);
    let log: String = (0..72).map(|hour| line(hour * 3600, GPTBOT, "/")).collect();
    let requests =
        |flags: &[&str]| replay(&setup, &[flags, &["--json"]].concat(), log.as_bytes()).json()["requests"].take();
    assert_eq!(requests(&["--since", "2026-01-06", "--until", "2026-01-07"]), 24);
    assert_eq!(requests(&["--until", "2026-01-05T03:00+01:00"]), 2);
    assert_eq!(requests(&["--since", "2026-01-07 22:00", "--until", "1h"]), 2);
    assert!(replay(&setup, &["--since", "1h"], log.as_bytes()).stderr.contains("runs from 2026-01-05T00:00:00Z"));
}

#[test]
fn an_address_is_never_lost_without_a_word() {
    let setup = Setup::new(RULES);
    let forwarded = line(0, GPTBOT, "/no").replace('\n', " \"203.0.113.9\"\n");
    let address = |flags: &[&str]| {
        replay(&setup, flags, forwarded.as_bytes()).json()["sites"][0]["latest_refusals"][0]["address"].take()
    };
    assert_eq!(
        [address(&["--json"]), address(&["--json", "--trusted-proxy", "192.0.2.0/24"])],
        ["192.0.2.1", "203.0.113.9"]
    );
    assert!(replay(&setup, &[], forwarded.as_bytes()).success().contains("1 request named a further address"));
    let by_name = line(0, GPTBOT, "/").replace("192.0.2.1", "crawl.example");
    assert!(replay(&setup, &[], by_name.as_bytes()).success().contains("1 request came with no address"));
}

#[test]
fn a_log_that_is_mostly_unread_or_is_misread_gets_a_warning_and_no_all_clear() {
    let setup = Setup::new("User-agent: *\nDisallow: /*?sort=\n");
    let json = |path: &str| format!("{}\n", json!({"time": "2026-01-05T00:00:00Z", "path": path, "agent": GOOGLEBOT}));
    for (log, warning) in [
        (line(0, GPTBOT, "/") + &"10h00 | /a?token=hunter2\n".repeat(9), "has 9 of 10 lines that cannot be read"),
        (line(0, &format!("https://example.org/\" \"{GOOGLEBOT}"), "/"), "where the User-Agent should be"),
        (json("/var/log/nginx/access.json"), "has the name of a log file"),
        (json("/shop"), "has no query in any URL"),
    ] {
        let text = replay(&setup, &["--html", &setup.arg("r.html")], log.as_bytes()).success();
        assert!(text.starts_with("warning: "), "{text}");
        for report in [text, setup.read("r.html")] {
            assert!(
                report.contains(warning) && !report.contains("No person") && !report.contains("hunter2"),
                "{report}"
            );
        }
    }
    let text = replay(&setup, &[], (line(0, GPTBOT, "/").repeat(9) + "junk\n").as_bytes()).success();
    assert!(text.lines().next().unwrap().ends_with("refused, unless in the 1 line that could not be read."), "{text}");
}

#[test]
fn lines_that_are_skipped_in_either_file_are_named() {
    let (setup, log) = (Setup::new("User-agent: *\nDisalow: /a\n"), line(0, GOOGLEBOT, "/shop"));
    setup.write("proposed.txt", format!("{RULES}Forbid: /shop\n"));
    let run =
        |flags: &[&str]| replay(&setup, &[&["--against", &setup.arg("proposed.txt")], flags].concat(), log.as_bytes());
    run(&["--html", &setup.arg("r.html")]).success();
    for report in [run(&[]).success(), run(&["--json"]).json()["faults_in_rules"].to_string(), setup.read("r.html")] {
        assert!(report.contains("proposed.txt:3: ") && report.contains("robots.txt:2: "), "{report}");
    }
}

#[test]
fn a_site_with_one_visitor_takes_little_memory() {
    let setup = Setup::new(RULES);
    (0..200).for_each(|number| setup.write_site(&format!("s{number}"), ""));
    setup
        .write("all.log", String::from_iter((0..200).map(|number| format!("s{number}.org {}", line(0, FIREFOX, "/")))));
    // The report is larger than a pipe, so the process stays until it is read.
    let mut command = std::process::Command::new(BINARY);
    command.args(["replay", "--json", "--config", &setup.arg("robotgate.toml"), &setup.arg("all.log")]);
    let mut child = command.stdout(std::process::Stdio::piped()).spawn().unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
    assert!(child.wait_with_output().unwrap().status.success());
    let peak_kib: u64 = status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap();
    assert!(peak_kib < 200 << 10, "{peak_kib} KiB");
}
