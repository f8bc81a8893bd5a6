//! A site's settings and rules, and what they say about a request.

use std::net::IpAddr;
use std::str::FromStr;
use std::sync::Arc;

use http::{HeaderName, Method};
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::charge::SiteRate;
use super::decision::{PassReason, Reason, Verdict};
use super::rules::{Binding, BoundAs, Rules, refusing_signal};
use super::schedule::Schedule;
use super::uncharged::Uncharged;
use crate::client::{AddressSet, Class, Identity, NameIndex, Registry, Verification};
use crate::diagnostic::Mistake;
use crate::message::{Request, cookies};
use crate::robots::{Case, Effort, PathList, Target};
use crate::time::Micros;

/// For how long crawlers may act on a copy of the file: RFC 9309 section 2.4.
pub const CACHE_LIFE: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Enforce,
    Observe,
}

#[derive(Debug)]
pub struct Policy {
    pub mode: Mode,
    /// The classes that `*` binds.
    pub wildcard: Vec<Class>,
    pub time_zone: TimeZone,
    pub case: Case,
    /// Whoever may be a search engine is spared every rate and time rule, and new Disallow rules.
    pub spare_search_engines: bool,
    /// A verified search engine is spared the rate and time rules of `*`, and goes first in the queue.
    pub spares_verified_search_engines: bool,
    pub deny_impostors: bool,
    pub enforces_signals: bool,
    /// robotgate answers `/robots.txt` itself, so a query on it cannot reach the origin.
    pub serves_robots: bool,
    /// Crawlers are given another file than this one, so they cannot be blamed for breaking it.
    pub is_unpublished: bool,
    pub exempt_paths: PathList,
    pub exempt_addresses: AddressSet,
    pub denied_addresses: AddressSet,
    pub exempt_agents: NameIndex,
    /// `exempt_agents` without the names of tools, which a crawler could add to its own.
    pub exempt_crawlers: NameIndex,
    pub exempt_requests: RequestExemptions,
    pub uncharged: Uncharged,
    pub rates: Vec<SiteRate>,
    /// A request that is this early for a rate is held, and not refused.
    pub rate_wait: Micros,
    pub rules: Option<Arc<Rules>>,
    /// The site's own robots.txt, if `rules` has additions to it.
    pub own_rules: Option<Arc<Rules>>,
    /// Versions that crawlers may still hold, each with the time when it was replaced.
    pub earlier_rules: Vec<(Timestamp, Arc<Rules>)>,
}

/// What the file says about a request, before any budget is looked at.
pub struct Assessment<'a> {
    pub binding: Option<Binding<'a>>,
    pub verdict: Verdict,
    /// Present where a budget may still refuse the request.
    pub schedule: Option<Schedule<'a>>,
}

impl Assessment<'_> {
    pub const WITHOUT_RULES: Self = Self { binding: None, verdict: Verdict::Pass(PassReason::NoRules), schedule: None };
}

/// Whether a request for a disallowed path may count towards a ban.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    ShouldHaveKnown,
    /// Crawlers are given another robots.txt.
    Unpublished,
    /// A strict parser would not find the path disallowed.
    Unclear,
    TooNew {
        until: Timestamp,
    },
}

impl Policy {
    /// What passes whoever asks, banned or not.
    pub fn exemption(&self, target: &Target, address: Option<IpAddr>) -> Option<PassReason> {
        let is_robots_txt = |path: &[u8]| {
            path.strip_prefix(b"/robots.txt")
                .is_some_and(|rest| rest.is_empty() || self.serves_robots && rest[0] == b'?')
        };
        if target.always(is_robots_txt) {
            Some(PassReason::RobotsTxt)
        } else if is_acme_challenge(target) {
            Some(PassReason::AcmeChallenge)
        } else if self.exempt_paths.contains(target) {
            Some(PassReason::ExemptPath)
        } else {
            address.filter(|address| self.exempt_addresses.contains(*address)).map(|_| PassReason::ExemptAddress)
        }
    }

