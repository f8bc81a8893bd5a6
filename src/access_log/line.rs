//! Reads a line in whichever format it has, after peeling off what syslog, the journal, Docker and Kubernetes put
//! before it. In JSON, whichever server wrote it, a nested key is named as `request.headers.User-Agent`.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::field::{Field, Fields, Meaning};
use super::format::{KNOWN_FORMATS, LogFormat};
use super::record::{LineKind, LogRecord, Memory};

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

/// Reads the W3C extended format of IIS and CloudFront, in which a `#Fields:` line names the columns.
#[derive(Default)]
struct Columns(Vec<Option<Field>>);

impl Columns {
    /// Takes a line that starts with `#`. The columns may change within a file.
    fn note_directive(&mut self, line: &[u8]) {
        if let Some(names) = line.strip_prefix(b"#Fields:") {
            self.0 = String::from_utf8_lossy(names).split_ascii_whitespace().map(Field::named).collect();
        }
    }

    fn read<'a>(&self, line: &'a [u8]) -> Option<Fields<'a>> {
        let separator = if line.contains(&b'\t') { b'\t' } else { b' ' };
        let values = || line.split(|byte| *byte == separator);
        if values().count() != self.0.len() {
            return None;
        }
        let mut fields = Fields::default();
        let named = self.0.iter().zip(values()).filter_map(|(field, value)| Some(((*field)?, value)));
        named.for_each(|(field, value)| fields.set(field, value));
        Some(fields)
    }
}

/// Gives the rest of a line that starts with its kind of prefix.
type Prefix = fn(&[u8]) -> Option<&[u8]>;

const PREFIXES: [Prefix; 8] =
    [colour, syslog_priority, syslog_time, iso_time, container_name, container_stream, pod_name, syslog_tag];

/// Takes off the outermost prefix.
fn peel(line: &[u8]) -> Option<&[u8]> {
    // Most lines have none, and start with an address and a dash.
    let has_dash = after_words(line, 1).is_some_and(|rest| rest.starts_with(b"- "));
    if has_dash && line[0].is_ascii_digit() && !has_shape(line, b"9999-") {
        return None;
    }
    PREFIXES.iter().find_map(|prefix| prefix(line)).map(<[u8]>::trim_ascii_start)
}

/// Caddy's console format: a time, a level, a logger and a message, each ended by a tab, and then JSON.
fn split_console_line(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let json = &line[memchr::memmem::find(line, b"\t{")? + 1..];
    Some((line.split(|byte| *byte == b'\t').next()?, json))
}

/// `<190>`, and the rest of an RFC 5424 header: `1 TIME HOST APP PID ID -`.
fn syslog_priority(line: &[u8]) -> Option<&[u8]> {
    let numbered = line.strip_prefix(b"<")?;
    let rest = numbered[numbered.iter().take_while(|byte| byte.is_ascii_digit()).count()..].strip_prefix(b">")?;
    if !rest.starts_with(b"1 ") {
        return Some(rest);
    }
    match after_words(rest, 6)? {
        [b'-', b' ', message @ ..] => Some(message),
        data => Some(&data[memchr::memmem::find(data, b"] ")? + 2..]),
    }
}

/// `Jan  5 10:00:00`.
fn syslog_time(line: &[u8]) -> Option<&[u8]> {
    has_shape(line, b"aaa ?9 99:99:99").then(|| after_words(line, 3))?
}

/// `2026-01-05T10:00:00.004Z`.
fn iso_time(line: &[u8]) -> Option<&[u8]> {
    has_shape(line, b"9999-99-99T99:99:99").then(|| after_words(line, 1))?
}

/// Compose's `web-1  |`.
fn container_name(line: &[u8]) -> Option<&[u8]> {
    let rest = after_words(line, 1)?.strip_prefix(b"|")?;
    rest.strip_prefix(b" ").or_else(|| colour(rest))
}

/// A terminal's `ESC[0;33m`, which Compose and nginx-proxy put around a name.
fn colour(line: &[u8]) -> Option<&[u8]> {
    let codes = line.strip_prefix(b"\x1b[")?;
    codes[codes.iter().take_while(|byte| byte.is_ascii_digit() || **byte == b';').count()..].strip_prefix(b"m")
}

/// The container runtime's `stdout F`.
fn container_stream(line: &[u8]) -> Option<&[u8]> {
    line.strip_prefix(b"stdout F ").or_else(|| line.strip_prefix(b"stderr F "))
}

/// kubectl's `[pod/web/nginx]`.
fn pod_name(line: &[u8]) -> Option<&[u8]> {
    line.starts_with(b"[pod/").then(|| after_words(line, 1))?
}

