//! The requests of one HTTP/1 connection, one after another.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::{Method, StatusCode};
use tokio::time::timeout;

use super::session::{Session, SharedStream};
use crate::handlers::{Failure, Reply, Role};
use crate::message::http1::{BodyEnd, HeadFault, HeadSplitter, OutgoingResponse, PlainRequest};
use crate::message::{HeaderLine, HeaderList, RequestHead};
use crate::net::connection::Connection;
use crate::net::relay::{Client, Closed, Ending, answer, send_reply};
use crate::net::supervisor::Deadlines;
use crate::net::timer::Timer;
use crate::net::worker::YieldOnce;
use crate::time::Monotonic;

/// While a request is under way, no more than this of what follows it is read ahead.
const MAX_READ_AHEAD_BYTES: usize = 64 << 10;

/// Closing on unread bytes resets the connection, which can cost the client our answer. So a client
/// that is still sending is read from until it pauses, or for the longer time at most.
const LINGER_PAUSE: Duration = Duration::from_secs(2);
const LINGER_LIMIT: Duration = Duration::from_secs(10);

#[derive(PartialEq, Eq)]
enum Next {
    Request,
    Close,
    /// The client may still be sending.
    LingerAndClose,
}

pub async fn serve(connection: &Connection, stream: SharedStream) {
    let (app, deadlines) = (&connection.app, &connection.activity.deadlines);
    let reads_plain_requests = app.gate.current.load().config.short_path;
    let mut timer = Timer::default();
    let last = loop {
        let Some(head) = read_head(&stream, deadlines).await else { return };
        let _active = connection.activity.start_request();
        YieldOnce::default().wait().await;
        let next = match head {
            Ok(head) => {
                boxed_in_place(|| serve_request(connection, &stream, &mut timer, head, reads_plain_requests)).await
            }
            Err(HeadFault::NotHttp) => Box::pin(reject(&stream, app.reject_malformed())).await,
            Err(HeadFault::TooLarge) => Box::pin(reject(&stream, app.reject_large_header())).await,
        };
        if next != Next::Request {
            break next;
        }
        deadlines.expect_next_header();
    };
    if stream.lock().is_in_unframed_body {
        return;
    }
    _ = poll_fn(|context| stream.lock().poll_shutdown(context)).await;
    if last == Next::LingerAndClose {
        _ = Box::pin(timeout(LINGER_LIMIT, linger(&stream))).await;
    }
}

/// `Box::pin` would build the future on the stack, and then copy all of its kilobytes.
fn boxed_in_place<F>(future: impl FnOnce() -> F) -> Pin<Box<F>> {
    Box::into_pin(Box::write(Box::new_uninit(), future()))
}

/// `None` if the client closes first.
async fn read_head(stream: &SharedStream, deadlines: &Deadlines) -> Option<Result<BytesMut, HeadFault>> {
    let mut splitter = HeadSplitter::default();
    poll_fn(|context| {
        let stream = &mut *stream.lock();
        loop {
            if let Some(head) = splitter.take_request(&mut stream.unread).transpose() {
                return Poll::Ready(Some(head));
            }
            if splitter.has_started() {
                deadlines.header_started();
            } else {
                // A body may have left an empty buffer behind.
                stream.unread = BytesMut::new();
            }
            if !ready!(stream.poll_read_ahead(context)) {
                return Poll::Ready(None);
            }
        }
    })
    .await
}

/// Who reads the request is decided here, once, before it is judged.
async fn serve_request(
    connection: &Connection,
    stream: &SharedStream,
    timer: &mut Timer,
    head: BytesMut,
    may_be_plain: bool,
) -> Next {
    let Some(request) = may_be_plain.then(|| PlainRequest::parse(&head)).flatten() else {
        // Boxed, so that a plain request does not hold room for it.
        return Box::pin(serve_with_pingora(connection, stream, timer, head)).await;
    };
    if connection.role != Role::Admin {
        connection.app.counts.short_path_requests.fetch_add(1, Relaxed);
    }
    let mut client = Http1Client::new(stream, timer, Body::None, request.keeps_alive);
    let ending = answer(connection, request.head(), &mut client).await;
    client.next_after(ending)
}

async fn serve_with_pingora(connection: &Connection, stream: &SharedStream, timer: &mut Timer, head: BytesMut) -> Next {
    let Some((header, mut session)) = Session::read_head(head, stream).await else {
        return reject(stream, connection.app.reject_malformed()).await;
    };
    let lines: HeaderList = header
        .case_header_iter()
        .map(|(name, value)| HeaderLine {
            name: str::from_utf8(name.as_slice()).expect("a header's name is ASCII"),
            value: value.as_bytes(),
        })
        .collect();
    let head = RequestHead {
        method: &header.method,
        version: header.version,
        raw_target: header.raw_path(),
        authority: header.uri.authority().map(|authority| authority.as_str().as_bytes()),
        headers: lines.headers(),
    };
    let mut client = Http1Client::new(stream, timer, Body::Framed(&mut session), true);
    let ending = answer(connection, head, &mut client).await;
    match client.next_after(ending) {
        Next::Request if session.finish().await => Next::Request,
        Next::Request => Next::LingerAndClose,
        close => close,
    }
}

