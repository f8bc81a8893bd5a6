//! One line of robots.txt, split into its directive and value, and any second directive that was appended to it.

use super::signal::Vocabulary;

/// In a comment, a directive after one of these is commented out, quoted, or part of a longer word.
const BEFORE_A_QUOTED_DIRECTIVE: &[u8] = b"#\"'`([<*_:=";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Directive {
    UserAgent,
    Allow,
    Disallow,
    CrawlDelay,
    RequestRate,
    VisitTime,
    Signal(Vocabulary),
    /// Known to crawlers, and refuses nothing.
    Informative,
}

pub struct Statement<'a> {
    pub directive: Directive,
    pub value: &'a [u8],
    /// False where a crawler stricter than we are might skip the line.
    pub well_spelt: bool,
}

pub const SPELLINGS: &[(&str, Directive)] = &[
    ("disallow", Directive::Disallow),
    ("allow", Directive::Allow),
    ("user-agent", Directive::UserAgent),
    ("crawl-delay", Directive::CrawlDelay),
    ("request-rate", Directive::RequestRate),
    ("visit-time", Directive::VisitTime),
    ("sitemap", Directive::Informative),
    ("host", Directive::Informative),
    ("clean-param", Directive::Informative),
    ("content-signal", Directive::Signal(Vocabulary::ContentSignal)),
    ("content-usage", Directive::Signal(Vocabulary::ContentUsage)),
    ("license", Directive::Informative),
    ("schemamap", Directive::Informative),
];

/// Compared without hyphens, underscores and spaces, as [`SPELLINGS`] are on a second try.
const MISSPELLINGS: &[(&str, Directive)] = &[
    ("useragen", Directive::UserAgent),
    ("useragents", Directive::UserAgent),
    ("disalow", Directive::Disallow),
    ("dissallow", Directive::Disallow),
    ("dissalow", Directive::Disallow),
    ("diasllow", Directive::Disallow),
    ("disallaw", Directive::Disallow),
    ("disallop", Directive::Disallow),
];

const NO_BREAK_SPACE: &[u8] = "\u{a0}".as_bytes();

impl Directive {
    pub fn name(self) -> &'static str {
        match self {
            Self::UserAgent => "User-agent",
            Self::Allow => "Allow",
            Self::Disallow => "Disallow",
            Self::CrawlDelay => "Crawl-delay",
            Self::RequestRate => "Request-rate",
            Self::VisitTime => "Visit-time",
            Self::Signal(Vocabulary::ContentSignal) => "Content-Signal",
            Self::Signal(Vocabulary::ContentUsage) => "Content-Usage",
            Self::Informative => "Sitemap",
        }
    }
}

impl<'a> Statement<'a> {
    /// Reads a trimmed line that has no comment.
    pub fn parse(line: &'a [u8]) -> Option<Self> {
        if let Some(colon) = memchr::memchr(b':', line)
            && let Some((directive, well_spelt)) = recognise(trim(&line[..colon]))
        {
            return Some(Self { directive, value: trim(&line[colon + 1..]), well_spelt });
        }
        let spaces = line.iter().enumerate().filter(|(_, byte)| byte.is_ascii_whitespace());
        spaces.map(|(at, _)| at).take(2).chain([line.len()]).find_map(|end| {
            let (directive, _) = recognise(&line[..end])?;
            let value = trim(&line[end..]);
            // Without a colon, "Allow us to explain" must stay prose.
            let prose = value.iter().any(u8::is_ascii_whitespace) && !value[0].is_ascii_digit();
            (!prose).then_some(Self { directive, value, well_spelt: false })
        })
    }

    /// Whether RFC 9309 defines this directive, and `line` has it as the RFC writes it.
    pub fn is_in_rfc_form(&self, line: &[u8]) -> bool {
        let code = &line[..memchr::memchr(b'#', line).unwrap_or(line.len())];
        matches!(self.directive, Directive::UserAgent | Directive::Allow | Directive::Disallow)
            && self.well_spelt
            && memchr::memmem::find(code, NO_BREAK_SPACE).is_none()
    }
}

/// The name in the value of a `User-agent` line, without quotes, a version or a star at its end.
pub fn name_in(mut value: &[u8]) -> &[u8] {
    if let Some(at) = second_directive_after_name(value) {
        value = trim(&value[..at]);
    }
    if let [b'"', inner @ .., b'"'] = value {
        value = inner;
    }
    if matches!(value, [b'*', rest @ ..] if rest.first().is_none_or(|next| !next.is_ascii_alphanumeric())) {
        return &value[..1];
    }
    let version = memchr::memchr_iter(b'/', value).find(|at| {
        matches!(value[*at..], [b'/'] | [b'/', b'0'..=b'9' | b'*', ..] | [b'/', b'v' | b'V', b'0'..=b'9', ..])
    });
    let name = &value[..version.unwrap_or(value.len())];
    trim(name.strip_suffix(b"*").unwrap_or(name))
}

