//! The lists that sites share: addresses, added rules and keys.
//!
//! Each file or URL is read once, however many sites name it. A URL's last good copy outlives a restart.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;

use super::address_lists::{parse_deny_list, parse_exempt_list, parse_list};
use super::content::{LastGood, is_other_text};
use super::inputs::{Inputs, Purpose};
use super::remote::{Poll, Remote};
use crate::client::{AddressSet, Registry};
use crate::config::{AdditionSource, AddressSource, Config, Location, Problem, SiteConfig, VerifyConfig};
use crate::diagnostic::{Code, Mistake, Severity};
use crate::robots::{Case, Robots};
use crate::site::{ListHealth, Unloaded};
use crate::state::SavedCopies;
use crate::verify::{KeySet, MAX_KEY_SET_BYTES, SignatureAgent, directory_of};

/// Of proxies or of a crawler.
const TRUSTED_ADDRESSES: ListKind<AddressSet> =
    ListKind { parse: |bytes, _| parse_list(bytes), code: Code::AddressList, max_bytes: 16 << 20, holds_keys: false };

const DENIED_ADDRESSES: ListKind<AddressSet> = ListKind { parse: parse_deny_list, ..TRUSTED_ADDRESSES };

const EXEMPT_ADDRESSES: ListKind<AddressSet> =
    ListKind { parse: |bytes, _| parse_exempt_list(bytes), ..TRUSTED_ADDRESSES };

const ADDED_RULES: ListKind<Bytes> =
    ListKind { parse: check_added_rules, code: Code::NotRobotsTxt, max_bytes: 2 << 20, holds_keys: false };

const KEYS: ListKind<KeySet> = ListKind {
    parse: |bytes, _| KeySet::parse(bytes),
    code: Code::Keys,
    max_bytes: MAX_KEY_SET_BYTES,
    holds_keys: true,
};

#[derive(Default)]
pub struct SharedLists {
    addresses: Lists<AddressSet>,
    /// Apart, since a list that another key names too must still meet the stricter test.
    exempt_addresses: Lists<AddressSet>,
    rules: Lists<Bytes>,
    keys: Lists<KeySet>,
}

/// The last good content of the lists that one site names.
#[derive(Default)]
pub struct SiteLists {
    /// One that has never been read denies nobody.
    pub denied: Vec<Arc<AddressSet>>,
    /// With the addresses that are written in place. A list that has never been read exempts nobody.
    pub exempt: AddressSet,
    pub added: AddedLists,
}

/// The last good text of each item of `robots_add`. A preset, and a list that has never been read, have none.
pub type AddedLists = Vec<Option<Arc<Bytes>>>;

impl SharedLists {
    pub fn of_site(&mut self, site: &SiteConfig, timing: &VerifyConfig, inputs: &mut Inputs) -> SiteLists {
        let denied = site.deny.addresses.iter().filter_map(|source| match source {
            AddressSource::List(location) => self.addresses.get(location, &DENIED_ADDRESSES, timing.refresh.0, inputs),
            AddressSource::Network(_) => None,
        });
        let denied = denied.map(|(set, _)| set).collect();
        let exempt = site.exempt.addresses.iter().filter_map(|source| match source {
            AddressSource::List(location) => {
                self.exempt_addresses.get(location, &EXEMPT_ADDRESSES, timing.refresh.0, inputs).map(|(set, _)| set)
            }
            AddressSource::Network(network) => Some(Arc::new(AddressSet::from_iter([*network]))),
        });
        let exempt = AddressSet::union(Vec::from_iter(exempt).iter().map(|set| &**set));
        let every = site.poll.unwrap_or(timing.refresh).0;
        let added = site.robots_add.iter().map(|source| match source {
            AdditionSource::List(location) => {
                self.rules.get(location, &ADDED_RULES, every, inputs).map(|(text, _)| text)
            }
            AdditionSource::Preset(_) => None,
        });
        SiteLists { denied, exempt, added: added.collect() }
    }

