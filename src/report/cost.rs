//! What robots have cost, and what refusing them has saved.

use indicatif::HumanBytes;
use serde::Serialize;

use crate::stats::{Counts, Measure, Totals};
use crate::text::{counted, grouped, percent, span};

#[derive(Clone, Copy, Default, Serialize)]
pub struct Amount {
    pub requests: u64,
    pub bytes: u64,
    pub origin_seconds: f64,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct CostReport {
    pub all: Amount,
    pub robots: Amount,
    /// An estimate, since a refused request never reaches the origin.
    pub saved: Amount,
    /// What the requests that were only observed, or replayed, have really cost.
    pub avoidable: Amount,
    /// False behind a front end, where robotgate sees no response.
    pub has_responses: bool,
}

impl Amount {
    pub fn of(counts: &Counts) -> Self {
        Self::new(counts[Measure::Requests], counts[Measure::Bytes], counts[Measure::OriginMicros])
    }

    fn new(requests: u64, bytes: u64, microseconds: u64) -> Self {
        Self { requests, bytes, origin_seconds: microseconds as f64 / 1e6 }
    }

    fn plus(self, other: Self) -> Self {
        Self {
            requests: self.requests + other.requests,
            bytes: self.bytes.saturating_add(other.bytes),
            origin_seconds: self.origin_seconds + other.origin_seconds,
        }
    }

    /// Such as `2 MiB and 5 s of the origin's time`.
    fn bytes_and_time(self) -> String {
        match self.origin_seconds > 0.0 {
            true => format!("{} and {} of the origin's time", HumanBytes(self.bytes), duration(self.origin_seconds)),
            false => HumanBytes(self.bytes).to_string(),
        }
    }
}

impl CostReport {
    pub fn new(totals: &Totals) -> Self {
        let (all, robots) = (totals.all(), totals.robots());
        // Each refused request is taken to cost what a forwarded one of its class did. Failing that, of any robot or anyone.
        let saved = totals.by_class.values().map(|counts| {
            let refused = counts.refused().saturating_sub(counts.observed());
            let model = [counts, &robots, &all].into_iter().find(|model| model[Measure::OriginRequests] > 0);
            let estimate = |measure| {
                model
                    .map_or(0.0, |model| refused as f64 * model[measure] as f64 / model[Measure::OriginRequests] as f64)
            };
            Amount::new(refused, estimate(Measure::OriginBytes) as u64, estimate(Measure::OriginMicros) as u64)
        });
        Self {
            all: Amount::of(&all),
            robots: Amount::of(&robots),
            saved: saved.fold(Amount::default(), Amount::plus),
            avoidable: Amount::new(all.observed(), all[Measure::AvoidableBytes], all[Measure::AvoidableMicros]),
            has_responses: all[Measure::OriginRequests] > 0,
        }
    }

    pub fn robots_sentence(&self) -> String {
        let (robots, all) = (self.robots, self.all);
        let requests = format!("{} ({})", counted(robots.requests, "request"), percent(robots.requests, all.requests));
        if !self.has_responses {
            return format!("Robots made {requests}.");
        }
        let bytes = format!("{} ({})", HumanBytes(robots.bytes), percent(robots.bytes, all.bytes));
        if all.origin_seconds == 0.0 {
            return format!("Robots made {requests}, and took {bytes}.");
        }
        let share = percent((robots.origin_seconds * 1e6) as u64, (all.origin_seconds * 1e6) as u64);
        format!(
            "Robots made {requests}, and took {bytes} and {} of the origin's time ({share}).",
            duration(robots.origin_seconds)
        )
    }

    /// For the running service.
    pub fn savings_sentences(&self) -> Vec<String> {
        let mut sentences = Vec::new();
        if !self.has_responses {
            let why = "Bytes and origin time are not known, because no response has come through robotgate. \
                       Behind a front end, `robotgate replay` finds them in the front end's log.";
            sentences.extend((self.all.requests > self.saved.requests).then(|| why.into()));
            return sentences;
        }
        if self.saved.requests > 0 {
            let refused = counted(self.saved.requests, "request");
            sentences.push(format!("Refusing {refused} saved an estimated {}.", self.saved.bytes_and_time()));
        }
        if self.avoidable.requests > 0 {
            let observed = counted(self.avoidable.requests, "request");
            sentences.push(format!(
                "Enforce mode would have refused {observed} that took {}.",
                self.avoidable.bytes_and_time()
            ));
        }
        sentences
    }

    /// For a replay.
    pub fn spared_sentence(&self) -> String {
        let (spared, all) = (self.avoidable, self.all);
        let time = format!(", {} of {} of its time", duration(spared.origin_seconds), duration(all.origin_seconds));
        format!(
            "The origin would have been spared {} of {}{}, and {} of {}.",
            counted(spared.requests, "request"),
            grouped(all.requests),
            if all.origin_seconds > 0.0 { &time } else { "" },
            HumanBytes(spared.bytes),
            HumanBytes(all.bytes),
        )
    }
}

impl std::iter::Sum for CostReport {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |a, b| Self {
            all: a.all.plus(b.all),
            robots: a.robots.plus(b.robots),
            saved: a.saved.plus(b.saved),
            avoidable: a.avoidable.plus(b.avoidable),
            has_responses: a.has_responses || b.has_responses,
        })
    }
}

pub fn duration(seconds: f64) -> String {
    match seconds {
        0.0 => "0 s".into(),
        ..0.001 => "<1 ms".into(),
        ..1.0 => format!("{:.0} ms", seconds * 1e3),
        ..10.0 => format!("{seconds:.1} s"),
        _ => span(seconds.round() as u64),
    }
}
