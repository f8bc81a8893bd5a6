//! Whether a crowd is still there. Under the guard the origin is well, so only those who are kept out can show it.

use super::applicant::Applicant;
use crate::time::{Micros, Monotonic};

/// The guard ends after so many quiet seconds. It waits twice as long for each time that it has had to start again soon.
const QUIET_SECONDS: u32 = 30;
const MOST_QUIET_SECONDS: u32 = 1920;
const SOON: Micros = Micros::from_seconds(300);

/// A second is quiet while no more requests than this have been kept out above the harmless rate.
const CLEAR_EXCESS: f64 = 10.0;

const HARMLESS_QUEUE: usize = 3;

/// A program's request counts in full if such requests take this long, and as a part of one if they are quicker.
const COSTLY_CALL: Micros = Micros(400_000);

#[derive(Default)]
pub(super) struct Pressure {
    passed: u32,
    turned_away: f64,
    /// A recent mean of what programs get within the allowance.
    call_time: Option<Micros>,
    presses: u32,
    excess: f64,
    /// How many more quiet seconds it takes.
    seconds_left: u32,
    seconds_needed: u32,
    last_end: Option<Monotonic>,
}

impl Pressure {
    pub fn count(&mut self, applicant: &Applicant, is_turned_away: bool) {
        // Or one script with cheap calls would keep the guard on for ever, and never become a regular.
        let call_time = self.call_time.filter(|_| is_a_programs_call(applicant));
        match is_turned_away {
            true => self.turned_away += call_time.map_or(1.0, |time| time.ratio(COSTLY_CALL).min(1.0)),
            false => self.passed += 1,
        }
    }

    pub fn note_answer(&mut self, applicant: &Applicant, time: Micros) {
        if is_a_programs_call(applicant) {
            self.call_time = Some((self.call_time.unwrap_or(COSTLY_CALL) * 3 + time.min(COSTLY_CALL * 4)) / 4);
        }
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
        let kept_out = self.turned_away - f64::from(self.presses) + waiting.saturating_sub(HARMLESS_QUEUE) as f64;
        let harmless = 1.0 + 1.5 * usual_unwanted_rate + 0.02 * f64::from(self.passed);
        self.excess = (self.excess + kept_out - harmless).clamp(0.0, 1.5 * CLEAR_EXCESS);
        (self.passed, self.turned_away, self.presses) = (0, 0.0, 0);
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

fn is_a_programs_call(applicant: &Applicant) -> bool {
    applicant.is_rationed() && !applicant.is_navigation
}
