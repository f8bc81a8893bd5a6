//! The counts in Prometheus's format, gathered when scraped. No label's value comes from a request.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::HashSet;
use jiff::Timestamp;
use prometheus::Encoder;
use prometheus::core::Collector;
use prometheus::process_collector::ProcessCollector;

use super::families::{Families, Family, Labels};
use super::rules::lost_files;
use crate::client::{Class, Verification};
use crate::crowd::Visitors;
use crate::diagnostic::{Code, Severity};
use crate::logging::{DecisionLog, dropped_messages};
use crate::message::without_secrets_in_urls;
use crate::policy::{Mode, Reason};
use crate::site::{Site, SiteHealth, Snapshot};
use crate::stats::{Outcomes, Reloads, ServerCounts};
use crate::store::{AcmeState, Bans, BansBySite, Budgets, RedisStore};

/// For each site, the lines that refuse most.
const MAX_RULE_SERIES: usize = 50;

/// A counter at zero lets a rate show its very first event. With more sites than this, the zeros would be most of a scrape.
const MAX_SITES_WITH_ZEROS: usize = 100;

pub struct MetricsInput<'a> {
    pub snapshot: &'a Snapshot,
    pub budgets: &'a Budgets,
    pub bans: &'a Bans,
    pub redis: Option<&'a RedisStore>,
    pub visitors: &'a Visitors,
    pub held_requests: usize,
    pub reloads: &'a Reloads,
    pub server: &'a ServerCounts,
    pub decision_log: &'a DecisionLog,
    pub acme: &'a AcmeState,
    pub listeners_are_ok: bool,
    pub history_is_ok: bool,
}

impl MetricsInput<'_> {
    pub fn write(&self, now: Timestamp, out: &mut impl io::Write) -> io::Result<()> {
        let mut families = Families::default();
        self.process(&mut families);
        families.omits_zeros = self.snapshot.sites.len() > MAX_SITES_WITH_ZEROS;
        let active = self.bans.active(now);
        let bans = BansBySite::new(&active);
        for health in &self.snapshot.sites {
            families.health(health);
            if let Some(site) = &health.site {
                families.add(Family::Bans, &[("site", &site.name)], bans.of(&site.name).count() as u64);
                if site.config.uses_acme() {
                    let is_ok = site.certificate.is_some() && self.acme.failure(&site.name).is_none();
                    families.add(Family::AcmeOk, &[("site", &site.name)], is_ok.into());
                }
                families.traffic(site);
                families.origin(site, now);
                families.crowd(site);
                families.waits(site);
                families.browser_check(site, now);
                families.crawlers(site);
                if self.snapshot.config.verify.signatures {
                    families.add_each(
                        Family::SignaturesTotal,
                        &[("site", &site.name)],
                        "result",
                        &site.stats.signatures,
                    );
                }
            }
        }
        families.finish(out)?;
        let process = ProcessCollector::new(std::process::id() as i32, "robotgate").collect();
        prometheus::TextEncoder::new().encode(&process, out).map_err(io::Error::other)
    }

    fn process(&self, families: &mut Families) {
        families.add(Family::BuildInfo, &[("version", env!("CARGO_PKG_VERSION"))], 1);
        families.add(
            Family::ConfigOk,
            &[],
            (self.listeners_are_ok && self.snapshot.problems.iter().all(|problem| problem.severity != Severity::Error))
                .into(),
        );
        let restart_needed = self.snapshot.problems.iter().any(|problem| problem.code == Code::NeedsRestart);
        families.add(Family::RestartNeeded, &[], restart_needed.into());
        families.add(Family::ReloadsTotal, &[("result", "success")], self.reloads.succeeded.load(Relaxed));
        families.add(Family::ReloadsTotal, &[("result", "failure")], self.reloads.failed.load(Relaxed));
        families.add(Family::LastReloadSuccessTimestampSeconds, &[], seconds(self.reloads.last_success.load()));
        families.add(Family::Connections, &[], self.server.connections.load(Relaxed) as u64);
        families.add(Family::ShortPathRequestsTotal, &[], self.server.short_path_requests.load(Relaxed));
        families.add(Family::HeldRequestsWaiting, &[], self.held_requests as u64);
        families.add_each(Family::RejectedTotal, &[], "reason", &self.server.rejections);
        families.add(Family::DecisionLogDroppedTotal, &[], self.decision_log.dropped());
        families.add(Family::MessagesDroppedTotal, &[], dropped_messages());
        families.add(Family::HistoryOk, &[], self.history_is_ok.into());
        let (regulars, strangers) = self.visitors.counts();
        families.add(Family::CrowdVisitors, &[("kind", "regular")], regulars as u64);
        families.add(Family::CrowdVisitors, &[("kind", "stranger")], strangers as u64);
        let dns = self.snapshot.verifiers.dns();
        let tables = [
            ("budgets", self.budgets.entries(), self.budgets.evictions()),
            ("bans", self.bans.entries(), self.bans.evictions.load(Relaxed)),
            ("strikes", self.bans.strikers(), self.bans.strike_evictions.load(Relaxed)),
            ("dns", dns.map_or(0, |dns| dns.entries()), dns.map_or(0, |dns| dns.evictions.load(Relaxed))),
        ];
        for (table, entries, evictions) in tables {
            families.add(Family::TableEntries, &[("table", table)], entries as u64);
            families.add(Family::TableEvictionsTotal, &[("table", table)], evictions);
        }
        if let Some(dns) = dns {
            families.add_each(Family::DnsLookupsTotal, &[], "result", &dns.lookups);
        }
        let mut names = HashSet::default();
        for list in &self.snapshot.lists {
            let mut name = without_secrets_in_urls(&list.name);
            // Two URLs may differ in their secrets only.
            while !names.insert(name.clone()) {
                name.push('+');
            }
            let labels = &[("list", &*name)];
            families.add(Family::AddressListOk, labels, list.ok.into());
            families.add(Family::AddressListConfirmedTimestampSeconds, labels, seconds(list.confirmed));
        }
        if let Some(redis) = self.redis {
            families.add(Family::StoreUp, &[], redis.is_up().into());
            families.add_each(Family::StoreChargesTotal, &[], "result", &redis.charges);
        }
    }
}

