//! The database, and where it is at the moment: in its file, or in memory for as long as that cannot be opened.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use rusqlite::{Connection, ErrorCode, TransactionBehavior};

use super::{counts, crowds, refusals, tiers};
use crate::state::{prepare_database_files, set_database_aside};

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

pub struct Storage {
    database: Connection,
    /// `None` without a state directory, and once the history is closed.
    path: Option<PathBuf>,
    /// `None` while the database is in memory.
    file: Option<OpenFile>,
    file_capacity: Capacity,
    /// Why the history is in memory though there is a state directory.
    pub open_problem: Option<String>,
    /// A file has been opened, or written to by another process, since secrets were last removed from it.
    pub may_hold_secrets: bool,
}

struct OpenFile {
    identity: Option<(u64, u64)>,
    /// SQLite settles that when it opens a file, and never looks again.
    is_read_only: bool,
}

impl Storage {
    pub fn open(path: Option<PathBuf>, file_capacity: Capacity) -> Result<Self> {
        let database = open_in_memory()?;
        let mut storage =
            Self { database, path, file: None, file_capacity, open_problem: None, may_hold_secrets: false };
        storage.reopen_if_needed()?;
        Ok(storage)
    }

    pub fn capacity(&self) -> Capacity {
        if self.file.is_some() { self.file_capacity } else { Capacity::IN_MEMORY }
    }

    pub fn place(&self) -> String {
        self.path.as_ref().filter(|_| self.file.is_some()).map_or("memory".into(), |path| path.display().to_string())
    }

    /// If the file turns out to be damaged, a new one takes its place and the work is done on that.
    pub fn run<T>(&mut self, mut work: impl FnMut(&mut Connection) -> Result<T>) -> Result<T> {
        let outcome = work(&mut self.database);
        match (&outcome, &mut self.file) {
            (Err(error), Some(_)) if is_damage(error) => {
                (self.database, self.file) = (open_in_memory()?, None);
                let opened = self.start_anew(error);
                self.note_opening(opened);
                return work(&mut self.database);
            }
            (Err(error), Some(file)) => file.is_read_only |= is_read_only(error),
            _ => {}
        }
        outcome
    }

    /// As [`Self::run`], in one transaction.
    pub fn change<T>(&mut self, mut work: impl FnMut(&Connection) -> Result<T>) -> Result<T> {
        self.run(|database| in_transaction(database, &mut work))
    }

    /// Tries again a file that could not be opened or written, and follows one that was deleted or replaced.
    pub fn reopen_if_needed(&mut self) -> Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        if self.file.as_ref().is_some_and(|file| !file.is_read_only && file.identity == identity_of(path)) {
            return Ok(());
        }
        if self.file.is_some() && identity_of(path).is_none() {
            tracing::warn!("{} has been deleted, so the history starts anew", path.display());
        }
        self.leave_file()?;
        let opened = match self.move_to_file() {
            Err(error) if is_damage(&error) => self.start_anew(&error),
            opened => opened,
        };
        self.note_opening(opened);
        Ok(())
    }

    /// Moves what is in the write-ahead log into the file, and empties the log.
    pub fn checkpoint(&self) -> Result<()> {
        Ok(self.database.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?)
    }

    /// The file alone then holds the history.
    pub fn close(&mut self) -> Result<()> {
        self.path = None;
        self.leave_file()
    }

    fn leave_file(&mut self) -> Result<()> {
        if self.file.is_some() {
            // Closing does this too, but not while another program has the file open, nor for a file that has moved.
            _ = self.checkpoint();
            (self.database, self.file) = (open_in_memory()?, None);
        }
        Ok(())
    }

    /// Takes along what has been saved in memory meanwhile.
    fn move_to_file(&mut self) -> Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        let mut in_file = open_file(path)?;
        if !tiers::recorded_steps(&self.database)?.is_empty() {
            let parts = [tiers::copy, counts::copy, refusals::copy, crowds::copy];
            in_transaction(&mut in_file, |to| parts.iter().try_for_each(|copy| copy(&self.database, to)))?;
        }
        self.file = Some(OpenFile { identity: identity_of(path), is_read_only: false });
        (self.database, self.may_hold_secrets) = (in_file, true);
        Ok(())
    }

    fn start_anew(&mut self, damage: &anyhow::Error) -> Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        let aside = set_database_aside(path)?;
        tracing::warn!("{}: {damage}; it is now {}, and the history starts anew", path.display(), aside.display());
        self.move_to_file()
    }

    fn note_opening(&mut self, opened: Result<()>) {
        let problem = opened.err().zip(self.path.as_ref()).map(|(error, path)| {
            format!("cannot open {}: {error}; until that works, the history will not outlast a restart", path.display())
        });
        match (&problem, &self.open_problem) {
            (Some(problem), None) => tracing::warn!("{problem}"),
            (None, Some(_)) => tracing::info!("the history is now in {}", self.place()),
            _ => {}
        }
        self.open_problem = problem;
    }
}

fn in_transaction<T>(database: &mut Connection, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
    let transaction = database.transaction_with_behavior(TransactionBehavior::Immediate)?;
    let outcome = work(&transaction)?;
    transaction.commit()?;
    Ok(outcome)
}

fn identity_of(path: &Path) -> Option<(u64, u64)> {
    std::fs::metadata(path).ok().map(|file| (file.dev(), file.ino()))
}

#[derive(Clone, Copy)]
pub struct Capacity {
    pub bytes: i64,
    pub refusals: i64,
}

impl Capacity {
    pub const ON_DISK: Self = Self { bytes: 256 << 20, refusals: 50_000 };
    pub const IN_MEMORY: Self = Self { bytes: 32 << 20, refusals: 5000 };
}

fn open_file(path: &Path) -> Result<Connection> {
    prepare_database_files(path)?;
    prepare(Connection::open(path)?)
}

fn open_in_memory() -> Result<Connection> {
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
    database.execute_batch(crowds::TABLE)?;
    Ok(database)
}

fn is_damage(error: &anyhow::Error) -> bool {
    matches!(code_of(error), Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase))
}

fn is_read_only(error: &anyhow::Error) -> bool {
    code_of(error) == Some(ErrorCode::ReadOnly)
}

fn code_of(error: &anyhow::Error) -> Option<ErrorCode> {
    error.downcast_ref().and_then(rusqlite::Error::sqlite_error_code)
}

pub fn used_bytes(database: &Connection) -> Result<i64> {
    let value = |name| database.pragma_query_value(None, name, |row| row.get::<_, i64>(0));
    Ok((value("page_count")? - value("freelist_count")?) * value("page_size")?)
}
