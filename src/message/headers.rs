//! A message's header lines, borrowed from wherever a transport has them, and the changes to make to them.

use std::borrow::Cow;

use http::{HeaderMap, HeaderName};
pub use httparse::Header as HeaderLine;
use smallvec::SmallVec;

/// The header names that the rules look for. As plain text, they are compared without a call.
pub mod names {
    pub const ACCEPT: &str = "accept";
    pub const ACCEPT_ENCODING: &str = "accept-encoding";
    pub const ACCEPT_LANGUAGE: &str = "accept-language";
    pub const CONNECTION: &str = "connection";
    pub const CONTENT_LENGTH: &str = "content-length";
    pub const CONTENT_TYPE: &str = "content-type";
    pub const COOKIE: &str = "cookie";
    pub const EXPECT: &str = "expect";
    pub const FORWARDED_FOR: &str = "x-forwarded-for";
    pub const FORWARDED_HOST: &str = "x-forwarded-host";
    pub const FORWARDED_PROTO: &str = "x-forwarded-proto";
    pub const HOST: &str = "host";
    pub const ORIGIN: &str = "origin";
    pub const REFERER: &str = "referer";
    pub const TRANSFER_ENCODING: &str = "transfer-encoding";
    pub const UPGRADE: &str = "upgrade";
    pub const USER_AGENT: &str = "user-agent";
}

/// Names may be in any case. A message has so few lines that looking through them is quicker than building a map.
#[derive(Clone, Copy, Debug)]
pub struct Headers<'a> {
    lines: &'a [HeaderLine<'a>],
    /// The [`name_bit`] of each line. Most headers that are looked for are absent, and this mostly says so at once.
    name_bits: u64,
}

impl<'a> Headers<'a> {
    pub fn new(lines: &'a [HeaderLine<'a>]) -> Self {
        Self { lines, name_bits: lines.iter().fold(0, |bits, line| bits | name_bit(line.name)) }
    }

    pub fn lines(self) -> &'a [HeaderLine<'a>] {
        self.lines
    }

    /// The first line of a header.
    #[inline]
    pub fn get(self, name: &str) -> Option<&'a [u8]> {
        self.get_all(name).next()
    }

    #[inline]
    pub fn get_all<'n>(self, name: &'n str) -> impl DoubleEndedIterator<Item = &'a [u8]> + use<'a, 'n> {
        let lines = if self.name_bits & name_bit(name) == 0 { &[] } else { self.lines };
        lines.iter().filter(move |line| line.name.eq_ignore_ascii_case(name)).map(|line| line.value)
    }

    #[inline]
    pub fn contains(self, name: &str) -> bool {
        self.get(name).is_some()
    }

    /// One for each line, so a name may come more than once.
    pub fn names(self) -> impl Iterator<Item = &'a str> {
        self.lines.iter().map(|line| line.name)
    }
}

/// The same for a name in any case.
#[inline]
fn name_bit(name: &str) -> u64 {
    let last_letter = name.as_bytes().last().map_or(0, |letter| usize::from(letter & 0x1f));
    1 << ((5 * name.len() + last_letter) % 64)
}

/// For a transport that keeps its headers in a map.
pub fn lines_of(map: &HeaderMap) -> Vec<HeaderLine<'_>> {
    let mut lines = Vec::with_capacity(map.len());
    lines.extend(map.iter().map(|(name, value)| HeaderLine { name: name.as_str(), value: value.as_bytes() }));
    lines
}

pub fn is_one_of(names: &[&str], name: &str) -> bool {
    names.iter().any(|known| known.eq_ignore_ascii_case(name))
}

pub fn has_prefix(name: &str, prefix: &str) -> bool {
    name.as_bytes().get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
}

/// A transport removes first and sets second, and adds nothing of its own.
#[derive(Debug, Default)]
pub struct HeaderEdits<'a> {
    pub removed: SmallVec<[HeaderName; 2]>,
    /// Each replaces all lines of its name. The name is spelt as it is to be sent.
    pub replaced: Vec<(Cow<'static, str>, Cow<'a, [u8]>)>,
}

