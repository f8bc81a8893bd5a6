//! Who needs a place at a site's origin, how one is asked for, and the waits for it and for a request's rates.

use std::ops::Range;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, SemaphorePermit, watch};
use tokio::time::{Instant, sleep};

use super::applicant::Applicant;
use super::guard::{Entry, Fate, Guard, GuardCopy, GuardEvent, GuardSummary, Settings};
use super::place::{GuardedPlace, Place, SharedGuard};
use super::places::{HolderKey, Ticket};
use super::robot_queue::{QueueClient, QueueLoad, RobotKind, RobotQueue, Slot, SlotOffer};
use super::visitors::Visitors;
use crate::client::Class;
use crate::config::{GuardMode, SiteConfig};
use crate::policy::{Decision, Mode};
use crate::robots::Limit;
use crate::runtime::{coarse_now, now};
use crate::time::{Micros, Monotonic, Time};

/// Of `disallowed_rate`, so much may be used at once, or else so many requests. A whole minute's worth would be a crowd.
const ALLOWANCE_AT_ONCE: (Micros, u32) = (Micros::from_seconds(10), 5);

/// The requests that compete for one site's origin. The queues outlive a reload, so requests under way stay counted.
#[derive(Clone)]
pub struct Crowd {
    /// `None` where robots may have as many requests at the origin as they like.
    pub robot_share: Option<RobotShare>,
    pub mode: GuardMode,
    is_applied: bool,
    robot_queue: Arc<RobotQueue>,
    guard: Arc<SharedGuard>,
}

/// How much of the origin robots may have, and who counts as one.
#[derive(Clone)]
pub struct RobotShare {
    /// Requests at the origin at once.
    pub places: usize,
    pub max_wait: Duration,
    /// Never browsers.
    classes: Vec<Class>,
    counts_named_clients: bool,
}

/// What a request needs before it may go to the origin.
#[derive(Default)]
pub struct Claim {
    /// Present if it needs one of the robots' places.
    pub robot: Option<QueueClient>,
    /// One of those that it has already, as a doubted browser.
    pub slot: Option<Slot>,
    /// Present unless it escapes the guard.
    pub applicant: Option<Applicant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NoPlace {
    /// Robots have their whole share.
    Busy,
    Crowd,
}

/// How a claim has fared.
#[derive(Default)]
pub struct Admission {
    /// In observe mode, a request that would be refused has one too.
    pub place: Place,
    pub refusal: Option<NoPlace>,
    /// For how long it has waited, if it had to.
    pub queued: Option<Micros>,
}

impl Claim {
    pub fn is_empty(&self) -> bool {
        self.robot.is_none() && self.slot.is_none() && self.applicant.is_none()
    }
}

impl Crowd {
    /// The new settings hold at once, also for the crowd from before the reload.
    pub fn new(config: &SiteConfig, before_reload: Option<&Self>) -> Self {
        let robot_share = RobotShare::of(config);
        let robot_queue = before_reload.map(|earlier| Arc::clone(&earlier.robot_queue)).unwrap_or_default();
        robot_queue.set_places(robot_share.as_ref().map_or(usize::MAX, |share| share.places));

        let (mode, is_applied, rate) =
            (config.crowd.guard, config.mode == Mode::Enforce, config.crowd.disallowed_rate.limit);
        let at_once = (ALLOWANCE_AT_ONCE.0.ratio(rate.interval) as u32).max(ALLOWANCE_AT_ONCE.1);
        let settings = Settings { mode, allowance: Limit { burst: rate.burst.min(at_once), ..rate }, is_applied };
        let guard = before_reload.map(|earlier| Arc::clone(&earlier.guard)).unwrap_or_else(|| {
            let [is_on, is_calm, is_limiting] = <[AtomicBool; 3]>::default();
            let state = Mutex::new(Guard::new(settings, now()));
            Arc::new(SharedGuard { state, is_on, is_calm, is_limiting, crowd_found: Notify::new() })
        });
        let crowd = Self { robot_share, mode, is_applied, robot_queue, guard };
        crowd.change_guard(|guard| guard.configure(settings, now()));
        crowd
    }

