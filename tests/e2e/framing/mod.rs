//! Each way in which an origin frames a response, well or badly, for each kind of client.
//!
//! The client gets the exact body or can tell that it has not, and the next request gets its own answer.

mod cases;

use std::io::{self, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::LazyLock;
use std::time::Duration;

use self::cases::{Case, Outcome};
use crate::support::*;

static CASES: LazyLock<Vec<Case>> = LazyLock::new(|| {
    [cases::well_framed(), cases::large(), cases::ill_framed_heads(), cases::ill_framed_bodies()].concat()
});

/// So many bytes at each end of a response in pieces come in ones and twos.
const DRIBBLED_BYTES: usize = 70;

#[test]
fn http_1_1_read_by_robotgate() {
    try_all_cases(Protocol::Http11, true);
}

#[test]
fn http_1_1_read_by_pingora() {
    try_all_cases(Protocol::Http11, false);
}

#[test]
fn http_1_0_read_by_robotgate() {
    try_all_cases(Protocol::Http10, true);
}

#[test]
fn http_1_0_read_by_pingora() {
    try_all_cases(Protocol::Http10, false);
}

#[test]
fn http_2() {
    try_all_cases(Protocol::Http2, true);
}

#[test]
fn bytes_that_come_on_an_idle_connection_answer_no_request() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let site = format!("upstream = 'http://{}'\norigin.keepalive = '1h'", listener.local_addr().unwrap());
    let setup = Setup::new("").main("threads = 1", "").site(&site);
    let gate = setup.start();
    let mut client = Client::connect(gate.proxy);
    client.send("GET /first HTTP/1.1\r\nHost: example.org\r\n\r\n");
    let (mut first, _) = listener.accept().unwrap();
    read_head(&mut BufReader::new(&first)).unwrap();
    first.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nfirst").unwrap();
    assert_eq!(client.response().text(), "first");

    first.write_all(cases::DECOY.as_bytes()).unwrap();
    std::thread::spawn(move || serve(listener.accept()?.0));
    assert_eq!(gate.get(FIREFOX, "/next/request").text(), "/next/request");
}

