//! One site's counts since the start. Metrics read them, and the history and a replay's report take them as activity.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use enum_map::{Enum, EnumMap};
use jiff::Timestamp;
use parking_lot::Mutex;
use strum::IntoStaticStr;

use super::activity::{Activity, Totals};
use super::browser_evidence::BrowserEvidence;
use super::clients::{ClientStats, Clients, LastJudged};
use super::counters::{Cost, Latencies, Outcomes, Usage, Waits};
use super::counts::OriginCounts;
use super::origin_health::OriginHealth;
use super::proxy_warnings::ProxyWarnings;
use super::refusals::{RecentRefusals, is_a_check};
use super::top_traffic::{GuardNotes, TopKeys, TopTraffic};
use crate::client::{Class, Networks, SignatureResult, Verification};
use crate::message::Request;
use crate::policy::{Cause, Decision};
use crate::time::Micros;

#[derive(Clone, Copy, Enum, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum UpstreamError {
    Connect,
    Timeout,
    Broken,
}

#[derive(Clone, Copy, Enum, IntoStaticStr)]
pub enum StatusClass {
    #[strum(serialize = "1xx")]
    Informational,
    #[strum(serialize = "2xx")]
    Success,
    #[strum(serialize = "3xx")]
    Redirection,
    #[strum(serialize = "4xx")]
    ClientError,
    #[strum(serialize = "5xx")]
    ServerError,
}

#[derive(Clone, Copy, Debug, Enum, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum CheckResult {
    Given,
    Passed,
    PassedByButton,
}

/// Where a request was counted, so that its cost can be added once that is known.
pub struct Counted {
    pub class: Class,
    pub client: Option<Arc<ClientStats>>,
    top_keys: TopKeys,
}

pub struct SiteStats {
    limits: StatsLimits,
    pub by_class: EnumMap<Class, Outcomes>,
    /// Requests of robots that are not listed, whether or not there was room for their names.
    pub unlisted_requests: EnumMap<Class, Outcomes>,
    /// 403s that search engines got. Known impostors are left out.
    pub search_engines_forbidden: AtomicU64,
    pub last_judged: EnumMap<Class, LastJudged>,
    pub usage: EnumMap<Class, Usage>,
    pub clients: Clients,
    pub verifications: EnumMap<Verification, AtomicU64>,
    pub signatures: EnumMap<SignatureResult, AtomicU64>,
    pub waits: Waits,
    pub checks: EnumMap<CheckResult, AtomicU64>,
    pub browser_evidence: BrowserEvidence,
    pub proxy_warnings: ProxyWarnings,
    pub bans: EnumMap<Cause, AtomicU64>,
    pub upstream_latency: Latencies,
    pub upstream_statuses: EnumMap<StatusClass, AtomicU64>,
    pub upstream_errors: EnumMap<UpstreamError, AtomicU64>,
    /// The origin's errors that a browser got.
    pub browser_server_errors: AtomicU64,
    pub origin_health: OriginHealth,
    pub top: TopTraffic,
    refusals: Mutex<RecentRefusals>,
    /// The counts that `take_activity` has given already. Most of a large host's sites never need the room.
    taken: Mutex<Option<Box<Totals>>>,
}

impl SiteStats {
    pub fn new(site: &str, limits: StatsLimits) -> Self {
        Self {
            limits,
            by_class: Default::default(),
            unlisted_requests: Default::default(),
            search_engines_forbidden: Default::default(),
            last_judged: Default::default(),
            usage: Default::default(),
            clients: Clients::default(),
            verifications: Default::default(),
            signatures: Default::default(),
            waits: Waits::default(),
            checks: EnumMap::default(),
            browser_evidence: BrowserEvidence::new(limits.visitors),
            proxy_warnings: ProxyWarnings::new(site),
            bans: Default::default(),
            upstream_latency: Latencies::default(),
            upstream_statuses: Default::default(),
            upstream_errors: Default::default(),
            browser_server_errors: Default::default(),
            origin_health: OriginHealth::default(),
            top: TopTraffic::default(),
            refusals: Mutex::default(),
            taken: Mutex::default(),
        }
    }

