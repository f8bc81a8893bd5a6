//! One site's section of a page, with its chart of requests over time.

use jiff::Timestamp;
use maud::{Markup, html};

use super::cost::{cost_table, origin_tiles};
use super::crawlers::crawler_table;
use super::crowd::{calm_lists, earlier_crowds, guard_sentence};
use super::markup::{View, height, minute, tile, with_code};
use super::model::{Report, SiteReport};
use super::refusals::{bans, latest_refusals};
use super::rules::{advice, rule_table};
use super::site_detail::SiteDetail;
use crate::policy::Mode;
use crate::stats::{Bar, Chart, floor};
use crate::text::{grouped, span};

/// More would not fit on a phone.
const MAX_TIME_LABELS: i64 = 7;

/// In seconds.
const LABEL_STEPS: [i64; 15] =
    [300, 600, 900, 1800, 3600, 7200, 14_400, 21_600, 43_200, 86_400, 172_800, 345_600, 604_800, 1_209_600, 2_419_200];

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

/// Its class in the stylesheet, its name, and its value.
type Series = (&'static str, &'static str, fn(&Bar) -> u64);

pub fn chart(chart: &Chart, is_live: bool) -> Markup {
    let all: [Series; 5] = [
        ("others", "people and tools", |bar| bar.others_passed),
        ("robots", "crawlers let in", |bar| bar.robots_passed),
        ("checked", "browser checks", |bar| bar.checked),
        ("observed", "only observed", |bar| bar.observed),
        ("refused", if is_live { "refused" } else { "would be refused" }, |bar| {
            bar.refused - bar.observed - bar.checked
        }),
    ];
    let series: Vec<Series> =
        all.into_iter().filter(|(.., value)| chart.bars.iter().any(|bar| value(bar) > 0)).collect();
    let top = axis_top(chart.bars.iter().map(Bar::total).max().unwrap_or(0));
    let title = format!("Requests per {}, in UTC", span(chart.step_seconds as u64));
    let missing: u64 = chart.bars.iter().map(|bar| bar.missing_minutes).sum();
    html! {
        figure {
            figcaption {
                span.dim { (title) }
                span.legend {
                    @for (class, name, _) in &series { span { i class=(class) {} (name) } }
                    @if chart.bars.iter().any(|bar| bar.crowd) { span { i.crowded {} "a crowd" } }
                    @if missing > 0 || chart.bars.iter().any(|bar| bar.gap) { span { i.gap {} "not recorded" } }
                }
            }
            .plot {
                .values.dim { @for value in [top, top / 2, 0] { span { (grouped(value)) } } }
                .bars role="img" aria-label={ (title) ". The table below has the values." } {
                    @for bar in &chart.bars {
                        div.gap[bar.gap].partial[!bar.gap && bar.missing_minutes > 0].crowded[bar.crowd] title={ (minute(bar.start)) ": " (grouped(bar.total())) } {
                            @for (class, _, value) in series.iter().rev().filter(|(.., value)| value(bar) > 0) {
                                i class=(class) style=(height(value(bar), top)) {}
                            }
                        }
                    }
                }
                .times.dim { @for (share, label) in time_labels(chart) { span style={ "left:" (format!("{share:.1}")) "%" } { (label) } } }
            }
            @if missing > 0 { p.dim { "robotgate was not running for " (span(missing * 60)) " of this period." } }
            details { summary.dim { "The chart's values" } (chart_values(chart, &series)) }
        }
    }
}

/// Round times, each with its distance from the left in percent. A label at an edge would stick out.
fn time_labels(chart: &Chart) -> Vec<(f64, String)> {
    let from = chart.bars.first().map_or(0, |bar| bar.start.as_second());
    let length = chart.step_seconds * chart.bars.len() as i64;
    let fitting = LABEL_STEPS.into_iter().find(|step| length / step < MAX_TIME_LABELS);
    let step = fitting.unwrap_or(length / (MAX_TIME_LABELS - 2));
    let label = |second: i64| {
        let form = match second % 86_400 {
            _ if fitting.is_none() => "%Y-%m",
            0 => "%b %-d",
            _ => "%H:%M",
        };
        let text = Timestamp::from_second(second).ok()?.strftime(form).to_string();
        Some(((second - from) as f64 * 100.0 / length as f64, text))
    };
    let labels = (floor(from, step)..from + length).step_by(step as usize).filter_map(label);
    labels.filter(|(share, _)| (0.0..=94.0).contains(share)).collect()
}

fn chart_values(chart: &Chart, series: &[Series]) -> Markup {
    html! {
        .scroll tabindex="0" { table.numbers {
            tr { th { "From" } @for (_, name, _) in series { th.n { (name) } } }
            @for bar in chart.bars.iter().skip_while(|bar| bar.gap) {
                tr {
                    td { (bar.start.strftime("%m-%d %H:%M")) @if !bar.gap && bar.missing_minutes > 0 { span.dim { ", in part" } } @if bar.crowd { span.dim { ", a crowd" } } }
                    @if bar.gap { td.dim colspan=(series.len().max(1)) { "not recorded" } }
                    @else { @for (.., value) in series { td.n { (grouped(value(bar))) } } }
                }
            }
        } }
    }
}

/// A round number that has a round half.
fn axis_top(peak: u64) -> u64 {
    let unit = 10_u64.pow(peak.max(1).ilog10());
    [2, 4, 6, 8, 10].map(|times| times * unit).into_iter().find(|top| *top >= peak).unwrap_or(peak)
}
