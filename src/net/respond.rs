//! Writes one of robotgate's own answers to a client.

use std::time::Duration;

use bytes::Bytes;
use http::Method;
use http::header::{CONTENT_LENGTH, EXPECT};
use pingora::Result;
use pingora::protocols::http::ServerSession;

use crate::handlers::Reply;

/// A refused body up to this size is read and dropped, which keeps the connection.
const MAX_DRAINED_BYTES: u64 = 64 << 10;
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

/// pingora's own error responses close the connection and cannot carry Retry-After.
pub async fn send_reply(reply: Reply, session: &mut ServerSession) -> Result<()> {
    if !session.is_http2() && !session.is_body_done() {
        let length = session.get_header(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
        let drain = length.is_some_and(|length| length <= MAX_DRAINED_BYTES) && session.get_header(EXPECT).is_none();
        session.set_close_on_response_before_downstream_finish(!drain);
        session.set_total_drain_timeout(Some(DRAIN_TIMEOUT));
    }
    // Only over HTTP/1 does pingora leave out the body of a HEAD by itself.
    let with_body = session.req_header().method != Method::HEAD;
    write_reply(reply, session, with_body).await
}

pub async fn write_reply(reply: Reply, session: &mut ServerSession, with_body: bool) -> Result<()> {
    let (mut parts, ()) = http::Response::new(()).into_parts();
    (parts.status, parts.headers) = (reply.status, reply.headers.into_iter().collect());
    parts.headers.insert(CONTENT_LENGTH, reply.body.len().into());
    session.write_response_header(Box::new(parts.into())).await?;
    session.write_response_body(if with_body { reply.body } else { Bytes::new() }, true).await
}
