//! The commands.

mod args;
mod bans;
mod check;
mod check_limits;
mod clients;
mod dispatch;
mod draft;
mod explain;
mod explanation;
mod health;
mod logs;
mod offline;
mod output;
mod replay;
mod replay_run;
mod run;

pub use dispatch::main;
