//! The clients that have come to one site, by name.

use std::hash::BuildHasher;
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use enum_map::EnumMap;
use foldhash::HashMap;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::activity::{ClientActivity, NameKind};
use super::client_stats::ClientStats;
use super::heaviest::Heaviest;
use crate::client::{Class, Identity};
use crate::policy::{CACHE_LIFE, Decision};

/// Even names from the file are capped, since a file can hold a million.
const MAX_LISTED: usize = 2000;

#[derive(Default)]
pub struct Clients {
    /// Replaced whole when a name is first seen, so that counting takes no lock.
    pub listed: ArcSwap<HashMap<Arc<str>, Arc<ClientStats>>>,
    /// With a hash of each name, which is quicker to look through.
    unlisted: Mutex<Heaviest<(u64, Arc<ClientStats>)>>,
    /// They have no cap, so a flood of names cannot hide refused people.
    unnamed: EnumMap<Class, OnceLock<Arc<ClientStats>>>,
}

impl Clients {
    /// `None` where there is no room for the name.
    pub(super) fn listed(&self, name: &str, identity: &Identity) -> Option<Arc<ClientStats>> {
        loop {
            let known = self.listed.load();
            match known.get(name) {
                Some(client) => return Some(Arc::clone(client)),
                None if known.len() >= MAX_LISTED => return None,
                None => {}
            }
            let mut more = HashMap::clone(&known);
            more.insert(name.into(), ClientStats::new(name, NameKind::Listed, identity));
            self.listed.compare_and_swap(&*known, Arc::new(more));
        }
    }

    pub(super) fn unlisted(&self, name: &str, decision: &Decision, room: usize) -> Arc<ClientStats> {
        let weight = 1 + u64::from(decision.verdict.refusal().is_some());
        let hash = foldhash::fast::FixedState::default().hash_one(name);
        let is_same = |(known, client): &(u64, Arc<ClientStats>)| *known == hash && *client.name == *name;
        let new = || (hash, ClientStats::new(name, NameKind::Unlisted, &decision.identity));
        Arc::clone(&self.unlisted.lock().add(room, weight, is_same, new).1)
    }

    pub(super) fn unnamed(&self, identity: &Identity) -> Arc<ClientStats> {
        let class = identity.class;
        Arc::clone(self.unnamed[class].get_or_init(|| ClientStats::new(class.unnamed(), NameKind::Unnamed, identity)))
    }

    /// Also says whether a name has had to make room since the last call.
    pub(super) fn take_activity(&self) -> (Vec<ClientActivity>, bool) {
        let (unlisted, is_cut): (Vec<_>, _) = {
            let unlisted = &mut *self.unlisted.lock();
            (unlisted.iter().map(|(_, client)| Arc::clone(client)).collect(), std::mem::take(&mut unlisted.is_cut))
        };
        let listed = self.listed.load();
        let all = listed.values().chain(&unlisted).chain(self.unnamed.values().filter_map(OnceLock::get));
        (all.filter_map(|client| client.take_activity()).collect(), is_cut || listed.len() >= MAX_LISTED)
    }

    pub(super) fn forget_absent(&self, now: Timestamp) {
        let is_recent = |seen| now.duration_since(seen) < CACHE_LIFE;
        self.unlisted.lock().retain(|(_, client)| client.last_seen.load().is_some_and(is_recent));
    }
}
