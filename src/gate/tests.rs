use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};

use super::arrival::Via;
use super::sequence::Gate;
use crate::config::{Config, Document, SiteConfig};
use crate::message::Request;
use crate::reload::{Loader, Purpose, Setup};
use crate::runtime::background_runtime;
use crate::site::Snapshot;
use crate::time::Time;

const START: &str = "2026-01-05T00:00:00Z";
pub(super) const GOOGLEBOT: &str = "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)";
pub(super) const FIREFOX: &str = "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0";

/// A status with its Retry-After, or `None` for a pass.
pub(super) type Outcome = Option<(u16, Option<u64>)>;

pub(super) const FORBIDDEN: Outcome = Some((403, None));

pub(super) fn too_fast(seconds: u64) -> Outcome {
    Some((429, Some(seconds)))
}

pub(super) fn closed(seconds: u64) -> Outcome {
    Some((503, Some(seconds)))
}

pub(super) fn snapshot(robots: &str, settings: &str) -> Snapshot {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("robots.txt"), robots).unwrap();
    let (path, text) = (folder.path().join("site.toml"), format!("hosts = '*'\nrobots = 'robots.txt'\n{settings}"));
    let site = SiteConfig::parse(&Document::new(&path, text.as_bytes()).unwrap()).unwrap();
    let mut config = Config::default();
    config.limits.budgets = 640.try_into().unwrap();
    let runtime = background_runtime().unwrap();
    Loader::new(Setup::Flags(Box::new((config, site))), Purpose::Explain, runtime.handle().clone())
        .unwrap()
        .load_first(Default::default())
}

fn gate(robots: &str) -> Gate {
    Gate::new(snapshot(robots, ""), None)
}

pub(super) fn after(seconds: f64) -> Time {
    START.parse::<Timestamp>().unwrap().checked_add(SignedDuration::from_secs_f64(seconds)).unwrap().into()
}

impl Gate {
    pub(super) fn ask(&self, time: Time, user_agent: &str, path: &str, address: Option<&str>) -> Outcome {
        let snapshot = self.current.load();
        let request =
            Request::new(time, user_agent.as_bytes(), path.as_bytes(), address.map(|address| address.parse().unwrap()));
        let refusal = self.decide(&snapshot, Via::RulesOnly, &request).decided().unwrap().decision.verdict.refusal();
        refusal.map(|refusal| (refusal.reason.status(), refusal.retry_after))
    }

    fn at(&self, seconds: f64) -> Outcome {
        self.ask(after(seconds), "GPTBot/1.2", "/", None)
    }

    pub(super) fn from(&self, address: &str, user_agent: &str) -> Outcome {
        self.ask(after(0.0), user_agent, "/", Some(address))
    }

    pub(super) fn path(&self, user_agent: &str, path: &str) -> Outcome {
        self.ask(after(0.0), user_agent, path, None)
    }
}

#[test]
fn a_name_binds_any_class_and_the_star_only_robots() {
    let gate = gate("User-agent: *\nDisallow: /all\nUser-agent: Wget\nUser-agent: Miniflux\nDisallow: /named");
    let outcomes = |path| {
        [GOOGLEBOT, "NewBot/1", "Wget/1.21", "Miniflux/2", "git/2", "", FIREFOX]
            .map(|who| gate.path(who, path).is_some())
    };
    assert_eq!(outcomes("/all"), [true, true, false, false, false, false, false]);
    assert_eq!(outcomes("/named"), [false, false, true, true, false, false, false]);
}

#[test]
fn a_crawler_falls_back_in_its_operators_order_and_usage_names_bind_nobody() {
    let gate = gate(
        "User-agent: Googlebot\nDisallow: /g\nUser-agent: Yandex\nDisallow: /y\nUser-agent: Googlebot-News\nUser-agent: Mozilla\nDisallow: /",
    );
    assert_eq!(
        ["Googlebot-Image/1.0", "Applebot/0.1", "GoogleOther"].map(|who| gate.path(who, "/g")),
        [FORBIDDEN, FORBIDDEN, None]
    );
    assert_eq!(gate.path("Mozilla/5.0 (compatible; YandexBot/3.0)", "/y"), FORBIDDEN);
    assert_eq!(
        ["Googlebot-News", GOOGLEBOT, "Mozilla/5.0 (compatible; NewBot)"].map(|who| gate.path(who, "/")),
        [None; 3]
    );
}

