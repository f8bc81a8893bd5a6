//! Tells from one word of a URL whether it names a secret, or looks like one.

use std::sync::{LazyLock, OnceLock};

use aho_corasick::AhoCorasick;
use foldhash::HashSet;
use smallvec::SmallVec;

/// Anywhere in a parameter's name, as in `PHPSESSID`.
const SECRET_PARTS: &str = "token secret passw passphrase passcode pwd session sessid signature credential nonce ticket \
    csrf xsrf jwt hmac saml assertion verifier cookie bearer authoriz authcode accesscode accesskey apikey oobcode \
    passconf kennwort motdepasse contrasena";

/// A whole word of a name, so that `author` and `keyword` are none.
static SECRET_WORDS: WordList =
    WordList::new("key code sig sid sess auth pass pw psw otp totp pin tok cfid cvv cvc 2fa mfa senha");

/// The end of a word of a name, as in `newpass` and `smscode`, unless the word is one of [`ORDINARY_WORDS`].
const SECRET_ENDINGS: [&str; 6] = ["key", "code", "pass", "pw", "otp", "auth"];
static ORDINARY_WORDS: WordList = WordList::new(
    "barcode bypass compass countrycode currencycode decode encode errorcode geocode langcode languagecode postalcode \
    postcode reauth statuscode unicode zipcode",
);

/// These make `key` or `code` an ordinary value, as in `sort_key`.
static PUBLIC_WORDS: WordList =
    WordList::new("sort meta country lang language locale currency zip postal status error");

/// Their values are a secret on one site and an ordinary word on another, as with `state=open`.
static DOUBTFUL_WORDS: WordList = WordList::new("state hash sign mac md5 digest challenge license licence k t");

/// In a path, a token follows these words, or a word with one of these parts. In a parameter's name, they are doubtful.
static TOKEN_WORDS: WordList = WordList::new(
    "forgot optout unlock key secret magic login signin auth session share shared s hook hooks otp pin 2fa mfa apikey signup",
);
const TOKEN_PARTS: &str = "passw reset recover confirm verif activat invit unsubscri token webhook";

/// In a path, these name the segment that follows, whatever it looks like.
static LABEL_SEGMENTS: WordList = WordList::new("token key apikey api-key api_key secret");

/// Parameters in which forges give a commit.
static REVISION_WORDS: WordList = WordList::new(
    "id id2 h hb hp hpb sha sha1 oid commit rev revision ref r r1 r2 from to before after base head \
    at since until start old new",
);

/// In a forge's path, a commit follows these, whatever the repository is called.
static COMMIT_SEGMENTS: WordList = WordList::new(
    "commit commits tree blob blame raw src compare archive diff patch log rev changeset plain snapshot browse + +log",
);

/// Files whose names hold the hash of their content.
static FINGERPRINTED_EXTENSIONS: WordList = WordList::new("css js mjs map woff woff2 ttf");

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NameKind {
    Secret,
    SometimesSecret,
    Revision,
    Ordinary,
}

pub fn name_kind(name: &[u8]) -> NameKind {
    static PARTS: LazyLock<AhoCorasick> = LazyLock::new(|| finder_of(SECRET_PARTS));
    if PARTS.is_match(name) || words_of(name).any(is_secret_word) && !has_word(name, &PUBLIC_WORDS) {
        NameKind::Secret
    } else if has_word(name, &REVISION_WORDS) {
        NameKind::Revision
    } else if has_word(name, &DOUBTFUL_WORDS) || name != b"s" && announces_a_token(name) {
        NameKind::SometimesSecret
    } else {
        NameKind::Ordinary
    }
}

/// It may be numbered, as `pass1` is.
fn is_secret_word(word: &[u8]) -> bool {
    let word = &word[..word.len() - word.iter().rev().take_while(|byte| byte.is_ascii_digit()).count()];
    let ends_in =
        |ending: &&str| word[word.len().saturating_sub(ending.len())..].eq_ignore_ascii_case(ending.as_bytes());
    SECRET_WORDS.contains(word) || SECRET_ENDINGS.iter().any(ends_in) && !ORDINARY_WORDS.contains(word)
}

pub fn labels_a_token(segment: &[u8]) -> bool {
    LABEL_SEGMENTS.contains(segment)
}

pub fn may_be_fingerprinted(file_name: &[u8]) -> bool {
    memchr::memrchr(b'.', file_name).is_some_and(|dot| FINGERPRINTED_EXTENSIONS.contains(&file_name[dot + 1..]))
}

/// A code that a person types, such as `482913` or `XK4P9Q`.
pub fn is_short_code(text: &[u8]) -> bool {
    let digits = text.iter().filter(|byte| byte.is_ascii_digit()).count();
    (6..=9).contains(&text.len()) && digits >= 2 && text.iter().all(u8::is_ascii_alphanumeric)
}

