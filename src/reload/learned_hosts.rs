//! The hosts under the sites' wildcards, which are known only from requests.
//!
//! A client can invent such hosts. So a file is fetched only when a request has asked for it, and the table is capped.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use super::host_rules::{FirstHost, OtherHost};
use super::inputs::Inputs;
use super::rules_loader::Host;
use super::rules_versions::Fingerprint;
use super::site_loader::SiteLoader;
use crate::client::Registry;
use crate::policy::CACHE_LIFE;
use crate::site::{FetchRate, HostRequests, Routes, Site, SiteHealth, SiteRules, can_be_fetched, policy_of};
use crate::time::{Micros, Monotonic};

const MAX_HOSTS: usize = 2000;

/// Of their files, compiled and as text. One file of the largest size fits.
const MAX_BYTES: usize = 128 << 20;

/// Each may bring a file of the largest size.
const MAX_FETCHES_AT_ONCE: usize = 4;

/// For fetching the files of known hosts again.
const REFETCH_BURST: u32 = 25;
const REFETCH_INTERVAL: Micros = Micros(200_000);

const RETRY_AFTER_FAILURE: Micros = Micros::from_seconds(10);

pub struct LearnedHosts {
    pub requests: Arc<HostRequests>,
    hosts: BTreeMap<Arc<str>, LearnedHost>,
    /// By the name of their site: the host's site whose rules stand in, and the stand-in that was made from it.
    stand_ins: HashMap<Arc<str>, (Arc<Site>, Arc<Site>)>,
    refetches: FetchRate,
    has_restored: bool,
}

struct LearnedHost {
    site_name: Arc<str>,
    loaded: OtherHost,
    last_asked: Monotonic,
    /// When it is due again. `None` until its first fetch has ended.
    due: Option<Monotonic>,
    fetch: Fetch,
}

#[derive(Clone, Copy, PartialEq)]
enum Fetch {
    NotWanted,
    Queued,
    UnderWay,
}

/// What a pass has made of the sites.
#[derive(Clone, Copy)]
pub struct LoadedSites<'a> {
    pub loaders: &'a BTreeMap<String, SiteLoader>,
    pub registry: &'a Registry,
    pub registry_changed: bool,
}

impl<'a> LoadedSites<'a> {
    fn first_host_of(self, name: &str) -> Option<FirstHost<'a>> {
        self.loaders.get(name)?.first_host(self.registry, self.registry_changed)
    }
}

impl LearnedHosts {
    pub fn new(requests: HostRequests) -> Self {
        Self {
            requests: Arc::new(requests),
            hosts: BTreeMap::new(),
            stand_ins: HashMap::default(),
            refetches: FetchRate::new(REFETCH_INTERVAL),
            has_restored: false,
        }
    }

    /// Adds its hosts to the routes, which must have all sites already.
    pub fn refresh(&mut self, sites: LoadedSites, routes: &mut Routes, now: Monotonic, inputs: &mut Inputs) {
        self.drop_unwanted(routes, now, inputs);
        if !std::mem::replace(&mut self.has_restored, true) {
            let saved = inputs.state_dir.iter().flat_map(|dir| dir.hosts_with_copies());
            saved.filter(|host| can_be_fetched(host)).for_each(|host| _ = self.entry(host.into(), routes, now));
        }
        for host in self.requests.take() {
            match self.entry(Arc::clone(&host), routes, now) {
                // The request may have come just as the last fetch ended.
                Some(entry) if entry.due.is_none_or(|due| due <= now) => {
                    (entry.fetch, entry.last_asked) = (Fetch::Queued, now);
                }
                _ => self.requests.finish(&host),
            }
        }
        self.refresh_rules(sites, now, inputs);
        self.start_fetches(sites, now, inputs);
        self.cap(inputs);
        self.add_stand_ins(sites, routes);
        for (host, entry) in &self.hosts {
            // A saved copy is in force at once, though it is overdue.
            let has_saved_copy = entry.loaded.rules.own.current().is_some();
            let due = entry.due.or(has_saved_copy.then(|| now - cache_life()));
            if let Some((site, due)) = entry.loaded.site.as_ref().zip(due) {
                routes.add_learned(host, site, due);
            }
        }
    }

