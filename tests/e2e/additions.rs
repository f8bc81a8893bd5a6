//! `robots_add`, and the registry's purposes.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

const OWN: &str = "User-agent: *\nDisallow: /private\nCrawl-delay: 0.001\n";

fn explain(setup: &Setup, user_agent: &str, path: &str) -> Value {
    setup.explain([json!({ "user_agent": user_agent, "url": path })]).remove(0)
}

fn registry() -> Vec<Value> {
    robotgate(&["clients", "--json"], b"").json().as_array().unwrap().clone()
}

#[test]
fn one_flag_shuts_out_training_on_an_origin_without_a_file() {
    for (status, headers, body) in
        [(404, "", "Not found"), (200, "Content-Type: text/html\r\n", "<!doctype html><p>An app")]
    {
        let setup = Setup::new("");
        setup.origin.serve("/robots.txt", status, headers, body);
        let flags =
            ["run", "--listen", "127.0.0.1:0", "--upstream", &setup.origin.url(), "--robots-add", "ai-training"];
        let gate = setup.start_with(Command::new(BINARY).args(flags));
        let served = gate.get(GPTBOT, "/robots.txt");
        assert_eq!((served.status, served.header("content-type")), (200, Some("text/plain; charset=utf-8")));
        assert!(
            ["GPTBot", "Google-Extended"].iter().all(|name| served.text().contains(&format!("User-agent: {name}\n")))
        );
        assert_eq!(
            [GPTBOT, GOOGLEBOT, "OAI-SearchBot/1.0", FIREFOX].map(|who| gate.status(who, "/")),
            [403, 200, 200, 200]
        );
        assert!(gate.get(GPTBOT, "/").text().contains("from the preset ai-training: Disallow: /)"));
    }
}

#[test]
fn presets_refuse_exactly_their_members_and_the_clients_that_have_no_other_purpose() {
    let clients = registry();
    let all = ["ai-training", "ai-search", "ai-input", "seo"];
    for presets in all.chunks(1).chain([&all[..]]) {
        let setup = Setup::new("").site(&format!("robots_add = {presets:?}"));
        let question =
            |client: &Value| json!({ "user_agent": format!("{}/1.0", client["name"].as_str().unwrap()), "url": "/" });
        let mut refused = 0;
        for (client, answer) in clients.iter().zip(setup.explain(clients.iter().map(question))) {
            let purposes = client["purposes"].as_array().unwrap();
            let is_chosen = |purpose: &Value| presets.iter().any(|preset| purpose == preset);
            let is_covered = client["presets"].as_array().unwrap().iter().any(is_chosen)
                || !purposes.is_empty() && purposes.iter().all(is_chosen);
            assert_eq!(answer["status"] == 403, is_covered, "{} under {presets:?}", client["name"]);
            refused += usize::from(is_covered);
        }
        assert!(refused > 3, "{presets:?}");
    }
}

#[test]
fn every_purpose_has_its_operators_page_and_no_preset_covers_a_search_engine() {
    for client in registry().iter().filter(|client| client["purposes"] != json!([])) {
        assert!(client["page"].as_str().is_some_and(|page| page.starts_with("http")), "{client}");
        assert!(
            client["class"] != "search" || client["purposes"].as_array().unwrap().contains(&json!("search")),
            "{client}"
        );
    }
}

#[test]
fn clients_searches_the_registry() {
    let table = robotgate(&["clients", "OPENAI"], b"").success();
    let row = table.lines().find(|row| row.contains("GPTBot")).unwrap();
    assert_eq!(
        row.split_whitespace().collect::<Vec<_>>(),
        ["GPTBot", "ai", "ai-training", "ai-training", "OpenAI", "networks,", "ranges"]
    );
    assert!(!table.contains("Googlebot"));
    assert!(robotgate(&["clients", "no such name"], b"").stderr.contains("no client in the registry matches"));

    let setup = Setup::new("").main("clients = 'clients.toml'", "");
    setup.write("clients.toml", with_signature_agent(AGENT, ""));
    assert_eq!(setup.command(&["clients", "partnerbot", "--json"]).json()[0]["verified_by"], json!(["signatures"]));
}

