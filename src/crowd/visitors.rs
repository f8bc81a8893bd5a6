//! Who has been here before, on all sites. A visitor is only a keyed hash and some times.

use foldhash::fast::RandomState;
use lru::LruCache;
use parking_lot::{Mutex, MutexGuard};
use serde::{Deserialize, Serialize};

use super::applicant::{Rank, Ranking};
use crate::time::{Micros, Monotonic, SECOND};

const SHARDS: usize = 64;

/// Each kind has a table of its own, so that no number of strangers can push a regular out.
const MAX_REGULARS: usize = SHARDS * 3500;
const MAX_ACCOUNTS: usize = SHARDS * 800;
const MAX_STRANGERS: usize = SHARDS * 1700;

/// Two requests that are so far apart make a regular. Most members of a crowd ask once.
const SECOND_VISIT: Micros = Micros::from_seconds(15);

/// For so long after a page, a visitor's other requests are its parts.
const PAGE_LOAD: Micros = Micros::from_seconds(15);

/// For so long the page may still be open. Its scripts cannot press a button.
const PAGE_LIFE: Micros = Micros::from_seconds(1800);

const REGULARS_KEPT_FOR: Micros = Micros::from_seconds(30 * 86_400);
const STRANGERS_KEPT_FOR: Micros = Micros::from_seconds(86_400);

/// The origin's time that a regular may use at once.
const BALANCE: Micros = Micros::from_seconds(10);

/// It takes so many seconds to earn one second of the balance.
const REFILL_SLOWNESS: u32 = 10;

/// A longer wait is the origin's fault, or a long poll's.
const MOST_FOR_A_REQUEST: Micros = SECOND;

/// Stands for "never" in half the room of an `Option`.
const LONG_AGO: Monotonic = Monotonic(Micros(i64::MIN / 2));

pub struct Visitors(Box<[Mutex<Shard>]>);

struct Shard {
    regulars: Table,
    accounts: Table,
    strangers: Table,
}

/// The visitor who has been away longest gives way.
struct Table {
    entries: LruCache<u64, Visitor, RandomState>,
    capacity: usize,
}

#[derive(Clone, Copy)]
struct Visitor {
    first_calm_visit: Monotonic,
    last_visit: Monotonic,
    last_page: Monotonic,
    balance_full_at: Monotonic,
}

/// What a request shows of who has sent it.
pub struct Credentials<'a> {
    /// A hash of the site, the address and the User-Agent.
    pub visitor: u64,
    pub accounts: &'a [Account],
    pub client: ClientKind,
    pub is_navigation: bool,
    /// Also for a request to which no button can be shown, such as a form's post.
    pub has_pressed: bool,
}

