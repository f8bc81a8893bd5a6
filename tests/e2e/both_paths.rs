//! The short path and the general one get the same generated messages, and must pass on the same.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;

use crate::support::*;

const CASES: u64 = 1000;

/// Keeps the requests around each case off the short path, so that its metric counts generated ones only.
const NOT_PLAIN: &str = "Content-Length: 0\r\n";

// The first of each list is the usual one.
const METHODS: &[&str] = &["GET", "HEAD", "POST", "get", "OPTIONS", "GET "];
const TARGETS: &[&str] = &[
    "/page",
    "/no",
    "/robots.txt",
    "/a/../no?b",
    "//a%2Fb?c=%20&d",
    "/é",
    "/a#b",
    "/a\"<b>",
    "/a b",
    "/?",
    "*",
    "page",
    "http://example.org/page",
    "/page?robotgate=1",
    "/a\\b|{c}",
    "/a\tb",
];
const VERSIONS: &[&str] = &["HTTP/1.1", "HTTP/1.0", "HTTP/1.2", "http/1.1", "HTTP/1.1 "];
const LINE_ENDS: &[&str] = &["\r\n", "\n", "\r", "\r\r\n"];
const HOSTS: &[&str] = &[
    "Host: example.org",
    "host:EXAMPLE.org.:80 ",
    "Host: other.org",
    "Host: ",
    "Host: a@example.org",
    "Host: example.org:x",
    "X-No-Host: 1",
    "Host: example.org\r\nHost: example.org",
    "Host: example.org:99999",
    "Host: [::1]",
    "Host: example.org:",
];
const REQUEST_HEADERS: &[&str] = &[
    "Accept: */*",
    "Accept: application/json",
    "Cookie: a=1",
    "cookie: robotgate_pass=1; b=2",
    "X-Empty:",
    "x-MIXED: \t a \t",
    "X-Text: é\t;",
    "X-Forwarded-For: 192.0.2.1",
    "X_Forwarded_For: 192.0.2.2",
    "X-Forwarded-Proto: https",
    "X-Real-IP: 192.0.2.3",
    "x-real-ip: 192.0.2.4\r\nX-REAL-IP: 192.0.2.5",
    "Robotgate-Class: search",
    "CDN-Loop: other",
    "Connection: keep-alive",
    "Connection: Close",
    "Connection: x-mixed, host",
    "Keep-Alive: timeout=0",
    "TE: trailers",
    "Proxy-Connection: close",
    "Upgrade: h2c",
    "Content-Length: 0",
    "Content-Length : 5",
    "Transfer-Encoding: identity",
    "Transfer-Encoding : chunked",
    " folded",
    "No colon",
    "X-Nul: a\0b",
    "X-Del: a\x7fb",
    ": no name",
    "Referer: http://example.org/?robotgate=1",
    "Expect: nothing",
];
const REQUEST_BODIES: &[(&str, &str)] = &[
    ("X-Body: none", ""),
    ("Content-Length: 19", "GET /no HTTP/1.1\r\n\n"),
    ("Transfer-Encoding: chunked", "1\r\na\r\n0\r\n\r\n"),
];
const STATUS_LINES: &[&str] = &[
    "HTTP/1.1 200 OK",
    "HTTP/1.1 404 Gone Fishing",
    "HTTP/1.1 200",
    "HTTP/1.1 200 ",
    "HTTP/1.1 200 Très bien",
    "HTTP/1.0 200 OK",
    "HTTP/1.1 204 No Content",
    "HTTP/1.1 304 Not Modified",
    "HTTP/1.1 426 Upgrade Required",
    "HTTP/1.1 999 Odd",
    "HTTP/1.1 099 Low",
    "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\nHTTP/1.1 200 OK",
    "HTTP/1.1 101 Switching Protocols",
    "ICY 200 OK",
];
const RESPONSE_HEADERS: &[&str] = &[
    "Content-Type: text/html",
    "Set-Cookie: a=1",
    "set-cookie: b=2",
    "Date: Mon, 05 Jan 2026 10:00:00 GMT",
    "X-Empty:",
    "X-Text: é ",
    "Connection: keep-alive",
    "Connection: close",
    "Connection: x-text, content-length",
    "Keep-Alive: timeout=5",
    "Upgrade: h2c",
    "X-Space : a",
    "X-Fold: a\r\n b",
    "No colon",
    "Trailer: x",
    "Content-Type: text/event-stream",
];

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[if random.u8(..6) == 0 { random.usize(..choices.len()) } else { 0 }]
}

