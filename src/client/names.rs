//! Finds which of a list of names, such as a robots.txt's groups, stands in a header.

use std::ops::Range;

use super::class::Class;
use super::identity::{Identity, Serial, cached_name};
use super::registry::Registry;
use super::user_agent::{UserAgent, contains_ignore_case};

/// Words that crawlers copy from browsers: as a name, one would bind nearly everybody.
const BOILERPLATE: [&str; 16] = [
    "mozilla",
    "compatible",
    "applewebkit",
    "khtml",
    "gecko",
    "like",
    "chrome",
    "safari",
    "firefox",
    "mobile",
    "version",
    "linux",
    "android",
    "windows",
    "macintosh",
    "iphone",
];

const OPENING_BITS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unenforceable {
    /// A browser's header, or a word from one.
    Boilerplate,
    /// It says how content may be used, and no client sends it.
    UsageOnly,
}

/// Why a group of this name must never refuse a request, if so.
pub fn unenforceable(name: &str, registry: &Registry) -> Option<Unenforceable> {
    let first_word = name.split([' ', '/', '(']).next().unwrap_or_default();
    if first_word.eq_ignore_ascii_case("mozilla") || BOILERPLATE.iter().any(|word| word.eq_ignore_ascii_case(name)) {
        return Some(Unenforceable::Boilerplate);
    }
    registry.is_usage_only(name).then_some(Unenforceable::UsageOnly)
}

#[derive(Debug, Default)]
pub struct NameIndex {
    /// In order, so that names which start alike are neighbours and the shortest of them is first.
    names: Vec<Name>,
    /// All names in lower case, one after another. A robots.txt can have a million.
    letters: Vec<u8>,
    /// Has the [`opening_bit`] of each name set.
    openings: Vec<u64>,
    serial: Serial,
}

#[derive(Debug)]
struct Name {
    /// Where it starts in `letters`.
    start: u32,
    length: u16,
    /// In the caller's list.
    place: u32,
    binds_people: bool,
}

impl NameIndex {
    pub fn new(names: impl Iterator<Item = impl AsRef<str>> + Clone, registry: &Registry) -> Self {
        let (count, bytes) =
            names.clone().fold((0, 0), |(count, bytes), name| (count + 1, bytes + name.as_ref().len()));
        let (mut usable, mut letters) = (Vec::with_capacity(count), Vec::with_capacity(bytes));
        for (name, place) in names.zip(0..) {
            let name = name.as_ref();
            if let Ok(length @ 1..) = u16::try_from(name.len())
                && unenforceable(name, registry).is_none()
            {
                let start = letters.len() as u32;
                usable.push(Name { start, length, place, binds_people: !people_may_send(name, registry) });
                letters.extend_from_slice(name.as_bytes());
            }
        }
        if usable.is_empty() {
            return Self::default();
        }
        letters.make_ascii_lowercase();
        usable.sort_unstable_by_key(|name| (name.lowercase(&letters), name.place));
        let mut openings = vec![0; OPENING_BITS / 64];
        for bit in usable.iter().map(|name| opening_bit(name.lowercase(&letters))) {
            openings[bit / 64] |= 1 << (bit % 64);
        }
        Self { names: usable, letters, openings, serial: Serial::default() }
    }

    pub fn memory_bytes(&self) -> usize {
        size_of_val(&*self.names) + self.letters.len() + size_of_val(&*self.openings)
    }

    /// The place of the earliest name in the header; of two that start together, the longer.
    pub fn find(&self, identity: &Identity) -> Option<usize> {
        if self.names.is_empty() {
            return None;
        }
        cached_name(self.serial, identity, || self.search(identity))
    }

    fn search(&self, identity: &Identity) -> Option<usize> {
        let header = UserAgent::new(identity.header);
        // A name starts where a word does, and most words are ruled out without a search.
        let opens_a_name = |start: &usize| {
            let bit = opening_bit(&header.0[*start..]);
            self.openings[bit / 64] >> (bit % 64) & 1 == 1
        };
        header.word_starts().filter(opens_a_name).find_map(|start| {
            let (mut alike, mut longest) = (self.names.as_slice(), None);
            for (at, byte) in header.0[start..].iter().map(u8::to_ascii_lowercase).enumerate() {
                alike = &alike[alike.partition_point(|name| name.lowercase(&self.letters).get(at) < Some(&byte))..];
                alike = &alike[..alike.partition_point(|name| name.lowercase(&self.letters).get(at) == Some(&byte))];
                let Some(name) = alike.first() else { break };
                let found = start..start + at + 1;
                if usize::from(name.length) == found.len() && header.is_name(&found) && name.binds(identity, &found) {
                    longest = Some(name.place as usize);
                }
            }
            longest
        })
    }
}

impl Name {
    fn lowercase<'a>(&self, letters: &'a [u8]) -> &'a [u8] {
        &letters[self.start as usize..][..self.length.into()]
    }

    /// Blocklists are copied from site to site unread, so they must not shut out a person by chance.
    fn binds(&self, identity: &Identity, found: &Range<usize>) -> bool {
        let is_browser = identity.class == Class::Browser;
        let may_be_a_person = is_browser || identity.has_browser_header && !identity.class.is_robot();
        if !may_be_a_person {
            return true;
        }
        let header = UserAgent::new(identity.header);
        if !self.binds_people || header.describes_device(found) {
            return false;
        }
        if !is_browser || found.start == 0 {
            return true;
        }
        !is_added_by_a_maker(identity, found) && !is_explorer_add_on(header, found)
    }
}

/// Makers of phones, TVs and apps add more names to a browser's header than any list could hold.
fn is_added_by_a_maker(identity: &Identity, found: &Range<usize>) -> bool {
    let header = UserAgent::new(identity.header);
    // A robot that copies such a header gives a URL too, or puts `Name/1.0` in a comment.
    let like_a_robot =
        contains_ignore_case(header.0, "://") || header.comment(found.start).is_some() && header.has_version(found);
    identity.has_device_or_app && !like_a_robot
}

/// Toolbars and providers left their names in Internet Explorer's comment.
fn is_explorer_add_on(header: UserAgent, found: &Range<usize>) -> bool {
    header.comment(found.start).is_some_and(|comment| contains_ignore_case(comment, "msie "))
}

fn people_may_send(name: &str, registry: &Registry) -> bool {
    // Very short names and bare numbers turn up in handsets and build numbers.
    let is_short = name.bytes().filter(u8::is_ascii_alphabetic).count() <= 3;
    let is_locale = matches!(name.as_bytes(), [_, _, b'-' | b'_', _, _]);
    is_short || is_locale || contains_ignore_case(name.as_bytes(), "browser") || registry.is_sent_by_people(name)
}

/// A hash of the letters and digits that `text` starts with, in any case. A name is never followed by a letter or a
/// digit, so it has the same hash in a header as it has alone.
fn opening_bit(text: &[u8]) -> usize {
    let opening = text.iter().take_while(|byte| byte.is_ascii_alphanumeric());
    opening.fold(0, |hash, byte| (hash * 33 + usize::from(byte.to_ascii_lowercase())) % OPENING_BITS)
}
