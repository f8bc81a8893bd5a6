//! A message's first line and header: where they end, and how header lines are written.

use std::sync::LazyLock;

use bytes::{Buf, BytesMut};
use memchr::memmem::Finder;

use crate::message::{HeaderEdits, Headers};

const MAX_REQUEST_HEAD_BYTES: usize = 64 << 10;
const MAX_RESPONSE_HEAD_BYTES: usize = 1 << 20;

/// Cuts heads off the front of the bytes that have been read. It does not search them again when more arrive.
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
        // An end may have begun in the last two bytes that were searched.
        let start = self.searched.saturating_sub(2);
        let Some(end) = end_of_head(&allowed[start..]).map(|end| start + end) else {
            self.searched = allowed.len();
            return if self.searched == max_bytes { Err(HeadFault::TooLarge) } else { Ok(None) };
        };
        self.searched = 0;
        // Taking all leaves the connection without a buffer while it is idle.
        Ok(Some(if end == unread.len() { std::mem::take(unread) } else { unread.split_to(end) }))
    }
}

/// Where the first empty line ends.
fn end_of_head(text: &[u8]) -> Option<usize> {
    static EMPTY_LINES: LazyLock<[Finder; 2]> = LazyLock::new(|| ["\n\r\n", "\n\n"].map(Finder::new));
    let end_of = |line: &Finder, text| Some(line.find(text)? + line.needle().len());
    let [usual, bare] = &*EMPTY_LINES;
    let usual_end = end_of(usual, text);
    end_of(bare, &text[..usual_end.unwrap_or(text.len())]).or(usual_end)
}

/// RFC 9112 section 2.2.
fn skip_empty_lines(unread: &mut BytesMut) {
    let empty_lines = unread.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
    unread.advance(empty_lines);
}

/// RFC 9112 section 5.2: a line that starts with a space or a tab continues the header line before it.
fn unfolded(head: BytesMut) -> BytesMut {
    static FOLDS: LazyLock<[Finder; 2]> = LazyLock::new(|| ["\n ", "\n\t"].map(Finder::new));
    if FOLDS.iter().all(|fold| fold.find(&head).is_none()) {
        return head;
    }
    let mut joined = BytesMut::with_capacity(head.len());
    for (number, line) in head.split_inclusive(|byte| *byte == b'\n').enumerate() {
        // The status line cannot be continued, and the parser refuses a head that tries.
        if number < 2 || !matches!(line, [b' ' | b'\t', ..]) {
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
    edited_lines(headers, edits).for_each(|(name, value)| {
        out.extend_from_slice(name.as_bytes());
        out.extend_from_slice(b": ");
        out.extend_from_slice(value);
        out.extend_from_slice(b"\r\n");
    });
}

pub(super) fn edited_lines<'a>(
    headers: Headers<'a>,
    edits: &'a HeaderEdits,
) -> impl Iterator<Item = (&'a str, &'a [u8])> {
    let kept = headers.lines().iter().filter(|line| !edits.drops(line.name)).map(|line| (line.name, line.value));
    kept.chain(edits.added())
}
