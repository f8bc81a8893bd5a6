//! `robotgate replay`: from its flags to the report that it writes.

use std::collections::HashSet;
use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::Path;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};

use super::args::Replay;
use super::offline::Offline;
use super::output::{say, say_json};
use super::replay_run::Run;
use crate::client::Registry;
use crate::config::{Config, Location, Problem, SiteConfig};
use crate::diagnostic::{Code, Severity};
use crate::policy::lint;
use crate::reload::{Purpose, Setup};
use crate::report::{Report, replay_page, replay_summary, replay_text};
use crate::site::Site;
use crate::text::grouped;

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
