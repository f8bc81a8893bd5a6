//! The steps after the check's page: the stylesheet, `next`, the button, the sandbox and the tickets.
//!
//! Going on from our page would make any visit a same-site one, with the cookies that are `SameSite=Strict`. So a visit
//! that may be another site's goes on from a sandboxed page, which browsers take for another site's too.

use super::checkpoint::Checkpoint;
use super::links::{CHECK_PATHS, Link, id_in, parameter};
use super::page::CheckLinks;
use super::passes::{
    PageTicket, PassKind, STRICT_PROBE_COOKIE, Signer, has_further_cookies, has_strict_probe, pass_cookie,
};
use crate::client::{Class, network_of};
use crate::message::Source;
use crate::message::names::COOKIE;
use crate::policy::Memo;
use crate::stats::CheckResult;
use crate::time::Micros;

/// The answer to a step after the check's page.
pub struct CheckAnswer {
    pub answer: StepAnswer,
    /// Values of `Set-Cookie`. A front end gets one at most.
    pub cookies: Vec<String>,
    pub passed: Option<CheckResult>,
}

pub enum StepAnswer {
    Stylesheet,
    GoOn(Vec<u8>),
    Button(Box<CheckLinks>),
    Sandbox(Box<CheckLinks>),
    /// Whether the page that asks has led to a download, and so will never be replaced.
    IsSaved(bool),
    /// The address has taken too many passes. With the time until it may take the next.
    TooManyPasses(Micros),
    BadLink,
}

impl From<StepAnswer> for CheckAnswer {
    fn from(answer: StepAnswer) -> Self {
        Self { answer, cookies: Vec::new(), passed: None }
    }
}

