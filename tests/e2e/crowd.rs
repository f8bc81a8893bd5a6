//! The guard against crowds, with real requests. How it follows an origin over time is tested in `src/crowd/simulation`.

use crate::support::*;

const RULES: &str = "User-agent: *\nDisallow: /private\nDisallow: /hold\nDisallow: /*?";
const ALWAYS_ON: &str = "[crowd]\nguard = 'on'\ndisallowed_rate = '2/1h'";
const SESSION: &str = "session=0123456789abcdef0123";

fn started(site: &str) -> (Setup, Robotgate) {
    let setup = Setup::new(RULES).site(site);
    let gate = setup.start();
    (setup, gate)
}

fn visitor(number: u8) -> String {
    format!("X-Forwarded-For: 192.0.2.{number}\r\n")
}

fn open(gate: &Robotgate, path: &str, extra: &str) -> Response {
    get(gate.proxy, FIREFOX, path, &format!("{extra}{NAVIGATION}"))
}

fn spend_the_allowance(gate: &Robotgate) {
    assert_eq!([201, 202, 203].map(|number| open(gate, "/private", &visitor(number)).status), [200, 200, 403]);
}

fn passed_as(gate: &Robotgate, rank: &str) -> f64 {
    gate.metric("crowd_requests_total", &[("rank", rank), ("result", "passed")])
}

#[test]
fn a_calm_site_shows_no_page_and_sets_no_cookie() {
    let (setup, gate) = started("exempt.cookies = 'session'");
    setup.origin.serve("/login", 200, &format!("Set-Cookie: {SESSION}\r\n"), "");
    for number in 0..20 {
        let page = open(&gate, "/private", &visitor(number));
        assert_eq!((page.status, page.header("set-cookie")), (200, None));
    }
    assert_eq!(open(&gate, "/login", "").headers.all("set-cookie"), [SESSION]);
    assert_eq!((gate.metric("crowd_guard", &[]), gate.find_metric("crowd_places", &[])), (0.0, None));
    assert_eq!(gate.metric("crowd_visitors", &[("kind", "stranger")]), 21.0);
}

#[test]
fn beyond_the_allowance_a_stranger_gets_the_button_and_one_press_is_enough() {
    let (setup, gate) = started(&format!("bans.strikes = 1\n{ALWAYS_ON}"));
    spend_the_allowance(&gate);
    assert_eq!(open(&gate, "/", &visitor(1)).status, 200, "allowed pages need no press");

    let shown = open(&gate, "/private?a=1", &visitor(2));
    assert_eq!(shown.header("robotgate-reason"), Some("crowd"));
    let page = CheckPage::of(&shown);
    assert_eq!((&page.stylesheet, &page.next), (&None, &None), "it must not go on by itself");
    let pressed = press_button(gate.proxy, &page, &visitor(2));
    let with_pass = visitor(3) + &cookie_of(&pressed);
    assert_eq!(location_of(&open(&gate, &location_of(&pressed), &with_pass)), "/private?a=1");
    assert_eq!([(); 5].map(|()| open(&gate, "/private?a=1", &with_pass).status), [200; 5]);
    assert_eq!(setup.origin.last().headers.get("cookie"), None);
    assert_eq!((passed_as(&gate, "pressed"), gate.metric("bans", &[])), (5.0, 0.0));

    let text_browser = get(gate.proxy, "Lynx/2.9.0 libwww-FM/2.14", "/private", &(visitor(4) + NAVIGATION));
    assert!(text_browser.text().contains("<form"));
}

#[test]
fn a_newsletters_link_to_an_allowed_page_needs_no_press() {
    let (_setup, gate) = started(ALWAYS_ON);
    spend_the_allowance(&gate);
    let targets =
        ["/a?utm_source=news&fbclid=1", "/a?utm_source=news&q=1", "/a?utm_source=news;q=1", "/private?gclid=1", "/a?"];
    assert_eq!(targets.map(|target| open(&gate, target, &visitor(1)).status), [200, 403, 403, 403, 403]);
}

#[test]
fn a_pass_that_a_browser_got_by_itself_is_no_press() {
    let (_setup, gate) = started(&format!("browser_check.when = 'always'\n{ALWAYS_ON}"));
    let pass = take_pass(gate.proxy, "/private", &visitor(1));
    assert_eq!([(); 2].map(|()| open(&gate, "/private", &pass).status), [200; 2]);
    let shown = open(&gate, "/private", &pass);
    assert_eq!(shown.header("robotgate-reason"), Some("crowd"));
    let better_pass = cookie_of(&press_button(gate.proxy, &CheckPage::of(&shown), &pass));
    assert_eq!(open(&gate, "/private", &better_pass).status, 200);
    assert_eq!(open(&gate, "/private", &pass.replacen('.', "-", 1)).status, 403, "a pass cannot be rewritten");
}