    pub fn needs_robot_slot(&self, kind: RobotKind, decision: &Decision) -> bool {
        let Some(share) = &self.robot_share else { return false };
        if kind == RobotKind::DoubtedBrowser {
            return share.classes.contains(&Class::Crawler);
        }
        share.classes.contains(&decision.identity.class) || share.counts_named_clients && decision.is_named_by_a_group()
    }

    /// One of the robots' places for a doubted browser, which never waits.
    pub fn free_robot_slot(&self) -> Option<Slot> {
        match self.robot_queue.admit(QueueClient { budgets: [0; 2], kind: RobotKind::DoubtedBrowser }, None) {
            SlotOffer::Now(slot) => Some(slot),
            SlotOffer::Queued(_) | SlotOffer::Shed => None,
        }
    }

    /// As [`Self::admit`], for the usual request: one to a calm site that needs none of the robots' places.
    pub fn admit_at_once(&self, claim: &Claim) -> Option<Place> {
        if claim.robot.is_some() || claim.slot.is_some() {
            return None;
        }
        let Some(applicant) = &claim.applicant else { return Some(Place::default()) };
        let key = Some(self.guard.state.lock().enter_if_off(applicant, coarse_now())?);
        let guarded = GuardedPlace { guard: Arc::clone(&self.guard), key, payer: None };
        Some(Place::on_a_calm_site(guarded, applicant.may_be_cut_off))
    }

    /// Gives the request its place, after any wait. A robot first needs one of the robots' places.
    pub async fn admit(
        &self,
        claim: Claim,
        room: &WaitingRoom,
        visitors: &Arc<Visitors>,
        mut client_left: ClientLeft<'_>,
    ) -> Admission {
        let Claim { robot, mut slot, applicant } = claim;
        let mut admission = Admission::default();
        if let Some(robot) = robot {
            let may_wait = self.is_applied && !self.robot_wait().is_zero();
            slot = match self.robot_queue.admit(robot, may_wait.then_some(&room.queued)) {
                SlotOffer::Now(slot) => Some(slot),
                SlotOffer::Shed => None,
                SlotOffer::Queued(ticket) => {
                    let (slot, waited) = room.queue(ticket.place(), self.robot_wait(), client_left.as_mut()).await;
                    admission.queued = Some(waited);
                    slot
                }
            };
            admission.refusal = slot.is_none().then_some(NoPlace::Busy);
        }
        let mut guarded = None;
        if let Some(applicant) = applicant.filter(|_| admission.refusal.is_none() || !self.is_applied) {
            let key = match self.enter(&applicant, room, &mut admission.refusal) {
                Entry::Now(key) => Some(key),
                Entry::TurnedAway => None,
                Entry::Queued(ticket, max_wait) => {
                    let waiting = Waiting { guard: &self.guard, applicant, ticket: Some(ticket) };
                    let (key, waited) = room.queue(waiting.place(), max_wait.into(), client_left).await;
                    admission.queued = Some(admission.queued.unwrap_or_default() + waited);
                    key
                }
            };
            admission.refusal = admission.refusal.or(key.is_none().then_some(NoPlace::Crowd));
            let payer = applicant.ranking.payer.filter(|_| self.is_guarding()).map(|id| (Arc::clone(visitors), id));
            guarded = key.map(|key| GuardedPlace { guard: Arc::clone(&self.guard), key: Some(key), payer });
        }
        Admission { place: Place::new(slot, guarded), ..admission }
    }

    fn enter(&self, applicant: &Applicant, room: &WaitingRoom, refusal: &mut Option<NoPlace>) -> Entry {
        let (now, mut guard) = (coarse_now(), self.guard.state.lock());
        let is_allowed = guard.allows(applicant, now);
        if !is_allowed {
            refusal.get_or_insert(NoPlace::Crowd);
            if self.is_applied {
                return Entry::TurnedAway;
            }
        }
        let entry = guard.enter(applicant, &room.queued, now);
        match entry {
            Entry::Now(_) if is_allowed => guard.count(applicant, Fate::Passed),
            Entry::TurnedAway => guard.count(applicant, Fate::TurnedAway),
            Entry::Now(_) | Entry::Queued(..) => {}
        }
        entry
    }

