//! `robotgate replay`: judges each request of the logs at the time that the log gives, and writes the report.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use jiff::Timestamp;

use super::args::Replay;
use super::offline::Offline;
use super::output::{say, say_json};
use crate::access_log::LogRecord;
use crate::client::{Class, Registry, client_address};
use crate::config::{Config, Location, Problem, SiteConfig};
use crate::diagnostic::{Code, Severity};
use crate::gate::{SiteDecision, Via};
use crate::message::{Request, normal_host, recorded_url, split_target};
use crate::policy::{Decision, lint};
use crate::reload::{Purpose, Setup};
use crate::report::{Change, Proposed, Replayed, Report, ReportInput, replay_page, replay_summary, replay_text};
use crate::site::{Site, Snapshot};
use crate::stats::{Cost, Timeline};
use crate::text::{counted, grouped};
use crate::time::{Micros, Monotonic, SECOND, Time};

const MAX_FAULTS_NAMED: usize = 10;

/// A step back this long is another file's start, as from `zcat *.gz`, not a slow request.
const NEW_START: Micros = Micros::from_seconds(600);

/// Lets every budget recover between two such files.
const RECOVERY: Micros = Micros::from_seconds(2 * 86_400);

/// Changes for further names are added up under one.
const MAX_CHANGES: usize = 1000;

pub fn replay(args: &Replay) -> Result<ExitCode> {
    args.html.as_deref().map_or(Ok(()), check_may_be_overwritten)?;
    let report = read(args)?;
    let replayed = report.replayed.as_ref().context("the report is not a replay's")?;
    match &args.html {
        Some(path) => {
            let page = replay_page(&report, replayed);
            std::fs::write(path, page).with_context(|| format!("cannot write {}", path.display()))?;
            say(&format!("{}The report is in {}\n", replay_summary(&report, replayed), path.display()))?;
        }
        None if args.json => {
            replayed.warnings.iter().chain(&replayed.faults_in_rules).for_each(|warning| tracing::warn!("{warning}"));
            say_json(&report, true)?;
        }
        None => say(&replay_text(&report, replayed))?,
    }
    Ok(ExitCode::SUCCESS)
}

fn read(args: &Replay) -> Result<Report> {
    let mut setup = args.scope.rules.setup(args.scope.wildcard.as_ref());
    if let Setup::Flags(flags) = &mut setup {
        flags.0.trusted_proxies.clone_from(&args.logs.trusted_proxy);
    }
    let today = Offline::ready(setup, Purpose::Replay)?.for_site(args.scope.site.as_deref())?;
    let proposal = args.against.as_deref().map(|path| propose(&today, path)).transpose()?;
    let mut run = Run::new(&today, proposal.as_ref().map(|(site, offline)| (*site, offline)));
    let shortcomings = args.logs.read(|record| run.judge(record))?;
    run.totals.skipped += shortcomings.skipped;
    (run.totals.skipped_samples, run.totals.warnings) = (shortcomings.samples, shortcomings.warnings);
    let judges = proposal.iter().map(|(_, offline)| offline).chain([&today]);
    let sites: Vec<_> = judges.flat_map(one_site_for_each_file).collect();
    if !shortcomings.without_queries.is_empty() && sites.iter().any(|site| has_a_rule_about_queries(site)) {
        run.totals.warnings.extend(shortcomings.without_queries.iter().map(|name| {
            format!(
                "{name} has no query in any URL, so no rule with a `?` can match; log `$request_uri` as `request_uri`"
            )
        }));
    }
    run.totals.faults_in_rules = faults_in_rules(&sites, &today.snapshot.registry);
    run.totals.against = args.against.as_ref().map(|path| path.display().to_string());
    run.report()
}

/// Each host may have a robots.txt of its own, and many have the same.
fn one_site_for_each_file(offline: &Offline) -> Vec<Arc<Site>> {
    let snapshot = offline.gate.current.load();
    let of_other_hosts = snapshot.sites.iter().flat_map(|health| &health.other_hosts).map(|host| &host.site);
    let mut seen = HashSet::new();
    let is_new = |site: &&Arc<Site>| seen.insert(site.policy.rules.as_ref().map(Arc::as_ptr));
    snapshot.loaded().chain(of_other_hosts).filter(is_new).cloned().collect()
}

