//! Reads the head of a plain request, and writes the head of any request for the origin.

use std::mem::MaybeUninit;

use bytes::BytesMut;
use http::{Method, Version};
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::head::write_headers;
use crate::message::head::host_in;
use crate::message::names::{CONNECTION, CONTENT_LENGTH, EXPECT, HOST, TRANSFER_ENCODING, UPGRADE};
use crate::message::words::{ByteSet, is_same_word};
use crate::message::{HeaderEdits, HeaderList, Headers, RequestHead};

/// A request with more is not plain.
const MAX_PLAIN_HEADERS: usize = 64;

/// All that is visible in ASCII, but for `#` and those that pingora refuses.
static IN_A_PLAIN_PATH: ByteSet = ByteSet::letters().with(b"0123456789!$%&'()*+,-./:;=?@[\\]^_{|}~");

/// With bytes that are not UTF-8, these are what nginx takes in a target and pingora's parser does not.
const REFUSED_BY_PINGORA: &AsciiSet = &CONTROLS.add(b'"').add(b'<').add(b'>').add(b'`');

/// A request that has no body, no upgrade and nothing doubtful. It ends where its head does, however it is read.
pub struct PlainRequest<'a> {
    method: Method,
    target: &'a [u8],
    version: Version,
    list: HeaderList<'a>,
    pub keeps_alive: bool,
}

impl<'a> PlainRequest<'a> {
    /// `bytes` are one head and nothing more. `None` leaves the request to pingora, and does not say that it is malformed.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (mut request, mut lines) = (httparse::Request::new(&mut []), [MaybeUninit::uninit(); MAX_PLAIN_HEADERS]);
        if request.parse_with_uninit_headers(bytes, &mut lines) != Ok(httparse::Status::Complete(bytes.len())) {
            return None;
        }
        let (target, list) = (request.path?.as_bytes(), HeaderList::new(request.headers.to_vec()));
        let headers = list.headers();
        if !is_plain_path(target) || !has_one_host(headers) || may_go_on_after_head(headers) {
            return None;
        }
        let method = request.method?.parse().ok().filter(|method| method != Method::CONNECT)?;
        let version = if request.version? == 0 { Version::HTTP_10 } else { Version::HTTP_11 };
        let keeps_alive = keeps_alive(version, headers)?;
        Some(Self { method, target, version, keeps_alive, list })
    }

    pub fn head(&self) -> RequestHead<'_> {
        let (raw_target, headers) = (self.target, self.list.headers());
        RequestHead { method: &self.method, version: self.version, raw_target, authority: None, headers }
    }
}

fn is_plain_path(target: &[u8]) -> bool {
    target.starts_with(b"/") && IN_A_PLAIN_PATH.contains_all(target)
}

fn may_go_on_after_head(headers: Headers) -> bool {
    headers.contains(CONTENT_LENGTH)
        || headers.contains(TRANSFER_ENCODING)
        || headers.contains(UPGRADE)
        || headers.contains(EXPECT)
}

fn has_one_host(headers: Headers) -> bool {
    let mut hosts = headers.get_all(HOST);
    hosts.next().and_then(host_in).is_some_and(|host| !host.is_empty()) && hosts.next().is_none()
}

/// `None` if `Connection` says anything but that.
fn keeps_alive(version: Version, headers: Headers) -> Option<bool> {
    let mut lines = headers.get_all(CONNECTION);
    match (lines.next(), lines.next()) {
        (None, _) => Some(version == Version::HTTP_11),
        (Some(only), None) if is_same_word(only, "keep-alive") => Some(true),
        (Some(only), None) if is_same_word(only, "close") => Some(false),
        _ => None,
    }
}

/// Prepares a head for pingora. Old clients and hand-written links send raw bytes that it would refuse, and an origin
/// reads an escape as the same byte.
pub fn with_escaped_target(head: BytesMut) -> BytesMut {
    let (line, rest) = head.split_at(memchr::memchr2(b'\r', b'\n', &head).unwrap_or(0));
    let (path, query) = line.split_at(memchr::memchr(b'?', line).unwrap_or(line.len()));
    let is_refused = memchr::memchr3(b'<', b'>', b'`', path).is_some()
        || memchr::memchr3(b'<', b'>', b'"', query).is_some()
        || str::from_utf8(line).is_err();
    if !is_refused {
        return head;
    }
    percent_encode(line, REFUSED_BY_PINGORA).map(str::as_bytes).chain([rest]).flatten().collect()
}

/// The target and the lines must come from a parser, since they are written as they are.
pub fn write_request_head(method: &Method, target: &[u8], headers: Headers, edits: &HeaderEdits, out: &mut Vec<u8>) {
    for part in [method.as_str().as_bytes(), b" ", target, b" HTTP/1.1\r\n"] {
        out.extend_from_slice(part);
    }
    write_headers(headers, edits, out);
    out.extend_from_slice(b"\r\n");
}
