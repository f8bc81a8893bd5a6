//! Takes passwords, tokens and session IDs out of a URL before it is recorded.
//!
//! A secret is told by the name of its parameter, by the words before it in the path, or by looking random.
//! Names and ordinary values stay, so that a reader can still see why a rule matched.

use std::borrow::Cow;

use percent_encoding::percent_decode;

use super::secret_words::{
    NameKind, announces_a_commit, announces_a_token, could_be_a_token, holds_random_hex, is_commit_hash, is_hex,
    is_short_code, labels_a_token, looks_random, may_be_fingerprinted, name_kind,
};
use crate::text::printable;

pub(super) const REDACTED: &[u8] = b"REDACTED";

/// The browser check's links hold the visitor's URL in base64, however short it is.
const CHECK_PATHS: &[u8] = b"/.robotgate/";

/// A URL in a parameter of a URL, and so on. Whatever lies deeper counts as a secret.
const MAX_DEPTH: u8 = 5;

/// So much is read past what is shown, since a value is judged as a whole.
pub(super) const LOOKAHEAD_BYTES: usize = 256;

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

/// [`without_secrets`], in place.
pub fn remove_secrets(url: &mut String) {
    if let Cow::Owned(clean) = without_secrets(url.as_bytes()) {
        *url = String::from_utf8_lossy(&clean).into_owned();
    }
}

/// Puts `REDACTED` in place of each secret. A second call changes nothing more.
pub fn without_secrets(url: &[u8]) -> Cow<'_, [u8]> {
    let secrets = secrets_in(url);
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

/// The parts of a URL that [`without_secrets`] takes out.
pub fn secrets_in(url: &[u8]) -> Vec<&[u8]> {
    Finder::secrets_in(url, 0)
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
    /// A word such as `reset` has come in the path, and no word such as `commit` after it.
    expects_a_token: bool,
    /// The URL is a forge's, as far as it has been read.
    expects_a_commit: bool,
    /// Beside `u`, `p` is a password, as in Subsonic's API.
    names_a_user: bool,
}

