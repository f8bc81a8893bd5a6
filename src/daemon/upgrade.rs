//! SIGUSR2: starts the binary that is now on disk, and hands it the sockets and all that is only in memory.
//!
//! The two processes talk over a socket that is the new one's standard input. Each message is one line of JSON.
//!
//! 1. The old one sends its listening sockets and an `Offer`.
//! 2. The new one loads its configuration, and says `Progress::Loaded`.
//! 3. The old one stops saving bans and keys, and sends its `Memory`.
//! 4. The new one accepts connections, and says `Progress::Accepting`.
//! 5. The old one stops accepting, and finishes its requests. It sends its `Memory` again, with what they have changed.
//!
//! If anything fails before step 5, the new one ends and the old one goes on. If the old one dies, the new one serves.
//! The two are different releases, so messages may gain fields but never change.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bytes::BytesMut;
use rustix::io::Errno;
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
    recvmsg, sendmsg,
};
use rustix::process::{Pid, Signal, kill_process};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};
use tokio::time::timeout;

use super::memory::Memory;
use super::saving::SavedState;
use crate::gate::Gate;
use crate::handlers::App;
use crate::net::{OpenSocket, SocketName};
use crate::site::{Snapshot, Unloaded};
use crate::store::{Budgets, HashKey, RedisStore};

/// How long the new process has until it must accept connections.
const START_TIMEOUT: Duration = Duration::from_secs(60);

/// How long the new process may take to read what it is sent later.
const SEND_TIMEOUT: Duration = Duration::from_secs(5);

/// Starts the new process as an orphan, and writes its id to the channel. systemd must be the parent of a process by the
/// time it is named as the main one. Otherwise systemd does not see it crash, and kills it at a stop without waiting.
const LAUNCHER: &str = r#"exec 3<&0; "$0" "$@" <&3 3<&- & echo $! >&3"#;

/// Set for a process that is to take over.
const UPGRADE_VARIABLE: &str = "ROBOTGATE_IS_AN_UPGRADE";

/// Each socket travels with this byte. Any other byte ends them.
const SOCKET_MARK: u8 = b's';

