//! What changes in an origin's response on its way to the client.

use http::{StatusCode, Version};

use super::headers::names::{CONTENT_TYPE, UPGRADE};
use super::headers::{HeaderEdits, Headers};
use super::hop_by_hop::{Framing, keep_websocket_upgrade, remove_hop_by_hop};
use super::words::has_prefix;

/// `stated_length` is that of a valid Content-Length.
pub(super) fn response_edits(
    status: StatusCode,
    headers: Headers<'_>,
    stated_length: Option<u64>,
    has_body: bool,
    client_version: Version,
) -> HeaderEdits<'_> {
    let mut edits = HeaderEdits::default();
    remove_hop_by_hop(headers, &mut edits);
    match status {
        StatusCode::SWITCHING_PROTOCOLS => keep_websocket_upgrade(&mut edits),
        // This answer means nothing without the protocols that it names.
        StatusCode::UPGRADE_REQUIRED => edits.undo(UPGRADE),
        _ => {}
    }
    let framing = match stated_length {
        Some(length) => Framing::Length(length),
        // Chunks keep the connection open. For an HTTP/1.0 client the body ends when the connection does.
        None if has_body && !status.is_informational() && client_version == Version::HTTP_11 => Framing::Chunked,
        None => Framing::Unstated,
    };
    framing.state(headers, &mut edits);
    edits
}

pub fn is_event_stream(headers: Headers) -> bool {
    has_media_type(headers, "text/event-stream")
}

/// An error page does not count: a crawler cannot know that an image is missing.
pub fn is_page(status: StatusCode, headers: Headers) -> bool {
    status.is_success() && (has_media_type(headers, "text/html") || has_media_type(headers, "application/xhtml+xml"))
}

/// Whether a browser that opens it saves it, and goes on showing the page that it was on.
pub fn is_download(headers: Headers) -> bool {
    let starts_with = |name, start| headers.get(name).is_some_and(|value| has_prefix(value, start));
    let is_shown = || {
        let media_type = headers.get(CONTENT_TYPE).unwrap_or_default().to_ascii_lowercase();
        let mut words = media_type.split(|byte| !byte.is_ascii_alphanumeric());
        words.any(|word| matches!(word, b"json" | b"xml" | b"pdf" | b"javascript" | b"ogg"))
    };
    starts_with("content-disposition", "attachment") || starts_with(CONTENT_TYPE, "application/") && !is_shown()
}

impl Headers<'_> {
    pub fn announce_json(self) -> bool {
        has_media_type(self, "application/json")
    }
}

fn has_media_type(headers: Headers, wanted: &str) -> bool {
    let value = headers.get(CONTENT_TYPE).unwrap_or_default().trim_ascii_start();
    has_prefix(value, wanted) && matches!(value[wanted.len()..].trim_ascii_start(), [] | [b';', ..])
}