impl Families {
    fn health(&mut self, health: &SiteHealth) {
        let labels = &[("site", &*health.name)];
        self.add(Family::SiteLoaded, labels, health.site.is_some().into());
        self.add(Family::SiteConfigOk, labels, health.config_problems.is_empty().into());
        let Some(site) = &health.site else { return };
        let rules = site.policy.rules.as_ref();
        self.add(Family::SiteEnforcing, labels, (site.policy.mode == Mode::Enforce).into());
        self.add(Family::Rules, labels, rules.map_or(0, |rules| rules.robots.rule_count() as u64));
        let has_problem = health.rules_problem.is_some() || health.host_problems().next().is_some();
        self.add(Family::RulesOk, labels, (rules.is_some() && !has_problem).into());
        self.add(Family::RulesChangedTimestampSeconds, labels, seconds(health.rules_changed));
        self.add(Family::RulesConfirmedTimestampSeconds, labels, seconds(health.rules_confirmed));
        if !site.config.robots_add.is_empty() {
            self.add(Family::SiteWarning, &[labels[0], ("kind", "robots-add")], (!health.warnings.is_empty()).into());
        }
        let of_another_host = lost_files(health).map(|(_, missing)| missing).next();
        if let Some(missing) = of_another_host.or(health.missing_rules) {
            self.add(Family::SiteWarning, &[labels[0], ("kind", "robots-lost")], missing.had_rules.into());
        }
        if let Some(certificate) = &site.certificate {
            self.add(Family::CertificateExpiryTimestampSeconds, labels, seconds(Some(certificate.valid.end)));
            self.add(Family::CertificateStartTimestampSeconds, labels, seconds(Some(certificate.valid.start)));
        }
        if let Some((up, down)) = site.origin.as_ref().and_then(|origin| origin.health()) {
            self.add(Family::UpstreamServers, &[labels[0], ("state", "up")], up as u64);
            self.add(Family::UpstreamServers, &[labels[0], ("state", "down")], down as u64);
        }
    }

    fn traffic(&mut self, site: &Site) {
        let (label, stats) = (("site", &*site.name), &site.stats);
        for class in Class::ALL {
            let labels = &[label, ("class", class.as_str())];
            self.outcomes(Family::RequestsTotal, labels, &stats.by_class[class], Some(site.policy.mode));
            self.add(Family::ResponseBytesTotal, labels, stats.usage[class].bytes());
            self.add_fraction(Family::UpstreamSecondsTotal, labels, stats.usage[class].origin_seconds());
        }
        self.add(Family::SearchEngineForbiddenTotal, &[label], stats.search_engines_forbidden.load(Relaxed));
        let verifications = stats.verifications.iter().filter(|(result, _)| *result != Verification::Unchecked);
        self.add_each(
            Family::VerificationsTotal,
            &[label],
            "result",
            verifications.map(|(result, count)| (result.as_str(), count)),
        );
        self.add_histogram(Family::UpstreamResponseSeconds, &[label], &stats.upstream_latency);
        // The alert about errors divides by these, also for an origin that has never answered.
        let has_errors = stats.upstream_errors.values().any(|count| count.load(Relaxed) > 0);
        for (status, count) in &stats.upstream_statuses {
            let add = if has_errors { Self::add_even_if_zero } else { Self::add };
            add(self, Family::UpstreamResponsesTotal, &[label, ("status", status.into())], count.load(Relaxed));
        }
        self.add_each(Family::UpstreamErrorsTotal, &[label], "kind", &stats.upstream_errors);
        self.add_each(Family::BansImposedTotal, &[label], "cause", &stats.bans);
        for (warning, holds) in stats.proxy_warnings.all() {
            self.add(Family::SiteWarning, &[label, ("kind", warning.into())], holds.into());
        }
        for line in site.line_hits.report(MAX_RULE_SERIES).iter().filter(|line| line.refused > 0) {
            self.add(
                Family::RuleRefusalsTotal,
                &[label, ("line", &line.line.to_string()), ("rule", &line.text)],
                line.refused,
            );
        }
    }