#[test]
fn googles_own_readings_hold_for_its_crawlers_alone() {
    let index = gate("User-agent: *\nAllow: /index.html\nAllow: /*/docs/index.htm$\nDisallow: /");
    assert_eq!(["/", "/a/docs/", "/a"].map(|path| index.path(GOOGLEBOT, path)), [None, None, FORBIDDEN]);
    assert_eq!(["GoogleOther", "Applebot", "GPTBot"].map(|who| index.path(who, "/")), [None, FORBIDDEN, FORBIDDEN]);

    let names = gate(
        "User-agent: *\nDisallow: /\nUser-agent: Googlebot Smartphone\nUser-agent: bingbot Mobile\nDisallow: /a\nUser-agent: Googlebot\nDisallow: /b",
    );
    assert_eq!(["/", "/a", "/b"].map(|path| names.path("Googlebot-Image/1.0", path)), [None, FORBIDDEN, FORBIDDEN]);
    assert_eq!([names.path("Applebot", "/a"), names.path("bingbot", "/")], [None, FORBIDDEN]);
}

#[test]
fn a_query_lifts_neither_a_rule_nor_a_rate() {
    let settings = "uncharged = ['*.js$', '*.js?']\nexempt.paths = ['*.css$', '/no?format=rss']";
    let gate = Gate::new(snapshot("User-agent: *\nDisallow: /no\nCrawl-delay: 10", settings), None);
    let outcomes = ["/a", "/a.js?v=1", "/b?.js", "/b?x=.js?", "/no/a.css", "/no?.css", "/no?format=rss"];
    assert_eq!(
        outcomes.map(|path| gate.path("GPTBot", path)),
        [None, None, too_fast(10), too_fast(10), None, FORBIDDEN, None]
    );
}

#[test]
fn only_a_rule_that_every_parser_reads_alike_earns_a_ban() {
    let late_rule = format!("User-agent: *\n{}Disallow: /no", "# comment\n".repeat(52_000));
    for (robots, settings, who, banned) in [
        ("User-agent: *\nDisallow: /no", "", "GPTBot", true),
        ("\u{feff}user-agent : gptbot # ours\r\ndisallow:/no", "", "GPTBot/1.2", true),
        ("User-agent: *\nDisallow: no", "", "GPTBot", false),
        ("User-agent: *\nDisalow: /no", "", "GPTBot", false),
        ("User-agent: *\nDisallow /no", "", "GPTBot", false),
        ("User-agent: *\nDisallow:\u{a0}/no", "", "GPTBot", false),
        ("Useragent: *\nDisallow: /no", "", "GPTBot", false),
        ("User-agent: GPTBot*\nDisallow: /no", "", "GPTBot", false),
        ("User-agent: GPTBot/1.2\nDisallow: /no", "", "GPTBot/1.2", false),
        (&late_rule, "", "GPTBot", false),
        ("User-agent: *\nDisallow: /NO", "case_insensitive = true", "GPTBot", false),
        ("User-agent: *\nDisallow: /no", "serve_robots = false", "GPTBot", false),
        // By the RFC, a timing line does not end the names, so the Allow is GPTBot's too.
        (
            "User-agent: GPTBot\nDisallow: /n\nUser-agent: GPTBot\nCrawl-delay: 1\nUser-agent: B\nAllow: /no",
            "",
            "GPTBot",
            false,
        ),
        ("User-agent: Somelib\nDisallow: /no", "", "QuokkaBot/1 Somelib/2", false),
    ] {
        let gate = Gate::new(snapshot(robots, &format!("{settings}\nbans.strikes = 1")), None);
        let shown = &robots[..robots.len().min(80)];
        assert_eq!(gate.ask(after(0.0), who, "/no", Some("192.0.2.1")), FORBIDDEN, "{shown}");
        assert_eq!(gate.from("192.0.2.1", FIREFOX).is_some(), banned, "{shown}");
    }
}

