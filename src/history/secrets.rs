//! Rewrites the rows whose paths were saved with their secrets, as earlier releases saved them.
//!
//! Rows are read without a lock, and replaced only if no other process has changed them meanwhile.

use anyhow::Result;
use rusqlite::types::Value;
use rusqlite::{Connection, Params, TransactionBehavior, params_from_iter};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::stats::{ClientActivity, RefusalRecord};

/// Says whether any had a secret.
pub fn clean_refusals(database: &mut Connection) -> Result<bool> {
    let changes = find_changes(database, "SELECT data, id FROM refusals", [], RefusalRecord::remove_secrets)?;
    apply(database, "UPDATE refusals SET data = ?1 WHERE (data, id) = (?2, ?3)", changes)
}

/// For the clients of one step and its start. Says whether any had a secret.
pub fn clean_clients(database: &mut Connection, step: (i64, i64)) -> Result<bool> {
    let select = r#"SELECT data, step, start, site, kind, name FROM clients
                    WHERE (step, start) = (?1, ?2) AND instr(data, '"samples":["')"#;
    let changes = find_changes(database, select, step, ClientActivity::remove_secrets)?;
    let update = "UPDATE clients SET data = ?1 WHERE (data, step, start, site, kind, name) = (?2, ?3, ?4, ?5, ?6, ?7)";
    apply(database, update, changes)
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
