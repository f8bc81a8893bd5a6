//! Keeps one site up to date. Nothing that goes wrong here touches another site.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use jiff::Timestamp;
use rustls::pki_types::CertificateDer;

use super::content::LastGood;
use super::host_rules::{FirstHost, HostRules, OtherHost, Settings};
use super::inputs::{Inputs, Purpose};
use super::lists::{AddedLists, SiteLists};
use super::rules_loader::Host;
use super::site_files::{CertificateLoader, PageLoader};
use crate::browser_check::BrowserCheck;
use crate::client::Registry;
use crate::config::{
    Document, HostPattern, Location, MAX_CONFIG_BYTES, Problem, SiteConfig, SiteDefaults, salvage_hosts,
};
use crate::crowd::Crowd;
use crate::site::{Routes, Site, SiteHealth, Unloaded, policy_of};
use crate::stats::{LineHits, SiteStats, StatsLimits};
use crate::tls::parse_chain;
use crate::upstream::Origin;

pub struct SiteLoader {
    name: Arc<str>,
    /// Absent for the site that flags describe.
    pub path: Option<PathBuf>,
    /// What the file says, which a clash of hosts can keep from coming into force.
    pub proposed: LastGood<SiteConfig>,
    /// What could be read of the hosts while the file is broken.
    salvaged_hosts: Vec<HostPattern>,
    pub accepted: Option<Arc<SiteConfig>>,
    pub clash: Option<Problem>,
    authority: LastGood<Vec<CertificateDer<'static>>>,
    certificate: CertificateLoader,
    pages: PageLoader,
    added: AddedLists,
    rules: HostRules,
    /// The hosts that `hosts` names after the first, if each has its own robots.txt.
    named_hosts: BTreeMap<Arc<str>, OtherHost>,
    policy_changed: Option<Timestamp>,
    /// With the rules of the first host.
    pub site: Option<Arc<Site>>,
}

impl SiteLoader {
    pub fn new(name: &str, path: Option<PathBuf>) -> Self {
        let name = name.into();
        Self {
            path,
            proposed: LastGood::default(),
            salvaged_hosts: Vec::new(),
            accepted: None,
            clash: None,
            authority: LastGood::default(),
            certificate: CertificateLoader::default(),
            pages: PageLoader::default(),
            added: AddedLists::default(),
            rules: HostRules::new(&name, Host::First),
            named_hosts: BTreeMap::new(),
            policy_changed: None,
            site: None,
            name,
        }
    }

    pub fn read_config(&mut self, defaults: &SiteDefaults, inputs: &mut Inputs) {
        let Some(path) = &self.path else { return };
        let content = inputs.files.read(path, MAX_CONFIG_BYTES);
        self.proposed.refresh([content.as_ref()], |[bytes]| {
            let parsed = Document::new(path, &bytes).and_then(|document| defaults.parse_site(&document));
            self.salvaged_hosts = if parsed.is_ok() { Vec::new() } else { salvage_hosts(&bytes) };
            parsed
        });
    }

    /// The hosts that the file names, whether or not it is in force.
    pub fn claimed_hosts(&self) -> impl Iterator<Item = &HostPattern> {
        self.proposed.value.iter().flat_map(|config| &config.hosts).chain(&self.salvaged_hosts)
    }

    /// Brings the accepted configuration into force, and says whether anything has changed.
    pub fn refresh(
        &mut self,
        config: Arc<SiteConfig>,
        lists: SiteLists,
        registry: &Registry,
        registry_changed: bool,
        inputs: &mut Inputs,
    ) -> bool {
        self.refresh_first_host(config, lists, registry, registry_changed, inputs)
            | self.refresh_named_hosts(registry, registry_changed, inputs)
    }

