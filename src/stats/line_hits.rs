//! How often each line of a robots.txt has decided a request.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use serde::Serialize;

use crate::policy::{Rules, Verdict};

const LINES_PER_PAGE: usize = 128;

/// Passes and refusals of so many lines.
type Page = [[AtomicU64; 2]; LINES_PER_PAGE];

#[derive(Default)]
pub struct LineHits {
    rules: Option<Arc<Rules>>,
    /// In the order of the file's lines. A page is made at its first hit, since a file may have millions of lines.
    pages: Box<[OnceLock<Box<Page>>]>,
}

#[derive(Serialize)]
pub struct LineReport {
    pub line: u32,
    pub text: String,
    /// The addition that it is from.
    pub source: Option<Arc<str>>,
    pub passed: u64,
    pub refused: u64,
}

impl LineHits {
    /// A line keeps its counts for as long as its text stays in its group, wherever that moves.
    pub fn carried_over(old: Option<&Arc<Self>>, rules: Option<&Arc<Rules>>) -> Arc<Self> {
        let Some(rules) = rules else { return Arc::default() };
        if let Some(old) = old.filter(|old| old.rules.as_ref().is_some_and(|old| Arc::ptr_eq(old, rules))) {
            return Arc::clone(old);
        }
        let pages = (0..rules.robots.lines().len().div_ceil(LINES_PER_PAGE)).map(|_| OnceLock::new());
        let new = Self { pages: pages.collect(), rules: Some(Arc::clone(rules)) };
        old.inspect(|old| new.take_counts_of(old));
        Arc::new(new)
    }

    fn take_counts_of(&self, old: &Self) {
        let counted: HashMap<_, _> = old.counted().collect();
        if counted.is_empty() {
            return;
        }
        let with_counts = old.texts().enumerate().filter_map(|(place, texts)| Some((texts, *counted.get(&place)?)));
        let mut earlier: HashMap<_, _> = with_counts.collect();
        for (place, texts) in self.texts().enumerate() {
            if let Some(counts) = earlier.remove(&texts) {
                self.counters(place).iter().zip(counts).for_each(|(counter, count)| counter.store(count, Relaxed));
            }
        }
    }

    /// For each line, the first `User-agent` line of its group, and its own text.
    fn texts(&self) -> impl Iterator<Item = (Cow<'_, str>, Cow<'_, str>)> {
        let texts = self.rules.iter().flat_map(|rules| rules.robots.lines().map(|line| rules.robots.quote(line)));
        let (mut heading, mut follows_a_name) = (Cow::default(), false);
        texts.map(move |text| {
            let is_a_name = text.get(..4).is_some_and(|start| start.eq_ignore_ascii_case("user"));
            if !std::mem::replace(&mut follows_a_name, is_a_name) && is_a_name {
                heading = text.clone();
            }
            (heading.clone(), text)
        })
    }

    pub fn count(&self, verdict: Verdict) {
        if let Some(place) = verdict.line().and_then(|line| self.rules.as_ref()?.robots.place(line)) {
            self.counters(place)[usize::from(verdict.refusal().is_some())].fetch_add(1, Relaxed);
        }
    }

    fn counters(&self, place: usize) -> &[AtomicU64; 2] {
        let page =
            self.pages[place / LINES_PER_PAGE].get_or_init(|| Box::new(std::array::from_fn(|_| Default::default())));
        &page[place % LINES_PER_PAGE]
    }

    /// Up to `most` lines in the file's order: those that refuse most, then the busiest, then the first.
    pub fn report(&self, most: usize) -> Vec<LineReport> {
        Self::report_together(&[self], most)
    }

    /// As [`Self::report`], for hosts that have one file and count apart.
    pub fn report_together(all: &[&Self], most: usize) -> Vec<LineReport> {
        let Some(rules) = all.first().and_then(|hits| hits.rules.as_ref()) else { return Vec::new() };
        let mut sums: HashMap<usize, [u64; 2]> =
            (0..most.min(all[0].line_count())).map(|place| (place, [0, 0])).collect();
        for (place, [passed, refused]) in all.iter().flat_map(|hits| hits.counted()) {
            let sum = sums.entry(place).or_default();
            *sum = [sum[0] + passed, sum[1] + refused];
        }
        let mut shown = Vec::from_iter(sums);
        shown.sort_unstable_by_key(|(place, [passed, refused])| (Reverse((*refused, *passed)), *place));
        shown.truncate(most);
        shown.sort_unstable();
        let mut lines = rules.robots.lines().enumerate();
        let report = |(place, [passed, refused]): (usize, [u64; 2])| {
            let (_, line) = lines.find(|(at, _)| *at == place)?;
            let (text, source) = (rules.robots.quote(line).into_owned(), rules.sources.of(line).cloned());
            Some(LineReport { line, text, source, passed, refused })
        };
        shown.into_iter().filter_map(report).collect()
    }

    pub fn line_count(&self) -> usize {
        self.rules.as_ref().map_or(0, |rules| rules.robots.lines().len())
    }

    /// The places of the lines that have hits, with their passes and refusals.
    fn counted(&self) -> impl Iterator<Item = (usize, [u64; 2])> {
        let pages = self.pages.iter().enumerate().filter_map(|(number, page)| Some((number, page.get()?)));
        let lines = pages.flat_map(|(number, page)| (number * LINES_PER_PAGE..).zip(page.iter()));
        let counts = lines.map(|(place, counters)| (place, counters.each_ref().map(|count| count.load(Relaxed))));
        counts.filter(|(_, counts)| *counts != [0, 0])
    }
}
