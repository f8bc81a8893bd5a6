use serde_json::{Value, json};

use crate::support::*;

const RULES: &str = "User-agent: *\nDisallow: /no\nAllow: /no/yes\n";

fn lines(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn metrics_say_who_came_what_they_got_and_which_line_refused() {
    let setup = Setup::new(RULES);
    let gate = setup.start();
    let mut client = Client::connect(gate.proxy);
    for (who, path) in [
        (GPTBOT, "/robots.txt"),
        (GPTBOT, "/no"),
        (GPTBOT, "/no/2"),
        (GOOGLEBOT, "/bytes/5000"),
        (FIREFOX, "/no"),
        ("", "/robots.txt"),
    ] {
        client.get(who, path, "");
    }
    for (name, labels, value) in [
        ("requests_total", &[("class", "ai"), ("outcome", "disallow")][..], 2.0),
        ("crawler_requests_total", &[("crawler", "GPTBot")], 3.0),
        ("robots_fetches_total", &[("crawler", "GPTBot")], 1.0),
        ("crawler_response_bytes_total", &[("crawler", "Googlebot")], 5000.0),
        ("rule_refusals_total", &[("line", "2"), ("rule", "Disallow: /no")], 2.0),
        ("upstream_response_seconds_count", &[], 2.0),
        ("rules", &[], 2.0),
    ] {
        assert_eq!(gate.metric(name, labels), value, "{name}");
    }
    let manual = std::fs::read_to_string(repository().join("docs/monitoring.md")).unwrap();
    for name in gate.admin("/metrics").text().lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next())
    {
        assert!(manual.contains(&format!("`{name}`")), "{name} is not in the manual");
    }
    setup.write("robots.txt", format!("# moved\n{RULES}"));
    gate.wait_for_metric("rule_refusals_total", &[("line", "3")], 2.0);
}

/// Other tests expect zeros, and would pass without any metric if a missing one were read as zero.
#[test]
fn the_tests_tell_a_missing_series_from_zero() {
    let setup = Setup::new("User-agent: *\nDisallow: /a,line=\"9\"");
    let gate = setup.start();
    assert_eq!(gate.status(GPTBOT, "/a,line=%229%22"), 403);
    assert_eq!(gate.metric("rule_refusals_total", &[("rule", "Disallow: /a,line=\"9\""), ("line", "2")]), 1.0);
    assert_eq!(gate.find_metric("rule_refusals_total", &[("line", "9")]), None);
    assert_eq!(gate.find_metric("bans", &[("site", "example")]), Some(0.0));
    assert_eq!(gate.find_metric("bans", &[("site", "exam")]), None);
    assert_eq!(gate.find_metric("bans", &[("class", "example")]), None);
    assert_eq!(gate.find_metric("ban", &[]), None);
    let without_a_store = std::panic::AssertUnwindSafe(|| gate.metric("store_up", &[]));
    assert!(std::panic::catch_unwind(without_a_store).is_err());
}

#[test]
fn no_request_adds_a_label_value() {
    let setup = Setup::new(RULES).site("hosts = ['*.example.org']");
    let gate = setup.start();
    let mut client = Client::connect(gate.proxy);
    let mut series_after = |numbers: std::ops::Range<u32>| {
        for number in numbers {
            client.get(
                &format!("Made{number}Bot"),
                &format!("/no/{number}"),
                &format!("Host: {number}.example.org\r\n"),
            );
            client.get(GPTBOT, "/", &format!("Host: {number}.test\r\n"));
        }
        gate.admin("/metrics")
            .text()
            .lines()
            .filter_map(|line| Some(line.rsplit_once(' ')?.0.to_owned()))
            .collect::<Vec<_>>()
    };
    assert_eq!(series_after(0..1), series_after(1..400));
    assert_eq!(gate.metric("crawler_requests_total", &[("crawler", "other")]), 400.0);
    let report: Value = serde_json::from_slice(&gate.admin("/status.json").body).unwrap();
    assert_eq!(
        (report["sites"][0]["crawlers"].as_array().unwrap().len(), &report["refused"]["403"]),
        (200, &400.into())
    );
}

