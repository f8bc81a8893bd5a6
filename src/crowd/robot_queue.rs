//! The fixed number of places that `robot_concurrency` gives robots, and the queue for them. Clients get them in turn.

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
pub(super) struct RobotQueue(Mutex<State>);

/// Whose request it is.
#[derive(Clone, Copy, Debug)]
pub struct QueueClient {
    /// Hashes of its two budgets, or of its one budget twice.
    pub budgets: [u64; 2],
    pub kind: RobotKind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RobotKind {
    /// A search engine that the site spares: it goes first, and is shed last.
    Spared,
    Robot,
    /// It may be a person, so it never queues, and is never cut off.
    DoubtedBrowser,
}

pub enum SlotOffer {
    Now(Slot),
    Queued(SlotTicket),
    Shed,
}

/// One of the robots' places, until it is dropped.
pub struct Slot {
    queue: Arc<RobotQueue>,
    is_slow: bool,
    may_be_a_person: bool,
}

/// A request's position in the queue, until it is dropped.
pub struct SlotTicket {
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
    pub fn admit(self: &Arc<Self>, client: QueueClient, room: Option<&Arc<Semaphore>>) -> SlotOffer {
        let (is_spared, may_be_a_person) = (client.kind == RobotKind::Spared, client.kind == RobotKind::DoubtedBrowser);
        let mut state = self.0.lock();
        let turns = client.budgets.map(|budget| state.turn_of(budget));
        if state.active < state.places {
            state.start(&turns);
            return SlotOffer::Now(Slot { queue: Arc::clone(self), is_slow: false, may_be_a_person });
        }
        let Some(room) = room.filter(|_| !may_be_a_person) else { return SlotOffer::Shed };
        let permit = if state.queued.len() < MAX_QUEUED { Arc::clone(room).try_acquire_owned().ok() } else { None };
        let (is_full, number, (grant, granted)) = (permit.is_none(), state.next_number(), oneshot::channel());
        state.queued.push(Queued { number, turns, is_spared, grant, permit });
        if is_full && state.shed_one() == Some(number) {
            return SlotOffer::Shed;
        }
        SlotOffer::Queued(SlotTicket { queue: Arc::clone(self), number, granted })
    }

    pub fn load(&self) -> QueueLoad {
        let state = self.0.lock();
        QueueLoad { active: state.active, slow: state.slow, queued: state.queued.len() }
    }
}

impl SlotTicket {
    /// `None` if the request is shed to make room for another.
    pub(super) async fn place(mut self) -> Option<Slot> {
        (&mut self.granted).await.ok()?;
        Some(Slot { queue: Arc::clone(&self.queue), is_slow: false, may_be_a_person: false })
    }
}

impl Drop for SlotTicket {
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

impl Slot {
    /// For a request that is waiting for its client, and not for the origin. Says whether it may go on.
    ///
    /// It may still tie up a worker of the origin, so there are no more such requests than places.
    pub(super) fn step_aside(&mut self) -> bool {
        let mut state = self.queue.0.lock();
        if !self.is_slow && (state.slow < state.places || self.may_be_a_person) {
            self.is_slow = true;
            (state.active, state.slow) = (state.active - 1, state.slow + 1);
            state.grant_free_places();
        }
        self.is_slow || state.queued.is_empty()
    }
}

impl Drop for Slot {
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

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Poll, Waker};

    use super::*;

    /// A queue with one place, which is taken. A client is a name and an address, as in `a1`; `s` is spared.
    struct Line {
        queue: Arc<RobotQueue>,
        room: Arc<Semaphore>,
        place: Option<Slot>,
        waiting: Vec<(&'static str, Waiting)>,
    }

    type Waiting = std::pin::Pin<Box<dyn Future<Output = Option<Slot>>>>;

    fn client(name: &str) -> QueueClient {
        let bytes = name.as_bytes();
        let kind = if name == "s" { RobotKind::Spared } else { RobotKind::Robot };
        QueueClient { budgets: [bytes[0].into(), bytes[bytes.len() - 1].into()], kind }
    }

    impl Line {
        fn new(room: usize) -> Self {
            let queue = Arc::new(RobotQueue::default());
            queue.set_places(1);
            let SlotOffer::Now(place) = queue.admit(client("z"), None) else { panic!("the place is free") };
            Self { queue, room: Arc::new(Semaphore::new(room)), place: Some(place), waiting: Vec::new() }
        }

