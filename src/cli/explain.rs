//! `robotgate explain`: one request, or a stream of them, through the gate.

use std::collections::HashMap;
use std::io::{BufRead, BufReader};
use std::net::IpAddr;
use std::process::ExitCode;

use anyhow::{Context, Result};
use http::HeaderMap;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::args::Explain;
use super::explanation::explanation;
use super::offline::Offline;
use super::output::{say, say_json};
use crate::client::{Class, SignatureResult, Verification};
use crate::gate::{Action, SiteDecision, Via};
use crate::message::{Request, Scheme, lines_of, normal_host, split_url};
use crate::policy::Ban;
use crate::reload::Purpose;
use crate::state::{BanFile, KeyFile, StateDir};
use crate::store::RedisStore;
use crate::text::{decoding, printable};

#[derive(Deserialize)]
struct Question {
    user_agent: Option<String>,
    url: String,
    ip: Option<IpAddr>,
    at: Option<Timestamp>,
    method: Option<String>,
    #[serde(default)]
    headers: HashMap<String, String>,
}

#[derive(Default, Serialize)]
struct Answer {
    /// What the client gets from robotgate; `None` where the request passes.
    status: Option<u16>,
    reason: Option<&'static str>,
    retry_after: Option<u64>,
    class: Class,
    crawler: Option<String>,
    line: Option<u32>,
    rule: Option<String>,
    /// The addition that the line is from.
    rule_source: Option<String>,
    signature: Option<SignatureResult>,
    group: Option<String>,
    verification: Option<Verification>,
    site: Option<String>,
    /// In observe mode, the status that is held back.
    observed_status: Option<u16>,
    /// For how long `rate_wait` holds the request.
    held_ms: u64,
    /// Whether `robot_concurrency` counts it.
    needs_place: bool,
    ban: Option<Ban>,
    explanation: Vec<String>,
}