#[test]
fn a_burst_comes_at_once_and_then_one_per_interval() {
    let gate = gate("User-agent: *\nRequest-rate: 3/1m");
    assert_eq!(
        [0.0, 0.0, 0.0, 0.0, 20.0, 20.5].map(|time| gate.at(time)),
        [None, None, None, too_fast(20), None, too_fast(20)]
    );
}

#[test]
fn jitter_is_forgiven_and_owed() {
    let gate = gate("User-agent: *\nCrawl-delay: 10");
    assert_eq!([0.0, 9.4, 18.8, 20.0].map(|time| gate.at(time)), [None, None, too_fast(2), None]);
}

#[test]
fn every_limit_holds_and_no_refusal_spends() {
    let gate = gate("User-agent: *\nDisallow: /no\nRequest-rate: 1/5\nCrawl-delay: 30");
    assert_eq!(gate.path("GPTBot", "/no"), FORBIDDEN);
    assert_eq!([0.0, 10.0, 20.0, 30.0].map(|time| gate.at(time)), [None, too_fast(20), too_fast(10), None]);
}

#[test]
fn retry_after_looks_past_a_change_of_window() {
    let rules = "User-agent: *\nRequest-rate: 1/1h\nRequest-rate: 1/2m 0100-0459";
    let (loosening, tightening) = (gate(rules), gate(rules));
    assert_eq!([3000.0, 3001.0, 3600.0].map(|time| loosening.at(time)), [None, too_fast(599), None]);
    assert_eq!(
        [17_990.0, 17_991.0, 18_200.0, 21_590.0].map(|time| tightening.at(time)),
        [None, too_fast(3599), too_fast(3390), None]
    );
}

#[test]
fn a_new_limit_counts_the_wait_since_the_last_request() {
    let gate = gate("User-agent: *\nRequest-rate: 100/1d");
    assert!((0..100).all(|_| gate.at(0.0).is_none()));
    gate.current.store(Arc::new(snapshot("User-agent: *\nCrawl-delay: 10", "")));
    assert_eq!([4.0, 10.0].map(|time| gate.at(time)), [too_fast(6), None]);
    gate.current.store(Arc::new(snapshot("User-agent: *\nCrawl-delay: 100", "")));
    assert_eq!(gate.at(50.0), too_fast(60));
}

#[test]
fn stepping_the_wall_clock_touches_no_budget() {
    let gate = gate("User-agent: *\nCrawl-delay: 10");
    let stepped = |monotonic, wall| gate.ask(Time { wall: after(wall).wall, ..after(monotonic) }, "GPTBot", "/", None);
    assert_eq!([stepped(0.0, 0.0), stepped(1.0, 90_000.0), stepped(10.0, -90_000.0)], [None, too_fast(9), None]);
}

#[test]
fn a_budget_belongs_to_a_name_or_else_an_address() {
    let gate = Gate::new(snapshot("User-agent: *\nCrawl-delay: 10", "wildcard = 'all'"), None);
    for (address, who, passes) in [
        ("192.0.2.1", "GPTBot", true),
        ("192.0.2.2", "gptbot", false),
        ("192.0.2.1", "CCBot", true),
        ("192.0.2.1", "curl/8", true),
        ("192.0.2.2", "curl/8", true),
        ("192.0.2.2", FIREFOX, false),
        ("2001:db8::1", "NewBot", true),
        ("2001:db8::2", "NewerBot", false),
        ("2001:db8:0:1::1", "NEWBOT", false),
        ("2001:db8:0:1::1", "NewerBot", true),
    ] {
        assert_eq!(gate.from(address, who).is_none(), passes, "{who} from {address}");
    }
}

