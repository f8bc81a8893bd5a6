//! The clients that have come to one site, by name, and what each has done there.

use std::hash::BuildHasher;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock};

use arc_swap::ArcSwap;
use enum_map::EnumMap;
use foldhash::HashMap;
use jiff::Timestamp;
use parking_lot::Mutex;

use super::activity::{BrokenLines, ClientActivity, NameKind};
use super::counters::{Outcomes, Usage};
use super::counts::{Counts, Measure};
use super::heaviest::Heaviest;
use crate::client::{Class, Identity, Verification};
use crate::message::{Request, recorded_user_agent};
use crate::policy::{CACHE_LIFE, Decision, PassReason, Reason, Refusal, Verdict};
use crate::time::AtomicTimestamp;

/// Even names from the file are capped, since a file can hold a million.
const MAX_LISTED: usize = 2000;

const MAX_HEADER_BYTES: usize = 400;

#[derive(Default)]
pub struct Clients {
    /// Replaced whole when a name is first seen, so that counting takes no lock.
    pub listed: ArcSwap<HashMap<Arc<str>, Arc<ClientStats>>>,
    /// With a hash of each name, which is quicker to look through.
    unlisted: Mutex<Heaviest<(u64, Arc<ClientStats>)>>,
    /// They have no cap, so a flood of names cannot hide refused people.
    unnamed: EnumMap<Class, OnceLock<Arc<ClientStats>>>,
}

impl Clients {
    /// `None` where there is no room for the name.
    pub(super) fn listed(&self, name: &str, identity: &Identity) -> Option<Arc<ClientStats>> {
        loop {
            let known = self.listed.load();
            match known.get(name) {
                Some(client) => return Some(Arc::clone(client)),
                None if known.len() >= MAX_LISTED => return None,
                None => {}
            }
            let mut more = HashMap::clone(&known);
            more.insert(name.into(), ClientStats::new(name, NameKind::Listed, identity));
            self.listed.compare_and_swap(&*known, Arc::new(more));
        }
    }

    pub(super) fn unlisted(&self, name: &str, decision: &Decision, room: usize) -> Arc<ClientStats> {
        let weight = 1 + u64::from(decision.verdict.refusal().is_some());
        let hash = foldhash::fast::FixedState::default().hash_one(name);
        let is_same = |(known, client): &(u64, Arc<ClientStats>)| *known == hash && *client.name == *name;
        let new = || (hash, ClientStats::new(name, NameKind::Unlisted, &decision.identity));
        Arc::clone(&self.unlisted.lock().add(room, weight, is_same, new).1)
    }

    pub(super) fn unnamed(&self, identity: &Identity) -> Arc<ClientStats> {
        let class = identity.class;
        Arc::clone(self.unnamed[class].get_or_init(|| ClientStats::new(class.unnamed(), NameKind::Unnamed, identity)))
    }

    /// Also says whether a name has had to make room since the last call.
    pub(super) fn take_activity(&self) -> (Vec<ClientActivity>, bool) {
        let (unlisted, is_cut): (Vec<_>, _) = {
            let unlisted = &mut *self.unlisted.lock();
            (unlisted.iter().map(|(_, client)| Arc::clone(client)).collect(), std::mem::take(&mut unlisted.is_cut))
        };
        let listed = self.listed.load();
        let all = listed.values().chain(&unlisted).chain(self.unnamed.values().filter_map(OnceLock::get));
        (all.filter_map(|client| client.take_activity()).collect(), is_cut || listed.len() >= MAX_LISTED)
    }

    pub(super) fn forget_absent(&self, now: Timestamp) {
        let is_recent = |seen| now.duration_since(seen) < CACHE_LIFE;
        self.unlisted.lock().retain(|(_, client)| client.last_seen.load().is_some_and(is_recent));
    }
}

/// What one named client has done on one site.
#[derive(Default)]
pub struct ClientStats {
    pub name: Arc<str>,
    name_kind: NameKind,
    pub class: Class,
    header: Arc<str>,
    pub outcomes: Outcomes,
    pub outcomes_without_impostors: Outcomes,
    pub usage: Usage,
    pub robots_fetches: AtomicU64,
    pub last_robots_fetch: AtomicTimestamp,
    pub last_seen: AtomicTimestamp,
    pub last_judged: LastJudged,
    verified: AtomicU64,
    impostors: AtomicU64,
    refused_impostors: AtomicU64,
    violations: AtomicU64,
    unbound: AtomicU64,
    unbound_disallowed: AtomicU64,
    minute_start: AtomicTimestamp,
    this_minute: AtomicU32,
    /// The counts that `take_activity` has given already.
    taken: Mutex<Counts>,
    // `take_activity` starts the rest anew.
    first_seen: AtomicTimestamp,
    hours: [AtomicU32; 24],
    busiest_minute: AtomicU32,
    broken: Mutex<BrokenLines>,
}

