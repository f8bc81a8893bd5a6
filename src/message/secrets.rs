//! Takes passwords, tokens and session IDs out of a URL before it is recorded.
//!
//! A secret is told by the name of its parameter, by the words before it in the path, or by looking random.
//! Names and ordinary values stay, so that a reader can still see why a rule matched.

use std::borrow::Cow;

use percent_encoding::percent_decode;

use super::secret_words::{
    NameKind, announces_a_commit, announces_a_token, could_be_a_token, is_commit_hash, is_hex, looks_random, name_kind,
};
use crate::text::printable;

const REDACTED: &[u8] = b"REDACTED";

/// The browser check's links hold the visitor's URL in base64, however short it is.
const CHECK_PATHS: &[u8] = b"/.robotgate/";

/// A URL in a parameter of a URL, and so on. Whatever lies deeper counts as a secret.
const MAX_DEPTH: u8 = 5;

/// So much is read past what is shown, since a value is judged as a whole.
const LOOKAHEAD_BYTES: usize = 256;

/// From this length on, the start of a token is enough to tell it by.
const RECOGNISABLE_BYTES: usize = 64;

/// A path or a full URL as it may be logged, stored or shown: without secrets, printable, and cut to `limit` bytes.
pub fn recorded_url(url: &[u8], limit: usize) -> Cow<'_, str> {
    let read = start_of(url, limit.saturating_add(LOOKAHEAD_BYTES));
    match without_secrets(read) {
        Cow::Borrowed(_) => printable(url, limit),
        Cow::Owned(clean) => {
            let ends_early = read.len() < url.len() && clean.len() <= limit;
            Cow::Owned(printable(&clean, limit).into_owned() + if ends_early { "..." } else { "" })
        }
    }
}

/// As [`recorded_url`], for a line in which any word may be a URL.
pub fn recorded_line(line: &[u8], limit: usize) -> String {
    let is_separator = |byte: &u8| byte.is_ascii_whitespace() || *byte == b'"';
    let mut clean = Vec::new();
    for piece in line.split_inclusive(is_separator) {
        let (word, separator) = piece.split_at(piece.iter().position(is_separator).unwrap_or(piece.len()));
        clean.extend_from_slice(&without_secrets(word));
        clean.extend_from_slice(separator);
        if clean.len() > limit {
            break;
        }
    }
    printable(&clean, limit).into_owned()
}

/// For a sentence of our own, which may name a URL from the configuration.
pub fn without_secrets_in_urls(sentence: &str) -> String {
    let clean = |word: &str| {
        let url = word.trim_end_matches([':', ',', ';']);
        match url.contains("://") {
            true => String::from_utf8_lossy(&without_secrets(url.as_bytes())).into_owned() + &word[url.len()..],
            false => word.into(),
        }
    };
    sentence.split(' ').map(clean).collect::<Vec<_>>().join(" ")
}

/// [`without_secrets`], in place.
pub fn remove_secrets(url: &mut String) {
    if let Cow::Owned(clean) = without_secrets(url.as_bytes()) {
        *url = String::from_utf8_lossy(&clean).into_owned();
    }
}

/// Puts `REDACTED` in place of each secret. A second call changes nothing more.
pub fn without_secrets(url: &[u8]) -> Cow<'_, [u8]> {
    let secrets = Finder::secrets_in(url, 0);
    if secrets.is_empty() {
        return Cow::Borrowed(url);
    }
    let (mut clean, mut copied) = (Vec::with_capacity(url.len()), 0);
    for secret in secrets {
        let start = secret.as_ptr().addr() - url.as_ptr().addr();
        clean.extend_from_slice(&url[copied..start]);
        clean.extend_from_slice(REDACTED);
        copied = start + secret.len();
    }
    clean.extend_from_slice(&url[copied..]);
    Cow::Owned(clean)
}

/// Bounds the work. It does not end in a stump of a token, which would look harmless.
fn start_of(url: &[u8], most: usize) -> &[u8] {
    let Some(start) = url.get(..most).filter(|_| url.len() > most) else { return url };
    let stump = start.iter().rev().take(RECOGNISABLE_BYTES).position(|byte| b"/?&=;".contains(byte));
    &start[..most - stump.unwrap_or(0)]
}

struct Finder<'a> {
    /// Parts of the URL, in its order.
    secrets: Vec<&'a [u8]>,
    depth: u8,
}

