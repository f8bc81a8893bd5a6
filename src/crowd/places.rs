//! The requests that are at one origin, and those that wait for a place there.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use enum_map::{Enum, EnumMap};
use slab::Slab;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::applicant::{Applicant, Rank};
use super::observations::{OpenRequests, Sample};
use crate::time::{Micros, Monotonic};

const MAX_QUEUED: usize = 1024;

/// A call that is overdue by so much needs less proof to be taken for a long poll.
const LONG_POLL: Micros = Micros::from_seconds(2);

#[derive(Default)]
pub(super) struct Places {
    /// `None` while nobody has to wait.
    limit: Option<usize>,
    holders: Slab<Holder>,
    /// The holders that have not stepped aside.
    load: usize,
    /// Those of them that count against the limit.
    taken: EnumMap<Lane, usize>,
    /// Those of the latter that are sure to be work for the origin.
    working: usize,
    queues: EnumMap<Lane, BTreeMap<Priority, Waiter>>,
    tickets_given: u64,
}

/// Requests for disallowed paths have only a share of the places, so each lane has a queue of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Enum)]
enum Lane {
    AllowedWork,
    AllowedOrIdle,
    DisallowedForRegulars,
    DisallowedParts,
    DisallowedForStrangers,
}

/// The lowest goes first: by rank, then whoever has spent least, then the newest, since the oldest has often left.
type Priority = (Rank, Micros, Reverse<u64>);

#[derive(Clone, Copy, Debug)]
pub(super) struct HolderKey(usize);

/// A request's position in the queue.
pub(super) struct Ticket {
    lane: Lane,
    priority: Priority,
    /// Closes if the request is shed to make room for another.
    pub granted: oneshot::Receiver<HolderKey>,
}

#[derive(Clone, Copy)]
pub(super) struct Holder {
    pub applicant: Applicant,
    pub began: Monotonic,
    /// When it began, with itself.
    pub load: usize,
    /// False for a request from before the guard. Counting those would shut people out until the origin has caught up.
    pub is_counted: bool,
    pub is_answered: bool,
    is_idle: bool,
    waits_for_client: bool,
}

struct Waiter {
    applicant: Applicant,
    grant: oneshot::Sender<HolderKey>,
    /// Of the cap that all sites' queues share.
    permit: OwnedSemaphorePermit,
}

impl Places {
    /// Requests that are at the origin stay there, even if there are now fewer places.
    pub fn set_limit(&mut self, limit: Option<usize>, now: Monotonic) {
        self.limit = limit;
        self.grant_free_places(now);
    }

    /// The requests at the origin that have not stepped aside.
    pub fn load(&self) -> usize {
        self.load
    }

    pub fn queued(&self) -> usize {
        self.queues.values().map(BTreeMap::len).sum()
    }

    pub fn are_all_taken(&self) -> bool {
        self.limit.is_some_and(|limit| self.taken.values().sum::<usize>() >= limit)
    }

    /// The request that is first in each lane's queue.
    pub fn first_waiting(&self) -> impl Iterator<Item = &Applicant> {
        self.queues.values().filter_map(BTreeMap::first_key_value).map(|(_, waiter)| &waiter.applicant)
    }

    /// `None` if the request has to wait.
    pub fn try_take(&mut self, applicant: &Applicant, now: Monotonic) -> Option<HolderKey> {
        self.has_place_for(applicant).then(|| self.take(*applicant, now))
    }

    /// `None` if the queue is full of requests that go before this one. `room` caps the queues of all sites together.
    pub fn queue(&mut self, applicant: &Applicant, room: &Arc<Semaphore>) -> Option<Ticket> {
        self.tickets_given += 1;
        let priority = (applicant.ranking.rank, applicant.ranking.spent, Reverse(self.tickets_given));
        let free = (self.queued() < MAX_QUEUED).then(|| Arc::clone(room).try_acquire_owned().ok()).flatten();
        let permit = free.or_else(|| self.shed_behind(priority))?;
        let (lane, (grant, granted)) = (Lane::of(applicant), oneshot::channel());
        self.queues[lane].insert(priority, Waiter { applicant: *applicant, grant, permit });
        Some(Ticket { lane, priority, granted })
    }

    /// Gives the place that came at the moment when the request gave up, if one did.
    pub fn leave_queue(&mut self, ticket: &mut Ticket) -> Option<HolderKey> {
        self.queues[ticket.lane].remove(&ticket.priority);
        ticket.granted.try_recv().ok()
    }

    /// Gives the holder as it was before.
    pub fn note_answer(&mut self, key: HolderKey) -> Holder {
        let holder = &mut self.holders[key.0];
        std::mem::replace(holder, Holder { is_answered: true, ..*holder })
    }

    /// When it stops waiting, it counts again, even if that makes too many. Otherwise a slow body would escape the places.
    pub fn set_waits_for_client(&mut self, key: HolderKey, waits_for_client: bool, now: Monotonic) {
        self.replace(key, Holder { waits_for_client, ..self.holders[key.0] });
        self.grant_free_places(now);
    }

    pub fn release(&mut self, key: HolderKey, now: Monotonic) -> Holder {
        let holder = self.holders.remove(key.0);
        self.tally(&holder, -1);
        self.grant_free_places(now);
        holder
    }

