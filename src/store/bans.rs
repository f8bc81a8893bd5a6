//! The bans that all threads share, and the strikes that lead to one.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use foldhash::HashMap;
use ipnet::IpNet;
use jiff::{SignedDuration, Timestamp};
use lru::LruCache;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

use super::ban_table::{BanTable, Merged, StreamId};
use crate::policy::Ban;
use crate::time::{Micros, Monotonic};

/// For earned bans, for bans by hand and for lifted bans, each.
pub const MAX_BANS: usize = 50_000;

/// Addresses whose strikes are remembered; the least recently seen gives way.
const MAX_STRIKERS: usize = 50_000;

type Key = (Arc<str>, IpNet);

pub struct Bans {
    table: RwLock<BanTable>,
    /// Lets a request skip the lock while nobody is banned.
    entries: AtomicUsize,
    /// Grows with each change.
    revision: AtomicU64,
    strikes: Mutex<LruCache<Key, VecDeque<Monotonic>>>,
    pub evictions: AtomicU64,
    pub strike_evictions: AtomicU64,
}

/// A list of bans, for going through it site by site.
#[derive(Default)]
pub struct BansBySite<'a> {
    own: HashMap<&'a str, Vec<&'a Ban>>,
    for_all_sites: Vec<&'a Ban>,
}

/// An address's strikes as an upgrade hands them to the next release. Fields may be added, but never changed.
#[derive(Serialize, Deserialize)]
pub struct StrikesCopy {
    site: Arc<str>,
    network: IpNet,
    times: Vec<Monotonic>,
}

impl Default for Bans {
    fn default() -> Self {
        Self::with_cap(MAX_BANS)
    }
}

impl Bans {
    pub fn with_cap(cap: usize) -> Self {
        Self {
            table: RwLock::new(BanTable::new(cap)),
            entries: AtomicUsize::new(0),
            revision: AtomicU64::new(0),
            strikes: Mutex::new(LruCache::unbounded()),
            evictions: AtomicU64::new(0),
            strike_evictions: AtomicU64::new(0),
        }
    }

    /// The longest ban that is recorded for exactly this site and network. The site may be [`Ban::ALL_SITES`].
    pub fn find(&self, site: &Arc<str>, network: IpNet, now: Timestamp) -> Option<Ban> {
        let table = self.table.read();
        table.recorded_for(site, network).filter(|ban| ban.is_active(now)).max_by_key(|ban| ban.until).cloned()
    }

