//! One worker's connections to origins.
//!
//! pingora's connector opens them. Its pool is not used, because it starts a task and makes a system call for each request.

use std::net::IpAddr;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use pingora_core::connectors::{ConnectorOptions, TransportConnector};
use pingora_core::upstreams::peer::{HttpPeer, Peer};

use super::origin_stream::OriginStream;

const SWEEP_INTERVAL: Duration = Duration::from_millis(500);

/// A client answers a login's challenge at once, without asking its user.
const LOGIN_PATIENCE: Duration = Duration::from_secs(10);

/// One for all workers, since each would hold its own copy of the system's certificates.
static CONNECTOR: LazyLock<TransportConnector> =
    LazyLock::new(|| TransportConnector::new(Some(ConnectorOptions::new(1))));

pub struct OriginPool {
    connector: &'static TransportConnector,
    capacity: usize,
    idle: Mutex<Idle>,
}

#[derive(Default)]
struct Idle {
    /// For each server, with the time when each expires. The most recently used is last.
    by_server: HashMap<u64, Vec<(OriginStream, Instant)>>,
    /// Those on which a login is half done. They serve nothing but its next step.
    logins: HashMap<LoginOwner, (Arc<HttpPeer>, OriginStream, Instant)>,
    /// Of those in `by_server`.
    count: usize,
}

/// Who has begun a login. A front end's connection carries the requests of many clients.
#[derive(PartialEq, Eq, Hash)]
pub struct LoginOwner {
    /// The serial number of the connection to robotgate.
    pub connection: u64,
    pub client: IpAddr,
    pub site: Arc<str>,
}

impl OriginPool {
    pub fn new(capacity: usize) -> Self {
        Self { connector: &CONNECTOR, capacity, idle: Mutex::default() }
    }

    pub async fn connect(&self, server: &HttpPeer) -> pingora_core::Result<OriginStream> {
        // Boxed, since a TLS handshake would make every request's future large.
        Box::pin(self.connector.new_stream(server)).await.map(OriginStream::new)
    }

    pub fn take(&self, server: &HttpPeer, now: Instant) -> Option<OriginStream> {
        let Idle { by_server, count, .. } = &mut *self.idle.lock();
        let streams = by_server.get_mut(&server.reuse_hash())?;
        loop {
            let (mut stream, expires) = streams.pop()?;
            *count -= 1;
            if now < expires && stream.is_quiet() {
                stream.has_answered = false;
                return Some(stream);
            }
        }
    }

    /// Call only after a whole response, and never for a connection that has carried a login.
    pub fn put(&self, server: &HttpPeer, stream: OriginStream, now: Instant) {
        let idle = &mut *self.idle.lock();
        if idle.count + idle.logins.len() < self.capacity {
            let expires = now + server.idle_timeout().unwrap_or_default();
            idle.by_server.entry(server.reuse_hash()).or_default().push((stream, expires));
            idle.count += 1;
        }
    }

    /// For when one has turned out dead. They mostly die together, and a POST would not get a second try.
    pub fn close_all_to(&self, server: &HttpPeer) {
        let idle = &mut *self.idle.lock();
        idle.count -= idle.by_server.remove(&server.reuse_hash()).map_or(0, |streams| streams.len());
    }

    pub fn take_login(&self, owner: &LoginOwner) -> Option<(Arc<HttpPeer>, OriginStream)> {
        let (server, mut stream, _) = self.idle.lock().logins.remove(owner)?;
        stream.has_answered = false;
        stream.is_quiet().then_some((server, stream))
    }

    pub fn put_login(&self, owner: LoginOwner, server: Arc<HttpPeer>, stream: OriginStream, now: Instant) {
        let idle = &mut *self.idle.lock();
        if idle.count + idle.logins.len() < self.capacity {
            idle.logins.insert(owner, (server, stream, now + LOGIN_PATIENCE));
        }
    }

    /// Closes the connections that have expired, or that their origin has closed.
    pub async fn sweep_forever(&self) {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            let (idle, now) = (&mut *self.idle.lock(), Instant::now());
            idle.by_server.retain(|_, streams| {
                streams.retain_mut(|(stream, expires)| now < *expires && stream.is_quiet());
                !streams.is_empty()
            });
            idle.logins.retain(|_, (_, stream, expires)| now < *expires && stream.is_quiet());
            idle.count = idle.by_server.values().map(Vec::len).sum();
        }
    }
}
