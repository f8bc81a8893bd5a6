use std::path::Path;

use super::document::{Document, Problem};
use super::global::Config;
use super::site::SiteConfig;
use super::values::{AddressSource, HostPattern, Location, StoreUrl, Upstream};

fn site(bytes: &[u8]) -> Result<SiteConfig, Problem> {
    SiteConfig::parse(&Document::new(Path::new("/etc/sites.d/a.toml"), bytes)?)
}

fn global(text: &str) -> Result<Config, Problem> {
    Config::parse(&Document::new(Path::new("/etc/robotgate.toml"), text.as_bytes())?)
}

const SITE: &str = "hosts = ['Bücher.example.']\nupstream = 'http://127.0.0.1:3000'\n";

#[test]
fn a_mistake_gets_its_line_and_a_remedy() {
    for (lines, line, remedy) in [
        ("robot = 'x'", 3, "did you mean `robots`?"),
        ("mode = 'watch'", 3, "enforce, observe"),
        ("wildcard = ['search', 'bots']", 3, "choose from search"),
        ("time_zone = 'Mars/Olympus'", 3, "Europe/Berlin"),
        ("poll = 60", 3, "\"30s\""),
        ("poll = '0s'", 3, "500ms"),
        ("deny_impostors = 'yes'", 3, "a boolean"),
        ("mode = \u{201c}observe\u{201d}", 3, "curly quotes"),
        ("uncharged = [\n'/a',\n'css',\n]", 5, "start it with /"),
        ("[exempt]\nmode = 'observe'", 4, "the last [table] above it"),
        ("[tls]\nkey = 'k'", 3, "both `certificate` and `key`"),
        ("[[rates]]\nrate = '1/s'\n[[rates]]\nrate = '10 per minute'", 6, "requests/time"),
        ("[[rates]]\nrate = '0/1s'", 4, "requests/time"),
        ("[[rates]]\nrate = '1/1s 0100-0200'", 4, "requests/time"),
        ("[[rates]]\npaths = ['/a']", 3, "rate = "),
        ("[[rates]]\nrate = '1/s'\npaths = []", 5, "leave the key out"),
        ("[[rates]]\nrate = '1/s'\npaths = ['search']", 5, "start it with /"),
        ("[[rates]]\nrate = '1/s'\nper = 'ip'", 5, "client, site"),
        ("[rates]\nrate = '1/s'", 3, "[[rates]]"),
        ("[[rates]]\nrate = '1/s'\nclasses = []", 5, "name a class"),
        ("[deny]\naddresses = ['203.0.113.5/2']", 3, "after the slash"),
        ("[defaults]\nmode = 'observe'", 3, "belongs in robotgate.toml"),
        ("rate_wait = '1h'", 3, "5s"),
        ("contact = \"a\\nb\"", 3, "mailto:"),
        ("[origin]\nrobot_concurrency = 0", 4, "a number from 1"),
        ("[origin]\nrobot_classes = 'all'", 4, "leave out"),
        ("[exempt]\nheaders = ['Authorization: x']", 4, "the name alone"),
        ("[exempt]\ncookies = ['*']", 4, "the name alone"),
        ("[deny]\naddresses = ['10.0.0.0/33']", 4, "10.0.0.0/8"),
        ("[bans]\n# the trap\ntrap = '/a*'", 5, "plain path"),
    ] {
        let problem = site(format!("{SITE}{lines}").as_bytes()).unwrap_err();
        assert_eq!(problem.line, Some(line), "{problem}");
        assert!(problem.to_string().contains(remedy), "{problem}");
    }
}

