//! How many places there are while the guard is on. They follow the time of the origin's pages.

use super::observations::{LastSampled, Observations, SITE_MEMORY, Sample, SampleKind, lower_quartile, median};
use crate::time::{Micros, Monotonic};

pub(super) const LEAST_PLACES: usize = 2;

/// A worse kind of sample is used only when no better one has come for so long.
const SAMPLE_PATIENCE: Micros = Micros::from_seconds(5);

const SAMPLES_OF_A_TRIAL: usize = 3;

pub(super) struct PlaceLimit {
    pub places: usize,
    /// What a page takes on an origin that is slow for its own reasons.
    pub own_time: Option<Micros>,
    /// Only a request that began after this shows what the present number does.
    changed_at: Monotonic,
    /// Until the places first prove too many, they double.
    doubles: bool,
    trial: Option<Trial>,
}

/// Asks whether half the load makes pages quicker.
struct Trial {
    before: Sample,
    with_half: Vec<Sample>,
    /// The guard has started only to find this out, and does no more than it must until then.
    is_the_only_cause: bool,
}

impl PlaceLimit {
    pub fn new(places: usize, doubles: bool, now: Monotonic) -> Self {
        let places = places.max(LEAST_PLACES);
        Self { places, own_time: None, changed_at: now, doubles, trial: None }
    }

    /// `before` is a page under the present load.
    pub fn for_a_trial(before: Sample, now: Monotonic) -> Self {
        let trial = Trial { before, with_half: Vec::new(), is_the_only_cause: true };
        Self { trial: Some(trial), ..Self::new(before.load / 2, false, now) }
    }

    /// The present time of a page, while the guard is on only for a trial.
    pub fn time_on_trial(&self) -> Option<Micros> {
        self.trial.as_ref().filter(|trial| trial.is_the_only_cause).map(|trial| trial.before.time)
    }

    /// The time that a page should take.
    pub fn target(&self, usual: Micros) -> Micros {
        self.own_time.map_or(usual, |own| own.max(usual))
    }

    pub fn end_second(&mut self, seen: &Observations, last_sampled: &LastSampled, usual: Micros, now: Monotonic) {
        let kind = last_sampled.best_within(SAMPLE_PATIENCE, now);
        // A worse kind than the site has can show that there is room, but not that there is none.
        let shows_slowness = kind != SampleKind::Other && kind == last_sampled.best_within(SITE_MEMORY, now);
        if shows_slowness {
            self.continue_trial(&seen.samples[kind], usual, now);
        }
        if self.time_on_trial().is_some() {
            return;
        }
        // A slow page may have been behind requests from before the guard, but a quick one is proof in any case.
        let slow = too_slow(self.target(usual));
        let is_telling = |sample: &&Sample| {
            sample.began >= self.changed_at && (sample.load <= self.places + 1 || sample.time <= slow)
        };
        let answered = lower_quartile(seen.samples[kind].iter().filter(is_telling));
        let overdue = seen.at_the_end.latest_overdue_page.iter().find(is_telling).copied();
        let Some(sample) = answered.or(overdue) else { return };
        let typical = median(seen.samples[kind].iter().filter(is_telling));
        self.doubt_own_time(sample, seen);

        let target = self.target(usual);
        if sample.time > slow {
            if shows_slowness || answered.is_none() {
                self.shrink(typical, now);
            }
            return;
        }
        self.trial = None;
        let has_room = sample.time < target.scaled(1.25) + Micros(20_000) && seen.unavailable == 0;
        // Pages that are a little slow must not keep the places too few for people, unless costly pages are the cause.
        let is_needed = seen.people_lacked_places && !seen.people_lacked_share;
        if is_needed || has_room && (seen.lacked_places || seen.people_lacked_share) {
            self.change_to(self.places + if self.doubles { self.places } else { 1 + self.places / 8 }, now);
        }
    }

    /// A typical page of now will be compared with the quickest of later, since wrongly giving places back costs more.
    fn shrink(&mut self, typical: Option<Sample>, now: Monotonic) {
        if let (None, Some(before)) = (&self.trial, typical) {
            self.trial = Some(Trial { before, with_half: Vec::new(), is_the_only_cause: false });
        }
        self.doubles = false;
        self.change_to((self.places * 3 / 4).max(LEAST_PLACES), now);
    }

    /// Gives the places back if taking them has not helped.
    fn continue_trial(&mut self, samples: &[Sample], usual: Micros, now: Monotonic) {
        let Some(trial) = &mut self.trial else { return };
        // A little over half, for uploads and the like from before the guard.
        let half = (trial.before.load * 5 / 8).max(LEAST_PLACES);
        trial.with_half.extend(samples.iter().filter(|sample| sample.load <= half));
        let Some(time) = trial.result() else { return };
        let before = trial.before;
        self.trial = None;
        if time > before.time.scaled(0.75) && time > too_slow(self.target(usual)) {
            (self.own_time, self.doubles) = (Some(time), true);
            self.change_to(self.places.max(before.load), now);
        }
    }

    /// The origin may have recovered. Under a crowd, pages would never show it, since they fill whatever time they get.
    fn doubt_own_time(&mut self, sample: Sample, seen: &Observations) {
        let factor = |own: Micros| match sample.time < own / 2 {
            true => 0.75,
            false if seen.lacked_places => 0.99,
            false => 1.0,
        };
        self.own_time = self.own_time.map(|own| own.scaled(factor(own)));
    }

    fn change_to(&mut self, places: usize, now: Monotonic) {
        if places != self.places {
            (self.places, self.changed_at) = (places, now);
        }
    }
}

impl Trial {
    /// The time of a page with half the load, once that is known.
    fn result(&self) -> Option<Micros> {
        let first_answer = self.with_half.iter().map(|sample| sample.began + sample.time).min()?;
        // The origin may have been working off requests whose clients had left. A later page is behind all of those.
        let has_a_later_page = self.with_half.iter().any(|sample| sample.began >= first_answer);
        let is_complete = self.with_half.len() >= SAMPLES_OF_A_TRIAL && (has_a_later_page || self.is_the_only_cause);
        self.with_half.iter().map(|sample| sample.time).min().filter(|_| is_complete)
    }
}

fn too_slow(target: Micros) -> Micros {
    target.scaled(1.5) + Micros(40_000)
}
