//! The distinct URLs of a sample: who has asked for each, and which are endless or costly.

use std::borrow::Cow;
use std::ptr;

use foldhash::{HashMap, HashSet};
use serde::Serialize;

use super::sample::{Cost, Sample, Sampled};
use super::words::{KeyWord, PathWord, is_a_program, is_safe_in_a_rule, key_word, path_word};
use crate::message::secrets_in;
use crate::policy::is_asset;
use crate::robots::{Case, Target, split_query};

/// With fewer page views, the absence of people says nothing.
const ENOUGH_PEOPLE: f64 = 100.0;

/// Fewer URLs show no family.
pub const LEAST_URLS: usize = 10;

pub struct Urls<'a> {
    /// In the order of their texts.
    pub all: Vec<Url<'a>>,
    pub robots: Cost,
    /// Their page views.
    pub people: f64,
    /// The paths that have been asked for without a query, and exist. They have no slash at their end.
    pub pages: HashSet<&'a [u8]>,
    /// What an ordinary page takes. `None` if the log has no times.
    usual_seconds: Option<f64>,
}

#[derive(Default)]
pub struct Url<'a> {
    pub text: &'a [u8],
    /// The form that rules are compared with, in which most escapes are decoded.
    pub normal: Cow<'a, [u8]>,
    /// Without a slash at its end.
    pub path: &'a [u8],
    pub segments: Vec<&'a [u8]>,
    /// Without those that only track.
    pub parameters: Vec<(&'a [u8], &'a [u8])>,
    pub robots: Cost,
    pub people: f64,
    /// Its quickest answer, since the others may have waited behind other requests.
    pub seconds: Option<f64>,
    pub exists: bool,
    pub is_asset: bool,
    pub arrival: Option<Arrival>,
}

/// Somebody came to it from a search engine.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    WithAssets,
    /// A scraper can claim that.
    Claimed,
}

impl<'a> Urls<'a> {
    pub fn new(sample: &'a Sample) -> Self {
        let mut by_text = HashMap::<&[u8], Url>::default();
        for (reservoir, are_browsers) in [(&sample.others, false), (&sample.browsers, true)] {
            for request in reservoir.requests.iter().filter(|request| request.is_get && !is_for_a_tool(&request.target))
            {
                let is_a_persons = are_browsers && sample.is_a_person(request);
                by_text.entry(&request.target).or_default().count(request, reservoir.weight(), is_a_persons);
            }
        }
        for text in sample.short_urls.urls.keys().chain(sample.assets.urls.keys()) {
            by_text.entry(text).or_default().exists = true;
        }
        for (text, visitor) in &sample.arrivals.urls {
            let url = by_text.entry(text).or_default();
            url.exists = true;
            url.arrival =
                Some(if sample.has_fetched_assets(*visitor) { Arrival::WithAssets } else { Arrival::Claimed });
        }
        by_text.entry(b"/").or_default().exists = true;

        let mut all: Vec<Url> = by_text.into_iter().map(|(text, url)| url.with_text(text)).collect();
        all.sort_unstable_by_key(|url| url.text);
        let mut robots = Cost::default();
        all.iter().filter(|url| !url.is_asset).for_each(|url| robots += url.robots);
        let pages = all.iter().filter(|url| url.exists && url.parameters.is_empty()).map(|url| url.path).collect();
        let people = all.iter().map(|url| url.people).sum();
        Self { usual_seconds: usual_seconds(&all), all, robots, people, pages }
    }

    pub fn has_people(&self) -> bool {
        self.people >= ENOUGH_PEOPLE
    }

    pub fn peoples_share(&self, members: &[usize]) -> f64 {
        members.iter().map(|member| self.all[*member].people).sum::<f64>() / self.people.max(1.0)
    }

