//! A request's first line and headers, as a transport has parsed them.

use std::borrow::Cow;

use http::{Method, Version};

use super::forwarding::FORWARDED_PROTO;
use super::headers::Headers;
use super::names::HOST;
use super::url::{RequestUrl, normal_host, split_target, split_url};

#[derive(Clone, Copy)]
pub struct RequestHead<'a> {
    pub method: &'a Method,
    pub version: Version,
    /// As it stood in the request line.
    pub raw_target: &'a [u8],
    /// Where the transport has found one outside the headers, such as HTTP/2's `:authority`.
    pub authority: Option<&'a [u8]>,
    pub headers: Headers<'a>,
}

impl<'a> RequestHead<'a> {
    /// `None` for a malformed target or Host. A parser may read `GET private/x` as `/`, and forward it as sent.
    pub fn url(&self) -> Option<RequestUrl<'a>> {
        if self.raw_target == b"*" && self.method != Method::OPTIONS {
            return None;
        }
        let (in_target, target) = split_target(self.raw_target)?;
        let authority = match self.authority.or(self.headers.get(HOST)).or(in_target) {
            Some(authority) => authority,
            None if self.version == Version::HTTP_10 => b"",
            None => return None,
        };
        Some(RequestUrl { host: normal_host(authority)?, authority, target })
    }

    /// For robotgate's own listeners. Empty where the target is malformed.
    pub fn path(&self) -> &'a str {
        self.path_and_query().0
    }

    pub fn query(&self) -> &'a str {
        self.path_and_query().1
    }

    fn path_and_query(&self) -> (&'a str, &'a str) {
        let target = match split_url(self.raw_target) {
            Some((_, Cow::Borrowed(target))) => target,
            // A full URL without a path.
            Some(_) => b"/",
            None => b"",
        };
        let target = str::from_utf8(target).unwrap_or_default();
        target.split_once('?').unwrap_or((target, ""))
    }

    /// What a proxy says about its own client. It means nothing unless that proxy is trusted.
    pub fn claims_https(&self) -> bool {
        self.headers.get(FORWARDED_PROTO).is_some_and(|scheme| scheme.starts_with(b"https"))
    }
}
