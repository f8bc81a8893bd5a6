//! One HTTP/2 connection. Each of its streams runs as a task of its own.
//!
//! It runs on the `h2` crate, with pingora's limits and its check of the host. pingora's session is not used, because
//! that always replaces the origin's `Date`.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use http::header::{CONTENT_LENGTH, HOST, UPGRADE};
use http::{HeaderName, HeaderValue, Method, Request, Response, StatusCode};
use pingora_core::protocols::http::authority::validate_request_authority;
use pingora_core::protocols::http::v2::server::{H2Options, default_h2_options};
use pingora_core::server::ShutdownWatch;
use pingora_http::RequestHeader;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::Notify;
use tokio::time::{Sleep, sleep, timeout};

use super::stream::ClientStream;
use crate::handlers::Failure;
use crate::message::http1::{BodyEnd, OutgoingResponse};
use crate::message::{HeaderList, RequestHead};
use crate::net::connection::Connection;
use crate::net::relay::{Client, Closed, Ending, answer, header_lines, send_reply};
use crate::net::timer::Timer;
use crate::time::Monotonic;

/// After an early answer, the rest of an upload is read and dropped for this long.
const LINGER: Duration = Duration::from_secs(5);

const MAX_STREAMS: u32 = 100;
const STREAM_WINDOW_BYTES: u32 = 65_535;

/// A window holds an upload to so much for each round trip. `h2` can widen only those of all streams at once, so that
/// is done while a connection has too few streams to fill its own window, which never grows.
const WIDE_WINDOW_BYTES: u32 = 1 << 20;
const MAX_WIDE_STREAMS: usize = 4;

/// An upload that is larger than this asks for a wider window.
const SMALL_UPLOAD_BYTES: usize = 32 << 10;

/// `h2` may queue thousands of parts for a client that does not read, and each would keep the whole buffer that it was
/// read into. So a smaller part than this is copied.
const COPIED_PART_BYTES: usize = 16 << 10;

/// Frames are gathered up to this size for one write.
const GATHERED_BYTES: usize = 48 << 10;

/// A long body goes in frames of 16 KiB, and `h2` writes the start of each with its header.
const LARGE_FRAME_BYTES: usize = 15 << 10;

pub async fn serve(connection: Arc<Connection>, stream: ClientStream, shutdown: &mut ShutdownWatch) {
    // Boxed, so that an idle connection holds no room for the handshake.
    let handshake = Box::pin(options().handshake(Frames { stream, has_unsent: false }));
    let Ok(mut streams) = handshake.await.map(Box::new) else { return };
    let mut is_going_away = false;
    let (upload_flows, mut window) = (Arc::new(Notify::new()), STREAM_WINDOW_BYTES);
    let mut has_uploaded = false;
    loop {
        // Each stream holds one of the references.
        let open_streams = Arc::strong_count(&upload_flows) - 1;
        let wanted = match std::mem::take(&mut has_uploaded) {
            _ if open_streams > MAX_WIDE_STREAMS => STREAM_WINDOW_BYTES,
            true => WIDE_WINDOW_BYTES,
            false => window,
        };
        // This fails until the client has confirmed the last change, and is then tried again.
        if wanted != window && streams.set_initial_window_size(wanted).is_ok() {
            window = wanted;
        }
        // Waiting for the next stream is also what moves the bytes of all others.
        let accepted = tokio::select! {
            biased;
            _ = shutdown.changed(), if !is_going_away => {
                streams.graceful_shutdown();
                is_going_away = true;
                continue;
            }
            accepted = streams.accept() => accepted,
            () = upload_flows.notified() => {
                has_uploaded = true;
                continue;
            }
        };
        let Some(Ok((request, responder))) = accepted else { return };
        let (header, client) =
            Http2Client::new(request, responder, connection.app.limits.write_timeout.0, Arc::clone(&upload_flows));
        tokio::spawn(serve_stream(Arc::clone(&connection), header, client));
    }
}

/// With one window for the whole connection, the body of a request that waits would block all other uploads.
fn options() -> H2Options {
    let mut options = default_h2_options();
    options.max_concurrent_streams(MAX_STREAMS);
    options.initial_window_size(STREAM_WINDOW_BYTES).initial_connection_window_size(MAX_STREAMS * STREAM_WINDOW_BYTES);
    options
}

