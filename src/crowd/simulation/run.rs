//! One run of a simulation: visits become requests, and those meet the guard and the origin.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use fastrand::Rng;
use jiff::Timestamp;
use slab::Slab;
use tokio::sync::Semaphore;

use super::origin::Backlog;
use super::traffic::{Behaviour, Figures, Outcome, Pace, Resource, Scenario};
use crate::crowd::guard::{Entry, Fate, Guard, Settings};
use crate::crowd::places::{HolderKey, Ticket};
use crate::crowd::{AnswerKind, Applicant, Credentials, Rank, Visitors};
use crate::robots::Limit;
use crate::time::{Micros, Monotonic, Time};

/// A visit counts as served if its page and its parts take no longer, beyond what they are idle by their nature.
const DEADLINE: f64 = 10.0;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    EndSecond,
    Arrive(usize),
    Press(usize),
    GiveUp(usize, u64),
    BodySent(usize),
    Answer(usize),
    Finish(usize),
}

#[derive(Clone, Copy)]
struct Visit {
    traffic: usize,
    visitor: u64,
    resource: Resource,
    began: f64,
    open_requests: usize,
    has_pressed: bool,
    has_failed: bool,
}

#[derive(Clone, Copy)]
struct Request {
    visit: usize,
    resource: Resource,
    applicant: Applicant,
    key: Option<HolderKey>,
}

struct Run<'a> {
    scenario: &'a Scenario,
    random: Rng,
    guard: Guard,
    visitors: Visitors,
    room: Arc<Semaphore>,
    now: f64,
    agenda: BinaryHeap<Reverse<(Micros, Event)>>,
    backlog: Backlog,
    visits: Slab<Visit>,
    requests: Slab<Request>,
    /// Each with a number of its own, since a request's is used again.
    waiting: Vec<(usize, u64, Ticket)>,
    outcome: Outcome,
}

impl Scenario {
    /// Runs it with several seeds, and prints each outcome for a test that fails.
    pub fn runs(&self) -> impl Iterator<Item = Outcome> {
        let seeds = std::env::var("SIMULATION_SEEDS").map_or(2, |count| count.parse().unwrap());
        (0..seeds).map(|seed| self.run(seed))
    }

    pub fn run(&self, seed: u64) -> Outcome {
        let outcome = play(self, seed);
        println!("seed {seed}: {:?}, noticed by {}", outcome.events, outcome.noticed);
        for (name, figures) in &outcome.of {
            let (served, pressed, wait) = (figures.served(), figures.pressed(), figures.mean_wait());
            println!(
                "  {name}: served {served:.3}, pressed {pressed:.3}, wait {wait:.2}, used {:.2}",
                figures.origin_used
            );
        }
        outcome
    }
}

fn play(scenario: &Scenario, seed: u64) -> Outcome {
    let allowance = Limit { interval: Micros::from_seconds(2), burst: 5, line: 0 };
    let settings = Settings { mode: scenario.mode, allowance, is_applied: scenario.is_applied };
    let mut run = Run {
        scenario,
        random: Rng::with_seed(seed),
        guard: Guard::new(settings, Timestamp::UNIX_EPOCH.into()),
        visitors: Visitors::default(),
        room: Arc::new(Semaphore::new(4096)),
        now: 0.0,
        agenda: BinaryHeap::new(),
        backlog: Backlog::default(),
        visits: Slab::new(),
        requests: Slab::new(),
        waiting: Vec::new(),
        outcome: Outcome::default(),
    };
    run.play();
    run.outcome
}

