//! `robotgate draft`: from its flags and logs to a robots.txt on standard output.

use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};

use super::args::DraftArgs;
use super::offline::Offline;
use super::output::{say, say_json};
use crate::access_log::{LogRecord, Shortcomings};
use crate::client::client_address;
use crate::config::{Config, HostPattern, Location, SiteConfig};
use crate::draft::{Cost, Draft, LoggedRequest, Sample};
use crate::logging::Stderr;
use crate::message::{normal_host, split_target};
use crate::reload::{Purpose, Setup};
use crate::report::{Amount, spared_sentence};
use crate::site::Snapshot;
use crate::text::{counted, printable};

/// Only so many are told apart, to say that a log has several.
const MAX_HOSTS: usize = 16;

pub fn draft(args: &DraftArgs) -> Result<ExitCode> {
    check_is_not_the_output(args.robots.as_ref())?;
    let config = Config { trusted_proxies: args.logs.trusted_proxy.clone(), ..Config::default() };
    let site = SiteConfig { hosts: vec![HostPattern::Any], robots: args.robots.clone(), ..SiteConfig::default() };
    let (wildcard, setup) = (site.wildcard.0.clone(), Setup::Flags(Box::new((config, site))));
    let offline = if args.robots.is_some() { Offline::ready } else { Offline::load }(setup, Purpose::Replay)?;
    let snapshot = &offline.snapshot;

    let (mut sample, mut hosts) = (Sample::default(), Hosts::default());
    let shortcomings = args.logs.read(|record| {
        let Some((in_target, target)) = split_target(record.target) else { return Ok(()) };
        // nginx logs `_` or `-` for a server without a name.
        let host = normal_host(record.host).filter(|host| host.len() > 1).or_else(|| normal_host(in_target?));
        host.as_deref().inspect(|host| hosts.count(host));
        if host.is_none_or(|host| args.host.is_empty() || args.host.iter().any(|pattern| pattern.matches(&host))) {
            sample.add(&logged_request(record, &target, snapshot));
        }
        Ok(())
    })?;
    ensure!(
        sample.all.requests > 0.0 || args.host.is_empty(),
        "no request is for that --host; the log has {}",
        hosts.busiest().join(", ")
    );

    let own = snapshot.loaded().next().and_then(|site| site.policy.rules.as_ref()).map(|rules| &rules.robots);
    let mut draft = Draft::new(&sample, own, &snapshot.registry, &wildcard)?;
    draft.remarks.extend(hosts.remark().filter(|_| args.host.is_empty()));
    draft.remarks.extend(remarks_on(shortcomings));
    if args.json {
        say_json(&draft, true)?
    } else {
        say(&draft.robots_txt)?
    }
    Stderr.write_all(summary(&draft).as_bytes())?;
    Ok(ExitCode::SUCCESS)
}

fn logged_request<'a>(record: &LogRecord<&'a [u8]>, target: &'a [u8], snapshot: &Snapshot) -> LoggedRequest<'a> {
    let client = |nearest| client_address(nearest, std::iter::once(record.forwarded_for), &snapshot.trusted).address;
    LoggedRequest {
        time: record.time,
        address: record.address.map(client),
        is_get: record.method == b"GET",
        target,
        user_agent: record.user_agent,
        class: snapshot.registry.identify(record.user_agent).class,
        referer: record.referer,
        status: record.status,
        bytes: record.bytes,
        origin_time: record.origin_time,
    }
}

fn summary(draft: &Draft) -> String {
    let amount = |cost: Cost| Amount {
        requests: cost.requests.round() as u64,
        bytes: cost.bytes as u64,
        origin_seconds: cost.origin_seconds,
    };
    let mut sentences = Vec::new();
    if !draft.rules.is_empty() {
        let lines = draft.rules.iter().map(|rule| 1 + rule.allow.len() as u64).sum();
        sentences.push(format!("The draft adds {}. Read it before you publish it.", counted(lines, "rule")));
        sentences.push(spared_sentence(amount(draft.spared), amount(draft.all)));
        sentences.extend(
            draft
                .is_estimate
                .then(|| "That is estimated from a sample. `robotgate replay` gives exact figures.".into()),
        );
    }
    sentences.iter().chain(&draft.remarks).map(|sentence| format!("{sentence}\n")).collect()
}

fn remarks_on(shortcomings: Shortcomings) -> impl Iterator<Item = String> {
    let unread = shortcomings.samples.first().map(|line| {
        format!("{} could not be read, such as {}:{}.", counted(shortcomings.skipped, "line"), line.file, line.line)
    });
    let no_queries = shortcomings.without_queries.into_iter().map(|name| {
        format!("warning: {name} has no query in any URL, so no rule for one can be found; log `$request_uri` as `request_uri`")
    });
    unread
        .into_iter()
        .chain(shortcomings.warnings.into_iter().map(|warning| format!("warning: {warning}")))
        .chain(no_queries)
}

/// In `--robots robots.txt > robots.txt`, the shell empties the file before this program starts.
fn check_is_not_the_output(robots: Option<&Location>) -> Result<()> {
    let Some(Location::File(path)) = robots else { return Ok(()) };
    let identity =
        |path| std::fs::metadata(path).ok().filter(|file| file.is_file()).map(|file| (file.dev(), file.ino()));
    if identity(path.as_path()).is_some_and(|own| identity("/dev/stdout".as_ref()) == Some(own)) {
        bail!(
            "{} is also the output, which the shell empties first; restore it, and write the draft to another file",
            path.display()
        );
    }
    Ok(())
}

#[derive(Default)]
struct Hosts(Vec<(String, u64)>);

impl Hosts {
    fn count(&mut self, host: &str) {
        let host = host.strip_prefix("www.").unwrap_or(host);
        match self.0.iter().position(|(known, _)| known == host) {
            Some(place) => self.0[place].1 += 1,
            None if self.0.len() < MAX_HOSTS => self.0.push((host.into(), 1)),
            None => {}
        }
    }

    /// Those with a twentieth of the requests.
    fn busiest(&self) -> Vec<String> {
        let all: u64 = self.0.iter().map(|(_, count)| count).sum();
        self.0
            .iter()
            .filter(|(_, count)| count * 20 >= all)
            .map(|(host, _)| printable(host.as_bytes(), 100).into())
            .collect()
    }

    fn remark(&self) -> Option<String> {
        let hosts = Some(self.busiest()).filter(|hosts| hosts.len() > 1)?.join(", ");
        Some(format!(
            "The log has several hosts ({hosts}), and each has a robots.txt of its own. Choose one with --host."
        ))
    }
}
