//! What the gate keeps in the state directory: its bans and its signing keys.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::Result;
use jiff::Timestamp;
use parking_lot::Mutex;

use crate::config::Config;
use crate::gate::Gate;
use crate::state::{BanFile, KeyFile, StateDir};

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
