//! One site's guard against crowds: when it starts, whom it lets through, and when it ends.

use std::ops::Range;
use std::sync::Arc;

use enum_map::{Enum, EnumMap};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;
use tokio::sync::Semaphore;

use super::applicant::{Applicant, Rank};
use super::demand::Demand;
use super::limit::PlaceLimit;
use super::observations::{AnswerKind, LastSampled, Observations, SITE_MEMORY, Sample, SampleKind};
use super::places::{HolderKey, Places, Ticket};
use super::pressure::Pressure;
use super::strain::{CallTimes, Cause, Strain, slow_time};
use crate::config::GuardMode;
use crate::policy::RateState;
use crate::robots::Limit;
use crate::time::{Micros, Monotonic, Time};

/// With `guard = "on"`, no load shows how many to start with.
const PLACES_WITHOUT_A_CROWD: usize = 16;

/// The origin's speed under a crowd says little about its speed without it, so it gets at least so many on trust.
const PLACES_ON_TRUST: usize = 8;

/// On an origin whose pages are slower than this, a regular's balance stretches to as many pages.
const PAGE_TIME_OF_A_BALANCE: Micros = Micros(250_000);

#[derive(Clone, Copy)]
pub(super) struct Settings {
    pub mode: GuardMode,
    /// What strangers who have not pressed get of disallowed paths, all together.
    pub allowance: Limit,
    /// False in observe mode, where nobody waits.
    pub is_applied: bool,
}

pub(super) struct Guard {
    settings: Settings,
    demand: Demand,
    strain: Strain,
    calls: CallTimes,
    places: Places,
    seen: Observations,
    pressure: Pressure,
    allowance: RateState,
    /// `None` while the guard is off.
    on: Option<OnDuty>,
    last_start: Option<Timestamp>,
    /// From when the present crowd was found to when it was last seen.
    pub crowd: Option<Range<Timestamp>>,
    last_sampled: LastSampled,
    counts: Counts,
}

struct OnDuty {
    limit: PlaceLimit,
    since: Timestamp,
}

pub(super) enum Entry {
    Now(HolderKey),
    /// With the longest wait.
    Queued(Ticket, Micros),
    TurnedAway,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enum, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Fate {
    Passed,
    /// It passed, after a wait.
    Waited,
    TurnedAway,
}

/// Of the requests that came while the guard was on.
type Counts = EnumMap<Rank, EnumMap<Fate, u64>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GuardEvent {
    Started {
        load: usize,
        usual: Micros,
    },
    /// Fewer places did not make pages quicker than this.
    OriginIsSlow(Micros),
    Ended,
}

#[derive(Serialize)]
pub struct GuardSummary {
    /// In observe mode, whether it would be on.
    pub guard: bool,
    pub since: Option<Timestamp>,
    pub places: Option<usize>,
    /// Since the process started.
    pub last_start: Option<Timestamp>,
    #[serde(skip)]
    pub counts: Counts,
}

/// What an upgrade hands to the next release. Fields may be added, but never changed.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct GuardCopy {
    demand: Demand,
    strain: Strain,
    calls: CallTimes,
    on_since: Option<Timestamp>,
    crowd_since: Option<Timestamp>,
    places: usize,
    own_time: Option<Micros>,
}

impl Guard {
    pub fn new(settings: Settings, now: Time) -> Self {
        let mut guard = Self {
            settings: Settings { mode: GuardMode::Off, ..settings },
            demand: Demand::default(),
            strain: Strain::default(),
            calls: CallTimes::default(),
            places: Places::default(),
            seen: Observations::default(),
            pressure: Pressure::default(),
            allowance: RateState::default(),
            on: None,
            last_start: None,
            crowd: None,
            last_sampled: LastSampled::default(),
            counts: Counts::default(),
        };
        guard.configure(settings, now);
        guard
    }

