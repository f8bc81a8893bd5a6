//! Reads lines by a format in the syntax of nginx's `log_format`.

use std::str::FromStr;
use std::sync::LazyLock;

use memchr::{memchr, memchr2};

use super::field::{Field, Fields, Meaning};
use crate::diagnostic::Mistake;

/// A field may contain the text that ends it. This bounds the work of trying further ends in one line.
const MAX_RETRIES: u32 = 64;

/// As `05/Jan/2026:10:00:00 +0000`.
const LOCAL_TIME_BYTES: usize = 26;

#[derive(Clone, Debug)]
pub struct LogFormat {
    start: Vec<u8>,
    parts: Vec<Part>,
}

/// A variable, and the text after it.
#[derive(Clone, Debug)]
struct Part {
    field: Option<Field>,
    then: Vec<u8>,
    end: End,
    min_bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum End {
    /// Where `then` first stands.
    First,
    /// Wherever `then` stands, if the rest of the line fits.
    Any,
    /// At the first quote that is not escaped.
    Quote,
    /// Where a path starts, as in `$host$request_uri`.
    Slash,
    Line,
}

/// For a format that a user gives.
impl FromStr for LogFormat {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        let format = Self::compile(&without_directive(text).replace("$uri$is_args$args", "$request_uri"))?;
        let needed: [(&[Meaning], &str, &str); 3] = [
            (&[Meaning::StartTime, Meaning::EndTime], "time", "$time_local, $time_iso8601 or $msec"),
            (&[Meaning::RequestLine, Meaning::Target, Meaning::Path], "path", "$request or $request_uri"),
            (&[Meaning::UserAgent], "User-Agent", "$http_user_agent"),
        ];
        let has = |meanings: &[Meaning]| {
            format.parts.iter().filter_map(|part| part.field).any(|field| meanings.contains(&field.meaning))
        };
        match needed.iter().find(|(meanings, ..)| !has(meanings)) {
            Some((_, what, names)) => Err(Mistake::new(
                format!("the format has no {what}"),
                format!("it needs {names}, and single quotes around it so that the shell keeps each $"),
            )),
            None => Ok(format),
        }
    }
}

impl LogFormat {
    pub(super) fn compile(text: &str) -> Result<Self, Mistake> {
        let mut pieces = text.split('$');
        let start = pieces.next().unwrap_or_default();
        let variables: Vec<(&str, &str)> = pieces.map(split_name).collect();
        let mut parts = Vec::new();
        let mut before = start;
        for (place, &(name, then)) in variables.iter().enumerate() {
            let next = variables.get(place + 1).map(|(next, _)| *next);
            let end = match (then, next) {
                ("", None) => End::Line,
                ("", Some("request_uri" | "uri")) => End::Slash,
                ("", Some(next)) => {
                    let message = format!("nothing shows where ${name} ends and ${next} starts");
                    return Err(Mistake::new(message, "write one name, such as $unused, for both"));
                }
                _ if before.ends_with('"') && then.starts_with('"') => End::Quote,
                _ if name == "_" => End::First,
                _ => End::Any,
            };
            let min_bytes = if name == "time_local" && then.starts_with(' ') { LOCAL_TIME_BYTES } else { 0 };
            parts.push(Part { field: Field::named(name), then: then.into(), end, min_bytes });
            before = then;
        }
        Ok(Self { start: start.into(), parts })
    }

    /// Sets fields only if the whole line fits.
    pub(super) fn read<'a>(&self, line: &'a [u8], fields: &mut Fields<'a>) -> bool {
        fields.is_escaped = true;
        after(&self.start, line).is_some_and(|rest| read_parts(&self.parts, rest, fields, &mut { MAX_RETRIES }))
    }
}

/// People paste the whole directive, or its quoted pieces, from nginx.conf.
fn without_directive(text: &str) -> String {
    let text = text.trim();
    if !text.starts_with("log_format") && !text.starts_with('\'') {
        return text.into();
    }
    text.split('\'').skip(1).step_by(2).collect::<String>().replace("\\t", "\t").replace("\\\"", "\"")
}

/// What follows a `$`: a name, which may be in braces, and the text after it.
fn split_name(piece: &str) -> (&str, &str) {
    let braced = piece.strip_prefix('{').and_then(|inner| inner.split_once('}'));
    let length = piece.find(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    braced.unwrap_or_else(|| piece.split_at(length.unwrap_or(piece.len())))
}

fn read_parts<'a>(parts: &[Part], text: &'a [u8], fields: &mut Fields<'a>, retries: &mut u32) -> bool {
    let Some((part, later)) = parts.split_first() else { return text.is_empty() };
    let mut from = part.min_bytes;
    while let Some(end) = part.find_end(text, from) {
        let (value, rest) = text.split_at(end);
        let fits = part.field.is_none_or(|field| can_be(field.meaning, value));
        if fits && after(&part.then, rest).is_some_and(|rest| read_parts(later, rest, fields, retries)) {
            if let Some(field) = part.field {
                fields.set(field, value);
            }
            return true;
        }
        if part.end != End::Any || *retries == 0 {
            break;
        }
        (from, *retries) = (end + 1, *retries - 1);
    }
    false
}