    pub fn record(
        &self,
        request: &Request,
        decision: &Decision,
        networks: Option<&Networks>,
        notes: GuardNotes,
    ) -> Counted {
        let class = decision.identity.class;
        self.by_class[class].count(decision);
        self.last_judged[class].set(request.time.wall);
        let is_forbidden = decision.enforced().is_some_and(|refusal| refusal.reason.status() == 403);
        if is_forbidden && class == Class::Search && decision.verification != Verification::Impostor {
            self.search_engines_forbidden.fetch_add(1, Relaxed);
        }
        self.waits.count(decision);
        self.proxy_warnings.watch(request, decision);
        if decision.verification != Verification::Unchecked {
            self.verifications[decision.verification].fetch_add(1, Relaxed);
        }
        if let Some(signature) = decision.signature {
            self.signatures[signature.result()].fetch_add(1, Relaxed);
        }
        if class == Class::Browser {
            self.browser_evidence.watch(request);
        }
        let refusal = decision.verdict.refusal();
        let top_keys = self.top.count(request, networks, notes);
        let rule = refusal.and_then(|_| decision.rule()).unwrap_or_default();
        if let Some(refusal) = refusal {
            let long_path = RecentRefusals::long_path_of(request);
            self.refusals.lock().note(request, long_path, decision, refusal, &rule);
        }
        let (crawler, refusal) = (decision.crawler(), refusal.filter(|refusal| !is_a_check(refusal.reason, class)));
        let client = match crawler {
            Some(crawler) if crawler.listed => self.clients.listed(crawler.name, &decision.identity),
            Some(crawler) => Some(self.clients.unlisted(crawler.name, decision, self.limits.unlisted)),
            None if class.is_robot() || refusal.is_some() => Some(self.clients.unnamed(&decision.identity)),
            None => return Counted { class, client: None, top_keys },
        };
        if client.is_none() || !crawler.is_some_and(|crawler| crawler.listed) {
            self.unlisted_requests[class].count(decision);
        }
        Counted { class, client: client.inspect(|client| client.record(request, decision, &rule)), top_keys }
    }

    pub fn count_cost(&self, counted: &Counted, cost: Cost) {
        self.usage[counted.class].add(cost);
        if let Some(client) = &counted.client {
            client.usage.add(cost);
        }
        if let Some(time) = cost.origin_time.filter(|time| !time.is_zero()) {
            self.top.count_time(counted.top_keys, Micros::from(time).0.unsigned_abs());
        }
    }

    /// What has happened since the last call.
    pub fn take_activity(&self) -> Activity {
        let taken = &mut *self.taken.lock();
        if taken.is_none() && self.by_class.values().all(Outcomes::is_zero) {
            return Activity::default();
        }
        let taken = taken.get_or_insert_default();
        let (clients, names_are_cut) = self.clients.take_activity();
        let refusals = std::mem::take(&mut *self.refusals.lock());
        let by_class = EnumMap::from_fn(|class| {
            let all = self.by_class[class].counts() + self.usage[class].counts();
            all - std::mem::replace(&mut taken.by_class[class], all)
        });
        let so_far = self.origin_counts();
        let origin = so_far.joined(std::mem::replace(&mut taken.origin, so_far), u64::saturating_sub);
        let totals = Totals { by_class, names_are_cut, origin };
        Activity { totals, clients, refusals: refusals.into_records(), crowds: self.top.take_crowds() }
    }

    fn origin_counts(&self) -> OriginCounts {
        OriginCounts {
            by_time: self.upstream_latency.by_time(),
            server_errors: self.upstream_statuses[StatusClass::ServerError].load(Relaxed),
            failures: self.upstream_errors.values().map(|count| count.load(Relaxed)).sum(),
        }
    }

    pub fn count_check(&self, result: CheckResult) {
        self.checks[result].fetch_add(1, Relaxed);
    }

    /// Includes those that are still under way.
    pub fn abandoned_checks(&self) -> u64 {
        let count = |result| self.checks[result].load(Relaxed);
        count(CheckResult::Given).saturating_sub(count(CheckResult::Passed) + count(CheckResult::PassedByButton))
    }

    pub fn count_ban(&self, cause: Cause) {
        self.bans[cause].fetch_add(1, Relaxed);
    }

    pub fn count_upstream_response(&self, status: u16, latency: Duration) {
        self.upstream_latency.count(latency);
        let class = match status {
            ..200 => StatusClass::Informational,
            200..300 => StatusClass::Success,
            300..400 => StatusClass::Redirection,
            400..500 => StatusClass::ClientError,
            500.. => StatusClass::ServerError,
        };
        self.upstream_statuses[class].fetch_add(1, Relaxed);
    }

    pub fn count_upstream_error(&self, error: UpstreamError) {
        self.upstream_errors[error].fetch_add(1, Relaxed);
    }

    /// Hourly: makes room where unlisted clients have stopped coming, and takes a new look at the traffic.
    pub fn hourly_cleanup(&self, now: Timestamp) {
        self.proxy_warnings.take_new_sample();
        self.clients.forget_absent(now);
    }
}

/// How much detail is kept of what clients can grow.
#[derive(Clone, Copy)]
pub struct StatsLimits {
    pub unlisted: usize,
    /// Visitors that the estimate of robots among browsers follows at once.
    pub visitors: usize,
}

impl StatsLimits {
    pub const LIVE: Self = Self { unlisted: 200, visitors: 4096 };
    pub const REPLAY: Self = Self { unlisted: 1000, visitors: 1 << 18 };
}
