//! What the origin is told about a request, in headers that a client cannot forge.

use std::net::IpAddr;

use http::header::{COOKIE, HOST};
use http::{HeaderName, HeaderValue, Version};
use pingora::http::RequestHeader;
use pingora::{OrErr, Result};

use super::connection::Connection;
use crate::client::{Class, Verification};
use crate::gate::split_url;
use crate::source::Site;

pub static FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");
pub static FORWARDED_PROTO: HeaderName = HeaderName::from_static("x-forwarded-proto");
pub static FORWARDED_HOST: HeaderName = HeaderName::from_static("x-forwarded-host");

/// Headers from which origins take the client's address.
const ADDRESS_HEADERS: [&str; 5] =
    ["x-real-ip", "cf-connecting-ip", "true-client-ip", "fastly-client-ip", "x-client-ip"];

/// Who the gate found the client to be.
pub struct Findings {
    pub class: Class,
    pub crawler: Option<HeaderValue>,
    pub verification: Verification,
}

pub struct Forwarding {
    pub findings: Findings,
    pub client: IpAddr,
    pub peer_is_trusted: bool,
    /// The header that the client's address is read from.
    pub address_header: HeaderName,
}

impl Findings {
    pub fn of(decision: &crate::policy::Decision) -> Self {
        let crawler = decision.crawler().and_then(|crawler| HeaderValue::from_str(crawler.name).ok());
        Self { class: decision.identity.class, crawler, verification: decision.verification }
    }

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
    /// Runs after pingora has dropped what `Connection` names, so a client cannot have ours dropped.
    pub fn rewrite(
        &self,
        request: &mut RequestHeader,
        downstream: Version,
        connection: &Connection,
        site: &Site,
    ) -> Result<()> {
        to_origin_form(request, site)?;
        self.remove_forgeries(request)?;
        if downstream == Version::HTTP_2 {
            // HTTP/2 sends each cookie as a field of its own; an HTTP/1 origin reads only one line.
            join(request, &COOKIE, b"; ", None)?;
        }
        if self.peer_is_trusted && request.headers.contains_key(&FORWARDED_FOR) {
            join(request, &FORWARDED_FOR, b", ", Some(&connection.peer_text))?;
        } else if self.client == connection.peer {
            request.insert_header("X-Forwarded-For", &connection.peer_text)?;
        } else {
            request.insert_header("X-Forwarded-For", format!("{}, {}", self.client, connection.peer))?;
        }
        if !(self.peer_is_trusted && request.headers.contains_key(&FORWARDED_PROTO)) {
            request.insert_header(
                "X-Forwarded-Proto",
                HeaderValue::from_static(if connection.is_tls { "https" } else { "http" }),
            )?;
        }
        if !(self.peer_is_trusted && request.headers.contains_key(&FORWARDED_HOST))
            && let Some(host) = request.headers.get(HOST).cloned()
        {
            request.insert_header("X-Forwarded-Host", host)?;
        }
        self.findings.headers().try_for_each(|(name, value)| request.insert_header(name, value))
    }

    fn remove_forgeries(&self, request: &mut RequestHeader) -> Result<()> {
        let suspects: Vec<HeaderName> = request.headers.keys().filter(|name| self.is_forged(name)).cloned().collect();
        for name in suspects {
            request.remove_header(&name);
            if name == self.address_header || ADDRESS_HEADERS.contains(&name.as_str()) {
                request.insert_header(name, self.client.to_string())?;
            }
        }
        Ok(())
    }

    /// CGI and its heirs read `_` as `-`, so `X_Forwarded_For` would pass for the real thing.
    fn is_forged(&self, name: &HeaderName) -> bool {
        let is_proxys = |name: &str| {
            name.starts_with("x-forwarded-")
                || name == "forwarded"
                || ADDRESS_HEADERS.contains(&name)
                || name == self.address_header
        };
        match name.as_str() {
            name if name.starts_with("robotgate") => true,
            name if name.as_bytes().contains(&b'_') => is_proxys(&name.replace('_', "-")),
            name => !self.peer_is_trusted && is_proxys(name),
        }
    }
}

/// The origin gets a plain path and a Host, whichever form the client used.
fn to_origin_form(request: &mut RequestHeader, site: &Site) -> Result<()> {
    let mut host = None;
    if !request.raw_path().starts_with(b"/")
        && let Some((Some(authority), target)) = split_url(request.raw_path())
    {
        host = Some(authority.to_vec());
        let target = target.into_owned();
        request.set_raw_path(&target)?;
    }
    if request.headers.contains_key(HOST) {
        return Ok(());
    }
    request.insert_header(HOST, host.unwrap_or_else(|| site.config.first_concrete_host().unwrap_or("localhost").into()))
}

/// Makes one line of a header's lines, with `last` after them.
fn join(
    request: &mut RequestHeader,
    name: &'static HeaderName,
    separator: &[u8],
    last: Option<&HeaderValue>,
) -> Result<()> {
    let parts: Vec<&[u8]> = request.headers.get_all(name).iter().chain(last).map(HeaderValue::as_bytes).collect();
    if parts.len() < 2 {
        return Ok(());
    }
    let joined =
        HeaderValue::try_from(parts.join(separator)).or_err(pingora::ErrorType::InvalidHTTPHeader, "joining lines")?;
    request.insert_header(name, joined)
}
