//! All that a file says to one name: RFC 9309 section 2.2.1 merges its groups.

use std::ops::Range;
use std::sync::Arc;

use super::matcher::Matcher;
use super::path::Target;
use super::rule::{Hit, Line};
use super::signal::{ContentUse, Signal, forbidding_line};
use super::starred::Effort;
use super::tables::Tables;
use super::timing::Timing;

#[derive(Debug)]
pub struct Group {
    /// As first spelt in the file.
    pub name: String,
    /// The first `User-agent` line with this name.
    pub line: Line,
    pub timing: Arc<Timing>,
    /// It has an Allow that matches `/`, or a `Disallow:` with no path.
    pub opens_site: bool,
    pub(super) has_allow_rule: bool,
    pub(super) has_disallow_rule: bool,
    /// Among the file's names.
    pub(super) place: usize,
    pub(super) matchers: Vec<Matcher>,
    /// Their places in `tables`.
    pub(super) signals: Vec<Range<usize>>,
    pub(super) tables: Arc<Tables>,
}

impl Group {
    /// The rule that decides a request: a Disallow of any form of its path, else an Allow.
    pub fn judge(&self, target: &Target, effort: &mut Effort) -> Option<Hit> {
        let sent = self.longest_match(target.sent(), effort);
        if sent.is_some_and(|hit| !hit.allows()) {
            return sent;
        }
        target.resolved().filter_map(|path| self.longest_match(path, effort)).find(|hit| !hit.allows()).or(sent)
    }

    /// For one form of a path.
    pub fn disallows(&self, path: &[u8]) -> bool {
        self.longest_match(path, &mut Effort::default()).is_some_and(|hit| !hit.allows())
    }

    pub fn longest_match(&self, path: &[u8], effort: &mut Effort) -> Option<Hit> {
        self.matchers.iter().filter_map(|matcher| matcher.longest_match(path, effort)).max()
    }

    /// Whether it disallows every path.
    pub fn shuts_out(&self) -> bool {
        !self.has_allow_rule && self.disallows(b"/") && self.disallows(b"/\x01")
    }

    /// Whether any of its lines can refuse a request.
    pub fn restricts(&self) -> bool {
        self.has_disallow_rule || !self.timing.is_empty() || self.signals().any(Signal::forbids_anything)
    }

    pub fn signals(&self) -> impl Iterator<Item = &Signal> + Clone {
        self.signals.iter().flat_map(|places| &self.tables.signals[places.clone()])
    }

    /// The line that forbids a use of one form of a path.
    pub fn forbids(&self, path: &[u8], content_use: ContentUse) -> Option<Line> {
        forbidding_line(self.signals(), path, content_use)
    }

    pub(super) fn memory_bytes(&self) -> usize {
        let lists = size_of_val(&*self.matchers) + size_of_val(&*self.signals);
        size_of::<Self>() + self.name.len() + lists + size_of::<Timing>() + 32 * self.timing.len()
    }
}
