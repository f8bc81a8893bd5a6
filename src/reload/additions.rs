//! One host's robots.txt with its site's additions, over time.

use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;

use super::error_pages::is_other_text;
use super::history::History;
use super::inputs::Inputs;
use super::lists::{ListKind, Lists};
use super::rules_cache::RulesVersion;
use super::rules_loader::RulesLoader;
use crate::client::Registry;
use crate::config::{AdditionSource, Location, SiteConfig, VerifyConfig};
use crate::diagnostic::{Code, Mistake};
use crate::policy::{Addition, AdditionReview, Rules, compose};
use crate::robots::{Case, Robots};
use crate::site::SiteRules;

const ADDED_RULES: ListKind<Bytes> =
    ListKind { parse: check_list, code: Code::NotRobotsTxt, max_bytes: 2 << 20, holds_keys: false };

/// The last good text of each item of `robots_add`. A preset, and a list that has never been read, have none.
pub type AddedLists = Vec<Option<Arc<Bytes>>>;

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

pub fn read_added_lists(
    config: &SiteConfig,
    lists: &mut Lists<Bytes>,
    timing: &VerifyConfig,
    inputs: &mut Inputs,
) -> AddedLists {
    let every = config.poll.unwrap_or(timing.refresh).0;
    let read = |source: &AdditionSource| match source {
        AdditionSource::List(location) => lists.get(location, &ADDED_RULES, every, inputs).map(|(text, _)| text),
        AdditionSource::Preset(_) => None,
    };
    config.robots_add.iter().map(read).collect()
}

/// An operator may empty a file. An empty answer from a URL is a fault of its server.
fn check_list(bytes: &[u8], location: &Location) -> Result<Bytes, Mistake> {
    let robots = Robots::parse(bytes, Case::Sensitive);
    if robots.is_html() {
        return Err(Mistake::new("this is an HTML page, not a robots.txt", "name the list's raw text"));
    }
    let has_groups = robots.groups().next().is_some();
    let may_be_empty = matches!(location, Location::File(_)) && robots.lines().len() == 0;
    if is_other_text(&robots) || !has_groups && !may_be_empty {
        let remedy = "an addition is written like a robots.txt, with `User-agent` and `Disallow` lines";
        return Err(Mistake::new("it has no group of rules", remedy));
    }
    Ok(Bytes::copy_from_slice(bytes))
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
