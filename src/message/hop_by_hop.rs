//! Headers that concern one connection: those that are not passed on (RFC 9110 section 7.6.1), and those that
//! say where a body ends (RFC 9112 section 6).

use super::headers::names::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING, UPGRADE};
use super::headers::{HeaderEdits, Headers, list_items};
use super::words::{WordSet, has_prefix, is_one_of};

/// Real messages name one or two. It bounds the work that a `Connection` header can cause.
const MAX_NAMED: usize = 32;

static ALWAYS_HOP_BY_HOP: WordSet = WordSet::new(&[
    "connection",
    "keep-alive",
    "proxy-connection",
    "proxy-authenticate",
    "proxy-authorization",
    "te",
    "trailer",
    "upgrade",
    "http2-settings",
]);

pub(super) fn remove_hop_by_hop<'a>(headers: Headers<'a>, edits: &mut HeaderEdits<'a>) {
    headers.names().filter(|name| ALWAYS_HOP_BY_HOP.contains(name)).for_each(|name| edits.remove(name));
    for named in list_items(headers.get_all(CONNECTION)).take(MAX_NAMED) {
        if let Some(line) = headers.find(named).filter(|line| !is_protected(line.name)) {
            edits.remove(line.name);
        }
    }
}

pub(super) fn keep_websocket_upgrade(edits: &mut HeaderEdits) {
    edits.set("Connection", b"Upgrade");
    edits.set("Upgrade", b"websocket");
}

/// The one upgrade that is passed on.
pub fn asks_for_websocket(headers: Headers) -> bool {
    headers.get(UPGRADE).is_some_and(|protocol| protocol.eq_ignore_ascii_case(b"websocket"))
}

/// Naming one of these in `Connection` must not change where a message goes, where it ends or whom it is from.
fn is_protected(name: &str) -> bool {
    is_one_of(&["host", "content-length", "transfer-encoding", "cdn-loop"], name.as_bytes())
        || has_prefix(name, "x-forwarded-")
}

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
