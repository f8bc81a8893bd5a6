//! A report as one page with no script and no outside resource. maud escapes every value.

mod chart;
mod clients;
mod cost;
mod harm;
mod page;
mod parts;
mod refusals;
mod replay;
mod site;
mod view;

pub use page::{error_page, status_page};
pub use replay::replay_page;
pub use view::View;
