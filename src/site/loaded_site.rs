//! One site that is being served, with the rules of one of its hosts, and how its settings become its policy.

use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;

use crate::client::{AddressSet, Class, NameIndex, Registry};
use crate::config::{AddressSource, PathPattern, RateConfig, SiteConfig};
use crate::crowd::RobotQueue;
use crate::policy::{
    BrowserCheck, CheckPage, Policy, RefusalPage, RequestExemptions, RobotShare, Rules, SiteRate, SiteRateId, Uncharged,
};
use crate::robots::PathList;
use crate::stats::{LineHits, SiteStats};
use crate::store::CheckState;
use crate::text::{printable, sha256};
use crate::tls::Certificate;
use crate::upstream::Origin;

const MAX_RATE_TEXT_BYTES: usize = 200;

pub struct Site {
    pub name: Arc<str>,
    pub config: Arc<SiteConfig>,
    pub policy: Policy,
    /// Where its robots.txt comes from.
    pub source: String,
    /// The host's own robots.txt is not known, and another host's judges it.
    pub is_stand_in: bool,
    pub robots_budgets: RobotsBudgets,
    pub origin: Option<Arc<Origin>>,
    /// Outlives a reload, so that requests under way stay counted.
    pub robot_queue: Arc<RobotQueue>,
    /// The files and URLs under `[deny]`. Addresses written in place are in the policy.
    pub deny_lists: Vec<Arc<AddressSet>>,
    pub refusal_page: Option<Arc<RefusalPage>>,
    pub check_page: Option<Arc<CheckPage>>,
    pub check_state: Arc<CheckState>,
    pub certificate: Option<Arc<Certificate>>,
    pub stats: Arc<SiteStats>,
    pub line_hits: Arc<LineHits>,
}

/// What sets a host's budgets for the rates of robots.txt apart. `None` shares the first host's. All nodes agree on it.
#[derive(Clone, Copy, Default)]
pub struct RobotsBudgets {
    /// A verified crawler invents no hosts, so it has budgets on each.
    pub for_verified: Option<u64>,
    pub for_others: Option<u64>,
}

impl Site {
    /// The same site, for a host with other rules.
    pub fn with_policy(&self, policy: Policy) -> Self {
        Self {
            name: Arc::clone(&self.name),
            config: Arc::clone(&self.config),
            policy,
            source: self.source.clone(),
            is_stand_in: self.is_stand_in,
            robots_budgets: self.robots_budgets,
            origin: self.origin.clone(),
            robot_queue: Arc::clone(&self.robot_queue),
            deny_lists: self.deny_lists.clone(),
            refusal_page: self.refusal_page.clone(),
            check_page: self.check_page.clone(),
            check_state: Arc::clone(&self.check_state),
            certificate: self.certificate.clone(),
            stats: Arc::clone(&self.stats),
            line_hits: Arc::clone(&self.line_hits),
        }
    }

    pub fn denies(&self, address: IpAddr) -> bool {
        self.policy.denied_addresses.contains(address) || self.deny_lists.iter().any(|list| list.contains(address))
    }
}

/// A site's robots.txt, as it is enforced.
#[derive(Default)]
pub struct SiteRules {
    pub current: Option<Arc<Rules>>,
    /// Versions that crawlers may still hold, each with the time when it was replaced.
    pub earlier: Vec<(Timestamp, Arc<Rules>)>,
    /// The site's own file, if `current` has additions to it.
    pub own: Option<Arc<Rules>>,
    /// False while there are additions, and the site's own file has not been read.
    pub is_complete: bool,
}

