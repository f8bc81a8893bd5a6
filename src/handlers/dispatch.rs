//! Gives a request to the handler of the listener that it came to.

use std::sync::Arc;

use super::app::App;
use super::proxy::{self, Step};
use super::{admin, forward_auth};
use crate::gate::ClientLeft;
use crate::message::{Peer, RequestHead};

#[derive(Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Role {
    Proxy,
    ForwardAuth,
    Admin,
}

pub async fn handle(
    app: &Arc<App>,
    role: Role,
    head: RequestHead<'_>,
    peer: &Peer,
    client_left: ClientLeft<'_>,
) -> Step {
    match role {
        Role::Proxy => proxy::handle(app, head, peer, client_left).await,
        // Boxed, so that they do not make the future of every proxied request larger.
        Role::ForwardAuth => Step::Respond(Box::pin(forward_auth::handle(app, head, peer, client_left)).await),
        Role::Admin => Step::Respond(Box::pin(admin::handle(app, head, client_left)).await),
    }
}
