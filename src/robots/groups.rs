//! The groups of a file, as one parser reads it. RFC 9309 section 2.2.1 merges all that have the same name.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use foldhash::HashMap;

use super::matcher::{Matcher, RuleTable, Span};
use super::names::{MAX_NAME_BYTES, NameLookup, Names};
use super::path::{Case, Target};
use super::rule::{Hit, Line};
use super::signal::{ContentUse, Signal, forbidding_line};
use super::starred::Effort;
use super::tables::{Block, Tables};
use super::timing::Timing;

/// A name that stands in more differently headed blocks than this gets one matcher for them all.
const MAX_MATCHERS: usize = 8;

/// That copies its rules, so it is done only up to this many rules and copies in all.
const MAX_RULES_WITH_COPIES: usize = 2_500_000;

const GROUPS_PER_PAGE: usize = 64;

type Page = Box<[OnceLock<Box<Group>>]>;

#[derive(Debug)]
pub struct Groups {
    pub(super) tables: Arc<Tables>,
    pub(super) names: Arc<Names>,
    dialect: Dialect,
    /// For the names that have one matcher for many blocks, by their places.
    merged: (Arc<RuleTable>, HashMap<usize, Span>),
    wildcard_place: Option<usize>,
    built: Box<[OnceLock<Page>]>,
    built_bytes: AtomicUsize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Dialect {
    Rfc,
    /// With the rules that Google infers.
    Google,
}

/// All groups but that of `*`.
#[derive(Clone, Copy)]
pub struct NamedGroups<'a>(pub(super) &'a Groups);

impl Groups {
    pub(super) fn new(tables: Arc<Tables>, names: Arc<Names>, dialect: Dialect) -> Self {
        let mentions = names.first_mentions();
        let groups = Self {
            merged: merge_rules_of_scattered_names(&tables, &names),
            wildcard_place: mentions.iter().position(|first| first.length == 1 && first.name(&tables.text) == "*"),
            built: (0..mentions.len().div_ceil(GROUPS_PER_PAGE)).map(|_| OnceLock::new()).collect(),
            built_bytes: AtomicUsize::new(0),
            tables,
            names,
            dialect,
        };
        // Most requests need this one, and it may have very many blocks.
        groups.wildcard();
        groups
    }

    pub fn wildcard(&self) -> Option<&Group> {
        self.wildcard_place.map(|place| self.get(place))
    }

    /// Of names, with `*`.
    pub fn count(&self) -> usize {
        self.names.first_mentions().len()
    }

    /// How many names first stand on a line up to this one. They have the first places.
    pub fn count_up_to(&self, line: Line) -> usize {
        self.names.first_mentions().partition_point(|first| first.line <= line)
    }

