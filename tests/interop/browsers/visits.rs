//! What a visitor does in a browser, and what must come of it. Each takes the site's URL, over HTTP or HTTPS.

use serde_json::json;

use super::site::{ARRIVED, HTML, Site};
use crate::support::*;
use crate::webdriver::Browser;

fn run(browser: &Browser, script: &str) -> serde_json::Value {
    browser.post("/execute/sync", json!({"script": script, "args": []}))
}

fn go_back_to_the_start(browser: &Browser) {
    browser.post("/back", json!({}));
    browser.wait_for_text("<p>Start");
}

pub fn follows_a_link_goes_back_posts_and_moves(site: &Site, browser: &Browser, url: &str) {
    site.start_afresh(browser, url);
    browser.click("button");
    browser.wait_for_text(ARRIVED);
    assert!(site.setup.origin.seen().iter().any(|seen| seen.line.starts_with("POST /private/form")));

    site.start_afresh(browser, url);
    let given = site.checks_given();
    browser.click("a");
    browser.wait_for_text(ARRIVED);
    assert_eq!((browser.url(), site.checks_given()), (format!("{url}/private/linked"), given + 1.0));
    assert_eq!(site.last("/private/linked").headers.get("referer"), Some(&*format!("{url}/start")));
    go_back_to_the_start(browser);

    let address = site.change_address();
    browser.open(&format!("{url}/private/moved"));
    browser.wait_for_text(ARRIVED);
    let moved = site.last("/private/moved");
    assert_eq!((moved.headers.get("x-forwarded-for"), site.checks_given()), (Some(&*address), given + 1.0));
}

pub fn keeps_a_fragment_and_opens_five_tabs(site: &Site, browser: &Browser, url: &str) {
    site.start_afresh(browser, url);
    browser.open(&format!("{url}/private/long#part"));
    browser.wait_for_text(ARRIVED);
    assert_eq!(browser.url(), format!("{url}/private/long#part"));

    // From another site, and each tab's page sets a cookie while the others are still being checked.
    site.start_afresh(browser, url);
    site.open_another_site(browser, url);
    let first = browser.call("GET", "/window", None);
    for tab in 0..5 {
        site.setup.origin.serve(
            &format!("/private/tab{tab}"),
            200,
            &format!("Set-Cookie: tab{tab}=1; Path=/\r\n"),
            ARRIVED,
        );
    }
    run(browser, &format!("for (let tab = 0; tab < 5; tab++) open('{url}/private/tab' + tab)"));
    let tabs = || browser.call("GET", "/window/handles", None).as_array().unwrap().clone();
    eventually("five tabs are open", || tabs().len() == 6);
    for tab in tabs().into_iter().filter(|tab| *tab != first) {
        browser.post("/window", json!({"handle": tab}));
        browser.wait_for_text(ARRIVED);
        browser.call("DELETE", "/window", None);
    }
    browser.post("/window", json!({"handle": first}));
}

pub fn comes_from_another_site_without_a_press_and_without_strict_cookies(site: &Site, browser: &Browser, url: &str) {
    for (path, link) in [("/", "a"), ("/private", "a"), ("/private", "#secret")] {
        site.start_afresh(browser, url);
        let log_in = |age| {
            let cookie = format!("Set-Cookie: strict=1; Path={path}; Max-Age={age}; SameSite=Strict\r\n");
            site.setup.origin.serve(
                "/login",
                200,
                &format!("{HTML}{cookie}Set-Cookie: lax=1; SameSite=Lax\r\n"),
                "Signed",
            );
            browser.open(&format!("{url}/login"));
        };
        log_in(600);
        let (other_site, given) = (site.open_another_site(browser, url), site.checks_given());
        browser.click(link);
        browser.wait_for_text(ARRIVED);
        let headers = site.last("/private/linked").headers;
        assert_eq!((headers.get("cookie"), site.checks_given()), (Some("lax=1"), given + 1.0), "{path} by {link}");
        assert_eq!(headers.get("referer"), (link == "a").then_some(&*format!("{other_site}/")));
        assert_eq!(headers.get("sec-fetch-site"), url.starts_with("https").then_some("cross-site"));
        go_back_to_the_start(browser);
        log_in(0);
    }
}

pub fn follows_a_link_to_the_same_page_after_the_pass_has_run_out(site: &Site, browser: &Browser, url: &str) {
    site.setup.origin.serve("/private/self", 200, HTML, "<a href=/private/self>Here</a>");
    site.start_afresh(browser, url);
    browser.open(&format!("{url}/private/self"));
    browser.wait_for_text("Here");
    browser.call("DELETE", "/cookie", None);
    site.setup.origin.serve("/private/self", 200, HTML, "Again");
    browser.click("a");
    browser.wait_for_text("Again");
}

