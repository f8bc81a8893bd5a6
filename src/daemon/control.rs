//! The Unix socket behind `robotgate bans`: one line of JSON each way.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::runtime::Handle;

use crate::config::Config;
use crate::gate::Gate;
use crate::handlers::{App, run_ban_command};
use crate::net::{OpenSocket, Sockets};
use crate::runtime::Task;
use crate::state::control_socket;

/// The service's user, and root, whom no mode keeps out.
const MODE: u32 = 0o600;
const MAX_REQUEST_BYTES: u64 = 4096;
pub const CONTROL_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct ControlSocket {
    pub socket: OpenSocket,
    _serving: Task,
}

impl ControlSocket {
    /// Call inside the runtime that will serve it.
    pub fn open(config: &Config, sockets: &mut Sockets, app: &Arc<App>) -> Option<Self> {
        let path = control_socket(config)?;
        let warn =
            |error: &_| tracing::warn!("cannot listen on {}: {error}; `robotgate bans` will not work", path.display());
        Self::listen(&path, sockets, app).inspect_err(warn).ok()
    }

    fn listen(path: &Path, sockets: &mut Sockets, app: &Arc<App>) -> std::io::Result<Self> {
        path.parent().map_or(Ok(()), std::fs::create_dir_all)?;
        let socket = sockets.open_private(path, MODE)?;
        let listener = UnixListener::from_std(socket.socket.try_clone()?.into())?;
        Ok(Self { socket, _serving: Task::spawn(&Handle::current(), serve(listener, Arc::clone(app))) })
    }
}

async fn serve(listener: UnixListener, app: Arc<App>) {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => _ = tokio::time::timeout(CONTROL_TIMEOUT, answer_one(stream, &app.gate)).await,
            Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
        }
    }
}

async fn answer_one(mut stream: UnixStream, gate: &Gate) -> std::io::Result<()> {
    let mut line = String::new();
    BufReader::new((&mut stream).take(MAX_REQUEST_BYTES)).read_line(&mut line).await?;
    let request = serde_json::from_str(&line).map_err(|error| format!("the request is not understood: {error}"));
    let answer = request.and_then(|request| run_ban_command(&request, gate, &gate.current.load_full()));
    stream.write_all(&serde_json::to_vec(&answer)?).await
}
