//! The gate without a server, for the commands that only ask.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use arc_swap::Guard;
use tokio::runtime::Runtime;

use super::args::{RulesArgs, Scope};
use crate::config::{Classes, Config, HostPattern, LogLevel, SiteConfig};
use crate::diagnostic::Severity;
use crate::gate::Gate;
use crate::logging::start_logging;
use crate::reload::{Loader, Purpose, Setup};
use crate::runtime::background_runtime;
use crate::site::{Site, Snapshot};

/// Longer than one download may take.
const PATIENCE: Duration = Duration::from_secs(15);

pub struct Offline {
    pub gate: Gate,
    pub snapshot: Arc<Snapshot>,
    /// A host of the site that gets the requests that name none.
    usual_host: Option<String>,
    loader: RefCell<Loader>,
    pub runtime: Runtime,
}

impl RulesArgs {
    pub fn setup(&self, wildcard: Option<&Classes>) -> Setup {
        let site = || SiteConfig {
            hosts: vec![HostPattern::Any],
            robots: self.robots.clone(),
            wildcard: wildcard.cloned().unwrap_or_default(),
            ..SiteConfig::default()
        };
        self.config.clone().map_or_else(|| Setup::Flags(Box::new((Config::default(), site()))), Setup::File)
    }
}

impl Offline {
    /// Fails only if the main file does.
    pub fn load(setup: Setup, purpose: Purpose) -> Result<Self> {
        start_logging(LogLevel::Warn, false);
        let runtime = background_runtime()?;
        let mut loader = Loader::new(setup, purpose, runtime.handle().clone())?;
        let gate = Gate::new(loader.load_first(PATIENCE), None);
        let snapshot = gate.current.load_full();
        let only_site = snapshot.loaded().next().filter(|_| snapshot.sites.len() == 1);
        Ok(Self {
            usual_host: only_site.or(snapshot.route("")).and_then(|site| host_of(site)),
            gate,
            snapshot,
            loader: RefCell::new(loader),
            runtime,
        })
    }

    /// As [`Self::load`], for a command whose answers would mislead without the rules.
    pub fn ready(setup: Setup, purpose: Purpose) -> Result<Self> {
        let offline = Self::load(setup, purpose)?;
        let has_rules = offline.snapshot.sites.iter().any(|health| {
            let lacks_its_own_file = health.rules_problem.is_some() && health.rules_confirmed.is_none();
            health.site.as_ref().is_some_and(|site| site.policy.rules.is_some()) && !lacks_its_own_file
        });
        for problem in offline.snapshot.all_problems() {
            if !has_rules && problem.severity == Severity::Error {
                return Err(problem.clone().into());
            }
            tracing::warn!("{problem}");
        }
        Ok(offline)
    }

    pub fn of(scope: &Scope, purpose: Purpose) -> Result<Self> {
        Self::ready(scope.rules.setup(scope.wildcard.as_ref()), purpose)?.for_site(scope.site.as_deref())
    }

    /// Chooses the site of the requests that name no host.
    pub fn for_site(mut self, name: Option<&str>) -> Result<Self> {
        if let Some(name) = name {
            let unknown = || format!("there is no site {name}; the sites are: {}", self.site_names());
            self.usual_host = host_of(self.snapshot.site(name).with_context(unknown)?);
        }
        Ok(self)
    }

    /// The host that a request is routed by. One that names none goes to the usual site.
    pub fn host<'a>(&'a self, named: &'a str) -> Result<&'a str> {
        if !named.is_empty() {
            return Ok(named);
        }
        self.usual_host.as_deref().with_context(|| {
            format!("no host is named, so the site is not known; choose one with --site from: {}", self.site_names())
        })
    }

    /// The snapshot to decide by. For a host under a wildcard, its own robots.txt is fetched first.
    pub fn snapshot_for(&self, host: &str) -> Guard<Arc<Snapshot>> {
        let snapshot = self.gate.current.load();
        if !snapshot.lacks_rules(host) || !snapshot.ask_for_rules(host) {
            return snapshot;
        }
        self.gate.current.store(Arc::new(self.loader.borrow_mut().load_first(PATIENCE)));
        self.gate.current.load()
    }

    fn site_names(&self) -> String {
        self.snapshot.loaded().map(|site| &*site.name).collect::<Vec<_>>().join(", ")
    }
}

/// A pattern such as `*.example.org` matches its own text, so any of them leads to the site.
fn host_of(site: &Site) -> Option<String> {
    site.config.hosts.first().map(ToString::to_string)
}
