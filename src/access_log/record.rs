//! What one line of a log says: a request made from its fields, with their times read and their escapes undone.

use std::net::IpAddr;
use std::time::Duration;

use enum_map::Enum;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
use jiff::{SignedDuration, Timestamp};
use memchr::memchr;

use super::field::{Fields, Meaning, Unit, is_url};
use super::unnamed_fields::{AddressParser, Found};
use crate::client::parse_forwarded_entry;

/// One request. Where it owns its texts, their buffers are used again for the next.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct LogRecord<Text = Vec<u8>> {
    pub time: Timestamp,
    /// The log gives whole seconds only.
    pub coarse: bool,
    /// The nearest address that the log has.
    pub address: Option<IpAddr>,
    /// The addresses before that one, as in X-Forwarded-For.
    pub forwarded_for: Text,
    /// Empty where the log does not say.
    pub host: Text,
    pub method: Text,
    pub target: Text,
    pub user_agent: Text,
    pub referer: Text,
    pub status: Option<u16>,
    pub bytes: u64,
    /// The origin's time, or else the whole request's.
    pub origin_time: Option<Duration>,
    /// It is a refusal in robotgate's decision log.
    pub is_logged_refusal: bool,
    /// The target is from a field that some servers write without the query, and there is no field for that.
    pub may_lack_query: bool,
}

/// What earlier lines of a file have shown.
#[derive(Default)]
pub(super) struct Memory {
    times: TimeParser,
    addresses: AddressParser,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enum)]
pub enum LineKind {
    Request,
    /// A request in a format that leaves out an absent User-Agent, so only a whole file can tell.
    RequestWithoutAgent,
    /// A request in a format that has no such field.
    NoAgentField,
    /// A comment, or a request that never came as far as a site's rules.
    NothingToJudge,
    Unreadable,
}

impl<Text> LogRecord<Text> {
    pub(super) fn map_texts<Other>(&self, mut change: impl FnMut(&Text) -> Other) -> LogRecord<Other> {
        LogRecord {
            time: self.time,
            coarse: self.coarse,
            address: self.address,
            forwarded_for: change(&self.forwarded_for),
            host: change(&self.host),
            method: change(&self.method),
            target: change(&self.target),
            user_agent: change(&self.user_agent),
            referer: change(&self.referer),
            status: self.status,
            bytes: self.bytes,
            origin_time: self.origin_time,
            is_logged_refusal: self.is_logged_refusal,
            may_lack_query: self.may_lack_query,
        }
    }
}

impl LogRecord {
    /// `None` if the fields are not those of a request.
    pub(super) fn fill(&mut self, fields: &Fields, memory: &mut Memory) -> Option<LineKind> {
        if fields.get(Meaning::Judged) == Some(b"false") {
            return Some(LineKind::NothingToJudge);
        }
        let mut found = Found::default();
        fields.get(Meaning::Who).inspect(|who| found.read_who(who, &mut memory.addresses));
        fields.get(Meaning::More).inspect(|more| found.read_more(more));
        fields.get(Meaning::Captures).inspect(|captures| found.read_captures(captures));

        let duration = fields.with_unit(Meaning::Duration).or(found.duration).and_then(parse_length);
        self.fill_time(fields, duration, &mut memory.times)?;
        self.fill_request(fields)?;
        self.fill_addresses(fields, &found, &mut memory.addresses);
        self.fill_host(fields, &found);
        self.bytes = fields.get(Meaning::Bytes).and_then(number).unwrap_or(0);
        self.status = fields.get(Meaning::Status).and_then(|status| number(status)?.try_into().ok());
        self.referer.clear();
        self.referer.extend_from_slice(fields.get(Meaning::Referer).or(found.referer).unwrap_or_default());
        // A blank origin time means that the origin was not asked.
        self.origin_time = match fields.has(Meaning::OriginTime) || found.origin_time.is_some() {
            true => fields.with_unit(Meaning::OriginTime).or(found.origin_time).and_then(parse_length),
            false => duration,
        };
        self.is_logged_refusal = fields.has(Meaning::Applied) && fields.get(Meaning::Reason).is_some();
        Some(self.fill_user_agent(fields, &found))
    }

