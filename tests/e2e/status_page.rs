//! What the status page says must be true.

use serde_json::{Value, json};

use crate::identity::{LIST, with_lists};
use crate::support::*;

const RULES: &str = "User-agent: *\nDisallow: /no\n";

#[track_caller]
pub fn assert_says(page: &str, wanted: &[&str]) {
    wanted.iter().for_each(|words| {
        assert!(page.contains(words), "{words:?} is not in {}", &page[page.find("<body").unwrap()..])
    });
}

#[test]
fn the_heaviest_lines_and_names_are_kept_and_the_worst_client_comes_first() {
    let setup = Setup::new(&format!(
        "User-agent: *\n{}",
        (2..60).map(|line| format!("Disallow: /{line}/\n")).collect::<String>()
    ));
    let gate = setup.start();
    let mut client = Client::connect(gate.proxy);
    let lines = (2..59).chain([59; 30]);
    lines.for_each(|line| _ = client.get(GOOGLEBOT, &format!("/{line}/"), ""));
    (0..300).for_each(|number| _ = client.get(&format!("Made{number}Bot"), "/", ""));
    (0..100).for_each(|_| _ = client.get("WorstBot/1", "/2/", ""));
    (0..150).for_each(|_| _ = client.get(GPTBOT, "/", ""));
    let page = gate.admin("/").text();
    assert_says(&page, &["most by <code>line 59: Disallow: /59/", "less often are left out", "too many names to keep"]);
    let table = page.split("Who comes").nth(1).unwrap();
    assert!(["WorstBot", "Googlebot", "GPTBot"].map(|name| table.find(name).unwrap()).is_sorted());
}

#[test]
fn a_tool_that_is_not_bound_and_one_banned_browser_are_described_as_they_are() {
    let setup = Setup::new(RULES);
    let gate = setup.start();
    setup.command(&["bans", "add", "192.0.2.1"]).success();
    assert_eq!(["/no/1", "/no/2", "/yes"].map(|path| gate.status("Wget/1.21", path)), [200; 3]);
    assert_eq!(
        ["192.0.2.1", "192.0.2.2", "192.0.2.3"].map(|address| gate.from(address, FIREFOX, "/").status),
        [403, 200, 200]
    );
    let page = gate.admin("/").text();
    assert_says(&page, &["not bound</span><span class=\"no\">, 2 disallowed", "1 refusal<"]);
    assert!(!page.contains(">yes<") && !page.contains("% against it"));
    let report = gate.report("");
    let browsers = report["sites"][0]["crawlers"].as_array().unwrap().iter().find(|row| row["name"] == "(browsers)");
    assert_eq!(browsers.unwrap()["requests"], 3);
}

#[test]
fn what_was_only_observed_stays_so_after_a_switch_to_enforce() {
    let setup = Setup::new(RULES).site("mode = 'observe'");
    setup.origin.serve("/no", 200, "", "ten bytes.");
    let gate = setup.start();
    assert_eq!([gate.status(GPTBOT, "/no"), gate.status(GPTBOT, "/no")], [200; 2]);
    assert_says(&gate.admin("/").text(), &["No person and no search engine would have been refused in this period"]);
    gate.get(GOOGLEBOT, "/no");
    setup.write_site("example", "");
    gate.wait_for_metric("site_enforcing", &[], 1.0);
    assert_eq!(gate.status(GPTBOT, "/no"), 403);
    assert_says(
        &gate.admin("/").text(),
        &[
            "<b>1</b>403 not allowed",
            "<b>3</b>only observed",
            "that enforce mode would have refused",
            "robotgate kept 1 request from the origin",
            "would have refused 3 requests that took 30 B",
        ],
    );
}

#[test]
fn a_robots_txt_that_turns_to_404_is_a_problem() {
    let setup = Setup::new("").site("#follow\npoll = '50ms'");
    setup.origin.serve("/robots.txt", 200, "", RULES);
    let gate = setup.start();
    gate.wait_for_status(GPTBOT, "/no", 403);
    assert_eq!(gate.report("")["sites"][0]["problems"], json!([]));
    setup.origin.serve("/robots.txt", 404, "", "");
    gate.wait_for_metric("site_warning", &[("kind", "robots-lost")], 1.0);
    gate.process.wait_for_log("had rules, but now answers 404");
    assert_says(&gate.admin("/").text(), &["had rules, but now answers 404"]);
}

