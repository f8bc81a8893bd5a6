//! Single refusals, kept so that no noisy client pushes out those of the others.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::net::IpAddr;

use foldhash::HashMap;
use ipnet::IpNet;
use jiff::Timestamp;
use lru::LruCache;
use serde::{Deserialize, Serialize};

use crate::client::{Class, Verification, network_of};
use crate::message::{Request, recorded_url, recorded_user_agent, remove_secrets, without_secrets_in_urls};
use crate::policy::{Decision, Ground, Reason, Refusal};

/// For one address within one group.
pub const REFUSALS_PER_ADDRESS: usize = 25;

/// In all groups together.
const MAX_ADDRESSES: usize = 512;

const MAX_PATH_BYTES: usize = 300;

/// The headers of apps' own browsers are long, and end in what tells them apart.
const MAX_USER_AGENT_BYTES: usize = 600;

/// A check is no refusal of a person, and a flood of them must not hide one. So they are a group of their own.
pub const GROUP_OF_CHECKS: &str = "(checks)";

/// The guard's answer to a browser counts as one.
pub(super) fn is_a_check(reason: Reason, class: Class) -> bool {
    reason == Reason::BrowserCheck || reason == Reason::Crowd && class == Class::Browser
}

/// Saved in the history, so fields may be added but never changed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RefusalRecord {
    pub time: Timestamp,
    pub address: Option<IpAddr>,
    pub client: String,
    pub class: Class,
    pub user_agent: String,
    #[serde(default)]
    pub host: String,
    pub path: String,
    pub status: u16,
    pub reason: Reason,
    /// Its number at the time.
    pub line: Option<u32>,
    /// Empty where no line and no rate of the site's refused it.
    pub rule: String,
    /// The `User-agent` of the group that applied.
    pub bound_as: Option<String>,
    pub rule_source: Option<String>,
    pub applied: bool,
    pub impostor: bool,
    pub denied: bool,
    /// The client's name if it is listed, or else its class. Each group gets an equal share of the room.
    #[serde(skip)]
    pub group: String,
}

impl RefusalRecord {
    /// For a record that was saved as the client sent it.
    pub fn remove_secrets(&mut self) {
        remove_secrets(&mut self.path);
        self.user_agent = without_secrets_in_urls(&self.user_agent);
    }
}

/// Most refusals are pushed out before anybody reads them, so the secrets are taken out of a client's text only later.
struct Noted {
    record: RefusalRecord,
    user_agent: Vec<u8>,
    /// Empty if the record has its path already.
    target: Vec<u8>,
    number: u64,
}

type Addresses = LruCache<Option<IpNet>, VecDeque<Noted>, foldhash::fast::RandomState>;

#[derive(Default)]
pub(super) struct RecentRefusals {
    groups: HashMap<String, Addresses>,
    addresses: usize,
    noted: u64,
}

impl RecentRefusals {
    /// `None` for a target that is short enough to be kept as it is. Apart from `note`, so that no lock is held meanwhile.
    pub(super) fn long_path_of<'a>(request: &Request<'a>) -> Option<Cow<'a, str>> {
        (request.target.len() > MAX_PATH_BYTES).then(|| recorded_url(request.target, MAX_PATH_BYTES))
    }

    pub(super) fn note(
        &mut self,
        request: &Request,
        long_path: Option<Cow<str>>,
        decision: &Decision,
        refusal: Refusal,
        rule: &str,
    ) {
        let (crawler, class) = (decision.crawler(), decision.identity.class);
        let is_a_check = is_a_check(refusal.reason, class);
        let own_group = crawler.filter(|crawler| crawler.listed).map_or(class.unnamed(), |crawler| crawler.name);
        let group = if is_a_check { GROUP_OF_CHECKS } else { own_group };
        let addresses = match self.groups.get_mut(group) {
            Some(addresses) => addresses,
            None => self.groups.entry(group.into()).or_insert(LruCache::unbounded_with_hasher(Default::default())),
        };
        let of_address = addresses.get_or_insert_mut(request.address.map(network_of), VecDeque::new);
        self.addresses += usize::from(of_address.is_empty());
        self.noted += 1;
        // The oldest one's buffers are used again, so that a flood of refusals allocates nothing.
        let oldest = if of_address.len() == REFUSALS_PER_ADDRESS { of_address.pop_front() } else { None };
        let buffers = oldest.map(|Noted { record, user_agent, target, .. }| {
            (record.client, record.host, target, record.rule, record.bound_as.unwrap_or_default(), user_agent)
        });
        let (client_buffer, host_buffer, target_buffer, rule_buffer, group_buffer, user_agent_buffer) =
            buffers.unwrap_or_default();
        let target = copied(if long_path.is_some() { &[][..] } else { request.target }, target_buffer);
        of_address.push_back(Noted {
            record: RefusalRecord {
                time: request.time.wall,
                address: request.address,
                client: copied(crawler.map_or(class.unnamed(), |crawler| crawler.name), client_buffer),
                class,
                user_agent: String::new(),
                host: copied(request.host, host_buffer),
                path: long_path.unwrap_or_default().into(),
                status: if is_a_check && request.is_for_the_screen() { 403 } else { refusal.reason.status() },
                reason: refusal.reason,
                line: refusal.line,
                rule: copied(rule, rule_buffer),
                bound_as: decision.binding.map(|binding| copied(&*binding.group.name, group_buffer)),
                rule_source: decision.rule_source().map(|source| source.to_string()),
                applied: decision.applied,
                impostor: decision.verification == Verification::Impostor,
                denied: matches!(decision.ground, Some(Ground::DenyList)),
                group: String::new(),
            },
            user_agent: copied(shortened(request.user_agent), user_agent_buffer),
            target,
            number: self.noted,
        });
        if self.addresses > MAX_ADDRESSES {
            self.make_room(group);
        }
    }

    /// Forgets the quietest address of the group that has most.
    fn make_room(&mut self, latest_group: &str) {
        let largest = self.groups.iter_mut().max_by_key(|(group, addresses)| (addresses.len(), *group != latest_group));
        largest.and_then(|(_, addresses)| addresses.pop_lru());
        self.addresses -= 1;
    }

    /// The oldest first.
    pub(super) fn into_records(self) -> Vec<RefusalRecord> {
        let of_group = |(group, mut addresses): (String, Addresses)| {
            let all = std::iter::from_fn(move || addresses.pop_lru()).flat_map(|(_, of_address)| of_address);
            all.map(move |noted| (noted.number, noted.into_record(&group)))
        };
        let mut records: Vec<_> = self.groups.into_iter().flat_map(of_group).collect();
        records.sort_by_key(|(number, record)| (record.time, *number));
        records.into_iter().map(|(_, record)| record).collect()
    }
}

impl Noted {
    fn into_record(self, group: &str) -> RefusalRecord {
        let user_agent = recorded_user_agent(&self.user_agent, MAX_USER_AGENT_BYTES).into();
        let path =
            if self.target.is_empty() { self.record.path } else { recorded_url(&self.target, MAX_PATH_BYTES).into() };
        RefusalRecord { user_agent, path, group: group.into(), ..self.record }
    }
}

fn copied<T: ToOwned + ?Sized>(text: &T, mut buffer: T::Owned) -> T::Owned {
    text.clone_into(&mut buffer);
    buffer
}

/// More than is shown, since a URL is judged as a whole.
fn shortened(text: &[u8]) -> &[u8] {
    &text[..text.len().min(MAX_USER_AGENT_BYTES + MAX_PATH_BYTES)]
}