fn has_a_rule_about_queries(site: &Site) -> bool {
    let is_about_queries = |line: &str| line.contains('?') && !line.contains("://");
    site.policy.rules.iter().any(|rules| rules.robots.lines().any(|line| is_about_queries(&rules.robots.quote(line))))
}

/// What `check` says of the files, such as that a line is skipped. Other notes are left out.
fn faults_in_rules(sites: &[Arc<Site>], registry: &Registry) -> Vec<String> {
    let mut faults = Vec::new();
    for site in sites {
        let Some(rules) = site.policy.own_rules.as_ref().or(site.policy.rules.as_ref()) else { continue };
        let notices = lint(&site.policy, rules, registry, true);
        let serious =
            notices.iter().filter(|notice| notice.severity != Severity::Note || notice.code == Code::NotUnderstood);
        faults.extend(serious.map(|notice| Problem::of_robots(notice, &site.source, &rules.robots).to_string()));
    }
    if faults.len() > MAX_FAULTS_NAMED {
        let more = faults.split_off(MAX_FAULTS_NAMED).len();
        faults.push(format!("`robotgate check` lists {} more", grouped(more as u64)));
    }
    faults
}

/// The same site and settings, with another robots.txt.
fn propose<'a>(today: &'a Offline, path: &Path) -> Result<(&'a Arc<Site>, Offline)> {
    let site =
        today.snapshot.route(today.host("").context("--against is for one site")?).context("there is no site")?;
    let config = Config { state_dir: None, ..Config::clone(&today.snapshot.config) };
    let proposed = SiteConfig {
        robots: Some(Location::File(path.into())),
        upstream: Vec::new(),
        tls: None,
        ..SiteConfig::clone(&site.config)
    };
    Ok((site, Offline::ready(Setup::Flags(Box::new((config, proposed))), Purpose::Replay)?))
}

/// In `--html access.log*`, the shell makes the first log the report's name.
fn check_may_be_overwritten(path: &Path) -> Result<()> {
    let mut start = Vec::new();
    let read = match std::fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        // Such as /dev/stdout.
        Ok(metadata) if !metadata.is_file() => return Ok(()),
        _ => File::open(path).and_then(|file| file.take(512).read_to_end(&mut start)),
    };
    read.with_context(|| format!("cannot write {}", path.display()))?;
    let start = String::from_utf8_lossy(&start);
    let is_a_report = start.starts_with("<!DOCTYPE html>") && start.contains("<title>robotgate replay</title>");
    // `mktemp` leaves an empty file for us, but a log is also empty when it has just been rotated.
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let was_made_for_us = start.is_empty() && (name.ends_with(".html") || name.starts_with("tmp"));
    ensure!(
        is_a_report || was_made_for_us,
        "{} exists and is not a report, so it is left as it is; name the report first, as in --html report.html access.log",
        path.display()
    );
    Ok(())
}

pub struct Run<'a> {
    today: &'a Offline,
    /// The site that has a proposed file, and a gate of its own for that file.
    proposal: Option<(&'a Arc<Site>, &'a Offline)>,
    pub totals: Replayed,
    changes: Changes,
    clock: LogClock,
    timelines: HashMap<&'a str, Timeline>,
}

impl<'a> Run<'a> {
    pub fn new(today: &'a Offline, proposal: Option<(&'a Arc<Site>, &'a Offline)>) -> Self {
        let (totals, changes, timelines) = Default::default();
        Self { today, proposal, totals, changes, clock: LogClock::new(), timelines }
    }

