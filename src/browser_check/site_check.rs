//! One site's browser check: its settings, its page, and what it remembers.

use std::collections::HashSet;
use std::sync::Arc;

use ipnet::IpNet;
use jiff::{SignedDuration, Timestamp};
use lru::LruCache;
use parking_lot::Mutex;

use super::marks::{CheckMarks, split_ticket};
use super::page::{BUILT_IN_CHECK_PAGE, CheckLinks, CheckPage};
use crate::config::{Doubt, SiteConfig};
use crate::message::OwnMarks;
use crate::robots::{Limit, PathList};
use crate::text::sha256;
use crate::time::AtomicTimestamp;

/// So many addresses must lose their pass, while no browser brings any cookie, before a proxy is blamed.
const ADDRESSES_THAT_LOSE_COOKIES: usize = 10;

/// For how long a sign counts.
const MEMORY: SignedDuration = SignedDuration::from_hours(1);

const MAX_OPENED_URLS: usize = 1000;

#[derive(Clone)]
pub struct BrowserCheck {
    /// `None` where the check is off.
    pub(super) settings: Option<Arc<Settings>>,
    own_page: Option<Arc<CheckPage>>,
    /// Outlives a reload.
    pub(super) state: Arc<CheckState>,
}

pub(super) struct Settings {
    pub when: Doubt,
    /// Where a page cannot be shown, such as the targets of `<a download>`.
    pub unchecked_paths: PathList,
    pub pass_rate: Limit,
    pub new_pass_rate: Limit,
    pub unchecked_rate: Limit,
}

/// Whether the check can work at all, and the tickets that a front end cannot carry.
#[derive(Default)]
pub(super) struct CheckState {
    cookie_seen: AtomicTimestamp,
    paused_since: AtomicTimestamp,
    lost_cookies: Mutex<HashSet<IpNet>>,
    /// An address and the digest of a URL, until when that is open.
    opened: Mutex<Option<LruCache<(IpNet, String), Timestamp>>>,
}

impl BrowserCheck {
    pub fn new(config: &SiteConfig, own_page: Option<Arc<CheckPage>>, before_reload: Option<&Self>) -> Self {
        let settings = config.browser_check.as_ref().map(|table| Settings {
            when: table.when,
            unchecked_paths: config.path_list(&table.unchecked_paths),
            pass_rate: table.pass_rate.limit,
            new_pass_rate: table.new_pass_rate.limit,
            unchecked_rate: table.unchecked_rate.limit,
        });
        let state = before_reload.map(|earlier| Arc::clone(&earlier.state)).unwrap_or_default();
        Self { settings: settings.map(Arc::new), own_page, state }
    }

    pub fn is_on(&self) -> bool {
        self.settings.is_some()
    }

    /// The URL that is judged, and the ticket that was added to it.
    pub fn take_ticket<'t>(&self, target: &'t [u8]) -> (&'t [u8], Option<&'t [u8]>) {
        let parts = if self.is_on() { split_ticket(target) } else { None };
        parts.map_or((target, None), |(clean, ticket)| (clean, Some(ticket)))
    }

    /// What the origin must not see of a request.
    pub fn marks(&self) -> Option<&'static dyn OwnMarks> {
        self.is_on().then_some(&CheckMarks)
    }

    /// A site's own page over `max_bytes` gives way to the built-in one.
    pub fn page(&self, links: &CheckLinks, contact: Option<&str>, max_bytes: usize) -> String {
        let own = self.own_page.as_ref().map(|page| links.as_html(page, contact));
        own.filter(|page| page.len() <= max_bytes).unwrap_or_else(|| links.as_html(&BUILT_IN_CHECK_PAGE, contact))
    }

    /// What the operator may have to mend: the name of each problem, whether it holds, and its message.
    pub fn problems(&self, now: Timestamp) -> impl Iterator<Item = (&'static str, bool, &'static str)> {
        let cookies = "the browser check is paused, since no cookie reaches robotgate; make the CDN or proxy pass on the Cookie and Set-Cookie headers";
        std::iter::once(("cookies-removed", self.state.is_paused(now), cookies))
    }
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
