//! Each host of a site is judged by its own robots.txt.

use serde_json::json;

use crate::support::*;

const SHUT: &str = "User-agent: *\nDisallow: /\n";
const PRIVATE: &str = "User-agent: *\nDisallow: /private\n";

const NAMED: &str = "hosts = ['staging.example.org', 'shop.example.org', 'blog.example.org']";
const EVERY_WAY_TO_HAVE_HOSTS: [&str; 4] =
    [NAMED, "hosts = '*'", "hosts = '*.example.org'", "hosts = ['staging.example.org', '*']"];

/// The origin's default host is shut, the shop has one rule, and the blog has no file.
fn virtual_hosts(settings: &str) -> Setup {
    let setup = Setup::new("").site(&format!("#follow\n{settings}"));
    setup.origin.serve("/robots.txt", 200, "", SHUT);
    setup.origin.serve("shop.example.org/robots.txt", 200, "", PRIVATE);
    setup.origin.serve("blog.example.org/robots.txt", 404, "", "");
    setup
}

/// Of `/page` and `/private`.
fn statuses(gate: &Robotgate, host: &str) -> [u16; 2] {
    ["/page", "/private"].map(|path| gate.on(host, GPTBOT, path))
}

#[test]
fn each_host_is_judged_by_its_own_file_from_its_first_request() {
    for hosts in EVERY_WAY_TO_HAVE_HOSTS {
        let setup = virtual_hosts(hosts);
        let gate = setup.start();
        eventually("the first host is shut", || statuses(&gate, "staging.example.org") == [403, 403]);
        assert_eq!(statuses(&gate, "Shop.Example.org.:8080"), [200, 403], "{hosts}");
        assert_eq!(statuses(&gate, "blog.example.org"), [200, 200], "{hosts}");
    }
}

#[test]
fn each_host_has_its_own_budgets_for_robots_txt_and_all_share_the_sites_rates() {
    let setup = virtual_hosts(&format!("{NAMED}\n[[rates]]\npaths = '/dear'\nrate = '1/1h'"));
    let hosts = ["staging.example.org", "shop.example.org", "blog.example.org"];
    for host in hosts {
        setup.origin.serve(&format!("{host}/robots.txt"), 200, "", "User-agent: *\nCrawl-delay: 3600");
    }
    let requests = [(0, "/dear"), (1, "/dear"), (1, "/"), (2, "/"), (0, "/"), (1, "/"), (2, "/")];
    let questions =
        requests.map(|(host, path)| json!({ "user_agent": GPTBOT, "url": format!("http://{}{path}", hosts[host]) }));
    let passes: Vec<bool> = setup.explain(questions).iter().map(|answer| answer["status"].is_null()).collect();
    assert_eq!(passes, [true, false, true, true, false, false, false]);
}

#[test]
fn a_file_that_the_site_names_judges_all_of_its_hosts() {
    let setup = Setup::new(PRIVATE).site("hosts = ['example.org', 'www.example.org', '*']");
    let gate = setup.start();
    for host in ["example.org", "www.example.org", "other.example"] {
        assert_eq!(statuses(&gate, host), [200, 403]);
    }
    assert_eq!(setup.origin.times_asked("/robots.txt"), 0);
}

