//! Lines to groups, and notices about them. Forgiving: a bad line costs only itself.

use bytes::Bytes;

use super::directive::{
    Directive, Statement, appended_directive, is_full_url, name_in, second_directive_after_name, trim,
};
use super::names::Mention;
use super::path::Case;
use super::rule::{Line, Pattern, Rule};
use super::signal::{MAX_SIGNALS, Signal, Vocabulary};
use super::tables::{Block, Contents, LineIndex, directive_of, lines_from};
use super::timing::{MAX_TIMING_LINES, TimingLine};
use crate::diagnostic::{Code, Severity};
use crate::text::printable;

/// Keeps a file of junk from growing a notice for each of its millions of lines.
const MAX_NOTICES: usize = 1000;

#[derive(Default)]
pub struct Parsed {
    pub lines: LineIndex,
    pub contents: Contents,
    pub rule_count: usize,
    pub allows_an_index_page: bool,
    pub notices: Vec<Notice>,
    /// Signals that are before the first group, or past the cap.
    pub skipped_signals: Vec<Line>,
}

/// What the parser or the linter has to say about a line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub severity: Severity,
    pub code: Code,
    pub line: Line,
    pub message: String,
    pub help: String,
}

impl Notice {
    pub fn warning(code: Code, line: Line, message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, code, line, message: message.into(), help: help.into() }
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Strictness {
    /// Slips are read as they were meant.
    #[default]
    Forgiving,
    /// Only what RFC 9309 defines, written as it says.
    Rfc,
}

#[derive(Default)]
struct Parser<'a> {
    text: &'a [u8],
    strictness: Strictness,
    parsed: Parsed,
    case: Case,
    line: Line,
    /// Whether another `User-agent` line would join the current block.
    taking_names: bool,
    after_blank: bool,
    block_has_rule_line: bool,
    block_timing_count: usize,
    /// The first line of the current block that names anybody.
    block_named_at: Option<Line>,
    /// The first line of earlier blocks with only timing lines, which RFC 9309 joins to this one.
    joined_by_rfc: Option<Line>,
}

pub fn parse(text: &Bytes, case: Case, strictness: Strictness) -> Parsed {
    let parsed = Parsed { contents: Contents::with_room_for(text), ..Parsed::default() };
    let mut parser = Parser { text, case, strictness, parsed, ..Parser::default() };
    for (line, start, whole) in lines_from(text, 1, 0) {
        let content = directive_of(whole);
        parser.line = line;
        if !content.is_empty() {
            let statement = Statement::parse(content);
            if statement.is_some() || parser.parsed.notices.len() < MAX_NOTICES {
                parser.parsed.lines.add(line, start);
            }
            match statement {
                Some(statement) if strictness == Strictness::Rfc && !statement.is_in_rfc_form(whole) => {}
                Some(statement) => parser.read(statement),
                None => parser.not_understood(content),
            }
        } else if trim(whole).is_empty() {
            parser.after_blank = true;
        }
        parser.look_for_second_directive(whole);
    }
    let mut parsed = parser.parsed;
    if parsed.contents.blocks.is_empty() && starts_with_markup(text) {
        let help = "this is often an error page or a login page; put the plain text of the rules in its place";
        let notice = Notice::warning(Code::Html, 1, "this is an HTML page, not a robots.txt", help);
        parsed.notices = vec![Notice { severity: Severity::Error, ..notice }];
    }
    parsed
}

pub fn starts_with_markup(text: &[u8]) -> bool {
    matches!(trim(text), [b'<', next, ..] if next.is_ascii_alphabetic() || b"!?".contains(next))
}

