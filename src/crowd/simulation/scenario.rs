//! What a simulation is given, and what it measures.

use std::collections::BTreeMap;
use std::ops::Range;

use super::origin::Origin;
use super::traffic::{END, ONSET, Traffic};
use crate::config::GuardMode;
use crate::crowd::GuardEvent;

#[derive(Clone)]
pub struct Scenario {
    pub origin: Origin,
    pub traffic: Vec<Traffic>,
    pub mode: GuardMode,
    pub is_applied: bool,
    /// Only visits that begin then are counted, and the run ends soon after.
    pub judged: Range<f64>,
}

#[derive(Debug, Default)]
pub struct Outcome {
    pub of: BTreeMap<&'static str, Figures>,
    /// With the second of each.
    pub events: Vec<(u32, GuardEvent)>,
    /// Requests that had to wait, or were turned away.
    pub noticed: u32,
}

#[derive(Debug, Default)]
pub struct Figures {
    pub visits: u32,
    pub served: u32,
    /// They were turned away for good. Others that are not served were only late.
    pub failed: u32,
    pub pressed: u32,
    pub seconds_waited: f64,
    /// In workers, on average.
    pub origin_used: f64,
}

impl Scenario {
    pub fn new(traffic: Vec<Traffic>) -> Self {
        Self { origin: Origin::default(), traffic, mode: GuardMode::Auto, is_applied: true, judged: ONSET..END }
    }
}

impl Figures {
    pub fn served(&self) -> f64 {
        f64::from(self.served) / f64::from(self.visits)
    }

    pub fn pressed(&self) -> f64 {
        f64::from(self.pressed) / f64::from(self.visits)
    }

    /// In seconds, of those who were served.
    pub fn mean_wait(&self) -> f64 {
        self.seconds_waited / f64::from(self.served)
    }
}
