//! The rules that have a `*`.
//!
//! A few are sorted best first and all tried, and the key of each is the [`letters`] that it needs. Of many, each is filed
//! under a word of its text and tried only on paths that hold that word. Its key is then the word's hash.

use std::cmp::Reverse;
use std::hash::BuildHasher;

use foldhash::HashSet;
use foldhash::fast::FixedState;

use super::compiled::{CompiledRule, PatternStore};
use super::rule::{Hit, PatternRef};

/// Up to this many starred rules, trying each is quicker than searching for their words.
const FEW: usize = 12;

/// The words shorten as they near this total, which leaves fewer lengths to try at each place in a path.
const ALL_WORDS_BYTES: usize = 1 << 20;
const MIN_WORD_BYTES: usize = 6;
const MAX_WORD_BYTES: usize = 24;

/// For one request, starred rules may read this many bytes of its path in all. Real paths need far less.
const MAX_COMPARED_BYTES: usize = 8 << 20;

/// What is left of the work that one request may cause.
///
/// When it is used up, a Disallow rule counts as matching and an Allow rule does not, so that a long
/// path is no way round the rules.
pub struct Effort {
    bytes_left: Option<usize>,
}

/// Rules out most places in a path where a word could end. Both tables have a power of two of cells.
#[derive(Debug, Default)]
pub struct WordFilter {
    /// By a word's last three bytes: a bit for each length of such a word.
    lengths: Vec<u32>,
    /// By a word's hash: one bit.
    hashes: Vec<u64>,
}

/// The starred rules of one matcher.
pub struct Starred<'a> {
    pub rules: &'a [CompiledRule],
    pub store: &'a PatternStore,
    pub filter: &'a WordFilter,
}

impl Default for Effort {
    fn default() -> Self {
        Self { bytes_left: Some(MAX_COMPARED_BYTES) }
    }
}

impl Effort {
    pub fn is_used_up(&self) -> bool {
        self.bytes_left.is_none()
    }

    fn matches(&mut self, hit: Hit, pattern: PatternRef, path: &[u8]) -> bool {
        self.bytes_left = self.bytes_left.and_then(|left| left.checked_sub(path.len()));
        if self.is_used_up() { !hit.allows() } else { pattern.matches(path) }
    }
}

pub fn arrange(rules: &mut [CompiledRule], store: &PatternStore, filter: &mut WordFilter) {
    if rules.len() <= FEW {
        rules.iter_mut().for_each(|rule| rule.key = needed_letters(store.pattern(*rule)));
        rules.sort_unstable_by_key(|rule| Reverse(rule.hit));
    } else {
        file_under_rarest_words(rules, store, filter);
        rules.sort_unstable_by_key(|rule| (rule.key, Reverse(rule.hit)));
    }
}

/// Each rule gets the word that it shares with the fewest others, so that a path meets few rules.
fn file_under_rarest_words(rules: &mut [CompiledRule], store: &PatternStore, filter: &mut WordFilter) {
    let word_bytes = (ALL_WORDS_BYTES / rules.len()).clamp(MIN_WORD_BYTES, MAX_WORD_BYTES);
    // Counted by hash. Two words in one cell only look less rare than they are.
    let mut uses = vec![0_u16; (16 * rules.len()).next_power_of_two().min(1 << 21)];
    let cell_count = uses.len();
    let cell = |part: &[u8]| hash(word_of(part, word_bytes)) as usize % cell_count;
    for part in rules.iter().flat_map(|rule| store.pattern(*rule).parts()).filter(|part| !part.is_empty()) {
        let count = &mut uses[cell(&part)];
        *count = count.saturating_add(1);
    }
    for rule in rules {
        // Backwards, since of equally rare words a piece's is in fewer paths than the prefix's.
        let parts = store.pattern(*rule).parts().rev().filter(|part| !part.is_empty());
        // A very short word is in most paths, however few rules have it.
        let rarest = parts.min_by_key(|part| (part.len() < 3, uses[cell(part)], Reverse(part.len().min(word_bytes))));
        rule.key = filter.add(word_of(&rarest.expect("a starred rule has a piece"), word_bytes));
    }
}

/// Rules tend to share their beginnings, so the end of a part tells them apart best.
fn word_of(part: &[u8], word_bytes: usize) -> &[u8] {
    &part[part.len().saturating_sub(word_bytes)..]
}

fn hash(word: &[u8]) -> u32 {
    FixedState::default().hash_one(word) as u32
}

