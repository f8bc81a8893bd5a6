//! What the service tells systemd.

use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};

use sd_notify::NotifyState;

use crate::net::Acceptor;

pub(super) fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("cannot reach systemd: {error}");
    }
}

/// Feeds systemd's watchdog until it is dropped, and only while every worker still runs its tasks.
///
/// It has a thread to itself, so that no wait for a disk elsewhere gets a working proxy killed.
pub(super) struct Watchdog {
    _running: Sender<()>,
}

impl Watchdog {
    pub fn start(acceptor: Arc<Acceptor>) -> Option<Self> {
        let (limit, (running, dropped)) = (sd_notify::watchdog_enabled()?, channel());
        let feed = move || {
            // The wait is first, since after an upgrade systemd listens to this process only once the old one has named it.
            while dropped.recv_timeout(limit / 3) == Err(RecvTimeoutError::Timeout) {
                acceptor.workers.iter().for_each(|worker| _ = worker.runtime.block_on(worker.runtime.spawn(async {})));
                notify(&[NotifyState::Watchdog]);
            }
        };
        let started = std::thread::Builder::new().name("watchdog".into()).spawn(feed);
        started.inspect_err(|error| tracing::error!("cannot feed systemd's watchdog: {error}")).ok()?;
        Some(Self { _running: running })
    }
}
