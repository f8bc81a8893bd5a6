//! The old process, as the new one sees it.

use std::io::{BufRead, BufReader, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;

use anyhow::{Context, Result};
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
        let offer: Offer = receive(&mut channel)?;
        let sockets = offer.sockets.iter().cloned().zip(descriptors);
        let sockets = sockets.map(|(name, descriptor)| OpenSocket { name, socket: descriptor.into() }).collect();
        Ok(Some((Self { channel, offer }, sockets)))
    }

    /// Fails if this process would serve less than the old one does.
    pub fn take_memory(&mut self, gate: &mut Gate) -> Result<()> {
        let snapshot = gate.current.load_full();
        self.offer.check_that_nothing_is_lost(&snapshot)?;
        gate.budgets = Budgets::with_hash_key(snapshot.config.limits.budgets.get(), self.offer.budget_key);
        self.channel.get_ref().write_all(&line_of(&Progress::Loaded)?)?;
        receive::<Memory>(&mut self.channel)?.merge_into(gate);
        Ok(())
    }

    /// Call once this process accepts connections.
    pub fn dismiss(mut self, app: Arc<App>) -> Result<()> {
        self.channel.get_ref().write_all(&line_of(&Progress::Accepting)?).context("the old process has gone")?;
        std::thread::Builder::new().name("predecessor".into()).spawn(move || {
            while let Ok(memory) = receive::<Memory>(&mut self.channel) {
                memory.merge_into(&app.gate);
            }
        })?;
        Ok(())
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

fn receive<T: DeserializeOwned>(channel: &mut BufReader<UnixStream>) -> Result<T> {
    let mut line = Vec::new();
    channel.read_until(b'\n', &mut line)?;
    serde_json::from_slice(&line).context("the old process has gone, or cannot be understood")
}
