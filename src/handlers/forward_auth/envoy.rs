//! Envoy's ext_authz, which asks with the client's own method, host and path. So this listener has no path of its own.

use http::StatusCode;

use super::question::{Question, Verdict, pass, pass_as};
use crate::crowd::ClientLeft;
use crate::gate::Via;
use crate::handlers::reply::Reply;

pub async fn answer(question: Question<'_>, client_left: ClientLeft<'_>) -> Reply {
    let (app, head) = (question.app, question.head);
    // Without `allowed_headers`, Envoy leaves out the User-Agent too, and every crawler looks like a script.
    if question.hops.is_empty() {
        question.note_unreadable("has no X-Forwarded-For, so it may lack the User-Agent too");
    }
    let Some(url) = head.url() else { return app.reject_malformed() };
    let question = Question { method: head.method.as_str(), ..question };
    match question.judge(Via::FrontEnd, app.gate.current.load_full(), &url, usize::MAX, client_left).await {
        Verdict::Pass(identity) => pass_as(identity),
        Verdict::NotJudged => pass(),
        // A 200 would let the request through, so a trap's page goes out as a refusal.
        Verdict::Reply(reply) if reply.status.is_success() => Reply { status: StatusCode::FORBIDDEN, ..reply },
        // Envoy takes a 5xx for a failure of robotgate's. The shipped file gives the status back.
        Verdict::Reply(reply) if reply.status.is_server_error() => {
            let status = reply.status.as_u16();
            Reply { status: StatusCode::TOO_MANY_REQUESTS, ..reply }.with("Robotgate-Status", status.into())
        }
        Verdict::Reply(reply) => reply,
    }
}
