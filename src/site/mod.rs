//! The loaded sites, as one snapshot that never changes. A reload builds a new one.

mod host_requests;
mod loaded_site;
mod snapshot;

pub use host_requests::{FetchRate, HostRequests, can_be_fetched};
pub use loaded_site::{RobotsBudgets, Site, SiteRules, policy_of};
pub use snapshot::{HostHealth, ListHealth, MissingRules, Route, Routes, SiteHealth, Snapshot, Unloaded};