/// A sign-in.
#[derive(Clone, Copy)]
pub enum Account {
    /// A hash of the site and the cookie. It counts only if the origin was seen to give it.
    Cookie(u64),
    /// Its random number. Its signature is the proof.
    Pass(u64),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ClientKind {
    /// A browser, an app or a tool, or a search engine that is verified.
    Welcome,
    /// A search engine by its own word, or a browser that fetches ahead. It comes last unless it is a regular.
    Deferrable,
    Robot,
}

/// What an upgrade hands to the next release: each hash, with its last visit. Fields may be added, but never changed.
#[derive(Default, Serialize, Deserialize)]
pub struct RegularsCopy {
    by_address: Vec<(u64, Monotonic)>,
    by_account: Vec<(u64, Monotonic)>,
}

impl Default for Visitors {
    fn default() -> Self {
        let table =
            |all| Table { entries: LruCache::unbounded_with_hasher(Default::default()), capacity: all / SHARDS };
        let shard =
            |_| Shard { regulars: table(MAX_REGULARS), accounts: table(MAX_ACCOUNTS), strangers: table(MAX_STRANGERS) };
        Self((0..SHARDS).map(shard).map(Mutex::new).collect())
    }
}

impl Visitors {
    /// Ranks a request, and notes its visit. Only while the site `is_calm` can a visitor become a regular.
    pub fn rank(&self, credentials: &Credentials, is_calm: bool, now: Monotonic) -> Ranking {
        if credentials.client == ClientKind::Robot {
            return Ranking { rank: Rank::Robot, is_from_a_page: false, payer: None, spent: Micros::ZERO };
        }
        let id = credentials.visitor;
        let (known, is_regular) = match is_calm {
            true => self.shard(id).note_calm_visit(id, credentials.is_navigation, now),
            false => self.shard(id).note_guarded_visit(id, now),
        };
        let is_within = |time| !credentials.is_navigation && now - known.last_page < time;
        let (is_part, is_from_a_page) = (is_within(PAGE_LOAD), is_within(PAGE_LIFE));
        let accounts = credentials.accounts.iter().filter_map(|account| self.note_use_of(*account, now));
        let balances = accounts.chain(is_regular.then_some((id, known))).map(|(id, payer)| (payer.spent(now), id));
        if let Some((spent, payer)) = balances.min().filter(|(spent, _)| *spent < BALANCE) {
            return Ranking { rank: Rank::Regular, is_from_a_page, payer: Some(payer), spent };
        }
        let rank = match credentials.client {
            _ if is_part => Rank::Part,
            ClientKind::Deferrable => Rank::Robot,
            _ if credentials.has_pressed || is_from_a_page => Rank::Pressed,
            _ => Rank::Stranger,
        };
        Ranking { rank, is_from_a_page, payer: None, spent: Micros::ZERO }
    }

    /// Call for a page that the guard lets through. On a calm site, `rank` has noted it.
    pub fn note_page(&self, visitor: u64, now: Monotonic) {
        let shard = &mut *self.shard(visitor);
        match shard.regulars.entries.peek_mut(&visitor) {
            Some(regular) => regular.last_page = now,
            None => shard.strangers.visit(visitor, now).last_page = now,
        }
    }

    /// Notes a hash of a stranger and a path, and says whether it has come before.
    pub fn is_retry(&self, request: u64, now: Monotonic) -> bool {
        let strangers = &mut self.shard(request).strangers;
        let has_come = strangers.entries.contains(&request);
        strangers.visit(request, now);
        has_come
    }

    /// The origin has given somebody the cookie with this hash.
    pub fn sign_in(&self, cookie: u64, now: Monotonic) {
        self.shard(cookie).accounts.visit(cookie, now);
    }

    /// Takes the origin's time for one request from a regular's balance.
    pub(super) fn charge(&self, payer: u64, time: Micros, now: Monotonic) {
        let shard = &mut *self.shard(payer);
        if let Some(regular) = shard.regulars.entries.peek_mut(&payer).or(shard.accounts.entries.peek_mut(&payer)) {
            regular.balance_full_at = regular.balance_full_at.max(now) + time.min(MOST_FOR_A_REQUEST) * REFILL_SLOWNESS;
        }
    }

    pub fn forget_the_absent(&self, now: Monotonic) {
        for mut shard in self.0.iter().map(Mutex::lock) {
            shard.regulars.forget_before(now - REGULARS_KEPT_FOR);
            shard.accounts.forget_before(now - REGULARS_KEPT_FOR);
            shard.strangers.forget_before(now - STRANGERS_KEPT_FOR);
        }
    }

    /// How many regulars there are, with those who have signed in, and how many strangers.
    pub fn counts(&self) -> (usize, usize) {
        self.0.iter().map(Mutex::lock).fold((0, 0), |(regulars, strangers), shard| {
            let more = shard.regulars.entries.len() + shard.accounts.entries.len();
            (regulars + more, strangers + shard.strangers.entries.len())
        })
    }

    pub fn copy_regulars(&self) -> RegularsCopy {
        let mut copy = RegularsCopy::default();
        for shard in self.0.iter().map(Mutex::lock) {
            copy.by_address.extend(shard.regulars.last_visits());
            copy.by_account.extend(shard.accounts.last_visits());
        }
        copy
    }

