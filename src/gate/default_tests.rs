//! What search engines, borrowed names, services and assets get on a site that sets nothing.

use super::arrival::Via;
use super::sequence::Gate;
use super::tests::{FIREFOX, FORBIDDEN, GOOGLEBOT, after, closed, snapshot, too_fast};
use crate::client::{Class, Registry};
use crate::message::Request;

const SLOW: &str = "User-agent: *\nDisallow: /no\nCrawl-delay: 10";
const GOOGLE: &str = "66.249.66.1";
const OPENAI: &str = "20.171.207.1";
const STRANGER: &str = "203.0.113.7";

fn gate(robots: &str, settings: &str) -> Gate {
    Gate::new(snapshot(robots, settings), None)
}

fn is_limited(gate: &Gate, address: &str, user_agent: &str) -> bool {
    [(); 2].map(|()| gate.from(address, user_agent))[1].is_some()
}

#[test]
fn a_search_engine_is_spared_the_timing_of_the_star_only_from_its_own_networks() {
    let gate = gate(SLOW, "deny_impostors = true");
    for (address, who, is_spared) in [
        (GOOGLE, GOOGLEBOT, true),
        ("2001:4860:4801:10::1", "Googlebot-Image/1.0", true),
        ("::ffff:157.55.39.1", "bingbot/2.0", true),
        ("17.241.75.1", "Applebot/0.1", true),
        ("17.58.101.179", "Applebot/0.1", true),
        ("17.58.0.1", "Applebot/0.1", false),
        ("157.55.39.1", "msnbot-media/1.1", true),
        (GOOGLE, "Googlebot-News", true),
        ("2a02:6b8:c00::1", "YandexBot/3.0", true),
        ("116.179.32.1", "Baiduspider/2.0", true),
        ("20.191.45.212", "DuckDuckBot/1.1", true),
        (STRANGER, GOOGLEBOT, false),
        ("10.0.0.1", GOOGLEBOT, false),
        // Google Cloud, right beside one of Googlebot's networks.
        ("34.22.85.32", GOOGLEBOT, false),
        (GOOGLE, "bingbot/2.0", false),
        (GOOGLE, "GoogleOther", false),
        (OPENAI, "GPTBot/1.2", false),
    ] {
        _ = gate.from(address, who);
        assert_eq!(gate.from(address, who), if is_spared { None } else { too_fast(10) }, "{who} from {address}");
    }
    assert_eq!(gate.ask(after(0.0), GOOGLEBOT, "/no", Some(GOOGLE)), FORBIDDEN);

    let at_night = self::gate("User-agent: *\nVisit-time: 0100-0200", "");
    assert_eq!([GOOGLE, STRANGER].map(|address| at_night.from(address, GOOGLEBOT)), [None, closed(3600)]);
}

#[test]
fn what_a_site_has_written_for_search_engines_holds() {
    for (robots, settings, real, borrowed) in [
        ("User-agent: Googlebot\nCrawl-delay: 10", "", true, true),
        (SLOW, "[[rates]]\nrate = '1/1m'", true, true),
        (SLOW, "spare_search_engines = false", true, true),
        ("User-agent: Googlebot\nCrawl-delay: 10", "spare_search_engines = true", false, false),
    ] {
        let gate = gate(robots, settings);
        let limited = [GOOGLE, STRANGER].map(|address| is_limited(&gate, address, GOOGLEBOT));
        assert_eq!(limited, [real, borrowed], "{robots} with {settings}");
    }
    let denying = gate("", "spare_search_engines = true\ndeny.addresses = '66.249.66.0/24'");
    assert_eq!(denying.from(GOOGLE, GOOGLEBOT), FORBIDDEN);
}

#[test]
fn those_who_borrow_a_name_share_a_budget_that_is_not_the_real_crawlers() {
    for (robots, settings) in [(SLOW, ""), ("", "[[rates]]\nrate = '1/10s'")] {
        let gate = gate(robots, settings);
        let answers = [STRANGER, "198.51.100.1", OPENAI, "74.7.227.1"].map(|address| gate.from(address, "GPTBot/1.2"));
        assert_eq!(answers, [None, too_fast(10), None, too_fast(10)]);
    }
}

