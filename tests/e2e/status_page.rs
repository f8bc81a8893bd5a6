//! What the status page says must be true.

use serde_json::{Value, json};

use crate::identity::{LIST, with_lists};
use crate::support::*;

const RULES: &str = "User-agent: *\nDisallow: /no\n";

#[track_caller]
fn assert_says(page: &str, wanted: &[&str]) {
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
            "Refusing 1 request saved an estimated 10 B",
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
    assert_says(&gate.admin("/").text(), &["Googlebot (search): 1 request,"]);
}