/// Where it starts in the value of a `User-agent` line.
pub fn second_directive_after_name(value: &[u8]) -> Option<usize> {
    let last_colon = memchr::memrchr(b':', value)?;
    let spaces = value[..last_colon].iter().enumerate().filter(|(_, byte)| byte.is_ascii_whitespace()).take(8);
    spaces
        .map(|(at, _)| at)
        .find(|at| Statement::parse(trim(&value[*at..])).is_some_and(|statement| statement.well_spelt))
}

/// Such a value of Allow or Disallow is no rule.
pub fn is_full_url(value: &[u8]) -> bool {
    let starts = |scheme: &[u8]| value.get(..scheme.len()).is_some_and(|start| start.eq_ignore_ascii_case(scheme));
    starts(b"http://") || starts(b"https://")
}

fn recognise(key: &[u8]) -> Option<(Directive, bool)> {
    fn letters(key: &[u8]) -> impl Iterator<Item = u8> {
        key.iter().filter(|byte| !b"-_ ".contains(byte)).map(u8::to_ascii_lowercase)
    }
    if let Some((_, directive)) = SPELLINGS.iter().find(|(name, _)| key.eq_ignore_ascii_case(name.as_bytes())) {
        return Some((*directive, true));
    }
    let mut known = SPELLINGS.iter().chain(MISSPELLINGS);
    known.find(|(name, _)| letters(key).eq(letters(name.as_bytes()))).map(|(_, directive)| (*directive, false))
}

/// Drops white space, including the no-break spaces that come with text pasted from a web page.
pub fn trim(bytes: &[u8]) -> &[u8] {
    trim_start(trim_end(bytes))
}

pub fn trim_start(mut bytes: &[u8]) -> &[u8] {
    while let Some(rest) = bytes.trim_ascii_start().strip_prefix(NO_BREAK_SPACE) {
        bytes = rest;
    }
    bytes.trim_ascii_start()
}

pub fn trim_end(mut bytes: &[u8]) -> &[u8] {
    while let Some(rest) = bytes.trim_ascii_end().strip_suffix(NO_BREAK_SPACE) {
        bytes = rest;
    }
    bytes.trim_ascii_end()
}

/// The second directive of a line that has one, with its value. Plugins and scripts append without a line break.
pub fn appended_directive(line: &[u8]) -> Option<&[u8]> {
    // The first colon is that of the line's own directive.
    let skipped = memchr::memchr2(b':', b'#', line)? + 1;
    let mut colons = memchr::memchr_iter(b':', &line[skipped..]).map(|at| skipped + at).peekable();
    colons.peek()?;
    let comment_start = memchr::memchr(b'#', line).unwrap_or(line.len());
    colons.find_map(|colon| {
        let (before, after) = (trim_end(&line[..colon]), &line[colon + 1..]);
        let ends_in =
            |name: &str| before[before.len().saturating_sub(name.len())..].eq_ignore_ascii_case(name.as_bytes());
        let (name, directive) = SPELLINGS.iter().find(|(name, _)| ends_in(name))?;
        let (start, value) = (before.len() - name.len(), trim_start(after));
        let is_appended = match start > comment_start {
            true => is_glued_to_comment(&line[..start], line[start]) && fits(*directive, value),
            // A path may have such a word before a colon, but hardly a space after it.
            false => fits(*directive, value) || !value.is_empty() && value.len() < after.len(),
        };
        is_appended.then(|| trim_end(&line[start..]))
    })
}

fn is_glued_to_comment(comment: &[u8], first_letter: u8) -> bool {
    match comment {
        [.., letter, b'-'] if letter.is_ascii_alphanumeric() => false,
        [.., last] if last.is_ascii_whitespace() || BEFORE_A_QUOTED_DIRECTIVE.contains(last) => false,
        _ => first_letter.is_ascii_uppercase() && !comment.ends_with("\u{a0}".as_bytes()),
    }
}

/// Whether a value starts as those of this directive do.
fn fits(directive: Directive, value: &[u8]) -> bool {
    match directive {
        Directive::UserAgent => !value.is_empty(),
        Directive::Disallow => matches!(value, [] | [b'/' | b'*', ..]),
        Directive::Allow => matches!(value, [b'/' | b'*', ..]),
        Directive::CrawlDelay | Directive::RequestRate | Directive::VisitTime => {
            value.first().is_some_and(u8::is_ascii_digit)
        }
        Directive::Signal(_) => value.iter().take(40).any(|byte| *byte == b'='),
        Directive::Informative => value.starts_with(b"http"),
    }
}