    pub fn assess(
        &self,
        identity: &Identity,
        verification: Verification,
        target: &Target,
        request: &Request,
    ) -> Assessment<'_> {
        let unbound = |verdict| Assessment { binding: None, verdict, schedule: None };
        let impostor = verification == Verification::Impostor;
        if impostor && self.deny_impostors {
            return unbound(Verdict::refuse(Reason::Impostor, None, None));
        }
        if let Some(reason) = self.client_exemption(identity, verification, request) {
            return unbound(Verdict::Pass(reason));
        }
        self.assess_under(&self.wildcard, identity, verification, target, request)
    }

    /// What robots.txt would say if `*` applied to these classes.
    pub fn assess_under(
        &self,
        wildcard: &[Class],
        identity: &Identity,
        verification: Verification,
        target: &Target,
        request: &Request,
    ) -> Assessment<'_> {
        let unbound = |verdict| Assessment { binding: None, verdict, schedule: None };
        let Some(rules) = &self.rules else { return Assessment::WITHOUT_RULES };
        let Some(binding) = rules.bind(identity, wildcard) else {
            return unbound(Verdict::Pass(PassReason::Unbound));
        };
        let bound = |verdict, schedule| Assessment { binding: Some(binding), verdict, schedule };

        let (spared, now) = (self.spares(identity, verification), request.time.wall);
        let mut effort = Effort::default();
        let hit = binding.group.judge(target, &mut effort);
        if let Some(line) = hit.filter(|hit| !hit.allows()).map(|hit| hit.line()) {
            let forgiven = spared && self.was_lately_allowed(identity, target, now, &mut effort);
            return bound(
                if forgiven {
                    Verdict::Pass(PassReason::NewRule(line))
                } else {
                    Verdict::refuse(Reason::Disallow, Some(line), None)
                },
                None,
            );
        }
        if self.enforces_signals
            && !spared
            && let Some(line) = identity.entry.and_then(|entry| refusing_signal(binding.group, entry, target))
        {
            return bound(Verdict::refuse(Reason::Signal, Some(line), None), None);
        }
        let allowed = Verdict::Pass(PassReason::Allowed(hit.map(|hit| hit.line())));
        if binding.group.timing.is_empty() {
            return bound(allowed, None);
        }
        if spared || binding.bound_as == BoundAs::Wildcard && self.favours(identity, verification) {
            return bound(Verdict::Pass(PassReason::SparedTiming), None);
        }
        let schedule = Schedule { timing: &binding.group.timing, zone: &self.time_zone };
        if let Some((line, wait)) = schedule.closed(now) {
            return bound(Verdict::refuse(Reason::VisitTime, Some(line), Some(wait)), None);
        }
        if self.uncharged.contains(request.method, target) {
            return bound(Verdict::Pass(PassReason::Uncharged), Some(schedule));
        }
        bound(allowed, Some(schedule))
    }

    /// Whether the path would be disallowed if robots.txt applied to this client.
    pub fn would_disallow(&self, identity: &Identity, target: &[u8]) -> bool {
        let binding = self.rules.as_ref().and_then(|rules| rules.bind(identity, &Class::ALL));
        let hit =
            binding.and_then(|binding| binding.group.judge(&Target::new(target, self.case), &mut Effort::default()));
        hit.is_some_and(|hit| !hit.allows())
    }

    pub fn wildcard_disallows(&self, target: &Target) -> bool {
        let group = self.rules.as_ref().and_then(|rules| rules.robots.compiled().wildcard());
        group.and_then(|group| group.judge(target, &mut Effort::default())).is_some_and(|hit| !hit.allows())
    }

    /// What lifts the rules, but not a ban.
    pub fn client_exemption(
        &self,
        identity: &Identity,
        verification: Verification,
        request: &Request,
    ) -> Option<PassReason> {
        let names = if identity.is_known_crawler() { &self.exempt_crawlers } else { &self.exempt_agents };
        // Borrowing an exempt name gains an impostor nothing.
        if verification != Verification::Impostor && names.find(identity).is_some() {
            return Some(PassReason::ExemptAgent);
        }
        // These are for the tools of the site's own users, and any crawler could send them.
        if identity.is_an_operators_crawler() { None } else { self.exempt_requests.find(request) }
    }

    /// Whether it is a search engine that is spared at least the rate and time rules of `*`.
    pub fn favours(&self, identity: &Identity, verification: Verification) -> bool {
        let is_verified = identity.class == Class::Search && verification == Verification::Verified;
        is_verified && self.spares_verified_search_engines || self.spares(identity, verification)
    }

    /// Whether it is a search engine that is spared every rate and time rule, and new Disallow rules.
    pub fn spares(&self, identity: &Identity, verification: Verification) -> bool {
        self.spare_search_engines && identity.class == Class::Search && verification != Verification::Impostor
    }

    /// Whether a client that obeys a copy of robots.txt up to a day old would have kept away.
    ///
    /// A front end may publish the site's own file, so additions count only for a request that `is_proxied`.
    pub fn blame(&self, identity: &Identity, request: &Request, registry: &Registry, is_proxied: bool) -> Blame {
        let mut effort = Effort::default();
        let mut disallows = |rules: &Rules| rules.plainly_disallows(identity, request.target, registry, &mut effort);
        if self.is_unpublished {
            return Blame::Unpublished;
        }
        if !self.rules.as_deref().is_some_and(&mut disallows) {
            return Blame::Unclear;
        }
        if !is_proxied && self.own_rules.as_deref().is_some_and(|own| !disallows(own)) {
            return Blame::Unpublished;
        }
        // The newest first, since it is the last to be forgotten.
        match self.cached_rules(request.time.wall).rev().find(|(_, rules)| !disallows(rules)) {
            Some((replaced, _)) => Blame::TooNew { until: replaced.checked_add(CACHE_LIFE).unwrap_or(Timestamp::MAX) },
            None => Blame::ShouldHaveKnown,
        }
    }

    /// The earlier versions of robots.txt that a crawler may be obeying, the oldest first.
    fn cached_rules(&self, now: Timestamp) -> impl DoubleEndedIterator<Item = &(Timestamp, Arc<Rules>)> {
        self.earlier_rules.iter().filter(move |(replaced, _)| now.duration_since(*replaced) < CACHE_LIFE)
    }

    fn was_lately_allowed(&self, identity: &Identity, target: &Target, now: Timestamp, effort: &mut Effort) -> bool {
        self.cached_rules(now).any(|(_, rules)| {
            rules
                .bind(identity, &self.wildcard)
                .and_then(|binding| binding.group.judge(target, effort))
                .is_none_or(|hit| hit.allows())
        })
    }
}

