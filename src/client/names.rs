//! Finds which of a list of names, such as a robots.txt's groups, stands in a header.

use std::cmp::Reverse;

use aho_corasick::{AhoCorasick, AhoCorasickKind};

use super::header::Header;
use super::{Class, Identity, Registry};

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
    /// Absent where there are no names, so that such a site pays nothing.
    automaton: Option<AhoCorasick>,
    /// For each pattern, its place in the caller's list and whether it may bind a browser.
    names: Vec<(usize, bool)>,
}

impl NameIndex {
    pub fn new<'a>(names: impl Iterator<Item = &'a str>, registry: &Registry) -> Self {
        let usable: Vec<_> = names.enumerate().filter(|(_, name)| unenforceable(name, registry).is_none()).collect();
        if usable.is_empty() {
            return Self::default();
        }
        // Very short names and bare numbers turn up in locales, handsets and build numbers.
        let distinctive = |name: &str| name.bytes().filter(u8::is_ascii_alphabetic).count() > 3;
        let names = usable.iter().map(|(at, name)| (*at, distinctive(name) && !registry.is_sent_by_people(name)));
        let automaton = AhoCorasick::builder()
            .ascii_case_insensitive(true)
            .kind(Some(AhoCorasickKind::ContiguousNFA))
            .build(usable.iter().map(|(_, name)| name))
            .expect("the limit on a file's size keeps the automaton far below its own");
        Self { automaton: Some(automaton), names: names.collect() }
    }

    /// The place of the earliest name in the header; of two that start together, the longer.
    pub fn find(&self, identity: &Identity) -> Option<usize> {
        let header = Header::new(identity.header);
        let person = identity.class == Class::Browser || identity.has_browser_header && !identity.class.is_robot();
        let whole = self.automaton.as_ref()?.find_overlapping_iter(header.0).filter(|found| {
            let binds_people = self.names[found.pattern()].1;
            header.is_name(&found.range()) && (!person || binds_people && !header.in_platform_comment(found.start()))
        });
        whole.min_by_key(|found| (found.start(), Reverse(found.end()))).map(|found| self.names[found.pattern()].0)
    }
}
