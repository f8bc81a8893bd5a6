//! What the decision log says about one request.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use serde::Serialize;

use crate::client::{Class, Identity, SignatureResult, Verification};
use crate::message::names::REFERER;
use crate::message::{Request, recorded_url, recorded_user_agent};
use crate::policy::{Decision, Reason, Standing};
use crate::text::printable;
use crate::time::Micros;

/// The most of a path or a header that a line holds.
const MAX_FIELD_BYTES: usize = 2048;

/// The fail2ban filter relies on this order: all that a client writes comes after all that it matches.
#[derive(Serialize)]
pub struct Line<'a> {
    time: Timestamp,
    site: &'a str,
    address: Option<IpAddr>,
    status: Option<u16>,
    reason: Option<Reason>,
    applied: bool,
    class: Class,
    verification: Verification,
    retry_after: Option<u64>,
    held_ms: u64,
    queued_ms: u64,
    standing: Option<Standing>,
    line: Option<u32>,
    rule: Option<Cow<'a, str>>,
    rule_source: Option<&'a Arc<str>>,
    signature: Option<SignatureResult>,
    judged: bool,
    crawler: Option<&'a str>,
    method: Cow<'a, str>,
    host: &'a str,
    path: Cow<'a, str>,
    user_agent: Cow<'a, str>,
    referer: Option<Cow<'a, str>>,
}

/// The end of a line. Each part is `None` where robotgate has not seen it.
#[derive(Default, Serialize)]
pub struct ResponseFacts {
    response_status: Option<u16>,
    bytes: Option<u64>,
    upstream_ms: Option<f64>,
}

impl<'a> Line<'a> {
    pub fn judged(site: &'a str, request: &Request<'a>, decision: &Decision<'a>) -> Self {
        let refusal = decision.verdict.refusal();
        Self {
            status: refusal.map(|refusal| refusal.reason.status()),
            reason: refusal.map(|refusal| refusal.reason),
            applied: decision.applied || refusal.is_none(),
            verification: decision.verification,
            retry_after: refusal.and_then(|refusal| refusal.retry_after),
            held_ms: decision.hold.ceil_milliseconds(),
            queued_ms: decision.queued.map_or(0, Micros::ceil_milliseconds),
            standing: decision.standing,
            line: decision.verdict.line(),
            rule: decision.rule(),
            rule_source: decision.rule_source(),
            signature: decision.signature.map(|signature| signature.result()),
            judged: true,
            crawler: decision.crawler().map(|crawler| crawler.name),
            ..Self::unjudged(site, request, &decision.identity)
        }
    }

    /// For a request that was answered before it came to a site's rules, as with a redirect to HTTPS.
    pub fn unjudged(site: &'a str, request: &Request<'a>, identity: &Identity<'a>) -> Self {
        Self {
            time: request.time.wall,
            site,
            address: request.address,
            status: None,
            reason: None,
            applied: true,
            class: identity.class,
            verification: Verification::Unchecked,
            retry_after: None,
            held_ms: 0,
            queued_ms: 0,
            standing: None,
            line: None,
            rule: None,
            rule_source: None,
            signature: None,
            judged: false,
            crawler: identity.name,
            method: printable(request.method.as_bytes(), 32),
            host: request.host,
            path: recorded_url(request.target, MAX_FIELD_BYTES),
            user_agent: recorded_user_agent(request.user_agent, MAX_FIELD_BYTES),
            referer: request.header(REFERER).map(|referer| recorded_url(referer, MAX_FIELD_BYTES)),
        }
    }
}

impl ResponseFacts {
    pub fn new(status: Option<StatusCode>, bytes: Option<u64>, origin_time: Option<Duration>) -> Self {
        let upstream_ms = origin_time.map(|time| time.as_micros() as f64 / 1e3);
        Self { response_status: status.map(|status| status.as_u16()), bytes, upstream_ms }
    }
}
