//! Everything that is active at one moment, how its loading went, and which site a host belongs to. A reload swaps in a
//! whole new one.

use std::path::PathBuf;
use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;

use super::host_requests::{HostRequests, can_be_fetched};
use super::loaded_site::Site;
use crate::client::{AddressSet, Networks, Registry};
use crate::config::{Config, HostPattern, Problem};
use crate::runtime::now;
use crate::time::{Micros, Monotonic};
use crate::verify::Verifiers;

/// A copy that has been due for longer than this is too old to go on with while it is fetched again.
const OVERDUE: Micros = Micros::from_seconds(300);

const MAX_HOST_PROBLEMS: usize = 10;

pub struct Snapshot {
    pub config: Arc<Config>,
    pub registry: Arc<Registry>,
    pub networks: Option<Arc<Networks>>,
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

pub enum Route<'a> {
    /// `None` if no site has the host.
    Ready(Option<&'a Arc<Site>>),
    /// The host's own robots.txt is being fetched, and a later snapshot will have it.
    AwaitsRules,
}

impl Snapshot {
    pub fn route(&self, host: &str) -> Option<&Arc<Site>> {
        self.routes.find(host).map(|(site, _)| site)
    }

    pub fn site_name(&self, host: &str) -> Option<&str> {
        self.route(host).map(|site| &*site.name)
    }

    /// As [`Self::route`], for a request that is under way. It has the host's own robots.txt fetched if that is due.
    pub fn route_and_refresh(&self, host: &str) -> Route<'_> {
        let (site, need) = self.routes.find_with_need(host);
        let is_worth_waiting = need.is_some_and(|need| {
            let will_be_fetched =
                can_be_fetched(host) && self.host_requests.ask(host, need == FetchNeed::NewHost, now().monotonic);
            will_be_fetched && need != FetchNeed::Due
        });
        if is_worth_waiting { Route::AwaitsRules } else { Route::Ready(site) }
    }

    /// Has the host's own robots.txt fetched if that is due. Says whether its rules are worth waiting for.
    pub fn ask_for_rules(&self, host: &str) -> bool {
        matches!(self.route_and_refresh(host), Route::AwaitsRules)
    }

    /// Whether the host's own robots.txt is unknown, or long out of date.
    pub fn lacks_rules(&self, host: &str) -> bool {
        self.routes.find_with_need(host).1.is_some_and(|need| need != FetchNeed::Due)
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

/// Whose robots.txt judges a host.
enum RulesOf {
    /// A file that the loader keeps fresh by itself.
    Site,
    /// The host's own, with the time when it is due again.
    LearnedHost(Monotonic),
    StandIn,
}

/// Why a host's robots.txt should be fetched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum FetchNeed {
    NewHost,
    Overdue,
    /// The copy is good enough meanwhile.
    Due,
}

impl Routes {
    /// `host` is in lower case, without a port or a final dot. The most specific pattern wins.
    fn find(&self, host: &str) -> Option<(&Arc<Site>, RulesOf)> {
        if let Some(named) = self.exact.get(host) {
            return Some((named.as_ref()?, RulesOf::Site));
        }
        if let Some((site, due)) = self.learned.get(host) {
            return Some((site, RulesOf::LearnedHost(*due)));
        }
        let site = self.wildcard_route(host)?;
        // A request without a host has no stand-in, and nor has a pattern's own text, by which a command names a site.
        let stand_in = self.stand_ins.get(&site.name).filter(|_| !host.is_empty() && !host.starts_with('*'));
        Some(stand_in.map_or((site, RulesOf::Site), |stand_in| (stand_in, RulesOf::StandIn)))
    }

    fn find_with_need(&self, host: &str) -> (Option<&Arc<Site>>, Option<FetchNeed>) {
        let Some((site, rules)) = self.find(host) else { return (None, None) };
        let need = match rules {
            RulesOf::Site => None,
            RulesOf::StandIn => Some(FetchNeed::NewHost),
            RulesOf::LearnedHost(due) => match now().monotonic - due {
                late if late > OVERDUE => Some(FetchNeed::Overdue),
                late => (late >= Micros::ZERO).then_some(FetchNeed::Due),
            },
        };
        (Some(site), need)
    }

    /// The site whose wildcard has this host, unless some site names it.
    pub fn by_wildcard(&self, host: &str) -> Option<&Arc<Site>> {
        self.wildcard_route(host).filter(|_| !self.exact.contains_key(host))
    }

