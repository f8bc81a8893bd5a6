//! How a message says where its body ends: RFC 9112 section 6.

use super::edits::{HeaderEdits, list_items};
use super::headers::Headers;
use super::names::{CONTENT_LENGTH, TRANSFER_ENCODING};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    /// Neither header is there.
    Unstated,
    Length(u64),
    Chunked,
}

/// A transfer coding other than `chunked`, such as `gzip`. The body cannot be passed on without its label.
#[derive(Debug, PartialEq, Eq)]
pub struct UnsupportedCoding;

impl Framing {
    /// The parser has already refused lengths that differ or are no number.
    pub fn of(headers: Headers) -> Result<Self, UnsupportedCoding> {
        if headers.contains(TRANSFER_ENCODING) {
            let mut codings = list_items(headers.get_all(TRANSFER_ENCODING));
            return match (codings.next(), codings.next()) {
                (Some(only), None) if only.eq_ignore_ascii_case(b"chunked") => Ok(Self::Chunked),
                _ => Err(UnsupportedCoding),
            };
        }
        if !headers.contains(CONTENT_LENGTH) {
            return Ok(Self::Unstated);
        }
        let first_length = list_items(headers.get_all(CONTENT_LENGTH)).next();
        let length = first_length.and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
        Ok(length.map_or(Self::Unstated, Self::Length))
    }

    /// Leaves one plain header, so that the next hop cannot read the framing in another way.
    pub(super) fn state(self, headers: Headers, edits: &mut HeaderEdits) {
        if self != Self::Chunked && headers.contains(TRANSFER_ENCODING) {
            edits.remove(TRANSFER_ENCODING);
        }
        match self {
            Self::Length(length) if !has_one_plain_length(headers) => {
                edits.set("Content-Length", length.to_string().into_bytes())
            }
            Self::Chunked => edits.set("Transfer-Encoding", b"chunked"),
            Self::Length(_) | Self::Unstated => {}
        }
    }
}

fn has_one_plain_length(headers: Headers) -> bool {
    let mut lines = headers.get_all(CONTENT_LENGTH);
    match (lines.next(), lines.next()) {
        (Some([b'0', _, ..]), _) => false,
        (Some(line), None) => line.iter().all(u8::is_ascii_digit),
        _ => false,
    }
}