    fn origin(&mut self, site: &Site, now: Timestamp) {
        if site.origin.is_some() {
            let (labels, stats) = (&[("site", &*site.name)], &site.stats);
            self.add(Family::OriginFailing, labels, stats.origin_health.outage(now).is_some().into());
            self.add(Family::BrowserServerErrorsTotal, labels, stats.browser_server_errors.load(Relaxed));
        }
    }

    fn crowd(&mut self, site: &Site) {
        let (label, summary) = (("site", &*site.name), site.crowd.summary());
        self.add(Family::CrowdGuard, &[label], summary.guard.into());
        if let Some(places) = summary.places {
            self.add(Family::CrowdPlaces, &[label], places as u64);
        }
        for (rank, fates) in summary.counts {
            for (fate, count) in fates {
                self.add(Family::CrowdRequestsTotal, &[label, ("rank", rank.into()), ("result", fate.into())], count);
            }
        }
    }

    fn browser_check(&mut self, site: &Site, now: Timestamp) {
        if !site.browser_check.is_on() {
            return;
        }
        let label = ("site", &*site.name);
        self.add_each(Family::BrowserChecksTotal, &[label], "result", &site.stats.checks);
        self.add(Family::BrowserChecksAbandoned, &[label], site.stats.abandoned_checks());
        for (kind, holds, _) in site.browser_check.problems(now) {
            self.add(Family::SiteWarning, &[label, ("kind", kind)], holds.into());
        }
    }

    fn waits(&mut self, site: &Site) {
        let (label, waits) = (("site", &*site.name), &site.stats.waits);
        self.add(Family::HeldRequestsTotal, &[label], waits.held.requests());
        self.add_fraction(Family::HeldSecondsTotal, &[label], waits.held.seconds());
        let Some(share) = &site.crowd.robot_share else { return };
        self.add(Family::RobotConcurrencyLimit, &[label], share.places as u64);
        // The alert about shed robots must see the first of them.
        for class in Class::ROBOTS {
            let is_zero = site.stats.by_class[class].refusals().any(|refusals| refusals == (Reason::Busy, true, 0));
            if is_zero && self.omits_zeros {
                let labels = [label, ("class", class.as_str()), ("outcome", "busy"), ("applied", "true")];
                self.add_even_if_zero(Family::RequestsTotal, &labels, 0);
            }
        }
        let load = site.crowd.robot_load();
        for (state, requests) in [("active", load.active), ("slow", load.slow), ("queued", load.queued)] {
            self.add(Family::RobotRequests, &[label, ("state", state)], requests as u64);
        }
        self.add(Family::QueuedRequestsTotal, &[label], waits.queued.requests());
        self.add_fraction(Family::QueuedSecondsTotal, &[label], waits.queued.seconds());
        self.add(Family::SlowRobotsCutOffTotal, &[label], waits.slow_robots_cut_off.load(Relaxed));
    }

    fn crawlers(&mut self, site: &Site) {
        let label = ("site", &*site.name);
        for (class, outcomes) in &site.stats.unlisted_requests {
            self.outcomes(
                Family::CrawlerRequestsTotal,
                &[label, ("crawler", "other"), ("class", class.as_str())],
                outcomes,
                None,
            );
        }
        for (name, client) in site.stats.clients.listed.load().iter().filter(|(name, _)| &***name != "other") {
            let labels = &[label, ("crawler", name), ("class", client.class.as_str())];
            self.outcomes(Family::CrawlerRequestsTotal, labels, &client.outcomes, None);
            if client.class == Class::Search {
                let outcomes = &client.outcomes_without_impostors;
                self.outcomes(Family::SearchEngineRequestsTotal, &labels[..2], outcomes, Some(site.policy.mode));
            }
            self.add(Family::CrawlerResponseBytesTotal, &labels[..2], client.usage.bytes());
            self.add_fraction(Family::CrawlerUpstreamSecondsTotal, &labels[..2], client.usage.origin_seconds());
            self.add(Family::RobotsFetchesTotal, &labels[..2], client.robots_fetches.load(Relaxed));
            if let last @ Some(_) = client.last_robots_fetch.load() {
                self.add(Family::RobotsLastFetchTimestampSeconds, &labels[..2], seconds(last));
            }
        }
    }

    /// Zeros are left out, but for those that `zeros_of` can bring about.
    fn outcomes(&mut self, family: Family, labels: Labels, outcomes: &Outcomes, zeros_of: Option<Mode>) {
        if outcomes.passed() > 0 || zeros_of.is_some() {
            self.add(family, &[labels, &[("outcome", "pass"), ("applied", "true")]].concat(), outcomes.passed());
        }
        for (reason, applied, count) in outcomes.refusals() {
            if count > 0 || zeros_of.is_some_and(|mode| applied == (mode == Mode::Enforce)) {
                let more = [("outcome", reason.as_str()), ("applied", if applied { "true" } else { "false" })];
                self.add(family, &[labels, &more].concat(), count);
            }
        }
    }
}

fn seconds(time: Option<Timestamp>) -> u64 {
    time.map_or(0, |time| time.as_second().max(0) as u64)
}
