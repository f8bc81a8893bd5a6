//! What changes in an origin's response on its way to the client.

use http::{StatusCode, Version};

use super::headers::names::{CONTENT_TYPE, UPGRADE};
use super::headers::{HeaderEdits, Headers, has_prefix};
use super::hop_by_hop::{Framing, UnsupportedCoding, keep_websocket_upgrade, remove_hop_by_hop};

pub fn response_edits(
    status: StatusCode,
    headers: Headers,
    has_body: bool,
    client_version: Version,
) -> Result<HeaderEdits<'static>, UnsupportedCoding> {
    let mut edits = HeaderEdits::default();
    remove_hop_by_hop(headers, &mut edits);
    match status {
        StatusCode::SWITCHING_PROTOCOLS => keep_websocket_upgrade(&mut edits),
        // This answer means nothing without the protocols that it names.
        StatusCode::UPGRADE_REQUIRED => edits.removed.retain(|name| *name != UPGRADE),
        _ => {}
    }
    let framing = match Framing::of(headers)? {
        length @ Framing::Length(_) => length,
        // Chunks keep the connection open. For an HTTP/1.0 client the body ends when the connection does.
        _ if has_body && !status.is_informational() && client_version == Version::HTTP_11 => Framing::Chunked,
        _ => Framing::Unstated,
    };
    framing.state(headers, &mut edits);
    Ok(edits)
}

pub fn is_event_stream(headers: Headers) -> bool {
    has_media_type(headers, b"text/event-stream")
}

/// An error page does not count: a crawler cannot know that an image is missing.
pub fn is_page(status: StatusCode, headers: Headers) -> bool {
    status.is_success() && (has_media_type(headers, b"text/html") || has_media_type(headers, b"application/xhtml+xml"))
}

/// Whether a browser that opens it saves it, and goes on showing the page that it was on.
pub fn is_download(headers: Headers) -> bool {
    let starts_with = |name, start| {
        headers.get(name).and_then(|value| str::from_utf8(value).ok()).is_some_and(|value| has_prefix(value, start))
    };
    let is_shown = || {
        let media_type = headers.get(CONTENT_TYPE).unwrap_or_default().to_ascii_lowercase();
        let mut words = media_type.split(|byte| !byte.is_ascii_alphanumeric());
        words.any(|word| matches!(word, b"json" | b"xml" | b"pdf" | b"javascript" | b"ogg"))
    };
    starts_with("content-disposition", "attachment") || starts_with(CONTENT_TYPE, "application/") && !is_shown()
}

impl Headers<'_> {
    pub fn announce_json(self) -> bool {
        has_media_type(self, b"application/json")
    }
}

fn has_media_type(headers: Headers, wanted: &[u8]) -> bool {
    let media_type = headers.get(CONTENT_TYPE).and_then(|value| value.split(|byte| *byte == b';').next());
    media_type.is_some_and(|media_type| media_type.trim_ascii().eq_ignore_ascii_case(wanted))
}
