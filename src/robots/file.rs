//! One robots.txt: its text, its compiled groups, what the parser noticed, and how other parsers read it.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::directive::{Directive, Statement, is_full_url};
use super::groups::{Dialect, Group, Groups, NamedGroups};
use super::parse::{self, Notice, Parsed, Strictness, parse};
use super::path::Case;
use super::rule::{Line, Pattern, Rule};
use super::signal::Signal;
use super::tables::{LineIndex, Tables, directive_of, lines_from, release_freed_memory};
use crate::text;

/// The largest robots.txt that is read.
pub const MAX_ROBOTS_BYTES: u64 = 16 << 20;

/// The most of one line that is ever quoted.
const QUOTE_BYTES: usize = 200;

/// RFC 9309 section 2.5: a crawler need not read further.
pub const CRAWLERS_READ_BYTES: usize = 500 << 10;

#[derive(Debug)]
pub struct Robots {
    /// The lines that say something.
    lines: LineIndex,
    groups: Groups,
    pub(super) allows_an_index_page: bool,
    notices: Vec<Notice>,
    skipped_signals: Vec<Line>,
    rule_count: usize,
    case: Case,
}

impl Robots {
    /// Never fails: what is not understood becomes a [`Notice`].
    pub fn new(bytes: &Bytes, case: Case) -> Self {
        release_freed_memory(bytes);
        let text = decoded(bytes);
        let Parsed { lines, contents, rule_count, allows_an_index_page, notices, skipped_signals } =
            parse::parse(&text, case, Strictness::Forgiving);
        let (tables, names) = Tables::compile(text, contents);
        let groups = Groups::new(Arc::new(tables), Arc::new(names), Dialect::Rfc);
        Self { lines, groups, allows_an_index_page, notices, skipped_signals, rule_count, case }
    }

    /// [`Self::new`] for a copy of the bytes.
    pub fn parse(bytes: &[u8], case: Case) -> Self {
        Self::new(&Bytes::copy_from_slice(bytes), case)
    }

    /// As UTF-8, without a byte-order mark.
    pub fn text(&self) -> &[u8] {
        &self.groups.tables.text
    }

    pub fn compiled(&self) -> &Groups {
        &self.groups
    }

    pub fn named(&self) -> NamedGroups<'_> {
        NamedGroups(&self.groups)
    }

    pub fn wildcard(&self) -> Option<&Group> {
        self.groups.wildcard()
    }

    /// That of `*` first. Each is put together anew, so a look at all of them keeps none.
    pub fn groups(&self) -> impl Iterator<Item = Group> {
        self.groups.places().map(|place| self.groups.build(place))
    }

    /// In any case of letters.
    pub fn group_named(&self, name: &str) -> Option<&Group> {
        let place = self.groups.places().find(|place| self.groups.name(*place).eq_ignore_ascii_case(name))?;
        Some(self.groups.get(place))
    }

    /// The first `User-agent` line that names anybody.
    pub fn first_named_line(&self) -> Option<Line> {
        self.groups.names.first_mentions().first().map(|first| first.line)
    }

    /// The value of each `User-agent` line, as it is written.
    pub fn user_agent_values(&self) -> impl Iterator<Item = (Line, Cow<'_, str>)> {
        let names = self
            .statements_in(self.lines_of_blocks())
            .filter(|(_, statement)| statement.directive == Directive::UserAgent);
        names.map(|(line, statement)| (line, text::printable(statement.value, QUOTE_BYTES)))
    }

    /// Every signal of every group.
    pub fn signals(&self) -> &[Signal] {
        &self.groups.tables.signals
    }

    /// The Allow and Disallow lines of all groups, in order.
    pub fn rules(&self) -> impl Iterator<Item = Rule> {
        self.rules_in(self.lines_of_blocks())
    }

    /// For a group of this file. Only the compiled form is kept, so the lines are read again.
    pub fn rules_of(&self, group: &Group) -> impl Iterator<Item = Rule> {
        self.groups.lines_for(group.place).flat_map(|lines| self.rules_in(lines))
    }

    /// `lines` start with one that says something.
    pub fn rules_in(&self, lines: Range<Line>) -> impl Iterator<Item = Rule> {
        self.statements_in(lines).filter_map(|(line, Statement { directive, value, .. })| {
            let is_rule =
                matches!(directive, Directive::Allow | Directive::Disallow) && !value.is_empty() && !is_full_url(value);
            is_rule.then(|| Rule {
                pattern: Pattern::parse(value, self.case),
                allow: directive == Directive::Allow,
                line,
            })
        })
    }

    fn statements_in(&self, lines: Range<Line>) -> impl Iterator<Item = (Line, Statement<'_>)> {
        let start = self.lines.start(self.text(), lines.start).unwrap_or(usize::MAX);
        let within = lines_from(self.text(), lines.start, start).take(lines.len());
        within.filter_map(|(line, _, whole)| Some((line, Statement::parse(directive_of(whole))?)))
    }

    fn lines_of_blocks(&self) -> Range<Line> {
        self.groups.tables.blocks.first().map_or(0..0, |first| first.first_line..Line::MAX)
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
        let tables = &self.groups.tables;
        tables.timing.is_empty() && !tables.blocks.iter().any(|block| block.has_disallow_rule)
    }

    /// The lines that say something, in order.
    pub fn lines(&self) -> impl ExactSizeIterator<Item = Line> {
        self.lines.iter()
    }

    /// A line's place in [`Self::lines`].
    pub fn place(&self, line: Line) -> Option<usize> {
        self.lines.place(line)
    }

    pub fn case(&self) -> Case {
        self.case
    }

    /// Whether this is a web page, such as an error page, standing where the file should be.
    pub fn is_html(&self) -> bool {
        self.groups.count() == 0 && parse::starts_with_markup(self.text())
    }

    /// A line's directive, safe to print. Empty for a line that the file does not have.
    pub fn quote(&self, line: Line) -> Cow<'_, str> {
        text::printable(self.directive(line), QUOTE_BYTES)
    }

    /// Without its text.
    pub fn memory_bytes(&self) -> usize {
        let notices = self.notices.iter().map(|notice| size_of::<Notice>() + notice.message.len() + notice.help.len());
        self.lines.memory_bytes() + self.groups.memory_bytes(None) + notices.sum::<usize>()
    }

    pub(super) fn directive(&self, line: Line) -> &[u8] {
        self.lines.start(self.text(), line).map_or(&[], |start| directive_of(&self.text()[start..]))
    }
}