impl<'a> HeaderEdits<'a> {
    pub fn remove(&mut self, name: &str) {
        self.removed.extend(HeaderName::try_from(name));
    }

    /// It also replaces what an earlier call has set. The value must be made of header values and of our own text, since it is sent as it is.
    pub fn set(&mut self, name: impl Into<Cow<'static, str>>, value: impl Into<Cow<'a, [u8]>>) {
        let name = name.into();
        self.replaced.retain(|(earlier, _)| !earlier.eq_ignore_ascii_case(&name));
        self.replaced.push((name, value.into()));
    }

    /// Adds a line after those of that name which `headers` has. Call it once for a name.
    pub fn append(&mut self, name: &'static str, headers: Headers, value: impl Into<Cow<'a, [u8]>>) {
        if !self.drops(name) {
            self.replaced.extend(headers.get_all(name).map(|own| (name.into(), own.to_vec().into())));
        }
        self.replaced.push((name.into(), value.into()));
    }

    /// Whether the message's own lines of this name are left out.
    pub fn drops(&self, name: &str) -> bool {
        self.removed.iter().any(|removed| name.eq_ignore_ascii_case(removed.as_str()))
            || self.replaced.iter().any(|(replaced, _)| name.eq_ignore_ascii_case(replaced))
    }
}

/// The items of a header that holds a list, over all of its lines.
pub fn list_items<'a>(mut lines: impl Iterator<Item = &'a [u8]>) -> impl Iterator<Item = &'a [u8]> {
    // By hand, since `flat_map` took a hundredth of a whole request's time.
    let mut rest: &[u8] = &[];
    std::iter::from_fn(move || {
        loop {
            if rest.is_empty() {
                rest = lines.next()?;
            }
            let end = rest.iter().position(|byte| *byte == b',').unwrap_or(rest.len());
            let item = rest[..end].trim_ascii();
            rest = rest.get(end + 1..).unwrap_or_default();
            if !item.is_empty() {
                return Some(item);
            }
        }
    })
}

/// Of the items that are `known` in a header such as Accept, the one with the highest weight, and the first of those.
pub fn best_item<'a, T>(lines: impl Iterator<Item = &'a [u8]>, known: impl Fn(&[u8]) -> Option<T>) -> Option<T> {
    let (mut best, mut best_weight) = (None, 0.0);
    for item in list_items(lines) {
        let mut parts = item.split(|byte| *byte == b';').map(<[u8]>::trim_ascii);
        let Some(value) = parts.next().and_then(&known) else { continue };
        let weight = parts.find_map(|part| str::from_utf8(part.strip_prefix(b"q=")?).ok()?.parse().ok());
        let weight: f32 = weight.unwrap_or(1.0);
        if weight > best_weight {
            (best, best_weight) = (Some(value), weight);
        }
    }
    best
}

/// One line made of several.
pub fn joined<'a>(mut lines: impl Iterator<Item = &'a [u8]>, separator: &[u8]) -> Cow<'a, [u8]> {
    let mut joined = Cow::Borrowed(lines.next().unwrap_or_default());
    for line in lines {
        joined.to_mut().extend(separator.iter().chain(line));
    }
    joined
}

/// The names and values of a request's cookies, as bytes: one cookie that is not UTF-8 must not hide the others on its line.
pub fn cookies(headers: Headers<'_>) -> impl Iterator<Item = (&[u8], &[u8])> {
    let pairs = headers.get_all(names::COOKIE).flat_map(|line| line.split(|byte| *byte == b';'));
    pairs.filter_map(|pair| {
        let equals = memchr::memchr(b'=', pair)?;
        Some((pair[..equals].trim_ascii(), pair[equals + 1..].trim_ascii()))
    })
}
