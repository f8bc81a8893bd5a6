//! What a site's browser check remembers: whether it can work at all, and the tickets that a front end cannot carry.

use std::collections::HashSet;

use ipnet::IpNet;
use jiff::{SignedDuration, Timestamp};
use lru::LruCache;
use parking_lot::Mutex;

use crate::text::sha256;
use crate::time::AtomicTimestamp;

/// So many addresses must lose their pass, while no browser brings any cookie, before a proxy is blamed.
const ADDRESSES_THAT_LOSE_COOKIES: usize = 10;

/// For how long a sign counts.
const MEMORY: SignedDuration = SignedDuration::from_hours(1);

const MAX_OPENED_URLS: usize = 1000;

#[derive(Default)]
pub struct CheckState {
    cookie_seen: AtomicTimestamp,
    paused_since: AtomicTimestamp,
    lost_cookies: Mutex<HashSet<IpNet>>,
    /// An address and the digest of a URL, until when that is open.
    opened: Mutex<Option<LruCache<(IpNet, String), Timestamp>>>,
}

impl CheckState {
    pub fn note_cookie(&self, now: Timestamp) {
        // Mostly only a load, since every worker comes here.
        if self.cookie_seen.load().is_none_or(|seen| seen.as_second() != now.as_second()) {
            self.cookie_seen.store(now);
            self.lost_cookies.lock().clear();
        }
    }

    /// A browser behind a proxy was given a pass, and has come back without any cookie.
    pub fn note_lost_cookie(&self, network: IpNet, now: Timestamp) {
        if is_recent(&self.cookie_seen, now) {
            return;
        }
        let mut addresses = self.lost_cookies.lock();
        addresses.insert(network);
        if addresses.len() >= ADDRESSES_THAT_LOSE_COOKIES {
            addresses.clear();
            self.paused_since.store(now);
        }
    }

    /// While a proxy seems to remove cookies, everyone would get the button on every page.
    pub fn is_paused(&self, now: Timestamp) -> bool {
        is_recent(&self.paused_since, now) && !is_recent(&self.cookie_seen, now)
    }

    /// What the operator must mend.
    pub fn problems(&self, now: Timestamp) -> impl Iterator<Item = (&'static str, bool, &'static str)> {
        let cookies = "the browser check is paused, since no cookie reaches robotgate; make the CDN or proxy pass on the Cookie and Set-Cookie headers";
        std::iter::once(("cookies-removed", self.is_paused(now), cookies))
    }

    pub fn open_url(&self, network: IpNet, target: &[u8], until: Timestamp) {
        let mut opened = self.opened.lock();
        let opened = opened.get_or_insert_with(LruCache::unbounded);
        opened.put((network, sha256(target)), until);
        if opened.len() > MAX_OPENED_URLS {
            opened.pop_lru();
        }
    }

    pub fn is_open(&self, network: IpNet, target: &[u8], now: Timestamp) -> bool {
        self.opened
            .lock()
            .as_ref()
            .and_then(|opened| opened.peek(&(network, sha256(target))))
            .is_some_and(|until| now < *until)
    }
}

fn is_recent(event: &AtomicTimestamp, now: Timestamp) -> bool {
    event.load().is_some_and(|then| now.duration_since(then).abs() < MEMORY)
}
