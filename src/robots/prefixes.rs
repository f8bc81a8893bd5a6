//! The rules that have no `*`: sorted by their text, so that one binary search finds the best.
//!
//! A rule's parent is the longest rule that matches wherever it does. Its key is the place of that parent, and its hit
//! is the best of its own and its parent's.

use super::compiled::{CompiledRule, PatternStore};
use super::rule::Hit;

const NO_PARENT: u32 = u32::MAX;

pub fn arrange(rules: &mut [CompiledRule], store: &PatternStore) {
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

pub fn longest_match(rules: &[CompiledRule], store: &PatternStore, path: &[u8]) -> Option<Hit> {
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
fn is_not_after(text: &[u8], path: &[u8]) -> bool {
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
