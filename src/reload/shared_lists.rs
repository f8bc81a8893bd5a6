//! All the lists that are followed, of every kind.

use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;

use super::additions::{AddedLists, read_added_lists};
use super::address_lists::{DENIED_ADDRESSES, TRUSTED_ADDRESSES};
use super::inputs::{Inputs, Purpose};
use super::lists::{ListKind, Lists};
use crate::client::{AddressSet, Registry};
use crate::config::{AddressSource, Config, Location, Problem, SiteConfig, VerifyConfig};
use crate::diagnostic::Code;
use crate::site::{ListHealth, Unloaded};
use crate::verify::{KeySet, MAX_KEY_SET_BYTES, SignatureAgent, directory_of};

const KEYS: ListKind<KeySet> = ListKind {
    parse: |bytes, _| KeySet::parse(bytes),
    code: Code::Keys,
    max_bytes: MAX_KEY_SET_BYTES,
    holds_keys: true,
};

#[derive(Default)]
pub struct SharedLists {
    addresses: Lists<AddressSet>,
    rules: Lists<Bytes>,
    keys: Lists<KeySet>,
}

/// The last good content of the lists that one site names.
#[derive(Default)]
pub struct SiteLists {
    /// One that has never been read denies nobody.
    pub denied: Vec<Arc<AddressSet>>,
    pub added: AddedLists,
}

impl SharedLists {
    pub fn of_site(&mut self, site: &SiteConfig, timing: &VerifyConfig, inputs: &mut Inputs) -> SiteLists {
        let denied = site.deny.addresses.iter().filter_map(|source| match source {
            AddressSource::List(location) => self.addresses.get(location, &DENIED_ADDRESSES, timing.refresh.0, inputs),
            AddressSource::Network(_) => None,
        });
        let denied = denied.map(|(set, _)| set).collect();
        SiteLists { denied, added: read_added_lists(site, &mut self.rules, timing, inputs) }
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
        [self.addresses.end_pass(problems), self.rules.end_pass(problems), self.keys.end_pass(problems)].concat()
    }

    pub fn unloaded(&self) -> impl Iterator<Item = Unloaded> {
        self.addresses.unloaded().chain(self.rules.unloaded()).chain(self.keys.unloaded())
    }

    pub fn poll_now(&self) {
        self.addresses.poll_now();
        self.rules.poll_now();
        self.keys.poll_now();
    }
}
