//! What must hold for any bytes given to each parser. The fuzz targets and the seeded tests share these.

mod chunks;
mod heads;
mod small_parsers;
mod wire;

pub use chunks::{chunked_request, chunked_response};
pub use heads::{proxy_header, request_head, response_head};
pub use small_parsers::small_parsers;

use http::{HeaderMap, HeaderValue};
use robotgate::site::{SiteRules, policy_of};
use std::sync::LazyLock;
use std::time::{Duration, UNIX_EPOCH};

use robotgate::access_log::{LineKind, LineParser, LogRecord};
use robotgate::browser_check::{PageTicket, PassKind, Signer, split_ticket};
use robotgate::client::{AddressSet, Class, NameIndex, Registry, client_address, parse_network};
use robotgate::config::SiteConfig;
use robotgate::message::Request;
use robotgate::policy::{Addition, Rules, compose, lint};
use robotgate::robots::{Case, Effort, Robots, Target};
use robotgate::store::SigningKeys;

static REGISTRY: LazyLock<Registry> = LazyLock::new(Registry::built_in);

fn is_printable(text: &str) -> bool {
    !text.chars().any(char::is_control)
}

pub fn robots(bytes: &[u8]) {
    let rules = Rules::new(bytes.to_vec().into(), Case::Sensitive, &REGISTRY);
    let config = SiteConfig { enforce_signals: true, ..SiteConfig::default() };
    for notice in
        lint(&policy_of(&config, Default::default(), &REGISTRY, SiteRules::default()), &rules, &REGISTRY, false)
    {
        assert!(
            is_printable(&notice.message)
                && is_printable(&notice.help)
                && is_printable(&rules.robots.quote(notice.line))
        );
    }
    // The compiled form finds a rule for each rule's own example, and it is a line of the file.
    for group in rules.robots.groups().take(20) {
        for path in rules.robots.rules_of(&group).map(|rule| rule.pattern.example()) {
            let hit = group.longest_match(&path, &mut Effort::default()).expect("a rule matches its example");
            assert!(!rules.robots.quote(hit.line()).is_empty());
        }
    }
}

/// The input's parts between `|` are the site's own file and its additions.
pub fn additions(bytes: &[u8]) {
    let mut files = bytes.split(|byte| *byte == b'|').map(|part| [b"User-agent: ", part].concat()).take(3);
    let own = Rules::new(files.next().unwrap_or_default().into(), Case::Sensitive, &REGISTRY);
    let additions: Vec<Addition> = files.map(|text| Addition { label: "a list".into(), text: text.into() }).collect();
    let composition = compose(&own, &additions, &[], &REGISTRY);
    assert!(str::from_utf8(&composition.text).is_ok());
    let composed = Rules::with_sources(composition.text.into(), composition.sources, Case::Sensitive, &REGISTRY);

    let examples = own.robots.rules().chain(composed.robots.rules()).take(40).map(|rule| rule.pattern.example());
    let paths: Vec<Vec<u8>> =
        examples.flat_map(|path| ["", "a", "/b", ".c"].map(|end| [&path, end.as_bytes()].concat())).collect();
    for header in ["GPTBot", "Googlebot", "Googlebot-Image", "Applebot", "OtherBot", "OtherBot (like GPTBot)"] {
        let identity = REGISTRY.identify(header.as_bytes());
        let [before, after] =
            [&own, &composed].map(|rules| rules.bind(&identity, &Class::ALL).map(|binding| binding.group));
        let Some(before) = before else { continue };
        let after = after.expect("it keeps a group");
        assert!(before.timing.is_empty() || !after.timing.is_empty() || after.shuts_out(), "{header} loses its timing");
        for path in &paths {
            assert!(!before.disallows(path) || after.disallows(path), "{header} is freed at {}", path.escape_ascii());
        }
    }
}

