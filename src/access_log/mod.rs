//! Access logs, read as one stream of requests in the order of their times.
//!
//! There are three readers: `format` for plain text, `json`, and the W3C columns in `line`. Each finds a line's fields
//! by the names in `field`, and `record` makes a request of them.

mod field;
mod format;
mod line;
mod record;
mod shortcomings;
mod stream;
#[cfg(test)]
mod tests;
mod unnamed_fields;

pub use format::LogFormat;
pub use line::LineParser;
pub use record::{LineKind, LogRecord};
pub use shortcomings::{Shortcomings, Unreadable};
pub use stream::{LogFile, Reopening, read_all};
