//! What a full database gives up, and in which order.
//!
//! What clients can grow goes first, where there is most of it. A day's totals go last, and no traffic can bring that
//! about: they take the same room however many requests they count.

use anyhow::Result;
use rusqlite::Connection;

use super::database::Capacity;
use super::tiers::{self, DAY, HOUR, MINUTE};
use super::{counts, refusals};
use crate::stats::NameKind;

#[derive(Clone, Copy)]
pub enum Cut {
    /// Keeps so many of the heaviest unlisted names for each site in each step, in the tiers up to this step.
    UnlistedNames(i64, i64),
    /// Keeps so many of the heaviest names of each kind for each site in each step.
    Names(i64),
    /// Keeps the refusals within their share of the bytes.
    Refusals,
    /// Keeps a tier for so many seconds.
    Tier(i64, i64),
}

pub const IN_ORDER: &[Cut] = &[
    Cut::UnlistedNames(100, HOUR),
    Cut::UnlistedNames(25, HOUR),
    Cut::UnlistedNames(100, DAY),
    Cut::Refusals,
    Cut::UnlistedNames(25, DAY),
    Cut::UnlistedNames(5, HOUR),
    Cut::Names(100),
    Cut::Tier(HOUR, 4 * DAY),
    Cut::Tier(MINUTE, HOUR),
    Cut::Tier(HOUR, DAY),
    Cut::Tier(MINUTE, 0),
    Cut::Tier(HOUR, 0),
    Cut::UnlistedNames(5, DAY),
    Cut::Names(50),
    Cut::Names(25),
    Cut::Names(10),
    Cut::Names(5),
    Cut::Names(2),
    Cut::Names(0),
    Cut::Tier(DAY, 24 * DAY),
    Cut::Tier(DAY, 16 * DAY),
    Cut::Tier(DAY, 8 * DAY),
    Cut::Tier(DAY, 4 * DAY),
    Cut::Tier(DAY, DAY),
];

/// The refusals' text may take one part in so many. Only very long paths and names reach that.
const REFUSALS_SHARE: i64 = 8;

impl Cut {
    pub fn apply(self, database: &Connection, now: i64, capacity: Capacity) -> Result<()> {
        match self {
            Self::UnlistedNames(most, up_to) => counts::shorten_lists(database, most, up_to, Some(NameKind::Unlisted)),
            Self::Names(most) => counts::shorten_lists(database, most, DAY, None),
            Self::Refusals => refusals::keep_within(database, capacity.bytes / REFUSALS_SHARE),
            Self::Tier(step, kept_for) => tiers::keep_latest(database, now, step, kept_for),
        }
    }
}
