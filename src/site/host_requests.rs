//! The hosts whose robots.txt requests have asked for. Clients can invent hosts, so only so many get a fetch.

use std::num::NonZeroUsize;
use std::sync::Arc;

use foldhash::HashSet;
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::policy::RateState;
use crate::robots::Limit;
use crate::time::{Micros, Monotonic};

/// So many new hosts may be fetched at once, and after that one in each interval.
const NEW_HOSTS_BURST: u32 = 200;
const NEW_HOST_INTERVAL: Micros = Micros(500_000);

/// A host that was declined is remembered, since an invented one seldom comes twice.
const DECLINED_HOSTS: NonZeroUsize = NonZeroUsize::new(32_768).unwrap();

/// A copy is saved under its host's name, which must leave room for an ending.
const MAX_HOST_BYTES: usize = 240;

/// Requests add hosts to it, and the loader takes them.
pub struct HostRequests {
    queue: Mutex<Queue>,
    wake_loader: Box<dyn Fn() + Send + Sync>,
    new_snapshot: watch::Sender<()>,
}

/// Allows a burst of fetches, and then one in each interval.
pub struct FetchRate {
    interval: Micros,
    state: RateState,
}

struct Queue {
    /// From the request until the fetch has ended.
    open: HashSet<Arc<str>>,
    untaken: Vec<Arc<str>>,
    new_hosts: FetchRate,
    declined: LruCache<u64, ()>,
    hasher: foldhash::quality::RandomState,
}

impl HostRequests {
    pub fn new(wake_loader: impl Fn() + Send + Sync + 'static) -> Self {
        let queue = Queue {
            open: HashSet::default(),
            untaken: Vec::new(),
            new_hosts: FetchRate::new(NEW_HOST_INTERVAL),
            declined: LruCache::sparse(DECLINED_HOSTS),
            hasher: Default::default(),
        };
        Self { queue: Mutex::new(queue), wake_loader: Box::new(wake_loader), new_snapshot: watch::Sender::new(()) }
    }

    /// Says whether the host's robots.txt will be fetched. One that `is_new` has never been.
    pub fn ask(&self, host: &str, is_new: bool, now: Monotonic) -> bool {
        let mut queue = self.queue.lock();
        if queue.open.contains(host) {
            return true;
        }
        if is_new && !queue.admit(host, now) {
            return false;
        }
        let host: Arc<str> = host.into();
        queue.open.insert(Arc::clone(&host));
        queue.untaken.push(host);
        drop(queue);
        (self.wake_loader)();
        true
    }

    pub fn take(&self) -> Vec<Arc<str>> {
        std::mem::take(&mut self.queue.lock().untaken)
    }

    pub fn finish(&self, host: &str) {
        self.queue.lock().open.remove(host);
    }

    pub fn announce_snapshot(&self) {
        self.new_snapshot.send_replace(());
    }

    /// Changes whenever a snapshot has become active.
    pub fn snapshots(&self) -> watch::Receiver<()> {
        self.new_snapshot.subscribe()
    }
}

impl Queue {
    /// Half of the burst is kept for hosts that come again, so that a real one gets through a flood of invented ones.
    fn admit(&mut self, host: &str, now: Monotonic) -> bool {
        let digest = std::hash::BuildHasher::hash_one(&self.hasher, host);
        let has_come_before = self.declined.put(digest, ()).is_some();
        let burst = if has_come_before { NEW_HOSTS_BURST } else { NEW_HOSTS_BURST / 2 };
        self.new_hosts.allows(burst, now)
    }
}

impl FetchRate {
    pub fn new(interval: Micros) -> Self {
        Self { interval, state: RateState::default() }
    }

    /// Counts the fetch if it is allowed. Fetches with different bursts draw on the same budget.
    pub fn allows(&mut self, burst: u32, now: Monotonic) -> bool {
        let limits = [Limit { interval: self.interval, burst: 1, line: 0 }];
        let is_allowed = self.state.used(&limits[0], &limits, now) <= self.interval * (burst - 1);
        if is_allowed {
            self.state = self.state.charged(&limits, now);
        }
        is_allowed
    }
}

/// Whether a fetch would name this very host. A URL reads some names as addresses, such as `0x7f.1`, and rejects others.
pub fn can_be_fetched(host: &str) -> bool {
    host.len() <= MAX_HOST_BYTES && url::Host::parse(host).is_ok_and(|parsed| parsed.to_string() == host)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_million_invented_hosts_get_few_fetches_and_a_real_one_gets_its_own() {
        let requests = HostRequests::new(|| {});
        let (mut fetches, mut real_one_at) = (0, None);
        // 20,000 a second, for 50 seconds.
        for number in 0..1_000_000 {
            let now = Monotonic(Micros(number * 50));
            requests.ask(&format!("{number}.example"), true, now);
            let is_real_ones_turn = number >= 500_000 && number % 10_000 == 0 && real_one_at.is_none();
            if is_real_ones_turn && requests.ask("shop.example", true, now) {
                real_one_at = Some(number);
            }
            for host in requests.take() {
                fetches += 1;
                requests.finish(&host);
            }
        }
        assert!((190..=200).contains(&fetches), "{fetches}");
        assert!(real_one_at.is_some_and(|number| number <= 510_000), "{real_one_at:?}");
    }

    #[test]
    fn a_host_is_asked_for_once_until_its_fetch_ends() {
        let (requests, now) = (HostRequests::new(|| {}), Monotonic::default());
        assert!((0..1000).all(|_| requests.ask("shop.example", true, now)));
        assert_eq!(requests.take().len(), 1);
        requests.finish("shop.example");
        assert!(requests.ask("shop.example", false, now));
        assert_eq!(requests.take().len(), 1);
    }

    #[test]
    fn only_a_host_that_a_url_keeps_as_it_is_can_be_fetched() {
        assert!(["shop.example", "a_b.example", "192.0.2.1", "[2001:db8::1]"].into_iter().all(can_be_fetched));
        assert!(!["", "0x7f.1", "1.2.3.999", "xn--.example", &"a".repeat(241)].into_iter().any(can_be_fetched));
    }
}
