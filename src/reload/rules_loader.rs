//! One host's robots.txt over time: the last good copy, and those that crawlers may still hold.

use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;
use url::Url;

use super::content::{LastGood, is_html, is_other_text};
use super::inputs::{Inputs, Purpose};
use super::remote::{Poll, Remote};
use super::rules_versions::{Fingerprint, History, RulesVersion};
use crate::client::Registry;
use crate::config::{Location, Problem, SiteConfig, Upstream};
use crate::diagnostic::{Code, Mistake, Severity};
use crate::policy::Rules;
use crate::robots::MAX_ROBOTS_BYTES;
use crate::site::MissingRules;
use crate::state::SavedCopies;
use crate::text::counted;
use crate::upstream::Origin;

/// Which of a site's hosts the file is for.
pub enum Host {
    /// The first that `hosts` names. With `robots`, it stands for all of them.
    First,
    Named(Arc<str>),
    /// One under a wildcard. Its file is not polled, but fetched when a request asks for it.
    Learned(Arc<str>),
}

pub struct RulesLoader {
    site: Arc<str>,
    pub host: Host,
    pub source: String,
    /// The source that the copy in the state directory names. A restart enforces a copy from no other.
    saved_source: String,
    is_remote: bool,
    remote: Option<Remote>,
    current: LastGood<RulesVersion>,
    history: History,
    pub changed: Option<Timestamp>,
    /// When other directives last took the place of a good version.
    pub revised: Option<Timestamp>,
    pub confirmed: Option<Timestamp>,
}

impl Host {
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::First => None,
            Self::Named(name) | Self::Learned(name) => Some(name),
        }
    }

    pub fn is_learned(&self) -> bool {
        matches!(self, Self::Learned(_))
    }
}

impl RulesLoader {
    pub fn new(site: &Arc<str>, host: Host) -> Self {
        Self {
            site: Arc::clone(site),
            host,
            source: String::new(),
            saved_source: String::new(),
            is_remote: false,
            remote: None,
            current: LastGood::default(),
            history: History::default(),
            changed: None,
            revised: None,
            confirmed: None,
        }
    }

    pub fn fingerprint(&self) -> Option<Fingerprint> {
        self.current.value.as_ref().map(|version| version.fingerprint)
    }

    pub fn is_fetching(&self) -> bool {
        self.remote.is_some()
    }

    /// Whether there is a source, and it has never given good rules.
    pub fn is_unloaded(&self) -> bool {
        self.current.value.is_none() && (self.is_remote || self.current.problem.is_some())
    }

    pub fn is_unreachable(&self) -> bool {
        self.current.problem.as_ref().is_some_and(|problem| problem.code == Code::Unreachable)
    }

    pub fn current(&self) -> Option<Arc<Rules>> {
        self.current.value.as_ref().map(|version| Arc::clone(&version.rules))
    }

    pub fn history(&self) -> &History {
        &self.history
    }

    pub fn earlier(&self) -> Vec<(Timestamp, Arc<Rules>)> {
        self.history.rules()
    }

    pub fn problem(&self) -> Option<Problem> {
        // An origin's outage is no fault in the configuration while there is a copy to go on with.
        let outage = self.is_remote && self.current.value.is_some();
        self.current
            .problem
            .clone()
            .map(|problem| if outage { Problem { severity: Severity::Warning, ..problem } } else { problem })
    }

    /// Whether the site is known to have no robots.txt. Some origins answer every path with a page.
    pub fn has_no_file(&self, config: &SiteConfig) -> bool {
        let is_other_content = |problem: &Problem| matches!(problem.code, Code::Html | Code::NotRobotsTxt);
        config.robots.is_none()
            && (config.upstream.is_empty() || self.current.problem.as_ref().is_some_and(is_other_content))
    }

    pub fn missing_rules(&self) -> Option<MissingRules> {
        let is_missing = self.is_remote && self.current()?.bytes.is_empty();
        let had_rules = || self.earlier().iter().any(|(_, rules)| !rules.robots.refuses_nothing());
        is_missing.then(|| MissingRules { had_rules: had_rules() })
    }

    pub fn poll_now(&self) {
        self.remote.iter().for_each(Remote::poll_now);
    }

