//! The files, URLs and saved copies that a pass reads.

use std::sync::Arc;
use std::sync::mpsc::SyncSender;

use tokio::runtime::Handle;

use super::content::Content;
use super::files::Files;
use super::remote::{Poll, Remote};
use super::rules_versions::RulesCache;
use crate::state::{AcmeDir, SavedCopies, StateDir};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Serve,
    /// Writes nothing, as the two below do not.
    Explain,
    /// Verifies by address lists only: a log's worth of DNS look-ups would take hours.
    Replay,
    /// Verifies nobody.
    Check,
}

/// The outside world, as a pass sees it.
pub struct Inputs {
    pub files: Files,
    pub rules_cache: RulesCache,
    pub purpose: Purpose,
    pub runtime: Handle,
    pub hint: SyncSender<()>,
    pub to_save: Vec<SavedCopies>,
    pub state_dir: Option<StateDir>,
    pub acme_dir: Option<AcmeDir>,
    /// Some URL has not answered or failed yet.
    pub awaiting: bool,
}

impl Inputs {
    pub fn poll(&self, poll: Poll) -> Remote {
        Remote::start(poll, &self.runtime, Arc::new(self.waker()))
    }

    pub fn latest(&mut self, remote: &Remote) -> Option<Content> {
        let content = remote.latest();
        self.awaiting |= content.is_none();
        content
    }

    pub fn waker(&self) -> impl Fn() + Send + Sync + 'static {
        let hint = self.hint.clone();
        // A full channel means that a pass is due already.
        move || _ = hint.try_send(())
    }
}
