//! The steps before a site's rules: how a request has come, and whether it may go to its site.

use super::action::Action;
use crate::config::ListenMode;
use crate::message::{LoopMark, Request, Scheme};
use crate::policy::is_acme_challenge;
use crate::robots::{Case, Target};
use crate::site::{Site, Snapshot};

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
