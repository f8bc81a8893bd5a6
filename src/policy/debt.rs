//! What a crawler owes under each limit: the generic cell rate algorithm, in microseconds.

use jiff::Timestamp;
use smallvec::SmallVec;

use crate::robots::Limit;

pub const SECOND: i64 = 1_000_000;

/// A time, read from two clocks so that setting the wall clock cannot touch a budget.
#[derive(Clone, Copy, Debug)]
pub struct Moment {
    pub wall: Timestamp,
    /// Microseconds from any fixed start.
    pub steady: i64,
}

impl From<Timestamp> for Moment {
    fn from(wall: Timestamp) -> Self {
        Self { wall, steady: wall.as_microsecond() }
    }
}

/// How early a request may be, for network jitter. It is owed afterwards.
pub fn slack(limit: &Limit) -> i64 {
    (limit.interval / 10).min(SECOND)
}

#[derive(Clone, Debug, Default)]
pub struct Debt {
    /// When the last request was charged.
    last: i64,
    accounts: SmallVec<[Account; 1]>,
}

/// Known by its limit's value, not its line, so it outlives a reload that moves the line.
#[derive(Clone, Copy, Debug)]
struct Account {
    interval: i64,
    burst: u32,
    /// As of `last`.
    owed: i64,
}

impl Debt {
    /// From a last request at `last`, and what was then owed under each limit.
    pub fn new(last: i64, limits: &[Limit], owed: impl Iterator<Item = i64>) -> Self {
        let accounts =
            limits.iter().zip(owed).map(|(limit, owed)| Account { interval: limit.interval, burst: limit.burst, owed });
        Self { last, accounts: accounts.collect() }
    }

    pub fn last(&self) -> i64 {
        self.last
    }

    /// How long until a request is due under one of the limits in force; zero or less if it is.
    pub fn wait(&self, limit: &Limit, in_force: &[Limit], now: i64) -> i64 {
        self.owed(limit, in_force, now) - limit.interval * i64::from(limit.burst - 1)
    }

    pub fn owed(&self, limit: &Limit, in_force: &[Limit], now: i64) -> i64 {
        if self.accounts.is_empty() {
            return 0;
        }
        let same =
            |account: &Account, limit: &Limit| (account.interval, account.burst) == (limit.interval, limit.burst);
        let owed = self.accounts.iter().find(|account| same(account, limit)).map(|account| account.owed);
        // A new limit takes over the requests owed under the one it replaced, up to its own burst.
        let owed = owed.unwrap_or_else(|| {
            let replaced = self.accounts.iter().filter(|account| !in_force.iter().any(|limit| same(account, limit)));
            let requests = replaced.map(|account| account.owed as f64 / account.interval as f64).fold(1.0, f64::max);
            (requests.min(limit.burst.into()) * limit.interval as f64) as i64
        });
        (owed - (now - self.last).max(0)).max(0)
    }

    pub fn charged(&self, limits: &[Limit], now: i64) -> Self {
        let last = if self.accounts.is_empty() { now } else { now.max(self.last) };
        Self::new(last, limits, limits.iter().map(|limit| self.owed(limit, limits, now) + limit.interval))
    }
}
