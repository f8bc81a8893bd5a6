//! Counts what happens, and renders nothing.

mod activity;
mod broken_lines;
mod browser_evidence;
mod chart;
mod client_stats;
mod clients;
mod counts;
mod heaviest;
mod latency;
mod limits;
mod line_hits;
mod origin_health;
mod outcomes;
mod proxy_warnings;
mod refusals;
mod server_stats;
mod site_stats;
mod timeline;
mod usage;
mod waits;

pub use activity::{Activity, ClientActivity, NameKind, Totals};
pub use broken_lines::BrokenLine;
pub use browser_evidence::BrowserEstimate;
pub use chart::{Bar, Chart, floor};
pub use counts::{Counts, Measure};
pub use latency::Latencies;
pub use limits::StatsLimits;
pub use line_hits::{LineHits, LineReport};
pub use origin_health::{OriginFault, OriginRequest};
pub use outcomes::Outcomes;
pub use refusals::{REFUSALS_PER_ADDRESS, RefusalRecord};
pub use server_stats::{Rejection, Reloads, ServerCounts};
pub use site_stats::{CheckResult, Counted, SiteStats, UpstreamError};
pub use timeline::Timeline;
pub use usage::Cost;