fn head(random: &mut Rng, first_lines: Vec<String>, more: &[&str]) -> String {
    let more: Vec<String> = (0..random.usize(..3)).map(|_| more[random.usize(..more.len())].into()).collect();
    let line_end = pick(random, LINE_ENDS);
    first_lines.into_iter().chain(more).map(|line| line + line_end).collect::<String>() + "\r\n"
}

fn request(case: u64) -> String {
    let random = &mut Rng::with_seed(case);
    let [method, target, version] = [METHODS, TARGETS, VERSIONS].map(|choices| pick(random, choices));
    let any_character = format!("{}{}", ["", "?"][random.usize(..2)], char::from(random.u8(b' '..=0x7f)));
    let line = format!("{method} {target}{} {version}", pick(random, &["", &any_character]));
    let (agent, (framing, body)) = ([FIREFOX, GPTBOT, "curl/8"][random.usize(..3)], pick(random, REQUEST_BODIES));
    let lines = vec![
        line,
        pick(random, HOSTS).into(),
        format!("X-Case: {case}"),
        format!("User-Agent: {agent}"),
        framing.into(),
    ];
    head(random, lines, REQUEST_HEADERS) + body
}

/// What the origin does after its response.
#[derive(PartialEq)]
enum Then {
    GoesOn,
    Closes,
    /// It has sent too much. If that came late, no proxy could tell it from the next response.
    MustNotBeSplit,
}

fn response(case: u64, is_head: bool) -> (String, Then) {
    let random = &mut Rng::with_seed(!case);
    let status = pick(random, STATUS_LINES);
    let length = pick(random, &[20, 0, 1, 16_300, 40_000, 100_000]);
    let body = "HTTP/1.1 200 Fake\r\n\r\n".repeat(length / 20 + 1)[..length].to_owned();
    let chunked = format!("{}0\r\n\r\n", if length == 0 { String::new() } else { format!("{length:x}\r\n{body}\r\n") });
    let (framing, body, then) = match if random.bool() { 0 } else { random.u8(..12) } {
        1 => ("Transfer-Encoding: chunked".into(), chunked, Then::GoesOn),
        2 => (format!("Content-Length: {}\r\nTransfer-Encoding: chunked", chunked.len()), chunked, Then::GoesOn),
        3 => ("X-Length: none".into(), body, Then::Closes),
        4 => (format!("Content-Length: {}", length + 1), body, Then::Closes),
        5 => (format!("Content-Length: {}", length.min(50)), "x".repeat(length.min(50) + 9), Then::MustNotBeSplit),
        6 => (format!("Content-Length: {length}\r\nContent-Length: {length}"), body, Then::GoesOn),
        7 => (format!("Content-Length: {length}\r\nContent-Length: 7"), body, Then::Closes),
        8 => (format!("Content-Length: {}{length}", ["00", "+", "-"][random.usize(..3)]), body, Then::GoesOn),
        9 => return (String::new(), Then::Closes),
        _ => (format!("content-length: {length}"), body, Then::GoesOn),
    };
    let has_body = !is_head && !status.contains(" 204 ") && !status.contains(" 304 ");
    let head = head(random, vec![status.into(), framing], RESPONSE_HEADERS);
    // A head whose lines have no proper end might otherwise be waited for.
    let then = if head.contains("\r\r") || head.matches('\r').count() > head.matches('\n').count() {
        Then::Closes
    } else {
        then
    };
    (head + if has_body { &body } else { "" }, then)
}

