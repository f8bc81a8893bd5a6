//! What the origin is told about a request, in headers that a client cannot forge.

use std::net::IpAddr;

use http::header::{COOKIE, HOST};
use http::{HeaderMap, HeaderName, HeaderValue, Version};

use super::check_marks::{hide_check_marks, split_ticket};
use super::edits::{HeaderEdits, joined};
use super::framing::Framing;
use super::hop_by_hop::{keep_websocket_upgrade, remove_hop_by_hop};
use super::loop_detection::LoopMark;
use crate::client::{Class, Verification};

pub static FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
pub static FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
pub static FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");

/// Headers from which origins take the client's address.
const ADDRESS_HEADERS: [&str; 5] =
    ["x-real-ip", "cf-connecting-ip", "true-client-ip", "fastly-client-ip", "x-client-ip"];

/// The other end of a connection: the client itself, or a proxy.
#[derive(Debug)]
pub struct Peer {
    pub address: IpAddr,
    pub is_tls: bool,
    /// Written out once, for all requests of the connection.
    address_text: HeaderValue,
}

/// Who the gate found the client to be.
pub struct IdentityHeaders {
    pub class: Class,
    pub crawler: Option<HeaderValue>,
    pub verification: Verification,
}

pub struct Forwarding {
    pub identity: IdentityHeaders,
    pub client: IpAddr,
    pub peer_is_trusted: bool,
    /// The header that the client's address is read from.
    pub address_header: HeaderName,
    /// The site has a browser check, whose cookie and tickets the origin must not see.
    pub hides_browser_check: bool,
}

/// A client's request, as it is about to be sent to the origin.
pub struct OutgoingRequest<'a> {
    pub headers: &'a HeaderMap,
    pub client_version: Version,
    /// As the client wrote it, in whichever place its version of HTTP has for it.
    pub host: HeaderValue,
    pub framing: Framing,
    pub is_websocket: bool,
    pub peer: &'a Peer,
    pub loop_mark: &'a LoopMark,
}

impl Peer {
    pub fn new(address: IpAddr, is_tls: bool) -> Self {
        Self { address, is_tls, address_text: address_text(address) }
    }
}

impl IdentityHeaders {
    pub fn headers(&self) -> impl Iterator<Item = (&'static str, HeaderValue)> {
        let class = ("Robotgate-Class", HeaderValue::from_static(self.class.as_str()));
        let named = self.crawler.iter().flat_map(|crawler| {
            [
                ("Robotgate-Crawler", crawler.clone()),
                ("Robotgate-Verification", HeaderValue::from_static(self.verification.as_str())),
            ]
        });
        std::iter::once(class).chain(named)
    }
}

impl Forwarding {
    /// The path and query that the origin gets.
    pub fn target<'a>(&self, asked_for: &'a [u8]) -> &'a [u8] {
        let ticket = if self.hides_browser_check { split_ticket(asked_for) } else { None };
        ticket.map_or(asked_for, |(clean, _)| clean)
    }

    pub fn request_edits(&self, request: &OutgoingRequest) -> HeaderEdits {
        let (headers, mut edits) = (request.headers, HeaderEdits::default());
        remove_hop_by_hop(headers, &mut edits);
        if request.is_websocket {
            keep_websocket_upgrade(&mut edits);
        }
        request.framing.state(headers, &mut edits);
        if headers.get(HOST) != Some(&request.host) {
            edits.set("Host", request.host.clone());
        }
        // HTTP/2 sends each cookie as a field of its own; an HTTP/1 origin reads only one line.
        if request.client_version == Version::HTTP_2 && headers.contains_key(COOKIE) {
            edits.set("Cookie", joined(headers.get_all(COOKIE), b"; "));
        }
        if self.hides_browser_check {
            hide_check_marks(headers, &mut edits);
        }
        self.remove_forgeries(headers, &mut edits);
        self.describe_client(request, &mut edits);
        request.loop_mark.append(headers, &mut edits);
        self.identity.headers().for_each(|(name, value)| edits.set(name, value));
        edits
    }

    fn describe_client(&self, request: &OutgoingRequest, edits: &mut HeaderEdits) {
        let OutgoingRequest { headers, peer, .. } = request;
        let proxy_has_set = |name| self.peer_is_trusted && headers.contains_key(name);
        let forwarded_for = if proxy_has_set(&FORWARDED_FOR) {
            joined(headers.get_all(&FORWARDED_FOR).iter().chain([&peer.address_text]), b", ")
        } else if self.client == peer.address {
            peer.address_text.clone()
        } else {
            joined([&address_text(self.client), &peer.address_text], b", ")
        };
        edits.set("X-Forwarded-For", forwarded_for);
        if !proxy_has_set(&FORWARDED_PROTO) {
            edits.set("X-Forwarded-Proto", HeaderValue::from_static(if peer.is_tls { "https" } else { "http" }));
        }
        if !proxy_has_set(&FORWARDED_HOST) {
            edits.set("X-Forwarded-Host", request.host.clone());
        }
    }

    fn remove_forgeries(&self, headers: &HeaderMap, edits: &mut HeaderEdits) {
        for name in headers.keys().filter(|name| self.is_forged(name)) {
            edits.remove(name);
            if self.is_address_header(name.as_str()) {
                edits.set(name.to_string(), address_text(self.client));
            }
        }
    }

    /// CGI and its heirs read `_` as `-`, so `X_Forwarded_For` would pass for the real thing.
    fn is_forged(&self, name: &HeaderName) -> bool {
        match name.as_str() {
            name if name.starts_with("robotgate") => true,
            name if name.as_bytes().contains(&b'_') => self.is_set_by_proxies(&name.replace('_', "-")),
            name => !self.peer_is_trusted && self.is_set_by_proxies(name),
        }
    }

    fn is_set_by_proxies(&self, name: &str) -> bool {
        name.starts_with("x-forwarded-") || name == "forwarded" || self.is_address_header(name)
    }

    fn is_address_header(&self, name: &str) -> bool {
        ADDRESS_HEADERS.contains(&name) || name == self.address_header
    }
}

fn address_text(address: IpAddr) -> HeaderValue {
    HeaderValue::try_from(address.to_string()).expect("an address is a valid header value")
}
