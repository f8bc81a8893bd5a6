//! Saves what must outlive the process.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use parking_lot::Mutex;
use sd_notify::NotifyState;
use tokio::time::{sleep, timeout};

use super::systemd::notify;
use crate::config::Config;
use crate::gate::Gate;
use crate::handlers::App;
use crate::reload::Reloader;
use crate::runtime::on_own_thread;
use crate::state::{BanFile, KeyFile, StateDir};

/// For the bans, the keys and the last good copies, in the state directory and in the shared store.
pub(super) const STATE_PATIENCE: Duration = Duration::from_secs(5);

/// For the decision log, whose reader may have gone for good.
const LOG_PATIENCE: Duration = Duration::from_secs(2);

/// For one step of the history's last save. All of it may take any time.
const HISTORY_PATIENCE: Duration = Duration::from_secs(15);

/// Before an upgrade the history only has to look current, since this process saves the rest when it ends.
const BRIEF_PATIENCE: Duration = Duration::from_secs(2);

const CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// What the gate keeps in the state directory: its bans and its signing keys.
pub struct SavedState {
    files: Option<Mutex<(BanFile, KeyFile)>>,
    is_paused: AtomicBool,
}

impl SavedState {
    /// Gives the gate what was saved.
    pub fn open(config: &Config, gate: &Gate) -> Self {
        let files = StateDir::of(config).map(|dir| {
            let ((ban_file, bans), (key_file, secrets)) = (BanFile::open(&dir), KeyFile::open(&dir));
            gate.bans.restore(bans);
            gate.keys.adopt(&secrets);
            Mutex::new((ban_file, key_file))
        });
        gate.keys.rotate(Timestamp::now());
        Self { files, is_paused: AtomicBool::new(false) }
    }

    /// Once a new process has these files, this one must not replace them with what it knows.
    pub fn set_paused(&self, is_paused: bool) {
        self.is_paused.store(is_paused, Relaxed);
    }

    /// Fails if the bans cannot be saved. Each file also logs its own failure.
    pub fn save_changes(&self, gate: &Gate) -> Result<()> {
        let Some(files) = self.files.as_ref().filter(|_| !self.is_paused.load(Relaxed)) else { return Ok(()) };
        let (ban_file, key_file) = &mut *files.lock();
        let saved = ban_file.save_if_changed(gate.bans.revision(), || gate.bans.all());
        key_file.save_if_changed(gate.keys.revision(), || gate.keys.secrets());
        saved
    }
}

/// The saves before an upgrade and at the end. They wait for work that goes on, but not for a stalled disk or pipe.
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
