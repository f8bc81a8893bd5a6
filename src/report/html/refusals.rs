//! Single refusals, the search for them, and bans.

use foldhash::HashSet;
use maud::{Markup, html};

use super::parts::{minute, with_code};
use super::view::View;
use crate::report::model::Report;
use crate::report::refusal::RefusalReport;
use crate::report::site_detail::SiteDetail;
use crate::text::{counted, grouped, span};

const LATEST_IN_VIEW: usize = 6;

pub fn search_form(view: &View) -> Markup {
    html! {
        form role="search" {
            @if let Some(site) = &view.site { input type="hidden" name="site" value=(site); }
            input type="search" name="q" value=[&view.query] aria-label="Find a refusal" placeholder="Address, name, User-Agent or path";
            button { "Find refusals" }
        }
    }
}

pub fn search_results(report: &Report, view: &View) -> Markup {
    let details = || report.sites.iter().filter_map(|site| site.detail.as_ref());
    let mut refusals: Vec<_> = details().flat_map(|detail| &detail.latest_refusals).collect();
    refusals.sort_by_key(|refusal| std::cmp::Reverse(refusal.time));
    let found = report.found.unwrap_or_default();
    html! {
        section {
            h2 { (counted(found, "refusal")) " found" @if let Some(site) = &view.site { " on " (site) } }
            @if found > refusals.len() as u64 { p.dim { "These are the latest " (refusals.len()) "." } }
            @for refusal in refusals { article.refusal { p { (heading(refusal, true)) } (explanation(refusal, Some(view))) } }
            @for detail in details() { (bans(detail)) }
            p.dim {
                "Refusals are kept for " (span(view.keep_addresses.as_secs())) ", and only the latest of each address. "
                @if found == 0 { "An error may also have come from the origin, or from a proxy in front of robotgate." }
            }
        }
    }
}

/// One for each client, so that a noisy one does not fill the list.
pub fn latest_refusals(detail: &SiteDetail, view: Option<&View>) -> Markup {
    let mut seen = HashSet::default();
    let latest = detail.latest_refusals.iter().filter(|refusal| seen.insert(&refusal.client));
    let latest: Vec<_> = latest.collect();
    html! {
        h3 { "Latest refusals " small.dim { "one for each client" } }
        @if latest.is_empty() { p.dim { "None." } }
        @for refusal in latest.iter().take(LATEST_IN_VIEW) {
            details.refusal { summary { (heading(refusal, false)) } (explanation(refusal, view)) }
        }
        @if latest.len() > LATEST_IN_VIEW {
            p.dim { "More clients were refused." @if view.is_some() { " The search finds them." } }
        }
    }
}

fn heading(refusal: &RefusalReport, names_the_site: bool) -> Markup {
    html! {
        b.no { (refusal.status) } " " b { (refusal.client) } " "
        @if !refusal.applied { span.badge { "only observed" } " " }
        @if refusal.impostor { span.badge.bad { "impostor" } " " }
        span.dim.whole { (refusal.time.strftime("%Y-%m-%d %H:%M:%S")) " UTC" }
        @if names_the_site { span.dim { " on " (refusal.site) } }
        br; code { (refusal.path) }
    }
}

fn explanation(refusal: &RefusalReport, view: Option<&View>) -> Markup {
    html! {
        dl {
            @if let Some(address) = refusal.address.map(|address| address.to_string()) {
                dt { "Address" }
                dd { @if let Some(view) = view { a href=(view.searching(&address).link()) { (address) } } @else { (address) } }
            }
            @if !refusal.host.is_empty() { dt { "Host" } dd { (refusal.host) } }
            dt { "Header" } dd { code { (refusal.user_agent) } }
            dt { "Reason" } dd { code { (refusal.place.reason.as_str()) } ". " (with_code(&refusal.cause)) }
            @if view.is_some() { dt { "To lift it" } dd { (with_code(&refusal.remedy)) } }
        }
    }
}

pub fn bans(detail: &SiteDetail) -> Markup {
    html! {
        @if let Some(first) = detail.bans.first() {
            h3 { (counted(detail.ban_count as u64, "ban")) " " small.dim { "on " (first.site) } }
            @for ban in &detail.bans {
                p.refusal {
                    code { (ban.network) } " " (ban.cause.as_str()) @if ban.observed { ", not applied" }
                    " " span.dim.whole { "until " (minute(ban.until)) }
                    @if let Some(evidence) = ban.evidence() { br; span.dim { "Earned by " code { (evidence) } } }
                }
            }
            @if detail.ban_count > detail.bans.len() {
                p.dim { "These are " (detail.bans.len()) " of " (grouped(detail.ban_count as u64)) ". " code { "robotgate bans list" } " shows all." }
            }
        }
    }
}
