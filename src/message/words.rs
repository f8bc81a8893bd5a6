//! Compares short words, such as the names of headers and the extensions of files, whatever their case.
//!
//! A request needs dozens of these comparisons, and the standard library's goes byte by byte.

pub(super) const WORD_SLOTS: usize = 64;

/// Words that many others are compared with.
pub struct WordSet {
    words: &'static [&'static str],
    /// For each last letter, a bit for each length that a word with it has.
    lengths: [u32; 32],
}

impl WordSet {
    pub const fn new(words: &'static [&'static str]) -> Self {
        let (mut lengths, mut rest) = ([0; 32], words);
        while let [word, others @ ..] = rest {
            lengths[last_letter(word.as_bytes())] |= 1 << (word.len() % 32);
            rest = others;
        }
        Self { words, lengths }
    }

    #[inline]
    pub fn contains(&self, word: impl AsRef<[u8]>) -> bool {
        self.has_one_like(word.as_ref()) && is_one_of(self.words, word.as_ref())
    }

    /// Whether a word of the set has the same length and the same last letter.
    #[inline]
    pub(super) fn has_one_like(&self, word: &[u8]) -> bool {
        self.lengths[last_letter(word)] & 1 << (word.len() % 32) != 0
    }
}

/// The bytes that a kind of word is made of. Testing one takes no branch.
pub struct ByteSet([bool; 256]);

impl ByteSet {
    pub const fn letters() -> Self {
        Self([false; 256]).with(b"abcdefghijklmnopqrstuvwxyz").with(b"ABCDEFGHIJKLMNOPQRSTUVWXYZ")
    }

    pub const fn with(mut self, mut bytes: &[u8]) -> Self {
        while let [byte, others @ ..] = bytes {
            (self.0[*byte as usize], bytes) = (true, others);
        }
        self
    }

    #[inline]
    pub fn contains(&self, byte: u8) -> bool {
        self.0[usize::from(byte)]
    }

    #[inline]
    pub fn contains_all(&self, bytes: &[u8]) -> bool {
        bytes.iter().fold(true, |so_far, byte| so_far & self.contains(*byte))
    }
}

/// A hash below [`WORD_SLOTS`], which is the same for a word in any case.
#[inline]
pub(super) const fn word_slot(word: &[u8]) -> usize {
    (5 * word.len() + last_letter(word)) % WORD_SLOTS
}

/// Its place in the alphabet.
#[inline]
const fn last_letter(word: &[u8]) -> usize {
    if let [.., letter] = word { (*letter & 0x1f) as usize } else { 0 }
}

pub(super) fn is_one_of(words: &[&str], word: &[u8]) -> bool {
    words.iter().any(|known| is_same_word(word, known))
}

#[inline(always)]
pub fn has_prefix(text: impl AsRef<[u8]>, prefix: &str) -> bool {
    text.as_ref().get(..prefix.len()).is_some_and(|start| is_same_word(start, prefix))
}

/// As `eq_ignore_ascii_case`. It is quickest where `known` is a constant.
#[inline(always)]
pub(super) fn is_same_word(word: impl AsRef<[u8]>, known: impl AsRef<[u8]>) -> bool {
    let (word, known) = (word.as_ref(), known.as_ref());
    word.len() == known.len() && have_same_letters(word, known)
}

/// Both have the same length. Their first and last bytes are compared as numbers, and may overlap.
#[inline(always)]
fn have_same_letters(word: &[u8], known: &[u8]) -> bool {
    let four = |bytes: Option<&[u8; 4]>| bytes.map_or(0, |bytes| u64::from(u32::from_ne_bytes(*bytes)));
    let eight = |bytes: Option<&[u8; 8]>| bytes.map_or(0, |bytes| u64::from_ne_bytes(*bytes));
    let both_ends = |text: &[u8]| four(text.first_chunk()) << 32 | four(text.last_chunk());
    match known.len() {
        4..8 => differ_only_in_case(both_ends(word), both_ends(known)),
        8..=16 => {
            differ_only_in_case(eight(word.first_chunk()), eight(known.first_chunk()))
                && differ_only_in_case(eight(word.last_chunk()), eight(known.last_chunk()))
        }
        _ => have_same_letters_one_by_one(word, known),
    }
}

#[inline(never)]
fn have_same_letters_one_by_one(word: &[u8], known: &[u8]) -> bool {
    word.eq_ignore_ascii_case(known)
}

/// For eight bytes at once. Each sum carries into a byte's top bit if that byte has reached the letter.
#[inline]
fn differ_only_in_case(bytes: u64, known: u64) -> bool {
    let each = |byte| u64::from_ne_bytes([byte; 8]);
    let reaches = |letter: u8| (known & each(0x5f)) + each(0x80 - letter);
    let letters = reaches(b'A') & !reaches(b'Z' + 1) & !known & each(0x80);
    (bytes ^ known) & !(letters >> 2) == 0
}
