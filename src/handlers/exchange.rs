//! A request that has passed the gate and is to go to the origin.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::StatusCode;

use super::app::App;
use super::failure::Failure;
use super::record::{Record, Sent};
use super::reply::Reply;
use crate::logging::Throttle;
use crate::message::{Forwarding, Framing, Headers, is_page};
use crate::policy::Charge;
use crate::runtime::now;
use crate::site::Site;
use crate::upstream::Place;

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
    /// Call with the origin's final header, before the client gets it.
    pub async fn on_response(&self, app: &App, status: StatusCode, headers: Headers<'_>, latency: Duration) {
        self.site.stats.count_upstream_response(status.as_u16(), latency);
        if let Some(charge) = self.deferred_charge.as_ref().filter(|_| is_page(status, headers)) {
            Box::pin(app.gate.charge_afterwards(charge, self.forwarding.identity.class, now())).await;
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
            if FAILING.allows(now()) {
                tracing::error!("site {}: the upstream failed: {failure}", self.site.name);
            }
        }
        failure.reply()
    }

    pub fn finish(self, sent: Sent) {
        self.record.finish(&self.site, sent);
    }
}