#[test]
fn the_served_file_follows_the_origins_and_is_withheld_until_that_has_been_read() {
    let setup = Setup::new("").site("#follow\npoll = '50ms'\nrobots_add = 'ai-training'");
    setup.origin.serve("/robots.txt", 500, "", "");
    let gate = setup.start();
    assert_eq!((gate.status(GOOGLEBOT, "/robots.txt"), gate.status(GPTBOT, "/")), (500, 403));
    for path in ["/first", "/second"] {
        let own = format!("User-agent: *\nDisallow: {path}\n");
        setup.origin.serve("/robots.txt", 200, "", &own);
        gate.wait_for_status(GOOGLEBOT, path, 403);
        let served = gate.get(GOOGLEBOT, "/robots.txt").text();
        assert!(served.starts_with(&own) && served.contains("GPTBot"), "{served}");
    }
    assert_eq!((gate.status(GOOGLEBOT, "/first"), gate.status(GPTBOT, "/")), (200, 403));
}

#[test]
fn an_added_group_keeps_the_rules_that_its_crawler_had() {
    let setup = Setup::new(OWN).site("robots_add = '../extra.txt'");
    setup.write("extra.txt", "User-agent: CCBot\nDisallow: /extra\nAllow: /private/open\nDisallow: /p\n");
    let (own, added) = (explain(&setup, "CCBot/2.0", "/private/open"), explain(&setup, "CCBot/2.0", "/extra"));
    assert_eq!((&own["rule"], &own["rule_source"]), (&json!("Disallow: /private"), &Value::Null));
    assert_eq!((&added["rule"], &added["rule_source"]), (&json!("Disallow: /extra"), &json!("extra.txt")));
    assert!(added["explanation"].to_string().contains("from extra.txt"));
    assert_eq!(explain(&setup, "CCBot/2.0", "/")["status"], Value::Null);
    assert_eq!(setup.start().get(GPTBOT, "/robots.txt").text().matches("Crawl-delay: 0.001").count(), 2);
    assert!(setup.command(&["check"]).success().contains("`Allow: /private/open` of extra.txt is left out"));
}

#[test]
fn a_group_in_the_sites_own_file_is_an_exception() {
    let setup = Setup::new("User-agent: GPTBot\nDisallow: /private\n").site("robots_add = 'ai-training'");
    let gate = setup.start();
    assert_eq!(
        [gate.status(GPTBOT, "/"), gate.status(GPTBOT, "/private"), gate.status("ClaudeBot/1.0", "/")],
        [200, 403, 403]
    );
    assert_eq!(gate.get(GPTBOT, "/robots.txt").text().matches("GPTBot").count(), 1);
}

#[test]
fn a_list_is_polled_and_its_last_good_copy_outlives_a_restart() {
    let publisher = Origin::start();
    publisher.serve("/secret/list", 200, "", "User-agent: CCBot\nDisallow: /\n");
    let setup = Setup::new(OWN).site(&format!("poll = '50ms'\nrobots_add = '{}/secret/list'", publisher.url()));
    let mut gate = setup.start();
    gate.wait_for_status("CCBot/2.0", "/", 403);
    publisher.serve("/secret/list", 200, "", "User-agent: GPTBot\nDisallow: /\n");
    gate.wait_for_status(GPTBOT, "/", 403);
    assert_eq!(gate.status("CCBot/2.0", "/"), 200);
    for shown in [gate.get(GPTBOT, "/").text(), gate.get(GPTBOT, "/robots.txt").text()] {
        assert!(shown.contains("a list at 127.0.0.1") && !shown.contains("secret"), "{shown}");
    }

    for (status, body, said) in [(200, "<html>Sign in", "HTML page"), (200, "", "no group of rules"), (404, "", "404")]
    {
        publisher.serve("/secret/list", status, "", body);
        gate.process.wait_for_log(said);
        assert_eq!((gate.status(GPTBOT, "/"), gate.metric("address_list_ok", &[])), (403, 0.0));
    }
    gate.process.stop();
    assert_eq!(setup.start().status(GPTBOT, "/"), 403);
}

