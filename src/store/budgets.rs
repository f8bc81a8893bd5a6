//! This process's table of budgets.

use std::hash::{BuildHasher, Hash, Hasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::HashMap;
use lru::LruCache;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use siphasher::sip::SipHasher13;
use smallvec::SmallVec;

use super::scripts::StoredBudget;
use crate::policy::{BudgetKey, Charge, Claim, OverLimit, RateState, RateStates};
use crate::robots::Limit;
use crate::time::{Micros, Monotonic, Time};

const SHARDS: usize = 64;

/// A reload may bring a slower limit, which counts from the last request: so that is kept a while.
const MIN_RETENTION: Micros = Micros::from_seconds(86_400);

/// Charges made afterwards stop at so many requests over a budget, so that a budget soon recovers from a flood.
const MAX_OVERDRAFT_REQUESTS: u32 = 10;

pub struct Budgets {
    shards: Box<[Mutex<Shard>]>,
    /// Random, so that a client cannot choose names that collide.
    hash_key: HashKey,
    shard_capacity: usize,
    evictions: AtomicU64,
}

struct Shard {
    listed: HashMap<u64, Budget>,
    /// Unlisted names and addresses, which clients can invent without end.
    unlisted: LruCache<u64, Budget, foldhash::fast::RandomState>,
}

struct Budget {
    state: RateState,
    /// After this, the budget is full again under every limit that the group has.
    recovered_at: Monotonic,
    /// Only for a budget that a fleet shares.
    record: Option<Arc<StoredBudget>>,
}

/// The table knows a budget only by the hash of its name, so the next process must hash with the same key.
pub type HashKey = [u64; 2];

/// A budget as an upgrade hands it to the next release. Fields may be added, but never changed.
#[derive(Serialize, Deserialize)]
pub struct BudgetCopy {
    hash: u64,
    is_listed: bool,
    state: RateState,
    recovered_at: Monotonic,
}

impl Budgets {
    /// `capacity` caps the budgets of unlisted names and addresses; the least recently used gives way.
    pub fn new(capacity: usize) -> Self {
        Self::with_hash_key(capacity, [0, 1].map(|half| RandomState::new().hash_one(half)))
    }

    pub fn with_hash_key(capacity: usize, hash_key: HashKey) -> Self {
        let shard = |_| {
            Mutex::new(Shard {
                listed: HashMap::default(),
                unlisted: LruCache::unbounded_with_hasher(Default::default()),
            })
        };
        Self {
            shards: (0..SHARDS).map(shard).collect(),
            hash_key,
            shard_capacity: (capacity / SHARDS).max(1),
            evictions: AtomicU64::new(0),
        }
    }

    /// Charges every budget, or none. Gives how long to hold the request.
    ///
    /// Where the time is not exact, as in a log, the crawler gets the benefit of the doubt.
    pub fn charge(&self, charge: &Charge, time: Time) -> Result<Micros, OverLimit> {
        self.charge_with(charge, &[], time.monotonic, time.error)
    }

    /// As [`Self::charge`], and keeps each budget's record for the shared store.
    pub(super) fn charge_with(
        &self,
        charge: &Charge,
        records: &[Arc<StoredBudget>],
        now: Monotonic,
        clock_error: Micros,
    ) -> Result<Micros, OverLimit> {
        let mut outcome = Ok(Micros::ZERO);
        self.update(charge, records, now, |states| {
            if clock_error > Micros::ZERO && states.iter().any(|state| state.last_charged() > now) {
                return None;
            }
            outcome = charge.assess(states, now, clock_error);
            let charged = states.iter().zip(&charge.claims).map(|(state, claim)| state.charged(&claim.limits, now));
            outcome.is_ok().then(|| charged.collect())
        });
        outcome
    }

    /// Charges for a request that has been served already, even if that overdraws the budgets.
    pub fn charge_afterwards(&self, charge: &Charge, now: Monotonic) {
        self.charge_afterwards_with(charge, &[], now);
    }

    pub(super) fn charge_afterwards_with(&self, charge: &Charge, records: &[Arc<StoredBudget>], now: Monotonic) {
        let charged = |(state, claim): (&RateState, &Claim)| {
            let has_room = |limit: &Limit| {
                state.wait(limit, &claim.limits, now) < limit.interval * MAX_OVERDRAFT_REQUESTS + charge.max_hold
            };
            if claim.limits.iter().all(has_room) { state.charged(&claim.limits, now) } else { state.clone() }
        };
        self.update(charge, records, now, |states| Some(states.iter().zip(&charge.claims).map(charged).collect()));
    }

    /// Gives back a charge whose request was refused after all.
    pub fn refund(&self, charge: &Charge, now: Monotonic) {
        self.refund_with(charge, &[], now);
    }

    pub(super) fn refund_with(&self, charge: &Charge, records: &[Arc<StoredBudget>], now: Monotonic) {
        self.update(charge, records, now, |states| Some(states.iter().map(RateState::refunded).collect()));
    }

    /// The state of each of the charge's budgets.
    pub fn states(&self, charge: &Charge) -> RateStates {
        let state = |hash| self.shards[shard_of(hash)].lock().get(hash);
        charge.claims.iter().map(|claim| state(self.hash(&charge.site, claim))).collect()
    }

    /// The budgets that the shared store should know of, a shard at a time.
    pub(super) fn shared_states(&self, now: Monotonic) -> impl Iterator<Item = Vec<(Arc<StoredBudget>, RateState)>> {
        self.shards.iter().map(move |shard| {
            let shard = shard.lock();
            let budgets = shard.listed.values().chain(shard.unlisted.iter().map(|(_, budget)| budget));
            let in_use = budgets.filter(|budget| budget.recovered_at > now);
            in_use.filter_map(|budget| Some((budget.record.clone()?, budget.state.clone()))).collect()
        })
    }

    pub fn hash_key(&self) -> HashKey {
        self.hash_key
    }

    /// Nobody without the key can tell what it is of. The next process of an upgrade has the same key.
    pub fn keyed_hash(&self, parts: &[&[u8]]) -> u64 {
        // The lengths keep the parts apart, and one word holds those of four.
        let lengths = parts.iter().fold(0, |lengths, part| lengths << 16 | part.len() as u64 & 0xffff);
        let mut hasher = self.hasher();
        hasher.write_u64(lengths);
        parts.iter().for_each(|part| hasher.write(part));
        hasher.finish()
    }

    /// The least recently used first.
    pub fn copy_all(&self) -> Vec<BudgetCopy> {
        let mut copies = Vec::new();
        for shard in self.shards.iter().map(Mutex::lock) {
            let listed = shard.listed.iter().map(|entry| (entry, true));
            let all = listed.chain(shard.unlisted.iter().rev().map(|entry| (entry, false)));
            copies.extend(all.map(|((&hash, budget), is_listed)| BudgetCopy {
                hash,
                is_listed,
                state: budget.state.clone(),
                recovered_at: budget.recovered_at,
            }));
        }
        copies
    }

    /// Takes another process's budgets, but for those that are more used here. `shift` moves their times to our clock.
    pub fn merge(&self, copies: Vec<BudgetCopy>, shift: Micros) {
        for BudgetCopy { hash, is_listed, state, recovered_at } in copies {
            let (shard, state) = (&mut *self.shards[shard_of(hash)].lock(), state.shifted(shift));
            if shard.get(hash).full_again_at() >= state.full_again_at() {
                continue;
            }
            let budget = Budget { state, recovered_at: recovered_at + shift, record: None };
            if is_listed {
                shard.listed.insert(hash, budget);
            } else if shard.unlisted.put(hash, budget).is_none() && shard.unlisted.len() > self.shard_capacity {
                shard.unlisted.pop_lru();
            }
        }
    }

    /// Drops what has long been full again.
    pub fn sweep(&self, now: Monotonic) {
        let stale = |budget: &Budget| budget.recovered_at < now && budget.state.last_charged() + MIN_RETENTION < now;
        for shard in &self.shards {
            let mut shard = shard.lock();
            shard.listed.retain(|_, budget| !stale(budget));
            while shard.unlisted.peek_lru().is_some_and(|(_, budget)| stale(budget)) {
                shard.unlisted.pop_lru();
            }
        }
    }

    pub fn entries(&self) -> usize {
        self.shards.iter().map(Mutex::lock).map(|shard| shard.listed.len() + shard.unlisted.len()).sum()
    }

    /// How many budgets the cap has pushed out before they were full again.
    pub fn evictions(&self) -> u64 {
        self.evictions.load(Relaxed)
    }

    /// Holds the budgets' shards while `change` decides whether to replace their states.
    pub(super) fn update(
        &self,
        charge: &Charge,
        records: &[Arc<StoredBudget>],
        now: Monotonic,
        change: impl FnOnce(&[RateState]) -> Option<RateStates>,
    ) {
        let hashes: SmallVec<[u64; 2]> = charge.claims.iter().map(|claim| self.hash(&charge.site, claim)).collect();
        let mut order: SmallVec<[usize; 2]> = hashes.iter().copied().map(shard_of).collect();
        // One order for all, so that two requests cannot each hold what the other waits for.
        order.sort_unstable();
        order.dedup();
        let mut locked: SmallVec<[_; 2]> = order.iter().map(|shard| self.shards[*shard].lock()).collect();
        let place = |hash: u64| order.partition_point(|shard| *shard < shard_of(hash));

        let states: RateStates = hashes.iter().map(|hash| locked[place(*hash)].get(*hash)).collect();
        let mut records = records.iter().cloned();
        for ((claim, hash), state) in charge.claims.iter().zip(hashes).zip(change(&states).unwrap_or_default()) {
            let shard = &mut locked[place(hash)];
            let budget = Budget { recovered_at: state.last_charged() + claim.retention, state, record: records.next() };
            if let BudgetKey::Listed(..) | BudgetKey::Site | BudgetKey::Doubted = claim.key {
                shard.listed.insert(hash, budget);
                continue;
            }
            shard.listed.remove(&hash);
            shard.unlisted.put(hash, budget);
            if shard.unlisted.len() > self.shard_capacity
                && shard.unlisted.pop_lru().is_some_and(|(_, oldest)| oldest.recovered_at > now)
            {
                self.evictions.fetch_add(1, Relaxed);
            }
        }
    }

    /// The same in every release, so that budgets go across an upgrade.
    fn hash(&self, site: &str, claim: &Claim) -> u64 {
        let mut hasher = self.hasher();
        hasher.write_u64(claim.site_rate.map_or(0, |rate| rate.0));
        hasher.write(site.as_bytes());
        hasher.write_u8(0xff);
        claim.key.hash(&mut hasher);
        hasher.finish()
    }

    fn hasher(&self) -> SipHasher13 {
        SipHasher13::new_with_keys(self.hash_key[0], self.hash_key[1])
    }
}

impl Shard {
    fn get(&mut self, hash: u64) -> RateState {
        self.listed
            .get(&hash)
            .or_else(|| self.unlisted.get(&hash))
            .map(|budget| budget.state.clone())
            .unwrap_or_default()
    }
}

fn shard_of(hash: u64) -> usize {
    (hash >> 32) as usize % SHARDS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_budgets_hash_is_the_same_in_every_release() {
        let (budgets, limit) = (Budgets::with_hash_key(1, [1, 2]), Limit::parse_rate("1/1s").unwrap());
        let keys = [BudgetKey::Unlisted("GPTBot".into()), BudgetKey::Address("192.0.2.1/32".parse().unwrap())];
        let hashes = keys.map(|key| budgets.hash("example", &Charge::single("example", key, limit).claims[0]));
        assert_eq!(hashes, [12_713_472_013_606_668_481, 8_589_225_619_501_096_795]);
    }
}
