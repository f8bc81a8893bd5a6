//! All that is only in memory, as an upgrade hands it to the next release. Fields may be added, but never changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::crowd::{GuardCopy, RegularsCopy};
use crate::gate::Gate;
use crate::policy::Ban;
use crate::runtime::now;
use crate::store::{BudgetCopy, StrikesCopy};
use crate::time::{Micros, Monotonic};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Memory {
    /// When it was copied, by both of the sender's clocks.
    wall: Timestamp,
    monotonic: Monotonic,
    budgets: Vec<BudgetCopy>,
    bans: Vec<Ban>,
    strikes: Vec<StrikesCopy>,
    signing_keys: BTreeMap<i64, String>,
    regulars: RegularsCopy,
    /// By site.
    guards: BTreeMap<Arc<str>, GuardCopy>,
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
            regulars: gate.visitors.copy_regulars(),
            guards: gate.current.load().loaded().map(|site| (Arc::clone(&site.name), site.crowd.copy())).collect(),
        }
    }

    /// Only before this process serves. Afterwards its own guards know better.
    pub fn restore_guards(&mut self, gate: &Gate) {
        for site in gate.current.load().loaded() {
            if let Some(copy) = self.guards.remove(&site.name) {
                site.crowd.restore(copy, now().monotonic);
            }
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
        gate.visitors.merge_regulars(self.regulars, shift);
    }
}