/// The pauses only make it likely that the parts arrive apart.
fn write_in_parts(stream: &mut TcpStream, mut bytes: &[u8], random: &mut Rng) -> io::Result<()> {
    while !bytes.is_empty() && random.u8(..3) == 0 {
        let (part, rest) = bytes.split_at(random.usize(..bytes.len().min(200)));
        stream.write_all(part)?;
        std::thread::sleep(Duration::from_micros(500));
        bytes = rest;
    }
    stream.write_all(bytes)
}

/// One message, with its headers in the order of their names, and without what differs between two processes.
fn read_message(
    reader: &mut impl BufRead,
    has_body: impl Fn(&str, &Headers) -> bool,
) -> io::Result<(String, Headers, String)> {
    let (line, mut headers) = read_head(reader)?;
    let mut body = Vec::new();
    if has_body(&line, &headers) {
        let is_framed = headers.get("content-length").or(headers.get("transfer-encoding")).is_some();
        _ = if is_framed { copy_body(reader, &headers, &mut body)? } else { io::copy(reader, &mut body)? };
    }
    headers.0.sort_by_key(|(name, _)| name.to_lowercase());
    for (name, value) in &mut headers.0 {
        if name == "Date" && value.ends_with(" GMT") && !value.contains("Jan 2026") || name == "CDN-Loop" {
            value.truncate(value.find("robotgate-").unwrap_or(0));
        }
    }
    Ok((line, headers, String::from_utf8_lossy(&body).into_owned()))
}

fn serve(stream: TcpStream, seen: &Mutex<Vec<String>>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut reader = BufReader::new(stream);
    loop {
        let is_framed =
            |_: &str, headers: &Headers| headers.get("content-length").or(headers.get("transfer-encoding")).is_some();
        let (line, headers, body) = read_message(&mut reader, is_framed)?;
        let Some(case) = headers.get("x-case").and_then(|case| case.parse().ok()) else {
            seen.lock().unwrap().extend((!line.starts_with("GET /probe ")).then(|| format!("smuggled: {line}")));
            reader.get_mut().write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nprobe")?;
            continue;
        };
        seen.lock().unwrap().push(format!("{line} {:?} {body:?}", headers.0));
        let (bytes, then) = response(case, line.starts_with("HEAD"));
        match then {
            Then::MustNotBeSplit => reader.get_mut().write_all(bytes.as_bytes())?,
            _ => write_in_parts(reader.get_mut(), bytes.as_bytes(), &mut Rng::with_seed(case))?,
        }
        if then == Then::Closes {
            return Ok(());
        }
    }
}

/// A robotgate with one of the two paths, and the origin behind it.
struct Proxy {
    gate: Robotgate,
    seen: Arc<Mutex<Vec<String>>>,
    _setup: Setup,
}

