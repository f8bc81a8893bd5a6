//! The search for a refused customer, and the remedies that it offers.

use serde_json::Value;

use crate::status_page::assert_says;
use crate::support::*;

const RULES: &str = "User-agent: *\nDisallow: /no\n";

fn found(gate: &Robotgate, text: &str) -> Vec<Value> {
    let query: String = url::form_urlencoded::byte_serialize(text.as_bytes()).collect();
    let sites = gate.report(&format!("?q={query}"))["sites"].as_array().unwrap().clone();
    sites.iter().flat_map(|site| site["latest_refusals"].as_array().unwrap().clone()).collect()
}

#[test]
fn whatever_a_customer_pastes_finds_their_refusal_and_no_other() {
    let setup = Setup::new(RULES).site("wildcard = 'all'\ncontact = 'ops@example.org'");
    let gate = setup.start();
    let long_agent = format!("{FIREFOX} {}Chrome/140.0.0.0 the-end", "InApp/1 ".repeat(90));
    gate.from("192.0.2.10", FIREFOX, "/no/other");
    for (address, agent) in [("192.0.2.1", &*long_agent), ("2001:db8::1", "curl/8")] {
        let text = gate.from(address, agent, "/no/mine").text();
        let json =
            get(gate.proxy, agent, "/no/mine", &format!("X-Forwarded-For: {address}\r\nAccept: application/json\r\n"))
                .text();
        let sentence = format!("Your address is {address}.");
        for pasted in [&text, &text.replace('\n', ""), &json, &sentence, agent, &agent[agent.len() / 2..]] {
            let addresses = Vec::from_iter(found(&gate, pasted).iter().map(|refusal| refusal["address"].clone()));
            assert_eq!(addresses, [address; 2], "{pasted}");
        }
    }
    assert_eq!(found(&gate, "example.org/no/other").len(), 1);
    assert_eq!(found(&gate, "robots.txt does not allow you this path (line 2: Disallow: /no).").len(), 5);
}

#[test]
fn the_search_covers_other_sites_and_browsers_that_met_the_check_or_the_button() {
    let setup = Setup::new(RULES).site("browser_check.when = 'always'");
    setup.write_site("other", "[crowd]\nguard = 'on'\ndisallowed_rate = '1/1h'");
    let gate = setup.start();
    for (host, number) in [("example.org", 1), ("other.org", 9), ("other.org", 2)] {
        get(gate.proxy, FIREFOX, "/no", &format!("Host: {host}\r\nX-Forwarded-For: 192.0.2.{number}\r\n{NAVIGATION}"));
    }
    assert_says(&gate.admin("/?q=192.0.2.1").text(), &["1 refusal found", "got the page of the browser check"]);
    assert_says(&gate.admin("/?q=192.0.2.2").text(), &["showed the Continue button", "<b class=\"no\">403"]);
    assert_says(
        &gate.admin("/?site=example&q=192.0.2.2").text(),
        &["href=\"?q=192.0.2.2\">1 refusal found on other sites"],
    );
    let page = gate.admin("/?site=example").text();
    assert!(
        !page.contains("name=\"site\"") && !page.contains("192.0.2.1<"),
        "a check is not among the latest refusals"
    );
}

#[test]
fn no_remedy_is_offered_once_its_setting_has_gone() {
    const RATE: &str = "[[rates]]\nclasses = ['script']\nrate = '1/1h'";
    for (before, after, agent) in [
        ("deny.addresses = ['192.0.2.1']", "", "curl/8"),
        (RATE, "", "curl/8"),
        (RATE, &RATE.replace("1/1h", "100/1s"), "curl/8"),
        ("wildcard = 'all'", "", "curl/8"),
        ("browser_check.when = 'always'", "", FIREFOX),
        ("[crowd]\nguard = 'on'\ndisallowed_rate = '1/1h'", "crowd.guard = 'off'", "curl/8"),
        ("", "exempt.agents = ['GPTBot']", GPTBOT),
        ("", "exempt.addresses = ['192.0.2.1']", GPTBOT),
        ("", "exempt.paths = ['/no']", GPTBOT),
        ("", "robots = '../allowing.txt'", GPTBOT),
    ] {
        let setup = Setup::new(RULES).site(before);
        setup.write("allowing.txt", format!("{RULES}Allow: /no/page"));
        let gate = setup.start();
        let passes =
            || get(gate.proxy, agent, "/no/page", &format!("X-Forwarded-For: 192.0.2.1\r\n{NAVIGATION}")).status == 200;
        let has_changed = || found(&gate, "192.0.2.1")[0]["remedy"].as_str().unwrap().contains("changed since");
        assert!(!(passes() && passes() || has_changed()), "{before}");
        setup.write_site("example", after);
        eventually("it passes", passes);
        assert!(has_changed(), "{before} {after}");
    }
}
