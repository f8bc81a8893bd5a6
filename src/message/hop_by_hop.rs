//! Headers that concern one connection and are not passed on: RFC 9110 section 7.6.1.

use smallvec::SmallVec;

use super::edits::{HeaderEdits, list_items};
use super::headers::{Headers, has_prefix, is_one_of};
use super::names::{CONNECTION, UPGRADE};

/// Real messages name one or two. It bounds the work that a `Connection` header can cause.
const MAX_NAMED: usize = 32;

const ALWAYS_HOP_BY_HOP: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-connection",
    "proxy-authenticate",
    "proxy-authorization",
    "te",
    "trailer",
    "upgrade",
    "http2-settings",
];

pub(super) fn remove_hop_by_hop(headers: Headers, edits: &mut HeaderEdits) {
    let named: SmallVec<[&[u8]; 4]> = list_items(headers.get_all(CONNECTION)).take(MAX_NAMED).collect();
    for name in headers.names() {
        let is_named = named.iter().any(|named| named.eq_ignore_ascii_case(name.as_bytes()));
        if is_one_of(&ALWAYS_HOP_BY_HOP, name) || is_named && !is_protected(name) {
            edits.remove(name);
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
    is_one_of(&["host", "content-length", "transfer-encoding", "cdn-loop"], name) || has_prefix(name, "x-forwarded-")
}
