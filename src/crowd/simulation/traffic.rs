//! What a simulation is given, which is mostly who asks the site for what, and what it measures.

use std::collections::BTreeMap;
use std::ops::Range;

use super::origin::Origin;
use crate::config::GuardMode;
use crate::crowd::{ClientKind, GuardEvent};

/// When crowds come, and when most runs end.
pub const ONSET: f64 = 200.0;
pub const END: f64 = 380.0;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resource {
    Page,
    /// A costly page that robots.txt disallows.
    Blame,
    /// A costly page that it allows.
    History,
    /// A page that is always slow.
    Report,
    /// A page that a cache before the application answers.
    Cached,
    /// The HTML of a single-page application, at a disallowed path. It is a file, and makes a `Query`.
    Shell,
    Query,
    Asset,
    /// For JSON, at a disallowed path.
    Call,
    /// As costly as a page, for a new path each time.
    Item,
    /// A webhook's POST, or the request for a pack with which git clones.
    Hook,
    Archive,
    LongPoll,
    WebSocket,
    /// Its head comes at once, and its body takes a minute.
    Clone,
    /// The client takes half a minute to send it.
    Upload,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Behaviour {
    /// Loads a page's parts, and presses a button.
    Person,
    /// Loads a page's parts.
    Browser,
    /// Never looks like a browser that opens a page.
    Tool,
    Robot,
}

#[derive(Clone)]
pub struct Traffic {
    pub name: &'static str,
    pub behaviour: Behaviour,
    /// Each visit is for one of these.
    pub asks_for: &'static [Resource],
    pub pace: Pace,
    /// How many addresses and User-Agents it has, and the first one's number. Without any, each visit has a new one.
    pub members: (u64, u64),
    pub during: Range<f64>,
}

#[derive(Clone, Copy)]
pub enum Pace {
    PerSecond(f64),
    /// From none to so many a second.
    Growing(f64),
    /// Each asks again as soon as it has its answer.
    Connections(usize),
}

const MOSTLY_BLAMES: &[Resource] = &[Resource::Blame, Resource::Blame, Resource::Page];

impl Resource {
    /// In seconds of a worker.
    pub fn work(self) -> f64 {
        match self {
            Self::Page | Self::Item | Self::Upload => 0.08,
            Self::Blame | Self::History | Self::Query | Self::Hook | Self::Archive => 0.4,
            Self::Report | Self::Clone => 0.2,
            Self::Call => 0.02,
            Self::Asset | Self::LongPoll | Self::WebSocket => 0.005,
            Self::Cached | Self::Shell => 0.0,
        }
    }

    /// Seconds before its answer that take no worker.
    pub fn idle_time(self) -> f64 {
        match self {
            Self::Report => 6.0,
            Self::LongPoll => 25.0,
            _ => 0.0,
        }
    }

    pub fn is_html(self) -> bool {
        matches!(self, Self::Page | Self::Blame | Self::History | Self::Report | Self::Cached | Self::Shell)
    }

    pub fn is_disallowed(self) -> bool {
        matches!(self, Self::Blame | Self::Shell | Self::Call | Self::Item | Self::Archive | Self::LongPoll)
    }

    pub fn is_json(self) -> bool {
        matches!(self, Self::Query | Self::Call | Self::Item | Self::LongPoll)
    }

    pub fn has_body(self) -> bool {
        matches!(self, Self::Upload | Self::Hook)
    }
}

impl Behaviour {
    pub fn client(self) -> ClientKind {
        if self == Self::Robot { ClientKind::Robot } else { ClientKind::Welcome }
    }

    pub fn renders(self) -> bool {
        matches!(self, Self::Person | Self::Browser)
    }
}

impl Traffic {
    pub fn new(name: &'static str, behaviour: Behaviour, asks_for: &'static [Resource], rate: f64) -> Self {
        Self { name, behaviour, asks_for, pace: Pace::PerSecond(rate), members: (0, 0), during: 0.0..f64::MAX }
    }

    /// It starts at the onset, and needs one and a half times the origin's workers.
    pub fn crowd(behaviour: Behaviour) -> Self {
        Self { during: ONSET..f64::MAX, ..Self::new("crowd", behaviour, MOSTLY_BLAMES, 20.0) }
    }

    pub fn with_members(self, count: u64, first: u64) -> Self {
        Self { members: (count, first), ..self }
    }

    pub fn at(self, pace: Pace) -> Self {
        Self { pace, ..self }
    }

    pub fn asking_for(self, asks_for: &'static [Resource]) -> Self {
        Self { asks_for, ..self }
    }

    pub fn during(self, during: Range<f64>) -> Self {
        Self { during, ..self }
    }
}

/// The people of a small forge, `scale` times over, and `more`.
pub fn people(scale: f64, more: impl IntoIterator<Item = Traffic>) -> Vec<Traffic> {
    use Resource::{Blame, Call, Page};
    let regulars = (20.0 * scale).max(3.0) as u64;
    let usual = [
        Traffic::new("regular", Behaviour::Person, &[Page, Page, Page, Blame], 2.0 * scale).with_members(regulars, 1),
        Traffic::new("new", Behaviour::Person, &[Page], scale),
        Traffic::new("deep", Behaviour::Person, &[Blame], 0.3 * scale),
        Traffic::new("tool", Behaviour::Tool, &[Call], 0.5 * scale).with_members(2, 1),
    ];
    usual.into_iter().chain(more).collect()
}

/// What is slow by its nature, from the tabs and the tools of regulars.
pub fn slow_by_nature() -> [Traffic; 5] {
    use Resource::{Clone, LongPoll, Report, Upload, WebSocket};
    [
        Traffic::new("poll", Behaviour::Tool, &[LongPoll], 0.0).at(Pace::Connections(40)).with_members(40, 1000),
        Traffic::new("socket", Behaviour::Tool, &[WebSocket], 0.3).with_members(5, 2000),
        Traffic::new("clone", Behaviour::Tool, &[Clone], 0.2).with_members(4, 3000),
        Traffic::new("upload", Behaviour::Tool, &[Upload], 0.2).with_members(4, 4000),
        Traffic::new("report", Behaviour::Person, &[Report], 0.15).with_members(3, 5000),
    ]
}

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
