//! One request, in either version of HTTP: asks the handlers, and sends their answer or the origin's.

use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;

use http::StatusCode;
use pingora::http::RequestHeader;

use super::connection::Connection;
use super::downstream::{Downstream, Watched};
use super::relay::{Progress, Relay};
use super::respond::send_reply;
use crate::handlers::{Exchange, Failure, Reply, Sent, Step, handle};
use crate::message::{HeaderLine, Headers, RequestHead, lines_of};

#[derive(PartialEq, Eq)]
pub enum Ending {
    Complete,
    /// The client has no whole answer, and must not be left to think that it has.
    Aborted,
}

pub async fn answer_request(connection: &Connection, downstream: &mut Downstream<'_>) -> Ending {
    let app = &connection.app;
    if app.draining.load(Relaxed) {
        downstream.session.set_keepalive(None);
    }
    let (role, peer) = (connection.role, &connection.peer);
    let copied_header;
    let (header, watched) = match downstream.http1_stream {
        Some(stream) => (downstream.session.req_header(), Watched::Http1(stream)),
        // Only the session can tell that the request is cancelled, and it cannot lend its header meanwhile.
        None => {
            copied_header = downstream.session.req_header().clone();
            (&copied_header, Watched::Http2(&mut downstream.session))
        }
    };
    let lines = lines_of(&header.headers);
    let step = handle(app, role, head_of(header, &lines), peer, pin!(watched.closed())).await;
    match step {
        Step::Respond(reply) if app.should_close_after(&reply) => {
            downstream.session.set_keepalive(None);
            respond(reply, downstream).await
        }
        Step::Respond(reply) => respond(reply, downstream).await,
        Step::Forward(exchange) => forward(connection, downstream, exchange, Progress::None).await,
    }
}

fn head_of<'a>(header: &'a RequestHeader, lines: &'a [HeaderLine]) -> RequestHead<'a> {
    RequestHead {
        method: &header.method,
        version: header.version,
        raw_target: header.raw_path(),
        authority: header.uri.authority().map(|authority| authority.as_str().as_bytes()),
        headers: Headers(lines),
    }
}

async fn respond(reply: Reply, downstream: &mut Downstream<'_>) -> Ending {
    send_reply(reply, &mut downstream.session).await.map_or(Ending::Aborted, |()| Ending::Complete)
}

pub async fn forward(
    connection: &Connection,
    downstream: &mut Downstream<'_>,
    mut exchange: Exchange,
    progress: Progress,
) -> Ending {
    let place = exchange.place.take();
    let mut relay = Relay::new(connection, downstream, &exchange, place);
    let outcome = match &exchange.site.origin {
        Some(origin) => relay.run(origin, progress).await,
        None => Err(Failure::NoAddress),
    };
    let (tunnelled_bytes, origin_time) = (relay.tunnelled_bytes, relay.origin_time);
    // This frees the place.
    drop(relay);
    let ending = match outcome {
        Ok(()) => Ending::Complete,
        Err(failure) => fail(exchange.on_failure(&failure), downstream).await,
    };
    let status = downstream.session.response_written().map(|header| header.status);
    exchange.finish(Sent {
        status: status.filter(|status| !status.is_informational() || *status == StatusCode::SWITCHING_PROTOCOLS),
        bytes: Some(downstream.session.body_bytes_sent() as u64 + tunnelled_bytes),
        origin_time,
    });
    ending
}

async fn fail(reply: Option<Reply>, downstream: &mut Downstream<'_>) -> Ending {
    let is_answered = downstream.session.response_written().is_some_and(|header| !header.status.is_informational());
    let Some(reply) = reply.filter(|_| !is_answered) else { return Ending::Aborted };
    downstream.session.set_keepalive(None);
    respond(reply, downstream).await
}
