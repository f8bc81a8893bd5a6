//! The rules of one of a site's hosts: its robots.txt, with the site's additions.

use std::sync::Arc;

use ring::digest::SHA256;

use super::additions::{AddedLists, Composer};
use super::inputs::Inputs;
use super::rules_cache::Fingerprint;
use super::rules_loader::{Host, RulesLoader};
use crate::client::Registry;
use crate::config::{Problem, SiteConfig};
use crate::site::{HostHealth, MissingRules, RobotsBudgets, Site, SiteRules, policy_of};
use crate::stats::LineHits;
use crate::upstream::Origin;

/// What all hosts of a site share.
#[derive(Clone, Copy)]
pub struct Settings<'a> {
    pub config: &'a Arc<SiteConfig>,
    pub origin: Option<&'a Arc<Origin>>,
    pub added: &'a AddedLists,
    pub registry: &'a Registry,
    pub registry_changed: bool,
}

/// What a site's other hosts take from its first.
#[derive(Clone, Copy)]
pub struct FirstHost<'a> {
    pub site: &'a Arc<Site>,
    pub fingerprint: Option<Fingerprint>,
    pub settings: Settings<'a>,
}

pub struct HostRules {
    pub own: RulesLoader,
    pub composer: Composer,
    /// As of the last refresh.
    applied: Option<(Arc<SiteConfig>, Option<Arc<Origin>>)>,
}

/// A host other than its site's first. It has a `Site` of its own, which differs only in its rules.
pub struct OtherHost {
    pub rules: HostRules,
    pub site: Option<Arc<Site>>,
    /// The first host's, from which `site` was made.
    first: Option<Arc<Site>>,
}

impl HostRules {
    pub fn new(site: &Arc<str>, host: Host) -> Self {
        Self { own: RulesLoader::new(site, host), composer: Composer::default(), applied: None }
    }

    /// Says whether anything has changed.
    pub fn refresh(&mut self, settings: Settings, inputs: &mut Inputs) -> bool {
        let Settings { config, origin, added, registry, registry_changed } = settings;
        let (old, old_origin) = self.applied.replace((Arc::clone(config), origin.cloned())).unzip();
        let config_changed = old.as_ref().is_none_or(|old| !Arc::ptr_eq(old, config));
        let origin_changed = old_origin.flatten().as_ref().map(Arc::as_ptr) != origin.map(Arc::as_ptr);
        if registry_changed || old.as_ref().is_some_and(|old| old.case() != config.case()) {
            self.own.recompile(config, registry, inputs);
        }
        if config_changed || origin_changed {
            self.own.retarget(config, origin, registry, inputs);
        }
        if old.is_some_and(|old| old.withholds_robots() && !config.withholds_robots()) {
            self.own.count_as_new(config, registry, inputs);
        }
        self.own.refresh(config, registry, inputs)
            | self.composer.refresh(config, &self.own, added, config_changed || registry_changed, registry, inputs)
    }

    pub fn site_rules(&self) -> SiteRules {
        self.composer.site_rules(&self.own)
    }

    /// With additions, it is no fault that the host has no file of its own.
    pub fn problem(&self) -> Option<Problem> {
        let (config, _) = self.applied.as_ref()?;
        let only_has_additions =
            !config.robots_add.is_empty() && self.own.current().is_none() && self.own.has_no_file(config);
        self.own.problem().filter(|_| !only_has_additions)
    }

    pub fn missing_rules(&self) -> Option<MissingRules> {
        let (config, _) = self.applied.as_ref()?;
        self.own.missing_rules().filter(|missing| missing.had_rules || config.robots_add.is_empty())
    }
}

impl OtherHost {
    pub fn new(site: &Arc<str>, host: Host) -> Self {
        Self { rules: HostRules::new(site, host), site: None, first: None }
    }

    /// Says whether its rules have changed.
    pub fn refresh(&mut self, first_host: FirstHost, inputs: &mut Inputs) -> bool {
        let FirstHost { site: first, settings, .. } = first_host;
        let rules_changed = self.rules.refresh(settings, inputs);
        if !rules_changed && self.first.as_ref().is_some_and(|old| Arc::ptr_eq(old, first)) {
            return false;
        }
        let policy = policy_of(&first.config, settings.registry, self.rules.site_rules());
        let has_same_file = policy.rules.as_ref().map(Arc::as_ptr) == first.policy.rules.as_ref().map(Arc::as_ptr);
        let counted_so_far = if has_same_file { Some(first) } else { self.site.as_ref() };
        let line_hits = LineHits::carried_over(counted_so_far.map(|site| &site.line_hits), policy.rules.as_ref());
        let (source, robots_budgets) = (self.rules.own.source.clone(), self.robots_budgets(first_host.fingerprint));
        let site = Site { source, robots_budgets, line_hits, ..first.with_policy(policy) };
        (self.site, self.first) = (Some(Arc::new(site)), Some(Arc::clone(first)));
        rules_changed
    }

    /// Hosts under a wildcard share budgets by their rules, so that inventing a host gains nothing.
    fn robots_budgets(&self, of_first: Option<Fingerprint>) -> RobotsBudgets {
        let own = &self.rules.own;
        let id_of = |digest: &[u8]| digest.first_chunk().copied().map(u64::from_be_bytes);
        let by_name = own.host.name().and_then(|name| id_of(ring::digest::digest(&SHA256, name.as_bytes()).as_ref()));
        let by_rules = own.fingerprint().filter(|file| Some(*file) != of_first).and_then(|file| id_of(&file));
        RobotsBudgets { for_verified: by_name, for_others: if own.host.is_learned() { by_rules } else { by_name } }
    }

    pub fn health(&self, host: &Arc<str>) -> Option<HostHealth> {
        Some(HostHealth {
            host: Arc::clone(host),
            site: self.site.clone()?,
            is_named: matches!(self.rules.own.host, Host::Named(_)),
            problem: self.rules.problem(),
            missing_rules: self.rules.missing_rules(),
            rules_confirmed: self.rules.own.confirmed,
        })
    }
}
