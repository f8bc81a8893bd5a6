//! Renders the counts: as metrics, as JSON, as a page, and for a terminal.

mod advice;
mod cost;
mod crawlers;
mod estimate;
mod families;
mod harm;
mod host_files;
mod html;
mod metrics;
mod model;
mod refusal;
mod refused;
mod replayed;
mod rule_place;
mod site_detail;
mod terminal;
mod verification_offer;

pub use families::Family;
pub use html::{View, error_page, replay_page, status_page};
pub use metrics::MetricsInput;
pub use model::{Report, ReportInput};
pub use replayed::{Change, Proposed, Replayed};
pub use terminal::{replay_summary, replay_text, table};
