//! All that was decided about one request. Statuses, logs, metrics and explanations all come from it.

use std::borrow::Cow;
use std::fmt::Write;
use std::hash::Hash;
use std::sync::Arc;

use enum_map::Enum;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use super::ban::Cause;
use super::charge::SiteRate;
use super::rules::{Binding, BoundAs, Rules};
use crate::client::{Class, Identity, SignatureCheck, Verification};
use crate::message::IdentityHeaders;
use crate::robots::Line;
use crate::time::Micros;

#[derive(Clone, Debug)]
pub struct Decision<'a> {
    pub identity: Identity<'a>,
    pub verification: Verification,
    /// `None` for an unsigned request, and while signatures are not checked.
    pub signature: Option<SignatureCheck>,
    pub rules: Option<&'a Rules>,
    pub binding: Option<Binding<'a>>,
    pub verdict: Verdict,
    /// False in observe mode, where a refusal is only recorded.
    pub applied: bool,
    /// What refused the request, where no line of robots.txt did.
    pub ground: Option<Ground<'a>>,
    /// For how long the request is held until its rates allow it.
    pub hold: Micros,
    /// For how long it has waited for a place at the origin, if it had to.
    pub queued: Option<Micros>,
    /// `None` for a client that the browser check leaves alone.
    pub standing: Option<Standing>,
}

/// What the browser check has made of a browser.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Standing {
    Pass,
    Ticket,
    Doubted,
}

#[derive(Clone, Copy, Debug)]
pub enum Ground<'a> {
    SiteRate(&'a SiteRate),
    DenyList,
    /// An address has sent too many requests that the browser check cannot check.
    Unchecked,
    Ban {
        until: Timestamp,
        cause: Cause,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Crawler<'a> {
    pub name: &'a str,
    /// The name is the registry's or the file's. Any other is the client's own text.
    pub listed: bool,
}

impl<'a> Decision<'a> {
    pub fn crawler(&self) -> Option<Crawler<'a>> {
        let in_file = self
            .binding
            .filter(|binding| binding.bound_as == BoundAs::Named)
            .map(|binding| binding.group.name.as_str());
        match self.identity.entry.map(|entry| &*entry.name).or(in_file) {
            Some(name) => Some(Crawler { name, listed: true }),
            None => self.identity.name.map(|name| Crawler { name, listed: false }),
        }
    }

    /// By its own name, or by the one that it falls back on.
    pub fn is_named_by_a_group(&self) -> bool {
        self.binding.is_some_and(|binding| binding.bound_as != BoundAs::Wildcard)
    }

    pub fn is_verified_search_engine(&self) -> bool {
        self.identity.class == Class::Search && self.verification == Verification::Verified
    }

    pub fn identity_headers(&self) -> IdentityHeaders {
        let crawler =
            self.crawler().map(|crawler| crawler.name).filter(|name| !name.bytes().any(|byte| byte.is_ascii_control()));
        let crawler = crawler.map(Into::into);
        IdentityHeaders { class: self.identity.class, crawler, verification: self.verification }
    }

    /// The refusal that the client is to get.
    pub fn enforced(&self) -> Option<Refusal> {
        self.verdict.refusal().filter(|_| self.applied)
    }

    /// The text of the line of robots.txt, or of the site's rate, that decided.
    pub fn rule(&self) -> Option<Cow<'a, str>> {
        match self.ground {
            Some(Ground::SiteRate(rate)) => Some(rate.text.as_str().into()),
            _ => Some(self.rules?.robots.quote(self.verdict.line()?)),
        }
    }

    /// The addition that the deciding line is from. `None` for a line of the site's own.
    pub fn rule_source(&self) -> Option<&'a Arc<str>> {
        self.rules?.sources.of(self.verdict.line()?)
    }

    /// One line for the refused client. It holds nothing that the client sent.
    pub fn message(&self, refusal: Refusal) -> String {
        let mut message = String::with_capacity(200);
        message += match (refusal.reason, self.ground) {
            (Reason::Disallow, _) => "robots.txt does not allow you this path",
            (Reason::Signal, _) => "robots.txt does not allow the use that you make of this page",
            (Reason::VisitTime, _) => "robots.txt does not allow you to visit at this time",
            (Reason::Rate, Some(Ground::SiteRate(_))) => "This site does not allow so many requests",
            (Reason::Rate, Some(Ground::Unchecked)) => {
                "This address has sent too many requests without a pass. Open a page of this site, with cookies on"
            }
            (Reason::BrowserCheck, _) => "A browser must open this page itself",
            (Reason::Rate, _) => "robots.txt does not allow you so many requests",
            (Reason::Impostor, _) => "This address does not belong to the crawler that your User-Agent names",
            (Reason::Banned, Some(Ground::DenyList)) => "This site does not accept requests from this address",
            (Reason::Banned, Some(Ground::Ban { cause: Cause::Manual, .. })) => {
                "This address is banned for a time, by the site's operator"
            }
            (Reason::Banned, _) => "This address is banned for a time, for not keeping to robots.txt",
            (Reason::Busy, _) => "This site is serving as many robots as it can",
            (Reason::Crowd, _) => "This site has more requests than it can serve just now",
        };
        _ = match (refusal.line, self.rule()) {
            (Some(line), Some(rule)) => match self.rule_source() {
                Some(source) => write!(message, " (line {line}, from {source}: {rule})."),
                None => write!(message, " (line {line}: {rule})."),
            },
            (None, Some(rule)) => write!(message, " ({rule})."),
            (_, None) => write!(message, "."),
        };
        if let Some(seconds) = refusal.retry_after {
            _ = write!(message, " Try again in {seconds} s.");
        }
        if let Some(until) = self.ban_ends() {
            _ = write!(message, " The ban ends at {until:.0}.");
        }
        message
    }

    /// To the second.
    pub fn ban_ends(&self) -> Option<Timestamp> {
        let Some(Ground::Ban { until, .. }) = self.ground else { return None };
        Timestamp::from_second(until.as_second()).ok()
    }
}

