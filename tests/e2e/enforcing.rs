use serde_json::json;

use crate::support::*;

fn all_three() -> Setup {
    let closed = closed_hours();
    Setup::new(&format!(
        "User-agent: *\nDisallow: /private # staff only\n\nUser-agent: GPTBot\nRequest-rate: 1/1h\n\nUser-agent: CCBot\nVisit-time: {closed}\n"
    ))
}

#[test]
fn each_refusal_says_why_keeps_the_connection_and_spares_the_origin() {
    let setup = all_three();
    let gate = setup.start();
    let mut client = Client::connect(gate.proxy);
    assert_eq!(client.get(GPTBOT, "/first", "").status, 200);
    for (user_agent, path, status, reason, quote) in [
        (GOOGLEBOT, "/private/a", 403, "disallow", "(line 2: Disallow: /private)"),
        (GPTBOT, "/second", 429, "rate", "(line 5: Request-rate: 1/1h)"),
        ("CCBot/2.0", "/third", 503, "visit-time", "(line 8: Visit-time: "),
    ] {
        let refusal = client.get(user_agent, path, "");
        assert_eq!((refusal.status, refusal.header("robotgate-reason")), (status, Some(reason)));
        assert_eq!(
            (refusal.header("cache-control"), refusal.header("content-type")),
            (Some("no-store"), Some("text/plain; charset=utf-8"))
        );
        assert!(refusal.text().contains(quote), "{}", refusal.text());
    }
    assert!((3500..=3600).contains(&client.get(GPTBOT, "/", "").retry_after()));
    assert!((4 * 3600..=6 * 3600).contains(&client.get("CCBot/2.0", "/", "").retry_after()));
    assert_eq!(client.get(FIREFOX, "/private", "").text(), "origin got 0 bytes\n");
    assert_eq!(setup.origin.seen().iter().map(Seen::path).collect::<Vec<_>>(), ["/first", "/private"]);
}

#[test]
fn a_refused_head_has_no_body_and_a_refused_post_keeps_its_connection() {
    let setup = all_three();
    let gate = setup.start();
    let mut client = Client::connect(gate.proxy);
    let head = client.send("HEAD /private HTTP/1.1\r\nHost: example.org\r\nUser-Agent: Googlebot\r\n\r\n").head();
    assert_eq!((head.status, head.header("content-length") == Some("0")), (403, false));
    let post = "POST /private HTTP/1.1\r\nHost: example.org\r\nUser-Agent: Googlebot\r\nContent-Length: ";
    assert_eq!(client.send(format!("{post}5\r\n\r\nhello")).response().status, 403);
    let large = client.send(format!("{post}3000000\r\n\r\n{}", "x".repeat(3_000_000))).response();
    assert_eq!((large.status, large.header("connection")), (403, Some("close")));
    assert_eq!(setup.origin.count(), 0);
}

#[test]
fn no_spelling_of_a_path_gets_by_and_the_origin_gets_it_as_sent() {
    let setup = all_three();
    let gate = setup.start();
    for path in [
        "//private",
        "/a/../private",
        "/%70rivate",
        "/a/..%2fprivate",
        "/robots.txt/../private",
        "http://example.org/private",
    ] {
        assert_eq!(gate.status(GOOGLEBOT, path), 403, "{path}");
    }
    for (sent, forwarded) in [("/a/./%62//c?d=%2F", "/a/./%62//c?d=%2F"), ("http://example.org?q", "/?q")] {
        assert_eq!((gate.status(GOOGLEBOT, sent), setup.origin.last().path()), (200, forwarded));
    }
}

#[test]
fn a_malformed_target_or_host_is_400_and_an_unknown_host_421() {
    let setup = all_three();
    let gate = setup.start();
    for (request, status) in [
        ("GET private/x HTTP/1.1\r\nHost: example.org", 400),
        ("GET ?q HTTP/1.1\r\nHost: example.org", 400),
        ("GET * HTTP/1.1\r\nHost: example.org", 400),
        ("GET / HTTP/1.1", 400),
        ("GET / HTTP/1.1\r\nHost: exa mple.org", 400),
        ("GET / HTTP/1.1\r\nHost: example.org:http", 400),
        ("GET / HTTP/1.1\r\nHost: example.org\r\nHost: other.org", 400),
        ("GET / HTTP/1.1\r\nHost: other.org", 421),
        ("GET / HTTP/1.0", 421),
        ("OPTIONS * HTTP/1.1\r\nHost: EXAMPLE.org.:8080", 200),
    ] {
        assert_eq!(
            Client::connect(gate.proxy).send(format!("{request}\r\n\r\n")).response().status,
            status,
            "{request}"
        );
    }
    assert_eq!(setup.origin.count(), 1);
}

