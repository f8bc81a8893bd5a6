//! Answers one request and records it, without touching a socket.

mod admin;
mod app;
mod ban_commands;
mod carry_out;
mod check_replies;
mod dispatch;
mod exchange;
mod failure;
mod forward_auth;
mod proxy;
mod record;
mod reply;
mod status;

pub use app::App;
pub use ban_commands::{BanCommand, ControlAnswer, ControlRequest, run_ban_command};
pub use dispatch::{Role, handle};
pub use exchange::Exchange;
pub use failure::Failure;
pub use proxy::Step;
pub use record::Sent;
pub use reply::{Reply, TEXT, TOO_MANY_CONNECTIONS};