    fn refresh_first_host(
        &mut self,
        config: Arc<SiteConfig>,
        SiteLists { denied: deny_lists, exempt, added }: SiteLists,
        registry: &Registry,
        registry_changed: bool,
        inputs: &mut Inputs,
    ) -> bool {
        let old = self.site.clone();
        let config_changed = old.as_ref().is_none_or(|old| !Arc::ptr_eq(&old.config, &config));
        let authority_changed = self.read_authority(&config, inputs);
        let certificate_changed = self.certificate.refresh(&self.name, &config, inputs);

        let same_origin = |old: &&Arc<Site>| {
            let same = || {
                (&old.config.upstream, &old.config.origin, &old.config.hosts)
                    == (&config.upstream, &config.origin, &config.hosts)
            };
            !authority_changed && (!config_changed || same())
        };
        // While the file of `origin.ca` cannot be read, no authority is trusted in its place.
        let nobody = Vec::new();
        let authority = config.origin.ca.as_ref().map(|_| self.authority.value.as_deref().unwrap_or(&nobody));
        let origin = match old.as_ref().filter(same_origin) {
            Some(old) => old.origin.clone(),
            None => Origin::start(&self.name, &config, authority, &inputs.runtime, inputs.purpose == Purpose::Serve),
        };
        self.added = added;
        let settings =
            Settings { config: &config, origin: origin.as_ref(), added: &self.added, registry, registry_changed };
        let rules_changed = self.rules.refresh(settings, inputs);
        let page_changed = self.pages.refresh(&config.pages, config_changed, &mut inputs.files);
        let lists_changed = old.as_ref().is_some_and(|old| {
            !old.deny_lists.iter().map(Arc::as_ptr).eq(deny_lists.iter().map(Arc::as_ptr))
                || old.policy.exempt_addresses != exempt
        });
        let files_changed = authority_changed || certificate_changed || rules_changed || page_changed || lists_changed;
        if !(config_changed || registry_changed || files_changed) {
            return false;
        }
        if config_changed || registry_changed || rules_changed || lists_changed {
            self.policy_changed = Some(Timestamp::now());
        }
        if config_changed {
            let hosts: Vec<String> = config.hosts.iter().map(ToString::to_string).collect();
            let mode = if config.mode == crate::policy::Mode::Enforce {
                "enforcing"
            } else {
                "observing, so nothing is refused,"
            };
            tracing::info!("site {}: {mode} for {}", self.name, hosts.join(", "));
            if let Some(warning) = config.published_draft()
                && inputs.purpose == Purpose::Serve
            {
                tracing::warn!("site {}: {warning}", self.name);
            }
        }

        let policy = policy_of(&config, exempt, registry, self.rules.site_rules());
        let limits = if inputs.purpose == Purpose::Serve { StatsLimits::LIVE } else { StatsLimits::REPLAY };
        self.site = Some(Arc::new(Site {
            crowd: Crowd::new(&config, old.as_ref().map(|old| &old.crowd)),
            deny_lists,
            refusal_page: self.pages.refusal.value.clone(),
            browser_check: BrowserCheck::new(
                &config,
                self.pages.check.value.clone(),
                old.as_ref().map(|old| &old.browser_check),
            ),
            name: Arc::clone(&self.name),
            line_hits: LineHits::carried_over(old.as_ref().map(|old| &old.line_hits), policy.rules.as_ref()),
            stats: old.map_or_else(|| Arc::new(SiteStats::new(&self.name, limits)), |old| Arc::clone(&old.stats)),
            source: self.rules.own.source.clone(),
            is_stand_in: false,
            robots_budgets: Default::default(),
            certificate: self.certificate.current(),
            config,
            policy,
            origin,
        }));
        true
    }

    fn refresh_named_hosts(&mut self, registry: &Registry, registry_changed: bool, inputs: &mut Inputs) -> bool {
        let mut earlier = std::mem::take(&mut self.named_hosts);
        let Some(first) = self.first_host(registry, registry_changed) else { return false };
        let config = &first.site.config;
        let names = config.hosts.iter().filter_map(HostPattern::exact);
        let (mut hosts, mut changed) = (BTreeMap::new(), false);
        for name in names.filter(|name| config.follows_each_host() && Some(*name) != config.first_concrete_host()) {
            if hosts.contains_key(name) {
                continue;
            }
            let new = || (name.into(), OtherHost::new(&self.name, Host::Named(name.into())));
            let (name, mut host) = earlier.remove_entry(name).unwrap_or_else(new);
            changed |= host.refresh(first, inputs);
            hosts.insert(name, host);
        }
        self.named_hosts = hosts;
        changed
    }

