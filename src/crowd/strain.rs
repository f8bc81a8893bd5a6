//! How long a site's pages and its scripts' calls usually take, and whether a slow origin is a reason to start the guard.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::demand::Demand;
use super::observations::{Observations, Sample, lower_quartile};
use crate::time::Micros;

/// The usual time is the lower quartile of so many seconds in which a page was answered.
const MEMORY_SECONDS: usize = 256;

/// With fewer, it may be the time under a crowd that was there at the start.
const SECONDS_TO_LEARN: usize = 60;

/// In place of a usual time that is not known.
const ASSUMED_PAGE_TIME: Micros = Micros(500_000);

/// With fewer requests at the origin, there is no queue in it that the guard could shorten.
const LEAST_LOAD: usize = 8;

/// Fewer may be reports that are always slow.
const LEAST_SLOW_PAGES: u32 = 8;

/// So many overdue requests for disallowed paths are strain, however quickly a cache answers other pages.
const PILE_OF_UNWANTED: u32 = 32;

const SECONDS_TO_BE_SURE: u32 = 2;

/// Pages that stay equally slow are mostly slow for the origin's own reasons. A stall has ended by this time.
const SECONDS_BEFORE_A_TRIAL: u32 = 15;

/// A crowd that grows slowly is known by pages that get slower over each of two such periods.
const PERIOD_SECONDS: u32 = 10;

/// The usual time is a mean over about so many seconds with a call.
const CALLS_MEMORY_SECONDS: u32 = 60;

/// Fewer may be long polls, or calls that are always slow.
const LEAST_SLOW_CALLS: usize = 8;

/// Why the guard starts.
#[derive(Clone, Copy)]
pub(super) enum Cause {
    Overload,
    /// Demand has risen, and pages are slow but get no slower. Only fewer places can show which caused which.
    Doubt(Sample),
}

/// An upgrade hands it to the next release, so fields may be added but never changed.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Strain {
    page_milliseconds: VecDeque<u16>,
    usual: Option<Micros>,
    /// The mean over about a minute of seconds without strain.
    pages_per_second: f64,
    #[serde(skip)]
    run: Option<StrainedRun>,
}

/// Strained seconds in a row.
#[derive(Clone, Default)]
struct StrainedRun {
    seconds: u32,
    pages: u32,
    slow_pages: u32,
    first_time: Option<Micros>,
    latest: Option<Sample>,
    rises: Rises,
    time_a_period_ago: Option<Micros>,
    load_a_period_ago: usize,
    /// In a row.
    slower_periods: u32,
}

/// How many seconds have brought a clearly slower answer than all before, and the last such time.
#[derive(Clone, Default)]
pub(super) struct Rises {
    count: u32,
    last: Option<Micros>,
}

/// A page that takes longer than this is a sign of strain.
pub(super) fn slow_time(usual: Micros) -> Micros {
    usual * 2 + Micros(250_000)
}

impl Strain {
    /// The time of a page on a calm day.
    pub fn usual(&self, demand: &Demand) -> Micros {
        let usual = self.usual.unwrap_or(ASSUMED_PAGE_TIME);
        if self.is_learning() && demand.looks_like_a_crowd() { usual.min(ASSUMED_PAGE_TIME) } else { usual }
    }

    pub fn is_learning(&self) -> bool {
        self.page_milliseconds.len() < SECONDS_TO_LEARN
    }

    pub fn learn(&mut self, page_time: Micros) {
        if self.page_milliseconds.len() >= MEMORY_SECONDS {
            self.page_milliseconds.pop_front();
        }
        self.page_milliseconds.push_back(page_time.ceil_milliseconds().try_into().unwrap_or(u16::MAX));
        let mut times = Vec::from(self.page_milliseconds.clone());
        let (_, quartile, _) = times.select_nth_unstable(self.page_milliseconds.len() / 4);
        self.usual = Some(Micros(1000) * u32::from(*quartile));
    }

    /// For an origin that has been found to be slow for its own reasons.
    pub fn start_afresh(&mut self, page_time: Micros) {
        self.page_milliseconds.clear();
        (0..SECONDS_TO_LEARN).for_each(|_| self.learn(page_time));
    }

    pub fn is_strained(&self) -> bool {
        self.run.is_some()
    }

    pub fn forget_run(&mut self) {
        self.run = None;
    }

    /// A site that `has_no_pages` shows strain only by answering nothing quickly, while requests pile up.
    pub fn end_second(&mut self, seen: &Observations, has_no_pages: bool) {
        let open = &seen.at_the_end;
        let is_piled_up = open.overdue_unwanted >= PILE_OF_UNWANTED;
        // After a restart, the long polls of open tabs are a pile of strangers' requests too.
        let is_no_long_poll = open.overdue_unwanted_pages >= PILE_OF_UNWANTED
            || seen.slow_pages >= 3
            || has_no_pages && seen.latest_quick_answer.is_none();
        let slow = seen.slow_pages + seen.unavailable + open.overdue_pages;
        let is_strained = slow > 3 * seen.quick_pages || is_piled_up && is_no_long_poll;
        // A second without any page changes nothing, while the origin has work.
        let goes_on = self.run.is_some() && seen.quick_pages == 0 && open.load > 0 && !has_no_pages;
        if is_strained || goes_on {
            self.run.get_or_insert_default().add_second(seen);
        } else {
            self.run = None;
            self.pages_per_second += (f64::from(seen.quick_pages + seen.slow_pages) - self.pages_per_second) / 60.0;
        }
    }