fn try_all_cases(protocol: Protocol, short_path: bool) {
    let (setup, authority) = (Setup::new(""), Authority::new());
    let tls = authority.install(&setup, "example", 2100);
    // With one worker there is one pool, so the next request gets the connection that a case has used.
    let keys = format!("threads = 1\nshort_path = {short_path}");
    let setup = setup.main(&keys, "[[listen]]\naddress = '127.0.0.1:0'\ntls = true");
    let setup = setup.site(&format!("upstream = '{}'\norigin.keepalive = '1h'\n{tls}", start_origin()));
    let gate = setup.start();
    let mut visitor = Visitor { protocol, gate: &gate, authority, http1: None, http2: None };

    let (mut faults, mut reuses) = (Vec::new(), 0);
    for (number, case) in CASES.iter().enumerate() {
        for delivery in ["at-once", "in-pieces"].into_iter().take(if case.must_arrive_at_once { 1 } else { 2 }) {
            println!("{}, {delivery}", case.name);
            let received = visitor.ask(case.method, &format!("/{delivery}/{number}"));
            if !is_as_expected(case, &received, protocol) {
                faults.push(format!("{}, {delivery}: {}", case.name, summary(&received)));
            }
            let path = format!("/next/{delivery}-{number}");
            let next = visitor.ask("GET", &path);
            let Some(own_answer) = next.whole().filter(|next| next.status == 200 && next.text() == path) else {
                faults.push(format!("after {}, {delivery}: {}", case.name, summary(&next)));
                continue;
            };
            if own_answer.header("x-follows") == Some(&number.to_string()) {
                reuses += 1;
                if case.must_arrive_at_once || !matches!(case.outcome, Outcome::Whole { .. }) {
                    faults.push(format!("after {}, {delivery}: the origin's connection is used again", case.name));
                }
            }
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
    assert!(reuses > CASES.len() / 2, "only {reuses} requests followed a case on its connection to the origin");
}

fn is_as_expected(case: &Case, received: &Received, protocol: Protocol) -> bool {
    let is_refused = received.whole().is_some_and(|response| response.status == 502);
    let has_header = |response: &Response| {
        case.header.is_none_or(|(name, value)| {
            matches!(response.headers.all(name)[..], [only] if only.split_whitespace().eq(value.split(' ')))
        })
    };
    let is_right = match &case.outcome {
        Outcome::Whole { status, body } => received.whole().is_some_and(|response| {
            response.status == *status && response.body == body.as_bytes() && has_header(response)
        }),
        Outcome::Refused => is_refused,
        Outcome::Broken { body } => {
            let is_a_start = received.response.as_ref().is_none_or(|start| body.as_bytes().starts_with(&start.body));
            is_refused || !received.is_whole && is_a_start
        }
    };
    is_right && received.interim == if protocol == Protocol::Http11 { case.interim } else { &[] }
}

fn summary(received: &Received) -> String {
    let ending = if received.is_whole { "whole" } else { "cut off" };
    let Some(response) = &received.response else { return format!("{:?} and no final head", received.interim) };
    let (status, length) = (response.status, response.body.len());
    format!(
        "{:?} {status}, {ending}, {length} bytes: {}",
        received.interim,
        response.body[..length.min(60)].escape_ascii()
    )
}

#[derive(Clone, Copy, PartialEq)]
enum Protocol {
    Http10,
    Http11,
    Http2,
}

/// A client that keeps its connection for as long as robotgate lets it.
struct Visitor<'a> {
    protocol: Protocol,
    gate: &'a Robotgate,
    authority: Authority,
    http1: Option<Client>,
    http2: Option<H2>,
}

impl Visitor<'_> {
    fn ask(&mut self, method: &str, path: &str) -> Received {
        match self.protocol {
            Protocol::Http10 => self.ask_in_http1(method, path, "HTTP/1.0\r\nConnection: keep-alive"),
            Protocol::Http11 => self.ask_in_http1(method, path, "HTTP/1.1"),
            Protocol::Http2 => self.ask_in_http2(method, path),
        }
    }

    fn ask_in_http1(&mut self, method: &str, path: &str, version: &str) -> Received {
        let mut client = self.http1.take().unwrap_or_else(|| Client::connect(self.gate.proxy));
        client.send(format!("{method} {path} {version}\r\nHost: example.org\r\nUser-Agent: {FIREFOX}\r\n\r\n"));
        let received = Received::read(&mut client.0, method == "HEAD");
        let Some(response) = received.whole() else { return received };
        assert!(self.protocol == Protocol::Http11 || response.header("transfer-encoding").is_none());
        match (response.header("connection"), self.protocol) {
            (Some("keep-alive"), _) | (None, Protocol::Http11) => self.http1 = Some(client),
            _ => assert_eq!(client.rest(), "", "bytes follow the response"),
        }
        received
    }

    fn ask_in_http2(&mut self, method: &str, path: &str) -> Received {
        let h2 = self.http2.get_or_insert_with(|| self.authority.http2(self.gate.listeners[1]));
        let request = http::Request::builder().method(method).uri(format!("https://example.org{path}"));
        let request = request.header("user-agent", FIREFOX).body(()).unwrap();
        let mut received = Received::default();
        let exchange = async {
            let (response, _) = h2.sender.clone().ready().await?.send_request(request, true)?;
            let (head, mut stream) = response.await?.into_parts();
            let headers = head.headers.iter().map(|(name, value)| (name.to_string(), value.to_str().unwrap().into()));
            let response =
                Response { status: head.status.as_u16(), headers: Headers(headers.collect()), body: Vec::new() };
            let body = &mut received.response.insert(response).body;
            while let Some(data) = stream.data().await.transpose()? {
                stream.flow_control().release_capacity(data.len())?;
                body.extend_from_slice(&data);
            }
            Ok::<(), h2::Error>(())
        };
        let ending = h2.runtime.block_on(async { tokio::time::timeout(PATIENCE, exchange).await }).expect("an end");
        // The client's library also resets a stream, if what it gets is malformed.
        assert!(ending.as_ref().err().is_none_or(|error| error.is_reset() && error.is_remote()), "{ending:?}");
        Received { is_whole: ending.is_ok(), ..received }
    }
}

fn start_origin() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            std::thread::spawn(move || serve(socket));
        }
    });
    url
}

/// `/at-once/N` and `/in-pieces/N` get a case. `/next/...` gets its own path, and the case that the connection had last.
fn serve(mut socket: TcpStream) -> io::Result<()> {
    socket.set_nodelay(true)?;
    let (mut reader, mut last_case) = (BufReader::new(socket.try_clone()?), String::new());
    loop {
        let (line, _) = read_head(&mut reader)?;
        let path = line.split(' ').nth(1).unwrap();
        let (delivery, number) = path[1..].split_once('/').unwrap();
        if delivery == "next" {
            let head = format!("HTTP/1.1 200 OK\r\nX-Follows: {last_case}\r\nContent-Length: {}\r\n\r\n", path.len());
            socket.write_all((head + path).as_bytes())?;
            continue;
        }
        let case = &CASES[number.parse::<usize>().unwrap()];
        match delivery {
            "at-once" => socket.write_all(case.sent.as_bytes())?,
            _ => write_in_pieces(&mut socket, case.sent.as_bytes(), number.parse().unwrap())?,
        }
        if case.origin_closes {
            return Ok(());
        }
        last_case = number.into();
    }
}

/// The pauses only make it likely that the pieces arrive apart.
fn write_in_pieces(socket: &mut TcpStream, bytes: &[u8], seed: u64) -> io::Result<()> {
    let (mut random, mut rest) = (fastrand::Rng::with_seed(seed), bytes);
    while !rest.is_empty() {
        let is_near_an_end = bytes.len() - rest.len() < DRIBBLED_BYTES || rest.len() <= DRIBBLED_BYTES;
        let longest = if is_near_an_end { rest.len().min(2) } else { rest.len() - DRIBBLED_BYTES };
        let (piece, later) = rest.split_at(random.usize(1..=longest));
        std::thread::sleep(Duration::from_micros(100));
        socket.write_all(piece)?;
        rest = later;
    }
    Ok(())
}
