//! Who is loading a site: a crowd that is there now, the earlier ones, and the top lists of a calm day.

use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};
use serde::Serialize;

use super::markup::{View, minute, second, with_code};
use super::top_lists::{ListsReport, top_tables};
use crate::client::Registry;
use crate::crowd::GuardSummary;
use crate::site::Site;
use crate::stats::{CrowdRecord, Pages, PeoplesPages, PresentCrowd, SERVED_WITHIN, TopLists};
use crate::text::{counted, grouped, percent, span};

const EARLIER_IN_VIEW: usize = 5;

/// The guard waits longer than this before it ends.
const QUIET: SignedDuration = SignedDuration::from_secs(10);

#[derive(Serialize)]
pub struct CrowdReport {
    #[serde(flatten)]
    pub guard: GuardSummary,
    pub present: Option<PresentCrowd>,
    pub lists_since: Option<Timestamp>,
    #[serde(flatten)]
    pub lists: ListsReport,
    /// The latest first.
    pub earlier: Vec<EarlierCrowd>,
}

#[derive(Serialize)]
pub struct EarlierCrowd {
    pub began: Timestamp,
    pub ended: Timestamp,
    pub applied: bool,
    pub pages: PeoplesPages,
    #[serde(flatten)]
    pub lists: ListsReport,
}

impl CrowdReport {
    /// A site that is only a row of the overview has lists only during a crowd.
    pub fn new(site: &Site, registry: &Registry, saved: Vec<CrowdRecord>, is_detailed: bool) -> Self {
        let present = site.stats.top.present_crowd();
        let (lists_since, lists) =
            if is_detailed || present.is_some() { site.stats.top.lists() } else { (None, TopLists::default()) };
        let earlier = saved.into_iter().filter(|crowd| present.is_none_or(|present| present.began != crowd.began));
        let earlier = earlier.map(|CrowdRecord { began, ended, applied, pages, lists }| EarlierCrowd {
            began,
            ended,
            applied,
            pages,
            lists: ListsReport::new(lists, site, registry),
        });
        let lists = ListsReport::new(lists, site, registry);
        Self { guard: site.crowd.summary(), present, lists_since, lists, earlier: earlier.collect() }
    }

    /// Whether there was a crowd at any time from `start` until before `end`.
    pub fn was_there(&self, start: Timestamp, end: Timestamp) -> bool {
        let earlier = self.earlier.iter().map(|crowd| (crowd.began, crowd.ended));
        let mut all = earlier.chain(self.present.map(|crowd| (crowd.began, crowd.last_seen)));
        all.any(|(began, ended)| began < end && ended >= start)
    }
}

/// For the top of the page.
pub fn present_crowd(site: &str, crowd: &CrowdReport, is_applied: bool, view: &View, now: Timestamp) -> Markup {
    let Some(present) = crowd.present else { return html! {} };
    let (tone, verdict) = verdict(present.pages);
    html! {
        section.crowd {
            h2 { "A crowd is loading " a href=(view.of_site(Some(site)).link()) { (site) } }
            @if let Some(paths) = crowd.lists.main_paths() { p.lead { (with_code(&format!("It mostly asks for {paths}."))) } }
            p class=(tone) { b { (verdict) } @if let Some(pages) = pages_served(present.pages) { " In the last seconds, " (pages) } }
            p {
                "It began at " (second(present.began)) " UTC. " (guard_sentence(&crowd.guard, is_applied)) " "
                (turned_away(&crowd.lists.all, is_applied))
                @if now.duration_since(present.last_seen) > QUIET { " Hardly anyone has been kept out since " (second(present.last_seen)) "." }
            }
            (top_tables(&crowd.lists))
        }
    }
}

/// With its class in the stylesheet.
fn verdict(pages: PeoplesPages) -> (&'static str, &'static str) {
    let are_served = |pages: Pages| pages.served * 10 >= pages.asked * 9;
    match (are_served(pages.regulars), are_served(pages.newcomers)) {
        _ if pages.regulars.asked + pages.newcomers.asked == 0 => (
            "caution",
            "No person's request for a page has ended lately, so it is not known whether people are being served.",
        ),
        (true, true) => ("fine", "People are being served."),
        (true, false) if pages.regulars.asked > 0 => {
            ("caution", "Regulars are being served, but many newcomers are not.")
        }
        _ => ("alert", "Many people are not being served."),
    }
}

fn pages_served(pages: PeoplesPages) -> Option<String> {
    let part = |who: &str, pages: Pages, noun: &str| {
        (pages.asked > 0).then(|| format!("{who} got {} of {}", grouped(pages.served), counted(pages.asked, noun)))
    };
    let parts = [part("regulars", pages.regulars, "page"), part("newcomers", pages.newcomers, "allowed page")];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    (!parts.is_empty()).then(|| format!("{} within {}.", parts.join(" and "), span(SERVED_WITHIN.as_secs())))
}

fn turned_away(lists: &TopLists, is_applied: bool) -> String {
    let (verb, all) = (if is_applied { "turned" } else { "would have turned" }, counted(lists.requests, "request"));
    format!(
        "The guard {verb} away {} of {all} ({}).",
        grouped(lists.turned_away),
        percent(lists.turned_away, lists.requests)
    )
}

/// Empty while the guard is off.
pub fn guard_sentence(guard: &GuardSummary, is_applied: bool) -> String {
    match guard.since.map(minute).zip(guard.places) {
        None => String::new(),
        Some((since, places)) if is_applied => {
            format!("The guard against crowds has been on since {since}, with {places} places at the origin.")
        }
        Some((since, _)) => format!("The guard against crowds would have started at {since}, and would still be on."),
    }
}

pub fn earlier_crowds(crowds: &[EarlierCrowd]) -> Markup {
    let list = |crowds: &[EarlierCrowd]| html! { @for crowd in crowds { (earlier_crowd(crowd)) } };
    let (latest, rest) = crowds.split_at(crowds.len().min(EARLIER_IN_VIEW));
    html! {
        @if !latest.is_empty() { h3 { "Crowds" } (list(latest)) }
        @if !rest.is_empty() { details { summary { (rest.len()) " more" } (list(rest)) } }
    }
}

fn earlier_crowd(crowd: &EarlierCrowd) -> Markup {
    html! {
        details.refusal {
            summary {
                "A crowd began at " b.whole { (second(crowd.began)) } " and ended at " b.whole { (second(crowd.ended)) } " UTC."
                @if let Some(paths) = crowd.lists.main_paths() { (with_code(&format!(" It mostly asked for {paths}."))) }
            }
            p {
                (turned_away(&crowd.lists.all, crowd.applied))
                @if let Some(pages) = pages_served(crowd.pages) { " Meanwhile, " (pages) }
            }
            (top_tables(&crowd.lists))
        }
    }
}

/// During a crowd, the lists are at the top of the page.
pub fn calm_lists(crowd: &CrowdReport, is_live: bool) -> Markup {
    html! {
        @if crowd.present.is_none() && crowd.lists.all.requests > 0 {
            h3 {
                "Who loads the site "
                small.dim { "all requests" @if let Some(since) = crowd.lists_since.filter(|_| is_live) { " since " (minute(since)) } }
            }
            (top_tables(&crowd.lists))
        }
    }
}
