use std::net::IpAddr;
use std::sync::LazyLock;

use super::address::{AddressSet, client_address, parse_network};
use super::class::{Class, Purpose};
use super::hint::SDK_NAMES;
use super::names::NameIndex;
use super::registry::{Registry, RegistryFile};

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
fn a_system_or_an_engine_beside_a_url_speaks_for_a_person() {
    for header in [
        "Quokka/1.5 (+https://quokka.example/; iPhone 17.1)".into(),
        "Quokka/0.7; (Android 14); +https://quokka.example".into(),
        "Quokka/iOS (http://quokka.example) 5.2".into(),
        "Quokka/2.4 (Linux 6.1; x86_64; http://quokka.example/)".into(),
        "Quokka/9 (Windows 11; https://quokka.example)".into(),
        "Quokka/3 (Roku; www.quokka.example)".into(),
        format!("{CHROME} Origin: https://quokka.example"),
    ] {
        check(&header, Class::Browser, None);
    }
}

#[test]
fn a_client_that_presents_itself_as_a_robot_is_one_on_any_system() {
    check("QuokkaBot (Linux; +https://quokka.example)", Class::Crawler, Some("QuokkaBot"));
    for header in [
        "Quokka/1.0 (Linux; +https://quokka.example/crawler)".into(),
        "Quokka/1.0 (+https://quokka.example/linux/android)".into(),
        "Mozilla/5.0 (compatible; Quokka/1.0; Linux; https://quokka.example)".into(),
        "Mozilla/5.0 (compatible; Quokka; https://machine.example)".into(),
        format!("{CHROME} (compatible; Quokka/1.0; +http://quokka.example)"),
        format!("Quokka/1.0 (+https://quokka.example) {CHROME}"),
    ] {
        check(&header, Class::Crawler, Some("Quokka"));
    }
    for signature in ["(+https://quokka.example)", "(ops@quokka.example)"] {
        assert_eq!(REGISTRY.identify(format!("{CHROME} Quokka/1.0 {signature}").as_bytes()).class, Class::Crawler);
    }
}

#[test]
fn a_player_or_a_tool_may_give_its_home_page() {
    check("Quokkacast/1.0 (+https://quokka.example)", Class::Fetcher, Some("Quokkacast"));
    check("QuokkaPlayer/2 (https://quokka.example)", Class::Fetcher, Some("QuokkaPlayer"));
    check("quokka-installer/2 (https://quokka.example)", Class::Script, None);
    check("Quokka.net/2.6 (retail)", Class::Script, None);
    check("Mozilla/4.0 (compatible; Win32; WinHttp.WinHttpRequest.5)", Class::Script, Some("WinHttp.WinHttpRequest"));
    check("Quokka/1.0 (+https://quokka.example/music) QuokkaHttpClient/2", Class::Crawler, Some("Quokka"));
    check("MusicBot/1.0 (+https://quokka.example)", Class::Crawler, Some("MusicBot"));
}

#[test]
fn a_service_for_packages_payments_or_badges_may_give_its_home_page() {
    for name in ["QuokkaModuleMirror", "Quokka-Registry", "QuokkaPay", "quokka-badges", "Quokka-Hooks"] {
        check(&format!("{name}/1.0 (+https://quokka.example)"), Class::Fetcher, Some(name));
    }
    check("QuokkaPayBot/1.0 (+https://quokka.example)", Class::Crawler, Some("QuokkaPayBot"));
}

#[test]
fn sdks_and_the_tools_of_a_sites_users_are_no_crawlers() {
    for header in [
        "OpenAI/Python 1.40.0",
        "OpenAI/2.1.0 (.NET 8.0.1; Linux)",
        "cohere-ai/7.1",
        "Anthropic/JS 0.34.0",
        "mistral-client-python/1.2.0",
        "google-genai-sdk/1.0.0 gl-python/3.12",
        "elasticsearch-py/8.15.0 (Python/3.12.3; elastic-transport/8.15.0)",
        "dependabot-core/0.280.0 excon/0.110 ruby/3.3 (x86_64-linux) (+https://github.com/dependabot/dependabot-core)",
        "HashiCorp Terraform/1.9.0 (+https://www.terraform.io)",
        "Vault/1.17.0 (+https://www.vaultproject.io/; go1.22)",
        "MediaWiki/1.42.1 (https://wiki.example) ForeignAPIRepo/2.1",
        "Mozilla/5.0 (compatible; Cloudinary/1.0)",
        "Mozilla/5.0 (compatible; follow.it/1.0; +https://follow.it)",
        "MainWP/5.0; +http://mainwp.com",
        "Buildbot",
    ] {
        assert!(matches!(REGISTRY.identify(header.as_bytes()).class, Class::Script | Class::Fetcher), "{header}");
    }
    check("Mozilla/5.0 (compatible; cohere-ai/1.0)", Class::Ai, Some("cohere-ai"));
    check("OpenAI/Python 1.40.0 GPTBot/1.2", Class::Ai, Some("GPTBot"));
    check("QuokkaBot/1.0 MediaWiki/1.42", Class::Crawler, Some("QuokkaBot"));
}

