//! One Allow or Disallow line: its pattern, and its rank when it matches.

use std::borrow::Cow;
use std::num::NonZeroU64;

use super::path::{Case, decode_delimiters, normalise};

/// The rest of a longer pattern is not kept. No path is long enough to match even this much.
const MAX_PATTERN_BYTES: usize = 1 << 20;

/// A `*` that stands for itself. Text in normal form has this escape nowhere else.
const ESCAPED_STAR: &[u8] = b"%2A";

/// A line of the file, counted from 1.
pub type Line = u32;

#[derive(Clone, Debug)]
pub struct Rule {
    pub pattern: Pattern,
    pub allow: bool,
    pub line: Line,
}

/// A rule that matched. The greater hit wins: the longer rule, then Allow, then the earlier line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Hit(NonZeroU64);

impl Hit {
    pub(super) fn of(rule: &Rule) -> Self {
        let rank = u64::from(rule.pattern.length) << 33 | u64::from(rule.allow) << 32 | u64::from(!rule.line);
        Self(NonZeroU64::new(rank).unwrap_or(NonZeroU64::MIN))
    }

    pub fn allows(self) -> bool {
        self.0.get() >> 32 & 1 == 1
    }

    pub fn line(self) -> Line {
        !(self.0.get() as u32)
    }
}

/// The value of the line.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pattern {
    /// In normal form, with a `*` for each run of them but one at the end.
    pub(super) text: Vec<u8>,
    /// Ends in `$`.
    pub(super) anchored: bool,
    pub(super) has_escaped_star: bool,
    /// Its length in octets, by which RFC 9309 ranks it.
    pub(super) length: u32,
}

/// What is needed to match a path.
#[derive(Clone, Copy)]
pub struct PatternRef<'a> {
    pub text: &'a [u8],
    pub anchored: bool,
    pub has_escaped_star: bool,
}

impl<'a> PatternRef<'a> {
    /// What the path must start with, and then the piece of text after each `*`.
    pub fn parts(self) -> impl DoubleEndedIterator<Item = Cow<'a, [u8]>> {
        let parts = self.text.split(|byte| *byte == b'*');
        parts.map(
            move |part| if self.has_escaped_star { decode_delimiters(part, b"*").to_vec().into() } else { part.into() },
        )
    }

    /// Takes each piece at its first occurrence, which is always right, so nothing is retried.
    pub fn matches(self, path: &[u8]) -> bool {
        let mut parts = self.parts();
        let Some(mut rest) = parts.next().and_then(|prefix| path.strip_prefix(&*prefix)) else { return false };
        if self.anchored {
            let Some(last) = parts.next_back() else { return rest.is_empty() };
            let Some(before) = rest.strip_suffix(&*last) else { return false };
            rest = before;
        }
        parts.all(|piece| find(rest, &piece).map(|at| rest = &rest[at + piece.len()..]).is_some())
    }
}

impl Pattern {
    pub fn parse(value: &[u8], case: Case) -> Self {
        let body = value.strip_suffix(b"$");
        let (mut text, mut has_escaped_star) = (Vec::with_capacity(value.len().min(MAX_PATTERN_BYTES)), false);
        if !matches!(value.first(), Some(b'/' | b'*')) {
            text.push(b'/');
        }
        let mut length = text.len() as u32 + u32::from(body.is_some());
        for (stars_before, part) in body.unwrap_or(value).split(|byte| *byte == b'*').enumerate() {
            if text.len() >= MAX_PATTERN_BYTES {
                break;
            }
            if stars_before > 0 {
                length += 1;
                text.extend((text.last() != Some(&b'*')).then_some(b'*'));
            }
            normalise(&part[..part.len().min(MAX_PATTERN_BYTES)], case, |byte| {
                length += if byte.is_ascii_graphic() { 1 } else { 3 };
                has_escaped_star |= byte == b'*';
                if byte == b'*' { text.extend(ESCAPED_STAR) } else { text.push(byte) }
            });
        }
        let ends_in_star = text.pop_if(|last| *last == b'*').is_some();
        Self { text, anchored: body.is_some() && !ends_in_star, has_escaped_star, length }
    }

