//! How a site's origin has answered over some time: how quickly, and how often with an error.

use serde::{Deserialize, Serialize};

/// In seconds. The history is saved by these, so they never change.
pub(super) const LATENCY_BOUNDS: [f64; 11] = [0.005, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, f64::INFINITY];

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
