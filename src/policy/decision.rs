//! All that was decided about one request.

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::Arc;

use jiff::Timestamp;

use super::ban::Cause;
use super::browser_check::Standing;
use super::rules::{Binding, BoundAs, Rules};
use super::site_rate::SiteRate;
use super::verdict::{Reason, Refusal, Verdict};
use crate::client::{Class, Identity, SignatureCheck, Verification};
use crate::message::IdentityHeaders;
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