/// Only UTF-16 needs a copy.
fn decoded(bytes: &Bytes) -> Bytes {
    match bytes[..] {
        [0xff, 0xfe, ..] | [0xfe, 0xff, ..] => text::decode(bytes).into(),
        [0xef, 0xbb, 0xbf, ..] => bytes.slice(3..),
        _ => bytes.clone(),
    }
}

/// The groups as a crawler sees them that keeps to RFC 9309 and forgives nothing.
pub fn strict_reading(file: &Bytes) -> Groups {
    let mut text = &file[..];
    if file.len() > CRAWLERS_READ_BYTES {
        // A rule that is cut in two would be a wider rule.
        text = &file[..memchr::memrchr2(b'\n', b'\r', &file[..CRAWLERS_READ_BYTES]).unwrap_or(0)];
    }
    let text = file.slice_ref(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text));
    let contents = parse(&text, Case::Sensitive, Strictness::Rfc).contents;
    let (tables, names) = Tables::compile(text, contents);
    Groups::new(Arc::new(tables), Arc::new(names), Dialect::Rfc)
}

/// The groups as Google's crawlers see them, or `None` where that makes no difference.
///
/// Google cuts a name at its first space, and reads `Allow: /dir/index.html` as allowing `/dir/` too.
/// Only its own names are cut, since other first words would be found in its crawlers' headers.
pub fn google_reading(robots: &Robots, is_google_name: impl Fn(&str) -> bool) -> Option<Groups> {
    let (groups, cut) = (robots.compiled(), |name: &str| google_token(name, &is_google_name).map(str::len));
    let names = match groups.named_places().any(|place| cut(&groups.name(place)).is_some()) {
        true => Arc::new(groups.names.shortened(robots.text(), cut)),
        false if robots.allows_an_index_page => Arc::clone(&groups.names),
        false => return None,
    };
    Some(Groups::new(Arc::clone(&groups.tables), names, Dialect::Google))
}

/// The crawler that Google takes a longer name for, such as `Googlebot` for `Googlebot Smartphone`.
pub fn google_token(name: &str, is_google_name: impl Fn(&str) -> bool) -> Option<&str> {
    let (first_word, _) = name.split_once(' ')?;
    is_google_name(first_word).then_some(first_word)
}
