use crate::support::*;

pub const LIST: &str = r#"{"prefixes": [{"ipv4Prefix": "192.0.2.0/28"}, {"ipv6Prefix": "2001:db8:1::/48"}]}"#;

/// Every built-in verifier gets the given lists, so that no test can reach a real operator's.
pub fn with_lists(setup: Setup, lists: &str, verify: &str) -> Setup {
    let built_in = std::fs::read_to_string(repository().join("src/client/clients.toml")).unwrap();
    let tables = built_in.lines().filter(|line| line.starts_with("[verify."));
    let tables = tables.map(|table| {
        if table == "[verify.google]" {
            format!("{table}\nranges = [{lists}]\ndns = ['*.googlebot.com']\n")
        } else {
            format!("{table}\n")
        }
    });
    setup.write("clients.toml", tables.collect::<String>());
    setup.main("clients = 'clients.toml'", &format!("[verify]\n{verify}"))
}

fn verification(setup: &Setup, gate: &Robotgate, address: &str) -> String {
    match gate.from(address, GOOGLEBOT, "/").header("robotgate-reason") {
        Some(reason) => reason.into(),
        None => setup.origin.last().headers.get("robotgate-verification").unwrap().into(),
    }
}

#[test]
fn the_origin_is_told_who_asks_in_headers_that_cannot_be_forged() {
    let setup = Setup::new("").main("trusted_proxies = []", "");
    let mut gate = setup.start();
    let forged = "Robotgate-Class: browser\r\nRobotgate_Verification: verified\r\nRobotgate-Crawler: Mine\r\nConnection: robotgate-class\r\n\
                  X-Forwarded-For: 192.0.2.1\r\nX_Forwarded_For: 192.0.2.1\r\nX-Real-IP: 192.0.2.1\r\nForwarded: for=192.0.2.1\r\n\
                  X-Forwarded-Proto: https\r\nX-Forwarded-Host: evil.test\r\nX-Forwarded-Port: 1\r\n";
    get(gate.proxy, GPTBOT, "/", forged);
    let mut told: Vec<String> =
        setup.origin.last().headers.0.iter().map(|(name, value)| format!("{}: {value}", name.to_lowercase())).collect();
    told.retain(|line| !["host", "user-agent", "cdn-loop"].iter().any(|name| line.starts_with(name)));
    told.sort();
    let expected = "robotgate-class: ai|robotgate-crawler: GPTBot|robotgate-verification: unknown|x-forwarded-for: 127.0.0.1|\
                    x-forwarded-host: example.org|x-forwarded-proto: http|x-real-ip: 127.0.0.1";
    assert_eq!(told.join("|"), expected);
    get(gate.proxy, FIREFOX, "/", forged);
    assert_eq!(setup.origin.last().headers.get("robotgate-crawler"), None);
    gate.process.stop();
    assert_eq!(gate.process.log().matches("add it to trusted_proxies (said once)").count(), 1);
}

#[test]
fn a_trusted_proxy_is_believed_and_junk_from_it_is_harmless() {
    let setup = Setup::new("User-agent: *\nDisallow: /")
        .main("client_address_header = 'CF-Connecting-IP'", "")
        .site("[exempt]\naddresses = ['192.0.2.1']");
    let gate = setup.start();
    for (value, status) in [
        ("192.0.2.1", 200),
        ("[::ffff:192.0.2.1]:443", 200),
        ("192.0.2.2", 403),
        ("", 403),
        ("é,,[,:::,999.1.1.1", 403),
    ] {
        let headers =
            format!("CF-Connecting-IP: {value}\r\nX-Forwarded-For: 192.0.2.1\r\nX-Forwarded-Proto: https\r\n");
        assert_eq!(get(gate.proxy, GPTBOT, "/", &headers).status, status, "{value}");
    }
    let told = setup.origin.last().headers;
    assert_eq!(
        (told.get("x-forwarded-for"), told.get("x-forwarded-proto")),
        (Some("192.0.2.1, 127.0.0.1"), Some("https"))
    );
}

#[test]
fn a_cdn_is_trusted_by_its_published_list_and_nobody_is_an_impostor_until_that_has_come() {
    let cdn = Origin::start();
    cdn.serve("/ips", 503, "", "");
    let setup = with_lists(Setup::new("").site("deny_impostors = true"), "'google.json'", "");
    setup.write("google.json", LIST);
    setup.write_main(
        &format!("clients = 'clients.toml'\ntrusted_proxies = ['127.0.0.1', '{}/ips']", cdn.url()),
        "[verify]\nranges = true",
    );
    let gate = setup.start();
    assert_eq!(verification(&setup, &gate, "192.0.2.1, 203.0.113.1"), "unknown");
    cdn.serve("/ips", 200, "", "203.0.113.0/24\n");
    eventually("the edge is trusted", || verification(&setup, &gate, "192.0.2.1, 203.0.113.1") == "verified");
    assert_eq!(verification(&setup, &gate, "192.0.2.1, 198.51.100.1, 203.0.113.1"), "impostor");
}

