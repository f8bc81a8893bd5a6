//! Reads the head of an origin's response, and writes the head of any response for a client.

use std::mem::MaybeUninit;

use http::{Method, StatusCode, Version};

use super::body::{BadChunk, BodyEnd};
use super::head::{HeadFault, kept_lines, write_headers};
use crate::message::names::{CONNECTION, CONTENT_LENGTH, TRANSFER_ENCODING};
use crate::message::response::response_edits;
use crate::message::words::is_same_word;
use crate::message::{Framing, HeaderEdits, HeaderList, Headers, list_items};

const MAX_HEADERS: usize = 256;

/// Why a response cannot be passed on, as the log says it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadResponse(pub &'static str);

pub struct ResponseHead<'a> {
    pub status: StatusCode,
    reason: &'a str,
    list: HeaderList<'a>,
    /// It may be that of a body which is not sent, as after HEAD.
    stated_length: Option<u64>,
    pub body_end: BodyEnd,
    /// The connection may carry another request once the body has ended.
    pub keeps_alive: bool,
}

/// A response's head as a client is to get it, in any version of HTTP.
pub struct OutgoingResponse<'a> {
    pub status: StatusCode,
    pub reason: &'a str,
    pub headers: Headers<'a>,
    pub edits: HeaderEdits<'a>,
    /// It agrees with the headers.
    pub body_end: BodyEnd,
}

impl<'a> ResponseHead<'a> {
    /// `bytes` are one head from a `HeadSplitter`, and `method` is that of the request.
    pub fn parse(bytes: &'a [u8], method: &Method) -> Result<Self, BadResponse> {
        const MALFORMED: BadResponse = BadResponse("the header of its response is malformed");
        let (mut response, mut lines) = (httparse::Response::new(&mut []), [MaybeUninit::uninit(); MAX_HEADERS]);
        let parsed = httparse::ParserConfig::default()
            .allow_spaces_after_header_name_in_responses(true)
            .parse_response_with_uninit_headers(&mut response, bytes, &mut lines);
        match parsed {
            Ok(httparse::Status::Complete(length)) if length == bytes.len() => {}
            Err(httparse::Error::TooManyHeaders) => return Err(BadResponse("its response has over 256 headers")),
            _ => return Err(MALFORMED),
        }
        let status = response.code.and_then(|code| StatusCode::from_u16(code).ok()).ok_or(MALFORMED)?;
        let (mut list, is_http_10) = (HeaderList::new(response.headers.to_vec()), response.version == Some(0));
        let stated_end = stated_end(list.headers())?;
        let body_end = match status {
            StatusCode::SWITCHING_PROTOCOLS => BodyEnd::Close,
            StatusCode::NO_CONTENT | StatusCode::NOT_MODIFIED => BodyEnd::NO_BODY,
            _ if status.is_informational() || method == Method::HEAD => BodyEnd::NO_BODY,
            _ => stated_end,
        };

        let mut keeps_alive = body_end != BodyEnd::Close && offers_to_keep_alive(list.headers(), is_http_10);
        if stated_end == BodyEnd::LastChunk {
            keeps_alive &= !is_http_10;
            // RFC 9112 section 6: chunks override a length. A sender of both may not mean what we read.
            if list.headers().contains(CONTENT_LENGTH) {
                let others = response.headers.iter().filter(|line| !is_same_word(line.name, CONTENT_LENGTH));
                (list, keeps_alive) = (others.copied().collect(), false);
            }
        }
        let stated_length = if let BodyEnd::Length(length) = stated_end { Some(length) } else { None };
        Ok(Self { status, reason: response.reason.unwrap_or_default(), list, stated_length, body_end, keeps_alive })
    }

    pub fn headers(&self) -> Headers<'_> {
        self.list.headers()
    }

    /// Another head follows this one.
    pub fn is_interim(&self) -> bool {
        self.status.is_informational() && self.status != StatusCode::SWITCHING_PROTOCOLS
    }

    pub fn for_client(&self, client_version: Version) -> OutgoingResponse<'_> {
        let (status, headers, has_body) = (self.status, self.headers(), self.body_end != BodyEnd::NO_BODY);
        let edits = response_edits(status, headers, self.stated_length, has_body, client_version);
        let body_end = match self.body_end {
            length @ BodyEnd::Length(_) => length,
            _ if edits.adds(TRANSFER_ENCODING) => BodyEnd::LastChunk,
            _ => BodyEnd::Close,
        };
        OutgoingResponse { status, reason: self.reason, headers, edits, body_end }
    }
}

/// RFC 9112 section 6.3.
fn stated_end(headers: Headers) -> Result<BodyEnd, BadResponse> {
    if headers.contains(TRANSFER_ENCODING) {
        let unsupported = BadResponse("it uses a transfer coding other than chunked");
        return Framing::of(headers).map(|_| BodyEnd::LastChunk).map_err(|_| unsupported);
    }
    let mut stated = None;
    for line in headers.get_all(CONTENT_LENGTH) {
        for item in line.split(|byte| *byte == b',') {
            let length = parse_length(item.trim_ascii()).ok_or(BadResponse("its Content-Length is not a number"))?;
            if stated.replace(length).is_some_and(|earlier| earlier != length) {
                return Err(BadResponse("its response has two different values for Content-Length"));
            }
        }
    }
    Ok(stated.map_or(BodyEnd::Close, BodyEnd::Length))
}

/// Many programs keep a length in a signed number, so it must fit into one.
fn parse_length(digits: &[u8]) -> Option<u64> {
    let append = |length: i64, byte: &u8| length.checked_mul(10)?.checked_add(char::from(*byte).to_digit(10)?.into());
    digits.iter().try_fold(0, append).filter(|_| !digits.is_empty())?.try_into().ok()
}

fn offers_to_keep_alive(headers: Headers, is_http_10: bool) -> bool {
    let says = |option: &str| list_items(headers.get_all(CONNECTION)).any(|item| is_same_word(item, option));
    !says("close") && (!is_http_10 || says("keep-alive"))
}

impl OutgoingResponse<'_> {
    pub fn lines(&self) -> impl Iterator<Item = (&str, &[u8])> {
        kept_lines(self.headers, &self.edits).chain(self.edits.added())
    }

    /// As HTTP/1.1. `keeps_alive` is about the client's connection.
    pub fn write(&self, keeps_alive: bool, out: &mut Vec<u8>) {
        for part in ["HTTP/1.1 ", self.status.as_str(), " ", self.reason, "\r\n"] {
            out.extend_from_slice(part.as_bytes());
        }
        write_headers(self.headers, &self.edits, out);
        out.extend_from_slice(match keeps_alive {
            _ if self.status.is_informational() => b"\r\n",
            true => b"Connection: keep-alive\r\n\r\n",
            false => b"Connection: close\r\n\r\n",
        });
    }
}

impl From<HeadFault> for BadResponse {
    fn from(fault: HeadFault) -> Self {
        Self(match fault {
            HeadFault::NotHttp => {
                "its answer is not HTTP/1; check the port in `upstream`, and whether it needs https://"
            }
            HeadFault::TooLarge => "the header of its response is over 1 MiB",
        })
    }
}

impl From<BadChunk> for BadResponse {
    fn from(BadChunk: BadChunk) -> Self {
        Self("the chunks of its response are malformed")
    }
}
