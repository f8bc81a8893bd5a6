//! Access logs, read as one stream of requests in the order of their times.
//!
//! There are three readers: `format` for plain text, `json`, and `w3c`. Each finds a line's fields by the names in
//! `field`, and `record` makes a request of them.

mod escapes;
mod field;
mod file;
mod format;
mod json;
mod known_formats;
mod line;
mod merge;
mod read_ahead;
mod record;
mod reopening;
mod shortcomings;
#[cfg(test)]
mod tests;
mod times;
mod unnamed_fields;
mod w3c;
mod wrappers;

pub use file::LogFile;
pub use format::LogFormat;
pub use line::LineParser;
pub use read_ahead::read_all;
pub use record::{LineKind, LogRecord};
pub use reopening::Reopening;
pub use shortcomings::Unreadable;
