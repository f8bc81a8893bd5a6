//! Joins the browser check and the crowd to the sequence: it gives them their values, and applies what they say.

use std::hash::BuildHasher;

use smallvec::smallvec;

use super::action::SiteDecision;
use super::arrival::Via;
use super::banning::may_be_an_unlisted_proxy;
use super::charging::{Costs, Payer, budget_keys};
use crate::browser_check::{Checkpoint, DeferredCharge, Outcome, Visit};
use crate::client::{Class, network_of};
use crate::crowd::{Admission, ClientLeft, QueueClient, Standing, WaitingRoom};
use crate::message::Request;
use crate::policy::{Assessment, BudgetKey, Reason, Verdict};
use crate::robots::{Line, Target};
use crate::site::{Site, Snapshot};
use crate::store::Budgets;
use crate::time::Micros;

/// `None` where the site has no check, and for a line of a log, which has no cookies.
pub(super) fn visit<'a>(
    snapshot: &Snapshot,
    site: &'a Site,
    via: Via,
    request: &'a Request,
    ticket: Option<&'a [u8]>,
    class: Class,
) -> Option<Visit<'a>> {
    if !site.browser_check.is_on() || via == Via::RulesOnly {
        return None;
    }
    let may_be_a_proxy =
        |address| snapshot.trusted.contains(address) || may_be_an_unlisted_proxy(snapshot, request, address);
    let network = request.address.filter(|address| !may_be_a_proxy(*address)).map(network_of);
    Some(Visit { site: &site.name, request, ticket, class, network, is_via_front_end: via == Via::FrontEnd })
}

/// Has the check judge a request. A doubted browser goes on if it can have a robot's place and pay a robot's rates.
pub(super) fn check_browser(
    checkpoint: &Checkpoint,
    budgets: &Budgets,
    via: Via,
    request: &Request,
    target: &Target,
    decided: &mut SiteDecision,
) -> Outcome {
    let SiteDecision { site, decision, place, deferred_charge, .. } = decided;
    let needs_place = via == Via::Proxy && site.crowd.needs_place(Standing::DoubtedBrowser, decision);
    let pay_as_a_robot = |assessment: &Assessment| -> Result<DeferredCharge, Option<Line>> {
        let costs =
            Costs::for_payer(site, &doubted_payer(via), request, target, assessment.verdict, assessment.schedule);
        if let Some(charge) = &costs.if_a_page
            && let Some(over) = charge.overdraft(&budgets.states(charge), request.time.monotonic)
        {
            return Err(over.source.line());
        }
        let client = QueueClient { budgets: [0; 2], standing: Standing::DoubtedBrowser };
        let free_place = match needs_place.then(|| site.crowd.admit(client, None)) {
            Some(Admission::Now(place)) => Some(place),
            Some(Admission::Queued(_) | Admission::Shed) => return Err(None),
            None => None,
        };
        if let Some(pending) = &costs.now {
            budgets.charge(&pending.charge, request.time).map_err(|over| over.source.line())?;
        }
        *place = free_place;
        Ok(costs.if_a_page.map(|charge| Box::new(charge.into_owned())))
    };
    let (outcome, if_a_page) = checkpoint.judge(&site.policy, target, decision, pay_as_a_robot);
    *deferred_charge = if_a_page;
    outcome
}

fn doubted_payer<'a>(via: Via) -> Payer<'a> {
    Payer {
        class: Class::Crawler,
        keys: smallvec![BudgetKey::Doubted],
        max_hold: Micros::ZERO,
        is_answer_unseen: via == Via::FrontEnd,
        is_proxied: via == Via::Proxy,
    }
}

/// `None` for a request that needs no place. A front end never says when a request has ended, so it has no queue.
pub(super) fn queue_client(
    decided: &SiteDecision,
    via: Via,
    request: &Request,
    hasher: &impl BuildHasher,
) -> Option<QueueClient> {
    let SiteDecision { site, decision, .. } = decided;
    let is_spared = site.policy.favours(&decision.identity, decision.verification);
    let standing = if is_spared { Standing::Spared } else { Standing::Robot };
    if via != Via::Proxy || !decision.verdict.is_subject_to_site_limits() || !site.crowd.needs_place(standing, decision)
    {
        return None;
    }
    let keys = budget_keys(request, decision);
    Some(QueueClient { budgets: [keys.first()?, keys.last()?].map(|key| hasher.hash_one(key)), standing })
}

/// Gives the request its place, after any wait, or else refuses it.
pub(super) async fn take_place(
    room: &WaitingRoom,
    client: QueueClient,
    decided: &mut SiteDecision<'_>,
    client_left: ClientLeft<'_>,
) {
    let crowd = &decided.site.crowd;
    decided.place = match crowd.admit(client, decided.decision.applied.then_some(room)) {
        Admission::Now(place) => Some(place),
        Admission::Shed => None,
        Admission::Queued(ticket) => {
            // Boxed, as the other rare waits are, to keep the future of every request small.
            let (place, waited) = Box::pin(room.queue(ticket, crowd.max_wait(), client_left)).await;
            decided.decision.queued = Some(waited);
            place
        }
    };
    if decided.place.is_none() {
        decided.decision.verdict = Verdict::refuse(Reason::Busy, None, Some(crowd.max_wait().into()));
    }
}
