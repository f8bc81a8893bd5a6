//! What was seen of the origin in one second.

use enum_map::{Enum, EnumMap};

use super::applicant::{Applicant, Rank};
use crate::time::{Micros, Monotonic};

/// Of each kind, in one second.
const MAX_SAMPLES: usize = 64;

/// A site that has had no answer of some kind for so long is taken to have none.
pub(super) const SITE_MEMORY: Micros = Micros::from_seconds(600);

/// What the head of a response shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AnswerKind {
    /// HTML, with a status of success.
    Page,
    /// JSON, with a status of success.
    Data,
    /// 502, 503 or 504, which is how some origins say that they are full.
    Unavailable,
    Other,
}

/// The best sign of the origin's state comes first. Disallowed pages are often costly, and assets may never slow down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enum)]
pub(super) enum SampleKind {
    AllowedPage,
    DisallowedPage,
    Other,
}

/// One request's time until the head of its response.
#[derive(Clone, Copy, Debug)]
pub(super) struct Sample {
    pub began: Monotonic,
    /// The requests that were at the origin with it: at its start or at its answer, whichever were more.
    pub load: usize,
    pub time: Micros,
}

#[derive(Default)]
pub(super) struct Observations {
    pub samples: EnumMap<SampleKind, Vec<Sample>>,
    /// What open pages have asked for and got as JSON.
    pub calls: Vec<Sample>,
    pub answers: u32,
    pub quick_pages: u32,
    pub slow_pages: u32,
    pub unavailable: u32,
    /// Requests that ended without an answer. The origin may still be working on them.
    pub abandoned: u32,
    /// When the latest request began that was answered quickly: for pages, and for any answer.
    pub latest_quick_page: Option<Monotonic>,
    pub latest_quick_answer: Option<Monotonic>,
    /// A request had to wait, since all places were taken.
    pub lacked_places: bool,
    /// A regular or a part of a page had to wait: for one of its share, or for any place although its path is allowed.
    pub people_lacked_share: bool,
    pub people_lacked_places: bool,
    pub at_the_end: OpenRequests,
}

/// The requests that are at the origin at one moment.
#[derive(Default)]
pub(super) struct OpenRequests {
    pub load: usize,
    /// Pages that have had no answer for long. Other requests may be long polls.
    pub overdue_pages: u32,
    /// Strangers' requests for disallowed paths that have had none for long: all of them, and the pages.
    pub overdue_unwanted: u32,
    pub overdue_unwanted_pages: u32,
    /// The latest overdue page that is allowed, with its time so far.
    pub latest_overdue_page: Option<Sample>,
}

impl Observations {
    pub fn add_sample(&mut self, kind: SampleKind, sample: Sample, is_quick: bool) {
        let began = is_quick.then_some(sample.began);
        self.latest_quick_answer = self.latest_quick_answer.max(began);
        if kind != SampleKind::Other {
            self.latest_quick_page = self.latest_quick_page.max(began);
            *(if is_quick { &mut self.quick_pages } else { &mut self.slow_pages }) += 1;
        }
        if self.samples[kind].len() < MAX_SAMPLES {
            self.samples[kind].push(sample);
        }
    }

    pub fn add_call(&mut self, sample: Sample) {
        if self.calls.len() < MAX_SAMPLES {
            self.calls.push(sample);
        }
    }

    pub fn note_wait(&mut self, applicant: &Applicant, are_all_taken: bool) {
        self.lacked_places |= are_all_taken;
        if applicant.ranking.rank <= Rank::Part {
            *(if applicant.is_disallowed { &mut self.people_lacked_share } else { &mut self.people_lacked_places }) =
                true;
        }
    }

    /// The lower quartile of all pages.
    pub fn page_sample(&self) -> Option<Sample> {
        lower_quartile(self.samples[SampleKind::AllowedPage].iter().chain(&self.samples[SampleKind::DisallowedPage]))
    }
}

/// When each kind of answer last came.
#[derive(Default)]
pub(super) struct LastSampled(EnumMap<SampleKind, Option<Monotonic>>);

impl LastSampled {
    pub fn note(&mut self, seen: &Observations, now: Monotonic) {
        for (kind, _) in seen.samples.iter().filter(|(_, samples)| !samples.is_empty()) {
            self.0[kind] = Some(now);
        }
    }

    pub fn best_within(&self, time: Micros, now: Monotonic) -> SampleKind {
        let mut recent = self.0.iter().filter(|(_, last)| last.is_some_and(|last| now - last < time));
        recent.next().map_or(SampleKind::Other, |(kind, _)| kind)
    }
}

/// A low quantile ignores the pages that are always slow.
pub(super) fn lower_quartile<'a>(samples: impl Iterator<Item = &'a Sample>) -> Option<Sample> {
    quartile(1, samples)
}

pub(super) fn median<'a>(samples: impl Iterator<Item = &'a Sample>) -> Option<Sample> {
    quartile(2, samples)
}

fn quartile<'a>(number: usize, samples: impl Iterator<Item = &'a Sample>) -> Option<Sample> {
    let mut samples: Vec<Sample> = samples.copied().collect();
    samples.sort_unstable_by_key(|sample| sample.time);
    samples.get(samples.len() * number / 4).copied()
}