    /// Follows what a new configuration names. The old rules stand until that gives good ones.
    pub fn retarget(
        &mut self,
        config: &Arc<SiteConfig>,
        origin: Option<&Arc<Origin>>,
        registry: &Registry,
        inputs: &mut Inputs,
    ) {
        self.source = match (&config.robots, config.upstream.first(), self.host.name()) {
            (Some(location), ..) => location.to_string(),
            (None, Some(upstream), None) => format!("{upstream}/robots.txt"),
            (None, Some(upstream), Some(host)) => format!("{upstream}/robots.txt for {host}"),
            (None, None, _) => "robots_add".into(),
        };
        self.is_remote = self.url(config).is_some();
        if !self.host.is_learned() || self.is_fetching() {
            self.start_fetching(config, origin, inputs);
        }
        if self.current.value.is_none() {
            self.restore(config, registry, inputs);
        }
    }

    pub fn start_fetching(&mut self, config: &Arc<SiteConfig>, origin: Option<&Arc<Origin>>, inputs: &mut Inputs) {
        self.remote = self.url(config).map(|url| {
            inputs.poll(Poll {
                url,
                name: self.source.clone(),
                site: origin.map(|origin| (Arc::clone(config), Arc::clone(origin))),
                starts_at_origin: config.robots.is_none(),
                host_is_a_clients: self.host.is_learned(),
                absent_is_empty: true,
                holds_keys: false,
                limit: MAX_ROBOTS_BYTES,
                every: config.poll_interval(),
            })
        });
    }

    fn url(&self, config: &SiteConfig) -> Option<Url> {
        match &config.robots {
            Some(Location::File(_)) => None,
            Some(Location::Url(url)) => Some(url.clone()),
            None => own_url(config, self.host.name().or(config.first_concrete_host())),
        }
    }

    fn restore(&mut self, config: &SiteConfig, registry: &Registry, inputs: &mut Inputs) {
        let Some(saved) = self.saved_at(inputs).and_then(SavedCopies::read) else { return };
        let mut compile = |bytes| inputs.rules_cache.compile(bytes, config.case(), registry);
        let mut copies = saved.copies.into_iter();
        let Some((changed, current)) = copies.next().map(|(time, bytes)| (time, compile(bytes))) else { return };
        self.history = History::restore(copies, compile);
        if saved.source == self.source {
            self.current.value = Some(Arc::new(current));
            (self.changed, self.confirmed) = (Some(changed), Some(changed));
        } else {
            // Another source's rules are not enforced, but crawlers may still hold them.
            self.history.0.push((Timestamp::now(), current));
        }
        self.saved_source = saved.source;
    }

    /// For rules that crawlers could not read until now. An empty file stands for whatever they hold.
    pub fn count_as_new(&mut self, config: &SiteConfig, registry: &Registry, inputs: &mut Inputs) {
        self.history.0.push((Timestamp::now(), inputs.rules_cache.compile(Bytes::new(), config.case(), registry)));
        if self.current.value.is_some() {
            self.save(inputs);
        }
    }

    /// Compiles the same bytes again, for a new registry or a change in the treatment of case.
    pub fn recompile(&mut self, config: &SiteConfig, registry: &Registry, inputs: &mut Inputs) {
        let mut compile = |rules: &Rules| inputs.rules_cache.compile(rules.bytes.clone(), config.case(), registry);
        self.history.recompile(&mut compile);
        self.current.value = self.current().map(|rules| Arc::new(compile(&rules)));
    }

    /// Says whether anything has changed.
    pub fn refresh(&mut self, config: &SiteConfig, registry: &Registry, inputs: &mut Inputs) -> bool {
        let (before, now) = (self.current.value.clone(), Timestamp::now());
        let expired = self.history.expire(now);
        if !self.read(config, registry, inputs) {
            return expired;
        }
        let Some(current) = self.current.value.clone() else { return expired };
        if before.as_ref().is_some_and(|before| Arc::ptr_eq(&before.rules, &current.rules)) {
            if self.saved_source != self.source {
                self.save(inputs);
            }
            return expired;
        }

        self.changed = Some(now);
        let is_revision = before.as_ref().is_some_and(|before| !before.has_same_directives(&current));
        if is_revision {
            self.revised = Some(now);
        }
        let site = Arc::clone(&self.site);
        self.history.record(before.as_deref().cloned(), &current, now);
        if self.history.cap(|| inputs.rules_cache.compile(Bytes::new(), config.case(), registry)) {
            tracing::warn!(
                "site {site}: robots.txt has had more versions in a day than are kept; \
                 while that lasts nobody earns a ban, and spared search engines get no 403"
            );
        }
        // Every host that a client invents would get a line.
        if !self.host.is_learned() || is_revision {
            self.announce(&current.rules);
        }
        if let Some(missing) = self.missing_rules().filter(|missing| missing.had_rules) {
            tracing::warn!("site {site}: {}", missing.message(&self.source));
        }
        self.save(inputs);
        true
    }

