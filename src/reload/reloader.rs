//! The thread that keeps the snapshot current, and says what went wrong.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::files::Watch;
use super::loader::Loader;
use crate::config::Problem;
use crate::diagnostic::{Code, Severity};
use crate::site::{Site, Snapshot};
use crate::state::Saver;
use crate::stats::Reloads;

/// For file systems that send no events, such as NFS.
const TIMER: Duration = Duration::from_secs(5);

/// Lets a burst of events become one pass.
const DEBOUNCE: Duration = Duration::from_millis(15);

pub struct Reloader {
    pub reloads: Arc<Reloads>,
    requested: Arc<AtomicBool>,
    wake: Box<dyn Fn() + Send + Sync>,
    saver: Arc<Saver>,
    /// Changes after each pass. Without it, the thread ends.
    passes: Mutex<Option<watch::Receiver<()>>>,
}

struct ReloadThread {
    loader: Loader,
    current: Arc<ArcSwap<Snapshot>>,
    reloads: Arc<Reloads>,
    requested: Arc<AtomicBool>,
    /// Said once, not on every pass.
    reported: HashSet<String>,
    passes: watch::Sender<()>,
    saver: Arc<Saver>,
}

impl Reloader {
    /// `current` holds the loader's first snapshot.
    pub fn start(mut loader: Loader, current: Arc<ArcSwap<Snapshot>>) -> std::io::Result<Self> {
        loader.inputs.files.watch(Watch::new(loader.inputs.waker()));
        loader.inputs.files.end_pass();
        let saver = Saver::start()?;
        let (passes, receiver) = watch::channel(());
        let reloader = Self {
            passes: Mutex::new(Some(receiver)),
            reloads: Arc::default(),
            requested: Arc::default(),
            wake: Box::new(loader.inputs.waker()),
            saver: Arc::clone(&saver),
        };
        let (reloads, requested) = (Arc::clone(&reloader.reloads), Arc::clone(&reloader.requested));
        let mut reload_thread =
            ReloadThread { loader, current, reloads, requested, reported: HashSet::new(), passes, saver };
        reload_thread.saver.add(std::mem::take(&mut reload_thread.loader.inputs.to_save));
        reload_thread.loader.changed = true;
        reload_thread.report();
        std::thread::Builder::new().name("reload".into()).spawn(move || reload_thread.run())?;
        Ok(reloader)
    }

    /// Reads and fetches everything again, as on SIGHUP.
    pub fn reload(&self) {
        self.requested.store(true, Relaxed);
        (self.wake)();
    }

    /// Changes whenever a snapshot has become active, which is at least every few seconds.
    pub fn passes(&self) -> watch::Receiver<()> {
        self.passes.lock().clone().unwrap_or_else(|| watch::channel(()).1)
    }

    /// Keeps the snapshot as it is, once every receiver of `passes` has been dropped.
    pub fn stop(&self) {
        self.passes.lock().take();
        (self.wake)();
    }

    /// Waits until the copies that are due have been written to the state directory.
    pub fn finish_saving(&self) {
        self.saver.flush();
    }
}

impl ReloadThread {
    fn run(mut self) {
        while !self.passes.is_closed() {
            if self.requested.swap(false, Relaxed) {
                tracing::info!("reloading");
                self.reported.clear();
                self.loader.force_reload();
            }
            let snapshot = self.loader.load();
            // First, so that a stop saves every version that has been in force.
            self.saver.add(std::mem::take(&mut self.loader.inputs.to_save));
            self.current.store(Arc::new(snapshot));
            self.current.load().host_requests.announce_snapshot();
            self.report();
            self.passes.send_replace(());
            let recheck = self.loader.inputs.files.end_pass();
            let wait = recheck.map_or(TIMER, |recheck| recheck.saturating_duration_since(Instant::now()));
            if self.loader.hints.recv_timeout(wait).is_ok() {
                std::thread::sleep(DEBOUNCE);
                _ = self.loader.hints.try_recv();
            }
        }
    }

    fn report(&mut self) {
        let snapshot = self.current.load();
        let mut lines: Vec<(&Problem, String)> =
            snapshot.problems.iter().map(|problem| (problem, problem.to_string())).collect();
        for health in &snapshot.sites {
            let name = &health.name;
            let of_config = if health.site.is_some() { "runs without this change" } else { "is NOT SERVED" };
            let of_rules = outcome_for_rules(health.site.as_deref(), health.rules_confirmed);
            let problems = health.config_problems.iter().map(|problem| (problem, of_config));
            let problems = problems.chain(health.rules_problem.iter().map(|problem| (problem, of_rules)));
            lines.extend(problems.map(|(problem, outcome)| (problem, format!("site {name} {outcome}: {problem}"))));
            lines.extend(health.host_problems().map(|(host, problem)| {
                let outcome = outcome_for_rules(Some(&host.site), host.rules_confirmed);
                (problem, format!("site {name}: {} {outcome}: {problem}", host.host))
            }));
            lines.extend(health.warnings.iter().map(|warning| (warning, format!("site {name}: {warning}"))));
        }
        let mut failed = false;
        for (problem, line) in lines.iter().filter(|(_, line)| !self.reported.contains(line)) {
            failed |= !matches!(
                problem.code,
                Code::NeedsRestart
                    | Code::NoSites
                    | Code::AdditionLeftOut
                    | Code::ShutsOutSearch
                    | Code::ShutsOutBrowser
            );
            if problem.severity == Severity::Error { tracing::error!("{line}") } else { tracing::warn!("{line}") }
        }
        if lines.is_empty() && !self.reported.is_empty() {
            tracing::info!("all problems are gone");
        }
        self.reported = lines.into_iter().map(|(_, line)| line).collect();
        if failed {
            self.reloads.failed.fetch_add(1, Relaxed);
        } else if self.loader.changed {
            self.reloads.succeeded.fetch_add(1, Relaxed);
            self.reloads.last_success.store(Timestamp::now());
        }
    }
}

fn outcome_for_rules(site: Option<&Site>, confirmed: Option<Timestamp>) -> &'static str {
    match site {
        Some(site) if site.policy.rules.is_some() && confirmed.is_some() => "keeps its last good rules",
        Some(site) if site.policy.rules.is_some() => "enforces only its additions, and does not serve them",
        Some(site) if site.config.learns_hosts() && site.config.first_concrete_host().is_none() => {
            "has no rules yet, and will fetch each host's own when it is visited"
        }
        _ => "has NO RULES and lets everything pass",
    }
}
