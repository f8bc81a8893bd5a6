//! Writes a robots.txt again, so that a strict parser finds in it what our forgiving one does.

use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::directive::{Directive, Statement, is_full_url, name_in};
use super::file::Robots;
use super::names::MAX_NAME_BYTES;
use super::rule::Line;
use super::tables::{Block, directive_of, lines_from};
use crate::text::printable;

const NOT_IN_A_RULE: &AsciiSet = &CONTROLS.add(b' ');

/// Text that stops growing once it is over its limit. Escapes can make a file three times as long.
struct Written {
    text: Vec<u8>,
    limit: usize,
}

/// Only lines with a slip are changed. Every group is ended, so that more may follow.
///
/// `None` if that takes more than `limit` bytes.
pub fn in_rfc_form(robots: &Robots, limit: usize) -> Option<Vec<u8>> {
    let text = robots.text().trim_ascii_end();
    // With room for additions, since growing would copy it.
    let mut written = Written { text: Vec::with_capacity(limit.min(text.len() + text.len() / 2)), limit };
    let (mut blocks, mut current) = (robots.compiled().tables.blocks.iter().peekable(), None);
    for (line, _, raw) in lines_from(text, 1, 0) {
        if let Some(next) = blocks.next_if(|block| block.first_line == line) {
            written.end_group(current);
            current = Some(next).filter(|block| block.has_names);
        }
        written.line(raw, current.is_some());
        written.push(b"\n");
    }
    written.end_group(current);
    (written.text.len() <= limit).then_some(written.text)
}

/// One line of a group, without its comment. If that takes more than `limit` bytes, it is cut off after those.
pub fn line_in_rfc_form(robots: &Robots, line: Line, limit: usize) -> Vec<u8> {
    let mut written = Written { text: Vec::new(), limit };
    written.line(robots.directive(line), true);
    written.text
}

impl Written {
    /// RFC 9309 joins a group without an Allow or a Disallow line to the next one.
    fn end_group(&mut self, block: Option<&Block>) {
        if block.is_some_and(|block| !block.has_allow_rule && !block.has_disallow_rule && !block.opens_site) {
            self.push(b"Disallow:\n");
        }
    }

    fn line(&mut self, raw: &[u8], is_in_group: bool) {
        let content = directive_of(raw);
        let Some(statement) = Statement::parse(content) else {
            // It may be a directive that only some crawler knows.
            let is_harmless = content.is_empty() || content[0].is_ascii_alphabetic() && content.contains(&b':');
            return if is_harmless { self.push_as_utf8(raw) } else { self.comment(raw) };
        };
        let (value, may_stay) = (statement.value, statement.well_spelt && raw.is_ascii());
        match statement.directive {
            Directive::Informative => self.push_as_utf8(raw),
            // After a `User-agent` line without a name has gone, a signal too would fall to the group above.
            _ if !is_in_group => self.comment(raw),
            Directive::Signal(_) => self.push_as_utf8(raw),
            Directive::UserAgent => match printable(name_in(value), MAX_NAME_BYTES).as_bytes() {
                b"" => self.comment(raw),
                name if may_stay && name == value => self.push(raw),
                name => self.directive(Directive::UserAgent, name),
            },
            Directive::Allow | Directive::Disallow if is_full_url(value) => self.comment(raw),
            Directive::Allow | Directive::Disallow if !value.is_empty() => {
                let has_slash = matches!(value[0], b'/' | b'*');
                if may_stay && has_slash && value.iter().all(u8::is_ascii_graphic) {
                    return self.push(raw);
                }
                self.push(statement.directive.name().as_bytes());
                self.push(if has_slash { b": " } else { b": /" });
                percent_encode(value, NOT_IN_A_RULE).for_each(|part| self.push(part.as_bytes()));
            }
            _ if may_stay => self.push(raw),
            directive => self.directive(directive, value),
        }
    }

    fn directive(&mut self, directive: Directive, value: &[u8]) {
        self.push(directive.name().as_bytes());
        self.push(if value.is_empty() { b":" } else { b": " });
        self.push_as_utf8(value);
    }

    fn comment(&mut self, raw: &[u8]) {
        self.push(b"# ");
        self.push_as_utf8(raw);
    }

    fn push_as_utf8(&mut self, bytes: &[u8]) {
        for chunk in bytes.utf8_chunks() {
            self.push(chunk.valid().as_bytes());
            self.push(if chunk.invalid().is_empty() { b"" } else { "\u{fffd}".as_bytes() });
        }
    }

    fn push(&mut self, bytes: &[u8]) {
        let room = self.limit + 1 - self.text.len();
        self.text.extend_from_slice(&bytes[..bytes.len().min(room)]);
    }
}
