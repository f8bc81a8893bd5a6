//! The clients that have come to a site: a row for each, the page's table of them, and which could be verified.

use std::collections::BTreeSet;
use std::sync::Arc;

use indicatif::HumanBytes;
use jiff::Timestamp;
use maud::{Markup, html};
use serde::Serialize;

use super::figures::{Amount, Refused, duration};
use super::markup::{blank_if_zero, height};
use super::rule_place::{PastRule, RuleFinder, RulePlace};
use crate::client::{Class, Registry};
use crate::policy::{Reason, Rules};
use crate::site::Snapshot;
use crate::stats::{Activity, BrokenLine, ClientActivity, Counts, Measure, NameKind};
use crate::text::{counted, grouped, percent, span};

/// The rest of a long list is folded away.
const IN_VIEW: usize = 15;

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

/// The worst first, and then the busiest.
pub fn by_harm(busiest_first: &[CrawlerReport]) -> Vec<&CrawlerReport> {
    let mut crawlers: Vec<_> = busiest_first.iter().collect();
    crawlers.sort_by_key(|crawler| std::cmp::Reverse(crawler.harm()));
    crawlers
}

/// A replay has no `now`.
pub fn crawler_table(crawlers: &[CrawlerReport], are_cut: bool, now: Option<Timestamp>) -> Markup {
    let table = |crawlers: &[&CrawlerReport]| {
        html! {
            table {
                tr {
                    th { "Client" } th.n { "Requests" }
                    @for title in ["403", "429", "503", "Peak/min", "Sent", "Origin time"] { th.n.wide { (title) } }
                    th.wide { "Hours, UTC" } th.wide { "Read robots.txt" } th { "Keeps to it" }
                }
                @for crawler in crawlers { (row(crawler, now)) }
            }
        }
    };
    let crawlers = by_harm(crawlers);
    let (worst, rest) = crawlers.split_at(crawlers.len().min(IN_VIEW));
    html! {
        h3 { "Who comes " small.dim { "the worst first" } }
        @if worst.is_empty() { p.dim { "No crawler yet." } } @else { (table(worst)) }
        @if !rest.is_empty() { details { summary { (rest.len()) " more" } (table(rest)) } }
        @if are_cut {
            p.dim { "There were too many names to keep. The least busy are left out, and others' counts may be too low." }
        }
    }
}

fn row(crawler: &CrawlerReport, now: Option<Timestamp>) -> Markup {
    let refused = if now.is_some() { crawler.refused.without(crawler.observed) } else { crawler.refused };
    let (cost, peak) = (crawler.cost, crawler.hours.into_iter().max().unwrap_or(0));
    html! {
        tr {
            td {
                b { (crawler.name) } br;
                span.dim { (crawler.class) @if let Some(operator) = &crawler.operator { ", " (operator) } }
                @if crawler.impostors > 0 { " " span.badge.bad { (percent(crawler.impostors, cost.requests)) " impostors" } }
                @else if crawler.verified > 0 { " " span.badge.good { "verified" } }
            }
            td.n { (grouped(cost.requests)) @if refused.total() > 0 { div.narrow.no { (grouped(refused.total())) br; "refused" } } }
            @for count in refused.by_status() { td.n.no.wide { (blank_if_zero(count)) } }
            td.n.wide { @if !crawler.stands_for_people() { (grouped(crawler.busiest_minute.into())) } }
            td.n.wide { (HumanBytes(cost.bytes)) }
            td.n.wide { @if cost.origin_seconds > 0.0 { (duration(cost.origin_seconds)) } }
            @if crawler.stands_for_people() { td.wide colspan="2" {} } @else {
                td.wide { .hours { @for count in crawler.hours { i.robots style=(height(count.into(), peak.into())) {} } } }
                td.wide.whole { (last_read(crawler, now)) }
            }
            td.conduct { (conduct(crawler, now.is_some())) }
        }
    }
}

