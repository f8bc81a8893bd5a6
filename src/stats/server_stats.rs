//! Counts that belong to no site.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use enum_map::{Enum, EnumMap};
use strum::IntoStaticStr;

use crate::time::AtomicTimestamp;

/// Why something was turned away before any site's rules.
#[derive(Clone, Copy, Enum, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum Rejection {
    Malformed,
    NoSite,
    HeaderTooLarge,
    Timeout,
    ConnectionLimit,
    AddressLimit,
    Tls,
    ProxyProtocol,
    Loop,
}

#[derive(Default)]
pub struct ServerCounts {
    pub connections: AtomicUsize,
    pub short_path_requests: AtomicU64,
    pub rejections: EnumMap<Rejection, AtomicU64>,
}

impl ServerCounts {
    pub fn reject(&self, rejection: Rejection) {
        self.rejections[rejection].fetch_add(1, Relaxed);
    }
}

#[derive(Default)]
pub struct Reloads {
    pub succeeded: AtomicU64,
    pub failed: AtomicU64,
    /// When a change last became active with nothing wrong.
    pub last_success: AtomicTimestamp,
}
