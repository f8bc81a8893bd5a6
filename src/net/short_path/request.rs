//! A request that is plain.

use std::mem::MaybeUninit;

use bytes::Bytes;
use http::header::{CONTENT_LENGTH, EXPECT, HOST, TRANSFER_ENCODING, UPGRADE};
use http::{HeaderName, Method, Uri, Version};

use super::head::{Head, MAX_HEADERS};
use crate::message::{Forwarding, Framing, LoopMark, OutgoingRequest, Peer, RequestHead, normal_host};

const GET: &[u8] = b"GET ";

/// Room for the headers that the origin is given.
const ADDED_BYTES: usize = 320;

pub struct PlainRequest {
    pub head: Head,
    uri: Uri,
    target_length: usize,
    pub keeps_alive: bool,
}

impl PlainRequest {
    /// `bytes` are a request's line and header, and nothing more.
    pub fn parse(bytes: &Bytes) -> Option<Self> {
        if !bytes.starts_with(b"GET /") {
            return None;
        }
        let (mut request, mut lines) = (httparse::Request::new(&mut []), [MaybeUninit::uninit(); MAX_HEADERS]);
        let is_whole =
            request.parse_with_uninit_headers(bytes, &mut lines) == Ok(httparse::Status::Complete(bytes.len()));
        let target = request.path?.as_bytes();
        if !is_whole || request.version != Some(1) || !target.is_ascii() || target.contains(&b'#') {
            return None;
        }
        let head = Head::new(bytes, request.headers)?;
        let is_not_plain = |name: &HeaderName| matches!(*name, CONTENT_LENGTH | TRANSFER_ENCODING | UPGRADE | EXPECT);
        let mut hosts = head.headers.get_all(HOST).iter();
        let has_one_host =
            hosts.next().and_then(|host| normal_host(host.as_bytes())).is_some_and(|host| !host.is_empty());
        if !has_one_host || hosts.next().is_some() || head.headers.keys().any(is_not_plain) {
            return None;
        }
        let uri = Uri::from_maybe_shared(bytes.slice_ref(target)).ok()?;
        Some(Self { uri, target_length: target.len(), keeps_alive: head.keeps_alive()?, head })
    }

    pub fn as_head(&self) -> RequestHead<'_> {
        let (headers, raw_target) = (&self.head.headers, self.target());
        RequestHead { method: &Method::GET, version: Version::HTTP_11, raw_target, uri: &self.uri, headers }
    }

    pub fn for_origin(&self, forwarding: &Forwarding, peer: &Peer, loop_mark: &LoopMark) -> Vec<u8> {
        let edits = forwarding.request_edits(&OutgoingRequest {
            headers: &self.head.headers,
            client_version: Version::HTTP_11,
            host: self.head.headers[HOST].clone(),
            framing: Framing::Unstated,
            is_websocket: false,
            peer,
            loop_mark,
        });
        let mut out = Vec::with_capacity(self.head.bytes.len() + ADDED_BYTES);
        out.extend_from_slice(GET);
        out.extend_from_slice(forwarding.target(self.target()));
        out.extend_from_slice(b" HTTP/1.1\r\n");
        self.head.write(&edits, &mut out);
        out.extend_from_slice(b"\r\n");
        out
    }

    fn target(&self) -> &[u8] {
        &self.head.bytes[GET.len()..][..self.target_length]
    }
}