#[test]
fn after_an_edit_each_rule_has_the_number_that_it_has_now() {
    let setup = Setup::new("User-agent: *\nDisallow: /moved\nDisallow: /removed\n");
    let gate = setup.start();
    assert_eq!(
        ["/moved", "/moved", "/removed", "/removed", "/removed"].map(|path| gate.status(GPTBOT, path)),
        [403; 5]
    );
    setup.write("robots.txt", "User-agent: *\nDisallow: /new\nDisallow: /moved\n");
    gate.wait_for_status(GPTBOT, "/new", 403);
    let site = &gate.report("")["sites"][0];
    let place = |line: &Value| json!([line["rule"], line["line"], line["former_line"]]);
    assert_eq!(
        json!(site["crawlers"][0]["broken"].as_array().unwrap().iter().map(place).collect::<Vec<_>>()),
        json!([["Disallow: /removed", null, 3], ["Disallow: /moved", 3, null], ["Disallow: /new", 2, null]])
    );
    assert_says(
        &gate.admin("/?q=/moved").text(),
        &["Line 3 of robots.txt, <code>Disallow: /moved</code>", "Change line 3"],
    );
    assert_says(&gate.admin("/?q=/removed").text(), &["was line 3 of robots.txt at the time"]);
}

#[test]
fn each_site_has_a_link_and_a_wrong_address_gets_a_message() {
    let setup = Setup::new(RULES);
    setup.write_site("other", "");
    let gate = setup.start();
    assert_says(&gate.admin("/?period=7d").text(), &["href=\"?site=other&amp;period=7d\"", "id=\"example\""]);
    assert!(!gate.admin("/?site=other").text().contains("id=\"example\""));
    let unknown = gate.admin("/?site=%3Cb%3E%1b");
    assert!(unknown.status == 404 && unknown.text().contains("There is no site &lt;b&gt;\\u{1b}."));
    assert_eq!([gate.admin("/?period=soon").status, gate.admin("/status.json?period=31d").status], [400; 2]);
    let searched = gate.admin("/?q=%22%3E%3Cscript%3E").text();
    assert!(searched.contains("0 refusals found") && !searched.contains("<script"));
}

#[test]
fn a_list_of_bans_says_that_it_is_cut_and_the_search_finds_the_rest() {
    let setup = Setup::new(RULES).site("[bans]\nstrikes = 1");
    let gate = setup.start();
    (1..=60).for_each(|number| _ = gate.from(&format!("192.0.2.{number}"), GPTBOT, "/no"));
    assert_says(&gate.admin("/").text(), &["These are 50 of 60."]);
    assert!((1..=60).all(|number| gate.report(&format!("?q=192.0.2.{number}"))["sites"][0]["ban_count"] == 1));
}

#[test]
fn impostors_are_not_harmed_search_engines() {
    let setup = with_lists(Setup::new(RULES), "'google.json'", "ranges = true");
    setup.write("google.json", LIST);
    let gate = setup.start();
    assert_eq!(gate.from("198.51.100.1", GOOGLEBOT, "/no").status, 403);
    let site = &gate.report("")["sites"][0];
    assert_eq!(json!([site["crawlers"][0]["impostors"], site["harmed"]]), json!([1, []]));
    gate.from("192.0.2.1", GOOGLEBOT, "/no");
    assert_says(&gate.admin("/").text(), &["Googlebot (search): 1 request,", "badge bad\">50% impostors"]);
}

#[test]
fn only_a_verified_crawler_has_that_badge() {
    let setup = with_lists(Setup::new(RULES), "'google.json'", "ranges = true");
    setup.write("google.json", LIST);
    let gate = setup.start();
    gate.from("192.0.2.1", "UnknownBot/1", "/");
    assert!(!gate.admin("/").text().contains(">verified<"));
    gate.from("192.0.2.1", GOOGLEBOT, "/");
    assert_says(&gate.admin("/").text(), &["search, Google</span> <span class=\"badge good\">verified<"]);
}

#[test]
fn a_certificate_that_cannot_be_used_is_a_problem() {
    let (setup, _authority) = crate::tls::secure(RULES, "");
    let gate = setup.start();
    assert!(!gate.admin("/").text().contains("class=\"alert\""));
    let site = setup.read("sites.d/example.toml");
    let certificate = site.split(['\'', '"']).find(|text| text.ends_with(".pem") || text.ends_with(".crt")).unwrap();
    setup.write(&format!("sites.d/{certificate}"), "not a certificate");
    eventually("the page says so", || {
        let page = gate.admin("/").text();
        page.split("class=\"alert\">")
            .nth(1)
            .is_some_and(|alert| alert.split("</p>").next().unwrap().contains("certificate"))
    });
}

#[test]
fn an_overview_of_many_sites_says_where_people_and_search_engines_are_refused() {
    let setup = Setup::new(RULES);
    for (name, keys) in [("a", ""), ("b", "mode = 'observe'"), ("c", "wildcard = 'all'")] {
        setup.write_site(name, keys);
    }
    let gate = setup.start();
    gate.on("a.org", GPTBOT, "/no");
    assert!(!gate.admin("/").text().contains("class=\"caution\""));
    gate.on("b.org", GOOGLEBOT, "/no");
    gate.on("c.org", FIREFOX, "/no");
    let wanted = [">c</a>: (browsers): 1 request</p><p>On ", ">b</a>: Googlebot (search): 1 request, only observed"];
    assert_says(&gate.admin("/").text(), &[wanted[0], wanted[1], ">refuses people<", ">would refuse search engines<"]);
}

