//! Waits for open connections to end, at a stop and after an upgrade.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::sleep;

use super::upgrade::Successor;
use crate::handlers::App;

/// In a stop, a connection that was just accepted gets this long to send its request.
const LAST_CALL: Duration = Duration::from_millis(500);

/// WebSockets and event streams never end by themselves, and their clients reconnect.
const STREAM_GRACE: Duration = Duration::from_secs(2);

const CHECK_INTERVAL: Duration = Duration::from_millis(10);

pub(super) async fn for_a_stop(app: &App, shutdown: &watch::Sender<bool>) {
    app.draining.store(true, Relaxed);
    app.is_stopping.store(true, Relaxed);
    app.gate.waiting_room.close();
    let start = Instant::now();
    loop {
        sleep(CHECK_INTERVAL).await;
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
pub(super) async fn for_an_upgrade(app: &Arc<App>, shutdown: &watch::Sender<bool>, successor: &mut Successor) {
    app.draining.store(true, Relaxed);
    let start = Instant::now();
    loop {
        sleep(10 * CHECK_INTERVAL).await;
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
