//! The old process, as the new one sees it. If it dies during the hand-over, the new one serves with what it has.

use std::io::{BufRead, BufReader, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use serde::de::DeserializeOwned;

use super::messages::{Memory, Offer, Progress, SOCKET_MARK, UPGRADE_VARIABLE, line_of};
use crate::gate::Gate;
use crate::handlers::App;
use crate::net::OpenSocket;
use crate::store::Budgets;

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
        if let Some(memory) = receive::<Memory>(&mut self.channel)? {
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
        recvmsg(stream, &mut [IoSliceMut::new(&mut mark)], &mut attached, RecvFlags::CMSG_CLOEXEC)?;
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
