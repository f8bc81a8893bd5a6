//! The saves before an upgrade and at the end. They wait for work that goes on, but not for a stalled disk or pipe.

use std::sync::Arc;
use std::time::{Duration, Instant};

use sd_notify::NotifyState;
use tokio::time::{sleep, timeout};

use super::saved_state::SavedState;
use super::systemd::notify;
use crate::handlers::App;
use crate::reload::Reloader;
use crate::runtime::on_own_thread;

/// For the bans, the keys and the last good copies, in the state directory and in the shared store.
pub(super) const STATE_PATIENCE: Duration = Duration::from_secs(5);

/// For the decision log, whose reader may have gone for good.
const LOG_PATIENCE: Duration = Duration::from_secs(2);

/// For one step of the history's last save. All of it may take any time.
const HISTORY_PATIENCE: Duration = Duration::from_secs(15);

/// Before an upgrade the history only has to look current, since this process saves the rest when it ends.
const BRIEF_PATIENCE: Duration = Duration::from_secs(2);

const CHECK_INTERVAL: Duration = Duration::from_millis(20);

pub(super) struct Saving<'a> {
    pub app: &'a Arc<App>,
    pub saved_state: &'a Arc<SavedState>,
    pub reloader: &'a Arc<Reloader>,
}

impl Saving<'_> {
    pub async fn before_an_upgrade(&self) {
        let app = Arc::clone(self.app);
        _ = tokio::join!(self.save_files(), timeout(BRIEF_PATIENCE, on_own_thread(move || app.save_history())));
    }

    pub async fn at_the_end(&self) {
        tokio::join!(self.save_files(), self.share_bans(), self.close_history());
    }

    async fn save_files(&self) {
        let (app, saved_state) = (Arc::clone(self.app), Arc::clone(self.saved_state));
        let (reloader, log) = (Arc::clone(self.reloader), Arc::clone(&self.app.decision_log));
        tokio::join!(
            save_within(STATE_PATIENCE, "the bans and the signing keys", move || {
                _ = saved_state.save_changes(&app.gate);
            }),
            save_within(STATE_PATIENCE, "the last good copies", move || reloader.finish_saving()),
            save_within(LOG_PATIENCE, "the decision log", move || log.flush()),
        );
    }

    /// The store's own thread sends them.
    async fn share_bans(&self) {
        let (gate, start) = (&self.app.gate, Instant::now());
        let Some(store) = &gate.redis else { return };
        while store.is_up() && !gate.bans.are_all_shared() && start.elapsed() < STATE_PATIENCE {
            sleep(CHECK_INTERVAL).await;
        }
    }

    async fn close_history(&self) {
        let app = Arc::clone(self.app);
        tokio::select! {
            _ = on_own_thread(move || app.close_history()) => {}
            () = self.history_stalls() => warn_of_stall("the history", HISTORY_PATIENCE),
        }
    }

    async fn history_stalls(&self) {
        let (mut progress, mut last_change) = (self.app.history.progress(), Instant::now());
        while last_change.elapsed() < HISTORY_PATIENCE {
            sleep(Duration::from_secs(1)).await;
            if std::mem::replace(&mut progress, self.app.history.progress()) != progress {
                last_change = Instant::now();
                // Or systemd would kill the process at `TimeoutStopSec`.
                notify(&[NotifyState::ExtendTimeoutUsec(2 * HISTORY_PATIENCE.as_micros() as u32)]);
            }
        }
    }
}

async fn save_within(patience: Duration, what: &str, save: impl FnOnce() + Send + 'static) {
    if timeout(patience, on_own_thread(save)).await.is_err() {
        warn_of_stall(what, patience);
    }
}

fn warn_of_stall(what: &str, patience: Duration) {
    tracing::warn!("writing {what} has stalled for {} s, so the latest changes may be missing", patience.as_secs());
}
