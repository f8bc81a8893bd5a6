//! A decision, told in sentences.

use crate::client::{Basis, Class, Registry, SignatureCheck, Verification};
use crate::gate::{SiteDecision, Via};
use crate::message::Request;
use crate::policy::{Ban, Blame, BoundAs, Decision, PassReason, Reason, Schedule, SiteRate, Standing, Verdict};
use crate::robots::Target;
use crate::site::Site;
use crate::text::{counted, printable, span};
use crate::time::{Micros, SECOND};

pub fn explanation(
    decided: &SiteDecision,
    via: Via,
    request: &Request,
    registry: &Registry,
    ban: Option<&Ban>,
) -> Vec<String> {
    let (site, decision) = (decided.site, &decided.decision);
    let verification = match decision.verification {
        Verification::Unchecked => None,
        _ if decision.signature == Some(SignatureCheck::Verified) => None,
        Verification::Unknown if decided.is_by_known_networks => {
            Some("The address is outside its operator's known networks, so it does not use the real crawler's budget.")
        }
        Verification::Verified if decided.is_by_known_networks => {
            Some("The address is in its operator's known networks.")
        }
        Verification::Unknown => Some("It is not known whether the address is its operator's."),
        Verification::Verified => Some("The address is its operator's."),
        Verification::Impostor => Some("The address is not its operator's, so this is an impostor."),
    };
    let sentences = [
        Some(class(decision)),
        decision.signature.and_then(failed_signature),
        verification.map(Into::into),
        standing(decision).or_else(|| group(decision)),
        verdict(site, request, decision, ban),
        unspared(site, request, decision, registry),
        strike(site, via, request, decision, registry),
    ];
    sentences.into_iter().flatten().chain(site_limits(decided, request)).collect()
}

fn subject<'a>(decision: &Decision<'a>) -> &'a str {
    decision.crawler().map_or("This client", |crawler| crawler.name)
}

fn class(decision: &Decision) -> String {
    let identity = &decision.identity;
    let because = match identity.basis {
        Basis::Registry => match identity.entry.and_then(|entry| entry.operator.as_deref()) {
            Some(operator) => format!("the registry lists it, as run by {operator}"),
            None => "the registry lists it".into(),
        },
        Basis::Signature => "the request is signed with a key of its operator, so it is verified".into(),
        Basis::Word(from, to) => format!(
            "the registry does not list it, and its header says `{}`",
            printable(&identity.header[from..to], 64)
        ),
        Basis::Contact => {
            "the registry does not list it, and its header gives a URL or a mail address, as robots do".into()
        }
        Basis::RobotPage => "the registry does not list it, and the URL in its header speaks of a robot".into(),
        Basis::Errand => {
            "the registry does not list it, and its request is that of a webhook, a feed reader or a fediverse server"
                .into()
        }
        Basis::Compatible => "its header says `compatible` and then a name that is no browser's".into(),
        Basis::SourceCode => "its header gives only the page of its source code".into(),
        Basis::Platform => "its header names a browser, an app or a device, and nothing in it says robot".into(),
        Basis::Empty => "it sends no User-Agent".into(),
        Basis::Unrecognised => "nothing in its header says what it is".into(),
    };
    format!("{} is {}: {because}.", subject(decision), identity.class.with_article())
}

fn failed_signature(check: SignatureCheck) -> Option<String> {
    let cause = match check {
        SignatureCheck::Verified => return None,
        SignatureCheck::Malformed => "its headers are malformed, incomplete or too long, or it is not Ed25519",
        SignatureCheck::UnknownAgent => "the registry has no client with that Signature-Agent",
        SignatureCheck::UnknownKey => "the agent's keys have not been read, or that key is not a valid one of them",
        SignatureCheck::BadCoverage => {
            "it does not cover the host and Signature-Agent, or covers what the request lacks"
        }
        SignatureCheck::OutOfDate => "it has expired, or is not valid yet",
        SignatureCheck::Mismatch => "it was not made for this request with that key",
    };
    Some(format!("Its signature counts as none, because {cause}."))
}

fn standing(decision: &Decision) -> Option<String> {
    let sentence = match decision.standing? {
        Standing::Pass => "It has a pass from the browser check.",
        Standing::Ticket => "It keeps no cookies, and has lately pressed the button of the browser check.",
        Standing::Doubted => "It has no pass and is doubted, so it is judged as a robot under `*`.",
    };
    Some(sentence.into())
}

