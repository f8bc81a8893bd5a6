//! One site's browser check: its settings, its page, and what it remembers.

use std::collections::HashSet;
use std::sync::Arc;

use ipnet::IpNet;
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

use super::page::{CheckLinks, CheckPage};
use crate::config::{BrowserCheckConfig, Doubt, SiteConfig};
use crate::robots::{Limit, PathList};
use crate::time::AtomicTimestamp;

/// So many addresses must lose their pass, while no browser brings any cookie, before a proxy is blamed.
const ADDRESSES_THAT_LOSE_COOKIES: usize = 10;

/// For how long a sign counts.
const MEMORY: SignedDuration = SignedDuration::from_hours(1);

#[derive(Clone)]
pub struct BrowserCheck {
    pub(super) settings: Arc<Settings>,
    own_page: Option<Arc<CheckPage>>,
    /// Outlives a reload.
    pub(super) state: Arc<CheckState>,
}

pub(super) struct Settings {
    /// `None` where the check is off.
    pub when: Option<Doubt>,
    /// Where a page cannot be shown, such as the targets of `<a download>`.
    pub unchecked_paths: PathList,
    pub pass_rate: Limit,
    pub new_pass_rate: Limit,
    pub unchecked_rate: Limit,
}

/// Whether the check can work at all.
#[derive(Default)]
pub(super) struct CheckState {
    cookie_seen: AtomicTimestamp,
    paused_since: AtomicTimestamp,
    lost_cookies: Mutex<HashSet<IpNet>>,
}

impl BrowserCheck {
    pub fn new(config: &SiteConfig, own_page: Option<Arc<CheckPage>>, before_reload: Option<&Self>) -> Self {
        let defaults = BrowserCheckConfig::default();
        let table = config.browser_check.as_ref().unwrap_or(&defaults);
        let settings = Arc::new(Settings {
            when: config.browser_check.as_ref().map(|table| table.when),
            unchecked_paths: config.path_list(&table.unchecked_paths),
            pass_rate: table.pass_rate.limit,
            new_pass_rate: table.new_pass_rate.limit,
            unchecked_rate: table.unchecked_rate.limit,
        });
        let state = before_reload.map(|earlier| Arc::clone(&earlier.state)).unwrap_or_default();
        Self { settings, own_page, state }
    }

    pub fn is_on(&self) -> bool {
        self.settings.when.is_some()
    }

    /// A site's own page over `max_bytes` gives way to the built-in one.
    pub fn page(&self, links: &CheckLinks, contact: Option<&str>, max_bytes: usize) -> String {
        let own = self.own_page.as_ref().map(|page| links.as_own_page(page, contact));
        own.filter(|page| page.len() <= max_bytes).unwrap_or_else(|| links.as_built_in_page())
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
}

fn is_recent(event: &AtomicTimestamp, now: Timestamp) -> bool {
    event.load().is_some_and(|then| now.duration_since(then).abs() < MEMORY)
}
