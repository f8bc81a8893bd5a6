//! Answers one plain request, or goes as far as it can.
//!
//! A buffer is freed as soon as it is done with, so that the worker's next request reuses it from the processor's cache.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use bytes::BytesMut;
use tokio::io::AsyncWriteExt;
use tokio::time::Sleep;

use super::request::PlainRequest;
use super::response::{PlainResponse, own_answer};
use crate::handlers::{Exchange, Step, handle};
use crate::net::batching::YieldOnce;
use crate::net::buffering::{BUFFER_BYTES, poll_append};
use crate::net::client_stream::ClientStream;
use crate::net::connection::Connection;
use crate::net::origin_stream::OriginStream;
use crate::net::recording::{Recording, Tally};
use crate::net::relay::{Progress, SentRequest};
use crate::net::shared_stream::SharedStream;

/// After this long, the general path goes on waiting for the origin. It has the timeouts.
const PATIENCE: Duration = Duration::from_secs(1);

/// Reading stops here, and the general path streams the rest.
const MAX_RESPONSE_BYTES: usize = 64 << 10;

/// For the requests of one connection.
pub struct ShortPath<'a> {
    connection: &'a Connection,
    client: &'a SharedStream<ClientStream>,
    /// Moving a timer on costs less than starting one.
    patience: Pin<Box<Sleep>>,
}

pub enum Outcome {
    /// The answer may still be queued, so the caller must flush.
    Answered { keeps_alive: bool },
    /// It has not been judged.
    NotPlain,
    /// It has passed, and must not be judged again.
    Unfinished(Box<(Recording, Progress)>),
}

impl<'a> ShortPath<'a> {
    pub fn new(connection: &'a Connection, client: &'a SharedStream<ClientStream>) -> Self {
        Self { connection, client, patience: Box::pin(tokio::time::sleep(PATIENCE)) }
    }

    pub async fn answer(&mut self, head: &[u8]) -> Outcome {
        let Some(request) = PlainRequest::parse(head) else { return Outcome::NotPlain };
        let Connection { app, role, peer, worker, .. } = self.connection;
        let keeps_alive = || request.keeps_alive && !app.draining.load(Relaxed);
        let step = handle(app, *role, request.as_head(), peer, pin!(self.client.closed())).await;
        let mut recording = match step {
            Step::Forward(exchange) => Recording::start(exchange),
            Step::Respond(reply) => {
                let keeps_alive = keeps_alive() && !app.should_close_after(&reply);
                self.queue(own_answer(&reply, keeps_alive));
                return Outcome::Answered { keeps_alive };
            }
        };
        let (exchange, tally) = recording.parts();
        let (mut sent, received) = match self.ask_origin(&request, exchange, tally).await {
            Ok(asked) => asked,
            Err(progress) => return Outcome::Unfinished(Box::new((recording, progress))),
        };
        let Some(response) = PlainResponse::parse(&received) else {
            sent.stream.unread = received.freeze();
            return Outcome::Unfinished(Box::new((recording, Progress::Sent(sent))));
        };
        let now = Instant::now();
        let latency = now - sent.at;
        tally.origin_time = Some(latency);
        if response.keeps_alive {
            worker.origin_pool.put(&sent.server, sent.stream, now);
        }
        // The origin has done its work.
        exchange.place = None;
        exchange.on_response(app, response.status, response.headers(), latency).await;
        let keeps_alive = keeps_alive();
        let body_bytes = response.body.len() as u64;
        tally.status = Some(response.status);
        self.queue(response.for_client(keeps_alive));
        drop(response);
        drop(received);
        let is_sent = self.client.flush_queued().await;
        tally.bytes = if is_sent { body_bytes } else { 0 };
        Outcome::Answered { keeps_alive: keeps_alive && is_sent }
    }

    /// Gives what the origin has answered at first, which may be nothing.
    async fn ask_origin(
        &mut self,
        request: &PlainRequest<'_>,
        exchange: &Exchange,
        tally: &mut Tally,
    ) -> Result<(SentRequest, BytesMut), Progress> {
        let Connection { app, peer, worker, .. } = self.connection;
        let Some(origin) = &exchange.site.origin else { return Err(Progress::None) };
        let server = origin.choose(&[]).await.ok_or(Progress::None)?;
        let outgoing = request.for_origin(&exchange.forwarding, peer, &app.gate.loop_mark);
        YieldOnce::default().wait().await;
        let at = Instant::now();
        let Some(mut stream) = worker.origin_pool.take(&server, at) else { return Err(Progress::Chosen(server)) };
        // A GET may be sent again, so a connection that does not take it at once is simply dropped.
        if !poll_fn(|context| Poll::Ready(write_at_once(&mut stream, &outgoing, context))).await {
            return Err(Progress::Chosen(server));
        }
        drop(outgoing);
        tally.asked_at = Some(at);

        self.patience.as_mut().reset((at + PATIENCE.min(exchange.site.config.origin.timeout.0)).into());
        let mut received = BytesMut::new();
        tokio::select! {
            biased;
            () = poll_fn(|context| poll_all_that_has_come(&mut stream, &mut received, context)) => {}
            () = self.client.closed() => {}
            () = &mut self.patience => {}
        }
        Ok((SentRequest { server, stream, at }, received))
    }

    fn queue(&self, response: Vec<u8>) {
        self.connection.app.counts.short_path_answers.fetch_add(1, Relaxed);
        self.client.lock().queue(response);
    }
}

fn write_at_once(stream: &mut OriginStream, bytes: &[u8], context: &mut Context<'_>) -> bool {
    let write = async { stream.write_all(bytes).await.and(stream.flush().await) };
    matches!(pin!(tokio::task::unconstrained(write)).poll(context), Poll::Ready(Ok(())))
}

/// Waits for the first bytes only. An end or an error is left for the general path's read to find.
fn poll_all_that_has_come(stream: &mut OriginStream, received: &mut BytesMut, context: &mut Context<'_>) -> Poll<()> {
    loop {
        match poll_append(stream, context, received) {
            Poll::Pending if received.is_empty() => return Poll::Pending,
            Poll::Ready(Ok(BUFFER_BYTES)) if received.len() < MAX_RESPONSE_BYTES => {}
            _ => return Poll::Ready(()),
        }
    }
}
