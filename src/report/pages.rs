//! The status page, and a replay's report as a page. Neither has a script or an outside resource, and maud escapes
//! every value.

use maud::{Markup, html};

use super::crawlers::verification_offer;
use super::crowd::present_crowd;
use super::harm::{Harmed, all_clear, harm_box};
use super::markup::{View, blank_if_zero, document, minute, with_code};
use super::model::{Report, SiteReport};
use super::refusals::{bans, found_refusal, search_form};
use super::replayed::Replayed;
use super::site_section::{mode_badge, site_section};
use crate::client::Class;
use crate::policy::Mode;
use crate::text::{counted, grouped, percent, span};

const SITES_WITH_HARM_NAMED: usize = 10;

const PERIODS: [(&str, &str); 4] = [("1h", "1 hour"), ("24h", "24 hours"), ("7d", "7 days"), ("30d", "30 days")];

pub fn status_page(report: &Report, view: &View) -> String {
    let links = html! {
        @if view.query.is_none() { (minute(report.from)) " to " (minute(report.to)) " UTC · " }
        a href=(view.of_site(None).link()) { "all sites" } " · "
        a href={ "status.json" (view.link()) } { "JSON" } " · " a href="metrics" { "metrics" }
    };
    let content = html! {
        @for (site, crowd) in report.sites.iter().filter_map(|site| Some((site, site.crowd.as_ref()?))) {
            @if view.query.is_none() { (present_crowd(&site.name, crowd, site.mode == Some(Mode::Enforce), view, report.to)) }
        }
        .controls { @if view.query.is_none() { (periods(view)) } (search_form(view)) }
        @for problem in &report.problems { p.alert { (with_code(problem)) } }
        @if view.query.is_some() { (search_results(report, view)) } @else {
            @if report.sites.len() > 1 { (overview(report, view)) }
            @for site in report.sites.iter().filter(|site| site.detail.is_some() || site.mode.is_none()) {
                (site_section(site, report, Some(view), live_harm(site)))
            }
            @if let Some(offer) = &report.verification_offer { (verification_offer(offer)) }
        }
    };
    document("robotgate", links, content)
}

pub fn error_page(message: &str) -> String {
    document("robotgate", html! { a href="?" { "all sites" } }, html! { p.alert { (message) } })
}

fn periods(view: &View) -> Markup {
    html! {
        nav aria-label="Period" {
            @for (period, words) in PERIODS {
                a href=(view.of_period(period).link()) aria-current=[(view.period() == period).then_some("true")] { (words) }
            }
        }
    }
}

fn overview(report: &Report, view: &View) -> Markup {
    html! {
        section {
            (sites_with_harm(report, view))
            p.lead { (report.cost.robots_sentence()) }
            @for sentence in report.cost.savings_sentences() { p { (with_code(&sentence)) } }
            table {
                tr { th { "Site" } th.n { "Requests" } th.n.wide { "From robots" } th.n { "Refused" } th.n.wide { "Only observed" } th.n.wide { "Origin errors" } }
                @for site in &report.sites { (overview_row(site, view)) }
            }
        }
    }
}

/// For the sites that have no section of their own on this page.
fn sites_with_harm(report: &Report, view: &View) -> Markup {
    let mut sites: Vec<_> = report.sites.iter().filter(|site| !site.harmed_in_brief.is_empty()).collect();
    sites.sort_by_key(|site| site.harmed_in_brief[0].urgency());
    html! {
        @if !sites.is_empty() {
            .caution {
                b { "Search engines, people or their tools that met a refusal" }
                @for site in sites.iter().take(SITES_WITH_HARM_NAMED) {
                    @let (first, others) = (&site.harmed_in_brief[0], site.harmed_in_brief.len() as u64 - 1);
                    p {
                        "On " a href=(view.of_site(Some(&site.name)).link()) { (site.name) } ": " (first.summary())
                        @if first.observed == first.requests { ", only observed" }
                        @if others > 0 { ", and " (counted(others, "other client")) }
                    }
                }
                @if sites.len() > SITES_WITH_HARM_NAMED { p { "The table marks the other sites." } }
            }
        }
    }
}

fn harm_badges(site: &SiteReport) -> impl Iterator<Item = String> {
    let kinds = [(Class::Browser, "people"), (Class::Search, "search engines")];
    kinds.into_iter().filter_map(|(class, who)| {
        let of_class = site.harmed().iter().filter(|client| client.class == class);
        let is_refused = of_class.map(|client| client.observed < client.requests).max()?;
        Some(format!("{} {who}", if is_refused { "refuses" } else { "would refuse" }))
    })
}

fn overview_row(site: &SiteReport, view: &View) -> Markup {
    html! {
        tr {
            td {
                a href=(view.of_site(Some(&site.name)).link()) { (site.name) } " " (mode_badge(site))
                @if !site.problems.is_empty() { " " span.badge.bad { (counted(site.problems.len() as u64, "problem")) } }
                @for badge in harm_badges(site) { " " span.badge.bad { (badge) } }
                @if let Some(crowd) = &site.crowd {
                    @if crowd.present.is_some() { " " span.badge.bad { "a crowd now" } }
                    @if !crowd.earlier.is_empty() { " " span.badge { (counted(crowd.earlier.len() as u64, "crowd")) } }
                }
            }
            td.n { (grouped(site.requests)) }
            td.n.wide { (percent(site.cost.robots.requests, site.requests)) }
            td.n.no { (blank_if_zero(site.refused.without(site.observed).total())) }
            td.n.wide { (blank_if_zero(site.observed.total())) }
            td.n.no.wide { (blank_if_zero(site.origin.errors())) }
        }
    }
}