impl Parser<'_> {
    fn read(&mut self, Statement { directive, value, well_spelt }: Statement) {
        match directive {
            Directive::Informative => return,
            Directive::Signal(vocabulary) => return self.signal(vocabulary, value),
            _ => {}
        }
        let name = directive.name();
        if !well_spelt {
            self.warn(
                Code::Misspelt,
                format!("read as `{name}:`, but some crawlers will skip it"),
                format!("write `{name}:`"),
            );
        }
        if directive == Directive::UserAgent {
            return self.user_agent(value);
        }
        if self.parsed.contents.blocks.is_empty() {
            let message = format!("`{name}` comes before any `User-agent` line, so it binds nobody");
            return self.warn(Code::OutsideGroup, message, "put `User-agent: *` above it");
        }
        self.taking_names = false;
        match directive {
            Directive::Allow | Directive::Disallow => self.rule(value, directive == Directive::Allow),
            _ => self.timing(directive, value),
        }
    }

    fn not_understood(&mut self, content: &[u8]) {
        let starts = |word: &[u8]| content.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
        let help = if starts(b"noindex") {
            "search engines dropped `Noindex`; use `Disallow`, or a robots meta tag on the page"
        } else if content.contains(&0) {
            "it holds NUL bytes, as UTF-16 without a byte-order mark does; save the file as UTF-8"
        } else if !content[0].is_ascii() {
            "it starts with a stray or invisible character; retype it and save the file as UTF-8"
        } else if starts(b"/") {
            "put `Disallow:` or `Allow:` before the path"
        } else {
            "start a comment with `#`, or write a directive such as `Disallow: /path`"
        };
        self.warn(Code::NotUnderstood, "this line is not understood and is skipped", help);
    }

    fn user_agent(&mut self, value: &[u8]) {
        if !self.taking_names {
            let previous = self.block_named_at.take().filter(|_| !self.block_has_rule_line);
            self.joined_by_rfc = previous.map(|line| self.joined_by_rfc.unwrap_or(line));
            self.parsed.contents.blocks.push(Block { first_line: self.line, ..Block::default() });
            self.block_timing_count = 0;
            self.taking_names = true;
            self.block_has_rule_line = false;
        } else if self.after_blank {
            self.warn(
                Code::BlankInGroup,
                "a blank line does not end a group: the names above it get the rules below too",
                "remove the blank line, or end the group above with an empty `Disallow:`",
            );
        }
        self.after_blank = false;
        let name = if self.strictness == Strictness::Rfc { value } else { self.name(value) };
        if name.is_empty() {
            return self.warn(Code::EmptyName, "this `User-agent` line names nobody", "write `*` or a crawler's name");
        }
        self.block_named_at.get_or_insert(self.line);
        self.block().has_names = true;
        let mention = Mention { start: self.start_of(name) as u32, length: name.len() as u32, line: self.line };
        self.parsed.contents.mentions.push(mention);
    }

    fn name<'a>(&mut self, value: &'a [u8]) -> &'a [u8] {
        if second_directive_after_name(value).is_some() {
            let message = "a second directive on a `User-agent` line is skipped";
            self.warn(Code::TwoDirectives, message, "give each directive a line of its own");
            // The author meant the group to end here; joining the next one could ban everybody.
            (self.taking_names, self.block_has_rule_line) = (false, true);
        }
        name_in(value)
    }

    fn look_for_second_directive(&mut self, whole: &[u8]) {
        let notices = &self.parsed.notices;
        let is_reported =
            |last: &Notice| last.line == self.line && matches!(last.code, Code::TwoDirectives | Code::NotUnderstood);
        if notices.len() <= MAX_NOTICES
            && !notices.last().is_some_and(is_reported)
            && let Some(second) = appended_directive(whole)
        {
            let message =
                format!("`{}` does not start a line, so no crawler reads it as a directive", printable(second, 60));
            self.warn(
                Code::TwoDirectives,
                message,
                "put a line break before it; a file that was joined to this one may lack its last",
            );
        }
    }

    fn rule(&mut self, value: &[u8], allow: bool) {
        self.block_has_rule_line = true;
        if value.is_empty() {
            self.block().opens_site = true;
            return;
        }
        if is_full_url(value) {
            return self.warn(
                Code::FullUrl,
                "a full URL is not a rule and is not enforced",
                "keep only the path, from its first `/`",
            );
        }
        if !matches!(value[0], b'/' | b'*') {
            if self.strictness == Strictness::Rfc {
                return;
            }
            let meant = printable(value, 60);
            self.warn(
                Code::MissingSlash,
                format!("enforced as `/{meant}`, though many crawlers ignore a rule without its slash"),
                format!("write `/{meant}`, or `/*{meant}` to match anywhere in the path"),
            );
        } else if value.windows(2).any(|pair| matches!(pair, [b' ' | b'\t' | b',' | b'|', b'/'])) {
            self.warn(
                Code::SeveralPaths,
                "this is read as one path, not as a list of them",
                "give each path a line of its own",
            );
        }
        if str::from_utf8(value).is_err() {
            self.warn(
                Code::NotUtf8,
                "this path is not UTF-8, so it matches only those very bytes",
                "save the file as UTF-8",
            );
        }
        if !allow && let Some(first) = self.joined_by_rfc.take() {
            let message = format!(
                "Google reads this group and the next as one, and applies line {} to both; robotgate does not",
                self.line
            );
            self.push(Notice::warning(Code::Grouping, first, message, "end this group with an empty `Disallow:` line"));
        }
        self.add_rule(Rule { pattern: Pattern::parse(value, self.case), allow, line: self.line }, self.start_of(value));
    }

    fn add_rule(&mut self, rule: Rule, written_at: usize) {
        let block = self.block();
        block.has_allow_rule |= rule.allow;
        block.has_disallow_rule |= !rule.allow;
        block.opens_site |= rule.allow && rule.pattern.matches(b"/");
        let Contents { blocks, rules, .. } = &mut self.parsed.contents;
        let block_number = blocks.len() as u32 - 1;
        if let Some(pattern) = rule.pattern.folder_of_index_page().filter(|_| rule.allow) {
            self.parsed.allows_an_index_page = true;
            rules.add_for_google(Rule { pattern, ..rule }, written_at, block_number);
        }
        rules.add(rule, written_at, block_number);
        self.parsed.rule_count += 1;
    }

    fn timing(&mut self, directive: Directive, value: &[u8]) {
        let (line, name) = (self.line, directive.name());
        if self.block_timing_count >= MAX_TIMING_LINES {
            let message = format!("a group may have {MAX_TIMING_LINES} timing lines; this one is skipped");
            return self.warn(Code::TooManyTimingLines, message, "merge or remove some");
        }
        let timing = match TimingLine::parse(directive, str::from_utf8(value).unwrap_or_default(), line) {
            Ok(Some(timing)) => timing,
            Ok(None) => return,
            Err(help) => {
                return self.warn(
                    Code::BadValue,
                    format!("this `{name}` value is not understood and is skipped"),
                    help,
                );
            }
        };
        self.parsed.contents.timing.push(timing);
        self.block_timing_count += 1;
        if timing.window().is_some_and(|window| window.minutes() == 1) {
            self.warn(
                Code::OneMinuteWindow,
                "this window starts and ends in the same minute, so it is one minute long",
                "write `0000-2359` for the whole day",
            );
        }
    }

    /// As in RFC 9309, it does not end a run of `User-agent` lines.
    fn signal(&mut self, vocabulary: Vocabulary, value: &[u8]) {
        let Contents { blocks, signals, .. } = &mut self.parsed.contents;
        if !blocks.is_empty() && signals.len() < MAX_SIGNALS {
            signals.push(Signal::parse(vocabulary, value, self.case, self.line));
        } else if self.parsed.skipped_signals.len() < MAX_NOTICES {
            self.parsed.skipped_signals.push(self.line);
        }
    }

    /// `part` is a slice of the text.
    fn start_of(&self, part: &[u8]) -> usize {
        part.as_ptr().addr() - self.text.as_ptr().addr()
    }

    fn block(&mut self) -> &mut Block {
        self.parsed.contents.blocks.last_mut().expect("lines before the first group are skipped earlier")
    }

    fn warn(&mut self, code: Code, message: impl Into<String>, help: impl Into<String>) {
        if self.parsed.notices.len() <= MAX_NOTICES {
            self.push(Notice::warning(code, self.line, message, help));
        }
    }

    fn push(&mut self, notice: Notice) {
        let notices = &mut self.parsed.notices;
        if notices.len() < MAX_NOTICES {
            notices.push(notice);
        } else if notices.len() == MAX_NOTICES {
            let message = format!("after {MAX_NOTICES} findings the rest are not listed");
            notices.push(Notice::warning(Code::TooMany, self.line, message, "fix those above and check again"));
        }
    }
}
