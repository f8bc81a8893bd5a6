//! A message's header lines, borrowed from wherever a transport has them.

use http::HeaderMap;
pub use httparse::Header as HeaderLine;

/// Names may be in any case. A message has so few lines that looking through them is quicker than building a map.
#[derive(Clone, Copy, Debug)]
pub struct Headers<'a>(pub &'a [HeaderLine<'a>]);

impl<'a> Headers<'a> {
    /// The first line of a header.
    #[inline]
    pub fn get(self, name: &str) -> Option<&'a [u8]> {
        self.get_all(name).next()
    }

    #[inline]
    pub fn get_all<'n>(self, name: &'n str) -> impl DoubleEndedIterator<Item = &'a [u8]> + use<'a, 'n> {
        self.0.iter().filter(move |line| line.name.eq_ignore_ascii_case(name)).map(|line| line.value)
    }

    #[inline]
    pub fn contains(self, name: &str) -> bool {
        self.get(name).is_some()
    }

    /// One for each line, so a name may come more than once.
    pub fn names(self) -> impl Iterator<Item = &'a str> {
        self.0.iter().map(|line| line.name)
    }
}

/// For a transport that keeps its headers in a map.
pub fn lines_of(map: &HeaderMap) -> Vec<HeaderLine<'_>> {
    let mut lines = Vec::with_capacity(map.len());
    lines.extend(map.iter().map(|(name, value)| HeaderLine { name: name.as_str(), value: value.as_bytes() }));
    lines
}

pub fn is_one_of(names: &[&str], name: &str) -> bool {
    names.iter().any(|known| known.eq_ignore_ascii_case(name))
}

pub(super) fn has_prefix(name: &str, prefix: &str) -> bool {
    name.as_bytes().get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix.as_bytes()))
}
