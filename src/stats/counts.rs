//! Plain numbers about some requests and the origin's answers, which can be added up, compared and saved.

use std::collections::BTreeMap;
use std::ops::{Add, AddAssign, Index, IndexMut, Sub};

use enum_map::{Enum, EnumMap};
use serde::{Deserialize, Serialize};

/// In seconds. The history is saved by these, so they never change.
pub(super) const LATENCY_BOUNDS: [f64; 11] = [0.005, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, f64::INFINITY];

/// The history is saved under these names, so they never change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Enum, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    Requests,
    // Refusals by their status, applied or not.
    Forbidden,
    TooFast,
    Closed,
    // The part of those that observe mode let pass.
    ObservedForbidden,
    ObservedTooFast,
    ObservedClosed,
    /// The part of `Closed` that is only because the origin was busy.
    Shed,
    /// Browser checks that were given in place of a page.
    Checked,
    /// In response bodies, robotgate's own included.
    Bytes,
    // What went through to the origin. Behind a front end, robotgate sees none of it.
    OriginRequests,
    OriginBytes,
    OriginMicros,
    // The part of that which enforce mode would have refused.
    AvoidableBytes,
    AvoidableMicros,
    // The rest are counted for clients only.
    RobotsFetches,
    Verified,
    Impostors,
    RefusedImpostors,
    /// Refusals by a line of robots.txt.
    Violations,
    /// Requests that no group applied to.
    Unbound,
    /// The part of those that `*` disallows.
    UnboundDisallowed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(from = "BTreeMap<Measure, u64>", into = "BTreeMap<Measure, u64>")]
pub struct Counts(EnumMap<Measure, u64>);

impl Counts {
    pub fn is_zero(&self) -> bool {
        *self == Self::default()
    }

    /// Applied or not.
    pub fn refused(&self) -> u64 {
        self[Measure::Forbidden] + self[Measure::TooFast] + self[Measure::Closed]
    }

    pub fn observed(&self) -> u64 {
        self[Measure::ObservedForbidden] + self[Measure::ObservedTooFast] + self[Measure::ObservedClosed]
    }

    /// Neither refused, applied or not, nor checked.
    pub fn passed(&self) -> u64 {
        self[Measure::Requests].saturating_sub(self.refused() + self[Measure::Checked])
    }
}

impl Index<Measure> for Counts {
    type Output = u64;

    fn index(&self, measure: Measure) -> &u64 {
        &self.0[measure]
    }
}

impl IndexMut<Measure> for Counts {
    fn index_mut(&mut self, measure: Measure) -> &mut u64 {
        &mut self.0[measure]
    }
}

impl Add for Counts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.map(|measure, count| count.saturating_add(other[measure])))
    }
}

impl AddAssign for Counts {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sub for Counts {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.map(|measure, count| count.saturating_sub(other[measure])))
    }
}

impl std::iter::Sum for Counts {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), Add::add)
    }
}

impl From<BTreeMap<Measure, u64>> for Counts {
    fn from(saved: BTreeMap<Measure, u64>) -> Self {
        Self(saved.into_iter().collect())
    }
}

impl From<Counts> for BTreeMap<Measure, u64> {
    fn from(counts: Counts) -> Self {
        counts.0.into_iter().filter(|(_, count)| *count > 0).collect()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct OriginCounts {
    /// Responses, by the first of the bounds that their time was within.
    pub(super) by_time: [u64; LATENCY_BOUNDS.len()],
    /// Those of them with a 5xx status.
    pub server_errors: u64,
    /// Requests that got no whole response.
    pub failures: u64,
}

impl OriginCounts {
    pub fn is_zero(&self) -> bool {
        *self == Self::default()
    }

    pub fn responses(&self) -> u64 {
        self.by_time.iter().sum()
    }

    /// The least bound that so many percent of the responses were within. `None` if there is none.
    pub fn seconds_of(&self, percent: u64) -> Option<f64> {
        let (all, mut within) = (self.responses(), 0);
        let place = self.by_time.iter().position(|count| {
            within += count;
            all > 0 && within * 100 >= all * percent
        });
        Some(LATENCY_BOUNDS[place?]).filter(|bound| bound.is_finite())
    }

    pub(super) fn joined(self, other: Self, join: fn(u64, u64) -> u64) -> Self {
        Self {
            by_time: std::array::from_fn(|place| join(self.by_time[place], other.by_time[place])),
            server_errors: join(self.server_errors, other.server_errors),
            failures: join(self.failures, other.failures),
        }
    }
}
