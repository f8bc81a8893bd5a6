//! What a field of a log means, by its name. One table serves nginx's variables, JSON keys and W3C headers.

use std::sync::LazyLock;

use enum_map::{Enum, EnumMap};
use foldhash::HashMap;
use smallvec::SmallVec;

use crate::message::split_url;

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
    /// The host in OpenTelemetry, but the server's own IP address in other logs.
    ServerAddress,
    RequestLine,
    Method,
    /// The path with its query.
    Target,
    Path,
    Query,
    Status,
    Bytes,
    Referer,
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
    Microseconds,
    Nanoseconds,
}

/// Of two names with one meaning, the earlier counts.
const NAMES: &[(Meaning, Unit, &str)] = {
    use Meaning::*;
    use Unit::*;
    &[
        (StartTime, ByForm, "StartUTC EdgeStartTimestamp start_time"),
        (EndTime, ByForm, "msec ts time_iso8601 time_local time timestamp datetime @timestamp"),
        (Date, ByForm, "date"),
        (Who, ByForm, "_who"),
        (Address, ByForm, "request.client_ip request.remote_ip request.remote_addr ClientHost c-ip"),
        (Address, ByForm, "httpRequest.remoteIp req.remoteAddress network.client.ip"),
        (Address, ByForm, "remote_addr address client_ip client_addr remote_ip remote_address client_address"),
        (Address, ByForm, "source_ip source_address src_ip ip_address remote_host remote ip client"),
        (AddressAndPort, ByForm, "downstream_remote_address ClientAddr _address_and_port"),
        (ForwardedFor, ByForm, "http_x_forwarded_for proxy_add_x_forwarded_for x_forwarded_for forwarded_for xff"),
        (ForwardedFor, ByForm, "request.headers.X-Forwarded-For request_X-Forwarded-For cs(X-Forwarded-For)"),
        (ForwardedFor, ByForm, "req.headers.X-Forwarded-For x_forward_for"),
        (ForwardedFor, ByForm, "http_cf_connecting_ip http_x_real_ip proxy_protocol_addr"),
        (Host, ByForm, "request.host ClientRequestHost x-host-header cs-host cs(Host) req.headers.Host"),
        (Host, ByForm, "http_host authority vhost virtual_host original_host url.domain domain host server_name sn"),
        (ServerAddress, ByForm, "server.address"),
        (RequestLine, ByForm, "request request_line"),
        (Method, ByForm, "request.method ClientRequestMethod cs-method httpRequest.requestMethod"),
        (Method, ByForm, "http.request.method http_method req.method method verb"),
        (
            Target,
            ByForm,
            "request.uri RequestPath ClientRequestURI cs-uri httpRequest.requestUrl originalRequestUriWithArgs",
        ),
        (Target, ByForm, "request_uri url.original url.full http.target"),
        (Path, ByForm, "cs-uri-stem ClientRequestPath requestUri request_url request_path req.url http.url"),
        (Path, ByForm, "url.path uri_path uri path url"),
        (Query, ByForm, "cs-uri-query args query_string request_query url.query uri_query query qs"),
        (Status, ByForm, "response_status DownstreamStatus EdgeResponseStatus sc-status httpRequest.status"),
        (Status, ByForm, "http.response.status_code http.status_code res.statusCode response_code status_code status"),
        (
            Referer,
            ByForm,
            "request.headers.Referer request_Referer ClientRequestReferer cs(Referer) httpRequest.referer",
        ),
        (Referer, ByForm, "http.request.referrer req.headers.Referer http_referer http_referrer referer referrer"),
        (Bytes, ByForm, "DownstreamContentSize EdgeResponseBodyBytes EdgeResponseBytes sc-bytes"),
        (Bytes, ByForm, "httpRequest.responseSize http.response.body.bytes http.response.body.size"),
        (Bytes, ByForm, "body_bytes_sent response_body_size bytes_sent sent_bytes response_bytes bytes_out"),
        (Bytes, ByForm, "network.bytes_written bytes size response_size"),
        (UserAgent, ByForm, "request.headers.User-Agent request_User-Agent ClientRequestUserAgent"),
        (UserAgent, ByForm, "httpRequest.userAgent user_agent.original req.headers.User-Agent"),
        (UserAgent, ByForm, "http_user_agent user_agent agent ua"),
        (EncodedUserAgent, ByForm, "cs(User-Agent)"),
        (Captures, ByForm, "_captures"),
        (More, ByForm, "_more"),
        (Duration, Nanoseconds, "Duration event.duration"),
        (Duration, Microseconds, "duration_us duration_usec request_time_us response_time_us"),
        (Duration, Milliseconds, "duration_ms request_time_ms response_time_ms"),
        (Duration, ByForm, "request_time duration time-taken rt"),
        (OriginTime, Nanoseconds, "OriginDuration"),
        (OriginTime, Milliseconds, "upstream_ms upstream_service_time OriginResponseDurationMs"),
        (OriginTime, ByForm, "upstream_header_time uht upstream_response_time urt ut upstream_time"),
        (OriginTime, ByForm, "serverResponseLatency httpRequest.latency"),
        (WrappedLine, ByForm, "log MESSAGE message textPayload event.original line"),
        (EdgeLocation, ByForm, "x-edge-location"),
        (Reason, ByForm, "reason"),
        (Applied, ByForm, "applied"),
        (Judged, ByForm, "judged"),
    ]
};

