//! Saves what the sites have counted, and reads it back for the status page.
//!
//! A save goes in short transactions. So the database is cut back before it has grown far, and neither a reader nor
//! another process waits for all of it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use rusqlite::Connection;

use super::refusals::{self, FoundRefusals, Search};
use super::storage::{Capacity, Storage, used_bytes};
use super::tiers::{self, DAY, HOUR, MINUTE, Window};
use super::{counts, crowds, secrets};
use crate::state::StateDir;
use crate::stats::{Activity, Chart, Measure, NameKind, SiteStats};

/// Clients and refusals in one transaction, unless one site has more.
const BATCH_ROWS: usize = 1000;

/// After an upgrade, the last save may have to wait for the new process.
const LAST_SAVE_ATTEMPTS: usize = 5;

pub struct History {
    state: Mutex<State>,
    /// Held while secrets are removed, so that a stop can wait for that.
    cleaning: Mutex<()>,
    /// Apart from the state, so that a scrape need not wait for a stalled disk.
    is_ok: AtomicBool,
    progress: AtomicU64,
    /// Other threads then leave the rest to the last save, which would otherwise wait for one of a low priority.
    is_closing: AtomicBool,
}

struct State {
    storage: Storage,
    /// Taken from the sites, and not yet saved. Until it is, they go on counting by themselves.
    unsaved: VecDeque<Batch>,
    save_problem: Option<String>,
    has_new_refusals: bool,
    has_expired_addresses: bool,
}

struct Batch {
    time: Timestamp,
    activities: Vec<(Arc<str>, Activity)>,
}

impl History {
    /// Without a state directory, the history lasts as long as the process.
    pub fn open(dir: Option<&StateDir>) -> Result<Self> {
        Self::with_capacity(dir, Capacity::ON_DISK)
    }

    pub(super) fn with_capacity(dir: Option<&StateDir>, capacity: Capacity) -> Result<Self> {
        let storage = Storage::open(dir.map(StateDir::history), capacity)?;
        let is_ok = storage.open_problem.is_none().into();
        let state = State {
            storage,
            unsaved: VecDeque::new(),
            save_problem: None,
            has_new_refusals: false,
            has_expired_addresses: false,
        };
        let (cleaning, progress, is_closing) = Default::default();
        Ok(Self { state: Mutex::new(state), cleaning, is_ok, progress, is_closing })
    }

