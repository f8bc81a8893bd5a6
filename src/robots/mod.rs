//! robots.txt, parsed and compiled: RFC 9309 plus Crawl-delay, Request-rate and Visit-time.

mod compiled;
mod directive;
mod file;
mod groups;
mod matcher;
mod names;
mod parse;
mod path;
mod path_list;
mod rfc_form;
mod rule;
mod signal;
mod starred;
mod tables;
#[cfg(test)]
mod tests;
mod tighten;
mod timing;

pub use file::{CRAWLERS_READ_BYTES, MAX_ROBOTS_BYTES, Robots, google_reading, google_token, strict_reading};
pub use groups::{Group, Groups};
pub use names::NameLookup;
pub use parse::Notice;
pub use path::{Case, Target, split_query};
pub use path_list::PathList;
pub use rfc_form::{in_rfc_form, line_in_rfc_form};
pub use rule::{Line, Rule};
pub use signal::{ContentUse, MAX_SIGNALS, Signal};
pub use starred::Effort;
pub use tables::release_freed_memory;
pub use tighten::{JoinedGroup, JoinedLine};
pub use timing::{Limit, Limits, MINUTES_PER_DAY, Timing};
