//! Estimates how much of the traffic that calls itself a browser behaves like a robot.
//!
//! A browser that shows a page also fetches its stylesheets and images. Most scrapers do not.

use std::hash::BuildHasher;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::Serialize;

use crate::client::network_of;
use crate::message::{Request, claims_a_major_browser};

/// In a visitor's slot, the upper half tells visitors apart. The lower half is this, or its pages so far.
const HAS_ASSET: u32 = u32::MAX;

pub struct BrowserEvidence {
    size: usize,
    /// A new visitor takes the slot of an old one. A race costs the estimate a page or two.
    visitors: OnceLock<Box<[AtomicU64]>>,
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
    pub(super) fn new(size: usize) -> Self {
        let zero = AtomicU64::default;
        Self {
            size,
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
        let visitor =
            foldhash::quality::FixedState::default().hash_one((request.address.map(network_of), request.user_agent));
        let slots = self.visitors.get_or_init(|| (0..self.size).map(|_| AtomicU64::default()).collect());
        let slot = &slots[visitor as usize % self.size];
        let held = slot.load(Relaxed);
        let pages = if held >> 32 == visitor >> 32 { held as u32 } else { 0 };
        let store = |pages: u32| slot.store(visitor >> 32 << 32 | u64::from(pages), Relaxed);
        if request.is_for_an_asset() {
            if pages != HAS_ASSET {
                self.pages_with_assets.fetch_add(pages.into(), Relaxed);
                store(HAS_ASSET);
            }
            return;
        }
        self.pages.fetch_add(1, Relaxed);
        match pages {
            HAS_ASSET => _ = self.pages_with_assets.fetch_add(1, Relaxed),
            _ => store((pages + 1).min(HAS_ASSET - 1)),
        }
        if request.headers.is_some() {
            self.pages_with_headers.fetch_add(1, Relaxed);
            self.contradictory_pages.fetch_add(request.contradicts_its_name().into(), Relaxed);
        }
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
