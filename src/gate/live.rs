//! The last steps for a request that is under way: the fleet's budgets, the hold and the queue.

use std::sync::Arc;

use http::StatusCode;

use super::action::{Action, SiteDecision};
use super::charging::{PendingCharge, as_an_asset};
use super::routing::{Via, await_rules};
use super::sequence::{Gate, Progress};
use super::waiting::ClientLeft;
use crate::client::Class;
use crate::message::{Headers, Request};
use crate::policy::{BudgetKey, Charge, Decision, Reason, Uncharged, Verdict};
use crate::site::Snapshot;
use crate::store::RedisStore;
use crate::time::{Micros, Time};

impl Gate {
    /// The snapshot to decide by. It is a later one if the robots.txt of the request's host had to be fetched first.
    pub async fn snapshot_for(&self, snapshot: Arc<Snapshot>, via: Via, request: &Request<'_>) -> Arc<Snapshot> {
        if !snapshot.ask_for_rules(request.host) {
            return snapshot;
        }
        Box::pin(await_rules(&self.current, &self.waiting_room, via, request)).await
    }

    /// As [`Self::decide`], for a request that is under way. It uses the fleet's budgets, and does the waiting.
    pub async fn decide_live<'a>(
        &self,
        snapshot: &'a Snapshot,
        via: Via,
        request: &Request<'a>,
        mut client_left: ClientLeft<'_>,
    ) -> Action<'a> {
        let (mut decided, mut pending) = match self.decide_before_budget(snapshot, via, request) {
            Progress::Done(action) => return action,
            Progress::Passing(decided, pending) => (decided, pending),
        };
        if let Some(pending) = &mut pending {
            self.charge_and_hold(&mut decided, pending, request.time, client_left.as_mut()).await;
        }
        if let (Some(client), Some(share)) = (decided.queue_client, &decided.site.policy.robot_share) {
            // Boxed, as the other rare waits are, to keep the future of every request small.
            decided.place =
                Box::pin(self.waiting_room.take_place(&mut decided, client, share.max_wait, client_left)).await;
            if decided.place.is_none() {
                decided.decision.verdict = Verdict::refuse(Reason::Busy, None, Some(share.max_wait.into()));
                self.refund(pending.as_ref(), &decided.decision, request.time).await;
            }
        }
        decided.into_action()
    }

    async fn charge_and_hold(
        &self,
        decided: &mut SiteDecision<'_>,
        pending: &mut PendingCharge<'_>,
        now: Time,
        client_left: ClientLeft<'_>,
    ) {
        let permit = (pending.charge.max_hold > Micros::ZERO).then(|| self.waiting_room.permit_to_hold()).flatten();
        if permit.is_none() {
            pending.charge.max_hold = Micros::ZERO;
        }
        let paid = match self.store_for(decided.decision.identity.class) {
            Some(redis) => Box::pin(redis.charge(&self.budgets, &pending.charge, now.monotonic)).await,
            None => self.budgets.charge(&pending.charge, now),
        };
        self.note_payment(decided, pending, paid, now);
        let hold = decided.decision.hold;
        if hold > Micros::ZERO && decided.decision.applied && !Box::pin(self.waiting_room.hold(hold, client_left)).await
        {
            // The client may still be listening, so it gets the answer that it would without `rate_wait`.
            decided.decision.verdict = Verdict::refuse(Reason::Rate, None, Some(hold));
            decided.queue_client = None;
            self.refund(Some(pending), &decided.decision, now).await;
        }
    }

    /// A refusal spends no budget, whichever step refuses.
    async fn refund(&self, pending: Option<&PendingCharge<'_>>, decision: &Decision<'_>, now: Time) {
        let Some(PendingCharge { charge, .. }) = pending else { return };
        match self.store_for(decision.identity.class) {
            Some(redis) => Box::pin(redis.refund(&self.budgets, charge, now.monotonic)).await,
            None => self.budgets.refund(charge, now.monotonic),
        }
    }

    /// Makes a deferred charge if the answer is a page, or one more miss than the allowance of assets covers.
    pub async fn charge_for_answer(
        &self,
        charge: &Charge<'_>,
        uncharged: &Uncharged,
        class: Class,
        status: StatusCode,
        headers: Headers<'_>,
        now: Time,
    ) {
        // The paths that a site lists say nothing of what has passed the browser check as a feed.
        let is_disguised = charge.claims.iter().any(|claim| matches!(claim.key, BudgetKey::Disguised(_)));
        let uncharged = if is_disguised { &Uncharged::Assets } else { uncharged };
        if uncharged.is_charged_for(status, headers)
            || uncharged.is_a_miss(status) && !self.allows_a_miss(charge, class, now).await
        {
            self.charge_afterwards(charge, class, now).await;
        }
    }

    async fn allows_a_miss(&self, of_a_page: &Charge<'_>, class: Class, now: Time) -> bool {
        let charge = as_an_asset(of_a_page);
        match self.store_for(class) {
            Some(redis) => redis.charge(&self.budgets, &charge, now.monotonic).await.is_ok(),
            None => self.budgets.charge(&charge, now).is_ok(),
        }
    }

    /// For an `uncharged` request whose answer has turned out to be a page.
    pub async fn charge_afterwards(&self, charge: &Charge<'_>, class: Class, now: Time) {
        match self.store_for(class) {
            Some(redis) => redis.charge_afterwards(&self.budgets, charge, now.monotonic).await,
            None => self.budgets.charge_afterwards(charge, now.monotonic),
        }
    }

    /// Even where a site holds browsers to a rate, no person waits for the store.
    fn store_for(&self, class: Class) -> Option<&RedisStore> {
        self.redis.as_ref().filter(|_| class != Class::Browser)
    }
}
