//! nginx, which asks either from a Lua handler or with `auth_request`.

use std::borrow::Cow;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, StatusCode};

use super::question::{Question, Verdict, pass, pass_as, pass_with};
use crate::crowd::ClientLeft;
use crate::gate::Via;
use crate::handlers::reply::Reply;
use crate::message::{has_prefix, normal_host};
use crate::policy::Reason;
use crate::runtime::now;
use crate::site::{Site, Snapshot};
use crate::stats::Rejection;

const FORWARDED_SERVER: &str = "x-forwarded-server";

/// With `auth_request`, nginx takes an answer whose header is over its buffer for a failure, and lets the request pass.
const MAX_MESSAGE_BYTES: usize = 14 << 10;

/// Tells the Lua handler what to do. It takes an answer without this header for a failure.
const VERDICT: &str = "robotgate-verdict";

/// The handler asks about the requests of all of nginx's sites, and sends any reply as it is.
pub async fn answer_lua(question: Question<'_>, client_left: ClientLeft<'_>) -> Reply {
    let named = |verdict, reply: Reply| reply.with(VERDICT, HeaderValue::from_static(verdict));
    if !question.check_uri() {
        return named("not-judged", pass());
    }
    let (app, headers) = (question.app, question.head.headers);
    let (snapshot, mark) = (app.gate.current.load_full(), &app.gate.loop_mark);
    let Some(url) = question.url_at(host(&question, &snapshot)) else { return named("reply", app.reject_malformed()) };

    // The request may have passed this process on its way to nginx. The findings of that time then hold.
    let digest_for = |host: &str| mark.digest(question.method, host, &url.target, headers);
    let proven = |digest| mark.proven_findings(digest, headers, now().wall);
    let digest = digest_for(&url.host);
    // The proxy knows only the name that was sent, for which nginx's own may stand in here.
    if let Some(findings) = proven(digest).or_else(|| proven(digest_for(&normal_host(url.authority)?))) {
        return named("judged-before", pass_with(findings.into_iter()));
    }

    match question.judge(Via::FrontEnd, snapshot, &url, usize::MAX, client_left).await {
        Verdict::Pass(identity) => {
            let proof = mark.with_proof(digest, identity.headers().collect(), now().wall);
            named("pass", pass_with(identity.headers().chain([("cdn-loop", proof.as_str())])))
        }
        Verdict::NotJudged => named("not-judged", pass()),
        Verdict::Reply(reply) => named("reply", reply),
    }
}

/// `auth_request` turns every answer but 2xx, 401 and 403 into 500, and drops the body.
pub async fn answer_auth_request(question: Question<'_>, client_left: ClientLeft<'_>) -> Reply {
    if !question.check_uri() {
        return pass();
    }
    let app = question.app;
    // nginx cannot remove them, and sees only the first line of the three best known.
    if question.head.headers.names().any(|name| has_prefix(name, "robotgate")) {
        app.counts.reject(Rejection::Malformed);
        return in_headers(Reply::text(400, "A client may not send a header whose name starts with Robotgate.\n"));
    }
    let snapshot = app.gate.current.load_full();
    let Some(url) = question.url_at(host(&question, &snapshot)) else { return in_headers(app.reject_malformed()) };
    warn_of_auth_request(&snapshot, &url.host);
    match question.judge(Via::FrontEnd, snapshot, &url, MAX_MESSAGE_BYTES, client_left).await {
        Verdict::Pass(identity) => pass_as(identity),
        Verdict::NotJudged => pass(),
        Verdict::Reply(reply) => in_headers(reply),
    }
}

/// nginx's default server answers to any Host, so the server's own name stands in for one that no site names.
fn host<'a>(question: &Question<'a>, snapshot: &Snapshot) -> Cow<'a, str> {
    // By name, and not only by `*`.
    let is_named = |host: &str| snapshot.site_name(host) != snapshot.site_name("");
    match (question.host(), question.text(FORWARDED_SERVER)) {
        (Some(sent), _) if is_named(&sent) => sent,
        (_, Some(server)) if is_named(server) => server.into(),
        // A name that only nginx accepts must not be refused on a site that robotgate does not guard.
        (sent, _) => sent.unwrap_or_default(),
    }
}

/// The harm is the same for a host that no site has, so then every site shows the warning.
fn warn_of_auth_request(snapshot: &Snapshot, host: &str) {
    let time = now().wall;
    let warn = |site: &Site| site.stats.proxy_warnings.note_auth_request(time);
    match snapshot.route(host) {
        Some(site) => warn(site),
        None => snapshot.loaded().for_each(|site| warn(site)),
    }
}

/// `auth_request` takes only the status from an answer, so the real one goes in headers.
fn in_headers(mut reply: Reply) -> Reply {
    let is_a_check = reply.status.is_redirection()
        || reply.has_reason(Reason::BrowserCheck)
        || reply.has_reason(Reason::Crowd) && reply.status == StatusCode::FORBIDDEN;
    if is_a_check {
        reply = reply.with("Robotgate-Check", HeaderValue::from_static("1"));
    }
    let status = std::mem::replace(&mut reply.status, StatusCode::FORBIDDEN);
    let body = std::mem::take(&mut reply.body);
    let message = body[..body.len().min(MAX_MESSAGE_BYTES)].trim_ascii();
    let one_line: Vec<u8> = message.iter().map(|byte| if byte.is_ascii_control() { b' ' } else { *byte }).collect();
    let message = HeaderValue::try_from(one_line).unwrap_or(HeaderValue::from_static(""));
    let kind = reply.remove(&CONTENT_TYPE).unwrap_or(HeaderValue::from_static(""));
    reply
        .with("Robotgate-Status", status.as_u16().into())
        .with("Robotgate-Message", message)
        .with("Robotgate-Type", kind)
}
