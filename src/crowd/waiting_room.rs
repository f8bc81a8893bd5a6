//! The waits: until a request's rates allow it, and until the origin has a place for it.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, SemaphorePermit, watch};
use tokio::time::{Instant, sleep};

use crate::time::Micros;

/// Ends when the client has closed its connection, or cancelled the request.
pub type ClientLeft<'a> = Pin<&'a mut (dyn Future<Output = ()> + Send)>;

/// Caps the waiting requests of all sites, so that half of the connections are always left for others.
pub struct WaitingRoom {
    size: usize,
    held: Semaphore,
    pub(super) queued: Arc<Semaphore>,
    is_closed: watch::Sender<bool>,
}

impl WaitingRoom {
    pub fn new(connections: usize) -> Self {
        let size = (connections / 4).min(Semaphore::MAX_PERMITS);
        Self {
            size,
            held: Semaphore::new(size),
            queued: Arc::new(Semaphore::new(size)),
            is_closed: watch::Sender::new(false),
        }
    }

    /// Ends every wait, so that a stop gives each request an answer.
    pub fn close(&self) {
        self.is_closed.send_replace(true);
    }

    async fn closed(&self) {
        _ = self.is_closed.subscribe().wait_for(|is_closed| *is_closed).await;
    }

    /// How many requests are being held for a rate.
    pub fn held(&self) -> usize {
        self.size - self.held.available_permits()
    }

    /// Without one, a request must be on time.
    pub fn permit_to_hold(&self) -> Option<SemaphorePermit<'_>> {
        self.held.try_acquire().ok()
    }

    /// Says whether the request has waited to the end.
    pub async fn hold(&self, length: Micros, client_left: ClientLeft<'_>) -> bool {
        tokio::select! {
            () = sleep(length.into()) => true,
            () = client_left => false,
            () = self.closed() => false,
        }
    }

    /// The place, unless the request is shed or its client leaves, and for how long it has queued.
    pub(super) async fn queue<Place>(
        &self,
        place: impl Future<Output = Option<Place>>,
        max_wait: Duration,
        client_left: ClientLeft<'_>,
    ) -> (Option<Place>, Micros) {
        let start = Instant::now();
        let place = tokio::select! {
            biased;
            () = client_left => None,
            place = place => place,
            () = sleep(max_wait) => None,
            () = self.closed() => None,
        };
        (place, start.elapsed().into())
    }
}
