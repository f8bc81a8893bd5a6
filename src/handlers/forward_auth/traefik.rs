//! Traefik, and the front ends that ask as it does, such as Caddy. They send any answer but a 2xx on to the client.

use http::header::LOCATION;
use http::{HeaderValue, StatusCode};

use super::question::{KEPT_HOPS, Question, Verdict, pass, pass_as};
use crate::crowd::ClientLeft;
use crate::gate::Via;
use crate::handlers::reply::Reply;
use crate::message::names::{FORWARDED_HOST, FORWARDED_PROTO};
use crate::message::normal_host;

pub async fn answer(question: Question<'_>, client_left: ClientLeft<'_>) -> Reply {
    if !question.check_uri() {
        return pass();
    }
    let Some(url) = question.host().and_then(|host| question.url_at(host)) else {
        return question.app.reject_malformed();
    };
    match question.judge(Via::FrontEnd, question.app.gate.current.load_full(), &url, usize::MAX, client_left).await {
        Verdict::Pass(identity) => pass_as(identity),
        Verdict::NotJudged => pass(),
        Verdict::Reply(reply) if reply.status.is_redirection() => with_whole_location(reply, &question),
        // Any 2xx would let the request through, so a trap's page goes out as a refusal.
        Verdict::Reply(reply) if reply.status.is_success() => Reply { status: StatusCode::FORBIDDEN, ..reply },
        Verdict::Reply(reply) => reply,
    }
}

/// Traefik asks twice. The answer to its first question only has it keep the client's address for the second.
pub fn keep_address(question: Question) -> Reply {
    let hops = without_own_entry_point(question.hops);
    pass().with(KEPT_HOPS, HeaderValue::try_from(hops).unwrap_or(HeaderValue::from_static("")))
}

/// Reads Traefik's second question.
pub fn with_kept_address(mut question: Question) -> Question {
    question.hops = without_own_entry_point(question.hops);
    question.kept_hops = question.head.headers.get(KEPT_HOPS);
    question
}

/// Traefik asks through an entry point of its own, which adds a hop.
fn without_own_entry_point(mut hops: Vec<u8>) -> Vec<u8> {
    hops.truncate(memchr::memrchr(b',', &hops).unwrap_or(hops.len()));
    hops
}

/// Traefik would resolve a path against robotgate's own address.
fn with_whole_location(reply: Reply, question: &Question) -> Reply {
    let Some((origin, path)) = public_origin(question).zip(reply.header(&LOCATION)) else { return reply };
    let location = HeaderValue::try_from([origin.as_bytes(), path.as_bytes()].concat()).expect("both parts are valid");
    reply.with(LOCATION, location)
}

/// Such as `https://example.org:8443`.
fn public_origin(question: &Question) -> Option<String> {
    let scheme = question.text(FORWARDED_PROTO).filter(|scheme| matches!(*scheme, "http" | "https"))?;
    let authority = question.text(FORWARDED_HOST).filter(|authority| normal_host(authority.as_bytes()).is_some())?;
    Some(format!("{scheme}://{authority}"))
}
