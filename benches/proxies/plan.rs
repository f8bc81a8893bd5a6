//! What is measured: the loads for all proxies, and the settings with which robotgate is compared with itself.

use std::net::Ipv4Addr;

use crate::load::{Connections, Load, Request};
use crate::peers::{Changes, Position, further_host};
use crate::stage::Page;
use crate::support::{GOOGLEBOT, GPTBOT};
use crate::workload::{CHROME, Rules};

/// What a site adds for the browser check, a rate of its own and a share of the origin. None of them refuses here.
const FEATURES: &str = "origin.robot_concurrency = 1000\nbrowser_check = {}\n\
    [[rates]]\nrate = '1000000/1s'\nclasses = ['search', 'browser']\n";

/// A browser's own headers, without which the check would doubt it.
const NAVIGATION: &str =
    "Accept: text/html,*/*\r\nAccept-Language: en\r\nAccept-Encoding: gzip\r\nUpgrade-Insecure-Requests: 1\r\n";

const CROWD_ADDRESSES: u32 = 5000;

/// robotgate with a setting, and the load that it is compared with on a proxy without it.
pub struct Variant {
    pub changes: Changes,
    pub load: Load,
    pub default_load: Load,
}

pub fn loads<'a>(usual: &'a Rules, large: &'a Rules) -> Vec<(&'a Rules, Load)> {
    let browser = |name, page| Load::one(name, CHROME, page);
    let over = |connections, name, page| Load { connections, ..browser(name, page) };
    let at = |position, name| Load { position, ..browser(name, Page::Small) };
    let mixed = |name, rules: &Rules| {
        Load::of(name, rules.mix(5000).iter().map(|(agent, path, is_refused)| Request::new(agent, path, *is_refused)))
    };
    vec![
        (usual, browser("A browser passes", Page::Small)),
        (usual, browser("A chunked page of 40 KB", Page::Chunked)),
        (usual, browser("A POST of 2 KiB", Page::Receipt)),
        (usual, browser("Head and body written apart", Page::TwoParts)),
        (usual, browser("A response of 1 MiB", Page::Large)),
        (usual, over(Connections::OnePerRequest, "A new connection for each request", Page::Small)),
        (usual, over(Connections::Http2, "TLS and HTTP/2", Page::Small)),
        (usual, over(Connections::Http2, "TLS and HTTP/2, the chunked page", Page::Chunked)),
        (usual, at(Position::AskedByNginx, "Forward-auth through nginx")),
        (usual, at(Position::BehindNginx, "Behind nginx without Lua")),
        (usual, Load::one("A crawler passes", GOOGLEBOT, Page::Small)),
        (usual, refused("A crawler is refused")),
        (usual, mixed("Mixed requests", usual)),
        (large, mixed("Mixed requests, 31,843 rules", large)),
    ]
}

pub fn variants(rules: &Rules) -> Vec<Variant> {
    let mut variants = settings();
    variants.extend(crowds(rules));
    variants.extend([many_sites("1,000 sites", 1000), many_sites("10,000 sites", 10_000)]);
    variants
}

fn settings() -> Vec<Variant> {
    let browser = |name| Load { headers: NAVIGATION.into(), ..Load::one(name, CHROME, Page::Small) };
    let crawler = |name| Load::one(name, GOOGLEBOT, Page::Small);
    let http2 = |name| Load { connections: Connections::Http2, ..Load::one(name, CHROME, Page::Chunked) };
    let question =
        |name| Load { headers: format!("X-Forwarded-Uri: {}\r\n", Page::Small.path()), page: None, ..crawler(name) };
    let features = Changes { site: FEATURES, ..Changes::default() };
    let no_guard = Changes { site: "crowd.guard = 'off'", ..Changes::default() };
    let no_short_path = Changes { main: "short_path = false", ..Changes::default() };
    let two_cores = Changes { has_two_cores: true, ..Changes::default() };
    [
        (features, browser("A browser, with all three features"), browser("A browser")),
        (features, crawler("A crawler, with all three features"), crawler("A crawler")),
        (no_guard, browser("A browser, without the guard"), browser("A browser")),
        (no_guard, crawler("A crawler, without the guard"), crawler("A crawler")),
        (Changes::forward_auth(), question("A crawler, by forward-auth"), crawler("A crawler")),
        (no_short_path, crawler("A crawler, without the short path"), crawler("A crawler")),
        (two_cores, browser("Two cores, a small page"), browser("A browser")),
        (two_cores, http2("Two cores, a chunked page in HTTP/2"), http2("A browser")),
    ]
    .map(|(changes, load, default_load)| Variant { changes, load, default_load })
    .into()
}

/// Each is compared with the refusal of a crawler that sends the same requests.
fn crowds(rules: &Rules) -> [Variant; 2] {
    let from_many_addresses = |user_agent: &'static str| {
        (0..CROWD_ADDRESSES).map(move |number| Request {
            forwarded_for: Some(Ipv4Addr::from(0xC612_0000 + number)),
            ..Request::new(user_agent, &format!("{}{number}", rules.paths[0]), true)
        })
    };
    let changes = Changes {
        main: "trusted_proxies = ['127.0.0.1']",
        site: "crowd = { guard = 'on', disallowed_rate = '1/1h' }",
        ..Changes::default()
    };
    [("A crowd's fetch is turned away", "Accept: */*\r\n", 503), ("A crowd's page gets the button", NAVIGATION, 403)]
        .map(|(name, headers, refusal_status)| Variant {
            changes,
            load: Load { headers: headers.into(), refusal_status, ..Load::of(name, from_many_addresses(CHROME)) },
            default_load: Load { headers: headers.into(), ..Load::of("A crawler", from_many_addresses(GPTBOT)) },
        })
}

/// The requests go to each site in turn.
fn many_sites(name: &'static str, count: usize) -> Variant {
    let request = || Request::new(CHROME, Page::Small.path(), false);
    let further = (0..count - 1).map(|number| Request { host: further_host(number), ..request() });
    Variant {
        changes: Changes { further_sites: count - 1, ..Changes::default() },
        load: Load { headers: NAVIGATION.into(), ..Load::of(name, further.chain([request()])) },
        default_load: Load { headers: NAVIGATION.into(), ..Load::of("One site", [request()]) },
    }
}

fn refused(name: &'static str) -> Load {
    Load::of(name, [Request::new(GPTBOT, Page::Small.path(), true)])
}
