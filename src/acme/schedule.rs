//! When to renew, and when to try again. Nothing here reads a clock.

use std::ops::Range;

use jiff::{SignedDuration, Timestamp};

use crate::state::Attempts;
use crate::time::Micros;

const MINUTE: SignedDuration = SignedDuration::from_mins(1);
const DAY: SignedDuration = SignedDuration::from_hours(24);

/// After the first, second and third failed order. Then it is a day. Let's Encrypt allows five failures in an hour.
const MINUTES_AFTER_ORDERS: [i64; 3] = [1, 10, 100];

/// After failures that have not come as far as an order, and so use up no limit. Then it is an hour.
const MINUTES_AFTER_OUTAGES: [i64; 3] = [1, 5, 15];

/// Around the expiry of a certificate. It keeps to those five failures in an hour.
const SHORTEST_HURRIED_WAIT: SignedDuration = SignedDuration::from_mins(15);

/// With a third of its life left, or half for a certificate that lives less than ten days.
pub fn usual_renewal(valid: &Range<Timestamp>) -> Timestamp {
    let is_short_lived = valid.end.duration_since(valid.start) < SignedDuration::from_hours(240);
    point_in(valid, if is_short_lived { 0.5 } else { 2.0 / 3.0 })
}

/// The serial number stands in for a random one, so that a restart does not draw again.
pub fn suggested_renewal(window: &Range<Timestamp>, serial: &[u8]) -> Timestamp {
    point_in(window, f64::from(serial.last().copied().unwrap_or_default()) / 256.0)
}

fn point_in(span: &Range<Timestamp>, fraction: f64) -> Timestamp {
    Micros::between(span.start, span.end).scaled(fraction).after(span.start)
}

/// Call before an order is placed, and save the result first. A crash then counts as a failure.
pub fn note_order(attempts: &mut Attempts, now: Timestamp) {
    let minutes = MINUTES_AFTER_ORDERS.get(attempts.failed_orders);
    attempts.failed_orders += 1;
    attempts.outages = 0;
    (attempts.last, attempts.next) =
        (now, later(now, minutes.map_or(DAY, |minutes| SignedDuration::from_mins(*minutes))));
}

pub fn note_outage(attempts: &mut Attempts, now: Timestamp) {
    let minutes = MINUTES_AFTER_OUTAGES.get(attempts.outages).copied().unwrap_or(60);
    attempts.outages += 1;
    (attempts.last, attempts.next) = (now, later(now, SignedDuration::from_mins(minutes)));
}

/// A wrong clock, a lost file or a CA's wrong window must not make each success lead to the next order.
pub fn note_success(attempts: &mut Attempts, now: Timestamp, valid: &Range<Timestamp>) {
    let rest = (valid.end.duration_since(valid.start) / 10).min(DAY);
    *attempts = Attempts { names: attempts.names.clone(), last: now, next: later(now, rest), ..Attempts::default() };
}

/// SIGHUP says that the operator has mended something.
pub fn note_reload(attempts: &mut Attempts) {
    attempts.next = attempts.next.min(later(attempts.last, MINUTE));
}

/// `expiry` is that of the certificate in use. No wait after a failure outlasts it.
pub fn earliest_attempt(attempts: &Attempts, now: Timestamp, expiry: Option<Timestamp>) -> Timestamp {
    // An attempt in the future was made under a wrong clock.
    if attempts.last > later(now, DAY) {
        return now;
    }
    let has_failed = attempts.failed_orders + attempts.outages > 0;
    let Some(expiry) = expiry.filter(|_| has_failed) else { return attempts.next.max(attempts.retry_after) };
    // Attempts come closer together as the expiry nears, and further apart again after it.
    let latest = later(attempts.last, (expiry.duration_since(attempts.last).abs() / 2).max(SHORTEST_HURRIED_WAIT));
    // A try that the CA refuses does less harm than a certificate that expires for want of one.
    let would_expire = attempts.last < expiry && expiry <= attempts.retry_after;
    attempts.next.min(latest).max(if would_expire { latest.min(attempts.retry_after) } else { attempts.retry_after })
}

pub fn later(time: Timestamp, by: SignedDuration) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn minute(number: i64) -> Timestamp {
        Timestamp::from_second(number * 60).unwrap()
    }

    #[test]
    fn renewal_leaves_a_third_or_for_short_lives_a_half() {
        assert_eq!(usual_renewal(&(minute(0)..minute(90 * 1440))), minute(60 * 1440));
        assert_eq!(usual_renewal(&(minute(0)..minute(160 * 60))), minute(80 * 60));
        assert_eq!(suggested_renewal(&(minute(100)..minute(200)), &[1, 64]), minute(125));
    }

    #[test]
    fn failed_orders_back_off_to_a_day_and_outages_to_an_hour() {
        for (note, expected) in
            [(note_order as fn(&mut _, _), [1, 11, 111, 1551, 2991]), (note_outage, [1, 6, 21, 81, 141])]
        {
            let mut attempts = Attempts::default();
            let times = expected.map(|_| {
                let now = attempts.next;
                note(&mut attempts, now);
                earliest_attempt(&attempts, now, None)
            });
            assert_eq!(times, expected.map(minute));
        }
    }

    #[test]
    fn attempts_come_closer_together_around_the_expiry() {
        let (mut attempts, mut now) = (Attempts { failed_orders: 6, ..Attempts::default() }, minute(0));
        let expected = [1440, 2400, 2880, 3120, 3240, 3300, 3330, 3345, 3360, 3375, 3390, 3405].map(minute);
        let times = expected.map(|_| {
            note_order(&mut attempts, now);
            now = earliest_attempt(&attempts, now, Some(minute(3360)));
            now
        });
        assert_eq!(times, expected);
        note_order(&mut attempts, minute(9000));
        assert_eq!(earliest_attempt(&attempts, minute(9000), Some(minute(3360))), minute(9000 + 1440));
    }

    #[test]
    fn only_a_wait_after_a_failure_is_cut_and_the_cas_only_if_the_certificate_would_expire() {
        let next = |attempts: &Attempts, expiry| earliest_attempt(attempts, minute(0), Some(minute(expiry)));
        let mut attempts = Attempts::default();
        note_outage(&mut attempts, minute(0));
        attempts.retry_after = minute(500);
        assert_eq!([600, 400, -10].map(|expiry| next(&attempts, expiry)), [500, 200, 500].map(minute));
        note_success(&mut attempts, minute(0), &(minute(0)..minute(90 * 1440)));
        assert_eq!(next(&attempts, 10), minute(1440));
    }

    #[test]
    fn a_reload_ends_the_back_off_but_not_the_wait_that_the_ca_asks_for() {
        let mut attempts = Attempts { failed_orders: 9, ..Attempts::default() };
        note_order(&mut attempts, minute(0));
        note_reload(&mut attempts);
        assert_eq!(earliest_attempt(&attempts, minute(0), None), minute(1));
        attempts.retry_after = minute(500);
        note_reload(&mut attempts);
        assert_eq!(earliest_attempt(&attempts, minute(0), None), minute(500));
    }
}