impl Checkpoint<'_> {
    /// `None` for a request that is no step of the check, and is to be judged.
    pub fn answer_step(&self) -> Option<CheckAnswer> {
        self.answer_own_path().or_else(|| self.answer_ticket(self.visit.ticket?))
    }

    /// `None` for a path that is the site's.
    fn answer_own_path(&self) -> Option<CheckAnswer> {
        let rest = self.visit.request.target.strip_prefix(CHECK_PATHS.as_bytes())?;
        let (step, query) = rest.split_at(memchr::memchr(b'?', rest).unwrap_or(rest.len()));
        let query = query.get(1..).unwrap_or_default();
        let link = |step| self.signer.read_link(step, query);
        let answer = match (step, self.visit.request.method) {
            _ if self.visit.class != Class::Browser => None,
            (b"pass.css", "GET") => {
                self.signer.accepts(parameter(query, "t"), "stylesheet", &[]).then(|| self.stylesheet())
            }
            (b"next", "GET") => link("next").map(|link| self.next(&link)),
            (b"continue", "POST") => link("continue").map(|link| self.press(&link)),
            // The page's script presses in this way, since a POST would add the page to the history.
            (b"continue", "GET") if parameter(query, "by") == b"script" => {
                link("continue").map(|link| self.press(&link))
            }
            (b"continue", "GET") => link("continue").map(|link| self.show_button(&link)),
            (b"leave", "GET") => link("leave").map(|link| self.sandbox(&link)),
            (b"arrive", "GET") => link("arrive").map(|link| self.arrive(link)),
            (b"saved", "GET") => id_in(query).map(|id| StepAnswer::IsSaved(self.remembers(Memo::Download, id)).into()),
            _ => None,
        };
        Some(answer.unwrap_or_else(|| StepAnswer::BadLink.into()))
    }

    /// `None` if the ticket opens the page, and the proxy is to fetch it.
    fn answer_ticket(&self, ticket: &[u8]) -> Option<CheckAnswer> {
        let request = self.visit.request;
        match self.signer.read_ticket(request.target, ticket).filter(|_| self.visit.class == Class::Browser) {
            Some(PageTicket::Compare { cookies, sandbox_has_failed })
                if has_further_cookies(request.headers, cookies) =>
            {
                let mut link = Link { cookies: Some(String::from_utf8_lossy(cookies).into()), ..Link::of(request) };
                link.cookies = link.cookies.filter(|digest| digest.bytes().all(|byte| byte.is_ascii_hexdigit()));
                link.cookies.get_or_insert_default();
                link.arrival = self.signer.arrival_of(request).unwrap_or(link.arrival);
                return Some(if sandbox_has_failed { self.show_button(&link) } else { self.sandbox(&link) });
            }
            Some(PageTicket::Open) if self.good_pass().is_none() => {
                self.note_if_cookies_are_lost();
                if !self.is_in_without_cookies()
                    && let Err(over) = self.take_new_pass()
                {
                    return Some(StepAnswer::TooManyPasses(over.wait).into());
                }
                self.remember(Memo::Cookieless, self.visitor());
                // Only this node remembers, so the proxy does not risk a redirect. A front end cannot hide the ticket.
                if self.visit.is_in_a_fleet && !self.visit.is_via_front_end {
                    return None;
                }
            }
            _ => {}
        }
        Some(StepAnswer::GoOn(request.target.into()).into())
    }

    /// The button has just set a pass, so there should be at least that cookie.
    fn note_if_cookies_are_lost(&self) {
        if let Some(address) = self.visit.request.address
            && self.settings.when.is_some()
            && self.visit.request.is_behind_a_proxy
            && self.visit.request.header(COOKIE).is_none()
        {
            self.state.note_lost_cookie(network_of(address), self.signer.now);
        }
    }

    fn stylesheet(&self) -> CheckAnswer {
        CheckAnswer { cookies: Vec::from_iter(self.pass_if_needed()), ..StepAnswer::Stylesheet.into() }
    }

    /// The value of `Set-Cookie`, unless another tab has just got a pass, or the address has taken too many.
    pub(super) fn pass_if_needed(&self) -> Option<String> {
        let needs_one = self.good_pass().is_none() && self.take_new_pass().is_ok();
        needs_one.then(|| pass_cookie(&self.signer.new_pass(PassKind::Checked), self.visit.request.scheme))
    }

    fn next(&self, link: &Link) -> CheckAnswer {
        // If the pass is older than the page, a front end keeps it from the page's URL, and going on would be a loop.
        if self.good_pass().is_none_or(|pass| link.repeated_at.is_some_and(|second| pass.given_at < second)) {
            return self.show_button(link);
        }
        let mut answer = match (link.arrival.source, &link.cookies) {
            (Source::OtherSite, _) => self.sandbox(link),
            (_, Some(cookies)) => StepAnswer::GoOn(Signer::with_compare_ticket(&link.to, cookies, false)).into(),
            (_, None) => StepAnswer::GoOn(link.to.clone()).into(),
        };
        answer.cookies.extend(self.arrival_cookie(link));
        CheckAnswer { passed: Some(CheckResult::Passed), ..answer }
    }

    fn press(&self, link: &Link) -> CheckAnswer {
        let new_pass = match self.good_pass() {
            Some(pass) if pass.kind >= PassKind::Pressed => None,
            Some(pass) => Some(self.signer.pass_with_id(pass.id, PassKind::Pressed)),
            None => match self.take_new_pass() {
                Ok(_) => Some(self.signer.new_pass(PassKind::Pressed)),
                Err(over) => return StepAnswer::TooManyPasses(over.wait).into(),
            },
        };
        let mut to = self.signer.with_open_ticket(&link.to);
        if link.arrival.source == Source::OtherSite {
            to = self.signer.url_of("leave", &Link { to, ..link.clone() }).into_bytes();
        }
        let pass = new_pass.map(|pass| pass_cookie(&pass, self.visit.request.scheme));
        let cookies = pass.into_iter().chain(self.arrival_cookie(link)).collect();
        CheckAnswer { answer: StepAnswer::GoOn(to), cookies, passed: Some(CheckResult::PassedByButton) }
    }

    fn sandbox(&self, link: &Link) -> CheckAnswer {
        let page = StepAnswer::Sandbox(Box::new(self.sandboxed_page(link)));
        CheckAnswer { cookies: vec![STRICT_PROBE_COOKIE.into()], ..page.into() }
    }

    /// The probe comes along only if the browser, or a front end, has ignored the sandbox.
    fn arrive(&self, link: Link) -> CheckAnswer {
        match link.cookies.filter(|_| has_strict_probe(self.visit.request.headers)) {
            Some(cookies) => StepAnswer::GoOn(Signer::with_compare_ticket(&link.to, &cookies, true)).into(),
            None => StepAnswer::GoOn(link.to).into(),
        }
    }

    fn show_button(&self, link: &Link) -> CheckAnswer {
        StepAnswer::Button(Box::new(self.button_page(link))).into()
    }

    /// Only the proxy can give the first request's headers back.
    fn arrival_cookie(&self, link: &Link) -> Option<String> {
        (!self.visit.is_via_front_end).then(|| self.signer.arrival_cookie(link))
    }
}
