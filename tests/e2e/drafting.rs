//! `robotgate draft` as a command. What it finds on sites of many shapes is tested in `src/draft/tests.rs`.

use std::process::Command;

use crate::support::*;

fn line(host: &str, path: &str, referer: &str, agent: &str) -> String {
    format!(
        "{host} 192.0.2.1 - - [05/Jan/2026:10:00:00 +0000] \"GET {path} HTTP/1.1\" 200 1000 \"{referer}\" \"{agent}\" 0.250\n"
    )
}

fn forge_log(host: &str) -> String {
    let paths = (0..100).flat_map(|number| [format!("/a/b/issues/{number}"), format!("/a/b/blame/main/{number}.c")]);
    paths.map(|path| line(host, &path, "-", GPTBOT)).collect()
}

#[test]
fn the_draft_passes_check_and_spares_what_a_replay_says() {
    let setup = Setup::new("# Ours\nUser-agent: *\nDisallow: /a/b/issues/1\nSitemap: https://example.org/map.xml\n");
    let log =
        forge_log("example.org") + &line("example.org", "/a/b/blame/main/7.c", "https://duckduckgo.com/", FIREFOX);
    let drafted = robotgate(&["draft", "--robots", &setup.arg("robots.txt")], log.as_bytes());
    assert_eq!(
        drafted.stdout,
        "# Ours\nUser-agent: *\n\
         # Searches, histories or other views of the same pages: robots made 100 requests (50% of theirs) for 100 URLs, which took 25 s.\n\
         # People arrive on this one from search engines.\nAllow: /a/b/blame/main/7.c$\nDisallow: /*/*/blame/\n\
         Disallow: /a/b/issues/1\nSitemap: https://example.org/map.xml\n"
    );
    setup.write("draft.txt", &drafted.stdout);
    let checked = robotgate(&["check", "--json", "--robots", &setup.arg("draft.txt")], b"").json();
    assert_eq!(checked["problems"], serde_json::json!([]));
    let spared = drafted.stderr.lines().find(|line| line.contains("spared 110 requests of 201")).unwrap();
    assert!(robotgate(&["replay", "--robots", &setup.arg("draft.txt")], log.as_bytes()).success().contains(spared));

    let json = robotgate(&["draft", "--json"], log.as_bytes()).json();
    assert!(json["rules"][0]["disallow"] == "/*/*/blame/" && json["spared"]["requests"] == 99, "{json}");
}

#[test]
fn with_nothing_to_mend_it_says_so_and_each_host_has_its_own_draft() {
    let blog: String = (0..200).map(|number| line("blog.org", &format!("/?p={number}"), "-", GPTBOT)).collect();
    let log = blog + &forge_log("example.org");
    assert!(robotgate(&["draft"], log.as_bytes()).stderr.contains("several hosts (blog.org, example.org)"));
    let outcome = robotgate(&["draft", "--host", "blog.org"], log.as_bytes());
    assert!(outcome.stderr.contains("No rule is added"));
    assert_eq!(outcome.success(), "User-agent: *\nDisallow:\n");
}

#[test]
fn a_log_that_cannot_be_judged_gets_its_cause_and_no_file() {
    let (setup, log) = (Setup::new("<!DOCTYPE html><html>"), forge_log("example.org"));
    let (missing, page) = (setup.arg("missing"), setup.arg("robots.txt"));
    for (flags, input, cause) in [
        (&[][..], "", "no line to read"),
        (&[], "not a log\n", "--log-format"),
        (&[], &line("a.org", "/", "-", GPTBOT), "too short to judge: it has 1 request"),
        (&[&*missing], "", "cannot read"),
        (&["--robots", &missing], &log, "no such file"),
        (&["--robots", &page], &log, "an HTML page"),
        (&["--host", "a.org"], &log, "the log has example.org"),
        (&["--since", "2026-02-01"], &log, "the log runs from"),
    ] {
        let outcome = robotgate(&[&["draft"], flags].concat(), input.as_bytes());
        assert!(
            outcome.code == Some(1) && outcome.stdout.is_empty() && outcome.stderr.contains(cause),
            "{}",
            outcome.stderr
        );
    }
    let onto_itself = run(Command::new("sh").args(["-c", "$0 draft --robots $1 >$1", BINARY, &page]), log.as_bytes());
    assert!(onto_itself.stderr.contains("is also the output"), "{}", onto_itself.stderr);
}
