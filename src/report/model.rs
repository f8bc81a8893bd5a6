//! The model behind the status page and a replay's report. Its fields are the JSON's.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::cost::{CostReport, OriginReport};
use super::crawlers::{CrawlerReport, VerificationOffer};
use super::crowd::CrowdReport;
use super::figures::Refused;
use super::harm::{Harmed, awaited};
use super::replayed::Replayed;
use super::rule_place::RuleFinder;
use super::rules::lost_files;
use super::site_detail::SiteDetail;
use crate::history::Search;
use crate::message::without_secrets_in_urls;
use crate::policy::{Ban, Mode};
use crate::site::{Site, SiteHealth, Snapshot};
use crate::stats::{Activity, Chart, Measure};
use crate::store::BansBySite;
use crate::text::counted;

const MAX_LOST_FILES_NAMED: usize = 10;

#[derive(Serialize)]
pub struct Report {
    pub version: &'static str,
    pub from: Timestamp,
    pub to: Timestamp,
    pub requests: u64,
    /// Includes `observed`.
    pub refused: Refused,
    /// What observe mode let pass.
    pub observed: Refused,
    pub cost: CostReport,
    pub problems: Vec<String>,
    #[serde(flatten)]
    pub replayed: Option<Replayed>,
    pub verification_offer: Option<VerificationOffer>,
    /// How many refusals a search has found. The latest of them are the sites' `latest_refusals`.
    pub found: Option<u64>,
    /// And how many it has left out, because they are on other sites than the one that was asked for.
    pub found_elsewhere: Option<u64>,
    pub sites: Vec<SiteReport>,
}

#[derive(Serialize)]
pub struct SiteReport {
    pub name: Arc<str>,
    /// `None` for a site that failed to load.
    pub mode: Option<Mode>,
    pub problems: Vec<String>,
    pub requests: u64,
    pub refused: Refused,
    pub observed: Refused,
    pub cost: CostReport,
    /// `None` for a site that failed to load.
    pub crowd: Option<CrowdReport>,
    pub origin: OriginReport,
    /// For a site that is only a row of the overview. Otherwise it is in `detail`.
    #[serde(skip)]
    pub harmed_in_brief: Vec<Harmed>,
    #[serde(flatten)]
    pub detail: Option<SiteDetail>,
}

/// What a report is made from.
pub struct ReportInput<'a> {
    pub snapshot: &'a Snapshot,
    pub bans: &'a [Ban],
    pub from: Timestamp,
    pub to: Timestamp,
    /// The only site to report on.
    pub site: Option<&'a str>,
    /// Narrows the list of bans.
    pub search: Option<&'a Search>,
}

/// What has happened on one site. Without a chart, the site gets only its totals.
pub type SiteTraffic = (Activity, Option<Chart>);

impl Report {
    pub fn new(input: &ReportInput, mut traffic: impl FnMut(&Site) -> SiteTraffic) -> Self {
        let bans = BansBySite::new(input.bans);
        let wanted = input.snapshot.sites.iter().filter(|health| input.site.is_none_or(|name| *name == *health.name));
        let sites = wanted.map(|health| {
            let mut report = SiteReport::without_traffic(health, input.to);
            if let Some(site) = &health.site {
                let (mut activity, mut chart) = traffic(site);
                let (snapshot, saved) = (input.snapshot, std::mem::take(&mut activity.crowds));
                let crowd = CrowdReport::new(site, &snapshot.registry, saved, chart.is_some());
                match &mut chart {
                    Some(chart) => mark_crowds(chart, &crowd),
                    None => {
                        let finder = RuleFinder { snapshot, site };
                        report.harmed_in_brief =
                            Harmed::among(&CrawlerReport::all(&activity, None, &finder, &snapshot.registry));
                    }
                }
                report.add_totals(&activity, crowd);
                let bans = Vec::from_iter(bans.of(&site.name));
                report.detail = chart.map(|chart| SiteDetail {
                    awaited: awaited(&site.stats, &activity, health.policy_changed.unwrap_or_default(), input.to),
                    ..SiteDetail::new(site, health, input.snapshot, activity, chart, &bans, input.search)
                });
            }
            report
        });
        let sites: Vec<SiteReport> = sites.collect();
        Self {
            version: env!("CARGO_PKG_VERSION"),
            from: input.from,
            to: input.to,
            requests: sites.iter().map(|site| site.requests).sum(),
            refused: sites.iter().map(|site| site.refused).sum(),
            observed: sites.iter().map(|site| site.observed).sum(),
            cost: sites.iter().map(|site| site.cost).sum(),
            problems: input
                .snapshot
                .problems
                .iter()
                .map(|problem| without_secrets_in_urls(&problem.to_string()))
                .collect(),
            verification_offer: VerificationOffer::new(input.snapshot),
            replayed: None,
            found: None,
            found_elsewhere: None,
            sites,
        }
    }
}

fn mark_crowds(chart: &mut Chart, crowd: &CrowdReport) {
    let width = SignedDuration::from_secs(chart.step_seconds);
    for bar in &mut chart.bars {
        bar.crowd = crowd.was_there(bar.start, bar.start.checked_add(width).unwrap_or(Timestamp::MAX));
    }
}

impl SiteReport {
    pub fn harmed(&self) -> &[Harmed] {
        self.detail.as_ref().map_or(&self.harmed_in_brief, |detail| &detail.harmed)
    }

    fn without_traffic(health: &SiteHealth, now: Timestamp) -> Self {
        let mut problems: Vec<String> = health.problems().map(ToString::to_string).collect();
        if let Some(site) = &health.site {
            problems.extend(health.missing_rules.map(|missing| missing.message(&site.source)));
            let lost = lost_files(health).take(MAX_LOST_FILES_NAMED);
            problems.extend(lost.map(|(host, missing)| missing.message(&host.site.source)));
            problems.extend(site.stats.origin_health.outage(now));
            let servers = site.origin.as_ref().and_then(|origin| origin.health()).filter(|(_, down)| *down > 0);
            problems.extend(servers.map(|(up, down)| {
                let servers = counted((up + down) as u64, "server");
                format!("the health check fails for {down} of the origin's {servers}")
            }));
            let lacks_certificate = site.config.uses_acme() && site.certificate.is_none();
            problems.extend(
                lacks_certificate.then(|| "the site has no certificate yet, so it is served over HTTP only".into()),
            );
            let warnings = site.stats.proxy_warnings.all().filter(|(_, holds)| *holds);
            problems.extend(warnings.map(|(warning, _)| warning.message().into()));
            let of_the_check = site.browser_check.problems(now).filter(|(_, holds, _)| *holds);
            problems.extend(of_the_check.map(|(.., message)| message.into()));
        }
        Self {
            name: Arc::clone(&health.name),
            mode: health.site.as_ref().map(|site| site.policy.mode),
            problems: problems.iter().map(|problem| without_secrets_in_urls(problem)).collect(),
            requests: 0,
            refused: Refused::default(),
            observed: Refused::default(),
            cost: CostReport::default(),
            crowd: None,
            origin: OriginReport::default(),
            harmed_in_brief: Vec::new(),
            detail: None,
        }
    }

    fn add_totals(&mut self, activity: &Activity, crowd: CrowdReport) {
        let all = activity.totals.all();
        self.requests = all[Measure::Requests];
        (self.refused, self.observed) = (Refused::of(&all), Refused::observed(&all));
        self.cost = CostReport::new(&activity.totals, crowd.was_there(Timestamp::MIN, Timestamp::MAX));
        (self.origin, self.crowd) = (OriginReport::new(&activity.totals.origin), Some(crowd));
    }
}
