//! Generates a request and an origin's response from parts that each say what must become of them.

use fastrand::Rng;

use self::Fate::{Dropped, Kept, KeptFromProxies, Refused};
use crate::support::{FIREFOX, GPTBOT};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Kept,
    /// Kept only if the peer is a trusted proxy.
    KeptFromProxies,
    Dropped,
    /// The client gets this status from robotgate itself.
    Refused(u16),
}

pub type Part = (&'static str, Fate);

const MALFORMED: Fate = Refused(400);
const BAD_GATEWAY: Fate = Refused(502);

pub const ROBOTS_TXT: &str = "User-agent: *\nDisallow: /no\n";
pub const ORIGINS_DATE: &str = "Date: Mon, 05 Jan 2026 10:00:00 GMT";

// The first of each list is the usual one.
const METHODS: &[Part] = &[
    ("GET", Kept),
    ("HEAD", Kept),
    ("POST", Kept),
    ("get", Kept),
    ("OPTIONS", Kept),
    ("PURGE", Kept),
    ("GET ", MALFORMED),
];
const TARGETS: &[Part] = &[
    ("/page", Kept),
    ("/no", Kept),
    ("/a/../no?b", Kept),
    ("//a%2Fb?c=%20&d", Kept),
    ("/é", Kept),
    ("/a#b", Kept),
    ("/a\"<b>", Kept),
    ("/a b", Kept),
    ("/?", Kept),
    ("*", Kept),
    ("page", MALFORMED),
    ("http://example.org/page", Kept),
    ("/page?robotgate=1", Kept),
    ("/a\\b|{c}", Kept),
    ("/a\tb", Kept),
];
const VERSIONS: &[Part] = &[
    ("HTTP/1.1", Kept),
    ("HTTP/1.0", Kept),
    ("HTTP/1.2", MALFORMED),
    ("http/1.1", MALFORMED),
    ("HTTP/1.1 ", MALFORMED),
];
const LINE_ENDS: &[Part] = &[("\r\n", Kept), ("\n", Kept), ("\r", MALFORMED), ("\r\r\n", MALFORMED)];
const HOSTS: &[Part] = &[
    ("Host: example.org", Kept),
    ("host:EXAMPLE.org.:80 ", Kept),
    ("Host: example.org:99999", Kept),
    ("Host: example.org:", Kept),
    ("Host: other.org", Refused(421)),
    ("Host: [::1]", Refused(421)),
    ("Host: ", Refused(421)),
    ("X-No-Host: 1", Kept),
    ("Host: a@example.org", MALFORMED),
    ("Host: example.org:x", MALFORMED),
    ("Host: example.org\r\nHost: example.org", MALFORMED),
];
const REQUEST_HEADERS: &[Part] = &[
    ("Accept: */*", Kept),
    ("Accept: application/json", Kept),
    ("Cookie: a=1", Kept),
    ("cookie: robotgate_pass=1; b=2", Kept),
    ("X-Empty:", Kept),
    ("x-MIXED: \t a \t", Kept),
    ("X-Text: é\t;", Kept),
    ("CDN-Loop: other", Kept),
    ("Referer: http://example.org/?robotgate=1", Kept),
    ("Expect: nothing", Kept),
    ("X-Forwarded-For: 192.0.2.1", KeptFromProxies),
    ("X-Forwarded-Proto: https", KeptFromProxies),
    ("X-Real-IP: 192.0.2.3", KeptFromProxies),
    ("x-real-ip: 192.0.2.4\r\nX-REAL-IP: 192.0.2.5", KeptFromProxies),
    ("X_Forwarded_For: 192.0.2.2", Dropped),
    ("Robotgate-Class: search", Dropped),
    ("Connection: keep-alive", Dropped),
    ("Connection: Close", Dropped),
    ("Connection: x-hop, host\r\nX-Hop: 1", Dropped),
    ("Keep-Alive: timeout=0", Dropped),
    ("TE: trailers", Dropped),
    ("Proxy-Connection: close", Dropped),
    ("Upgrade: h2c", Dropped),
    (" folded", MALFORMED),
    ("No colon", MALFORMED),
    ("X-Nul: a\0b", MALFORMED),
    ("X-Del: a\x7fb", MALFORMED),
    (": no name", MALFORMED),
];
/// The header that frames a body, the bytes after the head, and the body that they stand for.
const REQUEST_BODIES: &[(Part, &str, &str)] = &[
    (("X-Body: none", Kept), "", ""),
    (("Content-Length: 0", Kept), "", ""),
    (("Content-Length: 19", Kept), "GET /no HTTP/1.1\r\n\n", "GET /no HTTP/1.1\r\n\n"),
    (("Transfer-Encoding: chunked", Kept), "1\r\na\r\n0\r\n\r\n", "a"),
    (("Content-Length: 0\r\nContent-Length: 1", MALFORMED), "a", ""),
    (("Content-Length : 1", MALFORMED), "a", ""),
    (("Transfer-Encoding: identity", MALFORMED), "", ""),
    (("Transfer-Encoding : chunked", MALFORMED), "0\r\n\r\n", ""),
];
const STATUS_LINES: &[Part] = &[
    ("HTTP/1.1 200 OK", Kept),
    ("HTTP/1.1 404 Gone Fishing", Kept),
    ("HTTP/1.1 200", Kept),
    ("HTTP/1.1 200 ", Kept),
    ("HTTP/1.1 200 Très bien", Kept),
    ("HTTP/1.0 200 OK", Kept),
    ("HTTP/1.1 204 No Content", Kept),
    ("HTTP/1.1 304 Not Modified", Kept),
    ("HTTP/1.1 999 Odd", Kept),
    ("HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 200 OK", Kept),
    ("HTTP/1.1 099 Low", BAD_GATEWAY),
    ("HTTP/1.1 101 Switching Protocols", BAD_GATEWAY),
    ("ICY 200 OK", BAD_GATEWAY),
];
const RESPONSE_HEADERS: &[Part] = &[
    ("Content-Type: text/html", Kept),
    ("Content-Type: text/event-stream", Kept),
    ("Set-Cookie: a=1", Kept),
    ("set-cookie: b=2", Kept),
    (ORIGINS_DATE, Kept),
    ("X-Empty:", Kept),
    ("X-Text: é ", Kept),
    ("X-Space : a", Kept),
    ("Connection: x-hop, content-length\r\nX-Hop: 1", Dropped),
    ("Keep-Alive: timeout=5", Dropped),
    ("Upgrade: h2c", Dropped),
    ("Trailer: x", Dropped),
    ("No colon", BAD_GATEWAY),
];

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[if random.u8(..6) == 0 { random.usize(..choices.len()) } else { 0 }]
}

