//! Saves what the sites have counted, and reads it back for the status page.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use parking_lot::Mutex;
use rusqlite::{Connection, TransactionBehavior};

use super::counts;
use super::database::{self, Capacity, is_damage};
use super::refusals::{self, FoundRefusals};
use super::search::Search;
use super::tiers::{self, Window};
use crate::state::{StateDir, set_database_aside};
use crate::stats::{Activity, Chart, SiteStats};

type SiteActivity = (Arc<str>, Activity);

pub struct History {
    storage: Mutex<Storage>,
    /// Apart from the storage, so that a scrape need not wait for a stalled disk.
    is_ok: AtomicBool,
}

struct Storage {
    database: Connection,
    /// `None` in memory.
    path: Option<PathBuf>,
    capacity: Capacity,
    /// Taken from the sites at this time, and not yet saved. Until it is, they go on counting by themselves.
    unsaved: Option<(Timestamp, Vec<SiteActivity>)>,
    /// Why the history is in memory though there is a state directory.
    open_problem: Option<String>,
    save_problem: Option<String>,
    has_expired_addresses: bool,
}

impl History {
    /// Without a state directory that works, the history lasts as long as the process.
    pub fn open(dir: Option<&StateDir>) -> Result<Self> {
        let storage = Storage::open(dir.map(StateDir::history))?;
        Ok(Self { is_ok: storage.open_problem.is_none().into(), storage: Mutex::new(storage) })
    }

    #[cfg(test)]
    pub(super) fn with_capacity(self, capacity: Capacity) -> Self {
        self.storage.lock().capacity = capacity;
        self
    }

    /// Call at least once a minute. A minute without a call is a gap.
    pub fn save<'a>(
        &self,
        now: Timestamp,
        keep_addresses: Duration,
        sites: impl Iterator<Item = (&'a Arc<str>, &'a SiteStats)>,
    ) {
        let storage = &mut *self.storage.lock();
        let saved = storage.save_unsaved(keep_addresses).and_then(|()| {
            let activities = sites.map(|(name, stats)| (Arc::clone(name), stats.take_activity()));
            storage.unsaved = Some((now, activities.filter(|(_, activity)| !activity.is_empty()).collect()));
            storage.save_unsaved(keep_addresses)
        });
        storage.note_result(saved);
        self.is_ok.store(storage.open_problem.is_none() && storage.save_problem.is_none(), Relaxed);
    }

    pub fn is_ok(&self) -> bool {
        self.is_ok.load(Relaxed)
    }

    pub fn problems(&self) -> Vec<String> {
        let storage = self.storage.lock();
        storage.open_problem.iter().chain(&storage.save_problem).cloned().collect()
    }

    pub fn window(&self, now: Timestamp, period: Duration) -> Result<Window> {
        self.read(|database| Window::find(database, now, period))
    }

    /// Without `is_detailed`, it has no clients and no refusals.
    pub fn activity(&self, window: &Window, site: &str, is_detailed: bool) -> Result<(Activity, Chart)> {
        self.read(|database| {
            let (mut totals, chart) = counts::read_totals(database, window, site)?;
            if !is_detailed {
                return Ok((Activity { totals, ..Activity::default() }, chart));
            }
            let (clients, is_cut) = counts::read_clients(database, window, site)?;
            totals.names_are_cut |= is_cut;
            Ok((Activity { totals, clients, refusals: refusals::latest(database, site)? }, chart))
        })
    }

    pub fn find_refusals(&self, site: Option<&str>, search: &Search) -> Result<FoundRefusals> {
        self.read(|database| refusals::find(database, site, search))
    }

    fn read<T>(&self, query: impl Fn(&Connection) -> Result<T>) -> Result<T> {
        let storage = &mut *self.storage.lock();
        match query(&storage.database) {
            Err(error) if is_damage(&error) => storage.start_anew(&error).and_then(|()| query(&storage.database)),
            read => read,
        }
    }
}

impl Storage {
    fn open(path: Option<PathBuf>) -> Result<Self> {
        let mut storage = Self {
            database: database::open_in_memory()?,
            path,
            capacity: Capacity::IN_MEMORY,
            unsaved: None,
            open_problem: None,
            save_problem: None,
            has_expired_addresses: false,
        };
        match storage.open_file() {
            Err(error) if is_damage(&error) => storage.start_anew(&error)?,
            opened => storage.stay_in_memory_unless(opened),
        }
        Ok(storage)
    }

    fn open_file(&mut self) -> Result<()> {
        if let Some(path) = &self.path {
            (self.database, self.capacity) = (database::open_file(path)?, Capacity::ON_DISK);
        }
        Ok(())
    }

    fn start_anew(&mut self, damage: &anyhow::Error) -> Result<()> {
        (self.database, self.capacity) = (database::open_in_memory()?, Capacity::IN_MEMORY);
        let Some(path) = self.path.clone() else { return Ok(()) };
        let opened = set_database_aside(&path).map_err(Into::into).and_then(|aside| {
            tracing::warn!("{}: {damage}; it is now {}, and the history starts anew", path.display(), aside.display());
            self.open_file()
        });
        self.stay_in_memory_unless(opened);
        Ok(())
    }

    fn stay_in_memory_unless(&mut self, opened: Result<()>) {
        let Some((error, path)) = opened.err().and_then(|error| Some((error, self.path.take()?))) else { return };
        let problem = format!("cannot open {}: {error}; the history will not outlast a restart", path.display());
        tracing::warn!("{problem}");
        self.open_problem = Some(problem);
    }

    fn note_result(&mut self, saved: Result<()>) {
        let error = match saved {
            Err(error) if is_damage(&error) => self.start_anew(&error).err(),
            saved => saved.err(),
        };
        let problem = error.map(|error| {
            let place = self.path.as_ref().map_or("memory".into(), |path| path.display().to_string());
            format!("cannot save the history in {place}: {error}; the status page lacks new requests until that works")
        });
        if let (Some(problem), None) = (&problem, &self.save_problem) {
            tracing::warn!("{problem}");
        }
        self.save_problem = problem;
    }

    fn save_unsaved(&mut self, keep_addresses: Duration) -> Result<()> {
        let Some((time, activities)) = &self.unsaved else { return Ok(()) };
        let now = time.as_second();
        let change = self.database.transaction_with_behavior(TransactionBehavior::Immediate)?;
        let is_new_minute = tiers::note_running(&change, now)?;
        if is_new_minute {
            tiers::expire(&change, now)?;
        }
        for (site, activity) in activities {
            counts::add(&change, now, site, activity)?;
            refusals::add(&change, site, &activity.refusals)?;
        }
        if activities.iter().any(|(_, activity)| !activity.refusals.is_empty()) {
            refusals::keep_at_most(&change, self.capacity.refusals)?;
        }
        self.has_expired_addresses |= refusals::expire(&change, now - keep_addresses.as_secs() as i64)?;
        tiers::shrink_to(&change, now, self.capacity.bytes)?;
        change.commit()?;
        self.unsaved = None;
        // Until then, the write-ahead log and the file still hold the deleted addresses.
        if is_new_minute && std::mem::take(&mut self.has_expired_addresses) {
            self.database.execute_batch("PRAGMA wal_checkpoint(TRUNCATE)")?;
        }
        Ok(())
    }
}
