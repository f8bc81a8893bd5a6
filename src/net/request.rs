//! One request, in either version of HTTP: asks the handlers, and sends their answer or the origin's.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;

use http::Method;
use pingora_http::RequestHeader;

use super::connection::Connection;
use super::downstream::Downstream;
use super::recording::{Recording, Tally};
use super::relay::{Progress, Relay};
use super::respond::{Ending, send_reply};
use crate::handlers::{Failure, Reply, Step, handle};
use crate::message::{Headers, RequestHead, lines_of};
use crate::stats::UpstreamError;

pub async fn answer_request(connection: &Connection, downstream: &mut Downstream<'_>) -> Ending {
    let app = &connection.app;
    if app.draining.load(Relaxed) {
        downstream.close_after_response();
    }
    let step = match downstream {
        Downstream::Http1(session, stream) => judge(connection, session.req_header(), stream.closed()).await,
        Downstream::Http2(stream) => judge(connection, &stream.request, stream.response.cancelled()).await,
    };
    match step {
        Step::Respond(reply) => {
            if app.should_close_after(&reply) {
                downstream.close_after_response();
            }
            send_reply(reply, downstream).await
        }
        Step::Forward(exchange) => forward(connection, downstream, Recording::start(exchange), Progress::None).await,
    }
}

async fn judge(connection: &Connection, header: &RequestHeader, client_left: impl Future<Output = ()> + Send) -> Step {
    let lines = lines_of(&header.headers);
    let head = RequestHead {
        method: &header.method,
        version: header.version,
        raw_target: header.raw_path(),
        authority: header.uri.authority().map(|authority| authority.as_str().as_bytes()),
        headers: Headers(&lines),
    };
    handle(&connection.app, connection.role, head, &connection.peer, pin!(client_left)).await
}

pub async fn forward(
    connection: &Connection,
    downstream: &mut Downstream<'_>,
    mut recording: Recording,
    progress: Progress,
) -> Ending {
    let (exchange, tally) = recording.parts();
    let place = exchange.place.take();
    let mut relay = Relay::new(connection, downstream, exchange, tally, place);
    let outcome = match &exchange.site.origin {
        Some(origin) => relay.run(origin, progress).await,
        None => Err(Failure::NoAddress),
    };
    // This frees the place.
    drop(relay);
    match outcome {
        Ok(()) => Ending::Complete,
        Err(failure) => {
            let reply = exchange.on_failure(&failure);
            // Without an answer, the front end finds for itself that the origin is down, and shows the site's own page.
            if exchange.forwarding.front_end_has_backup()
                && matches!(failure.upstream_error(), Some(UpstreamError::Connect))
            {
                tally.status = reply.map(|reply| reply.status);
                return Ending::Aborted;
            }
            fail(reply, downstream, tally).await
        }
    }
}

async fn fail(reply: Option<Reply>, downstream: &mut Downstream<'_>, tally: &mut Tally) -> Ending {
    let Some(reply) = reply.filter(|_| tally.status.is_none()) else { return Ending::Aborted };
    downstream.close_after_response();
    let (status, bytes) =
        (reply.status, if downstream.request().method == Method::HEAD { 0 } else { reply.body.len() });
    let ending = send_reply(reply, downstream).await;
    if ending == Ending::Complete {
        (tally.status, tally.bytes) = (Some(status), bytes as u64);
    }
    ending
}
