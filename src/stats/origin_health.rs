//! Judges a site's origin by all requests, and by people's requests for the pages of each host.
//!
//! A web server goes on answering for files, probes and other hosts when the application behind it is dead.

use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashMap;
use jiff::{SignedDuration, Timestamp};
use parking_lot::RwLock;
use smallvec::SmallVec;

use super::origin_failures::{Asked, LatestRequests, OriginFault, Outage};
use crate::client::Class;
use crate::message::{Request, RequestKind};

const MAX_HOSTS: usize = 1024;

/// A host that nobody asks for any more would otherwise be failing for ever.
const TIME_TO_FORGET_A_HOST: SignedDuration = SignedDuration::from_hours(1);

/// What matters here about a request.
pub struct OriginRequest {
    asked: Asked,
    host: SmallVec<[u8; 32]>,
    is_a_browsers: bool,
    is_a_persons_page: bool,
    /// Its host's entry, if there was one when it started.
    of_host: Option<Arc<LatestRequests>>,
}

#[derive(Default)]
pub struct OriginHealth {
    all: LatestRequests,
    /// Only for real hosts: those that the origin has answered for, or that `hosts` names.
    pages: RwLock<HashMap<Box<[u8]>, Arc<LatestRequests>>>,
}

impl OriginRequest {
    pub fn host(&self) -> &str {
        str::from_utf8(&self.host).unwrap_or_default()
    }

    /// Scanners go through addresses, and know no site's name.
    fn names_no_site(&self) -> bool {
        let address = self.host().trim_matches(['[', ']']).parse::<IpAddr>();
        self.host.is_empty() || address.is_ok_and(|address| !address.is_loopback())
    }
}

impl OriginHealth {
    pub fn follow(&self, request: &Request, class: Class) -> OriginRequest {
        let is_a_browsers = class == Class::Browser;
        OriginRequest {
            asked: Asked::new(request.target, class),
            host: SmallVec::from_slice(request.host.as_bytes()),
            of_host: self.pages.read().get(request.host.as_bytes()).cloned(),
            is_a_browsers,
            is_a_persons_page: is_a_browsers && !request.is_for_an_asset() && request.kind() == RequestKind::Navigation,
        }
    }

    pub fn start_waiting(&self, request: &OriginRequest, time: Timestamp) {
        self.note(request, |latest| latest.start_waiting(request.asked, time));
    }

    pub fn stop_waiting(&self, request: &OriginRequest) {
        self.note(request, LatestRequests::stop_waiting);
    }

    /// Of any status.
    pub fn note_response(&self, request: &OriginRequest) {
        self.note(request, LatestRequests::note_response);
    }

    pub fn count_answer(&self, request: &OriginRequest, time: impl FnOnce() -> Timestamp) {
        if request.of_host.is_none() {
            self.add_host(&request.host, time());
        }
        self.note(request, |latest| latest.count_answer(request.asked));
    }

    pub fn count_failure(&self, request: &OriginRequest, host_is_named: bool, fault: OriginFault, time: Timestamp) {
        if host_is_named {
            self.add_host(&request.host, time);
        }
        // Many origins turn away a host that they do not have with a 503, or by closing the connection.
        let may_be_turned_away = matches!(fault, OriginFault::Status(_) | OriginFault::Broken);
        if !(may_be_turned_away && self.seems_invented(request)) {
            self.note(request, |latest| latest.count_failure(request.asked, fault, time));
        }
    }

    /// A sentence, while the origin is failing. Of several hosts that fail, it names one.
    pub fn outage(&self, now: Timestamp) -> Option<String> {
        if let Some(outage) = self.all.outage(now) {
            return Some(outage.message(None));
        }
        let pages = self.pages.read();
        let failing = pages.iter().filter_map(|(host, latest)| Some((host, recent_outage(latest, now)?)));
        failing.min_by_key(|(host, _)| *host).map(|(host, outage)| outage.message(str::from_utf8(host).ok()))
    }

    fn note(&self, request: &OriginRequest, note_in: impl Fn(&LatestRequests)) {
        note_in(&self.all);
        match &request.of_host {
            _ if !request.is_a_persons_page => {}
            Some(latest) => note_in(latest),
            None => self.pages.read().get(&*request.host).into_iter().for_each(|latest| note_in(latest)),
        }
    }

