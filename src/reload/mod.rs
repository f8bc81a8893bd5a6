//! Files and URLs to a snapshot of everything in force. What breaks keeps its last good state.

mod address_lists;
mod content;
mod files;
mod host_rules;
mod inputs;
mod learned_hosts;
mod lists;
mod loader;
mod reloader;
mod remote;
mod rules_loader;
mod rules_versions;
mod site_files;
mod site_loader;

pub use address_lists::parse_list;
pub use inputs::Purpose;
pub use loader::{Loader, Setup};
pub use reloader::Reloader;
pub use remote::max_downloads;
