//! One robots.txt: its text, its compiled groups, and what the parser noticed.

use std::borrow::Cow;
use std::ops::Range;

use super::group::{Group, Groups};
use super::notice::Notice;
use super::parse;
use super::parse::{Block, Strictness};
use super::path::Case;
use super::rule::Line;
use super::signal::Signal;
use crate::text;

/// The largest robots.txt that is read.
pub const MAX_ROBOTS_BYTES: u64 = 16 << 20;

/// The most of one line that is ever quoted.
const QUOTE_BYTES: usize = 200;

#[derive(Debug)]
pub struct Robots {
    pub(super) text: Vec<u8>,
    /// The lines that say something, without their comments and surrounding space.
    lines: Vec<(Line, Range<u32>)>,
    groups: Groups,
    pub(super) allows_an_index_page: bool,
    notices: Vec<Notice>,
    skipped_signals: Vec<Line>,
    rule_count: usize,
    case: Case,
}

impl Robots {
    /// Never fails: what is not understood becomes a [`Notice`].
    pub fn parse(bytes: &[u8], case: Case) -> Self {
        let text = text::decode(bytes);
        let parsed = parse::parse(&text, case, Strictness::Forgiving);
        let rule_count = parsed.blocks.iter().map(|block| block.rules.len()).sum();
        let mut rules = parsed.blocks.iter().flat_map(|block| &block.rules);
        let allows_an_index_page = rules.any(|rule| rule.allow && rule.pattern.folder_of_index_page().is_some());
        let groups = Groups::compile(parsed.blocks);
        Self {
            text,
            lines: parsed.lines,
            groups,
            allows_an_index_page,
            notices: parsed.notices,
            skipped_signals: parsed.skipped_signals,
            rule_count,
            case,
        }
    }

    /// The groups as written, for a linter; serving keeps only their compiled form.
    pub fn blocks(&self) -> Vec<Block> {
        parse::parse(&self.text, self.case, Strictness::Forgiving).blocks
    }

    /// The Allow and Disallow lines of all groups, in order.
    pub fn rules(&self) -> impl Iterator<Item = super::rule::Rule> {
        self.blocks().into_iter().flat_map(|block| block.rules)
    }

    /// In any case of letters.
    pub fn group_named(&self, name: &str) -> Option<&Group> {
        self.groups().find(|group| group.name.eq_ignore_ascii_case(name))
    }

    /// Every signal of every group.
    pub fn signals(&self) -> Vec<Signal> {
        self.blocks().into_iter().flat_map(|block| block.signals).collect()
    }

    /// The first `User-agent` line that names anybody.
    pub fn first_named_line(&self) -> Option<Line> {
        self.groups().map(|group| group.line).min()
    }

    /// As UTF-8, without a byte-order mark.
    pub fn text(&self) -> &[u8] {
        &self.text
    }

    pub fn compiled(&self) -> &Groups {
        &self.groups
    }

    pub fn named(&self) -> &[Group] {
        &self.groups.named
    }

    pub fn wildcard(&self) -> Option<&Group> {
        self.groups.wildcard.as_ref()
    }

    pub fn groups(&self) -> impl Iterator<Item = &Group> {
        self.wildcard().into_iter().chain(self.named())
    }

    pub fn notices(&self) -> &[Notice] {
        &self.notices
    }

    /// Signals that are before the first group, or past the cap.
    pub fn skipped_signals(&self) -> &[Line] {
        &self.skipped_signals
    }

    pub fn rule_count(&self) -> usize {
        self.rule_count
    }

    pub fn refuses_nothing(&self) -> bool {
        let mut blocks = self.blocks().into_iter();
        blocks.all(|block| block.timing.is_empty() && block.rules.iter().all(|rule| rule.allow))
    }

    /// The lines that say something, in order.
    pub fn lines(&self) -> impl ExactSizeIterator<Item = Line> {
        self.lines.iter().map(|(line, _)| *line)
    }

    /// A line's place in [`Self::lines`].
    pub fn place(&self, line: Line) -> Option<usize> {
        self.lines.binary_search_by_key(&line, |(line, _)| *line).ok()
    }

    pub fn case(&self) -> Case {
        self.case
    }

    /// Whether this is a web page, such as an error page, standing where the file should be.
    pub fn is_html(&self) -> bool {
        self.groups().next().is_none() && parse::starts_with_markup(&self.text)
    }

    /// A line's directive, safe to print. Empty for a line that the file does not have.
    pub fn quote(&self, line: Line) -> Cow<'_, str> {
        text::printable(self.directive(line), QUOTE_BYTES)
    }

    pub(super) fn directive(&self, line: Line) -> &[u8] {
        let range = self.place(line).map(|place| self.lines[place].1.clone()).unwrap_or_default();
        &self.text[range.start as usize..range.end as usize]
    }
}