/// An outcome together with its reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Pass(PassReason),
    Refuse(Refusal),
}

/// Why a request passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PassReason {
    RobotsTxt,
    AcmeChallenge,
    ExemptPath,
    ExemptAddress,
    ExemptAgent,
    ExemptMethod,
    ExemptHeader,
    ExemptCookie,
    /// No copy of the file has been read yet.
    NoRules,
    Unbound,
    /// By this Allow line, or because no rule matches.
    Allowed(Option<Line>),
    Uncharged,
    /// A spared search engine, and a Disallow line that it may not have seen yet.
    NewRule(Line),
    /// A spared search engine, and a group with timing lines.
    SparedTiming,
    /// It gets the page of the site's trap, in place of the origin's.
    Trap,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub reason: Reason,
    pub line: Option<Line>,
    /// Seconds, rounded up.
    pub retry_after: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, Enum, IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Reason {
    Disallow,
    /// A content signal forbids all that the crawler does with a page.
    Signal,
    VisitTime,
    Rate,
    Impostor,
    Banned,
    /// The robots have their whole share of the origin.
    Busy,
    /// A doubted browser gets the check, where a robot would be refused.
    BrowserCheck,
    /// The guard against crowds has no place for it.
    Crowd,
}

impl Verdict {
    pub fn refuse(reason: Reason, line: Option<Line>, wait: Option<Micros>) -> Self {
        let retry_after = wait.map(|wait| wait.ceil_seconds().max(1));
        Self::Refuse(Refusal { reason, line, retry_after })
    }

    pub fn refusal(self) -> Option<Refusal> {
        match self {
            Self::Refuse(refusal) => Some(refusal),
            Self::Pass(_) => None,
        }
    }

    /// Whether the request passes so far, and the site's own rates and its queue have yet to see it.
    pub fn is_subject_to_site_limits(self) -> bool {
        use PassReason::{Allowed, NewRule, NoRules, SparedTiming, Unbound, Uncharged};
        matches!(self, Self::Pass(NoRules | Unbound | Allowed(_) | Uncharged | NewRule(_) | SparedTiming))
    }

    /// Whether the request passes because robots.txt does not apply to its client at all.
    pub fn is_unbound(self) -> bool {
        use PassReason::{ExemptAddress, ExemptAgent, ExemptCookie, ExemptHeader, NoRules, Unbound};
        matches!(self, Self::Pass(NoRules | Unbound | ExemptAddress | ExemptAgent | ExemptHeader | ExemptCookie))
    }

    /// Whether the site's file frees the request.
    pub fn is_exempt(self) -> bool {
        use PassReason::{ExemptAddress, ExemptAgent, ExemptCookie, ExemptHeader, ExemptMethod, ExemptPath};
        matches!(
            self,
            Self::Pass(ExemptPath | ExemptAddress | ExemptAgent | ExemptMethod | ExemptHeader | ExemptCookie)
        )
    }

    /// The line that decided, whichever way.
    pub fn line(self) -> Option<Line> {
        match self {
            Self::Refuse(Refusal { line, .. }) | Self::Pass(PassReason::Allowed(line)) => line,
            Self::Pass(PassReason::NewRule(line)) => Some(line),
            Self::Pass(_) => None,
        }
    }
}

impl Reason {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    pub fn status(self) -> u16 {
        match self {
            Self::Disallow | Self::Signal | Self::Impostor | Self::Banned | Self::BrowserCheck => 403,
            Self::Rate => 429,
            Self::VisitTime | Self::Busy | Self::Crowd => 503,
        }
    }
}
