//! The agents, networks or path patterns with the most requests, and those with the most of the origin's time.

use std::cmp::Reverse;
use std::sync::Arc;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::heaviest::Heaviest;
use crate::message::recorded_user_agent;

/// So an item with over 2% of the requests is always there, and one with over a 12th of the time.
const ROOM_BY_REQUESTS: usize = 52;
const ROOM_BY_TIME: usize = 12;

pub(super) const MAX_NAME_BYTES: usize = 200;

#[derive(Clone, Default)]
pub(super) struct TopList {
    by_requests: Ranking,
    by_time: Ranking,
}

#[derive(Clone, Default)]
struct Ranking {
    entries: Heaviest<Entry>,
    /// One byte of each entry's key. Searching these leaves most entries unread.
    tags: Vec<u8>,
}

/// It has counted only since it last came into the list.
#[derive(Clone)]
struct Entry {
    key: u64,
    /// `None` if it was pushed out while its request was at the origin, until its next request.
    name: Option<Name>,
    requests: u64,
    parts: u64,
    origin_micros: u64,
}

/// Most are pushed out before anybody reads them, so they are made printable only later.
#[derive(Clone)]
pub(super) enum Name {
    Text(Arc<[u8]>),
    Network(IpNet),
    /// Its number and owner, and one of its networks.
    System(Arc<(String, IpNet)>),
}

/// Saved in the history, so fields may be added but never changed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TopItem {
    /// A client's text, so never in a metric.
    pub name: String,
    pub requests: u64,
    /// During a crowd, those of them that a page had asked for, such as its styles.
    #[serde(default)]
    pub parts: u64,
    pub origin_seconds: f64,
    /// The network, or for an ASN one of its networks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub network: Option<IpNet>,
}

impl TopList {
    pub fn count_request(&mut self, key: u64, is_a_part: bool, name: impl FnOnce() -> Name) {
        let new = || Entry { key, name: Some(name()), requests: 0, parts: 0, origin_micros: 0 };
        let entry = self.by_requests.add(ROOM_BY_REQUESTS, key, 1, new);
        entry.requests += 1;
        entry.parts += u64::from(is_a_part);
        if let Some(costly) = self.by_time.find(key) {
            costly.requests += 1;
            costly.parts += u64::from(is_a_part);
            if costly.name.is_none() {
                costly.name.clone_from(&entry.name);
            }
        }
    }

    pub fn count_time(&mut self, key: u64, micros: u64) {
        let frequent = self.by_requests.find(key);
        let new = || {
            frequent.as_deref().cloned().unwrap_or(Entry { key, name: None, requests: 1, parts: 0, origin_micros: 0 })
        };
        let costly = self.by_time.add(ROOM_BY_TIME, key, micros, new);
        costly.origin_micros = costly.origin_micros.saturating_add(micros);
        if let Some(frequent) = frequent {
            frequent.origin_micros = frequent.origin_micros.saturating_add(micros);
        }
    }

    pub fn len(&self) -> usize {
        self.entries().count()
    }

    /// The items of consecutive periods added up, with the most requests first.
    pub fn items<'a>(periods: impl Iterator<Item = &'a Self>) -> Vec<TopItem> {
        let of_periods = periods.flat_map(|list| merged(list.entries().cloned().collect(), u64::max));
        let entries = merged(of_periods.collect(), u64::saturating_add);
        let mut items: Vec<_> = entries.into_iter().filter_map(Entry::into_item).collect();
        items.sort_by_cached_key(|item| (Reverse(item.requests), item.name.clone()));
        items
    }

    fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.by_requests.entries.iter().chain(self.by_time.entries.iter())
    }
}

impl Ranking {
    #[inline]
    fn add(&mut self, room: usize, key: u64, weight: u64, new: impl FnOnce() -> Entry) -> &mut Entry {
        let place = self.place_of(key).unwrap_or_else(|| {
            let place = self.entries.insert(room, new());
            self.tags.resize(self.tags.len().max(place + 1), 0);
            self.tags[place] = key as u8;
            place
        });
        self.entries.add_at(place, weight)
    }

