//! What the relay needs of a client, in any version of HTTP.

use std::task::{Context, Poll};

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HOST, SET_COOKIE};
use http::{HeaderName, HeaderValue};

use crate::handlers::Failure;
use crate::message::HeaderLine;
use crate::message::http1::OutgoingResponse;
use crate::time::Monotonic;

/// The client's side of one request. A wait may be given up at any time without losing a byte.
pub trait Client: Send {
    /// True from the start for a request without a body.
    fn is_body_read(&mut self) -> bool;

    /// The next part of the request's body, which may be empty. After a 101, the body is all that the client sends.
    fn poll_body(&mut self, context: &mut Context<'_>) -> Poll<Result<Bytes, Failure>>;

    /// Loses nothing of a body that is still to be read.
    fn poll_closed(&mut self, context: &mut Context<'_>) -> Poll<Closed>;

    /// Is ready at that time. Putting it off is cheap, so a connection with one request at a time keeps one timer for all.
    fn poll_deadline(&mut self, context: &mut Context<'_>, deadline: Monotonic) -> Poll<()>;

    /// Call before the head is queued.
    fn close_after_response(&mut self);

    fn queue_head(&mut self, response: &OutgoingResponse) -> Result<(), Failure>;

    /// Call only after the final head, and only when the part before has been sent. An empty part may end the body.
    fn queue_body(&mut self, part: Bytes, is_last: bool);

    /// Is ready when all that was queued has gone out, and adds the body's bytes to `sent_bytes` as they do.
    ///
    /// The caller needs no timeout for this. A client that reads nothing is ended by its own side's deadline.
    fn poll_send(&mut self, context: &mut Context<'_>, sent_bytes: &mut u64) -> Poll<Result<(), Failure>>;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Closed {
    /// An HTTP/1 client has closed its sending side. It may have left, or it may still want the answer.
    SendingSide,
    Wholly,
}

/// For headers whose names are kept in lower case. Simple HTTP/1 programs know the commonest in one spelling only.
pub fn header_lines<'a>(
    headers: impl Iterator<Item = (&'a HeaderName, &'a HeaderValue)>,
) -> impl Iterator<Item = HeaderLine<'a>> {
    headers.map(|(name, value)| HeaderLine {
        name: match *name {
            CACHE_CONTROL => "Cache-Control",
            CONTENT_ENCODING => "Content-Encoding",
            CONTENT_LENGTH => "Content-Length",
            CONTENT_TYPE => "Content-Type",
            HOST => "Host",
            SET_COOKIE => "Set-Cookie",
            _ => name.as_str(),
        },
        value: value.as_bytes(),
    })
}