#[test]
fn traffic_that_looks_like_an_unlisted_cdn_gets_a_warning() {
    let setup = Setup::new("");
    let gate = setup.start();
    let mut client = Client::connect(gate.proxy);
    (0..100).for_each(|_| drop(client.get("Amazon CloudFront", "/", "X-Forwarded-For: 192.0.2.1, 203.0.113.1\r\n")));
    gate.process.wait_for_log("a proxy or CDN is taken for the client");
    gate.process.wait_for_log("nearly all requests have the same User-Agent");
    assert_eq!(gate.metric("site_warning", &[]), 2.0);
}

#[test]
fn the_operators_registry_is_reloaded() {
    let setup = Setup::new("User-agent: *\nDisallow: /").main("clients = 'clients.toml'", "");
    setup.write("clients.toml", "");
    let gate = setup.start();
    assert_eq!([gate.status("Quiet/1", "/"), gate.status(GPTBOT, "/")], [200, 403]);
    setup.write(
        "clients.toml",
        "[[clients]]\nnames = ['Quiet']\nclass = 'ai'\n[[clients]]\nnames = ['GPTBot']\nclass = 'fetcher'",
    );
    gate.wait_for_status("Quiet/1", "/", 403);
    setup.write("clients.toml", "[[clients]]\nnames = ['Quiet']\nclass = 'robot'");
    gate.process.wait_for_log("clients.toml:3: unknown value `robot`");
    assert_eq!([gate.status("Quiet/1", "/"), gate.status(GPTBOT, "/")], [403, 200]);
}

#[test]
fn impostors_cannot_spend_the_real_crawlers_budget() {
    let setup = with_lists(Setup::new("User-agent: Googlebot\nCrawl-delay: 3600"), "'google.json'", "ranges = true");
    setup.write("google.json", LIST);
    let gate = setup.start();
    let addresses = ["198.51.100.1", "198.51.100.2", "10.0.0.1", "192.0.2.1", "2001:db8:1::5"];
    assert_eq!(addresses.map(|address| gate.from(address, GOOGLEBOT, "/").status), [200, 429, 200, 200, 429]);
    let told: Vec<_> =
        setup.origin.seen().iter().map(|seen| seen.headers.get("robotgate-verification").unwrap().to_owned()).collect();
    assert_eq!(told, ["impostor", "unknown", "verified"]);
}

#[test]
fn the_registrys_networks_stand_in_until_the_operators_list_has_come() {
    let lists = Origin::start();
    lists.serve("/hold", 200, "", LIST);
    let setup = with_lists(Setup::new(""), &format!("'{}/hold'", lists.url()), "ranges = true");
    let gate = setup.start();
    let both = || ["66.249.66.1", "192.0.2.1"].map(|address| verification(&setup, &gate, address));
    assert_eq!(both(), ["verified", "unknown"]);
    lists.release();
    eventually("the list has come", || both() == ["impostor", "verified"]);
}

#[test]
fn a_list_is_followed_through_redirects_outages_and_restarts_until_it_is_stale() {
    let lists = Origin::start();
    lists.serve("/old", 301, "Location: /new\r\n", "");
    lists.serve("/new", 200, "", LIST);
    let url = format!("'{}/old'", lists.url());
    let setup = with_lists(Setup::new("").site("deny_impostors = true"), &url, "ranges = true\nrefresh = '50ms'");
    let gate = setup.start();
    let both = |setup: &Setup, gate: &Robotgate| {
        ["192.0.2.1", "198.51.100.1"].map(|address| verification(setup, gate, address))
    };
    eventually("the list has come", || both(&setup, &gate) == ["verified", "impostor"]);
    eventually("it is saved", || {
        std::fs::read_dir(setup.path("state/lists"))
            .into_iter()
            .flatten()
            .flatten()
            .any(|file| file.path().extension().unwrap() == "copy")
    });
    lists.serve("/new", 200, "", "<html>");
    gate.wait_for_metric("address_list_ok", &[], 0.0);
    assert_eq!(both(&setup, &gate), ["verified", "impostor"]);

    lists.stop();
    drop(gate);
    let gate = setup.start();
    assert_eq!(both(&setup, &gate), ["verified", "impostor"]);
    let setup = with_lists(setup, &url, "ranges = true\nstale_after = '1ms'");
    eventually("it is stale", || both(&setup, &gate) == ["unknown", "unknown"]);
}

