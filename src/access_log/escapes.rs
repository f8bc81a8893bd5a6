//! Undoes the ways in which servers escape a client's text.

use memchr::memchr;

/// nginx writes `\x22`, or `\u0022` for JSON. Apache also writes `\"` and `\t`.
pub fn undo_backslashes(mut text: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = memchr(b'\\', text) {
        out.extend_from_slice(&text[..at]);
        let (byte, length) = match &text[at + 1..] {
            [b'x', digits @ ..] => hex_byte(digits).map_or((b'x', 2), |byte| (byte, 4)),
            [b'u', b'0', b'0', digits @ ..] => hex_byte(digits).map_or((b'u', 2), |byte| (byte, 6)),
            [b't', ..] => (b'\t', 2),
            [byte, ..] => (*byte, 2),
            [] => (b'\\', 1),
        };
        out.push(byte);
        text = &text[at + length..];
    }
    out.extend_from_slice(text);
}

/// CloudFront writes `%22`, and HAProxy `#22`.
pub fn undo_hex(mark: u8, mut text: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = memchr(mark, text) {
        out.extend_from_slice(&text[..at]);
        let (byte, length) = hex_byte(&text[at + 1..]).map_or((mark, 1), |byte| (byte, 3));
        out.push(byte);
        text = &text[at + length..];
    }
    out.extend_from_slice(text);
}

fn hex_byte(digits: &[u8]) -> Option<u8> {
    let digit = |place: usize| char::from(*digits.get(place)?).to_digit(16);
    Some((digit(0)? * 16 + digit(1)?) as u8)
}
