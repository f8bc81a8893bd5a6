//! Content-Signal and Content-Usage lines, which say how pages may be used. Neither is in RFC 9309.

use enum_map::{Enum, EnumMap};
use sfv::{Dictionary, ListEntry};

use super::path::Case;
use super::rule::{Line, Pattern};

/// For a whole file. It bounds the work of a request.
pub const MAX_SIGNALS: usize = 1000;

/// Real ones have a few dozen bytes. Longer ones say nothing, since parsing takes much memory for each byte.
const MAX_PREFERENCES_BYTES: usize = 4096;

/// The two directives have different words, and neither overrides the other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vocabulary {
    ContentSignal,
    ContentUsage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enum)]
pub enum ContentUse {
    Search,
    AiInput,
    AiTraining,
}

#[derive(Clone, Debug)]
pub struct Signal {
    pub line: Line,
    vocabulary: Vocabulary,
    /// `None` for every path.
    path: Option<Pattern>,
    /// `None` where the line says nothing about a use.
    permits: EnumMap<ContentUse, Option<bool>>,
}

impl Signal {
    pub(super) fn parse(vocabulary: Vocabulary, value: &[u8], case: Case, line: Line) -> Self {
        let path_length = match value {
            [b'/', ..] => memchr::memchr2(b' ', b'\t', value).unwrap_or(value.len()),
            _ => 0,
        };
        let (path, preferences) = value.split_at(path_length);
        let permits = match vocabulary {
            _ if preferences.len() > MAX_PREFERENCES_BYTES => EnumMap::default(),
            Vocabulary::ContentSignal => content_signal(&String::from_utf8_lossy(preferences)),
            Vocabulary::ContentUsage => content_usage(preferences.trim_ascii()),
        };
        Self { line, vocabulary, path: (!path.is_empty()).then(|| Pattern::parse(path, case)), permits }
    }

    pub fn forbids(&self, content_use: ContentUse) -> bool {
        self.permits[content_use] == Some(false)
    }

    pub fn forbids_anything(&self) -> bool {
        self.permits.values().any(|permits| *permits == Some(false))
    }

    pub fn is_understood(&self) -> bool {
        self.permits.values().any(Option::is_some)
    }

    pub(super) fn has_path(&self) -> bool {
        self.path.is_some()
    }

    pub(super) fn memory_bytes(&self) -> usize {
        size_of::<Self>() + self.path.as_ref().map_or(0, |path| path.text.len())
    }

    fn rank(&self) -> u32 {
        self.path.as_ref().map_or(0, |path| path.length)
    }
}

/// The line that forbids a use of a path. Only the longest paths that match count, and among them a "no" wins.
pub(super) fn forbidding_line<'a>(
    signals: impl Iterator<Item = &'a Signal> + Clone,
    path: &[u8],
    content_use: ContentUse,
) -> Option<Line> {
    [Vocabulary::ContentSignal, Vocabulary::ContentUsage].into_iter().find_map(|vocabulary| {
        let matching = signals.clone().filter(|signal| {
            signal.vocabulary == vocabulary && signal.path.as_ref().is_none_or(|pattern| pattern.matches(path))
        });
        let deciding = matching.max_by_key(|signal| (signal.rank(), signal.forbids(content_use)))?;
        deciding.forbids(content_use).then_some(deciding.line)
    })
}

/// It has no formal grammar, so spaces and the case of letters are forgiven.
fn content_signal(preferences: &str) -> EnumMap<ContentUse, Option<bool>> {
    let mut permits = EnumMap::default();
    for (key, value) in preferences.to_ascii_lowercase().split([',', ';']).filter_map(|pair| pair.split_once('=')) {
        let content_use = match key.trim() {
            "search" => ContentUse::Search,
            "ai-input" => ContentUse::AiInput,
            "ai-train" => ContentUse::AiTraining,
            _ => continue,
        };
        permits[content_use] = match value.trim() {
            "yes" => Some(true),
            "no" => Some(false),
            _ => None,
        };
    }
    permits
}

/// A structured dictionary (RFC 9651). If it does not parse, it says nothing.
fn content_usage(preferences: &[u8]) -> EnumMap<ContentUse, Option<bool>> {
    let dictionary: Dictionary = sfv::Parser::new(preferences).parse().unwrap_or_default();
    EnumMap::from_fn(|content_use| {
        let key = match content_use {
            ContentUse::Search => "search",
            ContentUse::AiInput => "ai-use",
            ContentUse::AiTraining => "train-ai",
        };
        let ListEntry::Item(item) = dictionary.get(key)? else { return None };
        match item.bare_item.as_token()?.as_str() {
            "y" => Some(true),
            "n" => Some(false),
            _ => None,
        }
    })
}