/// `web1 nginx[812]:`, with or without the host.
fn syslog_tag(line: &[u8]) -> Option<&[u8]> {
    let is_tag =
        |word: &[u8]| word.strip_suffix(b":").is_some_and(|name| !name.iter().any(|byte| matches!(byte, b':' | b'"')));
    after_words(line, 1 + line.split(|byte| *byte == b' ').take(2).position(is_tag)?)
}

fn after_words(line: &[u8], count: usize) -> Option<&[u8]> {
    (0..count).try_fold(line, |rest, _| Some(rest[rest.iter().position(|byte| *byte == b' ')?..].trim_ascii_start()))
}

/// In `shape`, `9` is a digit, `a` a letter and `?` anything.
fn has_shape(line: &[u8], shape: &[u8]) -> bool {
    let fits = |(byte, wanted): (&u8, &u8)| match wanted {
        b'9' => byte.is_ascii_digit(),
        b'a' => byte.is_ascii_alphabetic(),
        b'?' => true,
        _ => byte == wanted,
    };
    line.len() >= shape.len() && line.iter().zip(shape).all(fits)
}

/// The values that mean something here, as text.
pub struct JsonLine<'a>(Vec<(Field, Cow<'a, str>)>);

impl<'a> JsonLine<'a> {
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        let mut found = Self(Vec::with_capacity(16));
        let mut deserializer = serde_json::Deserializer::from_slice(line);
        Collector { key: &mut String::new(), found: &mut found }.deserialize(&mut deserializer).ok()?;
        deserializer.end().ok().map(|()| found)
    }

    pub fn fields(&self) -> Fields<'_> {
        let mut fields = Fields::default();
        self.0.iter().for_each(|(field, text)| fields.set(*field, text.as_bytes()));
        fields
    }
}

/// Apache, and nginx without `escape=json`, write `\xC3` into a string, which JSON does not allow. In a URL,
/// `%C3` means the same. `None` for a line that has no such escape.
fn with_valid_escapes(line: &[u8]) -> Option<Vec<u8>> {
    memchr::memmem::find(line, b"\\x")?;
    let (mut valid, mut rest) = (Vec::with_capacity(line.len()), line);
    while let Some((escape, after)) = memchr::memchr(b'\\', rest).and_then(|at| rest.split_at_checked(at + 2)) {
        match escape.strip_suffix(b"\\x") {
            Some(before) => valid.extend([before, b"%"].concat()),
            None => valid.extend_from_slice(escape),
        }
        rest = after;
    }
    valid.extend_from_slice(rest);
    Some(valid)
}

struct Collector<'c, 'a> {
    key: &'c mut String,
    found: &'c mut JsonLine<'a>,
}

#[derive(serde::Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl<'a> Collector<'_, 'a> {
    fn keep<E>(self, text: impl FnOnce() -> Cow<'a, str>) -> Result<(), E> {
        self.found.0.extend(Field::of_key(self.key).map(|field| (field, text())));
        Ok(())
    }
}

impl<'a> DeserializeSeed<'a> for Collector<'_, 'a> {
    type Value = ();

    fn deserialize<D: Deserializer<'a>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'a> Visitor<'a> for Collector<'_, 'a> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("any value")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<(), M::Error> {
        let outer = self.key.len();
        while let Some(Key(name)) = map.next_key()? {
            self.key.extend([if outer == 0 { "" } else { "." }, &name]);
            map.next_value_seed(Collector { key: self.key, found: self.found })?;
            self.key.truncate(outer);
        }
        Ok(())
    }

    /// Caddy gives a header as the list of its lines. The first counts.
    fn visit_seq<S: SeqAccess<'a>>(self, mut list: S) -> Result<(), S::Error> {
        list.next_element_seed(self)?;
        while list.next_element::<IgnoredAny>()?.is_some() {}
        Ok(())
    }

    fn visit_borrowed_str<E: Error>(self, text: &'a str) -> Result<(), E> {
        self.keep(|| text.into())
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<(), E> {
        self.keep(|| text.to_owned().into())
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<(), E> {
        self.keep(|| number.to_string().into())
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<(), E> {
        self.keep(|| number.to_string().into())
    }

    /// Always with a decimal point, which tells the unit.
    fn visit_f64<E: Error>(self, number: f64) -> Result<(), E> {
        self.keep(|| format!("{number:.6}").into())
    }

    fn visit_bool<E: Error>(self, value: bool) -> Result<(), E> {
        self.keep(|| if value { "true" } else { "false" }.into())
    }

    fn visit_unit<E: Error>(self) -> Result<(), E> {
        self.keep(|| "".into())
    }
}