#[test]
fn a_slow_list_holds_up_no_request() {
    let lists = Origin::start();
    lists.serve("/hold", 200, "", LIST);
    let setup =
        with_lists(Setup::new("").site("deny_impostors = true"), &format!("'{}/hold'", lists.url()), "ranges = true");
    let gate = setup.start();
    assert_eq!(verification(&setup, &gate, "198.51.100.1"), "unknown");
    lists.release();
    eventually("the list has come", || verification(&setup, &gate, "198.51.100.1") == "impostor");
}

#[test]
fn reverse_dns_counts_only_when_the_name_is_the_operators_and_leads_back() {
    let dns = DnsServer::start(&[
        ("192.0.2.1", "crawl-1.googlebot.com", "192.0.2.1"),
        ("2001:db8::1", "crawl-6.googlebot.com", "2001:db8::1"),
        ("192.0.2.2", "crawl-2.googlebot.com", "192.0.2.99"),
        ("192.0.2.3", "crawl.evilgooglebot.com", "192.0.2.3"),
        ("192.0.2.4", "4.gae.googleusercontent.com", "192.0.2.4"),
    ]);
    let setup = Setup::new("")
        .main("", &format!("[verify]\ndns = true\nresolver = '{}'", dns.address))
        .site("deny_impostors = true");
    let gate = setup.start();
    let addresses =
        ["192.0.2.1", "2001:db8::1", "192.0.2.2", "192.0.2.3", "192.0.2.4", "192.0.2.5", "10.0.0.1", "127.0.0.1"];
    assert_eq!(addresses.map(|address| verification(&setup, &gate, address)), ["unknown"; 8]);
    gate.wait_for_metric("dns_lookups_total", &[], 6.0);
    let asked = dns.asked.lock().unwrap().len();
    let expected = ["verified", "verified", "impostor", "impostor", "impostor", "impostor", "unknown", "unknown"];
    assert_eq!(addresses.map(|address| verification(&setup, &gate, address)), expected);
    assert_eq!(dns.asked.lock().unwrap().len(), asked);
    let explained = setup.command(&["explain", "--json", "--user-agent", GOOGLEBOT, "--ip", "192.0.2.3", "/"]).json();
    assert_eq!((&explained["status"], &explained["verification"]), (&403.into(), &"impostor".into()));
}

#[test]
fn dns_that_fails_or_is_silent_condemns_nobody_and_look_ups_are_capped() {
    let dns = DnsServer::start(&[]);
    let setup = Setup::new("")
        .main("", &format!("[verify]\ndns = true\nresolver = '{}'", dns.address))
        .site("deny_impostors = true");
    let gate = setup.start();
    for (mood, address, failures) in [(Mood::Failing, "192.0.2.1", 1.0), (Mood::Silent, "192.0.2.2", 2.0)] {
        *dns.mood.lock().unwrap() = mood;
        assert_eq!(verification(&setup, &gate, address), "unknown");
        gate.wait_for_metric("dns_lookups_total", &[("result", "failed")], failures);
        assert_eq!(verification(&setup, &gate, address), "unknown");
    }
    let mut client = Client::connect(gate.proxy);
    for number in 0..1000 {
        assert_eq!(client.get(GOOGLEBOT, "/", &format!("X-Forwarded-For: 2001:db8::{number}\r\n")).status, 200);
    }
    assert!(gate.metric("dns_lookups_total", &[("result", "skipped")]) > 0.0);
}

#[test]
fn nothing_is_verified_until_that_is_switched_on() {
    let (lists, dns) = (Origin::start(), DnsServer::start(&[]));
    let setup =
        with_lists(Setup::new(""), &format!("'{}/list'", lists.url()), &format!("resolver = '{}'", dns.address));
    let mut gate = setup.start();
    assert_eq!(verification(&setup, &gate, "192.0.2.1"), "unknown");
    gate.process.stop();
    assert_eq!((lists.count(), dns.asked.lock().unwrap().len()), (0, 0));
}