#[test]
fn a_file_saved_on_windows_reads_the_same_or_says_why_not() {
    let windows = format!("\u{feff}{}", SITE.replace('\n', "\r\n\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let clean = site(SITE.as_bytes()).unwrap();
    assert_eq!(clean.hosts, [HostPattern::Exact("xn--bcher-kva.example".into())]);
    assert_eq!([site(windows.as_bytes()).unwrap(), site(&utf16).unwrap()], [clean.clone(), clean]);
    let latin1 = site(b"hosts = ['a']\n# caf\xe9\n").unwrap_err();
    assert_eq!((latin1.line, &*latin1.help), (Some(2), "save the file as UTF-8"));
}

#[test]
fn a_relative_path_starts_at_the_file_that_holds_it() {
    let site = site(b"hosts = '*'\nupstream = ['unix:app.sock']\nrobots = 'r.txt'").unwrap();
    assert_eq!(site.upstream, [Upstream::Unix("/etc/sites.d/app.sock".into())]);
    assert_eq!(site.robots, Some(Location::File("/etc/sites.d/r.txt".into())));
    let config = global("trusted_proxies = ['cdn.txt']").unwrap();
    assert_eq!(config.sites, Path::new("/etc/sites.d"));
    assert_eq!(config.trusted_proxies, [AddressSource::List(Location::File("/etc/cdn.txt".into()))]);
}

#[test]
fn a_mistyped_network_is_not_taken_for_a_file() {
    for network in ["10.0.0.0/33", "10.0.0", "10.0.*", "localhost"] {
        assert!(global(&format!("trusted_proxies = ['{network}']")).unwrap_err().message.contains("not an address"));
    }
}

#[test]
fn a_password_is_never_shown() {
    let problem = global("[store]\nurl = 'redix://:secret@host'").unwrap_err();
    assert!(!problem.rendered().contains("secret"), "{}", problem.rendered());
    assert_eq!("redis://:secret@host:1/2".parse::<StoreUrl>().unwrap().to_string(), "redis://host:1/2");
}

const DEFAULTS: &str = "[defaults]\nmode = 'observe'\nrobots = 'shared.txt'\nuncharged = ['/a']\npages.refusal = 'no.html'\n\
    deny.addresses = 'deny.txt'\ntls = { certificate = 'all.crt', key = 'all.key' }\n\
    [defaults.origin]\nrobot_concurrency = 2\ntimeout = '9s'\n[[defaults.rates]]\nrate = '1/s'";

fn site_with_defaults(text: &str) -> Result<SiteConfig, Problem> {
    global(DEFAULTS).unwrap().defaults.parse_site(&Document::new(Path::new("/etc/sites.d/a.toml"), text.as_bytes())?)
}

#[test]
fn a_site_takes_the_defaults_key_by_key() {
    let mut merged =
        site_with_defaults("hosts = 'a'\nuncharged = []\norigin.timeout = '1s'\ntls.key = 'own.key'").unwrap();
    assert_eq!(
        merged.pages.refusal_named_at.take().map(|line| (line.file, line.number)),
        Some(("/etc/robotgate.toml".into(), 5))
    );
    let written_out = "hosts = 'a'\nuncharged = []\nmode = 'observe'\nrobots = '/etc/shared.txt'\npages.refusal = '/etc/no.html'\n\
        deny.addresses = '/etc/deny.txt'\ntls = { certificate = '/etc/all.crt', key = 'own.key' }\n\
        origin = { robot_concurrency = 2, timeout = '1s' }\nrates = [{ rate = '1/s' }]";
    let mut expected = site(written_out.as_bytes()).unwrap();
    expected.pages.refusal_named_at = None;
    assert_eq!(merged, expected);

    let alone = format!("{SITE}defaults = false");
    assert_eq!(site_with_defaults(&alone), site(alone.as_bytes()));
}

#[test]
fn a_mistake_beside_defaults_is_shown_in_its_own_file() {
    assert_eq!(site_with_defaults("hosts = 'a'\n\nrate_wait = 'x'").unwrap_err().place(), "/etc/sites.d/a.toml:3");
    for (text, line) in
        [("[defaults]\n\nrate_wait = 'x'", 3), ("[defaults]\nhosts = 'a'", 1), ("[defaults.bans]\nstrikes = 101", 2)]
    {
        assert_eq!(global(text).unwrap_err().place(), format!("/etc/robotgate.toml:{line}"), "{text}");
    }
}

fn trusted(text: &str) -> usize {
    global(text).unwrap().trusted_proxies.len()
}

#[test]
fn the_machine_is_trusted_only_where_a_front_end_must_be_on_it() {
    for (listeners, is_trusted) in [
        ("{ address = '127.0.0.1:8080' }", true),
        ("{ address = '[::1]:8080' }, { address = 'unix:/run/gate.sock' }", true),
        ("{ address = '[::]:80' }, { address = '127.0.0.1:8081', mode = 'forward-auth' }", true),
        ("{ address = '127.0.0.1:8443', tls = true, proxy_protocol = true }", true),
        ("{ address = '0.0.0.0:8080' }", false),
        ("{ address = '10.0.0.1:8081', mode = 'forward-auth' }", false),
        ("{ address = '127.0.0.1:8080' }, { address = '[::]:80' }", false),
        ("{ address = '127.0.0.1:8080' }, { address = '127.0.0.1:8443', tls = true }", false),
    ] {
        assert_eq!(trusted(&format!("listen = [{listeners}]")) > 0, is_trusted, "{listeners}");
    }
}

#[test]
fn a_list_that_is_set_stays_as_it_is() {
    assert_eq!(["", "trusted_proxies = []", "trusted_proxies = '10.0.0.1'"].map(trusted), [2, 0, 1]);
}