    /// Of the bans whose network has the address, an enforced one before an observed one, and then the longest.
    pub fn covering(&self, site: &Arc<str>, address: IpAddr, now: Timestamp) -> Option<Ban> {
        if self.entries() == 0 {
            return None;
        }
        let table = self.table.read();
        let active = table.covering(site, address).filter(|ban| ban.is_active(now));
        active.max_by_key(|ban| (!ban.observed, ban.until)).map(|ban| ban.on_site(site))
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

    /// Whether this ban by hand would push out no other.
    pub fn has_room_for(&self, ban: &Ban) -> bool {
        self.table.read().has_room_for(ban)
    }

    /// This node's own word, which comes after the records there are, whatever other nodes' clocks said.
    pub fn impose(&self, mut ban: Ban) {
        let latest = self.table.read().recorded_for(&ban.site, ban.network).map(|earlier| earlier.since).max();
        if let Some(latest) = latest {
            ban.since = ban.since.max(latest.checked_add(SignedDuration::from_micros(1)).unwrap_or(latest));
        }
        self.insert(ban, None);
    }

    /// Ends the bans of this network on one site, and gives the one that would have lasted longest.
    pub fn lift(&self, site: &Arc<str>, network: IpNet, now: Timestamp) -> Option<Ban> {
        let lifted = [self.lift_own(site, network, now), self.make_exception(site, network, now)];
        lifted.into_iter().flatten().max_by_key(|ban| ban.until)
    }

    /// Ends what [`Self::find`] finds.
    pub fn lift_own(&self, site: &Arc<str>, network: IpNet, now: Timestamp) -> Option<Ban> {
        let ban = self.find(site, network, now)?;
        self.impose(Ban { since: now, lifted: true, ..ban.clone() });
        Some(ban)
    }

    /// Ends a ban for all sites on this one alone.
    pub fn make_exception(&self, site: &Arc<str>, network: IpNet, now: Timestamp) -> Option<Ban> {
        let mut ban = self.find(&Ban::ALL_SITES.into(), network, now).filter(|ban| ban.applies_to(site))?;
        let lifted = ban.on_site(site);
        ban.except.push(Arc::clone(site));
        self.impose(ban);
        Some(lifted)
    }

    /// Takes in the records of the state directory or of another process, unless later ones are here.
    pub fn restore(&self, saved: Vec<Ban>) {
        saved.into_iter().for_each(|ban| self.insert(ban, None));
    }

    /// `id` is the record's place in the shared store's stream, if it is known to be there.
    pub(super) fn insert(&self, ban: Ban, id: Option<StreamId>) {
        let table = &mut *self.table.write();
        match table.merge(ban, id) {
            Merged::Outdated => return,
            Merged::Added => {}
            Merged::PushedOneOut => _ = self.evictions.fetch_add(1, Relaxed),
        }
        self.entries.store(table.len(), Relaxed);
        self.revision.fetch_add(1, Relaxed);
    }

    /// Every record, those of lifted bans included.
    pub fn all(&self) -> Vec<Ban> {
        self.table.read().bans().cloned().collect()
    }

    pub fn expire(&self, now: Timestamp) {
        let mut table = self.table.write();
        table.expire(now);
        self.entries.store(table.len(), Relaxed);
    }

    /// The bans that hold, newest first.
    pub fn active(&self, now: Timestamp) -> Vec<Ban> {
        let mut bans: Vec<_> = self.table.read().bans().filter(|ban| ban.is_active(now)).cloned().collect();
        bans.sort_unstable_by_key(|ban| std::cmp::Reverse(ban.since));
        bans
    }

    /// Some of the records that the shared store is not known to have.
    pub(super) fn unshared(&self, most: usize) -> Vec<Ban> {
        self.table.read().unshared().take(most).cloned().collect()
    }

    pub fn are_all_shared(&self) -> bool {
        self.table.read().unshared().next().is_none()
    }

    /// For when the store has lost all that it had.
    pub(super) fn mark_unshared(&self) {
        self.table.write().mark_unshared();
    }

    /// For when the stream has dropped the records before `first`. Says whether any of them is to be sent again.
    pub(super) fn mark_trimmed(&self, first: StreamId) -> bool {
        self.table.write().mark_trimmed(first)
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

impl<'a> BansBySite<'a> {
    pub fn new(bans: impl IntoIterator<Item = &'a Ban>) -> Self {
        let mut by_site = Self::default();
        for ban in bans {
            match ban.is_for_all_sites() {
                true => by_site.for_all_sites.push(ban),
                false => by_site.own.entry(&ban.site).or_default().push(ban),
            }
        }
        by_site
    }

    /// Those for all sites, and then the site's own.
    pub fn of(&self, site: &str) -> impl Iterator<Item = &'a Ban> {
        let for_all_sites = self.for_all_sites.iter().filter(move |ban| ban.applies_to(site));
        for_all_sites.chain(self.own.get(site).into_iter().flatten()).copied()
    }
}

#[cfg(test)]
mod tests {
    use std::net::{IpAddr, Ipv4Addr};
    use std::time::Duration;

    use super::*;
    use crate::policy::Cause;

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;

    fn network(number: u32) -> IpNet {
        IpAddr::from(Ipv4Addr::from_bits(number)).into()
    }

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn ban(site: &str, number: u32, cause: Cause, seconds: u64) -> Ban {
        Ban::new(&site.into(), network(number), cause, NOW, Duration::from_secs(seconds))
    }

    fn holds(bans: &Bans, site: &str, number: u32, now: Timestamp) -> bool {
        bans.covering(&site.into(), network(number).addr(), now).is_some()
    }

    #[test]
    fn at_the_cap_the_earned_ban_that_ends_soonest_gives_way_and_nothing_done_by_hand() {
        let bans = Bans::with_cap(10);
        bans.impose(ban("a", 100, Cause::Manual, 1));
        bans.impose(ban("a", 101, Cause::Trap, 1));
        bans.lift(&"a".into(), network(101), NOW);
        (0..=10).for_each(|number| bans.impose(ban("a", number, Cause::Trap, if number == 7 { 2 } else { 60 })));
        bans.impose(ban("a", 102, Cause::Manual, 1));
        bans.restore(vec![ban("a", 101, Cause::Trap, 100)]);
        assert_eq!((bans.entries(), bans.evictions.load(Relaxed)), (13, 1));
        assert_eq!(
            [6, 7, 100, 101, 102].map(|number| holds(&bans, "a", number, NOW)),
            [true, false, true, false, true]
        );
    }

    #[test]
    fn a_table_full_of_bans_by_hand_has_room_only_to_change_them() {
        let bans = Bans::with_cap(2);
        (0..2).for_each(|number| bans.impose(ban("a", number, Cause::Manual, 60)));
        let has_room = || [1, 2].map(|number| bans.has_room_for(&ban("a", number, Cause::Manual, 60)));
        assert_eq!(has_room(), [true, false]);
        bans.lift(&"a".into(), network(0), NOW);
        assert_eq!(has_room(), [true, true]);
    }

    #[test]
    fn a_ban_for_all_sites_is_one_record_and_can_be_lifted_on_one() {
        let bans = Bans::with_cap(2);
        bans.impose(ban(Ban::ALL_SITES, 1, Cause::Manual, 60));
        assert_eq!(&*bans.lift(&"a".into(), network(1), NOW).unwrap().site, "a");
        assert_eq!(bans.lift(&"a".into(), network(1), NOW), None);
        assert_eq!((["a", "b"].map(|site| holds(&bans, site, 1, NOW)), bans.entries()), ([false, true], 1));
        let active = bans.active(NOW);
        assert_eq!(["a", "b"].map(|site| BansBySite::new(&active).of(site).count()), [0, 1]);
        assert!(bans.lift(&Ban::ALL_SITES.into(), network(1), NOW).is_some() && !holds(&bans, "b", 1, NOW));
    }

    #[test]
    fn records_give_the_same_bans_in_whichever_order_they_come() {
        let by_hand = ban("a", 1, Cause::Manual, 60);
        let earned_meanwhile = Ban { since: at(1), observed: true, ..ban("a", 1, Cause::Trap, 5) };
        let lifted = Ban { since: at(2), lifted: true, ..by_hand.clone() };
        let earned_later = Ban { since: at(3), ..ban("a", 1, Cause::Trap, 9) };
        let records = [by_hand.clone(), earned_meanwhile, lifted, earned_later.clone()];
        for (count, expected) in [(2, Some(by_hand)), (3, None), (4, Some(earned_later))] {
            for turn in 0..2 * count {
                let mut order = records[..count].to_vec();
                order.rotate_left(turn % count);
                if turn >= count {
                    order.reverse();
                }
                let bans = Bans::default();
                bans.restore(order.clone());
                assert_eq!(bans.covering(&"a".into(), network(1).addr(), at(4)), expected, "{order:?}");
            }
        }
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
