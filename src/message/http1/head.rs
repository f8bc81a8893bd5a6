//! A message's first line and header: where they end, and how header lines are written.

use bytes::{Buf, BytesMut};

use crate::message::{HeaderEdits, Headers};

const MAX_REQUEST_HEAD_BYTES: usize = 64 << 10;
const MAX_RESPONSE_HEAD_BYTES: usize = 1 << 20;

/// Cuts heads off the front of the bytes that have been read. It looks at each byte once, however they arrive.
#[derive(Default)]
pub struct HeadSplitter {
    searched: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeadFault {
    /// No head starts like this, so there is no end to wait for. It is mostly TLS on a plain port.
    NotHttp,
    TooLarge,
}

impl HeadSplitter {
    /// `None` until the head is whole.
    pub fn take_request(&mut self, unread: &mut BytesMut) -> Result<Option<BytesMut>, HeadFault> {
        skip_empty_lines(unread);
        if unread.first().is_some_and(|first| !first.is_ascii_graphic()) {
            return Err(HeadFault::NotHttp);
        }
        self.take(unread, MAX_REQUEST_HEAD_BYTES)
    }

    /// `None` until the head is whole. A line that was folded comes out as one line.
    pub fn take_response(&mut self, unread: &mut BytesMut) -> Result<Option<BytesMut>, HeadFault> {
        skip_empty_lines(unread);
        if unread.iter().zip(b"HTTP/1.").any(|(byte, expected)| byte != expected) {
            return Err(HeadFault::NotHttp);
        }
        Ok(self.take(unread, MAX_RESPONSE_HEAD_BYTES)?.map(unfolded))
    }

    /// Whether a part of a head has come.
    pub fn has_started(&self) -> bool {
        self.searched > 0
    }

    fn take(&mut self, unread: &mut BytesMut, max_bytes: usize) -> Result<Option<BytesMut>, HeadFault> {
        let allowed = &unread[..unread.len().min(max_bytes)];
        let mut line_ends = memchr::memchr_iter(b'\n', &allowed[self.searched..]).map(|at| self.searched + at + 1);
        let Some(end) = line_ends.find(|end| matches!(allowed[..*end], [.., b'\n', b'\r', _] | [.., b'\n', _])) else {
            self.searched = allowed.len();
            return if self.searched == max_bytes { Err(HeadFault::TooLarge) } else { Ok(None) };
        };
        self.searched = 0;
        // Taking all leaves the connection without a buffer while it is idle.
        Ok(Some(if end == unread.len() { std::mem::take(unread) } else { unread.split_to(end) }))
    }
}

/// RFC 9112 section 2.2.
fn skip_empty_lines(unread: &mut BytesMut) {
    let empty_lines = unread.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
    unread.advance(empty_lines);
}

/// RFC 9112 section 5.2: a line that starts with a space or a tab continues the header line before it.
fn unfolded(head: BytesMut) -> BytesMut {
    let is_continuation = |line: &[u8]| matches!(line, [b' ' | b'\t', ..]);
    if !memchr::memchr_iter(b'\n', &head).any(|at| is_continuation(&head[at + 1..])) {
        return head;
    }
    let mut joined = BytesMut::with_capacity(head.len());
    for (number, line) in head.split_inclusive(|byte| *byte == b'\n').enumerate() {
        // The status line cannot be continued, and the parser refuses a head that tries.
        if number < 2 || !is_continuation(line) {
            joined.extend_from_slice(line);
            continue;
        }
        joined.truncate(joined.trim_ascii_end().len());
        joined.extend_from_slice(b" ");
        joined.extend(line.iter().skip_while(|byte| matches!(byte, b' ' | b'\t')));
    }
    joined
}

/// Writes the lines in their own order and spelling, but not the empty one that ends them.
pub(super) fn write_headers(headers: Headers, edits: &HeaderEdits, out: &mut BytesMut) {
    for (name, value) in edited_lines(headers, edits) {
        out.extend_from_slice(name.as_bytes());
        out.extend_from_slice(b": ");
        out.extend_from_slice(value);
        out.extend_from_slice(b"\r\n");
    }
}

pub(super) fn edited_lines<'a>(
    headers: Headers<'a>,
    edits: &'a HeaderEdits,
) -> impl Iterator<Item = (&'a str, &'a [u8])> {
    let kept = headers.lines().iter().filter(|line| !edits.drops(line.name)).map(|line| (line.name, line.value));
    kept.chain(edits.replaced.iter().map(|(name, value)| (&**name, &**value)))
}
