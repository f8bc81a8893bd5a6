//! What the heads of a plain request and a plain response have in common.

use crate::message::names::CONNECTION;
use crate::message::{HeaderEdits, Headers};

/// A message with more is not plain.
pub const MAX_HEADERS: usize = 64;

/// `None` if `Connection` says anything but that.
pub fn keeps_alive(headers: Headers) -> Option<bool> {
    let mut lines = headers.get_all(CONNECTION);
    match (lines.next(), lines.next()) {
        (None, _) => Some(true),
        (Some(only), None) if only.eq_ignore_ascii_case(b"keep-alive") => Some(true),
        (Some(only), None) if only.eq_ignore_ascii_case(b"close") => Some(false),
        _ => None,
    }
}

/// Writes the lines in their own order and spelling, but not the empty one that ends them.
pub fn write_headers(headers: Headers, edits: &HeaderEdits, out: &mut Vec<u8>) {
    for line in headers.0.iter().filter(|line| !edits.drops(line.name)) {
        write_line(line.name, line.value, out);
    }
    edits.replaced.iter().for_each(|(name, value)| write_line(name, value, out));
}

pub fn write_line(name: &str, value: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(name.as_bytes());
    out.extend_from_slice(b": ");
    out.extend_from_slice(value);
    out.extend_from_slice(b"\r\n");
}