    pub fn name(&self, place: usize) -> Cow<'_, str> {
        self.names.first_mentions()[place].name(&self.tables.text)
    }

    /// `None` for `*`, and for a name that is too long for a header or has bytes that need escapes.
    pub fn name_in_headers(&self, place: usize) -> Option<Cow<'_, str>> {
        let length = self.names.first_mentions()[place].length as usize;
        Some(self.name(place)).filter(|name| length <= MAX_NAME_BYTES && name.len() == length && name != "*")
    }

    pub fn lookup(&self) -> NameLookup<'_> {
        self.names.lookup(&self.tables.text)
    }

    /// The group is kept from then on. To look at many, use [`Self::build`].
    pub fn get(&self, place: usize) -> &Group {
        let (page, at) = (place / GROUPS_PER_PAGE, place % GROUPS_PER_PAGE);
        let page = self.built[page].get_or_init(|| {
            let length = GROUPS_PER_PAGE.min(self.count() - page * GROUPS_PER_PAGE);
            self.built_bytes.fetch_add(length * size_of::<OnceLock<Box<Group>>>(), Relaxed);
            (0..length).map(|_| OnceLock::new()).collect()
        });
        page[at].get_or_init(|| {
            let group = self.build(place);
            self.built_bytes.fetch_add(group.memory_bytes(), Relaxed);
            Box::new(group)
        })
    }

    pub fn build(&self, place: usize) -> Group {
        let (tables, mut timing) = (&self.tables, Timing::default());
        let mut group = Group {
            name: self.name(place).into_owned(),
            line: self.names.first_mentions()[place].line,
            timing: Arc::default(),
            opens_site: false,
            has_allow_rule: false,
            has_disallow_rule: false,
            place,
            matchers: Vec::new(),
            signals: Vec::new(),
            tables: Arc::clone(tables),
        };
        for (block, lines) in blocks_of(tables, &self.names, place) {
            group.opens_site |= block.opens_site;
            group.has_allow_rule |= block.has_allow_rule;
            group.has_disallow_rule |= block.has_disallow_rule;
            tables.timing_in(&lines).iter().for_each(|line| timing.add(*line));
            group.signals.extend(Some(tables.signals_in(&lines)).filter(|places| !places.is_empty()));
        }
        let (table, sets) = match self.merged.1.get(&place) {
            Some(merged) => (&self.merged.0, vec![merged.clone()]),
            None => (&tables.rules, sets_of(tables, &self.names, place)),
        };
        for [as_written, inferred] in sets.iter().map(|set| table.matchers(set)) {
            group.matchers.extend(as_written.into_iter().chain(inferred.filter(|_| self.dialect == Dialect::Google)));
        }
        Group { timing: Arc::new(timing), ..group }
    }

    /// The place of `*` first.
    pub fn places(&self) -> impl Iterator<Item = usize> {
        self.wildcard_place.into_iter().chain(self.named_places())
    }

    pub fn named_places(&self) -> impl Iterator<Item = usize> {
        (0..self.count()).filter(|place| Some(*place) != self.wildcard_place)
    }

    /// For each block that has a name, the lines from that name on.
    pub fn lines_for(&self, place: usize) -> impl Iterator<Item = Range<Line>> {
        blocks_of(&self.tables, &self.names, place).map(|(_, lines)| lines)
    }

    /// Two names for which these are equal get the same lines.
    pub fn block_marks(&self, place: usize) -> impl Iterator<Item = (Line, usize)> {
        let blocks = blocks_of(&self.tables, &self.names, place);
        blocks.map(|(block, lines)| (block.first_line, self.tables.signals_in(&lines).start))
    }

    pub fn shares_names_with(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.names, &other.names)
    }

    /// Without the text, and without what it shares with `other`.
    pub fn memory_bytes(&self, other: Option<&Self>) -> usize {
        let shares_tables = other.is_some_and(|other| Arc::ptr_eq(&self.tables, &other.tables));
        let tables = if shares_tables { 0 } else { self.tables.memory_bytes() };
        let names =
            if other.is_some_and(|other| self.shares_names_with(other)) { 0 } else { self.names.memory_bytes() };
        let merged = self.merged.0.memory_bytes() + self.merged.1.capacity() * size_of::<(usize, Span)>();
        tables + names + merged + size_of_val(&*self.built) + self.built_bytes.load(Relaxed)
    }
}

impl<'a> NamedGroups<'a> {
    /// Each is kept from then on, so take only a few from a file that may be large.
    pub fn iter(self) -> impl Iterator<Item = &'a Group> {
        self.0.named_places().map(move |place| self.0.get(place))
    }
}

/// Each block once, with its lines from the name's first on.
fn blocks_of<'a>(tables: &'a Tables, names: &'a Names, place: usize) -> impl Iterator<Item = (&'a Block, Range<Line>)> {
    let mut end_of_last = 0;
    names.lines(place).filter_map(move |line| {
        if line < end_of_last {
            return None;
        }
        let (block, lines) = tables.block_at(line);
        end_of_last = lines.end;
        Some((block, line..lines.end))
    })
}

fn sets_of(tables: &Tables, names: &Names, place: usize) -> Vec<Span> {
    let sets = blocks_of(tables, names, place).map(|(block, _)| block.rules.clone());
    let mut sets: Vec<Span> = sets.filter(|set| !set.is_empty()).collect();
    sets.sort_unstable_by_key(|set| set.start);
    sets.dedup();
    sets
}

/// Each matcher reads the whole path, so a name with thousands of them would be slow to judge.
/// The copies of rules that this makes are capped at twice the file's own number.
fn merge_rules_of_scattered_names(tables: &Tables, names: &Names) -> (Arc<RuleTable>, HashMap<usize, Span>) {
    let scattered = names.mentioned_over(MAX_MATCHERS).map(|place| (place, sets_of(tables, names, place)));
    let mut scattered: Vec<(usize, Vec<Span>)> = scattered.filter(|(_, sets)| sets.len() > MAX_MATCHERS).collect();
    scattered.sort_by_key(|(_, sets)| Reverse(sets.len()));
    let rule_count = tables.rules.rule_count();
    let mut copies_left = (2 * rule_count).min(MAX_RULES_WITH_COPIES.saturating_sub(rule_count));
    scattered.retain(|(_, sets)| {
        let left = copies_left.checked_sub(sets.iter().map(|set| set.len()).sum());
        copies_left = left.unwrap_or(copies_left);
        left.is_some()
    });
    let (places, sets): (Vec<usize>, Vec<Vec<Span>>) = scattered.into_iter().unzip();
    let (table, spans) = tables.rules.merged(&sets);
    (table, places.into_iter().zip(spans).collect())
}

/// All that a file says to one name.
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

    /// For a path with its query, as a client would send it.
    pub fn disallows_as_sent(&self, raw: &[u8], case: Case) -> bool {
        self.disallows(Target::new(raw, case).sent())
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
