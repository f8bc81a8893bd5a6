//! Decides for a front end that does its own proxying. Its headers are read on this listener alone.
//!
//! The listener or the path tells which front end asks, since no client can choose those. On another path, a header that only one
//! snippet sets could be the client's own.

mod envoy;
mod ingress_nginx;
mod nginx;
mod question;
mod traefik;

use crate::config::FrontEnd;
use crate::crowd::ClientLeft;
use crate::gate::Via;
use crate::handlers::app::App;
use crate::handlers::reply::Reply;
use crate::message::names::USER_AGENT;
use crate::message::{Peer, Request, RequestHead};
use crate::runtime::now;
use question::Question;

pub(super) async fn handle(
    app: &App,
    front_end: Option<FrontEnd>,
    head: RequestHead<'_>,
    peer: &Peer,
    client_left: ClientLeft<'_>,
) -> Reply {
    let question = || Question::new(app, head, peer);
    match head.path() {
        _ if front_end == Some(FrontEnd::Envoy) => envoy::answer(question(), client_left).await,
        "/healthz" => Reply::text(200, "ok\n"),
        "/.robotgate/robots.txt" => served_robots_txt(app, head).await,
        _ if front_end == Some(FrontEnd::IngressNginx) => ingress_nginx::answer(question(), client_left).await,
        "/nginx/lua" => nginx::answer_lua(question(), client_left).await,
        "/nginx" => nginx::answer_auth_request(question(), client_left).await,
        "/traefik/address" => traefik::keep_address(question()),
        "/traefik" => traefik::answer(traefik::with_kept_address(question()), client_left).await,
        _ => traefik::answer(question(), client_left).await,
    }
}

/// For a front end that proxies `/robots.txt` here, so that crawlers can read the additions.
async fn served_robots_txt(app: &App, head: RequestHead<'_>) -> Reply {
    if head.headers.get(USER_AGENT).is_some_and(|agent| agent.starts_with(b"robotgate/")) {
        return Reply::text(
            508,
            "robotgate would take its own answer for the site's file. Name that file with `robots`.\n",
        );
    }
    let Some(url) = head.url() else { return Reply::unknown_host() };
    let request = Request { host: &url.host, ..Request::new(now(), b"", b"/robots.txt", None) };
    let mut snapshot = app.gate.current.load_full();
    if snapshot.ask_for_rules(request.host) {
        snapshot = app.gate.await_rules(Via::FrontEnd, &request).await;
    }
    let Some(site) = snapshot.route(request.host) else { return Reply::unknown_host() };
    match site.policy.rules.as_ref().filter(|_| !site.policy.is_unpublished) {
        Some(rules) => Reply::robots_txt(&rules.bytes),
        // A 404 would tell crawlers that everything is allowed.
        None => Reply::text(503, "The site's robots.txt has not been read, or serve_robots is false.\n"),
    }
}
