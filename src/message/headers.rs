//! A message's header lines, borrowed from wherever a transport has them, and the changes to make to them.

use std::borrow::Cow;

use http::HeaderMap;
pub use httparse::Header as HeaderLine;
use smallvec::SmallVec;

use super::words::{WORD_SLOTS, is_one_of, is_same_word, word_slot};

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

/// A message's lines, in their order and spelling.
#[derive(Debug)]
pub struct HeaderList<'a> {
    lines: Vec<HeaderLine<'a>>,
    /// By the [`word_slot`] of a name, how many lines can be skipped in a search for it. That mostly leaves
    /// none, or the right one first.
    skipped: [u8; WORD_SLOTS],
}

/// Looks up lines by their names, which may be in any case.
#[derive(Clone, Copy, Debug)]
pub struct Headers<'a>(&'a HeaderList<'a>);

impl<'a> HeaderList<'a> {
    pub fn new(lines: Vec<HeaderLine<'a>>) -> Self {
        let mut skipped = [u8::MAX; WORD_SLOTS];
        for (line, place) in lines.iter().zip(0..u8::MAX).rev() {
            skipped[word_slot(line.name.as_bytes())] = place;
        }
        Self { lines, skipped }
    }

    pub fn headers(&self) -> Headers<'_> {
        Headers(self)
    }
}

impl<'a> FromIterator<HeaderLine<'a>> for HeaderList<'a> {
    fn from_iter<Lines: IntoIterator<Item = HeaderLine<'a>>>(lines: Lines) -> Self {
        Self::new(lines.into_iter().collect())
    }
}

impl<'a> Headers<'a> {
    pub fn lines(self) -> &'a [HeaderLine<'a>] {
        &self.0.lines
    }

    /// The first line of a header.
    #[inline(always)]
    pub fn get(self, name: &str) -> Option<&'a [u8]> {
        self.find(name.as_bytes()).map(|line| line.value)
    }

    #[inline(always)]
    pub fn get_all<'n>(self, name: &'n str) -> impl DoubleEndedIterator<Item = &'a [u8]> + use<'a, 'n> {
        let lines = self.lines_to_search(name.as_bytes());
        lines.iter().filter(move |line| is_same_word(line.name, name)).map(|line| line.value)
    }

    #[inline(always)]
    pub fn contains(self, name: &str) -> bool {
        self.get(name).is_some()
    }

    /// One for each line, so a name may come more than once.
    pub fn names(self) -> impl Iterator<Item = &'a str> {
        self.lines().iter().map(|line| line.name)
    }

    /// Inlined, so that most of the work on a constant name is done by the compiler.
    #[inline(always)]
    pub(super) fn find(self, name: &[u8]) -> Option<&'a HeaderLine<'a>> {
        let (likely, others) = self.lines_to_search(name).split_first()?;
        if is_same_word(likely.name, name) { Some(likely) } else { find_among(others, name) }
    }

    #[inline(always)]
    fn lines_to_search(self, name: &[u8]) -> &'a [HeaderLine<'a>] {
        self.0.lines.get(self.0.skipped[word_slot(name)].into()..).unwrap_or_default()
    }
}

impl Default for Headers<'_> {
    fn default() -> Self {
        static NO_LINES: HeaderList = HeaderList { lines: Vec::new(), skipped: [0; WORD_SLOTS] };
        Self(&NO_LINES)
    }
}

#[cold]
fn find_among<'a>(lines: &'a [HeaderLine<'a>], name: &[u8]) -> Option<&'a HeaderLine<'a>> {
    lines.iter().find(|line| is_same_word(line.name, name))
}

#[inline]
fn name_bit(name: &str) -> u64 {
    1 << word_slot(name.as_bytes())
}

/// For a transport that keeps its headers in a map.
pub fn lines_of(map: &HeaderMap) -> HeaderList<'_> {
    map.iter().map(|(name, value)| HeaderLine { name: name.as_str(), value: value.as_bytes() }).collect()
}

/// A transport removes first and adds second, and adds nothing of its own.
#[derive(Debug, Default)]
pub struct HeaderEdits<'a> {
    removed: SmallVec<[&'a str; 2]>,
    /// Each replaces all lines of its name. The name is spelt as it is to be sent.
    replaced: Vec<(Cow<'static, str>, Cow<'a, [u8]>)>,
    /// The [`name_bit`] of each name that either list has had.
    name_bits: u64,
}

impl<'a> HeaderEdits<'a> {
    pub fn with_room_for(added_lines: usize) -> Self {
        Self { replaced: Vec::with_capacity(added_lines), ..Self::default() }
    }

    pub fn remove(&mut self, name: &'a str) {
        self.name_bits |= name_bit(name);
        self.removed.push(name);
    }

    /// It also replaces what an earlier call has set. The value must be made of header values and of our own text, since it is sent as it is.
    pub fn set(&mut self, name: impl Into<Cow<'static, str>>, value: impl Into<Cow<'a, [u8]>>) {
        let name = name.into();
        if self.name_bits & name_bit(&name) != 0 {
            self.undo(&name);
        }
        self.add(name, value.into());
    }

    /// Adds a line after those of that name which `headers` has. Call it once for a name.
    pub fn append(&mut self, name: &'static str, headers: Headers, value: impl Into<Cow<'a, [u8]>>) {
        if !self.drops(name) {
            headers.get_all(name).for_each(|own| self.add(name.into(), own.to_vec().into()));
        }
        self.add(name.into(), value.into());
    }

    /// Leaves the message's own lines of this name as they were.
    pub fn undo(&mut self, name: &str) {
        self.removed.retain(|removed| !is_same_word(removed, name));
        self.replaced.retain(|(replaced, _)| !is_same_word(&**replaced, name));
    }

    /// Whether the message's own lines of this name are left out.
    #[inline]
    pub fn drops(&self, name: &str) -> bool {
        self.name_bits & name_bit(name) != 0 && (is_one_of(&self.removed, name.as_bytes()) || self.adds(name))
    }

    pub fn adds(&self, name: &str) -> bool {
        self.added().any(|(added, _)| is_same_word(added, name))
    }

    pub fn added(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.replaced.iter().map(|(name, value)| (&**name, &**value))
    }

    fn add(&mut self, name: Cow<'static, str>, value: Cow<'a, [u8]>) {
        self.name_bits |= name_bit(&name);
        self.replaced.push((name, value));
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
