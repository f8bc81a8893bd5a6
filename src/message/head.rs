//! A request's first line and headers, as a transport has parsed them, and the host and target that they name.

use std::borrow::Cow;

use http::{Method, Version};

use super::headers::Headers;
use super::headers::names::{FORWARDED_PROTO, HOST};

/// The longest host name that DNS allows, with its final dot.
const MAX_HOST_BYTES: usize = 254;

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

/// An authority if there is one, and a path with its query.
type UrlParts<'a> = (Option<&'a [u8]>, Cow<'a, [u8]>);

/// What a request asks for.
pub struct RequestUrl<'a> {
    /// Empty where the request names none.
    pub host: Cow<'a, str>,
    /// The host as it was written, with any port.
    pub authority: &'a [u8],
    /// The path and query, as sent.
    pub target: Cow<'a, [u8]>,
}

/// A host in lower case, without its port or final dot. `None` if it is malformed.
pub fn normal_host(authority: &[u8]) -> Option<Cow<'_, str>> {
    // Nearly every host is normal already, and one look at it is enough.
    let is_plain = |byte: &u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.');
    if authority.len() < MAX_HOST_BYTES && !authority.ends_with(b".") && authority.iter().all(is_plain) {
        return str::from_utf8(authority).ok().map(Cow::Borrowed);
    }
    let (host, port) = match authority {
        [b'[', ..] => authority.split_at(memchr::memchr(b']', authority)? + 1),
        _ => authority.split_at(authority.iter().position(|byte| *byte == b':').unwrap_or(authority.len())),
    };
    let well_formed = match host {
        [b'[', inner @ .., b']'] => inner.iter().all(|byte| byte.is_ascii_hexdigit() || b":.".contains(byte)),
        _ => host.iter().all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'.' | b'_')),
    };
    let has_valid_port = port.is_empty() || port[0] == b':' && port[1..].iter().all(u8::is_ascii_digit);
    let host =
        str::from_utf8(host).ok().filter(|host| well_formed && has_valid_port && host.len() <= MAX_HOST_BYTES)?;
    let host = &host[..host.len() - usize::from(host.as_bytes().last() == Some(&b'.'))];
    Some(if host.bytes().any(|byte| byte.is_ascii_uppercase()) {
        host.to_ascii_lowercase().into()
    } else {
        host.into()
    })
}

/// A path, or a full URL as its authority and its path with the query. `None` for anything else.
///
/// Nothing is normalised, since the path is to be judged as it was sent.
pub fn split_url(url: &[u8]) -> Option<UrlParts<'_>> {
    let url = &url[..memchr::memchr(b'#', url).unwrap_or(url.len())];
    if url.starts_with(b"/") {
        return Some((None, url.into()));
    }
    let after =
        |scheme: &[u8]| url.split_at_checked(scheme.len()).filter(|(start, _)| start.eq_ignore_ascii_case(scheme));
    let (_, rest) = after(b"http://").or_else(|| after(b"https://"))?;
    let (authority, target) = rest.split_at(memchr::memchr2(b'/', b'?', rest).unwrap_or(rest.len()));
    Some((Some(authority), if target.starts_with(b"/") { target.into() } else { [b"/", target].concat().into() }))
}

/// Whether a query's key only says where a link was published, as those of newsletters and advertisements do.
pub fn is_tracking_key(key: &[u8]) -> bool {
    key.starts_with(b"utm_") || matches!(key, b"fbclid" | b"gclid" | b"mc_cid" | b"mc_eid" | b"msclkid")
}

/// The target of a request line: as `split_url`, and `*` is judged as the root.
pub fn split_target(target: &[u8]) -> Option<UrlParts<'_>> {
    split_url(if target == b"*" { b"/" } else { target })
}
