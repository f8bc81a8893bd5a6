//! The facts of one request, wherever they were read: a socket, a front end's question, a log or a command.

use std::net::IpAddr;

use super::head::RequestUrl;
use super::headers::Headers;
use super::headers::names::USER_AGENT;
use crate::client::Forwarded;
use crate::time::Time;

const SEC_PURPOSE: &str = "sec-purpose";
const PURPOSE: &str = "purpose";
const X_MOZ: &str = "x-moz";

/// What the client itself has used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scheme {
    Http,
    Https,
    /// As behind a proxy that does not say.
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    pub time: Time,
    pub method: &'a str,
    pub scheme: Scheme,
    pub host: &'a str,
    /// The host as the client wrote it, with any port.
    pub authority: &'a [u8],
    /// The path and query, as sent.
    pub target: &'a [u8],
    pub user_agent: &'a [u8],
    /// `None` where only the User-Agent is known, as in a log.
    pub headers: Option<Headers<'a>>,
    pub address: Option<IpAddr>,
    /// A forwarding header names a further address that was not believed.
    pub forwarded_unread: bool,
    /// A trusted proxy or a front end stands between the client and robotgate.
    pub is_behind_a_proxy: bool,
}

impl<'a> Request<'a> {
    /// A GET with nothing known but the essentials.
    pub fn new(time: Time, user_agent: &'a [u8], target: &'a [u8], address: Option<IpAddr>) -> Self {
        Self {
            time,
            method: "GET",
            scheme: Scheme::Unknown,
            is_behind_a_proxy: false,
            host: "",
            authority: b"",
            target,
            user_agent,
            headers: None,
            address,
            forwarded_unread: false,
        }
    }

    pub fn with_headers(
        time: Time,
        method: &'a str,
        url: &'a RequestUrl,
        headers: Headers<'a>,
        client: Forwarded,
    ) -> Self {
        Self {
            time,
            method,
            scheme: Scheme::Unknown,
            is_behind_a_proxy: false,
            host: &url.host,
            authority: url.authority,
            target: &url.target,
            user_agent: headers.get(USER_AGENT).unwrap_or_default(),
            headers: Some(headers),
            address: Some(client.address),
            forwarded_unread: client.unread,
        }
    }

    /// 308 keeps the method and the body, which 301 lets a client drop.
    pub fn redirect_status(&self) -> u16 {
        if matches!(self.method, "GET" | "HEAD") { 301 } else { 308 }
    }

    /// A browser is fetching ahead of its user.
    pub fn is_prefetch(&self) -> bool {
        let is_marked = |name| self.header(name).is_some_and(|value| value.starts_with(b"prefetch"));
        self.header(SEC_PURPOSE).is_some() || is_marked(PURPOSE) || is_marked(X_MOZ)
    }

    /// The first line of a header.
    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        self.headers?.get(name)
    }
}
