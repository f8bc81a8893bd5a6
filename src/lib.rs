//! robotgate is a program, not a library: a reverse proxy that makes a site's robots.txt binding.
//!
//! The modules are public only for the project's own tests, benchmarks and fuzz targets, and may
//! change in any release.

#![forbid(unsafe_code)]

#[doc(hidden)]
pub mod access_log;
mod acme;
#[doc(hidden)]
pub mod browser_check;
#[doc(hidden)]
pub mod cli;
#[doc(hidden)]
pub mod client;
#[doc(hidden)]
pub mod config;
mod crowd;
mod daemon;
mod diagnostic;
mod draft;
#[doc(hidden)]
pub mod gate;
mod handlers;
mod history;
mod logging;
#[doc(hidden)]
pub mod message;
mod net;
#[doc(hidden)]
pub mod policy;
#[doc(hidden)]
pub mod reload;
#[doc(hidden)]
pub mod report;
#[doc(hidden)]
pub mod robots;
#[doc(hidden)]
pub mod runtime;
#[doc(hidden)]
pub mod site;
mod state;
mod stats;
#[doc(hidden)]
pub mod store;
mod text;
#[doc(hidden)]
pub mod time;
mod tls;
mod upstream;
#[doc(hidden)]
pub mod verify;