#[test]
fn spared_search_engines_skip_timing_lines_and_new_rules_also_after_a_restart() {
    let old = format!("User-agent: *\nDisallow: /old\nVisit-time: {}\n", closed_hours());
    let setup = with_lists(Setup::new(&old).site("spare_search_engines = true"), "'google.json'", "ranges = true");
    setup.write("google.json", LIST);
    let gate = setup.start();
    setup.write("robots.txt", format!("{old}Disallow: /new\n"));
    gate.wait_for_status(GPTBOT, "/new", 403);
    eventually("both versions are saved", || setup.read("state/robots/example.copy").matches("/old").count() == 2);
    drop(gate);
    let gate = setup.start();
    let statuses = |address| ["/", "/old", "/new"].map(|path| gate.from(address, GOOGLEBOT, path).status);
    assert_eq!(
        [statuses("192.0.2.1"), statuses("10.0.0.1"), statuses("198.51.100.1")],
        [[200, 403, 200], [200, 403, 200], [503, 403, 403]]
    );
    let tomorrow = (jiff::Timestamp::now() + jiff::SignedDuration::from_hours(25)).to_string();
    assert_eq!(
        setup.command(&["explain", "--json", "--user-agent", GOOGLEBOT, "--at", &tomorrow, "/new"]).json()["status"],
        403
    );
}

#[test]
fn a_broken_reverse_zone_hides_no_impostor_from_a_fresh_list_and_our_own_outage_condemns_nobody() {
    let dns = DnsServer::start(&[]);
    let verify = format!("ranges = true\ndns = true\nresolver = '{}'", dns.address);
    let setup = with_lists(Setup::new(""), "'google.json'", &verify);
    setup.write("google.json", LIST);
    let gate = setup.start();
    for (mood, address, failures, expected) in
        [(Mood::Failing, "198.51.100.1", 1.0, "unknown"), (Mood::FailingInReverse, "198.51.100.2", 2.0, "impostor")]
    {
        *dns.mood.lock().unwrap() = mood;
        assert_eq!(verification(&setup, &gate, address), "unknown");
        gate.wait_for_metric("dns_lookups_total", &[("result", "failed")], failures);
        assert_eq!(verification(&setup, &gate, address), expected);
    }
    assert_eq!(verification(&setup, &gate, "192.0.2.1"), "verified");
    let setup = with_lists(setup, "", &verify);
    eventually("DNS alone condemns nobody", || verification(&setup, &gate, "198.51.100.2") == "unknown");
}

#[test]
fn the_metric_of_search_engines_leaves_out_impostors() {
    let setup = with_lists(Setup::new("User-agent: *\nDisallow: /"), "'google.json'", "ranges = true");
    setup.write("google.json", LIST);
    let gate = setup.start();
    for (address, who) in
        [("192.0.2.1", GOOGLEBOT), ("10.0.0.1", GOOGLEBOT), ("198.51.100.1", GOOGLEBOT), ("192.0.2.1", GPTBOT)]
    {
        assert_eq!(gate.from(address, who, "/").status, 403);
    }
    assert_eq!(gate.metric("search_engine_requests_total", &[("outcome", "disallow")]), 2.0);
}

#[test]
fn the_origin_finds_the_client_in_x_forwarded_for_as_a_plain_address() {
    let optional = "Keep-Alive: robotgate=optional\r\n";
    for (header, source, hops, more, expected) in [
        ("X-Forwarded-For", "127.0.0.1", "junk, 192.0.2.1:55", "", "junk, 192.0.2.1, 127.0.0.1"),
        ("X-Forwarded-For", "127.0.0.1", "unknown, 127.0.0.1", "", "0.0.0.0, 127.0.0.1, 127.0.0.1"),
        ("X-Forwarded-For", "127.0.0.1", "10.0.0.1, 192.0.2.1", optional, "10.0.0.1, 192.0.2.1"),
        ("X-Forwarded-For", "127.0.0.3", "10.0.0.1", optional, "127.0.0.3"),
        ("X-Real-IP", "127.0.0.1", "127.0.0.1", "X-Real-IP: 192.0.2.1\r\n", "192.0.2.1, 127.0.0.1"),
        ("X-Real-IP", "127.0.0.1", "127.0.0.1", "X-Real-IP: junk\r\n", "0.0.0.0, 127.0.0.1"),
        ("X-Real-IP", "127.0.0.1", "192.0.2.1", "", "192.0.2.1, 127.0.0.1"),
    ] {
        let setup = Setup::new("").main(&format!("client_address_header = '{header}'"), "");
        let gate = setup.start();
        Client::connect_from(source, gate.proxy).get(FIREFOX, "/", &format!("X-Forwarded-For: {hops}\r\n{more}"));
        assert_eq!(setup.origin.last().headers.all("x-forwarded-for"), [expected], "{hops} and {more}");
    }
}
