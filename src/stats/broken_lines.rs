//! The rules that have refused one client.

use serde::{Deserialize, Serialize};

use super::heaviest::Heaviest;
use crate::client::Verification;
use crate::message::{Request, recorded_url, remove_secrets};
use crate::policy::{Decision, Reason};

const MAX_LINES: usize = 32;
const MAX_SAMPLES: usize = 3;
const SAMPLE_BYTES: usize = 120;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct BrokenLines(Heaviest<BrokenLine>);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BrokenLine {
    pub reason: Reason,
    /// Its number when it last refused the client.
    pub line: Option<u32>,
    pub rule: String,
    /// The host and the `User-agent` of the group that `line` belonged to.
    #[serde(default)]
    pub host: String,
    pub bound_as: Option<String>,
    pub count: u64,
    /// The part of `count` that only borrowed the client's name.
    pub impostors: u64,
    pub samples: Vec<String>,
}

impl BrokenLines {
    pub(super) fn note(&mut self, reason: Reason, decision: &Decision, rule: &str, request: &Request) {
        let known = self.entry(reason, rule, 1);
        known.line = decision.verdict.line();
        request.host.clone_into(&mut known.host);
        let group = decision.binding.map(|binding| &*binding.group.name);
        if known.bound_as.as_deref() != group {
            known.bound_as = group.map(Into::into);
        }
        known.impostors += u64::from(decision.verification == Verification::Impostor);
        if known.samples.len() < MAX_SAMPLES {
            known.add_sample(&recorded_url(request.target, SAMPLE_BYTES));
        }
    }

    pub(super) fn merge(&mut self, later: &Self) {
        for line in later.sorted() {
            let known = self.entry(line.reason, &line.rule, line.count);
            (known.line, known.host, known.bound_as) = (line.line, line.host.clone(), line.bound_as.clone());
            known.impostors += line.impostors;
            line.samples.iter().for_each(|sample| known.add_sample(sample));
        }
        self.0.is_cut |= later.is_cut();
    }

    pub(super) fn remove_secrets(&mut self) {
        self.0.iter_mut().flat_map(|line| &mut line.samples).for_each(remove_secrets);
    }

    /// The most often broken first.
    pub fn sorted(&self) -> Vec<&BrokenLine> {
        let mut lines: Vec<_> = self.0.iter().collect();
        lines.sort_by_key(|line| std::cmp::Reverse(line.count));
        lines
    }

    pub fn is_cut(&self) -> bool {
        self.0.is_cut
    }

    fn entry(&mut self, reason: Reason, rule: &str, count: u64) -> &mut BrokenLine {
        let new = || BrokenLine {
            reason,
            line: None,
            rule: rule.into(),
            host: String::new(),
            bound_as: None,
            count: 0,
            impostors: 0,
            samples: Vec::new(),
        };
        let known = self.0.add(MAX_LINES, count, |known| known.reason == reason && known.rule == rule, new);
        known.count += count;
        known
    }
}

impl BrokenLine {
    fn add_sample(&mut self, path: &str) {
        if self.samples.len() < MAX_SAMPLES && !self.samples.iter().any(|sample| sample == path) {
            self.samples.push(path.into());
        }
    }
}
