//! The rules of one of a site's hosts: its robots.txt, with the site's additions.

use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use ring::digest::SHA256;

use super::inputs::Inputs;
use super::lists::AddedLists;
use super::rules_loader::{Host, RulesLoader};
use super::rules_versions::{Fingerprint, History, RulesVersion};
use crate::client::Registry;
use crate::config::{AdditionSource, Problem, SiteConfig};
use crate::diagnostic::{Code, Mistake};
use crate::policy::{Addition, AdditionReview, Rules, compose};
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
        let policy =
            policy_of(&first.config, first.policy.exempt_addresses.clone(), settings.registry, self.rules.site_rules());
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

/// One host's robots.txt with its site's additions, over time.
#[derive(Default)]
pub struct Composer {
    /// What `current` was made from.
    inputs: Option<(Arc<Rules>, AddedLists)>,
    current: Option<RulesVersion>,
    history: History,
    is_published: bool,
    pub changed: Option<Timestamp>,
    pub warnings: Vec<(Code, Mistake)>,
}

impl Composer {
    /// Says whether anything has changed. `settings_changed` is for the site's file and the registry.
    pub fn refresh(
        &mut self,
        config: &SiteConfig,
        own: &RulesLoader,
        lists: &AddedLists,
        settings_changed: bool,
        registry: &Registry,
        inputs: &mut Inputs,
    ) -> bool {
        if config.robots_add.is_empty() {
            return std::mem::take(self).current.is_some();
        }
        let (now, case) = (Timestamp::now(), config.case());
        let expired = self.history.expire(now);
        // Without the site's own lines, the served file would free crawlers from them.
        let is_published = !config.withholds_robots() && (own.current().is_some() || own.has_no_file(config));
        let empty = inputs.rules_cache.compile(Bytes::new(), case, registry);
        let own_rules = own.current().unwrap_or_else(|| Arc::clone(&empty.rules));
        let is_same = |(rules, earlier): &(Arc<Rules>, AddedLists)| Arc::ptr_eq(rules, &own_rules) && earlier == lists;
        if !settings_changed && is_published == self.is_published && self.inputs.as_ref().is_some_and(is_same) {
            return expired;
        }

        let composed = self.compose(config, &own_rules, lists, registry, inputs);
        if self.current.as_ref().is_none_or(|current| current.rules.bytes != composed.rules.bytes) {
            self.changed = Some(now);
        }
        if !self.is_published {
            // Until now, for all that is known, crawlers were given the site's own file.
            self.history = own.history().clone();
            self.current = Some(inputs.rules_cache.compile(own_rules.bytes.clone(), case, registry));
        }
        self.history.record(self.current.replace(composed.clone()), &composed, now);
        self.history.cap(|| empty);
        if settings_changed {
            self.history.recompile(|rules| {
                inputs.rules_cache.compile_with_sources(rules.bytes.clone(), rules.sources.clone(), case, registry)
            });
        }
        (self.inputs, self.is_published) = (Some((own_rules, lists.clone())), is_published);
        true
    }

    pub fn site_rules(&self, own: &RulesLoader) -> SiteRules {
        let Some((composed, (own_rules, _))) = self.current.as_ref().zip(self.inputs.as_ref()) else {
            return SiteRules { current: own.current(), earlier: own.earlier(), own: None, is_complete: true };
        };
        SiteRules {
            current: Some(Arc::clone(&composed.rules)),
            earlier: self.history.rules(),
            own: Some(Arc::clone(own_rules)),
            is_complete: self.is_published,
        }
    }

    fn compose(
        &mut self,
        config: &SiteConfig,
        own: &Rules,
        lists: &AddedLists,
        registry: &Registry,
        inputs: &mut Inputs,
    ) -> RulesVersion {
        let presets: Vec<_> = config.robots_add.iter().filter_map(AdditionSource::preset).collect();
        let additions = config.robots_add.iter().zip(lists).filter_map(|(source, text)| match source {
            AdditionSource::Preset(preset) => Some(Addition::preset(*preset, &presets, registry)),
            AdditionSource::List(location) => {
                Some(Addition { label: location.public_label(), text: text.as_deref()?.clone() })
            }
        });
        let (additions, except) = (&additions.collect::<Vec<_>>(), &config.robots_add_except);
        let composition = compose(own, additions, except, registry);
        self.warnings = composition.warnings();
        let (text, sources) = (composition.text.into(), composition.sources);
        let version = inputs.rules_cache.compile_with_sources(text, sources, config.case(), registry);
        let wildcard = &config.wildcard.0;
        self.warnings
            .extend(AdditionReview { own, composed: &version.rules, additions, except, wildcard, registry }.warnings());
        version
    }
}
