//! The kind of page that a request asks for, as a pattern of robots.txt: `/ada/notes/blame/main/x.c` is `/*/*/blame/`.
//!
//! A pattern keeps only words that many URLs share, and no value of a query. So it is never one person's URL.

use std::hash::BuildHasher;
use std::sync::LazyLock;

use arrayvec::ArrayVec;
use foldhash::fast::FixedState;
use foldhash::{HashMap, HashSet};

use crate::message::ByteSet;
use crate::robots::split_query;

/// Words that name a kind of page on many sites. Any other word has to be learnt first.
const COMMON_WORDS: &str = "about account activity admin annotate api archive archives articles assets atom attachments \
    author avatars blame blob blog branches calendar cart categories category changeset checkout comments commit \
    commits compare diff docs download downloads events explore favicon.ico feed files find forum graph graphql history \
    images info issues log login media merge_requests news page patch plain posts product products pulls raw releases \
    repos revisions robots.txt rss search shop sitemap.xml snapshot src static tag tags topic tree uploads user users \
    wiki wp-admin wp-content wp-includes wp-json";

const PROGRAM_EXTENSIONS: [&[u8]; 6] = [b".php", b".cgi", b".pl", b".asp", b".aspx", b".jsp"];

static IN_A_WORD: ByteSet = ByteSet::letters().with(b"-_.");

const DEEPEST_WORD: usize = 4;
const LONGEST_WORD: usize = 24;

/// A word is learnt once its surroundings have changed so often.
const SHARED: u8 = 2;
const MOST_CHANGES: u8 = 32;

/// It holds three words at most, and what stands between them.
pub(super) type Pattern = ArrayVec<u8, { 3 * LONGEST_WORD + 24 }>;

/// What one site's URLs have shown.
#[derive(Default)]
pub(super) struct PathPatterns {
    /// By slot, of which there are 256. Only slots in use take memory, since most sites of a large host have few visitors.
    words: HashMap<u8, Word>,
}

#[derive(Clone, Copy, Default)]
struct Word {
    hash: u16,
    /// A hash of what stood beside it when it last came.
    surroundings: u16,
    changes: u8,
}

#[derive(Clone, Copy, Default)]
struct Segment<'a> {
    /// In the path, after its slash.
    start: usize,
    text: &'a [u8],
}

impl PathPatterns {
    /// `network` is a hash of the client's. The pattern is printable, and a client cannot put a wildcard into it.
    pub fn pattern_of(&mut self, target: &[u8], network: u64) -> Pattern {
        let (path, query) = split_query(target);
        let (segments, count) = first_segments(path);
        let segments = &segments[..count];
        let mut pattern = Pattern::new();
        match self.telling_word(segments, path, network) {
            Some((depth, word)) => {
                for (place, Segment { text, .. }) in segments[..depth].iter().enumerate() {
                    pattern.push(b'/');
                    append(&mut pattern, if place == 0 && known_word(text) == Some(text) { text } else { b"*" });
                }
                let (start, end) = (segments[depth].start, segments[depth].start + word.len());
                let rest = &path[end..];
                append(&mut pattern, &path[start - 1..end + usize::from(rest.starts_with(b"/"))]);
                with_query(pattern, if matches!(rest, b"" | b"/") { query } else { b"" })
            }
            None if path == b"/" => with_query(Pattern::from_iter(*b"/"), query),
            None => {
                let extension = extension_of(path);
                append(&mut pattern, b"/*");
                append(&mut pattern, extension);
                with_query(pattern, if extension.is_empty() { query } else { b"" })
            }
        }
    }

    /// With its place among the segments. A deeper word says more than the first.
    fn telling_word<'a>(&mut self, segments: &[Segment<'a>], path: &[u8], network: u64) -> Option<(usize, &'a [u8])> {
        let deeper = || segments.iter().enumerate().skip(1);
        if let Some(known) = deeper().find_map(|(depth, segment)| Some((depth, known_word(segment.text)?))) {
            return Some(known);
        }
        // The second segment is mostly the name of a user, a repository or an article.
        for (depth, Segment { start, text }) in deeper().skip(1) {
            if self.is_shared((depth, text), hash(&path[..*start])) {
                return Some((depth, text));
            }
        }
        let first = segments.first()?.text;
        let learnt = || self.is_shared((0, first), hash((path, network))).then_some(first);
        Some((0, known_word(first).or_else(learnt)?))
    }

    /// Notes the word. Words that compete for a slot wear each other down, so the most frequent keeps it.
    fn is_shared(&mut self, (depth, text): (usize, &[u8]), surroundings: u64) -> bool {
        if !is_word(text) {
            return false;
        }
        let (full_hash, surroundings) = (hash((depth, text)), surroundings as u16);
        let (word, hash) = (self.words.entry(full_hash as u8).or_default(), (full_hash >> 48) as u16);
        if word.hash == hash {
            let has_changed = std::mem::replace(&mut word.surroundings, surroundings) != surroundings;
            word.changes = (word.changes + u8::from(has_changed)).min(MOST_CHANGES);
            return word.changes >= SHARED;
        }
        match word.changes {
            0 => *word = Word { hash, surroundings, changes: 0 },
            _ => word.changes -= 1,
        }
        false
    }
}