    /// A guard that is on stays on, unless the new mode is "off", or it was on only for the old mode.
    pub fn configure(&mut self, settings: Settings, now: Time) {
        let was_forced = std::mem::replace(&mut self.settings, settings).mode == GuardMode::On;
        match settings.mode {
            GuardMode::On if self.on.is_none() => {
                let limit = PlaceLimit::new(PLACES_WITHOUT_A_CROWD, true, now.monotonic);
                self.on = Some(OnDuty { limit, since: now.wall });
            }
            GuardMode::Auto if was_forced && self.pressure.has_passed() => self.on = None,
            GuardMode::Off => self.on = None,
            GuardMode::On | GuardMode::Auto => {}
        }
        self.apply_limit(now.monotonic);
    }

    pub fn is_on(&self) -> bool {
        self.on.is_some()
    }

    /// Whether visitors can become regulars.
    pub fn is_calm(&self) -> bool {
        !self.is_on() || self.settings.mode == GuardMode::On && self.pressure.has_passed()
    }

    /// Whether it is on against a crowd, and not only for a trial or by its mode.
    pub fn has_a_crowd(&self) -> bool {
        !self.is_calm() && self.on.as_ref().is_some_and(|on| on.limit.time_on_trial().is_none())
    }

    /// The first step, and the only one where the origin cannot be seen: whether the allowance covers the request.
    pub fn allows(&mut self, applicant: &Applicant, now: Monotonic) -> bool {
        self.demand.count(applicant);
        if !applicant.is_rationed() || self.on.as_ref().is_none_or(|on| on.limit.time_on_trial().is_some()) {
            return true;
        }
        let limit = self.settings.allowance;
        if self.allowance.wait(&limit, &[limit], now) > Micros::ZERO {
            self.count(applicant, Fate::TurnedAway);
            return false;
        }
        self.allowance = self.allowance.charged(&[limit], now);
        true
    }

    /// Both steps in one.
    pub fn enter_if_off(&mut self, applicant: &Applicant, now: Monotonic) -> Option<HolderKey> {
        (!self.is_on() && self.allows(applicant, now)).then(|| self.places.try_take(applicant, now))?
    }

    /// The second step. `room` caps the queued requests of all sites together.
    pub fn enter(&mut self, applicant: &Applicant, room: &Arc<Semaphore>, now: Monotonic) -> Entry {
        if let Some(key) = self.places.try_take(applicant, now) {
            return Entry::Now(key);
        }
        self.seen.note_wait(applicant, self.places.are_all_taken());
        match self.places.queue(applicant, room) {
            Some(ticket) => Entry::Queued(ticket, self.max_wait(applicant)),
            None => Entry::TurnedAway,
        }
    }

    /// Ends a wait, and gives the place if one has come.
    pub fn leave_queue(&mut self, ticket: &mut Ticket) -> Option<HolderKey> {
        self.places.leave_queue(ticket)
    }

    /// Call once for each request that `allows` has passed.
    pub fn count(&mut self, applicant: &Applicant, fate: Fate) {
        if self.is_on() {
            self.counts[applicant.ranking.rank][fate] += 1;
            // Or programs that poll would keep the guard on for ever, and never become regulars.
            if !applicant.is_retry {
                self.pressure.count(applicant, fate == Fate::TurnedAway);
            }
        }
    }

    pub fn note_press(&mut self) {
        self.pressure.note_press();
    }

    /// Says whether the request keeps its place until the origin has sent all of it. If not, it has been released.
    pub fn note_answer(&mut self, key: HolderKey, kind: AnswerKind, now: Monotonic) -> bool {
        let holder = self.places.note_answer(key);
        let load = holder.load.max(self.places.load());
        let sample = Sample { began: holder.began, load, time: now - holder.began };
        let is_quick = sample.time <= slow_time(self.target());
        self.seen.answers += 1;
        self.pressure.note_answer(&holder.applicant, sample.time);
        if kind == AnswerKind::Data && holder.applicant.ranking.is_from_a_page {
            self.seen.add_call(sample);
        }
        match kind {
            AnswerKind::Unavailable => self.seen.unavailable += 1,
            _ if holder.applicant.has_body => {}
            AnswerKind::Data | AnswerKind::Other => self.seen.add_sample(SampleKind::Other, sample, is_quick),
            AnswerKind::Page => {
                let is_disallowed = holder.applicant.is_disallowed;
                let kind = if is_disallowed { SampleKind::DisallowedPage } else { SampleKind::AllowedPage };
                self.seen.add_sample(kind, sample, is_quick);
            }
        }
        if !holder.is_counted {
            self.places.release(key, now);
        }
        holder.is_counted
    }