    /// Call at least once a minute. A minute without a call is a gap.
    pub fn save<'a>(
        &self,
        now: Timestamp,
        keep_addresses: Duration,
        sites: impl Iterator<Item = (&'a Arc<str>, &'a SiteStats)>,
    ) {
        let goes_on = || !self.is_closing.load(Relaxed);
        let saved = self.save_while(goes_on, keep_addresses).and_then(|()| {
            self.lock().take_activity(now, sites);
            self.save_while(goes_on, keep_addresses)
        });
        self.note_result(saved);
    }

    /// The last save. Afterwards the one file holds all of the history.
    pub fn close<'a>(
        &self,
        now: Timestamp,
        keep_addresses: Duration,
        sites: impl Iterator<Item = (&'a Arc<str>, &'a SiteStats)>,
    ) {
        self.is_closing.store(true, Relaxed);
        self.lock().take_activity(now, sites);
        for attempt in 1..=LAST_SAVE_ATTEMPTS {
            let Err(error) = self.save_while(|| true, keep_addresses) else { break };
            let state = self.lock();
            let lost = state.unsaved_requests();
            if lost == 0 {
                break;
            }
            if attempt == LAST_SAVE_ATTEMPTS {
                let place = state.storage.place();
                tracing::warn!("cannot save the history in {place}: {error}; requests that it lacks: {lost}");
            }
        }
        self.remove_secrets_while(|| true);
        _ = self.lock().storage.close();
    }

    /// Rewrites the paths that another release has saved with their secrets. It looks at each file once.
    pub fn remove_secrets(&self) {
        self.remove_secrets_while(|| !self.is_closing.load(Relaxed));
    }

    /// For when a process of another release has written to the file.
    pub fn expect_secrets(&self) {
        self.lock().storage.may_hold_secrets = true;
    }

    /// Grows while a save goes on, and stands still while the disk stalls.
    pub fn progress(&self) -> u64 {
        self.progress.load(Relaxed)
    }

    pub fn is_ok(&self) -> bool {
        self.is_ok.load(Relaxed)
    }

    pub fn problems(&self) -> Vec<String> {
        let state = self.lock();
        state.storage.open_problem.iter().chain(&state.save_problem).cloned().collect()
    }

    pub fn window(&self, now: Timestamp, period: Duration) -> Result<Window> {
        self.read(|database| Window::find(database, now, period))
    }

    /// Without `is_detailed`, it has no refusals, and has its clients only if they may show harm.
    pub fn activity(&self, window: &Window, site: &str, is_detailed: bool) -> Result<(Activity, Chart)> {
        self.read(|database| {
            let (mut totals, chart) = counts::read_totals(database, window, site)?;
            // Not only the period's, since nobody may look until days after a crowd.
            let crowds = crowds::of_site(database, site)?;
            if !is_detailed && !totals.may_show_harm() {
                return Ok((Activity { totals, crowds, ..Activity::default() }, chart));
            }
            let (clients, is_cut) = counts::read_clients(database, window, site)?;
            totals.names_are_cut |= is_cut;
            let refusals = if is_detailed { refusals::latest(database, site)? } else { Vec::new() };
            Ok((Activity { totals, clients, refusals, crowds }, chart))
        })
    }

    pub fn find_refusals(&self, site: Option<&str>, search: &Search) -> Result<FoundRefusals> {
        self.read(|database| refusals::find(database, site, search))
    }

    fn read<T>(&self, query: impl Fn(&Connection) -> Result<T>) -> Result<T> {
        self.lock().storage.run(|database| query(database))
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        let state = self.state.lock();
        self.progress.fetch_add(1, Relaxed);
        state
    }

    fn save_while(&self, goes_on: impl Fn() -> bool, keep_addresses: Duration) -> Result<()> {
        self.lock().storage.reopen_if_needed()?;
        while goes_on() {
            let Some(time) = self.lock().save_next_batch(keep_addresses)? else { break };
            self.make_room(time)?;
        }
        Ok(())
    }

    /// Begins below the capacity, which leaves room for the next batch, and frees enough that it is seldom needed.
    fn make_room(&self, now: Timestamp) -> Result<()> {
        let capacity = self.lock().storage.capacity();
        let mut most = capacity.bytes / 16 * 15;
        for cut in CUTS_IN_ORDER {
            let storage = &mut self.lock().storage;
            if storage.run(|database| used_bytes(database))? <= most {
                break;
            }
            storage.change(|database| cut.apply(database, now.as_second(), capacity))?;
            most = capacity.bytes / 8 * 7;
        }
        Ok(())
    }

    fn remove_secrets_while(&self, goes_on: impl Fn() -> bool) {
        let _alone = self.cleaning.lock();
        let is_needed = self.is_ok() && std::mem::take(&mut self.lock().storage.may_hold_secrets);
        // Whatever is in the way also stops the next save, which reports it.
        if is_needed && self.clean_rows(goes_on).is_err() {
            self.expect_secrets();
        }
    }

    fn clean_rows(&self, goes_on: impl Fn() -> bool) -> Result<()> {
        let mut is_changed = false;
        let mut clean = |parts: Vec<secrets::Part>| {
            for part in parts {
                ensure!(goes_on(), "the last save does the rest");
                is_changed |= self.lock().storage.run(|database| secrets::clean(database, &part))?;
            }
            Ok(())
        };
        clean(self.read(secrets::parts_of_refusals)?)?;
        for step in self.read(tiers::recorded_steps)? {
            clean(self.read(|database| secrets::parts_of_step(database, step))?)?;
        }
        // Until then, the write-ahead log and the file still hold the old rows.
        if is_changed { self.lock().storage.checkpoint() } else { Ok(()) }
    }

    fn note_result(&self, saved: Result<()>) {
        let state = &mut *self.lock();
        let problem = saved.err().map(|error| {
            let place = state.storage.place();
            format!("cannot save the history in {place}: {error}; the status page lacks new requests until that works")
        });
        match (&problem, &state.save_problem) {
            (Some(problem), None) => tracing::warn!("{problem}"),
            (None, Some(_)) => tracing::info!("the history is being saved again"),
            _ => {}
        }
        self.is_ok.store(state.storage.open_problem.is_none() && problem.is_none(), Relaxed);
        state.save_problem = problem;
    }
}

