//! What happened on a site over some time, as plain data. The history saves it, and reports are made from it.

use std::collections::BTreeMap;
use std::sync::Arc;

use enum_map::EnumMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::counts::{Counts, Measure, OriginCounts};
use super::heaviest::Heaviest;
use super::refusals::{REFUSALS_PER_ADDRESS, RefusalRecord};
use super::top_traffic::CrowdRecord;
use crate::client::{Class, Verification};
use crate::message::{Request, recorded_url, remove_secrets, without_secrets_in_urls};
use crate::policy::{Decision, Reason};

const MAX_BROKEN_LINES: usize = 32;
const MAX_SAMPLE_PATHS: usize = 3;
const SAMPLE_PATH_BYTES: usize = 120;

#[derive(Default)]
pub struct Activity {
    pub totals: Totals,
    pub clients: Vec<ClientActivity>,
    /// The oldest first.
    pub refusals: Vec<RefusalRecord>,
    pub crowds: Vec<CrowdRecord>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Totals {
    #[serde(with = "by_class_name")]
    pub by_class: EnumMap<Class, Counts>,
    /// There were more names than are kept.
    pub names_are_cut: bool,
    #[serde(skip_serializing_if = "OriginCounts::is_zero")]
    pub origin: OriginCounts,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, strum::IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum NameKind {
    /// In the registry or in robots.txt.
    Listed,
    /// The client's own text, so never in a metric.
    Unlisted,
    /// It stands for the clients of a class that give no name.
    #[default]
    Unnamed,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ClientActivity {
    pub name: Arc<str>,
    pub name_kind: NameKind,
    pub class: Class,
    /// One User-Agent that it has sent. It is for trying rules on, and is never shown.
    pub header: Arc<str>,
    pub counts: Counts,
    pub first_seen: Option<Timestamp>,
    pub last_seen: Option<Timestamp>,
    pub last_robots_fetch: Option<Timestamp>,
    pub busiest_minute: u32,
    /// Requests in each hour of the day, in UTC.
    pub hours: [u32; 24],
    pub broken: BrokenLines,
}

impl Activity {
    pub fn is_empty(&self) -> bool {
        let has_no_counts = self.totals.all().is_zero() && self.totals.origin.is_zero();
        has_no_counts && self.clients.is_empty() && self.refusals.is_empty() && self.crowds.is_empty()
    }

    /// Keeps the latest few, and the latest of each group.
    pub fn keep_latest_refusals(&mut self) {
        let mut groups = foldhash::HashSet::default();
        let latest = self.refusals.drain(..).rev().enumerate();
        let kept =
            latest.filter(|(place, refusal)| groups.insert(refusal.group.clone()) || *place < REFUSALS_PER_ADDRESS);
        self.refusals = kept.map(|(_, refusal)| refusal).collect();
        self.refusals.reverse();
    }
}

impl Totals {
    pub fn merge(&mut self, later: &Self) {
        self.by_class.iter_mut().for_each(|(class, counts)| *counts += later.by_class[class]);
        self.names_are_cut |= later.names_are_cut;
        self.origin = self.origin.joined(later.origin, u64::saturating_add);
    }

    /// Whether any search engine, person or tool has met a refusal.
    pub fn may_show_harm(&self) -> bool {
        self.by_class.iter().any(|(class, counts)| !matches!(class, Class::Ai | Class::Crawler) && counts.refused() > 0)
    }

    pub fn all(&self) -> Counts {
        self.by_class.values().copied().sum()
    }

    pub fn robots(&self) -> Counts {
        Class::ROBOTS.map(|class| self.by_class[class]).into_iter().sum()
    }
}

impl ClientActivity {
    pub fn merge(&mut self, later: &Self) {
        self.counts += later.counts;
        self.first_seen = self.first_seen.into_iter().chain(later.first_seen).min();
        self.last_seen = self.last_seen.max(later.last_seen);
        self.last_robots_fetch = self.last_robots_fetch.max(later.last_robots_fetch);
        self.busiest_minute = self.busiest_minute.max(later.busiest_minute);
        self.hours = std::array::from_fn(|hour| self.hours[hour].saturating_add(later.hours[hour]));
        self.broken.merge(&later.broken);
    }

    /// For samples and a header that were saved as the client sent them.
    pub fn remove_secrets(&mut self) {
        self.broken.remove_secrets();
        self.header = without_secrets_in_urls(&self.header).into();
    }

    /// Decides who stays when there are too many names. A refused request counts twice.
    pub fn weight(&self) -> u64 {
        self.counts[Measure::Requests] + self.counts.refused()
    }
}

/// Leaves out the classes that sent nothing.
mod by_class_name {
    use super::*;

    pub fn serialize<S: serde::Serializer>(counts: &EnumMap<Class, Counts>, to: S) -> Result<S::Ok, S::Error> {
        to.collect_map(counts.iter().filter(|(_, counts)| !counts.is_zero()))
    }

    pub fn deserialize<'a, D: serde::Deserializer<'a>>(from: D) -> Result<EnumMap<Class, Counts>, D::Error> {
        Ok(BTreeMap::<Class, Counts>::deserialize(from)?.into_iter().collect())
    }
}

/// The rules that have refused one client.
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
        if known.samples.len() < MAX_SAMPLE_PATHS {
            known.add_sample(&recorded_url(request.target, SAMPLE_PATH_BYTES));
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
        let known = self.0.add(MAX_BROKEN_LINES, count, |known| known.reason == reason && known.rule == rule, new);
        known.count += count;
        known
    }
}

impl BrokenLine {
    fn add_sample(&mut self, path: &str) {
        if self.samples.len() < MAX_SAMPLE_PATHS && !self.samples.iter().any(|sample| sample == path) {
            self.samples.push(path.into());
        }
    }
}
