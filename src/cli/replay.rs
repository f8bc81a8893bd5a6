//! `robotgate replay`: from its flags to the logs that it opens and the report that it writes.

use std::collections::HashSet;
use std::fs::File;
use std::io::{ErrorKind, IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;
use rustix::process::{Resource, getrlimit};

use super::args::Replay;
use super::offline::Offline;
use super::output::{say, say_json};
use super::replay_run::Run;
use crate::access_log::{LogFile, LogFormat, Reopening, read_all};
use crate::client::Registry;
use crate::config::{Config, Location, Problem, SiteConfig};
use crate::diagnostic::{Code, Severity};
use crate::policy::lint;
use crate::reload::{Purpose, Setup};
use crate::report::{Report, replay_page, replay_summary, replay_text};
use crate::site::Site;
use crate::text::{grouped, printable};

const MAX_FAULTS_NAMED: usize = 10;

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
    let period = args.since.unwrap_or(Timestamp::MIN)..args.until.unwrap_or(Timestamp::MAX);
    ensure!(!period.is_empty(), "--since must be earlier than --until");
    let mut setup = args.scope.rules.setup(args.scope.wildcard.as_ref());
    if let Setup::Flags(flags) = &mut setup {
        flags.0.trusted_proxies.clone_from(&args.trusted_proxy);
    }
    let today = Offline::ready(setup, Purpose::Replay)?.for_site(args.scope.site.as_deref())?;
    let proposal = args.against.as_deref().map(|path| propose(&today, path)).transpose()?;
    let progress =
        ProgressBar::new(0).with_style(ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left")?);
    let files = open_logs(&args.logs, args.log_format.as_ref(), &progress)?;

    let mut run = Run::new(&today, proposal.as_ref().map(|(site, offline)| (*site, offline)));
    let (mut first, mut last, mut has_any) = (Timestamp::MAX, Timestamp::MIN, false);
    let shortcomings = read_all(files, |record| {
        if !period.contains(&record.time) {
            (first, last) = (first.min(record.time), last.max(record.time));
            return Ok(());
        }
        has_any = true;
        run.judge(record)
    });
    progress.finish_and_clear();
    let shortcomings = shortcomings?;
    ensure!(has_any, "no request is within --since and --until; the log runs from {first:.0} to {last:.0}");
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

fn open_logs(paths: &[PathBuf], format: Option<&LogFormat>, progress: &ProgressBar) -> Result<Vec<LogFile>> {
    let standard_input = || {
        ensure!(!std::io::stdin().is_terminal(), "name a log, or pipe one in");
        progress.set_style(ProgressStyle::with_template("{spinner} {bytes} read")?);
        LogFile::new("standard input", progress.wrap_read(std::io::stdin()), format)
    };
    if paths.is_empty() {
        return Ok(vec![standard_input()?]);
    }
    let most_open = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 2;
    let log = |(path, place): (&PathBuf, u64)| {
        if path == Path::new("-") {
            return standard_input();
        }
        let name = printable(path.as_os_str().as_encoded_bytes(), 1024);
        let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
        let metadata = file.metadata()?;
        progress.inc_length(metadata.len());
        if place >= most_open && metadata.is_file() {
            return LogFile::new(&name, progress.wrap_read(Reopening::new(path, &metadata)), format);
        }
        LogFile::new(&name, progress.wrap_read(file), format)
    };
    paths.iter().zip(0..).map(log).collect()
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