/// It may outlast its connection, since a robot keeps its place until the origin has stopped working.
async fn serve_stream(connection: Arc<Connection>, header: RequestHeader, mut client: Http2Client) {
    let (activity, mut cut_off) = (&connection.activity, connection.worker.cut_off.subscribe());
    let active = activity.start_request();
    tokio::select! {
        biased;
        () = serve_request(&connection, &header, &mut client) => {}
        _ = cut_off.changed() => {}
    }
    drop(active);
    if activity.requests.load(Relaxed) == 0 {
        activity.deadlines.expect_next_header();
    }
}

async fn serve_request(connection: &Connection, header: &RequestHeader, client: &mut Http2Client) {
    let mut lines = Vec::with_capacity(header.headers.len());
    lines.extend(header_lines(header.headers.iter()));
    let lines = HeaderList::new(lines);
    let head = RequestHead {
        method: &header.method,
        version: header.version,
        raw_target: header.raw_path(),
        authority: header.uri.authority().map(|authority| authority.as_str().as_bytes()),
        headers: lines.headers(),
    };
    let ending = match is_well_formed(header) {
        true => answer(connection, head, client).await,
        false => send_reply(connection.app.reject_malformed(), head.method, client).await,
    };
    match ending {
        Ending::Aborted => client.responder.send_reset(Reason::INTERNAL_ERROR),
        Ending::Complete if client.is_body_read() => {}
        // RFC 9113 lets us reset the stream at once, but curl then drops the answer that it has.
        Ending::Complete => _ = timeout(LINGER, client.discard_body()).await,
    }
}

/// Whether an HTTP/1 origin can read the request in one way only. `h2` has checked the headers and the length.
fn is_well_formed(header: &RequestHeader) -> bool {
    let target = header.raw_path();
    let is_a_path = target.starts_with(b"/") && target.iter().all(|byte| *byte > b' ');
    let has_host = header.uri.authority().is_some() || header.headers.contains_key(HOST);
    header.method == Method::CONNECT
        || (is_a_path || target == b"*") && has_host && validate_request_authority(header).is_ok()
}

struct Http2Client {
    request_body: RecvStream,
    is_body_read: bool,
    uploaded_bytes: usize,
    /// Tells the connection that a large body is flowing to the origin.
    upload_flows: Arc<Notify>,
    responder: SendResponse<Bytes>,
    /// Present from the head until the body's end has been sent.
    response_body: Option<SendStream<Bytes>>,
    unsent: Bytes,
    is_last_part_queued: bool,
    /// A client that withholds flow-control credit stalls a stream without stalling the socket.
    write_timeout: Duration,
    stall: Option<Pin<Box<Sleep>>>,
    timer: Timer,
}

impl Http2Client {
    fn new(
        request: Request<RecvStream>,
        responder: SendResponse<Bytes>,
        write_timeout: Duration,
        upload_flows: Arc<Notify>,
    ) -> (RequestHeader, Self) {
        let (parts, request_body) = request.into_parts();
        let client = Self {
            is_body_read: parts.headers.get(CONTENT_LENGTH).is_some_and(|length| length == "0"),
            request_body,
            uploaded_bytes: 0,
            upload_flows,
            responder,
            response_body: None,
            unsent: Bytes::new(),
            is_last_part_queued: false,
            write_timeout,
            stall: None,
            timer: Timer::default(),
        };
        (parts.into(), client)
    }

    async fn discard_body(&mut self) {
        while !self.is_body_read() && poll_fn(|context| self.poll_data(context)).await.is_ok() {}
    }

    fn poll_data(&mut self, context: &mut Context<'_>) -> Poll<Result<Bytes, Failure>> {
        let part = ready!(self.request_body.poll_data(context)).transpose().map_err(|_| Failure::BadRequest)?;
        self.is_body_read = part.is_none();
        let part = part.unwrap_or_default();
        _ = self.request_body.flow_control().release_capacity(part.len());
        Poll::Ready(Ok(part))
    }
}

impl Client for Http2Client {
    fn is_body_read(&mut self) -> bool {
        self.is_body_read = self.is_body_read || self.request_body.is_end_stream();
        self.is_body_read
    }

    fn poll_body(&mut self, context: &mut Context<'_>) -> Poll<Result<Bytes, Failure>> {
        let part = ready!(self.poll_data(context))?;
        self.uploaded_bytes = self.uploaded_bytes.saturating_add(part.len());
        if self.uploaded_bytes > SMALL_UPLOAD_BYTES {
            self.upload_flows.notify_one();
        }
        Poll::Ready(Ok(part))
    }

