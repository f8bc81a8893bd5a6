//! The client's side of one request, in either version of HTTP.

use bytes::Bytes;
use http::header::DATE;
use pingora_core::protocols::http::{HttpTask, ServerSession};
use pingora_http::{RequestHeader, ResponseHeader};

use super::client_stream::ClientStream;
use super::http2_stream::Http2Stream;
use super::shared_stream::SharedStream;
use crate::handlers::Failure;

pub enum Downstream<'a> {
    /// With the stream below the session.
    Http1(&'a mut ServerSession, &'a SharedStream<ClientStream>),
    Http2(&'a mut Http2Stream),
}

pub enum ClientEvent {
    /// The next part of the request's body, and whether it is the last.
    Body(Bytes, bool),
    BadBody,
    /// An HTTP/1 client has closed its sending side. It may have left, or it may still want the answer.
    HalfClosed,
    Left,
}

impl<'a> Downstream<'a> {
    pub fn request(&self) -> &RequestHeader {
        match self {
            Self::Http1(session, _) => session.req_header(),
            Self::Http2(stream) => &stream.request,
        }
    }

    pub fn http1_stream(&self) -> Option<&'a SharedStream<ClientStream>> {
        match self {
            Self::Http1(_, stream) => Some(stream),
            Self::Http2(_) => None,
        }
    }

    pub fn has_body(&mut self) -> bool {
        match self {
            Self::Http1(session, _) => !session.is_body_empty(),
            Self::Http2(stream) => stream.has_body,
        }
    }

    pub fn is_body_done(&mut self) -> bool {
        match self {
            Self::Http1(session, _) => session.is_body_done(),
            Self::Http2(stream) => stream.is_body_done(),
        }
    }

    /// An HTTP/2 connection has other requests, and stays open.
    pub fn close_after_response(&mut self) {
        if let Self::Http1(session, _) = self {
            session.set_keepalive(None);
        }
    }

    /// Waits for the next part of the body if one is wanted, and otherwise only for the client to close.
    pub async fn next_event(&mut self, wants_body: bool) -> ClientEvent {
        if !wants_body {
            return self.closed().await;
        }
        let part = match self {
            Self::Http1(session, _) => session.read_request_body().await.map_err(drop),
            Self::Http2(stream) => stream.read_for_origin().await.map_err(drop),
        };
        match part {
            Ok(Some(part)) => ClientEvent::Body(part, self.is_body_done()),
            Ok(None) => ClientEvent::Body(Bytes::new(), true),
            Err(()) => ClientEvent::BadBody,
        }
    }

    /// Loses nothing of a body that is still to be read.
    pub async fn closed(&mut self) -> ClientEvent {
        match self {
            Self::Http1(_, stream) => {
                stream.closed().await;
                ClientEvent::HalfClosed
            }
            Self::Http2(stream) => {
                stream.response.cancelled().await;
                ClientEvent::Left
            }
        }
    }

    /// Sends the origin's header. HTTP/2 clients get no interim responses.
    pub async fn send_header(&mut self, mut header: Box<ResponseHeader>, is_end: bool) -> Result<(), Failure> {
        let is_informational = header.status.is_informational();
        match self {
            Self::Http1(session, stream) => {
                // `100 Continue` asks for the body, so it must not count as answering before the body.
                session.set_close_on_response_before_downstream_finish(!is_informational);
                if !is_informational {
                    stream.lock().origin_date = take_date_lines(&mut header);
                }
                send_part(session, HttpTask::Header(header, is_end)).await
            }
            Self::Http2(_) if is_informational => Ok(()),
            Self::Http2(stream) => stream.response.send_head((*header).into(), is_end),
        }
    }

    /// Adds what has gone out to `sent_bytes`.
    pub async fn send_body(&mut self, part: Bytes, is_end: bool, sent_bytes: &mut u64) -> Result<(), Failure> {
        match self {
            Self::Http1(session, _) => {
                let length = part.len() as u64;
                send_part(session, HttpTask::Body(Some(part), is_end)).await?;
                *sent_bytes += length;
                Ok(())
            }
            Self::Http2(stream) => stream.response.send_body(part, is_end, sent_bytes).await,
        }
    }
}

async fn send_part(session: &mut ServerSession, part: HttpTask) -> Result<(), Failure> {
    session.response_duplex_vec(vec![part]).await.map(drop).map_err(|_| Failure::ClientLeft)
}

/// As the origin has spelt them.
fn take_date_lines(header: &mut ResponseHeader) -> Option<Vec<u8>> {
    let dates = header.case_header_iter().filter(|(name, _)| name.as_slice().eq_ignore_ascii_case(b"date"));
    let lines: Vec<&[u8]> = dates.flat_map(|(name, date)| [name.as_slice(), b": ", date.as_bytes(), b"\r\n"]).collect();
    let lines = lines.concat();
    header.remove_header(&DATE).map(|_| lines)
}

/// Sends what is buffered, and says whether that worked. An HTTP/2 connection does this by itself.
pub async fn flush(http1_stream: Option<&SharedStream<ClientStream>>) -> bool {
    match http1_stream {
        Some(stream) => stream.flush_queued().await,
        None => true,
    }
}
