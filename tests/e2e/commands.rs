use serde_json::{Value, json};

use crate::support::*;

fn explain(setup: &Setup, user_agent: &str, url: &str) -> String {
    setup.command(&["explain", "--user-agent", user_agent, "--at", "2026-01-05T02:00:00Z", url]).success()
}

#[test]
fn explain_says_why_in_words() {
    let setup = Setup::new("User-agent: *\nDisallow: /no\n\nUser-agent: Googlebot\nVisit-time: 0300-0400\n");
    for (user_agent, url, words) in [
        ("curl/8.5.0", "/no", "curl is a script, and `*` does not bind scripts on this site"),
        (
            "NewBot/1",
            "/a/../no",
            "403 Forbidden\n  NewBot is a crawler: the registry does not list it, and its header says `NewBot`.",
        ),
        ("NewBot/1", "/a/../no", "disallows /no, which is what an origin makes of the path"),
        ("Googlebot-Image/1.0", "/", "falls back on the one for Googlebot (line 4)"),
        (GOOGLEBOT, "https://example.org/", "503 Service Unavailable, Retry-After: 3600"),
        (FIREFOX, "/no", "This client is a browser"),
        (FIREFOX, "http://other.org/", "421"),
        (FIREFOX, "no", "400"),
    ] {
        let said = explain(&setup, user_agent, url);
        assert!(said.contains(words), "{said}");
    }
}

#[test]
fn a_batch_keeps_budgets_and_stays_in_step_past_a_bad_line() {
    let setup = Setup::new("User-agent: *\nRequest-rate: 1/10m\n");
    let ask = |second| {
        format!(
            r#"{{"user_agent": "GPTBot/1.2", "url": "/a", "ip": "192.0.2.1", "at": "2026-01-05T02:00:0{second}Z"}}"#
        )
    };
    let input = format!("\u{feff}{}\r\n\r\n{{\"url\": 7}}\n{}", ask(0), ask(1));
    let outcome = robotgate(&["explain", "--robots", &setup.arg("robots.txt"), "--batch"], input.as_bytes());
    let answers: Vec<Value> = outcome.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!((outcome.code, answers.len(), &answers[0]["status"]), (Some(1), 3, &Value::Null));
    assert!(answers[1]["error"].as_str().unwrap().starts_with("line 3: "));
    let fields = ["status", "reason", "retry_after", "class", "crawler", "line"].map(|field| answers[2][field].clone());
    assert_eq!(json!(fields), json!([429, "rate", 599, "ai", "GPTBot", 2]));
}

#[test]
fn a_bad_setting_is_shown_with_its_file_line_and_remedy() {
    let setup = Setup::new("").site("\nupstream = 'localhost:3000'");
    let outcome = setup.command(&["check"]);
    let file = setup.arg("sites.d/example.toml");
    let expected = format!(
        "error: `localhost:3000` is not an upstream\n --> {file}:4\n4 | upstream = 'localhost:3000'\n  \
         = help: write http://127.0.0.1:3000, https://host or unix:/run/app.sock\n\nfailed: 1 error\n"
    );
    assert_eq!((outcome.code, outcome.stdout), (Some(1), expected));
    setup.write("robotgate.toml", "site = 'x'");
    assert_eq!(setup.command(&["check", "--json"]).json()["problems"][0]["help"], "did you mean `sites`?");
    assert!(setup.command(&["run"]).stderr.contains("robotgate.toml:1"));
}

#[test]
fn the_shipped_configuration_is_valid_also_with_every_example_switched_on() {
    let setup = Setup::new("");
    for name in ["robotgate.toml", "sites.d/example.toml"] {
        let text = std::fs::read_to_string(repository().join("conf").join(name)).unwrap();
        let is_setting = |line: &&str| line.starts_with(|first: char| first == '[' || first.is_ascii_lowercase());
        let switched_on: Vec<&str> =
            text.lines().map(|line| line.strip_prefix('#').filter(is_setting).unwrap_or(line)).collect();
        for text in [text.clone(), switched_on.join("\n")] {
            let path = setup.path(name);
            let document = robotgate::config::Document::new(&path, text.as_bytes()).unwrap();
            match name {
                "robotgate.toml" => drop(robotgate::config::Config::parse(&document).unwrap()),
                _ => drop(robotgate::config::SiteConfig::parse(&document).unwrap()),
            }
        }
    }
}

#[test]
fn explain_knows_the_sites_rates_its_queue_and_its_exemptions() {
    let site = "rate_wait = '5s'\nexempt = { methods = 'POST', cookies = 'session' }\norigin.robot_concurrency = 2\n[[rates]]\nrate = '1/4s'";
    let setup = Setup::new("User-agent: *\nDisallow: /no").site(site);
    for (flag, value, said) in
        [("--method", "post", "exempts this method"), ("--header", "Cookie: session=1", "these cookies")]
    {
        let text = setup.command(&["explain", "--user-agent", "OwnBot", flag, value, "/no"]).success();
        assert!(text.starts_with("Passes") && text.contains(said), "{text}");
    }
    let question = "{\"user_agent\": \"GPTBot\", \"url\": \"/\", \"at\": \"2026-01-05T00:00:00Z\"}\n".repeat(3);
    let output =
        robotgate(&["explain", "--batch", "--config", &setup.arg("robotgate.toml")], question.as_bytes()).success();
    let answers = output.lines().map(|line| {
        let answer: serde_json::Value = serde_json::from_str(line).unwrap();
        format!("{} {} {} {}", answer["status"], answer["held_ms"], answer["needs_place"], answer["rule"])
    });
    assert_eq!(
        answers.collect::<Vec<_>>(),
        ["null 0 true null", "null 4000 true null", "429 0 false \"1/4s per client\""]
    );
}