    fn fill_time(&mut self, fields: &Fields, duration: Option<Duration>, times: &mut TimeParser) -> Option<()> {
        let start = fields.get(Meaning::StartTime);
        self.time = match (start.or(fields.get(Meaning::EndTime)), fields.get(Meaning::Date)) {
            (Some(time @ [_, _, b':', ..]), Some(date)) => date_and_time(date, time)?,
            (time, date) => times.parse(time.or(date)?)?,
        };
        self.coarse = self.time.subsec_nanosecond() == 0;
        // Most servers note when a request ended, but a budget counts from when it came.
        if let Some(duration) = duration.filter(|_| start.is_none() && !self.coarse) {
            self.time = self.time.checked_sub(duration).ok()?;
        }
        Some(())
    }

    fn fill_request(&mut self, fields: &Fields) -> Option<()> {
        let (method, target) = fields.get(Meaning::RequestLine).and_then(split_request_line).unzip();
        self.method.clear();
        self.method.extend_from_slice(fields.get(Meaning::Method).or(method).unwrap_or(b"GET"));
        self.target.clear();
        let target = fields.get(Meaning::Target).or(target);
        self.may_lack_query = target.is_none() && !fields.has(Meaning::Query) && !fields.has(Meaning::Applied);
        match target {
            Some(target) => unescape(fields, target, &mut self.target),
            None => {
                unescape(fields, fields.get(Meaning::Path)?, &mut self.target);
                if let Some(query) = fields.get(Meaning::Query).filter(|_| !self.target.contains(&b'?')) {
                    self.target.push(b'?');
                    unescape(fields, query.strip_prefix(b"?").unwrap_or(query), &mut self.target);
                }
            }
        }
        (is_url(&self.target) || self.target == b"*").then_some(())
    }

    fn fill_host(&mut self, fields: &Fields, found: &Found) {
        let server = || fields.get(Meaning::ServerAddress).filter(|name| parse_forwarded_entry(name).is_none());
        let host = fields.get(Meaning::Host).or(found.host).or_else(server).unwrap_or_default();
        self.host.clear();
        // Fluentd follows Apache in calling the client `host`.
        let has_address_field = [Meaning::Address, Meaning::AddressAndPort, Meaning::Who].map(|each| fields.has(each));
        if self.address.is_none()
            && !has_address_field.contains(&true)
            && !fields.has(Meaning::ForwardedFor)
            && let Some(address) = str::from_utf8(host).ok().and_then(|text| text.parse().ok())
        {
            self.address = Some(address);
        } else {
            self.host.extend_from_slice(host);
        }
    }

    fn fill_addresses(&mut self, fields: &Fields, found: &Found, addresses: &mut AddressParser) {
        let without_port = |text| split_last(text, b':').0;
        let with_port = || parse_forwarded_entry(fields.get(Meaning::AddressAndPort).map(without_port)?);
        // Traefik may give the whole of X-Forwarded-For as the address.
        let (before_named, named) = fields.get(Meaning::Address).map(|text| split_last(text, b',')).unzip();
        self.address = found.address.or_else(|| addresses.parse(named?)).or_else(with_port);
        let forwarded = fields.get(Meaning::ForwardedFor).or(found.forwarded_for).or(before_named);
        let mut forwarded = forwarded.filter(|text| *text != b"-").unwrap_or_default();
        self.forwarded_for.clear();
        if forwarded.is_empty() {
            return;
        }
        // The list may end in the nearest address, as it does once the server has believed the header itself.
        let (before_last, last) = split_last(forwarded, b',');
        if let Some(last) = parse_forwarded_entry(last).filter(|last| self.address.is_none_or(|known| known == *last)) {
            (self.address, forwarded) = (Some(last), before_last);
        }
        self.forwarded_for.extend_from_slice(forwarded);
    }

    fn fill_user_agent(&mut self, fields: &Fields, found: &Found) -> LineKind {
        let out = &mut self.user_agent;
        out.clear();
        match (fields.get(Meaning::UserAgent), fields.get(Meaning::EncodedUserAgent), found.user_agent) {
            // Logstash keeps the quotes of the combined format.
            (Some(b"\"-\""), ..) => {}
            (Some([b'"', text @ .., b'"']), ..) if !fields.is_escaped => unescape(fields, text, out),
            (Some(text), ..) => unescape(fields, text, out),
            (_, Some(text), _)
                if fields.has(Meaning::EdgeLocation) || text.contains(&b'%') && !text.contains(&b'+') =>
            {
                undo_hex(b'%', text, out)
            }
            (_, Some(text), _) => out.extend(text.iter().map(|byte| if *byte == b'+' { b' ' } else { *byte })),
            (.., Some(text)) => undo_hex(b'#', text, out),
            _ if fields.has(Meaning::UserAgent) || fields.has(Meaning::EncodedUserAgent) => {}
            _ if fields.is_escaped && !fields.has(Meaning::Captures) => return LineKind::NoAgentField,
            _ => return LineKind::RequestWithoutAgent,
        }
        LineKind::Request
    }
}

