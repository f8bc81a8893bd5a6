//! What standing a browser has, and what becomes of one that is doubted.

use super::checkpoint::Checkpoint;
use super::kinds::Kind;
use super::page::CheckLinks;
use crate::client::Class;
use crate::config::Doubt;
use crate::message::claims_a_major_browser;
use crate::message::names::COOKIE;
use crate::policy::{
    Assessment, BudgetKey, Charge, Decision, Ground, OverLimit, Policy, Reason, Standing, Uncharged, Verdict,
};
use crate::robots::{Limit, Line, Target};
use crate::time::Micros;

/// The pages that one address may get by asking for a feed or a file. A feed reader gets one when it looks for a feed.
const DISGUISED_PAGES: Limit = Limit { interval: Micros::from_seconds(120), burst: 5, line: 0 };

/// What a request costs if its answer turns out to be a page.
pub type DeferredCharge = Option<Box<Charge<'static>>>;

/// What becomes of a request that has passed as a browser's.
pub enum Outcome {
    GoOn,
    Check(Box<CheckLinks>),
    /// The decision has the refusal.
    Refuse,
}

impl Checkpoint<'_> {
    /// Writes the browser's standing, and any refusal, into the decision.
    ///
    /// `pay_as_a_robot` charges what a robot would pay under that assessment, and never waits. Its error has the line
    /// of robots.txt that would refuse.
    pub fn judge(
        &self,
        policy: &Policy,
        target: &Target,
        decision: &mut Decision,
        pay_as_a_robot: impl FnOnce(&Assessment) -> Result<DeferredCharge, Option<Line>>,
    ) -> (Outcome, DeferredCharge) {
        decision.standing = self.standing(policy, target, decision);
        let judged = match decision.standing {
            None | Some(Standing::Pass | Standing::Ticket) => return (Outcome::GoOn, None),
            Some(Standing::Doubted) => self.judge_doubted(policy, target, decision, pay_as_a_robot),
        };
        if matches!(judged.0, Outcome::GoOn) {
            self.note_open_page();
        }
        judged
    }

    /// A service worker may serve every page itself, so that no request can be checked. Its own script then brings the pass.
    pub fn pass_for_a_service_worker(&self, decision: &Decision) -> Option<String> {
        let is_wanted =
            decision.standing == Some(Standing::Doubted) && decision.applied && !self.visit.is_via_front_end;
        (is_wanted && self.visit.request.header("service-worker").is_some()).then(|| self.pass_if_needed())?
    }

    /// `None` for a request that the check leaves alone.
    fn standing(&self, policy: &Policy, target: &Target, decision: &Decision) -> Option<Standing> {
        let (request, state, now) = (self.visit.request, self.state, self.signer.now);
        let when = self.settings.when?;
        // Small browsers and apps may be unable to pass.
        let is_browser = self.visit.class == Class::Browser && claims_a_major_browser(request.user_agent);
        if !is_browser || decision.binding.is_some() || !decision.verdict.is_subject_to_site_limits() {
            return None;
        }
        if request.header(COOKIE).is_some() {
            state.note_cookie(now);
        }
        if when == Doubt::Suspicious && !request.contradicts_its_name() || state.is_paused(now) {
            return None;
        }
        let is_free = policy.uncharged.contains(request.method, target);
        let can_pay = |id| is_free || self.budgets.charge(&self.pass_charge(id), request.time).is_ok();
        if self.signer.passes(request).any(|pass| can_pay(pass.id)) {
            return Some(Standing::Pass);
        }
        let has_ticket = self.is_in_without_cookies() && can_pay(self.visitor());
        Some(if has_ticket { Standing::Ticket } else { Standing::Doubted })
    }

    fn judge_doubted(
        &self,
        policy: &Policy,
        target: &Target,
        decision: &mut Decision,
        pay_as_a_robot: impl FnOnce(&Assessment) -> Result<DeferredCharge, Option<Line>>,
    ) -> (Outcome, DeferredCharge) {
        let (request, kind) = (self.visit.request, self.kind(target));
        // A pass is given before the address's allowance runs out, since a subresource cannot get one.
        if kind == Kind::Navigation && self.has_used_half_its_allowance() {
            return (self.stop(kind, None, decision), None);
        }
        let as_a_robot = policy.assess_under(&Class::ALL, &decision.identity, decision.verification, target, request);
        let refusal = as_a_robot.verdict.refusal();
        let line = match refusal {
            Some(refusal) => refusal.line,
            None => match pay_as_a_robot(&as_a_robot) {
                Ok(if_a_page) => return (Outcome::GoOn, if_a_page),
                Err(line) => line,
            },
        };
        if kind == Kind::Uncheckable {
            return (self.allow_unchecked(decision), None);
        }
        let is_disallowed = refusal.is_some_and(|refusal| refusal.reason == Reason::Disallow);
        let is_a_file = kind == Kind::FeedOrFile || kind == Kind::Download && !is_disallowed;
        if is_a_file && let Ok(if_a_page) = self.trust_with_a_file() {
            return (self.allow_unchecked(decision), if_a_page);
        }
        (self.stop(kind, line, decision), None)
    }

    /// Any scraper can ask for a feed and take a page. So such pages are counted, and an address has only a few.
    fn trust_with_a_file(&self) -> Result<DeferredCharge, OverLimit> {
        let Some(network) = self.network() else { return Ok(None) };
        let charge = Charge::single(self.visit.site, BudgetKey::Disguised(network), DISGUISED_PAGES);
        charge.assess(&self.budgets.states(&charge), self.visit.request.time.monotonic, Micros::ZERO)?;
        Ok(Some(Box::new(charge.into_owned())))
    }

    /// With the check's page, where somebody would see it.
    fn stop(&self, kind: Kind, line: Option<Line>, decision: &mut Decision) -> Outcome {
        decision.verdict = Verdict::refuse(Reason::BrowserCheck, line, None);
        if kind == Kind::Prefetch || !decision.applied {
            return Outcome::Refuse;
        }
        Outcome::Check(Box::new(self.automatic_page()))
    }

    fn allow_unchecked(&self, decision: &mut Decision) -> Outcome {
        let Some(Err(over)) = self.allowance().map(|charge| self.budgets.charge(&charge, self.visit.request.time))
        else {
            return Outcome::GoOn;
        };
        decision.verdict = Verdict::refuse(Reason::Rate, None, Some(over.wait));
        decision.ground = Some(Ground::Unchecked);
        Outcome::Refuse
    }

    fn has_used_half_its_allowance(&self) -> bool {
        let (limit, now) = (self.settings.unchecked_rate, self.visit.request.time.monotonic);
        self.allowance().is_some_and(|charge| {
            self.budgets.states(&charge)[0].used(&limit, &[limit], now) > limit.interval * limit.burst / 2
        })
    }

    fn allowance(&self) -> Option<Charge<'_>> {
        Some(Charge::single(self.visit.site, BudgetKey::Unchecked(self.network()?), self.settings.unchecked_rate))
    }
}

/// What tells whether the answer was a page. The paths that a site lists say nothing of what has passed as a feed.
pub fn uncharged_for<'a>(deferred: &Charge, of_the_site: &'a Uncharged) -> &'a Uncharged {
    let is_disguised = deferred.claims.iter().any(|claim| matches!(claim.key, BudgetKey::Disguised(_)));
    if is_disguised { &Uncharged::Assets } else { of_the_site }
}