    fn find(&mut self, key: u64) -> Option<&mut Entry> {
        self.place_of(key).map(|place| self.entries.add_at(place, 0))
    }

    #[inline]
    fn place_of(&self, key: u64) -> Option<usize> {
        let is_at = |place: &usize| self.entries.get(*place).key == key;
        match self.tags.len() {
            // A call of `memchr` costs as much as a look at so many.
            ..8 => (0..self.tags.len()).find(is_at),
            _ => memchr::memchr_iter(key as u8, &self.tags).find(is_at),
        }
    }
}

fn merged(mut entries: Vec<Entry>, join: fn(u64, u64) -> u64) -> Vec<Entry> {
    entries.sort_by_key(|entry| entry.key);
    entries.dedup_by(|next, kept| {
        if next.key == kept.key {
            kept.name = kept.name.take().or(next.name.take());
            kept.requests = join(kept.requests, next.requests);
            kept.parts = join(kept.parts, next.parts);
            kept.origin_micros = join(kept.origin_micros, next.origin_micros);
        }
        next.key == kept.key
    });
    entries
}

impl Entry {
    fn into_item(self) -> Option<TopItem> {
        let (name, network) = match self.name? {
            Name::Text(text) => (recorded_user_agent(&text, MAX_NAME_BYTES).into_owned(), None),
            Name::Network(network) => (network.to_string(), Some(network)),
            Name::System(system) => (system.0.clone(), Some(system.1)),
        };
        Some(TopItem {
            name,
            requests: self.requests,
            parts: self.parts,
            origin_seconds: self.origin_micros as f64 / 1e6,
            network,
        })
    }
}

impl TopItem {
    /// Keeps so many with the most requests, and so many with the most time, in the order that they have.
    pub fn heaviest(items: &[Self], count: usize) -> Vec<Self> {
        let is_costly = |item: &Self| {
            let costlier = items.iter().filter(|other| other.origin_seconds > item.origin_seconds);
            item.origin_seconds > 0.0 && costlier.count() < count.div_ceil(2)
        };
        let kept = items.iter().enumerate().filter(|(place, item)| *place < count || is_costly(item));
        kept.map(|(_, item)| item.clone()).take(2 * count).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count(list: &mut TopList, key: u64) {
        list.count_request(key, false, || Name::Text(key.to_string().as_bytes().into()));
    }

    #[test]
    fn every_item_with_over_two_percent_is_found_among_a_million_others() {
        const OTHERS: u64 = 1_000_000;
        let (mut list, mut random, mut sent) = (TopList::default(), fastrand::Rng::with_seed(1), [0; 10]);
        for other in 0..OTHERS {
            count(&mut list, 100 + other);
            // One comes evenly, one only at the start, one only at the end, and the rest at random.
            let heavy = [other % 38 == 0, other < 26_000, other >= OTHERS - 26_000];
            for (key, comes) in heavy.into_iter().chain([0; 7].map(|_| random.u8(..38) == 0)).enumerate() {
                sent[key] += u64::from(comes);
                comes.then(|| count(&mut list, key as u64));
            }
        }
        let (all, items) = (OTHERS + sent.iter().sum::<u64>(), TopList::items([&list].into_iter()));
        for (key, sent) in sent.into_iter().enumerate() {
            let found = items[..10].iter().find(|item| item.name == key.to_string()).unwrap();
            assert!(sent * 50 > all && sent * 47 < all && (sent * 9 / 10..=sent).contains(&found.requests), "{key}");
        }
        assert_eq!(list.len(), ROOM_BY_REQUESTS);
    }

    #[test]
    fn a_rare_and_costly_item_is_found_though_it_is_pushed_out_while_it_waits() {
        let mut list = TopList::default();
        for round in 1..=10 {
            count(&mut list, 0);
            for other in round * 1000..round * 1000 + 500 {
                count(&mut list, other);
                list.count_time(other, 1000);
            }
            list.count_time(0, 2_000_000);
        }
        let items = TopItem::heaviest(&TopList::items([&list, &list].into_iter()), 2);
        let costly = items.iter().find(|item| item.name == "0").unwrap();
        assert_eq!((costly.requests, costly.origin_seconds), (20, 40.0));
    }
}