    /// Whether the log has people, and they hardly go where robots go so often.
    pub fn are_avoided_by_people(&self, members: &[usize]) -> bool {
        let robots = members.iter().map(|member| self.all[*member].robots.requests).sum::<f64>();
        self.has_people() && self.peoples_share(members) < (0.1 * robots / self.robots.requests).min(0.02)
    }

    /// Whether most of them take the origin several times as long as an ordinary page.
    pub fn are_costly(&self, members: &[usize]) -> bool {
        let times: Vec<f64> = members.iter().filter_map(|member| self.all[*member].seconds).collect();
        let Some(least) = self.usual_seconds.map(|usual| (4.0 * usual).max(0.1)) else { return false };
        !times.is_empty() && times.iter().filter(|time| **time >= least).count() * 4 >= times.len() * 3
    }
}

impl<'a> Url<'a> {
    fn count(&mut self, request: &Sampled, weight: f64, is_a_persons: bool) {
        match is_a_persons {
            true => self.people += weight,
            false => self.robots += Cost::of(request.bytes, request.origin_time, weight),
        }
        self.exists |= !request.is_missing;
        let seconds = request.origin_time.filter(|_| !request.is_missing).map(|time| time.as_secs_f64());
        self.seconds = self.seconds.into_iter().chain(seconds).reduce(f64::min);
    }

    fn with_text(self, text: &'a [u8]) -> Self {
        let (path, query) = split_query(text);
        let path = path.strip_suffix(b"/").unwrap_or(path);
        let segments: Vec<_> = path.split(|byte| *byte == b'/').skip(1).collect();
        let pairs = query.split(|byte| b"?&;".contains(byte)).filter(|pair| !pair.is_empty());
        let pairs = pairs.enumerate().map(|(place, pair)| match memchr::memchr(b'=', pair) {
            Some(at) => (&pair[..at], &pair[at + 1..]),
            // As in `/index.php?threads/5`, it names the page.
            None if place == 0 && (path.is_empty() || is_a_program(path)) => (&[][..], pair),
            None => (pair, &[][..]),
        });
        let parameters = pairs.filter(|(key, _)| key_word(key) != Some(KeyWord::Tracking)).collect();
        let is_among_assets =
            segments.iter().rev().skip(1).rev().take(2).any(|folder| path_word(folder) == Some(PathWord::Assets));
        let target = Target::new(text, Case::Sensitive);
        let is_asset = is_among_assets || is_asset(&target);
        let normal = if target.sent() == text { text.into() } else { target.sent().to_vec().into() };
        Self { text, normal, path, segments, parameters, is_asset, ..self }
    }

    /// The path before the segment at this depth, without a slash at its end.
    pub fn before(&self, depth: usize) -> &'a [u8] {
        &self.path[..self.segments[..depth].iter().map(|segment| segment.len() + 1).sum()]
    }

    /// The path after the segment at this depth. It starts with a slash, or is empty.
    pub fn after(&self, depth: usize) -> &'a [u8] {
        &self.path[self.before(depth + 1).len()..]
    }
}

/// git asks for these, and no rule is meant for it.
fn is_for_a_tool(target: &[u8]) -> bool {
    !target.starts_with(b"/") || memchr::memmem::find(target, b"/info/refs?service=").is_some()
}

/// The median of the pages that people view, or else the lower quartile of the shortest pages.
fn usual_seconds(urls: &[Url]) -> Option<f64> {
    let times = |is_ordinary: fn(&Url) -> bool| {
        let mut times: Vec<f64> =
            urls.iter().filter(|url| !url.is_asset && is_ordinary(url)).filter_map(|url| url.seconds).collect();
        times.sort_by(f64::total_cmp);
        times
    };
    match times(|url| url.people > 0.0) {
        viewed if viewed.len() >= 20 => Some(viewed[viewed.len() / 2]),
        _ => {
            let short = times(|url| url.parameters.len() <= 1 && url.segments.len() <= 4);
            short.get(short.len() / 4).copied()
        }
    }
}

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
