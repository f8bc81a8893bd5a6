//! Peels off what syslog, the journal, Docker and Kubernetes put before a server's line.

/// Gives the rest of a line that starts with its kind of prefix.
type Prefix = fn(&[u8]) -> Option<&[u8]>;

const PREFIXES: [Prefix; 8] =
    [colour, syslog_priority, syslog_time, iso_time, container_name, container_stream, pod_name, syslog_tag];

/// Takes off the outermost prefix.
pub fn peel(line: &[u8]) -> Option<&[u8]> {
    // Most lines have none, and start with an address and a dash.
    let has_dash = after_words(line, 1).is_some_and(|rest| rest.starts_with(b"- "));
    if has_dash && line[0].is_ascii_digit() && !has_shape(line, b"9999-") {
        return None;
    }
    PREFIXES.iter().find_map(|prefix| prefix(line)).map(<[u8]>::trim_ascii_start)
}

/// Caddy's console format: a time, a level, a logger and a message, each ended by a tab, and then JSON.
pub fn split_console_line(line: &[u8]) -> Option<(&[u8], &[u8])> {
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
