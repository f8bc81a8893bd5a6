//! An origin's response that is plain and whole, and robotgate's own answers.

use std::cell::Cell;
use std::mem::MaybeUninit;
use std::time::{SystemTime, UNIX_EPOCH};

use http::header::{CACHE_CONTROL, CONTENT_ENCODING, CONTENT_TYPE, SET_COOKIE};
use http::{StatusCode, Version};

use super::head::{MAX_HEADERS, keeps_alive, write_headers, write_line};
use crate::handlers::Reply;
use crate::message::names::{CONTENT_LENGTH, TRANSFER_ENCODING};
use crate::message::{HeaderEdits, HeaderLine, Headers, response_edits};

/// As `Mon, 05 Jan 2026 10:00:00 GMT`.
const DATE_BYTES: usize = 29;

/// Room for a status line, the date, `Connection`, and the headers of an answer of our own.
const ADDED_BYTES: usize = 320;

pub struct PlainResponse<'a> {
    pub status: StatusCode,
    reason: &'a str,
    lines: Vec<HeaderLine<'a>>,
    edits: HeaderEdits<'static>,
    pub body: &'a [u8],
    length: usize,
    pub keeps_alive: bool,
}

impl<'a> PlainResponse<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (mut response, mut lines) = (httparse::Response::new(&mut []), [MaybeUninit::uninit(); MAX_HEADERS]);
        let parsed =
            httparse::ParserConfig::default().parse_response_with_uninit_headers(&mut response, bytes, &mut lines);
        let Ok(httparse::Status::Complete(head_length)) = parsed else { return None };
        let status = StatusCode::from_u16(response.code?).ok().filter(|status| !status.is_informational())?;
        let (headers, body) = (Headers(response.headers), &bytes[head_length..]);
        let mut lengths = headers.get_all(CONTENT_LENGTH);
        let stated = match (lengths.next(), lengths.next()) {
            (None, _) => None,
            (Some(only), None) if only.iter().all(u8::is_ascii_digit) => Some(str::from_utf8(only).ok()?.parse().ok()?),
            _ => return None,
        };
        let has_body = !matches!(status, StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED);
        let is_whole = body.len() == if has_body { stated? } else { 0 };
        if !is_whole || response.version != Some(1) || headers.contains(TRANSFER_ENCODING) {
            return None;
        }
        let edits = response_edits(status, headers, !body.is_empty(), Version::HTTP_11).ok()?;
        let (reason, keeps_alive, length) = (response.reason?, keeps_alive(headers)?, bytes.len());
        Some(Self { status, reason, lines: response.headers.to_vec(), edits, body, length, keeps_alive })
    }

    pub fn headers(&self) -> Headers<'_> {
        Headers(&self.lines)
    }

    pub fn for_client(&self, keeps_alive: bool) -> Vec<u8> {
        let mut out = status_line(self.status, self.reason, self.length);
        write_headers(self.headers(), &self.edits, &mut out);
        if !self.headers().contains("date") || self.edits.drops("date") {
            write_line("Date", &date(), &mut out);
        }
        finish(out, keeps_alive, self.body)
    }
}

pub fn own_answer(reply: &Reply, keeps_alive: bool) -> Vec<u8> {
    let mut out = status_line(reply.status, reply.status.canonical_reason().unwrap_or_default(), reply.body.len());
    for (name, value) in &reply.headers {
        // As pingora spells them.
        let name = match *name {
            CACHE_CONTROL => "Cache-Control",
            CONTENT_ENCODING => "Content-Encoding",
            CONTENT_TYPE => "Content-Type",
            SET_COOKIE => "Set-Cookie",
            _ => name.as_str(),
        };
        write_line(name, value.as_bytes(), &mut out);
    }
    write_line("Content-Length", itoa::Buffer::new().format(reply.body.len()).as_bytes(), &mut out);
    write_line("Date", &date(), &mut out);
    finish(out, keeps_alive, &reply.body)
}

fn status_line(status: StatusCode, reason: &str, room: usize) -> Vec<u8> {
    let mut out = Vec::with_capacity(room + ADDED_BYTES);
    for part in ["HTTP/1.1 ", status.as_str(), " ", reason, "\r\n"] {
        out.extend_from_slice(part.as_bytes());
    }
    out
}

fn finish(mut out: Vec<u8>, keeps_alive: bool, body: &[u8]) -> Vec<u8> {
    out.extend_from_slice(if keeps_alive { b"Connection: keep-alive\r\n\r\n" } else { b"Connection: close\r\n\r\n" });
    out.extend_from_slice(body);
    out
}

/// It is written out once a second.
fn date() -> [u8; DATE_BYTES] {
    thread_local!(static LATEST: Cell<(u64, [u8; DATE_BYTES])> = const { Cell::new((u64::MAX, [0; DATE_BYTES])) });
    let now = SystemTime::now().max(UNIX_EPOCH);
    let second = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    if LATEST.get().0 != second {
        LATEST.set((second, httpdate::fmt_http_date(now).as_bytes().try_into().expect("every date has this length")));
    }
    LATEST.get().1
}
