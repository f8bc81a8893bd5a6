//! What a field of a log means, by its name. One table serves nginx's variables, JSON keys and W3C headers.

use std::sync::LazyLock;

use enum_map::{Enum, EnumMap};
use foldhash::HashMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Enum)]
pub enum Meaning {
    StartTime,
    EndTime,
    /// The day, where the time has none.
    Date,
    /// All that stands before the time in the combined format.
    Who,
    Address,
    /// Always with a port, so an IPv6 address needs no brackets.
    AddressAndPort,
    ForwardedFor,
    Host,
    RequestLine,
    Method,
    /// The path with its query.
    Target,
    Path,
    Query,
    Status,
    Bytes,
    UserAgent,
    /// With `+` or `%20` for a space.
    EncodedUserAgent,
    /// The headers that HAProxy was told to capture.
    Captures,
    /// All that follows the User-Agent in the combined format.
    More,
    Duration,
    OriginTime,
    /// A whole line of another log.
    WrappedLine,
    /// Only CloudFront has it, and CloudFront escapes a path once more.
    EdgeLocation,
    // The rest are the decision log's.
    Reason,
    Applied,
    Judged,
}

/// The unit of a length of time.
#[derive(Clone, Copy, Debug)]
pub enum Unit {
    /// Seconds with a decimal point, and milliseconds without. Servers use some names for either.
    ByForm,
    Milliseconds,
    Nanoseconds,
}

/// Of two names with one meaning, the earlier counts.
const NAMES: &[(Meaning, Unit, &str)] = {
    use Meaning::*;
    use Unit::*;
    &[
        (StartTime, ByForm, "StartUTC EdgeStartTimestamp start_time"),
        (EndTime, ByForm, "msec ts time_iso8601 time_local time timestamp @timestamp"),
        (Date, ByForm, "date"),
        (Who, ByForm, "_who"),
        (Address, ByForm, "request.client_ip request.remote_ip request.remote_addr ClientHost ClientIP c-ip"),
        (Address, ByForm, "remote_addr address client_ip client_addr remote_ip clientip ip client"),
        (AddressAndPort, ByForm, "downstream_remote_address ClientAddr _address_and_port"),
        (ForwardedFor, ByForm, "http_x_forwarded_for proxy_add_x_forwarded_for x_forwarded_for forwarded_for xff"),
        (ForwardedFor, ByForm, "request.headers.X-Forwarded-For request_X-Forwarded-For cs(X-Forwarded-For)"),
        (ForwardedFor, ByForm, "http_cf_connecting_ip http_x_real_ip proxy_protocol_addr"),
        (Host, ByForm, "request.host RequestHost ClientRequestHost x-host-header cs-host cs(Host)"),
        (Host, ByForm, "http_host authority vhost host server_name"),
        (RequestLine, ByForm, "request"),
        (Method, ByForm, "request.method RequestMethod ClientRequestMethod cs-method request_method method"),
        (Target, ByForm, "request.uri RequestPath ClientRequestURI cs-uri request_uri"),
        (Path, ByForm, "cs-uri-stem ClientRequestPath path uri url"),
        (Query, ByForm, "cs-uri-query args query_string request_query query"),
        (Status, ByForm, "status"),
        (Bytes, ByForm, "DownstreamContentSize EdgeResponseBodyBytes EdgeResponseBytes sc-bytes"),
        (Bytes, ByForm, "body_bytes_sent bytes_sent bytes size response_size"),
        (UserAgent, ByForm, "request.headers.User-Agent request_User-Agent ClientRequestUserAgent"),
        (UserAgent, ByForm, "http_user_agent user_agent useragent agent ua"),
        (EncodedUserAgent, ByForm, "cs(User-Agent)"),
        (Captures, ByForm, "_captures"),
        (More, ByForm, "_more"),
        (Duration, Nanoseconds, "Duration"),
        (Duration, ByForm, "request_time duration time-taken"),
        (OriginTime, Nanoseconds, "OriginDuration"),
        (OriginTime, Milliseconds, "upstream_ms upstream_service_time OriginResponseDurationMs"),
        (OriginTime, ByForm, "upstream_header_time upstream_response_time upstream_time"),
        (WrappedLine, ByForm, "log MESSAGE message"),
        (EdgeLocation, ByForm, "x-edge-location"),
        (Reason, ByForm, "reason"),
        (Applied, ByForm, "applied"),
        (Judged, ByForm, "judged"),
    ]
};

#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub meaning: Meaning,
    pub unit: Unit,
    rank: u8,
}

/// The fields of one line, as they stand in it.
#[derive(Default)]
pub struct Fields<'a> {
    values: EnumMap<Meaning, Option<(Field, &'a [u8])>>,
    /// A backslash starts an escape.
    pub is_escaped: bool,
}

impl Field {
    /// `None` for a field that is of no use here.
    pub fn named(name: &str) -> Option<Self> {
        static BY_NAME: LazyLock<HashMap<&str, Field>> = LazyLock::new(|| {
            let names = NAMES
                .iter()
                .flat_map(|&(meaning, unit, names)| names.split(' ').map(move |name| (name, meaning, unit)));
            names.zip(0..).map(|((name, meaning, unit), rank)| (name, Field { meaning, unit, rank })).collect()
        });
        BY_NAME.get(name).or_else(|| BY_NAME.get(&*name.to_ascii_lowercase().replace('-', "_"))).copied()
    }
}

impl<'a> Fields<'a> {
    pub fn set(&mut self, field: Field, text: &'a [u8]) {
        let value = &mut self.values[field.meaning];
        if value.is_none_or(|(known, known_text)| !is_blank(text) && (is_blank(known_text) || field.rank < known.rank))
        {
            *value = Some((field, text));
        }
    }

    /// Whether the line has the field, even if it is blank.
    pub fn has(&self, meaning: Meaning) -> bool {
        self.values[meaning].is_some()
    }

    pub fn get(&self, meaning: Meaning) -> Option<&'a [u8]> {
        self.with_unit(meaning).map(|(text, _)| text)
    }

    pub fn with_unit(&self, meaning: Meaning) -> Option<(&'a [u8], Unit)> {
        self.values[meaning].filter(|(_, text)| !is_blank(text)).map(|(field, text)| (text, field.unit))
    }
}

fn is_blank(text: &[u8]) -> bool {
    matches!(text, b"" | b"-")
}
