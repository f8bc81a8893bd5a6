//! A request that has passed the gate and is to go to the origin.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;

use super::app::App;
use super::failure::Failure;
use super::record::{Record, Sent};
use super::reply::Reply;
use crate::client::Class;
use crate::crowd::Place;
use crate::logging::Throttle;
use crate::message::{Forwarding, Framing, Headers};
use crate::policy::Charge;
use crate::runtime::now;
use crate::site::Site;
use crate::stats::{OriginFault, UpstreamError};

/// A hung origin loses its clients long before `origin.timeout`. One that leaves sooner than this says nothing about it.
const PATIENT_WAIT: Duration = Duration::from_secs(4);

pub struct Exchange {
    pub site: Arc<Site>,
    pub(super) record: Record,
    pub forwarding: Forwarding,
    pub framing: Framing,
    pub deferred_charge: Option<Box<Charge<'static>>>,
    /// A robot's place at the origin. The transport takes it, and keeps it for as long as the origin works.
    pub place: Option<Place>,
}

impl Exchange {
    pub(super) fn on_start(&self, time: Timestamp) {
        if self.has_no_body() {
            self.site.stats.origin_health.start_waiting(&self.record.origin_request, time);
        }
    }

    /// Call with the origin's final header, before the client gets it.
    pub async fn on_response(&self, app: &App, status: StatusCode, headers: Headers<'_>, latency: Duration) {
        self.site.stats.count_upstream_response(status.as_u16(), latency);
        self.site.stats.origin_health.note_response(&self.record.origin_request);
        match OriginFault::of_status(status.as_u16()) {
            Some(fault) => {
                let is_a_browser = self.record.counted.class == Class::Browser;
                self.site.stats.browser_server_errors.fetch_add(is_a_browser.into(), Relaxed);
                self.count_fault(fault);
            }
            None => self.site.stats.origin_health.count_answer(&self.record.origin_request, now().wall),
        }
        if let Some(charge) = &self.deferred_charge {
            let (uncharged, class) = (&self.site.policy.uncharged, self.forwarding.identity.class);
            Box::pin(app.gate.charge_for_answer(charge, uncharged, class, status, headers, now())).await;
        }
    }

    /// Gives what a client that has had no answer yet is told.
    pub fn on_failure(&self, failure: &Failure) -> Option<Reply> {
        static FAILING: Throttle = Throttle::every(5);
        if matches!(failure, Failure::SlowRobot) {
            self.site.stats.waits.slow_robots_cut_off.fetch_add(1, Relaxed);
        }
        if let Some(error) = failure.upstream_error() {
            self.site.stats.count_upstream_error(error);
            self.count_fault(match (failure, error) {
                (Failure::Unreachable { .. }, _) | (_, UpstreamError::Connect) => OriginFault::Unreachable,
                (_, UpstreamError::Timeout) => OriginFault::Silent,
                (_, UpstreamError::Broken) => OriginFault::Broken,
            });
            if FAILING.allows(now()) {
                tracing::error!("site {}: the upstream failed: {failure}", self.site.name);
            }
        }
        failure.reply()
    }

    pub fn finish(self, sent: Sent) {
        if self.has_no_body() {
            self.site.stats.origin_health.stop_waiting(&self.record.origin_request);
            if sent.status.is_none() && sent.origin_time.is_some_and(|wait| wait >= PATIENT_WAIT) {
                self.count_fault(OriginFault::Silent);
            }
        }
        self.record.finish(&self.site, sent);
    }

    /// With a body, a long wait may be the client's own doing.
    fn has_no_body(&self) -> bool {
        matches!(self.framing, Framing::Unstated | Framing::Length(0))
    }

    fn count_fault(&self, fault: OriginFault) {
        let request = &self.record.origin_request;
        let host_is_named = self.site.config.hosts.iter().any(|pattern| pattern.exact() == Some(request.host()));
        self.site.stats.origin_health.count_failure(request, host_is_named, fault, now().wall);
    }
}