    fn seems_invented(&self, request: &OriginRequest) -> bool {
        !self.pages.read().contains_key(&*request.host)
            && (request.names_no_site() || !request.is_a_browsers && self.all.has_answers())
    }

    fn add_host(&self, host: &[u8], now: Timestamp) {
        if self.pages.read().contains_key(host) {
            return;
        }
        let pages = &mut *self.pages.write();
        if pages.len() >= MAX_HOSTS {
            // The others come back with their next answer.
            let failing = pages.drain().filter(|(_, latest)| recent_outage(latest, now).is_some());
            *pages = failing.take(MAX_HOSTS / 2).collect();
        }
        pages.entry(host.into()).or_default();
    }
}

fn recent_outage(pages: &LatestRequests, now: Timestamp) -> Option<Outage> {
    pages.outage(now).filter(|outage| match outage {
        Outage::Failures { last_time, .. } => now.duration_since(*last_time) < TIME_TO_FORGET_A_HOST,
        Outage::Hang { .. } => true,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: Timestamp = Timestamp::constant(1_767_578_400, 0);

    fn request(health: &OriginHealth, class: Class, url: &str) -> OriginRequest {
        let (host, path) = url.split_at(url.find('/').unwrap());
        health.follow(&Request { host, ..Request::new(crate::runtime::now(), b"", path.as_bytes(), None) }, class)
    }

    fn respond(health: &OriginHealth, class: Class, url: &str, status: u16) {
        let request = request(health, class, url);
        health.note_response(&request);
        match OriginFault::of_status(status) {
            Some(fault) => health.count_failure(&request, request.host() == "named.org", fault, START),
            None => health.count_answer(&request, || START),
        }
    }

    const STILL_ANSWERED: [(Class, &str); 3] =
        [(Class::Browser, "a.org/a.css"), (Class::Script, "a.org/healthz"), (Class::Browser, "b.org/")];

    #[test]
    fn other_answers_do_not_hide_pages_that_fail() {
        for (class, url) in STILL_ANSWERED {
            let health = OriginHealth::default();
            respond(&health, Class::Browser, "a.org/", 200);
            for _ in 0..3 {
                respond(&health, Class::Browser, "a.org/page", 502);
                (0..9).for_each(|_| respond(&health, class, url, 200));
            }
            (0..3 * MAX_HOSTS).for_each(|number| respond(&health, Class::Ai, &format!("{number}.org/"), 200));
            assert!(health.pages.read().len() <= MAX_HOSTS);
            assert!(health.outage(START).unwrap().contains("3 of the last 3 requests by people for pages of a.org"));
            assert_eq!(health.outage(START + TIME_TO_FORGET_A_HOST), None);
            (0..5).for_each(|_| respond(&health, Class::Browser, "a.org/page", 200));
            assert_eq!(health.outage(START), None);
        }
    }

    #[test]
    fn other_answers_do_not_hide_pages_that_hang() {
        for (class, url) in STILL_ANSWERED {
            let health = OriginHealth::default();
            respond(&health, Class::Browser, "a.org/", 200);
            for _ in 0..3 {
                health.start_waiting(&request(&health, Class::Browser, "a.org/page"), START);
                respond(&health, class, url, 200);
                health.stop_waiting(&request(&health, class, url));
            }
            assert!(health.outage(START + SignedDuration::from_secs(10)).is_some(), "{url}");
        }
    }

    #[test]
    fn errors_for_a_host_that_the_origin_never_had_are_no_outage() {
        for (answered, class, url, is_failing) in [
            (None, Class::Script, "192.0.2.5/", false),
            (None, Class::Browser, "[2001:db8::5]/", false),
            (Some("a.org/"), Class::Script, "invented.org/", false),
            (Some("192.0.2.5/"), Class::Script, "192.0.2.5/", true),
            (Some("a.org/"), Class::Script, "named.org/", true),
            (Some("a.org/"), Class::Browser, "b.org/", true),
            (None, Class::Script, "a.org/", true),
        ] {
            let health = OriginHealth::default();
            answered.inspect(|url| respond(&health, Class::Browser, url, 200));
            (0..3).for_each(|_| respond(&health, class, url, 503));
            assert_eq!(health.outage(START).is_some(), is_failing, "{url}");
        }
    }
}
