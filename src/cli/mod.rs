//! The commands.

mod args;
mod bans;
mod check;
mod check_limits;
mod clients;
mod demo;
mod dispatch;
mod environment;
mod explain;
mod explanation;
mod generate;
mod health;
mod offline;
mod output;
mod own_listener;
mod replay;
mod run;

pub use dispatch::main;