    /// A slow origin is no cause by itself: limiting a site whose database is slow only makes it worse.
    pub fn cause_to_guard(&self, seen: &Observations, demand: &Demand) -> Option<Cause> {
        let run = self.run.as_ref().filter(|run| run.seconds >= SECONDS_TO_BE_SURE)?;
        let open = &seen.at_the_end;
        let is_loaded = open.load + (seen.abandoned + seen.unavailable) as usize >= LEAST_LOAD;
        let is_widespread = run.slow_pages.saturating_add(open.overdue_pages) >= LEAST_SLOW_PAGES
            || open.overdue_unwanted >= PILE_OF_UNWANTED && demand.is_learned();
        if !is_loaded || !is_widespread {
            return None;
        }
        let is_at_full_speed = f64::from(run.pages) >= 0.8 * self.pages_per_second * f64::from(run.seconds);
        let has_crept_up = run.slower_periods >= 2 && is_at_full_speed;
        // While the origin answers nothing, a calm day's requests pile up too.
        let usual_pile = 1.5 * demand.usual_unwanted_rate() * f64::from(run.seconds + SECONDS_TO_BE_SURE);
        let pile = PILE_OF_UNWANTED.max(usual_pile as u32);
        let has_a_queue = run.has_got_slower() || open.overdue_unwanted_pages >= pile;
        // A crowd with a fixed number of connections asks seldom, once it has filled the origin.
        let is_filled = open.overdue_unwanted >= pile.max(open.load as u32 / 2)
            && (demand.is_learned() || open.overdue_unwanted_pages >= pile);
        let may_be_the_cause = demand.has_risen() || demand.looks_like_a_crowd();
        if demand.is_a_new_crowd() || is_filled || may_be_the_cause && has_a_queue || has_crept_up {
            return Some(Cause::Overload);
        }
        let is_in_doubt = demand.has_risen() && run.seconds >= SECONDS_BEFORE_A_TRIAL;
        seen.page_sample().filter(|_| is_in_doubt).map(Cause::Doubt)
    }
}

impl StrainedRun {
    fn add_second(&mut self, seen: &Observations) {
        self.seconds += 1;
        self.pages = self.pages.saturating_add(seen.quick_pages + seen.slow_pages);
        self.slow_pages = self.slow_pages.saturating_add(seen.slow_pages + seen.unavailable);
        // In a second with both, the quick pages may be from before the origin slowed down.
        let sample = seen.page_sample().filter(|_| seen.slow_pages > 3 * seen.quick_pages);
        self.latest = sample.or(self.latest);
        let time = self.latest.map(|sample| sample.time);
        self.first_time = self.first_time.or(time);
        self.rises.note(time);
        if self.seconds.is_multiple_of(PERIOD_SECONDS) {
            let earlier = self.time_a_period_ago.or(self.first_time);
            let is_slower = time.zip(earlier).is_some_and(|(time, earlier)| time > earlier.scaled(1.25));
            let load = seen.at_the_end.load;
            let is_fuller = load > std::mem::replace(&mut self.load_a_period_ago, load);
            self.slower_periods = if is_slower && is_fuller { self.slower_periods + 1 } else { 0 };
            self.time_a_period_ago = time;
        }
    }

    fn has_got_slower(&self) -> bool {
        self.rises.are_repeated()
            && self.latest.zip(self.first_time).is_some_and(|(latest, first)| latest.time > first.scaled(1.5))
    }
}

impl Rises {
    pub fn note(&mut self, time: Option<Micros>) {
        if time > self.last.map(|last| last.scaled(1.15)) {
            (self.count, self.last) = (self.count + u32::from(self.last.is_some()), time);
        }
    }

    /// Answers get slower step by step, as they do while a queue grows in the origin.
    pub fn are_repeated(&self) -> bool {
        self.count >= 2
    }
}

/// Strain that pages do not show. A single-page application's HTML is a file, and its work is in the calls for JSON.
///
/// An upgrade hands it to the next release, so fields may be added but never changed.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct CallTimes {
    pub usual: Micros,
    seconds_learned: u32,
    #[serde(skip)]
    run: Option<SlowRun>,
}

/// Since a second last had quick calls.
#[derive(Clone, Default)]
struct SlowRun {
    calls: usize,
    rises: Rises,
}

impl CallTimes {
    /// Only a second that `is_calm` changes what is usual.
    pub fn end_second(&mut self, seen: &Observations, is_calm: bool) {
        let Some(time) = lower_quartile(seen.calls.iter()).map(|sample| sample.time) else { return };
        if self.seconds_learned >= CALLS_MEMORY_SECONDS / 2 && time > slow_time(self.usual) {
            let run = self.run.get_or_insert_default();
            run.calls = run.calls.saturating_add(seen.calls.len());
            run.rises.note(Some(time));
        } else {
            self.run = None;
        }
        if is_calm {
            self.seconds_learned = (self.seconds_learned + 1).min(CALLS_MEMORY_SECONDS);
            self.usual = self.usual + (time - self.usual) / self.seconds_learned;
        }
    }

    pub fn show_a_queue(&self) -> bool {
        self.run.as_ref().is_some_and(|run| run.rises.are_repeated() && run.calls >= LEAST_SLOW_CALLS)
    }

    pub fn forget_run(&mut self) {
        self.run = None;
    }
}
