//! Each count is kept three times: by the minute for a short while, by the hour, and by the day.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension};

use crate::stats::{Chart, floor};

pub const MINUTE: i64 = 60;
pub const HOUR: i64 = 3600;
pub const DAY: i64 = 86_400;

/// The step, and for how long it is kept, in seconds.
pub const TIERS: [(i64, i64); 3] = [(MINUTE, 3 * HOUR), (HOUR, 8 * DAY), (DAY, 30 * DAY)];

/// The time that a report covers.
pub struct Window {
    pub from: Timestamp,
    pub to: Timestamp,
    pub(super) step: i64,
    /// The start of each step in which robotgate ran, and for how many minutes it did.
    pub(super) recorded: Vec<(i64, i64)>,
}

/// Notes that robotgate is running. Says whether that is news for this minute.
pub fn note_running(database: &Connection, now: i64) -> Result<bool> {
    let mut known = database.prepare_cached("SELECT 1 FROM recorded WHERE step = ?1 AND start = ?2")?;
    if known.exists((MINUTE, floor(now, MINUTE)))? {
        return Ok(false);
    }
    for (step, _) in TIERS {
        database.execute(
            "INSERT INTO recorded VALUES (?1, ?2, ?3, 1) ON CONFLICT DO UPDATE SET minutes = minutes + 1",
            (step, floor(now, step), now),
        )?;
    }
    Ok(true)
}

/// Deletes what is too old.
///
/// Only time in which robotgate ran counts, so a clock that is briefly years ahead deletes next to nothing.
pub fn expire(database: &Connection, now: i64) -> Result<()> {
    TIERS.into_iter().try_for_each(|(step, kept_for)| keep_latest(database, now, step, kept_for))
}

/// Each step in which robotgate ran, and its start.
pub fn recorded_steps(database: &Connection) -> Result<Vec<(i64, i64)>> {
    let mut select = database.prepare_cached("SELECT step, start FROM recorded")?;
    Ok(select.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?)
}

/// Adds the times at which robotgate ran to another database.
pub fn copy(from: &Connection, to: &Connection) -> Result<()> {
    let mut add = to.prepare(
        "INSERT INTO recorded VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE SET minutes = min(minutes + ?4, ?1 / 60)",
    )?;
    let mut select = from.prepare("SELECT step, start, first, minutes FROM recorded")?;
    for row in select.query_map([], |row| <(i64, i64, i64, i64)>::try_from(row))? {
        add.execute(row?)?;
    }
    Ok(())
}

pub fn keep_latest(database: &Connection, now: i64, step: i64, kept_for: i64) -> Result<()> {
    let too_old: Option<i64> = database
        .prepare_cached(
            "SELECT start FROM recorded WHERE step = ?1 AND start <= ?2 ORDER BY start DESC LIMIT 1 OFFSET ?3",
        )?
        .query_row((step, now, kept_for / step + 1), |row| row.get(0))
        .optional()?;
    let Some(too_old) = too_old else { return Ok(()) };
    for table in ["recorded", "totals", "clients"] {
        database.execute(&format!("DELETE FROM {table} WHERE step = ?1 AND start <= ?2"), (step, too_old))?;
    }
    database.execute("REPLACE INTO tiers VALUES (?1, ?2)", (step, too_old + step))?;
    Ok(())
}

impl Window {
    /// Starts no earlier than the records do, and at a whole step of the finest tier that reaches back so far.
    pub(super) fn find(database: &Connection, to: Timestamp, period: Duration) -> Result<Self> {
        let now = to.as_second();
        let one_value = |sql, step| database.query_row(sql, [step], |row| row.get::<_, Option<i64>>(0));
        let first = one_value("SELECT min(first) FROM recorded WHERE step = ?1", DAY)?.unwrap_or(now).min(now);
        let wanted = first.max(now - period.as_secs() as i64);
        let mut step = DAY;
        for (finer, kept_for) in TIERS.into_iter().rev() {
            let kept_from = one_value("SELECT max(kept_from) FROM tiers WHERE step = ?1", finer)?;
            if now - wanted <= kept_for && kept_from.is_none_or(|kept_from| kept_from <= wanted) {
                step = finer;
            }
        }
        let recorded = database
            .prepare_cached("SELECT start, minutes FROM recorded WHERE step = ?1 AND start BETWEEN ?2 AND ?3")?
            .query_map((step, floor(wanted, step), now), |row| Ok((row.get(0)?, row.get(1)?)))?
            .collect::<Result<_, _>>()?;
        Ok(Self { from: Timestamp::from_second(first.max(floor(wanted, step)))?, to, step, recorded })
    }

    /// Has the gaps, and no requests yet.
    pub(super) fn empty_chart(&self) -> Chart {
        let mut chart = Chart::new(self.from, self.to, self.step);
        let (from, to) = (self.from.as_second(), self.to.as_second());
        for bar in &mut chart.bars {
            let seconds = bar.start.as_second()..bar.start.as_second() + chart.step_seconds;
            let recorded: i64 =
                self.recorded.iter().filter(|(start, _)| seconds.contains(start)).map(|(_, minutes)| minutes).sum();
            let minutes = to.min(seconds.end - 1) / MINUTE - from.max(seconds.start) / MINUTE + 1;
            bar.gap = recorded == 0;
            bar.missing_minutes = (minutes - recorded).max(0).unsigned_abs();
        }
        chart
    }
}