#[test]
fn a_domain_with_a_version_is_a_programs_name() {
    for header in ["Quokka.io/e3f9ab5", "Quokka.nl HTTP client/1.0", "Quokka.com 2.1", "quokka.dev/v2"] {
        check(header, Class::Script, None);
    }
    check("Mollie.nl HTTP client/1.0", Class::Fetcher, Some("Mollie"));
    check("quokka.com", Class::Crawler, Some("quokka.com"));
    check("quokka.com/about", Class::Crawler, Some("quokka.com"));
    check("Quokka/1.0 (quokka.com)", Class::Crawler, Some("Quokka"));
    check("Mollie.nl-crawler/1.0", Class::Crawler, Some("Mollie.nl-crawler"));
    check(&format!("{CHROME} Sphinx/8.2.3"), Class::Fetcher, Some("Sphinx"));
}

#[test]
fn the_registry_outranks_a_word_in_a_url() {
    check("Renovate/40.1 (https://forge.example/renovatebot/renovate)", Class::Script, Some("Renovate"));
    check("Portage (https://quokka.example/rss)", Class::Script, Some("Portage"));
    check("PieFed/1.0; +https://bots.example", Class::Fetcher, Some("PieFed"));
    check("Quokka/1.0 (+https://quokka.example/bot) curl/8.5", Class::Crawler, Some("Quokka"));
}

#[test]
fn letters_that_only_spell_a_robots_word_make_no_robot() {
    check(&format!("{CHROME} Panel (BOTANIC; 55X)"), Class::Browser, None);
    check(&format!("{CHROME} HbbTV/1.6.1 (+DRM; Zorbot; 55X;)"), Class::Browser, None);
    check(&format!("{CHROME} CocCoc/140.0"), Class::Browser, None);
    check("Quokka-Airline/1.0", Class::Script, None);
    check("Mozilla/4.0 (compatible; Quokka 6.2; Brew 3.1; en)", Class::Browser, None);
}

fn android(in_comment: &str, at_end: &str) -> String {
    format!("Mozilla/5.0 (Linux; Android 14; Pixel 8{in_comment}) AppleWebKit/537.36 Mobile Safari/537.36{at_end}")
}

#[test]
fn a_crawlers_name_in_the_android_comment_names_it() {
    check(&android("; Storebot-Google/1.0", ""), Class::Search, Some("Storebot-Google"));
    check(&android("; Bytespider", ""), Class::Ai, Some("Bytespider"));
    check(&android("; Yeti/1.1", ""), Class::Search, Some("Yeti"));
    check(&android("; QuokkaBot/1.0", ""), Class::Crawler, Some("QuokkaBot"));
    assert_eq!(bound_by(&["Quokka"], &android("; Quokka/1.0", "")), Some("Quokka"));
}

#[test]
fn a_name_from_a_blocklist_binds_the_robot_and_not_the_browser() {
    let names = ["Odin", "Kinza", "QuokkaBrowser", "Quokka", "zh-CN"];
    for header in [
        format!("{CHROME} Kinza/6.1"),
        format!("{CHROME} QuokkaBrowser/3 zh-CN"),
        format!("{CHROME} Quokka/2 SmartTV"),
        android("", " Quokka/2"),
        "Shop/9.3 (Pixel 8; Android 14; Quokka/4.9)".into(),
        "Mozilla/4.0 (compatible; MSIE 8.0; Windows NT 6.1; Quokka 2)".into(),
    ] {
        assert_eq!(bound_by(&names, &header), None, "{header}");
    }
    assert_eq!(bound_by(&names, "Mozilla/5.0 (compatible; Odin; https://odin.example)"), Some("Odin"));
    assert_eq!(bound_by(&names, "QuokkaBrowser/3 (crawler)"), Some("QuokkaBrowser"));
    assert_eq!(bound_by(&names, "Quokka/2 CFNetwork/1494 Darwin/23"), Some("Quokka"));
    assert_eq!(bound_by(&names, &android("", " Quokka/2 (https://quokka.example)")), Some("Quokka"));
}