#[test]
fn a_local_file_is_served_byte_for_byte() {
    let robots = "\u{feff}User-agent: *\r\nDisallow: /\r\n";
    let setup = Setup::new(robots);
    let gate = setup.start();
    for path in ["/robots.txt", "/robots.txt?v=2"] {
        assert_eq!(gate.get(GPTBOT, path).text(), robots);
    }
    assert_eq!(setup.origin.count(), 0);
}

#[test]
fn exemptions_pass_and_cost_nothing() {
    let exempt =
        "uncharged = ['*.css$']\n[exempt]\npaths = ['/no/hooks/']\naddresses = ['192.0.2.0/24']\nagents = ['OwnBot']";
    let setup = Setup::new("User-agent: *\nDisallow: /no\nDisallow: /.well-known\nCrawl-delay: 3600").site(exempt);
    let gate = setup.start();
    for path in ["/no/hooks/1", "/.well-known/acme-challenge/a-B_1", "/a.css", "/robots.txt"] {
        assert_eq!([gate.status(GPTBOT, path), gate.status(GPTBOT, path)], [200; 2], "{path}");
    }
    assert_eq!([gate.from("192.0.2.9", GPTBOT, "/no").status, gate.status("OwnBot/1", "/no")], [200; 2]);
    for path in ["/no/hooks/../x", "/no/a.css", "/.well-known/acme-challenge/a?b"] {
        assert_eq!(gate.status(GPTBOT, path), 403, "{path}");
    }
    assert_eq!([gate.status(GPTBOT, "/a"), gate.status(GPTBOT, "/b")], [200, 429]);
}

