//! What requests have cost, in bytes and in the origin's time.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::counts::{Counts, Measure};
use crate::time::Micros;

/// The cost of one request.
#[derive(Clone, Copy)]
pub struct Cost {
    pub bytes: u64,
    /// `None` for an answer of robotgate's own.
    pub origin_time: Option<Duration>,
    /// Enforce mode would have refused the request.
    pub is_avoidable: bool,
}

#[derive(Default)]
pub struct Usage {
    own_bytes: AtomicU64,
    origin_requests: AtomicU64,
    origin_bytes: AtomicU64,
    origin_micros: AtomicU64,
    avoidable_bytes: AtomicU64,
    avoidable_micros: AtomicU64,
}

impl Usage {
    pub(super) fn add(&self, cost: Cost) {
        let Some(time) = cost.origin_time else { return add(&self.own_bytes, cost.bytes) };
        let micros = Micros::from(time).0.unsigned_abs();
        add(&self.origin_requests, 1);
        add(&self.origin_bytes, cost.bytes);
        add(&self.origin_micros, micros);
        if cost.is_avoidable {
            add(&self.avoidable_bytes, cost.bytes);
            add(&self.avoidable_micros, micros);
        }
    }

    pub fn bytes(&self) -> u64 {
        self.own_bytes.load(Relaxed).saturating_add(self.origin_bytes.load(Relaxed))
    }

    pub fn origin_seconds(&self) -> f64 {
        Duration::from_micros(self.origin_micros.load(Relaxed)).as_secs_f64()
    }

    pub(super) fn counts(&self) -> Counts {
        let mut counts = Counts::default();
        counts[Measure::Bytes] = self.bytes();
        counts[Measure::OriginRequests] = self.origin_requests.load(Relaxed);
        counts[Measure::OriginBytes] = self.origin_bytes.load(Relaxed);
        counts[Measure::OriginMicros] = self.origin_micros.load(Relaxed);
        counts[Measure::AvoidableBytes] = self.avoidable_bytes.load(Relaxed);
        counts[Measure::AvoidableMicros] = self.avoidable_micros.load(Relaxed);
        counts
    }
}

/// Most logs have no times, and even zero is slow to add atomically.
fn add(sum: &AtomicU64, amount: u64) {
    if amount > 0 {
        sum.fetch_add(amount, Relaxed);
    }
}
