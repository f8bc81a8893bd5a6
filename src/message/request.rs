//! The facts of one request, wherever they were read: a socket, a front end's question, a log or a command.

use std::net::IpAddr;

use super::head::RequestUrl;
use super::headers::names::{ACCEPT, USER_AGENT};
use super::headers::{Headers, best_item, list_items};
use super::words::has_prefix;
use crate::client::Forwarded;
use crate::time::Time;

const SEC_PURPOSE: &str = "sec-purpose";
const PURPOSE: &str = "purpose";
const X_MOZ: &str = "x-moz";

/// Feeds, calendars, and what fediverse servers fetch from each other.
const FEED_TYPES: [&str; 8] = [
    "application/activity+json",
    "application/atom+xml",
    "application/feed+json",
    "application/jrd+json",
    "application/ld+json",
    "application/rdf+xml",
    "application/rss+xml",
    "text/calendar",
];

const MEDIA_TYPES: [&str; 5] = ["audio/", "font/", "image/", "text/css", "video/"];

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
    #[inline(always)]
    pub fn header(&self, name: &str) -> Option<&'a [u8]> {
        self.headers?.get(name)
    }
}

/// What the client asks for in `Accept`: RFC 9110 section 12.5.1.
impl Request<'_> {
    /// As a browser does when it opens a URL.
    pub fn asks_for_a_page(&self) -> bool {
        self.first_accepted_type_is(&["text/html", "application/xhtml+xml"])
    }

    pub fn asks_for_data(&self) -> bool {
        self.first_accepted_type_is(&["application/json", "application/octet-stream", "application/pdf", "text/csv"])
    }

    /// Crawlers ask for pages before anything else, even if they take feeds too.
    pub fn prefers_a_feed(&self) -> bool {
        self.first_accepted_type_is(&FEED_TYPES)
    }

    /// No browser names these types when it opens a URL, so their place in the list does not matter.
    pub(super) fn asks_for_a_feed(&self) -> bool {
        self.accepted_types().any(|accepted| starts_with_any(accepted, &FEED_TYPES))
            || self.first_accepted_type_is(&["application/xml", "text/xml"])
    }

    pub(super) fn asks_for_media(&self) -> bool {
        self.first_accepted_type_is(&MEDIA_TYPES)
    }

    #[inline]
    fn first_accepted_type_is(&self, types: &[&str]) -> bool {
        self.header(ACCEPT).is_some_and(|accepted| starts_with_any(accepted, types))
    }

    fn accepted_types(&self) -> impl Iterator<Item = &[u8]> {
        list_items(self.headers.unwrap_or_default().get_all(ACCEPT))
    }
}

fn starts_with_any(accepted: &[u8], types: &[&str]) -> bool {
    // A wildcard is the commonest of all, and starts no type.
    !accepted.starts_with(b"*") && types.iter().any(|start| has_prefix(accepted, start))
}

/// The form in which a client wants a refusal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RefusalFormat {
    #[default]
    Text,
    Html,
    Json,
}

impl RefusalFormat {
    /// A wildcard such as `*/*` asks for none of them.
    pub fn preferred_by(headers: Headers) -> Self {
        best_item(headers.get_all(ACCEPT), Self::of_media_type).unwrap_or_default()
    }

    fn of_media_type(media_type: &[u8]) -> Option<Self> {
        let is = |wanted: &str| media_type.eq_ignore_ascii_case(wanted.as_bytes());
        if is("text/html") {
            Some(Self::Html)
        } else if is("application/json") || media_type.ends_with(b"+json") {
            Some(Self::Json)
        } else {
            is("text/plain").then_some(Self::Text)
        }
    }
}