impl<'a> Finder<'a> {
    fn secrets_in(url: &'a [u8], depth: u8) -> Vec<&'a [u8]> {
        let mut finder = Self { secrets: Vec::new(), depth };
        let (path, query) = url.split_at(memchr::memchr2(b'?', b'#', url).unwrap_or(url.len()));
        finder.read_path(path);
        let is_a_check_link = memchr::memmem::find(path, CHECK_PATHS).is_some();
        for parameter in query.get(1..).unwrap_or_default().split(|byte| b"&#".contains(byte)) {
            match split_parameter(parameter) {
                Some((_, value)) if is_a_check_link => finder.add(value),
                _ => finder.read_parameters(parameter),
            }
        }
        finder.secrets
    }

    fn read_path(&mut self, path: &'a [u8]) {
        let (mut expects_a_token, mut follows_two_slashes) = (false, false);
        for (place, segment) in path.split(|byte| *byte == b'/').enumerate() {
            let user_end = memchr::memrchr(b'@', segment).filter(|_| follows_two_slashes);
            let (user, segment) = segment.split_at(user_end.unwrap_or(0));
            self.add(user);
            follows_two_slashes = segment.is_empty() && place > 0;

            let (name, parameters) = segment.split_at(memchr::memchr(b';', segment).unwrap_or(segment.len()));
            if split_parameter(name).is_some_and(|(_, value)| value.iter().any(|byte| *byte != b'=')) {
                name.split(|byte| *byte == b'&').for_each(|parameter| self.read_parameters(parameter));
            } else if self.is_secret_segment(name, expects_a_token) {
                self.add(name);
            } else {
                expects_a_token = announces_a_token(name) || expects_a_token && !announces_a_commit(name);
            }
            self.read_parameters(parameters);
        }
    }

    fn is_secret_segment(&self, segment: &[u8], expects_a_token: bool) -> bool {
        let decoded = decode(segment);
        if decoded.len() < segment.len() && decoded.iter().any(|byte| b"/?=;%".contains(byte)) {
            return expects_a_token && could_be_a_token(&decoded) || self.holds_a_secret(&decoded);
        }
        // By itself, hex in a path names a commit, a file's version or a record.
        let is_random = |part: &[u8]| looks_random(part) && !part.split(is_dash).any(is_long_hex);
        let is_aspnet_session = decoded.starts_with(b"(") && decoded.get(2) == Some(&b'(') && decoded.ends_with(b"))");
        expects_a_token && could_be_a_token(&decoded)
            || is_aspnet_session
            || decoded.split(|byte| b".:".contains(byte)).any(is_random)
    }

    /// `a=1`, or `a=1;b=2` as gitweb and servlets write them.
    fn read_parameters(&mut self, mut text: &'a [u8]) {
        while !text.is_empty() {
            let (parameter, rest) = text.split_at(end_of_parameter(text));
            match split_parameter(parameter) {
                // It may be a token that ends in base64's padding.
                Some((name, value)) if value.iter().all(|byte| *byte == b'=') && self.is_secret_value(name) => {
                    self.add(parameter);
                }
                Some((name, value)) if self.is_secret_parameter(name, value) => self.add(value),
                None if self.is_secret_value(parameter) => self.add(parameter),
                _ => {}
            }
            text = rest.get(1..).unwrap_or_default();
        }
    }

    fn is_secret_parameter(&self, name: &[u8], value: &[u8]) -> bool {
        match name_kind(&decode(name)) {
            NameKind::Secret => true,
            NameKind::SometimesSecret if could_be_a_token(&decode(value)) => true,
            NameKind::Revision if is_commit_hash(value) => false,
            _ => self.is_secret_value(value),
        }
    }

    fn is_secret_value(&self, value: &[u8]) -> bool {
        let decoded = decode(value);
        let is_url = decoded.starts_with(b"/") || memchr::memmem::find(&decoded, b"://").is_some();
        let is_still_escaped = decoded.len() < value.len() && decoded.contains(&b'%');
        let has_parts = is_url || is_still_escaped || decoded.iter().any(|byte| b"?=".contains(byte));
        let mut words = decoded.split(|byte| !byte.is_ascii_alphanumeric() && !b"-_+/".contains(byte));
        has_parts && self.holds_a_secret(&decoded)
            || has_secret_json_key(&decoded)
            || !is_url && !is_still_escaped && words.any(looks_random)
    }

    fn holds_a_secret(&self, inner_url: &[u8]) -> bool {
        self.depth == MAX_DEPTH || !Finder::secrets_in(inner_url, self.depth + 1).is_empty()
    }

    fn add(&mut self, secret: &'a [u8]) {
        if !secret.is_empty() {
            self.secrets.push(secret);
        }
    }
}

/// A semicolon ends a parameter only if another follows it, since a password may hold one.
fn end_of_parameter(text: &[u8]) -> usize {
    let starts_a_parameter = |rest: &[u8]| rest.iter().find(|byte| b";=".contains(byte)) == Some(&b'=');
    memchr::memchr_iter(b';', text).find(|at| *at == 0 || starts_a_parameter(&text[at + 1..])).unwrap_or(text.len())
}

fn split_parameter(parameter: &[u8]) -> Option<(&[u8], &[u8])> {
    memchr::memchr(b'=', parameter).map(|at| (&parameter[..at], &parameter[at + 1..]))
}

/// As in `{"token":"abc"}`.
fn has_secret_json_key(text: &[u8]) -> bool {
    let pieces = || text.split(|byte| *byte == b'"');
    pieces().zip(pieces().skip(1)).any(|(key, next)| next.starts_with(b":") && name_kind(key) == NameKind::Secret)
}

fn decode(text: &[u8]) -> Cow<'_, [u8]> {
    percent_decode(text).into()
}

