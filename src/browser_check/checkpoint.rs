//! One request at the check, and what is known of its browser.

use ipnet::IpNet;

use super::links::{CHECK_PATHS, LINK_LIFE, Link, MAX_CHECKED_TARGET_BYTES};
use super::page::{CheckLinks, Wording};
use super::passes::{Pass, Signer};
use super::site_check::{BrowserCheck, CheckState, Settings};
use crate::client::{Class, network_of};
use crate::message::{Headers, Request, is_download};
use crate::policy::{BudgetKey, Charge, Memo, OverLimit};
use crate::robots::Limit;
use crate::store::{Budgets, SigningKeys};
use crate::text::printable;
use crate::time::{Micros, Monotonic};

/// What the check is told about a request.
pub struct Visit<'a> {
    /// The site's name.
    pub site: &'a str,
    /// Without any ticket.
    pub request: &'a Request<'a>,
    pub ticket: Option<&'a [u8]>,
    pub class: Class,
    pub user_agent_digest: u64,
    /// Its address may be a proxy's, and a limit on that would be one on everybody.
    pub may_be_a_proxy: &'a dyn Fn() -> bool,
    /// A front end asks about it, and then hands it to the origin as it is.
    pub is_via_front_end: bool,
    /// The browser's next request may reach another node.
    pub is_in_a_fleet: bool,
}

/// One request to a site that has the check, or the guard against crowds.
pub struct Checkpoint<'a> {
    pub(super) settings: &'a Settings,
    pub(super) state: &'a CheckState,
    pub(super) budgets: &'a Budgets,
    pub signer: Signer<'a>,
    pub(super) visit: Visit<'a>,
}

impl<'a> Checkpoint<'a> {
    pub fn new(check: &'a BrowserCheck, budgets: &'a Budgets, keys: &'a SigningKeys, visit: Visit<'a>) -> Self {
        let signer = Signer { keys, site: visit.site, now: visit.request.time.wall };
        Self { settings: &check.settings, state: &check.state, budgets, signer, visit }
    }

    /// A keyed hash of the site, the address and the User-Agent.
    pub fn visitor(&self) -> u64 {
        let request = self.visit.request;
        let network = match request.address.map(network_of) {
            Some(IpNet::V4(network)) => network.addr().to_ipv6_mapped().octets(),
            Some(IpNet::V6(network)) => network.addr().octets(),
            None => [0; 16],
        };
        self.budgets.keyed_hash(&[&network, &self.visit.user_agent_digest.to_le_bytes(), self.visit.site.as_bytes()])
    }

    /// Whether this address and User-Agent have lately pressed the button, and then come back without the pass.
    pub fn is_in_without_cookies(&self) -> bool {
        self.remembers(Memo::Cookieless, self.visitor())
    }

    /// The page with the button alone, for a site that a crowd has filled. `None` where the URL is too long for it.
    pub fn crowd_page(&self) -> Option<CheckLinks> {
        let request = self.visit.request;
        self.fits_the_page().then(|| CheckLinks { wording: Wording::Crowd, ..self.button_page(&Link::of(request)) })
    }

    pub fn fits_the_page(&self) -> bool {
        self.visit.request.target.len() <= MAX_CHECKED_TARGET_BYTES
    }

    /// The page that goes on by itself.
    pub(super) fn automatic_page(&self) -> CheckLinks {
        let link = Link::of(self.visit.request);
        // Unique, so that not even a cache that ignores `no-store` gives two visitors one pass.
        let token = self.signer.sign("stylesheet", &[], LINK_LIFE);
        let stylesheet = Some(format!("{CHECK_PATHS}pass.css?t={token}&n={:x}", link.arrival.id));
        CheckLinks { stylesheet, next: Some(self.signer.url_of("next", &link)), ..self.button_page(&link) }
    }

    pub(super) fn button_page(&self, link: &Link) -> CheckLinks {
        CheckLinks { button: Some(self.signer.url_of_button(link)), ..self.bare_page(link) }
    }

    /// The page that goes on as if it were another site's.
    pub(super) fn sandboxed_page(&self, link: &Link) -> CheckLinks {
        CheckLinks { next: Some(self.signer.url_of("arrive", link)), ..self.bare_page(link) }
    }

    fn bare_page(&self, link: &Link) -> CheckLinks {
        let sees_the_answer = !self.visit.is_via_front_end;
        CheckLinks {
            path: printable(&link.to, 120).into_owned(),
            language: self.visit.request.into(),
            wording: Wording::Check,
            stylesheet: None,
            next: None,
            button: None,
            download_probe: sees_the_answer.then(|| format!("{CHECK_PATHS}saved?n={:x}", link.arrival.id)),
        }
    }

    /// The best one that is valid, and not spent.
    pub(super) fn good_pass(&self) -> Option<Pass> {
        let has_room = |pass: &Pass| {
            // With room for a page's assets, or a pass that has just recovered by one request would never be replaced.
            let (limit, now) = (self.settings.pass_rate, self.visit.request.time.monotonic);
            let used = self.budgets.states(&self.pass_charge(pass.id))[0].used(&limit, &[limit], now);
            used <= (limit.interval * (limit.burst - 1)).scaled(0.9)
        };
        self.signer.passes(self.visit.request).filter(has_room).max_by_key(|pass| (pass.kind, pass.given_at))
    }

    pub(super) fn pass_charge(&self, id: u64) -> Charge<'_> {
        Charge::single(self.visit.site, BudgetKey::Pass(id), self.settings.pass_rate)
    }

    /// Without the check a pass is only a rank, so an address may have any number.
    pub(super) fn take_new_pass(&self) -> Result<Micros, OverLimit> {
        let Some(network) = self.network().filter(|_| self.settings.when.is_some()) else { return Ok(Micros::ZERO) };
        let charge = Charge::single(self.visit.site, BudgetKey::NewPasses(network), self.settings.new_pass_rate);
        self.budgets.charge(&charge, self.visit.request.time)
    }

    /// The one to set limits on, if there is one.
    pub(super) fn network(&self) -> Option<IpNet> {
        self.visit.request.address.filter(|_| !(self.visit.may_be_a_proxy)()).map(network_of)
    }

    pub(super) fn remember(&self, memo: Memo, id: u64) {
        remember(self.budgets, &memo_charge(self.visit.site, memo, id), self.visit.request.time.monotonic);
    }

    pub(super) fn remembers(&self, memo: Memo, id: u64) -> bool {
        let full_again_at = self.budgets.states(&memo_charge(self.visit.site, memo, id))[0].full_again_at();
        full_again_at.is_some_and(|end| self.visit.request.time.monotonic < end)
    }
}

/// Call with the answer to a request that has just come through the check. Its page waits to hear of a download.
pub fn note_download(budgets: &Budgets, site: &str, arrival_id: u64, answer: Headers, now: Monotonic) {
    if is_download(answer) {
        remember(budgets, &memo_charge(site, Memo::Download, arrival_id), now);
    }
}

/// A memo is a budget of one request, and holds until that is full again. So it has that table's cap, and outlasts an upgrade.
fn memo_charge(site: &str, memo: Memo, id: u64) -> Charge<'_> {
    let seconds = match memo {
        Memo::Cookieless | Memo::OpenPage => 1800,
        Memo::Download => 60,
    };
    let limit = Limit { interval: Micros::from_seconds(seconds), burst: 1, line: 0 };
    Charge::single(site, BudgetKey::Memo(memo, id), limit)
}

fn remember(budgets: &Budgets, memo: &Charge, now: Monotonic) {
    budgets.refund(memo, now);
    budgets.charge_afterwards(memo, now);
}
