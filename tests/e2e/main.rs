//! The built binary, driven over sockets, files and pipes.

#[path = "../support/mod.rs"]
mod support;

mod additions;
mod bans;
mod both_readers;
mod browser_check;
mod commands;
mod compatibility;
mod composed_files;
mod crowd;
mod drafting;
mod enforcing;
mod forward_auth;
mod framing;
mod history;
mod hosts;
mod identity;
mod last_good_versions;
mod lifecycle;
mod limits;
mod linting;
mod monitoring;
mod parity;
mod people;
mod proxying;
mod refusals;
mod relaying;
mod reloading;
mod remote_rules;
mod replay_reports;
mod replaying;
mod robot_queue;
mod searching;
mod signals;
mod signatures;
mod stalled_output;
mod state;
mod status_page;
mod tls;
mod top_lists;
mod upgrades;
mod upstreams;
