//! The part of a report that only a replay knows.

use serde::Serialize;

use super::cost::CostReport;
use super::figures::Refused;
use super::harm::Harmed;
use crate::access_log::Unreadable;
use crate::client::Class;
use crate::text::{counted, grouped};

#[derive(Default, Serialize)]
pub struct Replayed {
    /// Why the report may mislead.
    pub warnings: Vec<String>,
    /// What `check` says about the proposed robots.txt, and then about today's.
    pub faults_in_rules: Vec<String>,
    /// Lines that could not be read.
    pub skipped: u64,
    pub skipped_samples: Vec<Unreadable>,
    /// Requests for a host that no site has.
    pub no_site: u64,
    /// Requests whose line has no address.
    pub no_address: u64,
    /// Requests whose line names a further address that was not believed.
    pub forwarded_unread: u64,
    /// The log's times are coarse or out of order, and the doubt went to the crawlers.
    pub rate_is_lower_bound: bool,
    pub bytes: u64,
    pub bytes_spared: u64,
    /// The proposed robots.txt, what it would do, and how verdicts would change under it.
    pub against: Option<String>,
    pub proposed: Option<Proposed>,
    pub changes: Vec<Change>,
}

#[derive(Serialize)]
pub struct Proposed {
    pub refused: Refused,
    pub cost: CostReport,
    pub harmed: Vec<Harmed>,
}

#[derive(Serialize)]
pub struct Change {
    pub client: String,
    pub class: Class,
    /// Statuses, with `None` for a pass.
    pub from: Option<u16>,
    pub to: Option<u16>,
    pub requests: u64,
    pub sample: String,
}

impl Replayed {
    /// `None` where the logs are too doubtful for one. `scope` is empty, or such as ` with new.txt`.
    pub fn all_clear(&self, scope: &str) -> Option<String> {
        let exception = match self.skipped {
            0 => String::new(),
            skipped => format!(", unless in the {} that could not be read", counted(skipped, "line")),
        };
        let sentence = format!("No person and no search engine would have been refused{scope}{exception}.");
        self.warnings.is_empty().then_some(sentence)
    }

    /// What the log lacks, in sentences.
    pub fn remarks(&self) -> Vec<String> {
        let remarks = [
            (self.no_site, "for hosts that no site has were left out."),
            (self.no_address, "came with no address, so bans and verification could not apply to them."),
            (
                self.forwarded_unread,
                "named a further address that was not believed. If a proxy or CDN is in front, \
                 name it with --trusted-proxy or in trusted_proxies.",
            ),
        ];
        let holding = remarks.into_iter().filter(|(count, _)| *count > 0);
        let no_sizes = (self.bytes == 0).then(|| "No size of a response was found in the log.".into());
        holding.map(|(count, remark)| format!("{} {remark}", counted(count, "request"))).chain(no_sizes).collect()
    }

    pub fn refusals_sentence(&self, refused: Refused) -> String {
        let doubt = " (a lower bound: the log's times are coarse or out of order)";
        let [forbidden, too_fast, closed] = refused.by_status().map(grouped);
        format!(
            "Would have been refused: {forbidden} with 403, {too_fast} with 429{}, {closed} with 503.",
            if self.rate_is_lower_bound { doubt } else { "" }
        )
    }
}

impl Change {
    pub fn summary(&self) -> String {
        let word = |status: Option<u16>| status.map_or_else(|| "pass".into(), |status| status.to_string());
        format!("{} \u{2192} {}", word(self.from), word(self.to))
    }
}