/// The new process, as the old one sees it.
pub struct Successor {
    id: Pid,
    channel: tokio::io::BufReader<tokio::net::UnixStream>,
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
        let (ours, theirs) = UnixStream::pair()?;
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
        BufReader::new(&ours).read_line(&mut line)?;
        let id = line.trim().parse().ok().and_then(Pid::from_raw).context("/bin/sh gave no process id")?;
        ours.set_nonblocking(true)?;
        Ok(Self {
            id,
            channel: tokio::io::BufReader::new(tokio::net::UnixStream::from_std(ours)?),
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

/// The old process, as the new one sees it. If it dies during the hand-over, the new one serves with what it has.
pub struct Predecessor {
    channel: BufReader<UnixStream>,
    offer: Offer,
}

impl Predecessor {
    /// Also gives its sockets. `None` for a process that is no upgrade.
    pub fn find() -> Result<Option<(Self, Vec<OpenSocket>)>> {
        if std::env::var_os(UPGRADE_VARIABLE).is_none() {
            return Ok(None);
        }
        let stream = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
        let descriptors = receive_descriptors(&stream).context("cannot take over the old process's sockets")?;
        let mut channel = BufReader::new(stream);
        // Without an offer, this is a start like any other. The sockets are closed, and bound anew.
        let Some(offer) = receive::<Offer>(&mut channel)? else { return Ok(None) };
        let sockets = offer.sockets.iter().cloned().zip(descriptors);
        let sockets = sockets.map(|(name, descriptor)| OpenSocket { name, socket: descriptor.into() }).collect();
        Ok(Some((Self { channel, offer }, sockets)))
    }

    /// Fails if this process would serve less than the old one does.
    pub fn take_memory(&mut self, gate: &mut Gate) -> Result<()> {
        let snapshot = gate.current.load_full();
        self.offer.check_that_nothing_is_lost(&snapshot)?;
        gate.budgets = Budgets::with_hash_key(snapshot.config.limits.budgets.get(), self.offer.budget_key);
        self.tell(&Progress::Loaded)?;
        if let Some(mut memory) = receive::<Memory>(&mut self.channel)? {
            memory.restore_guards(gate);
            memory.merge_into(gate);
        }
        Ok(())
    }

    pub fn check_that_the_store_is_kept(&self, gate: &Gate) -> Result<()> {
        let is_lost = self.offer.is_store_up && gate.redis.as_ref().is_some_and(|store| !store.is_up());
        ensure!(!is_lost, "the old process reaches the store, and this one does not; check the files under [store]");
        Ok(())
    }

    /// Call once this process accepts connections. Says whether the old one is still there, to tell systemd of it.
    pub fn dismiss(mut self, app: Arc<App>) -> Result<bool> {
        if !self.tell(&Progress::Accepting)? {
            tracing::warn!(
                "the old process has ended during the upgrade; this one serves, without what only that knew"
            );
            return Ok(false);
        }
        std::thread::Builder::new().name("predecessor".into()).spawn(move || {
            while let Ok(Some(memory)) = receive::<Memory>(&mut self.channel) {
                memory.merge_into(&app.gate);
            }
            app.history.expect_secrets();
        })?;
        Ok(true)
    }

    /// Says whether the old process is still there.
    fn tell(&self, progress: &Progress) -> Result<bool> {
        Ok(self.channel.get_ref().write_all(&line_of(progress)?).is_ok())
    }
}

fn receive_descriptors(stream: &UnixStream) -> std::io::Result<Vec<OwnedFd>> {
    let mut descriptors = Vec::new();
    loop {
        let (mut mark, mut space) = ([0], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
        let mut attached = RecvAncillaryBuffer::new(&mut space);
        match recvmsg(stream, &mut [IoSliceMut::new(&mut mark)], &mut attached, RecvFlags::CMSG_CLOEXEC) {
            // The old process has died before it read this one's id. That ends the channel as a close does.
            Ok(_) | Err(Errno::CONNRESET) => {}
            Err(error) => return Err(error.into()),
        }
        if mark != [SOCKET_MARK] {
            return Ok(descriptors);
        }
        for message in attached.drain() {
            if let RecvAncillaryMessage::ScmRights(received) = message {
                descriptors.extend(received);
            }
        }
    }
}

/// `None` once the old process has ended.
fn receive<T: DeserializeOwned>(channel: &mut BufReader<UnixStream>) -> Result<Option<T>> {
    let mut line = Vec::new();
    if channel.read_until(b'\n', &mut line).is_err() || !line.ends_with(b"\n") {
        return Ok(None);
    }
    serde_json::from_slice(&line).context("the old process cannot be understood")
}

#[derive(Serialize, Deserialize)]
pub struct Offer {
    /// In the order in which the sockets were sent.
    sockets: Vec<SocketName>,
    budget_key: HashKey,
    /// The sites that are being served, and whether each has a certificate.
    sites: BTreeMap<Arc<str>, bool>,
    /// The files and URLs that the old process runs without. `None` if it does not say.
    unloaded: Option<BTreeSet<String>>,
    #[serde(default)]
    is_store_up: bool,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Progress {
    Loaded,
    Accepting,
}

impl Offer {
    pub fn new(sockets: &[&OpenSocket], gate: &Gate) -> Self {
        let snapshot = gate.current.load();
        Self {
            sockets: sockets.iter().map(|socket| socket.name.clone()).collect(),
            budget_key: gate.budgets.hash_key(),
            sites: snapshot.loaded().map(|site| (Arc::clone(&site.name), site.certificate.is_some())).collect(),
            unloaded: Some(snapshot.unloaded.iter().map(|source| source.name.clone()).collect()),
            is_store_up: gate.redis.as_ref().is_some_and(RedisStore::is_up),
        }
    }

    /// The old process may be serving the last good version of a file that is now broken.
    fn check_that_nothing_is_lost(&self, snapshot: &Snapshot) -> Result<()> {
        if let Some(problem) = snapshot.problems.first().filter(|_| snapshot.sites.is_empty() && !self.sites.is_empty())
        {
            bail!("no site would be served: {problem}");
        }
        for health in &snapshot.sites {
            let (Some(&had_certificate), Some(problem)) =
                (self.sites.get(&health.name), health.config_problems.first())
            else {
                continue;
            };
            if health.site.as_ref().is_none_or(|site| had_certificate && site.certificate.is_none()) {
                bail!("site {} would no longer be served: {problem}", health.name);
            }
        }
        let was_loaded = |source: &&Unloaded| match &self.unloaded {
            Some(unloaded) => !unloaded.contains(&source.name),
            // A URL's last good copy would be in the state directory, if there is one.
            None => source.is_file || snapshot.config.state_dir.is_none(),
        };
        let Some(Unloaded { name, problem, .. }) = snapshot.unloaded.iter().find(was_loaded) else { return Ok(()) };
        let cause = problem.as_ref().map_or_else(|| "no answer came in time".into(), ToString::to_string);
        bail!("the last good version of {name} would be lost, so mend it, or restart to go on without it: {cause}")
    }
}

fn line_of(message: &impl Serialize) -> Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_process_that_dies_before_it_reads_the_id_leaves_no_offer_and_no_error() {
        let (old, mut new) = UnixStream::pair().unwrap();
        send_descriptor(&old, &std::io::stdout()).unwrap();
        new.write_all(b"123\n").unwrap();
        drop(old);
        assert_eq!(receive_descriptors(&new).unwrap().len(), 1);
        assert!(receive::<Offer>(&mut BufReader::new(new)).unwrap().is_none());
    }
}
