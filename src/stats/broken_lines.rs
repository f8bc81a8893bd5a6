//! The rules that have refused one client.

use serde::{Deserialize, Serialize};

use super::heaviest::Heaviest;
use crate::client::Verification;
use crate::policy::{Decision, Reason};
use crate::text::printable;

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
    pub count: u64,
    /// The part of `count` that only borrowed the client's name.
    pub impostors: u64,
    pub samples: Vec<String>,
}

impl BrokenLines {
    pub(super) fn note(&mut self, reason: Reason, decision: &Decision, rule: &str, target: &[u8]) {
        let known = self.entry(reason, rule, 1);
        known.line = decision.verdict.line();
        known.impostors += u64::from(decision.verification == Verification::Impostor);
        if known.samples.len() < MAX_SAMPLES {
            known.add_sample(&printable(target, SAMPLE_BYTES));
        }
    }

    pub(super) fn merge(&mut self, later: &Self) {
        for line in later.sorted() {
            let known = self.entry(line.reason, &line.rule, line.count);
            known.line = line.line;
            known.impostors += line.impostors;
            line.samples.iter().for_each(|sample| known.add_sample(sample));
        }
        self.0.is_cut |= later.is_cut();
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
        let new = || BrokenLine { reason, line: None, rule: rule.into(), count: 0, impostors: 0, samples: Vec::new() };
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