    /// Makes the next request for each host fetch its file again.
    pub fn poll_now(&mut self, now: Monotonic) {
        self.hosts.values_mut().for_each(|entry| entry.due = entry.due.map(|due| due.min(now)));
    }

    /// `sites` are in the order of their names.
    pub fn add_health(&self, sites: &mut [SiteHealth]) {
        for (host, entry) in self.hosts.iter().filter(|(_, entry)| entry.due.is_some() || entry.file().is_some()) {
            if let Ok(place) = sites.binary_search_by(|site| site.name.cmp(&entry.site_name)) {
                let site = &mut sites[place];
                site.policy_changed = site.policy_changed.max(entry.loaded.rules.own.revised);
                site.other_hosts.extend(entry.loaded.health(host));
            }
        }
        sites.iter_mut().for_each(SiteHealth::show_a_real_host);
    }

    fn entry(&mut self, host: Arc<str>, routes: &Routes, now: Monotonic) -> Option<&mut LearnedHost> {
        let site_name = &routes.by_wildcard(&host).filter(|site| site.config.learns_hosts())?.name;
        Some(self.hosts.entry(host).or_insert_with_key(|host| LearnedHost {
            site_name: Arc::clone(site_name),
            loaded: OtherHost::new(site_name, Host::Learned(Arc::clone(host))),
            last_asked: now,
            due: None,
            fetch: Fetch::NotWanted,
        }))
    }

    fn drop_unwanted(&mut self, routes: &Routes, now: Monotonic, inputs: &mut Inputs) {
        self.hosts.retain(|host, entry| {
            let site = routes.by_wildcard(host).filter(|site| site.config.learns_hosts());
            let has_moved = site.is_none_or(|site| site.name != entry.site_name);
            // Only a request for a host that is due is seen here.
            let is_idle = now - entry.due.unwrap_or_default().max(entry.last_asked) > cache_life();
            if is_idle && !has_moved {
                entry.loaded.rules.own.delete_saved_copy(inputs);
            }
            if has_moved || is_idle {
                self.requests.finish(host);
            }
            !has_moved && !is_idle
        });
    }

    fn refresh_rules(&mut self, sites: LoadedSites, now: Monotonic, inputs: &mut Inputs) {
        for (host, entry) in &mut self.hosts {
            let Some(first) = sites.first_host_of(&entry.site_name) else { continue };
            let source = entry.loaded.rules.own.source.clone();
            entry.loaded.refresh(first, inputs);
            let own = &entry.loaded.rules.own;
            if own.source != source {
                entry.due = entry.due.map(|due| due.min(now));
            }
            if entry.fetch == Fetch::UnderWay && !own.is_fetching() {
                let every = first.site.config.poll_interval().into();
                let wait = if own.is_unreachable() { RETRY_AFTER_FAILURE.min(every) } else { every };
                (entry.fetch, entry.due) = (Fetch::NotWanted, Some(now + wait));
                self.requests.finish(host);
            }
        }
    }

    /// New hosts go first, and then those that have waited longest.
    fn start_fetches(&mut self, sites: LoadedSites, now: Monotonic, inputs: &mut Inputs) {
        let under_way = self.hosts.values().filter(|entry| entry.fetch == Fetch::UnderWay).count();
        let mut queued: Vec<_> = self.hosts.values_mut().filter(|entry| entry.fetch == Fetch::Queued).collect();
        queued.sort_by_key(|entry| (entry.due.is_some(), entry.last_asked));
        for entry in queued.into_iter().take(MAX_FETCHES_AT_ONCE - under_way) {
            let is_known = entry.due.is_some() || entry.file().is_some();
            if is_known && !self.refetches.allows(REFETCH_BURST, now) {
                continue;
            }
            let Some(FirstHost { settings, .. }) = sites.first_host_of(&entry.site_name) else { continue };
            entry.loaded.rules.own.start_fetching(settings.config, settings.origin, inputs);
            (entry.fetch, inputs.awaiting) = (Fetch::UnderWay, true);
        }
    }

