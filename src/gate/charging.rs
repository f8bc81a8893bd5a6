//! Which budgets a request is charged to, and what it is told when they cannot pay.

use std::hash::BuildHasher;
use std::net::{IpAddr, Ipv4Addr};

use smallvec::{SmallVec, smallvec};

use super::action::SiteDecision;
use super::arrival::Via;
use crate::client::{Class, Verification, network_of};
use crate::crowd::{QueueClient, RobotKind};
use crate::message::Request;
use crate::policy::{
    BudgetKey, Charge, Crawler, Decision, OverLimit, PassReason, RateScope, RateState, Schedule, SiteRateId, Uncharged,
    Verdict, asset_allowance,
};
use crate::robots::{Limits, Target};
use crate::site::{Site, Snapshot};
use crate::store::Budgets;
use crate::time::{Micros, Monotonic, Time};

/// The snippets take robotgate for dead after one second, and let every request pass.
pub const MAX_FORWARD_AUTH_HOLD: Micros = Micros(500_000);

/// A request that passes if its budgets can pay.
pub(super) struct PendingCharge<'a> {
    pub charge: Charge<'a>,
    /// Of the group in robots.txt, if its rates apply.
    schedule: Option<Schedule<'a>>,
}

/// What a request costs. An uncharged path pays now only for the rates that name it, and for any allowance of assets.
pub(super) struct Costs<'a> {
    pub now: Option<Box<PendingCharge<'a>>>,
    pub if_a_page: Option<Charge<'a>>,
}

/// Whose budgets pay, and as what class.
pub(super) struct Payer<'a> {
    pub class: Class,
    pub keys: SmallVec<[BudgetKey<'a>; 2]>,
    pub max_hold: Micros,
    /// The origin's answer goes to a front end, so a page cannot be charged afterwards.
    pub is_answer_unseen: bool,
    /// The origin's answer will pass through here, as it does not for a line of a log.
    pub is_proxied: bool,
}

impl<'a> Costs<'a> {
    pub fn of(
        decided: &SiteDecision<'a>,
        snapshot: &Snapshot,
        via: Via,
        request: &Request,
        target: &Target,
        schedule: Option<Schedule<'a>>,
    ) -> Self {
        let (site, decision) = (decided.site, &decided.decision);
        let policy = &site.policy;
        let is_free = schedule.is_none() && policy.rates.is_empty();
        if is_free
            || !decision.verdict.is_subject_to_site_limits()
            || policy.spares(&decision.identity, decision.verification)
        {
            return Self { now: None, if_a_page: None };
        }
        let max_hold =
            if via.is_a_front_end() { policy.rate_wait.min(MAX_FORWARD_AUTH_HOLD) } else { policy.rate_wait };
        // A log is judged as the service would judge its requests.
        let served_via = if via == Via::RulesOnly { Via::of(snapshot, Some(site)) } else { via };
        let (class, keys) = (decision.identity.class, budget_keys(request, decision));
        let payer = Payer {
            class,
            keys,
            max_hold,
            is_answer_unseen: served_via.is_a_front_end(),
            is_proxied: via == Via::Proxy,
        };
        Self::for_payer(site, &payer, request, target, decision.verdict, schedule)
    }

    pub fn for_payer(
        site: &'a Site,
        payer: &Payer<'a>,
        request: &Request,
        target: &Target,
        verdict: Verdict,
        schedule: Option<Schedule<'a>>,
    ) -> Self {
        let (policy, own_keys) = (&site.policy, &payer.keys);
        let mut now = Charge { site: (*site.name).into(), claims: SmallVec::new(), max_hold: payer.max_hold };
        let mut if_a_page = Charge { site: (*site.name).into(), claims: SmallVec::new(), max_hold: policy.rate_wait };
        let is_uncharged = verdict == Verdict::Pass(PassReason::Uncharged)
            || schedule.is_none() && policy.uncharged.contains(request.method, target)
            || payer.is_proxied && policy.uncharged.may_contain(request.method, target);
        // Only the site knows that the paths which it lists are no pages.
        let has_allowance = payer.is_answer_unseen && matches!(policy.uncharged, Uncharged::Assets);

        let mut claim = |is_free: bool, site_rate, keys: &[BudgetKey<'a>], limits: Limits, retention| {
            if is_free && has_allowance {
                claim_assets(&mut now, site_rate, keys, &limits);
            }
            let charge = if is_free { &mut if_a_page } else { &mut now };
            charge.claim(site_rate, keys, limits, retention);
        };
        if let Some(schedule) = schedule {
            let on_this_host = |key: &BudgetKey<'a>| {
                let is_verified = matches!(key, BudgetKey::Listed(_, Verification::Verified));
                let host = if is_verified { site.robots_budgets.for_verified } else { site.robots_budgets.for_others };
                host.map_or_else(|| key.clone(), |host| BudgetKey::OnHost(host, Box::new(key.clone())))
            };
            let keys: SmallVec<[_; 2]> = own_keys.iter().map(on_this_host).collect();
            claim(is_uncharged, None, &keys, schedule.limits(request.time.wall), schedule.timing.retention());
        }
        for rate in policy.rates.iter().filter(|rate| rate.applies_to(payer.class, target)) {
            let keys = if rate.per == RateScope::Site { &[BudgetKey::Site] } else { &own_keys[..] };
            let retention = rate.limit.interval * rate.limit.burst;
            claim(is_uncharged && rate.paths.is_none(), Some(rate.id), keys, smallvec![rate.limit], retention);
        }
        let schedule = schedule.filter(|_| !is_uncharged);
        Self {
            now: (!now.claims.is_empty()).then(|| Box::new(PendingCharge { charge: now, schedule })),
            if_a_page: (!if_a_page.claims.is_empty()).then_some(if_a_page),
        }
    }
}

