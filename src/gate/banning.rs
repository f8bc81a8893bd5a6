//! Who earns a ban, and who must never get one.

use std::net::IpAddr;

use ipnet::IpNet;

use super::action::SiteDecision;
use super::arrival::Via;
use crate::client::{Class, Verification, is_public, network_of};
use crate::config::BanConfig;
use crate::message::Request;
use crate::policy::{Ban, Blame, Cause, Decision, Ground, PassReason, Reason, Verdict};
use crate::robots::Target;
use crate::site::{Site, Snapshot};
use crate::store::{Bans, SigningKeys};
use crate::time::Micros;

const TOKEN_QUERY: &str = "?k=";
const TRAP_LINK_LIFE: Micros = Micros::from_seconds(300);

/// One request, and the site's bans.
pub(super) struct BanCheck<'a> {
    pub bans: &'a Bans,
    pub keys: &'a SigningKeys,
    pub snapshot: &'a Snapshot,
    pub site: &'a Site,
    pub via: Via,
    pub request: &'a Request<'a>,
}

/// What the bans have done to a request's verdict.
pub(super) enum BanEffect {
    Unchanged,
    Banned,
    /// With the signed link for the trap's page.
    Trapped(String),
}

impl BanCheck<'_> {
    /// Enforces the deny list and the bans, answers the trap and counts a strike.
    pub fn apply(&self, target: &Target, decided: &mut SiteDecision) -> BanEffect {
        let has_nothing_to_apply = self.site.config.bans.is_none() && self.site.config.deny.addresses.is_empty();
        if has_nothing_to_apply && self.bans.entries() == 0 {
            return BanEffect::Unchanged;
        }
        let Some(address) = self.request.address.filter(|address| !self.snapshot.trusted.contains(*address)) else {
            return BanEffect::Unchanged;
        };
        let is_search_engine = decided.decision.is_verified_search_engine();
        // The registry's networks may be out of date, so they do not outrank what the site's operator has ordered.
        let is_proven = is_search_engine && !decided.is_by_known_networks;
        if self.site.denies(address) && !(is_proven && self.site.policy.spare_search_engines) {
            return refuse_as_banned(decided, Ground::DenyList);
        }
        if is_proven {
            return BanEffect::Unchanged;
        }
        if let Some(ban) = self.bans.covering(&self.site.name, address, self.request.time.wall)
            && !(ban.observed && decided.decision.applied)
            && (!is_search_engine || ban.cause == Cause::Manual)
        {
            return refuse_as_banned(decided, ground_of(&ban));
        }
        let Some(config) = &self.site.config.bans else { return BanEffect::Unchanged };
        if !self.can_earn_a_ban(address, decided) {
            return BanEffect::Unchanged;
        }
        let effect = self.answer_trap(config, network_of(address), target, decided);
        if matches!(effect, BanEffect::Unchanged) {
            self.count_strike(config, network_of(address), decided);
        }
        effect
    }

    fn can_earn_a_ban(&self, address: IpAddr, decided: &SiteDecision) -> bool {
        let decision = &decided.decision;
        // Banning a proxy that nobody has listed would ban everyone behind it.
        let may_be_a_proxy = may_be_an_unlisted_proxy(self.snapshot, self.request, address);
        let may_be_a_search_engine = decision.identity.class == Class::Search
            && match decision.verification {
                Verification::Unchecked => self.site.policy.spare_search_engines,
                Verification::Unknown if decided.is_by_known_networks => self.site.policy.spare_search_engines,
                verification => verification != Verification::Impostor,
            };
        !may_be_a_proxy
            && !may_be_a_search_engine
            && self.site.policy.client_exemption(&decision.identity, decision.verification, self.request).is_none()
    }

    fn answer_trap(
        &self,
        config: &BanConfig,
        network: IpNet,
        target: &Target,
        decided: &mut SiteDecision,
    ) -> BanEffect {
        let Some((trap, query)) = trap_query(config, target) else { return BanEffect::Unchanged };
        if !self.should_have_known(&decided.decision) {
            return BanEffect::Unchanged;
        }
        // Signed for the address, so that the link can ban only the client that was given it.
        let (address, now) = (network.to_string(), self.request.time.wall);
        let claim = [b"trap", self.site.name.as_bytes(), address.as_bytes()];
        let token = query.strip_prefix(TOKEN_QUERY.as_bytes()).filter(|_| !self.request.is_prefetch());
        if token.is_some_and(|token| self.keys.accepts(token, &claim, now)) {
            let ground = self.impose(config, network, Cause::Trap, decided);
            return refuse_as_banned(decided, ground);
        }
        if !decided.decision.applied {
            return BanEffect::Unchanged;
        }
        decided.decision.verdict = Verdict::Pass(PassReason::Trap);
        BanEffect::Trapped(format!("{trap}{TOKEN_QUERY}{}", self.keys.sign(&claim, now, TRAP_LINK_LIFE)))
    }

    fn count_strike(&self, config: &BanConfig, network: IpNet, decided: &mut SiteDecision) {
        let Some(strikes) = config.strikes else { return };
        let decision = &decided.decision;
        let is_disallowed = decision.verdict.refusal().is_some_and(|refusal| refusal.reason == Reason::Disallow);
        if !is_disallowed || !decision.identity.class.is_robot() || !self.should_have_known(decision) {
            return;
        }
        let (now, period) = (self.request.time.monotonic, config.period.0.into());
        if self.bans.strike(&self.site.name, network, now, strikes.get() as usize, period) {
            self.impose(config, network, Cause::Strikes, decided);
        }
    }

    fn impose(&self, config: &BanConfig, network: IpNet, cause: Cause, decided: &mut SiteDecision) -> Ground<'static> {
        let ban = Ban {
            observed: !decided.decision.applied,
            ..Ban::new(&self.site.name, network, cause, self.request.time.wall, config.duration.0)
                .earned_by(self.request)
        };
        self.bans.impose(ban.clone());
        ground_of(decided.new_ban.insert(Box::new(ban)))
    }

    fn should_have_known(&self, decision: &Decision) -> bool {
        let (registry, is_proxied) = (&self.snapshot.registry, !self.via.is_a_front_end());
        self.site.policy.blame(&decision.identity, self.request, registry, is_proxied) == Blame::ShouldHaveKnown
    }
}

fn ground_of(ban: &Ban) -> Ground<'static> {
    Ground::Ban { until: ban.until, cause: ban.cause }
}

fn refuse_as_banned(decided: &mut SiteDecision, ground: Ground<'static>) -> BanEffect {
    decided.decision.ground = Some(ground);
    decided.decision.verdict = Verdict::refuse(Reason::Banned, None, None);
    BanEffect::Banned
}

/// The trap's path and the request's query, if the request is for the trap.
fn trap_query<'a>(config: &'a BanConfig, target: &'a Target) -> Option<(&'a str, &'a [u8])> {
    let trap = config.trap.as_deref()?;
    let (path, query) = target.sent().split_at_checked(trap.len())?;
    (path.eq_ignore_ascii_case(trap.as_bytes()) && query.first().is_none_or(|first| *first == b'?'))
        .then_some((trap, query))
}

pub(super) fn may_be_an_unlisted_proxy(snapshot: &Snapshot, request: &Request, address: IpAddr) -> bool {
    !snapshot.proxy_lists_loaded || request.forwarded_unread && !is_public(address)
}
