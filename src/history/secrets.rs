//! Rewrites the rows whose paths were saved with their secrets, as earlier releases saved them.
//!
//! Rows are read without a lock, and replaced only if no other process has changed them meanwhile.

use anyhow::Result;
use rusqlite::types::Value;
use rusqlite::{Connection, Params, TransactionBehavior, params_from_iter};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::stats::{ClientActivity, RefusalRecord};

const REFUSALS_IN_A_PART: i64 = 500;

/// Few enough rows that nobody waits long for the history while they are looked at.
pub enum Part {
    /// The first id.
    Refusals(i64),
    /// A step, its start, and a site.
    Clients(i64, i64, String),
}

pub fn parts_of_refusals(database: &Connection) -> Result<Vec<Part>> {
    let mut select = database.prepare_cached("SELECT DISTINCT id - id % ?1 FROM refusals")?;
    Ok(select.query_map([REFUSALS_IN_A_PART], |row| row.get(0).map(Part::Refusals))?.collect::<Result<_, _>>()?)
}

pub fn parts_of_step(database: &Connection, (step, start): (i64, i64)) -> Result<Vec<Part>> {
    let mut select = database.prepare_cached("SELECT site FROM totals WHERE (step, start) = (?1, ?2)")?;
    let parts = select.query_map((step, start), |row| Ok(Part::Clients(step, start, row.get(0)?)))?;
    Ok(parts.collect::<Result<_, _>>()?)
}

/// Says whether any row had a secret.
pub fn clean(database: &mut Connection, part: &Part) -> Result<bool> {
    match part {
        Part::Refusals(first) => {
            let select = "SELECT data, id FROM refusals WHERE id >= ?1 AND id < ?1 + ?2";
            let changes = find_changes(database, select, (first, REFUSALS_IN_A_PART), RefusalRecord::remove_secrets)?;
            apply(database, "UPDATE refusals SET data = ?1 WHERE (data, id) = (?2, ?3)", changes)
        }
        Part::Clients(step, start, site) => {
            let select = r#"SELECT data, step, start, site, kind, name FROM clients
                            WHERE (step, start, site) = (?1, ?2, ?3)
                            AND (instr(data, '"samples":["') OR instr(data, '://') OR instr(data, '?'))"#;
            let changes = find_changes(database, select, (step, start, site), ClientActivity::remove_secrets)?;
            let update =
                "UPDATE clients SET data = ?1 WHERE (data, step, start, site, kind, name) = (?2, ?3, ?4, ?5, ?6, ?7)";
            apply(database, update, changes)
        }
    }
}

/// `select` gives `data` and then the key. A change is the clean data, followed by that row.
fn find_changes<T: Serialize + DeserializeOwned>(
    database: &Connection,
    select: &str,
    parameters: impl Params,
    remove_secrets: fn(&mut T),
) -> Result<Vec<Vec<Value>>> {
    let (mut select, mut changes) = (database.prepare_cached(select)?, Vec::new());
    let columns = select.column_count();
    let mut rows = select.query(parameters)?;
    while let Some(row) = rows.next()? {
        let Ok(mut record) = serde_json::from_str::<T>(&row.get::<_, String>(0)?) else { continue };
        // Not the saved text, which may differ by the fields that have been added since.
        let before = serde_json::to_string(&record)?;
        remove_secrets(&mut record);
        let clean = serde_json::to_string(&record)?;
        if clean != before {
            let saved = (0..columns).map(|column| row.get(column));
            changes.push(std::iter::once(Ok(clean.into())).chain(saved).collect::<Result<_, _>>()?);
        }
    }
    Ok(changes)
}

fn apply(database: &mut Connection, update: &str, changes: Vec<Vec<Value>>) -> Result<bool> {
    if changes.is_empty() {
        return Ok(false);
    }
    let transaction = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
    for change in changes {
        transaction.prepare_cached(update)?.execute(params_from_iter(change))?;
    }
    transaction.commit()?;
    Ok(true)
}
