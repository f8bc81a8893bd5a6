//! Estimates how much of the traffic that calls itself a browser behaves like a robot.
//!
//! A browser that shows a page also fetches its stylesheets and images. Most scrapers do not.

use std::hash::BuildHasher;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashMap;
use parking_lot::Mutex;
use serde::Serialize;

use crate::client::network_of;
use crate::message::{Request, claims_a_major_browser};

/// Stands in place of a visitor's count of pages.
const HAS_ASSET: u32 = u32::MAX;

/// Keeps threads from waiting for each other.
const SHARDS: usize = 16;

/// By slot. Only slots in use take memory, since most sites of a large host have few visitors.
type Visitors = Mutex<HashMap<u32, Visitor>>;

#[derive(Clone, Copy, Default)]
struct Visitor {
    /// Tells it from others that have the same slot.
    tag: u32,
    pages: u32,
}

pub struct BrowserEvidence {
    slots: usize,
    /// A new visitor takes the slot of an old one.
    visitors: OnceLock<Box<[Visitors; SHARDS]>>,
    pages: AtomicU64,
    pages_with_assets: AtomicU64,
    pages_with_headers: AtomicU64,
    contradictory_pages: AtomicU64,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct BrowserEstimate {
    pub pages: u64,
    /// Asked for by visitors that never fetched an asset.
    pub pages_without_assets: u64,
    /// `None` where no headers are known, as in a log.
    pub contradictory_pages: Option<u64>,
}

impl BrowserEvidence {
    pub(super) fn new(slots: usize) -> Self {
        let zero = AtomicU64::default;
        Self {
            slots,
            visitors: OnceLock::new(),
            pages: zero(),
            pages_with_assets: zero(),
            pages_with_headers: zero(),
            contradictory_pages: zero(),
        }
    }

    /// Call for each request of the class `browser`.
    pub(super) fn watch(&self, request: &Request) {
        if request.method != "GET" || !claims_a_major_browser(request.user_agent) {
            return;
        }
        let is_for_a_page = !request.is_for_an_asset();
        let pages_with_assets = self.follow_visitor(request, is_for_a_page);
        self.pages_with_assets.fetch_add(pages_with_assets.into(), Relaxed);
        if !is_for_a_page {
            return;
        }
        self.pages.fetch_add(1, Relaxed);
        if request.headers.is_some() {
            self.pages_with_headers.fetch_add(1, Relaxed);
            self.contradictory_pages.fetch_add(request.contradicts_its_name().into(), Relaxed);
        }
    }

    /// Gives the number of pages that this request shows to be those of a visitor with assets.
    fn follow_visitor(&self, request: &Request, is_for_a_page: bool) -> u32 {
        let hash =
            foldhash::quality::FixedState::default().hash_one((request.address.map(network_of), request.user_agent));
        let (slot, tag) = (hash as usize % self.slots, (hash >> 32) as u32);
        let mut shard = self.visitors.get_or_init(Box::default)[slot % SHARDS].lock();
        let visitor = shard.entry(slot as u32).or_default();
        let pages = if visitor.tag == tag { visitor.pages } else { 0 };
        let (pages, shown) = match (pages, is_for_a_page) {
            (HAS_ASSET, _) => (HAS_ASSET, is_for_a_page.into()),
            (_, true) => ((pages + 1).min(HAS_ASSET - 1), 0),
            (_, false) => (HAS_ASSET, pages),
        };
        *visitor = Visitor { tag, pages };
        shown
    }

    pub fn estimate(&self) -> BrowserEstimate {
        let pages = self.pages.load(Relaxed);
        BrowserEstimate {
            pages,
            pages_without_assets: pages.saturating_sub(self.pages_with_assets.load(Relaxed)),
            contradictory_pages: (self.pages_with_headers.load(Relaxed) > 0)
                .then(|| self.contradictory_pages.load(Relaxed)),
        }
    }
}
