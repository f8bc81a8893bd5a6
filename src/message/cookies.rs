//! The cookies of a request.

use super::headers::Headers;
use super::names::COOKIE;

/// Names and values, as bytes: one cookie that is not UTF-8 must not hide the others on its line.
pub fn cookies(headers: Headers<'_>) -> impl Iterator<Item = (&[u8], &[u8])> {
    let pairs = headers.get_all(COOKIE).flat_map(|line| line.split(|byte| *byte == b';'));
    pairs.filter_map(|pair| {
        let equals = memchr::memchr(b'=', pair)?;
        Some((pair[..equals].trim_ascii(), pair[equals + 1..].trim_ascii()))
    })
}
