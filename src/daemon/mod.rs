//! The running service: its start, its signals, its housekeeping and its stop.

mod control;
mod housekeeping;
mod lifecycle;
mod listeners;
mod memory;
mod saving;
mod start;
mod systemd;
mod upgrade;

pub use control::CONTROL_TIMEOUT;
pub use lifecycle::Server;
