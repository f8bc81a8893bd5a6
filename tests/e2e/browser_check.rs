//! The browser check, one request at a time. Real browsers are in the interop tests.

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

const RULES: &str = "User-agent: *\nDisallow: /private";
const ALWAYS: &str = "[browser_check]\nwhen = 'always'";
const VISITOR: &str = "X-Forwarded-For: 192.0.2.1\r\n";

fn started(robots: &str, site: &str) -> (Setup, Robotgate) {
    let setup = Setup::new(robots).site(site);
    let gate = setup.start();
    (setup, gate)
}

fn open(gate: &Robotgate, path: &str, extra: &str) -> Response {
    get(gate.proxy, FIREFOX, path, &format!("{extra}{NAVIGATION}"))
}

#[test]
fn a_pass_works_in_every_tab_from_every_address_and_after_a_restart_and_the_origin_never_sees_it() {
    let (setup, mut gate) = started(RULES, &format!("bans.strikes = 1\n{ALWAYS}"));
    assert_eq!(open(&gate, "/", VISITOR).status, 200);
    let other_tab = CheckPage::of(&open(&gate, "/private/2", VISITOR));
    let cookie = take_pass(gate.proxy, "/private?a=1", VISITOR);
    let again = get(gate.proxy, FIREFOX, &other_tab.stylesheet.unwrap(), &cookie);
    assert_eq!((again.header("set-cookie"), again.header("cache-control")), (None, Some("no-store")));
    assert!(location_of(&open(&gate, &other_tab.next.unwrap(), &cookie)).starts_with("/private/2?"));
    assert_eq!(["given", "passed"].map(|result| gate.metric("browser_checks_total", &[("result", result)])), [2.0; 2]);

    gate.process.stop();
    assert_eq!(setup.path("state/signing-keys.json").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let gate = setup.start();
    let with_stale = cookie.replace("Cookie: ", "Cookie: a=1; robotgate=stale; ").replace("\r\n", "; b=2\r\n");
    assert_eq!(open(&gate, "/private", &format!("X-Forwarded-For: 2001:db8::1\r\n{with_stale}")).status, 200);
    assert_eq!(setup.origin.last().headers.all("cookie"), ["a=1; b=2"]);
    assert_eq!(open(&gate, "/private", &format!("{VISITOR}{cookie}")).status, 200, "a check is no strike");
    assert_eq!(setup.origin.last().headers.get("cookie"), None);

    assert_eq!(get(gate.proxy, GPTBOT, "/private", &cookie).header("robotgate-reason"), Some("disallow"));
    setup.write_site("other", ALWAYS);
    eventually("a pass is for one site", || {
        open(&gate, "/private", &format!("Host: other.org\r\n{cookie}")).status == 403
    });
}

#[test]
fn without_cookies_one_press_lets_in_that_address_and_user_agent_with_the_budget_of_a_pass() {
    let (setup, gate) = started(RULES, &format!("{ALWAYS}\npass_rate = '100/1d'\nnew_pass_rate = '3/1d'"));
    let first = CheckPage::of(&open(&gate, "/private?a=1", VISITOR));
    let second = CheckPage::of(&open(&gate, &first.next.unwrap(), VISITOR));
    assert_eq!((&second.stylesheet, &second.next), (&None, &None));
    let ticket = location_of(&press_button(gate.proxy, &second, VISITOR));
    assert_eq!(location_of(&open(&gate, &ticket.replace("a=1", "a=2"), VISITOR)), "/private?a=2");
    assert_eq!(location_of(&get(gate.proxy, GPTBOT, &ticket, VISITOR)), "/private?a=1");
    assert_eq!(open(&gate, "/private?a=1", VISITOR).status, 403, "neither of those was its ticket");

    assert_eq!(location_of(&open(&gate, &ticket, VISITOR)), "/private?a=1");
    assert_eq!(open(&gate, "/private", "X-Forwarded-For: 192.0.2.2\r\n").status, 403);
    let served = (0..101).filter(|number| open(&gate, &format!("/private/{number}"), VISITOR).status == 200);
    assert_eq!(served.count(), 100);
    take_pass(gate.proxy, "/private", VISITOR);

    let as_another = get(gate.proxy, &FIREFOX.replace("140", "141"), &ticket, &format!("{VISITOR}{NAVIGATION}"));
    assert_eq!(as_another.status, 429, "each further User-Agent costs the address a pass");
    get(gate.proxy, FIREFOX, "/a.css", &format!("Referer: http://example.org{ticket}\r\n"));
    assert_eq!(setup.origin.last().headers.get("referer"), Some("http://example.org/private?a=1"));
}

#[test]
fn what_cannot_show_a_page_passes_up_to_an_allowance_and_a_prefetch_gets_no_page() {
    let (_setup, gate) =
        started(RULES, &format!("{ALWAYS}\nunchecked_rate = '8/1h'\nunchecked_paths = '/private/files/'"));
    let referer = "Accept-Language: en\r\nReferer: http://example.org/\r\n";
    let post =
        format!("POST /private HTTP/1.1\r\nHost: example.org\r\nUser-Agent: {FIREFOX}\r\n{VISITOR}{NAVIGATION}\r\n");
    assert_eq!(Client::connect(gate.proxy).send(post).response().status, 200);
    let long_path = format!("/private/{}", "a".repeat(2000));
    for (path, headers) in [
        ("/private/a.css", format!("{referer}Accept: text/css\r\n")),
        ("/private/data", format!("{referer}Accept: */*\r\n")),
        ("/private/a.js", "Referer: http://example.org/\r\n".into()),
        ("/private/frame", format!("{NAVIGATION}Sec-Fetch-Dest: iframe\r\n")),
        ("/private/socket", "Upgrade: websocket\r\n".into()),
        ("/private/files/a.zip", NAVIGATION.into()),
        (&long_path, NAVIGATION.into()),
    ] {
        assert_eq!(get(gate.proxy, FIREFOX, path, &format!("{VISITOR}{headers}")).status, 200, "{path}");
    }
    let image = |extra: &str| get(gate.proxy, FIREFOX, "/private/a.png", &format!("{VISITOR}{referer}{extra}")).status;
    assert_eq!(image(""), 429);
    assert_eq!(image(&take_pass(gate.proxy, "/", VISITOR)), 200, "even an allowed page now gives a pass");

    let prefetch = open(&gate, "/private", "Sec-Purpose: prefetch\r\n");
    assert_eq!((prefetch.status, prefetch.text().contains("<form")), (403, false));
    let prerendered =
        |dest| open(&gate, "/private", &format!("Sec-Purpose: prefetch;prerender\r\nSec-Fetch-Dest: {dest}\r\n"));
    assert_eq!([prerendered("document").status, prerendered("style").status], [403, 200]);
}

#[test]
fn a_program_with_a_browsers_header_gets_its_feed_or_file_but_few_pages() {
    let (setup, gate) = started(RULES, ALWAYS);
    let ask =
        |path: &str, accept: &str| get(gate.proxy, FIREFOX, path, &format!("{VISITOR}Accept: {accept}\r\n")).status;
    let (feed, page) = ("application/atom+xml, */*;q=0.1", "text/html,*/*;q=0.8");
    for (path, accept, status) in [
        ("/private/news", feed, 200),
        ("/private/news", "text/html, application/rss+xml", 200),
        ("/private/users/news", "application/activity+json", 200),
        ("/private/avatar", "image/*", 200),
        ("/private/cat.png", "*/*", 200),
        ("/private/1.mp3?from=feed", "*/*", 200),
        ("/private/feed/", "*/*", 200),
        ("/private/dates.ics", "*/*", 200),
        ("/private/cat.png", page, 403),
        ("/private/news?.png", "*/*", 403),
        ("/private/blame/app.js", "*/*", 403),
        ("/private/?feed=rss2", "*/*", 200),
        ("/private/?ical=1", "*/*", 200),
        ("/private/feed.php", "*/*", 200),
        ("/private/atom/branch/main", "*/*", 200),
        ("/private/api.php?action=feedrecentchanges&feedformat=atom", "*/*", 200),
        ("/private/?s=feed", "*/*", 403),
        ("/private/all.zip", "*/*", 403),
        ("/private/all.zip?feed=rss2", feed, 403),
        ("/private/items", "application/json", 403),
    ] {
        assert_eq!(ask(path, accept), status, "{path} as {accept}");
    }
    setup.origin.serve("/private/article", 200, "Content-Type: text/html\r\n", "<p>");
    assert_eq!([(); 6].map(|()| ask("/private/article", feed)), [200, 200, 200, 200, 200, 403]);
}

#[test]
fn a_download_json_or_a_head_is_not_checked_for_the_rate_alone() {
    let (setup, gate) = started(&format!("{RULES}\nCrawl-delay: 600"), ALWAYS);
    let ask = |method: &str, path: &str, accept: &str| {
        let headers = format!("Host: example.org\r\nUser-Agent: {FIREFOX}\r\n{VISITOR}Accept: {accept}\r\n");
        Client::connect(gate.proxy).send(format!("{method} {path} HTTP/1.1\r\n{headers}\r\n")).response().status
    };
    assert_eq!([(); 2].map(|()| ask("GET", "/", "*/*")), [200, 403]);
    for path in ["/a.pdf", "/a.tar.gz", "/a.mkv", "/manifest.json", "/feed/podcast/"] {
        assert_eq!(ask("GET", path, "*/*"), 200, "{path}");
    }
    assert_eq!(ask("GET", "/items", "application/json"), 200);
    setup.origin.serve("/empty", 204, "", "");
    assert_eq!(ask("HEAD", "/empty", "*/*"), 204);
    setup.origin.serve("/page.pdf", 200, "Content-Type: text/html\r\n", "<p>");
    assert_eq!([(); 6].map(|()| ask("GET", "/page.pdf", "*/*")), [200, 200, 200, 200, 200, 403]);
}

#[test]
fn an_unknown_service_that_posts_or_asks_for_a_feed_is_no_crawler() {
    let (_setup, gate) = started(&format!("{RULES}\nUser-agent: Wombat\nDisallow: /"), "");
    let ask = |method: &str, who: &str, accept: &str| {
        let head =
            format!("{method} /private HTTP/1.1\r\nHost: example.org\r\nUser-Agent: {who}\r\nAccept: {accept}\r\n\r\n");
        Client::connect(gate.proxy).send(head).response().status
    };
    for (who, status) in [
        ("Quokka/1.0 (+https://quokka.example)", 200),
        ("Quokka/1.0 (+https://quokka.example/bot)", 403),
        ("QuokkaBot/1.0", 403),
        ("Wombat/1.0 (+https://wombat.example)", 403),
        (GPTBOT, 403),
    ] {
        let requests =
            [("POST", "*/*"), ("GET", "application/activity+json"), ("GET", "text/html, application/rss+xml")];
        assert_eq!(requests.map(|(method, accept)| ask(method, who, accept)), [status, status, 403], "{who}");
    }
}

#[test]
fn suspicious_is_only_a_major_browser_that_lacks_what_it_always_sends() {
    let (_setup, gate) = started(RULES, "[browser_check]");
    let safari = "Mozilla/5.0 (Macintosh; Intel Mac OS X 10_15_7) AppleWebKit/605.1.15 (KHTML, like Gecko) Version/17.0 Safari/605.1.15";
    let https = "X-Forwarded-Proto: https\r\nAccept-Language: en\r\n";
    for (user_agent, headers, status) in [
        (FIREFOX, NAVIGATION, 200),
        (FIREFOX, "", 403),
        (FIREFOX, "Accept-Language: *\r\n", 403),
        (FIREFOX, "Referer: http://example.org/\r\nAccept: */*\r\n", 403),
        (FIREFOX, "Referer: https://search.example/\r\nAccept: application/json, text/plain, */*\r\n", 403),
        (FIREFOX, https, 403),
        (FIREFOX, &format!("{https}Upgrade: h2c\r\n"), 403),
        (FIREFOX, &format!("{https}Sec-Fetch-Site: none\r\n"), 200),
        (&FIREFOX.replace("140", "78"), https, 200),
        (safari, https, 200),
        ("Dillo/3.0.5", "", 200),
        ("Lynx/2.9.0 libwww-FM/2.14", "", 200),
        ("Mozilla/5.0 (X11; Linux x86_64; rv:128.0) Gecko/20100101 Thunderbird/128.0", "", 200),
        ("NetNewsWire (RSS Reader; https://netnewswire.com/)", "", 200),
        (&format!("{safari} facebookexternalhit/1.1 Facebot Twitterbot/1.0"), "", 200),
    ] {
        assert_eq!(get(gate.proxy, user_agent, "/private", headers).status, status, "{user_agent} with {headers}");
    }
}

#[test]
fn ten_thousand_addresses_together_get_the_rate_of_robots_txt() {
    let setup = Setup::new("User-agent: *\nRequest-rate: 25/1d").main("", "[log]\ndecisions = 'off'").site(ALWAYS);
    let gate = setup.start();
    let mut client = Client::connect(gate.proxy);
    for number in 0..10_000 {
        client.get(FIREFOX, "/", &format!("X-Forwarded-For: 2001:db8:{number}::1\r\n{NAVIGATION}"));
    }
    assert_eq!((setup.origin.count(), gate.metric("browser_checks_abandoned", &[])), (25, 9975.0));
    assert_eq!(gate.status(GPTBOT, "/"), 200, "a crawler keeps its own budget");
}

#[test]
fn a_doubted_browser_is_checked_where_a_robot_would_wait() {
    let site = format!(
        "rate_wait = '2m'\norigin.robot_concurrency = 1\nrates = [{{ paths = '/dear', rate = '1/1m' }}]\n{ALWAYS}"
    );
    let (setup, gate) = started("", &site);
    assert_eq!(open(&gate, "/dear", "").status, 200);
    CheckPage::of(&open(&gate, "/dear", ""));
    gate.wait_for_metric("robot_requests", &[("state", "active")], 0.0);
    let mut robot = Client::connect(gate.proxy);
    robot.send("GET /hold HTTP/1.1\r\nHost: example.org\r\nUser-Agent: GPTBot\r\n\r\n");
    eventually("the place is taken", || setup.origin.times_asked("/hold") == 1);
    assert_eq!(open(&gate, "/", &take_pass(gate.proxy, "/", "")).status, 200);
}

#[test]
fn a_spent_pass_leads_to_a_new_check_and_an_address_gets_only_so_many() {
    let (_setup, gate) = started(RULES, &format!("{ALWAYS}\npass_rate = '3/1h'\nnew_pass_rate = '2/1h'"));
    let first = format!("{VISITOR}{}", take_pass(gate.proxy, "/private", VISITOR));
    assert_eq!([(); 4].map(|()| open(&gate, "/private", &first).status), [200, 200, 200, 403]);
    let page = CheckPage::of(&open(&gate, "/private", &first));
    let second = cookie_of(&get(gate.proxy, FIREFOX, page.stylesheet.as_ref().unwrap(), &first));
    assert_eq!(open(&gate, "/private", &second).status, 200);

    assert_eq!(get(gate.proxy, FIREFOX, page.stylesheet.as_ref().unwrap(), VISITOR).header("set-cookie"), None);
    assert_eq!(press_button(gate.proxy, &page, VISITOR).status, 429);
    assert_eq!(press_button(gate.proxy, &page, "X-Forwarded-For: 192.0.2.2\r\n").status, 303);
}

#[test]
fn the_check_leads_to_no_other_site_and_never_loops() {
    let (_setup, gate) = started("User-agent: *\nDisallow: /", ALWAYS);
    let cookie = take_pass(gate.proxy, "/", "");
    for path in ["//evil.example/", "/\\evil.example"] {
        let page = CheckPage::of(&open(&gate, path, "Sec-Fetch-Site: none\r\n"));
        assert_eq!(location_of(&open(&gate, &page.next.unwrap(), &cookie)), format!("/.{path}"));
    }
    let shown = open(&gate, "/'><script>alert(1)</script>", "");
    assert!(!shown.text().contains("<script>alert"), "{}", shown.text());
    let changed = CheckPage::of(&shown).next.unwrap().replacen("to=Ly", "to=L2", 1);
    assert!(open(&gate, &changed, &cookie).text().contains("has expired"));

    // A front end keeps the pass from the page's own URL, so the browser comes back from the check without it.
    let comes_back = || CheckPage::of(&open(&gate, "/a", "Referer: http://example.org/a\r\n")).next.unwrap();
    eventually("the loop ends at the button", || open(&gate, &comes_back(), &cookie).status == 403);
}

#[test]
fn a_visit_that_may_be_another_sites_gains_no_cookie_even_if_the_sandbox_is_ignored() {
    let (_setup, gate) = started(RULES, ALWAYS);
    let pass = take_pass(gate.proxy, "/private", "");
    let next = |first: &str| {
        CheckPage::of(&open(&gate, "/private/logout", &format!("Cookie: lax=1\r\n{first}"))).next.unwrap()
    };
    let (lax, strict) = (format!("{pass}Cookie: lax=1\r\n"), format!("{pass}Cookie: lax=1; strict=1\r\n"));
    assert_eq!(location_of(&open(&gate, &next("Sec-Fetch-Site: same-origin\r\n"), &strict)), "/private/logout");

    // A cookie with a Path of its own shows only at the page.
    let at_the_page = location_of(&open(&gate, &next(""), &lax));
    assert_eq!(location_of(&open(&gate, &at_the_page, &lax)), "/private/logout");
    for url in [at_the_page, next("Sec-Fetch-Site: cross-site\r\n")] {
        let sandboxed = open(&gate, &url, &strict);
        assert!(sandboxed.header("content-security-policy").is_some_and(|policy| policy.starts_with("sandbox")));
        let (arrive, probe) = (CheckPage::of(&sandboxed).next.unwrap(), cookie_of(&sandboxed));
        assert_eq!(location_of(&open(&gate, &arrive, &lax)), "/private/logout");
        let at_the_page = location_of(&open(&gate, &arrive, &format!("{strict}{probe}")));
        assert_eq!(CheckPage::of(&open(&gate, &at_the_page, &strict)).next, None);
    }
}

#[test]
fn the_origin_gets_the_first_requests_source_but_another_site_cannot_borrow_it() {
    let (setup, gate) = started(RULES, ALWAYS);
    let pass = take_pass(gate.proxy, "/private", "");
    let first = "Sec-Fetch-Site: same-site\r\nReferer: https://www.example.org/list\r\n";
    let arrival = cookie_of(&open(&gate, &CheckPage::of(&open(&gate, "/private", first)).next.unwrap(), &pass));
    let origin_gets = |path: &str, site: &str| {
        open(&gate, path, &format!("{pass}{arrival}Sec-Fetch-Site: {site}\r\nReferer: http://now.example/\r\n"));
        let headers = setup.origin.last().headers;
        ["sec-fetch-site", "referer", "cookie"].map(|name| headers.all(name).concat())
    };
    assert_eq!(origin_gets("/private", "same-origin"), ["same-site", "https://www.example.org/list", ""]);
    assert_eq!(origin_gets("/private", "cross-site"), ["cross-site", "http://now.example/", ""]);
    assert_eq!(origin_gets("/private/other", "same-origin"), ["same-origin", "http://now.example/", ""]);
}

#[test]
fn behind_a_proxy_that_removes_cookies_the_check_pauses_and_says_so() {
    let (_setup, gate) = started(RULES, "[browser_check]");
    for number in 1..=10 {
        let visitor = format!("X-Forwarded-For: 192.0.2.{number}\r\n");
        let page = CheckPage::of(&get(gate.proxy, FIREFOX, "/private", &visitor));
        let page = CheckPage::of(&get(gate.proxy, FIREFOX, &page.next.unwrap(), &visitor));
        assert_eq!(gate.status(FIREFOX, "/private"), 403, "following the refresh pauses nothing");
        let ticket = location_of(&press_button(gate.proxy, &page, &visitor));
        assert_eq!(location_of(&get(gate.proxy, FIREFOX, &ticket, &visitor)), "/private");
    }
    assert_eq!(gate.status(FIREFOX, "/private"), 200);
    assert!(gate.admin("/").text().contains("no cookie reaches robotgate"));
    assert_eq!(gate.metric("site_warning", &[("kind", "cookies-removed")]), 1.0);
    assert_eq!(get(gate.proxy, FIREFOX, "/private", "Cookie: a=1\r\n").status, 403, "any cookie ends the pause");
}

#[test]
fn observe_mode_and_the_estimate_show_what_the_check_would_meet() {
    let (setup, gate) = started(RULES, &format!("mode = 'observe'\n{ALWAYS}"));
    assert_eq!([open(&gate, "/private", VISITOR).status, open(&gate, "/a.css?v=1", VISITOR).status], [200; 2]);
    assert_eq!([(); 3].map(|()| gate.from("192.0.2.2", FIREFOX, "/").status), [200; 3]);
    let page = gate.admin("/").text();
    for said in ["<b>1</b>would be checked", "An estimate: of 4 pages", "75% went to visitors", "75% came with headers"]
    {
        assert!(page.contains(said), "{said}");
    }
    let line = |(host, path)| {
        format!("192.0.2.{host} - - [05/Jan/2026:03:00:00 +0000] \"GET {path} HTTP/1.1\" 200 1 \"-\" \"{FIREFOX}\"\n")
    };
    setup.write("access.log", [(1, "/"), (1, "/a.png"), (2, "/private")].map(line).concat());
    let replayed = setup.command(&["replay", &setup.arg("access.log")]).success();
    assert!(
        replayed.contains("An estimate: of 2 pages") && replayed.contains("50%") && replayed.contains("No person"),
        "{replayed}"
    );
    assert!(
        setup.command(&["explain", "--user-agent", FIREFOX, "/private"]).success().contains("gets the browser check")
    );
}

#[test]
fn a_site_can_have_its_own_page_but_not_one_that_nobody_could_pass() {
    let setup = Setup::new(RULES).site(&format!("pages.check = 'wait.html'\n{ALWAYS}"));
    setup.write("sites.d/wait.html", "<head>{{head}}</head>");
    assert!(setup.command(&["check"]).stdout.contains("nobody could get past"));
    setup.write("sites.d/wait.html", "<head>{{head}}</head>Einen Moment{{button}}");
    let gate = setup.start();
    assert!(open(&gate, "/private", "").text().contains("Einen Moment"));
    take_pass(gate.proxy, "/private", "");
}
