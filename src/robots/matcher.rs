//! Sets of rules compiled to find the longest that matches a path. All sets of a file lie in one table.

use std::ops::Range;
use std::sync::Arc;

use super::compiled::{CompiledRule, PatternStore, RuleList};
use super::rule::{Hit, Rule};
use super::starred::{self, Effort, Starred, WordFilter};

/// Shrinking a larger list would copy it, and the room that it has never used takes no memory.
const MAX_SHRUNK_RULES: usize = 50_000;

/// In the key of a literal rule that no other rule is a prefix of.
const NO_PARENT: u32 = u32::MAX;

#[derive(Debug)]
pub struct RuleTable {
    store: Arc<PatternStore>,
    rules: Vec<CompiledRule>,
    filter: WordFilter,
}

/// The place of one set of rules in its table.
pub type Span = Range<u32>;

#[derive(Debug)]
pub struct Matcher {
    table: Arc<RuleTable>,
    literal: Span,
    starred: Span,
}

impl RuleTable {
    /// The key of each rule is the number of its set. Also gives the span of each set.
    pub fn new(list: RuleList, set_count: usize) -> (Arc<Self>, Vec<Span>) {
        Self::arranged(Arc::new(list.store), list.rules, set_count)
    }

    /// A further table, in which each set has the rules of several of this one's.
    pub fn merged(&self, sets: &[Vec<Span>]) -> (Arc<Self>, Vec<Span>) {
        let mut rules = Vec::with_capacity(sets.iter().flatten().map(|span| span.len()).sum());
        for (spans, key) in sets.iter().zip(0..) {
            for mut rule in spans.iter().flat_map(|span| self.at(span)).copied() {
                rule.key = key;
                rules.push(rule);
            }
        }
        Self::arranged(Arc::clone(&self.store), rules, sets.len())
    }

    fn arranged(store: Arc<PatternStore>, mut rules: Vec<CompiledRule>, set_count: usize) -> (Arc<Self>, Vec<Span>) {
        if rules.len() <= MAX_SHRUNK_RULES {
            rules.shrink_to_fit();
        }
        rules.sort_unstable_by_key(|rule| u64::from(rule.key) << 32 | u64::from(rule.kind()));
        let mut filter = WordFilter::for_rules(rules.iter().filter(|rule| rule.is_starred()).count());
        let (mut spans, mut start) = (vec![0..0; set_count], 0);
        for set in rules.chunk_by_mut(|a, b| a.key == b.key) {
            spans[set[0].key as usize] = start..start + set.len() as u32;
            start += set.len() as u32;
            for alike in set.chunk_by_mut(|a, b| a.kind() == b.kind()) {
                match alike[0].is_starred() {
                    true => starred::arrange(alike, &store, &mut filter),
                    false => arrange_literal(alike, &store),
                }
            }
        }
        (Arc::new(Self { store, rules, filter }), spans)
    }

    /// A set's matcher for the rules as they are written, and the one for those that Google infers.
    pub fn matchers(self: &Arc<Self>, set: &Span) -> [Option<Matcher>; 2] {
        let split = |span: &Span, is_first: fn(&CompiledRule) -> bool| {
            let middle = span.start + self.at(span).partition_point(is_first) as u32;
            [span.start..middle, middle..span.end]
        };
        split(set, |rule| !rule.is_for_google()).map(|span| {
            let [literal, starred] = split(&span, |rule| !rule.is_starred());
            (!span.is_empty()).then(|| Matcher { table: Arc::clone(self), literal, starred })
        })
    }

    pub fn rule_count(&self) -> usize {
        self.rules.len()
    }

    pub fn store(&self) -> &PatternStore {
        &self.store
    }

    /// Without its store, which tables share.
    pub fn memory_bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.rules) + self.filter.memory_bytes()
    }

    fn at(&self, span: &Span) -> &[CompiledRule] {
        &self.rules[span.start as usize..span.end as usize]
    }
}

