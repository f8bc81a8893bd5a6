//! The load on the origin: how it has answered, what robots have cost, and what refusing them would spare.

use indicatif::HumanBytes;
use maud::{Markup, html};
use serde::Serialize;

use super::crawlers::CrawlerReport;
use super::figures::{Amount, Refused, duration};
use super::markup::{tile, with_code};
use crate::client::Class;
use crate::stats::{Measure, OriginCounts, Totals};
use crate::text::{counted, grouped, percent};

const COSTLIEST: usize = 5;

#[derive(Clone, Copy, Default, Serialize)]
pub struct CostReport {
    pub all: Amount,
    pub robots: Amount,
    pub saved: Saved,
    /// What the requests that were only observed, or replayed, have really cost.
    pub avoidable: Amount,
    /// False behind a front end, where robotgate sees no response.
    pub has_responses: bool,
    /// The refusals of `avoidable` that only say to come back later.
    #[serde(skip)]
    pub put_off: u64,
    /// Requests under a browser's name that the guard has turned away, or would have.
    #[serde(skip)]
    browsers_turned_away: u64,
    /// The origin's time then includes its own queue.
    #[serde(skip)]
    had_a_crowd: bool,
}

/// The requests that were refused. What they would have cost cannot be known: their pages are not those that others
/// ask for, and a robot that is refused at once asks far more often than one that waits for its pages.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Saved {
    pub requests: u64,
    bytes: Option<u64>,
    origin_seconds: Option<f64>,
}

impl CostReport {
    pub fn new(totals: &Totals, had_a_crowd: bool) -> Self {
        let all = totals.all();
        Self {
            all: Amount::of(&all),
            robots: Amount::of(&totals.robots()),
            saved: Saved { requests: all.refused().saturating_sub(all.observed()), ..Saved::default() },
            avoidable: Amount::new(all.observed(), all[Measure::AvoidableBytes], all[Measure::AvoidableMicros]),
            has_responses: all[Measure::OriginRequests] > 0,
            put_off: all[Measure::ObservedTooFast] + all[Measure::ObservedClosed],
            browsers_turned_away: totals.by_class[Class::Browser][Measure::Shed],
            had_a_crowd,
        }
    }

    pub fn robots_sentence(&self) -> String {
        let (robots, all) = (self.robots, self.all);
        let requests = format!("{} ({})", counted(robots.requests, "request"), percent(robots.requests, all.requests));
        let bytes = format!("{} ({})", HumanBytes(robots.bytes), percent(robots.bytes, all.bytes));
        let share = percent((robots.origin_seconds * 1e6) as u64, (all.origin_seconds * 1e6) as u64);
        let time = duration(robots.origin_seconds);
        let named = match robots.requests {
            0 => "No request came under a robot's name.".into(),
            _ if !self.has_responses => format!("Robots made {requests}."),
            _ if all.origin_seconds == 0.0 => format!("Robots made {requests}, and took {bytes}."),
            _ => format!("Robots made {requests}, and took {bytes} and {time} of the origin's time ({share})."),
        };
        match self.browsers_turned_away {
            0 => named,
            count => {
                format!("{named} The guard had no place for {} under a browser's name.", counted(count, "request"))
            }
        }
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
            sentences.push(format!("robotgate kept {} from the origin.", counted(self.saved.requests, "request")));
        }
        if self.avoidable.requests > 0 {
            let origin_seconds = if self.had_a_crowd { 0.0 } else { self.avoidable.origin_seconds };
            let cost = Amount { origin_seconds, ..self.avoidable }.bytes_and_time();
            let observed = counted(self.avoidable.requests, "request");
            sentences
                .push(format!("Enforce mode would have refused {observed} that took {cost}.{}", self.reservation()));
        }
        sentences
    }

    /// For a replay.
    pub fn spared_sentence(&self) -> String {
        spared_sentence(self.avoidable, self.all) + &self.reservation()
    }

    fn reservation(&self) -> String {
        match self.put_off {
            0 => String::new(),
            count => format!(" The saving may be less, since a crawler can come back for {} of them.", grouped(count)),
        }
    }
}

pub fn spared_sentence(spared: Amount, all: Amount) -> String {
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

impl std::iter::Sum for CostReport {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |a, b| Self {
            all: a.all.plus(b.all),
            robots: a.robots.plus(b.robots),
            saved: Saved { requests: a.saved.requests + b.saved.requests, ..Saved::default() },
            avoidable: a.avoidable.plus(b.avoidable),
            has_responses: a.has_responses || b.has_responses,
            put_off: a.put_off + b.put_off,
            browsers_turned_away: a.browsers_turned_away + b.browsers_turned_away,
            had_a_crowd: a.had_a_crowd || b.had_a_crowd,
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

#[derive(Clone, Copy, Default, Serialize)]
pub struct OriginReport {
    pub responses: u64,
    /// The responses with a 5xx status.
    pub server_errors: u64,
    /// Requests that got no whole response.
    pub failures: u64,
    /// Bounds of the histogram. `None` without a response, and over 30 s.
    pub median_seconds: Option<f64>,
    pub p95_seconds: Option<f64>,
}

impl OriginReport {
    pub fn new(counts: &OriginCounts) -> Self {
        Self {
            responses: counts.responses(),
            server_errors: counts.server_errors,
            failures: counts.failures,
            median_seconds: counts.seconds_of(50),
            p95_seconds: counts.seconds_of(95),
        }
    }

    pub fn errors(&self) -> u64 {
        self.server_errors + self.failures
    }
}

/// A log does not show which requests got no response.
pub fn origin_tiles(origin: &OriginReport, is_live: bool) -> Markup {
    let time = |seconds: Option<f64>, share: &str| match seconds {
        Some(seconds) => html! { div { b { "≤ " (duration(seconds)) } "for " (share) " of them" } },
        None => html! { div { b { "> 30 s" } "for " (share) " of them" } },
    };
    html! {
        @if origin.responses + origin.failures > 0 {
            h3 { "The origin" }
            .tiles {
                (tile(origin.responses, "responses"))
                @if origin.responses > 0 { (time(origin.median_seconds, "half")) (time(origin.p95_seconds, "95%")) }
                (tile(origin.server_errors, "5xx errors"))
                @if is_live { (tile(origin.failures, "without a response")) }
            }
        }
    }
}
