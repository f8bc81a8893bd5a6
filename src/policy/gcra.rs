//! How much of a limit a client has used: the generic cell rate algorithm.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::robots::Limit;
use crate::time::{Micros, Monotonic, SECOND};

/// How early a request may be, for network jitter. The next one is then due that much later.
pub fn tolerance(limit: &Limit) -> Micros {
    (limit.interval / 10).min(SECOND)
}

/// One for each claim of a charge.
pub type RateStates = SmallVec<[RateState; 2]>;

/// An upgrade hands it to the next release, so fields may be added but never changed.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct RateState {
    last_charged: Monotonic,
    per_limit: SmallVec<[LimitState; 1]>,
}

/// Known by its limit's value, not its line, so it outlives a reload that moves the line.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct LimitState {
    interval: Micros,
    burst: u32,
    /// At the last charge. Each request adds one interval, and passing time takes it away again.
    used: Micros,
}

impl RateState {
    /// `used` is how much of each limit was in use at the last charge.
    pub fn new(last_charged: Monotonic, limits: &[Limit], used: impl Iterator<Item = Micros>) -> Self {
        let per_limit = limits.iter().zip(used).map(|(limit, used)| LimitState {
            interval: limit.interval,
            burst: limit.burst,
            used,
        });
        Self { last_charged, per_limit: per_limit.collect() }
    }

    pub fn last_charged(&self) -> Monotonic {
        self.last_charged
    }

    pub fn shifted(self, by: Micros) -> Self {
        Self { last_charged: self.last_charged + by, ..self }
    }

    /// `None` if it has never been charged.
    pub fn full_again_at(&self) -> Option<Monotonic> {
        self.per_limit.iter().map(|state| self.last_charged + state.used).max()
    }

    /// How long until a request is due under one of the active limits; zero or less if it is.
    pub fn wait(&self, limit: &Limit, active_limits: &[Limit], now: Monotonic) -> Micros {
        self.used(limit, active_limits, now) - limit.interval * (limit.burst - 1)
    }

    pub fn used(&self, limit: &Limit, active_limits: &[Limit], now: Monotonic) -> Micros {
        if self.per_limit.is_empty() {
            return Micros::ZERO;
        }
        let used = match self.per_limit.iter().find(|state| state.is_for(limit)) {
            Some(state) => state.used,
            None => self.inherited_by(limit, active_limits),
        };
        let recovered = (now - self.last_charged).max(Micros::ZERO);
        (used - recovered).max(Micros::ZERO)
    }

    pub fn charged(&self, limits: &[Limit], now: Monotonic) -> Self {
        let last_charged = if self.per_limit.is_empty() { now } else { now.max(self.last_charged) };
        Self::new(last_charged, limits, limits.iter().map(|limit| self.used(limit, limits, now) + limit.interval))
    }

    /// As if the last charge had not been made.
    pub fn refunded(&self) -> Self {
        let give_back =
            |state: &LimitState| LimitState { used: (state.used - state.interval).max(Micros::ZERO), ..*state };
        Self { last_charged: self.last_charged, per_limit: self.per_limit.iter().map(give_back).collect() }
    }

    /// A new limit takes over the requests counted under the one that it replaced, up to its own burst.
    fn inherited_by(&self, limit: &Limit, active_limits: &[Limit]) -> Micros {
        let replaced = self.per_limit.iter().filter(|state| !active_limits.iter().any(|limit| state.is_for(limit)));
        let requests = replaced.map(|state| state.used.ratio(state.interval)).fold(1.0, f64::max);
        limit.interval.scaled(requests.min(limit.burst.into()))
    }
}

impl LimitState {
    fn is_for(&self, limit: &Limit) -> bool {
        (self.interval, self.burst) == (limit.interval, limit.burst)
    }
}
