//! A message's first line and header: where they end, and how header lines are written.

use std::num::NonZero;

use bytes::{Buf, BytesMut};
use wide::u8x16;

use crate::message::{HeaderEdits, Headers};

const MAX_REQUEST_HEAD_BYTES: usize = 64 << 10;
const MAX_RESPONSE_HEAD_BYTES: usize = 1 << 20;

/// Cuts heads off the front of the bytes that have been read. It does not search them again when more arrive.
#[derive(Default)]
pub struct HeadSplitter {
    searched: usize,
    has_folds: bool,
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
        let Some(end) = self.find_end(unread, MAX_REQUEST_HEAD_BYTES)? else { return Ok(None) };
        *self = Self::default();
        // Taking all leaves the connection without a buffer while it is idle.
        Ok(Some(if end == unread.len() { std::mem::take(unread) } else { unread.split_to(end) }))
    }

    /// `None` until the head is whole. A line that was folded comes out as one line.
    pub fn take_response(&mut self, unread: &mut BytesMut) -> Result<Option<BytesMut>, HeadFault> {
        skip_empty_lines(unread);
        if !unread.starts_with(b"HTTP/1.") && !b"HTTP/1.".starts_with(unread) {
            return Err(HeadFault::NotHttp);
        }
        let Some(end) = self.find_end(unread, MAX_RESPONSE_HEAD_BYTES)? else { return Ok(None) };
        let head = unread.split_to(end);
        Ok(Some(if std::mem::take(self).has_folds { unfolded(&head) } else { head }))
    }

    /// Whether a part of a head has come.
    pub fn has_started(&self) -> bool {
        self.searched > 0
    }

    /// Where the first empty line ends.
    fn find_end(&mut self, unread: &[u8], max_bytes: usize) -> Result<Option<usize>, HeadFault> {
        let allowed = &unread[..unread.len().min(max_bytes)];
        // An end may have begun in the last two bytes that were searched.
        let mut line = self.searched.saturating_sub(2);
        while let Some(distance) = next_line_without_a_name(&allowed[line..]) {
            line += distance;
            match &allowed[line..] {
                [b'\n', ..] => return Ok(Some(line + 1)),
                [b'\r', b'\n', ..] => return Ok(Some(line + 2)),
                [b' ' | b'\t', ..] => self.has_folds = true,
                _ => {}
            }
        }
        self.searched = allowed.len();
        if self.searched == max_bytes { Err(HeadFault::TooLarge) } else { Ok(None) }
    }
}

/// The place of the first space or control character that follows a line feed.
fn next_line_without_a_name(text: &[u8]) -> Option<usize> {
    let (bytes, following) = (text.split_last()?.1, &text[1..]);
    let in_block = |(bytes, following): (&[u8; 16], &[u8; 16])| {
        let (bytes, following) = (u8x16::from_array(*bytes), u8x16::from_array(*following));
        let is_low = following.simd_eq(following.min(u8x16::splat(b' ')));
        NonZero::new((bytes.simd_eq(u8x16::splat(b'\n')) & is_low).to_bitmask())
            .map(|found| found.trailing_zeros() as usize)
    };
    let mut blocks = bytes.as_chunks().0.iter().zip(following.as_chunks().0).enumerate();
    let line_feed = blocks.find_map(|(number, block)| Some(16 * number + in_block(block)?)).or_else(|| {
        match bytes.last_chunk().zip(following.last_chunk()) {
            // It overlaps the one before.
            Some(last_block) => Some(bytes.len() - 16 + in_block(last_block)?),
            None => bytes.iter().zip(following).position(|(byte, next)| *byte == b'\n' && *next <= b' '),
        }
    });
    Some(line_feed? + 1)
}

/// RFC 9112 section 2.2.
fn skip_empty_lines(unread: &mut BytesMut) {
    let empty_lines = unread.iter().take_while(|byte| matches!(byte, b'\r' | b'\n')).count();
    unread.advance(empty_lines);
}

/// RFC 9112 section 5.2: a line that starts with a space or a tab continues the header line before it.
fn unfolded(head: &[u8]) -> BytesMut {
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
pub(super) fn write_headers(headers: Headers, edits: &HeaderEdits, out: &mut Vec<u8>) {
    for (name, value) in kept_lines(headers, edits) {
        write_line(name, value, out);
    }
    for (name, value) in edits.added() {
        write_line(name, value, out);
    }
}

#[inline(always)]
fn write_line(name: &str, value: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(name.as_bytes());
    out.extend_from_slice(b": ");
    out.extend_from_slice(value);
    out.extend_from_slice(b"\r\n");
}

pub(super) fn kept_lines<'a>(
    headers: Headers<'a>,
    edits: &'a HeaderEdits,
) -> impl Iterator<Item = (&'a str, &'a [u8])> {
    headers.lines().iter().filter(|line| !edits.drops(line.name)).map(|line| (line.name, line.value))
}
