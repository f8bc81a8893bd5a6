//! The client's side of one request, in either version of HTTP.

use bytes::Bytes;
use pingora::protocols::http::ServerSession;

use super::client_stream::ClientStream;
use super::shared_stream::SharedStream;

pub struct Downstream<'a> {
    pub session: ServerSession,
    /// The stream below the session. With HTTP/2 it is the connection's, not the request's.
    pub http1_stream: Option<&'a SharedStream<ClientStream>>,
}

pub enum ClientEvent {
    /// The next part of the request's body, and whether it is the last.
    Body(Bytes, bool),
    BadBody,
    /// An HTTP/1 client has closed its sending side. It may have left, or it may still want the answer.
    HalfClosed,
    Left,
}

/// Where it shows that a client has gone.
pub enum Watched<'a> {
    Http1(&'a SharedStream<ClientStream>),
    Http2(&'a mut ServerSession),
}

impl Watched<'_> {
    /// Loses nothing of a body that is still to be read.
    pub async fn closed(self) {
        match self {
            Self::Http1(stream) => stream.closed().await,
            Self::Http2(session) => _ = session.read_body_or_idle(true).await,
        }
    }
}

impl Downstream<'_> {
    /// Waits for the next part of the body if one is wanted, and otherwise only for the client to close.
    pub async fn next_event(&mut self, wants_body: bool) -> ClientEvent {
        if !wants_body {
            return self.closed().await;
        }
        match self.session.read_request_body().await {
            Ok(Some(part)) => ClientEvent::Body(part, self.session.is_body_done()),
            Ok(None) => ClientEvent::Body(Bytes::new(), true),
            Err(_) => ClientEvent::BadBody,
        }
    }

    pub async fn closed(&mut self) -> ClientEvent {
        match self.http1_stream {
            Some(stream) => {
                Watched::Http1(stream).closed().await;
                ClientEvent::HalfClosed
            }
            None => {
                Watched::Http2(&mut self.session).closed().await;
                ClientEvent::Left
            }
        }
    }
}

/// Sends what is buffered, and says whether that worked. An HTTP/2 connection does this by itself.
pub async fn flush(http1_stream: Option<&SharedStream<ClientStream>>) -> bool {
    match http1_stream {
        Some(stream) => stream.flush_queued().await,
        None => true,
    }
}
