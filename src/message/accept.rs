//! The form in which a client wants a refusal: RFC 9110 section 12.5.1.

use super::edits::list_items;
use super::headers::Headers;
use super::names::ACCEPT;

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
