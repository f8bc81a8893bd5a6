//! What the requests of one client connection share.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use pingora_core::server::ShutdownWatch;
use tokio::sync::{Notify, Semaphore};

use super::deadlines::Deadlines;
use super::worker::Worker;
use crate::handlers::{App, Role};
use crate::message::Peer;

/// In a stop, a connection is closed once it has had no request for this long.
const QUIET_AT_STOP: Duration = Duration::from_millis(250);

pub struct Connection {
    pub app: Arc<App>,
    pub worker: Arc<Worker>,
    pub role: Role,
    /// Its address is the PROXY header's source where there is one.
    pub peer: Peer,
    pub activity: Arc<Activity>,
    /// The one request at the origin that every connection may have.
    pub own_origin_permit: Semaphore,
    pub streams: AtomicUsize,
}

/// What tells whether a connection should be closed.
pub struct Activity {
    pub deadlines: Arc<Deadlines>,
    pub requests: AtomicUsize,
    /// No two connections have the same, and a later one has a greater.
    pub serial: u64,
    /// Told when the connection must make room for another client's.
    pub displaced: Notify,
}

/// Marks a request as under way, until it is dropped.
pub struct ActiveRequest<'a>(&'a Activity);

/// Marks a connection as carrying a WebSocket or an event stream, until it is dropped.
pub struct Streaming<'a>(&'a Connection);

impl Activity {
    pub fn new(deadlines: Deadlines) -> Self {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let serial = SERIALS.fetch_add(1, Relaxed);
        Self { deadlines: Arc::new(deadlines), requests: AtomicUsize::new(0), serial, displaced: Notify::new() }
    }

    /// Whether the connection has nothing more to get.
    pub fn is_quiet(&self) -> bool {
        self.requests.load(Relaxed) == 0 && !self.deadlines.is_write_blocked()
    }

    /// Call when a request's header has arrived.
    pub fn start_request(&self) -> ActiveRequest<'_> {
        self.deadlines.header_arrived();
        self.requests.fetch_add(1, Relaxed);
        ActiveRequest(self)
    }

    /// Ends when the process is stopping and this connection has nothing more to get.
    pub async fn quiet_at_stop(&self, app: &App, mut shutdown: ShutdownWatch) {
        _ = shutdown.wait_for(|stopping| *stopping).await;
        loop {
            // Twice, since HTTP/2 sends the end of an answer after its request is over.
            let was_quiet = self.is_quiet();
            Box::pin(tokio::time::sleep(QUIET_AT_STOP)).await;
            if was_quiet && self.is_quiet() && app.is_stopping.load(Relaxed) {
                return;
            }
        }
    }
}

impl Drop for ActiveRequest<'_> {
    fn drop(&mut self) {
        self.0.requests.fetch_sub(1, Relaxed);
    }
}

impl Connection {
    pub fn start_streaming(&self) -> Streaming<'_> {
        if self.streams.fetch_add(1, Relaxed) == 0 {
            self.app.streaming.fetch_add(1, Relaxed);
        }
        Streaming(self)
    }
}

impl Drop for Streaming<'_> {
    fn drop(&mut self) {
        if self.0.streams.fetch_sub(1, Relaxed) == 1 {
            self.0.app.streaming.fetch_sub(1, Relaxed);
        }
    }
}
