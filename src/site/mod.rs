//! The loaded sites, as one snapshot that never changes. A reload builds a new one.

mod health;
mod loaded_site;
mod policy;
mod routes;
mod snapshot;

pub use health::{ListHealth, MissingRules, SiteHealth};
pub use loaded_site::Site;
pub use policy::{SiteRules, policy_of};
pub use routes::Routes;
pub use snapshot::Snapshot;
