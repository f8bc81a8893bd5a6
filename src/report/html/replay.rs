//! A replay's report as a page.

use maud::{Markup, html};

use super::harm::harm_box;
use super::parts::{document, minute, with_code};
use super::site::site_section;
use crate::report::harm::Harmed;
use crate::report::model::Report;
use crate::report::replayed::Replayed;
use crate::text::{counted, grouped};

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
