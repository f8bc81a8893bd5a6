//! One pass over every source, redoing only what has changed.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::{Duration, Instant};

use tokio::runtime::Handle;

use super::content::LastGood;
use super::files::Files;
use super::inputs::{Inputs, Purpose};
use super::learned_hosts::{LearnedHosts, LoadedSites};
use super::lists::SharedLists;
use super::rules_versions::RulesCache;
use super::site_loader::SiteLoader;
use crate::client::{Networks, Registry};
use crate::config::{Config, Document, HostPattern, MAX_CONFIG_BYTES, Problem, SiteConfig};
use crate::diagnostic::{Code, Mistake};
use crate::runtime::now;
use crate::site::{HostRequests, Routes, Snapshot, Unloaded};
use crate::state::StateDir;
use crate::verify::{Dns, Verifiers, VerifyMethod};

/// The name of the one site that flags describe.
const FLAG_SITE: &str = "default";

const MAX_NETWORKS_BYTES: u64 = 128 << 20;

pub enum Setup {
    File(PathBuf),
    Flags(Box<(Config, SiteConfig)>),
}

pub struct Loader {
    path: Option<PathBuf>,
    written: LastGood<Config>,
    /// What the file says, but for the settings that are fixed at the start.
    config: Arc<Config>,
    needs_restart: Vec<&'static str>,
    own_registry: LastGood<Registry>,
    built_in: Option<Arc<Registry>>,
    registry: Option<Arc<Registry>>,
    networks: LastGood<Networks>,
    dns: Option<Arc<Dns>>,
    lists: SharedLists,
    sites: BTreeMap<String, SiteLoader>,
    learned_hosts: LearnedHosts,
    pub(super) inputs: Inputs,
    /// Something may have changed.
    pub(super) hints: Receiver<()>,
    /// Whether the last pass changed what is in force.
    pub(super) changed: bool,
}

impl Loader {
    /// Fails only if the main file does. `runtime` must keep running on another thread.
    pub fn new(setup: Setup, purpose: Purpose, runtime: Handle) -> Result<Self, Problem> {
        let (hint, hints) = sync_channel(1);
        let mut files = Files::default();
        let mut written = LastGood::default();
        let mut sites = BTreeMap::new();
        let (path, config) = match setup {
            Setup::File(path) => {
                read_main_file(&path, &mut files, &mut written);
                written.problem.clone().map_or(Ok(()), Err)?;
                (Some(path), written.value.clone().unwrap_or_default())
            }
            Setup::Flags(flags) => {
                let mut site = SiteLoader::new(FLAG_SITE, None);
                site.proposed.value = Some(Arc::new(flags.1));
                sites.insert(FLAG_SITE.into(), site);
                (None, Arc::new(flags.0))
            }
        };
        let inputs = Inputs {
            files,
            rules_cache: RulesCache::default(),
            purpose,
            runtime,
            hint,
            to_save: Vec::new(),
            state_dir: StateDir::of(&config),
            acme_dir: None,
            awaiting: false,
        };
        Ok(Self {
            path,
            written,
            config,
            needs_restart: Vec::new(),
            own_registry: LastGood::default(),
            built_in: None,
            registry: None,
            networks: LastGood::default(),
            dns: None,
            lists: SharedLists::default(),
            sites,
            learned_hosts: LearnedHosts::new(HostRequests::new(inputs.waker())),
            inputs,
            hints,
            changed: false,
        })
    }

    pub fn config(&self) -> &Arc<Config> {
        &self.config
    }

    /// The first load, which waits up to `patience` for URLs to answer.
    pub fn load_first(&mut self, patience: Duration) -> Snapshot {
        let deadline = Instant::now() + patience;
        loop {
            let snapshot = self.load();
            if !self.inputs.awaiting
                || Instant::now() >= deadline
                || self.hints.recv_timeout(deadline - Instant::now()).is_err()
            {
                return snapshot;
            }
        }
    }

