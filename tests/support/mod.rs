//! Real parts for the tests: the built binary, an origin, a client, a DNS server and certificates.

// Each test program uses its own share of these.
#![allow(dead_code, unused_imports)]

mod check;
mod client;
mod corpus;
mod crowd;
mod dns;
mod metrics;
pub mod mmdb;
mod nginx;
mod origin;
mod process;
pub mod released;
mod robotgate;
mod signing;
mod strict;
mod tls;

use std::path::Path;
use std::time::{Duration, Instant};

pub use check::{CheckPage, NAVIGATION, cookie_of, location_of, press_button, take_pass};
pub use client::{Client, Headers, Response, copy_body, get, read_head};
pub use corpus::{files_in, larger_corpus};
pub use crowd::start_a_crowd;
pub use dns::{DnsServer, Mood};
pub use nginx::nginx_arguments;
pub use origin::{Origin, Page, Seen};
pub use process::{Outcome, Process, free_port, run};
pub use robotgate::{BINARY, Robotgate, Setup, robotgate};
pub use signing::{AGENT, AgentKey, Signing, with_signature_agent};
pub use strict::Received;
pub use tls::{Authority, BROWSERS_GROUPS, H2};

pub const FIREFOX: &str = "Mozilla/5.0 (X11; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0";
pub const GOOGLEBOT: &str = "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)";
pub const GPTBOT: &str =
    "Mozilla/5.0 AppleWebKit/537.36 (KHTML, like Gecko); compatible; GPTBot/1.2; +https://openai.com/gptbot";

/// Far longer than anything should take: it ends a hung test, and measures nothing.
pub const PATIENCE: Duration = Duration::from_secs(30);

#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "never came true: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Says that a test cannot run on this machine. Fails if `ROBOTGATE_NO_SKIP` is set, as it is in CI.
#[track_caller]
pub fn skip(reason: &str) {
    assert!(std::env::var_os("ROBOTGATE_NO_SKIP").is_none(), "ROBOTGATE_NO_SKIP is set, but {reason}");
    say(&format!("SKIPPED: {reason}"));
}

/// Past the test harness's capture.
pub fn say(line: &str) {
    std::io::Write::write_all(&mut std::io::stderr(), format!("{line}\n").as_bytes()).unwrap();
}

/// A Visit-time value that is closed now and for hours to come.
pub fn closed_hours() -> String {
    let hour = (jiff::Timestamp::now().as_second() / 3600 + 6) % 24;
    format!("{hour:02}00-{hour:02}59")
}

#[track_caller]
pub fn trap_link(page: &Response) -> String {
    page.text().split("href=\"").nth(1).and_then(|rest| rest.split('"').next()).expect("a link").into()
}