/// Answers what could not be read as a request.
async fn reject(stream: &SharedStream, reply: Reply) -> Next {
    send_reply(reply, &Method::GET, &mut Http1Client::new(stream, &mut Timer::default(), Body::None, false)).await;
    Next::LingerAndClose
}

async fn linger(stream: &SharedStream) {
    while timeout(LINGER_PAUSE, poll_fn(|context| stream.lock().poll_read_ahead(context))).await == Ok(true) {
        stream.lock().unread.clear();
    }
}

struct Http1Client<'a> {
    stream: &'a SharedStream,
    timer: &'a mut Timer,
    body: Body<'a>,
    keeps_alive: bool,
    response_end: BodyEnd,
    is_last_part_queued: bool,
    /// Of the response's body, in the outbox.
    unsent_bytes: usize,
    yield_once: YieldOnce,
}

/// Where the rest of the request comes from.
enum Body<'a> {
    None,
    Framed(&'a mut Session),
    /// After a 101, until the client closes.
    Tunnel,
}

impl<'a> Http1Client<'a> {
    fn new(stream: &'a SharedStream, timer: &'a mut Timer, body: Body<'a>, keeps_alive: bool) -> Self {
        Self {
            stream,
            timer,
            body,
            keeps_alive,
            response_end: BodyEnd::NO_BODY,
            is_last_part_queued: false,
            unsent_bytes: 0,
            yield_once: YieldOnce::default(),
        }
    }

    fn next_after(&mut self, ending: Ending) -> Next {
        match ending {
            Ending::Complete if self.keeps_alive => Next::Request,
            _ if self.is_body_read() && self.stream.lock().unread.is_empty() => Next::Close,
            _ => Next::LingerAndClose,
        }
    }
}

impl Client for Http1Client<'_> {
    fn is_body_read(&mut self) -> bool {
        match &mut self.body {
            Body::None => true,
            Body::Framed(session) => session.is_body_read(),
            Body::Tunnel => false,
        }
    }

    fn poll_body(&mut self, context: &mut Context<'_>) -> Poll<Result<Bytes, Failure>> {
        if let Body::Framed(session) = &mut self.body {
            let part = ready!(session.poll_body(context));
            self.keeps_alive &= part.is_ok();
            return Poll::Ready(part);
        }
        let stream = &mut *self.stream.lock();
        if matches!(self.body, Body::None) || stream.unread.is_empty() && !ready!(stream.poll_read_ahead(context)) {
            self.body = Body::None;
            return Poll::Ready(Ok(Bytes::new()));
        }
        Poll::Ready(Ok(std::mem::take(&mut stream.unread).freeze()))
    }

    fn poll_closed(&mut self, context: &mut Context<'_>) -> Poll<Closed> {
        let stream = &mut *self.stream.lock();
        while stream.unread.len() < MAX_READ_AHEAD_BYTES {
            if !ready!(stream.poll_read_ahead(context)) {
                return Poll::Ready(Closed::SendingSide);
            }
        }
        Poll::Pending
    }

    fn poll_deadline(&mut self, context: &mut Context<'_>, deadline: Monotonic) -> Poll<()> {
        self.timer.poll_until(context, deadline)
    }

    fn close_after_response(&mut self) {
        self.keeps_alive = false;
    }

    fn queue_head(&mut self, response: &OutgoingResponse) -> Result<(), Failure> {
        let stream = &mut *self.stream.lock();
        if response.status == StatusCode::SWITCHING_PROTOCOLS {
            (self.body, self.response_end, self.keeps_alive) = (Body::Tunnel, BodyEnd::Close, false);
        } else if !response.status.is_informational() {
            self.response_end = response.body_end;
            stream.is_in_unframed_body = response.body_end == BodyEnd::Close;
            self.keeps_alive &= !stream.is_in_unframed_body;
            if let Body::Framed(session) = &mut self.body {
                self.keeps_alive &= session.keeps_alive();
            }
        }
        if let BodyEnd::Length(length) = response.body_end {
            stream.outbox.reserve_for(length);
        }
        response.write(self.keeps_alive, stream.outbox.tail());
        Ok(())
    }

    fn queue_body(&mut self, part: Bytes, is_last: bool) {
        (self.unsent_bytes, self.is_last_part_queued) = (part.len(), is_last);
        let outbox = &mut self.stream.lock().outbox;
        match self.response_end {
            BodyEnd::LastChunk => outbox.push_chunk(part, is_last),
            BodyEnd::Length(_) | BodyEnd::Close => outbox.push(part),
        }
    }

    fn poll_send(&mut self, context: &mut Context<'_>, sent_bytes: &mut u64) -> Poll<Result<(), Failure>> {
        let stream = &mut *self.stream.lock();
        // A large part is sent at once, while it is still in the processor's cache.
        if !stream.outbox.has_large_part() {
            ready!(self.yield_once.poll(context));
        }
        let sent = stream.poll_send(context);
        let unsent_bytes = self.unsent_bytes.min(stream.outbox.len());
        *sent_bytes += (std::mem::replace(&mut self.unsent_bytes, unsent_bytes) - unsent_bytes) as u64;
        ready!(sent).map_err(|_| Failure::ClientLeft)?;
        stream.is_in_unframed_body &= !self.is_last_part_queued;
        self.yield_once = YieldOnce::default();
        Poll::Ready(Ok(()))
    }
}
