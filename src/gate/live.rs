//! The steps at which a live request waits: its host's robots.txt, the fleet's budgets, the hold and the queue.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;

use super::action::{Action, SiteDecision};
use super::arrival::Via;
use super::charging::{PendingCharge, as_an_asset};
use super::sequence::{Gate, Progress};
use crate::browser_check::{CheckLinks, Checkpoint, split_ticket, uncharged_for};
use crate::client::Class;
use crate::crowd::ClientLeft;
use crate::message::{Headers, Request};
use crate::policy::{Charge, Decision, Reason, Uncharged, Verdict};
use crate::site::{Site, Snapshot};
use crate::store::RedisStore;
use crate::time::{Micros, Time};

/// How long a request waits for its host's robots.txt. A front end takes robotgate for dead after a second.
const PROXY_WAIT: Duration = Duration::from_secs(2);
const FRONT_END_WAIT: Duration = Duration::from_millis(400);

impl Gate {
    /// For a host whose robots.txt is being fetched: a snapshot that has it, or else the latest one.
    pub async fn await_rules(&self, via: Via, request: &Request<'_>) -> Arc<Snapshot> {
        let mut snapshots = self.current.load().host_requests.snapshots();
        if depends_on_rules(&self.current.load(), request)
            && let Some(_permit) = self.waiting_room.permit_to_hold()
        {
            let fetched = snapshots.wait_for(|()| !self.current.load().lacks_rules(request.host));
            let limit = if via == Via::Proxy { PROXY_WAIT } else { FRONT_END_WAIT };
            _ = tokio::time::timeout(limit, fetched).await;
        }
        self.current.load_full()
    }

    /// As [`Self::decide`], for a request that is under way. It uses the fleet's budgets, and does the waiting.
    ///
    /// `site` is where the snapshot routes the request's host.
    pub async fn decide_live<'a>(
        &self,
        snapshot: &'a Snapshot,
        site: Option<&'a Arc<Site>>,
        via: Via,
        request: &Request<'a>,
        mut client_left: ClientLeft<'_>,
    ) -> Action<'a> {
        let (mut decided, mut pending) = match self.decide_before_budget(snapshot, site, via, request) {
            Progress::Done(action) => return action,
            Progress::Passing(decided, pending) => (decided, pending),
        };
        if let Some(pending) = &mut pending {
            self.charge_and_hold(&mut decided, pending, request.time, client_left.as_mut()).await;
        }
        if decided.decision.enforced().is_some() {
            return decided.into_action();
        }
        if via == Via::Proxy
            && let Some(place) = decided.site.crowd.admit_at_once(&decided.claim)
        {
            decided.place = place;
            return decided.into_action();
        }
        let is_navigation = decided.claim.applicant.is_some_and(|applicant| applicant.is_navigation);
        let is_paid = decided.decision.verdict.refusal().is_none();
        // Boxed, as the other rare waits are, to keep the future of every request small.
        if decided.claim.is_empty()
            || Box::pin(self.take_place(&mut decided, via, request.time.monotonic, client_left)).await
        {
            return decided.into_action();
        }
        self.refund(pending.as_deref().filter(|_| is_paid), &decided.decision, request.time).await;
        let is_turned_away = decided.decision.enforced().is_some_and(|refusal| refusal.reason == Reason::Crowd);
        match (is_turned_away && is_navigation).then(|| self.crowd_page(&decided, via, request)).flatten() {
            Some(page) => Action::CheckBrowser(decided, page),
            None => decided.into_action(),
        }
    }

    fn crowd_page(&self, decided: &SiteDecision, via: Via, request: &Request) -> Option<Box<CheckLinks>> {
        let target = split_ticket(request.target).map_or(request.target, |(clean, _)| clean);
        let request = &Request { target, ..*request };
        let site = decided.site;
        let visit = self.visit(site, via, request, &decided.decision.identity);
        Checkpoint::new(&site.browser_check, &self.budgets, &self.keys, visit).crowd_page().map(Box::new)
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
            decided.claim.robot = None;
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
        let uncharged = uncharged_for(charge, uncharged);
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

/// No person waits for rules that cannot refuse them.
fn depends_on_rules(snapshot: &Snapshot, request: &Request) -> bool {
    let binds_browsers =
        || snapshot.route(request.host).is_some_and(|site| site.policy.wildcard.contains(&Class::Browser));
    snapshot.registry.identify(request.user_agent).class != Class::Browser
        || binds_browsers()
        || request.target.starts_with(b"/robots.txt")
}