#[test]
fn a_list_that_shuts_out_a_search_engine_or_a_browser_draws_a_warning_until_they_are_left_out() {
    let setup = Setup::new(OWN).site("robots_add = '../list.txt'");
    setup.write("list.txt", "User-agent: Applebot\nUser-agent: GPTBot\nUser-agent: Firefox\nDisallow: /\n");
    let gate = setup.start();
    for shown in [setup.command(&["check"]).success(), gate.process.log(), gate.admin("/").text()] {
        assert!(
            shown.contains("list.txt shuts out the search engine Applebot") && shown.contains("Firefox"),
            "{shown}"
        );
    }
    assert_eq!(["Applebot/0.1", GPTBOT, FIREFOX].map(|who| gate.status(who, "/")), [403, 403, 200]);
    assert_eq!(gate.metric("site_warning", &[("kind", "robots-add")]), 1.0);

    setup.write_site("example", "robots_add = '../list.txt'\nrobots_add_except = ['applebot', 'Firefox']");
    gate.wait_for_metric("site_warning", &[("kind", "robots-add")], 0.0);
    assert_eq!(
        [("Applebot/0.1", "/"), ("Applebot/0.1", "/private"), (GPTBOT, "/")].map(|(who, path)| gate.status(who, path)),
        [200, 403, 403]
    );
}

#[test]
fn a_crawler_that_may_hold_the_file_without_an_addition_earns_no_strike_for_it() {
    let setup = Setup::new(OWN).site("robots_add = 'ai-training'\nbans.strikes = 1");
    let gate = setup.start();
    for (address, path, status_for_a_person) in [("192.0.2.1", "/", 200), ("192.0.2.2", "/private", 403)] {
        assert_eq!(gate.from(address, GPTBOT, path).status, 403);
        assert_eq!(gate.from(address, FIREFOX, "/").status, status_for_a_person, "after {path}");
    }
}

#[test]
fn a_mistyped_addition_is_an_error_that_says_what_to_write() {
    for (addition, said) in
        [("ai-train", "choose from ai-training"), ("search", "is not a preset"), ("missing.txt", "missing.txt")]
    {
        let setup = Setup::new("").site(&format!("robots_add = '{addition}'"));
        let from_flags = robotgate(
            &["run", "--listen", "127.0.0.1:0", "--upstream", &setup.origin.url(), "--robots-add", addition],
            b"",
        );
        for outcome in [setup.command(&["check"]), from_flags] {
            assert!(
                outcome.code != Some(0) && format!("{}{}", outcome.stdout, outcome.stderr).contains(said),
                "{addition}"
            );
        }
    }
}

#[test]
fn replay_gives_a_proposed_file_the_same_additions() {
    let setup = Setup::new("").site("robots_add = 'ai-training'");
    setup.write("proposed.txt", OWN);
    let line = |who, path| {
        format!("192.0.2.1 - - [01/Jan/2026:00:00:00 +0000] \"GET {path} HTTP/1.1\" 200 9 \"-\" \"{who}\"\n")
    };
    setup.write("access.log", line(GPTBOT, "/") + &line(GOOGLEBOT, "/private"));
    let report =
        setup.command(&["replay", "--json", "--against", &setup.arg("proposed.txt"), &setup.arg("access.log")]).json();
    assert_ne!(setup.command(&["replay", "--against", "missing.txt", &setup.arg("access.log")]).code, Some(0));
    let changes = report["changes"].to_string();
    assert!(changes.contains("Googlebot") && !changes.contains("GPTBot"), "{changes}");
}
