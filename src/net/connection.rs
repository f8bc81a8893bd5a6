//! What the requests of one client connection share, and the deadlines that they move.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use pingora_core::server::ShutdownWatch;
use tokio::sync::{Notify, Semaphore};

use super::worker::Worker;
use crate::config::FrontEnd;
use crate::config::LimitsConfig;
use crate::handlers::{App, Role};
use crate::message::Peer;
use crate::runtime::coarse_now;

/// In a stop, a connection is closed once it has had no request for this long.
const QUIET_AT_STOP: Duration = Duration::from_millis(250);

const NEVER: u64 = u64::MAX;

pub struct Connection {
    pub app: Arc<App>,
    pub worker: Arc<Worker>,
    pub role: Role,
    pub front_end: Option<FrontEnd>,
    /// Its address is the PROXY header's source where there is one.
    pub peer: Peer,
    pub activity: Arc<Activity>,
    /// The one request at the origin that every connection may have.
    pub own_origin_permit: Semaphore,
    pub streams: AtomicUsize,
}

/// What tells whether a connection should be closed.
pub struct Activity {
    pub deadlines: Deadlines,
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
        Self { deadlines, requests: AtomicUsize::new(0), serial, displaced: Notify::new() }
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

/// A connection's timeouts. Moving a deadline is one store; one timer wakes now and then to look.
pub struct Deadlines {
    header_timeout: Duration,
    idle_timeout: Duration,
    write_timeout: Duration,
    /// Milliseconds on the monotonic clock.
    read_due: AtomicU64,
    write_due: AtomicU64,
    /// Between requests, with no byte of the next one yet.
    idle: AtomicBool,
}

#[derive(PartialEq, Eq)]
pub enum Expiry {
    Idle,
    TooSlow,
}

impl Deadlines {
    /// The first deadline covers the PROXY header, the TLS handshake and the first request's header.
    pub fn new(limits: &LimitsConfig) -> Self {
        Self {
            header_timeout: limits.header_timeout.0,
            idle_timeout: limits.idle_timeout.0,
            write_timeout: limits.write_timeout.0,
            read_due: AtomicU64::new(after(limits.header_timeout.0)),
            write_due: AtomicU64::new(NEVER),
            idle: AtomicBool::new(false),
        }
    }

    pub fn expect_next_header(&self) {
        self.read_due.store(after(self.idle_timeout), Relaxed);
        self.idle.store(true, Relaxed);
    }

    /// Part of a header has come. Further parts do not move the deadline again.
    pub fn header_started(&self) {
        if self.idle.swap(false, Relaxed) {
            self.read_due.store(after(self.header_timeout), Relaxed);
        }
    }

    pub fn header_arrived(&self) {
        self.read_due.store(NEVER, Relaxed);
        self.idle.store(false, Relaxed);
    }

    pub fn write_progressed(&self) {
        self.write_due.store(NEVER, Relaxed);
    }

    pub fn write_blocked(&self) {
        if !self.is_write_blocked() {
            self.write_due.store(after(self.write_timeout), Relaxed);
        }
    }

    pub fn is_write_blocked(&self) -> bool {
        self.write_due.load(Relaxed) != NEVER
    }

    pub async fn expired(&self) -> Expiry {
        // No deadline is set closer than this, so none can pass unseen during a sleep this long.
        let shortest = self.header_timeout.min(self.idle_timeout).min(self.write_timeout);
        loop {
            let due = self.read_due.load(Relaxed).min(self.write_due.load(Relaxed));
            match due.checked_sub(after(Duration::ZERO)) {
                Some(left @ 1..) => tokio::time::sleep(Duration::from_millis(left).min(shortest)).await,
                _ if self.idle.load(Relaxed) => return Expiry::Idle,
                _ => return Expiry::TooSlow,
            }
        }
    }
}

fn after(wait: Duration) -> u64 {
    (coarse_now().0 + wait.into()).ceil_milliseconds()
}