    /// Takes another process's regulars. `shift` moves their times to our clock.
    pub fn merge_regulars(&self, copy: RegularsCopy, shift: Micros) {
        for (id, last_visit) in copy.by_address {
            self.shard(id).regulars.add_if_new(id, last_visit + shift);
        }
        for (id, last_visit) in copy.by_account {
            self.shard(id).accounts.add_if_new(id, last_visit + shift);
        }
    }

    fn note_use_of(&self, account: Account, now: Monotonic) -> Option<(u64, Visitor)> {
        match account {
            Account::Cookie(id) => Some((id, *self.shard(id).accounts.revisit(id, now)?)),
            Account::Pass(id) => Some((id, *self.shard(id).accounts.visit(id, now))),
        }
    }

    fn shard(&self, id: u64) -> MutexGuard<'_, Shard> {
        self.0[id as usize % SHARDS].lock()
    }
}

/// Both give what is known of the visitor, and whether that is a regular.
impl Shard {
    fn note_calm_visit(&mut self, id: u64, is_navigation: bool, now: Monotonic) -> (Visitor, bool) {
        let note_page = |visitor: &mut Visitor| {
            if is_navigation {
                visitor.last_page = now;
            }
            *visitor
        };
        if let Some(regular) = self.regulars.revisit(id, now) {
            return (note_page(regular), true);
        }
        let stranger = self.strangers.visit(id, now);
        if stranger.first_calm_visit == LONG_AGO {
            stranger.first_calm_visit = now;
        }
        let known = note_page(stranger);
        let is_back = now - known.first_calm_visit >= SECOND_VISIT;
        if is_back {
            self.strangers.entries.pop(&id);
            *self.regulars.visit(id, now) = known;
        }
        (known, is_back)
    }

    fn note_guarded_visit(&mut self, id: u64, now: Monotonic) -> (Visitor, bool) {
        match self.regulars.revisit(id, now) {
            Some(regular) => (*regular, true),
            None => (self.strangers.revisit(id, now).map_or(Visitor::UNKNOWN, |stranger| *stranger), false),
        }
    }
}

impl Table {
    /// Adds the visitor if need be.
    fn visit(&mut self, id: u64, now: Monotonic) -> &mut Visitor {
        if self.entries.len() >= self.capacity && !self.entries.contains(&id) {
            self.entries.pop_lru();
        }
        let visitor = self.entries.get_or_insert_mut(id, || Visitor::UNKNOWN);
        visitor.last_visit = now;
        visitor
    }

    fn revisit(&mut self, id: u64, now: Monotonic) -> Option<&mut Visitor> {
        let visitor = self.entries.get_mut(&id)?;
        visitor.last_visit = now;
        Some(visitor)
    }

    fn add_if_new(&mut self, id: u64, last_visit: Monotonic) {
        if !self.entries.contains(&id) {
            self.visit(id, last_visit);
        }
    }

    fn forget_before(&mut self, time: Monotonic) {
        while self.entries.peek_lru().is_some_and(|(_, visitor)| visitor.last_visit < time) {
            self.entries.pop_lru();
        }
    }

    /// The oldest first.
    fn last_visits(&self) -> impl Iterator<Item = (u64, Monotonic)> {
        self.entries.iter().rev().map(|(id, visitor)| (*id, visitor.last_visit))
    }
}

impl Visitor {
    const UNKNOWN: Self =
        Self { first_calm_visit: LONG_AGO, last_visit: LONG_AGO, last_page: LONG_AGO, balance_full_at: LONG_AGO };

    fn spent(&self, now: Monotonic) -> Micros {
        (self.balance_full_at - now).max(Micros::ZERO) / REFILL_SLOWNESS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: i64 = 86_400;

    fn at(second: i64) -> Monotonic {
        Monotonic(Micros::from_seconds(second))
    }

    fn page(visitor: u64) -> Credentials<'static> {
        Credentials { visitor, accounts: &[], client: ClientKind::Welcome, is_navigation: true, has_pressed: false }
    }