impl Proxy {
    fn start(short_path: bool, trusted_proxies: &str) -> Self {
        let (listener, seen) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Vec<String>>>::default());
        let site = format!(
            "upstream = 'http://{}'\norigin.keepalive = '1h'\nbrowser_check.unchecked_paths = ['/']",
            listener.local_addr().unwrap()
        );
        let shared = Arc::clone(&seen);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let seen = Arc::clone(&shared);
                std::thread::spawn(move || serve(stream, &seen));
            }
        });
        let setup = Setup::new("User-agent: *\nDisallow: /no\n").site(&site);
        let keys = format!("threads = 1\nshort_path = {short_path}\ntrusted_proxies = {trusted_proxies}");
        let setup = setup.main(&keys, "[log]\ndecisions = 'off'");
        Self { gate: setup.start(), seen, _setup: setup }
    }

    /// What the origin and the client get. A second request follows at once, to show where the first has ended.
    fn try_case(&self, case: u64) -> (Option<String>, Vec<String>) {
        // This leaves a connection in the pool, which the short path needs.
        assert_eq!(get(self.gate.proxy, FIREFOX, "/probe", NOT_PLAIN).text(), "probe", "before case {case}");
        let first = request(case);
        let both = first.clone()
            + &format!("GET /probe HTTP/1.1\r\nHost: example.org\r\n{NOT_PLAIN}Connection: close\r\n\r\n");
        let got = exchange(self.gate.proxy, &both, first.starts_with("HEAD"), &mut Rng::with_seed(case));
        let mut seen = std::mem::take(&mut *self.seen.lock().unwrap());
        // An origin that closes without a byte may have closed before the request came, so that gets one more try.
        let is_repeatable = ["GET ", "HEAD ", "OPTIONS "].iter().any(|method| first.starts_with(method));
        let sendings = if is_repeatable && response(case, false).0.is_empty() { 2 } else { 1 };
        assert!(seen.is_empty() || seen.len() == sendings, "case {case} should be sent {sendings} times: {seen:?}");
        assert!(seen.iter().all(|request| *request == seen[0] && !request.starts_with("smuggled")), "{case}: {seen:?}");
        (seen.pop(), got)
    }
}

fn exchange(proxy: SocketAddr, requests: &str, is_head: bool, random: &mut Rng) -> Vec<String> {
    let (mut socket, mut received) = (Client::socket(proxy), Vec::new());
    _ = write_in_parts(&mut socket, requests.as_bytes(), random);
    let ended = socket.read_to_end(&mut received);
    assert!(!ended.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock), "no end came for {requests:?}");
    let (mut rest, mut got, mut is_head) = (&received[..], Vec::new(), is_head);
    loop {
        let has_body = |line: &str, _: &Headers| {
            !is_head && ![" 103 ", " 204 ", " 304 "].iter().any(|status| line.contains(status))
        };
        // How much of a response that is cut off has been sent depends on timing.
        let Ok((line, headers, body)) = read_message(&mut rest, has_body) else { return got };
        if has_body(&line, &headers)
            && headers.get("content-length").is_some_and(|length| length != body.len().to_string())
        {
            return got;
        }
        is_head &= line.contains(" 103 ");
        got.push(format!("{line} {:?} {} bytes, {:.40?}", headers.0, body.len(), body.get(..40).unwrap_or(&body)));
    }
}

#[test]
fn the_origin_and_a_client_get_the_same_on_both_paths() {
    compare_paths("[]", 0);
}

#[test]
fn the_origin_and_a_trusted_proxy_get_the_same_on_both_paths() {
    compare_paths("['127.0.0.1']", 1 << 32);
}

fn compare_paths(trusted_proxies: &str, first_case: u64) {
    let (short, general) = (Proxy::start(true, trusted_proxies), Proxy::start(false, trusted_proxies));
    let cases = std::env::var("BOTH_PATHS_CASES").map_or(CASES, |cases| cases.parse().unwrap());
    let (mut forwarded, mut dated) = (0, 0);
    for case in first_case..first_case + cases {
        let (ours, theirs) = (short.try_case(case), general.try_case(case));
        assert_eq!(
            ours,
            theirs,
            "case {case}: {:?} {:.300?}",
            request(case),
            response(case, false).0.chars().take(300).collect::<String>()
        );
        forwarded += u64::from(ours.0.is_some());
        if let Some(answer) = ours.1.iter().find(|answer| answer.contains("Jan 2026")) {
            assert_eq!(answer.matches("\"Date\"").count(), answer.matches("Jan 2026").count(), "case {case}");
            dated += 1;
        }
    }
    let [with_short_path, without] =
        [short, general].map(|proxy| proxy.gate.metric("short_path_requests_total", &[]) as u64);
    assert!(with_short_path > cases / 10 && without == 0, "answers on the short path: {with_short_path} and {without}");
    assert!(forwarded > cases / 2 && dated > 0, "{forwarded} reached the origin, and {dated} kept its Date");
}
