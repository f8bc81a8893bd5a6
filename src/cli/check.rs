//! `robotgate check`: loads everything as `run` would, and says what is wrong or unwise.

use std::collections::HashMap;
use std::net::{SocketAddr, UdpSocket};
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::args::Check;
use super::check_limits::check_limits;
use super::offline::Offline;
use super::output::{say, say_json};
use crate::config::{Address, Config, ListenMode, Problem, Upstream};
use crate::diagnostic::{Code, Mistake, Severity};
use crate::gate::Gate;
use crate::message::without_secrets_in_urls;
use crate::policy::{Mode, group_allowing, lint};
use crate::reload::Purpose;
use crate::site::{Site, SiteHealth, Snapshot};
use crate::store::RedisStore;
use crate::text::counted;

/// Of one kind of finding in one file, the text shows this many and counts the rest.
const SHOWN_OF_A_KIND: usize = 3;

#[derive(Serialize)]
struct Outcome {
    ok: bool,
    errors: usize,
    warnings: usize,
    sites: usize,
    rules: usize,
    problems: Vec<Problem>,
}

pub fn check(args: &Check) -> Result<ExitCode> {
    let (problems, sites, rules) = match Offline::load(args.rules.setup(None), Purpose::Check) {
        Ok(Offline { gate, snapshot, .. }) => {
            let rules = snapshot
                .loaded()
                .filter_map(|site| site.policy.rules.as_ref())
                .map(|rules| rules.robots.rule_count())
                .sum();
            (examine(&gate, &snapshot, args), snapshot.sites.len(), rules)
        }
        Err(error) => (vec![error.downcast::<Problem>()?], 0, 0),
    };
    let problems: Vec<_> = problems.into_iter().map(without_secrets).collect();
    let count = |severity| problems.iter().filter(|problem| problem.severity == severity).count();
    let (errors, warnings) = (count(Severity::Error), count(Severity::Warning));
    let outcome =
        Outcome { ok: errors == 0 && !(args.strict && warnings > 0), errors, warnings, sites, rules, problems };
    let printed = if args.json {
        say_json(&outcome, true)
    } else {
        say(&in_words(&outcome, args.rules.config.is_some())).map_err(Into::into)
    };
    if outcome.ok { printed.map(|()| ExitCode::SUCCESS) } else { Ok(ExitCode::FAILURE) }
}

/// The URL of a list may hold a key, and this output goes into the logs of deployments.
fn without_secrets(problem: Problem) -> Problem {
    let clean = |text: Box<str>| if text.contains("://") { without_secrets_in_urls(&text).into() } else { text };
    let Problem { file, message, help, excerpt, .. } = problem;
    Problem { file: clean(file), message: clean(message), help: clean(help), excerpt: excerpt.map(clean), ..problem }
}

fn examine(gate: &Gate, snapshot: &Snapshot, args: &Check) -> Vec<Problem> {
    let mut problems = snapshot.problems.clone();
    if let Some(path) = &args.rules.config {
        problems.extend(of_config(snapshot).map(|mistake| Problem::warning(Code::Config, path.display(), mistake)));
        let store = snapshot.config.store.as_ref().and_then(|store| RedisStore::new(store).err());
        problems.extend(store.map(|error| Problem::error(Code::Store, path.display(), mistake_in(&error))));
    }
    for health in &snapshot.sites {
        problems.extend(health.problems().cloned());
        let Some(site) = &health.site else { continue };
        problems.extend(of_site(health, site, &snapshot.config));
        problems.extend(health.path.iter().flat_map(|file| check_limits(gate, snapshot, site, file)));
        let Some(rules) = &site.policy.rules else {
            problems.extend(health.rules_problem.is_none().then(|| {
                Problem::error(Code::Unreachable, &site.source, Mistake::without_remedy("no answer came in time"))
            }));
            continue;
        };
        let verify = &snapshot.config.verify;
        // The operator can mend only the site's own file, and additions cannot let a crawler into the trap.
        let rules = site.policy.own_rules.as_ref().unwrap_or(rules);
        let notices = lint(&site.policy, rules, &snapshot.registry, verify.ranges || verify.dns);
        problems.extend(notices.iter().map(|notice| Problem::of_robots(notice, &site.source, &rules.robots)));
        if let Some((trap, group)) =
            site.config.trap().and_then(|trap| Some((trap, group_allowing(trap, rules, &snapshot.registry)?)))
        {
            let name = group.map_or("*", |group| &group.name);
            let problem = Problem::error(
                Code::TrapAllowed,
                &site.source,
                Mistake::new(
                    format!("{name} may enter the trap {trap}"),
                    format!("add `Disallow: {trap}` to every group, `*` too"),
                ),
            );
            problems
                .push(group.map_or(problem.clone(), |group| problem.at(group.line, &rules.robots.quote(group.line))));
        }
    }
    problems
}

fn of_config(snapshot: &Snapshot) -> impl Iterator<Item = Mistake> {
    let config = &snapshot.config;
    let behind_proxy =
        config.listen.iter().any(|listen| listen.proxy_protocol || listen.mode == ListenMode::ForwardAuth);
    let findings = [
        (
            behind_proxy && config.trusted_proxies.is_empty(),
            Mistake::new(
                "a forward-auth or PROXY protocol listener has no proxy to believe",
                "list its address in trusted_proxies",
            ),
        ),
        (
            config.listen.iter().any(|listen| listen.tls) && snapshot.loaded().all(|site| site.config.tls.is_none()),
            Mistake::new(
                "a listener has tls = true, but no site has a certificate",
                "add a [tls] table to a site's file",
            ),
        ),
    ];
    findings.into_iter().filter_map(|(found, mistake)| found.then_some(mistake))
}

