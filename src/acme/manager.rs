//! Runs one renewal for each site that asks for ACME.

use std::collections::HashMap;
use std::sync::Arc;

use jiff::Timestamp;
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::authority::Authority;
use super::renewal::Renewal;
use crate::runtime::Task;
use crate::site::Snapshot;
use crate::state::StateDir;
use crate::store::AcmeState;

pub struct Manager {
    state: Arc<AcmeState>,
    authority: Option<Arc<Authority>>,
    renewals: HashMap<Arc<str>, Running>,
    reloads: watch::Sender<()>,
}

struct Running {
    names: Vec<String>,
    expiry: watch::Sender<Option<Timestamp>>,
    _task: Task,
}

impl Manager {
    pub fn new(state: Arc<AcmeState>) -> Self {
        Self { state, authority: None, renewals: HashMap::new(), reloads: watch::Sender::new(()) }
    }

    /// Call with each new snapshot.
    pub fn follow(&mut self, snapshot: &Snapshot, runtime: &Handle) {
        let (config, Some(dir)) = (&snapshot.config.acme, StateDir::of(&snapshot.config)) else { return };
        let kept = self.authority.take().filter(|authority| authority.config == *config);
        let is_same_authority = kept.is_some();
        let new = || Arc::new(Authority::new(config.clone(), dir.acme(config)));
        let authority = self.authority.insert(kept.unwrap_or_else(new));

        let sites = snapshot.loaded().filter(|site| site.config.uses_acme());
        let wanted: HashMap<_, _> = sites.map(|site| (&site.name, (site, site.config.certificate_names()))).collect();
        self.renewals.retain(|site, running| {
            let stays = is_same_authority && wanted.get(site).is_some_and(|(_, names)| *names == running.names);
            if !stays {
                self.state.set_failure(site, None);
            }
            stays
        });
        for (name, (site, names)) in wanted {
            let expires_at = site.certificate.as_ref().map(|certificate| certificate.valid.end);
            let running = self.renewals.entry(Arc::clone(name)).or_insert_with(|| {
                let (expiry, watching) = watch::channel(expires_at);
                let (authority, state) = (Arc::clone(authority), Arc::clone(&self.state));
                let renewal = Renewal::new(Arc::clone(name), names.clone(), authority, state, watching);
                Running { names, expiry, _task: Task::spawn(runtime, renewal.run(self.reloads.subscribe())) }
            });
            running.expiry.send_replace(expires_at);
        }
    }

    /// Ends each back-off, as after SIGHUP.
    pub fn retry_soon(&self) {
        self.reloads.send_replace(());
    }
}
