//! Takes secrets out of text that has URLs among other words: a User-Agent, a line of a log, or a message.

use std::borrow::Cow;

use memchr::memmem;

use super::secret_words::{NameKind, name_kind};
use super::secrets::{LOOKAHEAD_BYTES, REDACTED, without_secrets};
use crate::text::printable;

/// A User-Agent as it may be logged, stored or shown: without the secrets of its URLs, printable, and cut to `limit`.
pub fn recorded_user_agent(header: &[u8], limit: usize) -> Cow<'_, str> {
    let read = &header[..header.len().min(limit.saturating_add(LOOKAHEAD_BYTES))];
    match with_clean_urls(read) {
        Cow::Borrowed(_) => printable(header, limit),
        Cow::Owned(clean) => Cow::Owned(printable(&clean, limit).into_owned()),
    }
}

/// For a sentence of our own, which may name a URL from the configuration, or a User-Agent that is printable already.
pub fn without_secrets_in_urls(text: &str) -> String {
    String::from_utf8_lossy(&with_clean_urls(text.as_bytes())).into_owned()
}

fn with_clean_urls(text: &[u8]) -> Cow<'_, [u8]> {
    let has_a_url = |text: &[u8]| memmem::find(text, b"://").is_some() || text.contains(&b'?');
    if !has_a_url(text) {
        return Cow::Borrowed(text);
    }
    let mut clean = Vec::with_capacity(text.len());
    for piece in text.split_inclusive(|byte| *byte == b' ') {
        let punctuation = piece.iter().rev().take_while(|byte| b" :,;)".contains(byte)).count();
        let (word, end) = piece.split_at(piece.len() - punctuation);
        clean.extend_from_slice(&if has_a_url(word) { without_secrets(word) } else { word.into() });
        clean.extend_from_slice(end);
    }
    if clean == text { Cow::Borrowed(text) } else { Cow::Owned(clean) }
}

/// For a line of a log in an unknown format. Any word may be a URL, or name the secret that follows it.
pub fn recorded_line(line: &[u8], limit: usize) -> String {
    let is_separator = |byte: &u8| byte.is_ascii_whitespace() || *byte == b'"';
    let (mut clean, mut rest) = (Vec::new(), line);
    while !rest.is_empty() && clean.len() <= limit {
        let (word, after) = rest.split_at(rest.iter().position(is_separator).unwrap_or(rest.len()));
        clean.extend_from_slice(&without_secrets(word));
        let start = start_of_secret(word, after);
        let (separator, after) = after.split_at(start.unwrap_or(after.len().min(1)));
        clean.extend_from_slice(separator);
        rest = after;
        if start.is_some() {
            clean.extend_from_slice(REDACTED);
            rest = &rest[length_of_secret(separator, rest)..];
        }
    }
    printable(&clean, limit).into_owned()
}

/// Where the value starts in what follows a word, as in `"token": "x"`, `token="x"`, `Cookie: x` and `Bearer x`.
fn start_of_secret(word: &[u8], after: &[u8]) -> Option<usize> {
    let start = after.iter().take_while(|byte| b"\"\\: ".contains(byte)).count();
    let is_a_name = after[..start].contains(&b':')
        || word.ends_with(b":")
        || word.ends_with(b"=") && !word.contains(&b'?') && after.starts_with(b"\"");
    let is_a_scheme = matches!(word, b"Bearer" | b"Basic");
    (is_a_scheme || is_a_name && name_kind(word) == NameKind::Secret).then_some(start)
}

/// Without quotes the end is in doubt, so the rest of the line goes.
fn length_of_secret(opening: &[u8], value: &[u8]) -> usize {
    let is_closing = |at: &usize| !value[..*at].ends_with(b"\\");
    let is_number = value.iter().take_while(|byte| !b",}".contains(byte)).all(u8::is_ascii_digit);
    let end = match opening {
        // JSON within JSON.
        [.., b'\\', b'"'] => None,
        [.., b'"'] => memchr::memchr_iter(b'"', value).find(is_closing),
        _ => memchr::memchr2(b',', b'}', value).filter(|_| is_number),
    };
    end.unwrap_or(value.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The secret is what stands between the angle brackets.
    #[track_caller]
    fn assert_cleans(marked: &str, clean: impl Fn(&str) -> String) {
        let pieces = marked.split(['<', '>']).enumerate();
        let wanted: String = pieces.map(|(place, piece)| if place % 2 == 1 { "REDACTED" } else { piece }).collect();
        assert_eq!(clean(&marked.replace(['<', '>'], "")), wanted);
    }

    #[test]
    fn a_line_loses_the_secrets_of_its_urls_and_fields() {
        for marked in [
            r#"10h00 "GET /r?key=<abc> HTTP/1.1" "https://a.example/?sid=<1>""#,
            r#"{"password":"<a\"b c>","authorization": "<Bearer abc>","otp":<123456>,"user":"ann"}"#,
            r#"{"headers":{"Cookie":<["a=b; c=d"]}}>"#,
            r#"{"log":"{\"token\":\"<abc\"}"}>"#,
            r#"user=ann password="<a b>" pwd=<abc> Authorization: <Basic abc>"#,
            r#"10h00 "Bearer <abc" 200>"#,
        ] {
            assert_cleans(marked, |line| recorded_line(line.as_bytes(), 200));
        }
        assert_eq!(recorded_line(b"a\x1b", 200), r"a\u{1b}");
    }

    #[test]
    fn a_user_agent_loses_only_the_secrets_of_its_urls() {
        for marked in [
            "FeedBot/1.0 (+https://<ann:pw>@a.example/feed?token=<abc>; 3 subscribers)",
            "FeedBot/1.0 (a.example/feed?key=<abc>)",
            "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html) Build/Zq81LmXw04TbVe7k",
        ] {
            assert_cleans(marked, |header| recorded_user_agent(header.as_bytes(), 200).into());
        }
        assert_eq!(recorded_user_agent(b"Bot https://ann:hunter2@a.example/", 20), "Bot https://REDACTED...");
    }

    #[test]
    fn a_sentence_loses_only_the_secrets_of_its_urls() {
        assert_cleans("https://a.example/list?key=<abc>: no answer; set key=abc", without_secrets_in_urls);
    }
}