    /// Frees the places of long polls and long transfers, and says what is left.
    ///
    /// A request is no burden if one that began well after it, at `latest_quick`, has been answered quickly.
    pub fn review(&mut self, slow_time: Micros, latest_quick: Option<Monotonic>, now: Monotonic) -> OpenRequests {
        let is_overdue = |holder: &Holder| holder.is_load() && now - holder.began > slow_time;
        let overdue = self.holders.iter().filter(|(_, holder)| is_overdue(holder));
        let overdue: Vec<_> = overdue.map(|(key, holder)| (HolderKey(key), *holder)).collect();
        let mut open = OpenRequests::default();
        for (key, holder @ Holder { applicant, began, load, .. }) in overdue {
            let is_overtaken = latest_quick.is_some_and(|later| later - began > slow_time);
            let is_long = now - began > slow_time + LONG_POLL;
            let is_idle = match applicant.ranking.rank {
                _ if applicant.is_navigation => false,
                Rank::Regular => is_overtaken || is_long,
                _ if applicant.may_be_idle() => is_overtaken,
                // Under the guard, a stranger's long poll must not keep the strangers' share to itself.
                rank => rank != Rank::Robot && holder.is_counted && is_overtaken && is_long,
            };
            if is_idle {
                self.replace(key, Holder { is_idle, ..holder });
            } else if !holder.is_answered && !applicant.has_body {
                let is_page = applicant.is_navigation || applicant.ranking.rank == Rank::Robot;
                open.overdue_pages += u32::from(is_page);
                open.overdue_unwanted += u32::from(applicant.is_unwanted());
                open.overdue_unwanted_pages += u32::from(is_page && applicant.is_unwanted());
                let is_latest = open.latest_overdue_page.is_none_or(|latest| latest.began < began);
                if is_page && !applicant.is_disallowed && is_latest {
                    open.latest_overdue_page = Some(Sample { began, load, time: now - began });
                }
            }
        }
        if self.holders.is_empty() {
            self.holders.shrink_to_fit();
        }
        open.load = self.load;
        self.grant_free_places(now);
        open
    }

    fn has_place_for(&self, applicant: &Applicant) -> bool {
        let (Some(limit), lane) = (self.limit, Lane::of(applicant)) else { return true };
        // If long polls have all the places, only a page that overtakes them can show what they are.
        let is_first_work = self.working == 0 && !applicant.may_be_idle();
        (is_first_work || !self.are_all_taken()) && lane.share_of(limit).is_none_or(|share| self.taken[lane] < share)
    }

    fn take(&mut self, applicant: Applicant, now: Monotonic) -> HolderKey {
        let holder = Holder {
            applicant,
            began: now,
            load: self.load + 1,
            is_counted: self.limit.is_some(),
            is_answered: false,
            is_idle: false,
            waits_for_client: false,
        };
        self.tally(&holder, 1);
        HolderKey(self.holders.insert(holder))
    }

    fn grant_free_places(&mut self, now: Monotonic) {
        if self.queued() == 0 {
            return;
        }
        while let Some((_, waiter)) = self.next_lane().and_then(|lane| self.queues[lane].pop_first()) {
            // A ticket leaves the queue before it is dropped, so somebody is listening.
            _ = waiter.grant.send(self.take(waiter.applicant, now));
        }
    }

    fn next_lane(&self) -> Option<Lane> {
        let firsts = self.queues.iter().filter_map(|(lane, queue)| Some((lane, queue.first_key_value()?)));
        let ready = firsts.filter(|(_, (_, waiter))| self.has_place_for(&waiter.applicant));
        ready.min_by_key(|(lane, (priority, _))| (self.is_flooded(*lane), **priority)).map(|(lane, _)| lane)
    }

    /// Scrapers that were once regulars would leave newcomers nothing. So they go first for only half of their share.
    fn is_flooded(&self, lane: Lane) -> bool {
        let is_past = |limit| self.queues[lane].len() > 4 * limit && 4 * self.taken[lane] >= limit;
        lane == Lane::DisallowedForRegulars && self.limit.is_some_and(is_past)
    }

    /// Sheds the request that would go last, if that is after `priority`, and gives its room.
    fn shed_behind(&mut self, priority: Priority) -> Option<OwnedSemaphorePermit> {
        let lasts = self.queues.values_mut().filter_map(BTreeMap::last_entry);
        Some(lasts.max_by_key(|last| *last.key()).filter(|last| *last.key() > priority)?.remove().permit)
    }

    fn replace(&mut self, key: HolderKey, holder: Holder) {
        let earlier = std::mem::replace(&mut self.holders[key.0], holder);
        self.tally(&earlier, -1);
        self.tally(&holder, 1);
    }

    fn tally(&mut self, holder: &Holder, change: isize) {
        let is_taken = holder.is_load() && holder.is_counted;
        for (count, applies) in [
            (&mut self.load, holder.is_load()),
            (&mut self.taken[Lane::of(&holder.applicant)], is_taken),
            (&mut self.working, is_taken && !holder.applicant.may_be_idle()),
        ] {
            *count = count.saturating_add_signed(if applies { change } else { 0 });
        }
    }
}

impl Holder {
    fn is_load(&self) -> bool {
        !self.is_idle && !self.waits_for_client
    }
}

impl Lane {
    fn of(applicant: &Applicant) -> Self {
        match applicant.ranking.rank {
            _ if !applicant.is_disallowed && applicant.may_be_idle() => Self::AllowedOrIdle,
            _ if !applicant.is_disallowed => Self::AllowedWork,
            _ if applicant.ranking.is_from_a_page => Self::DisallowedParts,
            Rank::Regular => Self::DisallowedForRegulars,
            _ => Self::DisallowedForStrangers,
        }
    }

    fn share_of(self, places: usize) -> Option<usize> {
        match self {
            Self::AllowedWork | Self::AllowedOrIdle => None,
            Self::DisallowedForRegulars | Self::DisallowedParts => Some((places / 2).max(1)),
            Self::DisallowedForStrangers => Some((places / 8).max(1)),
        }
    }
}
