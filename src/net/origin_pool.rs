//! One worker's connections to origins.
//!
//! pingora's connector opens them. Its pool is not used, because it starts a task and makes a system call for each request.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use pingora::connectors::{ConnectorOptions, TransportConnector};
use pingora::upstreams::peer::{HttpPeer, Peer};

use super::origin_stream::OriginStream;

const SWEEP_INTERVAL: Duration = Duration::from_millis(500);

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
    count: usize,
}

impl OriginPool {
    pub fn new(capacity: usize) -> Self {
        Self { connector: &CONNECTOR, capacity, idle: Mutex::default() }
    }

    pub async fn connect(&self, server: &HttpPeer) -> pingora::Result<OriginStream> {
        // Boxed, since a TLS handshake would make every request's future large.
        Box::pin(self.connector.new_stream(server)).await.map(OriginStream::new)
    }

    pub fn take(&self, server: &HttpPeer, now: Instant) -> Option<OriginStream> {
        let Idle { by_server, count } = &mut *self.idle.lock();
        let streams = by_server.get_mut(&server.reuse_hash())?;
        loop {
            let (mut stream, expires) = streams.pop()?;
            *count -= 1;
            if now < expires && stream.is_quiet() {
                return Some(stream);
            }
        }
    }

    /// Call only after a whole response.
    pub fn put(&self, server: &HttpPeer, stream: OriginStream, now: Instant) {
        let idle = &mut *self.idle.lock();
        if idle.count < self.capacity {
            let expires = now + server.idle_timeout().unwrap_or_default();
            idle.by_server.entry(server.reuse_hash()).or_default().push((stream, expires));
            idle.count += 1;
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
            idle.count = idle.by_server.values().map(Vec::len).sum();
        }
    }
}