/// Those that may hold the telling word, and their number.
fn first_segments(path: &[u8]) -> ([Segment<'_>; DEEPEST_WORD], usize) {
    let (mut segments, mut count) = ([Segment::default(); DEEPEST_WORD], 0);
    let end_of = |start: usize| path[start..].iter().position(|byte| *byte == b'/').map_or(path.len(), |at| start + at);
    let mut end = end_of(0);
    while count < DEEPEST_WORD && end < path.len() {
        let start = end + 1;
        end = end_of(start);
        segments[count] = Segment { start, text: &path[start..end] };
        count += 1;
    }
    (segments, count)
}

fn append(pattern: &mut Pattern, text: &[u8]) {
    pattern.try_extend_from_slice(text).expect("a pattern has room for its longest form");
}

fn hash(value: impl std::hash::Hash) -> u64 {
    FixedState::default().hash_one(value)
}

/// A common word, a program such as `index.php`, or the namespace of `Special:Search`.
fn known_word(segment: &[u8]) -> Option<&[u8]> {
    static COMMON: LazyLock<HashSet<&[u8]>> = LazyLock::new(|| COMMON_WORDS.split(' ').map(str::as_bytes).collect());
    let letters = segment.iter().take(LONGEST_WORD).take_while(|byte| IN_A_WORD.contains(**byte)).count();
    match segment.get(letters) {
        Some(b':') if letters > 0 => Some(&segment[..=letters]),
        Some(_) => None,
        None => {
            let is_a_program = || PROGRAM_EXTENSIONS.iter().any(|extension| segment.ends_with(extension));
            (COMMON.contains(segment) || is_a_program()).then_some(segment)
        }
    }
}

/// Numbers, hashes and tokens have digits.
fn is_word(text: &[u8]) -> bool {
    (2..=LONGEST_WORD).contains(&text.len()) && text[0] != b'.' && IN_A_WORD.contains_all(text)
}

/// With its dot, or empty.
fn extension_of(path: &[u8]) -> &[u8] {
    let length = path.iter().rev().take(6).take_while(|byte| byte.is_ascii_alphanumeric()).count();
    match &path[path.len().saturating_sub(length + 1)..] {
        extension @ [b'.', b'a'..=b'z', ..] if length <= 4 || extension == b".woff2" => extension,
        _ => b"",
    }
}

/// Adds the name of the last parameter, since a link adds its own to those that the page has.
fn with_query(mut pattern: Pattern, query: &[u8]) -> Pattern {
    if query.len() > 1 {
        pattern.push(b'?');
        let last = query[1..].rsplit(|byte| *byte == b'&').next().unwrap_or_default();
        let letters = last.iter().take(LONGEST_WORD).take_while(|byte| IN_A_WORD.contains(**byte)).count();
        if letters > 0 && last.get(letters) == Some(&b'=') {
            pattern.push(b'*');
            append(&mut pattern, &last[..=letters]);
        }
    }
    pattern
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::robots::{Case, Robots};

    fn pattern(patterns: &mut PathPatterns, target: &str) -> String {
        String::from_utf8(patterns.pattern_of(target.as_bytes(), 0).to_vec()).unwrap()
    }

    #[test]
    fn a_first_request_shows_only_common_words() {
        for (target, expected) in [
            ("/ada/notes/blame/commit/0a1b/x.c?lang=de", "/*/*/blame/"),
            ("/ada/notes/-/commits/main", "/*/*/*/commits/"),
            ("/ada/notes/issues?q=ada&sort=old", "/*/*/issues?*sort="),
            ("/notes/diff/?id=0a1b", "/*/diff/?*id="),
            ("/wiki/Ada", "/wiki/"),
            ("/wiki/User:Ada/notes", "/wiki/User:"),
            ("/w/index.php?title=Ada&action=history", "/*/index.php?*action="),
            ("/users/ada/orders", "/users/"),
            ("/reset/sEcReTtOkEn?ada", "/*?"),
            ("/theme/site.css?v=2", "/*.css"),
            ("/?s=ada", "/?*s="),
            ("/", "/"),
            ("*", "/*"),
            (
                "/the-longest-one-here.php/a/b/The-Longest-Of-Namespace:/?the-longest-of-all-names=1",
                "/the-longest-one-here.php/*/*/The-Longest-Of-Namespace:/?*the-longest-of-all-names=",
            ),
        ] {
            assert_eq!(pattern(&mut PathPatterns::default(), target), expected);
        }
    }

    #[test]
    fn a_word_is_learnt_from_different_urls_and_not_from_one_that_is_repeated() {
        let mut patterns = PathPatterns::default();
        let mut last_of = |targets: [&str; 3]| targets.map(|target| pattern(&mut patterns, target))[2].clone();
        assert_eq!(last_of(["/ada/secret/plans"; 3]), "/*");
        assert_eq!(last_of(["/a/b/verlauf/1", "/c/d/verlauf/2", "/e/f/verlauf/3"]), "/*/*/verlauf/");
        assert_eq!(last_of(["/artikel/1", "/artikel/2", "/artikel/3"]), "/artikel/");
        assert_eq!(last_of(["/1/ada/1", "/2/ada/2", "/3/ada/3"]), "/*");
    }

    #[test]
    fn any_target_gets_a_plain_pattern_that_matches_it() {
        let pieces =
            ["/", "/", "/", "blame", "ab", "a.php", "?", "&", "=", ":", "*", "$", "#", "\x1b", "\n", ".css", "7"];
        let (mut patterns, mut random) = (PathPatterns::default(), fastrand::Rng::with_seed(1));
        for _ in 0..5000 {
            let rest: String = (0..random.usize(..9)).map(|_| random.choice(pieces).unwrap()).collect();
            let (target, pattern) = (format!("/{rest}"), pattern(&mut patterns, &format!("/{rest}")));
            assert!(pattern.bytes().all(|byte| IN_A_WORD.contains(byte) || b"/*?=:7".contains(&byte)), "{pattern:?}");
            let robots = Robots::parse(format!("User-agent: *\nDisallow: {pattern}").as_bytes(), Case::Sensitive);
            assert!(robots.wildcard().unwrap().disallows(target.as_bytes()), "{pattern} {target:?}");
        }
    }
}
