//! The table of bans, and the strikes that lead to one.

use std::collections::{BTreeSet, VecDeque};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use foldhash::HashMap;
use ipnet::IpNet;
use jiff::{SignedDuration, Timestamp};
use lru::LruCache;
use parking_lot::{Mutex, RwLock};

use super::budget_copy::StrikesCopy;
use crate::policy::Ban;
use crate::time::{Micros, Monotonic};

/// At the cap, the ban that would end soonest gives way.
const MAX_BANS: usize = 50_000;

/// Addresses whose strikes are remembered; the least recently seen gives way.
const MAX_STRIKERS: usize = 50_000;

type Key = (Arc<str>, IpNet);

pub struct Bans {
    table: RwLock<Table>,
    /// Lets a request skip the lock while nobody is banned.
    entries: AtomicUsize,
    /// Grows with each change.
    revision: AtomicU64,
    strikes: Mutex<LruCache<Key, VecDeque<Monotonic>>>,
    pub evictions: AtomicU64,
    pub strike_evictions: AtomicU64,
}

#[derive(Default)]
struct Table {
    /// With whether the shared store is known to have the record.
    records: HashMap<Key, (Ban, bool)>,
    by_end: BTreeSet<(Timestamp, Key)>,
    /// The prefix lengths that a record has had, each with whether it is for IPv4.
    prefixes: BTreeSet<(bool, u8)>,
}

impl Default for Bans {
    fn default() -> Self {
        Self {
            table: RwLock::default(),
            entries: AtomicUsize::new(0),
            revision: AtomicU64::new(0),
            strikes: Mutex::new(LruCache::unbounded()),
            evictions: AtomicU64::new(0),
            strike_evictions: AtomicU64::new(0),
        }
    }
}

impl Bans {
    /// The ban of exactly this network.
    pub fn find(&self, site: &Arc<str>, network: IpNet, now: Timestamp) -> Option<Ban> {
        if self.entries() == 0 {
            return None;
        }
        let table = self.table.read();
        table.records.get(&(Arc::clone(site), network)).map(|(ban, _)| ban).filter(|ban| ban.is_active(now)).cloned()
    }

    /// Of the bans whose network has the address, an enforced one before an observed one, and then the longest.
    pub fn covering(&self, site: &Arc<str>, address: IpAddr, now: Timestamp) -> Option<Ban> {
        if self.entries() == 0 {
            return None;
        }
        let table = self.table.read();
        let lengths = table.prefixes.iter().filter(|(is_ipv4, _)| *is_ipv4 == address.is_ipv4());
        let networks = lengths.filter_map(|(_, length)| IpNet::new(address, *length).ok());
        let bans = networks.filter_map(|network| table.records.get(&(Arc::clone(site), network.trunc())));
        bans.map(|(ban, _)| ban).filter(|ban| ban.is_active(now)).max_by_key(|ban| (!ban.observed, ban.until)).cloned()
    }

    /// Notes a strike, and says whether it makes `limit` within `period`.
    pub fn strike(&self, site: &Arc<str>, network: IpNet, now: Monotonic, limit: usize, period: Micros) -> bool {
        let key = (Arc::clone(site), network);
        let mut strikes = self.strikes.lock();
        let times = strikes.get_or_insert_mut(key.clone(), VecDeque::new);
        times.retain(|time| now - *time < period);
        times.push_back(now);
        let out = times.len() >= limit;
        if out {
            strikes.pop(&key);
        } else if strikes.len() > MAX_STRIKERS {
            strikes.pop_lru();
            self.strike_evictions.fetch_add(1, Relaxed);
        }
        out
    }

    /// The least recently seen first.
    pub fn copy_strikes(&self) -> Vec<StrikesCopy> {
        let copy = |((site, network), times): (&Key, &VecDeque<Monotonic>)| StrikesCopy {
            site: Arc::clone(site),
            network: *network,
            times: times.iter().copied().collect(),
        };
        self.strikes.lock().iter().rev().map(copy).collect()
    }

    /// Takes another process's strikes for the addresses that have none here. `shift` moves their times to our clock.
    pub fn merge_strikes(&self, copies: Vec<StrikesCopy>, shift: Micros) {
        let mut strikes = self.strikes.lock();
        for StrikesCopy { site, network, times } in copies.into_iter().take(MAX_STRIKERS - strikes.len()) {
            strikes.get_or_insert((site, network), || times.iter().map(|time| *time + shift).collect());
        }
    }

    /// This node's own word, which replaces the record there is, whatever other nodes' clocks said.
    pub fn impose(&self, mut ban: Ban) {
        if let Some((earlier, _)) = self.table.read().records.get(&(Arc::clone(&ban.site), ban.network)) {
            ban.since =
                ban.since.max(earlier.since.checked_add(SignedDuration::from_micros(1)).unwrap_or(earlier.since));
        }
        self.merge(ban, false);
    }