#[test]
fn what_cannot_show_a_page_gets_503_unless_it_is_a_pages_part_or_somebodys_work() {
    let (_setup, gate) = started(&format!("exempt.headers = 'Authorization'\n{ALWAYS_ON}"));
    spend_the_allowance(&gate);
    let fetch = || get(gate.proxy, FIREFOX, "/private/api", &format!("{}Sec-Fetch-Dest: empty\r\n", visitor(1)));
    let refused = fetch();
    assert_eq!((refused.status, refused.header("robotgate-reason"), refused.retry_after()), (503, Some("crowd"), 10));
    assert_eq!((open(&gate, "/", &visitor(1)).status, fetch().status, passed_as(&gate, "part")), (200, 200, 1.0));

    assert_eq!(gate.status("curl/8.5.0", "/private"), 503);
    assert_eq!(get(gate.proxy, "curl/8.5.0", "/private", "Authorization: token\r\n").status, 200);
    assert_eq!(gate.status("git/2.47.0", "/a.git/info/refs?service=git-upload-pack"), 200);
    let post =
        format!("POST /private HTTP/1.1\r\nHost: example.org\r\nUser-Agent: {FIREFOX}\r\nContent-Length: 0\r\n\r\n");
    assert_eq!(Client::connect(gate.proxy).send(post).response().status, 200);
}

#[test]
fn nothing_that_a_client_sends_escapes_the_places_but_an_exempt_address_does() {
    let exempt =
        "exempt = { headers = ['Authorization'], paths = ['/open'], agents = ['git'], addresses = ['192.0.2.99'] }";
    let setup = Setup::new("").site(&format!("{exempt}\n{ALWAYS_ON}"));
    let gate = setup.start();
    let send = |user_agent: &str, path: &str, extra: &str| {
        let mut client = Client::connect(gate.proxy);
        client.send(format!("GET {path} HTTP/1.1\r\nHost: example.org\r\nUser-Agent: {user_agent}\r\n{extra}\r\n"));
        client
    };
    let places = gate.metric("crowd_places", &[]) as usize;
    let mut robots: Vec<Client> = (0..places).map(|_| send(GPTBOT, "/hold", "")).collect();
    eventually("all places are taken", || setup.origin.times_asked("/hold") == places);
    // A request that hangs up leaves the origin at work, so it frees nothing.
    robots.truncate(1);

    let clients = [
        send("curl/8.5.0", "/a", "Authorization: x\r\n"),
        send("git/2.47.0", "/a", ""),
        send(FIREFOX, "/open", ""),
        send(FIREFOX, "/.well-known/acme-challenge/a", ""),
        send(FIREFOX, "/a.css", "Sec-Fetch-Dest: style\r\n"),
    ];
    assert_eq!(clients.map(|mut client| client.response().status), [503; 5]);
    assert_eq!((gate.from("192.0.2.99", FIREFOX, "/a").status, setup.origin.count()), (200, places as u64 + 1));

    let mut waiting = send("git/2.47.0", "/a", "");
    setup.origin.release();
    assert_eq!([waiting.response().status, robots[0].response().status], [200; 2]);
}

#[test]
fn streams_and_slow_uploads_hold_no_places() {
    let setup = Setup::new("").site(ALWAYS_ON);
    let gate = setup.start();
    let start = |request: &str| {
        let mut client = Client::connect(gate.proxy);
        client.send(format!("{request}\r\nHost: example.org\r\nUser-Agent: curl/8.5.0\r\n\r\n"));
        client
    };
    let streams: Vec<_> = (0..40).map(|_| start("GET /events HTTP/1.1")).collect();
    let uploads: Vec<_> = (0..40).map(|_| start("POST /upload HTTP/1.1\r\nContent-Length: 1")).collect();
    eventually("all have come through", || {
        setup.origin.times_asked("/events") == 40 && gate.metric("crowd_requests_total", &[]) == 80.0
    });
    assert_eq!(gate.status(FIREFOX, "/"), 200);
    assert!(streams.into_iter().all(|mut stream| stream.head().status == 200));
    assert!(uploads.into_iter().all(|mut upload| upload.send("a").response().status == 200));
}

#[test]
fn signing_in_makes_a_regular_at_any_address_and_signing_out_or_a_made_up_cookie_does_not() {
    let (setup, mut gate) = started(&format!("exempt.cookies = 'session'\n{ALWAYS_ON}"));
    setup.origin.serve("/login", 303, &format!("Set-Cookie: {SESSION}; Path=/\r\nSet-Cookie: theme=dark\r\n"), "");
    setup.origin.serve("/logout", 303, "Set-Cookie: session=deleted; Expires=Thu, 01-Jan-1970 00:00:01 GMT\r\n", "");
    assert_eq!(open(&gate, "/logout", "").headers.all("set-cookie").len(), 1);
    open(&gate, "/private", &format!("Cookie: {SESSION}\r\n"));
    assert_eq!(passed_as(&gate, "regular"), 0.0);

    let signed_in = open(&gate, "/login", &visitor(1));
    let [_, "theme=dark", pass] = signed_in.headers.all("set-cookie")[..] else { panic!("{signed_in:?}") };
    assert_eq!(signed_in.header("cache-control"), Some("private"));
    open(&gate, "/private", &format!("{}Cookie: {SESSION}\r\n", visitor(2)));
    assert_eq!(passed_as(&gate, "regular"), 1.0);

    gate.process.stop();
    let gate = setup.start();
    open(&gate, "/private", &format!("{}Cookie: {}\r\n", visitor(3), pass.split(';').next().unwrap()));
    assert_eq!(passed_as(&gate, "regular"), 1.0, "the pass outlasts a restart");
}

