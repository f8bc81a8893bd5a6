//! A file's blocks and what they say, in a few flat lists, so that memory follows the file's size whatever its shape.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::compiled::RuleList;
use super::matcher::{RuleTable, Span};
use super::names::{Mention, Names, number_distinct};
use super::rule::Line;
use super::signal::Signal;
use super::timing::TimingLine;

const LARGE_FILE_BYTES: usize = 1 << 20;

/// A run of `User-agent` lines and what follows it, up to the next block.
#[derive(Clone, Debug, Default)]
pub struct Block {
    pub first_line: Line,
    /// The rules of all blocks that have the same names.
    pub rules: Span,
    pub has_names: bool,
    pub has_allow_rule: bool,
    pub has_disallow_rule: bool,
    /// It has an Allow that matches `/`, or a `Disallow:` with no path, the usual way to say that all is allowed.
    pub opens_site: bool,
}

/// What the parser has found, in the order of the lines. The key of each rule is the number of its block.
#[derive(Default)]
pub struct Contents {
    pub blocks: Vec<Block>,
    pub mentions: Vec<Mention>,
    pub rules: RuleList,
    pub timing: Vec<TimingLine>,
    pub signals: Vec<Signal>,
}

#[derive(Debug)]
pub struct Tables {
    pub text: Bytes,
    pub blocks: Vec<Block>,
    pub rules: Arc<RuleTable>,
    pub timing: Vec<TimingLine>,
    pub signals: Vec<Signal>,
}

impl Contents {
    /// A list that has to grow takes twice its size meanwhile, and room that is never used takes no memory.
    /// So for a large file, each has room for as many lines as could be there.
    pub fn with_room_for(text: &Bytes) -> Self {
        let room =
            |shortest_line: &str| if text.len() > LARGE_FILE_BYTES { text.len() / shortest_line.len() } else { 0 };
        Self {
            blocks: Vec::with_capacity(room("useragent:a\nallow\n")),
            mentions: Vec::with_capacity(room("useragent:a\n")),
            // A rule can have other spellings, and they can be longer than it is.
            rules: RuleList::new(text.clone(), 2 * room("allow:a\n"), 6 * room("%")),
            timing: Vec::with_capacity(room("crawldelay:1\n")),
            signals: Vec::new(),
        }
    }
}

/// The allocator keeps freed memory for a while. After a step on a large file, that would add to the next step's.
pub fn release_freed_memory(text: &[u8]) {
    if text.len() > LARGE_FILE_BYTES {
        mimalloc::collect(true);
    }
}

impl Tables {
    /// A rule is compiled once for all the names that share it.
    pub fn compile(text: Bytes, contents: Contents) -> (Self, Names) {
        let Contents { mut blocks, mentions, mut rules, mut timing, signals } = contents;
        let places = Names::places(&mentions, &text);
        let set_of_block = sets_of_names(&blocks, &mentions, &places);
        let names = Names::new(mentions, &places);
        drop(places);
        release_freed_memory(&text);
        rules.rules.iter_mut().for_each(|rule| rule.key = set_of_block[rule.key as usize]);
        let (rules, spans) = RuleTable::new(rules, set_of_block.iter().max().map_or(0, |last| *last as usize + 1));
        blocks.iter_mut().zip(set_of_block).for_each(|(block, set)| block.rules = spans[set as usize].clone());
        blocks.shrink_to_fit();
        timing.shrink_to_fit();
        release_freed_memory(&text);
        (Self { text, blocks, rules, timing, signals }, names)
    }

    /// The block that a `User-agent` line is in, and all its lines.
    pub fn block_at(&self, line: Line) -> (&Block, Range<Line>) {
        let next = self.blocks.partition_point(|block| block.first_line <= line);
        let block = &self.blocks[next - 1];
        (block, block.first_line..self.blocks.get(next).map_or(Line::MAX, |next| next.first_line))
    }

    pub fn timing_in(&self, lines: &Range<Line>) -> &[TimingLine] {
        &self.timing[places_in(&self.timing, lines, TimingLine::line)]
    }

    /// Their places in `signals`.
    pub fn signals_in(&self, lines: &Range<Line>) -> Range<usize> {
        places_in(&self.signals, lines, |signal| signal.line)
    }

    /// Without the text.
    pub fn memory_bytes(&self) -> usize {
        let signals: usize = self.signals.iter().map(Signal::memory_bytes).sum();
        let rules = self.rules.memory_bytes() + self.rules.store().memory_bytes();
        size_of::<Self>() + size_of_val(&*self.blocks) + size_of_val(&*self.timing) + rules + signals
    }
}

fn places_in<T>(items: &[T], lines: &Range<Line>, line_of: impl Fn(&T) -> Line) -> Range<usize> {
    items.partition_point(|item| line_of(item) < lines.start)..items.partition_point(|item| line_of(item) < lines.end)
}

/// For each block, a number that is the same for all blocks with the same names.
fn sets_of_names(blocks: &[Block], mentions: &[Mention], places: &[u32]) -> Vec<u32> {
    number_distinct(blocks.len(), |at| {
        let lines = blocks[at].first_line..blocks.get(at + 1).map_or(Line::MAX, |next| next.first_line);
        let mut names = places[places_in(mentions, &lines, |mention| mention.line)].to_vec();
        names.sort_unstable();
        names.dedup();
        names
    })
}
