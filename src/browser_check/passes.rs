//! Passes and tickets, which are signed and need no storage: how they are made, how they travel in a request, and how
//! the origin is kept from seeing them.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use jiff::Timestamp;
use memchr::memmem;
use smallvec::SmallVec;

use crate::message::names::{COOKIE, REFERER};
use crate::message::{HeaderEdits, Headers, OwnMarks, Request, Scheme, cookies};
use crate::robots::split_query;
use crate::store::{LONGEST_TOKEN_LIFE, SigningKeys};
use crate::text::sha256;
use crate::time::Micros;

const TICKET_LIFE: Micros = Micros::from_seconds(60);

const PASS_LIFE: Micros = LONGEST_TOKEN_LIFE;

const PASS_COOKIE: &str = "robotgate";

/// A page on plain HTTP could not replace a `Secure` cookie, so each scheme has its own name.
const SECURE_PASS_COOKIE: &str = "__Host-robotgate";

/// How the names of the cookies start that last only for the steps of one check.
const BRIEF_COOKIES: &str = "robotgate-";

const ARRIVAL_COOKIES: &str = "robotgate-arrival-";

/// A value of `Set-Cookie`. Whether the cookie comes back shows whether a browser takes a visit for a same-site one.
pub(super) const STRICT_PROBE_COOKIE: &str =
    "robotgate-strict=1; Max-Age=60; Path=/.robotgate/; HttpOnly; SameSite=Strict";

const TICKET_PARAMETER: &str = "robotgate-ticket=";

/// Stale passes can stand beside the good one. The cap bounds the work.
const MAX_PASSES_TRIED: usize = 8;

/// With more cookies than this, a visitor from another site gets the button.
const MAX_COOKIES_NOTED: usize = 64;

/// Signs and verifies for one site at one time.
#[derive(Clone, Copy)]
pub struct Signer<'a> {
    pub keys: &'a SigningKeys,
    pub site: &'a str,
    pub now: Timestamp,
}

/// How a pass was earned. Each kind is worth all that the ones before it are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PassKind {
    /// By loading a stylesheet, as any browser does by itself.
    Checked,
    Pressed,
    SignedIn,
}

#[derive(Clone, Copy, Debug)]
pub struct Pass {
    pub id: u64,
    pub kind: PassKind,
    /// In seconds since 1970.
    pub(super) given_at: i64,
}

pub enum PageTicket<'a> {
    /// From the button. It lets in a browser that keeps no cookies.
    Open,
    /// Has the cookies compared at the page's own path, where no step of the check can see all of them.
    Compare { cookies: &'a [u8], sandbox_has_failed: bool },
}

impl PassKind {
    const ALL: [Self; 3] = [Self::Checked, Self::Pressed, Self::SignedIn];

    /// The character after its id, and what its signature is for.
    fn spelling(self) -> (char, &'static str) {
        match self {
            Self::Checked => ('.', "pass"),
            Self::Pressed => ('-', "pressed-pass"),
            Self::SignedIn => ('_', "signed-in-pass"),
        }
    }
}

impl Signer<'_> {
    pub fn new_pass(self, kind: PassKind) -> String {
        self.pass_with_id(random_id(), kind)
    }

    pub(super) fn pass_with_id(self, id: u64, kind: PassKind) -> String {
        let (id, (separator, purpose)) = (format!("{id:016x}"), kind.spelling());
        format!("{id}{separator}{}", self.sign(purpose, &[id.as_bytes()], PASS_LIFE))
    }

    /// `None` unless it is valid.
    pub fn read_pass(self, pass: &[u8]) -> Option<Pass> {
        let (id, rest) = str::from_utf8(pass).ok()?.split_at_checked(16)?;
        let (kind, token) =
            PassKind::ALL.into_iter().find_map(|kind| Some((kind, rest.strip_prefix(kind.spelling().0)?)))?;
        self.accepts(token.as_bytes(), kind.spelling().1, &[id.as_bytes()]).then_some(())?;
        let expires: i64 = token.split_once('.')?.0.parse().ok()?;
        Some(Pass { id: u64::from_str_radix(id, 16).ok()?, kind, given_at: expires - PASS_LIFE.ceil_seconds() as i64 })
    }

    pub fn passes(self, request: &Request) -> impl Iterator<Item = Pass> {
        request.headers.into_iter().flat_map(passes).filter_map(move |pass| self.read_pass(pass))
    }

    pub fn with_open_ticket(self, to: &[u8]) -> Vec<u8> {
        with_ticket(to, &self.sign("ticket", &[to], TICKET_LIFE))
    }

    /// It grants nothing, so it needs no signature.
    pub(super) fn with_compare_ticket(to: &[u8], cookies: &str, sandbox_has_failed: bool) -> Vec<u8> {
        with_ticket(to, &format!("{cookies}-{}", u8::from(sandbox_has_failed)))
    }

    pub fn read_ticket<'t>(self, to: &[u8], ticket: &'t [u8]) -> Option<PageTicket<'t>> {
        match ticket {
            [cookies @ .., b'-', last] => Some(PageTicket::Compare { cookies, sandbox_has_failed: *last == b'1' }),
            _ => self.accepts(ticket, "ticket", &[to]).then_some(PageTicket::Open),
        }
    }

    pub(super) fn sign(self, purpose: &str, facts: &[&[u8]], life: Micros) -> String {
        self.keys.sign(&self.claim(purpose, facts), self.now, life)
    }

    pub(super) fn accepts(self, token: &[u8], purpose: &str, facts: &[&[u8]]) -> bool {
        self.keys.accepts(token, &self.claim(purpose, facts), self.now)
    }

    fn claim<'c>(&'c self, purpose: &'c str, facts: &[&'c [u8]]) -> SmallVec<[&'c [u8]; 5]> {
        [purpose.as_bytes(), self.site.as_bytes()].into_iter().chain(facts.iter().copied()).collect()
    }
}