fn is_dash(byte: &u8) -> bool {
    b"-_".contains(byte)
}

fn is_long_hex(word: &[u8]) -> bool {
    word.len() >= 12 && is_hex(word)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn clean(url: &str) -> String {
        String::from_utf8(without_secrets(url.as_bytes()).into_owned()).unwrap()
    }

    #[test]
    fn secrets_are_left_out_in_every_spelling() {
        // The secret is what stands between the angle brackets.
        for marked in [
            "/wp-login.php?action=rp&key=<abc>&login=ann",
            "/cb?code=<4711>&state=<af0ifjsldkj>&scope=email",
            "/a?Access_Token=<x>&APIKEY=<x>&apiKey=<x>&%74oken=<x>&PHPSESSID=<x>&sid=<x>&_wpnonce=<x>",
            "/a?user[password]=<x>&user%5Bpass%5D=<x>&user[name]=ann&pwd=<semi;colon>&page=2",
            "/a?X-Amz-Credential=<x>&X-Amz-Expires=60&X-Amz-Signature=<x>&sv=2020&sig=<x>",
            "/a?page=2&amp;token=<x>",
            "/a?p=repo;otp=<123456>;a=log",
            "/cart;jsessionid=<1A2B.node1>?sort=price",
            "/(S/x/<(S(lit3py55t21z5v55vlm25s55))>/a.aspx",
            "/login?redirect_to=<https%3A%2F%2Fa.example%2Fr%3Fkey%3Dabc>&reauth=1",
            "/login?next=<%252Fr%253Ftoken%253Dabc>",
            "/login?next=</r?token=abc>",
            "/login?next=<%2Freset%2F9f27c1d4e8b35a60>",
            "/fetch?url=<https://ann:pw@a.example/>",
            "/<r%3Ftoken%3Dabc>",
            "/r&token=<abc>",
            "/graphql?variables=<%7B%22password%22%3A%22x%22%7D>",
            "https://<ann:p@ss>@a.example/cb#access_token=<x>&expires_in=60",
            "/a?robotgate-ticket=<1-2>",
            "/.robotgate/next?to=<L2E>&c=&t=<12>",
            "/a?x=<9f27c1d4e8b35a60>&y=<Zq81LmXw04TbVe7k>&u=<3f2504e0-4f89-41d3-9a0c-0305e82c3301>",
            "/a?id=<9f27c1d4e8b35a609f27c1d4e8b35a60>",
            "/a?<u5RkD0aPz3NcH6yJ1sWe>",
            "/a?<u5RkD0aPz3NcH6yJ1sWe0g==>",
            "/accounts/reset/MQ/<c3x9ab-4f5e6d7c8b9a0f1e2d3c4b5a69788796>/",
            "/password-reset/<3f2504e0-4f89-41d3-9a0c-0305e82c3301>?lang=de",
            "/user/reset/1/1767578400/<Zq81LmXw04TbVe7k>/login",
            "/resetpassword/<9f27c1d4e8b35a60>",
            "/verify-email/<123456789012>",
            "/invite/<aB3dE9xZ>",
            "/index.php/s/<kT9mPq2XzR7bNcW>/download",
            "/view/<eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.u5RkD0aPz3NcH6yJ1sWe>",
        ] {
            let pieces = marked.split(['<', '>']).enumerate();
            let wanted: String = pieces.map(|(place, piece)| if place % 2 == 1 { "REDACTED" } else { piece }).collect();
            assert_eq!(clean(&marked.replace(['<', '>'], "")), wanted);
            assert_eq!(clean(&wanted), wanted);
        }
    }

    #[test]
    fn what_shows_why_a_rule_matched_stays() {
        let hash = "7a3e3e8c1d4e8b35a609f27c1d4e8b35a609f27c";
        for url in [
            "/shop?sort=price&sort_key=name&country_code=de&keyword=red+shoes&author=7&token=",
            "/index.php?title=Special:RecentChangesLinked/Main_Page&action=history&offset=20260105100000",
            "/index.php?title=List_of_Formula_One_World_Drivers%27_Champions&diff=1234567890&oldid=1234567889",
            "/wiki/%E6%9D%B1%E4%BA%AC%E9%83%BD?q=%D0%9C%D0%BE%D1%81%D0%BA%D0%B2%D0%B0",
            "/team/lib/issues?state=closed&labels=1%2C2&utm_campaign=spring-sale-2026-newsletter",
            &format!("/team/auth/commit/{hash}"),
            &format!("/team/password-reset/blame/commit/{hash}/src/main.rs"),
            &format!("/team/lib/compare/{hash}...{hash}"),
            &format!("/lib.git/diff/?h=main&id={hash}&id2={hash}"),
            &format!("/?p=lib.git;a=blob;hb={hash};f=README"),
            &format!("/user/login?redirect_to=%2Fteam%2Flib%2Fcommit%2F{hash}"),
            &format!("/assets/application-{hash}.css"),
            "/orders/3f2504e0-4f89-41d3-9a0c-0305e82c3301",
            "/docs/Web/API/XMLHttpRequestEventTarget/getElementsByTagNameNS",
            "/files/linux-image-6.1.0-18-amd64_6.1.76-1_amd64.deb",
            "/blog/password-reset/how-to-choose-one-in-2026",
            "https://social.example/@ann/followers?page=2",
            "/xxxxxxxxxxxxxxxxxxxxxxxx?parent=00000000-0000-0000-0000-000000000000",
            "/?s=100%25+cotton&",
        ] {
            assert_eq!(clean(url), url);
        }
    }

    #[test]
    fn a_cut_shows_no_part_of_a_secret() {
        let secret = "u5RkD0aPz3NcH6yJ1sWe";
        for padding in 0..400 {
            for url in [
                format!("/a?token={}&x={secret}&page=2", "a".repeat(padding)),
                format!("/{}?x={secret}&page=2", "a".repeat(padding)),
            ] {
                let shown = recorded_url(url.as_bytes(), 60);
                assert!(!shown.contains("=u") && (shown.ends_with("page=2") || shown.ends_with("...")), "{shown}");
            }
        }
    }

    #[test]
    fn each_url_in_a_line_is_cleaned() {
        let line = b"10h00 \"GET /r?key=abc HTTP/1.1\" \"https://a.example/?sid=1\"\x1b";
        assert_eq!(
            recorded_line(line, 200),
            r#"10h00 "GET /r?key=REDACTED HTTP/1.1" "https://a.example/?sid=REDACTED"\u{1b}"#
        );
    }

    #[test]
    fn a_sentence_loses_only_the_secrets_of_its_urls() {
        let sentence = without_secrets_in_urls("https://a.example/list?key=abc: no answer; set key=abc");
        assert_eq!(sentence, "https://a.example/list?key=REDACTED: no answer; set key=abc");
    }

    #[test]
    fn nearly_every_random_value_is_found_under_any_name() {
        let (lower, upper, digits) = ("abcdefghijklmnopqrstuvwxyz", "ABCDEFGHIJKLMNOPQRSTUVWXYZ", "0123456789");
        let mut random = fastrand::Rng::with_seed(1);
        for (alphabet, length) in [
            (format!("{digits}abcdef"), 16),
            (format!("{lower}{upper}{digits}"), 20),
            (format!("{lower}{upper}{digits}-_"), 22),
            (format!("{lower}{upper}{digits}+/"), 43),
            (format!("{lower}{digits}"), 26),
            (format!("{upper}234567"), 26),
            (format!("{lower}{upper}"), 32),
        ] {
            let mut value =
                || (0..length).map(|_| alphabet.as_bytes()[random.usize(..alphabet.len())] as char).collect();
            let missed =
                (0..1000).map(|_| value()).filter(|value: &String| clean(&format!("/?x={value}")).contains(value));
            let missed: Vec<_> = missed.collect();
            assert!(missed.len() <= 10, "{missed:?}");
        }
    }

    #[test]
    fn any_mix_of_delimiters_is_read() {
        let parts =
            ["/", "//", "?", "&", ";", "=", "#", "@", "%", "%25", "%3D", "key", "reset", "Zq81LmXw04TbVe7k", "\""];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let url: String = (0..12).map(|_| parts[random.usize(..parts.len())]).collect();
            assert!(!clean(&format!("/{url}?&key=hunter2")).contains("hunter2"), "{url}");
        }
    }
}
