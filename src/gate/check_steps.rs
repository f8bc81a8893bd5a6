//! The steps of the browser check after its page: the stylesheet, `next`, the button and the tickets.

use ipnet::IpNet;

use super::action::CheckAnswer;
use super::banning::may_be_an_unlisted_proxy;
use super::passes::{ANY_COOKIES, CHECK_PATHS, Link, PageTicket, Signer, TICKET_LIFE};
use super::routing::Via;
use crate::client::network_of;
use crate::message::names::COOKIE;
use crate::message::{Request, has_further_cookies};
use crate::policy::{BrowserCheck, BudgetKey, Charge, OverLimit};
use crate::site::{Site, Snapshot};
use crate::stats::CheckResult;
use crate::store::Budgets;
use crate::time::Micros;

/// One request to a site that has the check.
pub(super) struct Checkpoint<'g, 'a> {
    pub budgets: &'g Budgets,
    pub signer: Signer<'g>,
    pub snapshot: &'a Snapshot,
    pub site: &'a Site,
    pub settings: &'a BrowserCheck,
    pub via: Via,
    /// Without any ticket.
    pub request: &'g Request<'a>,
    /// It claims a major browser, and no robot's name.
    pub is_browser: bool,
}

impl Checkpoint<'_, '_> {
    /// `None` for a path that is the site's.
    pub fn answer_own_path(&self) -> Option<CheckAnswer> {
        let rest = self.request.target.strip_prefix(CHECK_PATHS.as_bytes())?;
        let (step, query) = rest.split_at(memchr::memchr(b'?', rest).unwrap_or(rest.len()));
        let query = query.get(1..).unwrap_or_default();
        let answer = match (step, self.request.method) {
            _ if !self.is_browser => None,
            (b"pass.css", "GET") if self.signer.accepts_stylesheet(query) => Some(self.stylesheet()),
            (b"next", "GET") => self.signer.read_link("next", query).map(|link| self.next(link)),
            (b"continue", "POST") => self.signer.read_link("continue", query).map(|link| self.button(&link.to)),
            (b"continue", "GET") => self.signer.read_link("continue", query).map(|link| self.show_button(&link.to)),
            _ => None,
        };
        Some(answer.unwrap_or(CheckAnswer::BadLink))
    }

    /// `None` if the ticket opens the page, and the proxy is to fetch it.
    pub fn answer_ticket(&self, ticket: &[u8]) -> Option<CheckAnswer> {
        let to = self.request.target;
        match self.signer.read_ticket(to, ticket).filter(|_| self.is_browser) {
            Some(PageTicket::Arrival { cookies }) if has_further_cookies(self.request.headers, cookies) => {
                return Some(self.show_button(to));
            }
            Some(PageTicket::Open) if !self.has_good_pass() => {
                self.note_if_cookies_are_lost();
                let (Via::FrontEnd, Some(address)) = (self.via, self.request.address) else { return None };
                // A front end would hand the ticket to the origin, so the URL is opened for the address instead.
                self.site.check_state.open_url(network_of(address), to, TICKET_LIFE.after(self.signer.now));
            }
            _ => {}
        }
        Some(CheckAnswer::GoOn { to: to.into(), new_pass: None, passed: None })
    }

    /// The button has just set a pass, so there should be at least that cookie.
    fn note_if_cookies_are_lost(&self) {
        if let Some(address) = self.request.address
            && self.request.is_behind_a_proxy
            && self.request.header(COOKIE).is_none()
        {
            self.site.check_state.note_lost_cookie(network_of(address), self.signer.now);
        }
    }

    fn stylesheet(&self) -> CheckAnswer {
        // Another tab may just have got one.
        let needs_one = !self.has_good_pass() && self.take_new_pass().is_ok();
        CheckAnswer::Stylesheet(needs_one.then(|| self.signer.new_pass()))
    }

    fn next(&self, link: Link) -> CheckAnswer {
        if !self.has_good_pass() {
            return self.show_button(&link.to);
        }
        if link.cookies != ANY_COOKIES && has_further_cookies(self.request.headers, link.cookies.as_bytes()) {
            return self.show_button(&link.to);
        }
        let to = if link.is_cross_site { Signer::with_arrival_ticket(&link) } else { link.to };
        CheckAnswer::GoOn { to, new_pass: None, passed: Some(CheckResult::Passed) }
    }

    fn button(&self, to: &[u8]) -> CheckAnswer {
        if let Err(over) = self.take_new_pass() {
            return CheckAnswer::TooManyPasses(over.wait);
        }
        let new_pass = (!self.has_good_pass()).then(|| self.signer.new_pass());
        CheckAnswer::GoOn { to: self.signer.with_open_ticket(to), new_pass, passed: Some(CheckResult::PassedByButton) }
    }

    fn show_button(&self, to: &[u8]) -> CheckAnswer {
        CheckAnswer::Button(Box::new(self.signer.button_links(to)))
    }

    /// One that is valid, and not spent.
    fn has_good_pass(&self) -> bool {
        self.signer.pass_ids(self.request).any(|id| {
            let charge = self.pass_charge(id);
            // With room for a page's assets, or a pass that has just recovered by one request would never be replaced.
            let limit = self.settings.pass_rate;
            let used = self.budgets.states(&charge)[0].used(&limit, &[limit], self.request.time.monotonic);
            used <= (limit.interval * (limit.burst - 1)).scaled(0.9)
        })
    }

    pub fn pass_charge(&self, id: u64) -> Charge<'_> {
        Charge::single(&self.site.name, BudgetKey::Pass(id), self.settings.pass_rate)
    }

    fn take_new_pass(&self) -> Result<Micros, OverLimit> {
        let Some(network) = self.own_network() else { return Ok(Micros::ZERO) };
        let charge = Charge::single(&self.site.name, BudgetKey::NewPasses(network), self.settings.new_pass_rate);
        self.budgets.charge(&charge, self.request.time)
    }

    /// `None` where the address may be a proxy's, since a limit on that would be one on everybody.
    pub fn own_network(&self) -> Option<IpNet> {
        let address = self.request.address?;
        let may_be_a_proxy =
            self.snapshot.trusted.contains(address) || may_be_an_unlisted_proxy(self.snapshot, self.request, address);
        (!may_be_a_proxy).then(|| network_of(address))
    }
}