        fn ticket(&self, name: &str) -> Option<SlotTicket> {
            match self.queue.admit(client(name), Some(&self.room)) {
                SlotOffer::Queued(ticket) => Some(ticket),
                SlotOffer::Shed => None,
                SlotOffer::Now(_) => panic!("no place is free"),
            }
        }

        fn join(&mut self, names: &'static str) {
            for name in names.split(' ') {
                if let Some(ticket) = self.ticket(name) {
                    self.waiting.push((name, Box::pin(ticket.place())));
                }
            }
        }

        /// Frees the place again and again, and gives who got it.
        fn served(&mut self) -> String {
            let mut served = Vec::new();
            while self.place.take().is_some() {
                self.waiting.retain_mut(|(name, wait)| {
                    match wait.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                        Poll::Ready(Some(place)) => {
                            served.push(*name);
                            self.place = Some(place);
                            false
                        }
                        Poll::Ready(None) => false,
                        Poll::Pending => true,
                    }
                });
            }
            served.join(" ")
        }
    }

    #[test]
    fn places_go_to_clients_in_turn_and_the_greediest_is_shed() {
        for (room, arrivals, served) in [
            (9, "a a a b c c", "a b c a c a"),
            (9, "a a s s", "s s a a"),
            // New names from one address, one name from new addresses, and two names at one address.
            (9, "a1 b1 c1 d2", "a1 d2 b1 c1"),
            (9, "a1 a2 a3 d4", "a1 d4 a2 a3"),
            (9, "a1 a1 a1 b1", "a1 b1 a1 a1"),
            (3, "a a a a b c", "a b c"),
            (3, "a b c d", "a b c"),
            (3, "a1 b1 c1 d2", "a1 d2 b1"),
            (2, "a b s s s", "s s"),
        ] {
            let mut line = Line::new(room);
            line.join(arrivals);
            assert_eq!(line.served(), served, "{arrivals}");
            assert_eq!((line.queue.load(), line.room.available_permits()), (QueueLoad::default(), room), "{arrivals}");
        }
    }

    #[test]
    fn a_client_that_gave_up_keeps_its_turn() {
        let mut line = Line::new(9);
        drop(line.ticket("a"));
        line.join("b c a");
        assert_eq!(line.served(), "a b c");
    }

    #[test]
    fn a_place_that_comes_as_its_request_gives_up_goes_to_the_next() {
        let mut line = Line::new(9);
        let (first, second) = (line.ticket("a").unwrap(), line.ticket("b").unwrap());
        line.place = None;
        drop(first);
        assert!(matches!(pin!(second.place()).poll(&mut Context::from_waker(Waker::noop())), Poll::Ready(Some(_))));
        assert_eq!(line.queue.load(), QueueLoad::default());
    }

    #[test]
    fn as_many_slow_requests_as_places_step_aside_and_the_next_must_end_if_others_wait() {
        let mut line = Line::new(9);
        let mut first = line.place.take().unwrap();
        assert!(first.step_aside());
        let SlotOffer::Now(mut second) = line.queue.admit(client("a"), None) else { panic!("the place is free") };
        assert!(second.step_aside(), "nobody waits");
        let _waiting = line.ticket("b");
        assert_eq!([first.step_aside(), second.step_aside()], [true, false]);
        assert_eq!(line.queue.load(), QueueLoad { active: 1, slow: 1, queued: 1 });
    }

    #[test]
    fn a_doubted_browser_never_queues_and_is_never_cut_off() {
        let (queue, room) = (Arc::new(RobotQueue::default()), Arc::new(Semaphore::new(9)));
        queue.set_places(1);
        let admit = |kind| queue.admit(QueueClient { budgets: [0; 2], kind }, Some(&room));
        let SlotOffer::Now(mut slow) = admit(RobotKind::Robot) else { panic!("the place is free") };
        assert!(slow.step_aside());
        let SlotOffer::Now(mut browser) = admit(RobotKind::DoubtedBrowser) else { panic!("the place is free") };
        assert!(matches!(admit(RobotKind::DoubtedBrowser), SlotOffer::Shed));
        let robot = admit(RobotKind::Robot);
        assert!(matches!(robot, SlotOffer::Queued(_)));
        // A robot would be cut off here: another one waits, and the only place for a slow request is taken.
        assert!(browser.step_aside());
    }
}
