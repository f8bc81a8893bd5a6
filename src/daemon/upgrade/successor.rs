//! The new process, as the old one sees it.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Child, Command};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::messages::{Memory, Offer, Progress, SOCKET_MARK, UPGRADE_VARIABLE, line_of};
use crate::daemon::saved_state::SavedState;
use crate::handlers::App;
use crate::net::OpenSocket;

/// How long the new process has until it must accept connections.
const START_TIMEOUT: Duration = Duration::from_secs(60);

/// It is killed when this is dropped, unless it has taken over.
pub struct Successor {
    process: Child,
    channel: BufReader<UnixStream>,
    has_taken_over: bool,
}

impl Successor {
    /// By the name and the arguments that this process was started with, so that a symbolic link is followed anew.
    pub fn start(sockets: &[&OpenSocket]) -> Result<Self> {
        ensure!(std::process::id() != 1, "a container ends with its first process, so replace the container instead");
        ensure!(
            std::env::args_os().nth(1).is_some_and(|command| command == "run"),
            "only `robotgate run` can be upgraded"
        );
        let mut arguments = std::env::args_os();
        let program = arguments.next().context("this process has no name")?;
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        for socket in sockets {
            send_descriptor(&ours, &socket.socket)?;
        }
        ours.set_nonblocking(true)?;
        let channel = BufReader::new(UnixStream::from_std(ours)?);
        let mut command = Command::new(&program);
        command.args(arguments).env(UPGRADE_VARIABLE, "1").env_remove("WATCHDOG_PID").stdin(OwnedFd::from(theirs));
        let process = command.spawn().with_context(|| format!("cannot run {}", program.display()))?;
        Ok(Self { process, channel, has_taken_over: false })
    }

    /// Ends when the new process accepts connections.
    pub async fn hand_over(mut self, offer: Offer, app: Arc<App>, saved_state: Arc<SavedState>) -> Result<Self> {
        let steps = async {
            // If it has ended already, the next step says so.
            _ = self.channel.write_all(&[b"\n", &*line_of(&offer)?].concat()).await;
            self.expect(Progress::Loaded).await?;
            saved_state.set_paused(true);
            self.send_memory(&app).await?;
            self.expect(Progress::Accepting).await
        };
        let outcome = timeout(START_TIMEOUT, steps).await.context("the new process was not ready within a minute");
        outcome.flatten().inspect_err(|_| saved_state.set_paused(false))?;
        self.has_taken_over = true;
        Ok(self)
    }

    pub async fn send_memory(&mut self, app: &Arc<App>) -> Result<()> {
        let app = Arc::clone(app);
        let line = tokio::task::spawn_blocking(move || line_of(&Memory::of(&app.gate))).await??;
        Ok(self.channel.write_all(&line).await?)
    }

    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// Leaves its status uncollected. When this process ends, systemd collects it and starts the service again.
    pub fn has_crashed(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let status = waitid(WaitId::Pid(Pid::from_child(&self.process)), options);
        status.ok().flatten().is_some_and(|status| status.exit_status() != Some(0))
    }

    async fn expect(&mut self, wanted: Progress) -> Result<()> {
        let mut line = String::new();
        _ = self.channel.read_line(&mut line).await;
        ensure!(
            serde_json::from_str(&line).ok() == Some(wanted),
            "the new process did not start; its own message says why"
        );
        Ok(())
    }
}

impl Drop for Successor {
    fn drop(&mut self) {
        if !self.has_taken_over {
            _ = self.process.kill();
            _ = self.process.wait();
        }
    }
}

fn send_descriptor(channel: &impl AsFd, descriptor: &impl AsFd) -> std::io::Result<()> {
    let (descriptors, mut space) = ([descriptor.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut attached = SendAncillaryBuffer::new(&mut space);
    attached.push(SendAncillaryMessage::ScmRights(&descriptors));
    // Nobody reads yet, so waiting for room would be waiting for ever.
    sendmsg(channel, &[IoSlice::new(&[SOCKET_MARK])], &mut attached, SendFlags::DONTWAIT)?;
    Ok(())
}