    fn with_a_regular() -> Visitors {
        let visitors = Visitors::default();
        let ranks = [0, 14, 15].map(|second| visitors.rank(&page(1), true, at(second)).rank);
        assert_eq!(ranks, [Rank::Stranger, Rank::Stranger, Rank::Regular]);
        visitors
    }

    #[test]
    fn nobody_becomes_a_regular_under_the_guard_and_no_robot_ever_does() {
        let visitors = Visitors::default();
        let robot = Credentials { client: ClientKind::Robot, ..page(2) };
        for second in [0, 20, 40] {
            assert_eq!(visitors.rank(&page(1), false, at(second)).rank, Rank::Stranger);
            visitors.note_page(1, at(second));
            assert_eq!(visitors.rank(&robot, true, at(second)).rank, Rank::Robot);
        }
        assert_eq!(visitors.rank(&page(1), true, at(60)).rank, Rank::Stranger, "this is its first calm visit");
    }

    #[test]
    fn what_follows_a_page_is_its_part_and_later_needs_no_button() {
        let visitors = Visitors::default();
        visitors.note_page(1, at(0));
        let call = Credentials { is_navigation: false, ..page(1) };
        assert_eq!(visitors.rank(&page(1), false, at(1)).rank, Rank::Stranger);
        let ranks = [1, 60, 3600].map(|second| visitors.rank(&call, false, at(second)).rank);
        assert_eq!(ranks, [Rank::Part, Rank::Pressed, Rank::Stranger]);
    }

    #[test]
    fn an_overdrawn_regular_is_a_stranger_until_the_balance_refills() {
        let visitors = with_a_regular();
        let rank = |second| visitors.rank(&page(1), false, at(second)).rank;
        (0..9).for_each(|_| visitors.charge(1, Micros::from_seconds(30), at(20)));
        assert_eq!(rank(20), Rank::Regular, "no request costs over a second");
        (0..2).for_each(|_| visitors.charge(1, SECOND, at(20)));
        assert_eq!([rank(29), rank(31)], [Rank::Stranger, Rank::Regular]);
    }

    #[test]
    fn a_cookie_counts_at_any_address_but_only_if_the_origin_gave_it() {
        let visitors = Visitors::default();
        visitors.sign_in(100, at(0));
        let rank = |account| visitors.rank(&Credentials { accounts: &[account], ..page(1) }, false, at(1)).rank;
        let ranks = [Account::Cookie(100), Account::Cookie(101), Account::Pass(102)].map(rank);
        assert_eq!(ranks, [Rank::Regular, Rank::Stranger, Rank::Regular]);
        (0..11).for_each(|_| visitors.charge(100, SECOND, at(1)));
        assert_eq!(rank(Account::Cookie(100)), Rank::Stranger);
    }

    #[test]
    fn strangers_fill_only_their_own_table() {
        let visitors = with_a_regular();
        for visitor in 2..2 * MAX_STRANGERS as u64 {
            visitors.rank(&page(visitor), true, at(20));
        }
        assert_eq!(visitors.counts(), (1, MAX_STRANGERS));
        visitors.forget_the_absent(at(2 * DAY));
        assert_eq!(visitors.counts(), (1, 0));
    }

    #[test]
    fn a_regular_is_kept_for_thirty_days_after_each_visit_and_across_an_upgrade() {
        let (old, new) = (with_a_regular(), Visitors::default());
        new.merge_regulars(old.copy_regulars(), Micros::from_seconds(-15));
        let rank_on = |day| {
            new.forget_the_absent(at(day * DAY));
            new.rank(&page(1), false, at(day * DAY)).rank
        };
        assert_eq!([29, 58, 89].map(rank_on), [Rank::Regular, Rank::Regular, Rank::Stranger]);
    }
}