/// The input replaces, or is put into, each header of a well-formed signature.
pub fn signature(bytes: &[u8]) {
    let genuine = [
        ("signature-agent", r#"a="https://a.example""#),
        (
            "signature-input",
            r#"s=("@authority" "signature-agent";key="a");created=1;expires=2;keyid="k";tag="web-bot-auth""#,
        ),
        ("signature", "s=:AAAA:"),
    ];
    for (changed, text) in genuine {
        let (start, end) = text.as_bytes().split_at(usize::from(*bytes.first().unwrap_or(&0)).min(text.len()));
        let inserted = [start, bytes.get(1..).unwrap_or_default(), end].concat();
        for value in [bytes, &inserted].into_iter().flat_map(HeaderValue::from_bytes) {
            let mut headers = HeaderMap::new();
            genuine.iter().for_each(|(name, text)| _ = headers.insert(*name, HeaderValue::from_static(text)));
            headers.insert(changed, value);
            let time = robotgate::time::Time::from(jiff::Timestamp::UNIX_EPOCH);
            let lines = robotgate::message::lines_of(&headers);
            let request = Request { headers: Some(lines.headers()), ..Request::new(time, b"", b"/a?b", None) };
            let signatures = request.signatures();
            assert!(signatures.len() <= 2);
            for signature in signatures.into_iter().flatten() {
                let Some(base) = signature.base(&request, b"one.example") else { continue };
                assert_ne!(Some(&base), signature.base(&request, b"two.example").as_ref(), "the host is covered");
                assert!(String::from_utf8_lossy(&base).contains("\"signature-agent\""), "the agent is covered");
                assert!(
                    base.split(|byte| *byte == b'\n').all(|line| line.starts_with(b"\"")),
                    "no line is smuggled in"
                );
            }
        }
    }
}

pub fn path(bytes: &[u8]) {
    static PRIVATE: LazyLock<Robots> =
        LazyLock::new(|| Robots::parse(b"User-agent: *\nDisallow: /p/", Case::Sensitive));
    let raw = [b"/", bytes].concat();
    let target = Target::new(&raw, Case::Sensitive);
    assert_eq!(Target::new(target.sent(), Case::Sensitive).sent(), target.sent(), "the normal form is stable");
    assert!(target.resolved().all(|form| form.starts_with(b"/")));

    // What a server that decodes first and then walks the segments would open.
    let path = raw.split(|byte| *byte == b'?').next().unwrap_or_default();
    let decoded: Vec<u8> = percent_encoding::percent_decode(path).collect();
    let mut opened = Vec::new();
    for segment in decoded.split(|byte| *byte == b'/') {
        match segment {
            b"" | b"." => {}
            b".." => _ = opened.pop(),
            name => opened.push(name),
        }
    }
    if matches!(opened[..], [b"p", _, ..]) {
        assert!(
            PRIVATE.wildcard().and_then(|group| group.judge(&target, &mut Effort::default())).is_some(),
            "a spelling gets by"
        );
    }
}

pub fn user_agent(bytes: &[u8]) {
    static NAMES: LazyLock<NameIndex> =
        LazyLock::new(|| NameIndex::new(["a", "Foo Bar", "008", "Code"].into_iter(), &REGISTRY));
    let identity = REGISTRY.identify(bytes);
    let again = REGISTRY.identify(bytes);
    assert_eq!(
        (again.class, again.name, again.basis),
        (identity.class, identity.name, identity.basis),
        "the memo is exact"
    );
    // Names go into headers, and into robots.txt lines that are ready to paste.
    assert!(
        identity.name.is_none_or(|name| name.len() <= 64
            && name.bytes().all(|byte| (b' '..=b'~').contains(&byte) && !b"#:<\"".contains(&byte)))
    );
    assert!(identity.class != Class::Browser || NAMES.find(&identity).is_none_or(|place| place == 1));
}

pub fn forwarded(bytes: &[u8]) {
    let trusted: AddressSet = parse_network("10.0.0.0/8").into_iter().collect();
    let (proxy, client) = ([10, 0, 0, 1].into(), [192, 0, 2, 1].into());
    client_address(proxy, bytes.split(|byte| *byte == b'\n'), &trusted);
    assert_eq!(
        client_address(client, [bytes].into_iter(), &trusted).address,
        client,
        "an untrusted peer is not believed"
    );
    let appended = [bytes, b", 192.0.2.1"].concat();
    assert_eq!(
        client_address(proxy, [&appended[..]].into_iter(), &trusted).address,
        client,
        "nothing a client writes outweighs the proxy"
    );
    _ = robotgate::reload::parse_list(bytes);
    assert!(
        robotgate::message::normal_host(bytes)
            .is_none_or(|host| is_printable(&host) && !host.contains(['/', '"', ' ']))
    );
}

pub fn log_line(bytes: &[u8]) {
    let (mut parser, mut record, mut again) = (LineParser::default(), LogRecord::default(), LogRecord::default());
    let parsed = parser.parse(bytes, &mut record);
    // What an earlier line left in the buffers changes nothing.
    parser.parse(br#"h 10.0.0.1 - - [01/Jan/2020:00:00:00 +0000] "GET /x HTTP/1.1" 200 9 "-" "A""#, &mut again);
    assert_eq!(parser.parse(bytes, &mut again), parsed);
    assert!(parsed != LineKind::Request || record == again);
}

pub fn pass(bytes: &[u8]) {
    static KEYS: LazyLock<SigningKeys> = LazyLock::new(Default::default);
    let at =
        |second| Signer { keys: &KEYS, site: "a", now: (UNIX_EPOCH + Duration::from_secs(second)).try_into().unwrap() };
    let (signer, a_week_later) = (at(1_800_000_000), at(1_800_000_000 + 7 * 86_400));
    let (pass, ticket) = (signer.new_pass(PassKind::Checked).into_bytes(), signer.with_open_ticket(b"/a"));
    let (_, ticket) = split_ticket(&ticket).expect("a ticket");
    let opens = |signer: Signer, to, ticket| matches!(signer.read_ticket(to, ticket), Some(PageTicket::Open));
    assert!(signer.read_pass(&pass).is_some() && opens(signer, b"/a", ticket));
    assert!(a_week_later.read_pass(&pass).is_none() && !opens(at(1_800_000_060), b"/a", ticket), "both expire");
    assert!(bytes == b"/a" || !opens(signer, bytes, ticket), "a ticket opens one URL");

    let place = bytes.first().copied().unwrap_or_default().into();
    let forgeries = |genuine: &[u8]| {
        let (start, end) = genuine.split_at(usize::min(place, genuine.len()));
        let overwritten = [start, bytes, end.get(bytes.len()..).unwrap_or_default()].concat();
        let mut all =
            vec![bytes.to_vec(), bytes.repeat(100), [start, bytes, end].concat(), overwritten, start.to_vec()];
        all.retain(|forgery| forgery != genuine);
        all
    };
    for forgery in [forgeries(&pass), forgeries(ticket)].concat() {
        assert!(signer.read_pass(&forgery).is_none(), "a forged pass");
        assert!(!matches!(signer.read_ticket(b"/a", &forgery), Some(PageTicket::Open)), "a forged ticket");
    }
    split_ticket(bytes);
}
