//! Drives one proxy with wrk or h2load, and measures it.

use crate::peers::{Peer, Stage, on_core};
use crate::support::{Client, run};
use crate::workload::cpu_seconds;

/// Marks what is to be refused, for the floor, which has no rules. Every peer is sent it.
pub const REFUSE: &str = "X-Refuse";

/// In a directory of its own, or each of its lines would wake robotgate's watch on robots.txt.
const H2LOAD_LOG: &str = "h2load/requests.log";

pub struct Load {
    pub name: &'static str,
    /// User-Agent, path, and whether it is refused.
    pub requests: Vec<(String, String, bool)>,
    /// Further lines, for every request.
    pub headers: String,
    /// Of the response to a request that passes.
    pub body_bytes: usize,
    pub http2: bool,
}

pub struct Run {
    pub per_cpu_second: f64,
    pub p99_milliseconds: f64,
}

impl Load {
    pub fn of(name: &'static str, requests: Vec<(String, String, bool)>) -> Self {
        Self { name, requests, headers: String::new(), body_bytes: 1024, http2: false }
    }

    pub fn one(name: &'static str, user_agent: &str, path: &str) -> Self {
        Self::of(name, vec![(user_agent.into(), path.into(), false)])
    }

    fn more_headers(&self, refused: bool) -> String {
        format!("{}{REFUSE}: {}\r\n", self.headers, u8::from(refused))
    }

    pub fn check_answers(&self, peer: &Peer, stage: &Stage) {
        let mut client = if self.http2 {
            stage.authority.http1(Client::socket(peer.tls), "example.org")
        } else {
            Client::connect(peer.plain)
        };
        for (user_agent, path, refused) in &self.requests {
            let response = client.get(user_agent, path, &self.more_headers(*refused));
            let expected = if *refused { (403, false) } else { (200, true) };
            assert_eq!(
                (response.status, response.body.len() == self.body_bytes),
                expected,
                "{}: {user_agent} at {path}",
                peer.name
            );
        }
    }

    pub fn run(&self, peer: &Peer, stage: &Stage, seconds: u32) -> Run {
        let before = cpu_seconds(peer.process.id());
        let (requests, p99_microseconds) =
            if self.http2 { self.h2load(peer, stage, seconds) } else { self.wrk(peer, stage, seconds) };
        Run {
            per_cpu_second: requests / (cpu_seconds(peer.process.id()) - before),
            p99_milliseconds: p99_microseconds / 1000.0,
        }
    }

    fn wrk(&self, peer: &Peer, stage: &Stage, seconds: u32) -> (f64, f64) {
        let text = |(user_agent, path, refused): &(String, String, bool)| {
            format!(
                "{:?},\n",
                format!(
                    "GET {path} HTTP/1.1\r\nHost: example.org\r\nUser-Agent: {user_agent}\r\nAccept: */*\r\n{}\r\n",
                    self.more_headers(*refused)
                )
            )
        };
        let script = format!(
            "local all, at = {{{}}}, 0
             function request() at = at % #all + 1; return all[at] end
             function done(summary, latency) print(summary.requests, latency:percentile(99), summary.errors.status) end",
            self.requests.iter().map(text).collect::<String>()
        );
        stage.setup.write("load.lua", script);
        let flags = [
            "-t1",
            "-c64",
            &format!("-d{seconds}"),
            "-s",
            &stage.setup.arg("load.lua"),
            &format!("http://{}", peer.plain),
        ];
        let report = run(on_core(1, "wrk").args(flags), b"").success();
        let figures: Vec<f64> =
            report.lines().last().unwrap().split('\t').map(|figure| figure.parse().unwrap()).collect();
        let refused = self.requests.iter().filter(|(.., refused)| *refused).count() as f64 / self.requests.len() as f64;
        assert!(
            !report.contains("Socket errors") && (figures[2] / figures[0] - refused).abs() < 0.01,
            "{}: {report}",
            peer.name
        );
        (figures[0], figures[1])
    }

    fn h2load(&self, peer: &Peer, stage: &Stage, seconds: u32) -> (f64, f64) {
        let (user_agent, path, _) = &self.requests[0];
        stage.setup.write(H2LOAD_LOG, "");
        let flags = [
            format!("-D{seconds}"),
            format!("--log-file={}", stage.setup.arg(H2LOAD_LOG)),
            format!("--header=user-agent: {user_agent}"),
            format!("--connect-to={}", peer.tls),
            format!("https://example.org{path}"),
        ];
        let report = run(on_core(1, "h2load").args(["-c16", "-m4"]).args(flags), b"").success();
        assert!(
            report.contains("protocol: h2") && report.contains(" 0 failed") && report.contains(" 0 4xx, 0 5xx"),
            "{}: {report}",
            peer.name
        );
        let mut times: Vec<u32> =
            stage.setup.read(H2LOAD_LOG).lines().filter_map(|line| line.rsplit('\t').next()?.parse().ok()).collect();
        times.sort_unstable();
        (times.len() as f64, times[times.len() * 99 / 100].into())
    }
}
