//! Connections from clients: accepting them, their handshakes, and reading and answering requests in HTTP/1 and HTTP/2.

mod accept;
mod address_cap;
mod handshake;
mod http1;
mod http2;
mod serve;
mod session;
mod sockets;
mod stream;

pub use accept::{Acceptor, ListenSocket};
pub use handshake::{Listener, tls_acceptor};
pub use sockets::{OpenSocket, SocketName, Sockets};