    /// Says whether there was such a ban.
    pub fn lift(&self, site: &Arc<str>, network: IpNet, now: Timestamp) -> bool {
        self.find(site, network, now).map(|ban| self.impose(Ban { since: now, lifted: true, ..ban })).is_some()
    }

    /// Takes in a record unless a later one is here. `shared` says that it came from the store.
    pub fn merge(&self, ban: Ban, shared: bool) {
        let key = (Arc::clone(&ban.site), ban.network);
        let table = &mut *self.table.write();
        if let Some((held, held_is_shared)) = table.records.get_mut(&key) {
            if held.since >= ban.since {
                *held_is_shared |= shared && held.since == ban.since;
                return;
            }
            table.by_end.remove(&(held.until, key.clone()));
        }
        table.by_end.insert((ban.until, key.clone()));
        table.prefixes.insert((ban.network.addr().is_ipv4(), ban.network.prefix_len()));
        table.records.insert(key, (ban, shared));
        if table.records.len() > MAX_BANS {
            table.remove_soonest();
            self.evictions.fetch_add(1, Relaxed);
        }
        self.entries.store(table.records.len(), Relaxed);
        self.revision.fetch_add(1, Relaxed);
    }

    /// Takes in what the state directory holds, before anything else is in the table.
    pub fn restore(&self, saved: Vec<Ban>) {
        saved.into_iter().for_each(|ban| self.merge(ban, false));
        self.revision.store(0, Relaxed);
    }

    /// Every record, those of lifted bans included.
    pub fn all(&self) -> Vec<Ban> {
        self.records(|_, _| true)
    }

    pub fn expire(&self, now: Timestamp) {
        let mut table = self.table.write();
        while table.by_end.first().is_some_and(|(until, _)| *until <= now) {
            table.remove_soonest();
        }
        self.entries.store(table.records.len(), Relaxed);
    }

    /// The bans that hold, newest first.
    pub fn active(&self, now: Timestamp) -> Vec<Ban> {
        let mut bans = self.records(|ban, _| ban.is_active(now));
        bans.sort_unstable_by_key(|ban| std::cmp::Reverse(ban.since));
        bans
    }

    /// `wanted` is also told whether the store has the record.
    pub(super) fn records(&self, wanted: impl Fn(&Ban, bool) -> bool) -> Vec<Ban> {
        self.table
            .read()
            .records
            .values()
            .filter(|(ban, shared)| wanted(ban, *shared))
            .map(|(ban, _)| ban.clone())
            .collect()
    }

    /// For when the store may have lost what it had.
    pub(super) fn mark_unshared(&self) {
        self.table.write().records.values_mut().for_each(|(_, shared)| *shared = false);
    }

    pub fn revision(&self) -> u64 {
        self.revision.load(Relaxed)
    }

    pub fn entries(&self) -> usize {
        self.entries.load(Relaxed)
    }

    pub fn strikers(&self) -> usize {
        self.strikes.lock().len()
    }
}

impl Table {
    fn remove_soonest(&mut self) {
        if let Some((_, key)) = self.by_end.pop_first() {
            self.records.remove(&key);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::net::{IpAddr, Ipv4Addr};
    use std::time::Duration;

    use super::*;
    use crate::policy::Cause;

    fn network(number: u32) -> IpNet {
        IpAddr::from(Ipv4Addr::from_bits(number)).into()
    }

    #[test]
    fn at_the_cap_the_ban_that_ends_soonest_gives_way() {
        let (bans, site, now) = (Bans::default(), Arc::from("a"), Timestamp::UNIX_EPOCH);
        for number in 0..=MAX_BANS as u32 {
            bans.impose(Ban::new(
                &site,
                network(number),
                Cause::Trap,
                now,
                Duration::from_secs(if number == 7 { 1 } else { 60 }),
            ));
        }
        assert_eq!((bans.entries(), bans.evictions.load(Relaxed)), (MAX_BANS, 1));
        assert_eq!([6, 7].map(|number| bans.find(&site, network(number), now).is_some()), [true, false]);
    }

    #[test]
    fn a_lifted_ban_is_not_brought_back_by_its_old_record() {
        let (bans, site, now) = (Bans::default(), Arc::from("a"), Timestamp::UNIX_EPOCH);
        let ban = Ban::new(&site, network(1), Cause::Manual, now, Duration::from_secs(60));
        bans.merge(ban.clone(), true);
        assert!(bans.lift(&site, network(1), now));
        bans.merge(ban, true);
        assert_eq!(bans.active(now), []);
    }

    #[test]
    fn strikes_count_in_a_sliding_period_and_are_capped() {
        let (bans, site) = (Bans::default(), Arc::from("a"));
        let strike = |number, now| bans.strike(&site, network(number), Monotonic(Micros(now)), 3, Micros(10));
        assert_eq!([0, 9, 11, 12].map(|now| strike(1, now)), [false, false, false, true]);
        (0..2 * MAX_STRIKERS as u32).for_each(|number| assert!(!strike(number, 0)));
        assert_eq!(bans.strikers(), MAX_STRIKERS);
    }
}
