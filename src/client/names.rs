//! Finds which of a list of names, such as a robots.txt's groups, stands in a header.

use aho_corasick::Anchored;
use aho_corasick::automaton::Automaton;
use aho_corasick::nfa::contiguous::NFA;

use super::header::Header;
use super::memo::{Serial, remembered_name};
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
    automaton: Option<NFA>,
    /// For each pattern, its place in the caller's list and whether it may bind a browser.
    names: Vec<(usize, bool)>,
    /// A row for each first letter of a name, with a bit for each second.
    openings: Vec<u64>,
    serial: Serial,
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
        let automaton = NFA::builder()
            .ascii_case_insensitive(true)
            .prefilter(false)
            .build(usable.iter().map(|(_, name)| name))
            .expect("the limit on a file's size keeps the automaton far below its own");
        let mut openings = vec![0; 64];
        for name in usable.iter().map(|(_, name)| name.as_bytes()).filter(|name| !name.is_empty()) {
            openings[letter(name[0])] |= name.get(1).map_or(u64::MAX, |second| 1 << letter(*second));
        }
        Self { automaton: Some(automaton), names: names.collect(), openings, serial: Serial::default() }
    }

    /// The place of the earliest name in the header; of two that start together, the longer.
    pub fn find(&self, identity: &Identity) -> Option<usize> {
        let automaton = self.automaton.as_ref()?;
        remembered_name(self.serial, identity, || self.search(automaton, identity))
    }

    fn search(&self, automaton: &NFA, identity: &Identity) -> Option<usize> {
        let header = Header::new(identity.header);
        let person = identity.class == Class::Browser || identity.has_browser_header && !identity.class.is_robot();
        let first = automaton.start_state(Anchored::Yes).ok()?;
        // A name starts where a word does, and most words are ruled out by two letters.
        let opens_a_name = |start: &usize| {
            let second = header.0.get(start + 1).copied().unwrap_or(0);
            self.openings[letter(header.0[*start])] >> letter(second) & 1 == 1
        };
        header.word_starts().filter(opens_a_name).find_map(|start| {
            let (mut state, mut longest) = (first, None);
            for (byte, end) in header.0[start..].iter().zip(start + 1..) {
                state = automaton.next_state(Anchored::Yes, state, *byte);
                if automaton.is_dead(state) {
                    break;
                }
                let Some(pattern) = automaton.is_match(state).then(|| automaton.match_pattern(state, 0)) else {
                    continue;
                };
                let (place, binds_people) = self.names[pattern];
                let whole = automaton.pattern_len(pattern) == end - start && header.is_name(&(start..end));
                if whole && (!person || binds_people && !header.in_platform_comment(start)) {
                    longest = Some(place);
                }
            }
            longest
        })
    }
}

/// One of 64 places, the same for both cases of a letter.
fn letter(byte: u8) -> usize {
    usize::from(byte & 31 | byte >> 1 & 32)
}
