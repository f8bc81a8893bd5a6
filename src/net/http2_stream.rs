//! One request of an HTTP/2 connection, and its response.
//!
//! pingora's session is not used here, because it always replaces the origin's `Date`.

use std::future::poll_fn;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use http::header::{CONTENT_LENGTH, DATE, HOST, UPGRADE};
use http::response::Parts;
use http::{Method, Request, Response, StatusCode};
use pingora_core::protocols::http::authority::validate_request_authority;
use pingora_core::protocols::http::date::get_cached_date;
use pingora_http::RequestHeader;
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::handlers::Failure;

/// A body that is larger than this asks for a wider window.
const SMALL_BODY_BYTES: usize = 32 << 10;

pub struct Http2Stream {
    pub request: RequestHeader,
    pub has_body: bool,
    body: RecvStream,
    uploaded_bytes: usize,
    /// Tells the connection that a large body is flowing to the origin.
    upload_flows: Arc<Notify>,
    pub response: Responder,
}

pub struct Responder {
    head: SendResponse<Bytes>,
    /// Present once the head has been sent.
    body: Option<SendStream<Bytes>>,
    is_ended: bool,
    /// A client that withholds flow-control credit stalls a stream without stalling the socket.
    write_timeout: Duration,
}

impl Http2Stream {
    pub fn new(
        request: Request<RecvStream>,
        head: SendResponse<Bytes>,
        write_timeout: Duration,
        upload_flows: Arc<Notify>,
    ) -> Self {
        let (parts, body) = request.into_parts();
        let has_body = !body.is_end_stream() && parts.headers.get(CONTENT_LENGTH).is_none_or(|length| length != "0");
        let response = Responder { head, body: None, is_ended: false, write_timeout };
        Self { request: parts.into(), has_body, body, uploaded_bytes: 0, upload_flows, response }
    }

    /// Whether an HTTP/1 origin can read the request in one way only. `h2` has checked the headers and the length.
    pub fn is_well_formed(&self) -> bool {
        let (request, target) = (&self.request, self.request.raw_path());
        let is_a_path = target.starts_with(b"/") && target.iter().all(|byte| *byte > b' ');
        let has_host = request.uri.authority().is_some() || request.headers.contains_key(HOST);
        request.method == Method::CONNECT
            || (is_a_path || target == b"*") && has_host && validate_request_authority(request).is_ok()
    }

    pub fn is_body_done(&self) -> bool {
        !self.has_body || self.body.is_end_stream()
    }

    /// `None` at the end of the body.
    pub async fn read_for_origin(&mut self) -> Result<Option<Bytes>, h2::Error> {
        let part = self.read_body().await?;
        self.uploaded_bytes = self.uploaded_bytes.saturating_add(part.as_ref().map_or(0, Bytes::len));
        if self.uploaded_bytes > SMALL_BODY_BYTES {
            self.upload_flows.notify_one();
        }
        Ok(part)
    }

    async fn read_body(&mut self) -> Result<Option<Bytes>, h2::Error> {
        let part = self.body.data().await.transpose()?;
        _ = self.body.flow_control().release_capacity(part.as_ref().map_or(0, Bytes::len));
        Ok(part)
    }

    pub async fn discard_body(&mut self) {
        while !self.is_body_done() && matches!(self.read_body().await, Ok(Some(_))) {}
    }
}

impl Responder {
    pub fn send_head(&mut self, mut head: Parts, is_end: bool) -> Result<(), Failure> {
        head.headers.entry(DATE).or_insert_with(get_cached_date);
        // A 426 has it, but HTTP/2 forbids it.
        head.headers.remove(UPGRADE);
        // An HTTP/1 client ignores a length here, but an HTTP/2 client fails on it.
        if head.status == StatusCode::NO_CONTENT {
            head.headers.remove(CONTENT_LENGTH);
        }
        let body = self.head.send_response(Response::from_parts(head, ()), is_end).map_err(|_| Failure::ClientLeft)?;
        (self.body, self.is_ended) = (Some(body), is_end);
        Ok(())
    }

    /// Adds to `sent_bytes` as they go out, so that the count is right wherever this is cut off.
    pub async fn send_body(&mut self, mut part: Bytes, is_end: bool, sent_bytes: &mut u64) -> Result<(), Failure> {
        let Some(body) = self.body.as_mut().filter(|_| !self.is_ended) else { return Ok(()) };
        if part.is_empty() && is_end {
            body.send_data(Bytes::new(), true).map_err(|_| Failure::ClientLeft)?;
        }
        while !part.is_empty() {
            body.reserve_capacity(part.len());
            let credit = timeout(self.write_timeout, poll_fn(|context| body.poll_capacity(context))).await;
            let Ok(Some(Ok(credit))) = credit else { return Err(Failure::ClientLeft) };
            let length = credit.min(part.len());
            let frame = part.split_to(length);
            body.send_data(frame, is_end && part.is_empty()).map_err(|_| Failure::ClientLeft)?;
            *sent_bytes += length as u64;
        }
        self.is_ended = is_end;
        Ok(())
    }

    /// Waits until the client cancels the request, or its connection ends.
    pub async fn cancelled(&mut self) {
        _ = poll_fn(|context| match &mut self.body {
            Some(body) => body.poll_reset(context),
            None => self.head.poll_reset(context),
        })
        .await;
    }

    /// Tells the client that it has no whole answer.
    pub fn abort(&mut self) {
        if !self.is_ended {
            self.head.send_reset(Reason::INTERNAL_ERROR);
        }
    }
}
