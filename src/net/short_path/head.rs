//! A message's header lines, as httparse has found them.

use std::ops::Range;

use bytes::Bytes;
use http::header::CONNECTION;
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::message::HeaderEdits;

/// A message with more is not plain.
pub const MAX_HEADERS: usize = 64;

pub struct Head {
    /// The message from its first byte.
    pub bytes: Bytes,
    pub headers: HeaderMap,
    /// Each line's name and value, so that they are passed on in their own order and spelling.
    lines: Vec<[Range<usize>; 2]>,
}

impl Head {
    /// `parsed` must point into `bytes`.
    pub fn new(bytes: &Bytes, parsed: &[httparse::Header]) -> Option<Self> {
        let (mut headers, mut lines) = (HeaderMap::with_capacity(parsed.len()), Vec::with_capacity(parsed.len()));
        for line in parsed {
            let name = HeaderName::from_bytes(line.name.as_bytes()).ok()?;
            headers.append(name, HeaderValue::from_maybe_shared(bytes.slice_ref(line.value)).ok()?);
            lines.push([line.name.as_bytes(), line.value].map(|part| place_in(bytes, part)));
        }
        Some(Self { bytes: bytes.clone(), headers, lines })
    }

    /// `None` if `Connection` says anything but that.
    pub fn keeps_alive(&self) -> Option<bool> {
        let mut lines = self.headers.get_all(CONNECTION).iter().map(HeaderValue::as_bytes);
        match (lines.next(), lines.next()) {
            (None, _) => Some(true),
            (Some(only), None) if only.eq_ignore_ascii_case(b"keep-alive") => Some(true),
            (Some(only), None) if only.eq_ignore_ascii_case(b"close") => Some(false),
            _ => None,
        }
    }

    /// Writes the lines, but not the empty one that ends them.
    pub fn write(&self, edits: &HeaderEdits, out: &mut Vec<u8>) {
        for [name, value] in &self.lines {
            let name = &self.bytes[name.clone()];
            let is_removed = edits.removed.iter().any(|removed| name.eq_ignore_ascii_case(removed.as_ref()));
            if !is_removed && !edits.replaced.iter().any(|(replaced, _)| name.eq_ignore_ascii_case(replaced)) {
                write_line(name, &self.bytes[value.clone()], out);
            }
        }
        edits.replaced.iter().for_each(|(name, value)| write_line(name, value.as_bytes(), out));
    }
}

pub fn write_line(name: &[u8], value: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(name);
    out.extend_from_slice(b": ");
    out.extend_from_slice(value);
    out.extend_from_slice(b"\r\n");
}

fn place_in(whole: &[u8], part: &[u8]) -> Range<usize> {
    let start = if part.is_empty() { 0 } else { part.as_ptr().addr() - whole.as_ptr().addr() };
    start..start + part.len()
}
