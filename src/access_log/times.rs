//! Times and lengths of time, as logs write them.

use std::time::Duration;

use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};

use super::field::Unit;

#[derive(Default)]
pub struct TimeParser {
    /// Neighbouring lines mostly share their second.
    last: Option<(Vec<u8>, Timestamp)>,
}

impl TimeParser {
    pub fn parse(&mut self, text: &[u8]) -> Option<Timestamp> {
        match &self.last {
            Some((known, time)) if known == text => Some(*time),
            _ => Some(self.last.insert((text.into(), parse_time(str::from_utf8(text).ok()?)?)).1),
        }
    }
}

/// The W3C format has the day in a column of its own, and is always in UTC.
pub fn date_and_time(date: &[u8], time: &[u8]) -> Option<Timestamp> {
    str::from_utf8(&[date, b"T", time, b"Z"].concat()).ok()?.parse().ok()
}

fn parse_time(text: &str) -> Option<Timestamp> {
    // Apache's `%t` has brackets.
    let text = text.trim_matches(['[', ']']);
    match text.as_bytes() {
        // HAProxy names no zone.
        [_, _, b'/', ..] => Timestamp::strptime("%d/%b/%Y:%H:%M:%S%.f %z", text)
            .ok()
            .or_else(|| in_zone(DateTime::strptime("%d/%b/%Y:%H:%M:%S%.f", text).ok()?, &TimeZone::system())),
        // Caddy's console format.
        [_, _, _, _, b'/', ..] => in_zone(DateTime::strptime("%Y/%m/%d %H:%M:%S%.f", text).ok()?, &TimeZone::UTC),
        [_, _, _, _, b'-', ..] => (text.parse().ok())
            .or_else(|| Timestamp::strptime("%F %T%.f %z", text).ok())
            .or_else(|| in_zone(text.parse().ok()?, &TimeZone::system())),
        _ => since_1970(text),
    }
}

fn in_zone(time: DateTime, zone: &TimeZone) -> Option<Timestamp> {
    zone.to_timestamp(time).ok()
}

/// In seconds, milliseconds, microseconds or nanoseconds: only one of them gives a date of our era.
fn since_1970(text: &str) -> Option<Timestamp> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    let nanoseconds = format!("{whole}{fraction:0<9}");
    let is_plausible = matches!(whole.len(), 10 | 13 | 16 | 19);
    let nanoseconds: u64 = nanoseconds.get(..19).filter(|_| is_plausible)?.parse().ok()?;
    Timestamp::from_duration(SignedDuration::try_from(Duration::from_nanos(nanoseconds)).ok()?).ok()
}

/// nginx lists a time for each upstream that it tried, and they are added up.
pub fn parse_length((text, unit): (&[u8], Unit)) -> Option<Duration> {
    let one = |part: &str| {
        let number = part.trim().trim_end_matches(['m', 's']);
        let per_second = match unit {
            _ if part.ends_with("ms") => 1e3,
            _ if part.ends_with('s') => 1.0,
            Unit::ByForm if part.contains('.') => 1.0,
            Unit::ByForm | Unit::Milliseconds => 1e3,
            Unit::Microseconds => 1e6,
            Unit::Nanoseconds => 1e9,
        };
        Duration::try_from_secs_f64(number.parse::<f64>().ok()? / per_second).ok()
    };
    str::from_utf8(text).ok()?.split([',', ':']).filter_map(one).reduce(Duration::saturating_add)
}
