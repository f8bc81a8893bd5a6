//! What the requests of one client connection share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::Semaphore;

use super::supervisor::Activity;
use super::worker::Worker;
use crate::config::FrontEnd;
use crate::handlers::{App, Role};
use crate::message::Peer;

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

/// Marks a connection as carrying a WebSocket or an event stream, until it is dropped.
pub struct Streaming<'a>(&'a Connection);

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