    pub(super) fn load(&mut self) -> Snapshot {
        (self.changed, self.inputs.awaiting) = (false, false);
        let mut problems = Vec::new();
        self.refresh_config(&mut problems);
        self.inputs.acme_dir = self.inputs.state_dir.as_ref().map(|dir| dir.acme(&self.config.acme));
        let (registry, registry_changed) = self.refresh_registry(&mut problems);
        if registry_changed {
            self.inputs.rules_cache = RulesCache::default();
        }
        self.refresh_networks(&mut problems);
        self.find_sites(&mut problems);
        self.settle_hosts();
        let mut routes = Routes::default();
        for site in self.sites.values_mut() {
            if let Some(config) = site.config_to_use(&mut self.inputs) {
                let lists = self.lists.of_site(&config, &self.config.verify, &mut self.inputs);
                self.changed |= site.refresh(config, lists, &registry, registry_changed, &mut self.inputs);
            }
            site.add_routes(&mut routes);
        }
        self.sites.values().flat_map(SiteLoader::claimed_hosts).for_each(|host| routes.reserve(host));
        let loaded = LoadedSites { loaders: &self.sites, registry: &registry, registry_changed };
        self.learned_hosts.refresh(loaded, &mut routes, now().monotonic, &mut self.inputs);
        self.inputs.rules_cache.forget_unused();
        let (trusted, proxy_lists_loaded) = self.lists.trusted_proxies(&self.config, &mut self.inputs);
        let verifiers = self.verifiers(&registry, &mut problems);
        let lists = self.lists.end_pass(&mut problems);
        let mut sites: Vec<_> = self.sites.values().map(SiteLoader::health).collect();
        self.learned_hosts.add_health(&mut sites);
        Snapshot {
            config: Arc::clone(&self.config),
            registry,
            networks: self.networks.value.clone(),
            trusted,
            proxy_lists_loaded,
            verifiers,
            sites,
            lists,
            problems,
            routes,
            host_requests: Arc::clone(&self.learned_hosts.requests),
            unloaded: self.unloaded(),
        }
    }

    fn unloaded(&self) -> Vec<Unloaded> {
        let registry = self.own_registry.unloaded().map(|problem| Unloaded {
            name: "the registry of `clients`".into(),
            is_file: true,
            problem: Some(problem.clone()),
        });
        let of_sites = self.sites.values().flat_map(SiteLoader::unloaded);
        registry.into_iter().chain(self.lists.unloaded()).chain(of_sites).collect()
    }

    /// Makes the next passes read and fetch everything again.
    pub(super) fn force_reload(&mut self) {
        self.inputs.files.force_reload();
        self.lists.poll_now();
        self.sites.values().for_each(SiteLoader::poll_now);
        self.learned_hosts.poll_now(now().monotonic);
    }

    fn refresh_config(&mut self, problems: &mut Vec<Problem>) {
        let Some(path) = &self.path else { return };
        if read_main_file(path, &mut self.inputs.files, &mut self.written) {
            let mut config = Config::clone(&self.config);
            self.needs_restart = config.adopt(self.written.value.as_deref().cloned().unwrap_or_default());
            if config.verify != self.config.verify {
                self.dns = None;
                self.lists.poll_now();
            }
            if config.defaults != self.config.defaults {
                self.sites.values_mut().for_each(|site| site.proposed.invalidate());
            }
            tracing::info!("{} was read again", path.display());
            (self.config, self.changed) = (Arc::new(config), true);
        }
        problems.extend(self.written.problem.clone());
        if !self.needs_restart.is_empty() {
            let settings = self.needs_restart.join(" and ");
            let mistake = Mistake::new(
                format!("a change to {settings} needs a restart"),
                "until then, or until SIGUSR2, the old value holds",
            );
            problems.push(Problem::warning(Code::NeedsRestart, path.display(), mistake));
        }
    }

    fn refresh_registry(&mut self, problems: &mut Vec<Problem>) -> (Arc<Registry>, bool) {
        if let Some(path) = &self.config.clients {
            let content = self.inputs.files.read(path, MAX_CONFIG_BYTES);
            if self.own_registry.refresh([content.as_ref()], |[bytes]| Document::new(path, &bytes)?.registry()) {
                tracing::info!("the clients of {} are in force", path.display());
            }
            problems.extend(self.own_registry.problem.clone());
        } else {
            self.own_registry = LastGood::default();
        }
        let built_in = || Arc::clone(self.built_in.get_or_insert_with(|| Arc::new(Registry::built_in())));
        let registry = self.own_registry.value.clone().unwrap_or_else(built_in);
        let changed = self.registry.replace(Arc::clone(&registry)).is_some_and(|old| !Arc::ptr_eq(&old, &registry));
        (registry, changed)
    }

    fn refresh_networks(&mut self, problems: &mut Vec<Problem>) {
        let Some(path) = &self.config.networks_file else { return self.networks = LastGood::default() };
        let content = self.inputs.files.read(path, MAX_NETWORKS_BYTES);
        let problem = |mistake| Problem::error(Code::Unreadable, path.display(), mistake);
        if self.networks.refresh([content.as_ref()], |[bytes]| Networks::parse(bytes).map_err(problem)) {
            tracing::info!("the networks of {} are in force", path.display());
            self.changed = true;
        }
        problems.extend(self.networks.problem.clone());
    }