    pub fn first_host<'a>(&'a self, registry: &'a Registry, registry_changed: bool) -> Option<FirstHost<'a>> {
        let site = self.site.as_ref()?;
        let (config, origin) = (&site.config, site.origin.as_ref());
        let settings = Settings { config, origin, added: &self.added, registry, registry_changed };
        Some(FirstHost { site, fingerprint: self.rules.own.fingerprint(), settings })
    }

    pub fn add_routes(&self, routes: &mut Routes) {
        for (name, host) in &self.named_hosts {
            host.site.iter().for_each(|site| routes.add_named(name, site));
        }
        self.site.iter().for_each(|site| routes.add(site));
    }

    /// A change waits for an `origin.ca` that is still being written, or people would get 502 meanwhile.
    pub fn config_to_use(&self, inputs: &mut Inputs) -> Option<Arc<SiteConfig>> {
        let accepted = self.accepted.as_ref()?;
        let is_settling = |path: &Path| inputs.files.read(path, MAX_CONFIG_BYTES).is_none();
        let must_wait = accepted.origin.ca.as_deref().is_some_and(is_settling);
        let in_force = self.site.as_ref().map(|site| &site.config);
        Some(Arc::clone(in_force.filter(|_| must_wait).unwrap_or(accepted)))
    }

    /// Says whether the origin's CA has changed.
    fn read_authority(&mut self, config: &SiteConfig, inputs: &mut Inputs) -> bool {
        let Some(path) = &config.origin.ca else { return std::mem::take(&mut self.authority).value.is_some() };
        self.authority.refresh([inputs.files.read(path, MAX_CONFIG_BYTES).as_ref()], |[pem]| parse_chain(path, &pem))
    }

    pub fn poll_now(&self) {
        self.rules.own.poll_now();
        self.named_hosts.values().for_each(|host| host.rules.own.poll_now());
    }

    pub fn unloaded(&self) -> impl Iterator<Item = Unloaded> {
        let files = [
            ("origin.ca", self.authority.unloaded()),
            ("pages.refusal", self.pages.refusal.unloaded()),
            ("pages.check", self.pages.check.unloaded()),
        ];
        let files = files.into_iter().filter_map(|(key, problem)| {
            let problem = Some(problem?.clone());
            Some(Unloaded { name: format!("{key} of site {}", self.name), is_file: true, problem })
        });
        let robots = self.site.as_ref().and_then(|site| site.config.robots.as_ref());
        let is_file = matches!(robots, Some(Location::File(_)));
        let hosts = self.named_hosts.iter().map(|(name, host)| (&**name, &host.rules));
        let lacking = std::iter::once(("", &self.rules)).chain(hosts).filter(|(_, rules)| rules.own.is_unloaded());
        files.chain(lacking.map(move |(host, rules)| Unloaded {
            name: format!("{host}/robots.txt of site {}", self.name).trim_start_matches('/').into(),
            is_file,
            problem: rules.own.problem(),
        }))
    }

    pub fn health(&self) -> SiteHealth {
        let of_config = [
            &self.proposed.problem,
            &self.clash,
            &self.authority.problem,
            &self.certificate.problem(),
            &self.pages.refusal.problem,
            &self.pages.check.problem,
        ];
        let file = self.path.as_deref().unwrap_or(Path::new("--robots-add")).display();
        let HostRules { own, composer, .. } = &self.rules;
        SiteHealth {
            name: Arc::clone(&self.name),
            path: self.path.clone(),
            site: self.site.clone(),
            config_problems: of_config.into_iter().flatten().cloned().collect(),
            rules_problem: self.rules.problem(),
            missing_rules: self.rules.missing_rules(),
            rules_changed: composer.changed.or(own.changed),
            policy_changed: self
                .named_hosts
                .values()
                .filter_map(|host| host.rules.own.revised)
                .chain(self.policy_changed)
                .max(),
            warnings: composer
                .warnings
                .iter()
                .map(|(code, mistake)| Problem::warning(*code, &file, mistake.clone()))
                .collect(),
            rules_confirmed: own.confirmed,
            other_hosts: self.named_hosts.iter().filter_map(|(name, host)| host.health(name)).collect(),
        }
    }
}
