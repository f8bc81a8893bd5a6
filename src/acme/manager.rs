//! Runs one renewal for each site that asks for ACME.

use std::collections::HashMap;
use std::sync::Arc;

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
    /// With the names that each is for.
    renewals: HashMap<Arc<str>, (Vec<String>, Task)>,
    reloads: watch::Sender<()>,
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
        let wanted: HashMap<_, _> = sites.map(|site| (&site.name, site.config.certificate_names())).collect();
        self.renewals.retain(|site, (names, _)| {
            let stays = is_same_authority && wanted.get(site) == Some(names);
            if !stays {
                self.state.set_failure(site, None);
            }
            stays
        });
        for (site, names) in wanted {
            self.renewals.entry(Arc::clone(site)).or_insert_with(|| {
                let renewal =
                    Renewal::new(Arc::clone(site), names.clone(), Arc::clone(authority), Arc::clone(&self.state));
                (names, Task::spawn(runtime, renewal.run(self.reloads.subscribe())))
            });
        }
    }

    /// Ends each back-off, as after SIGHUP.
    pub fn retry_soon(&self) {
        self.reloads.send_replace(());
    }
}
