//! One kind of traffic: checks a peer's answers to it, and measures the peer under it with wrk or h2load.

use std::net::Ipv4Addr;

use crate::floor::REFUSE;
use crate::peers::{Peer, Position};
use crate::stage::{LOAD_CORE, Page, Stage, form, on_core};
use crate::support::{Client, FIREFOX, GPTBOT, Response, run};

/// In a directory of their own, or each write would wake robotgate's watch on robots.txt.
const WRK_SCRIPT: &str = "load/wrk.lua";
const H2LOAD_LOG: &str = "load/h2load.log";

/// So many requests are under way at once, with either program.
const IN_FLIGHT: usize = 64;
const STREAMS_PER_CONNECTION: usize = 4;

/// No head with the framing of its body, and no whole refusal, is longer.
const MAX_OVERHEAD_BYTES: usize = 3072;

pub struct Load {
    pub name: &'static str,
    pub requests: Vec<Request>,
    /// Further lines, for every request in HTTP/1.1.
    pub headers: String,
    /// The answer to a request that passes. `None` is the empty answer of a forward-auth listener.
    pub page: Option<Page>,
    pub connections: Connections,
    pub position: Position,
    pub refusal_status: u16,
}

pub struct Request {
    pub user_agent: String,
    pub path: String,
    pub is_refused: bool,
    pub host: String,
    pub forwarded_for: Option<Ipv4Addr>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Connections {
    KeptAlive,
    OnePerRequest,
    Http2,
}

pub struct Run {
    /// Of the peer and of any nginx in front of it, for each request.
    pub cpu_microseconds: f64,
    /// The same, without that nginx.
    pub own_cpu_microseconds: f64,
    pub p99_milliseconds: f64,
    pub requests_per_second: f64,
}

/// What a load generator has seen.
struct Totals {
    responses: usize,
    /// With a status of 400 or more.
    refusals: usize,
    bytes: usize,
    p99_microseconds: usize,
}

impl Request {
    pub fn new(user_agent: &str, path: &str, is_refused: bool) -> Self {
        let (user_agent, path) = (user_agent.into(), path.into());
        Self { user_agent, path, is_refused, host: "example.org".into(), forwarded_for: None }
    }
}

impl Load {
    pub fn of(name: &'static str, requests: impl IntoIterator<Item = Request>) -> Self {
        Self {
            name,
            requests: requests.into_iter().collect(),
            headers: "Accept: */*\r\n".into(),
            page: Some(Page::Small),
            connections: Connections::KeptAlive,
            position: Position::Edge,
            refusal_status: 403,
        }
    }

    pub fn one(name: &'static str, user_agent: &str, page: Page) -> Self {
        Self { page: Some(page), ..Self::of(name, [Request::new(user_agent, page.path(), false)]) }
    }

    fn body(&self) -> String {
        self.page.map(Page::body).unwrap_or_default()
    }

    /// The check and wrk both send exactly this.
    fn text(&self, Request { user_agent, path, is_refused, host, forwarded_for }: &Request) -> String {
        let close = if self.connections == Connections::OnePerRequest { "Connection: close\r\n" } else { "" };
        let source = forwarded_for.map(|address| format!("X-Forwarded-For: {address}\r\n")).unwrap_or_default();
        let head = format!(
            "{path} HTTP/1.1\r\nHost: {host}\r\nUser-Agent: {user_agent}\r\n{}{source}{close}{REFUSE}: {}\r\n",
            self.headers,
            u8::from(*is_refused)
        );
        if self.page != Some(Page::Receipt) {
            return format!("GET {head}\r\n");
        }
        let form = form();
        format!(
            "POST {head}Content-Type: application/x-www-form-urlencoded\r\nContent-Length: {}\r\n\r\n{form}",
            form.len()
        )
    }

    /// Sends each request twice, so that one of them finds the connections open.
    pub fn check_answers(&self, peer: &Peer, stage: &Stage) {
        let ask = |request: &Request| Client::connect(peer.plain).send(self.text(request)).response();
        if peer.has_rules {
            // A peer that judges nothing would be fast too.
            assert_eq!(ask(&Request::new(GPTBOT, Page::Small.path(), true)).status, 403, "{}: GPTBot", peer.name);
        }
        if self.requests[0].forwarded_for.is_some() {
            // This stranger takes all that the guard allows a crowd.
            ask(&Request::new(FIREFOX, &self.requests[0].path, false));
        }

        let requests = self.requests.iter().chain(&self.requests);
        match self.connections {
            Connections::KeptAlive => {
                let mut client = Client::connect(peer.plain);
                requests.for_each(|request| self.check(peer, request, &client.send(self.text(request)).response()));
            }
            Connections::OnePerRequest => requests.for_each(|request| {
                let mut client = Client::connect(peer.plain);
                self.check(peer, request, &client.send(self.text(request)).response());
                assert_eq!(client.rest(), "", "{}: bytes after the response", peer.name);
            }),
            Connections::Http2 => {
                let client = stage.authority.http2(peer.tls);
                for request in requests {
                    let response = client.request("GET", &request.path, &[("user-agent", &request.user_agent)], &[]);
                    self.check(peer, request, &response.unwrap());
                }
            }
        }
    }

