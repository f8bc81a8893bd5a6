//! A site's origin: its servers and their health.

pub mod fetch;
mod health;
mod origin;

pub use origin::Origin;
