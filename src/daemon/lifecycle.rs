//! Starting, reloading and stopping, and telling systemd about each.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustix::process::{Resource, getrlimit};
use sd_notify::NotifyState;
use tokio::runtime::Runtime;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::{Semaphore, watch};
use tokio::task::spawn_blocking;

use super::descriptors::DescriptorBudget;
use super::saved_state::SavedState;
use super::{control, housekeeping};
use crate::config::{AdditionSource, Address, Config, ListenMode, Location};
use crate::gate::{Gate, WaitingRoom};
use crate::handlers::{App, Role};
use crate::history::History;
use crate::logging::{DecisionLog, start_logging};
use crate::net::{Acceptor, ListenSocket, Listener, OpenConnections, Sockets, Worker, local_address, tls_acceptor};
use crate::reload::{Loader, Purpose, Reloader, Setup, max_downloads};
use crate::runtime::{Task, background_runtime, now};
use crate::site::Snapshot;
use crate::state::{StateDir, control_socket};
use crate::store::RedisStore;

/// How long the start waits for origins and the store, so that the first request meets the rules.
const START_PATIENCE: Duration = Duration::from_secs(1);

/// In a stop, a connection that was just accepted gets this long to send its request.
const LAST_CALL: Duration = Duration::from_millis(500);

/// WebSockets and event streams never end by themselves, and their clients reconnect.
const STREAM_GRACE: Duration = Duration::from_secs(2);

pub struct Server {
    /// As bound, in the order of the configuration, with the admin address last.
    pub addresses: Vec<Address>,
    background: Runtime,
    signals: [Signal; 3],
    acceptor: Arc<Acceptor>,
    reloader: Reloader,
    /// With each one's role.
    accepting: Vec<(Role, Task)>,
    shutdown: watch::Sender<bool>,
    saved_state: Arc<SavedState>,
}

impl Server {
    /// Returns once every listener accepts.
    pub fn start(setup: Setup) -> Result<Self> {
        let mut sockets = Sockets::inherit();
        let background = background_runtime()?;
        let entered = background.enter();
        // First, since until then SIGHUP would kill the process.
        let signals =
            [signal(SignalKind::hangup())?, signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?];
        let from_flags = matches!(setup, Setup::Flags(_));
        let mut loader = Loader::new(setup, Purpose::Serve, background.handle().clone())?;
        let config = Arc::clone(loader.config());
        start_logging(config.log.level, true);

        let addresses: Vec<&Address> =
            config.listen.iter().map(|listen| &listen.address).chain(&config.admin.address).collect();
        let bound = addresses.iter().map(|address| sockets.open(address, &addresses)).collect::<Result<Vec<_>>>()?;
        let addresses: Vec<Address> = bound
            .iter()
            .zip(addresses)
            .map(|(socket, asked)| local_address(socket).unwrap_or_else(|| asked.clone()))
            .collect();
        sockets.warn_of_unused();

        let snapshot = loader.load_first(START_PATIENCE);
        if from_flags {
            require_named_files(&snapshot)?;
        }
        let mut gate = Gate::new(snapshot, config.store.as_ref().map(RedisStore::new).transpose()?);
        let saved_state = Arc::new(SavedState::open(&config, &gate));
        let reloader = Reloader::start(loader, Arc::clone(&gate.current))?;
        let tls_port = |(listen, address): (&crate::config::Listen, &Address)| {
            if let (true, Address::Tcp(tcp)) = (listen.tls, address) { Some(tcp.port()) } else { None }
        };
        let threads = config.threads.or_else(|| std::thread::available_parallelism().ok()).map_or(1, usize::from);
        let descriptors = descriptor_budget(&config, threads);
        gate.waiting_room = WaitingRoom::new(descriptors.connections);
        let app = Arc::new(App {
            gate,
            limits: config.limits,
            max_connections: descriptors.connections,
            counts: Default::default(),
            streaming: AtomicUsize::new(0),
            draining: AtomicBool::new(false),
            decision_log: DecisionLog::start(config.log.file.clone())?,
            history: History::open(StateDir::of(&config).as_ref())?,
            reloads: Arc::clone(&reloader.reloads),
            started: now().wall,
            https_port: config.listen.iter().zip(&addresses).find_map(tls_port).unwrap_or(443),
            extra_streams: Semaphore::new(descriptors.extra_streams),
            admin_port: match addresses.get(config.listen.len()) {
                Some(Address::Tcp(tcp)) => Some(tcp.port()),
                _ => None,
            },
        });
        start_store(&app)?;
        housekeeping::start(&app, &saved_state)?;
        if let Some(path) = control_socket(&config) {
            match control::listen(&path) {
                Ok(listener) => drop(background.spawn(control::serve(listener, Arc::clone(&app)))),
                Err(error) => {
                    tracing::warn!("cannot listen on {}: {error}; `robotgate bans` will not work", path.display())
                }
            }
        }

        let workers = (0..threads)
            .map(|_| Worker::start(descriptors.idle_per_worker))
            .collect::<Result<Vec<_>, _>>()
            .context("cannot start a worker")?;
        let (shutdown, watching) = watch::channel(false);
        let acceptor = Arc::new(Acceptor {
            app,
            workers,
            shutdown: watching,
            by_address: OpenConnections::default(),
            admin_connections: AtomicUsize::new(0),
        });
        let runtime = &acceptor.workers[0].runtime;
        let mut accepting = Vec::new();
        for ((socket, address), listener) in bound.into_iter().zip(&addresses).zip(listeners(&config, &acceptor.app)?) {
            let scheme = if listener.tls.is_some() { "https" } else { "http" };
            let role = listener.role;
            tracing::info!(
                "{role} listening on {}",
                if let Address::Tcp(tcp) = address { format!("{scheme}://{tcp}") } else { address.to_string() }
            );
            let _entered = runtime.enter();
            accepting.push((
                listener.role,
                Task::spawn(runtime, Arc::clone(&acceptor).run(ListenSocket::new(socket)?, Arc::new(listener))),
            ));
        }
        drop(entered);
        tracing::info!("robotgate {} is ready", env!("CARGO_PKG_VERSION"));
        notify(NotifyState::Ready);
        Ok(Self { addresses, background, signals, acceptor, reloader, accepting, shutdown, saved_state })
    }

