//! Who is asking: the class and name behind a User-Agent, and the address behind the proxies.

mod address;
mod class;
mod classify;
mod hint;
mod identity;
mod names;
mod registry;
mod scan;
#[cfg(test)]
mod tests;
mod user_agent;

pub use address::{
    AddressSet, AutonomousSystem, Forwarded, Networks, client_address, is_public, network_of, parse_forwarded_entry,
    parse_network,
};
pub use class::{Class, Proof, Purpose, SignatureCheck, SignatureResult, Verification};
pub use identity::{Basis, Entry, Identity};
pub use names::{NameIndex, Unenforceable, unenforceable};
pub use registry::{Registry, RegistryFile, Verifier};
