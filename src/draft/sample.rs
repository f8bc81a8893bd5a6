//! A part of the log that is bounded however long the log is, and is all of a short one.

use std::hash::{BuildHasher, Hash};
use std::net::IpAddr;
use std::ops::AddAssign;
use std::time::Duration;

use foldhash::HashMap;
use foldhash::quality::FixedState;
use jiff::Timestamp;
use serde::Serialize;

use super::words::is_a_search_engine;
use crate::client::Class;
use crate::policy::is_asset;
use crate::robots::{Case, Target};

const ROBOTS_REQUESTS: usize = 25_000;
const BROWSERS_REQUESTS: usize = 12_000;
const ARRIVALS: usize = 100_000;
const SHORT_URLS: usize = 20_000;
const ASSETS: usize = 5000;

/// Of a URL and of a User-Agent.
const MAX_BYTES: usize = 400;

/// Browsers are told apart by so many bits of a hash.
const VISITOR_BITS: u32 = 24;

pub struct LoggedRequest<'a> {
    pub time: Timestamp,
    pub address: Option<IpAddr>,
    pub is_get: bool,
    pub target: &'a [u8],
    pub user_agent: &'a [u8],
    pub class: Class,
    pub referer: &'a [u8],
    pub status: Option<u16>,
    pub bytes: u64,
    pub origin_time: Option<Duration>,
}

/// What some requests have cost. One request of a sample stands for many.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Cost {
    #[serde(serialize_with = "rounded")]
    pub requests: f64,
    #[serde(serialize_with = "rounded")]
    pub bytes: f64,
    pub origin_seconds: f64,
}

pub struct Sample {
    pub all: Cost,
    pub(super) last_time: Timestamp,
    /// Of all who are no browser.
    pub(super) others: Reservoir,
    /// Without their assets.
    pub(super) browsers: Reservoir,
    /// The pages on which browsers came from a search engine, each with the latest such visitor.
    pub(super) arrivals: DistinctUrls,
    /// The site's real pages are among these, and a flood of longer URLs cannot push them out.
    pub(super) short_urls: DistinctUrls,
    pub(super) assets: DistinctUrls,
    visitors: Vec<Visitor>,
    has_browsers_assets: bool,
}

/// The lower bits count its pages, and the highest says that it has fetched an asset.
#[derive(Clone, Copy, Default)]
struct Visitor(u8);

pub(super) struct Sampled {
    pub target: Box<[u8]>,
    pub user_agent: Box<[u8]>,
    pub is_get: bool,
    pub is_missing: bool,
    pub has_referer: bool,
    pub visitor: usize,
    pub bytes: u64,
    pub origin_time: Option<Duration>,
}

/// Each request is as likely to be in it as any other.
pub(super) struct Reservoir {
    pub requests: Vec<Sampled>,
    room: usize,
    seen: u64,
}

/// Each URL is as likely to be in it as any other, however often it comes.
pub(super) struct DistinctUrls {
    pub urls: HashMap<Box<[u8]>, usize>,
    room: usize,
    greatest_hash: u64,
}

impl Default for Sample {
    fn default() -> Self {
        let reservoir = |room| Reservoir { requests: Vec::new(), room, seen: 0 };
        let distinct = |room| DistinctUrls { urls: HashMap::default(), room, greatest_hash: u64::MAX };
        Self {
            all: Cost::default(),
            last_time: Timestamp::MIN,
            others: reservoir(ROBOTS_REQUESTS),
            browsers: reservoir(BROWSERS_REQUESTS),
            arrivals: distinct(ARRIVALS),
            short_urls: distinct(SHORT_URLS),
            assets: distinct(ASSETS),
            visitors: vec![Visitor(0); 1 << VISITOR_BITS],
            has_browsers_assets: false,
        }
    }
}

