//! The parsers that are too small for a fuzz target each. All of them get the same input.

use std::fmt::Display;
use std::net::IpAddr;
use std::path::Path;
use std::str::FromStr;
use std::sync::LazyLock;

use http::{HeaderName, HeaderValue, Method, Version};
use jiff::Timestamp;
use robotgate::access_log::{LineParser, LogFormat, LogRecord};
use robotgate::browser_check::{CheckMarks, parse_check_page};
use robotgate::client::{Class, Verification};
use robotgate::config::{Address, Config, Document, Problem, SiteConfig, Upstream, salvage_hosts};
use robotgate::message::http1::write_request_head;
use robotgate::message::{
    Forwarding, Framing, HeaderLine, HeaderList, Headers, IdentityHeaders, LoopMark, OutgoingRequest, Peer,
    RefusalFormat, Request, claims_a_major_browser, cookies, recorded_line, recorded_url, recorded_user_agent,
    split_url, without_secrets,
};
use robotgate::policy::{BanTarget, RefusalPage};
use robotgate::verify::KeySet;

use super::wire::{random_for, request_by_pingora};

/// The headers whose values robotgate takes apart.
const HEADERS: [&str; 9] = [
    "Accept",
    "Cookie",
    "Referer",
    "Connection",
    "CDN-Loop",
    "X-Forwarded-For",
    "X-Real-IP",
    "Sec-Fetch-Site",
    "User-Agent",
];

/// A key for each type of value that has a parser. `VALUE` stands for the input.
const SITE_SETTINGS: [&str; 14] = [
    "hosts = VALUE",
    "upstream = VALUE",
    "robots = VALUE",
    "robots_add = [VALUE]",
    "poll = VALUE",
    "wildcard = [VALUE]",
    "time_zone = VALUE",
    "contact = VALUE",
    "uncharged = [VALUE]",
    "exempt.addresses = [VALUE]",
    "exempt.methods = [VALUE]",
    "exempt.headers = [VALUE]",
    "exempt.cookies = [VALUE]",
    "[[rates]]\nrate = VALUE",
];
const MAIN_SETTINGS: [&str; 7] = [
    "trusted_proxies = [VALUE]",
    "client_address_header = VALUE",
    "admin.address = VALUE",
    "verify.resolver = VALUE",
    "store.url = VALUE",
    "acme.email = VALUE",
    "acme.directory = VALUE",
];

pub fn small_parsers(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    request_headers(bytes);
    urls(bytes);
    settings(bytes, &text);
    pages(&text);
    logs(&text);
    if let Ok(keys) = KeySet::parse(bytes) {
        assert!(keys.find("", 0).is_none_or(|key| !key.has_signed(bytes, &[])), "an empty signature is good");
    }
}

fn is_printable(text: &str) -> bool {
    !text.chars().any(char::is_control)
}

/// Each line of the input is a line of each header.
fn request_headers(bytes: &[u8]) {
    let values = bytes.split(|byte| *byte == b'\n').filter(|value| HeaderValue::from_bytes(value).is_ok()).take(3);
    let lines: HeaderList =
        values.flat_map(|value| HEADERS.map(|name| HeaderLine { name, value: value.trim_ascii() })).collect();
    let headers = lines.headers();
    assert!(cookies(headers).all(|(name, value)| !name.contains(&b'=') && !value.contains(&b';')));
    let names_html = bytes.to_ascii_lowercase().windows(9).any(|word| word == b"text/html");
    assert!(names_html || RefusalFormat::preferred_by(headers) != RefusalFormat::Html);

    let (target, time) = ([b"/", bytes].concat(), Timestamp::UNIX_EPOCH.into());
    let request = Request { headers: Some(headers), host: "a", ..Request::new(time, bytes, &target, None) };
    _ = (request.kind(), request.contradicts_its_name(), request.is_for_an_asset(), claims_a_major_browser(bytes));
    assert!(!(request.asks_for_a_page() && request.prefers_a_feed()), "only one type comes first");

    static LOOP_MARK: LazyLock<LoopMark> = LazyLock::new(|| LoopMark::new(1));
    assert_eq!(LOOP_MARK.proven_findings(0, headers, Timestamp::UNIX_EPOCH), None, "a forged proof");
    for peer_is_trusted in [false, true] {
        as_the_origin_gets_them(headers, peer_is_trusted, &LOOP_MARK);
    }
}

