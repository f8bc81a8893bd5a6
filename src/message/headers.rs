//! A message's header lines, borrowed from wherever a transport has them, and the changes to make to them.

use std::borrow::Cow;

use http::HeaderMap;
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
        if self.name_bits & name_bit(name) == 0 { None } else { first_value(self.lines, name) }
    }

    #[inline]
    pub fn get_all<'n>(self, name: &'n str) -> impl DoubleEndedIterator<Item = &'a [u8]> + use<'a, 'n> {
        let lines = if self.name_bits & name_bit(name) == 0 { &[] } else { self.lines };
        lines.iter().filter(move |line| is_same_word(line.name, name)).map(|line| line.value)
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

/// Names that each line of a message is compared with.
pub(super) struct NameSet {
    names: &'static [&'static str],
    name_bits: u64,
}

impl NameSet {
    pub const fn new(names: &'static [&'static str]) -> Self {
        let (mut name_bits, mut rest) = (0, names);
        while let [name, others @ ..] = rest {
            (name_bits, rest) = (name_bits | name_bit(name), others);
        }
        Self { names, name_bits }
    }

    #[inline]
    pub fn contains(&self, name: &str) -> bool {
        self.name_bits & name_bit(name) != 0 && is_one_of(self.names, name)
    }
}

/// Lines that outlive the parser's room for them.
pub(super) struct KeptHeaders<'a> {
    lines: Vec<HeaderLine<'a>>,
    name_bits: u64,
}

impl<'a> KeptHeaders<'a> {
    pub fn new(lines: Vec<HeaderLine<'a>>) -> Self {
        Self { name_bits: Headers::new(&lines).name_bits, lines }
    }

    pub fn get(&self) -> Headers<'_> {
        Headers { lines: &self.lines, name_bits: self.name_bits }
    }
}

/// One copy for all callers keeps a request's code small enough for the processor's cache.
#[inline(never)]
fn first_value<'a>(lines: &[HeaderLine<'a>], name: &str) -> Option<&'a [u8]> {
    lines.iter().find(|line| is_same_word(line.name, name)).map(|line| line.value)
}

/// The same for a name in any case.
#[inline]
const fn name_bit(name: &str) -> u64 {
    let last_letter = if let [.., letter] = name.as_bytes() { (*letter & 0x1f) as usize } else { 0 };
    1 << ((5 * name.len() + last_letter) % 64)
}

/// For a transport that keeps its headers in a map.
pub fn lines_of(map: &HeaderMap) -> Vec<HeaderLine<'_>> {
    let mut lines = Vec::with_capacity(map.len());
    lines.extend(map.iter().map(|(name, value)| HeaderLine { name: name.as_str(), value: value.as_bytes() }));
    lines
}

/// As `eq_ignore_ascii_case`, which goes byte by byte through a short word, and took a fiftieth of a request's time.
#[inline(always)]
pub(super) fn is_same_word(one: impl AsRef<[u8]>, other: impl AsRef<[u8]>) -> bool {
    let (one, other) = (one.as_ref(), other.as_ref());
    one.len() == other.len() && have_same_letters(one, other)
}

/// Both have the same length. Their first and last eight bytes, or four, are compared as numbers.
fn have_same_letters(one: &[u8], other: &[u8]) -> bool {
    let ends = |word: &[u8]| match word.len() {
        4..8 => Some([word.first_chunk()?, word.last_chunk()?].map(|end| u32::from_ne_bytes(*end).into())),
        8..=16 => Some([word.first_chunk()?, word.last_chunk()?].map(|end| u64::from_ne_bytes(*end))),
        _ => None,
    };
    match (ends(one), ends(other)) {
        (Some(one), Some(other)) => (0..2).all(|end| lower_case(one[end]) == lower_case(other[end])),
        _ => one.eq_ignore_ascii_case(other),
    }
}

/// Of eight bytes at once. Each sum carries into a byte's top bit if that byte has reached the letter.
fn lower_case(bytes: u64) -> u64 {
    let each = |byte| u64::from_ne_bytes([byte; 8]);
    let reaches = |letter: u8| (bytes & each(0x7f)) + each(0x80 - letter);
    let capitals = reaches(b'A') & !reaches(b'Z' + 1) & !bytes & each(0x80);
    bytes | capitals >> 2
}

#[inline]
pub(super) fn is_one_of(names: &[&str], name: &str) -> bool {
    names.iter().any(|known| is_same_word(known, name))
}

#[inline]
pub fn has_prefix(text: impl AsRef<[u8]>, prefix: &str) -> bool {
    text.as_ref().get(..prefix.len()).is_some_and(|start| is_same_word(start, prefix))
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
        self.name_bits & name_bit(name) != 0 && (is_one_of(&self.removed, name) || self.adds(name))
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
