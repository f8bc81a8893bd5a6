//! A histogram of the time until the origin's response header.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use crate::time::Micros;

/// In seconds.
const BOUNDS: [f64; 11] = [0.005, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, f64::INFINITY];

#[derive(Default)]
pub struct Latencies {
    buckets: [AtomicU64; BOUNDS.len()],
    microseconds: AtomicU64,
}

impl Latencies {
    pub(super) fn count(&self, latency: Duration) {
        self.buckets[BOUNDS.partition_point(|bound| *bound < latency.as_secs_f64())].fetch_add(1, Relaxed);
        self.microseconds.fetch_add(Micros::from(latency).0.unsigned_abs(), Relaxed);
    }

    /// Each bound, and how many responses took no longer.
    pub fn cumulative(&self) -> [(f64, u64); BOUNDS.len()] {
        let mut count = 0;
        std::array::from_fn(|place| {
            count += self.buckets[place].load(Relaxed);
            (BOUNDS[place], count)
        })
    }

    pub fn seconds(&self) -> f64 {
        Duration::from_micros(self.microseconds.load(Relaxed)).as_secs_f64()
    }
}
