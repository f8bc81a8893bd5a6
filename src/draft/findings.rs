//! Which URLs are endless or costly, and the patterns that might cover them.

use std::ptr;

use foldhash::HashMap;
use serde::Serialize;

use super::urls::Url;
use super::words::is_safe_in_a_rule;
use crate::message::secrets_in;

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
    ///
    /// The logged pieces are parts of `url`. robots.txt is public, so a wildcard stands in for each of its secrets.
    pub fn propose(&mut self, url: &Url, scope: Scope, pieces: &[Piece]) {
        let secrets = secrets_in(url.text);
        let is_secret = |byte: &u8| secrets.iter().any(|secret| secret.as_ptr_range().contains(&ptr::from_ref(byte)));
        let mut pattern = String::new();
        for piece in pieces {
            match *piece {
                Piece::Own(text) => pattern += text,
                Piece::Logged(text) if !is_safe_in_a_rule(text) => return,
                // Nothing would be left to tell the family by.
                Piece::Logged(text) if text.last().is_some_and(is_secret) && !text.starts_with(b"/") => return,
                Piece::Logged(text) => {
                    for byte in text {
                        match is_secret(byte) {
                            true if pattern.ends_with('*') => {}
                            true => pattern.push('*'),
                            false => pattern.push(char::from(*byte)),
                        }
                    }
                }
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
