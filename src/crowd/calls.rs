//! Strain that pages do not show. A single-page application's HTML is a file, and its work is in the calls for JSON.

use serde::{Deserialize, Serialize};

use super::observations::{Observations, lower_quartile};
use super::strain::{Rises, slow_time};
use crate::time::Micros;

/// The usual time is a mean over about so many seconds with a call.
const MEMORY_SECONDS: u32 = 60;

/// Fewer may be long polls, or calls that are always slow.
const LEAST_SLOW_CALLS: usize = 8;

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
        if self.seconds_learned >= MEMORY_SECONDS / 2 && time > slow_time(self.usual) {
            let run = self.run.get_or_insert_default();
            run.calls = run.calls.saturating_add(seen.calls.len());
            run.rises.note(Some(time));
        } else {
            self.run = None;
        }
        if is_calm {
            self.seconds_learned = (self.seconds_learned + 1).min(MEMORY_SECONDS);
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
