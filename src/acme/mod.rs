//! Obtains and renews certificates by ACME's HTTP-01 challenge (RFC 8555).
//!
//! It only writes files to the state directory. `reload` then loads them as it does any certificate.

mod authority;
mod renewal;
mod schedule;

pub use renewal::Manager;