/// The allowance of assets that goes with a charge for a page.
pub(super) fn as_an_asset<'a>(of_a_page: &Charge<'a>) -> Charge<'a> {
    let mut charge = Charge { site: of_a_page.site.clone(), claims: SmallVec::new(), max_hold: Micros::ZERO };
    for claim in &of_a_page.claims {
        claim_assets(&mut charge, claim.site_rate, std::slice::from_ref(&claim.key), &claim.limits);
    }
    charge
}

fn claim_assets<'a>(charge: &mut Charge<'a>, site_rate: Option<SiteRateId>, keys: &[BudgetKey<'a>], of_pages: &Limits) {
    let keys: SmallVec<[_; 2]> = keys.iter().map(|key| BudgetKey::Assets(Box::new(key.clone()))).collect();
    let limits: Limits = of_pages.iter().copied().map(asset_allowance).collect();
    let retention = limits.iter().map(|limit| limit.interval * limit.burst).max().unwrap_or_default();
    charge.claim(site_rate, &keys, limits, retention);
}

impl PendingCharge<'_> {
    /// The true wait, where the limits of robots.txt change with the time of day.
    pub fn across_changes(&self, over: OverLimit, budgets: &Budgets, now: Time) -> OverLimit {
        let Some(schedule) = self.schedule.filter(|schedule| schedule.timing.rate_changes().next().is_some()) else {
            return over;
        };
        let states = budgets.states(&self.charge);
        let wait =
            schedule.until_due(now.wall, |limits, ahead| self.wait_under(limits, &states, now.monotonic + ahead));
        OverLimit { wait, ..over }
    }

    /// The wait at a later time, when robots.txt has other limits.
    fn wait_under(&self, limits: &Limits, states: &[RateState], then: Monotonic) -> Micros {
        let mut charge = Charge { max_hold: Micros::ZERO, ..self.charge.clone() };
        for claim in charge.claims.iter_mut().filter(|claim| claim.site_rate.is_none()) {
            claim.limits.clone_from(limits);
        }
        charge.assess(states, then, Micros::ZERO).unwrap_or_else(|over| over.wait)
    }
}

pub(super) fn budget_keys<'a>(request: &Request, decision: &Decision<'a>) -> SmallVec<[BudgetKey<'a>; 2]> {
    let address = request.address.map(|address| BudgetKey::Address(network_of(address)));
    // Everyone's curl is not one crawler, and nor is everyone's podcast app, unless robots.txt speaks to it.
    let is_tool = match decision.identity.class {
        Class::Script => !decision.is_named_by_a_group(),
        Class::Fetcher | Class::Browser => decision.binding.is_none(),
        Class::Search | Class::Ai | Class::Crawler => false,
    };
    match decision.crawler().filter(|_| !is_tool) {
        Some(Crawler { name, listed: true }) => smallvec![BudgetKey::Listed(name.into(), decision.verification)],
        Some(Crawler { name, listed: false }) => {
            std::iter::once(BudgetKey::Unlisted(name.into())).chain(address).collect()
        }
        None => smallvec![address.unwrap_or(BudgetKey::Address(IpAddr::from(Ipv4Addr::UNSPECIFIED).into()))],
    }
}

/// `None` for a request that needs none of the robots' places. A front end has no queue for them.
pub(super) fn queue_client(
    decided: &SiteDecision,
    via: Via,
    request: &Request,
    hasher: &impl BuildHasher,
) -> Option<QueueClient> {
    let SiteDecision { site, decision, .. } = decided;
    let is_spared = site.policy.favours(&decision.identity, decision.verification);
    let kind = if is_spared { RobotKind::Spared } else { RobotKind::Robot };
    if via != Via::Proxy
        || !decision.verdict.is_subject_to_site_limits()
        || !site.crowd.needs_robot_slot(kind, decision)
    {
        return None;
    }
    let keys = budget_keys(request, decision);
    Some(QueueClient { budgets: [keys.first()?, keys.last()?].map(|key| hasher.hash_one(key)), kind })
}
