//! What the service tells systemd.

use std::sync::Arc;

use sd_notify::NotifyState;

use crate::net::Acceptor;

pub(super) fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("cannot reach systemd: {error}");
    }
}

/// systemd hears from us only while every worker still runs its tasks.
pub(super) async fn feed_watchdog(acceptor: Arc<Acceptor>) {
    let Some(limit) = sd_notify::watchdog_enabled() else { return };
    loop {
        // First, since after an upgrade systemd listens to this process only once the old one has named it.
        tokio::time::sleep(limit / 3).await;
        for worker in &acceptor.workers {
            _ = worker.runtime.spawn(async {}).await;
        }
        notify(&[NotifyState::Watchdog]);
    }
}