#[test]
fn a_crowd_starts_the_guard_and_a_reload_keeps_it_on_until_it_is_switched_off() {
    let setup = Setup::new("").site("#follow");
    setup.origin.serve("/robots.txt", 200, "", RULES);
    let gate = setup.start();
    gate.wait_for_status(GPTBOT, "/private", 403);
    let mut git = Client::connect(gate.proxy);
    git.send(
        "GET /hold?/info/refs?service=git-upload-pack HTTP/1.1\r\nHost: example.org\r\nUser-Agent: git/2.47\r\n\r\n",
    );
    let cut_off = start_a_crowd(&gate)[0].response();
    assert_eq!((cut_off.status, cut_off.header("refresh")), (503, Some("1")), "the origin may drop its work");
    setup.origin.release();
    assert_eq!(git.response().status, 200, "git cannot ask again");
    gate.process.wait_for_log("site example: the guard against crowds is on");
    let crowd = &gate.report("")["sites"][0]["crowd"];
    assert!(crowd["guard"] == true && crowd["since"].is_string() && crowd["places"].as_u64() >= Some(2), "{crowd}");
    assert!(gate.admin("/").text().contains("The guard against crowds has been on since"));

    setup.origin.serve("/robots.txt", 503, "", "");
    assert_eq!(gate.get(GOOGLEBOT, "/robots.txt").text(), RULES, "search engines need not wait for the origin");

    setup.write_site("example", "#follow\nexempt.addresses = ['127.0.0.1']");
    gate.wait_for_status(GPTBOT, "/private", 200);
    assert_eq!(gate.metric("crowd_guard", &[]), 1.0);
    setup.write_site("example", "#follow\ncrowd.guard = 'off'");
    gate.wait_for_metric("crowd_guard", &[], 0.0);
    assert_eq!([(); 9].map(|()| open(&gate, "/private", &visitor(1)).status), [200; 9]);
}

#[test]
fn observe_mode_says_when_the_guard_would_start_and_touches_nobody() {
    let (_setup, gate) = started("mode = 'observe'");
    let _crowd = start_a_crowd(&gate);
    gate.process.wait_for_log("the guard against crowds would start now");
    assert!(gate.admin("/").text().contains("The guard against crowds would have started at"));
    assert_eq!([(); 20].map(|()| open(&gate, "/private", &visitor(1)).status), [200; 20]);
    assert!(gate.metric("requests_total", &[("outcome", "crowd"), ("applied", "false")]) > 0.0);
}

#[test]
fn through_forward_auth_only_the_allowance_and_the_button_apply_and_check_says_so() {
    let setup =
        Setup::new(RULES).main("", "[[listen]]\naddress = '127.0.0.1:0'\nmode = 'forward-auth'").site(ALWAYS_ON);
    assert!(setup.command(&["check"]).success().contains("only applies `disallowed_rate` and the button"));
    let gate = setup.start();
    let ask = |method: &str, uri: &str, extra: &str| {
        let question = format!("X-Forwarded-Method: {method}\r\nX-Forwarded-Uri: {uri}\r\n{extra}{NAVIGATION}");
        get(gate.listeners[1], FIREFOX, "/", &question)
    };
    assert_eq!([1, 2].map(|number| ask("GET", "/private", &visitor(number)).status), [200; 2]);
    let page = CheckPage::of(&ask("GET", "/private", &visitor(3)));
    let pressed = ask("POST", &page.button, &visitor(3));
    assert_eq!(pressed.headers.all("set-cookie").len(), 1, "a front end hides only the pass from the origin");
    assert_eq!(ask("GET", "/private", &cookie_of(&pressed)).status, 200);
}

#[test]
fn the_page_is_in_the_visitors_language() {
    let (_setup, gate) = started(ALWAYS_ON);
    spend_the_allowance(&gate);
    for (languages, start, button) in [
        ("de-AT,de;q=0.9,en;q=0.8", "<html lang=\"de\">", "Weiter"),
        ("fi, en;q=0.3, ZH-tw;q=0.7", "<html lang=\"zh\">", "继续"),
        ("ar", "<html lang=\"ar\" dir=\"rtl\">", "متابعة"),
        ("fr;q=0, \"><script>", "<html lang=\"en\">", "Continue"),
    ] {
        let page =
            get(gate.proxy, FIREFOX, "/private", &format!("Accept: text/html\r\nAccept-Language: {languages}\r\n"))
                .text();
        assert!(page.contains(start) && page.contains(&format!(">{button}</button>")), "{languages}: {page}");
    }
}