fn live_harm(site: &SiteReport) -> Markup {
    let Some(detail) = &site.detail else { return html! {} };
    let harmed = &detail.harmed;
    if harmed.is_empty() {
        let can_tell = site.mode == Some(Mode::Observe) && site.requests > 0 && site.problems.is_empty();
        return html! { @if can_tell { (all_clear(&detail.awaited)) } };
    }
    match harmed.iter().all(|client| client.observed == client.requests) {
        true => harm_box(harmed, "that enforce mode would have refused", false),
        false => harm_box(harmed, "that met a refusal", true),
    }
}

fn search_results(report: &Report, view: &View) -> Markup {
    let details = || report.sites.iter().filter_map(|site| site.detail.as_ref());
    let mut refusals: Vec<_> = details().flat_map(|detail| &detail.latest_refusals).collect();
    refusals.sort_by_key(|refusal| std::cmp::Reverse(refusal.time));
    let found = report.found.unwrap_or_default();
    html! {
        section {
            h2 { (counted(found, "refusal")) " found" @if let Some(site) = &view.site { " on " (site) } }
            @if let Some((count, query)) = report.found_elsewhere.filter(|count| *count > 0).zip(view.query.as_ref()) {
                p.caution { a href=(view.searching(query).link()) { (counted(count, "refusal")) " found on other sites" } }
            }
            @if found > refusals.len() as u64 { p.dim { "These are the latest " (refusals.len()) "." } }
            @for refusal in refusals { (found_refusal(refusal, view)) }
            @for detail in details() { (bans(&detail.bans, detail.ban_count)) }
            p.dim {
                "Refusals are kept for " (span(view.keep_addresses.as_secs())) ", and only the latest of each address. "
                @if view.is_in_a_fleet { "In a fleet, each node knows only its own refusals, so ask the others too. " }
                @if found == 0 { "An error may also have come from the origin, or from a proxy in front of robotgate." }
            }
        }
    }
}

pub fn replay_page(report: &Report, replayed: &Replayed) -> String {
    let content = html! {
        @for problem in replayed.warnings.iter().chain(&report.problems) { p.alert { (with_code(problem)) } }
        (verdicts(report, replayed))
        @if !replayed.faults_in_rules.is_empty() {
            .caution {
                b { "The rules may not do what they seem to" }
                @for fault in &replayed.faults_in_rules { p { (with_code(fault)) } }
            }
        }
        (summary(report, replayed))
        @for site in &report.sites { (site_section(site, report, None, html! {})) }
    };
    document("robotgate replay", html! { (minute(report.from)) " to " (minute(report.to)) " UTC" }, content)
}

/// With a proposed file, only that file can get an all-clear.
fn verdicts(report: &Report, replayed: &Replayed) -> Markup {
    let verdict = |harmed: &[Harmed], scope: &str, may_clear: bool| {
        html! {
            @if !harmed.is_empty() { (harm_box(harmed, &format!("that would have been refused {scope}"), false)) }
            @else if let Some(all_clear) = replayed.all_clear(&format!(" {scope}")).filter(|_| may_clear) { p.fine { (all_clear) } }
        }
    };
    let proposal = replayed.against.as_ref().zip(replayed.proposed.as_ref());
    html! {
        @if let Some((against, proposed)) = proposal { (verdict(&proposed.harmed, &format!("with {against}"), true)) }
        @for (site, detail) in report.sites.iter().filter_map(|site| Some((site, site.detail.as_ref()?))) {
            @let rules = if proposal.is_some() { " with today's rules" } else { "" };
            (verdict(&detail.harmed, &format!("on {}{rules}", site.name), proposal.is_none()))
        }
    }
}

fn summary(report: &Report, replayed: &Replayed) -> Markup {
    html! {
        section {
            @if let Some((against, proposed)) = replayed.against.as_ref().zip(replayed.proposed.as_ref()) {
                h2 { "With " code { (against) } }
                p.lead { (proposed.cost.spared_sentence()) }
                p { (replayed.refusals_sentence(proposed.refused)) }
                (changes(replayed))
                h3 { "With today's rules, which the rest of this page shows" }
            }
            p.lead { (report.cost.spared_sentence()) }
            p { (replayed.refusals_sentence(report.refused)) }
            @for remark in replayed.remarks() { p.dim { (remark) } }
            @if replayed.skipped > 0 {
                details {
                    summary { (counted(replayed.skipped, "line")) " could not be read" }
                    @for line in &replayed.skipped_samples { p { (line.file) ":" (line.line) " " code { (line.text) } } }
                }
            }
        }
    }
}

fn changes(replayed: &Replayed) -> Markup {
    html! {
        h3 { "What would change" }
        @if replayed.changes.is_empty() { p { "Nothing." } } @else {
            table {
                tr { th { "Client" } th { "Change" } th.n { "Requests" } }
                @for change in &replayed.changes {
                    tr {
                        td { b { (change.client) } " " span.dim { (change.class) } br; code.dim { (change.sample) } }
                        td.whole { (change.summary()) } td.n { (grouped(change.requests)) }
                    }
                }
            }
        }
    }
}
