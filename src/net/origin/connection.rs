//! One connection to an origin's server, while it carries a request and its response.

use std::cell::Cell;
use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{BufMut, Bytes, BytesMut};
use pingora_core::protocols::Stream;
use tokio::io::{AsyncReadExt, AsyncWrite};

use crate::handlers::Failure;
use crate::message::http1::{BadResponse, BodyDecoder, BodyEnd, HeadSplitter};
use crate::net::outbox::Outbox;
use crate::upstream::Server;

/// Most pages arrive in one read of this size.
const FIRST_READ_BYTES: usize = 64 << 10;
const MAX_READ_BYTES: usize = 256 << 10;

thread_local! {
    /// Lent to each read in turn, so that it stays in the processor's cache. Its room is used again once all
    /// that was cut from it has been dropped, which for most answers is before the next read.
    static SPARE_BUFFER: Cell<BytesMut> = Cell::default();
}

pub struct OriginConnection {
    pub server: Arc<Server>,
    pub(super) stream: Stream,
    /// It has carried a request before, so the origin may have closed it by now.
    pub was_pooled: bool,
    /// Read, and not yet taken. It holds memory only while it holds bytes.
    received: BytesMut,
    has_buffer: bool,
    read_size: usize,
    has_answered: bool,
    heads: HeadSplitter,
    /// Present once the final head has been taken.
    body: Option<BodyDecoder>,
}

impl OriginConnection {
    pub(super) fn new(server: Arc<Server>, stream: Stream, was_pooled: bool) -> Self {
        Self {
            server,
            stream,
            was_pooled,
            received: BytesMut::new(),
            has_buffer: false,
            read_size: FIRST_READ_BYTES,
            has_answered: false,
            heads: HeadSplitter::default(),
            body: None,
        }
    }

    pub fn poll_write(&mut self, context: &mut Context<'_>, outbox: &mut Outbox) -> Poll<io::Result<()>> {
        outbox.poll_write(context, &mut self.stream)
    }

    pub fn poll_flush(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    /// Closes the sending side only.
    pub fn poll_shutdown(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }

    /// Reads once. The connection's end is a failure, unless that is how the body ends.
    pub fn poll_receive(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        match ready!(self.poll_read(context)) {
            Ok(0) => {
                self.body.iter_mut().for_each(BodyDecoder::note_close);
                if !self.is_response_complete() {
                    let when = if self.has_answered { "before its response was whole" } else { "without an answer" };
                    return Poll::Ready(Err(self.broken(format!("it closed the connection {when}"))));
                }
            }
            Ok(length) => {
                self.has_answered = true;
                self.read_size = (2 * length).next_power_of_two().clamp(FIRST_READ_BYTES, MAX_READ_BYTES);
            }
            Err(error) => return Poll::Ready(Err(self.broken(error.to_string()))),
        }
        Poll::Ready(Ok(()))
    }

    fn poll_read(&mut self, context: &mut Context<'_>) -> Poll<io::Result<usize>> {
        if !std::mem::replace(&mut self.has_buffer, true) {
            self.received = SPARE_BUFFER.take();
        }
        self.received.reserve(self.read_size);
        let read = pin!(self.stream.read_buf(&mut (&mut self.received).limit(self.read_size))).poll(context);
        self.free_if_empty();
        read
    }

    /// For a client that does not keep up. Larger reads would only wait in memory.
    pub fn read_less(&mut self) {
        self.read_size = FIRST_READ_BYTES;
    }

    /// The next head, if it has been received whole.
    pub fn take_head(&mut self) -> Result<Option<BytesMut>, BadResponse> {
        let head = self.heads.take_response(&mut self.received)?;
        self.free_if_empty();
        Ok(head)
    }

    pub fn start_body(&mut self, end: BodyEnd) {
        self.body = Some(BodyDecoder::new(end));
    }

    /// All of the body that has been received, which may be nothing.
    pub fn take_body(&mut self) -> Result<Bytes, BadResponse> {
        let part = self.body.as_mut().map(|body| body.take(&mut self.received)).transpose()?;
        self.free_if_empty();
        Ok(part.unwrap_or_default())
    }

    pub fn is_response_complete(&self) -> bool {
        self.body.as_ref().is_some_and(BodyDecoder::is_complete)
    }

    /// Bytes beyond the response would pass for the answer to the next request.
    pub(super) fn has_ended_cleanly(&self) -> bool {
        self.is_response_complete() && self.received.is_empty()
    }

    /// Call after each change to `received`.
    fn free_if_empty(&mut self) {
        if self.received.is_empty() && self.has_buffer {
            self.has_buffer = false;
            SPARE_BUFFER.set(std::mem::take(&mut self.received));
        }
    }

    fn broken(&self, cause: String) -> Failure {
        Failure::Broken { cause, had_closed: !self.has_answered }
    }
}
