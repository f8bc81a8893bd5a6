//! robotgate's own reader of plain requests and pingora's get the same generated requests.
//!
//! With either, the origin and the client must get what the case says, and the two must agree in all the rest.

mod cases;

use std::io::{self, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use percent_encoding::percent_decode_str;

use self::cases::{Answer, Ending, Fate, ORIGINS_DATE, Part, ROBOTS_TXT, Request};
use crate::support::*;

const CASES: u64 = 600;

/// Goes before and after each case. Its body keeps it from the own reader, so that the metric counts only cases.
const PROBE: &str = "GET /probe HTTP/1.1\r\nHost: example.org\r\nConnection: close\r\nContent-Length: 1\r\n\r\n.";

#[test]
fn a_clients_requests_fare_the_same_with_both_readers() {
    compare_readers(false, 0);
}

#[test]
fn a_trusted_proxys_requests_fare_the_same_with_both_readers() {
    compare_readers(true, 1 << 32);
}

fn compare_readers(is_trusted: bool, first_case: u64) {
    let (own_reader, pingora_only) = (Proxy::start(true, is_trusted), Proxy::start(false, is_trusted));
    own_reader.probe();
    own_reader.probe();
    assert_eq!(own_reader.taken_by_own_reader(), 0, "probes are counted");

    let cases = std::env::var("BOTH_READERS_CASES").map_or(CASES, |cases| cases.parse().unwrap());
    let (mut forwarded, mut plain, mut maybe_plain) = (0, 0, 0);
    for case in first_case..first_case + cases {
        let request = Request::of_case(case);
        let answer = Answer::of_case(case, request.method);
        let context = format!(
            "case {case}: {:?}, answered by {:?}",
            request.sent,
            answer.sent.chars().take(200).collect::<String>()
        );
        let [ours, pingoras] = [&own_reader, &pingora_only].map(|proxy| {
            let (at_origin, at_client) = proxy.send(case, &request);
            check_origin(&at_origin, &request, &answer, is_trusted, &context);
            check_client(&at_client, &request, &answer, &context);
            (at_origin, at_client.each_ref().map(comparable))
        });
        assert_eq!(ours, pingoras, "{context}");
        forwarded += u64::from(request.refusals.is_empty());
        plain += u64::from(request.is_plain == Some(true));
        maybe_plain += u64::from(request.is_plain != Some(false));
    }
    assert!(forwarded > cases / 2, "only {forwarded} cases reach the origin");
    let taken = own_reader.taken_by_own_reader();
    assert!(plain > cases / 4, "only {plain} cases are plain");
    assert!((plain..=maybe_plain).contains(&taken), "the own reader took {taken}, not {plain} to {maybe_plain}");
    assert_eq!(pingora_only.taken_by_own_reader(), 0);
}

fn check_origin(got: &[Forwarded], request: &Request, answer: &Answer, is_trusted: bool, context: &str) {
    // An origin that closes without a byte may have closed before the request came, so that gets one more try.
    let is_repeated =
        answer.ending == Ending::ClosesWithoutAByte && matches!(request.method, "GET" | "HEAD" | "OPTIONS");
    let sendings = if request.refusals.is_empty() { 1 + usize::from(is_repeated) } else { 0 };
    assert_eq!(got.len(), sendings, "{context}: {got:?}");
    for Forwarded { line, headers, body } in got {
        let [method, target, "HTTP/1.1"] = line.split(' ').collect::<Vec<_>>()[..] else { panic!("{context}: {line}") };
        assert!(percent_decode_str(target).eq(percent_decode_str(&request.target)), "{context}: {line}");
        assert_eq!((method, &body[..]), (request.method, request.body.as_bytes()), "{context}");
        check_headers(&Headers(headers.clone()), &request.headers, is_trusted, context);
    }
}

fn check_client([first, second]: &[Received; 2], request: &Request, answer: &Answer, context: &str) {
    let status = first.whole().map(|response| response.status);
    if !request.refusals.is_empty() {
        assert!(status.is_some_and(|status| request.refusals.contains(&status)), "{context}: {status:?}");
    } else if answer.status == 502 {
        assert_eq!(status, Some(502), "{context}");
    } else if answer.ending == Ending::ClosesTooEarly {
        assert!(matches!(status, None | Some(502)), "{context}: {status:?}");
    } else {
        assert_eq!(status, Some(answer.status), "{context}");
        let response = first.whole().unwrap();
        assert!(response.body == answer.body.as_bytes(), "{context}: a body of {} bytes", response.body.len());
        check_headers(&response.headers, &answer.headers, false, context);
        let origins_dates = answer.sent.matches(ORIGINS_DATE).count();
        assert_eq!(response.headers.all("date").len(), origins_dates.max(1), "{context}");
        assert!(!request.keeps_alive || second.is_whole, "{context}: the next request got no answer");
    }
    assert!(second.response.as_ref().is_none_or(|next| next.text() == "probe"), "{context}: then {second:?}");
}

fn check_headers(got: &Headers, sent: &[Part], is_trusted: bool, context: &str) {
    for (lines, fate) in sent {
        for (name, value) in lines.lines().filter_map(|line| line.split_once(':')) {
            let is_there = got.all(name.trim()).iter().any(|got| got.starts_with(value.trim()));
            let is_kept = *fate == Fate::Kept || *fate == Fate::KeptFromProxies && is_trusted;
            assert_eq!(is_there, is_kept, "{context}: {name} in {got:?}");
        }
    }
}

/// How much of a response that is cut off has been sent depends on timing, so nothing of it counts.
fn comparable(received: &Received) -> Option<String> {
    let response = received.whole()?;
    let headers = comparable_headers(response.headers.clone());
    Some(format!("{:?} {} {headers:?} {:.200}", received.interim, received.status_line, response.text()))
}

/// In the order of their names, and without what differs between two processes.
fn comparable_headers(Headers(mut headers): Headers) -> Vec<(String, String)> {
    headers.sort_by_key(|(name, _)| name.to_lowercase());
    for (name, value) in &mut headers {
        if name == "Date" && !ORIGINS_DATE.ends_with(&**value) || name == "CDN-Loop" {
            value.truncate(value.find("robotgate-").unwrap_or(0));
        }
    }
    headers
}

/// A request as the origin got it.
#[derive(Debug, PartialEq)]
struct Forwarded {
    line: String,
    headers: Vec<(String, String)>,
    body: Vec<u8>,
}

/// A robotgate, and the origin behind it.
struct Proxy {
    gate: Robotgate,
    forwarded: Arc<Mutex<Vec<Forwarded>>>,
    _setup: Setup,
}

impl Proxy {
    fn start(short_path: bool, trusts_the_client: bool) -> Self {
        let (listener, forwarded) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Vec<_>>>::default());
        let site = format!(
            "upstream = 'http://{}'\norigin.keepalive = '1h'\nbrowser_check.unchecked_paths = ['/']",
            listener.local_addr().unwrap()
        );
        let shared = Arc::clone(&forwarded);
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let forwarded = Arc::clone(&shared);
                std::thread::spawn(move || serve(stream, &forwarded));
            }
        });
        let trusted_proxies = if trusts_the_client { "['127.0.0.1']" } else { "[]" };
        let keys = format!("threads = 1\nshort_path = {short_path}\ntrusted_proxies = {trusted_proxies}");
        let setup = Setup::new(ROBOTS_TXT).site(&site).main(&keys, "[log]\ndecisions = 'off'");
        Self { gate: setup.start(), forwarded, _setup: setup }
    }

    fn probe(&self) {
        assert_eq!(Client::connect(self.gate.proxy).send(PROBE).response().text(), "probe");
    }

    /// What the origin and the client get. A probe follows at once, to show where the request and its answer end.
    fn send(&self, case: u64, request: &Request) -> (Vec<Forwarded>, [Received; 2]) {
        // This leaves a connection in the pool, and only a request on such a one is sent again.
        self.probe();
        let mut socket = Client::socket(self.gate.proxy);
        _ = write_in_parts(&mut socket, (request.sent.clone() + PROBE).as_bytes(), case);
        let mut client = Client::over(socket);
        let first = Received::read(&mut client.0, request.method == "HEAD");
        // A request that cannot be read is not known to be HEAD, so its answer may have a body.
        if request.method == "HEAD" && first.whole().is_some_and(|response| response.status == 400) {
            client.rest();
        }
        let received = [first, Received::read(&mut client.0, false)];
        assert_eq!(client.rest(), "", "case {case}");
        (std::mem::take(&mut *self.forwarded.lock().unwrap()), received)
    }

    fn taken_by_own_reader(&self) -> u64 {
        self.gate.metric("short_path_requests_total", &[]) as u64
    }
}

