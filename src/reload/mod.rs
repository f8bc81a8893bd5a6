//! Files and URLs to a snapshot of everything in force. What breaks keeps its last good state.

mod additions;
mod address_lists;
mod certificates;
mod content;
mod download_queue;
mod error_pages;
mod files;
mod history;
mod host_rules;
mod inputs;
mod learned_hosts;
mod lists;
mod loader;
mod pages;
mod reloader;
mod remote;
mod rules_cache;
mod rules_loader;
mod shared_lists;
mod site_loader;
mod watch;

pub use address_lists::parse_list;
pub use download_queue::max_downloads;
pub use inputs::Purpose;
pub use loader::{Loader, Setup};
pub use reloader::Reloader;
