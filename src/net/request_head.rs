//! Collects an HTTP/1 request's line and header for pingora's parser, within our limits of size and time.

use bytes::{Buf, BytesMut};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::client_stream::ClientStream;
use super::deadlines::Deadlines;
use super::shared_stream::SharedStream;

const MAX_HEAD_BYTES: usize = 64 << 10;

/// With bytes that are not UTF-8, these are what nginx takes in a target and pingora's parser does not.
const REFUSED_BY_PARSER: &AsciiSet = &CONTROLS.add(b'"').add(b'<').add(b'>').add(b'`');

pub enum NoHead {
    Closed,
    TooLarge,
}

pub async fn read_head(client: &SharedStream<ClientStream>, deadlines: &Deadlines) -> Result<BytesMut, NoHead> {
    let mut searched = 0;
    loop {
        if let Some(head) = take_head(&mut client.lock().unread, &mut searched)? {
            return Ok(with_escaped_target(head));
        }
        if searched > 0 {
            deadlines.header_started();
        }
        if !client.read_ahead().await {
            return Err(NoHead::Closed);
        }
    }
}

/// `searched` is how far earlier calls have looked, so that a header sent byte by byte is read only once.
fn take_head(unread: &mut BytesMut, searched: &mut usize) -> Result<Option<BytesMut>, NoHead> {
    // RFC 9112 section 2.2: empty lines before a request are ignored.
    let empty_lines = unread.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
    unread.advance(empty_lines);
    // No method starts like this, so there is no end to wait for. It is mostly TLS on a plain port.
    if unread.first().is_some_and(|first| !first.is_ascii_graphic()) {
        return Ok(Some(unread.split()));
    }
    let allowed = &unread[..unread.len().min(MAX_HEAD_BYTES)];
    let mut line_ends = memchr::memchr_iter(b'\n', &allowed[*searched..]).map(|at| *searched + at + 1);
    if let Some(end) = line_ends.find(|end| matches!(allowed[..*end], [.., b'\n', b'\r', _] | [.., b'\n', _])) {
        // Taking all leaves the connection without a buffer while it is idle.
        return Ok(Some(if end == unread.len() { std::mem::take(unread) } else { unread.split_to(end) }));
    }
    *searched = allowed.len();
    if *searched == MAX_HEAD_BYTES { Err(NoHead::TooLarge) } else { Ok(None) }
}

/// Old clients and hand-written links send such bytes raw. An origin reads the escape as the same byte.
fn with_escaped_target(head: BytesMut) -> BytesMut {
    let (line, rest) = head.split_at(memchr::memchr2(b'\r', b'\n', &head).unwrap_or(0));
    let (path, query) = line.split_at(memchr::memchr(b'?', line).unwrap_or(line.len()));
    let is_refused = memchr::memchr3(b'<', b'>', b'`', path).is_some()
        || memchr::memchr3(b'<', b'>', b'"', query).is_some()
        || str::from_utf8(line).is_err();
    if !is_refused {
        return head;
    }
    percent_encode(line, REFUSED_BY_PARSER).map(str::as_bytes).chain([rest]).flatten().collect()
}
