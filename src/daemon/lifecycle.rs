//! The running service: it follows reloads and signals until it is stopped or replaced, and then lets its connections end.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use sd_notify::NotifyState;
use tokio::runtime::{Handle, Runtime};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio::time::sleep;

use super::control::ControlSocket;
use super::listeners::Listeners;
use super::saving::{SavedState, Saving};
use super::systemd::{Watchdog, notify};
use super::upgrade::{Offer, Successor};
use crate::acme::Manager;
use crate::config::Address;
use crate::handlers::App;
use crate::net::Acceptor;
use crate::reload::Reloader;

/// In a stop, a connection that was just accepted gets this long to send its request.
const LAST_CALL: Duration = Duration::from_millis(500);

/// WebSockets and event streams never end by themselves, and their clients reconnect.
const STREAM_GRACE: Duration = Duration::from_secs(2);

const DRAIN_CHECK_INTERVAL: Duration = Duration::from_millis(10);

pub struct Server {
    pub(super) background: Runtime,
    pub(super) service: Service,
}

pub(super) struct Service {
    pub signals: Signals,
    pub acceptor: Arc<Acceptor>,
    pub reloader: Arc<Reloader>,
    pub listeners: Listeners,
    pub control: Option<ControlSocket>,
    pub shutdown: watch::Sender<bool>,
    pub saved_state: Arc<SavedState>,
}

pub(super) struct Signals {
    reload: Signal,
    upgrade: Signal,
    stop: StopSignals,
}

struct StopSignals([Signal; 2]);

impl Server {
    /// As bound, in the order of the configuration, with the admin address last.
    pub fn addresses(&self) -> Vec<Address> {
        self.service.listeners.addresses()
    }

    pub fn run(self) {
        self.background.block_on(self.service.run());
        tracing::info!("stopped");
        self.background.shutdown_background();
    }
}

impl Service {
    async fn run(mut self) {
        let app = Arc::clone(&self.acceptor.app);
        let watchdog = Watchdog::start(Arc::clone(&self.acceptor));
        let mut successor = self.serve(&app).await;
        let must_stop = match &mut successor {
            Some(successor) => {
                drop(watchdog);
                self.make_way_for(successor, &app).await
            }
            None => {
                notify(&[NotifyState::Stopping]);
                self.listeners.close_all_but_admin();
                true
            }
        };
        if must_stop {
            tracing::info!("stopping; open connections: {}", app.counts.connections.load(Relaxed));
            // A second signal cuts the drain short.
            tokio::select! {
                () = drain_for_a_stop(&app, &self.shutdown) => {}
                () = self.signals.stop.recv() => {}
            }
        }
        self.acceptor.close_connections().await;
        if let Some(successor) = &mut successor {
            successor.send_changes(&app).await;
        }
        self.saving().at_the_end().await;
    }

    /// Ends at a stop, or with the process that has taken over.
    async fn serve(&mut self, app: &Arc<App>) -> Option<Successor> {
        let (mut passes, mut certificates) = (self.reloader.passes(), Manager::new(Arc::clone(&app.gate.acme)));
        loop {
            let snapshot = app.gate.current.load_full();
            self.listeners.follow(&snapshot.config).await;
            certificates.follow(&snapshot, &Handle::current());
            drop(snapshot);
            tokio::select! {
                Ok(()) = passes.changed() => {}
                _ = self.signals.reload.recv() => {
                    self.reloader.reload();
                    self.listeners.forget_failure();
                    certificates.retry_soon();
                }
                _ = self.signals.upgrade.recv() => match self.upgrade(app).await {
                    Ok(successor) => return successor,
                    Err(error) => {
                        tracing::error!("the upgrade has failed, so this process goes on: {error:#}");
                        notify(&[NotifyState::Status("an upgrade has failed, and the old process goes on")]);
                    }
                },
                () = self.signals.stop.recv() => return None,
            }
        }
    }

    /// `None` if a stop comes first.
    async fn upgrade(&mut self, app: &Arc<App>) -> Result<Option<Successor>> {
        tracing::info!("upgrading: starting the binary that is now on disk");
        notify(&[NotifyState::Status("upgrading")]);
        self.saving().before_an_upgrade().await;
        let mut sockets = self.listeners.sockets();
        sockets.extend(self.control.as_ref().map(|control| &control.socket));
        let (successor, offer) = (Successor::start(&sockets)?, Offer::new(&sockets, &app.gate));
        let handover = pin!(successor.hand_over(offer, Arc::clone(app), Arc::clone(&self.saved_state)));
        tokio::select! {
            successor = handover => successor.map(Some),
            () = self.signals.stop.recv() => {
                // The new process is killed, so the last save is this one's after all.
                self.saved_state.set_paused(false);
                Ok(None)
            }
        }
    }

    /// Says whether a stop has come before the open connections have ended.
    async fn make_way_for(&mut self, successor: &mut Successor, app: &Arc<App>) -> bool {
        notify(&[NotifyState::Status(""), NotifyState::Watchdog, NotifyState::MainPid(successor.id())]);
        self.listeners.close_all();
        self.control = None;
        self.reloader.stop();
        let open = app.counts.connections.load(Relaxed);
        tracing::info!("process {} has taken over; this one finishes its open connections: {open}", successor.id());
        tokio::select! {
            () = drain_for_an_upgrade(app, &self.shutdown, successor) => false,
            () = self.signals.stop.recv() => true,
        }
    }

    fn saving(&self) -> Saving<'_> {
        Saving { app: &self.acceptor.app, saved_state: &self.saved_state, reloader: &self.reloader }
    }
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        Ok(Self {
            reload: signal(SignalKind::hangup())?,
            upgrade: signal(SignalKind::user_defined2())?,
            stop: StopSignals([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]),
        })
    }
}

impl StopSignals {
    async fn recv(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

async fn drain_for_a_stop(app: &App, shutdown: &watch::Sender<bool>) {
    app.draining.store(true, Relaxed);
    app.is_stopping.store(true, Relaxed);
    app.gate.waiting_room.close();
    let start = Instant::now();
    loop {
        sleep(DRAIN_CHECK_INTERVAL).await;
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

/// Closes nothing by itself, since a client may be just sending on a connection that looks idle. Each connection is
/// told with its next response that it is the last.
async fn drain_for_an_upgrade(app: &Arc<App>, shutdown: &watch::Sender<bool>, successor: &mut Successor) {
    app.draining.store(true, Relaxed);
    let start = Instant::now();
    loop {
        sleep(10 * DRAIN_CHECK_INTERVAL).await;
        let open = app.counts.connections.load(Relaxed);
        if open == 0 || start.elapsed() > app.limits.upgrade_timeout.0 {
            break;
        }
        // By now, busy connections have had their last request here.
        if start.elapsed() > LAST_CALL && !shutdown.send_replace(true) {
            successor.send_changes(app).await;
        }
    }
}
