//! A file's lines, its blocks and what they say, in a few flat lists, so that memory follows the file's size whatever it
//! holds.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::compiled::RuleList;
use super::directive::trim;
use super::matcher::{RuleTable, Span};
use super::names::{Mention, Names, number_distinct};
use super::rule::Line;
use super::signal::Signal;
use super::timing::TimingLine;

const LARGE_FILE_BYTES: usize = 1 << 20;

/// A line is found by reading on from a mark that is less than this before it.
const MARK_SPACING: usize = 128;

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

#[derive(Debug, Default)]
pub struct LineIndex {
    /// Lines, and where each starts in the text.
    marks: Vec<(Line, u32)>,
    /// For each 64 lines: a bit for each that is in the index, and how many are before them.
    listed: Vec<(u64, u32)>,
    count: usize,
}

/// The lines from one that starts at `start` on, each with its number and its start. A line ends in LF, CRLF or CR.
pub fn lines_from(text: &[u8], first: Line, mut start: usize) -> impl Iterator<Item = (Line, usize, &[u8])> {
    (first..).map_while(move |line| {
        let rest = text.get(start..).filter(|rest| !rest.is_empty())?;
        let (whole, end) = rest.split_at(memchr::memchr2(b'\n', b'\r', rest).unwrap_or(rest.len()));
        let found = (line, start, whole);
        start += whole.len() + if end.starts_with(b"\r\n") { 2 } else { 1 };
        Some(found)
    })
}

/// The first line of `text`, without its comment and surrounding space.
pub fn directive_of(text: &[u8]) -> &[u8] {
    trim(&text[..memchr::memchr3(b'#', b'\n', b'\r', text).unwrap_or(text.len())])
}

impl LineIndex {
    /// Call in the order of the lines.
    pub fn add(&mut self, line: Line, start: usize) {
        if self.marks.last().is_none_or(|(_, marked)| start - *marked as usize >= MARK_SPACING) {
            self.marks.push((line, start as u32));
        }
        let cell = line as usize / 64;
        self.listed.resize(cell + 1, (0, self.count as u32));
        self.listed[cell].0 |= 1 << (line % 64);
        self.count += 1;
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Line> {
        let mut listed = (0..).filter(|line| self.listed[*line as usize / 64].0 >> (line % 64) & 1 == 1);
        (0..self.count).map(move |_| listed.next().expect("as many bits are set as were counted"))
    }

    /// How many listed lines are before this one, if it is listed itself.
    pub fn place(&self, line: Line) -> Option<usize> {
        let (bits, before) = self.listed.get(line as usize / 64)?;
        let bit = 1 << (line % 64);
        (bits & bit != 0).then(|| (before + (bits & (bit - 1)).count_ones()) as usize)
    }

    /// Where a listed line starts in the text.
    pub fn start(&self, text: &[u8], line: Line) -> Option<usize> {
        self.place(line)?;
        let (marked, start) = *self.marks[..self.marks.partition_point(|(marked, _)| *marked <= line)].last()?;
        // The line itself may be very long, so the text is cut where it must have started.
        let near = &text[..text.len().min(start as usize + MARK_SPACING)];
        lines_from(near, marked, start as usize).nth((line - marked) as usize).map(|(_, start, _)| start)
    }

    pub fn memory_bytes(&self) -> usize {
        size_of_val(&*self.marks) + size_of_val(&*self.listed)
    }
}
