//! Which URLs are endless or costly, and the patterns that might cover them.

use foldhash::HashMap;
use serde::Serialize;

use super::words::is_safe_in_a_rule;

/// Fewer URLs show no family.
pub const LEAST_URLS: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Versions,
    Views,
    Dates,
    Combinations,
    Costly,
}

/// Where two patterns do as well, the first kind is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// Such as `/*/*/blame/`, which also holds for next week's repository and names none.
    Family,
    /// Such as `/shop?*sort=`.
    OnePath,
    /// Such as `/*?*sort=`, which may meet URLs that the log does not have.
    WholeSite,
    /// Such as `/2025/*?*sort=`, which misses next year's.
    Section,
}

/// A piece of a pattern.
#[derive(Clone, Copy)]
pub enum Piece<'a> {
    Own(&'static str),
    /// A client's text.
    Logged(&'a [u8]),
}

pub struct Findings {
    /// For each URL.
    pub kinds: Vec<Option<Kind>>,
    /// Each with the number of URLs that have proposed it.
    pub patterns: HashMap<String, (Scope, usize)>,
}

impl Findings {
    pub fn new(urls: usize) -> Self {
        Self { kinds: vec![None; urls], patterns: HashMap::default() }
    }

    pub fn mark(&mut self, url: usize, kind: Kind) {
        self.kinds[url].get_or_insert(kind);
    }

    /// This is the only way for a client's text into a pattern. A pattern with unsafe text is dropped.
    pub fn propose(&mut self, scope: Scope, pieces: &[Piece]) {
        let mut pattern = String::new();
        for piece in pieces {
            match *piece {
                Piece::Own(text) => pattern += text,
                Piece::Logged(text) if is_safe_in_a_rule(text) => pattern += str::from_utf8(text).unwrap_or_default(),
                Piece::Logged(_) => return,
            }
        }
        self.patterns.entry(pattern).or_insert((scope, 0)).1 += 1;
    }
}

impl Kind {
    pub fn description(self) -> &'static str {
        match self {
            Self::Versions => "Pages for each version, named by its hash",
            Self::Views => "Searches, histories or other views of the same pages",
            Self::Dates => "A calendar",
            Self::Combinations => "The same few parts in ever new combinations",
            Self::Costly => "Pages that take several times as long as others",
        }
    }
}
