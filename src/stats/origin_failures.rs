//! Tells from a series of requests whether the origin is failing, or only has a broken URL.
//!
//! It counts requests, not time, so a site with little traffic is judged as soon as a busy one.

use std::collections::VecDeque;
use std::hash::BuildHasher;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;

use crate::client::Class;
use crate::text::counted;
use crate::time::AtomicTimestamp;

const FAILURES_KEPT: usize = 20;

/// So many answers in a row end an outage.
const ANSWERS_TO_RECOVER: u64 = 5;

/// One answer ends it too, once no request has failed for so long.
const TIME_TO_RECOVER: SignedDuration = SignedDuration::from_mins(5);

/// Three failures that point to the origin, or five different paths. See [`Noted::weight`].
const WEIGHT_OF_AN_OUTAGE: usize = 5;

/// An origin hangs if so many requests have waited for so long, and it has responded to none meanwhile.
const WAITING_IN_A_HANG: u64 = 3;
const TIME_TO_HANG: SignedDuration = SignedDuration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OriginFault {
    Unreachable,
    /// robotgate or the client stopped waiting.
    Silent,
    Broken,
    Status(u16),
}

/// What matters here about a request.
#[derive(Clone, Copy)]
pub struct Asked {
    /// A hash, without the query.
    path: u64,
    is_for_front_page: bool,
    is_a_robots: bool,
}

#[derive(Default)]
pub struct LatestRequests {
    /// Responses that were no failures. Counting one takes no lock.
    answers: AtomicU64,
    last_answered_path: AtomicU64,
    /// Requests that have started since the origin's last response, and still wait. It may be too low.
    waiting: AtomicU64,
    last_waiting_path: AtomicU64,
    /// When `waiting` reached [`WAITING_IN_A_HANG`].
    waiting_since: AtomicTimestamp,
    /// The oldest first.
    failures: Mutex<VecDeque<Noted>>,
}

struct Noted {
    time: Timestamp,
    fault: OriginFault,
    request: Asked,
    /// It cannot be put down to a broken URL.
    points_to_origin: bool,
    answers_before: u64,
}

pub enum Outage {
    Failures {
        failed: u64,
        answered: u64,
        last_time: Timestamp,
        last_fault: OriginFault,
    },
    /// No request has timed out yet.
    Hang {
        since: Timestamp,
    },
}

impl Asked {
    pub fn new(target: &[u8], class: Class) -> Self {
        let path = &target[..memchr::memchr(b'?', target).unwrap_or(target.len())];
        Self {
            path: foldhash::fast::FixedState::default().hash_one(path),
            is_for_front_page: target == b"/",
            is_a_robots: class.is_robot(),
        }
    }
}

impl OriginFault {
    /// 501 and 505 refuse what the client has asked for.
    pub fn of_status(status: u16) -> Option<Self> {
        (status >= 500 && !matches!(status, 501 | 505)).then_some(Self::Status(status))
    }
}

impl LatestRequests {
    pub fn start_waiting(&self, request: Asked, time: Timestamp) {
        let is_repeated = self.last_waiting_path.swap(request.path, Relaxed) == request.path;
        if !(request.is_a_robots && is_repeated) && self.waiting.fetch_add(1, Relaxed) + 1 == WAITING_IN_A_HANG {
            self.waiting_since.store(time);
        }
    }

    pub fn stop_waiting(&self) {
        _ = self.waiting.fetch_update(Relaxed, Relaxed, |waiting| waiting.checked_sub(1));
    }

    /// Of any status.
    pub fn note_response(&self) {
        self.waiting.store(0, Relaxed);
        self.waiting_since.take();
    }

    pub fn count_answer(&self, request: Asked) {
        self.answers.fetch_add(1, Relaxed);
        self.last_answered_path.store(request.path, Relaxed);
    }

    pub fn count_failure(&self, request: Asked, fault: OriginFault, time: Timestamp) {
        let failures = &mut *self.failures.lock();
        let answers_before = self.answers.load(Relaxed);
        if failures.back().is_some_and(|last| last.is_over(answers_before, time)) {
            failures.clear();
        }
        let has_just_worked = request.path == self.last_answered_path.load(Relaxed);
        let points_to_origin = fault == OriginFault::Unreachable || request.is_for_front_page || has_just_worked;
        let is_known = failures.iter().any(|known| known.request.path == request.path);
        if request.is_a_robots && is_known && !points_to_origin {
            return;
        }
        if failures.len() == FAILURES_KEPT {
            failures.pop_front();
        }
        failures.push_back(Noted { time, fault, request, points_to_origin, answers_before });
    }

    pub fn has_answers(&self) -> bool {
        self.answers.load(Relaxed) > 0
    }

    pub fn outage(&self, now: Timestamp) -> Option<Outage> {
        self.failures(now).or_else(|| self.hang(now))
    }

    fn hang(&self, now: Timestamp) -> Option<Outage> {
        let since = self.waiting_since.load().filter(|_| self.waiting.load(Relaxed) >= WAITING_IN_A_HANG)?;
        (now.duration_since(since) >= TIME_TO_HANG).then_some(Outage::Hang { since })
    }

    /// `None` unless at least half of the latest requests have failed.
    fn failures(&self, now: Timestamp) -> Option<Outage> {
        let failures = &*self.failures.lock();
        let (first, last, answers) = (failures.front()?, failures.back()?, self.answers.load(Relaxed));
        let (failed, answered) = (failures.len() as u64, last.answers_before - first.answers_before);
        let nothing_works = answers == first.answers_before;
        let weights = failures.iter().enumerate().map(|(place, failure)| {
            let is_new_path = failures.iter().take(place).all(|earlier| earlier.request.path != failure.request.path);
            failure.weight(nothing_works, is_new_path)
        });
        let is_certain =
            weights.sum::<usize>() >= WEIGHT_OF_AN_OUTAGE || last.fault == OriginFault::Unreachable && nothing_works;
        (is_certain && answered <= failed && !last.is_over(answers, now)).then_some(Outage::Failures {
            failed,
            answered: answers - first.answers_before,
            last_time: last.time,
            last_fault: last.fault,
        })
    }
}

