//! A request on its way to the origin: its head, and then its body one part at a time.

use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http::Version;

use super::client::Client;
use crate::handlers::{Exchange, Failure};
use crate::message::http1::write_request_head;
use crate::message::names::HOST;
use crate::message::{Framing, OutgoingRequest, RequestHead, asks_for_websocket, split_url};
use crate::net::connection::Connection;
use crate::net::origin::OriginConnection;
use crate::net::outbox::Outbox;

/// A request with a larger body is not sent again.
const MAX_KEPT_BODY_BYTES: usize = 64 << 10;

/// Parts that have arrived together leave in one write, up to this size. So does the head with a small body.
const GATHERED_BYTES: usize = 16 << 10;

pub struct Upload<'a> {
    connection: &'a Connection,
    head: RequestHead<'a>,
    exchange: &'a Exchange,
    framing: Framing,
    pub is_websocket: bool,
    is_tunnel: bool,
    outbox: Outbox,
    is_all_read: bool,
    state: UploadState,
    /// What has been read of the body. `None` if the request cannot be sent again.
    kept_body: Option<Vec<u8>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UploadState {
    Sending,
    WaitingForClient,
    Complete,
    /// The origin has stopped reading. It may still have answered.
    Refused,
}

impl<'a> Upload<'a> {
    pub fn new(
        connection: &'a Connection,
        head: RequestHead<'a>,
        exchange: &'a Exchange,
        client: &mut dyn Client,
    ) -> Self {
        let has_body = !client.is_body_read();
        let mut upload = Self {
            connection,
            head,
            exchange,
            // HTTP/2 needs no length, but an HTTP/1 origin needs to be told that a body follows.
            framing: if has_body && exchange.framing == Framing::Unstated {
                Framing::Chunked
            } else {
                exchange.framing
            },
            is_websocket: head.version == Version::HTTP_11 && !has_body && asks_for_websocket(head.headers),
            is_tunnel: false,
            outbox: Outbox::default(),
            is_all_read: !has_body,
            state: UploadState::Sending,
            kept_body: head.method.is_idempotent().then(Vec::new),
        };
        upload.queue_head();
        upload
    }

    /// Prepares a second sending, and says whether there may be one.
    pub fn start_again(&mut self) -> bool {
        let Some(body) = self.kept_body.take() else { return false };
        self.outbox = Outbox::default();
        self.queue_head();
        self.queue_body(body.into());
        true
    }

    /// After a 101, all that the client sends is passed on as it is, until it closes.
    pub fn start_tunnel(&mut self) {
        (self.is_tunnel, self.is_all_read, self.kept_body) = (true, false, None);
        if self.state == UploadState::Complete {
            self.state = UploadState::WaitingForClient;
        }
    }

    pub fn state(&self) -> UploadState {
        self.state
    }

    /// Is ready whenever some of the request has moved.
    pub fn poll_move(
        &mut self,
        context: &mut Context<'_>,
        client: &mut dyn Client,
        origin: &mut OriginConnection,
    ) -> Poll<Result<(), Failure>> {
        if matches!(self.state, UploadState::Complete | UploadState::Refused) {
            return Poll::Pending;
        }
        while !self.is_all_read
            && self.outbox.len() < GATHERED_BYTES
            && let Poll::Ready(part) = client.poll_body(context)?
        {
            self.is_all_read = client.is_body_read();
            self.keep_for_resending(&part);
            self.queue_body(part);
        }
        if self.state == UploadState::WaitingForClient {
            return Poll::Pending;
        }
        if ready!(self.poll_write(context, origin)).is_err() {
            self.state = UploadState::Refused;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_write(&mut self, context: &mut Context<'_>, origin: &mut OriginConnection) -> Poll<std::io::Result<()>> {
        if !self.outbox.is_empty() {
            ready!(origin.poll_write(context, &mut self.outbox))?;
        }
        if self.outbox.is_empty() {
            ready!(origin.poll_flush(context))?;
            if self.is_tunnel && self.is_all_read {
                ready!(origin.poll_shutdown(context))?;
            }
            self.state = if self.is_all_read { UploadState::Complete } else { UploadState::WaitingForClient };
        }
        Poll::Ready(Ok(()))
    }

    /// The origin gets HTTP/1.1 with a plain path and a Host, whichever form the client used.
    fn queue_head(&mut self) {
        let (head, Exchange { forwarding, site, .. }) = (self.head, self.exchange);
        // Only `*` is no URL.
        let (in_target, target) = split_url(head.raw_target).unwrap_or((None, head.raw_target.into()));
        let usual_host = || site.config.first_concrete_host().unwrap_or("localhost").as_bytes();
        let edits = forwarding.request_edits(&OutgoingRequest {
            headers: head.headers,
            client_version: head.version,
            host: head.headers.get(HOST).or(in_target).or(head.authority).unwrap_or_else(usual_host),
            framing: self.framing,
            is_websocket: self.is_websocket,
            peer: &self.connection.peer,
            loop_mark: &self.connection.app.gate.loop_mark,
        });
        write_request_head(head.method, forwarding.target(&target), head.headers, &edits, self.outbox.tail());
    }

    fn queue_body(&mut self, part: Bytes) {
        self.state = UploadState::Sending;
        match self.framing {
            Framing::Chunked => self.outbox.push_chunk(part, self.is_all_read),
            Framing::Length(_) | Framing::Unstated => self.outbox.push(part),
        }
    }

    fn keep_for_resending(&mut self, part: &[u8]) {
        match &mut self.kept_body {
            Some(kept) if kept.len() + part.len() <= MAX_KEPT_BODY_BYTES => kept.extend_from_slice(part),
            _ => self.kept_body = None,
        }
    }
}
