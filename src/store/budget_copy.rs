//! Budgets and strikes as an upgrade hands them to the next release. Fields may be added, but never changed.

use std::sync::Arc;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::policy::RateState;
use crate::time::Monotonic;

/// The table knows a budget only by the hash of its name, so the next process must hash with the same key.
pub type HashKey = [u64; 2];

#[derive(Serialize, Deserialize)]
pub struct BudgetCopy {
    pub(super) hash: u64,
    pub(super) is_listed: bool,
    pub(super) state: RateState,
    pub(super) recovered_at: Monotonic,
}

#[derive(Serialize, Deserialize)]
pub struct StrikesCopy {
    pub(super) site: Arc<str>,
    pub(super) network: IpNet,
    pub(super) times: Vec<Monotonic>,
}
