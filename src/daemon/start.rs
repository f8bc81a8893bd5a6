//! From the configuration to a service that accepts connections.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Resource, getrlimit};
use sd_notify::NotifyState;
use tokio::sync::{Semaphore, watch};

use super::control::ControlSocket;
use super::housekeeping;
use super::lifecycle::{Server, Service, Signals};
use super::listeners::{Listeners, Wanted, bind};
use super::saving::SavedState;
use super::systemd::notify;
use super::upgrade::Predecessor;
use crate::config::{AdditionSource, Config, Location};
use crate::crowd::WaitingRoom;
use crate::gate::Gate;
use crate::handlers::App;
use crate::history::History;
use crate::logging::{DecisionLog, start_logging};
use crate::net::{Acceptor, Sockets, Worker};
use crate::reload::{Loader, Purpose, Reloader, Setup, max_downloads};
use crate::runtime::{background_runtime, now};
use crate::site::Snapshot;
use crate::state::StateDir;
use crate::store::RedisStore;

/// How long the start waits for origins and the store, so that the first request meets the rules.
const START_PATIENCE: Duration = Duration::from_secs(1);

/// Longer than one download may take. The old process serves meanwhile.
const UPGRADE_PATIENCE: Duration = Duration::from_secs(15);

/// For files, listeners, the admin address and the store.
const SPARE_DESCRIPTORS: usize = 128;

/// Idle connections to origins that one worker keeps, where descriptors are plenty.
const MAX_IDLE_PER_WORKER: usize = 1024;

impl Server {
    /// Returns once every listener accepts.
    pub fn start(setup: Setup) -> Result<Self> {
        let (mut predecessor, handed_over) = Predecessor::find()?.unzip();
        let mut sockets = Sockets::inherit(handed_over.unwrap_or_default());
        let background = background_runtime()?;
        let entered = background.enter();
        // First, since until then SIGHUP would kill the process.
        let signals = Signals::catch()?;
        let from_flags = matches!(setup, Setup::Flags(_));
        let mut loader = Loader::new(setup, Purpose::Serve, background.handle().clone())?;
        let config = Arc::clone(loader.config());
        start_logging(config.log.level, true);
        let wanted = Wanted::all(&config);
        let bound = bind(&mut sockets, &wanted, &wanted)?;

        let patience = if predecessor.is_some() { UPGRADE_PATIENCE } else { START_PATIENCE };
        let snapshot = loader.load_first(patience);
        if from_flags {
            require_named_files(&snapshot)?;
        }
        let mut gate = Gate::new(snapshot, config.store.as_ref().map(RedisStore::new).transpose()?);
        let saved_state = Arc::new(SavedState::open(&config, &gate));
        if let Some(predecessor) = &mut predecessor {
            predecessor.take_memory(&mut gate)?;
        }
        let reloader = Arc::new(Reloader::start(loader, Arc::clone(&gate.current))?);
        let threads = config.threads.or_else(|| std::thread::available_parallelism().ok()).map_or(1, usize::from);
        let descriptors = descriptor_budget(&config, threads);
        let app = Arc::new(new_app(&config, gate, &reloader, &descriptors)?);
        start_store(&app, patience)?;
        if let Some(predecessor) = &predecessor {
            predecessor.check_that_the_store_is_kept(&app.gate)?;
        }
        housekeeping::start(&app, &saved_state)?;
        let control = ControlSocket::open(&config, &mut sockets, &app, &saved_state);
        sockets.close_unused();
        sockets.warn_of_unused();

        let workers = (0..threads).map(|_| Worker::start(descriptors.idle_per_worker));
        let (shutdown, watching) = watch::channel(false);
        let workers = workers.collect::<Result<_, _>>().context("cannot start a worker")?;
        let acceptor = Acceptor::start(Arc::clone(&app), workers, watching);
        let listeners = Listeners::start(Arc::clone(&acceptor), sockets, bound)?;
        drop(entered);
        // Loading leaves garbage, and the allocator returns it only when this thread next allocates much.
        mimalloc::collect(true);
        tracing::info!("robotgate {} is ready", env!("CARGO_PKG_VERSION"));
        let is_announced = predecessor.map_or(Ok(false), |predecessor| predecessor.dismiss(app))?;
        if !is_announced {
            notify(&[NotifyState::Ready]);
        }
        let service = Service { signals, acceptor, reloader, listeners, control, shutdown, saved_state };
        Ok(Self { background, service })
    }
}

