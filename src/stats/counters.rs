//! The counters that every worker adds to without a lock: outcomes, costs, waits, latencies, and what belongs to no site.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use enum_map::{Enum, EnumMap};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use strum::IntoStaticStr;

use super::counts::{Counts, LATENCY_BOUNDS, Measure};
use crate::policy::{Decision, Reason};
use crate::time::{AtomicTimestamp, Micros};

/// Requests, counted by what became of them.
#[derive(Default)]
pub struct Outcomes {
    passed: AtomicU64,
    refused: EnumMap<Reason, AtomicU64>,
    /// Refusals that observe mode let pass.
    observed: EnumMap<Reason, AtomicU64>,
}

impl Outcomes {
    pub(super) fn count(&self, decision: &Decision) {
        let count = match decision.verdict.refusal() {
            None => &self.passed,
            Some(refusal) if decision.applied => &self.refused[refusal.reason],
            Some(refusal) => &self.observed[refusal.reason],
        };
        count.fetch_add(1, Relaxed);
    }

    pub fn passed(&self) -> u64 {
        self.passed.load(Relaxed)
    }

    /// For each reason, the refusals that were applied (`true`) and those only observed (`false`).
    pub fn refusals(&self) -> impl Iterator<Item = (Reason, bool, u64)> {
        self.refused.iter().flat_map(|(reason, refused)| {
            [(reason, true, refused.load(Relaxed)), (reason, false, self.observed[reason].load(Relaxed))]
        })
    }

    pub(super) fn is_zero(&self) -> bool {
        self.passed() == 0 && self.refusals().all(|(.., count)| count == 0)
    }

    pub(super) fn counts(&self) -> Counts {
        let mut counts = Counts::default();
        counts[Measure::Requests] = self.passed();
        for (reason, applied, count) in self.refusals() {
            counts[Measure::Requests] += count;
            let (all, observed) = match (reason, reason.status()) {
                (Reason::BrowserCheck, _) => {
                    counts[Measure::Checked] += if applied { count } else { 0 };
                    continue;
                }
                (_, 403) => (Measure::Forbidden, Measure::ObservedForbidden),
                (_, 429) => (Measure::TooFast, Measure::ObservedTooFast),
                _ => (Measure::Closed, Measure::ObservedClosed),
            };
            counts[all] += count;
            counts[observed] += if applied { 0 } else { count };
            counts[Measure::Shed] += if matches!(reason, Reason::Busy | Reason::Crowd) { count } else { 0 };
        }
        counts
    }
}

/// The cost of one request.
#[derive(Clone, Copy)]
pub struct Cost {
    pub bytes: u64,
    /// `None` for an answer of robotgate's own.
    pub origin_time: Option<Duration>,
    /// Enforce mode would have refused the request.
    pub is_avoidable: bool,
}

/// What requests have cost, in bytes and in the origin's time.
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

/// Requests that were held for a rate, or queued for the origin.
#[derive(Default)]
pub struct Waits {
    /// Includes the holds that observe mode has skipped.
    pub held: WaitCount,
    pub queued: WaitCount,
    pub slow_robots_cut_off: AtomicU64,
}

#[derive(Default)]
pub struct WaitCount {
    requests: AtomicU64,
    microseconds: AtomicU64,
}

impl Waits {
    pub(super) fn count(&self, decision: &Decision) {
        if decision.hold > Micros::ZERO {
            self.held.add(decision.hold);
        }
        if let Some(queued) = decision.queued {
            self.queued.add(queued);
        }
    }
}

impl WaitCount {
    fn add(&self, wait: Micros) {
        self.requests.fetch_add(1, Relaxed);
        self.microseconds.fetch_add(wait.0.unsigned_abs(), Relaxed);
    }

    pub fn requests(&self) -> u64 {
        self.requests.load(Relaxed)
    }

    pub fn seconds(&self) -> f64 {
        Duration::from_micros(self.microseconds.load(Relaxed)).as_secs_f64()
    }
}

/// A histogram of the time until the origin's response header.
#[derive(Default)]
pub struct Latencies {
    buckets: [AtomicU64; LATENCY_BOUNDS.len()],
    microseconds: AtomicU64,
}

impl Latencies {
    pub(super) fn count(&self, latency: Duration) {
        let seconds = latency.as_secs_f64();
        self.buckets[LATENCY_BOUNDS.iter().take_while(|bound| **bound < seconds).count()].fetch_add(1, Relaxed);
        self.microseconds.fetch_add(Micros::from(latency).0.unsigned_abs(), Relaxed);
    }

    pub(super) fn by_time(&self) -> [u64; LATENCY_BOUNDS.len()] {
        self.buckets.each_ref().map(|count| count.load(Relaxed))
    }

    /// Each bound, and how many responses took no longer.
    pub fn cumulative(&self) -> [(f64, u64); LATENCY_BOUNDS.len()] {
        let mut count = 0;
        std::array::from_fn(|place| {
            count += self.buckets[place].load(Relaxed);
            (LATENCY_BOUNDS[place], count)
        })
    }

    pub fn seconds(&self) -> f64 {
        Duration::from_micros(self.microseconds.load(Relaxed)).as_secs_f64()
    }
}

/// Why something was turned away before any site's rules.
#[derive(Clone, Copy, Enum, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Rejection {
    Malformed,
    NoSite,
    HeaderTooLarge,
    Timeout,
    ConnectionLimit,
    AddressLimit,
    Tls,
    ProxyProtocol,
    Loop,
    /// It is not turned away, but it is not judged as it should be.
    UnreadableQuestion,
}

const TIME_TO_FORGET_A_QUESTION: SignedDuration = SignedDuration::from_mins(10);

/// A front end's question that lacks something.
#[derive(Clone, Copy)]
pub struct UnreadableQuestion {
    fault: &'static str,
    time: Timestamp,
}

#[derive(Default)]
pub struct ServerCounts {
    pub connections: AtomicUsize,
    pub short_path_requests: AtomicU64,
    pub rejections: EnumMap<Rejection, AtomicU64>,
    last_unreadable: Mutex<Option<UnreadableQuestion>>,
}

impl ServerCounts {
    pub fn reject(&self, rejection: Rejection) {
        self.rejections[rejection].fetch_add(1, Relaxed);
    }

    pub fn note_unreadable_question(&self, fault: &'static str, time: Timestamp) -> UnreadableQuestion {
        self.reject(Rejection::UnreadableQuestion);
        *self.last_unreadable.lock().insert(UnreadableQuestion { fault, time })
    }

    pub fn recent_unreadable_question(&self, now: Timestamp) -> Option<UnreadableQuestion> {
        self.last_unreadable.lock().filter(|question| now.duration_since(question.time) < TIME_TO_FORGET_A_QUESTION)
    }
}

impl UnreadableQuestion {
    pub fn message(self) -> String {
        format!(
            "a forward-auth request {}; give the front end its file from /usr/share/robotgate/front-ends, and for Envoy or \
             ingress-nginx set `front_end` in the [[listen]] table, or name it after --forward-auth",
            self.fault
        )
    }
}

#[derive(Default)]
pub struct Reloads {
    pub succeeded: AtomicU64,
    pub failed: AtomicU64,
    /// When a change last became active with nothing wrong.
    pub last_success: AtomicTimestamp,
}
