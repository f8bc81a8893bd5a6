//! The new process, as the old one sees it.

use std::io::{BufRead, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::BytesMut;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::messages::{Memory, Offer, Progress, SOCKET_MARK, UPGRADE_VARIABLE, line_of};
use crate::daemon::saved_state::SavedState;
use crate::handlers::App;
use crate::net::OpenSocket;

/// How long the new process has until it must accept connections.
const START_TIMEOUT: Duration = Duration::from_secs(60);

/// How long the new process may take to read what it is sent later.
const SEND_TIMEOUT: Duration = Duration::from_secs(5);

/// Starts the new process as an orphan, and writes its id to the channel. systemd must be the parent of a process by the
/// time it is named as the main one. Otherwise systemd does not see it crash, and kills it at a stop without waiting.
const LAUNCHER: &str = r#"exec 3<&0; "$0" "$@" <&3 3<&- & echo $! >&3"#;

pub struct Successor {
    id: Pid,
    channel: BufReader<UnixStream>,
    /// The rest of a message whose sending was cut short, which must come before the next.
    unsent: BytesMut,
    /// It has neither taken over nor ended, and is killed when this is dropped.
    is_starting: bool,
}

impl Successor {
    /// By the name and the arguments that this process was started with, so that a symbolic link is followed anew.
    pub fn start(sockets: &[&OpenSocket]) -> Result<Self> {
        ensure!(std::process::id() != 1, "a container ends with its first process, so replace the container instead");
        ensure!(
            std::env::args_os().nth(1).is_some_and(|command| command == "run"),
            "only `robotgate run` can be upgraded"
        );
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        for socket in sockets {
            send_descriptor(&ours, &socket.socket)?;
        }
        let launched = Command::new("/bin/sh")
            .args(["-c", LAUNCHER])
            .args(std::env::args_os())
            .env(UPGRADE_VARIABLE, "1")
            .env_remove("WATCHDOG_PID")
            .stdin(OwnedFd::from(theirs))
            .status();
        ensure!(launched.context("cannot run /bin/sh")?.success(), "/bin/sh cannot start a process");
        // The new process says nothing until it has the offer.
        let mut line = String::new();
        std::io::BufReader::new(&ours).read_line(&mut line)?;
        let id = line.trim().parse().ok().and_then(Pid::from_raw).context("/bin/sh gave no process id")?;
        ours.set_nonblocking(true)?;
        Ok(Self {
            id,
            channel: BufReader::new(UnixStream::from_std(ours)?),
            unsent: BytesMut::new(),
            is_starting: true,
        })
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
        self.is_starting = false;
        Ok(self)
    }

    /// Passes on what the requests that this process finishes have changed.
    pub async fn send_changes(&mut self, app: &Arc<App>) {
        _ = timeout(SEND_TIMEOUT, self.send_memory(app)).await;
    }

    pub fn id(&self) -> u32 {
        self.id.as_raw_pid().cast_unsigned()
    }

    async fn send_memory(&mut self, app: &Arc<App>) -> Result<()> {
        let app = Arc::clone(app);
        let line = tokio::task::spawn_blocking(move || line_of(&Memory::of(&app.gate))).await??;
        self.unsent.extend_from_slice(&line);
        Ok(self.channel.write_all_buf(&mut self.unsent).await?)
    }

    async fn expect(&mut self, wanted: Progress) -> Result<()> {
        let mut line = String::new();
        self.is_starting = matches!(self.channel.read_line(&mut line).await, Ok(1..));
        ensure!(
            serde_json::from_str(&line).ok() == Some(wanted),
            "the new process did not start; its own message says why"
        );
        Ok(())
    }
}

impl Drop for Successor {
    fn drop(&mut self) {
        if self.is_starting {
            _ = kill_process(self.id, Signal::KILL);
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
