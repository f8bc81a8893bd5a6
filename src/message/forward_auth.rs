//! The headers in which a front end describes its client's request.

use std::borrow::Cow;
use std::net::IpAddr;

use super::head::{RequestHead, RequestUrl, normal_host, split_target};
use super::headers::has_prefix;
use super::headers::names::{FORWARDED_FOR, FORWARDED_HOST, FORWARDED_PROTO, HOST};
use super::request::Scheme;
use crate::client::{AddressSet, Forwarded, client_address};

const FORWARDED_URI: &str = "x-forwarded-uri";
const FORWARDED_METHOD: &str = "x-forwarded-method";
const FORWARDED_SERVER: &str = "x-forwarded-server";

/// Carries X-Forwarded-For from Traefik's first question to its second.
pub const KEPT_HOPS: &str = "robotgate-forwarded-for";

/// Told by the path, which no client can choose. On another path, a header that only one snippet
/// sets could be the client's own.
#[derive(Clone, Copy, PartialEq)]
pub enum FrontEnd {
    /// Asks about the requests of all its sites, and sends any reply as it is.
    NginxLua,
    /// Turns every answer but 2xx, 401 and 403 into 500, and drops the body.
    NginxAuthRequest,
    /// Asks twice, and through an entry point of its own.
    Traefik,
    Other,
}

pub struct AuthRequest<'a> {
    pub head: RequestHead<'a>,
    pub front_end: FrontEnd,
}

impl<'a> AuthRequest<'a> {
    pub fn has_uri(&self) -> bool {
        self.head.headers.contains(FORWARDED_URI)
    }

    /// With `auth_request` nginx cannot remove them, and sees only the first line of the three best known.
    pub fn has_forged_headers(&self) -> bool {
        self.front_end == FrontEnd::NginxAuthRequest
            && self.head.headers.names().any(|name| has_prefix(name, "robotgate"))
    }

    /// A front end knows its own scheme, which need not be that of a client behind a CDN.
    pub fn scheme(&self) -> Scheme {
        let is_direct =
            !self.hops().contains(&b',') && self.head.headers.get(KEPT_HOPS).is_none_or(|hops| !hops.contains(&b','));
        if is_direct && self.head.claims_https() { Scheme::Https } else { Scheme::Unknown }
    }

    /// Such as `https://example.org:8443`.
    pub fn public_origin(&self) -> Option<String> {
        let scheme = self.text(FORWARDED_PROTO).filter(|scheme| matches!(*scheme, "http" | "https"))?;
        let authority = self.text(FORWARDED_HOST).filter(|authority| normal_host(authority.as_bytes()).is_some())?;
        Some(format!("{scheme}://{authority}"))
    }

    pub fn method(&self) -> &'a str {
        self.text(FORWARDED_METHOD).unwrap_or("GET")
    }

    /// `None` if it is malformed. `is_named` says whether a site has a host by name, and not only by `*`.
    pub fn url(&self, is_named: impl Fn(&str) -> bool) -> Option<RequestUrl<'a>> {
        let target = match self.head.headers.get(FORWARDED_URI)? {
            // What nginx makes of `GET http://example.org?query`.
            query @ [b'?', ..] => split_target(&[b"/", query].concat())?.1.into_owned().into(),
            uri => split_target(uri)?.1,
        };
        Some(RequestUrl {
            host: self.host(is_named)?,
            authority: self.head.headers.get(FORWARDED_HOST).unwrap_or_default(),
            target,
        })
    }

    /// nginx's default server answers to any Host, so the server's own name stands in for one that no site names.
    fn host(&self, is_named: impl Fn(&str) -> bool) -> Option<Cow<'a, str>> {
        let hosts = self.head.headers.get(FORWARDED_HOST).or(self.head.headers.get(HOST)).unwrap_or_default();
        let sent = normal_host(hosts.split(|byte| *byte == b',').next()?.trim_ascii());
        let is_nginx = matches!(self.front_end, FrontEnd::NginxLua | FrontEnd::NginxAuthRequest);
        if !is_nginx || sent.as_deref().is_some_and(&is_named) {
            return sent;
        }
        match self.text(FORWARDED_SERVER) {
            Some(server) if is_named(server) => Some(server.into()),
            // A name that only nginx accepts must not be refused on a site that robotgate does not guard.
            _ => Some(sent.unwrap_or_default()),
        }
    }

    /// A front end passes on a header such as CF-Connecting-IP from anyone. It counts only if the front
    /// end's own peer, the last of the hops, is trusted too.
    pub fn client(&self, peer: IpAddr, address_header: &str, trusted: &AddressSet) -> Forwarded {
        let hops = match self.head.headers.get(KEPT_HOPS) {
            Some(kept) if self.front_end == FrontEnd::Traefik => kept.into(),
            _ => self.hops(),
        };
        if address_header == FORWARDED_FOR || !self.head.headers.contains(address_header) {
            return client_address(peer, std::iter::once(&hops[..]), trusted);
        }
        let sender = client_address(peer, hops.rsplit(|byte| *byte == b',').next().into_iter(), trusted).address;
        client_address(sender, self.head.headers.get_all(address_header), trusted)
    }

    /// X-Forwarded-For as one line that ends with the front end's peer.
    pub fn hops(&self) -> Vec<u8> {
        let mut hops = self.head.headers.get_all(FORWARDED_FOR).collect::<Vec<_>>().join(&b',');
        if self.front_end == FrontEnd::Traefik
            && let Some(own_entry_point) = memchr::memrchr(b',', &hops)
        {
            hops.truncate(own_entry_point);
        }
        hops
    }

    fn text(&self, name: &str) -> Option<&'a str> {
        str::from_utf8(self.head.headers.get(name)?).ok()
    }
}
