//! Who is asking: the class and name behind a User-Agent, and the address behind the proxies.

mod address;
mod cache;
mod class;
mod classify;
mod entry;
mod exceptions;
mod hint;
mod identity;
mod names;
mod purpose;
mod registry;
mod rules;
mod scan;
mod signature_check;
#[cfg(test)]
mod tests;
mod user_agent;

pub use address::{AddressSet, Forwarded, client_address, is_public, network_of, parse_forwarded_entry, parse_network};
pub use class::{Class, Proof, Verification};
pub use entry::Entry;
pub use identity::{Basis, Identity};
pub use names::{NameIndex, Unenforceable, unenforceable};
pub use purpose::Purpose;
pub use registry::{Registry, RegistryFile, Verifier};
pub use signature_check::{SignatureCheck, SignatureResult};