    pub fn judge(&mut self, record: &LogRecord<&[u8]>) -> Result<()> {
        let Some((in_target, target)) = split_target(record.target) else {
            self.totals.skipped += 1;
            return Ok(());
        };
        // nginx logs `_` or `-` for a server without a name.
        let host = normal_host(record.host)
            .filter(|host| host.len() > 1)
            .or_else(|| normal_host(in_target?))
            .unwrap_or_default();
        let today = self.today;
        let is_a_shippers = names_a_machine(&host) && today.snapshot.route(&host).is_none();
        let host = if is_a_shippers { today.host("").unwrap_or(&host) } else { today.host(&host)? };
        // Before the record's time can move the clock or widen the report's span.
        let Some(site) = today.snapshot.route(host) else {
            self.totals.no_site += 1;
            return Ok(());
        };
        let forwarded_for = || std::iter::once(record.forwarded_for);
        let client = record.address.map(|nearest| client_address(nearest, forwarded_for(), &today.snapshot.trusted));
        self.totals.no_address += u64::from(client.is_none());
        self.totals.forwarded_unread += u64::from(client.is_some_and(|client| client.unread));
        let (method, address) =
            (str::from_utf8(record.method).unwrap_or_default(), client.map(|client| client.address));
        let request =
            Request { host, method, ..Request::new(self.clock.time_of(record), record.user_agent, &target, address) };

        let snapshot = today.snapshot_for(host);
        let action = today.gate.decide(&snapshot, Via::RulesOnly, &request);
        let Some(decided) = action.decided() else { return Ok(()) };
        count(decided, &request, record, &snapshot);
        self.timelines.entry(&site.name).or_default().count(record.time, &decided.decision);
        if let Some((_, proposal)) = self.proposal.filter(|(proposed_for, _)| proposed_for.name == site.name)
            && let Some(proposed) = proposal.gate.decide(&proposal.snapshot, Via::RulesOnly, &request).decided()
        {
            count(proposed, &request, record, &snapshot);
            self.changes.compare(&request, &decided.decision, &proposed.decision);
        }
        Ok(())
    }

    pub fn report(mut self) -> Result<Report> {
        let span = self.clock.span.context("no request in the log is for a host that a site has")?;
        let mut report = report_of(self.today, span, &self.timelines);
        report.sites.retain(|site| site.requests > 0);
        let proposed = self.proposal.map(|(_, proposal)| {
            let Report { refused, cost, sites, .. } = report_of(proposal, span, &HashMap::default());
            let harmed = sites.into_iter().filter_map(|site| site.detail).flat_map(|detail| detail.harmed);
            Proposed { refused, cost, harmed: harmed.collect() }
        });
        self.totals.warnings.extend(sites_without_rules(&self.today.gate.current.load(), &self.timelines));
        if self.totals.no_site > report.requests {
            let left_out = counted(self.totals.no_site, "request");
            self.totals.warnings.push(format!(
                "most of the log is left out, as no site has the hosts of {left_out}; \
                 if a host is missing from `hosts` or is misread, this report lacks its requests"
            ));
        }
        report.replayed = Some(Replayed {
            rate_is_lower_bound: self.clock.is_doubtful,
            bytes: report.cost.all.bytes,
            bytes_spared: report.cost.avoidable.bytes,
            proposed,
            changes: self.changes.into_sorted(),
            ..self.totals
        });
        Ok(report)
    }
}

/// Log shippers such as Vector put the name of their own machine into `host`.
fn names_a_machine(host: &str) -> bool {
    match host.rsplit_once('.') {
        Some((_, domain)) => matches!(domain, "internal" | "local" | "localdomain" | "lan"),
        None => host != "localhost" && host.starts_with(|first: char| first.is_ascii_alphanumeric()),
    }
}

/// Those that the log has requests for, and whose own robots.txt has never been read.
fn sites_without_rules(snapshot: &Snapshot, timelines: &HashMap<&str, Timeline>) -> Vec<String> {
    let mut warnings = Vec::new();
    for health in snapshot.sites.iter().filter(|health| timelines.contains_key(&*health.name)) {
        let of_first_host = health.rules_problem.iter().filter(|_| health.rules_confirmed.is_none());
        let of_others = health.host_problems().filter(|(host, _)| host.rules_confirmed.is_none());
        let problems = of_first_host.chain(of_others.map(|(_, problem)| problem));
        warnings.extend(problems.map(|problem| format!("site {} is judged without {problem}", health.name)));
    }
    warnings
}