impl<'a> Finder<'a> {
    fn secrets_in(url: &'a [u8], depth: u8) -> Vec<&'a [u8]> {
        let (path, query) = url.split_at(memchr::memchr2(b'?', b'#', url).unwrap_or(url.len()));
        let parameters = || query.get(1..).unwrap_or_default().split(|byte| b"&#".contains(byte));
        let mut finder = Self {
            secrets: Vec::new(),
            depth,
            expects_a_token: false,
            // gitweb names the repository in the query.
            expects_a_commit: path.windows(5).any(|part| part == b".git/")
                || query.starts_with(b"?p=") && query.contains(&b';'),
            names_a_user: parameters().any(|parameter| parameter.starts_with(b"u=")),
        };
        finder.read_path(path);
        let is_a_check_link = memchr::memmem::find(path, CHECK_PATHS).is_some();
        for parameter in parameters() {
            match split_parameter(parameter) {
                Some((_, value)) if is_a_check_link => finder.add(value),
                _ => finder.read_parameters(parameter),
            }
        }
        finder.secrets
    }

    fn read_path(&mut self, path: &'a [u8]) {
        let (mut previous, mut follows_two_slashes) = (&b""[..], false);
        for (place, segment) in path.split(|byte| *byte == b'/').enumerate() {
            let user_end = memchr::memrchr(b'@', segment).filter(|_| follows_two_slashes);
            let (user, segment) = segment.split_at(user_end.unwrap_or(0));
            self.add(user);
            follows_two_slashes = segment.is_empty() && place > 0;

            let (name, parameters) = segment.split_at(memchr::memchr(b';', segment).unwrap_or(segment.len()));
            if split_parameter(name).is_some_and(|(_, value)| value.iter().any(|byte| *byte != b'=')) {
                name.split(|byte| *byte == b'&').for_each(|parameter| self.read_parameters(parameter));
            } else if self.is_secret_segment(name, previous) {
                self.add(name);
            } else if announces_a_token(name) {
                self.expects_a_token = true;
            } else if announces_a_commit(name) {
                (self.expects_a_token, self.expects_a_commit) = (false, true);
            }
            previous = name;
            self.read_parameters(parameters);
        }
    }

    fn is_secret_segment(&self, segment: &[u8], previous: &[u8]) -> bool {
        let decoded = decode(segment);
        if self.expects_a_token {
            let is_pin = decoded.len() >= 4 && decoded.iter().all(u8::is_ascii_digit) && announces_a_token(previous);
            let is_labelled = decoded.len() >= 6 && labels_a_token(previous);
            if could_be_a_token(&decoded) || is_short_code(&decoded) || is_pin || is_labelled {
                return true;
            }
        }
        if decoded.len() < segment.len() && decoded.iter().any(|byte| b"/?=;%".contains(byte)) {
            return self.holds_a_secret(&decoded);
        }
        let is_a_version = |part: &[u8]| self.is_a_commit(part) || may_be_fingerprinted(&decoded);
        let is_random = |part: &[u8]| match holds_random_hex(part) {
            true => !is_a_version(part),
            // A title may end in its record's number in hex.
            false => looks_random(part) && !part.split(is_dash).any(is_long_hex),
        };
        let is_aspnet_session = decoded.starts_with(b"(") && decoded.get(2) == Some(&b'(') && decoded.ends_with(b"))");
        is_aspnet_session || decoded.split(|byte| b".:".contains(byte)).any(is_random)
    }

    fn is_a_commit(&self, text: &[u8]) -> bool {
        self.expects_a_commit && !self.expects_a_token && is_commit_hash(text)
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
        let is_token = |text: &[u8]| could_be_a_token(text) || is_short_code(text);
        let is_one_word = || value.iter().all(u8::is_ascii_alphanumeric);
        match name_kind(&decode(name)) {
            NameKind::Secret => true,
            NameKind::SometimesSecret if is_token(&decode(value)) => true,
            NameKind::Revision if self.is_a_commit(value) => false,
            _ if self.names_a_user && name == b"p" => true,
            _ if self.expects_a_token && is_one_word() && is_token(value) => true,
            _ => self.is_secret_value(value),
        }
    }

    fn is_secret_value(&self, value: &[u8]) -> bool {
        let decoded = decode(value);
        let is_url = decoded.starts_with(b"/") || memchr::memmem::find(&decoded, b"://").is_some();
        let is_still_escaped = decoded.len() < value.len() && decoded.contains(&b'%');
        let has_parts = is_url || is_still_escaped || decoded.iter().any(|byte| b"/?=".contains(byte));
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
            "/reset?id=<9f27c1d4e8b35a609f27c1d4e8b35a609f27c1d4>&c=<482913>&lang=de",
            "/archive/unsubscribe?h=<9f27c1d4e8b35a609f27c1d4e8b35a609f27c1d4>",
            "/approve?id=<9f27c1d4e8b35a609f27c1d4e8b35a609f27c1d4>",
            "/a?userpass=<x>&newpass=<x>&pass1=<x>&otp1=<x>&resetcode=<x>&smscode2=<x>&2fa=<x>&invite=<XK4P9Q>",
            "/rest/ping.view?p=<hunter2>&u=ann&v=1.16",
            "/calendar/ical/ann/<private-9f27c1d4e8b35a609f27c1d4e8b35a60>/basic.ics",
            "/feeds/<9f27c1d4e8b35a609f27c1d4e8b35a60.rss>",
            "/raw/<9f27c1d4e8b35a609f27c1d4e8b35a60>",
            "/<9f27c1d4e8b35a609f27c1d4e8b35a609f27c1d4>/announce",
            "/download/<3f2504e0-4f89-41d3-9a0c-0305e82c3301>/<invoice_3f2504e0-4f89-41d3-9a0c-0305e82c3301.pdf>",
            "/password/reset/<482913>",
            "/verify/<4829>",
            "/api/key/<hunter2>/lights",
            "/index.php?q=<user/reset/5/170/aB3dE9xZ>",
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
            "/orders/482913?p=2&postcode=1010&bypass=1&q=node/123456",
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
