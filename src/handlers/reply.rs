//! robotgate's own answers.

use std::fmt;

use bytes::Bytes;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, LOCATION, REFRESH, RETRY_AFTER, SET_COOKIE};
use http::{HeaderName, HeaderValue, StatusCode};

use crate::message::Request;
use crate::policy::{Reason, Refusal};

pub const TEXT: &str = "text/plain; charset=utf-8";
pub const HTML: &str = "text/html; charset=utf-8";
pub const PROBLEM_JSON: &str = "application/problem+json";

/// Whole, since a connection that is turned away is never parsed.
pub const TOO_MANY_CONNECTIONS: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\nRetry-After: 1\r\nCache-Control: no-store\r\nConnection: close\r\nContent-Length: 22\r\n\r\nToo many connections.\n";

static REASON: HeaderName = HeaderName::from_static("robotgate-reason");

/// The transport adds the length.
pub struct Reply {
    pub status: StatusCode,
    /// No name but Set-Cookie comes twice.
    pub headers: Vec<(HeaderName, HeaderValue)>,
    pub body: Bytes,
}

impl Reply {
    pub fn new(status: u16, content_type: &'static str, body: impl Into<Bytes>) -> Self {
        let mut headers = Vec::with_capacity(5);
        headers.push((CONTENT_TYPE, HeaderValue::from_static(content_type)));
        headers.push((CACHE_CONTROL, const { HeaderValue::from_static("no-store") }));
        Self { status: StatusCode::from_u16(status).expect("our statuses are valid"), headers, body: body.into() }
    }

    pub fn text(status: u16, body: &'static str) -> Self {
        Self::new(status, TEXT, body)
    }

    pub fn malformed() -> Self {
        Self::text(400, "The request is malformed.\n")
    }

    pub fn unknown_host() -> Self {
        Self::text(421, "No site is served here under this name.\n")
    }

    pub fn refusal(refusal: Refusal, content_type: &'static str, body: String) -> Self {
        let reason = HeaderValue::from_static(refusal.reason.as_str());
        let reply = Self::new(refusal.reason.status(), content_type, body).with(&REASON, reason);
        match refusal.retry_after {
            Some(seconds) => reply.with(RETRY_AFTER, seconds.into()),
            None => reply,
        }
    }

    /// A browser asks again by itself, and then gets the page or the button.
    pub fn cut_off_by_the_guard() -> Self {
        let refusal = Refusal { reason: Reason::Crowd, line: None, retry_after: Some(1) };
        let text = "This site has more requests than it can serve just now. Try again in 1 s.\n";
        Self::refusal(refusal, TEXT, text.into()).with(REFRESH, HeaderValue::from_static("1"))
    }

    /// 403, since `wget -p` would fetch the stylesheet of a 200, a cache would keep it, and a web server replaces a 503.
    pub fn check_page(reason: Reason, page: String) -> Self {
        let refusal = Self::refusal(Refusal { reason, line: None, retry_after: None }, HTML, page);
        Self { status: StatusCode::FORBIDDEN, ..refusal }
    }

    /// No screen reader or keyboard reaches the link, and its own words warn whoever does.
    ///
    /// The link needs no escaping: a trap is a plain path, and its token is digits and hex.
    pub fn trap(link: &str) -> Self {
        let page = format!(
            "<!doctype html><html lang=\"en\"><meta charset=\"utf-8\"><meta name=\"robots\" content=\"noindex, nofollow\">\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\"><title>Not for people</title>\
             <p>This page catches robots that ignore robots.txt. If you are a person, please go back.</p>\
             <p aria-hidden=\"true\"><a rel=\"nofollow\" tabindex=\"-1\" href=\"{link}\">\
             Do not follow this link, or you will be banned from this site.</a></p></html>\n"
        );
        Self::new(200, HTML, page)
    }

    pub fn robots_txt(bytes: &Bytes) -> Self {
        Self::new(200, TEXT, bytes.clone()).with(CACHE_CONTROL, HeaderValue::from_static("no-cache"))
    }

    pub fn redirect_to_https(request: &Request, port: u16) -> Self {
        let port = if port == 443 { String::new() } else { format!(":{port}") };
        let location = [format!("https://{}{port}", request.host).as_bytes(), request.target].concat();
        let Ok(location) = HeaderValue::try_from(location) else { return Self::malformed() };
        Self::text(request.redirect_status(), "This site is served over HTTPS.\n").with(LOCATION, location)
    }

    pub fn has_reason(&self, reason: Reason) -> bool {
        self.header(&REASON).is_some_and(|value| value == reason.as_str())
    }

    pub fn header(&self, name: &HeaderName) -> Option<&HeaderValue> {
        self.headers.iter().find(|(known, _)| known == name).map(|(_, value)| value)
    }

    pub fn remove(&mut self, name: &HeaderName) -> Option<HeaderValue> {
        let place = self.headers.iter().position(|(known, _)| known == name)?;
        Some(self.headers.remove(place).1)
    }

    pub fn with_cookie(mut self, cookie: String) -> Self {
        self.headers.push((SET_COOKIE, cookie.try_into().expect("our cookies are printable")));
        self
    }

    pub fn with(mut self, name: impl TryInto<HeaderName, Error: fmt::Debug>, value: HeaderValue) -> Self {
        let name = name.try_into().expect("our header names are valid");
        self.remove(&name);
        self.headers.push((name, value));
        self
    }
}