/// To the microsecond, so that it tells a request before a change of the rules from one after it.
#[derive(Default)]
pub struct LastJudged(AtomicI64);

impl LastJudged {
    pub(super) fn set(&self, time: Timestamp) {
        self.0.store(time.as_microsecond(), Relaxed);
    }

    pub fn is_since(&self, time: Timestamp) -> bool {
        self.0.load(Relaxed) >= time.as_microsecond()
    }
}

impl ClientStats {
    pub(super) fn new(name: &str, name_kind: NameKind, identity: &Identity) -> Arc<Self> {
        let header = recorded_user_agent(identity.header, MAX_HEADER_BYTES).into();
        Arc::new(Self { name: name.into(), name_kind, class: identity.class, header, ..Self::default() })
    }

    pub(super) fn record(&self, request: &Request, decision: &Decision, rule: &str) {
        self.outcomes.count(decision);
        if decision.verification == Verification::Impostor {
            self.impostors.fetch_add(1, Relaxed);
            self.refused_impostors.fetch_add(decision.verdict.refusal().is_some().into(), Relaxed);
        } else {
            self.outcomes_without_impostors.count(decision);
        }
        if decision.verification == Verification::Verified {
            self.verified.fetch_add(1, Relaxed);
        }
        self.note_time(request.time.wall);
        self.last_judged.set(request.time.wall);
        match decision.verdict {
            Verdict::Pass(PassReason::RobotsTxt) => {
                self.robots_fetches.fetch_add(1, Relaxed);
                self.last_robots_fetch.store(request.time.wall.max(self.last_robots_fetch.load().unwrap_or_default()));
            }
            // A client that is shed has broken no rule.
            Verdict::Pass(_) | Verdict::Refuse(Refusal { reason: Reason::Busy | Reason::Crowd, .. }) => {}
            Verdict::Refuse(refusal) => {
                self.violations.fetch_add(refusal.line.is_some().into(), Relaxed);
                self.broken.lock().note(refusal.reason, decision, rule, request);
            }
        }
    }

    pub fn count_unbound(&self, is_disallowed_for_others: bool) {
        self.unbound.fetch_add(1, Relaxed);
        self.unbound_disallowed.fetch_add(is_disallowed_for_others.into(), Relaxed);
    }

    /// What it has done since the last call, if anything.
    pub(super) fn take_activity(&self) -> Option<ClientActivity> {
        let (taken, all) = (&mut *self.taken.lock(), self.counts());
        let counts = all - std::mem::replace(taken, all);
        (!counts.is_zero()).then(|| ClientActivity {
            name: Arc::clone(&self.name),
            name_kind: self.name_kind,
            class: self.class,
            header: Arc::clone(&self.header),
            counts,
            first_seen: self.first_seen.take(),
            last_seen: self.last_seen.load(),
            last_robots_fetch: self.last_robots_fetch.load(),
            busiest_minute: self.busiest_minute.swap(0, Relaxed),
            hours: self.hours.each_ref().map(|hour| hour.swap(0, Relaxed)),
            broken: std::mem::take(&mut self.broken.lock()),
        })
    }

    fn counts(&self) -> Counts {
        let mut counts = self.outcomes.counts() + self.usage.counts();
        counts[Measure::Impostors] = self.impostors.load(Relaxed);
        counts[Measure::RefusedImpostors] = self.refused_impostors.load(Relaxed);
        counts[Measure::RobotsFetches] = self.robots_fetches.load(Relaxed);
        counts[Measure::Verified] = self.verified.load(Relaxed);
        counts[Measure::Violations] = self.violations.load(Relaxed);
        counts[Measure::Unbound] = self.unbound.load(Relaxed);
        counts[Measure::UnboundDisallowed] = self.unbound_disallowed.load(Relaxed);
        counts
    }

    /// Plain loads and stores: a race costs these figures one request at most.
    fn note_time(&self, now: Timestamp) {
        if self.first_seen.load().is_none_or(|first| now < first) {
            self.first_seen.store(now);
        }
        self.last_seen.store(now.max(self.last_seen.load().unwrap_or_default()));
        // Against the minute that is being counted, and not the latest one, since logs may come newest first.
        let (second, counted) = (now.as_second(), self.minute_start.load().unwrap_or_default().as_second());
        let is_new_minute = second / 60 > counted / 60 || second < counted - 60;
        if is_new_minute {
            self.minute_start.store(now);
        }
        let this_minute = if is_new_minute { 1 } else { self.this_minute.load(Relaxed).saturating_add(1) };
        self.this_minute.store(this_minute, Relaxed);
        self.busiest_minute.store(this_minute.max(self.busiest_minute.load(Relaxed)), Relaxed);
        let hour = &self.hours[(second.rem_euclid(86_400) / 3600) as usize];
        hour.store(hour.load(Relaxed).saturating_add(1), Relaxed);
    }
}
