//! Where the history is at the moment: in its file, or in memory for as long as that cannot be opened.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rusqlite::{Connection, TransactionBehavior};

use super::database::{self, Capacity, is_damage, is_read_only};
use super::{counts, refusals, tiers};
use crate::state::set_database_aside;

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
        let database = database::open_in_memory()?;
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
                (self.database, self.file) = (database::open_in_memory()?, None);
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
            (self.database, self.file) = (database::open_in_memory()?, None);
        }
        Ok(())
    }

    /// Takes along what has been saved in memory meanwhile.
    fn move_to_file(&mut self) -> Result<()> {
        let Some(path) = &self.path else { return Ok(()) };
        let mut in_file = database::open_file(path)?;
        if !tiers::recorded_steps(&self.database)?.is_empty() {
            let parts = [tiers::copy, counts::copy, refusals::copy];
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
