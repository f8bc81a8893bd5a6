//! A request that asks for a place, as the guard sees it.

use enum_map::Enum;
use strum::IntoStaticStr;

use crate::time::Micros;

/// Places go in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Enum, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Rank {
    /// Was here while the site was calm, or has signed in.
    Regular,
    /// A style, a script or a call of a page that a stranger has just been given.
    Part,
    /// Has pressed the button, or could not be shown one.
    Pressed,
    Stranger,
    Robot,
}

/// What is remembered of a request's visitor.
#[derive(Clone, Copy, Debug)]
pub struct Ranking {
    pub rank: Rank,
    /// It is no page, and follows one that may still be open.
    pub is_from_a_page: bool,
    /// The regular whose balance pays, by the hash that the table of visitors knows.
    pub payer: Option<u64>,
    /// How much of that balance is spent.
    pub spent: Micros,
}

#[derive(Clone, Copy, Debug)]
pub struct Applicant {
    pub ranking: Ranking,
    /// As in its credentials.
    pub visitor: u64,
    /// A browser is opening it.
    pub is_navigation: bool,
    /// A stranger has asked for the same path before, as a program does that is turned away. Known only under the guard.
    pub is_retry: bool,
    /// By the group `*` of robots.txt.
    pub is_disallowed: bool,
    /// The time until its answer includes the client's sending, so it says nothing about the origin.
    pub has_body: bool,
    /// If it is at the origin from before the guard when a crowd is found, it is not waited for.
    pub may_be_cut_off: bool,
}

impl Applicant {
    /// Whether it counts as demand.
    pub fn is_visit(&self) -> bool {
        self.is_navigation || self.ranking.rank != Rank::Regular && !self.ranking.is_from_a_page
    }

    /// Whether the guard holds it to the allowance that all strangers share.
    pub fn is_rationed(&self) -> bool {
        self.is_disallowed && self.ranking.rank >= Rank::Stranger
    }

    /// What crowds mostly ask for: a disallowed path, with no visit to the site before.
    pub(super) fn is_unwanted(&self) -> bool {
        self.is_disallowed && self.ranking.rank >= Rank::Pressed && !self.ranking.is_from_a_page
    }

    /// Whether a long wait for its answer may cost the origin nothing, as with a long poll.
    pub(super) fn may_be_idle(&self) -> bool {
        !self.is_navigation && !self.is_unwanted() && self.ranking.rank != Rank::Robot
    }
}
