//! How the origin has answered in a report's period: its errors and its response times.

use maud::{Markup, html};
use serde::Serialize;

use super::figures::duration;
use super::markup::tile;
use crate::stats::OriginCounts;

#[derive(Clone, Copy, Default, Serialize)]
pub struct OriginReport {
    pub responses: u64,
    /// The responses with a 5xx status.
    pub server_errors: u64,
    /// Requests that got no whole response.
    pub failures: u64,
    /// Bounds of the histogram. `None` without a response, and over 30 s.
    pub median_seconds: Option<f64>,
    pub p95_seconds: Option<f64>,
}

impl OriginReport {
    pub fn new(counts: &OriginCounts) -> Self {
        Self {
            responses: counts.responses(),
            server_errors: counts.server_errors,
            failures: counts.failures,
            median_seconds: counts.seconds_of(50),
            p95_seconds: counts.seconds_of(95),
        }
    }

    pub fn errors(&self) -> u64 {
        self.server_errors + self.failures
    }
}

/// A log does not show which requests got no response.
pub fn origin_tiles(origin: &OriginReport, is_live: bool) -> Markup {
    let time = |seconds: Option<f64>, share: &str| match seconds {
        Some(seconds) => html! { div { b { "≤ " (duration(seconds)) } "for " (share) " of them" } },
        None => html! { div { b { "> 30 s" } "for " (share) " of them" } },
    };
    html! {
        @if origin.responses + origin.failures > 0 {
            h3 { "The origin" }
            .tiles {
                (tile(origin.responses, "responses"))
                @if origin.responses > 0 { (time(origin.median_seconds, "half")) (time(origin.p95_seconds, "95%")) }
                (tile(origin.server_errors, "5xx errors"))
                @if is_live { (tile(origin.failures, "without a response")) }
            }
        }
    }
}