    /// Also says whether every list of them has been read.
    pub fn trusted_proxies(&mut self, config: &Config, inputs: &mut Inputs) -> (AddressSet, bool) {
        let sets = config.trusted_proxies.iter().map(|trusted| match trusted {
            AddressSource::Network(network) => Some(Arc::new(AddressSet::from_iter([*network]))),
            AddressSource::List(location) => {
                self.addresses.get(location, &TRUSTED_ADDRESSES, config.verify.refresh.0, inputs).map(|(set, _)| set)
            }
        });
        let sets: Vec<_> = sets.collect();
        (AddressSet::union(sets.iter().flatten().map(|set| &**set)), sets.iter().all(Option::is_some))
    }

    /// `None` for a list that is missing, or too old to judge anyone by.
    pub fn crawler_addresses(
        &mut self,
        location: &Location,
        timing: &VerifyConfig,
        inputs: &mut Inputs,
    ) -> Option<Arc<AddressSet>> {
        let (set, seen) = self.addresses.get(location, &TRUSTED_ADDRESSES, timing.refresh.0, inputs)?;
        (Timestamp::now().duration_since(seen).unsigned_abs() < timing.stale_after.0).then_some(set)
    }

    pub fn signature_agents(
        &mut self,
        registry: &Registry,
        timing: &VerifyConfig,
        inputs: &mut Inputs,
    ) -> Vec<SignatureAgent> {
        // A log has no signatures.
        if !timing.signatures || inputs.purpose == Purpose::Replay {
            return Vec::new();
        }
        let is_in_use = |place: &usize| registry.entries().iter().any(|entry| entry.verifier == Some(*place));
        let agents = (0..registry.verifiers().len()).filter(is_in_use).filter_map(|place| {
            let verifier = &registry.verifiers()[place];
            let directory = directory_of(verifier.signature_agent.as_deref()?)?;
            let location = verifier.keys.as_deref().unwrap_or(directory.as_str()).parse().ok()?;
            let is_wanted = inputs.purpose != Purpose::Check || matches!(location, Location::File(_));
            let keys = is_wanted.then(|| self.keys.get(&location, &KEYS, timing.refresh.0, inputs)).flatten();
            Some(SignatureAgent { verifier: place, directory, keys: keys.map(|(keys, _)| keys) })
        });
        agents.collect()
    }

    /// Stops following the lists that a pass did not ask for, and reports on the rest.
    pub fn end_pass(&mut self, problems: &mut Vec<Problem>) -> Vec<ListHealth> {
        let addresses = [self.addresses.end_pass(problems), self.exempt_addresses.end_pass(problems)].concat();
        let mut all = [addresses, self.rules.end_pass(problems), self.keys.end_pass(problems)].concat();
        // A list with two uses is one series of the metrics.
        all.sort_by(|one, other| (&one.name, one.ok).cmp(&(&other.name, other.ok)));
        all.dedup_by(|next, kept| next.name == kept.name);
        all
    }

    pub fn unloaded(&self) -> impl Iterator<Item = Unloaded> {
        self.addresses
            .unloaded()
            .chain(self.exempt_addresses.unloaded())
            .chain(self.rules.unloaded())
            .chain(self.keys.unloaded())
    }

    pub fn poll_now(&self) {
        self.addresses.poll_now();
        self.exempt_addresses.poll_now();
        self.rules.poll_now();
        self.keys.poll_now();
    }
}

struct ListKind<T> {
    parse: fn(&[u8], &Location) -> Result<T, Mistake>,
    code: Code,
    max_bytes: u64,
    holds_keys: bool,
}

struct Lists<T>(BTreeMap<String, List<T>>);

struct List<T> {
    remote: Option<Remote>,
    content: LastGood<T>,
    confirmed: Option<Timestamp>,
    /// The shortest interval that this pass has asked for.
    wanted_every: Option<Duration>,
}

