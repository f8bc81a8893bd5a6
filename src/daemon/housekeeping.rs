//! Work that comes round by the clock, on threads of its own.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, thread};

use super::saving::SavedState;
use crate::crowd::GuardEvent;
use crate::handlers::App;
use crate::policy::Mode;
use crate::runtime::now;
use crate::site::Site;
use crate::stats::TopTraffic;

/// The least and the most time between two saves of the history. A crash loses what came since the last.
const SAVE_INTERVAL: (Duration, Duration) = (Duration::from_secs(3), Duration::from_secs(30));

/// With very many busy sites, saving takes about this part of one core.
const SAVE_SHARE: u32 = 20;

/// A save can take a tenth of a second, and a worker on the same core must not wait for it.
const SAVE_NICENESS: i32 = 10;

pub(super) fn start(app: &Arc<App>, saved_state: &Arc<SavedState>) -> io::Result<()> {
    let (for_tables, for_history, saved_state) = (Arc::clone(app), Arc::clone(app), Arc::clone(saved_state));
    thread::Builder::new().name("housekeeping".into()).spawn(move || keep_tables(&for_tables, &saved_state))?;
    // Apart from the tables, whose saving can wait for a disk.
    let for_guards = Arc::clone(app);
    thread::Builder::new().name("guards".into()).spawn(move || keep_guards(&for_guards))?;
    thread::Builder::new().name("history".into()).spawn(move || keep_history(&for_history))?;
    Ok(())
}

fn keep_tables(app: &App, saved_state: &SavedState) {
    for second in 1_u64.. {
        thread::sleep(Duration::from_secs(1));
        let (gate, now) = (&app.gate, now());
        gate.bans.expire(now.wall);
        gate.keys.rotate(now.wall);
        _ = saved_state.save_changes(gate);
        if second % 3600 == 0 {
            gate.budgets.sweep(now.monotonic);
            gate.visitors.forget_the_absent(now.monotonic);
            gate.current.load_full().loaded().for_each(|site| site.stats.hourly_cleanup(now.wall));
        }
    }
}

fn keep_guards(app: &App) {
    loop {
        thread::sleep(Duration::from_secs(1));
        let (snapshot, now) = (app.gate.current.load_full(), now());
        for site in snapshot.loaded() {
            let event = site.crowd.end_second(now);
            site.stats.top.end_second(now.wall, site.crowd.present(), site.policy.mode == Mode::Enforce);
            event.inspect(|event| log_guard(site, *event));
        }
        TopTraffic::keep_within_cap(snapshot.loaded().map(|site| &site.stats.top), now.wall);
    }
}

fn log_guard(site: &Site, event: GuardEvent) {
    let (name, applies) = (&site.name, site.policy.mode == Mode::Enforce);
    match event {
        GuardEvent::Started { load, usual } => tracing::warn!(
            "site {name}: the guard against crowds {}; the origin has {load} requests, and its pages take far longer than their usual {} ms; the status page shows who is asking",
            if applies { "is on" } else { "would start now" },
            usual.ceil_milliseconds()
        ),
        GuardEvent::OriginIsSlow(time) => tracing::warn!(
            "site {name}: pages take {} ms even with fewer requests at the origin, so the guard against crowds gives places back",
            time.ceil_milliseconds()
        ),
        GuardEvent::Ended => {
            tracing::info!(
                "site {name}: the guard against crowds {}",
                if applies { "is off" } else { "would end now" }
            );
        }
    }
}

fn keep_history(app: &App) {
    // On Linux this changes the calling thread alone. A sandbox may forbid it.
    _ = rustix::process::nice(SAVE_NICENESS);
    loop {
        let start = Instant::now();
        app.save_history();
        let pause = (start.elapsed() * SAVE_SHARE).clamp(SAVE_INTERVAL.0, SAVE_INTERVAL.1);
        app.history.remove_secrets();
        thread::sleep(pause);
    }
}
