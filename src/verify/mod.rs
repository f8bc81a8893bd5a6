//! Whether a request is from the crawler that it seems to be from. No request waits for the answer.

mod dns;
mod signatures;

pub use dns::Dns;
pub use signatures::{KeySet, MAX_KEY_SET_BYTES, SignatureAgent, directory_of};

use std::hash::BuildHasher;
use std::net::IpAddr;
use std::sync::Arc;

use self::dns::Finding;
use crate::client::{AddressSet, Entry, Proof, SignatureCheck, Verification, Verifier, is_public};
use crate::message::Request;
use crate::time::Monotonic;

#[derive(Default)]
pub struct Verifiers {
    /// One for each of the registry's verifiers.
    methods: Vec<VerifyMethod>,
    dns: Option<Arc<Dns>>,
    /// Empty while signatures are not checked.
    agents: Vec<SignatureAgent>,
}

pub struct VerifyMethod {
    known_networks: Option<AddressSet>,
    /// `None` stands for a list that is missing or stale.
    lists: Vec<Option<Arc<AddressSet>>>,
    /// With a key for its host names, under which results outlive a reload of the registry.
    hosts: Option<(u64, Arc<Verifier>)>,
}

impl VerifyMethod {
    pub fn new(verifier: &Verifier, lists: Vec<Option<Arc<AddressSet>>>, use_dns: bool) -> Self {
        let key = foldhash::quality::FixedState::default().hash_one(&verifier.dns);
        let hosts = (use_dns && !verifier.dns.is_empty()).then(|| (key, Arc::new(verifier.clone())));
        Self { known_networks: verifier.networks().cloned(), lists, hosts }
    }

    /// The operator's own lists replace the registry's networks for as long as they are up to date.
    fn networks_in_use(&self) -> Option<&AddressSet> {
        let has_fresh_lists = !self.lists.is_empty() && self.lists.iter().all(Option::is_some);
        self.known_networks.as_ref().filter(|_| !has_fresh_lists)
    }
}

impl Verifiers {
    pub fn new(methods: Vec<VerifyMethod>, dns: Option<Arc<Dns>>, agents: Vec<SignatureAgent>) -> Self {
        Self { methods, dns, agents }
    }

    pub fn dns(&self) -> Option<&Arc<Dns>> {
        self.dns.as_ref()
    }

    /// See [`signatures::find_signer`].
    pub fn find_signer(
        &self,
        request: &Request,
        is_own_authority: impl Fn(&[u8]) -> bool,
    ) -> Option<Result<usize, SignatureCheck>> {
        if self.agents.is_empty() { None } else { signatures::find_signer(&self.agents, request, is_own_authority) }
    }

    /// The registry's networks answer where lists and DNS do not. They make no impostor, since they may be out of date.
    pub fn verify(&self, entry: &Entry, address: Option<IpAddr>, now: Monotonic) -> Proof {
        let live = self.by_lists_and_dns(entry, address, now);
        let networks = self.method(entry).and_then(VerifyMethod::networks_in_use);
        let Some((networks, address)) = networks.zip(address.filter(|address| is_public(*address))) else {
            return live.into();
        };
        let verification = match live {
            Verification::Unchecked | Verification::Unknown if networks.contains(address) => Verification::Verified,
            Verification::Unchecked => Verification::Unknown,
            _ => return live.into(),
        };
        Proof { verification, is_by_known_networks: true }
    }

    fn method(&self, entry: &Entry) -> Option<&VerifyMethod> {
        self.methods.get(entry.verifier?)
    }

    /// One yes verifies. It takes a no from every method to make an impostor.
    fn by_lists_and_dns(&self, entry: &Entry, address: Option<IpAddr>, now: Monotonic) -> Verification {
        let Some(method) = self.method(entry).filter(|method| !method.lists.is_empty() || method.hosts.is_some())
        else {
            // Its signed requests are verified, and those that only borrow its name must not spend their budget.
            let can_sign = self.agents.iter().any(|agent| Some(agent.verifier) == entry.verifier);
            return if can_sign { Verification::Unknown } else { Verification::Unchecked };
        };
        let Some(address) = address.filter(|address| is_public(*address)) else { return Verification::Unknown };
        if method.lists.iter().flatten().any(|list| list.contains(address)) {
            return Verification::Verified;
        }
        let by_dns = match &method.hosts {
            Some((key, verifier)) => self.dns.as_ref().and_then(|dns| dns.finding(address, *key, verifier, now)),
            None => Some(Finding::Denied),
        };
        let lists_are_fresh = method.lists.iter().all(Option::is_some);
        match by_dns {
            Some(Finding::Confirmed) => Verification::Verified,
            Some(Finding::Denied) if lists_are_fresh => Verification::Impostor,
            // Without a list's no, this may be the real crawler in a bad hour of its operator's DNS.
            Some(Finding::BrokenZone) if lists_are_fresh && !method.lists.is_empty() => Verification::Impostor,
            _ => Verification::Unknown,
        }
    }
}
