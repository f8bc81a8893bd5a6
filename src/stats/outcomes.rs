//! Requests, counted by what became of them.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use enum_map::EnumMap;

use super::counts::{Counts, Measure};
use crate::policy::{Decision, Reason};

#[derive(Default)]
pub struct Outcomes {
    passed: AtomicU64,
    refused: EnumMap<Reason, AtomicU64>,
    /// Refusals that observe mode let pass.
    observed: EnumMap<Reason, AtomicU64>,
}

impl Outcomes {
    pub(super) fn count(&self, decision: &Decision) {
        let count = match decision.verdict.refusal() {
            None => &self.passed,
            Some(refusal) if decision.applied => &self.refused[refusal.reason],
            Some(refusal) => &self.observed[refusal.reason],
        };
        count.fetch_add(1, Relaxed);
    }

    pub fn passed(&self) -> u64 {
        self.passed.load(Relaxed)
    }

    /// For each reason, the refusals that were applied (`true`) and those only observed (`false`).
    pub fn refusals(&self) -> impl Iterator<Item = (Reason, bool, u64)> {
        self.refused.iter().flat_map(|(reason, refused)| {
            [(reason, true, refused.load(Relaxed)), (reason, false, self.observed[reason].load(Relaxed))]
        })
    }

    pub(super) fn is_zero(&self) -> bool {
        self.passed() == 0 && self.refusals().all(|(.., count)| count == 0)
    }

    pub(super) fn counts(&self) -> Counts {
        let mut counts = Counts::default();
        counts[Measure::Requests] = self.passed();
        for (reason, applied, count) in self.refusals() {
            counts[Measure::Requests] += count;
            let (all, observed) = match (reason, reason.status()) {
                (Reason::BrowserCheck, _) => {
                    counts[Measure::Checked] += if applied { count } else { 0 };
                    continue;
                }
                (_, 403) => (Measure::Forbidden, Measure::ObservedForbidden),
                (_, 429) => (Measure::TooFast, Measure::ObservedTooFast),
                _ => (Measure::Closed, Measure::ObservedClosed),
            };
            counts[all] += count;
            counts[observed] += if applied { 0 } else { count };
            counts[Measure::Shed] += if reason == Reason::Busy { count } else { 0 };
        }
        counts
    }
}