#[test]
fn what_enforcing_would_spare_is_what_it_then_spares_and_nothing_is_guessed() {
    let cost_in = |mode: &str| {
        let setup = Setup::new("User-agent: *\nDisallow: /bytes/50").site(&format!("mode = '{mode}'"));
        let gate = setup.start();
        (0..20).for_each(|_| _ = ["/bytes/50000", "/bytes/10"].map(|path| gate.status(GPTBOT, path)));
        let sent = setup
            .origin
            .seen()
            .iter()
            .filter_map(|seen| seen.path()["/bytes/".len()..].parse::<u64>().ok())
            .sum::<u64>();
        eventually("all is counted", || gate.report("")["sites"][0]["cost"]["all"]["bytes"].as_u64() >= Some(sent));
        (gate.report("")["cost"].take(), sent, gate.admin("/").text())
    };
    let ((observed, sent_before, _), (enforced, sent_after, page)) = (cost_in("observe"), cost_in("enforce"));
    assert_eq!(observed["avoidable"]["bytes"], sent_before - sent_after);
    assert_eq!(enforced["saved"], json!({"requests": 20, "bytes": null, "origin_seconds": null}));
    assert!(!page.contains("saved"));
}

#[test]
fn the_origins_errors_and_times_outlast_a_restart() {
    let setup = Setup::new("");
    setup.origin.serve("/broken", 500, "", "");
    let mut gate = setup.start();
    assert_eq!(["/", "/", "/broken", "/drop"].map(|path| gate.status(FIREFOX, path)), [200, 200, 500, 502]);
    gate.process.stop();
    let gate = setup.start();
    assert_says(&gate.admin("/").text(), &["<b>3</b>responses", "<b>1</b>5xx errors", "<b>1</b>without a response"]);
    assert!(gate.report("")["sites"][0]["origin"]["median_seconds"].is_number());
}

#[test]
fn the_lost_file_of_a_host_under_a_wildcard_is_a_problem() {
    let setup = Setup::new("").site("#follow\npoll = '50ms'\nhosts = ['*']");
    setup.origin.serve("/robots.txt", 404, "", "");
    setup.origin.serve("shop.org/robots.txt", 200, "", RULES);
    let gate = setup.start();
    eventually("the host's file is in force", || gate.on("shop.org", GPTBOT, "/no") == 403);
    assert_eq!(gate.on("invented.org", GPTBOT, "/no"), 200);
    setup.origin.serve("shop.org/robots.txt", 404, "", "");
    eventually("the file is gone", || gate.on("shop.org", GPTBOT, "/no") == 200);
    gate.wait_for_metric("site_warning", &[("kind", "robots-lost")], 1.0);
    let problems = gate.report("")["sites"][0]["problems"].to_string();
    assert!(problems.contains("shop.org had rules") && !problems.contains("invented"), "{problems}");
}

#[test]
fn a_failing_origin_is_a_problem_until_it_recovers_but_a_broken_url_is_none() {
    let setup = Setup::new(RULES).site("origin.timeout = '1s'");
    let gate = setup.start();
    let problems = || gate.report("")["sites"][0]["problems"].to_string();
    let visit = |who, path, status| (0..5).for_each(|_| assert_eq!(gate.status(who, path), status));
    setup.origin.serve("/broken", 500, "", "");
    visit(GPTBOT, "/broken", 500);
    assert_eq!((problems(), gate.metric("origin_failing", &[])), ("[]".into(), 0.0));
    assert_eq!(gate.metric("browser_server_errors_total", &[]), 0.0);

    setup.origin.serve("/page", 503, "", "");
    visit(FIREFOX, "/page", 503);
    assert_says(&gate.admin("/").text(), &["the origin has failed 6 of the last 6 requests", "got 503 from it"]);
    assert_eq!(["origin_failing", "browser_server_errors_total"].map(|name| gate.metric(name, &[])), [1.0, 5.0]);
    visit(FIREFOX, "/", 200);
    assert_eq!(problems(), "[]");

    std::thread::scope(|scope| (0..3).for_each(|_| _ = scope.spawn(|| assert_eq!(gate.status(FIREFOX, "/hold"), 504))));
    assert!(problems().contains("waited for it in vain"), "{}", problems());
    setup.origin.release();
    visit(FIREFOX, "/", 200);
    setup.origin.stop();
    visit(FIREFOX, "/", 502);
    assert!(problems().contains("could not reach it"), "{}", problems());
}

