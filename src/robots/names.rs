//! The names in a file's `User-agent` lines. They stay in its text, since there can be a million.

use std::borrow::Cow;
use std::hash::{BuildHasher, Hash};

use foldhash::fast::RandomState;

use super::rule::Line;
use crate::text::printable;

/// No header is read further than this, so a longer name could bind nobody.
pub const MAX_NAME_BYTES: usize = 256;

/// A name on one line.
#[derive(Clone, Copy, Debug)]
pub struct Mention {
    pub start: u32,
    pub length: u32,
    pub line: Line,
}

/// A name's place is its number in the order of first mentions.
#[derive(Debug)]
pub struct Names {
    first: Vec<Mention>,
    /// The place and the line of each later mention, in order.
    repeats: Vec<(u32, Line)>,
}

/// Finds a name's place by its hash.
pub struct NameLookup<'a> {
    names: &'a Names,
    text: &'a [u8],
    hasher: RandomState,
    places: Vec<(u32, u32)>,
}

impl Mention {
    pub fn name(self, text: &[u8]) -> Cow<'_, str> {
        printable(&text[self.start as usize..][..self.length as usize], MAX_NAME_BYTES)
    }

    fn key(self, text: &[u8]) -> String {
        self.name(text).to_ascii_lowercase()
    }
}

impl Names {
    /// For each mention, the place of its name.
    pub fn places(mentions: &[Mention], text: &[u8]) -> Vec<u32> {
        number_distinct(mentions.len(), |at| mentions[at].key(text))
    }

    pub fn new(mut mentions: Vec<Mention>, places: &[u32]) -> Self {
        let name_count = places.iter().max().map_or(0, |last| *last as usize + 1);
        let (mut repeats, mut kept) = (Vec::with_capacity(mentions.len() - name_count), 0);
        for (at, place) in places.iter().enumerate() {
            if *place as usize == kept {
                mentions[kept] = mentions[at];
                kept += 1;
            } else {
                repeats.push((*place, mentions[at].line));
            }
        }
        mentions.truncate(kept);
        mentions.shrink_to_fit();
        repeats.sort_unstable();
        Self { first: mentions, repeats }
    }

    pub fn first_mentions(&self) -> &[Mention] {
        &self.first
    }

    /// Those that have this name, in order.
    pub fn lines(&self, place: usize) -> impl Iterator<Item = Line> {
        let later = &self.repeats[self.repeats.partition_point(|(other, _)| (*other as usize) < place)..];
        let later = later.iter().take_while(move |(other, _)| *other as usize == place).map(|(_, line)| *line);
        std::iter::once(self.first[place].line).chain(later)
    }

    /// The places of the names that stand on more than so many lines.
    pub fn mentioned_over(&self, times: usize) -> impl Iterator<Item = usize> {
        self.repeats
            .chunk_by(|a, b| a.0 == b.0)
            .filter(move |later| later.len() >= times)
            .map(|later| later[0].0 as usize)
    }

    /// The same, with each name shortened to the length that `cut` gives for it.
    pub fn shortened(&self, text: &[u8], cut: impl Fn(&str) -> Option<usize>) -> Self {
        let mut mentions = Vec::with_capacity(self.first.len() + self.repeats.len());
        for (place, first) in self.first.iter().enumerate() {
            let length = cut(&first.name(text)).map_or(first.length, |length| length as u32);
            mentions.extend(self.lines(place).map(|line| Mention { start: first.start, length, line }));
        }
        mentions.sort_unstable_by_key(|mention| mention.line);
        let places = Self::places(&mentions, text);
        Self::new(mentions, &places)
    }

    pub fn lookup<'a>(&'a self, text: &'a [u8]) -> NameLookup<'a> {
        let hasher = RandomState::default();
        let places = by_hash(self.first.len(), &hasher, |place| self.first[place].key(text));
        NameLookup { names: self, text, hasher, places }
    }

    pub fn memory_bytes(&self) -> usize {
        size_of_val(&*self.first) + size_of_val(&*self.repeats)
    }
}

impl NameLookup<'_> {
    /// In any case of letters.
    pub fn place(&self, name: &str) -> Option<usize> {
        let hash = self.hasher.hash_one(name.to_ascii_lowercase()) as u32;
        let alike = &self.places[self.places.partition_point(|(other, _)| *other < hash)..];
        let mut alike = alike.iter().take_while(|(other, _)| *other == hash).map(|(_, place)| *place as usize);
        alike.find(|place| self.names.first[*place].name(self.text).eq_ignore_ascii_case(name))
    }
}

/// Gives equal items the same number, counting up from 0 as new ones appear. Unlike a map, it keeps no key.
pub fn number_distinct<K: Hash + Eq>(count: usize, key: impl Fn(usize) -> K) -> Vec<u32> {
    let mut numbers: Vec<u32> = (0..count as u32).collect();
    let hashes = by_hash(count, &RandomState::default(), &key);
    for alike in hashes.chunk_by(|a, b| a.0 == b.0).filter(|alike| alike.len() > 1) {
        let mut distinct: Vec<(K, u32)> = Vec::new();
        for &(_, item) in alike {
            let key = key(item as usize);
            match distinct.iter().find(|(earlier, _)| *earlier == key) {
                Some((_, first)) => numbers[item as usize] = *first,
                None => distinct.push((key, item)),
            }
        }
    }
    // So far, each item has the index of the first that equals it.
    let mut distinct_count = 0;
    for item in 0..count {
        let first = numbers[item] as usize;
        numbers[item] = if first == item { distinct_count } else { numbers[first] };
        distinct_count += u32::from(first == item);
    }
    numbers
}

/// Each item's hash and index, in order.
fn by_hash<K: Hash>(count: usize, hasher: &RandomState, key: impl Fn(usize) -> K) -> Vec<(u32, u32)> {
    let mut hashes: Vec<(u32, u32)> = (0..count).map(|at| (hasher.hash_one(key(at)) as u32, at as u32)).collect();
    hashes.sort_unstable_by_key(|(hash, at)| u64::from(*hash) << 32 | u64::from(*at));
    hashes
}