fn of_site(health: &SiteHealth, site: &Site, config: &Config) -> Vec<Problem> {
    let Some(path) = &health.path else { return Vec::new() };
    let own = &site.config;
    let findings = [
        (
            own.upstream.is_empty() && !config.listens_as(ListenMode::ForwardAuth),
            Mistake::new("the site has no upstream, so it gets 421", "add `upstream`, or a forward-auth listener"),
        ),
        (
            own.tls.is_some() && !config.listen.iter().any(|listen| listen.tls),
            Mistake::new(
                "the site has a certificate, but nothing listens for TLS",
                "add a [[listen]] table with tls = true",
            ),
        ),
        (
            own.uses_acme() && !config.listen.iter().any(|listen| listen.mode == ListenMode::Proxy && !listen.tls),
            Mistake::new(
                "the CA asks over plain HTTP, but no proxy listener takes that",
                "add a [[listen]] table for port 80",
            ),
        ),
        (
            site.certificate.as_ref().is_some_and(|certificate| certificate.valid.end < Timestamp::now()),
            Mistake::new("the site's certificate has expired", "renew it"),
        ),
        (
            own.withholds_robots() && own.bans.is_some(),
            Mistake::new(
                "nobody earns a ban while serve_robots = false, since crawlers cannot read these rules",
                "serve the file, or remove [bans]",
            ),
        ),
        (
            own.mode == Mode::Enforce
                && !own.has_limits_of_its_own()
                && site.policy.rules.as_ref().is_some_and(|rules| rules.robots.refuses_nothing()),
            Mistake::new(
                "the site enforces a robots.txt that has no rules, so nothing is refused",
                "add rules to it, or check that `robots` names the right file",
            ),
        ),
        (
            own.deny_impostors && !config.verify.ranges && !config.verify.dns,
            Mistake::new(
                "deny_impostors does nothing while verification is off",
                "switch on `ranges` or `dns` under [verify]",
            ),
        ),
    ];
    findings
        .into_iter()
        .filter(|(found, _)| *found)
        .map(|(_, mistake)| mistake)
        .chain(own.published_draft())
        .map(|mistake| Problem::warning(Code::Config, path.display(), mistake))
        .chain(own.upstream.iter().filter(|upstream| leads_to_own_listener(upstream, config)).map(|upstream| {
            let mistake = Mistake::new(
                format!("the upstream {upstream} is robotgate itself, so requests go round in a loop"),
                "name the server that has the site's pages",
            );
            Problem::error(Code::Loop, path.display(), mistake)
        }))
        .collect()
}

fn in_words(outcome: &Outcome, with_sites: bool) -> String {
    let kind = |problem: &Problem| {
        (problem.file.clone(), problem.code, problem.line.map_or_else(|| problem.message.clone(), |_| "".into()))
    };
    let mut totals: HashMap<_, (usize, usize)> = HashMap::new();
    outcome.problems.iter().for_each(|problem| totals.entry(kind(problem)).or_default().0 += 1);
    let mut text = String::new();
    for problem in &outcome.problems {
        let (total, shown) = totals.entry(kind(problem)).or_default();
        *shown += 1;
        if *shown <= SHOWN_OF_A_KIND {
            text += &problem.rendered();
            if *shown == SHOWN_OF_A_KIND && *total > SHOWN_OF_A_KIND {
                text += &format!("  ({} more of this kind; --json lists them)\n", *total - SHOWN_OF_A_KIND);
            }
            text += "\n";
        }
    }
    let sites = with_sites.then(|| counted(outcome.sites as u64, "site"));
    let size = sites.into_iter().chain([counted(outcome.rules as u64, "rule")]).filter(|_| outcome.errors == 0);
    let findings =
        [(outcome.errors, "error"), (outcome.warnings, "warning")].into_iter().filter(|(count, _)| *count > 0);
    let summary: Vec<String> = size.chain(findings.map(|(count, noun)| counted(count as u64, noun))).collect();
    format!("{text}{}: {}\n", if outcome.ok { "ok" } else { "failed" }, summary.join(", "))
}

fn mistake_in(error: &anyhow::Error) -> Mistake {
    match error.downcast_ref::<Problem>() {
        Some(problem) => Mistake::new(format!("{}: {}", problem.place(), problem.message), &*problem.help),
        None => Mistake::without_remedy(format!("{error:#}")),
    }
}

/// Whether an upstream is robotgate itself.
fn leads_to_own_listener(upstream: &Upstream, config: &Config) -> bool {
    let mut listeners =
        config.listen.iter().filter(|listen| listen.mode == ListenMode::Proxy).map(|listen| &listen.address);
    match upstream {
        Upstream::Unix(path) => listeners.any(|address| matches!(address, Address::Unix(own) if same_file(own, path))),
        Upstream::Http(url) => listeners.any(|address| match address {
            // The port first, which spares most host names a look-up.
            Address::Tcp(own) if url.port_or_known_default() == Some(own.port()) => {
                url.socket_addrs(|| None).unwrap_or_default().into_iter().any(|server| accepts(*own, server))
            }
            _ => false,
        }),
    }
}

fn accepts(listener: SocketAddr, server: SocketAddr) -> bool {
    if !listener.ip().is_unspecified() {
        return listener.ip() == server.ip() || server.ip().is_unspecified() && listener.ip().is_loopback();
    }
    // Only this machine's own addresses can be bound.
    (listener.is_ipv6() || server.is_ipv4()) && UdpSocket::bind((server.ip(), 0)).is_ok()
}

/// The socket need not exist yet, but its folder must.
fn same_file(a: &Path, b: &Path) -> bool {
    let folder = |path: &Path| path.parent().and_then(|parent| parent.canonicalize().ok());
    a == b || a.file_name() == b.file_name() && folder(a).is_some() && folder(a) == folder(b)
}
