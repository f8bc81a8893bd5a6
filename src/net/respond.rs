//! Writes one of robotgate's own answers to a client.

use std::time::Duration;

use bytes::Bytes;
use http::Method;
use http::header::{CONTENT_LENGTH, EXPECT};
use http::response::Parts;
use pingora_core::protocols::http::ServerSession;

use super::downstream::Downstream;
use super::http2_stream::Responder;
use crate::handlers::{Failure, Reply};

/// A refused body up to this size is read and dropped, which keeps the connection.
const MAX_DRAINED_BYTES: u64 = 64 << 10;
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(PartialEq, Eq)]
pub enum Ending {
    Complete,
    /// The client has no whole answer, and must not be left to think that it has.
    Aborted,
}

/// pingora's own error responses close the connection and cannot carry Retry-After.
pub async fn send_reply(reply: Reply, downstream: &mut Downstream<'_>) -> Ending {
    let with_body = downstream.request().method != Method::HEAD;
    let is_sent = match downstream {
        Downstream::Http1(session, _) => {
            plan_for_unread_body(session);
            write_reply(reply, session, with_body).await.is_ok()
        }
        Downstream::Http2(stream) => write_over_http2(reply, &mut stream.response, with_body).await.is_ok(),
    };
    if is_sent { Ending::Complete } else { Ending::Aborted }
}

fn plan_for_unread_body(session: &mut ServerSession) {
    if !session.is_body_done() {
        let length = session.get_header(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
        let drain = length.is_some_and(|length| length <= MAX_DRAINED_BYTES) && session.get_header(EXPECT).is_none();
        session.set_close_on_response_before_downstream_finish(!drain);
        session.set_total_drain_timeout(Some(DRAIN_TIMEOUT));
    }
}

pub async fn write_reply(reply: Reply, session: &mut ServerSession, with_body: bool) -> pingora_core::Result<()> {
    let (head, body) = head_and_body(reply, with_body);
    session.write_response_header(Box::new(head.into())).await?;
    session.write_response_body(body, true).await
}

async fn write_over_http2(reply: Reply, response: &mut Responder, with_body: bool) -> Result<(), Failure> {
    let (head, body) = head_and_body(reply, with_body);
    response.send_head(head, body.is_empty())?;
    response.send_body(body, true, &mut 0).await
}

fn head_and_body(reply: Reply, with_body: bool) -> (Parts, Bytes) {
    let (mut head, ()) = http::Response::new(()).into_parts();
    (head.status, head.headers) = (reply.status, reply.headers.into_iter().collect());
    head.headers.insert(CONTENT_LENGTH, reply.body.len().into());
    (head, if with_body { reply.body } else { Bytes::new() })
}
