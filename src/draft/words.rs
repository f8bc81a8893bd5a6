//! What a part of a URL looks like, and the plain words that sites of all kinds use for their views.

use std::sync::LazyLock;

use foldhash::HashMap;

use crate::message::is_tracking_key;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PathWord {
    /// What follows it is no page of its own.
    View,
    /// It may also name a section with articles, as `archive` does.
    MaybeView,
    Calendar,
    /// What follows it is an asset, even without an extension.
    Assets,
    /// What people have written, even where it has only a number.
    Writings,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KeyWord {
    /// It sorts, filters, searches, or picks a version.
    View,
    /// It says which thing a program is to show.
    Name,
    Page,
    /// It changes nothing, and people bring it along from elsewhere.
    Tracking,
}

const LEAST_LATE_DATES: usize = 5;

const PATH_WORDS: [(PathWord, &str); 5] = [
    (PathWord::View, "annotate blame changeset commit commits diff revisions search"),
    (
        PathWord::MaybeView,
        "archive atom compare embed export feed filter find history log media patch plain print raw rev revision rss \
         snapshot sort trackback",
    ),
    (PathWord::Calendar, "agenda calendar"),
    (PathWord::Assets, "assets attachments avatar avatars fonts images img repo-avatars static thumb thumbs uploads"),
    (
        PathWord::Writings,
        "article articles bug bugs chapter chapters discussion discussions episode episodes issue issues lesson lessons \
         merge_requests post posts pull pulls question questions thread threads ticket tickets topic topics",
    ),
];

const KEY_WORDS: [(KeyWord, &str); 4] = [
    (
        KeyWord::View,
        "add-to-cart diff dir jsessionid keywords limit next offset ofs oldid per_page phpsessid print printable q query \
         rev revision s sid ver version",
    ),
    (KeyWord::Name, "article cat category id item name p post product slug t tag thread title topic v"),
    (KeyWord::Page, "page paged start"),
    (KeyWord::Tracking, "ref source"),
];

const STARTS_OF_VIEW_KEYS: [&str; 10] =
    ["add_to", "facet", "filter", "order_by", "orderby", "redirect", "reply", "return", "search", "sort"];

fn table<Meaning: Copy>(words: &[(Meaning, &'static str)]) -> HashMap<&'static [u8], Meaning> {
    words.iter().flat_map(|(meaning, words)| words.split(' ').map(|word| (word.as_bytes(), *meaning))).collect()
}

pub fn path_word(segment: &[u8]) -> Option<PathWord> {
    static TABLE: LazyLock<HashMap<&[u8], PathWord>> = LazyLock::new(|| table(&PATH_WORDS));
    let stem = segment.split(|byte| *byte == b'.').next().filter(|_| is_a_program(segment));
    TABLE.get(stem.unwrap_or(segment)).copied()
}

pub fn key_word(key: &[u8]) -> Option<KeyWord> {
    static TABLE: LazyLock<HashMap<&[u8], KeyWord>> = LazyLock::new(|| table(&KEY_WORDS));
    let key = key.to_ascii_lowercase();
    TABLE.get(&key[..]).copied().or(match &key[..] {
        b"order" | b"session" | b"sessionid" | b"session_id" => Some(KeyWord::View),
        _ if key.is_empty() || key.ends_with(b"id") => Some(KeyWord::Name),
        _ if STARTS_OF_VIEW_KEYS.iter().any(|start| key.starts_with(start.as_bytes())) => Some(KeyWord::View),
        _ => is_tracking_key(&key).then_some(KeyWord::Tracking),
    })
}

pub fn is_number(text: &[u8]) -> bool {
    !text.is_empty() && text.iter().all(u8::is_ascii_digit)
}

pub fn number(text: &[u8]) -> Option<u32> {
    str::from_utf8(text).ok().filter(|_| is_number(text))?.parse().ok()
}

/// As version control names a version. A shorter hash may as well name a picture or a paste.
pub fn has_version_hash(text: &[u8]) -> bool {
    text.len() >= 40 && text.split(|byte| !byte.is_ascii_hexdigit()).any(|run| matches!(run.len(), 40 | 64))
}

pub fn is_short_hash(text: &[u8]) -> bool {
    text.len() >= 7 && text.iter().all(u8::is_ascii_hexdigit) && !is_number(text)
}

pub fn is_an_archive(name: &[u8]) -> bool {
    [".zip", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".bundle"].iter().any(|end| name.ends_with(end.as_bytes()))
}

pub fn is_a_program(name: &[u8]) -> bool {
    [".php", ".cgi", ".pl", ".asp", ".aspx", ".jsp", ".cfm"].iter().any(|end| name.ends_with(end.as_bytes()))
}

/// As the page to go back to after a sign-in.
pub fn is_a_url(value: &[u8]) -> bool {
    ["/", "%2F", "%2f", "http:", "https:", "http%3", "https%3"].iter().any(|start| value.starts_with(start.as_bytes()))
}

/// The year of `2026-01`, `2026-01-05` or `20260105`, and of a year and a month in two parts.
pub fn year_of_date(text: &[u8], next: Option<&[u8]>) -> Option<u32> {
    let (year, rest) = text.split_at_checked(4)?;
    let month = match rest {
        [] => next?,
        [b'-', month @ ..] => month.split(|byte| *byte == b'-').next().filter(|_| month.len() <= 5)?,
        _ if matches!(rest.len(), 2 | 4) && is_number(rest) => &rest[..2],
        _ => return None,
    };
    number(year)
        .filter(|year| (1000..4000).contains(year) && number(month).is_some_and(|month| (1..=12).contains(&month)))
}

/// Whether so many of these years lie so far ahead that nothing can have been written in them.
pub fn reach_the_future(years: impl Iterator<Item = u32>, year_of_the_log: u32) -> bool {
    years.filter(|year| *year > year_of_the_log + 1).count() >= LEAST_LATE_DATES
}

/// Whether a Referer is a search engine's page. Its own name stands before the top-level domain, or before `co.uk`.
pub fn is_a_search_engine(referer: &[u8]) -> bool {
    const NAMES: [&str; 17] = [
        "google",
        "googlequicksearchbox",
        "bing",
        "duckduckgo",
        "yahoo",
        "yandex",
        "ya",
        "baidu",
        "ecosia",
        "qwant",
        "startpage",
        "brave",
        "kagi",
        "naver",
        "seznam",
        "sogou",
        "mojeek",
    ];
    let host = referer.split(|byte| *byte == b'/').nth(2).unwrap_or_default();
    let is_search = !host.starts_with(b"mail.") && !host.starts_with(b"docs.");
    is_search
        && host.rsplit(|byte| *byte == b'.').take(3).any(|label| NAMES.iter().any(|name| name.as_bytes() == label))
}

/// Whether a client's text may go into a rule. It then cannot end the line, start a comment or be a wildcard.
pub fn is_safe_in_a_rule(text: &[u8]) -> bool {
    // An escape of an ASCII character is read in different ways by different parsers.
    let is_escape =
        |rest: &[u8]| matches!(rest, [b'8' | b'9' | b'A'..=b'F' | b'a'..=b'f', low, ..] if low.is_ascii_hexdigit());
    let is_safe = |(at, byte): (usize, &u8)| {
        byte.is_ascii_alphanumeric() || b"/?&=-_.~:@+,".contains(byte) || *byte == b'%' && is_escape(&text[at + 1..])
    };
    text.iter().enumerate().all(is_safe)
}
