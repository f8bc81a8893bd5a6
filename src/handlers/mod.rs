//! Answers one request and records it, without touching a socket.

mod admin;
mod app;
mod ban_commands;
mod carry_out;
mod exchange;
mod forward_auth;
mod proxy;
mod reply;

use std::sync::Arc;

pub use app::App;
pub use ban_commands::{BanCommand, ControlAnswer, ControlRequest, run_ban_command};
pub use carry_out::Sent;
pub use exchange::{Exchange, Failure};
pub use proxy::Step;
pub use reply::{Reply, TEXT, TOO_MANY_CONNECTIONS};

use crate::config::FrontEnd;
use crate::crowd::ClientLeft;
use crate::message::{Peer, RequestHead};

#[derive(Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Role {
    Proxy,
    ForwardAuth,
    Admin,
}

/// Gives a request to the handler of the listener that it came to.
pub async fn handle(
    app: &Arc<App>,
    role: Role,
    front_end: Option<FrontEnd>,
    head: RequestHead<'_>,
    peer: &Peer,
    client_left: ClientLeft<'_>,
) -> Step {
    match role {
        Role::Proxy => proxy::handle(app, front_end, head, peer, client_left).await,
        // Boxed, so that they do not make the future of every proxied request larger.
        Role::ForwardAuth => {
            Step::Respond(Box::pin(forward_auth::handle(app, front_end, head, peer, client_left)).await)
        }
        Role::Admin => Step::Respond(Box::pin(admin::handle(app, head, client_left)).await),
    }
}