    pub fn set_waits_for_client(&mut self, key: HolderKey, waits: bool, now: Monotonic) {
        self.places.set_waits_for_client(key, waits, now);
    }

    /// Gives what the request costs a regular.
    pub fn release(&mut self, key: HolderKey, now: Monotonic) -> Micros {
        let holder = self.places.release(key, now);
        self.seen.abandoned += u32::from(!holder.is_answered);
        (now - holder.began).scaled(PAGE_TIME_OF_A_BALANCE.ratio(self.target()).min(1.0))
    }

    /// Call once a second.
    pub fn end_second(&mut self, now: Time) -> Option<GuardEvent> {
        let mut seen = std::mem::take(&mut self.seen);
        self.last_sampled.note(&seen, now.monotonic);
        // Assets may be quick while the application is full, so they count only where there are no pages.
        let has_pages = self.last_sampled.best_within(SITE_MEMORY, now.monotonic) != SampleKind::Other;
        let latest_quick = if has_pages { seen.latest_quick_page } else { seen.latest_quick_answer };
        seen.at_the_end = self.places.review(slow_time(self.target()), latest_quick, now.monotonic);
        self.places.first_waiting().for_each(|applicant| seen.note_wait(applicant, self.places.are_all_taken()));
        self.strain.end_second(&seen, !has_pages && self.demand.is_learned());
        self.demand.end_second(self.is_calm() && !self.strain.is_strained());
        self.calls.end_second(&seen, self.is_calm() && !self.demand.is_a_new_crowd());

        let event = if self.is_on() { self.go_on_or_end(&seen, now) } else { self.start_if_needed(&seen, now) };
        if let Some(page) = seen.page_sample().filter(|_| self.is_calm() || self.strain.is_learning()) {
            self.strain.learn(page.time);
        }
        self.apply_limit(now.monotonic);
        let known = self.crowd.take().unwrap_or(now.wall..now.wall);
        let last_seen = if self.pressure.is_high() { now.wall } else { known.end };
        self.crowd = self.has_a_crowd().then_some(known.start..last_seen);
        event
    }

    fn start_if_needed(&mut self, seen: &Observations, now: Time) -> Option<GuardEvent> {
        let by_pages = self.strain.cause_to_guard(seen, &self.demand).map(|cause| (cause, self.target()));
        let has_slow_calls = self.demand.is_a_new_crowd() && self.calls.show_a_queue();
        let by_calls = has_slow_calls.then_some((Cause::Overload, self.calls.usual));
        let (cause, usual) = by_pages.or(by_calls).filter(|_| self.settings.mode == GuardMode::Auto)?;
        let load = seen.at_the_end.load;
        let limit = match cause {
            Cause::Doubt(_) if !self.settings.is_applied => return None,
            Cause::Doubt(before) => PlaceLimit::for_a_trial(before, now.monotonic),
            Cause::Overload => {
                // By Little's law, twice what the present answers would need at their usual speed.
                let needed = (usual * 2 * seen.answers).ceil_seconds() as usize;
                PlaceLimit::new((load / 4).min(needed.max(PLACES_ON_TRUST)), false, now.monotonic)
            }
        };
        (self.on, self.last_start) = (Some(OnDuty { limit, since: now.wall }), Some(now.wall));
        self.pressure.note_start(now.monotonic);
        Some(GuardEvent::Started { load, usual })
    }

