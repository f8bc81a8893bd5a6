//! Reads a line in whichever format and wrappers it has.

use std::cell::OnceCell;

use super::field::{Field, Fields, Meaning};
use super::format::LogFormat;
use super::json::{JsonLine, with_valid_escapes};
use super::known_formats::KNOWN_FORMATS;
use super::record::{LineKind, LogRecord, Memory};
use super::w3c::Columns;
use super::wrappers::{peel, split_console_line};

/// No real line has more prefixes and envelopes around it.
const MAX_WRAPPERS: u8 = 12;

#[derive(Default)]
pub struct LineParser {
    /// Tried before the known ones.
    own_format: Option<LogFormat>,
    columns: Columns,
    memory: Memory,
}

impl LineParser {
    pub fn new(own_format: Option<LogFormat>) -> Self {
        Self { own_format, ..Self::default() }
    }

    /// Each line may be in any of the formats.
    pub fn parse(&mut self, line: &[u8], record: &mut LogRecord) -> LineKind {
        self.unwrap(line, record, MAX_WRAPPERS).unwrap_or(LineKind::Unreadable)
    }

    /// The innermost reading comes first. What looked like a prefix may turn out to be the format's own start.
    fn unwrap(&mut self, line: &[u8], record: &mut LogRecord, wrappers: u8) -> Option<LineKind> {
        let wrappers = wrappers.checked_sub(1)?;
        let is_json = line.starts_with(b"{");
        if !is_json && let Some(kind) = peel(line).and_then(|inner| self.unwrap(inner, record, wrappers)) {
            return Some(kind);
        }
        if line.starts_with(b"#") {
            self.columns.note_directive(line);
            return Some(LineKind::NothingToJudge);
        }
        let known = if is_json { &[][..] } else { &*KNOWN_FORMATS };
        for format in self.own_format.iter().chain(known) {
            let mut fields = Fields::default();
            if format.read(line, &mut fields)
                && let Some(kind) = record.fill(&fields, &mut self.memory)
            {
                return Some(kind);
            }
        }
        if is_json {
            let repaired = OnceCell::new();
            let json = JsonLine::parse(line)
                .or_else(|| JsonLine::parse(repaired.get_or_init(|| with_valid_escapes(line)).as_ref()?))?;
            let fields = json.fields();
            let inner = fields.get(Meaning::WrappedLine);
            let wrapped = inner.and_then(|inner| self.unwrap(inner.trim_ascii(), record, wrappers));
            return wrapped.or_else(|| record.fill(&fields, &mut self.memory));
        }
        match self.columns.read(line) {
            Some(fields) => record.fill(&fields, &mut self.memory),
            None => self.read_console_line(line, record),
        }
    }

    fn read_console_line(&mut self, line: &[u8], record: &mut LogRecord) -> Option<LineKind> {
        let (time, json) = split_console_line(line)?;
        let json = JsonLine::parse(json)?;
        let mut fields = json.fields();
        fields.set(Field::named("ts")?, time);
        record.fill(&fields, &mut self.memory)
    }
}
