//! Joins the places at the origin to the sequence: it gives the crowd its values, and applies what that says.

use cookie::Cookie;
use smallvec::SmallVec;

use super::action::SiteDecision;
use super::arrival::{Via, has_guard};
use super::sequence::Gate;
use crate::browser_check::{Checkpoint, PassKind, Signer, pass_cookie};
use crate::client::{Class, Verification};
use crate::crowd::{Account, Applicant, ClientKind, ClientLeft, Credentials, NoPlace, Rank};
use crate::message::{Headers, Request, Scheme, cookies, is_tracking_key};
use crate::policy::{BoundAs, Mode, PassReason, Reason, Verdict};
use crate::robots::{Target, split_query};
use crate::site::Site;
use crate::stats::Person;
use crate::time::{Micros, Monotonic, Time};

/// Long enough for the queue to have changed, and short enough for a person.
const RETRY_AFTER: Micros = Micros::from_seconds(10);

/// A shorter value, such as the number of a user, can be guessed.
const LEAST_SECRET_BYTES: usize = 16;

const MAX_ACCOUNTS_TRIED: usize = 4;

impl Gate {
    /// Notes the visit, and makes the request ask the guard for a place. Only an exempt address escapes that.
    pub(super) fn apply_to_guard(
        &self,
        checkpoint: &Checkpoint,
        via: Via,
        request: &Request,
        target: &Target,
        decided: &mut SiteDecision,
    ) {
        let (site, decision) = (decided.site, &decided.decision);
        let is_exempt = request.address.is_some_and(|address| site.policy.exempt_addresses.contains(address));
        if !has_guard(site, via) || is_exempt || decision.enforced().is_some() {
            return;
        }
        let (visitor, is_guarding) = (checkpoint.visitor(), site.crowd.is_guarding());
        // On a calm site the rank changes nothing, so no signature is verified.
        let pass = is_guarding.then(|| checkpoint.signer.passes(request).max_by_key(|pass| pass.kind)).flatten();
        let mut accounts = if is_guarding { self.cookie_accounts(site, request) } else { SmallVec::new() };
        accounts.extend(pass.filter(|pass| pass.kind == PassKind::SignedIn).map(|pass| Account::Pass(pass.id)));
        let credentials = Credentials {
            visitor,
            accounts: &accounts,
            client: client_kind(decided, request, is_guarding),
            is_navigation: checkpoint.is_navigation(target),
            has_pressed: is_guarding
                && (pass.is_some_and(|pass| pass.kind >= PassKind::Pressed)
                    || cannot_press(request, decision.verdict)
                    || !checkpoint.fits_the_page()
                    || checkpoint.is_in_without_cookies()),
        };
        let ranking = self.visitors.rank(&credentials, site.crowd.is_calm(), request.time.monotonic);
        let may_retry =
            is_guarding && matches!(ranking.rank, Rank::Pressed | Rank::Stranger) && !credentials.is_navigation;
        let hash_of_path = || self.budgets.keyed_hash(&[&visitor.to_be_bytes(), split_query(request.target).0]);
        let mut applicant = Applicant {
            ranking,
            visitor,
            is_navigation: credentials.is_navigation,
            is_retry: may_retry && self.visitors.is_retry(hash_of_path(), request.time.monotonic),
            is_disallowed: false,
            has_body: !matches!(request.method, "GET" | "HEAD"),
            may_be_cut_off: false,
        };
        applicant.is_disallowed = (is_guarding || applicant.is_visit()) && is_disallowed(decided, request, target);
        applicant.may_be_cut_off = applicant.is_rationed() && !cannot_press(request, decided.decision.verdict);
        decided.guard_notes.is_a_part = is_guarding && !applicant.is_visit() && ranking.is_from_a_page;
        decided.guard_notes.page_of = match ranking.rank {
            // A front end does not say what came of a request.
            _ if !is_guarding || !applicant.is_navigation || via != Via::Proxy => None,
            Rank::Regular => Some(Person::Regular),
            _ => (!applicant.is_disallowed).then_some(Person::Newcomer),
        };
        decided.claim.applicant = Some(applicant);
    }

    fn cookie_accounts(&self, site: &Site, request: &Request) -> SmallVec<[Account; MAX_ACCOUNTS_TRIED]> {
        let all = request.headers.into_iter().flat_map(cookies);
        let named = all.filter(|(name, _)| site.policy.exempt_requests.names_cookie(name)).take(MAX_ACCOUNTS_TRIED);
        named.map(|(name, value)| Account::Cookie(self.hash_of_cookie(site, name, value))).collect()
    }

    fn hash_of_cookie(&self, site: &Site, name: &[u8], value: &[u8]) -> u64 {
        self.budgets.keyed_hash(&[b"cookie", site.name.as_bytes(), name, value])
    }

