//! A site's origin: its servers and their health.

pub mod fetch;
mod origin;

pub use origin::{Origin, Server};
