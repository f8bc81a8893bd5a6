//! The loaded sites, as one snapshot that never changes. A reload builds a new one.

mod health;
mod host_requests;
mod loaded_site;
mod policy;
mod routes;
mod snapshot;

pub use health::{HostHealth, ListHealth, MissingRules, SiteHealth, Unloaded};
pub use host_requests::{FetchRate, HostRequests, can_be_fetched};
pub use loaded_site::{RobotsBudgets, Site};
pub use policy::{SiteRules, policy_of};
pub use routes::{FetchNeed, Routes};
pub use snapshot::Snapshot;