#[test]
fn the_decision_log_has_refusals_or_all_and_follows_rotation() {
    let setup = Setup::new(RULES).main("", "[log]\nfile = 'decisions.jsonl'");
    let mut gate = setup.start();
    gate.get(GPTBOT, "/passes");
    gate.from("192.0.2.1", GPTBOT, "/no?a");
    eventually("it is written", || setup.read("decisions.jsonl").ends_with('\n'));
    let line = lines(&setup.read("decisions.jsonl")).remove(0);
    let fields =
        ["site", "address", "crawler", "class", "reason", "rule", "line", "path"].map(|field| line[field].to_string());
    assert_eq!(fields.join(" "), r#""example" "192.0.2.1" "GPTBot" "ai" "disallow" "Disallow: /no" 2 "/no?a""#);

    std::fs::rename(setup.path("decisions.jsonl"), setup.path("decisions.1")).unwrap();
    setup.write_main("", "[log]\nfile = 'decisions.jsonl'\ndecisions = 'all'");
    gate.wait_for_metric("reloads_total", &[("result", "success")], 2.0);
    gate.get(FIREFOX, "/passes");
    gate.process.stop();
    assert_eq!([lines(&setup.read("decisions.1")).len(), lines(&setup.read("decisions.jsonl")).len()], [1, 1]);
}

#[test]
fn the_decision_log_is_a_full_access_log() {
    let setup = Setup::new(RULES).main("", "[log]\nfile = 'all.jsonl'\ndecisions = 'all'");
    setup.write_site("down", &format!("upstream = 'http://127.0.0.1:{}'", free_port()));
    setup.origin.serve("/gone", 404, "", "not here");
    let mut gate = setup.start();
    let mut client = Client::connect(gate.proxy);
    client.get(GPTBOT, "/bytes/5000", "Referer: https://example.org/from\r\n");
    client.get(GPTBOT, "/gone", "");
    let refusal_bytes = client.get(GPTBOT, "/no", "").body.len();
    client.send("HEAD /no HTTP/1.1\r\nHost: example.org\r\nUser-Agent: GPTBot\r\n\r\n").head();
    client.get(GPTBOT, "/", "Host: unknown.org\r\n");
    client.get(GPTBOT, "/", "Host: down.org\r\n");
    drop(client);
    let origin_seconds = gate.metric("upstream_seconds_total", &[("site", "example"), ("class", "ai")]);
    assert_eq!(gate.metric("crawler_upstream_seconds_total", &[("crawler", "GPTBot")]), origin_seconds);
    gate.process.stop();

    let logged = lines(&setup.read("all.jsonl"));
    let facts =
        |line: &Value| json!([line["response_status"], line["bytes"], line["upstream_ms"].is_f64(), line["judged"]]);
    assert_eq!(
        json!(logged.iter().map(facts).collect::<Vec<_>>()),
        json!([
            [200, 5000, true, true],
            [404, 8, true, true],
            [403, refusal_bytes, false, true],
            [403, 0, false, true],
            [421, 40, false, false],
            [502, 37, false, true]
        ])
    );
    assert_eq!((&logged[0]["referer"], &logged[1]["referer"]), (&json!("https://example.org/from"), &Value::Null));
    let logged_seconds = logged.iter().filter_map(|line| line["upstream_ms"].as_f64()).sum::<f64>() / 1e3;
    assert!(origin_seconds > 0.0 && (logged_seconds - origin_seconds).abs() < 1e-5);
    let report = setup.command(&["replay", "--json", &setup.arg("all.jsonl")]).json();
    assert_eq!(json!([report["requests"], report["no_site"], report["bytes"]]), json!([5, 0, 5045 + refusal_bytes]));
    assert!((report["cost"]["robots"]["origin_seconds"].as_f64().unwrap() - origin_seconds).abs() < 1e-5);
}

#[test]
fn with_many_sites_a_scrape_leaves_out_counters_at_zero_and_can_be_gzipped() {
    let setup = Setup::new(RULES);
    (0..100).for_each(|number| setup.write_site(&format!("more{number}"), ""));
    setup.write_site("more3", "origin.robot_concurrency = 2\nbrowser_check = {}");
    let gate = setup.start();
    // What the alerts count is there before its first event.
    assert_eq!(gate.metric("search_engine_forbidden_total", &[("site", "more1")]), 0.0);
    assert_eq!(gate.metric("origin_failing", &[("site", "more1")]), 0.0);
    assert_eq!(gate.metric("requests_total", &[("site", "more3"), ("outcome", "busy")]), 0.0);
    assert_eq!(gate.metric("browser_checks_total", &[("site", "more3"), ("result", "passed")]), 0.0);
    assert_eq!(gate.on("more4.org", GOOGLEBOT, "/no"), 403);
    assert_eq!(gate.metric("search_engine_forbidden_total", &[]), 1.0);
    assert_eq!([gate.status(GPTBOT, "/no"), gate.status(GOOGLEBOT, "/")], [403, 200]);
    assert_eq!(gate.metric("requests_total", &[("site", "example")]), 2.0);
    assert_eq!(gate.metric("search_engine_requests_total", &[("outcome", "rate")]), 0.0);
    assert_eq!(gate.find_metric("requests_total", &[("site", "more1")]), None);
    assert_eq!(gate.metric("bans", &[("site", "more1")]), 0.0);
    setup.origin.stop();
    assert_eq!(gate.on("more2.org", FIREFOX, "/"), 502);
    assert_eq!(gate.metric("upstream_responses_total", &[("site", "more2")]), 0.0);
    let gzipped = get(gate.admin, "test", "/metrics", "Accept-Encoding: deflate, gzip\r\n");
    assert_eq!(gzipped.header("content-encoding"), Some("gzip"));
    let text = std::io::read_to_string(flate2::read::GzDecoder::new(&*gzipped.body)).unwrap();
    assert_eq!(text.lines().count(), gate.admin("/metrics").text().lines().count());
}

#[test]
fn a_full_or_stalled_log_blocks_no_request_and_counts_its_losses() {
    let full = Setup::new(RULES).main("", "[log]\nfile = '/dev/full'");
    let gate = full.start();
    assert_eq!([gate.status(GPTBOT, "/no"), gate.status(GPTBOT, "/no")], [403; 2]);
    gate.wait_for_metric("decision_log_dropped_total", &[], 2.0);
    gate.process.wait_for_log("No space left on device");

    let stalled = Setup::new(RULES).main("", "[log]\nfile = 'pipe'");
    run(std::process::Command::new("mkfifo").arg(stalled.path("pipe")), b"").success();
    let _never_read = std::fs::File::options().read(true).write(true).open(stalled.path("pipe")).unwrap();
    let mut gate = stalled.start();
    let (mut client, long) = (Client::connect(gate.proxy), format!("/no/{}", "x".repeat(2000)));
    assert!((0..4500).all(|_| client.get(GPTBOT, &long, "").status == 403));
    assert!(gate.metric("decision_log_dropped_total", &[]) > 0.0);
    drop(client);
    assert!(gate.process.stop().success());
}

#[test]
fn a_clients_text_stays_text_on_the_page_and_in_the_log() {
    let setup = Setup::new(RULES);
    let gate = setup.start();
    gate.get("<script>alert(1)</script> \u{9b}2J \"EvilBot\"", "/no?'script'\u{202e}");
    gate.process.wait_for_log("EvilBot");
    let page = gate.admin("/");
    assert!(page.header("content-security-policy").unwrap().starts_with("default-src 'none'"));
    for output in [page.text(), gate.admin("/status.json").text(), gate.process.log()] {
        assert!(output.contains("EvilBot") && !output.contains(['\u{9b}', '\u{202e}']), "{output}");
    }
    assert!(!page.text().contains("<script"));
}

#[test]
fn the_status_page_and_its_json_tell_the_same() {
    let setup = Setup::new(RULES);
    (1..4).for_each(|number| setup.write_site(&format!("more{number}"), ""));
    let gate = setup.start();
    for path in ["/robots.txt", "/no", "/no/yes"] {
        gate.get(GOOGLEBOT, path);
    }
    let (overview, page) = (gate.admin("/").text(), gate.admin("/?site=example").text());
    assert!(overview.contains("href=\"?site=example\"") && !overview.contains("Who comes"));
    assert!(page.contains("Googlebot (search): 1 request, most by <code>line 2: Disallow: /no</code>"), "{page}");
    let report: Value = serde_json::from_slice(&gate.admin("/status.json?site=example").body).unwrap();
    let site = &report["sites"][0];
    let figures = [
        &site["requests"],
        &site["crawlers"][0]["robots_fetches"],
        &site["lines"][1]["refused"],
        &site["lines"][2]["passed"],
    ];
    assert_eq!(figures.map(Value::to_string), ["3", "1", "1", "1"]);
    assert_eq!(
        site["chart"]["bars"].as_array().unwrap().iter().map(|bar| bar["robots_passed"].as_u64().unwrap()).sum::<u64>(),
        2
    );
}

#[test]
fn the_status_page_is_refused_under_a_name_that_a_stranger_could_point_at_it() {
    let setup = Setup::new(RULES);
    let gate = setup.start();
    let port = gate.admin.port();
    let ask = |host: &str, path| get(gate.admin, FIREFOX, path, &format!("Host: {host}\r\n"));
    for name in ["rebound.example", "Rebound.Example.", "127.0.0.1.rebound.example", "a!.rebound.example", "my.wlan"] {
        let host = format!("{name}:{port}");
        let statuses = ["/", "/status.json", "/metrics", "/healthz", "/readyz"].map(|path| ask(&host, path).status);
        assert_eq!(statuses, [403, 403, 200, 200, 200], "{name}");
        assert!(ask(&host, "/").text().contains("admin.hosts"));
    }
    let private =
        ["10.0.0.1", "[::1]", "localhost", "gate", "a.localhost", "a.local", "a.internal", "a.lan", "a.home.arpa"];
    let of_front_ends = ["status.example.org", "status.example.org:443"].map(String::from);
    for host in private.map(|name| format!("{name}:{port}")).into_iter().chain(of_front_ends) {
        assert_eq!(ask(&host, "/status.json").status, 200, "{host}");
    }
    setup.write_main("", "hosts = ['*.example.org']");
    eventually("the name is allowed", || ask(&format!("gate.example.org:{port}"), "/").status == 200);
    assert_eq!(gate.metric("restart_needed", &[]), 0.0);
}

#[test]
fn no_secret_of_a_url_is_logged_stored_or_shown() {
    let setup = Setup::new("User-agent: *\nDisallow: /*?sort=\n").site("[bans]\nstrikes = 1");
    setup.write_main("", "[log]\ndecisions = 'all'\nfile = 'all.jsonl'");
    let mut gate = setup.start();
    assert_eq!(gate.from("192.0.2.1", GPTBOT, "/shop?sort=price&token=hunter2").status, 403);
    let with_a_url = "MadeUpBot/1.0 (+https://ann:hunter2@made-up.example/bot?key=hunter2)";
    assert_eq!(gate.from("192.0.2.2", with_a_url, "/shop?sort=name").status, 403);
    let referer = "Referer: https://example.org/cb?code=hunter2\r\n";
    assert_eq!(get(gate.proxy, FIREFOX, "/cart;jsessionid=hunter2", referer).status, 200);
    assert_eq!(setup.origin.last().path(), "/cart;jsessionid=hunter2");
    let mut texts = Vec::from(["/", "/status.json", "/?q=shop"].map(|path| gate.admin(path).text()));
    texts.push(setup.command(&["bans", "list"]).success());
    gate.process.stop();
    texts.extend([setup.read("all.jsonl"), gate.process.log()]);
    for text in texts {
        assert!(
            text.contains("token=REDACTED") && text.contains("/shop?sort=price") && !text.contains("hunter2"),
            "{text}"
        );
    }
    let files =
        std::fs::read_dir(setup.path("state")).unwrap().filter_map(|file| std::fs::read(file.unwrap().path()).ok());
    let stored = String::from_utf8_lossy(&files.collect::<Vec<_>>().concat()).into_owned();
    assert!(stored.contains("token=REDACTED") && !stored.contains("hunter2"));
}

#[test]
fn no_secret_of_a_configured_url_is_logged_or_shown() {
    let setup = Setup::new("");
    let url = |key: &str| format!("'{}/drop?key={key}'", setup.origin.url());
    let lists = [url("hunter2a"), url("hunter2b")].join(", ");
    setup.write_site("example", &format!("robots = {}\ndeny.addresses = [{lists}]", url("hunter2")));
    let gate = setup.start();
    gate.process.wait_for_log("key=REDACTED");
    eventually("both lists have a series", || gate.admin("/metrics").text().contains("key=REDACTED+"));
    for text in [gate.admin("/status.json").text(), gate.admin("/metrics").text(), gate.process.log()] {
        assert!(text.contains("key=REDACTED") && !text.contains("hunter2"), "{text}");
    }
}