#[test]
fn a_flood_of_invented_names_is_capped_and_evicts_no_known_crawler() {
    let gate = gate("User-agent: *\nUser-agent: OursBot\nCrawl-delay: 10");
    assert_eq!([gate.at(0.0), gate.path("OursBot", "/")], [None; 2]);
    (0..5000)
        .for_each(|number| assert_eq!(gate.from(&format!("2001:db8:{number}::1"), &format!("A{number}Bot")), None));
    assert_eq!((gate.budgets.entries(), gate.budgets.evictions()), (642, 9360));
    assert_eq!([gate.at(0.0), gate.path("OursBot", "/")], [too_fast(10); 2]);
    gate.budgets.sweep(after(2.0 * 86_400.0).monotonic);
    assert_eq!(gate.budgets.entries(), 0);
}

#[test]
fn visit_time_includes_its_last_minute_and_yields_to_disallow() {
    let gate = gate("User-agent: *\nVisit-time: 0100-0500\nDisallow: /no");
    assert_eq!(
        [3539.5, 3600.0, 18_059.0, 18_060.0].map(|time| gate.at(time)),
        [closed(61), None, None, closed(71_940)]
    );
    assert_eq!([gate.path("GPTBot", "/no"), gate.path("GPTBot", "/robots.txt")], [FORBIDDEN, None]);
}

#[test]
fn visit_time_follows_the_sites_clock_through_its_changes() {
    let gate = Gate::new(snapshot("User-agent: *\nVisit-time: 0230-0400", "time_zone = 'Europe/Berlin'"), None);
    let at = |time: &str| gate.ask(time.parse::<Timestamp>().unwrap().into(), "GPTBot", "/", None);
    assert_eq!(at("2026-01-05T01:00:00Z"), closed(1800));
    // In spring the clocks go from 02:00 to 03:00, which is inside; in autumn from 03:00 back to 02:00.
    assert_eq!(at("2026-03-29T00:00:00Z"), closed(3600));
    assert_eq!([at("2026-10-25T00:45:00Z"), at("2026-10-25T01:15:00Z")], [None, closed(900)]);
}

#[test]
fn a_crawler_that_keeps_to_the_file_is_never_refused_and_none_beats_it() {
    let mut random = fastrand::Rng::with_seed(429);
    let gate = gate("");
    for round in 0..30 {
        let (burst, period) = (random.u32(1..20), f64::from(random.u32(1..600)));
        gate.current.store(Arc::new(snapshot(&format!("User-agent: *\nRequest-rate: {burst}/{period}"), "")));
        let (interval, start) = (period / f64::from(burst), f64::from(round) * 1e6);
        let jitter = (interval / 10.0).min(1.0) * 0.99;
        for request in 0..200_u32 {
            let sent = start + f64::from(request.saturating_sub(burst - 1)) * interval;
            let late = if request < burst { jitter } else { random.f64() * jitter };
            assert_eq!(gate.ask(after(sent + late), "CCBot", "/", None), None, "{burst}/{period}, request {request}");
        }
        let (mut time, mut passed) = (0.0, 0.0);
        for _ in 0..500 {
            time += random.f64() * interval / 2.0;
            match gate.at(start + time) {
                None => passed += 1.0,
                Some((_, Some(wait))) if random.u8(..8) == 0 => {
                    time += wait as f64;
                    assert_eq!(gate.at(start + time), None, "Retry-After was not true");
                    passed += 1.0;
                }
                Some(_) => {}
            }
            assert!(passed <= f64::from(burst) + (time + jitter / 0.98) / interval, "{burst}/{period} was beaten");
        }
    }
}

