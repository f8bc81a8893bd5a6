//! Decides for a front end that does its own proxying. Its headers are read on this listener alone.

use http::header::{CONTENT_TYPE, LOCATION};
use http::{HeaderValue, StatusCode};

use super::app::App;
use super::carry_out::{Answer, carry_out};
use super::reply::Reply;
use crate::gate::{ClientLeft, Via};
use crate::logging::Throttle;
use crate::message::names::USER_AGENT;
use crate::message::{AuthRequest, FrontEnd, KEPT_HOPS, Peer, Request, RequestHead};
use crate::policy::Reason;
use crate::runtime::now;
use crate::stats::Rejection;

/// nginx takes an answer whose header is over its buffer for a failure, and lets the request pass.
pub const MAX_NGINX_MESSAGE_BYTES: usize = 14 << 10;

pub(super) async fn handle(app: &App, head: RequestHead<'_>, peer: &Peer, client_left: ClientLeft<'_>) -> Reply {
    let front_end = match head.path() {
        "/healthz" => return Reply::text(200, "ok\n"),
        "/.robotgate/robots.txt" => return served_robots_txt(app, head).await,
        "/traefik/address" => {
            let hops = AuthRequest { head, front_end: FrontEnd::Traefik }.hops();
            return pass().with(KEPT_HOPS, HeaderValue::try_from(hops).unwrap_or(HeaderValue::from_static("")));
        }
        "/traefik" => FrontEnd::Traefik,
        "/nginx" => FrontEnd::Nginx,
        _ => FrontEnd::Other,
    };
    let asked = AuthRequest { head, front_end };
    match decide(app, &asked, peer, client_left).await {
        Err(reply) if front_end == FrontEnd::Nginx => for_nginx(reply, max_body_bytes(&asked)),
        Err(reply) if reply.status.is_redirection() => with_whole_location(reply, &asked),
        // Any 2xx would let the request through, so a trap's page goes out as a refusal.
        Err(reply) if reply.status.is_success() => Reply { status: StatusCode::FORBIDDEN, ..reply },
        Ok(reply) | Err(reply) => reply,
    }
}

/// `Ok` lets the request through; `Err` is what its client should get.
async fn decide(app: &App, asked: &AuthRequest<'_>, peer: &Peer, client_left: ClientLeft<'_>) -> Result<Reply, Reply> {
    static NO_URI: Throttle = Throttle::every(60);
    if !asked.has_uri() {
        if NO_URI.allows(now()) {
            tracing::error!(
                "a forward-auth request has no X-Forwarded-Uri, so it passes unjudged; make the front end send that header"
            );
        }
        return Ok(pass());
    }
    if asked.has_forged_headers() {
        app.counts.reject(Rejection::Malformed);
        return Err(Reply::text(400, "A client may not send a header whose name starts with Robotgate.\n"));
    }
    let snapshot = app.gate.current.load_full();
    let is_named = |host: &str| snapshot.site_name(host) != snapshot.site_name("");
    let Some(url) = asked.url(is_named) else { return Err(app.reject_malformed()) };
    let client = asked.client(peer.address, snapshot.config.client_address_header.0.as_str(), &snapshot.trusted);
    let request = Request {
        scheme: asked.scheme(),
        is_behind_a_proxy: true,
        ..Request::with_headers(now(), asked.method(), &url, asked.head.headers, client)
    };

    let snapshot = app.gate.snapshot_for(snapshot, Via::FrontEnd, &request).await;
    let action = app.gate.decide_live(&snapshot, Via::FrontEnd, &request, client_left).await;

    match carry_out(app, &snapshot, Via::FrontEnd, &request, action, max_body_bytes(asked)) {
        Answer::Own(reply) => Err(reply),
        Answer::NotOurs => Ok(pass()),
        Answer::Pass(decided, _) => {
            // All three are always there, so that a front end that copies them overwrites a client's own.
            let mut identity = decided.decision.identity_headers();
            identity.crawler.get_or_insert_with(|| "-".into());
            let headers = identity.headers().filter_map(|(name, value)| Some((name, value.try_into().ok()?)));
            Ok(headers.fold(pass(), |reply, (name, value)| reply.with(name, value)))
        }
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
    let snapshot = app.gate.snapshot_for(app.gate.current.load_full(), Via::FrontEnd, &request).await;
    let Some(site) = snapshot.route(request.host) else { return Reply::unknown_host() };
    match site.policy.rules.as_ref().filter(|_| !site.policy.is_unpublished) {
        Some(rules) => Reply::robots_txt(&rules.bytes),
        // A 404 would tell crawlers that everything is allowed.
        None => Reply::text(503, "The site's robots.txt has not been read, or serve_robots is false.\n"),
    }
}

fn max_body_bytes(asked: &AuthRequest) -> usize {
    match asked.front_end {
        FrontEnd::Nginx => MAX_NGINX_MESSAGE_BYTES,
        FrontEnd::Traefik | FrontEnd::Other => usize::MAX,
    }
}

/// Traefik would resolve a path against robotgate's own address.
fn with_whole_location(reply: Reply, asked: &AuthRequest) -> Reply {
    let Some((origin, path)) = asked.public_origin().zip(reply.header(&LOCATION)) else { return reply };
    let location = HeaderValue::try_from([origin.as_bytes(), path.as_bytes()].concat()).expect("both parts are valid");
    reply.with(LOCATION, location)
}

fn pass() -> Reply {
    Reply::text(200, "")
}

/// nginx takes only the status from an answer, so the real one goes in headers that the snippet reads.
fn for_nginx(mut reply: Reply, max_message_bytes: usize) -> Reply {
    let is_a_check = reply.status.is_redirection() || reply.has_reason(Reason::BrowserCheck);
    if is_a_check {
        reply = reply.with("Robotgate-Check", HeaderValue::from_static("1"));
    }
    let status = std::mem::replace(&mut reply.status, StatusCode::FORBIDDEN);
    let body = std::mem::take(&mut reply.body);
    let message = body[..body.len().min(max_message_bytes)].trim_ascii();
    let one_line: Vec<u8> = message.iter().map(|byte| if byte.is_ascii_control() { b' ' } else { *byte }).collect();
    let message = HeaderValue::try_from(one_line).unwrap_or(HeaderValue::from_static(""));
    let kind = reply.remove(&CONTENT_TYPE).unwrap_or(HeaderValue::from_static(""));
    reply
        .with("Robotgate-Status", status.as_u16().into())
        .with("Robotgate-Message", message)
        .with("Robotgate-Type", kind)
}
