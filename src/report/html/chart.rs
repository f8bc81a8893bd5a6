//! Requests over time, as bars and as a table.

use maud::{Markup, html};

use super::parts::{height, minute};
use crate::stats::{Bar, Chart};
use crate::text::{grouped, span};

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
    let title = format!("Requests per {}", span(chart.step_seconds as u64));
    let missing: u64 = chart.bars.iter().map(|bar| bar.missing_minutes).sum();
    html! {
        figure {
            figcaption {
                span.dim { (title) }
                span.legend {
                    @for (class, name, _) in &series { span { i class=(class) {} (name) } }
                    @if missing > 0 || chart.bars.iter().any(|bar| bar.gap) { span { i.gap {} "not recorded" } }
                }
            }
            .plot {
                .values.dim { @for value in [top, top / 2, 0] { span { (grouped(value)) } } }
                .bars role="img" aria-label={ (title) ". The table below has the values." } {
                    @for bar in &chart.bars {
                        div.gap[bar.gap].partial[!bar.gap && bar.missing_minutes > 0] {
                            @for (class, _, value) in series.iter().rev().filter(|(.., value)| value(bar) > 0) {
                                i class=(class) style=(height(value(bar), top)) {}
                            }
                        }
                    }
                }
                .times.dim { @for bar in chart.bars.first().into_iter().chain(chart.bars.last()) { span { (minute(bar.start)) } } }
            }
            @if missing > 0 { p.dim { "robotgate was not running for " (span(missing * 60)) " of this period." } }
            details { summary.dim { "The chart's values" } (values(chart, &series)) }
        }
    }
}

fn values(chart: &Chart, series: &[Series]) -> Markup {
    html! {
        .scroll tabindex="0" { table.numbers {
            tr { th { "From" } @for (_, name, _) in series { th.n { (name) } } }
            @for bar in chart.bars.iter().skip_while(|bar| bar.gap) {
                tr {
                    td { (bar.start.strftime("%m-%d %H:%M")) @if !bar.gap && bar.missing_minutes > 0 { span.dim { ", in part" } } }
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