impl Matcher {
    /// For rules of no one file. `None` if there are none.
    pub fn of(rules: impl ExactSizeIterator<Item = Rule>) -> Option<Self> {
        let mut list = RuleList::new(bytes::Bytes::new(), rules.len(), 0);
        rules.for_each(|rule| list.add(rule, 0, 0));
        let (table, spans) = RuleTable::new(list, 1);
        let [as_written, _] = table.matchers(&spans[0]);
        as_written
    }

    pub fn longest_match(&self, path: &[u8], effort: &mut Effort) -> Option<Hit> {
        let RuleTable { store, filter, .. } = &*self.table;
        let best = longest_literal_match(self.table.at(&self.literal), store, path);
        if self.starred.is_empty() {
            return best;
        }
        Starred { rules: self.table.at(&self.starred), store, filter }.improve(best, path, effort)
    }
}

/// The rules that have no `*` are sorted by their text, so that one binary search finds the best.
fn arrange_literal(rules: &mut [CompiledRule], store: &PatternStore) {
    rules.sort_unstable_by(|a, b| {
        store.text(*a).cmp(store.text(*b)).then_with(|| a.is_anchored().cmp(&b.is_anchored()))
    });
    for at in 0..rules.len() {
        let (rule, text) = (rules[at], store.text(rules[at]));
        let earlier = at.checked_sub(1).map(|before| rules[before]);
        // Equal rules must not be each other's parents, or a search would walk through them all.
        let (parent, inherited) = match earlier {
            Some(same) if store.text(same) == text && same.is_anchored() == rule.is_anchored() => {
                (same.key, Some(same.hit))
            }
            _ => match longest_prefix(&rules[..at], store, text) {
                Some(parent) => (parent as u32, Some(rules[parent].hit)),
                None => (NO_PARENT, None),
            },
        };
        (rules[at].key, rules[at].hit) = (parent, inherited.map_or(rule.hit, |hit| hit.max(rule.hit)));
    }
}

fn longest_literal_match(rules: &[CompiledRule], store: &PatternStore, path: &[u8]) -> Option<Hit> {
    let up_to_path = &rules[..rules.partition_point(|rule| is_not_after(store.text(*rule), path))];
    let last = *up_to_path.last()?;
    if last.is_anchored() && store.text(last) == path {
        return Some(last.hit);
    }
    longest_prefix(up_to_path, store, path).map(|at| rules[at].hit)
}

/// `rules` are all that do not sort after `path`. So any that starts it is the last of them, or an ancestor of that.
fn longest_prefix(rules: &[CompiledRule], store: &PatternStore, path: &[u8]) -> Option<usize> {
    let mut at = rules.len().checked_sub(1)?;
    let shared = shared_length(store.text(rules[at]), path);
    while rules[at].is_anchored() || store.text(rules[at]).len() > shared {
        at = Some(rules[at].key).filter(|parent| *parent != NO_PARENT)? as usize;
    }
    Some(at)
}

/// `<=` without its call to `memcmp`, which costs more than the few bytes that mostly decide.
#[inline(always)]
fn is_not_after(text: &[u8], path: &[u8]) -> bool {
    // Both start with a slash, and the next byte mostly differs.
    if let (Some(of_text), Some(of_path)) = (text.first_chunk::<2>(), path.first_chunk::<2>())
        && of_text != of_path
    {
        return u16::from_be_bytes(*of_text) < u16::from_be_bytes(*of_path);
    }
    let shared = shared_length(text, path);
    text.get(shared) <= path.get(shared)
}

fn shared_length(a: &[u8], b: &[u8]) -> usize {
    let (words_of_a, words_of_b) = (a.as_chunks::<8>().0, b.as_chunks::<8>().0);
    let mut shared = 0;
    for (of_a, of_b) in words_of_a.iter().zip(words_of_b) {
        match u64::from_le_bytes(*of_a) ^ u64::from_le_bytes(*of_b) {
            0 => shared += 8,
            difference => return shared + difference.trailing_zeros() as usize / 8,
        }
    }
    shared + a[shared..].iter().zip(&b[shared..]).take_while(|(a, b)| a == b).count()
}
