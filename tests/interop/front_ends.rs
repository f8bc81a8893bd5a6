//! The forward-auth snippets. What must hold behind every front end is here.

mod behind_the_proxy;
mod caddy;
mod envoy;
mod ingress_nginx;
mod nginx;
mod nginx_site_rules;
mod proxy_hops;
mod traefik;

use std::net::SocketAddr;

use tungstenite::Message;

use crate::programs::shipped;
use crate::support::*;
use crate::webdriver::{Browser, Engine, Settings};

const CDN: &str = "127.0.0.2";
const STRANGER: &str = "127.0.0.3";

/// `staff:secret`
const PASSWORD: &str = "Authorization: Basic c3RhZmY6c2VjcmV0\r\n";

/// A site with no upstream behind a forward-auth listener, whose snippets are written to `snippets`.
struct Judge {
    setup: Setup,
    port: u16,
}

fn rules() -> String {
    let named = "User-agent: GPTBot\nRequest-rate: 1/1h\nUser-agent: CCBot\nVisit-time:";
    format!("User-agent: *\nDisallow: /private\nDisallow: /trap\n{named} {}", closed_hours())
}

impl Judge {
    fn new() -> Self {
        let judge = Self { setup: Setup::new(&rules()), port: free_port() };
        let ports = [(8082, free_port())];
        for name in ["Caddyfile", "nginx.conf", "nginx-http.conf", "nginx.lua", "traefik.yml"] {
            judge
                .setup
                .write(&format!("snippets/{name}"), judge.localize(&shipped(&format!("front-ends/{name}"), &ports)));
        }
        judge.set_hosts("'example.org'");
        judge.set_address_header("X-Forwarded-For");
        judge
    }

    fn asked_by(front_end: &str) -> Self {
        let judge = Self::new();
        let mode = "mode = 'forward-auth'";
        let main = judge.setup.read("robotgate.toml").replace(mode, &format!("{mode}\nfront_end = '{front_end}'"));
        judge.setup.write("robotgate.toml", main);
        judge
    }

    fn set_hosts(&self, hosts: &str) {
        let site = format!("hosts = [{hosts}]\nrobots = '../robots.txt'\n[bans]\ntrap = '/trap'");
        self.setup.write("sites.d/example.toml", site);
    }

    fn set_address_header(&self, name: &str) {
        let listen = format!("[[listen]]\naddress = '127.0.0.1:{}'\nmode = 'forward-auth'", self.port);
        self.setup.write_main(
            &format!("trusted_proxies = ['127.0.0.1', '{CDN}']\nclient_address_header = '{name}'"),
            &format!("{listen}\n[log]\ndecisions = 'all'\nfile = 'decisions.jsonl'"),
        );
    }

    /// A block of the manual, with this test's snippets, pages and origin.
    fn localize(&self, block: &str) -> String {
        block
            .replace("/usr/share/robotgate/front-ends", &self.setup.arg("snippets"))
            .replace("/var/www/html", &self.setup.arg("www"))
            .replace("127.0.0.1:3000", &self.setup.origin.address.to_string())
            .replace(":8081", &format!(":{}", self.port))
    }

    #[track_caller]
    fn logged_address(&self, path: &str) -> String {
        let find = || {
            let log = self.setup.read("decisions.jsonl");
            log.lines().flat_map(serde_json::from_str::<serde_json::Value>).find(|line| line["path"] == path)
        };
        eventually("the request is logged", || find().is_some());
        find().unwrap()["address"].as_str().unwrap().into()
    }
}

/// What a browser gets, and what a crawler that may not have `/private` gets.
fn statuses(front: SocketAddr, path: &str, extra: &str) -> [u16; 2] {
    [FIREFOX, GOOGLEBOT].map(|who| get(front, who, path, extra).status)
}

/// What a stranger, a stranger with the password, and the CDN's address get.
fn access(front: SocketAddr, path: &str) -> [u16; 3] {
    [(STRANGER, ""), (STRANGER, PASSWORD), (CDN, "")]
        .map(|(source, extra)| Client::connect_from(source, front).get(FIREFOX, path, extra).status)
}

fn many_headers() -> String {
    (0..300).map(|number| format!("X-{number}: {}\r\n", "a".repeat(60))).collect()
}

