//! Requests over time, as bars with a time axis and as a table.

use jiff::Timestamp;
use maud::{Markup, html};

use super::markup::{height, minute};
use crate::stats::{Bar, Chart, floor};
use crate::text::{grouped, span};

/// More would not fit on a phone.
const MAX_TIME_LABELS: i64 = 7;

/// In seconds.
const LABEL_STEPS: [i64; 15] =
    [300, 600, 900, 1800, 3600, 7200, 14_400, 21_600, 43_200, 86_400, 172_800, 345_600, 604_800, 1_209_600, 2_419_200];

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
