//! Accepts connections, up to a cap, and deals them out to the workers.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use pingora_core::server::ShutdownWatch;
use rustix::net::SocketFlags;
use socket2::{SockRef, Socket};
use tokio::io::Interest;
use tokio::net::TcpStream;

use super::address_cap::OpenConnections;
use super::handshake::Listener;
use super::serve::{Accepted, serve_connection};
use crate::handlers::{App, Role, TOO_MANY_CONNECTIONS};
use crate::logging::Throttle;
use crate::net::worker::Worker;
use crate::runtime::now;
use crate::stats::Rejection;

/// Apart from the clients' cap, so that a flood does not blind the monitoring.
const MAX_ADMIN_CONNECTIONS: usize = 64;

/// So many connections may be open beyond the cap, while others are being closed to make room for them.
const MAX_OVER_CAP: usize = 64;

/// Closing a connection waits for nothing, so this only guards against a worker that hangs.
const CUT_OFF_PATIENCE: Duration = Duration::from_secs(2);

/// A TCP or Unix socket, of which tokio only reports the readiness. tokio's own listeners would register each
/// connection with this worker, and it would take two system calls to undo that.
pub struct ListenSocket(TcpStream);

pub struct Acceptor {
    pub app: Arc<App>,
    pub workers: Vec<Arc<Worker>>,
    pub shutdown: ShutdownWatch,
    by_address: Arc<OpenConnections>,
    admin_connections: AtomicUsize,
}

/// A connection's place under the cap, given back however its task ends.
struct ConnectionPermit {
    acceptor: Arc<Acceptor>,
    worker: Arc<Worker>,
    role: Role,
}

impl Acceptor {
    /// Also starts each worker's supervisor.
    pub fn start(app: Arc<App>, workers: Vec<Arc<Worker>>, shutdown: ShutdownWatch) -> Arc<Self> {
        for worker in &workers {
            let (own, app, shutdown) = (Arc::clone(worker), Arc::clone(&app), shutdown.clone());
            worker.runtime.spawn(async move {
                tokio::join!(
                    own.supervisor.enforce_deadlines(&app.limits),
                    own.supervisor.close_quiet_at_stop(&app.is_stopping, shutdown),
                )
            });
        }
        Arc::new(Self { app, workers, shutdown, by_address: Arc::default(), admin_connections: AtomicUsize::new(0) })
    }

    pub async fn run(self: Arc<Self>, socket: ListenSocket, listener: Arc<Listener>) {
        static FAILING: Throttle = Throttle::every(10);
        loop {
            match socket.accept().await {
                Ok((stream, peer)) => self.admit(stream, peer, &listener),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if FAILING.allows(now()) {
                        tracing::error!("cannot accept connections: {error}");
                    }
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
            }
        }
    }

    /// Closes the connections that a stop has not waited out, and returns when their requests are recorded.
    pub async fn close_connections(&self) {
        for worker in &self.workers {
            worker.cut_off.send_replace(());
            worker.supervisor.close_all();
        }
        for worker in &self.workers {
            _ = tokio::time::timeout(CUT_OFF_PATIENCE, worker.cut_off.closed()).await;
        }
    }

    fn admit(self: &Arc<Self>, stream: Socket, peer: Option<IpAddr>, listener: &Arc<Listener>) {
        static FULL: Throttle = Throttle::every(60);
        let (open, cap) = self.open_and_cap(listener.role);
        let needs_room = open.load(Relaxed) >= cap;
        if needs_room && !self.can_make_room(peer, listener) {
            self.app.counts.reject(Rejection::ConnectionLimit);
            if FULL.allows(now()) {
                tracing::warn!(
                    "{cap} connections are open and new ones are turned away; raise `connections` under [limits] if they are real"
                );
            }
            if listener.tls.is_none() {
                _ = stream.send(TOO_MANY_CONNECTIONS);
                // Closing on unread bytes resets the connection, which can cost the client our answer.
                _ = io::Read::read(&mut &stream, &mut [0; 4096]);
            }
            return;
        }
        let Some(worker) = self.workers.iter().min_by_key(|worker| worker.connections.load(Relaxed)) else { return };
        open.fetch_add(1, Relaxed);
        worker.connections.fetch_add(1, Relaxed);
        let permit = ConnectionPermit { acceptor: Arc::clone(self), worker: Arc::clone(worker), role: listener.role };
        let accepted = Box::new(Accepted {
            socket: stream,
            peer,
            needs_room,
            listener: Arc::clone(listener),
            app: Arc::clone(&self.app),
            worker: Arc::clone(worker),
            by_address: Arc::clone(&self.by_address),
            shutdown: self.shutdown.clone(),
        });
        worker.runtime.spawn(async move {
            serve_connection(accepted).await;
            drop(permit);
        });
    }

    fn can_make_room(&self, peer: Option<IpAddr>, listener: &Listener) -> bool {
        let (open, cap) = self.open_and_cap(listener.role);
        // With the PROXY protocol, the client's address is known only when its header has been read.
        let client = peer.filter(|_| !listener.proxy_protocol);
        listener.role != Role::Admin && open.load(Relaxed) < cap + MAX_OVER_CAP && self.by_address.can_make_room(client)
    }

    fn open_and_cap(&self, role: Role) -> (&AtomicUsize, usize) {
        match role {
            Role::Admin => (&self.admin_connections, MAX_ADMIN_CONNECTIONS),
            Role::Proxy | Role::ForwardAuth => (&self.app.counts.connections, self.app.max_connections),
        }
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        self.acceptor.open_and_cap(self.role).0.fetch_sub(1, Relaxed);
        self.worker.connections.fetch_sub(1, Relaxed);
    }
}

impl ListenSocket {
    /// Call inside the runtime that will accept.
    pub fn new(socket: Socket) -> io::Result<Self> {
        if !socket.local_addr()?.is_unix() {
            // Each connection inherits this.
            socket.set_tcp_nodelay(true)?;
        }
        TcpStream::from_std(socket.into()).map(Self)
    }

    /// The socket belongs to no runtime, so any worker can take it. A client on a Unix socket has no address.
    async fn accept(&self) -> io::Result<(Socket, Option<IpAddr>)> {
        let flags = (SocketFlags::NONBLOCK | SocketFlags::CLOEXEC).bits().cast_signed();
        let (socket, peer) = self.0.async_io(Interest::READABLE, || SockRef::from(&self.0).accept4(flags)).await?;
        Ok((socket, peer.as_socket().map(|peer| peer.ip().to_canonical())))
    }
}