fn pick_headers(random: &mut Rng, choices: &[Part]) -> Vec<Part> {
    (0..random.usize(..3)).map(|_| choices[random.usize(..choices.len())]).collect()
}

fn refusals<'a>(parts: impl IntoIterator<Item = &'a Part>) -> Vec<u16> {
    parts.into_iter().filter_map(|(_, fate)| if let Refused(status) = fate { Some(*status) } else { None }).collect()
}

#[derive(Debug)]
pub struct Request {
    pub sent: String,
    pub method: &'static str,
    /// As the origin must get it, but for escapes.
    pub target: String,
    pub headers: Vec<Part>,
    pub body: &'static str,
    /// One status for each reason to refuse it. With none, it must reach the origin.
    pub refusals: Vec<u16>,
    pub keeps_alive: bool,
    /// Whether robotgate's own reader must take it, or must not. `None` where either is right.
    pub is_plain: Option<bool>,
}

impl Request {
    pub fn of_case(case: u64) -> Self {
        let random = &mut Rng::with_seed(case);
        let parts = [METHODS, TARGETS, VERSIONS, LINE_ENDS, HOSTS].map(|choices| pick(random, choices));
        let [method, target, version, line_end, host] = parts.map(|(text, _)| text);
        let any_character = format!("{}{}", ["", "?"][random.usize(..2)], char::from(random.u8(b' '..=0x7f)));
        let target = target.to_owned() + if target == "/page" { pick(random, &["", &any_character]) } else { "" };
        let agent = [FIREFOX, GPTBOT][random.usize(..2)];
        let (framing, sent_body, body) = pick(random, REQUEST_BODIES);
        let headers = pick_headers(random, REQUEST_HEADERS);

        let (is_http_1_0, is_full_url) = (version == "HTTP/1.0", target.starts_with("http:"));
        let has_host = host != "X-No-Host: 1";
        let mut refusals = refusals(parts.iter().chain(&headers).chain([&framing]));
        let between_parts = [
            (agent == GPTBOT && target.contains("/no"), 403),
            (target == "*" && method != "OPTIONS", 400),
            (!has_host && !is_full_url, if is_http_1_0 { 421 } else { 400 }),
            (has_host && is_full_url && host != HOSTS[0].0, 400),
            (is_http_1_0 && framing.0.starts_with("Transfer-Encoding"), 400),
        ];
        refusals.extend(between_parts.iter().filter(|(holds, _)| *holds).map(|(_, status)| status));

        let own_lines = [format!("X-Case: {case}"), format!("User-Agent: {agent}")];
        let mut sent = format!("{method} {target} {version}{line_end}");
        for line in [host, &own_lines[0], &own_lines[1], framing.0].into_iter().chain(headers.iter().map(|part| part.0))
        {
            sent.extend([line, line_end]);
        }
        sent.extend(["\r\n", sent_body]);
        let target = target.trim_start_matches("http://example.org").split('#').next().unwrap().into();
        let keeps_alive = !is_http_1_0 && !sent.contains("Connection: Close");
        let is_malformed = [parts[0], parts[2], parts[3]].iter().chain(&headers).any(|(_, fate)| *fate == MALFORMED);
        let says = |name: &str| sent.contains(&format!("\n{name}:"));
        let is_ordinary = sent.contains(" /page HTTP") && host == HOSTS[0].0 && line_end == "\r\n";
        let is_plain = if is_malformed || !sent_body.is_empty() || says("Upgrade") || says("Expect") {
            Some(false)
        } else {
            (is_ordinary && framing == REQUEST_BODIES[0].0 && !says("Connection")).then_some(true)
        };
        Self { sent, method, target, headers, body, refusals, keeps_alive, is_plain }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    KeepsAlive,
    Closes,
    ClosesTooEarly,
    ClosesWithoutAByte,
}

pub struct Answer {
    pub sent: String,
    pub ending: Ending,
    /// 502 if the client must not get it.
    pub status: u16,
    pub headers: Vec<Part>,
    pub body: String,
}

impl Answer {
    pub fn of_case(case: u64, method: &str) -> Self {
        let random = &mut Rng::with_seed(!case);
        let (status_line, headers) = (pick(random, STATUS_LINES), pick_headers(random, RESPONSE_HEADERS));
        let length = pick(random, &[20, 1, 16_300, 40_000, 100_000]);
        let mut body = "HTTP/1.1 200 Fake\r\n\r\n".repeat(length / 20 + 1)[..length].to_owned();
        let (framing, mut sent_body, mut ending) = match random.u8(..16) {
            0..3 => {
                ("Transfer-Encoding: chunked".into(), format!("{length:x}\r\n{body}\r\n0\r\n\r\n"), Ending::KeepsAlive)
            }
            3 => ("X-Length: none".into(), body.clone(), Ending::Closes),
            4 => (format!("Content-Length: {}", length + 1), body.clone(), Ending::ClosesTooEarly),
            5 => return Self { sent: String::new(), ending: Ending::ClosesWithoutAByte, status: 502, headers, body },
            _ => (format!("content-length: {length}"), body.clone(), Ending::KeepsAlive),
        };
        let final_line = status_line.0.lines().last().unwrap();
        let status = final_line.split(' ').nth(1).unwrap().parse().unwrap();
        if method == "HEAD" || matches!(status, 204 | 304) {
            (body, sent_body, ending) = (String::new(), String::new(), Ending::KeepsAlive);
        }
        let lines = [status_line.0, &framing].into_iter().chain(headers.iter().map(|part| part.0));
        let sent = lines.flat_map(|line| [line, "\r\n"]).chain(["\r\n", &sent_body]).collect();
        let status = refusals(headers.iter().chain([&status_line])).pop().unwrap_or(status);
        Self { sent, ending, status, headers, body }
    }
}