fn count(decided: &SiteDecision, request: &Request, record: &LogRecord<&[u8]>, snapshot: &Snapshot) {
    let cost = Cost {
        bytes: record.bytes,
        origin_time: Some(record.origin_time.unwrap_or_default()),
        is_avoidable: decided.decision.verdict.refusal().is_some(),
    };
    let stats = &decided.site.stats;
    stats.count_cost(&decided.count(request, snapshot.networks.as_deref()), cost);
    if let Some((status, time)) = record.status.zip(record.origin_time) {
        stats.count_upstream_response(status, time);
    }
}

fn report_of(offline: &Offline, (from, to): (Timestamp, Timestamp), timelines: &HashMap<&str, Timeline>) -> Report {
    let bans = offline.gate.bans.active(from);
    // It has the files of the hosts that the log has named.
    let snapshot = offline.gate.current.load_full();
    let input = ReportInput { snapshot: &snapshot, bans: &bans, from, to, site: None, search: None };
    let mut report = Report::new(&input, |site| {
        let mut activity = site.stats.take_activity();
        activity.keep_latest_refusals();
        let chart = timelines.get(&*site.name).map(|timeline| timeline.chart(from, to));
        (activity, Some(chart.unwrap_or_default()))
    });
    // Every request in the log was really made, so nothing was saved and each refusal could have been avoided.
    let costs = report.sites.iter_mut().map(|site| (&mut site.cost, site.refused));
    for (cost, refused) in costs.chain([(&mut report.cost, report.refused)]) {
        cost.avoidable.requests += std::mem::take(&mut cost.saved).requests;
        cost.put_off = refused.too_fast + refused.closed;
    }
    report
}

/// Makes a clock for budgets out of the times in a log.
struct LogClock {
    /// The first and the last time that it has been given.
    span: Option<(Timestamp, Timestamp)>,
    /// The times have been coarse or out of order.
    is_doubtful: bool,
    /// The furthest that budgets have got, and how far they are ahead of the log's clock.
    latest: Monotonic,
    shift: Micros,
}

impl LogClock {
    fn new() -> Self {
        Self { span: None, is_doubtful: false, latest: Monotonic(Micros(i64::MIN / 2)), shift: Micros::ZERO }
    }

    fn time_of(&mut self, record: &LogRecord<&[u8]>) -> Time {
        let (first, last) = self.span.get_or_insert((record.time, record.time));
        (*first, *last) = (record.time.min(*first), record.time.max(*last));
        let mut monotonic = Time::from(record.time).monotonic + self.shift;
        self.is_doubtful |= record.coarse || monotonic < self.latest;
        if monotonic < self.latest - NEW_START && self.shift < Micros(i64::MAX / 4) {
            self.shift = self.shift + (self.latest + RECOVERY - monotonic);
            monotonic = self.latest + RECOVERY;
        }
        self.latest = self.latest.max(monotonic);
        Time { wall: record.time, monotonic, error: if record.coarse { SECOND } else { Micros(1) } }
    }
}

/// A client, its class, and its status under each file.
type ChangeKey = (String, Class, Option<u16>, Option<u16>);

/// The requests that a proposed robots.txt would treat differently.
#[derive(Default)]
struct Changes(HashMap<ChangeKey, (u64, String)>);

impl Changes {
    fn compare(&mut self, request: &Request, today: &Decision, proposed: &Decision) {
        let status = |decision: &Decision| decision.verdict.refusal().map(|refusal| refusal.reason.status());
        if status(today) == status(proposed) {
            return;
        }
        let class = today.identity.class;
        let name = proposed
            .crawler()
            .or(today.crawler())
            .map_or_else(|| format!("({})", class.plural()), |crawler| crawler.name.into());
        let mut key = (name, class, status(today), status(proposed));
        if self.0.len() >= MAX_CHANGES && !self.0.contains_key(&key) {
            key.0 = format!("(more {})", class.plural());
        }
        self.0.entry(key).or_insert_with(|| (0, recorded_url(request.target, 120).into_owned())).0 += 1;
    }

    /// The largest first.
    fn into_sorted(self) -> Vec<Change> {
        let change =
            |((client, class, from, to), (requests, sample))| Change { client, class, from, to, requests, sample };
        let mut changes: Vec<Change> = self.0.into_iter().map(change).collect();
        changes.sort_by_cached_key(|change| (Reverse(change.requests), change.client.clone(), change.from, change.to));
        changes
    }
}