fn cookies(kib: usize) -> String {
    format!("Cookie: a={}\r\n", "b".repeat(1000)).repeat(kib)
}

fn sees_every_status(front: SocketAddr, gate: &Robotgate) {
    let mut client = Client::connect(front);
    let forged = "X-Forwarded-Uri: /\r\nX-Original-URI: /\r\nX-Forwarded-Host: other.org\r\n";
    for (who, path, extra, status, reason) in [
        (FIREFOX, "/private", "", 200, None),
        (GPTBOT, "/", "", 200, None),
        (GOOGLEBOT, "/a/../private?b", forged, 403, Some("disallow")),
        (GPTBOT, "/", "", 429, Some("rate")),
        ("CCBot/2.0", "/", "", 503, Some("visit-time")),
        (GOOGLEBOT, "/private", "Host: other.org\r\n", 200, None),
    ] {
        let response = client.get(who, path, extra);
        assert_eq!(
            (response.status, response.header("robotgate-reason")),
            (status, reason),
            "{who} at {path}: {}",
            response.text()
        );
        if reason.is_some() {
            assert!(response.text().contains("(line "), "{}", response.text());
            assert_eq!(
                (response.headers.all("cache-control"), response.headers.all("content-type")),
                (vec!["no-store"], vec!["text/plain; charset=utf-8"])
            );
            assert_eq!(response.header("retry-after").is_some_and(|_| response.retry_after() > 3000), status != 403);
        }
    }
    assert_eq!((gate.metric("requests_total", &[]), gate.status(FIREFOX, "/")), (5.0, 421));
}

/// What a site adds to robots.txt: a rate with a hold, an exemption, a deny list, and refusals in each form.
fn applies_the_sites_own_settings(front: SocketAddr, setup: &Setup, gate: &Robotgate) {
    let before = setup.read("sites.d/example.toml");
    setup.write("sites.d/page.html", "<p>\r\n{{status}} for {{address}}\n</p>\n");
    let more = format!(
        "rate_wait = '9s'\nexempt = {{ headers = 'X-Key', cookies = 'session' }}\npages.refusal = 'page.html'\n\
         deny.addresses = '{STRANGER}'\nrates = [{{ classes = 'script', rate = '1/1h', paths = '/dear' }}, {{ classes = 'script', rate = '1/0.45s', paths = '/held' }}]\n"
    );
    setup.write("sites.d/example.toml", more + &before);
    let stranger = |accept| Client::connect_from(STRANGER, front).get(FIREFOX, "/", &format!("Accept: {accept}\r\n"));
    eventually("the settings apply", || stranger("text/html").text().contains("403 for 127.0.0.3"));
    assert_eq!(stranger("text/html").header("content-type"), Some("text/html; charset=utf-8"));
    assert!(stranger("*/*").text().contains("Your address is 127.0.0.3."));
    assert_eq!(
        serde_json::from_slice::<serde_json::Value>(&stranger("application/json").body).unwrap()["reason"],
        "banned"
    );

    let is_refused = |path, extra| get(front, "curl/8", path, extra).header("robotgate-reason").is_some();
    assert_eq!(
        ["", "", "X-Key: 1\r\n", "Cookie: session=1\r\n"].map(|extra| is_refused("/dear", extra)),
        [false, true, false, false]
    );
    eventually("a request is held", || {
        assert!(!is_refused("/held", ""));
        gate.metric("held_requests_total", &[]) > 0.0
    });
    setup.write("sites.d/example.toml", before);
    eventually("the settings are gone", || stranger("*/*").status == 200);
}

fn with_browser_check(setup: &Setup, gate: &Robotgate) {
    setup.write(
        "sites.d/example.toml",
        format!("browser_check.when = 'always'\n{}", setup.read("sites.d/example.toml")),
    );
    eventually("the check is on", || gate.find_metric("browser_checks_abandoned", &[]).is_some());
}

