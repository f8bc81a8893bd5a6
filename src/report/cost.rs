//! What robots have cost, and what refusing them has saved: in figures, in sentences and as a table.

use indicatif::HumanBytes;
use maud::{Markup, html};
use serde::Serialize;

use super::crawlers::CrawlerReport;
use super::figures::{Amount, Refused, duration};
use super::markup::with_code;
use crate::client::Class;
use crate::stats::{Measure, Totals};
use crate::text::{counted, grouped, percent};

const COSTLIEST: usize = 5;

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

#[derive(Serialize)]
pub struct ClassReport {
    pub class: Class,
    #[serde(flatten)]
    pub cost: Amount,
    pub refused: Refused,
    pub observed: Refused,
    pub shed: u64,
}

pub fn cost_table(cost: &CostReport, classes: &[ClassReport], crawlers: &[CrawlerReport], is_live: bool) -> Markup {
    let (has_bytes, has_time) = (cost.has_responses, cost.all.origin_seconds > 0.0);
    let heading = |title: &str| {
        html! { tr { th { (title) } th.n { "Requests" } @if has_bytes { th.n { "Sent" } } @if has_time { th.n { "Origin time" } } } }
    };
    let row = |name: &str, cost: Amount| {
        html! {
            tr {
                td { (name) } td.n { (grouped(cost.requests)) }
                @if has_bytes { td.n { (HumanBytes(cost.bytes)) } }
                @if has_time { td.n { (duration(cost.origin_seconds)) } }
            }
        }
    };
    let mut costliest: Vec<_> = crawlers.iter().filter(|crawler| crawler.class.is_robot()).collect();
    costliest
        .sort_by_key(|crawler| std::cmp::Reverse(((crawler.cost.origin_seconds * 1e6) as u64, crawler.cost.bytes)));
    html! {
        h3 { "What robots cost" }
        p.lead { (cost.robots_sentence()) }
        @if is_live { @for sentence in cost.savings_sentences() { p { (with_code(&sentence)) } } }
        @if cost.all.requests > 0 {
            table.cost {
                (heading("Class"))
                @for class in classes.iter().filter(|class| class.cost.requests > 0) { (row(class.class.plural(), class.cost)) }
                @if !costliest.is_empty() { (heading("Costliest robots")) }
                @for crawler in costliest.iter().take(COSTLIEST) { (row(&crawler.name, crawler.cost)) }
            }
        }
    }
}