    fn find_sites(&mut self, problems: &mut Vec<Problem>) {
        if self.path.is_none() {
            return;
        }
        let folder = &self.config.sites;
        // Without the folder, as in the middle of a deployment, every site stays as it is.
        let paths = match self.inputs.files.list(folder) {
            Ok(paths) => paths,
            Err(problem) => return problems.push(problem),
        };
        for path in paths {
            let name =
                crate::text::printable(path.file_stem().unwrap_or_default().as_encoded_bytes(), 255).into_owned();
            self.sites.entry(name).or_insert_with_key(|name| SiteLoader::new(name, None)).path = Some(path);
        }
        self.sites.retain(|name, site| {
            site.read_config(&self.config.defaults, &mut self.inputs);
            // A link that leads nowhere is a broken site, not a removed one.
            let removed = site.path.as_ref().is_some_and(|path| {
                path.parent() != Some(folder) || self.inputs.files.is_gone(path) && !path.is_symlink()
            });
            if removed {
                tracing::info!("site {name}: removed");
                self.changed = true;
            }
            !removed
        });
        if self.sites.is_empty() {
            problems.push(Problem::warning(
                Code::NoSites,
                folder.display(),
                Mistake::new("there is no site here", "add a file whose name ends in .toml"),
            ));
        }
    }

    /// Accepts each changed configuration whose hosts are free. A site that is up keeps its own.
    fn settle_hosts(&mut self) {
        let mut owners: HashMap<HostPattern, String> = HashMap::new();
        for (name, site) in &self.sites {
            let kept =
                |host: &&HostPattern| site.proposed.value.as_ref().is_none_or(|proposed| proposed.hosts.contains(host));
            owners.extend(
                site.accepted
                    .iter()
                    .flat_map(|accepted| &accepted.hosts)
                    .filter(kept)
                    .map(|host| (host.clone(), name.clone())),
            );
        }
        for (name, site) in &mut self.sites {
            let Some(proposed) = site.proposed.value.clone() else { continue };
            let taken =
                proposed.hosts.iter().find_map(|host| Some((host, owners.get(host).filter(|owner| *owner != name)?)));
            site.clash = taken.map(|(host, owner)| {
                let mistake = Mistake::new(
                    format!("the host {host} already belongs to site {owner}"),
                    "name each host in one file only",
                );
                Problem::error(Code::Config, site.path.as_deref().unwrap_or(Path::new(name)).display(), mistake)
            });
            if site.clash.is_none() {
                owners.extend(proposed.hosts.iter().map(|host| (host.clone(), name.clone())));
                site.accepted = Some(proposed);
            }
        }
    }

    fn verifiers(&mut self, registry: &Registry, problems: &mut Vec<Problem>) -> Verifiers {
        let verify = &self.config.verify;
        let agents = self.lists.signature_agents(registry, verify, &mut self.inputs);
        if self.inputs.purpose == Purpose::Check {
            return Verifiers::default();
        }
        let use_dns = verify.dns && self.inputs.purpose != Purpose::Replay;
        if use_dns && self.dns.is_none() {
            let dns = Dns::new(verify.resolver.map(|resolver| resolver.0), self.inputs.runtime.clone());
            let problem = |error| {
                Problem::error(
                    Code::Resolver,
                    "/etc/resolv.conf",
                    Mistake::new(format!("{error}"), "set `resolver` under [verify]"),
                )
            };
            self.dns = dns.map_err(|error| problems.push(problem(error))).ok().map(Arc::new);
        }
        let methods = registry.verifiers().iter().map(|verifier| {
            let locations = verifier.ranges.iter().filter(|_| verify.ranges).filter_map(|list| list.parse().ok());
            let lists = locations.map(|location| self.lists.crawler_addresses(&location, verify, &mut self.inputs));
            VerifyMethod::new(verifier, lists.collect(), use_dns)
        });
        Verifiers::new(methods.collect(), self.dns.clone(), agents)
    }
}

fn read_main_file(path: &Path, files: &mut Files, written: &mut LastGood<Config>) -> bool {
    let content = files.read(path, MAX_CONFIG_BYTES);
    written.refresh([content.as_ref()], |[bytes]| Config::parse(&Document::new(path, &bytes)?))
}
