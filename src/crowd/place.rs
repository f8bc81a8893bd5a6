//! A request's place at the origin, and the watch that takes it from one that only makes the origin wait.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::guard::Guard;
use super::observations::AnswerKind;
use super::places::HolderKey;
use super::robot_queue::Slot;
use super::visitors::Visitors;
use crate::runtime::coarse_now;

/// How long a robot may wait for its client, in all, and keep one of the robots' places.
const ROBOTS_ALLOWANCE: Duration = Duration::from_secs(1);

const SAMPLE_INTERVAL: Duration = Duration::from_millis(50);

/// A guard, with what each request asks of it where that needs no lock.
pub(super) struct SharedGuard {
    pub state: Mutex<Guard>,
    pub is_on: AtomicBool,
    pub is_calm: AtomicBool,
    /// It is on, and the site is not in observe mode.
    pub is_limiting: AtomicBool,
    /// Sounds once a second while it limits a crowd.
    pub crowd_found: Notify,
}

/// It is given up when this is dropped. The default is that of a request that needs none.
#[derive(Default)]
pub struct Place {
    held: Mutex<Held>,
    /// From its start. On a calm site, the answer's head ends it, and nothing has to watch it.
    needs_watching: bool,
    may_be_cut_off: bool,
}

/// Why a request at the origin is not waited for any longer.
pub enum CutOff {
    SlowRobot,
    /// Many origins drop the work of a request whose client has left. Those that share their processors among all
    /// requests would otherwise be slow for people until they have finished all that the crowd sent before the guard.
    Crowd,
}

#[derive(Default)]
struct Held {
    /// Of `robot_concurrency`.
    slot: Option<Slot>,
    guarded: Option<GuardedPlace>,
}

pub(super) struct GuardedPlace {
    pub guard: Arc<SharedGuard>,
    /// `None` once it has been released.
    pub key: Option<HolderKey>,
    /// The regular who pays for it.
    pub payer: Option<(Arc<Visitors>, u64)>,
}

impl Place {
    pub(super) fn new(slot: Option<Slot>, guarded: Option<GuardedPlace>) -> Self {
        let held = Held { slot, guarded };
        Self { needs_watching: held.is_scarce(), held: Mutex::new(held), may_be_cut_off: false }
    }

    pub(super) fn on_a_calm_site(guarded: GuardedPlace, may_be_cut_off: bool) -> Self {
        let held = Mutex::new(Held { slot: None, guarded: Some(guarded) });
        Self { held, needs_watching: may_be_cut_off, may_be_cut_off }
    }

    pub fn needs_watching(&self) -> bool {
        self.needs_watching
    }

    /// Whether others may be waiting for it.
    pub fn is_scarce(&self) -> bool {
        self.held.lock().is_scarce()
    }

    pub fn give_up(&self) {
        *self.held.lock() = Held::default();
    }

    /// Call with the head of the origin's final response.
    pub fn note_answer(&self, kind: AnswerKind) {
        let mut held = self.held.lock();
        let Some(place) = &mut held.guarded else { return };
        place.key = place.key.filter(|key| place.guard.state.lock().note_answer(*key, kind, coarse_now()));
        held.guarded.take_if(|place| place.key.is_none());
    }
}

impl Held {
    fn is_scarce(&self) -> bool {
        self.slot.is_some() || self.guarded.as_ref().is_some_and(|place| place.guard.is_limiting.load(Relaxed))
    }
}

impl Drop for GuardedPlace {
    fn drop(&mut self) {
        let Some(key) = self.key else { return };
        let now = coarse_now();
        let cost = self.guard.state.lock().release(key, now);
        if let Some((visitors, payer)) = &self.payer {
            visitors.charge(*payer, cost, now);
        }
    }
}

/// A transfer says here what it is waiting for. Sampling that costs a request on a calm site nothing.
#[derive(Default)]
pub struct PlaceWatch {
    waits_for_client: AtomicBool,
}

impl PlaceWatch {
    pub fn set_waits_for_client(&self, waits: bool) {
        self.waits_for_client.store(waits, Relaxed);
    }

    /// Ends only if the request must be cut off.
    pub async fn run(&self, place: &Place) -> CutOff {
        let guard_until_the_answer = || place.held.lock().guarded.as_ref().map(|guarded| Arc::clone(&guarded.guard));
        if let Some(guard) = guard_until_the_answer().filter(|_| place.may_be_cut_off) {
            guard.crowd_found.notified().await;
            if guard_until_the_answer().is_some() {
                return CutOff::Crowd;
            }
        }
        let (mut waited, mut has_stepped_aside) = (Duration::ZERO, false);
        while place.is_scarce() {
            tokio::time::sleep(SAMPLE_INTERVAL).await;
            let waits = self.waits_for_client.load(Relaxed);
            let mut held = place.held.lock();
            if let Some(GuardedPlace { guard, key: Some(key), .. }) = &held.guarded
                && std::mem::replace(&mut has_stepped_aside, waits) != waits
            {
                guard.state.lock().set_waits_for_client(*key, waits, coarse_now());
            }
            if waits && let Some(slot) = &mut held.slot {
                waited += SAMPLE_INTERVAL;
                if waited >= ROBOTS_ALLOWANCE && !slot.step_aside() {
                    return CutOff::SlowRobot;
                }
            }
        }
        std::future::pending().await
    }
}
