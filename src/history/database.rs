//! Opens the database, and tells its size and its errors.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use rusqlite::{Connection, ErrorCode};

use crate::state::prepare_database_files;

const FORMAT: u32 = 1;

/// Keys start with the time, so that each save touches few pages. `data` is JSON.
const TABLES: &str = "
    CREATE TABLE IF NOT EXISTS tiers (step INTEGER PRIMARY KEY, kept_from INTEGER NOT NULL);
    CREATE TABLE IF NOT EXISTS recorded (
        step INTEGER, start INTEGER, first INTEGER NOT NULL, minutes INTEGER NOT NULL, PRIMARY KEY (step, start)
    ) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS totals (
        step INTEGER, start INTEGER, site TEXT, data TEXT NOT NULL, PRIMARY KEY (step, start, site)
    ) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS clients (
        step INTEGER, start INTEGER, site TEXT, kind TEXT, name TEXT, weight INTEGER NOT NULL, data TEXT NOT NULL,
        PRIMARY KEY (step, start, site, kind, name)
    ) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS refusals (
        id INTEGER PRIMARY KEY, site TEXT NOT NULL, client_group TEXT NOT NULL, network TEXT NOT NULL,
        time INTEGER NOT NULL, data TEXT NOT NULL
    );
    CREATE INDEX IF NOT EXISTS refusals_by_site ON refusals (site);
    CREATE INDEX IF NOT EXISTS refusals_by_source ON refusals (site, client_group, network);
    CREATE INDEX IF NOT EXISTS refusals_by_time ON refusals (time);
";

/// With a write-ahead log, a kill or a power cut can lose the last changes but cannot damage the file.
/// `secure_delete` overwrites the addresses that have expired.
const SETTINGS: &str = "
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    PRAGMA journal_size_limit = 4194304;
    PRAGMA secure_delete = ON;
    PRAGMA temp_store = MEMORY;
    PRAGMA cache_size = -1024;
";

/// How long to wait for another process that is writing.
const LOCK_PATIENCE: Duration = Duration::from_secs(2);

#[derive(Clone, Copy)]
pub struct Capacity {
    pub bytes: i64,
    pub refusals: i64,
}

impl Capacity {
    pub const ON_DISK: Self = Self { bytes: 256 << 20, refusals: 50_000 };
    pub const IN_MEMORY: Self = Self { bytes: 32 << 20, refusals: 5000 };
}

pub fn open_file(path: &Path) -> Result<Connection> {
    prepare_database_files(path)?;
    prepare(Connection::open(path)?)
}

pub fn open_in_memory() -> Result<Connection> {
    prepare(Connection::open_in_memory()?)
}

fn prepare(database: Connection) -> Result<Connection> {
    database.busy_timeout(LOCK_PATIENCE)?;
    database.set_prepared_statement_cache_capacity(32);
    let format: u32 = database.pragma_query_value(None, "user_version", |row| row.get(0))?;
    ensure!(format <= FORMAT, "its format {format} is from a later version");
    database.execute_batch(SETTINGS)?;
    if format < FORMAT {
        database.execute_batch(&format!("BEGIN IMMEDIATE; {TABLES} PRAGMA user_version = {FORMAT}; COMMIT;"))?;
    }
    Ok(database)
}

pub fn is_damage(error: &anyhow::Error) -> bool {
    matches!(code_of(error), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
}

pub fn is_read_only(error: &anyhow::Error) -> bool {
    code_of(error) == Some(ErrorCode::ReadOnly)
}

fn code_of(error: &anyhow::Error) -> Option<ErrorCode> {
    error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code)
}

pub fn used_bytes(database: &Connection) -> Result<i64> {
    let value = |name| database.pragma_query_value(None, name, |row| row.get::<_, i64>(0));
    Ok((value("page_count")? - value("freelist_count")?) * value("page_size")?)
}