impl Sample {
    pub fn add(&mut self, request: &LoggedRequest) {
        self.all += Cost::of(request.bytes, request.origin_time, 1.0);
        self.last_time = self.last_time.max(request.time);
        let (target, is_browser) = (cut(request.target), request.class == Class::Browser);
        let is_missing = matches!(request.status, Some(400 | 404 | 410));
        let is_asset = is_asset(&Target::new(target, Case::Sensitive));
        let visitor =
            if is_browser { (hash((request.address, request.user_agent)) >> (64 - VISITOR_BITS)) as usize } else { 0 };
        if is_browser {
            self.visitors[visitor].note(is_asset);
            self.has_browsers_assets |= is_asset;
        }
        if request.is_get && !is_missing {
            if is_asset {
                self.assets.add(target, visitor);
            } else if is_short(target) {
                self.short_urls.add(target, visitor);
            }
            if is_browser && is_a_search_engine(request.referer) {
                self.arrivals.add(target, visitor);
            }
        }
        let sampled = || Sampled {
            target: target.into(),
            user_agent: if is_browser { [].into() } else { cut(request.user_agent).into() },
            is_get: request.is_get,
            is_missing,
            has_referer: !request.referer.is_empty(),
            visitor,
            bytes: request.bytes,
            origin_time: request.origin_time,
        };
        match (is_browser, is_asset) {
            (true, true) => {}
            (true, false) => self.browsers.add(sampled),
            (false, _) => self.others.add(sampled),
        }
    }

    /// Whether every request is in it, so that its figures are exact.
    pub fn is_whole(&self) -> bool {
        self.others.weight() == 1.0 && self.browsers.weight() == 1.0
    }

    /// A scraper under a browser's name fetches no assets, or lands on one page from nowhere and never comes again.
    pub(super) fn is_a_person(&self, request: &Sampled) -> bool {
        let visitor = self.visitors[request.visitor];
        let may_lack_assets = !self.has_browsers_assets && visitor.pages() < Visitor::MOST_PAGES;
        (visitor.has_assets() || may_lack_assets) && (request.has_referer || visitor.pages() > 1)
    }

    pub(super) fn has_fetched_assets(&self, visitor: usize) -> bool {
        self.visitors[visitor].has_assets()
    }
}

impl Visitor {
    const HAS_ASSETS: u8 = 128;
    const MOST_PAGES: u8 = 127;

    fn note(&mut self, is_asset: bool) {
        match is_asset {
            true => self.0 |= Self::HAS_ASSETS,
            false => self.0 += u8::from(self.pages() < Self::MOST_PAGES),
        }
    }

    fn has_assets(self) -> bool {
        self.0 & Self::HAS_ASSETS != 0
    }

    fn pages(self) -> u8 {
        self.0 & Self::MOST_PAGES
    }
}

impl Reservoir {
    /// The same log always gives the same sample.
    fn add(&mut self, request: impl FnOnce() -> Sampled) {
        self.seen += 1;
        if self.requests.len() < self.room {
            self.requests.push(request());
        } else if let Some(place) = self.requests.get_mut((hash(self.seen) % self.seen) as usize) {
            *place = request();
        }
    }

    /// How many requests of the log each one stands for.
    pub fn weight(&self) -> f64 {
        (self.seen as f64 / self.room as f64).max(1.0)
    }
}

impl DistinctUrls {
    fn add(&mut self, url: &[u8], visitor: usize) {
        if hash(url) > self.greatest_hash {
            return;
        }
        match self.urls.get_mut(url) {
            Some(latest) => *latest = visitor,
            None => _ = self.urls.insert(url.into(), visitor),
        }
        if self.urls.len() > self.room {
            self.greatest_hash = self.greatest_hash / 4 * 3;
            self.urls.retain(|url, _| hash(&url[..]) <= self.greatest_hash);
        }
    }
}

impl Cost {
    pub(super) fn of(bytes: u64, origin_time: Option<Duration>, weight: f64) -> Self {
        let seconds = origin_time.unwrap_or_default().as_secs_f64();
        Self { requests: weight, bytes: bytes as f64 * weight, origin_seconds: seconds * weight }
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.requests += other.requests;
        self.bytes += other.bytes;
        self.origin_seconds += other.origin_seconds;
    }
}

fn rounded<S: serde::Serializer>(count: &f64, to: S) -> Result<S::Ok, S::Error> {
    to.serialize_u64(count.round() as u64)
}

fn hash(value: impl Hash) -> u64 {
    FixedState::default().hash_one(value)
}

fn cut(text: &[u8]) -> &[u8] {
    &text[..text.len().min(MAX_BYTES)]
}

/// It has one parameter at most, and is not much longer than a title.
fn is_short(url: &[u8]) -> bool {
    let has_a_hash = super::words::has_version_hash(url);
    url.len() <= 120 && !has_a_hash && !url.contains(&b'&') && url.iter().filter(|byte| **byte == b'/').count() <= 5
}
