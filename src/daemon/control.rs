//! The Unix socket behind `robotgate bans`: one line of JSON each way.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::saving::{STATE_PATIENCE, SavedState};
use crate::config::Config;
use crate::handlers::{App, BanCommand, ControlAnswer, ControlRequest, run_ban_command};
use crate::net::{OpenSocket, Sockets};
use crate::runtime::{Task, on_own_thread};
use crate::state::control_socket;

/// The service's user, and root, whom no mode keeps out.
const MODE: u32 = 0o600;
const MAX_REQUEST_BYTES: u64 = 4096;
pub const CONTROL_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct ControlSocket {
    pub socket: OpenSocket,
    _serving: Task,
}

struct Commands {
    app: Arc<App>,
    saved_state: Arc<SavedState>,
    /// One at a time, so that a stalled disk does not cost a thread for each command.
    saving: Arc<Semaphore>,
}

impl ControlSocket {
    /// Call inside the runtime that will serve it.
    pub fn open(config: &Config, sockets: &mut Sockets, app: &Arc<App>, saved_state: &Arc<SavedState>) -> Option<Self> {
        let path = control_socket(config)?;
        let commands =
            Commands { app: Arc::clone(app), saved_state: Arc::clone(saved_state), saving: Semaphore::new(1).into() };
        let warn = |error: &_| {
            tracing::warn!("cannot listen on {}: {error}; for `robotgate bans`, mend that and restart", path.display());
        };
        Self::listen(&path, sockets, commands).inspect_err(warn).ok()
    }

    fn listen(path: &Path, sockets: &mut Sockets, commands: Commands) -> std::io::Result<Self> {
        path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        let socket = sockets.open_private(path, MODE)?;
        let listener = UnixListener::from_std(socket.socket.try_clone()?.into())?;
        Ok(Self { socket, _serving: Task::spawn(&Handle::current(), commands.serve(listener)) })
    }
}

impl Commands {
    async fn serve(self, listener: UnixListener) {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => _ = timeout(CONTROL_TIMEOUT, self.answer_one(stream)).await,
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }

    async fn answer_one(&self, mut stream: UnixStream) -> std::io::Result<()> {
        let mut line = String::new();
        BufReader::new((&mut stream).take(MAX_REQUEST_BYTES)).read_line(&mut line).await?;
        stream.write_all(&serde_json::to_vec(&self.carry_out(&line).await)?).await
    }

    /// A change is a success only once it would survive a crash.
    async fn carry_out(&self, line: &str) -> ControlAnswer {
        let request: ControlRequest =
            serde_json::from_str(line).map_err(|error| format!("the request is not understood: {error}"))?;
        let gate = &self.app.gate;
        let bans = run_ban_command(&request, &gate.bans, &gate.current.load_full())?;
        if matches!(request.action, BanCommand::List) {
            return Ok(bans);
        }
        let saved = timeout(STATE_PATIENCE, self.save()).await.context("the state directory does not answer");
        match saved.flatten() {
            Ok(()) => Ok(bans),
            Err(error) => {
                Err(format!("the change is in force, but is not saved yet, so a restart may undo it: {error}"))
            }
        }
    }

    async fn save(&self) -> anyhow::Result<()> {
        let turn = Arc::clone(&self.saving).acquire_owned().await?;
        let (app, saved_state) = (Arc::clone(&self.app), Arc::clone(&self.saved_state));
        let save = move || {
            let _turn = turn;
            saved_state.save_changes(&app.gate)
        };
        on_own_thread(save).await?
    }
}
