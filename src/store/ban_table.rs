//! The records of bans: which of two holds, and which gives way at the cap.
//!
//! A site and a network have up to two records: the last thing that an operator did, and a ban earned after that.
//! So nothing that robots do can end a ban by hand, and nodes agree in whichever order the records reach them.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use enum_map::{Enum, EnumMap};
use foldhash::HashMap;
use ipnet::IpNet;
use jiff::Timestamp;

use crate::policy::{Ban, Cause};

/// A record's place in the shared store's stream. A later record has a greater one.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct StreamId(pub u64, pub u64);

pub struct BanTable {
    records: HashMap<Key, Record>,
    /// Each kind has a cap of its own, at which its record that would end soonest gives way.
    by_end: EnumMap<Kind, BTreeSet<(Timestamp, Key)>>,
    cap: usize,
    /// The prefix lengths that a record has had, each with whether it is for IPv4.
    prefixes: BTreeSet<(bool, u8)>,
    all_sites: Arc<str>,
}

pub enum Merged {
    /// The table has this record, or a later one.
    Outdated,
    Added,
    PushedOneOut,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Key {
    site: Arc<str>,
    network: IpNet,
    is_by_hand: bool,
}

struct Record {
    ban: Ban,
    /// `None` unless the shared store is known to have it.
    id: Option<StreamId>,
}

#[derive(Clone, Copy, PartialEq, Enum)]
enum Kind {
    Earned,
    Manual,
    Lifted,
}

impl BanTable {
    pub fn new(cap: usize) -> Self {
        let (records, by_end, prefixes) = Default::default();
        Self { records, by_end, cap, prefixes, all_sites: Ban::ALL_SITES.into() }
    }

    pub fn len(&self) -> usize {
        self.records.len()
    }

    pub fn bans(&self) -> impl Iterator<Item = &Ban> {
        self.records.values().map(|record| &record.ban)
    }

    pub fn recorded_for(&self, site: &Arc<str>, network: IpNet) -> impl Iterator<Item = &Ban> {
        [true, false].into_iter().filter_map(move |is_by_hand| self.get(site, network, is_by_hand))
    }

    /// The records for this site or for all, whose network has the address.
    pub fn covering(&self, site: &Arc<str>, address: IpAddr) -> impl Iterator<Item = &Ban> {
        let lengths = self.prefixes.iter().filter(move |(is_ipv4, _)| *is_ipv4 == address.is_ipv4());
        let networks = lengths.filter_map(move |(_, length)| Some(IpNet::new(address, *length).ok()?.trunc()));
        networks.flat_map(move |network| {
            let for_all_sites = self.get(&self.all_sites, network, true).filter(|ban| ban.applies_to(site));
            self.recorded_for(site, network).chain(for_all_sites)
        })
    }

    pub fn has_room_for(&self, ban: &Ban) -> bool {
        let kind = Kind::of(ban);
        let replaced = self.records.get(&Key::of(ban));
        self.by_end[kind].len() < self.cap || replaced.is_some_and(|record| Kind::of(&record.ban) == kind)
    }

    pub fn merge(&mut self, ban: Ban, id: Option<StreamId>) -> Merged {
        let (key, kind) = (Key::of(&ban), Kind::of(&ban));
        if let Some(held) = self.records.get_mut(&key).filter(|held| held.ban.since >= ban.since) {
            if held.ban.since == ban.since {
                held.id = held.id.max(id);
            }
            return Merged::Outdated;
        }
        let other = Key { is_by_hand: !key.is_by_hand, ..key.clone() };
        match self.records.get(&other).map(|record| record.ban.since) {
            Some(earned) if key.is_by_hand && earned <= ban.since => self.remove(&other),
            Some(by_hand) if !key.is_by_hand && by_hand >= ban.since => return Merged::Outdated,
            _ => {}
        }
        self.remove(&key);
        self.by_end[kind].insert((ban.until, key.clone()));
        self.prefixes.insert((ban.network.addr().is_ipv4(), ban.network.prefix_len()));
        self.records.insert(key, Record { ban, id });
        if self.by_end[kind].len() <= self.cap {
            return Merged::Added;
        }
        self.remove_soonest(kind);
        Merged::PushedOneOut
    }

    pub fn expire(&mut self, now: Timestamp) {
        for kind in [Kind::Earned, Kind::Manual, Kind::Lifted] {
            while self.by_end[kind].first().is_some_and(|(until, _)| *until <= now) {
                self.remove_soonest(kind);
            }
        }
    }

    pub fn unshared(&self) -> impl Iterator<Item = &Ban> {
        self.records.values().filter(|record| record.id.is_none()).map(|record| &record.ban)
    }

    pub fn mark_unshared(&mut self) {
        self.records.values_mut().for_each(|record| record.id = None);
    }

    /// Only what was done by hand is to be sent again, so that a flood of earned bans is not sent round and round.
    pub fn mark_trimmed(&mut self, first: StreamId) -> bool {
        let by_hand = self.records.iter_mut().filter(|(key, _)| key.is_by_hand);
        by_hand.filter_map(|(_, record)| record.id.take_if(|id| *id < first)).count() > 0
    }

    fn get(&self, site: &Arc<str>, network: IpNet, is_by_hand: bool) -> Option<&Ban> {
        self.records.get(&Key { site: Arc::clone(site), network, is_by_hand }).map(|record| &record.ban)
    }

    fn remove(&mut self, key: &Key) {
        if let Some((key, Record { ban, .. })) = self.records.remove_entry(key) {
            self.by_end[Kind::of(&ban)].remove(&(ban.until, key));
        }
    }

    fn remove_soonest(&mut self, kind: Kind) {
        if let Some((_, key)) = self.by_end[kind].pop_first() {
            self.records.remove(&key);
        }
    }
}

impl Key {
    fn of(ban: &Ban) -> Self {
        Self { site: Arc::clone(&ban.site), network: ban.network, is_by_hand: Kind::of(ban) != Kind::Earned }
    }
}

impl Kind {
    fn of(ban: &Ban) -> Self {
        match ban.cause {
            _ if ban.lifted => Self::Lifted,
            Cause::Manual => Self::Manual,
            Cause::Strikes | Cause::Trap => Self::Earned,
        }
    }
}
