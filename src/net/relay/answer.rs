//! One request from its head to its record: asks the handlers, and sends their answer or the origin's.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use http::Method;
use pingora_core::protocols::http::date::get_cached_date;

use super::attempts::relay;
use super::client::{Client, header_lines};
use super::transfer::{Passing, Tally};
use crate::handlers::{Exchange, Failure, Reply, Sent, Step, handle};
use crate::message::http1::{BodyEnd, OutgoingResponse};
use crate::message::{HeaderEdits, HeaderLine, HeaderList, RequestHead};
use crate::net::connection::Connection;
use crate::stats::UpstreamError;

#[derive(PartialEq, Eq)]
pub enum Ending {
    Complete,
    /// The client has no whole answer, and must not be left to think that it has.
    Aborted,
}

pub async fn answer(connection: &Connection, head: RequestHead<'_>, client: &mut dyn Client) -> Ending {
    let Connection { app, role, front_end, peer, .. } = connection;
    let step =
        handle(app, *role, *front_end, head, peer, pin!(poll_fn(|context| client.poll_closed(context).map(drop))))
            .await;
    match step {
        Step::Respond(reply) => {
            if app.draining.load(Relaxed) || app.should_close_after(&reply) {
                client.close_after_response();
            }
            send_reply(reply, head.method, client).await
        }
        Step::Forward(exchange) => forward(connection, head, client, &mut Recording::start(exchange)).await,
    }
}

async fn forward(
    connection: &Connection,
    head: RequestHead<'_>,
    client: &mut dyn Client,
    recording: &mut Recording,
) -> Ending {
    let (exchange, tally) = recording.parts();
    let Err(failure) = relay(Passing { connection, head, client, exchange, tally }).await else {
        return Ending::Complete;
    };
    let Some(reply) = exchange.on_failure(&failure).filter(|_| tally.status.is_none()) else { return Ending::Aborted };
    // Without an answer, the front end finds for itself that the origin is down, and shows the site's own page.
    if exchange.forwarding.front_end_has_backup() && matches!(failure.upstream_error(), Some(UpstreamError::Connect)) {
        tally.status = Some(reply.status);
        return Ending::Aborted;
    }
    client.close_after_response();
    let (status, bytes) = (reply.status, if head.method == Method::HEAD { 0 } else { reply.body.len() });
    let ending = send_reply(reply, head.method, client).await;
    if ending == Ending::Complete {
        (tally.status, tally.bytes) = (Some(status), bytes as u64);
    }
    ending
}

/// Sends one of robotgate's own answers. `method` is that of the request.
pub async fn send_reply(reply: Reply, method: &Method, client: &mut dyn Client) -> Ending {
    if queue_reply(reply, method, client).is_err() {
        return Ending::Aborted;
    }
    poll_fn(|context| client.poll_send(context, &mut 0)).await.map_or(Ending::Aborted, |()| Ending::Complete)
}

fn queue_reply(reply: Reply, method: &Method, client: &mut dyn Client) -> Result<(), Failure> {
    let (mut length, date) = (itoa::Buffer::new(), get_cached_date());
    let mut lines = Vec::with_capacity(reply.headers.len() + 2);
    lines.extend(header_lines(reply.headers.iter().map(|(name, value)| (name, value))));
    lines.push(HeaderLine { name: "Content-Length", value: length.format(reply.body.len()).as_bytes() });
    lines.push(HeaderLine { name: "Date", value: date.as_bytes() });
    let body = if method == Method::HEAD { Bytes::new() } else { reply.body };
    client.queue_head(&OutgoingResponse {
        status: reply.status,
        reason: reply.status.canonical_reason().unwrap_or_default(),
        headers: HeaderList::new(lines).headers(),
        edits: HeaderEdits::default(),
        body_end: BodyEnd::Length(body.len() as u64),
    })?;
    client.queue_body(body, true);
    Ok(())
}

/// Counts and logs its exchange when it is dropped.
///
/// A deadline or a stop ends a request by dropping its task, so no code after an `await` is sure to run.
struct Recording {
    /// Taken only in the drop.
    exchange: Option<Box<Exchange>>,
    tally: Tally,
}

impl Recording {
    fn start(exchange: Box<Exchange>) -> Self {
        Self { exchange: Some(exchange), tally: Tally::default() }
    }

    fn parts(&mut self) -> (&mut Exchange, &mut Tally) {
        (self.exchange.as_mut().expect("only the drop takes it"), &mut self.tally)
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        let origin_time = self.tally.stop_waiting();
        if let Some(exchange) = self.exchange.take() {
            exchange.finish(Sent { status: self.tally.status, bytes: Some(self.tally.bytes), origin_time });
        }
    }
}