fn serve(stream: TcpStream, forwarded: &Mutex<Vec<Forwarded>>) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let mut reader = BufReader::new(stream);
    loop {
        let ((line, headers), mut body) = (read_head(&mut reader)?, Vec::new());
        copy_body(&mut reader, &headers, &mut body)?;
        if line.starts_with("GET /probe ") {
            reader.get_mut().write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nprobe")?;
            continue;
        }
        // A request that was smuggled in another's body has no number, and is one too many.
        let case = headers.get("x-case").map_or(0, |case| case.parse().unwrap());
        let answer = Answer::of_case(case, line.split(' ').next().unwrap());
        forwarded.lock().unwrap().push(Forwarded { line, headers: comparable_headers(headers), body });
        write_in_parts(reader.get_mut(), answer.sent.as_bytes(), case)?;
        if answer.ending != Ending::KeepsAlive {
            return Ok(());
        }
    }
}

/// The pauses only make it likely that the parts arrive apart.
fn write_in_parts(stream: &mut TcpStream, mut bytes: &[u8], seed: u64) -> io::Result<()> {
    let mut random = Rng::with_seed(seed);
    while !bytes.is_empty() && random.u8(..3) == 0 {
        let (part, rest) = bytes.split_at(random.usize(..bytes.len().min(200)));
        stream.write_all(part)?;
        std::thread::sleep(Duration::from_micros(500));
        bytes = rest;
    }
    stream.write_all(bytes)
}
