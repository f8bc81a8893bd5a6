//! One request at the check, and the steps after the check's page: the stylesheet, `next`, the button and the tickets.

use ipnet::IpNet;

use super::marks::has_further_cookies;
use super::page::CheckLinks;
use super::passes::{ANY_COOKIES, CHECK_PATHS, Link, PageTicket, Signer, TICKET_LIFE};
use super::site_check::{BrowserCheck, CheckState, Settings};
use crate::client::{Class, network_of};
use crate::message::names::COOKIE;
use crate::message::{Request, claims_a_major_browser};
use crate::policy::{BudgetKey, Charge, OverLimit};
use crate::stats::CheckResult;
use crate::store::{Budgets, SigningKeys};
use crate::time::Micros;

/// What the check is told about a request.
pub struct Visit<'a> {
    /// The site's name.
    pub site: &'a str,
    /// Without any ticket.
    pub request: &'a Request<'a>,
    pub ticket: Option<&'a [u8]>,
    pub class: Class,
    /// `None` where the address may be a proxy's, since a limit on that would be one on everybody.
    pub network: Option<IpNet>,
    /// A front end asks about it, and then hands it to the origin as it is.
    pub is_via_front_end: bool,
}

/// One request to a site that has the check.
pub struct Checkpoint<'a> {
    pub(super) settings: &'a Settings,
    pub(super) state: &'a CheckState,
    pub(super) budgets: &'a Budgets,
    pub(super) signer: Signer<'a>,
    pub(super) visit: Visit<'a>,
    /// It claims a major browser, and no robot's name. Small browsers and apps may be unable to pass.
    pub(super) is_browser: bool,
}

/// The answer to a step after the check's page.
pub enum CheckAnswer {
    /// With a new pass, unless the browser has a good one or its address has taken too many.
    Stylesheet(Option<String>),
    GoOn {
        to: Vec<u8>,
        new_pass: Option<String>,
        passed: Option<CheckResult>,
    },
    Button(Box<CheckLinks>),
    /// The address has taken too many passes. With the time until it may take the next.
    TooManyPasses(Micros),
    BadLink,
}

impl<'a> Checkpoint<'a> {
    /// `None` where the check is off.
    pub fn new(check: &'a BrowserCheck, budgets: &'a Budgets, keys: &'a SigningKeys, visit: Visit<'a>) -> Option<Self> {
        Some(Self {
            settings: check.settings.as_deref()?,
            state: &check.state,
            budgets,
            signer: Signer { keys, site: visit.site, now: visit.request.time.wall },
            is_browser: visit.class == Class::Browser && claims_a_major_browser(visit.request.user_agent),
            visit,
        })
    }

    /// `None` for a request that is no step of the check, and is to be judged.
    pub fn answer_step(&self) -> Option<CheckAnswer> {
        self.answer_own_path().or_else(|| self.answer_ticket(self.visit.ticket?))
    }

    /// `None` for a path that is the site's.
    fn answer_own_path(&self) -> Option<CheckAnswer> {
        let rest = self.visit.request.target.strip_prefix(CHECK_PATHS.as_bytes())?;
        let (step, query) = rest.split_at(memchr::memchr(b'?', rest).unwrap_or(rest.len()));
        let query = query.get(1..).unwrap_or_default();
        let answer = match (step, self.visit.request.method) {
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
    fn answer_ticket(&self, ticket: &[u8]) -> Option<CheckAnswer> {
        let to = self.visit.request.target;
        match self.signer.read_ticket(to, ticket).filter(|_| self.is_browser) {
            Some(PageTicket::Arrival { cookies }) if has_further_cookies(self.visit.request.headers, cookies) => {
                return Some(self.show_button(to));
            }
            Some(PageTicket::Open) if !self.has_good_pass() => {
                self.note_if_cookies_are_lost();
                let address = self.visit.request.address.filter(|_| self.visit.is_via_front_end)?;
                // A front end would hand the ticket to the origin, so the URL is opened for the address instead.
                self.state.open_url(network_of(address), to, TICKET_LIFE.after(self.signer.now));
            }
            _ => {}
        }
        Some(CheckAnswer::GoOn { to: to.into(), new_pass: None, passed: None })
    }

    /// The button has just set a pass, so there should be at least that cookie.
    fn note_if_cookies_are_lost(&self) {
        if let Some(address) = self.visit.request.address
            && self.visit.request.is_behind_a_proxy
            && self.visit.request.header(COOKIE).is_none()
        {
            self.state.note_lost_cookie(network_of(address), self.signer.now);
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
        if link.cookies != ANY_COOKIES && has_further_cookies(self.visit.request.headers, link.cookies.as_bytes()) {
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
        self.signer.pass_ids(self.visit.request).any(|id| {
            let charge = self.pass_charge(id);
            // With room for a page's assets, or a pass that has just recovered by one request would never be replaced.
            let limit = self.settings.pass_rate;
            let used = self.budgets.states(&charge)[0].used(&limit, &[limit], self.visit.request.time.monotonic);
            used <= (limit.interval * (limit.burst - 1)).scaled(0.9)
        })
    }

    pub(super) fn pass_charge(&self, id: u64) -> Charge<'_> {
        Charge::single(self.visit.site, BudgetKey::Pass(id), self.settings.pass_rate)
    }

    fn take_new_pass(&self) -> Result<Micros, OverLimit> {
        let Some(network) = self.visit.network else { return Ok(Micros::ZERO) };
        let charge = Charge::single(self.visit.site, BudgetKey::NewPasses(network), self.settings.new_pass_rate);
        self.budgets.charge(&charge, self.visit.request.time)
    }
}