#[test]
fn observe_mode_counts_what_it_lets_pass() {
    let setup = all_three().site("mode = 'observe'");
    let gate = setup.start();
    assert_eq!(
        [(GOOGLEBOT, "/private"), (GPTBOT, "/"), (GPTBOT, "/"), ("CCBot", "/")]
            .map(|(who, path)| gate.status(who, path)),
        [200; 4]
    );
    assert_eq!(gate.metric("requests_total", &[("applied", "false")]), 3.0);
    assert_eq!(gate.metric("requests_total", &[("applied", "true")]), 1.0);
    gate.process.wait_for_log(r#""status":503,"reason":"visit-time","applied":false"#);
}

#[test]
fn sites_have_their_own_hosts_rules_and_budgets() {
    let setup =
        Setup::new("User-agent: *\nDisallow: /a\nCrawl-delay: 3600").site("hosts = ['example.org', '*.example.org']");
    setup.write("other.txt", "User-agent: *\nDisallow: /b\nCrawl-delay: 3600");
    setup.write_site("shop", "hosts = ['shop.example.org']\nrobots = '../other.txt'");
    setup.write_site("rest", "hosts = '*'\nrobots = '../other.txt'");
    let gate = setup.start();
    let hosts = ["example.org", "deep.www.example.org", "shop.example.org", "badexample.org"];
    assert_eq!(hosts.map(|host| gate.on(host, GPTBOT, "/a")), [403, 403, 200, 200]);
    assert_eq!(hosts.map(|host| gate.on(host, GPTBOT, "/c")), [200, 429, 429, 429]);
}

#[test]
fn flags_serve_one_site_without_a_file() {
    let setup = Setup::new("User-agent: *\nDisallow: /private");
    let flags = ["--listen", "127.0.0.1:0", "--admin", "127.0.0.1:0", "--wildcard", "all", "--threads", "1"];
    let mut command = std::process::Command::new(BINARY);
    let gate = setup.start_with(
        command.args(["run", "--upstream", &setup.origin.url(), "--robots", &setup.arg("robots.txt")]).args(flags),
    );
    assert_eq!([gate.status(FIREFOX, "/private"), gate.on("any.test", FIREFOX, "/")], [403, 200]);
    assert_eq!(Client::connect(gate.proxy).send("GET / HTTP/1.0\r\n\r\n").response().status, 200);
    assert_eq!(
        [gate.admin("/healthz").status, gate.admin("/readyz").status, gate.admin("/nothing").status],
        [200, 200, 404]
    );
}

#[test]
fn an_uncharged_path_that_turns_out_to_be_a_page_is_charged_afterwards() {
    let setup = Setup::new("User-agent: *\nCrawl-delay: 600").site("uncharged = ['*.js$']");
    setup.origin.serve("/blame/app.js", 200, "Content-Type: Text/HTML; charset=utf-8\r\n", "<p>");
    setup.origin.serve("/missing.js", 404, "Content-Type: text/html\r\n", "<p>");
    let gate = setup.start();
    let statuses = |who, paths: &[&str]| paths.iter().map(|path| gate.status(who, path)).collect::<Vec<_>>();
    assert_eq!(statuses("CCBot", &["/app.js", "/missing.js", "/", "/app.js", "/"]), [200, 404, 200, 200, 429]);
    assert_eq!(statuses(GPTBOT, &["/blame/app.js", "/", "/app.js", "/blame/app.js"]), [200, 429, 200, 200]);
    let overdrawn = gate.get(GPTBOT, "/blame/app.js");
    assert!(overdrawn.status == 429 && (500..=600).contains(&overdrawn.retry_after()), "{overdrawn:?}");
    assert_eq!(setup.origin.times_asked("/blame/app.js"), 2);
}

#[test]
fn with_nothing_set_assets_are_free_until_they_turn_out_to_be_pages() {
    let setup = Setup::new("User-agent: *\nCrawl-delay: 600");
    setup.origin.serve("/page.css", 200, "Content-Type: text/html\r\n", "<p>");
    setup.origin.serve("/items/1.css", 200, "Content-Type: application/json\r\n", "{}");
    let gate = setup.start();
    assert_eq!([(); 3].map(|()| gate.status("ClaudeBot", "/items/1.css")), [200, 200, 429]);
    assert_eq!(["/", "/a.css", "/a.js?v=2", "/b?.css"].map(|path| gate.status(GPTBOT, path)), [200, 200, 200, 429]);
    assert!((0..60).all(|number| gate.status(GPTBOT, &format!("/{number}.png")) == 200));
    assert_eq!([(); 3].map(|()| gate.status("CCBot", "/page.css")), [200, 200, 429]);
}

#[test]
fn missing_assets_cost_no_page_until_there_are_too_many() {
    let setup = Setup::new("User-agent: *\nCrawl-delay: 6000");
    setup.origin.serve("/missing.css", 404, "Content-Type: text/html\r\n", "<p>");
    setup.origin.serve("/moved.css", 302, "Location: /\r\n", "");
    let gate = setup.start();
    assert!((0..50).all(|_| gate.status(GPTBOT, "/missing.css") == 404));
    assert_eq!(["/", "/moved.css", "/moved.css"].map(|path| gate.status(GPTBOT, path)), [200, 302, 429]);
}

#[test]
fn a_draft_can_be_enforced_without_being_published() {
    let setup = Setup::new("User-agent: *\nDisallow: /draft").site("mode = 'observe'");
    setup.origin.serve("/robots.txt", 200, "", "# published");
    let gate = setup.start();
    gate.process.wait_for_log("set serve_robots = false if they are a draft");
    assert_eq!(setup.command(&["check", "--strict"]).code, Some(1));
    setup.write_site("example", "serve_robots = false\nbans.strikes = 1");
    gate.wait_for_status(GPTBOT, "/draft", 403);
    assert_eq!(gate.get(GPTBOT, "/robots.txt").text(), "# published");

    // Crawlers may hold the published file for a day more, so the draft's rules earn no ban yet.
    setup.write_site("example", "bans.strikes = 1");
    eventually("the draft is served", || gate.get(GPTBOT, "/robots.txt").text().contains("/draft"));
    assert_eq!(["/draft", "/"].map(|path| gate.from("192.0.2.1", GPTBOT, path).status), [403, 200]);
}

#[test]
fn a_method_a_header_or_a_cookie_lifts_the_rules_but_not_a_ban_and_not_for_a_known_crawler() {
    let site = "[exempt]\nmethods = ['post']\nheaders = ['Authorization']\ncookies = ['session', 'wp_*', '*UserID']\n\
                [[rates]]\nrate = '1/1h'\n[bans]\nstrikes = 100";
    let setup = Setup::new("User-agent: *\nDisallow: /").site(site);
    let gate = setup.start();
    for (lines, status) in [
        ("authorization: Bearer 1", 200),
        ("Cookie: a=\u{e9}; session=1", 200),
        ("Cookie: a=1\r\nCookie: wp_3f=1", 200),
        ("Cookie: wikiUserID=7", 200),
        ("Authorization:", 403),
        ("Cookie: session=", 403),
        ("Cookie: Session=1; my_session=1; a=session=1; session", 403),
        ("X-HTTP-Method-Override: POST", 403),
    ] {
        let statuses = ["OwnBot/1", GPTBOT].map(|who| get(gate.proxy, who, "/", &format!("{lines}\r\n")).status);
        assert_eq!(statuses, [status, 403], "{lines}");
    }
    let post = |who| {
        let head =
            format!("POST / HTTP/1.1\r\nHost: example.org\r\nUser-Agent: {who}\r\nX-Forwarded-For: 192.0.2.1\r\n\r\n");
        Client::connect(gate.proxy).send(head).response().status
    };
    assert_eq!(["OwnBot/1", "OwnBot/1", GPTBOT].map(post), [200, 200, 403]);
    setup.command(&["bans", "add", "192.0.2.1"]).success();
    assert_eq!(post("OwnBot/1"), 403);
}

#[test]
fn each_recipe_passes_a_strict_check_and_keeps_a_dear_page_from_crawlers_whatever_they_send() {
    for (name, dear_page) in [
        ("forge", "/owner/project/blame/branch/main/app.js"),
        ("wordpress", "/?s=word"),
        ("mediawiki", "/w/index.php?title=A&action=history"),
        ("api", "/v1/items"),
    ] {
        let setup = Setup::new("").with_recipe(name, &Origin::start().url());
        setup.command(&["check", "--strict"]).success();
        let (key, language) = (json!({ "Authorization": "x" }), json!({ "Accept-Language": "en" }));
        let clients = [(FIREFOX, &language), ("curl/8", &language), ("OwnBot/1", &key), ("AhrefsBot/7.0 git/2", &key)];
        let answers = setup
            .explain(clients.map(|(who, headers)| json!({ "user_agent": who, "url": dear_page, "headers": headers })));
        let reasons: Vec<_> = answers.iter().map(|answer| answer["reason"].as_str()).collect();
        let for_a_browser = (name == "wordpress").then_some("browser-check");
        assert_eq!(reasons, [for_a_browser, None, None, Some("disallow")], "{name}");
    }
}

#[test]
fn each_recipe_allows_its_sign_in_page() {
    for (name, page) in [
        ("forge", "/user/login?redirect_to=%2fowner%2fproject"),
        ("wordpress", "/wp-login.php?redirect_to=%2Fwp-admin%2F"),
        ("mediawiki", "/w/index.php?title=Special:UserLogin&returnto=Main+Page"),
        ("mediawiki", "/index.php?title=Special%3AUserLogin&returnto=Main+Page"),
        ("mediawiki", "/wiki/Special:UserLogin"),
    ] {
        let setup = Setup::new("").with_recipe(name, &Origin::start().url());
        assert!(setup.explain([json!({ "user_agent": "MJ12bot", "url": page })])[0]["reason"].is_null(), "{page}");
    }
}

#[test]
fn a_key_frees_an_sdk_or_a_framework_and_no_operators_crawler() {
    let setup = Setup::new("").with_recipe("api", &Origin::start().url());
    let clients = ["OpenAI/Go 1.0.0", "cohere-ai/7.1", "Scrapy/2.11 (+https://scrapy.org)", "cohere-ai", GPTBOT];
    let answers = setup
        .explain(clients.map(|who| json!({ "user_agent": who, "url": "/v1/a", "headers": { "Authorization": "x" } })));
    let refused: Vec<_> = answers.iter().map(|answer| answer["reason"] == "disallow").collect();
    assert_eq!(refused, [false, false, false, true, true]);
}

#[test]
fn the_forge_recipe_allows_avatars_in_any_size() {
    let setup = Setup::new("").with_recipe("forge", &Origin::start().url());
    let paths = ["/avatar/a?size=28", "/repo-avatars/a?size=28", "/user/avatar/ann/28", "/user/settings"];
    let answers = setup.explain(paths.map(|path| json!({ "user_agent": "MJ12bot", "url": path })));
    let refused: Vec<_> = answers.iter().map(|answer| answer["reason"] == "disallow").collect();
    assert_eq!(refused, [false, false, false, true]);
}

#[test]
fn the_mediawiki_recipe_fits_short_urls_and_those_of_a_new_wiki() {
    let setup = Setup::new("").with_recipe("mediawiki", &Origin::start().url());
    let paths = [
        ("/wiki/Main_Page", true),
        ("/index.php/Main_Page", true),
        ("/index.php?title=Main_Page", true),
        ("/mediawiki/index.php/Main_Page", true),
        ("/load.php?modules=site.styles", true),
        ("/w/load.php?modules=site.styles", true),
        ("/api.php?action=login", true),
        ("/wiki/Special:Random", false),
        ("/wiki/Main_Page?action=history", false),
        ("/w/index.php?title=Main_Page", true),
        ("/w/index.php?title=SPECIAL:Search", false),
        ("/wiki/special:Search", false),
        ("/index.php?title=special:RecentChanges", false),
        ("/index.php?title=Main_Page&action=history", false),
        ("/index.php?oldid=6", false),
        ("/index.php?title=Special%3ARecentChanges", false),
        ("/index.php/Special:RecentChanges", false),
        ("/index.php/Main_Page?diff=7", false),
        ("/?title=Main_Page&action=edit", false),
        ("/mediawiki/index.php?title=Main_Page&action=history", false),
    ];
    let answers = setup.explain(paths.map(|(path, _)| json!({ "user_agent": "MJ12bot", "url": path })));
    for ((path, is_allowed), answer) in paths.iter().zip(answers) {
        assert_eq!(answer["reason"] != "disallow", *is_allowed, "{path}");
    }
}
