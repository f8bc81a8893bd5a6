//! Moves bytes. `client` has the connections that come in, and `origin` those that go out. `relay` joins the two.
//!
//! Accepting, TLS and deadlines are ours, because pingora's server cannot report a failed bind, bound a slow header,
//! or stop before its grace period ends.

mod client;
mod connection;
pub mod demo_origin;
mod origin;
mod outbox;
mod relay;
mod supervisor;
mod timer;
mod worker;

pub use client::{Acceptor, ListenSocket, Listener, OpenSocket, SocketName, Sockets, tls_acceptor};
pub use worker::Worker;
