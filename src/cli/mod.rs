//! The commands.

mod args;
mod check;
mod check_limits;
mod clients;
mod dispatch;
mod draft;
mod explain;
mod explanation;
mod logs;
mod offline;
mod output;
mod replay;
mod run;
mod service;

pub use dispatch::main;