    /// Gives the request its place, after any wait, or else refuses it. Says whether it has one.
    pub(super) async fn take_place(
        &self,
        decided: &mut SiteDecision<'_>,
        via: Via,
        now: Monotonic,
        client_left: ClientLeft<'_>,
    ) -> bool {
        let (crowd, claim) = (&decided.site.crowd, std::mem::take(&mut decided.claim));
        let page_of = claim.applicant.filter(|applicant| applicant.is_navigation).map(|applicant| applicant.visitor);
        let refusal = if via == Via::Proxy {
            let admission = crowd.admit(claim, &self.waiting_room, &self.visitors, client_left).await;
            (decided.place, decided.decision.queued) = (admission.place, admission.queued);
            admission.refusal
        } else {
            claim.applicant.filter(|applicant| !crowd.allows(applicant, now)).map(|_| NoPlace::Crowd)
        };
        let (reason, wait) = match refusal {
            Some(NoPlace::Busy) => (Reason::Busy, crowd.robot_wait().into()),
            Some(NoPlace::Crowd) => (Reason::Crowd, RETRY_AFTER),
            None => {
                if let Some(visitor) = page_of.filter(|_| !crowd.is_calm()) {
                    self.visitors.note_page(visitor, now + decided.decision.queued.unwrap_or_default());
                }
                return true;
            }
        };
        decided.guard_notes.is_turned_away = reason == Reason::Crowd;
        // In observe mode, a request may have been refused already.
        if decided.decision.verdict.refusal().is_none() {
            decided.decision.verdict = Verdict::refuse(reason, None, Some(wait));
        }
        false
    }

    /// Notes any sign-in in the origin's answer. Under the guard that also earns a pass, whose `Set-Cookie` this gives.
    pub fn note_sign_in(&self, site: &Site, answer: Headers, scheme: Scheme, now: Time) -> Option<String> {
        let mut has_signed_in = false;
        for line in answer.get_all("set-cookie").filter(|_| has_guard(site, Via::Proxy)) {
            let Some(cookie) = str::from_utf8(line).ok().and_then(|line| Cookie::parse(line).ok()) else { continue };
            let (name, value) = (cookie.name().as_bytes(), cookie.value().as_bytes());
            if site.policy.exempt_requests.names_cookie(name) && !value.is_empty() && !is_removed(&cookie, now) {
                has_signed_in = true;
                if value.len() >= LEAST_SECRET_BYTES {
                    self.visitors.sign_in(self.hash_of_cookie(site, name, value), now.monotonic);
                }
            }
        }
        let signer = Signer { keys: &self.keys, site: &site.name, now: now.wall };
        let earns_a_pass = has_signed_in && site.crowd.is_guarding() && site.policy.mode == Mode::Enforce;
        earns_a_pass.then(|| pass_cookie(&signer.new_pass(PassKind::SignedIn), scheme))
    }
}

fn client_kind(decided: &SiteDecision, request: &Request, is_guarding: bool) -> ClientKind {
    match (decided.decision.identity.class, decided.decision.verification) {
        (Class::Ai | Class::Crawler, _) | (_, Verification::Impostor) => ClientKind::Robot,
        (Class::Search, Verification::Verified) => ClientKind::Welcome,
        (Class::Search, _) => ClientKind::Deferrable,
        _ if is_guarding && request.is_prefetch() => ClientKind::Deferrable,
        _ => ClientKind::Welcome,
    }
}

/// A form's post, a user's tool and git can be shown no button, and a refusal would lose somebody's work.
fn cannot_press(request: &Request, verdict: Verdict) -> bool {
    let is_git = [&b"/info/refs?service=git-upload-pack"[..], b"/info/refs?service=git-receive-pack"]
        .iter()
        .any(|end| request.target.ends_with(end));
    is_git || !matches!(request.method, "GET" | "HEAD") || verdict.is_exempt()
}

fn is_disallowed(decided: &SiteDecision, request: &Request, target: &Target) -> bool {
    let policy = &decided.site.policy;
    match (decided.decision.verdict, decided.decision.binding) {
        (Verdict::Pass(PassReason::RobotsTxt | PassReason::AcmeChallenge | PassReason::ExemptPath), _) => false,
        (Verdict::Pass(PassReason::Allowed(_)), Some(binding)) if binding.bound_as == BoundAs::Wildcard => false,
        _ if !policy.wildcard_disallows(target) => false,
        // Under `Disallow: /*?`, the readers of a newsletter would look like a crowd.
        _ => without_tracking(request.target)
            .is_none_or(|path| policy.wildcard_disallows(&Target::new(path, policy.case))),
    }
}

/// The path, if the query does nothing but track.
fn without_tracking(target: &[u8]) -> Option<&[u8]> {
    let (path, query) = split_query(target);
    let mut parameters = query.get(1..)?.split(|byte| b"&;".contains(byte));
    parameters.all(|pair| pair.split(|byte| *byte == b'=').next().is_some_and(is_tracking_key)).then_some(path)
}

/// As at a sign-out, which anyone can ask for.
fn is_removed(cookie: &Cookie, now: Time) -> bool {
    match (cookie.max_age(), cookie.expires_datetime()) {
        (Some(age), _) => !age.is_positive(),
        (None, end) => end.is_some_and(|end| end.unix_timestamp() <= now.wall.as_second()),
    }
}