impl State {
    /// Adds at least one batch, since even an empty one says that robotgate was running.
    fn take_activity<'a>(&mut self, time: Timestamp, sites: impl Iterator<Item = (&'a Arc<str>, &'a SiteStats)>) {
        let (mut activities, mut rows) = (Vec::new(), 0);
        let taken = sites.map(|(name, stats)| (name, stats.take_activity()));
        for (name, activity) in taken.filter(|(_, activity)| !activity.is_empty()) {
            let own_rows = 1 + activity.clients.len() + activity.refusals.len();
            if rows > 0 && rows + own_rows > BATCH_ROWS {
                self.unsaved.push_back(Batch { time, activities: std::mem::take(&mut activities) });
                rows = 0;
            }
            activities.push((Arc::clone(name), activity));
            rows += own_rows;
        }
        self.unsaved.push_back(Batch { time, activities });
    }

    fn unsaved_requests(&self) -> u64 {
        let activities = self.unsaved.iter().flat_map(|batch| &batch.activities);
        activities.map(|(_, activity)| activity.totals.all()[Measure::Requests]).sum()
    }

    /// Gives the batch's time, or `None` if all is saved.
    fn save_next_batch(&mut self, keep_addresses: Duration) -> Result<Option<Timestamp>> {
        let Some(&Batch { time, ref activities }) = self.unsaved.front() else { return Ok(None) };
        let (now, capacity, is_last) = (time.as_second(), self.storage.capacity(), self.unsaved.len() == 1);
        let is_new_minute = self.storage.change(|database| {
            let is_new_minute = tiers::note_running(database, now)?;
            if is_new_minute {
                tiers::expire(database, now)?;
                crowds::expire(database)?;
            }
            for (site, activity) in activities {
                counts::add(database, now, site, activity)?;
                refusals::add(database, site, &activity.refusals)?;
                crowds::add(database, site, &activity.crowds)?;
            }
            self.has_new_refusals |= activities.iter().any(|(_, activity)| !activity.refusals.is_empty());
            // This sorts them all, so it is done once for a save.
            if self.has_new_refusals && is_last {
                refusals::keep_at_most(database, capacity.refusals)?;
            }
            self.has_expired_addresses |= refusals::expire(database, now - keep_addresses.as_secs() as i64)?;
            Ok(is_new_minute)
        })?;
        self.unsaved.pop_front();
        self.has_new_refusals &= !is_last;
        // Until then, the write-ahead log and the file still hold the deleted addresses.
        if is_new_minute && std::mem::take(&mut self.has_expired_addresses) {
            self.storage.checkpoint()?;
        }
        Ok(Some(time))
    }
}

/// What a full database gives up, and in which order.
///
/// What clients can grow goes first, where there is most of it. A day's totals go last, and no traffic can bring that
/// about: they take the same room however many requests they count.
#[derive(Clone, Copy)]
enum Cut {
    /// Keeps so many of the heaviest unlisted names for each site in each step, in the tiers up to this step.
    UnlistedNames(i64, i64),
    /// Keeps so many of the heaviest names of each kind for each site in each step.
    Names(i64),
    /// Keeps the refusals within their share of the bytes.
    Refusals,
    /// Keeps a tier for so many seconds.
    Tier(i64, i64),
}

const CUTS_IN_ORDER: &[Cut] = &[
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
    fn apply(self, database: &Connection, now: i64, capacity: Capacity) -> Result<()> {
        match self {
            Self::UnlistedNames(most, up_to) => counts::shorten_lists(database, most, up_to, Some(NameKind::Unlisted)),
            Self::Names(most) => counts::shorten_lists(database, most, DAY, None),
            Self::Refusals => refusals::keep_within(database, capacity.bytes / REFUSALS_SHARE),
            Self::Tier(step, kept_for) => tiers::keep_latest(database, now, step, kept_for),
        }
    }
}
