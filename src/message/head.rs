//! A request's first line and headers, as a transport has parsed them, and the host and target that they name.

use std::borrow::Cow;

use http::{Method, Version};

use super::headers::Headers;
use super::headers::names::{FORWARDED_PROTO, HOST};
use super::words::ByteSet;

/// The longest host name that DNS allows, with its final dot.
const MAX_HOST_BYTES: usize = 254;

static IN_A_HOST: ByteSet = ByteSet::letters().with(b"0123456789-._");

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
    let host = str::from_utf8(host_in(authority)?).ok()?;
    Some(if host.bytes().any(|byte| byte.is_ascii_uppercase()) {
        host.to_ascii_lowercase().into()
    } else {
        host.into()
    })
}

/// As [`normal_host`], but in the case in which it was written.
pub(super) fn host_in(authority: &[u8]) -> Option<&[u8]> {
    let length = match authority {
        [b'[', inner @ ..] => {
            let digits = inner.iter().take_while(|byte| byte.is_ascii_hexdigit() || b":.".contains(byte)).count();
            (inner.get(digits) == Some(&b']')).then_some(digits + 2)?
        }
        _ => authority.iter().take_while(|byte| IN_A_HOST.contains(**byte)).count(),
    };
    let (host, port) = authority.split_at(length);
    let has_valid_port = port.is_empty() || port[0] == b':' && port[1..].iter().all(u8::is_ascii_digit);
    (has_valid_port && length <= MAX_HOST_BYTES).then(|| host.strip_suffix(b".").unwrap_or(host))
}

/// What follows the last dot of a path's last segment.
pub fn extension_of(path: &[u8]) -> Option<&[u8]> {
    let dot = path.iter().rposition(|byte| matches!(byte, b'.' | b'/')).filter(|at| path[*at] == b'.')?;
    Some(&path[dot + 1..])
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
