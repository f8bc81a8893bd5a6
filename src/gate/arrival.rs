//! The steps before a site's rules: how a request has come, whether it may go to its site, and who it is from.

use std::sync::Arc;

use super::action::Action;
use crate::client::{Entry, Identity, Proof, SignatureCheck, Verification};
use crate::config::{GuardMode, ListenMode};
use crate::message::{LoopMark, Request, Scheme, normal_host};
use crate::policy::is_acme_challenge;
use crate::robots::{Case, Target};
use crate::site::{Site, Snapshot};

/// Who sends a request on to the origin if it passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Via {
    Proxy,
    /// A web server that asks by forward-auth.
    FrontEnd,
    /// One that can show no page of ours, so nobody must be sent to the check or the button.
    YesOrNo,
    /// Nobody: only the site's rules are asked about, as for a line of a log.
    RulesOnly,
}

impl Via {
    pub fn is_a_front_end(self) -> bool {
        matches!(self, Self::FrontEnd | Self::YesOrNo)
    }

    /// How the service gets a site's requests. Where it has both ways, this is the proxy.
    pub fn of(snapshot: &Snapshot, site: Option<&Site>) -> Self {
        let is_proxied =
            site.is_some_and(|site| site.origin.is_some()) && snapshot.config.listens_as(ListenMode::Proxy);
        if !is_proxied && snapshot.config.listens_as(ListenMode::ForwardAuth) { Self::FrontEnd } else { Self::Proxy }
    }
}

/// Whether the guard against crowds can do anything for requests that come in this way.
pub(super) fn has_guard(site: &Site, via: Via) -> bool {
    match via {
        Via::Proxy => site.crowd.mode != GuardMode::Off,
        // A front end never says when a request has ended, so nothing could start the guard.
        Via::FrontEnd => site.crowd.mode == GuardMode::On,
        Via::YesOrNo | Via::RulesOnly => false,
    }
}

/// What the proxy does in place of asking the site's rules.
pub(super) fn divert<'a>(site: &'a Site, request: &Request, loop_mark: &LoopMark) -> Option<Action<'a>> {
    if request.headers.is_some_and(|headers| loop_mark.is_looping(headers)) {
        return Some(Action::BreakLoop(site));
    }
    // Before any charge, or following the redirect would be a crawler's second request.
    needs_https(site, request).then_some(Action::RedirectToHttps)
}

fn needs_https(site: &Site, request: &Request) -> bool {
    request.scheme == Scheme::Http
        && site.config.tls.as_ref().is_some_and(|tls| tls.redirect)
        // Without a certificate, the redirect would lead people to a failed handshake.
        && site.certificate.is_some()
        && !request.host.is_empty()
        && !is_acme_challenge(&Target::new(request.target, Case::Sensitive))
}

/// By the request's signature, or else by its User-Agent and its address.
pub(super) fn identify<'a>(
    snapshot: &'a Snapshot,
    site: &Arc<Site>,
    request: &Request<'a>,
) -> (Identity<'a>, Proof, Option<SignatureCheck>) {
    let claimed = snapshot.registry.identify(request.user_agent);
    let claimed = if claimed.is_crawler_for_want_of_a_purpose() && is_an_errand(request) {
        claimed.on_an_errand()
    } else {
        claimed
    };
    let is_own_authority = |authority: &[u8]| {
        normal_host(authority).and_then(|host| snapshot.route(&host)).is_some_and(|named| Arc::ptr_eq(named, site))
    };
    let signer = snapshot.verifiers.find_signer(request, is_own_authority);
    let signer = signer.map(|signer| entry_of_signer(snapshot, signer?, &claimed).ok_or(SignatureCheck::UnknownAgent));
    if let Some(Ok(entry)) = signer {
        return (Identity::by_signature(entry), Verification::Verified.into(), Some(SignatureCheck::Verified));
    }
    (claimed, verify_address(snapshot, &claimed, request), signer.and_then(Result::err))
}

/// What webhooks, feed readers and fediverse servers send, and no link leads a crawler to.
fn is_an_errand(request: &Request) -> bool {
    matches!(request.method, "POST" | "PUT" | "PATCH" | "DELETE")
        || request.prefers_a_feed()
        || Target::new(request.target, Case::Sensitive).always(|form| form.starts_with(b"/.well-known/"))
}

/// Where one operator signs for several clients, the User-Agent may choose among them.
fn entry_of_signer<'a>(snapshot: &'a Snapshot, verifier: usize, claimed: &Identity<'a>) -> Option<&'a Entry> {
    claimed.entry.into_iter().chain(snapshot.registry.entries()).find(|entry| entry.verifier == Some(verifier))
}

fn verify_address(snapshot: &Snapshot, identity: &Identity, request: &Request) -> Proof {
    let Some(entry) = identity.entry else { return Verification::Unchecked.into() };
    let address = request.address.filter(|address| !snapshot.trusted.contains(*address));
    let proof = snapshot.verifiers.verify(entry, address, request.time.monotonic);
    match proof.verification {
        // The address may be that of a proxy whose list is missing.
        Verification::Impostor if !snapshot.proxy_lists_loaded => Verification::Unknown.into(),
        _ => proof,
    }
}
