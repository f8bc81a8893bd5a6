//! All that a report says about one site, beyond its totals.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use jiff::Timestamp;
use serde::Serialize;

use super::cost::ClassReport;
use super::crawlers::CrawlerReport;
use super::figures::{Amount, Refused};
use super::harm::Harmed;
use super::refusals::RefusalReport;
use super::rule_place::RuleFinder;
use super::rules::{HostFile, names_to_shut_out};
use crate::client::Class;
use crate::config::Doubt;
use crate::crowd::QueueLoad;
use crate::history::Search;
use crate::message::without_secrets_in_urls;
use crate::policy::{Ban, Reason};
use crate::site::{Site, SiteHealth, Snapshot};
use crate::stats::{Activity, BrowserEstimate, Chart, CheckResult, LineReport, Measure};
use crate::text::counted;

const MAX_LINES: usize = 200;
const MAX_BANS: usize = 50;

/// `waiting`, `browser_check`, `browser_estimate` and `lines` count from the start of the process.
#[derive(Serialize)]
pub struct SiteDetail {
    pub hosts: Vec<String>,
    pub source: String,
    pub rules_changed: Option<Timestamp>,
    pub classes: Vec<ClassReport>,
    pub waiting: WaitingReport,
    pub browser_check: Option<CheckReport>,
    pub browser_estimate: BrowserEstimate,
    pub chart: Chart,
    /// The busiest first.
    pub crawlers: Vec<CrawlerReport>,
    /// There were more names than are kept, and the lightest are left out.
    pub crawlers_are_cut: bool,
    pub harmed: Vec<Harmed>,
    /// Who must come before the present rules can get an all-clear.
    #[serde(skip)]
    pub awaited: Vec<Arc<str>>,
    pub names_to_shut_out: Vec<String>,
    #[serde(skip)]
    pub more_names_to_shut_out: usize,
    pub line_count: usize,
    pub lines: Vec<LineReport>,
    /// The first few of `other_file_count`. `source`, `lines` and `names_to_shut_out` are about the first host's file.
    pub other_files: Vec<HostFile>,
    pub other_file_count: usize,
    /// The latest first.
    pub latest_refusals: Vec<RefusalReport>,
    pub ban_count: usize,
    pub bans: Vec<Ban>,
}

#[derive(Serialize)]
pub struct CheckReport {
    pub when: Doubt,
    pub given: u64,
    pub passed: u64,
    pub abandoned: u64,
    /// Checks that observe mode has not given.
    pub observed: u64,
}

/// What `rate_wait` and `robot_concurrency` have done.
#[derive(Serialize)]
pub struct WaitingReport {
    pub held: u64,
    pub queued: u64,
    pub shed: u64,
    pub robot_concurrency: Option<usize>,
    pub now: QueueLoad,
}

impl SiteDetail {
    pub(super) fn new(
        site: &Site,
        health: &SiteHealth,
        snapshot: &Snapshot,
        activity: Activity,
        chart: Chart,
        bans: &[&Ban],
        search: Option<&Search>,
    ) -> Self {
        let (rules, registry) = (site.policy.rules.as_deref(), &snapshot.registry);
        let finder = RuleFinder { snapshot, site };
        let crawlers = CrawlerReport::all(&activity, rules, &finder, registry);
        let (names_to_shut_out, more_names_to_shut_out) = names_to_shut_out(&crawlers, registry);
        let classes = activity.totals.by_class.iter().map(|(class, counts)| ClassReport {
            class,
            cost: Amount::of(counts),
            refused: Refused::of(counts),
            observed: Refused::observed(counts),
            shed: counts[Measure::Shed],
        });
        let (other_files, other_file_count) = HostFile::all(site, &health.other_hosts);
        let refusals = activity.refusals.into_iter().rev();
        let listed_bans = bans.iter().filter(|ban| search.is_none_or(|search| search.finds_ban(ban)));
        Self {
            hosts: site.config.hosts.iter().map(ToString::to_string).collect(),
            source: without_secrets_in_urls(&site.source),
            rules_changed: health.rules_changed,
            classes: classes.collect(),
            waiting: WaitingReport::new(site),
            browser_check: CheckReport::new(site),
            browser_estimate: site.stats.browser_evidence.estimate(),
            chart,
            harmed: Harmed::among(&crawlers),
            awaited: Vec::new(),
            crawlers,
            crawlers_are_cut: activity.totals.names_are_cut,
            names_to_shut_out,
            more_names_to_shut_out,
            line_count: site.line_hits.line_count(),
            lines: site.line_hits.report(MAX_LINES),
            other_files,
            other_file_count,
            latest_refusals: refusals.map(|record| RefusalReport::new(record, &site.name, &finder, bans)).collect(),
            ban_count: listed_bans.clone().count(),
            bans: listed_bans.take(MAX_BANS).map(|ban| ban.on_site(&site.name)).collect(),
        }
    }
}

impl CheckReport {
    fn new(site: &Site) -> Option<Self> {
        let count = |result| site.stats.checks[result].load(Relaxed);
        let mut refusals = site.stats.by_class[Class::Browser].refusals();
        Some(Self {
            when: site.config.browser_check.as_ref()?.when,
            given: count(CheckResult::Given),
            passed: count(CheckResult::Passed) + count(CheckResult::PassedByButton),
            abandoned: site.stats.abandoned_checks(),
            observed: refusals.find(|(reason, applied, _)| *reason == Reason::BrowserCheck && !applied)?.2,
        })
    }
}

impl WaitingReport {
    fn new(site: &Site) -> Self {
        let refusals = site.stats.by_class.values().flat_map(|outcomes| outcomes.refusals());
        Self {
            held: site.stats.waits.held.requests(),
            queued: site.stats.waits.queued.requests(),
            shed: refusals.filter(|(reason, ..)| *reason == Reason::Busy).map(|(.., count)| count).sum(),
            robot_concurrency: site.crowd.robot_share.as_ref().map(|share| share.places),
            now: site.crowd.robot_load(),
        }
    }
}

impl BrowserEstimate {
    /// `None` where there is nothing to say.
    pub fn sentence(self) -> Option<String> {
        let share = |part: u64| (part * 100).checked_div(self.pages);
        let contradictory = self.contradictory_pages.and_then(share);
        let contradictory =
            contradictory.map(|share| format!(", and {share}% came with headers that contradict the browser's name"));
        Some(format!(
            "An estimate: of {} asked for under a browser's name, {}% went to visitors that never fetched an asset{}. \
             Those are probably robots, unless a cache or another host serves your assets.",
            counted(self.pages, "page"),
            share(self.pages_without_assets)?,
            contradictory.unwrap_or_default()
        ))
    }
}
