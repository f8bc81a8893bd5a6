//! robots.txt, parsed and compiled: RFC 9309 plus Crawl-delay, Request-rate and Visit-time.

mod directive;
mod matcher;
mod notice;
mod parse;
mod path;
mod pattern;
#[cfg(test)]
mod tests;
mod timing;
mod trie;
mod window;

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

pub use matcher::{Hit, Matcher};
pub use notice::{Notice, Severity};
pub use parse::{Block, Rule};
pub use path::Target;
pub use pattern::{Case, Pattern};
pub use timing::{Limit, Limits, Timing};
pub use window::{MINUTES_PER_DAY, Window};

use crate::text;

/// The largest robots.txt that is read.
pub const MAX_FILE_BYTES: u64 = 16 << 20;

/// The most of one line that is ever quoted.
const QUOTE_BYTES: usize = 200;

/// A line of the file, counted from 1.
pub type Line = u32;

#[derive(Debug)]
pub struct Robots {
    text: Vec<u8>,
    /// The lines that say something, without their comments and surrounding space.
    lines: Vec<(Line, Range<u32>)>,
    named: Vec<Group>,
    wildcard: Option<Group>,
    notices: Vec<Notice>,
    rule_count: usize,
    case: Case,
}

/// All that the file says to one name: RFC 9309 section 2.2.1 merges its groups.
#[derive(Debug)]
pub struct Group {
    /// As first spelt in the file.
    pub name: String,
    /// The first `User-agent` line with this name.
    pub line: Line,
    pub timing: Arc<Timing>,
    matchers: Vec<Arc<Matcher>>,
}

impl Robots {
    /// Never fails: what is not understood becomes a [`Notice`].
    pub fn parse(bytes: &[u8], case: Case) -> Self {
        let text = text::decode(bytes);
        let parsed = parse::parse(&text, case);
        let rule_count = parsed.blocks.iter().map(|block| block.rules.len()).sum();
        let mut named = compile(parsed.blocks);
        let wildcard = named.iter().position(|group| group.name == "*").map(|at| named.remove(at));
        Self { text, lines: parsed.lines, named, wildcard, notices: parsed.notices, rule_count, case }
    }

    /// The groups as written, for a linter; serving keeps only their compiled form.
    pub fn blocks(&self) -> Vec<Block> {
        parse::parse(&self.text, self.case).blocks
    }

    pub fn named(&self) -> &[Group] {
        &self.named
    }

    pub fn wildcard(&self) -> Option<&Group> {
        self.wildcard.as_ref()
    }

    pub fn groups(&self) -> impl Iterator<Item = &Group> {
        self.wildcard.iter().chain(&self.named)
    }

    pub fn notices(&self) -> &[Notice] {
        &self.notices
    }

    pub fn rule_count(&self) -> usize {
        self.rule_count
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
        let range = self.place(line).map(|place| self.lines[place].1.clone()).unwrap_or_default();
        text::printable(&self.text[range.start as usize..range.end as usize], QUOTE_BYTES)
    }
}

impl Group {
    /// The rule that decides a request: a Disallow of any form of its path, else an Allow.
    pub fn judge(&self, target: &Target) -> Option<Hit> {
        let sent = self.longest_match(target.sent());
        if sent.is_some_and(|hit| !hit.allows()) {
            return sent;
        }
        target.resolved().filter_map(|path| self.longest_match(path)).find(|hit| !hit.allows()).or(sent)
    }

    /// For one form of a path.
    pub fn disallows(&self, path: &[u8]) -> bool {
        self.longest_match(path).is_some_and(|hit| !hit.allows())
    }

    pub fn longest_match(&self, path: &[u8]) -> Option<Hit> {
        self.matchers.iter().filter_map(|matcher| matcher.longest_match(path)).max()
    }
}

/// Each rule is compiled once, however many names share it, so cost follows the file's size.
fn compile(blocks: Vec<Block>) -> Vec<Group> {
    let mut groups: Vec<Group> = Vec::new();
    let mut group_of_name: HashMap<String, usize> = HashMap::new();
    let mut shared: Vec<(Vec<usize>, Vec<Rule>, Timing)> = Vec::new();
    let mut shared_of_members: HashMap<Vec<usize>, usize> = HashMap::new();
    for block in blocks {
        let mut members: Vec<usize> = Vec::new();
        for (name, line) in block.names {
            members.push(*group_of_name.entry(name.to_ascii_lowercase()).or_insert_with(|| {
                groups.push(Group { name, line, timing: Arc::default(), matchers: Vec::new() });
                groups.len() - 1
            }));
        }
        members.sort_unstable();
        members.dedup();
        let at = *shared_of_members.entry(members.clone()).or_insert_with(|| {
            shared.push((members, Vec::new(), Timing::default()));
            shared.len() - 1
        });
        shared[at].1.extend(block.rules);
        shared[at].2.merge(&block.timing);
    }
    for (members, rules, timing) in shared {
        let matcher = (!rules.is_empty()).then(|| Arc::new(Matcher::new(rules)));
        let timing = Arc::new(timing);
        for member in members {
            let group = &mut groups[member];
            group.matchers.extend(matcher.clone());
            if group.timing.is_empty() {
                group.timing = Arc::clone(&timing);
            } else if !timing.is_empty() {
                Arc::make_mut(&mut group.timing).merge(&timing);
            }
        }
    }
    groups
}
