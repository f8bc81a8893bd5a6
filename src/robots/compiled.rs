//! A rule in twenty bytes. Its pattern stays in the file's text, if it is written there in normal form.

use bytes::Bytes;

use super::rule::{Hit, Pattern, PatternRef, Rule};

const ANCHORED: u32 = 1;
const ESCAPED_STAR: u32 = 2;
const STARRED: u32 = 4;
const FOR_GOOGLE: u32 = 8;
const FLAG_BITS: u32 = 4;

/// Past this, rules get no other spellings. Those can take seven times the room of a rule that is all escapes.
const MAX_BYTES_WITH_SPELLINGS: usize = 48 << 20;

#[derive(Clone, Copy, Debug)]
#[repr(C, packed(4))]
pub struct CompiledRule {
    pub hit: Hit,
    /// Of its pattern, in [`PatternStore`].
    start: u32,
    length_and_flags: u32,
    /// Until the rules are sorted, the number of its matcher. Then whatever that matcher's search needs.
    pub key: u32,
}

/// The file's text, and after it the patterns that are not written there as they are compared.
#[derive(Debug, Default)]
pub struct PatternStore {
    text: Bytes,
    respelt: Vec<u8>,
}

/// Rules in the order in which they were read.
#[derive(Default)]
pub struct RuleList {
    pub store: PatternStore,
    pub rules: Vec<CompiledRule>,
}

impl CompiledRule {
    pub fn is_anchored(self) -> bool {
        self.length_and_flags & ANCHORED != 0
    }

    pub fn is_starred(self) -> bool {
        self.length_and_flags & STARRED != 0
    }

    /// It is not in the file, but Google infers it from a rule that is.
    pub fn is_for_google(self) -> bool {
        self.length_and_flags & FOR_GOOGLE != 0
    }

    /// Rules of one kind are searched together. Those for Google sort last, and starred ones after the others.
    pub fn kind(self) -> u32 {
        self.length_and_flags & (FOR_GOOGLE | STARRED)
    }
}

impl PatternStore {
    /// For a rule without a star, these are the very bytes that a path starts with.
    #[inline(always)]
    pub fn text(&self, rule: CompiledRule) -> &[u8] {
        let (start, length) = (rule.start as usize, (rule.length_and_flags >> FLAG_BITS) as usize);
        match start.checked_sub(self.text.len()) {
            None => &self.text[start..start + length],
            Some(start) => &self.respelt[start..start + length],
        }
    }

    /// For a rule with a star.
    pub fn pattern(&self, rule: CompiledRule) -> PatternRef<'_> {
        let has_escaped_star = rule.length_and_flags & ESCAPED_STAR != 0;
        PatternRef { text: self.text(rule), anchored: rule.is_anchored(), has_escaped_star }
    }

    /// Without the file's text.
    pub fn memory_bytes(&self) -> usize {
        self.respelt.len()
    }

    fn add(&mut self, pattern: &[u8], written_at: usize) -> u32 {
        if self.text.get(written_at..).is_some_and(|written| written.starts_with(pattern)) {
            return written_at as u32;
        }
        self.respelt.extend_from_slice(pattern);
        (self.text.len() + self.respelt.len() - pattern.len()) as u32
    }
}

impl RuleList {
    pub fn new(text: Bytes, capacity: usize, respelt_capacity: usize) -> Self {
        let store = PatternStore { text, respelt: Vec::with_capacity(respelt_capacity) };
        Self { store, rules: Vec::with_capacity(capacity) }
    }

    /// `written_at` is where its value starts in the text.
    pub fn add(&mut self, rule: Rule, written_at: usize, key: u32) {
        self.add_spellings(rule, written_at, key, 0);
    }

    pub fn add_for_google(&mut self, rule: Rule, written_at: usize, key: u32) {
        self.add_spellings(rule, written_at, key, FOR_GOOGLE);
    }

    fn add_spellings(&mut self, rule: Rule, written_at: usize, key: u32, flags: u32) {
        let hit = Hit::of(&rule);
        let has_room = self.store.respelt.len() + size_of_val(&*self.rules) < MAX_BYTES_WITH_SPELLINGS;
        let others = if has_room { rule.pattern.other_spellings() } else { Vec::new() };
        for pattern in others.into_iter().chain([rule.pattern]) {
            let (text, own_flags) = stored_form(pattern);
            let start = self.store.add(&text, written_at);
            let length_and_flags = (text.len() as u32) << FLAG_BITS | flags | own_flags;
            self.rules.push(CompiledRule { hit, start, length_and_flags, key });
        }
    }
}

fn stored_form(pattern: Pattern) -> (Vec<u8>, u32) {
    let anchored = if pattern.anchored { ANCHORED } else { 0 };
    match (pattern.text.contains(&b'*'), pattern.has_escaped_star) {
        (false, false) => (pattern.text, anchored),
        (false, true) => (pattern.as_ref().parts().collect::<Vec<_>>().concat(), anchored),
        (true, false) => (pattern.text, anchored | STARRED),
        (true, true) => (pattern.text, anchored | STARRED | ESCAPED_STAR),
    }
}
