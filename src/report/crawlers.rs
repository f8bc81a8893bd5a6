//! One client's row in a report.

use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;

use super::cost::Amount;
use super::refused::Refused;
use super::rule_place::{PastRule, RuleFinder, RulePlace};
use crate::client::{Class, Registry};
use crate::policy::{Reason, Rules};
use crate::stats::{Activity, BrokenLine, ClientActivity, Counts, Measure, NameKind};

#[derive(Serialize)]
pub struct CrawlerReport {
    pub name: Arc<str>,
    #[serde(skip)]
    pub name_kind: NameKind,
    #[serde(skip)]
    pub header: Arc<str>,
    pub class: Class,
    pub operator: Option<Arc<str>>,
    pub named_in_file: bool,
    #[serde(flatten)]
    pub cost: Amount,
    /// Includes `observed`.
    pub refused: Refused,
    pub observed: Refused,
    /// The part of `refused` that is only because the origin was busy.
    pub shed: u64,
    /// The part of `refused` that a line of robots.txt caused.
    pub violations: u64,
    /// Requests that robots.txt did not apply to, and those among them that it disallows for robots.
    pub unbound: u64,
    pub unbound_disallowed: u64,
    pub first_seen: Option<Timestamp>,
    pub last_seen: Option<Timestamp>,
    pub busiest_minute: u32,
    /// Requests in each hour of the day, in UTC.
    pub hours: [u32; 24],
    pub robots_fetches: u64,
    pub last_robots_fetch: Option<Timestamp>,
    pub verified: u64,
    pub impostors: u64,
    pub refused_impostors: u64,
    /// The most often broken first.
    pub broken: Vec<BrokenReport>,
    /// It broke more rules than are kept.
    pub broken_is_cut: bool,
}

#[derive(Serialize)]
pub struct BrokenReport {
    #[serde(flatten)]
    pub place: RulePlace,
    pub count: u64,
    pub impostors: u64,
    pub samples: Vec<String>,
}

impl CrawlerReport {
    /// The busiest first.
    pub fn all(activity: &Activity, rules: Option<&Rules>, finder: &RuleFinder, registry: &Registry) -> Vec<Self> {
        let report = |client: &ClientActivity| {
            let identity = registry.identify(client.header.as_bytes());
            let mut report = Self::new(client, finder, registry);
            report.named_in_file = rules.is_some_and(|rules| rules.bind(&identity, &[]).is_some());
            if report.stands_for_people() {
                report.cost = Amount::of(&rest_of_class(activity, client.class));
            }
            report
        };
        let mut all: Vec<Self> = activity.clients.iter().map(report).collect();
        all.sort_by(|a, b| b.cost.requests.cmp(&a.cost.requests).then_with(|| a.name.cmp(&b.name)));
        all
    }

    fn new(client: &ClientActivity, finder: &RuleFinder, registry: &Registry) -> Self {
        let counts = &client.counts;
        let broken = |line: &BrokenLine| BrokenReport {
            place: finder.place(&PastRule {
                reason: line.reason,
                rule: &line.rule,
                line: line.line,
                host: &line.host,
                user_agent: &client.header,
                bound_as: line.bound_as.as_deref(),
                paths: &line.samples,
            }),
            count: line.count,
            impostors: line.impostors,
            samples: line.samples.clone(),
        };
        Self {
            name: Arc::clone(&client.name),
            name_kind: client.name_kind,
            header: Arc::clone(&client.header),
            class: client.class,
            operator: registry.entry(&client.name).and_then(|entry| entry.operator.clone()),
            named_in_file: false,
            cost: Amount::of(counts),
            refused: Refused::of(counts),
            observed: Refused::observed(counts),
            shed: counts[Measure::Shed],
            violations: counts[Measure::Violations],
            unbound: counts[Measure::Unbound],
            unbound_disallowed: counts[Measure::UnboundDisallowed],
            first_seen: client.first_seen,
            last_seen: client.last_seen,
            busiest_minute: client.busiest_minute,
            hours: client.hours,
            robots_fetches: counts[Measure::RobotsFetches],
            last_robots_fetch: client.last_robots_fetch,
            verified: counts[Measure::Verified],
            impostors: counts[Measure::Impostors],
            refused_impostors: counts[Measure::RefusedImpostors],
            broken: client.broken.sorted().into_iter().map(broken).collect(),
            broken_is_cut: client.broken.is_cut(),
        }
    }

    /// Such a row, as `(browsers)`, has details of its refused requests only.
    pub fn stands_for_people(&self) -> bool {
        self.name_kind == NameKind::Unnamed && !self.class.is_robot()
    }

    pub fn refused_for(&self, reason: Reason) -> u64 {
        self.broken.iter().filter(|line| line.place.reason == reason).map(|line| line.count).sum()
    }

    /// Requests that robots.txt was asked about. A banned client or an impostor is refused before that.
    pub fn judged_by_the_rules(&self) -> u64 {
        self.cost.requests.saturating_sub(self.refused_for(Reason::Banned) + self.refused_for(Reason::Impostor))
    }

    /// Requests that were refused, or that would have been a robot's.
    pub fn harm(&self) -> u64 {
        self.refused.total() + self.unbound_disallowed
    }
}

fn rest_of_class(activity: &Activity, class: Class) -> Counts {
    let named = activity.clients.iter().filter(|client| client.class == class && client.name_kind != NameKind::Unnamed);
    activity.totals.by_class[class] - named.map(|client| client.counts).sum()
}
