//! What the origin is told about a request, in headers that a client cannot forge.

use std::borrow::Cow;
use std::net::{IpAddr, Ipv4Addr};

use http::{HeaderName, Version};

use super::headers::names::{COOKIE, FORWARDED_FOR, FORWARDED_HOST, FORWARDED_PROTO, HOST, REFERER};
use super::headers::{HeaderEdits, Headers, joined, list_items};
use super::hop_by_hop::{Framing, keep_websocket_upgrade, remove_hop_by_hop};
use super::loop_detection::{FINDING_NAMES, LoopMark};
use super::words::{WordSet, has_prefix, is_same_word};
use crate::client::{Class, Verification, parse_forwarded_entry};
use crate::text::address_text;

/// Headers from which origins take the client's address.
static ADDRESS_HEADERS: WordSet =
    WordSet::new(&["x-real-ip", "cf-connecting-ip", "true-client-ip", "fastly-client-ip", "x-client-ip"]);

/// Stands for a client whose address a proxy did not give. An origin that cannot read an entry falls back to 127.0.0.1.
const UNKNOWN_ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::UNSPECIFIED);

/// No more entries of X-Forwarded-For are passed on, since rewriting can make each one longer.
const MAX_HOPS: usize = 32;

const USUAL_ADDED_HEADERS: usize = 8;

/// The other end of a connection: the client itself, or a proxy.
#[derive(Debug)]
pub struct Peer {
    pub address: IpAddr,
    pub is_tls: bool,
    /// Written out once, for all requests of the connection.
    address_text: String,
}

/// Who the gate found the client to be.
pub struct IdentityHeaders {
    pub class: Class,
    /// A valid header value.
    pub crawler: Option<String>,
    pub verification: Verification,
}

/// How robotgate shows in X-Forwarded-For.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Hop {
    /// It adds its peer, as proxies do.
    Counted,
    /// It adds nothing after a front end on this machine, so an origin that trusts one proxy still finds the client.
    Hidden,
    /// Hidden, and the front end goes straight to the origin if robotgate does not answer.
    Optional,
}

pub struct Forwarding {
    pub identity: IdentityHeaders,
    pub client: IpAddr,
    pub peer_is_trusted: bool,
    pub hop: Hop,
    /// The entry for `CDN-Loop`, if it is to prove that the request has been judged.
    pub judged_mark: Option<String>,
    /// The header that the client's address is read from.
    pub address_header: HeaderName,
    pub hidden_marks: Option<&'static dyn OwnMarks>,
    pub first_headers: Option<Box<FirstHeaders>>,
}

/// What a visitor's request said of where it came from, before a page of ours came in between.
#[derive(Clone)]
pub struct FirstHeaders {
    pub referer: Option<Vec<u8>>,
    pub fetch_site: Option<&'static str>,
}

/// What robotgate has given a client to send back, and the origin must not see.
pub trait OwnMarks: Sync {
    fn hide_in_target<'a>(&self, target: &'a [u8]) -> &'a [u8];

    /// It is called after any other change to the cookies.
    fn hide_in_headers<'a>(&self, headers: Headers<'a>, edits: &mut HeaderEdits<'a>);
}

/// A client's request, as it is about to be sent to the origin.
pub struct OutgoingRequest<'a> {
    pub headers: Headers<'a>,
    pub client_version: Version,
    /// As the client wrote it, in whichever place its version of HTTP has for it.
    pub host: &'a [u8],
    pub framing: Framing,
    pub is_websocket: bool,
    pub peer: &'a Peer,
    pub loop_mark: &'a LoopMark,
}

impl Peer {
    pub fn new(address: IpAddr, is_tls: bool) -> Self {
        Self { address, is_tls, address_text: address_text(address) }
    }

    /// A front end asks in `Keep-Alive`, because it would hand on a visitor's copy of a header of our own.
    /// HAProxy hands on this one too, but adds a line of its own to a visitor's X-Forwarded-For.
    pub fn hop(&self, headers: Headers, is_trusted: bool, trusts_by_default: bool) -> Hop {
        let has_backup =
            || headers.get("keep-alive") == Some(b"robotgate=optional") && headers.get_all(FORWARDED_FOR).count() == 1;
        match is_trusted {
            true if has_backup() => Hop::Optional,
            true if trusts_by_default => Hop::Hidden,
            _ => Hop::Counted,
        }
    }
}

impl IdentityHeaders {
    pub fn headers(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let crawler = self.crawler.as_deref();
        let values = [Some(self.class.as_str()), crawler, crawler.map(|_| self.verification.as_str())];
        FINDING_NAMES.into_iter().zip(values).filter_map(|(name, value)| Some((name, value?)))
    }
}

impl FirstHeaders {
    fn restore<'a>(&'a self, edits: &mut HeaderEdits<'a>) {
        edits.undo(REFERER);
        edits.remove(REFERER);
        if let Some(referer) = &self.referer {
            edits.set("Referer", &**referer);
        }
        if let Some(site) = self.fetch_site {
            edits.set("Sec-Fetch-Site", site.as_bytes());
        }
    }
}

impl Forwarding {
    pub fn front_end_has_backup(&self) -> bool {
        self.hop == Hop::Optional
    }