    /// Serves until SIGTERM or SIGINT, then drains. A second signal cuts the drain short.
    pub fn run(self) {
        let Self {
            background,
            signals: [mut hangup, mut terminate, mut interrupt],
            acceptor,
            reloader,
            mut accepting,
            shutdown,
            saved_state,
            ..
        } = self;
        let app = &acceptor.app;
        background.block_on(async {
            let _watchdog = sd_notify::watchdog_enabled()
                .map(|limit| Task::spawn(background.handle(), feed_watchdog(Arc::clone(&acceptor), limit)));
            loop {
                tokio::select! {
                    _ = hangup.recv() => reloader.reload(),
                    _ = terminate.recv() => break,
                    _ = interrupt.recv() => break,
                }
            }
            notify(NotifyState::Stopping);
            tracing::info!("stopping; open connections: {}", app.counts.connections.load(Relaxed));
            app.draining.store(true, Relaxed);
            app.gate.waiting_room.close();
            accepting.retain(|(role, _)| *role == Role::Admin);
            tokio::select! {
                () = drain(&acceptor, &shutdown) => {}
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            let (app, for_history, log) = (Arc::clone(app), Arc::clone(app), Arc::clone(&app.decision_log));
            let save = move || saved_state.save_changes(&app.gate);
            let saving = [
                spawn_blocking(save),
                spawn_blocking(move || for_history.save_history()),
                spawn_blocking(move || reloader.finish_saving()),
                spawn_blocking(move || log.flush()),
            ];
            // A stalled disk or pipe must hold up neither the stop nor the others.
            let deadline = tokio::time::Instant::now() + Duration::from_secs(2);
            for task in saving {
                _ = tokio::time::timeout_at(deadline, task).await;
            }
        });
        tracing::info!("stopped");
        background.shutdown_background();
    }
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

fn listeners(config: &Config, app: &App) -> Result<Vec<Listener>> {
    let listeners = config.listen.iter().map(|listen| {
        let role = if listen.mode == ListenMode::Proxy { Role::Proxy } else { Role::ForwardAuth };
        Ok(Listener {
            role,
            tls: listen.tls.then(|| tls_acceptor(&app.gate.current)).transpose()?,
            proxy_protocol: listen.proxy_protocol,
        })
    });
    listeners.chain([Ok(Listener { role: Role::Admin, tls: None, proxy_protocol: false })]).collect()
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
fn start_store(app: &Arc<App>) -> Result<()> {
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
    _ = first_try.recv_timeout(START_PATIENCE);
    Ok(())
}

/// systemd hears from us only while every worker still runs its tasks.
async fn feed_watchdog(acceptor: Arc<Acceptor>, limit: Duration) {
    loop {
        for worker in &acceptor.workers {
            _ = worker.runtime.spawn(async {}).await;
        }
        notify(NotifyState::Watchdog);
        tokio::time::sleep(limit / 3).await;
    }
}

async fn drain(acceptor: &Acceptor, shutdown: &watch::Sender<bool>) {
    let (app, start) = (&acceptor.app, Instant::now());
    loop {
        tokio::time::sleep(Duration::from_millis(10)).await;
        let open = app.counts.connections.load(Relaxed);
        let only_streams = start.elapsed() > STREAM_GRACE && open <= app.streaming.load(Relaxed);
        if open == 0 || only_streams || start.elapsed() > app.limits.drain_timeout.0 {
            return;
        }
        if start.elapsed() > LAST_CALL && !*shutdown.borrow() {
            shutdown.send_replace(true);
        }
    }
}

fn notify(state: NotifyState) {
    if let Err(error) = sd_notify::notify(&[state]) {
        tracing::warn!("cannot reach systemd: {error}");
    }
}
