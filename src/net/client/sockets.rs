//! Listening sockets: those that systemd or an older process hands over, and those we bind.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Result, anyhow};
use listenfd::ListenFd;
use serde::{Deserialize, Serialize};
use socket2::{Domain, SockAddr, Socket, Type};

use crate::config::Address;

const BACKLOG: i32 = 4096;

/// Any local user can reach a port on loopback too; the folder's mode is what narrows access.
const PUBLIC_MODE: u32 = 0o666;

pub struct Sockets {
    unused: Vec<OpenSocket>,
}

pub struct OpenSocket {
    pub socket: Socket,
    pub name: SocketName,
}

/// By this, the process that an upgrade starts knows what a socket is for.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SocketName {
    /// As the configuration has it, which may be with port 0.
    address: String,
    is_admin: bool,
    /// systemd keeps it open, so nobody could bind its address again.
    is_systemds: bool,
}

impl Sockets {
    /// Call before any thread starts, since this clears systemd's variables.
    pub fn inherit(mut unused: Vec<OpenSocket>) -> Self {
        let mut passed = ListenFd::from_env();
        let inherited = (0..passed.len()).filter_map(|place| {
            let tcp = passed.take_tcp_listener(place).map(|listener| listener.map(Socket::from));
            tcp.or_else(|_| passed.take_unix_listener(place).map(|listener| listener.map(Socket::from))).ok()?
        });
        let name = SocketName { is_systemds: true, ..SocketName::default() };
        unused.extend(inherited.map(|socket| OpenSocket { socket, name: name.clone() }));
        Self { unused }
    }

    /// `all` is every address that the process listens on.
    pub fn open(&mut self, address: &Address, is_admin: bool, all: &[&Address]) -> Result<OpenSocket> {
        let is_ipv4_beside = |other: &&Address| matches!((other, address), (Address::Tcp(other), Address::Tcp(own)) if other.is_ipv4() && other.port() == own.port());
        let opened = self.take_or_bind(address, is_admin, || match address {
            Address::Unix(path) => bind_unix(path, PUBLIC_MODE),
            Address::Tcp(tcp) => bind_tcp(*tcp, all.iter().any(is_ipv4_beside)),
        });
        opened.map_err(|error| cannot_listen(address, &error))
    }

    pub fn open_private(&mut self, path: &Path, mode: u32) -> io::Result<OpenSocket> {
        self.take_or_bind(&Address::Unix(path.into()), false, || bind_unix(path, mode))
    }

    fn take_or_bind(
        &mut self,
        address: &Address,
        is_admin: bool,
        bind: impl FnOnce() -> io::Result<Socket>,
    ) -> io::Result<OpenSocket> {
        let mut name = SocketName { address: address.to_string(), is_admin, is_systemds: false };
        let find = |fits: &dyn Fn(&OpenSocket) -> bool| self.unused.iter().position(fits);
        let place = find(&|open| open.name.address == name.address && open.name.is_admin == is_admin)
            .or_else(|| find(&|open| open.local_address().as_ref() == Some(address)))
            .or_else(|| {
                find(&|open| {
                    open.name.is_systemds && open.local_address().is_some_and(|local| both_any(&local, address))
                })
            });
        let socket = match place.map(|place| self.unused.remove(place)) {
            Some(open) => {
                name.is_systemds = open.name.is_systemds;
                open.socket
            }
            None => bind()?,
        };
        socket.set_nonblocking(true)?;
        Ok(OpenSocket { socket, name })
    }

    /// The next `open` of its address gets it again.
    pub fn keep(&mut self, socket: OpenSocket) {
        self.unused.push(socket);
    }

    pub fn close(&mut self, socket: OpenSocket) {
        self.unused.extend(socket.name.is_systemds.then_some(socket));
    }

    pub fn close_unused(&mut self) {
        self.unused.retain(|socket| socket.name.is_systemds);
    }

    pub fn unused(&self) -> &[OpenSocket] {
        &self.unused
    }

    pub fn warn_of_unused(&self) {
        for address in self.unused.iter().filter_map(OpenSocket::local_address) {
            tracing::warn!(
                "systemd passed a socket on {address} that nothing here listens on; make the socket unit and [[listen]] agree"
            );
        }
    }
}

impl OpenSocket {
    pub fn local_address(&self) -> Option<Address> {
        let local = self.socket.local_addr().ok()?;
        local.as_socket().map(Address::Tcp).or_else(|| Some(Address::Unix(local.as_pathname()?.into())))
    }
}

/// `ListenStream=80` gives `[::]:80`, which also serves `0.0.0.0:80`.
fn both_any(a: &Address, b: &Address) -> bool {
    matches!((a, b), (Address::Tcp(a), Address::Tcp(b)) if a.port() == b.port() && a.ip().is_unspecified() && b.ip().is_unspecified())
}

fn bind_tcp(address: SocketAddr, ipv6_only: bool) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(ipv6_only)?;
    }
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket)
}

/// Replaces a socket that nobody answers on, and nothing else.
fn bind_unix(path: &Path, mode: u32) -> io::Result<Socket> {
    let is_socket = fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket());
    if is_socket && UnixStream::connect(path).is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused) {
        fs::remove_file(path)?;
    }
    let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
    socket.bind(&SockAddr::unix(path)?)?;
    // Nobody can connect before `listen`, so there is no moment with a looser mode.
    fs::set_permissions(path, Permissions::from_mode(mode))?;
    socket.listen(BACKLOG)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

fn cannot_listen(address: &Address, error: &io::Error) -> anyhow::Error {
    let cause = match (error.kind(), address) {
        (ErrorKind::AddrInUse, _) => "the address is already in use; stop what has it, or choose another".into(),
        (ErrorKind::AddrNotAvailable, _) => "this machine has no such address; choose one of its own".into(),
        (ErrorKind::PermissionDenied, Address::Tcp(_)) => {
            "permission denied; a port below 1024 needs CAP_NET_BIND_SERVICE, which the systemd unit grants".into()
        }
        _ => error.to_string(),
    };
    anyhow!("cannot listen on {address}: {cause}")
}