    pub(super) fn as_ref(&self) -> PatternRef<'_> {
        PatternRef { text: &self.text, anchored: self.anchored, has_escaped_star: self.has_escaped_star }
    }

    pub fn matches(&self, path: &[u8]) -> bool {
        self.as_ref().matches(path)
    }

    /// The shortest path that this matches.
    pub fn example(&self) -> Vec<u8> {
        let mut example = Vec::with_capacity(self.text.len());
        self.as_ref().parts().for_each(|part| example.extend_from_slice(&part));
        if !example.starts_with(b"/") {
            example.insert(0, b'/');
        }
        example
    }

    /// A path that it matches, and that no longer rule is likely to.
    pub(super) fn typical_path(&self) -> Vec<u8> {
        let mut path = self.example();
        path.extend((!self.anchored).then_some(1));
        path
    }

    /// False only where no path matches both. `%` and `?` may start text that has other spellings.
    pub(super) fn may_overlap(&self, other: &Self) -> bool {
        let mut pairs =
            self.text.iter().zip(&other.text).take_while(|(a, b)| !b"*%?".contains(a) && !b"*%?".contains(b));
        pairs.all(|(a, b)| a == b)
    }

    /// Whether it is a plain start of a path, which has one spelling.
    pub(super) fn is_plain(&self) -> bool {
        let has_only_its_text = self.length as usize == self.text.len() + usize::from(self.anchored);
        has_only_its_text && memchr::memchr3(b'*', b'%', b'?', &self.text).is_none()
    }

    /// The part before the first `?`, which must match a whole path, and the part from there on.
    pub(super) fn split_at_query(mut self) -> Option<(Self, Self)> {
        let query = Self { text: self.text.split_off(memchr::memchr(b'?', &self.text)?), ..self };
        let ends_in_star = self.text.pop_if(|last| *last == b'*').is_some();
        Some((Self { anchored: !ends_in_star, ..self }, query))
    }

    /// For `/dir/index.html`, the pattern `/dir/$`.
    pub(super) fn folder_of_index_page(&self) -> Option<Self> {
        let (folder, name) = self.text.split_at(memchr::memrchr(b'/', &self.text)? + 1);
        if !name.starts_with(b"index.htm") || name.contains(&b'*') {
            return None;
        }
        let length = self.length - decode_delimiters(name, b"*").len() as u32 + u32::from(!self.anchored);
        Some(Self { text: folder.to_vec(), anchored: true, length, ..*self })
    }

    pub(super) fn with_other_spellings(self) -> impl Iterator<Item = Self> {
        self.other_spellings().into_iter().chain([self])
    }

    /// Spellings that mean the same where a delimiter delimits nothing: `&` and `=` in the path,
    /// and `/` in the query (RFC 9309 figure 4). After a `*` it is not known which part is which.
    pub(super) fn other_spellings(&self) -> Vec<Self> {
        let mut spellings = Vec::new();
        if memchr::memchr2(b'%', b'?', &self.text).is_none() {
            return spellings;
        }
        let decode = |query: &[u8]| decode_delimiters(query, b"/").to_vec();
        let encode = |query: &[u8]| query.split(|byte| *byte == b'/').collect::<Vec<_>>().join(&b"%2F"[..]);
        for spelling in [self.respelt(decode), self.respelt(encode)] {
            if spelling != *self && !spellings.contains(&spelling) {
                spellings.push(spelling);
            }
        }
        spellings
    }

    fn respelt(&self, respell_query: impl Fn(&[u8]) -> Vec<u8>) -> Self {
        let (path, query) = self.text.split_at(memchr::memchr(b'?', &self.text).unwrap_or(self.text.len()));
        let (prefix, pieces) = path.split_at(memchr::memchr(b'*', path).unwrap_or(path.len()));
        Self { text: [&decode_delimiters(prefix, b"&="), pieces, &respell_query(query)].concat(), ..*self }
    }
}

/// On a short path, setting up a linear-time search costs more than it saves.
fn find(haystack: &[u8], needle: &[u8]) -> Option<usize> {
    if haystack.len() > 256 && needle.len() > 1 {
        return memchr::memmem::find(haystack, needle);
    }
    memchr::memchr_iter(needle[0], haystack).find(|at| haystack[*at..].starts_with(needle))
}