pub fn downloads_and_stays_on_the_page(site: &Site, browser: &Browser, url: &str) {
    let scheme = url.split(':').next().unwrap();
    let is_saved = |name: &str| {
        let name = format!("downloads/{scheme}-{name}");
        eventually(&format!("{name} is saved"), || site.setup.read(&name) == "the file");
    };
    site.setup.origin.serve("/private/notes.txt", 200, "Content-Type: text/plain\r\n", "the file");
    site.start_afresh(browser, url);
    browser.click("#saved");
    is_saved("notes.txt");

    for (name, is_from_elsewhere) in [("near.txt", false), ("far.txt", true)] {
        let headers =
            format!("Content-Disposition: attachment; filename={scheme}-{name}\r\nCache-Control: no-store\r\n");
        site.setup.origin.serve("/private/backup", 200, &headers, "the file");
        site.start_afresh(browser, url);
        if is_from_elsewhere {
            site.open_another_site(browser, url);
        }
        let given = site.checks_given();
        browser.click("#backup");
        is_saved(name);
        assert_eq!(site.checks_given(), given + 1.0);
        browser.wait_for_text("<p>Start");
    }
}

pub fn shows_a_page_whose_fetches_and_frames_are_disallowed(site: &Site, browser: &Browser, url: &str) {
    let page = "<meta name=referrer content=no-referrer><script>
        Promise.all(['*/*', 'text/html'].map(Accept => fetch('/private/data', {headers: {Accept}}).then(answer => answer.text())))
            .then(texts => {
                document.body.append(texts.every(text => text.startsWith('origin')) ? 'Fet' + 'ched' : 'Refused');
                document.body.appendChild(document.createElement('iframe')).src = '/private/frame';
            })</script><body>";
    site.setup.origin.serve("/app", 200, HTML, page);
    site.start_afresh(browser, url);
    browser.open(&format!("{url}/app"));
    browser.wait_for_text("Fetched");
    eventually("the frame shows its page", || {
        run(browser, "return frames[0].document.body.innerText").as_str().is_some_and(|text| text.contains(ARRIVED))
    });
}

/// `url` must be one at which browsers allow a service worker.
pub fn gets_a_pass_through_a_service_worker(site: &Site, browser: &Browser, url: &str) {
    let has_pass = || browser.call("GET", "/cookie", None).to_string().contains("\"robotgate\"");
    let worker = "onactivate = event => event.waitUntil(clients.claim()); onfetch = event => event.respondWith(fetch(event.request))";
    site.setup.origin.serve(
        "/worker.js",
        200,
        "Content-Type: text/javascript\r\nCache-Control: max-age=600\r\n",
        worker,
    );
    site.start_afresh(browser, url);
    run(browser, "navigator.serviceWorker.register('/worker.js')");
    eventually("the worker has the page", || run(browser, "return !!navigator.serviceWorker.controller") == true);
    assert!(has_pass(), "one that serves all pages from its cache has no other chance");

    browser.call("DELETE", "/cookie", None);
    browser.click("a");
    browser.wait_for_text(ARRIVED);
    assert!(has_pass());
}

pub fn prerenders_a_page_whose_assets_are_disallowed(site: &Site, browser: &Browser, url: &str) {
    let rules = r#"<script type=speculationrules>{"prerender": [{"urls": ["/ahead"]}]}</script>"#;
    site.setup.origin.serve("/before", 200, HTML, rules);
    site.setup.origin.serve("/ahead", 200, HTML, "<link rel=stylesheet href=/private/ahead.css>");
    site.start_afresh(browser, url);
    browser.open(&format!("{url}/before"));
    eventually("the asset is fetched", || site.setup.origin.times_asked("/private/ahead.css") > 0);
    assert_eq!(site.last("/private/ahead.css").headers.get("sec-purpose"), Some("prefetch;prerender"));
}

pub fn presses_once_without_cookies(site: &Site, browser: &Browser, url: &str) {
    site.change_address();
    site.start_afresh(browser, url);
    browser.click("a");
    browser.wait_for_button();
    browser.click("button");
    browser.wait_for_text(ARRIVED);
    assert_eq!(browser.url(), format!("{url}/private/linked"));
    go_back_to_the_start(browser);
    browser.open(&format!("{url}/private/further"));
    browser.wait_for_text(ARRIVED);
}

/// For a site whose guard is on, and whose allowance is spent.
pub fn presses_once_under_the_guard(site: &Site, browser: &Browser, url: &str) {
    site.start_afresh(browser, url);
    site.setup.origin.serve("/login", 200, &format!("{HTML}Set-Cookie: strict=1; SameSite=Strict\r\n"), "Signed");
    browser.open(&format!("{url}/login"));
    let other_site = site.open_another_site(browser, url);
    // No regular has this address.
    site.change_address();
    browser.click("a");
    browser.wait_for_button();
    browser.click("button");
    browser.wait_for_text(ARRIVED);
    let headers = site.last("/private/linked").headers;
    assert_eq!((headers.get("cookie"), headers.get("referer")), (None, Some(&*format!("{other_site}/"))));
    assert_eq!(browser.url(), format!("{url}/private/linked"));
    go_back_to_the_start(browser);
    browser.open(&format!("{url}/private/further"));
    browser.wait_for_text(ARRIVED);
}
