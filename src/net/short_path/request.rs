//! A request that is plain.

use std::mem::MaybeUninit;

use http::{Method, Version};

use super::head::{MAX_HEADERS, keeps_alive, write_headers};
use crate::message::names::{CONTENT_LENGTH, EXPECT, HOST, TRANSFER_ENCODING, UPGRADE};
use crate::message::{
    Forwarding, Framing, HeaderLine, Headers, LoopMark, OutgoingRequest, Peer, RequestHead, is_one_of, normal_host,
};

use crate::net::login::logs_in_connection;

const NOT_PLAIN: [&str; 4] = [CONTENT_LENGTH, TRANSFER_ENCODING, UPGRADE, EXPECT];

/// Room for the headers that the origin is given.
const ADDED_BYTES: usize = 320;

pub struct PlainRequest<'a> {
    target: &'a [u8],
    lines: Vec<HeaderLine<'a>>,
    length: usize,
    pub keeps_alive: bool,
}

impl<'a> PlainRequest<'a> {
    /// `bytes` are a request's line and header, and nothing more.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        if !bytes.starts_with(b"GET /") {
            return None;
        }
        let (mut request, mut lines) = (httparse::Request::new(&mut []), [MaybeUninit::uninit(); MAX_HEADERS]);
        let is_whole =
            request.parse_with_uninit_headers(bytes, &mut lines) == Ok(httparse::Status::Complete(bytes.len()));
        let (target, headers) = (request.path?.as_bytes(), Headers(request.headers));
        if !is_whole || request.version != Some(1) || !target.is_ascii() || target.contains(&b'#') {
            return None;
        }
        let mut hosts = headers.get_all(HOST);
        let has_one_host =
            hosts.next().and_then(normal_host).is_some_and(|host| !host.is_empty()) && hosts.next().is_none();
        if !has_one_host || headers.names().any(|name| is_one_of(&NOT_PLAIN, name)) || logs_in_connection(headers) {
            return None;
        }
        Some(Self { target, keeps_alive: keeps_alive(headers)?, lines: request.headers.to_vec(), length: bytes.len() })
    }

    pub fn as_head(&self) -> RequestHead<'_> {
        let (raw_target, headers) = (self.target, Headers(&self.lines));
        RequestHead { method: &Method::GET, version: Version::HTTP_11, raw_target, authority: None, headers }
    }

    pub fn for_origin(&self, forwarding: &Forwarding, peer: &Peer, loop_mark: &LoopMark) -> Vec<u8> {
        let headers = Headers(&self.lines);
        let edits = forwarding.request_edits(&OutgoingRequest {
            headers,
            client_version: Version::HTTP_11,
            host: headers.get(HOST).unwrap_or_default(),
            framing: Framing::Unstated,
            is_websocket: false,
            peer,
            loop_mark,
        });
        let mut out = Vec::with_capacity(self.length + ADDED_BYTES);
        out.extend_from_slice(b"GET ");
        out.extend_from_slice(forwarding.target(self.target));
        out.extend_from_slice(b" HTTP/1.1\r\n");
        write_headers(headers, &edits, &mut out);
        out.extend_from_slice(b"\r\n");
        out
    }
}
