//! The configuration files, read strictly: a typo is an error with its line, never a default.

mod acme;
mod defaults;
mod deserialize;
mod document;
mod global;
mod listen;
mod site;
mod site_tables;
#[cfg(test)]
mod tests;
mod values;

pub use acme::{AcmeConfig, DirectoryUrl, Email, Tls};
pub use defaults::SiteDefaults;
pub use document::{Document, MAX_CONFIG_BYTES, Problem, SourceLine, salvage_hosts};
pub use global::{Config, Decisions, LimitsConfig, LogLevel, StoreConfig, VerifyConfig};
pub use listen::{FrontEnd, Listen, ListenMode};
pub use site::{BanConfig, OriginConfig, Pages, SiteConfig};
pub use site_tables::{AdditionSource, BrowserCheckConfig, Doubt, GuardMode, RateConfig};
pub use values::{
    Address, AddressSource, Classes, HostPattern, Location, PathPattern, Span, StoreUrl, Upstream, parse_address,
    parse_duration,
};