impl Run<'_> {
    fn play(&mut self) {
        self.plan(1.0, Event::EndSecond);
        for (number, traffic) in self.scenario.traffic.iter().enumerate() {
            let at_once = if let Pace::Connections(count) = traffic.pace { count } else { 1 };
            for _ in 0..at_once {
                let start = traffic.during.start + self.random.f64();
                self.plan(start, Event::Arrive(number));
            }
        }
        while self.now < self.scenario.judged.end + 100.0 {
            let Reverse((planned, event)) = *self.agenda.peek().unwrap();
            let planned = planned.0 as f64 / 1e6;
            if let Some(done) = self.backlog.next_end(&self.scenario.origin).filter(|done| *done < planned) {
                self.now = done.max(self.now);
                let Some(request) = self.backlog.take_done(&self.scenario.origin, self.now) else { continue };
                let resource = self.requests[request].resource;
                let answered = self.scenario.origin.answer_time(resource != Resource::Asset, self.now);
                self.plan(answered - self.now + resource.idle_time(), Event::Answer(request));
                continue;
            }
            self.agenda.pop();
            self.now = planned.max(self.now);
            self.handle(event);
            self.start_granted();
        }
    }

    fn handle(&mut self, event: Event) {
        let now = self.time().monotonic;
        match event {
            Event::EndSecond => {
                self.outcome.events.extend(self.guard.end_second(self.time()).map(|event| (self.now as u32, event)));
                if self.guard.has_a_crowd() && self.scenario.is_applied {
                    self.cut_off();
                }
                if (self.now as u32).is_multiple_of(3600) {
                    self.visitors.forget_the_absent(now);
                }
                self.plan(1.0, Event::EndSecond);
            }
            Event::Arrive(traffic) => self.arrive(traffic),
            Event::Press(visit) => {
                self.guard.note_press();
                self.visits[visit].has_pressed = true;
                self.ask(visit, self.visits[visit].resource);
                self.end_request_of(visit);
            }
            Event::GiveUp(request, number) => {
                let Some(place) = self.waiting.iter().position(|waiting| waiting.1 == number) else { return };
                assert!(self.guard.leave_queue(&mut self.waiting.swap_remove(place).2).is_none());
                self.guard.count(&self.requests[request].applicant, Fate::TurnedAway);
                self.turn_away(request);
            }
            Event::BodySent(request) => {
                self.guard.set_waits_for_client(self.requests[request].key.unwrap(), false, now);
                self.start_work(request);
            }
            Event::Answer(request) => self.answer(request),
            Event::Finish(request) => self.release(request),
        }
    }

    fn arrive(&mut self, number: usize) {
        let traffic = &self.scenario.traffic[number];
        if self.now >= traffic.during.end {
            return;
        }
        let rate = match traffic.pace {
            Pace::PerSecond(rate) | Pace::Growing(rate) => Some(rate),
            Pace::Connections(_) => None,
        };
        if let Some(rate) = rate {
            let gap = -(1.0 - self.random.f64()).ln() / rate;
            self.plan(gap, Event::Arrive(number));
        }
        let progress = (self.now - traffic.during.start) / (traffic.during.end - traffic.during.start);
        if matches!(traffic.pace, Pace::Growing(_)) && self.random.f64() > progress {
            return;
        }
        let visitor = match traffic.members {
            (0, _) => self.random.u64(..),
            (count, first) => first + self.random.u64(..count),
        };
        let resource = *self.random.choice(traffic.asks_for).unwrap();
        let (began, has_pressed, has_failed) = (self.now, resource.has_body(), false);
        let visit = Visit { traffic: number, visitor, resource, began, open_requests: 0, has_pressed, has_failed };
        let visit = self.visits.insert(visit);
        if let Some(figures) = self.figures_of(visit) {
            figures.visits += 1;
        }
        self.ask(visit, resource);
    }

    /// As the gate does for a request that passes robots.txt.
    fn ask(&mut self, visit: usize, resource: Resource) {
        self.visits[visit].open_requests += 1;
        let (Visit { visitor, has_pressed, .. }, now) = (self.visits[visit], self.time().monotonic);
        let behaviour = self.behaviour_of(visit);
        let is_navigation = behaviour.renders() && resource.is_html();
        let credentials =
            Credentials { visitor, accounts: &[], client: behaviour.client(), is_navigation, has_pressed };
        let ranking = self.visitors.rank(&credentials, self.guard.is_calm(), now);
        let (is_disallowed, has_body) = (resource.is_disallowed(), resource.has_body());
        let is_retry = matches!(resource, Resource::LongPoll | Resource::Call)
            && ranking.rank > Rank::Part
            && self.guard.is_on()
            && self.visitors.is_retry(!visitor, now);
        let mut applicant =
            Applicant { ranking, visitor, is_retry, is_navigation, is_disallowed, has_body, may_be_cut_off: false };
        applicant.may_be_cut_off = applicant.is_rationed() && !self.guard.is_on();
        let request = self.requests.insert(Request { visit, resource, applicant, key: None });
        if !self.guard.allows(&applicant, now) && self.scenario.is_applied {
            self.outcome.noticed += 1;
            return self.turn_away(request);
        }
        match self.guard.enter(&applicant, &self.room, now) {
            Entry::Now(key) => return self.start(request, key, Fate::Passed),
            Entry::Queued(ticket, max_wait) => {
                let number = self.random.u64(..);
                self.waiting.push((request, number, ticket));
                self.plan(max_wait.0 as f64 / 1e6, Event::GiveUp(request, number));
            }
            Entry::TurnedAway => {
                self.guard.count(&applicant, Fate::TurnedAway);
                self.turn_away(request);
            }
        }
        self.outcome.noticed += 1;
    }

    fn cut_off(&mut self) {
        let may_be_cut_off = |request: usize| self.requests[request].applicant.may_be_cut_off;
        for request in self.backlog.hang_up(&self.scenario.origin, self.now, may_be_cut_off) {
            self.guard.release(self.requests[request].key.unwrap(), self.time().monotonic);
            self.turn_away(request);
        }
    }

    fn start_granted(&mut self) {
        for place in (0..self.waiting.len()).rev() {
            if let Ok(key) = self.waiting[place].2.granted.try_recv() {
                let request = self.waiting.swap_remove(place).0;
                self.start(request, key, Fate::Waited);
            }
        }
    }

    fn start(&mut self, request: usize, key: HolderKey, fate: Fate) {
        let (Request { applicant, resource, .. }, now) = (self.requests[request], self.time().monotonic);
        self.requests[request].key = Some(key);
        self.guard.count(&applicant, fate);
        if applicant.is_navigation && !self.guard.is_calm() {
            self.visitors.note_page(applicant.visitor, now);
        }
        match resource {
            Resource::Cached | Resource::Shell => self.plan(0.001, Event::Answer(request)),
            Resource::Upload => {
                // On a calm site, nothing watches the transfer.
                self.guard.set_waits_for_client(key, self.guard.is_on(), now);
                self.plan(30.0, Event::BodySent(request));
            }
            _ => self.start_work(request),
        }
    }

    fn start_work(&mut self, request: usize) {
        let Request { visit, resource, .. } = self.requests[request];
        let work = self.scenario.origin.work_at(resource.work() * (0.7 + 0.6 * self.random.f64()), self.now);
        self.backlog.add(&self.scenario.origin, request, work, self.now);
        let seconds = self.scenario.judged.end - self.scenario.judged.start;
        if let Some(figures) = self.figures_of(visit) {
            figures.origin_used += work / seconds;
        }
    }

    fn answer(&mut self, request: usize) {
        let Request { visit, resource, key, .. } = self.requests[request];
        let kind = match resource {
            _ if resource.is_html() => AnswerKind::Page,
            _ if resource.is_json() => AnswerKind::Data,
            _ => AnswerKind::Other,
        };
        self.requests[request].key = key.filter(|key| self.guard.note_answer(*key, kind, self.time().monotonic));
        match resource {
            Resource::Clone => self.plan(60.0, Event::Finish(request)),
            _ => self.release(request),
        }
        if resource.is_html() && self.behaviour_of(visit).renders() {
            let parts =
                if resource == Resource::Shell { &[Resource::Query][..] } else { &[Resource::Asset, Resource::Call] };
            parts.iter().for_each(|part| self.ask(visit, *part));
        }
        self.end_request_of(visit);
    }

    fn release(&mut self, request: usize) {
        let (Request { key, applicant, .. }, now) = (self.requests.remove(request), self.time().monotonic);
        let cost = key.map(|key| self.guard.release(key, now));
        if let Some((payer, cost)) = applicant.ranking.payer.zip(cost) {
            self.visitors.charge(payer, cost, now);
        }
    }

    fn turn_away(&mut self, request: usize) {
        let Request { visit, applicant, .. } = self.requests.remove(request);
        let is_in_time = self.now - self.visits[visit].began < DEADLINE;
        if applicant.is_navigation && self.behaviour_of(visit) == Behaviour::Person && is_in_time {
            return self.plan(1.0, Event::Press(visit));
        }
        self.visits[visit].has_failed = true;
        self.end_request_of(visit);
    }

    fn end_request_of(&mut self, visit: usize) {
        self.visits[visit].open_requests -= 1;
        let Visit { traffic, resource, began, open_requests: 0, has_pressed, has_failed, .. } = self.visits[visit]
        else {
            return;
        };
        let is_upload = resource == Resource::Upload;
        let wait = self.now - began - resource.idle_time() - if is_upload { 30.0 } else { 0.0 };
        if let Some(figures) = self.figures_of(visit) {
            figures.pressed += u32::from(has_pressed && !resource.has_body());
            figures.failed += u32::from(has_failed);
            if !has_failed && wait < DEADLINE {
                figures.served += 1;
                figures.seconds_waited += wait;
            }
        }
        self.visits.remove(visit);
        if let Pace::Connections(_) = self.scenario.traffic[traffic].pace {
            self.plan(if has_failed { 0.5 } else { 0.01 }, Event::Arrive(traffic));
        }
    }

    /// `None` for a visit that is not judged.
    fn figures_of(&mut self, visit: usize) -> Option<&mut Figures> {
        let Visit { traffic, began, .. } = self.visits[visit];
        let name = self.scenario.traffic[traffic].name;
        self.scenario.judged.contains(&began).then(|| self.outcome.of.entry(name).or_default())
    }

    fn behaviour_of(&self, visit: usize) -> Behaviour {
        self.scenario.traffic[self.visits[visit].traffic].behaviour
    }

    fn plan(&mut self, seconds_ahead: f64, event: Event) {
        self.agenda.push(Reverse((Micros(((self.now + seconds_ahead) * 1e6) as i64), event)));
    }

    fn time(&self) -> Time {
        let since_the_start = Micros((self.now * 1e6) as i64);
        Time { monotonic: Monotonic(since_the_start), ..Timestamp::UNIX_EPOCH.into() }
    }
}
