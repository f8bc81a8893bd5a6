//! Finds a directive that was appended to a line without a line break, as plugins and scripts do.

use super::directive::{Directive, SPELLINGS, trim_end, trim_start};

/// In a comment, a directive after one of these is commented out, quoted, or part of a longer word.
const BEFORE_A_QUOTED_DIRECTIVE: &[u8] = b"#\"'`([<*_:=";

/// The second directive of a line that has one, with its value.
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
