//! A request that has passed the gate and is to go to the origin, and the ways in which that can fail.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;

use super::app::App;
use super::carry_out::{Record, Sent};
use super::reply::Reply;
use crate::browser_check::note_download;
use crate::client::Class;
use crate::crowd::{AnswerKind, Place};
use crate::logging::Throttle;
use crate::message::http1::BadResponse;
use crate::message::{Forwarding, Framing, Headers, Scheme, is_page};
use crate::policy::Charge;
use crate::runtime::now;
use crate::site::Site;
use crate::stats::{OriginFault, OriginRequest, UpstreamError};

/// A hung origin loses its clients long before `origin.timeout`. One that leaves sooner than this says nothing about it.
const PATIENT_WAIT: Duration = Duration::from_secs(4);

pub struct Exchange {
    pub site: Arc<Site>,
    pub(super) record: Record,
    pub(super) origin_request: OriginRequest,
    pub forwarding: Forwarding,
    pub framing: Framing,
    pub deferred_charge: Option<Box<Charge<'static>>>,
    /// The transport gives it up as soon as the origin has done its part.
    pub place: Place,
    pub(super) scheme: Scheme,
    /// Of the check's page that has led to it.
    pub(super) arrival_id: Option<u64>,
    pub(super) pass_to_give: Option<String>,
}

impl Exchange {
    pub(super) fn on_start(&self, time: Timestamp) {
        if self.has_no_body() {
            self.site.stats.origin_health.start_waiting(&self.origin_request, time);
        }
    }

    /// Call with the origin's final header, before the client gets it. Gives a `Set-Cookie` of ours to add, if there is one.
    pub async fn on_response(
        &self,
        app: &App,
        status: StatusCode,
        headers: Headers<'_>,
        latency: Duration,
    ) -> Option<String> {
        self.place.note_answer(match status.as_u16() {
            502..=504 => AnswerKind::Unavailable,
            _ if is_page(status, headers) => AnswerKind::Page,
            200..300 if headers.announce_json() => AnswerKind::Data,
            _ => AnswerKind::Other,
        });
        self.site.stats.count_upstream_response(status.as_u16(), latency);
        self.site.stats.origin_health.note_response(&self.origin_request);
        match OriginFault::of_status(status.as_u16()) {
            Some(fault) => {
                let is_a_browser = self.record.counted.class == Class::Browser;
                self.site.stats.browser_server_errors.fetch_add(is_a_browser.into(), Relaxed);
                self.count_fault(fault);
            }
            None => self.site.stats.origin_health.count_answer(&self.origin_request, Timestamp::now),
        }
        if let Some(charge) = &self.deferred_charge {
            let (uncharged, class) = (&self.site.policy.uncharged, self.forwarding.identity.class);
            Box::pin(app.gate.charge_for_answer(charge, uncharged, class, status, headers, now())).await;
        }
        if let Some(id) = self.arrival_id {
            note_download(&app.gate.budgets, &self.site.name, id, headers, now().monotonic);
        }
        let has_sign_in = !self.site.policy.exempt_requests.cookies.is_empty();
        let for_signing_in = has_sign_in.then(|| app.gate.note_sign_in(&self.site, headers, self.scheme, now()));
        for_signing_in.flatten().or_else(|| self.pass_to_give.clone())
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

    pub fn finish(self: Box<Self>, sent: Sent) {
        if self.has_no_body() {
            self.site.stats.origin_health.stop_waiting(&self.origin_request);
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
        let request = &self.origin_request;
        let host_is_named = self.site.config.hosts.iter().any(|pattern| pattern.exact() == Some(request.host()));
        self.site.stats.origin_health.count_failure(request, host_is_named, fault, now().wall);
    }
}

/// Why a request did not get the origin's whole answer.
pub enum Failure {
    ClientLeft,
    BadRequest,
    BodyTimeout,
    /// It sends or reads so slowly that it keeps a place from other robots.
    SlowRobot,
    /// The guard has started, and would not have let it through.
    Crowd,
    TooManyStreams,
    /// The upstream's host name resolves to nothing.
    NoAddress,
    Unreachable {
        cause: String,
        timed_out: bool,
    },
    OriginTimeout,
    /// `had_closed` says that the origin may have closed the connection before it got the request.
    Broken {
        cause: String,
        had_closed: bool,
    },
    /// The response cannot be read, or cannot be passed on.
    BadResponse(&'static str),
    /// Event streams end in every way, and that is no fault of the origin.
    StreamEnded,
}

impl Failure {
    /// For a client that has had no answer yet.
    pub fn reply(&self) -> Option<Reply> {
        Some(match (self, self.upstream_error()) {
            (Self::BadRequest, _) => Reply::malformed(),
            (Self::BodyTimeout | Self::SlowRobot, _) => Reply::text(408, "The request's body took too long.\n"),
            (Self::Crowd, _) => Reply::cut_off_by_the_guard(),
            (Self::TooManyStreams, _) => Reply::text(503, "Too many requests are under way.\n"),
            (_, Some(UpstreamError::Timeout)) => Reply::text(504, "The site's server took too long to answer.\n"),
            (_, Some(_)) => Reply::text(502, "The site's server cannot be reached.\n"),
            (_, None) => return None,
        })
    }

    pub fn is_caused_by_client(&self) -> bool {
        matches!(self, Self::ClientLeft | Self::BadRequest | Self::BodyTimeout | Self::SlowRobot)
    }

    /// `None` where the origin is not at fault.
    pub fn upstream_error(&self) -> Option<UpstreamError> {
        match self {
            Self::OriginTimeout | Self::Unreachable { timed_out: true, .. } => Some(UpstreamError::Timeout),
            Self::NoAddress | Self::Unreachable { .. } => Some(UpstreamError::Connect),
            Self::Broken { .. } | Self::BadResponse(_) => Some(UpstreamError::Broken),
            Self::ClientLeft
            | Self::BadRequest
            | Self::BodyTimeout
            | Self::SlowRobot
            | Self::Crowd
            | Self::TooManyStreams
            | Self::StreamEnded => None,
        }
    }
}

impl From<BadResponse> for Failure {
    fn from(BadResponse(fault): BadResponse) -> Self {
        Self::BadResponse(fault)
    }
}

/// The cause, for the log.
impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoAddress => f.write_str("its name has no address"),
            Self::Unreachable { cause, .. } | Self::Broken { cause, .. } => f.write_str(cause),
            Self::OriginTimeout => f.write_str("it was silent for longer than `timeout` under [origin]"),
            Self::BadResponse(fault) => f.write_str(fault),
            _ => f.write_str("the request was not finished"),
        }
    }
}
