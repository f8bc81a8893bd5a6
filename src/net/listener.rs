//! A socket that accepts connections, and how they are to be treated.

use std::io;
use std::net::IpAddr;

use pingora_core::tls::TlsAcceptor;
use socket2::Socket;
use tokio::net::{TcpListener, UnixListener};

use crate::handlers::Role;

pub enum ListenSocket {
    Tcp(TcpListener),
    Unix(UnixListener),
}

pub struct Listener {
    pub role: Role,
    pub tls: Option<TlsAcceptor>,
    pub proxy_protocol: bool,
}

impl ListenSocket {
    /// Call inside the runtime that will accept.
    pub fn new(socket: Socket) -> io::Result<Self> {
        match socket.local_addr()?.is_unix() {
            true => UnixListener::from_std(socket.into()).map(Self::Unix),
            false => TcpListener::from_std(socket.into()).map(Self::Tcp),
        }
    }

    /// The socket belongs to no runtime, so any worker can take it.
    pub(super) async fn accept(&self) -> io::Result<(Socket, Option<IpAddr>)> {
        match self {
            Self::Tcp(tcp) => tcp
                .accept()
                .await
                .and_then(|(stream, peer)| Ok((stream.into_std()?.into(), Some(peer.ip().to_canonical())))),
            Self::Unix(unix) => Ok((unix.accept().await?.0.into_std()?.into(), None)),
        }
    }
}