    /// Says whether the source has given good rules anew.
    fn read(&mut self, config: &SiteConfig, registry: &Registry, inputs: &mut Inputs) -> bool {
        let content = match (&self.remote, &config.robots) {
            (Some(remote), _) => inputs.latest(remote),
            (None, Some(Location::File(path))) => inputs.files.read(path, MAX_ROBOTS_BYTES),
            (None, _) => None,
        };
        let Some(content) = content else { return false };
        if self.host.is_learned() {
            self.remote = None;
        }
        // Where a local file has no rules to wipe, a warning for each of its lines helps more.
        let has_groups = self.current().is_some_and(|rules| rules.robots.groups().next().is_some());
        let refuses_other_text = self.is_remote || has_groups && inputs.purpose != Purpose::Check;
        let was_read = self.current.refresh([Some(&content)], |[bytes]| {
            let version = inputs.rules_cache.compile(bytes, config.case(), registry);
            if is_html(&version.rules, content.labelled_html) {
                let mistake = Mistake::new(
                    "this is an HTML page, not a robots.txt",
                    "put the plain text of the rules in its place",
                );
                return Err(Problem::error(Code::Html, &self.source, mistake));
            }
            if refuses_other_text && is_other_text(&version.rules.robots) {
                let mistake = Mistake::new(
                    "this is not a robots.txt",
                    "put the rules in its place, or an empty file for no rules",
                );
                // Only a warning, since an origin without the file may answer every path so.
                return Err(Problem::warning(Code::NotRobotsTxt, &self.source, mistake));
            }
            Ok(version)
        });
        if self.current.problem.is_none() {
            self.confirmed = Some(content.seen);
        }
        was_read
    }

    fn saved_at(&self, inputs: &Inputs) -> Option<PathBuf> {
        let dir = inputs.state_dir.as_ref()?;
        Some(self.host.name().map_or_else(|| dir.robots_copies(&self.site), |host| dir.host_copies(host)))
    }

    pub fn delete_saved_copy(&self, inputs: &mut Inputs) {
        let path = self.saved_at(inputs).filter(|_| !self.saved_source.is_empty());
        inputs.to_save.extend(path.map(|path| SavedCopies { path, source: String::new(), copies: Vec::new() }));
    }

    fn save(&mut self, inputs: &mut Inputs) {
        let Some(path) = self.saved_at(inputs) else { return };
        let versions = self.changed.zip(self.current()).into_iter().chain(self.earlier());
        let copies = versions.map(|(time, rules)| (time, rules.bytes.clone())).collect();
        inputs.to_save.push(SavedCopies { path, source: self.source.clone(), copies });
        self.saved_source.clone_from(&self.source);
    }

    fn announce(&self, rules: &Rules) {
        let robots = &rules.robots;
        let size = format!(
            "{} for {}",
            counted(robots.rule_count() as u64, "rule"),
            counted(robots.groups().count() as u64, "name")
        );
        let findings = match robots.notices().len() {
            0 => String::new(),
            findings => format!("; `robotgate check` shows {}", counted(findings as u64, "warning")),
        };
        tracing::info!("site {}: {} is in force, {size}{findings}", self.site, self.source);
    }
}

/// The origin's own file, as a client of the site would name it.
fn own_url(config: &SiteConfig, host: Option<&str>) -> Option<Url> {
    let scheme = if config.tls.is_some() { "https" } else { "http" };
    match (host, config.upstream.first()?) {
        (Some(host), _) => format!("{scheme}://{host}/robots.txt").parse().ok(),
        (None, Upstream::Http(url)) => url.join("/robots.txt").ok(),
        (None, Upstream::Unix(_)) => "http://localhost/robots.txt".parse().ok(),
    }
}