impl Noted {
    /// A person who gets nothing but errors counts, whatever the URL.
    fn weight(&self, nothing_works: bool, is_new_path: bool) -> usize {
        if self.points_to_origin || nothing_works && !self.request.is_a_robots { 2 } else { is_new_path.into() }
    }

    fn is_over(&self, answers: u64, now: Timestamp) -> bool {
        let answers_since = answers - self.answers_before;
        answers_since >= ANSWERS_TO_RECOVER || answers_since > 0 && now.duration_since(self.time) >= TIME_TO_RECOVER
    }
}

impl Outage {
    /// `host` is given where only its pages were judged.
    pub fn message(&self, host: Option<&str>) -> String {
        let scope = host.map(|host| format!(" by people for pages of {host}")).unwrap_or_default();
        let (failed, answered, last_time, last_fault) = match *self {
            Self::Failures { failed, answered, last_time, last_fault } => (failed, answered, last_time, last_fault),
            Self::Hang { since } => {
                let since = since.strftime("%F %T");
                return format!(
                    "the origin has answered no request{scope} since {since} UTC; see whether it hangs or is overloaded"
                );
            }
        };
        let (what, remedy) = match last_fault {
            OriginFault::Unreachable => ("could not reach it".into(), "start it, or correct `upstream`"),
            OriginFault::Silent => ("waited for it in vain".into(), "see whether it hangs or is overloaded"),
            OriginFault::Broken => ("got no whole answer".into(), "see its error log"),
            OriginFault::Status(status) => (format!("got {status} from it"), "see its error log"),
        };
        let (requests, time) = (counted(failed + answered, "request"), last_time.strftime("%F %T"));
        format!("the origin has failed {failed} of the last {requests}{scope}, and at {time} UTC one {what}; {remedy}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A step is a path and its status. A robot's starts with `~`, and 0 is a refused connection.
    fn after(steps: &[(&str, u16)]) -> LatestRequests {
        let health = LatestRequests::default();
        for (path, status) in steps {
            let class = if path.starts_with('~') { Class::Ai } else { Class::Browser };
            let request = Asked::new(path.trim_start_matches('~').as_bytes(), class);
            match OriginFault::of_status(*status).or((*status == 0).then_some(OriginFault::Unreachable)) {
                Some(fault) => health.count_failure(request, fault, Timestamp::UNIX_EPOCH),
                None => health.count_answer(request),
            }
        }
        health
    }

    fn is_failing(steps: &[(&str, u16)]) -> bool {
        after(steps).outage(Timestamp::UNIX_EPOCH).is_some()
    }

    #[test]
    fn a_few_failures_in_a_row_are_an_outage_however_good_the_past() {
        let past = [("/a", 200); 1000];
        let five_paths = ["~/1", "~/2", "~/3", "~/4", "~/5"].map(|path| (path, 503));
        for outage in [&[("/b", 500); 3][..], &[("~/a", 504); 3], &[("~/", 500); 3], &[("~/b", 0)], &five_paths] {
            assert!(is_failing(&[&past, outage].concat()), "{outage:?}");
        }
        assert!(is_failing(&[("/a", 200), ("/a", 502)].repeat(30)));
    }

    #[test]
    fn a_broken_url_or_a_rare_error_is_no_outage() {
        assert!(!is_failing(&[("~/broken?page=1", 500), ("~/broken?page=2", 500)].repeat(200)));
        assert!(!is_failing(&[&[("/a", 200)][..], &[("/broken", 500); 9]].concat().repeat(20)));
        assert!(!is_failing(&[("/a", 200), ("/a", 200), ("/a", 200), ("/a", 500)].repeat(20)));
        assert!(!is_failing(&[("/a", 500), ("/a", 500)]));
        assert!(!is_failing(&[("/a", 501), ("/b", 404)].repeat(20)));
    }

    #[test]
    fn a_hang_shows_before_any_request_times_out() {
        let start: Timestamp = "2026-01-05T10:00:00Z".parse().unwrap();
        let hangs = |health: &LatestRequests| [start, start + TIME_TO_HANG].map(|now| health.outage(now).is_some());
        let three_wait = |class| {
            let health = LatestRequests::default();
            (0..3).for_each(|_| health.start_waiting(Asked::new(b"/a", class), start));
            health
        };
        assert_eq!(hangs(&three_wait(Class::Browser)), [false, true]);
        assert_eq!(hangs(&three_wait(Class::Ai)), [false, false]);
        for end in [LatestRequests::note_response, LatestRequests::stop_waiting] {
            let health = three_wait(Class::Browser);
            end(&health);
            assert_eq!(hangs(&health), [false, false]);
        }
    }

    #[test]
    fn an_outage_ends_with_five_answers_or_with_one_and_five_minutes() {
        let with_answers = |count| [vec![("/", 0); 100], vec![("/", 200); count]].concat();
        assert_eq!([4, 5].map(|count| is_failing(&with_answers(count))), [true, false]);
        let later = Timestamp::UNIX_EPOCH + TIME_TO_RECOVER;
        assert_eq!([0, 1].map(|count| after(&with_answers(count)).outage(later).is_some()), [true, false]);
    }
}