    /// For a request whose end is not seen, so that it can have no place: whether the guard lets it pass.
    pub fn allows(&self, applicant: &Applicant, now: Monotonic) -> bool {
        let mut guard = self.guard.state.lock();
        let is_allowed = guard.allows(applicant, now);
        if is_allowed {
            guard.count(applicant, Fate::Passed);
        }
        is_allowed
    }

    /// In observe mode, whether it would be.
    pub fn is_guarding(&self) -> bool {
        self.guard.is_on.load(Relaxed)
    }

    /// Whether visitors can become regulars.
    pub fn is_calm(&self) -> bool {
        self.guard.is_calm.load(Relaxed)
    }

    pub fn note_press(&self) {
        self.guard.state.lock().note_press();
    }

    /// Call once a second.
    pub fn end_second(&self, now: Time) -> Option<GuardEvent> {
        self.change_guard(|guard| guard.end_second(now))
    }

    /// From when the present crowd was found to when it was last seen.
    pub fn present(&self) -> Option<Range<Timestamp>> {
        self.guard.state.lock().crowd.clone()
    }

    pub fn summary(&self) -> GuardSummary {
        self.guard.state.lock().summary()
    }

    pub fn copy(&self) -> GuardCopy {
        self.guard.state.lock().copy()
    }

    pub fn restore(&self, copy: GuardCopy, now: Monotonic) {
        self.change_guard(|guard| guard.restore(copy, now));
    }

    /// For how long a robot may queue for one of the robots' places.
    pub fn robot_wait(&self) -> Duration {
        self.robot_share.as_ref().map_or(Duration::ZERO, |share| share.max_wait)
    }

    pub fn robot_load(&self) -> QueueLoad {
        self.robot_queue.load()
    }

    /// For whatever can start or end the guard.
    fn change_guard<T>(&self, change: impl FnOnce(&mut Guard) -> T) -> T {
        let mut guard = self.guard.state.lock();
        let result = change(&mut guard);
        self.guard.is_on.store(guard.is_on(), Relaxed);
        self.guard.is_calm.store(guard.is_calm(), Relaxed);
        self.guard.is_limiting.store(guard.is_on() && self.is_applied, Relaxed);
        if guard.has_a_crowd() && self.is_applied {
            self.guard.crowd_found.notify_waiters();
        }
        result
    }
}

/// A request in the guard's queue, until it has its place or is dropped.
struct Waiting<'a> {
    guard: &'a SharedGuard,
    applicant: Applicant,
    ticket: Option<Ticket>,
}

impl Waiting<'_> {
    /// `None` if the request is shed to make room for another.
    async fn place(mut self) -> Option<HolderKey> {
        let key = (&mut self.ticket.as_mut()?.granted).await.ok()?;
        self.ticket = None;
        Some(key)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        let mut guard = self.guard.state.lock();
        guard.count(&self.applicant, if self.ticket.is_some() { Fate::TurnedAway } else { Fate::Waited });
        if let Some(key) = self.ticket.as_mut().and_then(|ticket| guard.leave_queue(ticket)) {
            guard.release(key, coarse_now());
        }
    }
}

impl RobotShare {
    fn of(config: &SiteConfig) -> Option<Self> {
        let origin = &config.origin;
        let classes = &origin.robot_classes.as_ref().unwrap_or(&config.wildcard).0;
        Some(Self {
            places: origin.robot_concurrency?.get() as usize,
            max_wait: origin.robot_wait.0,
            classes: classes.iter().copied().filter(|class| *class != Class::Browser).collect(),
            counts_named_clients: origin.robot_classes.is_none(),
        })
    }
}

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