    fn check(&self, peer: &Peer, request: &Request, response: &Response) {
        let what = format!("{}, {}: {} at {}", self.name, peer.name, request.user_agent, request.path);
        assert_eq!(response.status, if request.is_refused { self.refusal_status } else { 200 }, "{what}");
        if request.is_refused {
            return;
        }
        let body = self.body();
        assert!(response.body == body.as_bytes(), "{what}: another body, of {} bytes", response.body.len());

        let length = body.len().to_string();
        let framing = match (self.page, self.connections) {
            (Some(Page::Chunked), Connections::Http2) => (None, None),
            (Some(Page::Chunked), _) => (None, Some("chunked")),
            _ => (Some(length.as_str()), None),
        };
        assert_eq!((response.header("content-length"), response.header("transfer-encoding")), framing, "{what}");
        let closes = response.header("connection") == Some("close");
        assert_eq!(closes, self.connections == Connections::OnePerRequest, "{what}: Connection: close");
    }

    pub fn run(&self, peer: &Peer, stage: &Stage, seconds: usize) -> Run {
        let before = peer.cpu_seconds();
        let totals = match self.connections {
            Connections::Http2 => self.h2load(peer, stage, seconds),
            Connections::KeptAlive | Connections::OnePerRequest => self.wrk(peer, stage, seconds),
        };
        let after = peer.cpu_seconds();
        self.check_totals(peer, &totals);
        peer.check_front_end();
        let each = |seconds: f64| seconds * 1e6 / totals.responses as f64;
        Run {
            cpu_microseconds: each(after.own - before.own + after.front_end - before.front_end),
            own_cpu_microseconds: each(after.own - before.own),
            p99_milliseconds: totals.p99_microseconds as f64 / 1000.0,
            requests_per_second: totals.responses as f64 / seconds as f64,
        }
    }

    /// Reading each response would make the load generator the slowest part, so only the sums are checked.
    fn check_totals(&self, peer: &Peer, &Totals { responses, refusals, bytes, .. }: &Totals) {
        let what = format!("{}, {}: {responses} responses, {refusals} refusals, {bytes} bytes", self.name, peer.name);
        assert!(responses > 0, "{what}");

        // The requests are sent in order, but some of a mixed load are left without a response at the end.
        let expected = self.requests.iter().cycle().take(responses).filter(|request| request.is_refused).count();
        let tolerance = if self.requests.len() > 1 { IN_FLIGHT } else { 0 };
        assert!(refusals.abs_diff(expected) <= tolerance, "{what}, but {expected} should be refused");

        let (passed, body_bytes) = (responses - refusals, self.body().len());
        let most = (passed + IN_FLIGHT) * body_bytes + (responses + IN_FLIGHT) * MAX_OVERHEAD_BYTES;
        assert!((passed * body_bytes..=most).contains(&bytes), "{what}, but each page has {body_bytes} bytes");
    }

    fn wrk(&self, peer: &Peer, stage: &Stage, seconds: usize) -> Totals {
        let script = format!(
            "local all, at = {{{}}}, 0
             function request() at = at % #all + 1; return all[at] end
             function done(summary, latency)
                 print(summary.requests, summary.errors.status, summary.bytes, latency:percentile(99))
             end",
            self.requests.iter().map(|request| format!("{:?},\n", self.text(request))).collect::<String>()
        );
        stage.setup.write(WRK_SCRIPT, script);
        let flags = [
            "--threads=1".into(),
            format!("--connections={IN_FLIGHT}"),
            format!("--duration={seconds}"),
            format!("--script={}", stage.setup.arg(WRK_SCRIPT)),
            format!("http://{}", peer.plain),
        ];
        let report = run(on_core(LOAD_CORE, "wrk").args(flags), b"").success();
        assert!(!report.contains("Socket errors"), "{}, {}: {report}", self.name, peer.name);
        let figures: Vec<usize> = report.lines().last().unwrap().split('\t').flat_map(str::parse).collect();
        let [responses, refusals, bytes, p99_microseconds] = figures[..] else { panic!("no figures in {report}") };
        Totals { responses, refusals, bytes, p99_microseconds }
    }

    fn h2load(&self, peer: &Peer, stage: &Stage, seconds: usize) -> Totals {
        let Request { user_agent, path, .. } = &self.requests[0];
        stage.setup.write(H2LOAD_LOG, "");
        let flags = [
            format!("--clients={}", IN_FLIGHT / STREAMS_PER_CONNECTION),
            format!("--max-concurrent-streams={STREAMS_PER_CONNECTION}"),
            format!("--duration={seconds}"),
            format!("--log-file={}", stage.setup.arg(H2LOAD_LOG)),
            format!("--header=user-agent: {user_agent}"),
            format!("--connect-to={}", peer.tls),
            format!("https://example.org{path}"),
        ];
        let report = run(on_core(LOAD_CORE, "h2load").args(flags), b"").success();
        let signs_of_success = ["protocol: h2", " 0 failed, 0 errored", " 0 3xx, 0 4xx, 0 5xx"];
        assert!(signs_of_success.iter().all(|sign| report.contains(sign)), "{}, {}: {report}", self.name, peer.name);

        // The line on traffic ends in "1.00KB (1024) data".
        let bytes = report.split_once(") data").and_then(|(before, _)| before.rsplit('(').next()?.parse().ok());
        let log = stage.setup.read(H2LOAD_LOG);
        let mut times: Vec<usize> = log.lines().filter_map(|line| line.rsplit('\t').next()?.parse().ok()).collect();
        times.sort_unstable();
        Totals {
            responses: times.len(),
            refusals: 0,
            bytes: bytes.unwrap_or_else(|| panic!("no traffic in {report}")),
            p99_microseconds: times.get(times.len() * 99 / 100).copied().unwrap_or_default(),
        }
    }
}
