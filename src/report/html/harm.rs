//! The box that says whether people or search engines meet refusals.

use std::sync::Arc;

use maud::{Markup, html};

use crate::policy::Mode;
use crate::report::harm::Harmed;
use crate::report::model::SiteReport;
use crate::text::grouped;

const IN_VIEW: usize = 10;

pub fn live_harm(site: &SiteReport) -> Markup {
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

fn all_clear(awaited: &[Arc<str>]) -> Markup {
    html! {
        @if awaited.is_empty() { p.fine { "No person and no search engine would have been refused in this period." } } @else {
            p.dim {
                "It is too early to say whom the present rules would refuse. Since they were loaded, no request has come from "
                (awaited.join(" or ")) "."
            }
        }
    }
}

pub fn harm_box(harmed: &[Harmed], what_happened: &str, notes_observed: bool) -> Markup {
    let lines = |harmed: &[Harmed]| {
        html! {
            @for client in harmed {
                p {
                    (client.summary())
                    @if let Some(rule) = &client.most_by { ", most by " code { (rule) } }
                    @if client.shed > 0 { ", " (grouped(client.shed)) " shed while the origin was busy" }
                    @if notes_observed && client.observed > 0 { ", " (grouped(client.observed)) " only observed" }
                }
            }
        }
    };
    let (first, rest) = harmed.split_at(harmed.len().min(IN_VIEW));
    html! {
        .caution {
            b { "Search engines, people or their tools " (what_happened) }
            (lines(first))
            @if !rest.is_empty() { details { summary { (rest.len()) " more" } (lines(rest)) } }
        }
    }
}