impl<T> Default for Lists<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Lists<T> {
    /// The last good content of a list, and when its source was last seen to hold that.
    fn get(
        &mut self,
        location: &Location,
        kind: &ListKind<T>,
        every: Duration,
        inputs: &mut Inputs,
    ) -> Option<(Arc<T>, Timestamp)> {
        let name = location.to_string();
        let new = || List { remote: None, content: LastGood::default(), confirmed: None, wanted_every: None };
        let list = self.0.entry(name.clone()).or_insert_with(new);
        list.wanted_every = Some(list.wanted_every.map_or(every, |wanted| wanted.min(every)));
        let saved_at = inputs.state_dir.as_ref().map(|dir| dir.list_copy(&name));
        let content = match location {
            Location::File(path) => inputs.files.read(path, kind.max_bytes),
            Location::Url(url) => {
                let remote = list.remote.get_or_insert_with(|| {
                    let saved = saved_at.clone().and_then(SavedCopies::read).filter(|saved| saved.source == name);
                    if let Some((seen, bytes)) = saved.and_then(|mut saved| saved.copies.pop()) {
                        list.content.value = (kind.parse)(&bytes, location).ok().map(Arc::new);
                        list.confirmed = Some(seen);
                    }
                    let poll = Poll {
                        url: url.clone(),
                        name: name.clone(),
                        site: None,
                        starts_at_origin: false,
                        host_is_a_clients: false,
                        absent_is_empty: false,
                        holds_keys: kind.holds_keys,
                        limit: kind.max_bytes,
                        every,
                    };
                    inputs.poll(poll)
                });
                inputs.latest(remote)
            }
        };
        list.content.refresh([content.as_ref()], |[bytes]| {
            (kind.parse)(&bytes, location).map_err(|mistake| Problem::error(kind.code, &name, mistake))
        });
        if let Some(content) =
            content.filter(|content| list.content.problem.is_none() && list.confirmed != Some(content.seen))
        {
            list.confirmed = Some(content.seen);
            if let (Location::Url(_), Some(path), Ok(bytes)) = (location, saved_at, content.bytes) {
                inputs.to_save.push(SavedCopies { path, source: name, copies: vec![(content.seen, bytes)] });
            }
        }
        list.content.value.clone().zip(list.confirmed)
    }

    /// Stops following the lists that a pass did not ask for, and reports on the rest.
    fn end_pass(&mut self, problems: &mut Vec<Problem>) -> Vec<ListHealth> {
        self.0.retain(|_, list| {
            let Some(every) = list.wanted_every.take() else { return false };
            list.remote.iter().for_each(|remote| remote.set_interval(every));
            true
        });
        for list in self.0.values() {
            // Someone else's server being down is not a fault in the configuration.
            let severity = if list.remote.is_some() { Severity::Warning } else { Severity::Error };
            problems.extend(list.content.problem.clone().map(|problem| Problem { severity, ..problem }));
        }
        let health = self.0.iter().map(|(name, list)| ListHealth {
            name: name.clone(),
            ok: list.content.problem.is_none() && list.content.value.is_some(),
            confirmed: list.confirmed,
        });
        health.collect()
    }

    fn unloaded(&self) -> impl Iterator<Item = Unloaded> {
        self.0.iter().filter(|(_, list)| list.content.value.is_none()).map(|(name, list)| Unloaded {
            name: name.clone(),
            is_file: list.remote.is_none(),
            problem: list.content.problem.clone(),
        })
    }

    fn poll_now(&self) {
        self.0.values().filter_map(|list| list.remote.as_ref()).for_each(Remote::poll_now);
    }
}

/// An operator may empty a file. An empty answer from a URL is a fault of its server.
fn check_added_rules(bytes: &[u8], location: &Location) -> Result<Bytes, Mistake> {
    let robots = Robots::parse(bytes, Case::Sensitive);
    if robots.is_html() {
        return Err(Mistake::new("this is an HTML page, not a robots.txt", "name the list's raw text"));
    }
    let has_groups = robots.groups().next().is_some();
    let may_be_empty = matches!(location, Location::File(_)) && robots.lines().len() == 0;
    if is_other_text(&robots) || !has_groups && !may_be_empty {
        let remedy = "an addition is written like a robots.txt, with `User-agent` and `Disallow` lines";
        return Err(Mistake::new("it has no group of rules", remedy));
    }
    Ok(Bytes::copy_from_slice(bytes))
}