fn as_the_origin_gets_them(headers: Headers, peer_is_trusted: bool, loop_mark: &LoopMark) {
    let address = IpAddr::from([198, 51, 100, 7]);
    let peer = Peer::new(address, false);
    let forwarding = Forwarding {
        identity: IdentityHeaders { class: Class::Browser, crawler: None, verification: Verification::Unchecked },
        client: address,
        peer_is_trusted,
        hop: peer.hop(headers, peer_is_trusted, false),
        judged_mark: None,
        address_header: HeaderName::from_static("x-real-ip"),
        hidden_marks: Some(&CheckMarks),
        first_headers: None,
    };
    let edits = forwarding.request_edits(&OutgoingRequest {
        headers,
        client_version: Version::HTTP_2,
        host: b"a",
        framing: Framing::Unstated,
        is_websocket: false,
        peer: &peer,
        loop_mark,
    });
    let mut written = Vec::new();
    write_request_head(&Method::GET, b"/", headers, &edits, &mut written);
    let got = request_by_pingora(&written).expect("what we write is a request").headers;
    let lines = |name| Vec::from_iter(got.get_all(name).iter().map(|value| String::from_utf8_lossy(value.as_bytes())));

    assert!(lines("host") == ["a"] && lines("robotgate-class") == ["browser"] && lines("connection").is_empty());
    assert!(matches!(&lines("cdn-loop")[..], [only] if only.ends_with("robotgate-0000000000000001")));
    let [hops] = &lines("x-forwarded-for")[..] else { panic!("X-Forwarded-For is not one line") };
    assert!(hops == "198.51.100.7" || peer_is_trusted && hops.ends_with(", 198.51.100.7"), "the hops are {hops}");
    let has_a_pass = |line: &str| line.split(';').any(|cookie| cookie.trim_ascii().starts_with("robotgate="));
    assert!(!lines("cookie").iter().any(|line| has_a_pass(line)), "the origin sees a pass");
}

fn urls(bytes: &[u8]) {
    for url in [bytes, &[b"/", bytes].concat(), &[b"http://", bytes].concat()] {
        if let Some((authority, target)) = split_url(url) {
            assert!(target.starts_with(b"/") && !target.contains(&b'#'));
            assert!(authority.is_none_or(|authority| !authority.iter().any(|byte| b"/?#".contains(byte))));
        }
        let clean = without_secrets(url);
        assert!(clean == url || clean.windows(8).any(|word| word == b"REDACTED"), "a change that does not show");
        for limit in [20, 4096] {
            let shown =
                [&*recorded_url(url, limit), &recorded_user_agent(url, limit), &recorded_line(url, limit)].concat();
            assert!(is_printable(&shown));
        }
    }
    let with_a_secret = [b"/a?", bytes, b"&password=hunter2"].concat();
    assert!(!without_secrets(&with_a_secret).ends_with(b"hunter2"), "what comes first hides a secret");
}

/// The input is a whole file, and the value of one key of each file.
fn settings(bytes: &[u8], text: &str) {
    let parse_site = |file: &[u8]| Document::new(Path::new("a"), file).and_then(|file| SiteConfig::parse(&file)).err();
    let parse_main = |file: &[u8]| Document::new(Path::new("a"), file).and_then(|file| Config::parse(&file)).err();
    let is_safe_to_show = |problem: &Problem| problem.rendered().split('\n').all(is_printable);
    assert!(parse_site(bytes).iter().chain(&parse_main(bytes)).all(is_safe_to_show));

    let (mut random, value) = (random_for(bytes), format!("\"{}\"", text.chars().map(toml_escape).collect::<String>()));
    let [site, main] =
        [&SITE_SETTINGS[..], &MAIN_SETTINGS].map(|keys| keys[random.usize(..keys.len())].replace("VALUE", &value));
    for problem in parse_site(site.as_bytes()).iter().chain(&parse_main(main.as_bytes())) {
        assert!(is_safe_to_show(problem) && !problem.help.starts_with("the keys here are"), "{problem}");
    }

    assert!(salvage_hosts(&[b"hosts = ", bytes].concat()).iter().all(|host| is_printable(&host.to_string())));
    reads_back::<Address>(text);
    reads_back::<Upstream>(text);
    reads_back::<BanTarget>(text);
}

fn toml_escape(character: char) -> String {
    let needs_escape = character.is_control() || matches!(character, '"' | '\\');
    if needs_escape { format!("\\u{:04x}", u32::from(character)) } else { character.into() }
}

fn reads_back<T: FromStr + Display>(text: &str) {
    if let Ok(value) = text.parse::<T>() {
        let shown = value.to_string();
        assert_eq!(shown.parse::<T>().ok().map(|again| again.to_string()), Some(shown));
    }
}

fn pages(text: &str) {
    match RefusalPage::parse(text) {
        Ok(page) => assert!(text.contains("{{") || page.render(|_| "a value".into()) == text),
        Err((offset, _)) => assert!(text.is_char_boundary(offset)),
    }
    assert!(parse_check_page(text).is_err() || text.contains("head") && text.contains("button"));
}

/// The first line is a format, or the columns of a W3C log, and the others are read by it.
fn logs(text: &str) {
    let (first, rest) = text.split_once('\n').unwrap_or((text, text));
    let format = format!("$msec {first} $request_uri \"$http_user_agent\"").parse::<LogFormat>();
    let (mut parser, mut record) = (LineParser::new(first.parse().or(format).ok()), LogRecord::default());
    parser.parse(format!("#Fields: date time {first} cs-uri-stem").as_bytes(), &mut record);
    for line in rest.lines().take(3) {
        for line in [line.into(), format!("1767600000.5 {line} /a \"b\""), format!("2026-01-05 10:00:00 {line} /a")] {
            let (kind, mut again) = (parser.parse(line.as_bytes(), &mut record), LogRecord::default());
            assert_eq!(parser.parse(line.as_bytes(), &mut again), kind, "a second reading differs");
        }
    }
}