#[test]
fn the_all_clear_waits_until_those_who_came_have_met_the_new_rules() {
    let setup = Setup::new(RULES).site("mode = 'observe'");
    let gate = setup.start();
    let is_clear = || gate.admin("/").text().contains("No person and no search engine");
    assert_eq!([GOOGLEBOT, FIREFOX].map(|who| gate.status(who, "/")), [200; 2]);
    assert!(is_clear());
    setup.write("robots.txt", format!("{RULES}Disallow: /more\n"));
    gate.wait_for_metric("rules", &[], 2.0);
    assert!(!is_clear());
    gate.get(GPTBOT, "/");
    assert_says(&gate.admin("/").text(), &["no request has come from a browser or Googlebot."]);
    assert_eq!([GOOGLEBOT, FIREFOX].map(|who| gate.status(who, "/")), [200; 2]);
    assert!(is_clear());
    setup.write_site("example", "mode = 'observe'\ndeny.addresses = ['192.0.2.0/24']");
    eventually("an edit of the site's file ends it too", || !is_clear());
}

#[test]
fn requests_during_a_ban_do_not_count_as_keeping_to_the_rules() {
    let setup = Setup::new(RULES).site("[bans]\nstrikes = 1");
    let gate = setup.start();
    (0..20).for_each(|_| assert_eq!(gate.from("192.0.2.1", GPTBOT, "/no").status, 403));
    assert_says(&gate.admin("/").text(), &["100% against it", "19 while banned"]);
}

#[test]
fn a_rule_and_its_counts_are_never_found_in_another_group() {
    let group = |name: &str| format!("User-agent: {name}\nDisallow: /no\nCrawl-delay: 3600\n");
    let setup = Setup::new(&group("GPTBot"));
    let gate = setup.start();
    assert_eq!(["/no?key=1", "/a", "/b"].map(|path| gate.status(GPTBOT, path)), [403, 200, 429]);
    let after_edit = |robots: String| {
        setup.write("robots.txt", &robots);
        eventually("the file is in force", || gate.get(FIREFOX, "/robots.txt").text() == robots);
        let site = gate.report("")["sites"][0].take();
        let lines = |list: &Value| Vec::from_iter(list.as_array().unwrap().iter().map(|item| item["line"].clone()));
        let refusing = site["lines"].as_array().unwrap().iter().filter(|line| line["refused"] != 0);
        let of_gptbot = site["crawlers"].as_array().unwrap().iter().find(|row| row["name"] == "GPTBot").unwrap();
        json!([lines(&site["latest_refusals"]), lines(&of_gptbot["broken"]), lines(&refusing.cloned().collect())])
    };
    assert_eq!(after_edit(group("CCBot") + &group("GPTBot")), json!([[6, 5], [5, 6], [5, 6]]));
    for other in ["CCBot", "*"] {
        assert_eq!(after_edit(group(other)), json!([[null, null], [null, null], []]));
    }
}

#[test]
fn each_hosts_file_is_shown_with_its_own_hits_and_its_loss_is_a_problem() {
    let setup = Setup::new("").site("#follow\npoll = '50ms'\nhosts = ['example.org', 'a.org', 'b.org', '*.org']");
    setup.origin.serve("/robots.txt", 200, "", RULES);
    for host in ["a.org", "b.org"] {
        setup.origin.serve(&format!("{host}/robots.txt"), 200, "", "User-agent: *\nDisallow: /x\nDisallow: /no\n");
    }
    let gate = setup.start();
    for host in ["a.org", "b.org"] {
        eventually("the host's file is in force", || gate.on(host, GPTBOT, "/x") == 403);
        assert_eq!(gate.on(host, GPTBOT, "/no"), 403);
    }
    assert_eq!(gate.on("same.org", GPTBOT, "/"), 200);
    let site = gate.report("")["sites"][0].take();
    let (file, refusal) = (&site["other_files"][0], &site["latest_refusals"][0]);
    assert_eq!(
        json!([site["other_file_count"], file["hosts"], file["lines"][2]["refused"]]),
        json!([1, ["a.org", "b.org"], 2])
    );
    assert_eq!(json!([refusal["host"], refusal["line"]]), json!(["b.org", 3]));
    assert_says(&gate.admin("/").text(), &["For a.org, b.org</summary>"]);

    setup.origin.serve("a.org/robots.txt", 404, "", "");
    gate.wait_for_metric("site_warning", &[("kind", "robots-lost")], 1.0);
    assert_says(&gate.admin("/").text(), &["had rules, but now answers 404"]);
    setup.origin.serve("b.org/robots.txt", 500, "", "");
    gate.wait_for_metric("rules_ok", &[], 0.0);
}
