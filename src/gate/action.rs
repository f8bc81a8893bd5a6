//! What is to be done with a request.

use std::sync::Arc;

use bytes::Bytes;

use crate::browser_check::{Arrival, CheckAnswer, CheckLinks};
use crate::client::Networks;
use crate::crowd::{Claim, Place};
use crate::message::Request;
use crate::policy::{Ban, Charge, Decision, Ground, LimitSource, OverLimit, Reason, Refusal, Verdict};
use crate::site::Site;
use crate::stats::{Counted, GuardNotes};

/// Observe mode has been applied already: a refusal that is only observed is a `Forward`.
pub enum Action<'a> {
    /// No site has the host, or the proxy has no upstream for it.
    UnknownHost,
    BreakLoop(&'a Site),
    RedirectToHttps,
    AnswerAcmeChallenge(Bytes),
    Forward(Box<SiteDecision<'a>>),
    Refuse(Box<SiteDecision<'a>>, Refusal),
    ServeRobotsTxt(Box<SiteDecision<'a>>, &'a Bytes),
    /// With the signed link for the trap's page.
    ServeTrap(Box<SiteDecision<'a>>, String),
    /// The first step of the browser check, or the button of the guard against crowds.
    CheckBrowser(Box<SiteDecision<'a>>, Box<CheckLinks>),
    /// Any later step.
    AnswerCheck(&'a Site, CheckAnswer),
}

/// What a site's rules have made of a request. It is large, and is handed on in a box.
pub struct SiteDecision<'a> {
    pub site: &'a Arc<Site>,
    pub decision: Decision<'a>,
    /// The verification rests only on the registry's networks.
    pub is_by_known_networks: bool,
    /// The ban that this request has earned.
    pub new_ban: Option<Box<Ban>>,
    /// What an `uncharged` request costs if its answer turns out to be a page.
    pub deferred_charge: Option<Box<Charge<'static>>>,
    /// What it still needs before it may go to the origin.
    pub claim: Claim,
    pub place: Place,
    pub guard_notes: GuardNotes,
    /// Present if it has just come through the check's page.
    pub arrival: Option<Box<Arrival>>,
    /// A value of `Set-Cookie`, to go with the origin's answer.
    pub pass_to_give: Option<String>,
}

impl<'a> Action<'a> {
    /// `None` where the request has not come as far as a site's rules.
    pub fn decided(&self) -> Option<&SiteDecision<'a>> {
        match self {
            Self::UnknownHost
            | Self::BreakLoop(_)
            | Self::RedirectToHttps
            | Self::AnswerAcmeChallenge(_)
            | Self::AnswerCheck(..) => None,
            Self::Forward(decided)
            | Self::Refuse(decided, _)
            | Self::ServeRobotsTxt(decided, _)
            | Self::CheckBrowser(decided, _)
            | Self::ServeTrap(decided, _) => Some(decided),
        }
    }
}

impl<'a> SiteDecision<'a> {
    pub(super) fn new(site: &'a Arc<Site>, decision: Decision<'a>, is_by_known_networks: bool) -> Box<Self> {
        Box::new(Self {
            site,
            decision,
            is_by_known_networks,
            new_ban: None,
            deferred_charge: None,
            claim: Claim::default(),
            place: Place::default(),
            guard_notes: GuardNotes::default(),
            arrival: None,
            pass_to_give: None,
        })
    }

    pub(super) fn refuse_for_rate(&mut self, over: OverLimit) {
        let line = match over.source {
            LimitSource::RobotsTxt(line) => Some(line),
            LimitSource::SiteRate(id) => {
                self.decision.ground = self.site.policy.rates.iter().find(|rate| rate.id == id).map(Ground::SiteRate);
                None
            }
        };
        self.decision.verdict = Verdict::refuse(Reason::Rate, line, Some(over.wait));
        self.claim.robot = None;
    }

    pub(super) fn into_action(self: Box<Self>) -> Action<'a> {
        match self.decision.enforced() {
            Some(refusal) => Action::Refuse(self, refusal),
            None => Action::Forward(self),
        }
    }

    /// Adds it to the site's counts.
    pub fn count(&self, request: &Request, networks: Option<&Networks>) -> Counted {
        if let Some(ban) = &self.new_ban {
            self.site.stats.count_ban(ban.cause);
        }
        self.site.line_hits.count(self.decision.verdict);
        let counted = self.site.stats.record(request, &self.decision, networks, self.guard_notes);
        if let Some(client) = counted.client.as_ref().filter(|_| self.decision.verdict.is_unbound()) {
            client.count_unbound(self.site.policy.would_disallow(&self.decision.identity, request.target));
        }
        counted
    }
}
