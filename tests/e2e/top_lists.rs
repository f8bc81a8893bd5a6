//! Who is loading a site: the top lists, live and from a log, and the file that names networks.

use serde_json::{Value, json};

use crate::status_page::assert_says;
use crate::support::mmdb::{Field, networks_file};
use crate::support::*;

fn top(report: &Value, list: &str) -> Value {
    let item = &report["sites"][0]["crowd"][list][0];
    json!([item["name"], item["requests"]])
}

fn system(owner: &str) -> Vec<u8> {
    networks_file(
        198,
        &[("autonomous_system_number", Field::Number(64500)), ("autonomous_system_organization", Field::Text(owner))],
    )
}

#[test]
fn the_lists_name_what_is_heavy_among_all_requests_and_a_replay_of_the_log_agrees() {
    let setup = Setup::new("").main("", "[log]\ndecisions = 'all'\nfile = 'decisions.jsonl'");
    let mut gate = setup.start();
    let mut client = Client::connect(gate.proxy);
    for number in 0..600 {
        let (agent, address, path) = match number % 5 {
            0 => (FIREFOX.into(), format!("198.51.100.{}", number % 250), format!("/ada/notes{number}/blame/{number}")),
            _ => (
                format!("Tool{number}/1"),
                format!("2001:db8:{number}::1"),
                format!("/{number}.e{}?token=hush", number % 99),
            ),
        };
        client.get(&agent, &path, &format!("X-Forwarded-For: {address}\r\n"));
    }
    let (live, page) = (gate.report(""), gate.admin("/").text());
    assert_says(&page, &["Disallow: /*/*/blame/", "addresses = [&quot;198.51.100.0/24&quot;]", "[browser_check]"]);
    assert!(
        !page.contains("/ada")
            && !page.contains("hush")
            && live["sites"][0]["crowd"]["paths"][0]["origin_seconds"].as_f64() > Some(0.0)
    );
    drop(client);
    gate.process.stop();

    let log = setup.arg("decisions.jsonl");
    for report in [live, setup.command(&["replay", "--json", &log]).json()] {
        let expected = json!([[FIREFOX, 120], ["198.51.100.0/24", 120], ["/*/*/blame/", 120]]);
        assert_eq!(json!(["agents", "networks", "paths"].map(|list| top(&report, list))), expected);
    }
    assert!(setup.command(&["replay", &log]).success().contains("198.51.100.0/24"));
    setup.command(&["replay", "--html", &setup.arg("report.html"), &log]).success();
    assert_says(&setup.read("report.html"), &["Who loads the site", "Disallow: /*/*/blame/"]);
}

#[test]
fn each_offered_line_is_accepted_and_a_clients_text_stays_text() {
    let setup = Setup::new("User-agent: *\nDisallow: /search");
    let gate = setup.start();
    for (agent, path) in
        [(GPTBOT, "/"), (GOOGLEBOT, "/a.css"), ("curl/8", "/search?q=1"), ("<b>Bad`Bot\u{9b}", "/x.php?<i>=1")]
    {
        gate.from("198.51.100.1", agent, path);
    }
    let page = gate.admin("/").text();
    assert!(!page.contains("<b>Bad") && !page.contains('\u{9b}') && !page.contains("User-agent: Googlebot"));
    let lists = page.split("Who loads the site").nth(1).unwrap().split("<h3>").next().unwrap();
    let offers: Vec<_> =
        lists.split("<pre>").skip(1).map(|rest| rest.split("</pre>").next().unwrap().replace("&quot;", "\"")).collect();
    assert_eq!(offers.len(), 9, "{offers:?}");
    assert!(!offers.contains(&"Disallow: /".into()) && !offers.iter().any(|offer| offer.contains("css")));
    for offer in offers {
        match offer.starts_with('[') {
            true => setup.write_site("example", &offer),
            false => setup.write("robots.txt", format!("User-agent: *\nDisallow: /search\n{offer}")),
        }
        setup.command(&["check"]).success();
    }
}

#[test]
fn a_networks_file_names_owners_and_a_damaged_one_leaves_the_last_good_in_force() {
    let setup = Setup::new("").main("networks_file = 'asn.mmdb'", "");
    let whole = system("Example Net");
    let of_places = networks_file(198, &[("city", Field::Text("A"))]);
    for (content, cause) in [
        (None, "no such file"),
        (Some(&whole[..90]), "not a whole .mmdb file"),
        (Some(&of_places), "no network an ASN"),
    ] {
        content.inspect(|content| setup.write("asn.mmdb", content));
        let outcome = setup.command(&["check"]);
        assert!(outcome.code == Some(1) && (outcome.stdout + &outcome.stderr).contains(cause), "{cause}");
    }
    setup.write("asn.mmdb", &whole);
    let gate = setup.start();
    let ask = || ["198.51.100.1", "198.18.0.1", "203.0.113.1"].map(|address| gate.from(address, FIREFOX, "/"));
    ask();
    setup.write("asn.mmdb", "<html>Please sign in");
    gate.process.wait_for_log("not a whole .mmdb file");
    ask();
    let report = gate.report("");
    assert_eq!(top(&report, "networks"), json!(["AS64500 Example Net", 4]));
    assert_eq!(report["sites"][0]["crowd"]["networks"][1]["name"], "203.0.113.0/24");

    setup
        .write("asn.mmdb", networks_file(203, &[("asn", Field::Text("AS64501")), ("as_name", Field::Text("\x1b<b>"))]));
    eventually("the new file is in force", || {
        ask();
        gate.admin("/").text().contains("AS64501 \\u{1b}&lt;b&gt;")
    });
}
