//! The `auth-url` of ingress-nginx. It hands on a client's `X-Forwarded-*` headers, so only those that it sets are read.
//!
//! It takes only yes or no from an answer: 403 reaches the client without its body, and any other refusal as 500.

use http::StatusCode;

use super::question::{Question, Verdict, pass, pass_as};
use crate::client::Class;
use crate::crowd::ClientLeft;
use crate::gate::Via;
use crate::handlers::reply::Reply;
use crate::message::names::USER_AGENT;
use crate::message::{RequestUrl, normal_host, split_target};

const ORIGINAL_URL: &str = "x-original-url";
const ORIGINAL_METHOD: &str = "x-original-method";

pub async fn answer(question: Question<'_>, client_left: ClientLeft<'_>) -> Reply {
    let (app, head) = (question.app, question.head);
    let Some(original) = head.headers.get(ORIGINAL_URL) else {
        question.note_unreadable("has no X-Original-URL, so it passes unjudged");
        return pass();
    };
    let forbidden = |reply| Reply { status: StatusCode::FORBIDDEN, ..reply };
    let Some(url) = url_of(original, head.query().strip_prefix("host=")) else {
        return forbidden(app.reject_malformed());
    };
    let question = Question { method: question.text(ORIGINAL_METHOD).unwrap_or("GET"), ..question };
    let snapshot = app.gate.current.load_full();
    // A search engine drops a page that gets 403, but comes back after a 500.
    let is_a_search_engine =
        snapshot.registry.identify(head.headers.get(USER_AGENT).unwrap_or_default()).class == Class::Search;
    match question.judge(Via::YesOrNo, snapshot, &url, 0, client_left).await {
        Verdict::Pass(identity) => pass_as(identity),
        Verdict::NotJudged => pass(),
        Verdict::Reply(reply) if is_a_search_engine && matches!(reply.status.as_u16(), 429 | 503) => reply,
        Verdict::Reply(reply) => forbidden(reply),
    }
}

/// `original` has the client's Host header as it came. `routed_host` is the name by which nginx chose the site, which
/// differs if the request line names a host.
fn url_of<'a>(original: &'a [u8], routed_host: Option<&'a str>) -> Option<RequestUrl<'a>> {
    let after_scheme = &original[memchr::memmem::find(original, b"://")? + 3..];
    let (authority, target) = after_scheme.split_at(memchr::memchr(b'/', after_scheme)?);
    let host = normal_host(routed_host.map_or(authority, str::as_bytes))?;
    Some(RequestUrl { host, authority, target: split_target(target)?.1 })
}
