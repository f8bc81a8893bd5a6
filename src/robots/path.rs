//! A request's path and query in the form that rules are compared with.
//!
//! RFC 9309 section 2.2.2 makes an octet equal to its percent-escape. Both sides are therefore
//! decoded, except for the escapes of delimiters, which would change a URL's meaning.

use smallvec::SmallVec;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Case {
    #[default]
    Sensitive,
    /// ASCII letters only.
    Insensitive,
}

/// Holds nearly every real path without touching the heap.
pub type PathBytes = SmallVec<[u8; 192]>;

/// Origins differ in whether `%2F` and a backslash part segments: nginx, IIS, and most frameworks' routers.
const READINGS: [(&[u8], &[u8]); 4] = [(b"/&=", b"/"), (b"/&=", b"/\\"), (b"&=", b"/"), (b"&=", b"/\\")];

/// The forms in which a request is judged: as sent, and as origins resolve it.
#[derive(Debug)]
pub struct Target<'a> {
    raw: &'a [u8],
    /// Empty where `raw` is in normal form already.
    normal: PathBytes,
    /// Those that differ from what was sent, which nearly always is none.
    resolved: Vec<PathBytes>,
}

impl<'a> Target<'a> {
    /// `raw` is the path with its query, as the client sent it.
    pub fn new(raw: &'a [u8], case: Case) -> Self {
        let mut target = Self { raw, normal: PathBytes::new(), resolved: Vec::new() };
        if case == Case::Sensitive && is_plain(raw) {
            return target;
        }
        normalise(raw, case, |byte| target.normal.push(byte));
        let sent = target.sent();
        let (path, query) = sent.split_at(memchr::memchr(b'?', sent).unwrap_or(sent.len()));
        if is_plain(path) {
            return target;
        }
        let mut forms = Vec::new();
        let without_parameters = path.contains(&b';').then(|| without_parameters(path));
        for path in std::iter::once(path).chain(without_parameters.as_deref()) {
            for (decoded, separators) in READINGS {
                let mut form = resolve(&decode_delimiters(path, decoded), separators);
                form.extend_from_slice(query);
                if form.as_slice() != sent && !forms.contains(&form) {
                    forms.push(form);
                }
            }
        }
        target.resolved = forms;
        target
    }

    pub fn sent(&self) -> &[u8] {
        if self.normal.is_empty() { self.raw } else { &self.normal }
    }

    /// What origins would make of the path, where that differs from what was sent.
    pub fn resolved(&self) -> impl Iterator<Item = &[u8]> {
        self.resolved.iter().map(PathBytes::as_slice)
    }

    pub fn forms(&self) -> impl Iterator<Item = &[u8]> {
        std::iter::once(self.sent()).chain(self.resolved())
    }

    /// Whether every form passes a test, as they must for an exemption.
    pub fn always(&self, test: impl Fn(&[u8]) -> bool) -> bool {
        test(self.sent()) && self.resolved().all(test)
    }
}

/// Whether there is no escape, backslash, semicolon, empty segment or segment that starts with a dot.
fn is_plain(text: &[u8]) -> bool {
    let odd = |byte: u8| (byte == b'%') | (byte == b'\\') | (byte == b';');
    let suspect = |block: &[u8]| {
        let pairs = block.iter().zip(&block[1..]);
        pairs.fold(odd(block[0]), |any, (a, b)| any | odd(*b) | (*a == b'/') & ((*b == b'/') | (*b == b'.')))
    };
    // Blocks of a fixed size compile to a few vector instructions each.
    match text.len().checked_sub(17) {
        Some(last) => !(0..last).step_by(16).chain([last]).any(|start| suspect(&text[start..start + 17])),
        None => text.is_empty() || !suspect(text),
    }
}

pub fn normalise(raw: &[u8], case: Case, mut push: impl FnMut(u8)) {
    let mut at = 0;
    while let Some(&first) = raw.get(at) {
        let escape = escaped_byte(&raw[at..]);
        let byte = escape.unwrap_or(first);
        at += if escape.is_some() { 3 } else { 1 };
        if byte == b'%' || (escape.is_some() && b"/?&=".contains(&byte)) {
            let digit = |nibble: u8| b"0123456789ABCDEF"[usize::from(nibble)];
            [b'%', digit(byte >> 4), digit(byte & 15)].into_iter().for_each(&mut push);
        } else {
            push(if case == Case::Insensitive { byte.to_ascii_lowercase() } else { byte });
        }
    }
}

fn escaped_byte(bytes: &[u8]) -> Option<u8> {
    let [b'%', high, low, ..] = *bytes else { return None };
    Some((char::from(high).to_digit(16)? * 16 + char::from(low).to_digit(16)?) as u8)
}

/// Decodes the listed delimiters in text that is in normal form.
pub fn decode_delimiters(normal: &[u8], delimiters: &[u8]) -> PathBytes {
    let mut decoded = PathBytes::new();
    let mut at = 0;
    while let Some(&first) = normal.get(at) {
        let escape = escaped_byte(&normal[at..]).filter(|byte| delimiters.contains(byte));
        decoded.push(escape.unwrap_or(first));
        at += if escape.is_some() { 3 } else { 1 };
    }
    decoded
}

/// Tomcat and Jetty drop what follows a `;` in each segment, so they read `/x/..;/private` as `/private`.
fn without_parameters(path: &[u8]) -> Vec<u8> {
    let segments = path.split(|byte| *byte == b'/');
    let bare = segments.map(|segment| &segment[..memchr::memchr(b';', segment).unwrap_or(segment.len())]);
    bare.collect::<Vec<_>>().join(&b'/')
}

/// Merges slashes and removes dot segments, in that order, as nginx does.
fn resolve(path: &[u8], separators: &[u8]) -> PathBytes {
    let mut resolved = PathBytes::new();
    let mut is_directory = true;
    for segment in path.split(|byte| separators.contains(byte)) {
        is_directory = matches!(segment, b"" | b"." | b"..");
        if segment == b".." {
            resolved.truncate(memchr::memrchr(b'/', &resolved).unwrap_or(0));
        } else if !is_directory {
            resolved.push(b'/');
            resolved.extend_from_slice(segment);
        }
    }
    if is_directory {
        resolved.push(b'/');
    }
    resolved
}

/// The path, and the query with its `?`.
pub fn split_query(form: &[u8]) -> (&[u8], &[u8]) {
    form.split_at(memchr::memchr(b'?', form).unwrap_or(form.len()))
}
