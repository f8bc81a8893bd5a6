//! What a client asks for in `Accept`, and the form in which it wants a refusal: RFC 9110 section 12.5.1.

use super::headers::names::ACCEPT;
use super::headers::{Headers, list_items};
use super::request::Request;

/// Feeds, calendars, and what fediverse servers fetch from each other.
const FEED_TYPES: [&str; 8] = [
    "application/activity+json",
    "application/atom+xml",
    "application/feed+json",
    "application/jrd+json",
    "application/ld+json",
    "application/rdf+xml",
    "application/rss+xml",
    "text/calendar",
];

const MEDIA_TYPES: [&str; 5] = ["audio/", "font/", "image/", "text/css", "video/"];

impl Request<'_> {
    /// As a browser does when it opens a URL.
    pub fn asks_for_a_page(&self) -> bool {
        self.first_accepted_type_is(&["text/html", "application/xhtml+xml"])
    }

    pub fn asks_for_data(&self) -> bool {
        self.first_accepted_type_is(&["application/json", "application/octet-stream", "application/pdf", "text/csv"])
    }

    /// Crawlers ask for pages before anything else, even if they take feeds too.
    pub fn prefers_a_feed(&self) -> bool {
        self.first_accepted_type_is(&FEED_TYPES)
    }

    /// No browser names these types when it opens a URL, so their place in the list does not matter.
    pub(super) fn asks_for_a_feed(&self) -> bool {
        self.accepted_types().any(|accepted| starts_with_any(accepted, &FEED_TYPES))
            || self.first_accepted_type_is(&["application/xml", "text/xml"])
    }

    pub(super) fn asks_for_media(&self) -> bool {
        self.first_accepted_type_is(&MEDIA_TYPES)
    }

    fn first_accepted_type_is(&self, types: &[&str]) -> bool {
        self.accepted_types().next().is_some_and(|accepted| starts_with_any(accepted, types))
    }

    fn accepted_types(&self) -> impl Iterator<Item = &[u8]> {
        self.headers.into_iter().flat_map(|headers| list_items(headers.get_all(ACCEPT)))
    }
}

fn starts_with_any(accepted: &[u8], types: &[&str]) -> bool {
    types
        .iter()
        .any(|start| accepted.get(..start.len()).is_some_and(|same| same.eq_ignore_ascii_case(start.as_bytes())))
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RefusalFormat {
    #[default]
    Text,
    Html,
    Json,
}

impl RefusalFormat {
    /// The type with the highest weight, and the first of those. A wildcard such as `*/*` asks for none of them.
    pub fn preferred_by(headers: Headers) -> Self {
        let mut best = (Self::Text, 0.0);
        for item in list_items(headers.get_all(ACCEPT)) {
            let mut parts = item.split(|byte| *byte == b';').map(<[u8]>::trim_ascii);
            let Some(format) = parts.next().and_then(Self::of_media_type) else { continue };
            let weight = parts.find_map(|part| str::from_utf8(part.strip_prefix(b"q=")?).ok()?.parse().ok());
            let weight: f32 = weight.unwrap_or(1.0);
            if weight > best.1 {
                best = (format, weight);
            }
        }
        best.0
    }

    fn of_media_type(media_type: &[u8]) -> Option<Self> {
        let is = |wanted: &str| media_type.eq_ignore_ascii_case(wanted.as_bytes());
        if is("text/html") {
            Some(Self::Html)
        } else if is("application/json") || media_type.ends_with(b"+json") {
            Some(Self::Json)
        } else {
            is("text/plain").then_some(Self::Text)
        }
    }
}
