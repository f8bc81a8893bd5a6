//! What all attempts to relay one request have in common.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::Version;
use http::header::ACCEPT;

use crate::crowd::Place;
use crate::handlers::Exchange;
use crate::message::{Framing, Headers, asks_for_websocket, lines_of};
use crate::net::connection::Connection;
use crate::net::downstream::Downstream;
use crate::net::login::logs_in_connection;
use crate::net::origin_pool::LoginOwner;
use crate::net::recording::Tally;

/// A request with a larger body is not sent again.
const MAX_KEPT_BODY_BYTES: usize = 64 << 10;

pub struct Relay<'a, 'c> {
    pub(super) connection: &'a Connection,
    pub(super) downstream: &'a mut Downstream<'c>,
    pub(super) exchange: &'a Exchange,
    pub(super) place: Option<Place>,
    pub(super) framing: Framing,
    pub(super) is_websocket: bool,
    /// The request has a login that an origin remembers for the whole connection.
    pub(super) logs_in: bool,
    /// What has been read of the request's body. `None` if the request cannot be sent again.
    pub(super) kept_body: Option<Vec<u8>>,
    pub(super) tally: &'a mut Tally,
}

impl<'a, 'c> Relay<'a, 'c> {
    pub fn new(
        connection: &'a Connection,
        downstream: &'a mut Downstream<'c>,
        exchange: &'a Exchange,
        tally: &'a mut Tally,
        place: Option<Place>,
    ) -> Self {
        let stated = exchange.framing;
        let has_body = downstream.has_body();
        let request = downstream.request();
        // HTTP/2 needs no length, but an HTTP/1 origin needs to be told that a body follows.
        let framing = if stated == Framing::Unstated && has_body { Framing::Chunked } else { stated };
        let lines = lines_of(&request.headers);
        let is_websocket = request.version == Version::HTTP_11 && !has_body && asks_for_websocket(Headers(&lines));
        let (logs_in, kept_body) = (logs_in_connection(Headers(&lines)), request.method.is_idempotent().then(Vec::new));
        Self { connection, downstream, exchange, place, framing, is_websocket, logs_in, kept_body, tally }
    }

    pub(super) fn keep_for_resending(&mut self, part: &[u8]) {
        match &mut self.kept_body {
            Some(kept) if kept.len() + part.len() <= MAX_KEPT_BODY_BYTES => kept.extend_from_slice(part),
            _ => self.kept_body = None,
        }
    }

    pub(super) fn login_owner(&self) -> Option<LoginOwner> {
        let (connection, client) = (self.connection.activity.serial, self.exchange.forwarding.client);
        self.logs_in.then(|| LoginOwner { connection, client, site: Arc::clone(&self.exchange.site.name) })
    }

    /// How long the origin may take to start its answer.
    pub(super) fn header_timeout(&self) -> Duration {
        let accept = self.downstream.request().headers.get(ACCEPT);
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
