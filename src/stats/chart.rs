//! Requests over time, in bars.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::activity::Totals;
use super::counts::Measure;
use crate::policy::{Decision, Reason};

/// In seconds. Each divides the next.
const STEPS: [i64; 10] = [60, 300, 900, 3600, 10_800, 21_600, 86_400, 604_800, 31_449_600, 31_449_600_000];

/// More would be too thin on a phone.
const MAX_BARS: i64 = 64;

/// A chart of a young service still has room for half an hour.
const MIN_SECONDS: i64 = 29 * 60;

const MAX_STEPS_KEPT: usize = 300;

#[derive(Default, Serialize)]
pub struct Chart {
    pub step_seconds: i64,
    pub bars: Vec<Bar>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Bar {
    pub start: Timestamp,
    pub others_passed: u64,
    pub robots_passed: u64,
    /// Includes `observed` and `checked`.
    pub refused: u64,
    pub observed: u64,
    pub checked: u64,
    /// Nothing was recorded in this time, so its zeros say nothing about the traffic.
    pub gap: bool,
    /// For how long robotgate was not running.
    pub missing_minutes: u64,
    pub crowd: bool,
}

impl Chart {
    /// Empty bars that are each at least `least_step` seconds wide.
    pub fn new(from: Timestamp, to: Timestamp, least_step: i64) -> Self {
        let (from, to) = (from.as_second().min(to.as_second() - MIN_SECONDS), to.as_second());
        let fitting = STEPS.into_iter().find(|step| *step >= least_step && (to - from) / step < MAX_BARS);
        let step = fitting.unwrap_or(STEPS[STEPS.len() - 1]);
        let starts = (floor(from, step)..=to).step_by(step as usize);
        let bars =
            starts.map(|start| Bar { start: Timestamp::from_second(start).unwrap_or_default(), ..Bar::default() });
        Self { step_seconds: step, bars: bars.collect() }
    }

    pub fn bar_at(&mut self, second: i64) -> Option<&mut Bar> {
        let offset = second - self.bars.first()?.start.as_second();
        self.bars.get_mut(usize::try_from(offset.div_euclid(self.step_seconds)).ok()?)
    }
}

impl Bar {
    pub fn of(totals: &Totals) -> Self {
        let (all, robots_passed) = (totals.all(), totals.robots().passed());
        Self {
            others_passed: all.passed().saturating_sub(robots_passed),
            robots_passed,
            refused: all.refused() + all[Measure::Checked],
            observed: all.observed(),
            checked: all[Measure::Checked],
            ..Self::default()
        }
    }

    pub fn add(&mut self, more: &Self) {
        self.others_passed += more.others_passed;
        self.robots_passed += more.robots_passed;
        self.refused += more.refused;
        self.observed += more.observed;
        self.checked += more.checked;
    }

    pub fn total(&self) -> u64 {
        self.others_passed + self.robots_passed + self.refused
    }
}

/// The start of the step that a second is in.
pub fn floor(second: i64, step: i64) -> i64 {
    second - second.rem_euclid(step)
}

/// A replay's requests over time, in whatever order they come. Long spans get wider steps, not more.
#[derive(Default)]
pub struct Timeline {
    /// A place in `STEPS`.
    step: usize,
    by_start: BTreeMap<i64, Bar>,
}

impl Timeline {
    pub fn count(&mut self, time: Timestamp, decision: &Decision) {
        let start = floor(time.as_second(), STEPS[self.step]);
        let bar = match self.by_start.last_entry().filter(|last| *last.key() == start) {
            Some(last) => last.into_mut(),
            None => self.by_start.entry(start).or_default(),
        };
        match decision.verdict.refusal() {
            Some(refusal) => {
                bar.refused += 1;
                bar.checked += u64::from(refusal.reason == Reason::BrowserCheck);
            }
            None if decision.identity.class.is_robot() => bar.robots_passed += 1,
            None => bar.others_passed += 1,
        }
        while self.by_start.len() > MAX_STEPS_KEPT && self.step + 1 < STEPS.len() {
            self.step += 1;
            for (start, bar) in std::mem::take(&mut self.by_start) {
                self.by_start.entry(floor(start, STEPS[self.step])).or_default().add(&bar);
            }
        }
    }

    pub fn chart(&self, from: Timestamp, to: Timestamp) -> Chart {
        let mut chart = Chart::new(from, to, STEPS[self.step]);
        for (start, counted) in &self.by_start {
            if let Some(bar) = chart.bar_at(*start) {
                bar.add(counted);
            }
        }
        chart
    }
}
