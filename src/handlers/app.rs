//! What every worker shares.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicUsize, Ordering::Relaxed};

use http::header::RETRY_AFTER;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

use super::reply::Reply;
use crate::config::LimitsConfig;
use crate::gate::Gate;
use crate::history::History;
use crate::logging::DecisionLog;
use crate::stats::{Rejection, Reloads, ServerCounts};

/// Both queues together leave a quarter of the admin address's connections for health checks.
const RENDER_PLACES: usize = 24;

pub struct App {
    pub gate: Gate,
    pub limits: LimitsConfig,
    /// `limits.connections`, or fewer where the file descriptors do not allow so many.
    pub max_connections: usize,
    pub counts: ServerCounts,
    /// Connections that carry a WebSocket or an event stream, which a stop does not wait out.
    pub streaming: AtomicUsize,
    /// Each connection gets one more response, in a stop and after an upgrade.
    pub draining: AtomicBool,
    pub is_stopping: AtomicBool,
    pub decision_log: Arc<DecisionLog>,
    pub history: History,
    pub reloads: Arc<Reloads>,
    pub started: Timestamp,
    /// Where a redirect to HTTPS leads.
    pub https_port: AtomicU16,
    /// Permits for the requests that HTTP/2 connections have at origins, beyond the first of each.
    pub extra_streams: Semaphore,
    /// Zero where there is none.
    pub admin_port: AtomicU16,
    /// Why the listeners are not as the configuration has them.
    pub listener_problem: Mutex<Option<String>>,
    /// Apart, so that a scrape never waits for the history.
    pub status_views: RenderQueue,
    pub scrapes: RenderQueue,
}

/// Admin pages of one kind are made one at a time.
pub struct RenderQueue {
    pub(super) places: Semaphore,
    pub(super) turn: Semaphore,
}

impl Default for RenderQueue {
    fn default() -> Self {
        Self { places: Semaphore::new(RENDER_PLACES), turn: Semaphore::new(1) }
    }
}

impl App {
    pub fn save_history(&self) {
        let snapshot = self.gate.current.load_full();
        let sites = snapshot.loaded().map(|site| (&site.name, &*site.stats));
        self.history.save(Timestamp::now(), snapshot.config.history.keep_addresses.0, sites);
    }

    pub fn close_history(&self) {
        let snapshot = self.gate.current.load_full();
        let sites = snapshot.loaded().map(|site| (&site.name, &*site.stats));
        self.history.close(Timestamp::now(), snapshot.config.history.keep_addresses.0, sites);
    }

    /// While connections are scarce, a client that is told to come back later does not keep one open.
    pub fn should_close_after(&self, reply: &Reply) -> bool {
        reply.header(&RETRY_AFTER).is_some() && self.counts.connections.load(Relaxed) > self.max_connections / 2
    }

    pub fn reject_malformed(&self) -> Reply {
        self.counts.reject(Rejection::Malformed);
        Reply::malformed()
    }

    pub fn reject_large_header(&self) -> Reply {
        self.counts.reject(Rejection::HeaderTooLarge);
        Reply::text(431, "The request header is over 64 KiB.\n")
    }
}
