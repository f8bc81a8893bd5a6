//! Refused clients that are people, act for people, or bring them. An operator must see these first.

use std::cmp::Reverse;
use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};
use serde::Serialize;

use super::crawlers::CrawlerReport;
use crate::client::Class;
use crate::stats::{Activity, Measure, NameKind, SiteStats};
use crate::text::{counted, grouped};

/// A search engine that stays away for so long after a change is not waited for.
const LONGEST_WAIT: SignedDuration = SignedDuration::from_hours(24);

const IN_VIEW: usize = 10;

#[derive(Clone, Serialize)]
pub struct Harmed {
    pub name: Arc<str>,
    pub class: Class,
    /// Refused, or only observed. Those of impostors are left out.
    pub requests: u64,
    pub observed: u64,
    pub shed: u64,
    pub most_by: Option<String>,
}

impl Harmed {
    /// People, then search engines, then tools, and each of those by how much was refused.
    pub fn among(crawlers: &[CrawlerReport]) -> Vec<Self> {
        let wanted = crawlers.iter().filter(|crawler| !matches!(crawler.class, Class::Ai | Class::Crawler));
        let mut harmed: Vec<Self> = wanted.map(Self::new).filter(|harmed| harmed.requests > 0).collect();
        harmed.sort_by_key(Self::urgency);
        harmed
    }

    /// The most urgent is the least.
    pub fn urgency(&self) -> impl Ord + use<> {
        (self.class != Class::Browser, self.class != Class::Search, Reverse(self.requests))
    }

    fn new(crawler: &CrawlerReport) -> Self {
        let requests = crawler.refused.total().saturating_sub(crawler.refused_impostors);
        let of_its_own = crawler.broken.iter().filter(|line| line.count > line.impostors);
        Self {
            name: Arc::clone(&crawler.name),
            class: crawler.class,
            requests,
            observed: crawler.observed.total().min(requests),
            shed: crawler.shed.min(requests),
            most_by: of_its_own.min_by_key(|line| Reverse(line.count - line.impostors)).map(|line| line.place.title()),
        }
    }

    /// Such as `Googlebot (search): 2 requests`.
    pub fn summary(&self) -> String {
        let class = if *self.name == *self.class.unnamed() { String::new() } else { format!(" ({})", self.class) };
        format!("{}{class}: {}", self.name, counted(self.requests, "request"))
    }
}

/// Who has come in the period, but not since the rules changed. Their earlier requests say nothing about the new rules.
pub fn awaited(stats: &SiteStats, activity: &Activity, changed: Timestamp, now: Timestamp) -> Vec<Arc<str>> {
    let has_come = |class: Class| stats.last_judged[class].is_since(changed);
    if !Class::ALL.into_iter().any(has_come) {
        return vec!["anyone".into()];
    }
    if now.duration_since(changed) >= LONGEST_WAIT {
        return Vec::new();
    }
    let listed = stats.clients.listed.load();
    let search_engines = activity.clients.iter().filter(|client| {
        let has_come = || listed.get(&client.name).is_some_and(|client| client.last_judged.is_since(changed));
        client.class == Class::Search && client.name_kind == NameKind::Listed && !has_come()
    });
    let awaits_people = activity.totals.by_class[Class::Browser][Measure::Requests] > 0 && !has_come(Class::Browser);
    let people = awaits_people.then(|| "a browser".into());
    people.into_iter().chain(search_engines.map(|client| Arc::clone(&client.name))).collect()
}

pub fn all_clear(awaited: &[Arc<str>]) -> Markup {
    html! {
        @if awaited.is_empty() { p.fine { "No person and no search engine would have been refused in this period." } } @else {
            p.dim {
                "It is too early to say whom the present rules would refuse. Since they were loaded, no request has come from "
                (awaited.join(" or ")) "."
            }
        }
    }
}

pub fn harm_box(harmed: &[Harmed], what_happened: &str, notes_observed: bool) -> Markup {
    let lines = |harmed: &[Harmed]| {
        html! {
            @for client in harmed {
                p {
                    (client.summary())
                    @if let Some(rule) = &client.most_by { ", most by " code { (rule) } }
                    @if client.shed > 0 { ", " (grouped(client.shed)) " shed while the origin was busy" }
                    @if notes_observed && client.observed > 0 { ", " (grouped(client.observed)) " only observed" }
                }
            }
        }
    };
    let (first, rest) = harmed.split_at(harmed.len().min(IN_VIEW));
    html! {
        .caution {
            b { "Search engines, people or their tools " (what_happened) }
            (lines(first))
            @if !rest.is_empty() { details { summary { (rest.len()) " more" } (lines(rest)) } }
        }
    }
}
