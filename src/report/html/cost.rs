//! What robots cost one site.

use indicatif::HumanBytes;
use maud::{Markup, html};

use super::parts::with_code;
use crate::report::cost::{Amount, duration};
use crate::report::model::SiteReport;
use crate::report::site_detail::SiteDetail;
use crate::text::grouped;

const COSTLIEST: usize = 5;

pub fn cost(site: &SiteReport, detail: &SiteDetail, is_live: bool) -> Markup {
    let (has_bytes, has_time) = (site.cost.has_responses, site.cost.all.origin_seconds > 0.0);
    let heading = |title: &str| {
        html! { tr { th { (title) } th.n { "Requests" } @if has_bytes { th.n { "Sent" } } @if has_time { th.n { "Origin time" } } } }
    };
    let row = |name: &str, cost: Amount| {
        html! {
            tr {
                td { (name) } td.n { (grouped(cost.requests)) }
                @if has_bytes { td.n { (HumanBytes(cost.bytes)) } }
                @if has_time { td.n { (duration(cost.origin_seconds)) } }
            }
        }
    };
    let mut costliest: Vec<_> = detail.crawlers.iter().filter(|crawler| crawler.class.is_robot()).collect();
    costliest
        .sort_by_key(|crawler| std::cmp::Reverse(((crawler.cost.origin_seconds * 1e6) as u64, crawler.cost.bytes)));
    html! {
        h3 { "What robots cost" }
        p.lead { (site.cost.robots_sentence()) }
        @if is_live { @for sentence in site.cost.savings_sentences() { p { (with_code(&sentence)) } } }
        @if site.requests > 0 {
            table.cost {
                (heading("Class"))
                @for class in detail.classes.iter().filter(|class| class.cost.requests > 0) { (row(class.class.plural(), class.cost)) }
                @if !costliest.is_empty() { (heading("Costliest robots")) }
                @for crawler in costliest.iter().take(COSTLIEST) { (row(&crawler.name, crawler.cost)) }
            }
        }
    }
}
