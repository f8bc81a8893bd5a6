//! A replay's requests over time, in whatever order they come. Long spans get wider steps, not more.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::chart::{Bar, Chart, STEPS, floor};
use crate::policy::{Decision, Reason};

const MAX_STEPS_KEPT: usize = 300;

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
