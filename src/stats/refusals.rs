//! Single refusals, kept so that no noisy client pushes out those of the others.

use std::collections::VecDeque;
use std::net::IpAddr;

use foldhash::HashMap;
use ipnet::IpNet;
use jiff::Timestamp;
use lru::LruCache;
use serde::{Deserialize, Serialize};

use crate::client::{Class, Verification, network_of};
use crate::message::Request;
use crate::policy::{Decision, Ground, Reason, Refusal};
use crate::text::printable;

/// For one address within one group.
pub const REFUSALS_PER_ADDRESS: usize = 25;

/// In all groups together.
const MAX_ADDRESSES: usize = 512;

const MAX_TEXT_BYTES: usize = 300;

/// Saved in the history, so fields may be added but never changed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RefusalRecord {
    pub time: Timestamp,
    pub address: Option<IpAddr>,
    pub client: String,
    pub class: Class,
    pub user_agent: String,
    pub path: String,
    pub status: u16,
    pub reason: Reason,
    /// Its number at the time.
    pub line: Option<u32>,
    /// Empty where no line and no rate of the site's refused it.
    pub rule: String,
    pub rule_source: Option<String>,
    pub applied: bool,
    pub impostor: bool,
    pub denied: bool,
    /// The client's name if it is listed, or else its class. Each group gets an equal share of the room.
    #[serde(skip)]
    pub group: String,
    #[serde(skip)]
    number: u64,
}

type Addresses = LruCache<Option<IpNet>, VecDeque<RefusalRecord>, foldhash::fast::RandomState>;

#[derive(Default)]
pub(super) struct RecentRefusals {
    groups: HashMap<String, Addresses>,
    addresses: usize,
    noted: u64,
}

impl RecentRefusals {
    pub(super) fn note(&mut self, request: &Request, decision: &Decision, refusal: Refusal) {
        let (crawler, class) = (decision.crawler(), decision.identity.class);
        let group = crawler.filter(|crawler| crawler.listed).map_or(class.unnamed(), |crawler| crawler.name);
        self.noted += 1;
        let number = self.noted;
        let records = self.records_of(group, request.address.map(network_of));
        // The oldest record's buffers are used again, so that a flood of refusals allocates nothing.
        let oldest = if records.len() == REFUSALS_PER_ADDRESS { records.pop_front() } else { None };
        let [client, user_agent, path, rule] =
            oldest.map(|old| [old.client, old.user_agent, old.path, old.rule]).unwrap_or_default();
        let filled = |mut buffer: String, text: &str| {
            text.clone_into(&mut buffer);
            buffer
        };
        records.push_back(RefusalRecord {
            time: request.time.wall,
            address: request.address,
            client: filled(client, crawler.map_or(class.unnamed(), |crawler| crawler.name)),
            class,
            user_agent: filled(user_agent, &printable(request.user_agent, MAX_TEXT_BYTES)),
            path: filled(path, &printable(request.target, MAX_TEXT_BYTES)),
            status: refusal.reason.status(),
            reason: refusal.reason,
            line: refusal.line,
            rule: filled(rule, &decision.rule().unwrap_or_default()),
            rule_source: decision.rule_source().map(|source| source.to_string()),
            applied: decision.applied,
            impostor: decision.verification == Verification::Impostor,
            denied: matches!(decision.ground, Some(Ground::DenyList)),
            group: String::new(),
            number,
        });
    }

    /// The oldest first.
    pub(super) fn into_records(self) -> Vec<RefusalRecord> {
        let of_group = |(group, mut addresses): (String, Addresses)| {
            let records = std::iter::from_fn(move || addresses.pop_lru()).flat_map(|(_, records)| records);
            records.map(move |record| RefusalRecord { group: group.clone(), ..record })
        };
        let mut records: Vec<_> = self.groups.into_iter().flat_map(of_group).collect();
        records.sort_by_key(|record| (record.time, record.number));
        records
    }

    fn records_of(&mut self, group: &str, network: Option<IpNet>) -> &mut VecDeque<RefusalRecord> {
        if !self.groups.get(group).is_some_and(|addresses| addresses.contains(&network)) {
            if self.addresses == MAX_ADDRESSES {
                self.groups.values_mut().max_by_key(|addresses| addresses.len()).and_then(LruCache::pop_lru);
            }
            self.addresses = MAX_ADDRESSES.min(self.addresses + 1);
            self.groups.entry(group.into()).or_insert_with(|| LruCache::unbounded_with_hasher(Default::default()));
        }
        self.groups.get_mut(group).expect("it has been added").get_or_insert_mut(network, VecDeque::new)
    }
}
