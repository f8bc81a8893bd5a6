//! The crowds of the last thirty days: when each began and ended, and what it asked for.

use anyhow::Result;
use rusqlite::Connection;

use crate::stats::CrowdRecord;

/// Releases that do not know this table leave it alone, so it needs no new format.
pub const TABLE: &str = "
    CREATE TABLE IF NOT EXISTS crowds (
        site TEXT, began INTEGER, ended INTEGER NOT NULL, requests INTEGER NOT NULL, data TEXT NOT NULL,
        PRIMARY KEY (site, began)
    )";

const MAX_OF_A_SITE: i64 = 50;
const MAX_OF_ALL_SITES: i64 = 1000;

/// A crowd is saved again and again while it lasts. Where two processes have seen it, the larger part's lists stay.
pub fn add(database: &Connection, site: &str, crowds: &[CrowdRecord]) -> Result<()> {
    for crowd in crowds {
        let (began, ended) = (crowd.began.as_second(), crowd.ended.as_second());
        database
            .prepare_cached(
                "INSERT INTO crowds VALUES (?1, ?2, ?3, ?4, ?5) ON CONFLICT DO UPDATE
                 SET ended = max(ended, ?3), data = iif(?4 >= requests, ?5, data), requests = max(requests, ?4)",
            )?
            .execute((site, began, ended, crowd.lists.requests as i64, serde_json::to_string(crowd)?))?;
        database
            .prepare_cached(
                "DELETE FROM crowds WHERE rowid IN (
                     SELECT rowid FROM crowds WHERE site = ?1 ORDER BY began DESC LIMIT -1 OFFSET ?2
                 )",
            )?
            .execute((site, MAX_OF_A_SITE))?;
    }
    Ok(())
}

/// Deletes the crowds of the days that the history no longer has, and the oldest if there are too many.
pub fn expire(database: &Connection) -> Result<()> {
    database
        .prepare_cached(
            "DELETE FROM crowds WHERE ended < (SELECT min(start) FROM recorded)
             OR rowid IN (SELECT rowid FROM crowds ORDER BY ended DESC LIMIT -1 OFFSET ?1)",
        )?
        .execute([MAX_OF_ALL_SITES])?;
    Ok(())
}

/// Adds all crowds to another database.
pub fn copy(from: &Connection, to: &Connection) -> Result<()> {
    let mut select = from.prepare("SELECT DISTINCT site FROM crowds")?;
    for site in select.query_map([], |row| row.get::<_, String>(0))? {
        let site = site?;
        add(to, &site, &of_site(from, &site)?)?;
    }
    Ok(())
}

/// The latest first.
pub fn of_site(database: &Connection, site: &str) -> Result<Vec<CrowdRecord>> {
    let mut select = database.prepare_cached("SELECT ended, data FROM crowds WHERE site = ?1 ORDER BY began DESC")?;
    let rows: Vec<(i64, String)> = select.query_map([site], |row| row.try_into())?.collect::<Result<_, _>>()?;
    let parse = |(ended, data): &(i64, String)| {
        let crowd: CrowdRecord = serde_json::from_str(data).ok()?;
        Some(CrowdRecord { ended: crowd.ended.max(jiff::Timestamp::from_second(*ended).ok()?), ..crowd })
    };
    Ok(rows.iter().filter_map(parse).collect())
}