fn unescape(fields: &Fields, text: &[u8], out: &mut Vec<u8>) {
    if fields.has(Meaning::Captures) {
        undo_hex(b'#', text, out);
    } else if fields.is_escaped {
        undo_backslashes(text, out);
    } else if fields.has(Meaning::EdgeLocation) {
        undo_hex(b'%', text, out);
    } else {
        out.extend_from_slice(text);
    }
}

/// HAProxy puts a `+` before a size that is not final.
fn number(text: &[u8]) -> Option<u64> {
    let digits = text.strip_prefix(b"+").unwrap_or(text);
    digits.iter().try_fold(0u64, |sum, digit| sum.checked_mul(10)?.checked_add(char::from(*digit).to_digit(10)?.into()))
}

/// The method and the target.
fn split_request_line(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let (method, rest) = line.split_at(line.iter().position(|byte| *byte == b' ')?);
    let target = &rest[1..];
    // Servers write `HTTP/1.1` or `HTTP/2`.
    let mut places = [9, 7].into_iter().filter_map(|length| target.len().checked_sub(length));
    let version = places.find(|space| target[*space..].starts_with(b" HTTP/"));
    Some((method, &target[..version.unwrap_or(target.len())]))
}

/// What stands before and after the last separator. Without one, all of the text is after it.
fn split_last(text: &[u8], separator: u8) -> (&[u8], &[u8]) {
    let place = text.iter().rposition(|byte| *byte == separator);
    place.map_or((&[], text), |at| (&text[..at], text[at + 1..].trim_ascii()))
}

#[derive(Default)]
struct TimeParser {
    /// Neighbouring lines mostly share their second.
    last: Option<(Vec<u8>, Timestamp)>,
}

impl TimeParser {
    fn parse(&mut self, text: &[u8]) -> Option<Timestamp> {
        match &self.last {
            Some((known, time)) if known == text => Some(*time),
            _ => Some(self.last.insert((text.into(), parse_time(str::from_utf8(text).ok()?)?)).1),
        }
    }
}

/// The W3C format has the day in a column of its own, and is always in UTC.
fn date_and_time(date: &[u8], time: &[u8]) -> Option<Timestamp> {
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
fn parse_length((text, unit): (&[u8], Unit)) -> Option<Duration> {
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

/// nginx writes `\x22`, or `\u0022` for JSON. Apache also writes `\"` and `\t`.
fn undo_backslashes(mut text: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = memchr(b'\\', text) {
        out.extend_from_slice(&text[..at]);
        let (byte, length) = match &text[at + 1..] {
            [b'x', digits @ ..] => hex_byte(digits).map_or((b'x', 2), |byte| (byte, 4)),
            [b'u', b'0', b'0', digits @ ..] => hex_byte(digits).map_or((b'u', 2), |byte| (byte, 6)),
            [b't', ..] => (b'\t', 2),
            [byte, ..] => (*byte, 2),
            [] => (b'\\', 1),
        };
        out.push(byte);
        text = &text[at + length..];
    }
    out.extend_from_slice(text);
}

/// CloudFront writes `%22`, and HAProxy `#22`.
fn undo_hex(mark: u8, mut text: &[u8], out: &mut Vec<u8>) {
    while let Some(at) = memchr(mark, text) {
        out.extend_from_slice(&text[..at]);
        let (byte, length) = hex_byte(&text[at + 1..]).map_or((mark, 1), |byte| (byte, 3));
        out.push(byte);
        text = &text[at + length..];
    }
    out.extend_from_slice(text);
}

fn hex_byte(digits: &[u8]) -> Option<u8> {
    let digit = |place: usize| char::from(*digits.get(place)?).to_digit(16);
    Some((digit(0)? * 16 + digit(1)?) as u8)
}
