//! Everything that is active at one moment, and which site a host belongs to. A reload swaps in a whole new one.

use std::sync::Arc;

use foldhash::HashMap;

use super::health::{ListHealth, SiteHealth, Unloaded};
use super::host_requests::{HostRequests, can_be_fetched};
use super::loaded_site::Site;
use crate::client::{AddressSet, Registry};
use crate::config::{Config, HostPattern, Problem};
use crate::runtime::now;
use crate::time::{Micros, Monotonic};
use crate::verify::Verifiers;

/// A copy that has been due for longer than this is too old to go on with while it is fetched again.
const OVERDUE: Micros = Micros::from_seconds(300);

pub struct Snapshot {
    pub config: Arc<Config>,
    pub registry: Arc<Registry>,
    pub trusted: AddressSet,
    /// False while a list of proxies is missing, when an edge may be taken for the client.
    pub proxy_lists_loaded: bool,
    pub verifiers: Verifiers,
    /// In the order of their names, with those that failed to load.
    pub sites: Vec<SiteHealth>,
    pub lists: Vec<ListHealth>,
    /// Those that belong to no one site.
    pub problems: Vec<Problem>,
    pub routes: Routes,
    pub host_requests: Arc<HostRequests>,
    /// What the configuration names, and has never been read in a good version.
    pub unloaded: Vec<Unloaded>,
}

impl Snapshot {
    pub fn route(&self, host: &str) -> Option<&Arc<Site>> {
        self.routes.find(host)
    }

    pub fn site_name(&self, host: &str) -> Option<&str> {
        self.route(host).map(|site| &*site.name)
    }

    /// Has the host's own robots.txt fetched if that is due. Says whether its rules are worth waiting for.
    pub fn ask_for_rules(&self, host: &str) -> bool {
        let Some(need) = self.routes.fetch_need(host, || now().monotonic) else { return false };
        let will_be_fetched =
            can_be_fetched(host) && self.host_requests.ask(host, need == FetchNeed::NewHost, now().monotonic);
        will_be_fetched && need != FetchNeed::Due
    }

    /// Whether the host's own robots.txt is unknown, or long out of date.
    pub fn lacks_rules(&self, host: &str) -> bool {
        self.routes.fetch_need(host, || now().monotonic).is_some_and(|need| need != FetchNeed::Due)
    }

    pub fn site(&self, name: &str) -> Option<&Arc<Site>> {
        self.loaded().find(|site| &*site.name == name)
    }

    pub fn loaded(&self) -> impl Iterator<Item = &Arc<Site>> {
        self.sites.iter().filter_map(|health| health.site.as_ref())
    }

    pub fn all_problems(&self) -> impl Iterator<Item = &Problem> {
        self.problems.iter().chain(self.sites.iter().flat_map(SiteHealth::problems))
    }
}

/// `None` stands for a site that names the host but is not in force for it.
#[derive(Default)]
pub struct Routes {
    exact: HashMap<String, Option<Arc<Site>>>,
    below: HashMap<String, Option<Arc<Site>>>,
    any: Option<Arc<Site>>,
    /// The hosts under a wildcard whose own robots.txt has been fetched, each with the time when it is due again.
    learned: HashMap<Arc<str>, (Arc<Site>, Monotonic)>,
    /// By the name of their site. They judge the other hosts under its wildcards.
    stand_ins: HashMap<Arc<str>, Arc<Site>>,
}

/// Why a host's robots.txt should be fetched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FetchNeed {
    NewHost,
    Overdue,
    /// The copy is good enough meanwhile.
    Due,
}

impl Routes {
    /// `host` is in lower case, without a port or a final dot. The most specific pattern wins.
    pub fn find(&self, host: &str) -> Option<&Arc<Site>> {
        if let Some(named) = self.exact.get(host) {
            return named.as_ref();
        }
        match self.learned.get(host) {
            Some((site, _)) => Some(site),
            None => self.stand_in(host).or_else(|| self.by_wildcard(host)),
        }
    }

    /// The site whose wildcard has this host, unless some site names it.
    pub fn by_wildcard(&self, host: &str) -> Option<&Arc<Site>> {
        let below = || host.match_indices('.').find_map(|(dot, _)| self.below.get(&host[dot + 1..]));
        below().unwrap_or(&self.any).as_ref().filter(|_| !self.exact.contains_key(host))
    }

    pub fn fetch_need(&self, host: &str, now: impl FnOnce() -> Monotonic) -> Option<FetchNeed> {
        if self.stand_ins.is_empty() {
            return None;
        }
        match self.learned.get(host).map(|(_, due)| now() - *due) {
            None => self.stand_in(host).map(|_| FetchNeed::NewHost),
            Some(late) if late > OVERDUE => Some(FetchNeed::Overdue),
            Some(late) => (late >= Micros::ZERO).then_some(FetchNeed::Due),
        }
    }

    /// A request without a host has none, and nor has a pattern's own text, by which a command names a site.
    fn stand_in(&self, host: &str) -> Option<&Arc<Site>> {
        if host.is_empty() || host.starts_with('*') {
            return None;
        }
        self.stand_ins.get(&self.by_wildcard(host)?.name)
    }

    /// For each of the site's patterns that has no route yet.
    pub fn add(&mut self, site: &Arc<Site>) {
        for pattern in &site.config.hosts {
            self.entry(pattern).get_or_insert_with(|| Arc::clone(site));
        }
    }

    pub fn add_named(&mut self, host: &str, site: &Arc<Site>) {
        self.exact.entry(host.into()).or_default().get_or_insert_with(|| Arc::clone(site));
    }

    pub fn add_learned(&mut self, host: &Arc<str>, site: &Arc<Site>, due: Monotonic) {
        self.learned.insert(Arc::clone(host), (Arc::clone(site), due));
    }

    pub fn add_stand_in(&mut self, site: &Arc<Site>) {
        self.stand_ins.insert(Arc::clone(&site.name), Arc::clone(site));
    }

    /// Keeps a broken site's requests, with their cookies and passwords, from a wider site's origin.
    pub fn reserve(&mut self, pattern: &HostPattern) {
        self.entry(pattern);
    }

    fn entry(&mut self, pattern: &HostPattern) -> &mut Option<Arc<Site>> {
        match pattern {
            HostPattern::Exact(host) => self.exact.entry(host.clone()).or_default(),
            HostPattern::Below(parent) => self.below.entry(parent.clone()).or_default(),
            HostPattern::Any => &mut self.any,
        }
    }
}
