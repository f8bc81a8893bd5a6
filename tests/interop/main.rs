//! robotgate with the real programs that it is used with. `make test-interop` installs them and runs this.

#[path = "../support/mod.rs"]
mod support;

mod browsers;
mod certificates;
mod clients;
mod fleet;
mod forge;
mod front_ends;
mod getting_started;
mod http2_conformance;
mod monitoring;
mod programs;
mod replaying;
mod signatures;
mod status_page;
mod store_contract;
mod webdriver;