/// SipHash under a new secret key, which takes no system call.
pub(super) fn random_id() -> u64 {
    RandomState::new().hash_one(())
}

/// The value of `Set-Cookie` that gives a browser its pass.
pub fn pass_cookie(pass: &str, scheme: Scheme) -> String {
    let (name, secure) = if scheme == Scheme::Https { (SECURE_PASS_COOKIE, "; Secure") } else { (PASS_COOKIE, "") };
    format!("{name}={pass}; Max-Age={}; Path=/; HttpOnly; SameSite=Lax{secure}", PASS_LIFE.ceil_seconds())
}

pub(super) fn passes(headers: Headers<'_>) -> impl Iterator<Item = &[u8]> {
    cookies(headers).filter(|(name, _)| is_pass(name)).map(|(_, value)| value).take(MAX_PASSES_TRIED)
}

/// A value of `Set-Cookie`. Each URL has a name of its own, so that several tabs do not undo each other.
pub(super) fn arrival_cookie(target: &[u8], value: &str, life: Micros) -> String {
    let is_plain = |path: &&str| path.len() < 500 && path.bytes().all(|byte| byte.is_ascii_graphic() && byte != b';');
    let path = str::from_utf8(split_query(target).0).ok().filter(is_plain).unwrap_or("/");
    format!("{}={value}; Max-Age={}; Path={path}; HttpOnly; SameSite=Lax", arrival_name(target), life.ceil_seconds())
}

pub(super) fn arrival_in<'a>(headers: Headers<'a>, target: &[u8]) -> Option<&'a [u8]> {
    headers.get(COOKIE)?;
    let mut arrivals = cookies(headers).filter(|(name, _)| name.starts_with(ARRIVAL_COOKIES.as_bytes())).peekable();
    let wanted = arrivals.peek().map(|_| arrival_name(target))?;
    arrivals.find(|(name, _)| *name == wanted.as_bytes()).map(|(_, value)| value)
}

fn arrival_name(target: &[u8]) -> String {
    format!("{ARRIVAL_COOKIES}{}", &sha256(target)[..8])
}

pub(super) fn has_strict_probe(headers: Option<Headers>) -> bool {
    headers.into_iter().flat_map(cookies).any(|(name, _)| name == b"robotgate-strict")
}

/// Six hex digits for the name of each cookie but ours.
pub(super) fn cookie_digest(headers: Option<Headers>) -> String {
    name_digests(headers).take(MAX_COOKIES_NOTED).collect()
}

/// Whether there is a cookie that was not there when `digest` was made.
pub(super) fn has_further_cookies(headers: Option<Headers>, digest: &[u8]) -> bool {
    name_digests(headers).any(|name| !digest.chunks(6).any(|noted| noted == name.as_bytes()))
}

fn name_digests(headers: Option<Headers>) -> impl Iterator<Item = String> {
    let names = headers.into_iter().flat_map(cookies).filter(|(name, _)| !is_ours(name));
    names.map(|(name, _)| sha256(name)[..6].to_owned())
}

fn is_ours(name: &[u8]) -> bool {
    is_pass(name) || name.starts_with(BRIEF_COOKIES.as_bytes())
}

fn is_pass(name: &[u8]) -> bool {
    name == PASS_COOKIE.as_bytes() || name == SECURE_PASS_COOKIE.as_bytes()
}

fn with_ticket(target: &[u8], ticket: &str) -> Vec<u8> {
    let separator: &[u8] = if target.contains(&b'?') { b"&" } else { b"?" };
    [target, separator, TICKET_PARAMETER.as_bytes(), ticket.as_bytes()].concat()
}

/// The URL without its ticket, and the ticket, which is always the last parameter.
pub fn split_ticket(url: &[u8]) -> Option<(&[u8], &[u8])> {
    let separator = memchr::memrchr2(b'?', b'&', url).filter(|at| url[..=*at].contains(&b'?'))?;
    Some((&url[..separator], url[separator + 1..].strip_prefix(TICKET_PARAMETER.as_bytes())?))
}

/// Our cookies, and a ticket in the URL or in `Referer`.
pub struct CheckMarks;

impl OwnMarks for CheckMarks {
    fn hide_in_target<'a>(&self, target: &'a [u8]) -> &'a [u8] {
        split_ticket(target).map_or(target, |(clean, _)| clean)
    }

    fn hide_in_headers<'a>(&self, headers: Headers<'a>, edits: &mut HeaderEdits<'a>) {
        if let Some((clean, _)) = headers.get(REFERER).and_then(split_ticket) {
            edits.set("Referer", clean);
        }
        let lines = || headers.get_all(COOKIE);
        static OURS: LazyLock<memmem::Finder> = LazyLock::new(|| memmem::Finder::new(PASS_COOKIE));
        if lines().all(|line| OURS.find(line).is_none()) {
            return;
        }
        let pairs = lines().flat_map(|line| line.split(|byte| *byte == b';')).map(<[u8]>::trim_ascii);
        let is_kept = |pair: &&[u8]| !pair.is_empty() && !pair.split(|byte| *byte == b'=').next().is_some_and(is_ours);
        let others = pairs.filter(is_kept).collect::<Vec<_>>().join(&b"; "[..]);
        edits.undo(COOKIE);
        edits.remove(COOKIE);
        if !others.is_empty() {
            edits.set("Cookie", others);
        }
    }
}
