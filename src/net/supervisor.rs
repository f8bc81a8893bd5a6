//! Closes the connections that have run out of time, or that are in the way of a stop or of another client.
//!
//! One task looks after all of a worker's connections. So a connection needs no timer, and moving a deadline is one store.

use std::future::poll_fn;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::{Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use pingora_core::server::ShutdownWatch;
use slab::Slab;

use crate::config::LimitsConfig;
use crate::runtime::coarse_now;
use crate::stats::Rejection;

/// In a stop, a connection is closed once it has had no request for this long.
const QUIET_AT_STOP: Duration = Duration::from_millis(250);

/// Between two looks at all deadlines. A timeout can take so much longer.
const LEAST_PAUSE: Duration = Duration::from_millis(50);

const NEVER: u64 = u64::MAX;

/// Its work must run on the connections' own thread, or one could start a request just as it is found idle.
#[derive(Default)]
pub struct Supervisor {
    open: Mutex<Slab<Arc<Activity>>>,
}

/// A connection's entry with the supervisor, until it is dropped.
pub struct Supervised<'a> {
    supervisor: &'a Supervisor,
    key: usize,
}

/// What tells whether a connection should be closed.
pub struct Activity {
    pub deadlines: Deadlines,
    pub requests: AtomicUsize,
    /// No two connections have the same, and a later one has a greater.
    pub serial: u64,
    /// Set once it is to be closed, with what that counts as.
    closing: OnceLock<Option<Rejection>>,
    task: Waker,
}

/// Marks a request as under way, until it is dropped.
pub struct ActiveRequest<'a>(&'a Activity);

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

impl Supervisor {
    pub fn add(&self, activity: &Arc<Activity>) -> Supervised<'_> {
        Supervised { supervisor: self, key: self.open.lock().insert(Arc::clone(activity)) }
    }

    pub async fn enforce_deadlines(&self, limits: &LimitsConfig) {
        // No deadline is set closer than this, so none can pass unseen during a sleep this long.
        let shortest = limits.header_timeout.0.min(limits.idle_timeout.0).min(limits.write_timeout.0);
        loop {
            let until_next = self.close_expired();
            tokio::time::sleep(until_next.min(shortest).max(LEAST_PAUSE)).await;
        }
    }

    /// Gives the time until the next deadline.
    fn close_expired(&self) -> Duration {
        let (now, mut next_due) = (after(Duration::ZERO), NEVER);
        for (_, activity) in &*self.open.lock() {
            let Deadlines { read_due, write_due, idle, .. } = &activity.deadlines;
            match read_due.load(Relaxed).min(write_due.load(Relaxed)) {
                due if due > now => next_due = next_due.min(due),
                _ => activity.close((!idle.load(Relaxed)).then_some(Rejection::Timeout)),
            }
        }
        Duration::from_millis(next_due - now)
    }

    /// Once the process is stopping, it closes each connection that has nothing more to get.
    pub async fn close_quiet_at_stop(&self, is_stopping: &AtomicBool, mut shutdown: ShutdownWatch) {
        _ = shutdown.wait_for(|has_begun| *has_begun).await;
        loop {
            // It looks twice, since HTTP/2 sends the end of an answer after its request is over.
            let mut quiet: Vec<_> = self.open.lock().iter().map(|(_, activity)| Arc::clone(activity)).collect();
            quiet.retain(|activity| activity.is_quiet());
            tokio::time::sleep(QUIET_AT_STOP).await;
            if is_stopping.load(Relaxed) {
                quiet.iter().filter(|activity| activity.is_quiet()).for_each(|activity| activity.close(None));
            }
        }
    }

    pub fn close_all(&self) {
        self.open.lock().iter().for_each(|(_, activity)| activity.close(None));
    }
}

impl Drop for Supervised<'_> {
    fn drop(&mut self) {
        self.supervisor.open.lock().remove(self.key);
    }
}

impl Activity {
    /// The first deadline covers the PROXY header, the TLS handshake and the first request's header.
    pub async fn of_this_task(limits: &LimitsConfig) -> Arc<Self> {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let task = poll_fn(|context| Poll::Ready(context.waker().clone())).await;
        let deadlines = Deadlines {
            header_timeout: limits.header_timeout.0,
            idle_timeout: limits.idle_timeout.0,
            write_timeout: limits.write_timeout.0,
            read_due: AtomicU64::new(after(limits.header_timeout.0)),
            write_due: AtomicU64::new(NEVER),
            idle: AtomicBool::new(false),
        };
        let serial = SERIALS.fetch_add(1, Relaxed);
        Arc::new(Self { deadlines, requests: AtomicUsize::new(0), serial, closing: OnceLock::new(), task })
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

    /// Any thread may call it. The first cause stands.
    pub fn close(&self, counts_as: Option<Rejection>) {
        if self.closing.set(counts_as).is_ok() {
            self.task.wake_by_ref();
        }
    }

    /// Only for the task that has made it, since no other is woken.
    pub fn poll_closing(&self) -> Poll<Option<Rejection>> {
        self.closing.get().copied().map_or(Poll::Pending, Poll::Ready)
    }
}

impl Drop for ActiveRequest<'_> {
    fn drop(&mut self) {
        self.0.requests.fetch_sub(1, Relaxed);
    }
}

impl Deadlines {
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

    fn header_arrived(&self) {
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

    fn is_write_blocked(&self) -> bool {
        self.write_due.load(Relaxed) != NEVER
    }
}

fn after(wait: Duration) -> u64 {
    (coarse_now().0 + wait.into()).ceil_milliseconds()
}
