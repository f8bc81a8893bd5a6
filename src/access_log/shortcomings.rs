//! What was wrong with the logs, short of making them useless.

use jiff::Timestamp;
use serde::Serialize;

use super::field::{is_url, names_a_log_file};
use super::record::LogRecord;
use crate::text::{counted, grouped};

const SKIPPED_SAMPLES: usize = 5;

#[derive(Default)]
pub struct Shortcomings {
    /// Lines that could not be read.
    pub skipped: u64,
    pub samples: Vec<Unreadable>,
    /// About whole files.
    pub warnings: Vec<String>,
    /// The names of the files that seem to have paths only. That matters if a rule is about a query.
    pub without_queries: Vec<String>,
}

impl Shortcomings {
    pub(super) fn skip(&mut self, sample: impl FnOnce() -> Unreadable) {
        self.skipped += 1;
        if self.samples.len() < SKIPPED_SAMPLES {
            self.samples.push(sample());
        }
    }
}

#[derive(Serialize)]
pub struct Unreadable {
    pub file: String,
    pub line: u64,
    pub text: String,
}

/// What one file's lines have been like. A field that is taken for another gives no error, but shows here.
#[derive(Default)]
pub(super) struct Tally {
    pub unreadable: u64,
    requests: u64,
    logged_refusals: u64,
    pub user_agents: u64,
    /// URLs, addresses and numbers.
    odd_user_agents: u64,
    without_query_field: u64,
    /// Than those of log files.
    has_other_paths: bool,
    last_time: Option<Timestamp>,
    /// How often the time has gone forward from one request to the next, and how often back.
    steps_forward: u64,
    steps_back: u64,
}

impl Tally {
    pub fn count(&mut self, record: &LogRecord) {
        self.requests += 1;
        self.logged_refusals += u64::from(record.is_logged_refusal);
        if !record.user_agent.is_empty() {
            self.user_agents += 1;
            self.odd_user_agents += u64::from(is_no_user_agent(&record.user_agent));
        }
        self.without_query_field += u64::from(record.may_lack_query && !record.target.contains(&b'?'));
        self.has_other_paths = self.has_other_paths || !names_a_log_file(&record.target);
        let last_time = self.last_time.replace(record.time).unwrap_or(Timestamp::MIN);
        self.steps_forward += u64::from(record.time > last_time);
        self.steps_back += u64::from(record.time < last_time);
    }

    /// For a file with at least one request.
    pub fn report(&self, name: &str, shortcomings: &mut Shortcomings) {
        let lines = self.requests + self.unreadable;
        let unread = format!(
            "has {} of {} that cannot be read, so this report is about the rest only; \
             give their format with --log-format",
            grouped(self.unreadable),
            counted(lines, "line")
        );
        let findings = [
            (self.unreadable * 5 > lines, &*unread),
            (
                self.odd_user_agents * 2 > self.user_agents,
                "has URLs, addresses or numbers where the User-Agent should be, so crawlers are not recognised; \
                 give its format with --log-format",
            ),
            (
                !self.has_other_paths,
                "has the name of a log file where each request's URL should be, so no rule is tried on the real URLs; \
                 give the URL the key `request_uri`",
            ),
            (
                self.logged_refusals == self.requests,
                "holds only refusals, so this report lacks every request that passed; \
                 set `decisions = \"all\"` under [log] for a full log",
            ),
            (
                self.steps_back > 2 * self.steps_forward,
                "runs from the newest line to the oldest, so 429s and bans may be missing; turn it round with `tac`",
            ),
        ];
        let holding = findings.into_iter().filter(|(holds, _)| *holds);
        shortcomings.warnings.extend(holding.map(|(_, finding)| format!("{name} {finding}")));
        shortcomings.without_queries.extend((self.without_query_field == self.requests).then(|| name.into()));
    }
}

/// A Referer, X-Forwarded-For, a time or a host name.
fn is_no_user_agent(text: &[u8]) -> bool {
    let is_address_or_number = text.iter().all(|byte| byte.is_ascii_hexdigit() || b".:, ".contains(byte));
    let is_host =
        text.contains(&b'.') && text.iter().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'.' | b'-'));
    is_url(text) || is_address_or_number || is_host
}
