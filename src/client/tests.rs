use std::net::IpAddr;
use std::sync::LazyLock;

use super::*;

static REGISTRY: LazyLock<Registry> = LazyLock::new(Registry::built_in);

const CHROME: &str =
    "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36";

#[track_caller]
fn check(header: &str, class: Class, name: Option<&str>) {
    let identity = REGISTRY.identify(header.as_bytes());
    assert_eq!((identity.class, identity.name), (class, name), "{header}: {:?}", identity.basis);
}

fn bound_by<'a>(names: &[&'a str], header: &str) -> Option<&'a str> {
    NameIndex::new(names.iter().copied(), &REGISTRY).find(&REGISTRY.identify(header.as_bytes())).map(|at| names[at])
}

#[test]
fn what_is_remembered_of_a_header_is_never_told_of_another_header_or_list() {
    let lists = [["Even", "Odd"], ["Odd", "Even"]].map(|names| NameIndex::new(names.into_iter(), &REGISTRY));
    for number in (0..5000).flat_map(|number| [number, number / 2]) {
        let header = format!("Tool{number}Bot/1 {}", ["Even", "Odd"][number % 2]);
        let identity = REGISTRY.identify(header.as_bytes());
        assert_eq!(identity.name, Some(&*format!("Tool{number}Bot")));
        assert_eq!(lists.each_ref().map(|list| list.find(&identity)), [Some(number % 2), Some(1 - number % 2)]);
    }
}

#[test]
fn known_clients_get_the_registrys_class_and_spelling() {
    check("Mozilla/5.0 (compatible; GOOGLEBOT/2.1; +http://www.google.com/bot.html)", Class::Search, Some("Googlebot"));
    check("Googlebot-Image/1.0", Class::Search, Some("Googlebot-Image"));
    check(
        "Mozilla/5.0+(compatible; UptimeRobot/2.0; http://www.uptimerobot.com/)",
        Class::Fetcher,
        Some("UptimeRobot"),
    );
    check("TelegramBot (like TwitterBot)", Class::Fetcher, Some("TelegramBot"));
    check("http.rb/5.1 (Mastodon/4.2; +https://example.social/) Bot", Class::Fetcher, Some("Mastodon"));
    check("node-fetch/1.0 (+https://github.com/bitinn/node-fetch)", Class::Script, Some("node-fetch"));
    check("git/2.47.0", Class::Script, Some("git"));
    check("Pinterest/0.2 (+https://www.pinterest.com/bot.html)", Class::Fetcher, Some("Pinterest"));
}

#[test]
fn a_crawler_born_tomorrow_is_bound_under_its_own_name() {
    check("QuokkaBot/0.1", Class::Crawler, Some("QuokkaBot"));
    check("Quokka Crawler 3", Class::Crawler, Some("Quokka Crawler"));
    check("Quokka/1.0 (+https://quokka.example/about)", Class::Crawler, Some("Quokka"));
    check("Mozilla/5.0 (compatible; Quokka/1.0)", Class::Crawler, Some("Quokka"));
    check("Quokka/1.0 (ops@quokka.example) python-requests/2.32", Class::Crawler, Some("Quokka"));
    check("QuokkaBot/1.0 (like Googlebot)", Class::Crawler, Some("QuokkaBot"));
    check(&format!("{CHROME} quokka-spider-2.1"), Class::Crawler, Some("quokka-spider"));
}

#[test]
fn a_new_feed_reader_or_monitor_is_not_a_crawler() {
    check("QuokkaFeeds/1.0 (+https://quokka.example; 3 subscribers)", Class::Fetcher, Some("QuokkaFeeds"));
    check("Quokka/2 (+https://quokka.example/rss)", Class::Fetcher, Some("Quokka"));
    check("QuokkaUptimeBot/1.0", Class::Fetcher, Some("QuokkaUptimeBot"));
    check(
        "Mozilla/5.0 (compatible; Quokka-User/1.0; +https://quokka.example/bot)",
        Class::Fetcher,
        Some("Quokka-User"),
    );
    check("quokka/0.3 (+https://codeberg.org/quokka/quokka)", Class::Script, None);
    check("", Class::Script, None);
    check("Mozilla/4.0 (compatible;)", Class::Script, None);
}

#[test]
fn handsets_and_apps_are_people_whatever_they_are_called() {
    let phone = |model: &str| {
        format!("Mozilla/5.0 (Linux; Android 14; {model}) AppleWebKit/537.36 Chrome/140.0 Mobile Safari/537.36")
    };
    for header in [
        phone("CUBOT KingKong"),
        phone("Zorbot 9 Pro"),
        phone("Yeti 2"),
        phone("Spider X1 Build/UP1A"),
        phone("Zorbot_9") + " Shop/3.1 Device/Zorbot_9",
        "CUBOT_X18/V1 Linux/3.18 Android/8.0 Browser/AppleWebKit537.36".into(),
        "SwitchBot/8.1 CFNetwork/1494.0.7 Darwin/23.4.0".into(),
        format!("{CHROME} Code/1.99.0 Electron/34.0.0"),
        "Mozilla/4.0 (compatible; MSIE 8.0; Windows NT 6.1; Toolbar http://toolbar.example)".into(),
    ] {
        check(&header, Class::Browser, None);
    }
}

