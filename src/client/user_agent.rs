//! The shape of a User-Agent header: words, comments, URLs.

use std::ops::Range;

/// Real headers are far shorter. A client that hides its name further on could as well leave it out.
const MAX_READ_BYTES: usize = 1024;

/// The longest name that is taken from a header.
const MAX_NAME_BYTES: usize = 64;

#[derive(Clone, Copy)]
pub struct UserAgent<'a>(pub &'a [u8]);

impl<'a> UserAgent<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(&bytes[..bytes.len().min(MAX_READ_BYTES)])
    }

    pub fn word_starts(self) -> impl Iterator<Item = usize> {
        let mut after_word = false;
        self.0.iter().enumerate().filter_map(move |(at, byte)| {
            let was_inside = std::mem::replace(&mut after_word, is_word(*byte));
            (!was_inside && *byte != b' ').then_some(at)
        })
    }

    /// Whether these bytes stand as a whole name, outside URLs and mail addresses.
    pub fn is_name(self, found: &Range<usize>) -> bool {
        let ends = match &self.0[found.end..] {
            [b'-', b'0'..=b'9', ..] | [b'-', b'v', b'0'..=b'9', ..] | [] => true,
            [next, ..] => !is_word(*next),
        };
        ends && !self.0[..found.start].last().is_some_and(|before| is_word(*before)) && !self.in_address(found)
    }

    /// Whether these bytes are part of a URL, a mail address or a longer dotted name.
    pub fn in_address(self, found: &Range<usize>) -> bool {
        let (before, after) = self.surroundings(found);
        let dotted = |pair: &[u8]| pair[0] == b'.' && pair[1].is_ascii_alphabetic();
        let host_and_path = |slash| {
            before[..slash].windows(2).any(dotted) && !before[slash + 1..].first().is_some_and(u8::is_ascii_digit)
        };
        matches!(before, [.., letter, b'.'] if letter.is_ascii_alphabetic())
            || after.get(..2).is_some_and(dotted)
            || self.in_contact(found)
            || memchr::memchr(b'/', before).is_some_and(host_and_path)
    }

    /// Whether these bytes are part of a URL with its scheme, or of a mail address.
    pub fn in_contact(self, found: &Range<usize>) -> bool {
        let (before, after) = self.surroundings(found);
        let mailbox = after.iter().take_while(|byte| !b"/:".contains(byte)).any(|byte| *byte == b'@');
        mailbox || before.contains(&b'@') || before.windows(2).any(|pair| pair == b"//") || before.starts_with(b"www.")
    }

    /// The rest of the token on either side.
    pub fn surroundings(self, found: &Range<usize>) -> (&'a [u8], &'a [u8]) {
        let apart =
            |byte: &u8| matches!(byte, b' ' | b'\t' | b';' | b',' | b'(' | b')' | b'[' | b']' | b'<' | b'>' | b'+');
        let before = self.0[..found.start].rsplit(apart).next().unwrap_or_default();
        (before, self.0[found.end..].split(apart).next().unwrap_or_default())
    }

    /// The innermost parentheses or brackets around a position.
    pub fn comment(self, at: usize) -> Option<&'a [u8]> {
        let open = self.0[..at]
            .iter()
            .rposition(|byte| b"()[]".contains(byte))
            .filter(|open| b"([".contains(&self.0[*open]))?;
        self.0[open + 1..].split(|byte| b")]".contains(byte)).next()
    }

    /// Whether these bytes describe the system or the handset, in the comment that a browser has for that.
    pub fn describes_device(self, found: &Range<usize>) -> bool {
        const SYSTEMS: [&str; 9] =
            ["android", "iphone", "ipad", "windows", "macintosh", "linux", "x11", "fban", "dpi;"];
        let Some(comment) = self.comment(found.start) else { return false };
        if contains_ignore_case(comment, "compatible")
            || contains_ignore_case(comment, "+http")
            || self.is_added_product(found)
        {
            return false;
        }
        SYSTEMS.iter().any(|system| contains_ignore_case(comment, system))
    }

    /// Whether these bytes are in an item such as `; Quokka/1.0)`, which a program has added to a browser's comment.
    fn is_added_product(self, found: &Range<usize>) -> bool {
        let word = self.word(found);
        self.is_mozilla() && self.0[..word.start].ends_with(b"; ") && self.has_version(&word)
    }

    /// Whether `/1.0` or `/v1.0` follows these bytes.
    pub fn has_version(self, found: &Range<usize>) -> bool {
        matches!(self.0[found.end..], [b'/', b'0'..=b'9', ..] | [b'/', b'v', b'0'..=b'9', ..])
    }

    /// Whether the header opens with a name of one or more words, and then a number or a hash after a slash or a space.
    pub fn opens_with_a_versioned_name(self) -> bool {
        let product = self.0.split(|byte| b"(;,".contains(byte)).next().unwrap_or_default();
        let is_version = |word: &[u8]| {
            matches!(word, [b'0'..=b'9', ..] | [b'v' | b'V', b'0'..=b'9', ..] | b"dev" | b"latest" | b"next")
                || word.len() >= 7 && word.iter().all(u8::is_ascii_hexdigit)
        };
        product.split(|byte| b"/ ".contains(byte)).skip(1).any(is_version)
    }

    /// Whether the header opens with these bytes and the ending of a domain name, as `Mollie.nl` does.
    pub fn opens_as_a_domain(self, found: &Range<usize>) -> bool {
        let ending = &self.0[found.end..self.word(found).end];
        let is_ending =
            |letters: &[u8]| (2..=3).contains(&letters.len()) && letters.iter().all(u8::is_ascii_alphabetic);
        found.start == 0 && ending.strip_prefix(b".").is_some_and(is_ending) && !self.in_contact(found)
    }

    /// Whether a name that starts here is the one that the client gives as its own.
    pub fn introduces(self, start: usize) -> bool {
        start == 0 || self.0[..start].ends_with(b"compatible; ")
    }

    /// Whether it opens as a browser's header does.
    pub fn is_mozilla(self) -> bool {
        self.0.starts_with(b"Mozilla")
    }

    /// The whole word around these bytes.
    pub fn word(self, found: &Range<usize>) -> Range<usize> {
        let inside = |byte: &&u8| is_word(**byte) || **byte == b'.';
        let start = found.start - self.0[..found.start].iter().rev().take_while(inside).count();
        start..found.end + self.0[found.end..].iter().take_while(inside).count()
    }

    /// These bytes as a name that is safe in any header or log, without a version at its end.
    pub fn name(self, range: Range<usize>) -> Option<&'a str> {
        let bytes = self.0.get(range)?;
        let version = bytes.windows(2).position(|pair| b"-_.".contains(&pair[0]) && pair[1].is_ascii_digit());
        let bytes = &bytes[..version.unwrap_or(bytes.len()).min(MAX_NAME_BYTES)];
        let name = str::from_utf8(bytes).ok()?.trim_matches(['-', '_', '.', ' ']);
        name.bytes().any(|byte| byte.is_ascii_alphabetic()).then_some(name)
    }
}

fn is_word(byte: u8) -> bool {
    const WORD_BYTES: [bool; 256] = {
        let (mut table, mut byte) = ([false; 256], 0u8);
        while byte.is_ascii() {
            table[byte as usize] = byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'-';
            byte += 1;
        }
        table
    };
    WORD_BYTES[usize::from(byte)]
}

pub fn contains_ignore_case(text: &[u8], word: &str) -> bool {
    text.windows(word.len()).any(|window| window.eq_ignore_ascii_case(word.as_bytes()))
}
