//! The steps of a decision, in their order.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use arc_swap::ArcSwap;

use super::action::{Action, SiteDecision};
use super::arrival::{Via, divert, identify};
use super::banning::{BanCheck, BanEffect};
use super::charging::{Costs, PendingCharge, queue_client};
use super::checking::{check_browser, has_checkpoint, may_be_a_proxy};
use crate::browser_check::{Checkpoint, Outcome, Visit, split_ticket};
use crate::client::{Class, Identity, Proof, Verification};
use crate::crowd::{Visitors, WaitingRoom};
use crate::message::{LoopMark, Request};
use crate::policy::{Assessment, Decision, Mode, OverLimit, PassReason, Verdict};
use crate::robots::Target;
use crate::site::{Site, Snapshot};
use crate::store::{AcmeState, Bans, Budgets, RedisStore, SigningKeys};
use crate::time::{Micros, Time};

pub struct Gate {
    pub current: Arc<ArcSwap<Snapshot>>,
    pub budgets: Budgets,
    pub bans: Bans,
    pub keys: SigningKeys,
    pub acme: Arc<AcmeState>,
    pub redis: Option<RedisStore>,
    pub loop_mark: LoopMark,
    pub waiting_room: WaitingRoom,
    pub visitors: Arc<Visitors>,
    /// Randomly seeded, so that a client cannot choose a name that shares another's turn.
    hasher: foldhash::quality::RandomState,
}

/// Where a request stands before the steps that need a budget, or take time.
pub(super) enum Progress<'a> {
    Done(Action<'a>),
    Passing(Box<SiteDecision<'a>>, Option<Box<PendingCharge<'a>>>),
}

impl Gate {
    pub fn new(snapshot: Snapshot, redis: Option<RedisStore>) -> Self {
        let budgets = Budgets::new(snapshot.config.limits.budgets.get());
        Self {
            waiting_room: WaitingRoom::new(snapshot.config.limits.connections.get()),
            visitors: Arc::default(),
            hasher: Default::default(),
            current: Arc::new(ArcSwap::from_pointee(snapshot)),
            budgets,
            bans: Bans::default(),
            keys: SigningKeys::default(),
            acme: Arc::default(),
            redis,
            loop_mark: LoopMark::new(RandomState::new().hash_one(std::process::id())),
        }
    }

    /// Decides on this process's own budgets, and does not wait. The decision says what the request would wait for.
    pub fn decide<'a>(&self, snapshot: &'a Snapshot, via: Via, request: &Request<'a>) -> Action<'a> {
        let (mut decided, pending) =
            match self.decide_before_budget(snapshot, snapshot.route(request.host), via, request) {
                Progress::Done(action) => return action,
                Progress::Passing(decided, pending) => (decided, pending),
            };
        if let Some(pending) = pending {
            let paid = self.budgets.charge(&pending.charge, request.time);
            self.note_payment(&mut decided, &pending, paid, request.time);
        }
        decided.into_action()
    }

    pub(super) fn note_payment(
        &self,
        decided: &mut SiteDecision,
        pending: &PendingCharge,
        paid: Result<Micros, OverLimit>,
        now: Time,
    ) {
        match paid {
            Ok(hold) => decided.decision.hold = hold,
            Err(over) => decided.refuse_for_rate(pending.across_changes(over, &self.budgets, now)),
        }
    }