#[test]
fn explain_replay_and_forward_auth_go_by_the_hosts_own_file() {
    for hosts in [NAMED, "hosts = '*'"] {
        let setup = virtual_hosts(hosts).main("", "[[listen]]\naddress = '127.0.0.1:0'\nmode = 'forward-auth'");
        let names = ["staging.example.org", "shop.example.org"];
        let questions = names.map(|host| json!({ "user_agent": GPTBOT, "url": format!("http://{host}/page") }));
        let explained: Vec<_> = setup.explain(questions).iter().map(|answer| answer["status"].as_u64()).collect();
        assert_eq!(explained, [Some(403), None], "{hosts}");

        let line = format!(r#"192.0.2.1 - - [05/Jan/2026:10:00:00 +0000] "GET /page HTTP/1.1" 200 9 "-" "{GPTBOT}""#);
        setup.write("access.log", names.map(|host| format!("{host} {line}\n")).concat());
        let replayed = setup.command(&["replay", "--json", &setup.arg("access.log")]).success();
        let report: serde_json::Value = serde_json::from_str(&replayed).unwrap();
        assert_eq!((&report["requests"], &report["refused"]["403"]), (&json!(2), &json!(1)), "{hosts}");

        let gate = setup.start();
        let ask = |host| {
            get(gate.listeners[1], GPTBOT, "/", &format!("X-Forwarded-Host: {host}\r\nX-Forwarded-Uri: /page\r\n"))
                .status
        };
        eventually("the front end gets each host's answer", || names.map(ask) == [403, 200]);
    }
}

#[test]
fn each_host_is_served_its_own_file_with_the_additions() {
    for hosts in [NAMED, "hosts = '*'"] {
        let setup = virtual_hosts(&format!("{hosts}\nrobots_add = 'ai-training'"));
        let gate = setup.start();
        let served = || get(gate.proxy, FIREFOX, "/robots.txt", "Host: shop.example.org\r\n").text();
        eventually("the additions are served", || served().contains("GPTBot"));
        assert!(served().starts_with(PRIVATE), "{}", served());
        assert_eq!([GPTBOT, GOOGLEBOT].map(|agent| gate.on("blog.example.org", agent, "/page")), [403, 200]);
    }
}

#[test]
fn a_hosts_file_is_followed_and_its_last_good_copy_outlasts_a_restart() {
    for hosts in [NAMED, "hosts = '*'"] {
        let setup = virtual_hosts(&format!("{hosts}\npoll = '50ms'"));
        let mut gate = setup.start();
        eventually("the shop's file is in force", || statuses(&gate, "shop.example.org") == [200, 403]);
        setup.origin.serve("shop.example.org/robots.txt", 200, "", "User-agent: *\nDisallow: /page\n");
        eventually("its new file is", || statuses(&gate, "shop.example.org") == [403, 200]);

        setup.origin.serve("shop.example.org/robots.txt", 500, "", "");
        eventually("the failure is told", || {
            assert_eq!(statuses(&gate, "shop.example.org"), [403, 200]);
            gate.report("")["sites"][0]["problems"].to_string().contains("for shop.example.org")
        });
        gate.process.wait_for_log("shop.example.org keeps its last good rules");
        gate.process.stop();
        assert_eq!(statuses(&setup.start(), "shop.example.org"), [403, 200], "{hosts}");
    }
}

#[test]
fn an_origin_with_no_file_under_its_address_is_no_problem_once_a_host_has_one() {
    let setup = virtual_hosts("hosts = '*'");
    setup.origin.serve("/robots.txt", 400, "", "");
    let gate = setup.start();
    gate.on("invented.example", GPTBOT, "/page");
    eventually("the shop's file is in force", || statuses(&gate, "shop.example.org") == [200, 403]);
    gate.wait_for_metric("rules_ok", &[], 1.0);
    assert_eq!(gate.report("")["sites"][0]["problems"], json!([]));
}

#[test]
fn invented_hosts_cause_few_fetches_and_free_no_robot() {
    // The first host is open, so only the file that the origin gives to invented hosts can refuse.
    let setup = virtual_hosts("hosts = ['blog.example.org', '*']");
    let gate = setup.start();
    eventually("the shop's file is in force", || statuses(&gate, "shop.example.org") == [200, 403]);
    let (mut client, start) = (Client::connect(gate.proxy), std::time::Instant::now());
    for number in 0..3000 {
        client.get(FIREFOX, "/", &format!("Host: {number}.invented.example\r\n"));
    }
    eventually("a new one is refused", || gate.on("0.invented.example", GPTBOT, "/page") == 403);
    eventually("and another", || gate.on("1.invented.example", GPTBOT, "/page") == 403);
    for host in (3000..3300).map(|number| format!("{number}.invented.example")).chain(["1.2.3.999".into()]) {
        assert_eq!(client.get(GPTBOT, "/page", &format!("Host: {host}\r\n")).status, 403, "{host}");
    }
    assert_eq!(statuses(&gate, "shop.example.org"), [200, 403]);
    let most = 110 + 2 * start.elapsed().as_secs() as usize;
    assert!(setup.origin.times_asked("/robots.txt") <= most, "{}", setup.origin.times_asked("/robots.txt"));
}

#[test]
fn a_redirect_that_is_made_from_a_clients_host_leads_to_no_other_server() {
    let (setup, elsewhere) = (virtual_hosts("hosts = '*'"), Origin::start());
    setup.origin.serve("invented.example/robots.txt", 301, &format!("Location: {}/moved\r\n", elsewhere.url()), "");
    let gate = setup.start();
    gate.on("invented.example", GPTBOT, "/page");
    eventually("the upstream is asked", || setup.origin.times_asked("/moved") == 1);
    assert_eq!(elsewhere.count(), 0);
}

#[test]
fn while_a_hosts_file_does_not_come_its_requests_are_answered() {
    let setup = virtual_hosts("hosts = '*'");
    setup.origin.serve("slow.example/robots.txt", 302, "Location: /hold\r\n", "");
    let gate = setup.start();
    assert_eq!(gate.on("slow.example", FIREFOX, "/page"), 200);
    eventually("the fetch hangs", || setup.origin.times_asked("/hold") == 1);
    assert_eq!(gate.on("slow.example", GPTBOT, "/page"), 403);
    let googlebot = |address| {
        get(gate.proxy, GOOGLEBOT, "/page", &format!("Host: slow.example\r\nX-Forwarded-For: {address}\r\n")).status
    };
    assert_eq!(["66.249.66.1", "192.0.2.1"].map(googlebot), [200, 403], "another host's file refuses no search engine");
    assert!(!gate.process.log().contains("no whole answer"), "it waited until the fetch gave up");
}

#[test]
fn a_full_table_drops_hosts_with_the_commonest_file_and_their_saved_copies() {
    let setup = virtual_hosts("hosts = '*'");
    let save = |host: &str, rules: &str| {
        let copies = [json!({ "time": jiff::Timestamp::now(), "length": rules.len() })];
        let source = format!("{}/robots.txt for {host}", setup.origin.url());
        let head = json!({ "format": 1, "source": source, "copies": copies });
        setup.write(&format!("state/hosts/{host}.copy"), format!("{head}\n{rules}"));
    };
    (0..2020).for_each(|number| save(&format!("{number}.invented.example"), SHUT));
    save("shop.example.org", PRIVATE);
    setup.origin.serve("shop.example.org/robots.txt", 500, "", "");
    let gate = setup.start();
    eventually("2,000 are left", || std::fs::read_dir(setup.path("state/hosts")).unwrap().count() == 2000);
    assert_eq!(statuses(&gate, "shop.example.org"), [200, 403]);
    assert!(setup.origin.times_asked("/robots.txt") < 20, "a host that nobody asks for is not fetched");
}

#[test]
fn on_hosts_with_the_same_delay_only_a_verified_crawler_has_a_budget_for_each() {
    let setup = virtual_hosts("hosts = '*'");
    setup.origin.serve("/robots.txt", 200, "", "User-agent: *\nDisallow: /private\nCrawl-delay: 3600\n");
    let gate = setup.start();
    for host in ["a.example", "b.example"] {
        let is_listed = || setup.path(&format!("state/hosts/{host}.copy")).exists();
        eventually("its file is known", || gate.on(host, GPTBOT, "/private") == 403 && is_listed());
    }
    let statuses_from = |address: &str| {
        ["a.example", "b.example", "a.example"]
            .map(|host| get(gate.proxy, GPTBOT, "/", &format!("Host: {host}\r\nX-Forwarded-For: {address}\r\n")).status)
    };
    assert_eq!(["20.171.207.1", "203.0.113.7"].map(statuses_from), [[200, 200, 429], [200, 429, 429]]);
}