fn last_read(crawler: &CrawlerReport, now: Option<Timestamp>) -> Markup {
    match (crawler.last_robots_fetch.filter(|_| crawler.robots_fetches > 0), now) {
        (None, _) => html! { span.dim { "no" } },
        (Some(_), None) => html! { (counted(crawler.robots_fetches, "time")) },
        (Some(last), Some(now)) => {
            let minutes = now.duration_since(last).as_mins().max(0) as u64;
            let ago = if minutes == 0 { "just now".into() } else { format!("{} ago", span(minutes * 60)) };
            html! { (ago) span.dim { ", " (grouped(crawler.robots_fetches)) "×" } }
        }
    }
}

fn conduct(crawler: &CrawlerReport, is_live: bool) -> Markup {
    let banned = crawler.refused_for(Reason::Banned);
    let verdict = html! {
        @if crawler.stands_for_people() { span.dim { (counted(crawler.refused.total(), "refusal")) } }
        @else if crawler.violations > 0 { span.no { (percent(crawler.violations, crawler.judged_by_the_rules())) " against it" } }
        @else if crawler.unbound > 0 {
            span.dim { "not bound" }
            @if crawler.unbound_disallowed > 0 { span.no { ", " (grouped(crawler.unbound_disallowed)) " disallowed" } }
        }
        @else if !crawler.broken.is_empty() { span.dim { "refused for other reasons" } }
        @else { span.yes { "yes" } }
        @if banned > 0 && !crawler.stands_for_people() { span.no { ", " (grouped(banned)) " while banned" } }
    };
    html! {
        @if crawler.broken.is_empty() { (verdict) } @else {
            details {
                summary { (verdict) }
                @for line in &crawler.broken {
                    p { code { (line.place.title()) } " " (grouped(line.count)) "×" @for sample in &line.samples { br; code.dim { (sample) } } }
                }
                @if crawler.broken_is_cut { p.dim { "Rules that it broke less often are left out." } }
            }
            @if is_live && crawler.observed.total() > 0 { span.dim { (grouped(crawler.observed.total())) " only observed" } }
        }
    }
}

#[derive(Serialize)]
pub struct VerificationOffer {
    /// Those that have come, and that nothing verifies.
    pub crawlers: BTreeSet<Arc<str>>,
    /// To add under `[verify]`.
    pub lines: Vec<String>,
}

impl VerificationOffer {
    pub fn new(snapshot: &Snapshot) -> Option<Self> {
        let (verify, registry) = (&snapshot.config.verify, &snapshot.registry);
        let switches = [("ranges", verify.ranges), ("dns", verify.dns), ("signatures", verify.signatures)];
        let is_on = |key: &&str| switches.contains(&(key, true));
        let mut seen = BTreeSet::new();
        snapshot.loaded().for_each(|site| seen.extend(site.stats.clients.listed.load().keys().cloned()));

        let (mut crawlers, mut useful) = (BTreeSet::new(), BTreeSet::new());
        for entry in seen.iter().filter_map(|name| registry.entry(name)) {
            let ways = registry.ways_to_verify(entry);
            if !ways.is_empty() && !ways.iter().any(is_on) {
                crawlers.insert(Arc::clone(&entry.name));
                useful.extend(ways);
            }
        }
        // The two ways to verify an address work best together.
        let by_address = useful.iter().any(|key| *key != "signatures");
        let is_offered = |key: &str| useful.contains(key) || by_address && key != "signatures";
        let lines =
            switches.iter().filter(|(key, is_on)| !is_on && is_offered(key)).map(|(key, _)| format!("{key} = true"));
        (!crawlers.is_empty()).then(|| Self { lines: lines.collect(), crawlers })
    }
}

pub fn verification_offer(offer: &VerificationOffer) -> Markup {
    let names: Vec<&str> = offer.crawlers.iter().map(|name| &**name).take(5).collect();
    html! {
        section {
            h2 { "Crawlers that could be verified" }
            p {
                "Others may claim to be " (names.join(" or ")) ". To go by the latest word of the operators, "
                "and to name impostors, add these lines under "
                code { "[verify]" } " in robotgate.toml. robotgate then contacts the crawlers' operators."
            }
            pre { (offer.lines.join("\n")) }
        }
    }
}