#[test]
fn a_name_is_whole_and_outside_urls() {
    let names = ["Disco", "Example", "Yahoo! Slurp", "MJ12bot", "Nutch"];
    assert_eq!(
        bound_by(&names, "Discordbot/2.0 (+https://example.org/example; example@example.org; example.org/example)"),
        None
    );
    assert_eq!(bound_by(&names, "Mozilla/5.0 (compatible; yahoo! slurp; x)"), Some("Yahoo! Slurp"));
    assert_eq!(bound_by(&names, "mj12BOT/v1.4 Disco"), Some("MJ12bot"));
    assert_eq!(bound_by(&names, "Acme/Nutch-1.19"), Some("Nutch"));
    assert_eq!(bound_by(&["Acme", "Acme Reader"], "Acme Reader/2"), Some("Acme Reader"));
}

#[test]
fn names_that_people_send_never_bind_a_browser() {
    let names = ["Mozilla", "compatible", "008", "Pinterest", "Code", "MSIE 6.0", "Pixel", "Grabber"];
    let app =
        "Mozilla/5.0 (Linux; Android 14; Pixel 8 Build/AP3A.240617.008) AppleWebKit/537.36 [Pinterest/Android] Code/1";
    assert_eq!(bound_by(&names, app), None);
    assert_eq!(bound_by(&names, "Mozilla/4.0 (compatible; MSIE 6.0; Windows NT 5.1)"), None);
    assert_eq!(bound_by(&names, &format!("{CHROME} Grabber/2")), Some("Grabber"));
    assert_eq!(
        bound_by(&names, "Mozilla/5.0 (compatible; 008/0.83; http://www.80legs.com/webcrawler.html)"),
        Some("008")
    );
}

#[test]
fn the_operators_file_adds_and_replaces() {
    let own = "[[clients]]\nnames = ['gptbot', 'Intranet']\nclass = 'fetcher'\n";
    let registry = Registry::with(&toml::from_str(own).unwrap()).unwrap();
    assert_eq!([&b"GPTBot/1"[..], b"Intranet/2"].map(|header| registry.identify(header).class), [Class::Fetcher; 2]);
    let (_, message) = Registry::with(&toml::from_str(&format!("{own}verify = 'nobody'")).unwrap()).unwrap_err();
    assert!(message.contains("[verify.nobody]"), "{message}");
}

#[test]
fn every_built_in_name_is_listed_once_and_found() {
    let file: toml::Table = include_str!("clients.toml").parse().unwrap();
    let listed: usize =
        file["clients"].as_array().unwrap().iter().map(|listing| listing["names"].as_array().unwrap().len()).sum();
    assert_eq!(listed, REGISTRY.entries().len());
    for entry in REGISTRY.entries() {
        check(&format!("{}/1.0", entry.name), entry.class, Some(&entry.name));
    }
}

#[test]
fn only_the_operators_own_hosts_verify() {
    let verifier = |name| &REGISTRY.verifiers()[REGISTRY.entry(name).unwrap().verifier.unwrap()];
    assert!(verifier("Googlebot").accepts_host("Crawl-1.Googlebot.com."));
    assert!(verifier("AdsBot-Google").accepts_host("rate-limited-proxy-1.google.com"));
    for host in [
        "evilgooglebot.com",
        "a.evilgooglebot.com",
        "googlebot.com.example",
        "1.gae.googleusercontent.com",
        "sites.google.com",
    ] {
        assert!(REGISTRY.verifiers().iter().all(|verifier| !verifier.accepts_host(host)), "{host}");
    }
}

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

#[test]
fn forwarded_addresses_are_read_from_the_right() {
    let trusted: AddressSet = ["10.0.0.0/8", "::1"].into_iter().filter_map(parse_network).collect();
    let read = |peer, lines: &[&str]| {
        let found = client_address(ip(peer), lines.iter().map(|line| line.as_bytes()), &trusted);
        (found.address.to_string(), found.unread)
    };
    assert_eq!(read("192.0.2.1", &["198.51.100.1"]), ("192.0.2.1".into(), true));
    assert_eq!(read("::ffff:10.0.0.1", &["198.51.100.1, 192.0.2.1:443", "10.0.0.2"]), ("192.0.2.1".into(), true));
    assert_eq!(read("::1", &["[2001:db8::1]:80,,"]), ("2001:db8::1".into(), false));
    assert_eq!(read("::1", &["::ffff:192.0.2.1"]), ("192.0.2.1".into(), false));
    assert_eq!(read("::1", &["192.0.2.1, unknown, 10.0.0.2"]), ("10.0.0.2".into(), false));
    assert_eq!(read("::1", &[]), ("::1".into(), false));
}

#[test]
fn an_address_set_agrees_with_a_plain_search() {
    let mut random = fastrand::Rng::with_seed(4632);
    for _ in 0..200 {
        let networks: Vec<_> = (0..random.usize(..9))
            .map(|_| parse_network(&format!("192.0.2.{}/{}", random.u8(..), random.u8(25..=32))).unwrap())
            .collect();
        let set: AddressSet = networks.iter().copied().collect();
        for address in (0..=255).map(|last| IpAddr::from([192, 0, 2, last])) {
            assert_eq!(set.contains(address), networks.iter().any(|network| network.contains(&address)));
        }
    }
}