fn group(decision: &Decision) -> Option<String> {
    let (who, class) = (subject(decision), decision.identity.class);
    let Some(binding) = decision.binding else {
        let has_wildcard = decision.rules?.robots.wildcard().is_some();
        return (decision.verdict == Verdict::Pass(PassReason::Unbound)).then(|| match has_wildcard {
            true => format!(
                "No group binds it by name. {who} is {}, and `*` does not bind {} on this site.",
                class.with_article(),
                class.plural()
            ),
            false => "No group binds it by name, and the file has no `*` group.".into(),
        });
    };
    let (name, line) = (&binding.group.name, binding.group.line);
    Some(match binding.bound_as {
        BoundAs::Named if class == Class::Browser => {
            format!("The group for {name} (line {line}) binds it, since that name stands in its header.")
        }
        BoundAs::Named => format!("The group for {name} (line {line}) names it, so `*` does not apply."),
        BoundAs::Fallback => format!("It has no group of its own, and falls back on the one for {name} (line {line})."),
        BoundAs::Wildcard => format!("No group names it, and `*` (line {line}) binds {} on this site.", class.plural()),
    })
}

fn verdict(site: &Site, request: &Request, decision: &Decision, ban: Option<&Ban>) -> Option<String> {
    let line = decision
        .verdict
        .line()
        .zip(decision.rule())
        .map(|(line, rule)| match decision.rule_source() {
            Some(source) => format!("Line {line}, `{rule}`, from {source},"),
            None => format!("Line {line}, `{rule}`,"),
        })
        .unwrap_or_default();
    let refusal = match decision.verdict {
        Verdict::Refuse(refusal) => refusal,
        Verdict::Pass(PassReason::Unbound) => return None,
        Verdict::Pass(PassReason::Allowed(by)) => {
            let allowed = if by.is_some() {
                format!("{line} allows the path.")
            } else {
                "No rule matches the path, so it is allowed.".into()
            };
            return Some(allowed + &limits(site, request, decision).unwrap_or_default());
        }
        Verdict::Pass(PassReason::NewRule(_)) => {
            return Some(format!("{line} is less than a day old, and the site spares search engines."));
        }
        Verdict::Pass(reason) => return Some(fixed_words(reason).into()),
    };
    let wait = span(refusal.retry_after.unwrap_or(0));
    Some(match refusal.reason {
        Reason::Disallow => {
            let target = Target::new(request.target, site.policy.case);
            let group = decision.binding?.group;
            let culprit = target.resolved().find(|path| group.disallows(path));
            match culprit.filter(|_| !group.disallows(target.sent())) {
                Some(resolved) => {
                    format!("{line} disallows {}, which is what an origin makes of the path.", printable(resolved, 200))
                }
                None => format!("{line} is the longest rule that matches the path."),
            }
        }
        Reason::Signal => {
            let purposes: Vec<String> = decision.identity.entry?.purposes.iter().map(ToString::to_string).collect();
            format!("{line} applies to the path, and the signals forbid all that it does: {}.", purposes.join(", "))
        }
        Reason::VisitTime => {
            format!("{line} opens in {wait}, in the time zone {}.", site.policy.time_zone.iana_name().unwrap_or("UTC"))
        }
        Reason::Rate if refusal.line.is_none() => {
            format!("The site's rate `{}` lets the next request come in {wait}.", decision.rule()?)
        }
        Reason::Rate => format!("{line} lets the next request come in {wait}."),
        Reason::BrowserCheck if refusal.line.is_some() => {
            format!("{line} would refuse a robot, so it gets the browser check.")
        }
        Reason::BrowserCheck => "A robot would be refused here, so it gets the browser check.".into(),
        Reason::Busy | Reason::Crowd => return None,
        Reason::Impostor => "The site denies impostors.".into(),
        Reason::Banned => match ban {
            Some(ban) => {
                let evidence =
                    ban.evidence().map(|evidence| format!(" It earned that with {evidence}.")).unwrap_or_default();
                format!("{} is banned until {:.0} (cause: {}).{evidence}", ban.network, ban.until, ban.cause.as_str())
            }
            None => "The site has this address under [deny].".into(),
        },
    })
}