#[test]
fn a_borrowed_name_earns_a_ban_and_the_real_search_engine_never_meets_one() {
    let gate = gate("User-agent: *\nDisallow: /no", "bans.strikes = 1");
    let trespass = |address, who| assert_eq!(gate.ask(after(0.0), who, "/no", Some(address)), FORBIDDEN);
    trespass(STRANGER, GOOGLEBOT);
    trespass(GOOGLE, GOOGLEBOT);
    assert_eq!([STRANGER, GOOGLE].map(|address| gate.from(address, FIREFOX)), [FORBIDDEN, None]);
    trespass(GOOGLE, "GoogleOther");
    assert_eq!(["GoogleOther", GOOGLEBOT].map(|who| gate.from(GOOGLE, who)), [FORBIDDEN, None]);
}

#[test]
fn a_service_that_only_gives_its_url_may_use_well_known_paths() {
    let gate = gate("User-agent: *\nDisallow: /", "");
    let answers = |path| ["Quokka/1.0 (+https://quokka.example)", "QuokkaBot/1.0"].map(|who| gate.path(who, path));
    assert_eq!(answers("/.well-known/webfinger?resource=a"), [None, FORBIDDEN]);
    assert_eq!(["/page?go-get=1", "/.well-known/../page"].map(answers), [[FORBIDDEN; 2]; 2]);
}

#[test]
fn a_sites_own_list_takes_the_place_of_assets() {
    for (settings, free) in
        [("", [true, false]), ("uncharged = ['/files/']", [false, true]), ("uncharged = []", [false, false])]
    {
        let gate = gate(SLOW, settings);
        assert_eq!(gate.path("GPTBot", "/"), None);
        assert_eq!(["/a.css", "/files/a"].map(|path| gate.path("GPTBot", path).is_none()), free, "{settings}");
    }
}

#[test]
fn through_a_front_end_assets_have_an_allowance_unless_the_site_lists_them() {
    let passed = |gate: &Gate, seconds, path: &str| {
        let (snapshot, request) = (gate.current.load(), Request::new(after(seconds), b"GPTBot", path.as_bytes(), None));
        let passes = |_: &u32| {
            gate.decide(&snapshot, Via::FrontEnd, &request).decided().unwrap().decision.verdict.refusal().is_none()
        };
        (0..100).filter(passes).count()
    };
    for gate in [gate(SLOW, ""), gate("", "[[rates]]\nrate = '1/10s'")] {
        assert_eq!([passed(&gate, 0.0, "/a.css"), passed(&gate, 0.0, "/"), passed(&gate, 10.0, "/a.css")], [50, 1, 10]);
    }
    assert_eq!(passed(&gate(SLOW, "uncharged = ['*.css$']"), 0.0, "/a.css"), 100);
}

#[test]
fn a_folders_name_makes_a_page_of_an_asset_only_where_no_answer_can_tell() {
    for (path, is_plainly_an_asset) in [
        ("/a-12:00.png", true),
        ("/a.wasm", true),
        ("/site.webmanifest", true),
        ("/_next/image?url=%2Fa.png&w=64", true),
        ("/w/load.php?only=styles", true),
        ("/img/tree/oak.jpg", false),
        ("/blob/a.png", false),
        ("/image.php/a.png", false),
    ] {
        let is_free = |via| {
            let gate = gate(SLOW, "upstream = 'http://127.0.0.1:1'");
            assert_eq!(gate.path("GPTBot", "/"), None);
            let (snapshot, request) = (gate.current.load(), Request::new(after(0.0), b"GPTBot", path.as_bytes(), None));
            gate.decide(&snapshot, via, &request).decided().unwrap().decision.verdict.refusal().is_none()
        };
        assert_eq!([Via::Proxy, Via::FrontEnd].map(is_free), [true, is_plainly_an_asset], "{path}");
    }
}

#[test]
fn every_search_engine_of_an_operator_with_networks_has_some() {
    let registry = Registry::built_in();
    let with_networks = || registry.entries().iter().filter(|entry| registry.has_known_networks(entry));
    for engine in registry.entries().iter().filter(|entry| entry.class == Class::Search) {
        let is_expected = with_networks().any(|other| other.operator == engine.operator);
        assert_eq!(registry.has_known_networks(engine), is_expected, "{}", engine.name);
    }
}