/// A long word in hex, or a UUID.
pub fn holds_random_hex(text: &[u8]) -> bool {
    let is_uuid =
        |part: &&[u8]| part[8] == b'-' && part.split(|byte| *byte == b'-').map(<[u8]>::len).eq([8, 4, 4, 4, 12]);
    let words = text.split(|byte| !byte.is_ascii_alphanumeric()).filter(|word| is_hex(word));
    words.chain(text.windows(36).filter(is_uuid)).any(looks_random)
}

pub fn announces_a_token(segment: &[u8]) -> bool {
    static PARTS: LazyLock<AhoCorasick> = LazyLock::new(|| finder_of(TOKEN_PARTS));
    PARTS.is_match(segment) || has_word(segment, &TOKEN_WORDS)
}

fn finder_of(parts: &str) -> AhoCorasick {
    AhoCorasick::builder().ascii_case_insensitive(true).build(parts.split(' ')).expect("the list is small")
}

pub fn announces_a_commit(segment: &[u8]) -> bool {
    COMMIT_SEGMENTS.contains(segment)
}

pub fn is_commit_hash(value: &[u8]) -> bool {
    matches!(value.len(), 40 | 64) && is_hex(value)
}

pub fn is_hex(word: &[u8]) -> bool {
    word.iter().all(u8::is_ascii_hexdigit)
}

/// For a place where a token is expected, so that a short one counts too.
pub fn could_be_a_token(text: &[u8]) -> bool {
    let is_mixed = |word: &[u8]| word.iter().any(u8::is_ascii_digit) && word.iter().any(u8::is_ascii_alphabetic);
    let is_odd = |word: &[u8]| word.len() >= 8 && (is_mixed(word) || 5 * oddities(word) >= 2 * word.len());
    let is_long = |word: &[u8]| word.len() >= if word.iter().all(u8::is_ascii_digit) { 12 } else { 24 };
    text.split(|byte| !byte.is_ascii_alphanumeric()).any(|word| is_odd(word) || is_long(word)) || looks_random(text)
}

/// Whether a text is long, and reads as neither words, a date nor a record's number.
pub fn looks_random(text: &[u8]) -> bool {
    let different_bytes = || text.iter().fold(0u128, |seen, byte| seen | 1 << (byte & 0x7f)).count_ones();
    if text.len() < 16 || different_bytes() < 5 {
        return false;
    }
    if text.iter().all(|byte| byte.is_ascii_hexdigit() || *byte == b'-') {
        return text.iter().any(u8::is_ascii_alphabetic) || text.iter().filter(|byte| **byte != b'-').count() >= 24;
    }
    let longest_word = text.split(|byte| !byte.is_ascii_alphanumeric()).map(<[u8]>::len).max().unwrap_or(0);
    let has_digits = text.iter().any(u8::is_ascii_digit);
    let has_both_cases = text.iter().any(u8::is_ascii_lowercase) && text.iter().any(u8::is_ascii_uppercase);
    if longest_word >= 24 && (has_digits || !text.iter().any(u8::is_ascii_lowercase)) {
        return true;
    }
    let share = if has_digits { 30 } else { 40 };
    (longest_word >= 8 || has_digits && has_both_cases) && 100 * oddities(text) >= share * text.len()
}

/// Counts what is rare in words: a change between digits and letters, a capital inside, and a third consonant in a row.
fn oddities(text: &[u8]) -> usize {
    let is_consonant = |byte: u8| byte.is_ascii_alphabetic() && !b"aeiouy".contains(&byte.to_ascii_lowercase());
    let is_odd = |at: &usize| {
        let (earlier, last, this) = (text[at.saturating_sub(2)], text[at - 1], text[*at]);
        last.is_ascii_digit() && this.is_ascii_alphabetic()
            || last.is_ascii_alphabetic() && this.is_ascii_digit()
            || last.is_ascii_lowercase() && this.is_ascii_uppercase()
            || *at > 1 && earlier.is_ascii_uppercase() && last.is_ascii_uppercase() && this.is_ascii_lowercase()
            || *at > 1 && [earlier, last, this].into_iter().all(is_consonant)
    };
    (1..text.len()).filter(is_odd).count()
}

fn has_word(name: &[u8], list: &WordList) -> bool {
    words_of(name).any(|word| list.contains(word))
}

/// The words of `user[apiKey]` are `user`, `api` and `Key`.
fn words_of(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    let parts = name.split(|byte| !byte.is_ascii_alphanumeric());
    parts.flat_map(|part| part.chunk_by(|a, b| !(a.is_ascii_lowercase() && b.is_ascii_uppercase())))
}

/// Words in lower case, with a space between them.
struct WordList {
    text: &'static str,
    set: OnceLock<HashSet<&'static [u8]>>,
}

impl WordList {
    const fn new(text: &'static str) -> Self {
        Self { text, set: OnceLock::new() }
    }

    fn contains(&self, word: &[u8]) -> bool {
        let lower_case: SmallVec<[u8; 32]> = word.iter().map(u8::to_ascii_lowercase).collect();
        self.set.get_or_init(|| self.text.split(' ').map(str::as_bytes).collect()).contains(&*lower_case)
    }
}
