//! The robots' places at one origin, and the queue for them. Clients get free places in turn.

use std::cmp::Reverse;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use lru::LruCache;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

/// Bounds the search for the next request, too.
const MAX_QUEUED: usize = 1024;

/// Budgets whose turn is remembered. One that is forgotten starts at the back.
const MAX_TURNS: usize = 4096;

#[derive(Default)]
pub struct RobotQueue(Mutex<State>);

/// Whose request it is.
#[derive(Clone, Copy, Debug)]
pub struct QueueClient {
    /// Hashes of its two budgets, or of its one budget twice.
    pub budgets: [u64; 2],
    /// A search engine that the site spares: it goes first, and is shed last.
    pub is_spared: bool,
}

pub enum Admission {
    Now(Place),
    Queued(Ticket),
    Shed,
}

/// A request's place at the origin, until it is dropped.
pub struct Place {
    queue: Arc<RobotQueue>,
    is_slow: bool,
    may_be_a_person: bool,
}

/// A request's position in the queue, until it is dropped.
pub struct Ticket {
    queue: Arc<RobotQueue>,
    number: u64,
    granted: oneshot::Receiver<()>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct QueueLoad {
    pub active: usize,
    /// Requests that have given up their place, and only wait for their client.
    pub slow: usize,
    pub queued: usize,
}

struct State {
    places: usize,
    active: usize,
    slow: usize,
    queued: Vec<Queued>,
    /// Outlives a budget's requests, so that one that was shed is not sent to the back.
    turns: LruCache<u64, Arc<Turn>>,
    /// Numbers both tickets and turns.
    counter: u64,
}

/// When a budget was last served, or first seen. It changes only under the queue's lock.
struct Turn(AtomicU64);

struct Queued {
    number: u64,
    turns: [Arc<Turn>; 2],
    is_spared: bool,
    grant: oneshot::Sender<()>,
    /// Of the cap that all sites' queues share.
    permit: Option<OwnedSemaphorePermit>,
}

impl RobotQueue {
    /// Requests that are at the origin stay there, even if there are now fewer places.
    pub fn set_places(&self, places: usize) {
        let mut state = self.0.lock();
        state.places = places;
        state.grant_free_places();
    }

    /// `room` caps the queued requests of all sites together. Without it, the request does not queue.
    pub fn admit(self: &Arc<Self>, client: QueueClient, room: Option<&Arc<Semaphore>>) -> Admission {
        let mut state = self.0.lock();
        let turns = client.budgets.map(|budget| state.turn_of(budget));
        if state.active < state.places {
            state.start(&turns);
            return Admission::Now(Place { queue: Arc::clone(self), is_slow: false, may_be_a_person: false });
        }
        let Some(room) = room else { return Admission::Shed };
        let permit = if state.queued.len() < MAX_QUEUED { Arc::clone(room).try_acquire_owned().ok() } else { None };
        let (is_full, number, (grant, granted)) = (permit.is_none(), state.next_number(), oneshot::channel());
        state.queued.push(Queued { number, turns, is_spared: client.is_spared, grant, permit });
        if is_full && state.shed_one() == Some(number) {
            return Admission::Shed;
        }
        Admission::Queued(Ticket { queue: Arc::clone(self), number, granted })
    }

    pub fn load(&self) -> QueueLoad {
        let state = self.0.lock();
        QueueLoad { active: state.active, slow: state.slow, queued: state.queued.len() }
    }
}

impl Ticket {
    /// `None` if the request is shed to make room for another.
    pub async fn place(mut self) -> Option<Place> {
        (&mut self.granted).await.ok()?;
        Some(Place { queue: Arc::clone(&self.queue), is_slow: false, may_be_a_person: false })
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut state = self.queue.0.lock();
        if let Some(at) = state.queued.iter().position(|queued| queued.number == self.number) {
            state.queued.swap_remove(at);
        } else if self.granted.try_recv().is_ok() {
            // The place came at the moment when the request gave up.
            state.active -= 1;
            state.grant_free_places();
        }
    }
}

impl Place {
    /// For a request that may be a person's.
    pub fn never_cut_off(mut self) -> Self {
        self.may_be_a_person = true;
        self
    }

    /// For a request that is waiting for its client, and not for the origin. Says whether it may go on.
    ///
    /// It may still tie up a worker of the origin, so there are no more such requests than places.
    pub fn step_aside(&mut self) -> bool {
        let mut state = self.queue.0.lock();
        if !self.is_slow && (state.slow < state.places || self.may_be_a_person) {
            self.is_slow = true;
            (state.active, state.slow) = (state.active - 1, state.slow + 1);
            state.grant_free_places();
        }
        self.is_slow || state.queued.is_empty()
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        let mut state = self.queue.0.lock();
        if self.is_slow {
            state.slow -= 1;
        } else {
            state.active -= 1;
            state.grant_free_places();
        }
    }
}

impl Default for State {
    fn default() -> Self {
        Self { places: 0, active: 0, slow: 0, queued: Vec::new(), turns: LruCache::unbounded(), counter: 0 }
    }
}

impl State {
    fn next_number(&mut self) -> u64 {
        self.counter += 1;
        self.counter
    }

    fn turn_of(&mut self, budget: u64) -> Arc<Turn> {
        let at_the_back = self.next_number();
        let turn = Arc::clone(self.turns.get_or_insert(budget, || Arc::new(Turn(at_the_back.into()))));
        if self.turns.len() > MAX_TURNS {
            self.turns.pop_lru();
        }
        turn
    }

    fn start(&mut self, turns: &[Arc<Turn>; 2]) {
        let at_the_back = self.next_number();
        turns.iter().for_each(|turn| turn.0.store(at_the_back, Relaxed));
        self.active += 1;
    }

    fn grant_free_places(&mut self) {
        while self.active < self.places
            && let Some(at) = (0..self.queued.len()).min_by_key(|at| self.queued[*at].rank_for_a_place())
        {
            let next = self.queued.swap_remove(at);
            self.start(&next.turns);
            // A ticket leaves the queue before it is dropped, so somebody is listening.
            _ = next.grant.send(());
        }
    }

    /// Makes room for the request that was added last. Gives the number of the one that has to go.
    fn shed_one(&mut self) -> Option<u64> {
        let at = (0..self.queued.len()).min_by_key(|at| self.queued[*at].rank_for_shedding())?;
        let shed = self.queued.remove(at);
        if let (Some(permit), Some(newest)) = (shed.permit, self.queued.last_mut()) {
            newest.permit = Some(permit);
        }
        Some(shed.number)
    }
}

/// In both ranks the lowest comes first. A request has the worse of its two budgets' figures, so a
/// client gains nothing by changing its name, or its address.
impl Queued {
    fn rank_for_a_place(&self) -> impl Ord + use<> {
        let [a, b] = self.turns.each_ref().map(|turn| turn.0.load(Relaxed));
        (!self.is_spared, a.max(b), a.min(b), self.number)
    }

    fn rank_for_shedding(&self) -> impl Ord + use<> {
        // Each queued request holds its budgets' turns, and so does the table.
        let holds_each = if Arc::ptr_eq(&self.turns[0], &self.turns[1]) { 2 } else { 1 };
        let [a, b] = self.turns.each_ref().map(|turn| (Arc::strong_count(turn) - 1) / holds_each);
        (self.is_spared, Reverse((a.max(b), a.min(b), self.number)))
    }
}