#[test]
fn a_sites_rate_goes_by_class_and_by_every_spelling_of_its_paths() {
    let settings = "uncharged = ['*.js$']\n[[rates]]\npaths = ['/search$', '/*/blame/']\nclasses = ['ai', 'script']\nrate = '1/30s'";
    let gate = Gate::new(snapshot("User-agent: *\nDisallow: /no", settings), None);
    assert_eq!(gate.path("GPTBot", "/search"), None);
    for path in ["/search?q=1", "//search", "/a/../search", "/%73earch", "/search;x", "/r/blame/app.js", "/r%2Fblame/a"]
    {
        assert_eq!(gate.path("GPTBot", path), too_fast(30), "{path}");
    }
    assert_eq!(["/", "/searches", "/?/r/blame/"].map(|path| gate.path("GPTBot", path)), [None; 3]);
    assert_eq!([FIREFOX, FIREFOX, GOOGLEBOT, GOOGLEBOT, "CCBot"].map(|who| gate.path(who, "/search")), [None; 5]);
    let curl = |address, path| gate.ask(after(0.0), "curl/8", path, Some(address));
    let answers = [
        curl("192.0.2.1", "/search"),
        curl("192.0.2.1", "/search"),
        curl("192.0.2.2", "/search"),
        curl("192.0.2.1", "/no"),
    ];
    assert_eq!(answers, [None, too_fast(30), None, None], "a script has its address's budget, and no Disallow");
}

#[test]
fn a_refusal_by_any_rate_spends_no_other() {
    let rate = "[[rates]]\npaths = '/dear'\nrate = '1/1m'\nper = 'site'\n";
    let gate = Gate::new(snapshot("User-agent: *\nCrawl-delay: 10", &rate.repeat(2)), None);
    let requests = [("GPTBot", "/"), ("GPTBot", "/dear"), ("CCBot", "/dear"), ("NewBot", "/dear"), ("NewBot", "/")];
    assert_eq!(requests.map(|(who, path)| gate.path(who, path)), [None, too_fast(10), None, too_fast(60), None]);
}

#[test]
fn a_rate_for_every_path_spares_assets_and_spared_search_engines() {
    let gate =
        Gate::new(snapshot("", "spare_search_engines = true\nuncharged = ['*.css$']\n[[rates]]\nrate = '1/5s'"), None);
    assert_eq!(["/a.css", "/", "/b.css", "/b"].map(|path| gate.path("GPTBot", path)), [None, None, None, too_fast(5)]);
    assert_eq!([gate.path(GOOGLEBOT, "/"), gate.path(GOOGLEBOT, "/")], [None; 2]);
}

#[test]
fn early_requests_are_held_one_interval_apart_up_to_rate_wait() {
    let gate = Gate::new(snapshot("User-agent: *\nCrawl-delay: 2", "rate_wait = '5s'\nuncharged = ['*.css$']"), None);
    let snapshot = gate.current.load();
    let ask = |via, seconds, path: &str| {
        let action = gate.decide(&snapshot, via, &Request::new(after(seconds), b"GPTBot", path.as_bytes(), None));
        let decision = &action.decided().unwrap().decision;
        decision.verdict.refusal().map_or(Ok(decision.hold.ceil_milliseconds()), |refusal| Err(refusal.retry_after))
    };
    let answers = [0.0, 0.0, 0.0, 0.0, 1.0].map(|seconds| ask(Via::RulesOnly, seconds, "/"));
    assert_eq!(answers, [Ok(0), Ok(2000), Ok(4000), Err(Some(6)), Ok(5000)]);
    assert_eq!(ask(Via::RulesOnly, 1.0, "/a.css"), Ok(0), "held pages are no overdraft");
    assert_eq!(ask(Via::FrontEnd, 1.0, "/a.css"), Ok(0));
    assert_eq!([7.0, 7.6].map(|seconds| ask(Via::FrontEnd, seconds, "/")), [Err(Some(1)), Ok(400)]);
}

#[test]
fn the_users_of_one_app_do_not_share_a_sites_rate() {
    let gate = Gate::new(snapshot("User-agent: *\nDisallow: /no", "[[rates]]\nclasses = 'all'\nrate = '1/1m'"), None);
    let answers = ["192.0.2.1", "192.0.2.2", "192.0.2.1"].map(|address| gate.from(address, "AntennaPod/3.4"));
    assert_eq!(answers, [None, None, too_fast(60)]);
}
