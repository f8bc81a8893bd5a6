//! Counts that belong to no site.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use enum_map::{Enum, EnumMap};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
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
    /// It is not turned away, but it is not judged as it should be.
    UnreadableQuestion,
}

const TIME_TO_FORGET_A_QUESTION: SignedDuration = SignedDuration::from_mins(10);

/// A front end's question that lacks something.
#[derive(Clone, Copy)]
pub struct UnreadableQuestion {
    fault: &'static str,
    time: Timestamp,
}

#[derive(Default)]
pub struct ServerCounts {
    pub connections: AtomicUsize,
    pub short_path_requests: AtomicU64,
    pub rejections: EnumMap<Rejection, AtomicU64>,
    last_unreadable: Mutex<Option<UnreadableQuestion>>,
}

impl ServerCounts {
    pub fn reject(&self, rejection: Rejection) {
        self.rejections[rejection].fetch_add(1, Relaxed);
    }

    pub fn note_unreadable_question(&self, fault: &'static str, time: Timestamp) -> UnreadableQuestion {
        self.reject(Rejection::UnreadableQuestion);
        *self.last_unreadable.lock().insert(UnreadableQuestion { fault, time })
    }

    pub fn recent_unreadable_question(&self, now: Timestamp) -> Option<UnreadableQuestion> {
        self.last_unreadable.lock().filter(|question| now.duration_since(question.time) < TIME_TO_FORGET_A_QUESTION)
    }
}

impl UnreadableQuestion {
    pub fn message(self) -> String {
        format!(
            "a forward-auth request {}; give the front end its file from /usr/share/robotgate/front-ends, and for Envoy or \
             ingress-nginx set `front_end` in the [[listen]] table, or name it after --forward-auth",
            self.fault
        )
    }
}

#[derive(Default)]
pub struct Reloads {
    pub succeeded: AtomicU64,
    pub failed: AtomicU64,
    /// When a change last became active with nothing wrong.
    pub last_success: AtomicTimestamp,
}
