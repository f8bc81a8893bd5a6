//! A robot's place is for the time in which the origin works. This takes it from one that only makes the origin wait.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::queue::Place;

/// How long a request may wait for its client, in all, and keep its place.
const CLIENT_ALLOWANCE: Duration = Duration::from_secs(1);

const SAMPLE_INTERVAL: Duration = Duration::from_millis(50);

/// A transfer says here what it is waiting for. Sampling that costs a request without a place nothing.
#[derive(Default)]
pub struct PlaceWatch {
    waits_for_client: AtomicBool,
    is_stream: AtomicBool,
}

impl PlaceWatch {
    pub fn set_waits_for_client(&self, waits: bool) {
        self.waits_for_client.store(waits, Relaxed);
    }

    /// A WebSocket or an event stream never ends, and is mostly idle. It needs no place.
    pub fn set_stream(&self) {
        self.is_stream.store(true, Relaxed);
    }

    /// Ends only if the request must be cut off.
    pub async fn run(&self, place: &mut Option<Place>) {
        let mut waited = Duration::ZERO;
        while let Some(held) = place {
            tokio::time::sleep(SAMPLE_INTERVAL).await;
            if self.is_stream.load(Relaxed) {
                *place = None;
            } else if self.waits_for_client.load(Relaxed) {
                waited += SAMPLE_INTERVAL;
                if waited >= CLIENT_ALLOWANCE && !held.step_aside() {
                    return;
                }
            }
        }
        std::future::pending().await
    }
}
