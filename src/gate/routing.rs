//! The steps before a site's rules: which site it is, and whether the request may go there.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;

use super::action::Action;
use super::waiting::WaitingRoom;
use crate::client::Class;
use crate::config::ListenMode;
use crate::message::{LoopMark, Request, Scheme};
use crate::policy::is_acme_challenge;
use crate::robots::{Case, Target};
use crate::site::{Site, Snapshot};

/// How long a request waits for its host's robots.txt. A front end takes robotgate for dead after a second.
const PROXY_WAIT: Duration = Duration::from_secs(2);
const FRONT_END_WAIT: Duration = Duration::from_millis(400);

/// Who sends a request on to the origin if it passes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Via {
    Proxy,
    /// A web server that asks by forward-auth.
    FrontEnd,
    /// Nobody: only the site's rules are asked about, as for a line of a log.
    RulesOnly,
}

impl Via {
    /// How the service gets a site's requests. Where it has both ways, this is the proxy.
    pub fn of(snapshot: &Snapshot, site: Option<&Site>) -> Self {
        let is_proxied =
            site.is_some_and(|site| site.origin.is_some()) && snapshot.config.listens_as(ListenMode::Proxy);
        if !is_proxied && snapshot.config.listens_as(ListenMode::ForwardAuth) { Self::FrontEnd } else { Self::Proxy }
    }
}

/// A snapshot with the robots.txt that is being fetched for the request's host, or else the latest one.
pub(super) async fn await_rules(
    current: &ArcSwap<Snapshot>,
    waiting_room: &WaitingRoom,
    via: Via,
    request: &Request<'_>,
) -> Arc<Snapshot> {
    let mut snapshots = current.load().host_requests.snapshots();
    if depends_on_rules(&current.load(), request)
        && let Some(_permit) = waiting_room.permit_to_hold()
    {
        let fetched = snapshots.wait_for(|()| !current.load().lacks_rules(request.host));
        _ = tokio::time::timeout(if via == Via::Proxy { PROXY_WAIT } else { FRONT_END_WAIT }, fetched).await;
    }
    current.load_full()
}

/// No person waits for rules that cannot refuse them.
fn depends_on_rules(snapshot: &Snapshot, request: &Request) -> bool {
    let binds_browsers =
        || snapshot.route(request.host).is_some_and(|site| site.policy.wildcard.contains(&Class::Browser));
    snapshot.registry.identify(request.user_agent).class != Class::Browser
        || binds_browsers()
        || request.target.starts_with(b"/robots.txt")
}

pub(super) fn find_site<'a>(snapshot: &'a Snapshot, via: Via, request: &Request) -> Option<&'a Arc<Site>> {
    snapshot.route(request.host).filter(|site| via != Via::Proxy || site.origin.is_some())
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
