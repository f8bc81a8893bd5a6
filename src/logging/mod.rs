//! Writes robotgate's own messages and the decision log. No request waits for either.

mod decision_line;
mod decision_log;
mod messages;
mod stderr;
mod throttle;

pub use decision_line::{Line, ResponseFacts};
pub use decision_log::{DecisionLog, OpenLine};
pub use messages::start_logging;
pub use stderr::{FlushOnExit, Stderr, buffer_stderr, dropped_messages};
pub use throttle::Throttle;
