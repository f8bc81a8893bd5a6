//! Refusals by their status.

use serde::Serialize;

use crate::stats::{Counts, Measure};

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
