//! The table of the clients that have come to a site.

use indicatif::HumanBytes;
use jiff::Timestamp;
use maud::{Markup, html};

use super::parts::{blank_if_zero, height};
use crate::policy::Reason;
use crate::report::cost::duration;
use crate::report::crawlers::CrawlerReport;
use crate::report::site_detail::SiteDetail;
use crate::text::{counted, grouped, percent, span};

/// The rest of a long list is folded away.
const IN_VIEW: usize = 15;

/// A replay has no `now`.
pub fn clients(detail: &SiteDetail, now: Option<Timestamp>) -> Markup {
    let table = |crawlers: &[&CrawlerReport]| {
        html! {
            table {
                tr {
                    th { "Client" } th.n { "Requests" }
                    @for title in ["403", "429", "503", "Peak/min", "Sent", "Origin time"] { th.n.wide { (title) } }
                    th.wide { "Hours, UTC" } th.wide { "Read robots.txt" } th { "Keeps to it" }
                }
                @for crawler in crawlers { (row(crawler, now)) }
            }
        }
    };
    let crawlers = detail.crawlers_by_harm();
    let (worst, rest) = crawlers.split_at(crawlers.len().min(IN_VIEW));
    html! {
        h3 { "Who comes " small.dim { "the worst first" } }
        @if worst.is_empty() { p.dim { "No crawler yet." } } @else { (table(worst)) }
        @if !rest.is_empty() { details { summary { (rest.len()) " more" } (table(rest)) } }
        @if detail.crawlers_are_cut {
            p.dim { "There were too many names to keep. The least busy are left out, and others' counts may be too low." }
        }
    }
}

fn row(crawler: &CrawlerReport, now: Option<Timestamp>) -> Markup {
    let refused = if now.is_some() { crawler.refused.without(crawler.observed) } else { crawler.refused };
    let (cost, peak) = (crawler.cost, crawler.hours.into_iter().max().unwrap_or(0));
    html! {
        tr {
            td {
                b { (crawler.name) } br;
                span.dim { (crawler.class) @if let Some(operator) = &crawler.operator { ", " (operator) } }
                @if crawler.impostors > 0 { " " span.badge.bad { (percent(crawler.impostors, cost.requests)) " impostors" } }
                @else if crawler.verified > 0 { " " span.badge.good { "verified" } }
            }
            td.n { (grouped(cost.requests)) @if refused.total() > 0 { div.narrow.no { (grouped(refused.total())) br; "refused" } } }
            @for count in refused.by_status() { td.n.no.wide { (blank_if_zero(count)) } }
            td.n.wide { @if !crawler.stands_for_people() { (grouped(crawler.busiest_minute.into())) } }
            td.n.wide { (HumanBytes(cost.bytes)) }
            td.n.wide { @if cost.origin_seconds > 0.0 { (duration(cost.origin_seconds)) } }
            @if crawler.stands_for_people() { td.wide colspan="2" {} } @else {
                td.wide { .hours { @for count in crawler.hours { i.robots style=(height(count.into(), peak.into())) {} } } }
                td.wide.whole { (last_read(crawler, now)) }
            }
            td.conduct { (conduct(crawler, now.is_some())) }
        }
    }
}

fn last_read(crawler: &CrawlerReport, now: Option<Timestamp>) -> Markup {
    match (crawler.last_robots_fetch.filter(|_| crawler.robots_fetches > 0), now) {
        (None, _) => html! { span.dim { "no" } },
        (Some(_), None) => html! { (counted(crawler.robots_fetches, "time")) },
        (Some(last), Some(now)) => {
            let minutes = now.duration_since(last).as_mins().max(0) as u64;
            let ago = if minutes == 0 { "just now".into() } else { format!("{} ago", span(minutes * 60)) };
            html! { (ago) span.dim { ", " (grouped(crawler.robots_fetches)) "×" } }
        }
    }
}

fn conduct(crawler: &CrawlerReport, is_live: bool) -> Markup {
    let banned = crawler.refused_for(Reason::Banned);
    let verdict = html! {
        @if crawler.stands_for_people() { span.dim { (counted(crawler.refused.total(), "refusal")) } }
        @else if crawler.violations > 0 { span.no { (percent(crawler.violations, crawler.judged_by_the_rules())) " against it" } }
        @else if crawler.unbound > 0 {
            span.dim { "not bound" }
            @if crawler.unbound_disallowed > 0 { span.no { ", " (grouped(crawler.unbound_disallowed)) " disallowed" } }
        }
        @else if !crawler.broken.is_empty() { span.dim { "refused for other reasons" } }
        @else { span.yes { "yes" } }
        @if banned > 0 && !crawler.stands_for_people() { span.no { ", " (grouped(banned)) " while banned" } }
    };
    html! {
        @if crawler.broken.is_empty() { (verdict) } @else {
            details {
                summary { (verdict) }
                @for line in &crawler.broken {
                    p { code { (line.place.title()) } " " (grouped(line.count)) "×" @for sample in &line.samples { br; code.dim { (sample) } } }
                }
                @if crawler.broken_is_cut { p.dim { "Rules that it broke less often are left out." } }
            }
            @if is_live && crawler.observed.total() > 0 { span.dim { (grouped(crawler.observed.total())) " only observed" } }
        }
    }
}
