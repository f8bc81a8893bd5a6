//! Passes and tickets, which are signed and need no storage.

use std::hash::{BuildHasher, RandomState};

use jiff::Timestamp;
use smallvec::SmallVec;

use super::marks::{PASS_LIFE, passes, with_ticket};
use crate::message::Request;
use crate::store::SigningKeys;
use crate::time::Micros;

const TICKET_LIFE: Micros = Micros::from_seconds(60);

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
