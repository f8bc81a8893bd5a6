//! One site that is being served, with the rules of one of its hosts, and how its settings become its policy.

use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;

use crate::browser_check::BrowserCheck;
use crate::client::{AddressSet, Class, NameIndex, Registry};
use crate::config::{AddressSource, RateConfig, SiteConfig};
use crate::crowd::Crowd;
use crate::policy::{Mode, Policy, RefusalPage, RequestExemptions, Rules, SiteRate, SiteRateId, Uncharged};
use crate::stats::{LineHits, SiteStats};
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
    pub crowd: Crowd,
    /// The files and URLs under `[deny]`. Addresses written in place are in the policy.
    pub deny_lists: Vec<Arc<AddressSet>>,
    pub refusal_page: Option<Arc<RefusalPage>>,
    pub browser_check: BrowserCheck,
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
            crowd: self.crowd.clone(),
            deny_lists: self.deny_lists.clone(),
            refusal_page: self.refusal_page.clone(),
            browser_check: self.browser_check.clone(),
            certificate: self.certificate.clone(),
            stats: Arc::clone(&self.stats),
            line_hits: Arc::clone(&self.line_hits),
        }
    }

    /// Under a crowd it serves its copy of the origin's file too: a 503 for robots.txt would stop all search engines.
    pub fn serves_robots_now(&self) -> bool {
        let has_the_origins = self.config.follows_each_host() && self.config.robots_add.is_empty() && !self.is_stand_in;
        self.policy.serves_robots || has_the_origins && self.policy.mode == Mode::Enforce && self.crowd.is_guarding()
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

/// Turns a site's settings into the policy that decides.
pub fn policy_of(config: &SiteConfig, exempt_addresses: AddressSet, registry: &Registry, rules: SiteRules) -> Policy {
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
        exempt_paths: config.path_list(&config.exempt.paths),
        exempt_addresses,
        denied_addresses: config.deny.addresses.iter().filter_map(AddressSource::network).collect(),
        exempt_agents: NameIndex::new(agents.clone(), registry),
        exempt_crawlers: NameIndex::new(agents.filter(|name| !is_a_tool(name)), registry),
        exempt_requests: RequestExemptions {
            methods: config.exempt.methods.iter().map(|method| method.0.clone()).collect(),
            headers: config.exempt.headers.iter().map(|header| header.0.clone()).collect(),
            cookies: config.exempt.cookies.clone(),
        },
        uncharged: config
            .uncharged
            .as_deref()
            .map_or(Uncharged::Assets, |paths| Uncharged::Paths(config.path_list(paths))),
        rates: site_rates(config),
        rate_wait: config.rate_wait.0.into(),
        rules: rules.current,
        own_rules: rules.own,
        earlier_rules: rules.earlier,
    }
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
        paths: (!paths.is_empty()).then(|| config.path_list(&rate.paths)),
        classes,
        limit: rate.rate.limit,
        per: rate.per,
        text: printable(text.as_bytes(), MAX_RATE_TEXT_BYTES).into_owned(),
    }
}
