//! Whether a site is being asked for more than usual. A page's parts and regulars' calls are left out, since
//! they come in bursts.

use serde::{Deserialize, Serialize};

use super::applicant::Applicant;

/// The usual rates are means over about so many calm seconds.
const MEMORY_SECONDS: u32 = 600;

/// With fewer calm seconds, the usual rates may be those of a crowd that was there at the start.
const SECONDS_TO_LEARN: u32 = 120;

/// So many requests above a bound, in a row of seconds, are no accident.
const CLEAR_EXCESS: f64 = 12.0;

/// Strangers may ask for so many disallowed paths a second, or for this share of all, and not be a crowd.
const HARMLESS_UNWANTED_RATE: f64 = 2.0;
const HARMLESS_UNWANTED_SHARE: f64 = 1.0 / 3.0;

/// An upgrade hands it to the next release, so fields may be added but never changed.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Demand {
    all: Series,
    disallowed: Series,
    unwanted: Series,
    calm_seconds: u32,
}

/// One kind of request.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
struct Series {
    this_second: u32,
    usual_rate: f64,
    /// The running sum of what came above a bound, less what stayed below it.
    excess: f64,
}

impl Demand {
    pub fn count(&mut self, applicant: &Applicant) {
        if applicant.is_visit() {
            self.all.this_second += 1;
            self.disallowed.this_second += u32::from(applicant.is_disallowed);
            self.unwanted.this_second += u32::from(applicant.is_unwanted());
        }
    }

    /// Only a second that `is_calm` changes what is usual.
    pub fn end_second(&mut self, is_calm: bool) {
        let harmless = HARMLESS_UNWANTED_RATE.max(f64::from(self.all.this_second) * HARMLESS_UNWANTED_SHARE);
        // One burst is no crowd. After a restart, all open tabs come back as strangers at once.
        self.unwanted.compare_with(harmless.max(f64::from(self.unwanted.this_second) - CLEAR_EXCESS / 2.0));
        for series in [&mut self.all, &mut self.disallowed] {
            series.compare_with(2.0 * series.usual_rate + 1.0);
        }
        self.calm_seconds = (self.calm_seconds + u32::from(is_calm)).min(MEMORY_SECONDS);
        for series in [&mut self.all, &mut self.disallowed, &mut self.unwanted] {
            let requests = f64::from(std::mem::take(&mut series.this_second));
            if is_calm {
                series.usual_rate += (requests - series.usual_rate) / f64::from(self.calm_seconds);
            }
        }
    }

    /// To over twice the usual. That may be a rush of people.
    pub fn has_risen(&self) -> bool {
        self.all.is_exceeded() || self.disallowed.is_exceeded()
    }

    /// Much of it is from strangers, for disallowed paths.
    pub fn looks_like_a_crowd(&self) -> bool {
        self.unwanted.is_exceeded()
    }

    /// It looks like one, and is more than the site has on a calm day.
    pub fn is_a_new_crowd(&self) -> bool {
        self.looks_like_a_crowd() && (!self.is_learned() || self.disallowed.is_exceeded())
    }

    pub fn is_learned(&self) -> bool {
        self.calm_seconds >= SECONDS_TO_LEARN
    }

    /// What strangers ask of disallowed paths each second on a calm day. Zero until that is known.
    pub fn usual_unwanted_rate(&self) -> f64 {
        if self.is_learned() { self.unwanted.usual_rate } else { 0.0 }
    }
}

impl Series {
    fn compare_with(&mut self, bound: f64) {
        // Capped, so that it soon falls again after a flood.
        self.excess = (self.excess + f64::from(self.this_second) - bound).clamp(0.0, 2.0 * CLEAR_EXCESS);
    }

    fn is_exceeded(&self) -> bool {
        self.excess > CLEAR_EXCESS
    }
}
