//! What the old and the new process tell each other. Each message is one line of JSON.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Result, bail};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::gate::Gate;
use crate::net::{OpenSocket, SocketName};
use crate::policy::Ban;
use crate::runtime::now;
use crate::site::{Snapshot, Unloaded};
use crate::store::{BudgetCopy, HashKey, RedisStore, StrikesCopy};
use crate::time::{Micros, Monotonic};

/// Set for a process that is to take over.
pub const UPGRADE_VARIABLE: &str = "ROBOTGATE_IS_AN_UPGRADE";

/// Each socket travels with this byte. Any other byte ends them.
pub const SOCKET_MARK: u8 = b's';

#[derive(Serialize, Deserialize)]
pub struct Offer {
    /// In the order in which the sockets were sent.
    pub sockets: Vec<SocketName>,
    pub budget_key: HashKey,
    /// The sites that are being served, and whether each has a certificate.
    sites: BTreeMap<Arc<str>, bool>,
    /// The files and URLs that the old process runs without. `None` if it does not say.
    unloaded: Option<BTreeSet<String>>,
    #[serde(default)]
    pub is_store_up: bool,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Progress {
    Loaded,
    Accepting,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    /// When it was copied, by both of the sender's clocks.
    wall: Timestamp,
    monotonic: Monotonic,
    budgets: Vec<BudgetCopy>,
    bans: Vec<Ban>,
    strikes: Vec<StrikesCopy>,
    signing_keys: BTreeMap<i64, String>,
}

impl Offer {
    pub fn new(sockets: &[&OpenSocket], gate: &Gate) -> Self {
        let snapshot = gate.current.load();
        Self {
            sockets: sockets.iter().map(|socket| socket.name.clone()).collect(),
            budget_key: gate.budgets.hash_key(),
            sites: snapshot.loaded().map(|site| (Arc::clone(&site.name), site.certificate.is_some())).collect(),
            unloaded: Some(snapshot.unloaded.iter().map(|source| source.name.clone()).collect()),
            is_store_up: gate.redis.as_ref().is_some_and(RedisStore::is_up),
        }
    }

    /// The old process may be serving the last good version of a file that is now broken.
    pub fn check_that_nothing_is_lost(&self, snapshot: &Snapshot) -> Result<()> {
        if let Some(problem) = snapshot.problems.first().filter(|_| snapshot.sites.is_empty() && !self.sites.is_empty())
        {
            bail!("no site would be served: {problem}");
        }
        for health in &snapshot.sites {
            let (Some(&had_certificate), Some(problem)) =
                (self.sites.get(&health.name), health.config_problems.first())
            else {
                continue;
            };
            if health.site.as_ref().is_none_or(|site| had_certificate && site.certificate.is_none()) {
                bail!("site {} would no longer be served: {problem}", health.name);
            }
        }
        let was_loaded = |source: &&Unloaded| match &self.unloaded {
            Some(unloaded) => !unloaded.contains(&source.name),
            // A URL's last good copy would be in the state directory, if there is one.
            None => source.is_file || snapshot.config.state_dir.is_none(),
        };
        let Some(Unloaded { name, problem, .. }) = snapshot.unloaded.iter().find(was_loaded) else { return Ok(()) };
        let cause = problem.as_ref().map_or_else(|| "no answer came in time".into(), ToString::to_string);
        bail!("the last good version of {name} would be lost, so mend it, or restart to go on without it: {cause}")
    }
}

impl Memory {
    pub fn of(gate: &Gate) -> Self {
        let now = now();
        Self {
            wall: now.wall,
            monotonic: now.monotonic,
            budgets: gate.budgets.copy_all(),
            bans: gate.bans.all(),
            strikes: gate.bans.copy_strikes(),
            signing_keys: gate.keys.secrets(),
        }
    }

    pub fn merge_into(self, gate: &Gate) {
        // Each process's monotonic clock starts at its own start.
        let now = now();
        let shift = now.monotonic - Micros::between(self.wall, now.wall).max(Micros::ZERO) - self.monotonic;
        gate.budgets.merge(self.budgets, shift);
        gate.bans.restore(self.bans);
        gate.bans.merge_strikes(self.strikes, shift);
        gate.keys.adopt(&self.signing_keys);
    }
}

pub fn line_of(message: &impl Serialize) -> Result<Vec<u8>> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    Ok(line)
}