/// Keys under which log shippers and cloud services put the server's own record.
const ENVELOPES: [&str; 11] = [
    "jsonPayload",
    "properties",
    "attributes",
    "_source",
    "fields",
    "@fields",
    "json",
    "message",
    "nginx",
    "apache",
    "access",
];

#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub meaning: Meaning,
    pub unit: Unit,
    rank: i32,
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
    ///
    /// A name that is not in the table as it stands may be there in another style, as `remoteIP` is as `remote_ip`.
    pub fn named(name: &str) -> Option<Self> {
        static BY_NAME: LazyLock<HashMap<&str, Field>> = LazyLock::new(|| all_fields().collect());
        // Of `Duration` and `duration`, the later and more general one stays.
        static BY_LETTERS: LazyLock<HashMap<Letters, Field>> =
            LazyLock::new(|| all_fields().map(|(name, field)| (letters(name), field)).collect());
        let is_public = |field: &&Field| !matches!(field.meaning, Meaning::Who | Meaning::More | Meaning::Captures);
        BY_NAME.get(name).or_else(|| BY_LETTERS.get(&letters(name)).filter(is_public)).copied()
    }

    /// As [`Self::named`], for a key of JSON. What a log shipper has wrapped counts for more than what it has added.
    pub fn of_key(key: &str) -> Option<Self> {
        match key.split_once('.') {
            Some((outer, inner)) if ENVELOPES.contains(&outer) => {
                Self::of_key(inner).map(|field| Self { rank: field.rank - 1000, ..field })
            }
            _ => Self::named(key),
        }
    }
}

fn all_fields() -> impl Iterator<Item = (&'static str, Field)> {
    let names =
        NAMES.iter().flat_map(|&(meaning, unit, names)| names.split(' ').map(move |name| (name, meaning, unit)));
    names.zip(0..).map(|((name, meaning, unit), rank)| (name, Field { meaning, unit, rank }))
}

type Letters = SmallVec<[u8; 48]>;

fn letters(name: &str) -> Letters {
    name.bytes().filter(|byte| !b"_-.".contains(byte)).map(|byte| byte.to_ascii_lowercase()).collect()
}

impl<'a> Fields<'a> {
    pub fn set(&mut self, mut field: Field, text: &'a [u8]) {
        // Apache's and Logstash's `request` has no method.
        if field.meaning == Meaning::RequestLine && is_url(text) {
            field.meaning = Meaning::Path;
        }
        let order = |field: Field, text| (doubt(field.meaning, text), field.rank);
        let value = &mut self.values[field.meaning];
        if value.is_none_or(|(known, known_text)| order(field, text) < order(known, known_text)) {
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

/// Where a line has several values for one meaning, the least doubtful counts.
fn doubt(meaning: Meaning, text: &[u8]) -> u8 {
    match meaning {
        _ if is_blank(text) => 4,
        Meaning::Path | Meaning::Target if !is_url(text) => 3,
        Meaning::Path if names_a_log_file(text) => 2,
        Meaning::Path | Meaning::Target if !text.contains(&b'?') => 1,
        Meaning::Address if !text.iter().all(|byte| byte.is_ascii_hexdigit() || b".:[], ".contains(byte)) => 1,
        _ => 0,
    }
}

pub fn is_url(text: &[u8]) -> bool {
    text.starts_with(b"/") || split_url(text).is_some()
}

/// Log shippers add the name of the file that they read, often as `path`.
pub fn names_a_log_file(path: &[u8]) -> bool {
    let holds = |part: &[u8]| path.windows(part.len()).any(|window| window == part);
    let is_data = [&b".json"[..], b".jsonl", b".ndjson", b".txt", b".gz"].iter().any(|end| path.ends_with(end));
    let is_a_servers = || [&b"access"[..], b"nginx", b"apache", b"httpd", b"/log/"].into_iter().any(holds);
    path.starts_with(b"/var/log/")
        || path.ends_with(b".log")
        || path.ends_with(b"_log")
        || holds(b".log.")
        || holds(b"/logs/")
        || is_data && is_a_servers()
}
