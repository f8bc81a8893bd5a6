use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use tokio::sync::Semaphore;

use super::queue::{Admission, Place, QueueClient, QueueLoad, RobotQueue, Ticket};

/// A queue with one place, which is taken. A client is a name and an address, as in `a1`; `s` is spared.
struct Line {
    queue: Arc<RobotQueue>,
    room: Arc<Semaphore>,
    place: Option<Place>,
    waiting: Vec<(&'static str, Waiting)>,
}

type Waiting = std::pin::Pin<Box<dyn Future<Output = Option<Place>>>>;

fn client(name: &str) -> QueueClient {
    let bytes = name.as_bytes();
    QueueClient { budgets: [bytes[0].into(), bytes[bytes.len() - 1].into()], is_spared: name == "s" }
}

impl Line {
    fn new(room: usize) -> Self {
        let queue = Arc::new(RobotQueue::default());
        queue.set_places(1);
        let Admission::Now(place) = queue.admit(client("z"), None) else { panic!("the place is free") };
        Self { queue, room: Arc::new(Semaphore::new(room)), place: Some(place), waiting: Vec::new() }
    }

    fn ticket(&self, name: &str) -> Option<Ticket> {
        match self.queue.admit(client(name), Some(&self.room)) {
            Admission::Queued(ticket) => Some(ticket),
            Admission::Shed => None,
            Admission::Now(_) => panic!("no place is free"),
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
            self.waiting.retain_mut(|(name, wait)| match wait.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(Some(place)) => {
                    served.push(*name);
                    self.place = Some(place);
                    false
                }
                Poll::Ready(None) => false,
                Poll::Pending => true,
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
    let Admission::Now(mut second) = line.queue.admit(client("a"), None) else { panic!("the place is free") };
    assert!(second.step_aside(), "nobody waits");
    let _waiting = line.ticket("b");
    assert_eq!([first.step_aside(), second.step_aside()], [true, false]);
    assert_eq!(line.queue.load(), QueueLoad { active: 1, slow: 1, queued: 1 });
}