fn new_app(config: &Config, mut gate: Gate, reloader: &Reloader, descriptors: &DescriptorBudget) -> Result<App> {
    gate.waiting_room = WaitingRoom::new(descriptors.connections);
    Ok(App {
        gate,
        limits: config.limits,
        max_connections: descriptors.connections,
        counts: Default::default(),
        streaming: Default::default(),
        draining: Default::default(),
        is_stopping: Default::default(),
        decision_log: DecisionLog::start(config.log.file.clone())?,
        history: History::open(StateDir::of(config).as_ref())?,
        reloads: Arc::clone(&reloader.reloads),
        started: now().wall,
        extra_streams: Semaphore::new(descriptors.extra_streams),
        https_port: Default::default(),
        admin_port: Default::default(),
        listener_problem: Default::default(),
        status_views: Default::default(),
        scrapes: Default::default(),
    })
}

/// With flags there is nobody to come back and fix the file: a typo should fail at once.
fn require_named_files(snapshot: &Snapshot) -> Result<()> {
    for (health, site) in snapshot.sites.iter().filter_map(|health| Some((health, health.site.as_ref()?))) {
        if let (Some(Location::File(_)), Some(problem)) = (&site.config.robots, &health.rules_problem) {
            return Err(problem.clone().into());
        }
        for source in &site.config.robots_add {
            let AdditionSource::List(file @ Location::File(_)) = source else { continue };
            if let Some(problem) = snapshot.problems.iter().find(|problem| *problem.file == file.to_string()) {
                return Err(problem.clone().into());
            }
        }
    }
    Ok(())
}

fn descriptor_budget(config: &Config, workers: usize) -> DescriptorBudget {
    let descriptors = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let budget = DescriptorBudget::new(
        (descriptors as usize).saturating_sub(max_downloads()),
        config.limits.connections.get(),
        workers,
    );
    let affordable = budget.connections;
    if affordable < config.limits.connections.get() {
        tracing::warn!(
            "{descriptors} file descriptors allow only {affordable} connections; raise LimitNOFILE or `ulimit -n` for more"
        );
    }
    budget
}

/// The store has a thread to itself, so that no download eats into its deadline.
fn start_store(app: &Arc<App>, patience: Duration) -> Result<()> {
    if app.gate.redis.is_none() {
        return Ok(());
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (tried, first_try) = std::sync::mpsc::sync_channel(1);
    let app = Arc::clone(app);
    std::thread::Builder::new().name("store".into()).spawn(move || {
        let gate = &app.gate;
        let Some(redis) = &gate.redis else { return };
        let clock = || now().monotonic;
        runtime.block_on(redis.run(&gate.budgets, &gate.bans, &gate.keys, clock, || _ = tried.try_send(())));
    })?;
    _ = first_try.recv_timeout(patience);
    Ok(())
}

/// Shares out the process's file descriptors, so that no kind of use can leave none for the others.
#[derive(Debug, PartialEq, Eq)]
struct DescriptorBudget {
    /// Client connections. Each has a second descriptor set aside, for one request at the origin.
    connections: usize,
    /// Further requests at origins, which only HTTP/2 connections make.
    extra_streams: usize,
    idle_per_worker: usize,
}

impl DescriptorBudget {
    fn new(descriptors: usize, wanted_connections: usize, workers: usize) -> Self {
        let usable = descriptors - SPARE_DESCRIPTORS.min(descriptors / 4);
        let connections = wanted_connections.min(usable / 20 * 9);
        let rest = usable - 2 * connections;
        let idle_per_worker = (rest / 2 / workers).clamp(1, MAX_IDLE_PER_WORKER);
        // Each stream also costs memory, so the cap on connections bounds these too.
        let extra_streams = rest.saturating_sub(idle_per_worker * workers).min(wanted_connections.max(100));
        Self { connections, extra_streams, idle_per_worker }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_uses_together_leave_descriptors_to_spare() {
        for (descriptors, workers) in [(256, 1), (256, 8), (1024, 4), (20_000, 64), (65_536, 2)] {
            let budget = DescriptorBudget::new(descriptors, 8192, workers);
            let used = 2 * budget.connections + budget.extra_streams + workers * budget.idle_per_worker;
            assert!(used + 64 <= descriptors && budget.extra_streams > 0, "{descriptors}: {budget:?}");
        }
        let plenty = DescriptorBudget { connections: 8192, extra_streams: 8192, idle_per_worker: 1024 };
        assert_eq!(DescriptorBudget::new(65_536, 8192, 2), plenty);
    }
}