    fn wildcard_route(&self, host: &str) -> Option<&Arc<Site>> {
        let below = host.match_indices('.').find_map(|(dot, _)| self.below.get(&host[dot + 1..]));
        below.unwrap_or(&self.any).as_ref()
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

pub struct SiteHealth {
    pub name: Arc<str>,
    pub path: Option<PathBuf>,
    pub site: Option<Arc<Site>>,
    pub config_problems: Vec<Problem>,
    pub rules_problem: Option<Problem>,
    /// About what is active, which works as it is written.
    pub warnings: Vec<Problem>,
    pub missing_rules: Option<MissingRules>,
    pub rules_changed: Option<Timestamp>,
    /// When the site's settings, or the rules of any of its hosts, last changed.
    pub policy_changed: Option<Timestamp>,
    pub rules_confirmed: Option<Timestamp>,
    /// The fields above are about the first host. These are the others that have a robots.txt of their own.
    pub other_hosts: Vec<HostHealth>,
}

pub struct HostHealth {
    pub host: Arc<str>,
    pub site: Arc<Site>,
    /// `hosts` names it. Any other host is a client's text, and may be invented.
    pub is_named: bool,
    pub problem: Option<Problem>,
    pub missing_rules: Option<MissingRules>,
    pub rules_confirmed: Option<Timestamp>,
}

/// A file or URL without which the process runs, since it has never had a good version.
pub struct Unloaded {
    /// The same in every process with this configuration.
    pub name: String,
    pub is_file: bool,
    /// `None` while a URL has not answered.
    pub problem: Option<Problem>,
}

/// The origin or the URL answers 404 for robots.txt, or gives an empty file. Both mean that all is allowed.
#[derive(Clone, Copy)]
pub struct MissingRules {
    /// Within the last day.
    pub had_rules: bool,
}

#[derive(Clone, Debug)]
pub struct ListHealth {
    pub name: String,
    pub ok: bool,
    pub confirmed: Option<Timestamp>,
}

impl SiteHealth {
    pub fn problems(&self) -> impl Iterator<Item = &Problem> {
        let of_hosts = self.host_problems().map(|(_, problem)| problem);
        self.config_problems.iter().chain(&self.rules_problem).chain(of_hosts).chain(&self.warnings)
    }

    /// An invented host that the origin turns away is no problem. Nor need an outage be told of each host.
    pub fn host_problems(&self) -> impl Iterator<Item = (&HostHealth, &Problem)> {
        let is_told_already =
            |problem: &Problem| self.rules_problem.as_ref().is_some_and(|of_first| of_first.message == problem.message);
        let hosts = self.other_hosts.iter().filter(|host| host.is_named || host.has_rules());
        let problems = hosts.filter_map(|host| Some((host, host.problem.as_ref()?)));
        problems.filter(move |(_, problem)| !is_told_already(problem)).take(MAX_HOST_PROBLEMS)
    }

    /// A site with only wildcards has no first host, and has asked the origin by its address. Many origins have no
    /// robots.txt under that name. A host that does have one then speaks for the site.
    pub fn show_a_real_host(&mut self) {
        let has_first_host = self.site.as_ref().is_none_or(|site| site.config.first_concrete_host().is_some());
        if has_first_host || self.site.as_deref().is_some_and(has_own_rules) {
            return;
        }
        let Some(place) = self.other_hosts.iter().position(HostHealth::has_rules) else { return };
        let host = self.other_hosts.remove(place);
        (self.site, self.rules_problem) = (Some(host.site), host.problem);
        (self.missing_rules, self.rules_confirmed) = (host.missing_rules, host.rules_confirmed);
    }
}

impl HostHealth {
    pub fn has_rules(&self) -> bool {
        has_own_rules(&self.site)
    }
}

fn has_own_rules(site: &Site) -> bool {
    site.policy.own_rules.as_ref().or(site.policy.rules.as_ref()).is_some_and(|rules| !rules.bytes.is_empty())
}

impl MissingRules {
    pub fn message(self, source: &str) -> String {
        match self.had_rules {
            true => format!(
                "{source} had rules, but now answers 404 or is empty, so they no longer apply; restore the file"
            ),
            false => format!("{source} answers 404 or is empty, so it holds no crawler to any rule"),
        }
    }
}