#[test]
fn crawlers_that_say_they_follow_googlebots_group_fall_back_to_it() {
    for name in ["Applebot", "Kagibot", "ImagesiftBot"] {
        assert_eq!(REGISTRY.entry(name).unwrap().fallback, ["Googlebot"], "{name}");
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
fn a_name_of_any_shape_is_found_whatever_ends_it() {
    for name in ["q", "008", "Quokka", "Quokka2", "Quokka Fetch", "Quokka_Fetch", "quokka.fetch", "!Quokka", "Übertier"]
    {
        for end in ["", "/1.0", "-2", "-v2", " (x)", ";"] {
            let header = format!("NewBot/1.0 {}{end}", name.to_ascii_uppercase());
            assert_eq!(bound_by(&["Wombat", name], &header), Some(name), "{header}");
        }
    }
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
    assert!(message.cause.contains("[verify.nobody]"), "{message}");
}

#[test]
fn an_own_table_keeps_the_known_networks_unless_it_has_its_own() {
    let networks_of = |own: &str| {
        let registry = Registry::with(&toml::from_str(own).unwrap()).unwrap();
        let networks = registry.verifiers()[registry.entry("Googlebot").unwrap().verifier.unwrap()].networks();
        ["66.249.66.1", "192.0.2.1"].map(|address| networks.is_some_and(|networks| networks.contains(ip(address))))
    };
    assert_eq!(networks_of("verify.google.ranges = ['mirror.json']"), [true, false]);
    assert_eq!(networks_of("verify.google.networks = ['192.0.2.0/24']"), [false, true]);
    assert_eq!(networks_of("verify.google.networks = []"), [false, false]);
    let error = toml::from_str::<RegistryFile>("verify.google.networks = ['192.0.2']").unwrap_err();
    assert!(error.message().contains("`192.0.2` is not an address"), "{error}");
}

#[test]
fn presets_hold_the_crawlers_that_are_known_for_their_use_and_no_search_engine() {
    let names = |preset| REGISTRY.names_of_preset(preset, &Purpose::PRESETS).collect::<Vec<_>>();
    for name in ["GPTBot", "CCBot", "Bytespider", "Amazonbot", "meta-externalagent", "Diffbot", "omgilibot"] {
        assert!(names(Purpose::AiTraining).contains(&name), "{name}");
    }
    assert!(names(Purpose::Seo).contains(&"AhrefsBot"));
    let shut_out = Purpose::PRESETS.map(names).concat();
    for entry in REGISTRY.entries().iter().filter(|entry| entry.class == Class::Search || entry.sent_by_people) {
        let mut own_names = entry.fallback.iter().map(String::as_str).chain([&*entry.name]);
        assert!(own_names.all(|name| !shut_out.contains(&name)), "{}", entry.name);
    }
}

#[test]
fn every_built_in_name_is_listed_once_and_found() {
    let file: toml::Table = include_str!("clients.toml").parse().unwrap();
    let listed: usize =
        file["clients"].as_array().unwrap().iter().map(|listing| listing["names"].as_array().unwrap().len()).sum();
    assert_eq!(listed, REGISTRY.entries().len());
    for entry in REGISTRY.entries() {
        let version = if SDK_NAMES.contains(&&*entry.name) { "" } else { "/1.0" };
        check(&format!("{}{version}", entry.name), entry.class, Some(&entry.name));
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

#[test]
fn storebot_verifies_as_a_common_or_a_special_crawler() {
    let verifier = |name| &REGISTRY.verifiers()[REGISTRY.entry(name).unwrap().verifier.unwrap()];
    let storebot = verifier("Storebot-Google");
    for other in [verifier("Googlebot"), verifier("AdsBot-Google")] {
        assert!(other.ranges.iter().all(|list| storebot.ranges.contains(list)));
        assert!(other.dns.iter().all(|host| storebot.dns.contains(host)));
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
