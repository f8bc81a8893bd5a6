//! Joins the browser check to the sequence: it gives the check its values, and applies what that says.

use smallvec::smallvec;

use super::action::SiteDecision;
use super::arrival::{Via, has_guard};
use super::banning::may_be_an_unlisted_proxy;
use super::charging::{Costs, Payer};
use crate::browser_check::{Checkpoint, DeferredCharge, Outcome};
use crate::client::Class;
use crate::crowd::RobotKind;
use crate::message::Request;
use crate::policy::{Assessment, BudgetKey};
use crate::robots::{Line, Target};
use crate::site::{Site, Snapshot};
use crate::store::Budgets;
use crate::time::Micros;

/// Whether the site has passes, and the paths under `/.robotgate/`. A line of a log has no cookies.
pub fn has_checkpoint(site: &Site, via: Via) -> bool {
    matches!(via, Via::Proxy | Via::FrontEnd) && site.browser_check.is_on() || has_guard(site, via)
}

pub(super) fn may_be_a_proxy(snapshot: &Snapshot, request: &Request) -> bool {
    let is_suspect =
        |address| snapshot.trusted.contains(address) || may_be_an_unlisted_proxy(snapshot, request, address);
    request.address.is_some_and(is_suspect)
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
    let SiteDecision { site, decision, claim, deferred_charge, .. } = decided;
    let needs_place = via == Via::Proxy && site.crowd.needs_robot_slot(RobotKind::DoubtedBrowser, decision);
    let pay_as_a_robot = |assessment: &Assessment| -> Result<DeferredCharge, Option<Line>> {
        let costs =
            Costs::for_payer(site, &doubted_payer(via), request, target, assessment.verdict, assessment.schedule);
        if let Some(charge) = &costs.if_a_page
            && let Some(over) = charge.overdraft(&budgets.states(charge), request.time.monotonic)
        {
            return Err(over.source.line());
        }
        let slot = if needs_place { Some(site.crowd.free_robot_slot().ok_or(None)?) } else { None };
        if let Some(pending) = &costs.now {
            budgets.charge(&pending.charge, request.time).map_err(|over| over.source.line())?;
        }
        claim.slot = slot;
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
