//! Writes robotgate's own messages and the decision log. No request waits for either.

mod decision_log;
mod messages;

pub use decision_log::{DecisionLog, Line, OpenLine, ResponseFacts};
pub use messages::{FlushOnExit, Stderr, Throttle, buffer_stderr, dropped_messages, start_logging};