/// Without an address, the answer is not the one that the real search engine gets.
fn unspared(site: &Site, request: &Request, decision: &Decision, registry: &Registry) -> Option<String> {
    let (policy, binding) = (&site.policy, decision.binding?);
    let depends_on_the_address = binding.bound_as == BoundAs::Wildcard
        && !binding.group.timing.is_empty()
        && !policy.favours(&decision.identity, decision.verification)
        && policy.favours(&decision.identity, Verification::Verified)
        && registry.has_known_networks(decision.identity.entry?);
    let hint = if request.address.is_none() { " Give its address with --ip." } else { "" };
    depends_on_the_address
        .then(|| format!("From its operator's networks, it is spared the rate and time rules of `*`.{hint}"))
}

/// Whether a refusal for Disallow counts towards a ban.
fn strike(site: &Site, via: Via, request: &Request, decision: &Decision, registry: &Registry) -> Option<String> {
    let is_disallowed = decision.verdict.refusal()?.reason == Reason::Disallow;
    let strikes = site.config.bans.as_ref()?.strikes?;
    if !is_disallowed || !decision.identity.class.is_robot() {
        return None;
    }
    Some(match site.policy.blame(&decision.identity, request, registry, via != Via::FrontEnd) {
        Blame::ShouldHaveKnown => format!("The rule can earn strikes, and an address with {strikes} is banned."),
        Blame::TooNew { until } => {
            format!("The rule is too new to earn strikes: crawlers may hold an older robots.txt until {until:.0}.")
        }
        Blame::Unclear => "It is no strike, since a strict parser would not find the path disallowed.".into(),
        Blame::Unpublished => "It is no strike, since crawlers may be given a robots.txt without this rule.".into(),
    })
}

/// What the site's own rates and its queue do to a request that passes.
fn site_limits(decided: &SiteDecision, request: &Request) -> Vec<String> {
    let (policy, decision) = (&decided.site.policy, &decided.decision);
    let mut sentences = Vec::new();
    if decision.verdict.is_subject_to_site_limits() && !policy.spares(&decision.identity, decision.verification) {
        let target = Target::new(request.target, policy.case);
        let is_charged = |rate: &&SiteRate| rate.paths.is_some() || !policy.uncharged.contains(request.method, &target);
        let rates =
            policy.rates.iter().filter(|rate| rate.applies_to(decision.identity.class, &target)).filter(is_charged);
        sentences.extend(rates.map(|rate| format!("The request counts against the site's rate `{}`.", rate.text)));
    }
    if decision.hold > Micros::ZERO {
        sentences.push(format!("It is early, so it is held for {:.1} s.", decision.hold.ratio(SECOND)));
    }
    if let Some(share) = decided.site.crowd.robot_share.as_ref().filter(|_| decided.claim.robot.is_some()) {
        let (places, wait) = (counted(share.places as u64, "place"), share.max_wait.as_secs_f64());
        sentences.push(format!("Robots have {places} at the origin. If none comes free within {wait} s, it gets 503."));
    }
    sentences
}

fn limits(site: &Site, request: &Request, decision: &Decision) -> Option<String> {
    let limits =
        Schedule { timing: &decision.binding?.group.timing, zone: &site.policy.time_zone }.limits(request.time.wall);
    let robots = &decision.rules?.robots;
    let lines: Vec<String> =
        limits.iter().map(|limit| format!("line {}, `{}`", limit.line, robots.quote(limit.line))).collect();
    (!lines.is_empty()).then(|| format!(" The request counts against {}.", lines.join(" and ")))
}

fn fixed_words(reason: PassReason) -> &'static str {
    match reason {
        PassReason::RobotsTxt => "Anyone may read robots.txt at any time.",
        PassReason::AcmeChallenge => "ACME challenges always pass, so that certificates renew.",
        PassReason::ExemptPath => "The site exempts this path.",
        PassReason::ExemptAddress => "The site exempts this address.",
        PassReason::ExemptAgent => "The site exempts this agent.",
        PassReason::ExemptMethod => "The site exempts this method.",
        PassReason::ExemptHeader => "The site exempts requests with one of these headers.",
        PassReason::ExemptCookie => "The site exempts requests with one of these cookies.",
        PassReason::NoRules => "The site has no copy of its robots.txt yet, so everything passes.",
        PassReason::Uncharged => {
            "The path is allowed, and uncharged. It counts as a page only if the answer turns out to be one."
        }
        PassReason::SparedTiming => "The path is allowed, and this search engine is spared the rate and time rules.",
        PassReason::Trap => {
            "This is the site's trap: robotgate answers with a page whose link bans whoever follows it."
        }
        PassReason::Unbound | PassReason::Allowed(_) | PassReason::NewRule(_) => "",
    }
}
