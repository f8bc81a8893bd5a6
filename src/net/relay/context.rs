//! What all attempts to relay one request have in common.

use std::borrow::Cow;
use std::time::Duration;

use bytes::Bytes;
use http::Version;
use http::header::ACCEPT;

use crate::handlers::Exchange;
use crate::message::{Framing, Headers, asks_for_websocket, lines_of};
use crate::net::connection::Connection;
use crate::net::downstream::Downstream;
use crate::upstream::Place;

pub struct Relay<'a, 'c> {
    pub(super) connection: &'a Connection,
    pub(super) downstream: &'a mut Downstream<'c>,
    pub(super) exchange: &'a Exchange,
    pub(super) place: Option<Place>,
    pub(super) framing: Framing,
    pub(super) is_websocket: bool,
    /// Bytes of the response's body that went through a tunnel, where the session does not count them.
    pub tunnelled_bytes: u64,
    /// From sending the request until the response's header came, or until the wait for it ended.
    pub origin_time: Option<Duration>,
}

impl<'a, 'c> Relay<'a, 'c> {
    pub fn new(
        connection: &'a Connection,
        downstream: &'a mut Downstream<'c>,
        exchange: &'a Exchange,
        place: Option<Place>,
    ) -> Self {
        let stated = exchange.framing;
        let has_body = !downstream.session.is_body_empty();
        let request = downstream.session.req_header();
        // HTTP/2 needs no length, but an HTTP/1 origin needs to be told that a body follows.
        let framing = if stated == Framing::Unstated && has_body { Framing::Chunked } else { stated };
        let is_websocket = request.version == Version::HTTP_11
            && !has_body
            && asks_for_websocket(Headers(&lines_of(&request.headers)));
        Self { connection, downstream, exchange, place, framing, is_websocket, tunnelled_bytes: 0, origin_time: None }
    }

    /// How long the origin may take to start its answer.
    pub(super) fn header_timeout(&self) -> Duration {
        let accept = self.downstream.session.get_header(ACCEPT);
        // Some origins hold back the header until the first event, and a browser gives up for good on a 504.
        match accept.is_some_and(|accept| accept.as_bytes().starts_with(b"text/event-stream")) {
            true => self.exchange.site.config.origin.stream_timeout.0,
            false => self.exchange.site.config.origin.timeout.0,
        }
    }
}

/// A header's name in the form whose spelling pingora keeps.
pub(super) fn spelt(name: Cow<'static, str>) -> Bytes {
    match name {
        Cow::Borrowed(name) => name.into(),
        Cow::Owned(name) => name.into(),
    }
}