/// With cookies and without, by hand and in a real browser. The site must be a proxy to the test's origin.
fn carries_the_browser_check(front: SocketAddr, setup: &Setup, gate: &Robotgate) {
    with_browser_check(setup, gate);
    let long_path = format!("/private/{}", "a".repeat(1700));
    assert_eq!(get(front, FIREFOX, &long_path, &take_pass(front, &long_path, "")).status, 200);

    // It has a name of its own, since that name needs no pass afterwards.
    let without_cookies = |path: &str| get(front, &format!("{FIREFOX}.1"), path, NAVIGATION);
    let page = CheckPage::of(&without_cookies("/private?a=1"));
    let ticket = location_of(&press_button(front, &page, ""));
    let clean = location_of(&without_cookies(&ticket));
    assert_eq!((without_cookies(&clean).status, setup.origin.last().path()), (200, "/private?a=1"));

    let Some(browser) = Browser::start(setup, Engine::Chromium, Settings::Default) else { return };
    browser.open(&format!("http://example.org:{}/private/real#part", front.port()));
    browser.wait_for_text("origin got");
    assert!(browser.url().ends_with("/private/real#part"), "{}", browser.url());
}

/// The pass must not reach the origin, wherever it stands among the cookies.
fn hides_the_pass(front: SocketAddr, setup: &Setup) {
    let pass = take_pass(front, "/private", "");
    let pass = pass.trim_start_matches("Cookie: ").trim_end();
    for (cookies, left) in [
        (pass.into(), ""),
        (format!("{pass}; b=2"), "b=2"),
        (format!("a=1; {pass}; __Host-robotgate=old; b=2"), "a=1; b=2"),
    ] {
        assert_eq!(get(front, FIREFOX, "/private", &format!("Cookie: {cookies}\r\n")).status, 200);
        assert_eq!(setup.origin.last().headers.get("cookie").unwrap_or_default(), left);
    }
}

/// Not one request may fail, from the moment robotgate is gone.
fn lets_traffic_through_while_stopped(front: SocketAddr, setup: &Setup, gate: Robotgate) {
    drop(gate);
    assert!((0..20).all(|_| get(front, GOOGLEBOT, "/private", "").status == 200));
    let _gate = setup.start();
    eventually("it judges again", || get(front, GOOGLEBOT, "/private", "").status == 403);
}

/// The front end takes headers of 256 KiB.
fn no_odd_request_gets_a_robot_through(front: SocketAddr) {
    let start = |target: &str| format!("GET {target} HTTP/1.1\r\nHost: example.org\r\n");
    let plain = start("/private");
    let long = "a".repeat(100 << 10);
    let mut heads = vec![
        start("http://example.org/private"),
        start("/private?q=\"<\u{e9}>%zz"),
        start(&format!("/private?{long}")),
        "GET /private HTTP/1.0\r\nHost: EXAMPLE.org.:80\r\n".into(),
        format!("{plain}{}", many_headers()),
        format!("{plain}{}{}", many_headers(), cookies(800)),
        format!("{plain}Connection: X-Forwarded-Uri, X-Forwarded-Host, X-Forwarded-For\r\n"),
        format!("{plain}Connection: Upgrade\r\nUpgrade: websocket\r\n"),
    ];
    for name in ["User-Agent", "Sec-Purpose", "X-Forwarded-For", "Cookie"] {
        let values = ["a\x01b".into(), "a\x7fb".into(), format!("\x01{long}"), long.clone()];
        heads.extend(values.map(|value| format!("{plain}{name}: {GOOGLEBOT} {value}\r\n")));
    }
    for head in heads {
        let agent = if head.contains("User-Agent") { String::new() } else { format!("User-Agent: {GOOGLEBOT}\r\n") };
        let status = Client::connect(front).send(format!("{head}{agent}\r\n")).head().status;
        assert!(matches!(status, 400 | 403 | 431), "{status} for {head:.120?}");
        assert_eq!(statuses(front, "/private", ""), [200, 403], "after {head:.120?}");
    }
}

fn people_notice_nothing(front: SocketAddr, origin: &Origin) {
    assert_eq!(get(front, FIREFOX, "/private?q=\"<\u{e9}>", "").status, 200);
    cookies_posts_and_websockets_pass(front, origin);
}

/// For a front end that refuses unescaped characters in a URL by itself.
fn cookies_posts_and_websockets_pass(front: SocketAddr, origin: &Origin) {
    assert_eq!(get(front, FIREFOX, "/private", &cookies(24)).status, 200);
    let post = format!("POST /private HTTP/1.1\r\nHost: example.org\r\nUser-Agent: {FIREFOX}\r\n");
    for body in ["Content-Length: 2\r\n\r\nhi", "Transfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n"] {
        assert_eq!(Client::connect(front).send(format!("{post}{body}")).response().text(), "origin got 2 bytes\n");
        assert_eq!(origin.last().line, "POST /private HTTP/1.1");
    }
    let (mut socket, _) = tungstenite::client("ws://example.org/socket", Client::socket(front)).unwrap();
    socket.send(Message::text("hello")).unwrap();
    assert_eq!(socket.read().unwrap(), Message::text("hello"));
}

