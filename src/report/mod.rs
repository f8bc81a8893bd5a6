//! Renders the counts: as metrics, as JSON, as a page, and for a terminal.

mod cost;
mod crawlers;
mod crowd;
mod families;
mod figures;
mod harm;
mod markup;
mod metrics;
mod model;
mod pages;
mod refusals;
mod replayed;
mod rule_place;
mod rules;
mod site_detail;
mod site_section;
mod terminal;
mod top_lists;

pub use cost::spared_sentence;
pub use families::Family;
pub use figures::Amount;
pub use markup::View;
pub use metrics::MetricsInput;
pub use model::{Report, ReportInput};
pub use pages::{error_page, replay_page, status_page};
pub use replayed::{Change, Proposed, Replayed};
pub use terminal::{replay_summary, replay_text, table};