    pub(super) fn decide_before_budget<'a>(
        &self,
        snapshot: &'a Snapshot,
        site: Option<&'a Arc<Site>>,
        via: Via,
        request: &Request<'a>,
    ) -> Progress<'a> {
        if via == Via::Proxy
            && let Some(answer) = self.acme.answer(request.target)
        {
            return Progress::Done(Action::AnswerAcmeChallenge(answer));
        }
        let Some(site) = site.filter(|site| via != Via::Proxy || site.origin.is_some()) else {
            return Progress::Done(Action::UnknownHost);
        };
        if via == Via::Proxy
            && let Some(action) = divert(site, request, &self.loop_mark)
        {
            return Progress::Done(action);
        }

        let policy = &site.policy;
        let (identity, Proof { verification, is_by_known_networks }, signature) = identify(snapshot, site, request);
        let has_checkpoint = has_checkpoint(site, via);
        let (judged_url, ticket) = split_ticket(request.target).filter(|_| has_checkpoint).unzip();
        let request = &Request { target: judged_url.unwrap_or(request.target), ..*request };
        let may_be_a_proxy = &|| may_be_a_proxy(snapshot, request);
        let visit = Visit { ticket, may_be_a_proxy, ..self.visit(site, via, request, &identity) };
        let checkpoint = has_checkpoint.then(|| Checkpoint::new(&site.browser_check, &self.budgets, &self.keys, visit));
        if let Some(answer) = checkpoint.as_ref().and_then(Checkpoint::answer_step) {
            return Progress::Done(Action::AnswerCheck(site, answer));
        }

        let target = Target::new(request.target, policy.case);
        let decided_as = |verdict, binding| {
            let (rules, applied) = (policy.rules.as_deref(), policy.mode == Mode::Enforce);
            let (ground, hold, queued) = (None, Micros::ZERO, None);
            SiteDecision::new(
                site,
                Decision {
                    identity,
                    verification,
                    signature,
                    rules,
                    binding,
                    verdict,
                    applied,
                    ground,
                    hold,
                    queued,
                    standing: None,
                },
                is_by_known_networks,
            )
        };

        let passing = |mut decided: Box<SiteDecision<'a>>, pending| {
            if let Some(checkpoint) = &checkpoint {
                self.apply_to_guard(checkpoint, via, request, &target, &mut decided);
                decided.arrival = checkpoint.signer.arrival_of(request).map(Box::new);
                decided.pass_to_give = checkpoint.pass_for_a_service_worker(&decided.decision);
            }
            Progress::Passing(decided, pending)
        };

        if let Some(reason) = policy.exemption(&target, request.address) {
            let binding = policy.rules.as_ref().and_then(|rules| rules.bind(&identity, &policy.wildcard));
            let decided = decided_as(Verdict::Pass(reason), binding);
            let serves_it = reason == PassReason::RobotsTxt && via == Via::Proxy && site.serves_robots_now();
            return match &policy.rules {
                Some(rules) if serves_it => Progress::Done(Action::ServeRobotsTxt(decided, &rules.bytes)),
                _ => passing(decided, None),
            };
        }

        let mut assessment = policy.assess(&identity, verification, &target, request);
        let is_search_engine = identity.class == Class::Search && verification == Verification::Verified;
        // Another host's rules may be wrong for this one, and a wrong 403 drops the page from the index.
        if site.is_stand_in && is_search_engine && assessment.binding.is_some() {
            assessment = Assessment::WITHOUT_RULES;
        }
        let mut decided = decided_as(assessment.verdict, assessment.binding);
        let ban_check = BanCheck { bans: &self.bans, keys: &self.keys, snapshot, site, via, request };
        match ban_check.apply(&target, &mut decided) {
            BanEffect::Unchanged => {}
            BanEffect::Banned => return Progress::Done(decided.into_action()),
            BanEffect::Trapped(link) => return Progress::Done(Action::ServeTrap(decided, link)),
        }

        if let Some(checkpoint) = &checkpoint {
            match check_browser(checkpoint, &self.budgets, via, request, &target, &mut decided) {
                Outcome::GoOn => {}
                Outcome::Check(links) => return Progress::Done(Action::CheckBrowser(decided, links)),
                Outcome::Refuse if decided.decision.applied => return Progress::Done(decided.into_action()),
                Outcome::Refuse => return passing(decided, None),
            }
        }

        let costs = Costs::of(&decided, snapshot, via, request, &target, assessment.schedule);
        if let Some(charge) = costs.if_a_page {
            // Earlier `uncharged` requests may have been pages, and have overdrawn the budget.
            if let Some(over) = charge.overdraft(&self.budgets.states(&charge), request.time.monotonic) {
                decided.refuse_for_rate(over);
                return Progress::Done(decided.into_action());
            }
            decided.deferred_charge = Some(Box::new(charge.into_owned()));
        }
        decided.claim.robot = queue_client(&decided, via, request, &self.hasher);
        passing(decided, costs.now)
    }

    /// For a request without a ticket, whose address is set no limit.
    pub(super) fn visit<'a>(&self, site: &'a Site, via: Via, request: &'a Request, identity: &Identity) -> Visit<'a> {
        let (is_via_front_end, is_in_a_fleet) = (via.is_a_front_end(), self.redis.is_some());
        Visit {
            site: &site.name,
            request,
            ticket: None,
            class: identity.class,
            user_agent_digest: identity.digest,
            may_be_a_proxy: &|| true,
            is_via_front_end,
            is_in_a_fleet,
        }
    }
}
