//! The running service: its start, its signals, its housekeeping and its stop.

mod control;
mod descriptors;
mod housekeeping;
mod lifecycle;
mod saved_state;

pub use control::CONTROL_TIMEOUT;
pub use lifecycle::Server;
