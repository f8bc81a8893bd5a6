//! Records a request that goes to the origin, however it ends.
//!
//! A deadline or a stop ends a request by dropping its task, so no code after an `await` is sure to run.

use std::time::{Duration, Instant};

use http::StatusCode;

use crate::handlers::{Exchange, Sent};

/// Counts and logs its exchange when it is dropped.
pub struct Recording {
    /// Taken only in the drop.
    exchange: Option<Exchange>,
    pub tally: Tally,
}

/// How far a request has come. A transport keeps it up to date.
#[derive(Default)]
pub struct Tally {
    /// When the request last went to the origin.
    pub asked_at: Option<Instant>,
    /// From then until the response's header came, or until the wait for it ended.
    pub origin_time: Option<Duration>,
    /// Of the final response, once the client has been sent its header.
    pub status: Option<StatusCode>,
    /// Of the response's body or of a tunnel, as far as the client has been sent them.
    pub bytes: u64,
}

impl Recording {
    pub fn start(exchange: Exchange) -> Self {
        Self { exchange: Some(exchange), tally: Tally::default() }
    }

    pub fn parts(&mut self) -> (&mut Exchange, &mut Tally) {
        (self.exchange.as_mut().expect("only the drop takes it"), &mut self.tally)
    }
}

impl Tally {
    /// Ends the wait for the response's header, if it has not ended yet.
    pub fn stop_waiting(&mut self) -> Option<Duration> {
        self.origin_time = self.origin_time.or_else(|| Some(self.asked_at?.elapsed()));
        self.origin_time
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        let origin_time = self.tally.stop_waiting();
        if let Some(exchange) = self.exchange.take() {
            exchange.finish(Sent { status: self.tally.status, bytes: Some(self.tally.bytes), origin_time });
        }
    }
}
