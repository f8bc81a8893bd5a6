//! Notices traffic that shows a mistake in a proxy, a CDN or a front end before robotgate.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use enum_map::{Enum, EnumMap};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use strum::IntoStaticStr;

use crate::client::Class;
use crate::message::Request;
use crate::policy::Decision;
use crate::time::AtomicTimestamp;

/// So many requests are looked at each hour; the rest cost next to nothing.
const SAMPLE: usize = 100;

/// nginx counts as mended when a request comes another way so long after its last `auth_request`.
const AUTH_REQUEST_REMEMBERED: SignedDuration = SignedDuration::from_mins(10);

#[derive(Clone, Copy, Enum, IntoStaticStr)]
#[strum(serialize_all = "kebab-case")]
pub enum ProxyWarning {
    ForwardedUnread,
    OneUserAgent,
    NginxAuthRequest,
}

impl ProxyWarning {
    pub fn message(self) -> &'static str {
        match self {
            Self::ForwardedUnread => {
                "most requests name a further address that is not believed, so a proxy or CDN is taken for the client; add its addresses to trusted_proxies"
            }
            Self::OneUserAgent => {
                "nearly all requests have the same User-Agent, so crawlers cannot be told from people; if a CDN is in front, make it pass that header on"
            }
            Self::NginxAuthRequest => {
                "nginx asks through auth_request, which can switch off the site's own passwords and address rules; remove any copy of robotgate's nginx.conf, install libnginx-mod-http-lua, copy /usr/share/robotgate/front-ends/nginx-http.conf to /etc/nginx/conf.d/robotgate.conf, and reload nginx"
            }
        }
    }
}

pub struct ProxyWarnings {
    site: String,
    seen: AtomicUsize,
    sample: Mutex<Sample>,
    shown: EnumMap<ProxyWarning, AtomicBool>,
    has_had_a_request: AtomicBool,
    last_auth_request: AtomicTimestamp,
}

#[derive(Default)]
struct Sample {
    unread: usize,
    repeated: usize,
    last_agent: Vec<u8>,
}

impl ProxyWarnings {
    pub fn new(site: &str) -> Self {
        Self {
            site: site.into(),
            seen: AtomicUsize::new(0),
            sample: Mutex::default(),
            shown: Default::default(),
            has_had_a_request: AtomicBool::new(false),
            last_auth_request: AtomicTimestamp::default(),
        }
    }

    pub fn watch(&self, request: &Request, decision: &Decision) {
        if self
            .last_auth_request
            .load()
            .is_some_and(|last| request.time.wall.duration_since(last) > AUTH_REQUEST_REMEMBERED)
        {
            self.last_auth_request.take();
            self.show(ProxyWarning::NginxAuthRequest, false);
        }
        if self.seen.load(Relaxed) >= SAMPLE {
            return;
        }
        self.has_had_a_request.store(true, Relaxed);
        let mut sample = self.sample.lock();
        // One page's assets, a crawl and a health check all repeat a header for honest reasons.
        let identity = &decision.identity;
        let anonymous = identity.entry.is_none() && identity.class != Class::Browser && !identity.class.is_robot();
        sample.unread += usize::from(request.forwarded_unread);
        sample.repeated += usize::from(anonymous && sample.last_agent == identity.header);
        identity.header.clone_into(&mut sample.last_agent);
        if self.seen.fetch_add(1, Relaxed) + 1 != SAMPLE {
            return;
        }
        let Sample { unread, repeated, .. } = std::mem::take(&mut *sample);
        self.show(ProxyWarning::ForwardedUnread, unread > SAMPLE / 2);
        self.show(ProxyWarning::OneUserAgent, repeated >= SAMPLE * 9 / 10);
    }

    pub fn note_auth_request(&self, now: Timestamp) {
        self.last_auth_request.store(now);
        self.show(ProxyWarning::NginxAuthRequest, true);
    }

    pub fn has_had_a_request(&self) -> bool {
        self.has_had_a_request.load(Relaxed)
    }

    fn show(&self, warning: ProxyWarning, holds: bool) {
        if !self.shown[warning].swap(holds, Relaxed) && holds {
            tracing::warn!("site {}: {}", self.site, warning.message());
        }
    }

    pub fn take_new_sample(&self) {
        _ = self.seen.fetch_update(Relaxed, Relaxed, |seen| (seen >= SAMPLE).then_some(0));
    }

    /// Each warning, and whether it holds now.
    pub fn all(&self) -> impl Iterator<Item = (ProxyWarning, bool)> {
        self.shown.iter().map(|(warning, shown)| (warning, shown.load(Relaxed)))
    }
}
