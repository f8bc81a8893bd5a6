//! Moves bytes: listeners, TLS, deadlines, both versions of HTTP, and the relay to the origin.
//!
//! `short_path` reads and writes a plain GET and a small response itself. For all other HTTP/1, pingora's sessions do,
//! towards clients and towards origins. HTTP/2 runs on the `h2` crate, with pingora's limits and its check of the host.
//! Accepting, TLS and deadlines are ours, because pingora's server cannot report a failed bind, bound a slow header,
//! or stop before its grace period ends.

mod accept;
mod address_cap;
mod batching;
mod buffering;
mod chunk_sizes;
mod client_stream;
mod connection;
mod deadlines;
pub mod demo_origin;
mod downstream;
mod http1;
mod http2;
mod http2_stream;
mod listener;
mod login;
mod origin_pool;
mod origin_stream;
mod proxy_protocol;
mod recording;
mod relay;
mod request;
mod request_head;
mod respond;
mod serve;
mod shared_stream;
mod short_path;
mod sockets;
mod tls;
mod worker;

pub use accept::Acceptor;
pub use address_cap::OpenConnections;
pub use listener::{ListenSocket, Listener};
pub use sockets::{OpenSocket, SocketName, Sockets};
pub use tls::tls_acceptor;
pub use worker::Worker;
