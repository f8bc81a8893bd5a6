//! Text from files and clients, made safe to read and to show.

use std::borrow::Cow;
use std::io::Read;
use std::net::IpAddr;

use encoding_rs_io::DecodeReaderBytesBuilder;

/// Wraps a reader so that a byte-order mark is dropped and UTF-16 becomes UTF-8.
pub fn decoding<R: Read>(reader: R) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(reader)
}

/// [`decoding`] for bytes already in memory.
pub fn decode(bytes: &[u8]) -> Vec<u8> {
    let mut decoded = Vec::with_capacity(bytes.len());
    decoding(bytes).read_to_end(&mut decoded).expect("reading from memory cannot fail");
    decoded
}

/// At most `limit` bytes as one line that cannot steer a terminal: controls become escapes.
pub fn printable(bytes: &[u8], limit: usize) -> Cow<'_, str> {
    let kept = &bytes[..bytes.len().min(limit)];
    let whole = kept.len() == bytes.len();
    if whole
        && kept.iter().fold(true, |plain, byte| plain & (b' '..=b'~').contains(byte))
        && let Ok(plain) = str::from_utf8(kept)
    {
        return Cow::Borrowed(plain);
    }
    let mut shown = String::with_capacity(kept.len());
    for character in String::from_utf8_lossy(kept).chars() {
        match character {
            '\t' => shown.push(' '),
            _ if character.is_control() || is_invisible(character) => {
                shown.extend(character.escape_default());
            }
            _ => shown.push(character),
        }
    }
    if !whole {
        shown.push_str("...");
    }
    Cow::Owned(shown)
}

/// Zero-width marks, line separators and the marks that reverse the direction of text.
fn is_invisible(character: char) -> bool {
    matches!(character, '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}')
}

/// A line ends in LF, CRLF or CR.
pub fn split_lines(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| *byte == b'\n')
        .flat_map(|line| line.strip_suffix(b"\r").unwrap_or(line).split(|byte| *byte == b'\r'))
}

/// As `to_string`, without the slow formatting of four numbers.
pub fn address_text(address: IpAddr) -> String {
    let IpAddr::V4(address) = address else { return address.to_string() };
    let mut text = String::with_capacity("255.255.255.255.".len());
    for octet in address.octets() {
        text.extend([itoa::Buffer::new().format(octet), "."]);
    }
    text.pop();
    text
}

pub fn hex(bytes: &[u8]) -> String {
    data_encoding::HEXLOWER.encode(bytes)
}

/// The digest, in hex.
pub fn sha256(bytes: &[u8]) -> String {
    hex(ring::digest::digest(&ring::digest::SHA256, bytes).as_ref())
}

/// `8640` as `8,640`.
pub fn grouped(number: u64) -> String {
    indicatif::HumanCount(number).to_string()
}

/// `1 rule`, `2 rules`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

/// Never `0%` for some, or `100%` for less than all.
pub fn percent(part: u64, whole: u64) -> String {
    match u128::from(part) * 100 / u128::from(whole.max(part).max(1)) {
        0 if part > 0 => "<1%".into(),
        percent => format!("{percent}%"),
    }
}

/// A length of time in its two largest units, such as `19 h 14 min`.
pub fn span(seconds: u64) -> String {
    let (large, small) = match seconds {
        0..60 => return format!("{seconds} s"),
        60..3600 => ((seconds / 60, "min"), (seconds % 60, "s")),
        3600..86_400 => ((seconds / 3600, "h"), (seconds % 3600 / 60, "min")),
        _ => ((seconds / 86_400, "d"), (seconds % 86_400 / 3600, "h")),
    };
    match small.0 {
        0 => format!("{} {}", large.0, large.1),
        _ => format!("{} {} {} {}", large.0, large.1, small.0, small.1),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn controls_and_direction_marks_are_shown_as_escapes() {
        assert_eq!(printable("a\x1b[2J\n\u{9b}\u{202e}é".as_bytes(), 99), r"a\u{1b}[2J\n\u{9b}\u{202e}é");
        assert_eq!(printable(b"abcdef", 3), "abc...");
    }

    #[test]
    fn spans_use_two_units() {
        assert_eq!([span(59), span(600), span(69_240), span(90_000)], ["59 s", "10 min", "19 h 14 min", "1 d 1 h"]);
    }
}