pub fn explain(args: &Explain) -> Result<ExitCode> {
    let offline = Offline::of(&args.scope, Purpose::Explain)?;
    read_bans(&offline);
    let Some(url) = args.url.clone() else { return batch(&offline, args) };
    let (user_agent, method, headers) =
        (args.user_agent.clone(), args.method.clone(), args.header.iter().cloned().collect());
    let answer = answer(&offline, args, &Question { user_agent, url, ip: args.ip, at: args.at, method, headers })?;
    if args.json {
        say_json(&answer, false)?;
    } else {
        let status = |status: u16| {
            http::StatusCode::from_u16(status).map_or_else(|_| status.to_string(), |status| status.to_string())
        };
        let headline = match (answer.status, answer.observed_status) {
            (Some(refused), _) => status(refused),
            (None, Some(held)) => {
                format!("Passes, since the site only observes; enforced, it would get {}", status(held))
            }
            (None, None) => "Passes".into(),
        };
        let retry = answer.retry_after.map(|seconds| format!(", Retry-After: {seconds}")).unwrap_or_default();
        say(&format!(
            "{headline}{retry}\n{}",
            answer.explanation.iter().map(|line| format!("  {line}\n")).collect::<String>()
        ))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// The service's bans, but not its budgets: asking must not spend them.
fn read_bans(offline: &Offline) {
    let config = &offline.snapshot.config;
    if let Some(dir) = StateDir::of(config) {
        offline.gate.bans.restore(BanFile::open(&dir).1);
        offline.gate.keys.adopt(&KeyFile::open(&dir).1);
    }
    if let Some(store) = &config.store
        && let Err(error) =
            RedisStore::new(store).and_then(|shared| offline.runtime.block_on(shared.read_bans(&offline.gate.bans)))
    {
        tracing::warn!("cannot read the bans in {}: {error}", store.url);
    }
}

/// A bad line gets an answer too, so that answers and questions stay in step.
fn batch(offline: &Offline, args: &Explain) -> Result<ExitCode> {
    let mut code = ExitCode::SUCCESS;
    for (line, number) in BufReader::new(decoding(std::io::stdin())).split(b'\n').zip(1_u64..) {
        let line = line?;
        if line.trim_ascii().is_empty() {
            continue;
        }
        let question =
            serde_json::from_slice(&line).context("write one object with user_agent and url, and perhaps ip and at");
        match question.and_then(|question| answer(offline, args, &question)) {
            Ok(answer) => say_json(&answer, false)?,
            Err(error) => {
                say_json(
                    &serde_json::json!({ "error": printable(format!("line {number}: {error:#}").as_bytes(), 400) }),
                    false,
                )?;
                code = ExitCode::FAILURE;
            }
        }
    }
    Ok(code)
}

fn answer(offline: &Offline, args: &Explain, question: &Question) -> Result<Answer> {
    let (snapshot, user_agent) = (&offline.snapshot, question.user_agent.as_deref().unwrap_or_default().as_bytes());
    let identity = snapshot.registry.identify(user_agent);
    let turned_away = |status, why: &str| Answer {
        status: Some(status),
        class: identity.class,
        explanation: vec![why.into()],
        ..Answer::default()
    };
    let parts = split_url(question.url.as_bytes())
        .and_then(|(authority, target)| Some((normal_host(authority.unwrap_or_default())?, authority, target)));
    let Some((host, authority, target)) = parts else {
        return Ok(turned_away(400, "The target is malformed: give a path that starts with /, or a full URL."));
    };
    let time = question.at.unwrap_or_else(Timestamp::now).into();
    let headers = HeaderMap::try_from(&question.headers).context("a header cannot be sent like this")?;
    let lines = lines_of(&headers);
    let method = question.method.as_deref().unwrap_or("GET").to_ascii_uppercase();
    let request = Request {
        method: &method,
        // Without any, a browser would be suspicious for lacking them.
        headers: (!headers.is_empty()).then_some(lines.headers()),
        host: offline.host(&host)?,
        authority: authority.unwrap_or(offline.host(&host)?.as_bytes()),
        scheme: match question.url.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase()).as_deref() {
            Some("http") => Scheme::Http,
            Some("https") => Scheme::Https,
            _ => Scheme::Unknown,
        },
        ..Request::new(time, user_agent, &target, question.ip.map(|address| address.to_canonical()))
    };
    // The service answers "unknown" and looks up for next time. A command can wait.
    if let Some((dns, entry)) = snapshot.verifiers.dns().zip(identity.entry) {
        snapshot.verifiers.verify(entry, request.address, time.monotonic);
        offline.runtime.block_on(dns.idle());
    }
    // A robots.txt alone says nothing about listeners and upstreams.
    let via = if args.scope.rules.config.is_some() {
        Via::of(snapshot, snapshot.route(request.host).map(|site| &**site))
    } else {
        Via::RulesOnly
    };
    let snapshot = &offline.snapshot_for(request.host);
    let action = offline.gate.decide(snapshot, via, &request);
    let Some(decided @ SiteDecision { site, decision, .. }) = action.decided() else {
        return Ok(match action {
            Action::RedirectToHttps => {
                turned_away(request.redirect_status(), "The site redirects plain HTTP to HTTPS.")
            }
            Action::AnswerCheck(..) => {
                turned_away(403, "This URL belongs to the browser check, which answers it by itself.")
            }
            Action::BreakLoop(_) => turned_away(508, "The request has already passed through this process."),
            _ if snapshot.route(request.host).is_some() => {
                turned_away(421, "The site has no upstream, and no listener is for forward-auth.")
            }
            _ => turned_away(421, "No site has this host. A forward-auth listener would let the request pass."),
        });
    };
    let refusal = decision.verdict.refusal();
    let banned_address = request.address.filter(|_| decision.ban_ends().is_some());
    let ban = banned_address.and_then(|address| offline.gate.bans.covering(&site.name, address, time.wall));
    Ok(Answer {
        status: decision.enforced().map(|refusal| refusal.reason.status()),
        reason: refusal.map(|refusal| refusal.reason.as_str()),
        retry_after: refusal.and_then(|refusal| refusal.retry_after),
        class: decision.identity.class,
        crawler: decision.crawler().map(|crawler| crawler.name.into()),
        line: decision.verdict.line(),
        rule: decision.rule().map(Into::into),
        rule_source: decision.rule_source().map(ToString::to_string),
        signature: decision.signature.map(|signature| signature.result()),
        group: decision.binding.map(|binding| binding.group.name.clone()),
        verification: Some(decision.verification),
        site: Some(site.name.to_string()),
        observed_status: refusal.filter(|_| !decision.applied).map(|refusal| refusal.reason.status()),
        held_ms: decision.hold.ceil_milliseconds(),
        needs_place: decided.claim.robot.is_some(),
        explanation: explanation(decided, via, &request, &snapshot.registry, ban.as_ref()),
        ban,
    })
}
