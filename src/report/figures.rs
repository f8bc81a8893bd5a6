//! The figures that every part of a report gives: what requests have cost, and how many were refused.

use indicatif::HumanBytes;
use serde::Serialize;

use crate::stats::{Counts, Measure};
use crate::text::span;

/// What some requests have cost.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Amount {
    pub requests: u64,
    pub bytes: u64,
    pub origin_seconds: f64,
}

impl Amount {
    pub fn of(counts: &Counts) -> Self {
        Self::new(counts[Measure::Requests], counts[Measure::Bytes], counts[Measure::OriginMicros])
    }

    pub fn new(requests: u64, bytes: u64, microseconds: u64) -> Self {
        Self { requests, bytes, origin_seconds: microseconds as f64 / 1e6 }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            requests: self.requests + other.requests,
            bytes: self.bytes.saturating_add(other.bytes),
            origin_seconds: self.origin_seconds + other.origin_seconds,
        }
    }

    /// Such as `2 MiB and 5 s of the origin's time`.
    pub fn bytes_and_time(self) -> String {
        match self.origin_seconds > 0.0 {
            true => format!("{} and {} of the origin's time", HumanBytes(self.bytes), duration(self.origin_seconds)),
            false => HumanBytes(self.bytes).to_string(),
        }
    }
}

pub fn duration(seconds: f64) -> String {
    match seconds {
        0.0 => "0 s".into(),
        ..0.001 => "<1 ms".into(),
        ..1.0 => format!("{:.0} ms", seconds * 1e3),
        ..10.0 => format!("{seconds:.1} s"),
        _ => span(seconds.round() as u64),
    }
}

/// Refusals by their status.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Refused {
    #[serde(rename = "403")]
    pub forbidden: u64,
    #[serde(rename = "429")]
    pub too_fast: u64,
    #[serde(rename = "503")]
    pub closed: u64,
}

impl Refused {
    /// Applied or not.
    pub fn of(counts: &Counts) -> Self {
        Self::from([Measure::Forbidden, Measure::TooFast, Measure::Closed].map(|measure| counts[measure]))
    }

    pub fn observed(counts: &Counts) -> Self {
        let measures = [Measure::ObservedForbidden, Measure::ObservedTooFast, Measure::ObservedClosed];
        Self::from(measures.map(|measure| counts[measure]))
    }

    pub fn by_status(self) -> [u64; 3] {
        [self.forbidden, self.too_fast, self.closed]
    }

    pub fn total(self) -> u64 {
        self.by_status().iter().sum()
    }

    pub fn without(self, part: Self) -> Self {
        Self::from(std::array::from_fn(|at| self.by_status()[at].saturating_sub(part.by_status()[at])))
    }
}

impl From<[u64; 3]> for Refused {
    fn from([forbidden, too_fast, closed]: [u64; 3]) -> Self {
        Self { forbidden, too_fast, closed }
    }
}

impl std::iter::Sum for Refused {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |a, b| Self::from(std::array::from_fn(|at| a.by_status()[at] + b.by_status()[at])))
    }
}