    /// The path and query that the origin gets.
    pub fn target<'a>(&self, asked_for: &'a [u8]) -> &'a [u8] {
        self.hidden_marks.map_or(asked_for, |marks| marks.hide_in_target(asked_for))
    }

    pub fn request_edits<'a>(&'a self, request: &OutgoingRequest<'a>) -> HeaderEdits<'a> {
        let (headers, mut edits) = (request.headers, HeaderEdits::with_room_for(USUAL_ADDED_HEADERS));
        remove_hop_by_hop(headers, &mut edits);
        if request.is_websocket {
            keep_websocket_upgrade(&mut edits);
        }
        request.framing.state(headers, &mut edits);
        if headers.get(HOST) != Some(request.host) {
            edits.set("Host", request.host);
        }
        // HTTP/2 sends each cookie as a field of its own; an HTTP/1 origin reads only one line.
        if request.client_version == Version::HTTP_2 && headers.contains(COOKIE) {
            edits.set("Cookie", joined(headers.get_all(COOKIE), b"; "));
        }
        if let Some(marks) = self.hidden_marks {
            marks.hide_in_headers(headers, &mut edits);
        }
        if let Some(first) = &self.first_headers {
            first.restore(&mut edits);
        }
        self.remove_forgeries(headers, &mut edits);
        self.describe_client(request, &mut edits);
        request.loop_mark.append(self.judged_mark.as_deref(), headers, &mut edits);
        self.identity.headers().for_each(|(name, value)| edits.set(name, value.as_bytes()));
        edits
    }

    fn describe_client<'a>(&self, request: &OutgoingRequest<'a>, edits: &mut HeaderEdits<'a>) {
        let OutgoingRequest { headers, peer, .. } = *request;
        let proxy_has_set = |name| self.peer_is_trusted && headers.contains(name);
        let hops = if self.peer_is_trusted { self.hops_before(peer, headers) } else { Vec::new() };
        let own_entry = peer.address_text.as_bytes();
        let forwarded_for = match self.hop {
            _ if hops.is_empty() => Cow::Borrowed(own_entry),
            Hop::Counted => joined(hops.iter().map(|hop| &**hop).chain([own_entry]), b", ").into_owned().into(),
            Hop::Hidden | Hop::Optional => hops.join(&b", "[..]).into(),
        };
        edits.set("X-Forwarded-For", forwarded_for);
        if !proxy_has_set(FORWARDED_PROTO) {
            edits.set("X-Forwarded-Proto", if peer.is_tls { "https" } else { "http" }.as_bytes());
        }
        if !proxy_has_set(FORWARDED_HOST) {
            edits.set("X-Forwarded-Host", request.host);
        }
    }

    /// A trusted peer's X-Forwarded-For, with plain addresses from the client on. Each entry keeps its distance from
    /// the end, for origins that count hops.
    fn hops_before<'a>(&self, peer: &Peer, headers: Headers<'a>) -> Vec<Cow<'a, [u8]>> {
        let mut hops: Vec<Cow<[u8]>> = list_items(headers.get_all(FORWARDED_FOR)).map(Cow::Borrowed).collect();
        hops.drain(..hops.len().saturating_sub(MAX_HOPS));
        // A proxy that reports the client in another header may hand on a visitor's own X-Forwarded-For.
        if self.address_header != FORWARDED_FOR
            && self.hop != Hop::Optional
            && let Some(reported) = list_items(headers.get_all(self.address_header.as_str())).last()
        {
            let is_known = self.client != peer.address || parse_forwarded_entry(reported).is_some();
            hops.pop();
            hops.push(as_entry(if is_known { self.client } else { UNKNOWN_ADDRESS }));
        }
        for hop in hops.iter_mut().rev() {
            let address = parse_forwarded_entry(hop).map_or(UNKNOWN_ADDRESS, |address| address.to_canonical());
            *hop = as_entry(address);
            // An origin reads on past loopback.
            if address == UNKNOWN_ADDRESS || address == self.client && !address.is_loopback() {
                break;
            }
        }
        hops
    }

    fn remove_forgeries<'a>(&self, headers: Headers<'a>, edits: &mut HeaderEdits<'a>) {
        for name in headers.names().filter(|name| self.is_forged(name)) {
            edits.remove(name);
            if self.is_address_header(name) {
                edits.set(name.to_ascii_lowercase(), self.client.to_string().into_bytes());
            }
        }
    }

    /// CGI and its heirs read `_` as `-`, so `X_Forwarded_For` would pass for the real thing.
    fn is_forged(&self, name: &str) -> bool {
        // The first letter or the length clears most names.
        let is_suspect = matches!(name.as_bytes(), [b'f' | b'F' | b'r' | b'R' | b'x' | b'X', ..])
            || ADDRESS_HEADERS.has_one_like(name.as_bytes())
            || name.len() == self.address_header.as_str().len();
        match name {
            _ if !is_suspect => false,
            name if has_prefix(name, "robotgate") => true,
            name if name.bytes().any(|byte| byte == b'_') => self.is_set_by_proxies(&name.replace('_', "-")),
            name => !self.peer_is_trusted && self.is_set_by_proxies(name),
        }
    }

    fn is_set_by_proxies(&self, name: &str) -> bool {
        has_prefix(name, "x-forwarded-") || is_same_word(name, "forwarded") || self.is_address_header(name)
    }

    fn is_address_header(&self, name: &str) -> bool {
        ADDRESS_HEADERS.contains(name) || is_same_word(name, &self.address_header)
    }
}

fn as_entry(address: IpAddr) -> Cow<'static, [u8]> {
    address_text(address).into_bytes().into()
}
