//! Real browsers get through the browser check and the guard's button, and real HTTP libraries with a browser's name do not.

mod site;
mod visits;

use site::{HTML, Site};

use crate::programs::shell;
use crate::support::*;
use crate::webdriver::{Browser, Engine, Settings};

const ALWAYS: &str = "browser_check.when = 'always'";

fn gets_through(engine: Engine) {
    let site = Site::start(ALWAYS);
    let Some(browser) = Browser::start(&site.setup, engine, Settings::Default) else { return };
    for url in &site.urls {
        visits::follows_a_link_goes_back_posts_and_moves(&site, &browser, url);
        visits::keeps_a_fragment_and_opens_five_tabs(&site, &browser, url);
        visits::comes_from_another_site_without_a_press_and_without_strict_cookies(&site, &browser, url);
        visits::follows_a_link_to_the_same_page_after_the_pass_has_run_out(&site, &browser, url);
        visits::downloads_and_stays_on_the_page(&site, &browser, url);
        visits::shows_a_page_whose_fetches_and_frames_are_disallowed(&site, &browser, url);
    }
    if engine == Engine::Chromium {
        visits::prerenders_a_page_whose_assets_are_disallowed(&site, &browser, &site.urls[1]);
    }
    visits::gets_a_pass_through_a_service_worker(&site, &browser, &site.urls[0].replace("example.org", "localhost"));
    site.assert_the_origin_saw_nothing_of_the_check();

    // Its pages and their icons have all had the headers of a browser at its default settings.
    assert_eq!(site.gate.report("")["sites"][0]["browser_estimate"]["contradictory_pages"], 0);
}

fn gets_through_without_scripts_or_cookies(engine: Engine) {
    let site = Site::start(ALWAYS);
    let Some(browser) = Browser::start(&site.setup, engine, Settings::NoScripts) else { return };
    for url in &site.urls {
        visits::follows_a_link_goes_back_posts_and_moves(&site, &browser, url);
        visits::comes_from_another_site_without_a_press_and_without_strict_cookies(&site, &browser, url);
    }
    drop(browser);

    let Some(browser) = Browser::start(&site.setup, engine, Settings::NoCookies) else { return };
    site.urls.iter().for_each(|url| visits::presses_once_without_cookies(&site, &browser, url));
    site.assert_the_origin_saw_nothing_of_the_check();
}

fn gets_past_the_guard(engine: Engine) {
    let site = Site::start("crowd = { guard = 'on', disallowed_rate = '1/1d' }");
    assert_eq!(site.gate.status(FIREFOX, "/private"), 200);
    let Some(browser) = Browser::start(&site.setup, engine, Settings::Default) else { return };
    site.urls.iter().for_each(|url| visits::presses_once_under_the_guard(&site, &browser, url));
    site.assert_the_origin_saw_nothing_of_the_check();
}

#[test]
fn chromium_gets_through() {
    gets_through(Engine::Chromium);
}

#[test]
fn firefox_gets_through() {
    gets_through(Engine::Firefox);
}

#[test]
fn chromium_gets_through_without_scripts_or_cookies() {
    gets_through_without_scripts_or_cookies(Engine::Chromium);
}

#[test]
fn firefox_gets_through_without_scripts_or_cookies() {
    gets_through_without_scripts_or_cookies(Engine::Firefox);
}

#[test]
fn chromium_gets_past_the_guard() {
    gets_past_the_guard(Engine::Chromium);
}

#[test]
fn firefox_gets_past_the_guard() {
    gets_past_the_guard(Engine::Firefox);
}

#[test]
fn http_libraries_with_a_browsers_name_get_no_disallowed_page() {
    let setup = Setup::new("User-agent: *\nDisallow: /private").site("hosts = '*'\nbrowser_check.when = 'always'");
    setup.origin.serve("/", 200, HTML, "<a href='/private/linked'>link</a>");
    let spider = "import scrapy
class Pages(scrapy.Spider):
    name = 'pages'
    def __init__(self, url):
        self.start_urls = [url]
    def parse(self, response):
        yield response.follow('/private/linked')
";
    setup.write("spider.py", spider);
    let gate = setup.start();
    let (url, name) = (format!("http://{}", gate.proxy), FIREFOX);
    let python = repository().join("target/tools/python/bin/python");
    let python = |code: &str| {
        format!("{} -c \"url, headers = '{url}/private', {{'User-Agent': '{name}'}}; {code}\"", python.display())
    };
    for command in [
        format!("curl -sL -b jar -c jar -A '{name}' {url}/private"),
        format!("wget -q -r -p -e robots=off -U '{name}' {url}/ {url}/private || true"),
        python("import requests; requests.Session().get(url, headers=headers)"),
        python("import httpx; httpx.Client(follow_redirects=True).get(url, headers=headers)"),
        python("import curl_cffi; curl_cffi.Session(impersonate='chrome').get(url)"),
        format!("scrapy runspider spider.py -a url={url}/ -s TELNETCONSOLE_ENABLED=0 -s 'USER_AGENT={name}'"),
    ] {
        let given = gate.metric("browser_checks_total", &[("result", "given")]);
        shell(&setup, &command).success();
        assert!(gate.metric("browser_checks_total", &[("result", "given")]) > given, "{command}");
        assert!(setup.origin.seen().iter().all(|seen| !seen.path().starts_with("/private")), "{command}");
    }
}