    fn go_on_or_end(&mut self, seen: &Observations, now: Time) -> Option<GuardEvent> {
        let (usual, limit) = (self.strain.usual(&self.demand), &mut self.on.as_mut()?.limit);
        let (was_on_trial, earlier_own_time) = (limit.time_on_trial().is_some(), limit.own_time);
        if self.settings.is_applied {
            limit.end_second(seen, &self.last_sampled, usual, now.monotonic);
        }
        let own_time = limit.own_time.filter(|time| *time > usual);
        let has_proved_slow = limit.own_time > earlier_own_time;
        // In observe mode nobody queues, and the origin bears the crowd.
        let waiting =
            if self.settings.is_applied || !self.strain.is_strained() { self.places.queued() } else { usize::MAX };
        self.pressure.end_second(waiting, self.demand.usual_unwanted_rate());

        let is_over = was_on_trial && has_proved_slow || self.pressure.has_passed();
        if !is_over || self.settings.mode == GuardMode::On {
            return own_time.filter(|_| has_proved_slow && earlier_own_time.is_none()).map(GuardEvent::OriginIsSlow);
        }
        own_time.inspect(|time| self.strain.start_afresh(*time));
        self.on = None;
        self.strain.forget_run();
        self.calls.forget_run();
        self.pressure.note_end(now.monotonic);
        Some(GuardEvent::Ended)
    }

    fn apply_limit(&mut self, now: Monotonic) {
        let limit = self.on.as_ref().filter(|_| self.settings.is_applied).map(|on| on.limit.places);
        self.places.set_limit(limit, now);
    }

    /// The time that a page should take.
    fn target(&self) -> Micros {
        let usual = self.strain.usual(&self.demand);
        self.on.as_ref().map_or(usual, |on| on.limit.target(usual))
    }

    /// A press would gain a regular or a page's part nothing, and git or a form's post cannot press. So they wait longest.
    fn max_wait(&self, applicant: &Applicant) -> Micros {
        let seconds = match applicant.ranking.rank {
            Rank::Regular | Rank::Part => 20,
            Rank::Pressed if !applicant.is_navigation => 20,
            Rank::Pressed => 5,
            Rank::Stranger => 1,
            Rank::Robot => 2,
        };
        let page_time = self.on.as_ref().and_then(|on| on.limit.time_on_trial()).unwrap_or_else(|| self.target());
        Micros::from_seconds(seconds) + (page_time * 3).min(Micros::from_seconds(10))
    }

    pub fn summary(&self) -> GuardSummary {
        GuardSummary {
            guard: self.is_on(),
            since: self.on.as_ref().map(|on| on.since),
            places: self.on.as_ref().map(|on| on.limit.places),
            last_start: self.last_start,
            counts: self.counts,
        }
    }

    pub fn copy(&self) -> GuardCopy {
        let against_a_crowd = self.on.as_ref().filter(|_| !self.is_calm());
        GuardCopy {
            demand: self.demand.clone(),
            strain: self.strain.clone(),
            calls: self.calls.clone(),
            on_since: against_a_crowd.map(|on| on.since),
            crowd_since: self.crowd.as_ref().map(|crowd| crowd.start),
            places: against_a_crowd.map_or(0, |on| on.limit.places),
            own_time: against_a_crowd.and_then(|on| on.limit.own_time),
        }
    }

    pub fn restore(&mut self, copy: GuardCopy, now: Monotonic) {
        (self.demand, self.strain, self.calls) = (copy.demand, copy.strain, copy.calls);
        if let Some(since) = copy.on_since.filter(|_| self.settings.mode != GuardMode::Off) {
            let mut limit = PlaceLimit::new(copy.places, false, now);
            limit.own_time = copy.own_time;
            (self.on, self.last_start) = (Some(OnDuty { limit, since }), Some(since));
            self.crowd = copy.crowd_since.map(|since| since..since);
            self.pressure.note_start(now);
            self.apply_limit(now);
        }
    }
}
