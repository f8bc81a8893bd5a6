//! The status page.

use maud::{Markup, html};

use super::harm::live_harm;
use super::parts::{blank_if_zero, document, minute, with_code};
use super::refusals::{search_form, search_results};
use super::site::{mode_badge, site_section};
use super::view::View;
use crate::report::model::{Report, SiteReport};
use crate::report::verification_offer::VerificationOffer;
use crate::text::{counted, grouped, percent};

const PERIODS: [(&str, &str); 4] = [("1h", "1 hour"), ("24h", "24 hours"), ("7d", "7 days"), ("30d", "30 days")];

pub fn status_page(report: &Report, view: &View) -> String {
    let links = html! {
        @if view.query.is_none() { (minute(report.from)) " to " (minute(report.to)) " UTC · " }
        a href=(view.of_site(None).link()) { "all sites" } " · "
        a href={ "status.json" (view.link()) } { "JSON" } " · " a href="metrics" { "metrics" }
    };
    let content = html! {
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
            p.lead { (report.cost.robots_sentence()) }
            @for sentence in report.cost.savings_sentences() { p { (with_code(&sentence)) } }
            table {
                tr { th { "Site" } th.n { "Requests" } th.n.wide { "From robots" } th.n { "Refused" } th.n.wide { "Only observed" } }
                @for site in &report.sites { (overview_row(site, view)) }
            }
        }
    }
}

fn overview_row(site: &SiteReport, view: &View) -> Markup {
    html! {
        tr {
            td {
                a href=(view.of_site(Some(&site.name)).link()) { (site.name) } " " (mode_badge(site))
                @if !site.problems.is_empty() { " " span.badge.bad { (counted(site.problems.len() as u64, "problem")) } }
            }
            td.n { (grouped(site.requests)) }
            td.n.wide { (percent(site.cost.robots.requests, site.requests)) }
            td.n.no { (blank_if_zero(site.refused.without(site.observed).total())) }
            td.n.wide { (blank_if_zero(site.observed.total())) }
        }
    }
}

fn verification_offer(offer: &VerificationOffer) -> Markup {
    let names: Vec<&str> = offer.crawlers.iter().map(|name| &**name).take(5).collect();
    html! {
        section {
            h2 { "Crawlers that could be verified" }
            p {
                "Others may claim to be " (names.join(" or ")) ". To go by the latest word of the operators, "
                "and to name impostors, add these lines under "
                code { "[verify]" } " in robotgate.toml. robotgate then contacts the crawlers' operators."
            }
            pre { (offer.lines.join("\n")) }
        }
    }
}
