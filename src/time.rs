//! Units of time. Nothing here reads a clock.

use std::hash::Hash;
use std::ops::{Add, Div, Mul, Sub};
use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

pub const SECOND: Micros = Micros(1_000_000);

/// When something happened, by two clocks, so that setting the wall clock cannot change a budget.
#[derive(Clone, Copy, Debug)]
pub struct Time {
    pub wall: Timestamp,
    pub monotonic: Monotonic,
    /// How far off it may be: zero for a clock, and more for a line of a log.
    pub error: Micros,
}

/// A length of time, which may be negative.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Micros(pub i64);

/// A point on a clock that is never set. Only the difference between two has a meaning.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Monotonic(pub Micros);

/// A date, to the second, that threads share. It is `None` until it is first set.
#[derive(Default)]
pub struct AtomicTimestamp(AtomicI64);

impl From<Timestamp> for Time {
    fn from(wall: Timestamp) -> Self {
        Self { wall, monotonic: Monotonic(Micros(wall.as_microsecond())), error: Micros::ZERO }
    }
}

impl Micros {
    pub const ZERO: Self = Self(0);

    pub const fn from_seconds(seconds: i64) -> Self {
        Self(seconds * SECOND.0)
    }

    pub fn between(earlier: Timestamp, later: Timestamp) -> Self {
        Self(later.as_microsecond() - earlier.as_microsecond())
    }

    /// Whole seconds, rounded up. A negative length gives zero.
    pub fn ceil_seconds(self) -> u64 {
        self.0.max(0).unsigned_abs().div_ceil(SECOND.0.unsigned_abs())
    }

    pub fn ceil_milliseconds(self) -> u64 {
        self.0.max(0).unsigned_abs().div_ceil(1000)
    }

    pub fn rem_euclid(self, period: Self) -> Self {
        Self(self.0.rem_euclid(period.0))
    }

    /// How many times `unit` fits into this length.
    pub fn ratio(self, unit: Self) -> f64 {
        self.0 as f64 / unit.0 as f64
    }

    pub fn scaled(self, factor: f64) -> Self {
        Self((self.0 as f64 * factor) as i64)
    }

    pub fn after(self, start: Timestamp) -> Timestamp {
        start.checked_add(SignedDuration::from_micros(self.0)).unwrap_or(start)
    }
}

impl From<Duration> for Micros {
    fn from(duration: Duration) -> Self {
        let seconds = i64::try_from(duration.as_secs()).unwrap_or(i64::MAX);
        Self(seconds.saturating_mul(SECOND.0).saturating_add(duration.subsec_micros().into()))
    }
}

/// A negative length gives zero.
impl From<Micros> for Duration {
    fn from(length: Micros) -> Self {
        Self::from_micros(length.0.try_into().unwrap_or(0))
    }
}

impl Add for Micros {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl Sub for Micros {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0)
    }
}

impl Mul<u32> for Micros {
    type Output = Self;

    fn mul(self, factor: u32) -> Self {
        Self(self.0 * i64::from(factor))
    }
}

impl Div<u32> for Micros {
    type Output = Self;

    fn div(self, divisor: u32) -> Self {
        Self(self.0 / i64::from(divisor))
    }
}

impl Add<Micros> for Monotonic {
    type Output = Self;

    fn add(self, length: Micros) -> Self {
        Self(self.0 + length)
    }
}

impl Sub<Micros> for Monotonic {
    type Output = Self;

    fn sub(self, length: Micros) -> Self {
        Self(self.0 - length)
    }
}

impl Sub for Monotonic {
    type Output = Micros;

    fn sub(self, earlier: Self) -> Micros {
        self.0 - earlier.0
    }
}

impl AtomicTimestamp {
    pub fn load(&self) -> Option<Timestamp> {
        match self.0.load(Relaxed) {
            0 => None,
            seconds => Timestamp::from_second(seconds).ok(),
        }
    }

    pub fn take(&self) -> Option<Timestamp> {
        Self(self.0.swap(0, Relaxed).into()).load()
    }

    pub fn store(&self, time: Timestamp) {
        self.0.store(time.as_second(), Relaxed);
    }
}