pub fn is_acme_challenge(target: &Target) -> bool {
    let is_token = |token: &[u8]| {
        !token.is_empty() && token.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(byte))
    };
    target.always(|path| path.strip_prefix(b"/.well-known/acme-challenge/").is_some_and(is_token))
}

/// What a request can carry to be exempt from a site's rules. Any client can send these.
#[derive(Debug, Default)]
pub struct RequestExemptions {
    pub methods: Vec<Method>,
    pub headers: Vec<HeaderName>,
    pub cookies: Vec<CookiePattern>,
}

/// A cookie's name. Applications put a hash or a database's name at one end of it, for which `*` stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CookiePattern {
    Exact(String),
    StartsWith(String),
    EndsWith(String),
}

impl RequestExemptions {
    /// A header or a cookie counts only if it has a value. Logging out often leaves an empty one.
    pub fn find(&self, request: &Request) -> Option<PassReason> {
        if self.methods.iter().any(|method| method == request.method) {
            return Some(PassReason::ExemptMethod);
        }
        let headers = request.headers?;
        if self.headers.iter().any(|name| headers.get_all(name.as_str()).any(|value| !value.is_empty())) {
            return Some(PassReason::ExemptHeader);
        }
        let has_cookie =
            |pattern: &CookiePattern| cookies(headers).any(|(name, value)| !value.is_empty() && pattern.matches(name));
        self.cookies.iter().any(has_cookie).then_some(PassReason::ExemptCookie)
    }

    pub fn names_cookie(&self, name: &[u8]) -> bool {
        self.cookies.iter().any(|pattern| pattern.matches(name))
    }
}

impl CookiePattern {
    fn matches(&self, name: &[u8]) -> bool {
        match self {
            Self::Exact(exact) => name == exact.as_bytes(),
            Self::StartsWith(start) => name.starts_with(start.as_bytes()),
            Self::EndsWith(end) => name.ends_with(end.as_bytes()),
        }
    }
}

impl FromStr for CookiePattern {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        let (name, pattern): (_, fn(String) -> Self) = match (text.strip_prefix('*'), text.strip_suffix('*')) {
            (Some(end), _) => (end, Self::EndsWith),
            (_, Some(start)) => (start, Self::StartsWith),
            _ => (text, Self::Exact),
        };
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_graphic() && !b"=;,*".contains(&byte)) {
            let remedy = "write the name alone, such as \"session\"; it may have one * at its start or its end";
            return Err(Mistake::new(format!("`{text}` is not a cookie's name"), remedy));
        }
        Ok(pattern(name.into()))
    }
}
