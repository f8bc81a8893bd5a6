//! Everything that is active at one moment. A reload builds a whole new one and swaps it once.

use std::sync::Arc;

use super::health::{ListHealth, SiteHealth, Unloaded};
use super::host_requests::{HostRequests, can_be_fetched};
use super::loaded_site::Site;
use super::routes::{FetchNeed, Routes};
use crate::client::{AddressSet, Registry};
use crate::config::{Config, Problem};
use crate::runtime::now;
use crate::verify::Verifiers;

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
