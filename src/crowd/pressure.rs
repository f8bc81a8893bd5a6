//! Whether a crowd is still there. Under the guard the origin is well, so only those who are kept out can show it.

use crate::time::{Micros, Monotonic};

/// The guard ends after so many quiet seconds. It waits twice as long for each time that it has had to start again soon.
const QUIET_SECONDS: u32 = 30;
const MOST_QUIET_SECONDS: u32 = 1920;
const SOON: Micros = Micros::from_seconds(300);

/// A second is quiet while no more requests than this have been kept out above the harmless rate.
const CLEAR_EXCESS: f64 = 10.0;

const HARMLESS_QUEUE: usize = 3;

#[derive(Default)]
pub(super) struct Pressure {
    passed: u32,
    turned_away: u32,
    presses: u32,
    excess: f64,
    /// How many more quiet seconds it takes.
    seconds_left: u32,
    seconds_needed: u32,
    last_end: Option<Monotonic>,
}

impl Pressure {
    pub fn count(&mut self, is_turned_away: bool) {
        *(if is_turned_away { &mut self.turned_away } else { &mut self.passed }) += 1;
    }

    /// Whoever presses the button was probably a person.
    pub fn note_press(&mut self) {
        self.presses = self.presses.saturating_add(1);
    }

    pub fn note_start(&mut self, now: Monotonic) {
        let has_ended_too_soon = self.last_end.is_some_and(|end| now - end < SOON);
        let needed = if has_ended_too_soon { (2 * self.seconds_needed).min(MOST_QUIET_SECONDS) } else { QUIET_SECONDS };
        *self = Self { seconds_left: needed, seconds_needed: needed, ..Self::default() };
    }

    pub fn note_end(&mut self, now: Monotonic) {
        (self.seconds_left, self.last_end) = (0, Some(now));
    }

    /// A large site has hidden robots at all times, which ask for `usual_unwanted_rate` disallowed paths a second.
    pub fn end_second(&mut self, waiting: usize, usual_unwanted_rate: f64) {
        let kept_out =
            f64::from(self.turned_away) - f64::from(self.presses) + waiting.saturating_sub(HARMLESS_QUEUE) as f64;
        let harmless = 1.0 + 1.5 * usual_unwanted_rate + 0.02 * f64::from(self.passed);
        self.excess = (self.excess + kept_out - harmless).clamp(0.0, 1.5 * CLEAR_EXCESS);
        (self.passed, self.turned_away, self.presses) = (0, 0, 0);
        self.seconds_left = match self.is_high() {
            true => self.seconds_needed.max(QUIET_SECONDS),
            false => self.seconds_left.saturating_sub(1),
        };
    }

    pub fn is_high(&self) -> bool {
        self.excess > CLEAR_EXCESS
    }

    pub fn has_passed(&self) -> bool {
        self.seconds_left == 0
    }
}
