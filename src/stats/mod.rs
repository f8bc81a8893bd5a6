//! Counts what happens, and renders nothing.

mod activity;
mod browser_evidence;
mod chart;
mod clients;
mod counters;
mod counts;
mod heaviest;
mod line_hits;
mod origin_failures;
mod origin_health;
mod path_pattern;
mod proxy_warnings;
mod refusals;
mod site_stats;
mod top_list;
mod top_traffic;

pub use activity::{Activity, BrokenLine, ClientActivity, NameKind, Totals};
pub use browser_evidence::BrowserEstimate;
pub use chart::{Bar, Chart, Timeline, floor};
pub use counters::{Cost, Latencies, Outcomes, Rejection, Reloads, ServerCounts};
pub use counts::{Counts, Measure, OriginCounts};
pub use line_hits::{LineHits, LineReport};
pub use origin_failures::OriginFault;
pub use origin_health::OriginRequest;
pub use refusals::{GROUP_OF_CHECKS, REFUSALS_PER_ADDRESS, RefusalRecord};
pub use site_stats::{CheckResult, Counted, SiteStats, StatsLimits, UpstreamError};
pub use top_list::TopItem;
pub use top_traffic::{
    CrowdRecord, GuardNotes, Pages, PeoplesPages, Person, PresentCrowd, SERVED_WITHIN, TopLists, TopTraffic,
};