pub fn policy_of(config: &SiteConfig, registry: &Registry, rules: SiteRules) -> Policy {
    let list = |paths: &[PathPattern]| path_list(paths, config);
    let agents = config.exempt.agents.iter().map(|name| name.trim());
    let is_a_tool = |name: &str| registry.entry(name).is_some_and(|entry| entry.class == Class::Script);
    Policy {
        mode: config.mode,
        wildcard: config.wildcard.0.clone(),
        time_zone: config.time_zone.0.clone(),
        case: config.case(),
        spare_search_engines: config.spare_search_engines == Some(true),
        spares_verified_search_engines: config.spare_search_engines != Some(false),
        deny_impostors: config.deny_impostors,
        serves_robots: config.serves_robots() && rules.current.is_some() && rules.is_complete,
        is_unpublished: config.withholds_robots() || !rules.is_complete,
        enforces_signals: config.enforce_signals,
        exempt_paths: list(&config.exempt.paths),
        exempt_addresses: config.exempt.addresses.iter().map(|network| network.0).collect(),
        denied_addresses: config.deny.addresses.iter().filter_map(AddressSource::network).collect(),
        exempt_agents: NameIndex::new(agents.clone(), registry),
        exempt_crawlers: NameIndex::new(agents.filter(|name| !is_a_tool(name)), registry),
        exempt_requests: RequestExemptions {
            methods: config.exempt.methods.iter().map(|method| method.0.clone()).collect(),
            headers: config.exempt.headers.iter().map(|header| header.0.clone()).collect(),
            cookies: config.exempt.cookies.clone(),
        },
        uncharged: config.uncharged.as_deref().map_or(Uncharged::Assets, |paths| Uncharged::Paths(list(paths))),
        rates: site_rates(config),
        rate_wait: config.rate_wait.0.into(),
        robot_share: robot_share(config),
        browser_check: config.browser_check.as_ref().map(|check| BrowserCheck {
            when: check.when,
            unchecked_paths: list(&check.unchecked_paths),
            pass_rate: check.pass_rate.limit,
            new_pass_rate: check.new_pass_rate.limit,
            unchecked_rate: check.unchecked_rate.limit,
        }),
        rules: rules.current,
        own_rules: rules.own,
        earlier_rules: rules.earlier,
    }
}

fn path_list(paths: &[PathPattern], config: &SiteConfig) -> PathList {
    PathList::new(paths.iter().map(|path| path.0.as_str()), config.case())
}

fn site_rates(config: &SiteConfig) -> Vec<SiteRate> {
    let mut rates: Vec<SiteRate> = Vec::new();
    for rate in config.rates.iter().map(|rate| site_rate(rate, config)) {
        // A rate that is written twice has one budget, which must be charged once.
        if rates.iter().all(|earlier| earlier.id != rate.id) {
            rates.push(rate);
        }
    }
    rates
}

fn site_rate(rate: &RateConfig, config: &SiteConfig) -> SiteRate {
    let classes = rate.classes.as_ref().unwrap_or(&config.wildcard).0.clone();
    let paths: Vec<&str> = rate.paths.iter().map(|path| path.0.as_str()).collect();
    let mut text = format!("{} per {}", rate.rate.text, <&str>::from(rate.per));
    if !paths.is_empty() {
        text += &format!(" for {}", paths.join(" "));
    }
    let class_names: Vec<&str> = classes.iter().map(|class| class.as_str()).collect();
    let digest = sha256(format!("{text} {}", class_names.join(",")).as_bytes());
    SiteRate {
        id: SiteRateId(u64::from_str_radix(&digest[..16], 16).expect("a digest is hex")),
        paths: (!paths.is_empty()).then(|| path_list(&rate.paths, config)),
        classes,
        limit: rate.rate.limit,
        per: rate.per,
        text: printable(text.as_bytes(), MAX_RATE_TEXT_BYTES).into_owned(),
    }
}

fn robot_share(config: &SiteConfig) -> Option<RobotShare> {
    let origin = &config.origin;
    let classes = &origin.robot_classes.as_ref().unwrap_or(&config.wildcard).0;
    Some(RobotShare {
        places: origin.robot_concurrency?.get() as usize,
        max_wait: origin.robot_wait.0,
        classes: classes.iter().copied().filter(|class| *class != Class::Browser).collect(),
        counts_named_clients: origin.robot_classes.is_none(),
    })
}
