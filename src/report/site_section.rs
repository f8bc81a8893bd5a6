//! One site's section of a page.

use maud::{Markup, html};

use super::chart::chart;
use super::cost::cost_table;
use super::crawlers::crawler_table;
use super::crowd::{calm_lists, earlier_crowds, guard_sentence};
use super::markup::{View, minute, tile, with_code};
use super::model::{Report, SiteReport};
use super::origin::origin_tiles;
use super::refusals::{bans, latest_refusals};
use super::rules::{advice, rule_table};
use super::site_detail::SiteDetail;
use crate::policy::Mode;
use crate::text::grouped;

/// A replay has no `view`.
pub fn site_section(site: &SiteReport, report: &Report, view: Option<&View>, harm: Markup) -> Markup {
    let is_live = view.is_some();
    html! {
        section id=(site.name) {
            h2 { (site.name) " " @if is_live { (mode_badge(site)) } }
            @for problem in &site.problems { p.alert { (with_code(problem)) } }
            @if is_live { (guard_notice(site)) }
            @if let Some(detail) = &site.detail {
                p.dim {
                    (detail.hosts.join(", ")) " · " (detail.source)
                    @if let Some(changed) = detail.rules_changed.filter(|_| is_live) { ", active since " (minute(changed)) }
                }
                (harm)
                (totals(site, detail, is_live))
                (chart(&detail.chart, is_live))
                @if let Some(crowd) = &site.crowd { (earlier_crowds(&crowd.earlier)) (calm_lists(crowd, is_live)) }
                (origin_tiles(&site.origin, is_live))
                .pair { div { (cost_table(&site.cost, &detail.classes, &detail.crawlers, is_live)) } div { (latest_refusals(&detail.latest_refusals, view)) } }
                (crawler_table(&detail.crawlers, detail.crawlers_are_cut, is_live.then_some(report.to)))
                .pair {
                    div { (rules(detail, view)) }
                    div {
                        (since_start(detail, view))
                        (bans(&detail.bans, detail.ban_count))
                        (advice(&detail.names_to_shut_out, detail.more_names_to_shut_out))
                    }
                }
            }
        }
    }
}

/// During a crowd, the top of the page has it.
fn guard_notice(site: &SiteReport) -> Markup {
    let Some(crowd) = site.crowd.as_ref().filter(|crowd| crowd.guard.guard && crowd.present.is_none()) else {
        return html! {};
    };
    html! { p.caution { (guard_sentence(&crowd.guard, site.mode == Some(Mode::Enforce))) } }
}

pub fn mode_badge(site: &SiteReport) -> Markup {
    match site.mode {
        Some(Mode::Enforce) => html! { span.badge.good { "enforcing" } },
        Some(Mode::Observe) => html! { span.badge { "observing" } },
        None => html! { span.badge.bad { "not loaded" } },
    }
}

fn totals(site: &SiteReport, detail: &SiteDetail, is_live: bool) -> Markup {
    let refused = if is_live { site.refused.without(site.observed) } else { site.refused };
    let has_shed = detail.classes.iter().any(|class| class.shed > 0);
    html! {
        .tiles {
            (tile(site.requests, "requests"))
            (tile(refused.forbidden, "403 not allowed"))
            (tile(refused.too_fast, "429 too fast"))
            (tile(refused.closed, if has_shed { "503 busy or out of hours" } else { "503 out of hours" }))
            @if is_live && (site.observed.total() > 0 || site.mode == Some(Mode::Observe)) {
                (tile(site.observed.total(), "only observed, not refused"))
            }
        }
    }
}

/// These counts are not in the history.
fn since_start(detail: &SiteDetail, view: Option<&View>) -> Markup {
    let (waiting, estimate) = (&detail.waiting, detail.browser_estimate.sentence());
    let places = waiting.robot_concurrency.filter(|_| view.is_some());
    let check = detail.browser_check.as_ref().filter(|_| view.is_some());
    let has_tiles = waiting.held > 0 || places.is_some() || check.is_some();
    html! {
        @if has_tiles || estimate.is_some() {
            h3 { "Waits and browsers" (since(view)) }
            @if has_tiles {
                .tiles {
                    @if waiting.held > 0 { (tile(waiting.held, "held for a rate")) }
                    @if let Some(places) = places {
                        (tile(waiting.queued, "queued")) (tile(waiting.shed, "503 shed"))
                        div { b { (waiting.now.active) " of " (places) } "robot places taken, " (waiting.now.queued) " waiting" }
                    }
                    @if let Some(check) = check {
                        @if check.observed > 0 { (tile(check.observed, "would be checked")) }
                        (tile(check.given, "checks given")) (tile(check.passed, "checks passed"))
                        (tile(check.abandoned, "checks abandoned"))
                    }
                }
            }
            @if let Some(estimate) = estimate { p.dim { (estimate) } }
        }
    }
}

fn rules(detail: &SiteDetail, view: Option<&View>) -> Markup {
    let more = |all: usize, shown: usize| grouped((all - shown) as u64);
    html! {
        h3 { "Active rules" (since(view)) }
        @if !detail.other_files.is_empty() { p.dim { "For the first host, and those that have the same file:" } }
        (rule_table(&detail.lines, detail.line_count))
        @for file in &detail.other_files {
            details open[file.lines.iter().any(|line| line.refused > 0)] {
                summary {
                    "For " (file.hosts.join(", "))
                    @if file.host_count > file.hosts.len() { " and " (more(file.host_count, file.hosts.len())) " more" }
                }
                (rule_table(&file.lines, file.line_count))
            }
        }
        @if detail.other_file_count > detail.other_files.len() {
            p.dim { "The files of other hosts are left out: " (more(detail.other_file_count, detail.other_files.len())) "." }
        }
    }
}

fn since(view: Option<&View>) -> Markup {
    html! { @if let Some(view) = view { " " small.dim { "counted since the start at " (minute(view.started)) } } }
}