impl Starred<'_> {
    /// The best of `best` and the rules that match.
    pub fn improve(&self, mut best: Option<Hit>, path: &[u8], effort: &mut Effort) -> Option<Hit> {
        let present = letters(path);
        if self.rules.len() <= FEW {
            let better = self.rules.iter().take_while(|rule| Some(rule.hit) > best);
            let mut possible = better.filter(|rule| rule.key & !present == 0);
            let found = possible.find(|rule| effort.matches(rule.hit, self.store.pattern(**rule), path));
            return found.map(|rule| rule.hit).or(best);
        }
        let mut tried = HashSet::default();
        self.filter.find_words(path, |word| {
            let is_settled = effort.is_used_up() && best.is_some_and(|hit| !hit.allows());
            if is_settled || !tried.insert(word) {
                return;
            }
            let filed = &self.rules[self.rules.partition_point(|rule| rule.key < word)..];
            let found = filed.iter().take_while(|rule| rule.key == word && Some(rule.hit) > best).find(|rule| {
                let pattern = self.store.pattern(**rule);
                needed_letters(pattern) & !present == 0 && effort.matches(rule.hit, pattern, path)
            });
            best = found.map(|rule| rule.hit).or(best);
        });
        best
    }
}

impl WordFilter {
    pub fn for_rules(starred_count: usize) -> Self {
        if starred_count <= FEW {
            return Self::default();
        }
        let lengths = vec![0; (8 * starred_count).next_power_of_two().clamp(1 << 9, 1 << 16)];
        Self { lengths, hashes: vec![0; (starred_count / 8).next_power_of_two().max(16)] }
    }

    pub fn memory_bytes(&self) -> usize {
        size_of_val(&*self.lengths) + size_of_val(&*self.hashes)
    }

    /// Gives the word's hash.
    fn add(&mut self, word: &[u8]) -> u32 {
        let ending = word_of(word, 3).iter().fold(0, |ending, byte| ending << 8 | u32::from(*byte));
        let (hash, length_cell) = (hash(word), self.length_cell(ending));
        let (cell, bit) = self.hash_cell(hash);
        self.lengths[length_cell] |= 1 << word.len();
        self.hashes[cell] |= bit;
        hash
    }

    /// Calls `found` with the hash of each word that is in the path, and with a few others.
    fn find_words(&self, path: &[u8], mut found: impl FnMut(u32)) {
        let mut ending = 0_u32;
        for (byte, end) in path.iter().zip(1_usize..) {
            ending = ending << 8 | u32::from(*byte);
            let lengths_for = |last_bytes: u32| self.lengths[self.length_cell(ending & last_bytes)];
            let mut lengths = lengths_for(0xff) & 0b10 | lengths_for(0xffff) & 0b100 | lengths_for(0xff_ffff) & !0b111;
            while lengths != 0
                && let Some(start) = end.checked_sub(lengths.trailing_zeros() as usize)
            {
                lengths &= lengths - 1;
                let hash = hash(&path[start..end]);
                let (cell, bit) = self.hash_cell(hash);
                if self.hashes[cell] & bit != 0 {
                    found(hash);
                }
            }
        }
    }

    fn length_cell(&self, ending: u32) -> usize {
        (ending.wrapping_mul(0x9e37_79b1) >> 16) as usize & (self.lengths.len() - 1)
    }

    fn hash_cell(&self, hash: u32) -> (usize, u64) {
        ((hash as usize / 64) & (self.hashes.len() - 1), 1 << (hash % 64))
    }
}

fn needed_letters(pattern: PatternRef) -> u32 {
    if pattern.has_escaped_star { 0 } else { letters(pattern.text) }
}

/// Roughly which bytes a text has. Most starred rules need one, such as `?`, that most paths lack.
fn letters(text: &[u8]) -> u32 {
    text.iter().fold(0, |letters, byte| letters | LETTER_BITS[usize::from(*byte)])
}

static LETTER_BITS: [u32; 256] = {
    let (mut bits, mut byte) = ([0; 256], 0);
    while byte < 256 {
        bits[byte] = match (byte as u8).to_ascii_lowercase() {
            letter @ b'a'..=b'z' => 1 << (letter - b'a'),
            b'?' => 1 << 26,
            b'=' => 1 << 27,
            b'&' => 1 << 28,
            b'.' => 1 << 29,
            b'0'..=b'9' => 1 << 30,
            b'*' | b'/' => 0,
            _ => 1 << 31,
        };
        byte += 1;
    }
    bits
};
