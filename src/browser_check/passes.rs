//! The signed things of the browser check: passes, tickets, and the URLs on its page.

use std::borrow::Cow;

use data_encoding::BASE64URL_NOPAD;
use jiff::Timestamp;
use smallvec::SmallVec;

use super::marks::{PASS_LIFE, cookie_digest, passes, with_ticket};
use super::page::CheckLinks;
use crate::message::names::REFERER;
use crate::message::{Request, normal_host, split_url};
use crate::store::{SigningKeys, random_secret};
use crate::text::printable;
use crate::time::Micros;

pub(super) const CHECK_PATHS: &str = "/.robotgate/";

/// In the page it stands three times, and the whole must fit into nginx's buffers.
pub(super) const MAX_CHECKED_TARGET_BYTES: usize = 1800;

pub(super) const TICKET_LIFE: Micros = Micros::from_seconds(60);

/// A tab may stay open for a while before its button is pressed.
const LINK_LIFE: Micros = Micros::from_seconds(86_400);

/// In place of a digest of cookies, where new ones would be no danger.
pub(super) const ANY_COOKIES: &str = "any";

/// Signs and verifies for one site at one time.
#[derive(Clone, Copy)]
pub struct Signer<'a> {
    pub keys: &'a SigningKeys,
    pub site: &'a str,
    pub now: Timestamp,
}

/// What a link of the page says, once its signature is verified.
pub(super) struct Link {
    pub to: Vec<u8>,
    /// The digest of the cookies that the first request had.
    pub cookies: String,
    pub is_cross_site: bool,
}

pub enum PageTicket<'a> {
    /// Opens its URL to a browser that keeps no cookies.
    Open,
    /// Has the cookies compared at the page's own path, where `next` cannot see all of them.
    Arrival { cookies: &'a [u8] },
}

impl Signer<'_> {
    pub fn new_pass(self) -> String {
        let id = &random_secret()[..16];
        format!("{id}.{}", self.sign("pass", &[id.as_bytes()], PASS_LIFE))
    }

    /// The id of a pass that is valid.
    pub fn pass_id(self, pass: &[u8]) -> Option<u64> {
        let (id, token) = pass.split_at_checked(16)?;
        let number = u64::from_str_radix(str::from_utf8(id).ok()?, 16).ok()?;
        self.accepts(token.strip_prefix(b".")?, "pass", &[id]).then_some(number)
    }

    pub(super) fn pass_ids(self, request: &Request) -> impl Iterator<Item = u64> {
        request.headers.into_iter().flat_map(passes).filter_map(move |pass| self.pass_id(pass))
    }

    /// For the page that a request gets in place of the one that it asks for.
    pub(super) fn first_links(self, request: &Request) -> CheckLinks {
        // It comes from the check's own page, so a second refresh would be a loop.
        let is_back_again = referer(request).is_some_and(|(host, url)| host == request.host && url == request.target);
        if is_back_again { self.button_links(request.target) } else { self.automatic_links(request) }
    }

    /// The page that goes on by itself.
    fn automatic_links(self, request: &Request) -> CheckLinks {
        // The refresh makes any visit a same-site one, which must not gain it SameSite=Strict cookies.
        let (cookies, is_cross_site) = match is_cross_site(request) {
            Some(false) => (ANY_COOKIES.into(), false),
            known => (cookie_digest(request.headers), known.is_some()),
        };
        // Unique, so that not even a cache that ignores `no-store` gives two visitors one pass.
        let (token, unique) = (self.sign("stylesheet", &[], LINK_LIFE), &random_secret()[..8]);
        let stylesheet = format!("{CHECK_PATHS}pass.css?t={token}&n={unique}");
        let next = self.link("next", &Link { to: request.target.into(), cookies, is_cross_site });
        CheckLinks { automatic: Some((stylesheet, next)), ..self.button_links(request.target) }
    }

    pub(super) fn button_links(self, to: &[u8]) -> CheckLinks {
        let button = self.link("continue", &Link { to: to.into(), cookies: String::new(), is_cross_site: false });
        CheckLinks { path: printable(to, 120).into_owned(), button, automatic: None }
    }

    pub(super) fn accepts_stylesheet(self, query: &[u8]) -> bool {
        self.accepts(parameter(query, "t"), "stylesheet", &[])
    }

    fn link(self, step: &str, link: &Link) -> String {
        let (to, cookies, cross_site) =
            (BASE64URL_NOPAD.encode(&link.to), &link.cookies, if link.is_cross_site { "1" } else { "" });
        let token = self.sign(step, &[&link.to, cookies.as_bytes(), cross_site.as_bytes()], LINK_LIFE);
        format!("{CHECK_PATHS}{step}?to={to}&c={cookies}&x={cross_site}&t={token}")
    }

    pub(super) fn read_link(self, step: &str, query: &[u8]) -> Option<Link> {
        let [to, cookies, cross_site, token] = ["to", "c", "x", "t"].map(|name| parameter(query, name));
        let to = BASE64URL_NOPAD.decode(to).ok()?;
        if !self.accepts(token, step, &[&to, cookies, cross_site]) {
            return None;
        }
        Some(Link { to, cookies: String::from_utf8_lossy(cookies).into_owned(), is_cross_site: !cross_site.is_empty() })
    }

    pub fn with_open_ticket(self, to: &[u8]) -> Vec<u8> {
        with_ticket(to, &self.sign("ticket", &[to], TICKET_LIFE))
    }

    /// It grants nothing, so it needs no signature.
    pub(super) fn with_arrival_ticket(link: &Link) -> Vec<u8> {
        with_ticket(&link.to, &format!("{}-", link.cookies))
    }

    pub fn read_ticket<'t>(self, to: &[u8], ticket: &'t [u8]) -> Option<PageTicket<'t>> {
        match memchr::memchr(b'-', ticket) {
            Some(dash) => Some(PageTicket::Arrival { cookies: &ticket[..dash] }),
            None => self.accepts(ticket, "ticket", &[to]).then_some(PageTicket::Open),
        }
    }

    fn sign(self, purpose: &str, facts: &[&[u8]], life: Micros) -> String {
        self.keys.sign(&self.claim(purpose, facts), self.now, life)
    }

    fn accepts(self, token: &[u8], purpose: &str, facts: &[&[u8]]) -> bool {
        self.keys.accepts(token, &self.claim(purpose, facts), self.now)
    }

    fn claim<'c>(&'c self, purpose: &'c str, facts: &[&'c [u8]]) -> SmallVec<[&'c [u8]; 5]> {
        [purpose.as_bytes(), self.site.as_bytes()].into_iter().chain(facts.iter().copied()).collect()
    }
}

/// `None` where the headers do not say. A page can keep its browser from sending a Referer.
fn is_cross_site(request: &Request) -> Option<bool> {
    match request.header("sec-fetch-site") {
        Some(site) => Some(site == b"cross-site"),
        None => referer(request).is_some_and(|(host, _)| host != request.host).then_some(true),
    }
}

/// Its host, and its path with the query.
fn referer<'a>(request: &Request<'a>) -> Option<(Cow<'a, str>, Cow<'a, [u8]>)> {
    let (authority, target) = split_url(request.header(REFERER)?)?;
    Some((normal_host(authority?)?, target))
}

/// Our own values need no decoding. A missing one is empty.
fn parameter<'a>(query: &'a [u8], name: &str) -> &'a [u8] {
    let mut pairs = query.split(|byte| *byte == b'&');
    pairs.find_map(|pair| pair.strip_prefix(name.as_bytes())?.strip_prefix(b"=")).unwrap_or_default()
}
