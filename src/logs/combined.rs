//! The combined format of nginx and Apache, with a virtual host in front or more fields behind.

use std::net::IpAddr;

use jiff::Timestamp;
use memchr::{memchr, memchr2};

use super::{Parsed, Record};

#[derive(Default)]
pub struct Parser {
    /// Neighbouring lines mostly share their second.
    last_time: (Vec<u8>, Timestamp),
}

impl Parser {
    pub fn parse(&mut self, line: &[u8], record: &mut Record) -> Option<Parsed> {
        let (head, rest) = line.split_at(memchr(b'"', line)?);
        // Apache writes an empty user name as a pair of quotes.
        let (head, rest) = if rest.starts_with(b"\"\" [") {
            line.split_at(head.len() + 2 + memchr(b'"', &rest[2..])?)
        } else {
            (head, rest)
        };
        let (who, time) = head.split_at(memchr::memrchr(b'[', head)?);
        record.time = self.time(time[1..].trim_ascii_end().strip_suffix(b"]")?)?;
        record.coarse = record.time.subsec_nanosecond() == 0;

        let mut words = who.split(|byte| *byte == b' ');
        let (first, second) = (words.next()?, words.next()?);
        record.address = address(second);
        match record.address {
            Some(_) => record.host.extend_from_slice(first),
            None => record.address = address(first),
        }

        let (request, rest) = quoted(rest)?;
        let target = &request[memchr(b' ', request)? + 1..];
        let version = memchr::memrchr(b' ', target).filter(|space| target[space + 1..].starts_with(b"HTTP/"));
        unescape(&target[..version.unwrap_or(target.len())], &mut record.target);
        if !record.target.starts_with(b"/") && !record.target.starts_with(b"http") && record.target != b"*" {
            return None;
        }

        let (numbers, rest) = rest.split_at(memchr(b'"', rest).unwrap_or(rest.len()));
        let size = numbers.trim_ascii().split(|byte| *byte == b' ').nth(1)?;
        record.bytes = str::from_utf8(size).ok()?.parse().unwrap_or(0);
        if rest.is_empty() {
            return Some(Parsed::NoAgentField);
        }
        let (_referrer, rest) = quoted(rest)?;
        if rest.is_empty() {
            return Some(Parsed::NoAgentField);
        }
        let (user_agent, _) = quoted(rest.trim_ascii_start())?;
        unescape(if user_agent == b"-" { b"" } else { user_agent }, &mut record.user_agent);
        Some(Parsed::Request)
    }

    fn time(&mut self, text: &[u8]) -> Option<Timestamp> {
        if self.last_time.0 != text || text.is_empty() {
            let iso = || str::from_utf8(text).ok()?.parse().ok();
            self.last_time.1 = Timestamp::strptime("%d/%b/%Y:%H:%M:%S%.f %z", text).ok().or_else(iso)?;
            text.clone_into(&mut self.last_time.0);
        }
        Some(self.last_time.1)
    }
}

fn address(word: &[u8]) -> Option<IpAddr> {
    if word == b"-" { None } else { str::from_utf8(word).ok()?.parse().ok() }
}

/// The text inside the quotes that `text` starts with, and what follows them.
fn quoted(text: &[u8]) -> Option<(&[u8], &[u8])> {
    let text = text.strip_prefix(b"\"")?;
    let mut at = 0;
    loop {
        at += memchr2(b'"', b'\\', text.get(at..)?)?;
        if text[at] == b'"' {
            return Some((&text[..at], &text[at + 1..]));
        }
        at += 2;
    }
}

/// nginx writes `\x22`; Apache that, `\"` and `\t`.
fn unescape(mut text: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = memchr(b'\\', text) {
        out.extend_from_slice(&text[..at]);
        let hex = text.get(at + 2..at + 4).and_then(|digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok());
        let (byte, length) = match (text.get(at + 1), hex) {
            (Some(b'x'), Some(byte)) => (byte, 4),
            (Some(b't'), _) => (b'\t', 2),
            (Some(byte), _) => (*byte, 2),
            (None, _) => (b'\\', 1),
        };
        out.push(byte);
        text = &text[at + length..];
    }
    out.extend_from_slice(text);
}
