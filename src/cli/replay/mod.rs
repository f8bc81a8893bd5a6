//! `robotgate replay`: access logs through the gate, on their own timestamps.

mod changes;
mod clock;
mod command;
mod files;
mod run;

pub use command::replay;