    fn poll_closed(&mut self, context: &mut Context<'_>) -> Poll<Closed> {
        let reset = match &mut self.response_body {
            Some(body) => body.poll_reset(context),
            None if self.is_last_part_queued => Poll::Pending,
            None => self.responder.poll_reset(context),
        };
        reset.map(|_| Closed::Wholly)
    }

    fn poll_deadline(&mut self, context: &mut Context<'_>, deadline: Monotonic) -> Poll<()> {
        self.timer.poll_until(context, deadline)
    }

    /// The connection has other requests, and stays open.
    fn close_after_response(&mut self) {}

    fn queue_head(&mut self, response: &OutgoingResponse) -> Result<(), Failure> {
        let mut head = Response::new(());
        *head.status_mut() = response.status;
        let headers = head.headers_mut();
        headers.reserve(response.headers.lines().len());
        for (name, value) in response.lines() {
            let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::from_bytes(value)) else {
                return Err(Failure::BadResponse("its response has a header that HTTP/2 cannot carry"));
            };
            // A 426 has `Upgrade`, which HTTP/2 forbids. An HTTP/2 client fails on a length in a 204.
            if name != UPGRADE && (name != CONTENT_LENGTH || response.status != StatusCode::NO_CONTENT) {
                headers.append(name, value);
            }
        }
        let has_body = response.body_end != BodyEnd::NO_BODY;
        let body = self.responder.send_response(head, !has_body).map_err(|_| Failure::ClientLeft)?;
        self.response_body = has_body.then_some(body);
        Ok(())
    }

    fn queue_body(&mut self, part: Bytes, is_last: bool) {
        self.unsent = if part.len() < COPIED_PART_BYTES { Bytes::copy_from_slice(&part) } else { part };
        self.is_last_part_queued = is_last;
    }

    fn poll_send(&mut self, context: &mut Context<'_>, sent_bytes: &mut u64) -> Poll<Result<(), Failure>> {
        while let Some(body) = &mut self.response_body
            && (!self.unsent.is_empty() || self.is_last_part_queued)
        {
            body.reserve_capacity(self.unsent.len());
            let credit = body.capacity().min(self.unsent.len());
            if credit == 0 && !self.unsent.is_empty() {
                match body.poll_capacity(context) {
                    Poll::Ready(Some(Ok(_))) => continue,
                    Poll::Ready(_) => {}
                    Poll::Pending => {
                        ready!(
                            self.stall
                                .get_or_insert_with(|| Box::pin(sleep(self.write_timeout)))
                                .as_mut()
                                .poll(context)
                        );
                    }
                }
                return Poll::Ready(Err(Failure::ClientLeft));
            }
            let frame = self.unsent.split_to(credit);
            let is_end = self.is_last_part_queued && self.unsent.is_empty();
            body.send_data(frame, is_end).map_err(|_| Failure::ClientLeft)?;
            (*sent_bytes, self.stall) = (*sent_bytes + credit as u64, None);
            if is_end {
                self.response_body = None;
            }
        }
        Poll::Ready(Ok(()))
    }
}

/// The connection as `h2` uses it. That flushes after each frame, and this sends many frames in one write.
struct Frames {
    stream: ClientStream,
    has_unsent: bool,
}

impl AsyncRead for Frames {
    /// `h2` reads whenever it has nothing to write, so this is the moment to send.
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.has_unsent {
            self.has_unsent = self.stream.poll_send(context)?.is_pending();
        }
        self.stream.poll_read(context, buffer)
    }
}

impl AsyncWrite for Frames {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if self.stream.outbox.len() >= GATHERED_BYTES {
            ready!(self.stream.poll_send(context))?;
        }
        if !std::mem::replace(&mut self.has_unsent, true) {
            context.waker().wake_by_ref();
        }
        let taken = &bytes[..bytes.len().min(GATHERED_BYTES)];
        let gathered = self.stream.outbox.tail();
        if taken.len() >= LARGE_FRAME_BYTES {
            // More such frames mostly follow, and growing would copy those before.
            gathered.reserve((GATHERED_BYTES + LARGE_FRAME_BYTES).saturating_sub(gathered.len()));
        }
        gathered.extend_from_slice(taken);
        Poll::Ready(Ok(taken.len()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.stream.poll_shutdown(context)
    }
}