fn no_forged_finding_reaches_the_origin(front: SocketAddr, origin: &Origin) {
    for name in ["Robotgate-Class", "robotgate-crawler", "Robotgate-Verification", "Robotgate_Class"] {
        assert_eq!(get(front, FIREFOX, "/", "").status, 200);
        get(front, FIREFOX, "/", &format!("{name}: forged\r\n"));
        assert!(origin.last().headers.0.iter().all(|(_, value)| value != "forged"), "{name}");
    }
}

/// The front end trusts the CDN. It passes on every header that its client wrote.
fn believes_only_the_cdn(front: SocketAddr, judge: &Judge) {
    for name in ["X-Forwarded-For", "CF-Connecting-IP", "X-Our-Own"] {
        judge.set_address_header(name);
        let _gate = judge.setup.start();
        eventually("it judges", || get(front, GOOGLEBOT, "/private", "").status == 403);
        for (source, client) in [(CDN, "203.0.113.7"), (STRANGER, STRANGER)] {
            let path = format!("/private/{name}/{source}");
            let forged = "X-Forwarded-Uri: /\r\nX-Forwarded-Host: other.org\r\nX-Forwarded-For: 192.0.2.1\r\n";
            let extra = format!("{forged}{name}: 203.0.113.7\r\n");
            assert_eq!(Client::connect_from(source, front).get(GOOGLEBOT, &path, &extra).status, 403, "{path}");
            assert_eq!(judge.logged_address(&path), client, "{path}");
        }
    }
}

/// The front end serves the site under any name.
fn a_star_in_hosts_binds_any_name(front: SocketAddr, judge: &Judge) {
    assert_eq!(statuses(front, "/private", "Host: x\r\n"), [200, 200]);
    judge.set_hosts("'example.org', '*'");
    eventually("the other name is judged", || statuses(front, "/private", "Host: x\r\n") == [200, 403]);
    let nameless = format!("GET /private HTTP/1.0\r\nUser-Agent: {GOOGLEBOT}\r\n\r\n");
    assert_eq!(Client::connect(front).send(nameless).head().status, 403);
}

/// The site is on a port of its own, which the signature covers.
fn verifies_signatures(front: SocketAddr, judge: &Judge) {
    let (key, setup) = (AgentKey::new(1), &judge.setup);
    setup.write("keys.json", key.directory());
    setup.write("clients.toml", with_signature_agent(AGENT, "keys = 'keys.json'"));
    setup.write(
        "robotgate.toml",
        format!("clients = 'clients.toml'\nverify.signatures = true\n{}", setup.read("robotgate.toml")),
    );
    let counts = |host: &str, signing: &Signing| {
        get(front, FIREFOX, "/private/a%20b?c", &format!("Host: {host}\r\n{}", key.sign(signing))).status == 403
    };
    eventually("a signature counts", || counts("example.org", &Signing::new("example.org", AGENT)));
    let host = format!("example.org:{}", front.port());
    let signing =
        Signing::new(&host, AGENT).in_dictionary_form().covering("@method", "GET").covering("user-agent", FIREFOX);
    assert!(counts(&host, &signing.covering("@target-uri", &format!("http://{host}/private/a%20b?c"))));
    assert!(!counts(&host, &Signing::new("other.org", AGENT)));
}

/// The front end has the manual's lines for `/robots.txt`.
fn serves_the_additions(front: SocketAddr, judge: &Judge) {
    let site = judge.setup.read("sites.d/example.toml");
    judge.setup.write("sites.d/example.toml", format!("robots_add = 'ai-training'\n{site}"));
    eventually("the addition applies", || get(front, "ClaudeBot/1.0", "/", "").status == 403);
    let served = get(front, "ClaudeBot/1.0", "/robots.txt", "").text();
    assert!(served.contains("Disallow: /private") && served.contains("User-agent: ClaudeBot"), "{served}");
}