    /// An origin gives all invented hosts the same file. So the hosts with the commonest file go first, and no flood
    /// displaces a host whose file is its own.
    fn cap(&mut self, inputs: &mut Inputs) {
        while self.hosts.len() > MAX_HOSTS || self.bytes() > MAX_BYTES {
            let mut alike: HashMap<Option<Fingerprint>, usize> = HashMap::default();
            self.hosts.values().for_each(|entry| *alike.entry(entry.file()).or_default() += 1);
            let rank = |entry: &LearnedHost| (alike[&entry.file()], Reverse(entry.last_asked));
            let at_rest = self.hosts.iter().filter(|(_, entry)| entry.fetch != Fetch::UnderWay);
            let Some(host) = at_rest.max_by_key(|(_, entry)| rank(entry)).map(|(host, _)| Arc::clone(host)) else {
                return;
            };
            if let Some(entry) = self.hosts.remove(&host) {
                entry.loaded.rules.own.delete_saved_copy(inputs);
            }
            self.requests.finish(&host);
        }
    }

    /// Hosts share a compiled file, but each has a saved copy of it.
    fn bytes(&self) -> usize {
        let mut counted = HashSet::default();
        let sites = self.hosts.values().filter_map(|entry| entry.loaded.site.as_ref());
        let versions = sites.flat_map(|site| {
            let earlier = site.policy.earlier_rules.iter().map(|(_, rules)| rules);
            site.policy.rules.iter().chain(&site.policy.own_rules).chain(earlier)
        });
        versions
            .map(|rules| if counted.insert(Arc::as_ptr(rules)) { rules.memory_bytes() } else { rules.bytes.len() })
            .sum()
    }

    /// A host whose own file is not known is judged by its site's commonest. In a flood that is the file which the
    /// origin gives to invented hosts, so a robot gains nothing by inventing one.
    fn add_stand_ins(&mut self, sites: LoadedSites, routes: &mut Routes) {
        let mut votes: HashMap<&str, BTreeMap<Fingerprint, (usize, &Arc<Site>)>> = HashMap::default();
        for entry in self.hosts.values() {
            if let Some((file, site)) = entry.file().zip(entry.loaded.site.as_ref()) {
                votes.entry(&entry.site_name).or_default().entry(file).or_insert((0, site)).0 += 1;
            }
        }
        let mut earlier = std::mem::take(&mut self.stand_ins);
        let learning = sites.loaders.values().filter_map(|loader| loader.site.as_ref());
        for first in learning.filter(|site| site.config.learns_hosts()) {
            // One host alone may be a closed copy of the site, and says nothing about the others.
            let shared = votes.get(&*first.name).into_iter().flat_map(BTreeMap::values).filter(|(hosts, _)| *hosts > 1);
            let usual = shared.max_by_key(|(hosts, _)| *hosts).map_or(first, |(_, site)| site);
            let unchanged = earlier.remove(&first.name).filter(|(made_from, _)| Arc::ptr_eq(made_from, usual));
            let pair = unchanged.unwrap_or_else(|| (Arc::clone(usual), stand_in_for(usual, sites.registry)));
            routes.add_stand_in(&pair.1);
            self.stand_ins.insert(Arc::clone(&first.name), pair);
        }
    }
}

impl LearnedHost {
    fn file(&self) -> Option<Fingerprint> {
        self.loaded.rules.own.fingerprint()
    }
}

/// These rules may not be the host's. So they are not served as its robots.txt, and nobody earns a ban by them.
fn stand_in_for(usual: &Site, registry: &Registry) -> Arc<Site> {
    let rules = SiteRules {
        current: usual.policy.rules.clone(),
        earlier: usual.policy.earlier_rules.clone(),
        own: usual.policy.own_rules.clone(),
        is_complete: false,
    };
    Arc::new(Site {
        is_stand_in: true,
        ..usual.with_policy(policy_of(&usual.config, usual.policy.exempt_addresses.clone(), registry, rules))
    })
}

fn cache_life() -> Micros {
    CACHE_LIFE.unsigned_abs().into()
}