impl Part {
    fn find_end(&self, text: &[u8], mut from: usize) -> Option<usize> {
        match self.end {
            End::Line => Some(text.len()),
            End::Slash => memchr(b'/', text),
            End::Quote => loop {
                from += memchr2(b'"', b'\\', text.get(from..)?)?;
                if text[from] == b'"' {
                    return Some(from);
                }
                from += 2;
            },
            End::First | End::Any => loop {
                // These fields are short, and a plain loop is done before `memchr` has started.
                let first = self.then[0];
                from += text.get(from..)?.iter().position(|byte| *byte == first)?;
                // nginx joins the values of several upstreams or proxies with `, `.
                let is_in_a_list = first == b' ' && text[..from].last() == Some(&b',');
                if !is_in_a_list && after(&self.then, &text[from..]).is_some() {
                    return Some(from);
                }
                from += 1;
            },
        }
    }
}

/// As `strip_prefix`, whose call to `memcmp` costs more than comparing these few bytes.
fn after<'a>(prefix: &[u8], text: &'a [u8]) -> Option<&'a [u8]> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.iter().zip(prefix).all(|(a, b)| a == b).then_some(rest)
}

/// A quick look at the value's shape, so that a line is not read by the wrong format.
fn can_be(meaning: Meaning, value: &[u8]) -> bool {
    let starts_with_digit = value.first().is_some_and(u8::is_ascii_digit);
    match meaning {
        Meaning::StartTime | Meaning::EndTime => starts_with_digit && memchr(b'[', value).is_none(),
        Meaning::Status | Meaning::Bytes => value.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'-' | b'+')),
        Meaning::Address | Meaning::AddressAndPort | Meaning::Host | Meaning::Method => !value.contains(&b' '),
        _ => true,
    }
}

/// The formats of plain text that need no `--log-format`, written as nginx would write them.
///
/// `$_` is a word that is of no use here. The other names that start with `_` are in `field.rs`.
///
/// They are tried in this order.
const FORMATS: [&str; 13] = [
    // The combined format of nginx, Apache, Traefik and Varnish.
    r#"$_who [$time_local] "$request" $status $bytes "$http_referer" "$http_user_agent"$_more"#,
    r#"$_who [$time_local] "$request" $status $bytes $unused "$http_referer" "$http_user_agent"$_more"#,
    // Nginx Proxy Manager, for proxy hosts and for others.
    r#"[$time_local] $_ $unused $status - $method $_ $host "$request_uri" [Client $remote_addr] [Length $bytes] $unused] "$http_user_agent"$unused"#,
    r#"[$time_local] $status - $method $_ $host "$request_uri" [Client $remote_addr] [Length $bytes] $unused] "$http_user_agent"$unused"#,
    // Envoy as Istio sets it up, and Envoy by default.
    r#"[$start_time] "$request" $status $_ $_ $_ "$_" $_ $bytes $duration $upstream_ms "$xff" "$http_user_agent" "$_" "$host" "$_" $_ $_ $_ $_address_and_port $unused"#,
    r#"[$start_time] "$request" $status $_ $_ $bytes $duration $upstream_ms "$xff" "$http_user_agent" "$_" "$host"$unused"#,
    // HAProxy's httplog and httpslog, with captured response headers, with request headers only, and with none.
    r#"$_address_and_port [$start_time] $_ $_ $_/$_/$_/$upstream_ms/$_ $status $bytes $_ $_ $_ $_ $_ {$_captures} {$_} "$request"$unused"#,
    r#"$_address_and_port [$start_time] $_ $_ $_/$_/$_/$upstream_ms/$_ $status $bytes $_ $_ $_ $_ $_ {$_captures} "$request"$unused"#,
    r#"$_address_and_port [$start_time] $_ $_ $_/$_/$_/$upstream_ms/$_ $status $bytes $_ $_ $_ $_ $_ "$request"$unused"#,
    // AWS's Application Load Balancer. Its time is when it answered.
    r#"$_ $time $_ $_address_and_port $_ $_ $upstream_time $_ $status $_ $_ $bytes "$request" "$http_user_agent"$unused"#,
    // AWS's Classic Load Balancer. Its time is when the request came.
    r#"$start_time $_ $_address_and_port $_ $_ $upstream_time $_ $status $_ $_ $bytes "$request" "$http_user_agent"$unused"#,
    // The common format. It is known so that the error can say what it lacks.
    r#"$_who [$time_local] "$request" $status $bytes"#,
    r#"$_who [$time_local] "$request" $status $bytes "$http_referer""#,
];

pub static KNOWN_FORMATS: LazyLock<[LogFormat; FORMATS.len()]> =
    LazyLock::new(|| FORMATS.map(|format| LogFormat::compile(format).expect("our own formats are valid")));
