use std::time::Duration;

use super::format::LogFormat;
use super::line::LineParser;
use super::record::{LineKind, LogRecord};

const TIME: &str = "[05/Jan/2026:03:00:00 +0100]";
const COMBINED: &str = r#"[05/Jan/2026:03:00:00 +0100] "POST /\xC3\xa9?a HTTP/1.1" 200 512 "-" "A \x22b\x22""#;

/// The same request in each format. Those with times finer than a second start at .25 and take 0.5 s.
const LINES: [&str; 26] = [
    r#"{"path":"/data/web.json","uri":"/é","args":"a","ip":"2001:db8::1","time":1767578400,"method":"POST","size":512,"ua":"A \"b\"","vhost":"h.org"}"#,
    r#"{"path":"/data/nginx/access.json","url":"/é","args":"a","ip":"2001:db8::1","time":1767578400,"method":"POST","size":512,"ua":"A \"b\"","vhost":"h.org"}"#,
    r#"{"timestamp":"2026-01-05T02:00:00Z","client.address":"2001:db8::1","server.address":"h.org","http.request.method":"POST","url.path":"/é","url.query":"a","http.response.body.size":512,"user_agent.original":"A \"b\""}"#,
    r#"{"httpRequest":{"remoteIp":"2001:db8::1","requestMethod":"POST","requestSize":"9","requestUrl":"https://h.org/é?a","responseSize":"512","serverIp":"10.0.0.2","userAgent":"A \"b\"","latency":"0.5s"},"timestamp":"2026-01-05T02:00:00.25Z"}"#,
    r#"{"time":"[05/Jan/2026:03:00:00 +0100]","filename":"/srv/index.php","remoteIP":"2001:db8::1","host":"h.org","request":"/é","query":"?a","method":"POST","responseBytes":512,"userAgent":"A \"b\""}"#,
    r#"{"path":"/var/log/nginx/access.json","host":"web1","clientip":"2001:db8::1","timestamp":"2026-01-05 03:00:00 +0100","verb":"POST","request":"/é?a","bytes":"512","agent":"\"A \"b\"\"","http_host":"h.org"}"#,
    r#"{"path":"/var/log/nginx/access.json","url":"/é?a","uri":"/index.php","client":"web","ip":"2001:db8::1","time":1767578400.75,"method":"POST","size":512,"ua":"A \"b\"","vhost":"h.org","duration_us":500000}"#,
    r#"{"@timestamp":"2026-01-05T02:00:00Z","agent":{"name":"web1"},"log":{"file":{"path":"/a.log"}},"source":{"ip":"2001:db8::1"},"url":{"domain":"h.org","path":"/é","query":"a"},"http":{"request":{"method":"POST"},"response":{"body":{"bytes":512}}},"user_agent":{"original":"A \"b\""}}"#,
    r#"{"timeStamp":"2026-01-05T02:00:00+00:00","properties":{"clientIP":"2001:db8::1","httpMethod":"POST","requestUri":"/é","requestQuery":"a","userAgent":"A \"b\"","sentBytes":512,"host":"10.0.0.2","originalHost":"h.org"}}"#,
    r#"{"timestamp":"2026-01-05T09:00:00Z","http_host":"shipper","jsonPayload":{"time":"2026-01-05T02:00:00Z","remote":"2001:db8::1","host":"h.org","method":"POST","path":"/é?a","size":512,"agent":"A \"b\""}}"#,
    r#"2001:db8::1 - - [05/Jan/2026:03:00:00 +0100] "POST http://h.org/é?a HTTP/2" 200 512 "-" "A \"b\"""#,
    r#"{"ts":1767578400.75,"request":{"remote_ip":"10.0.0.1","client_ip":"2001:db8::1","method":"POST","host":"h.org","uri":"/é?a","headers":{"User-Agent":["A \"b\""]}},"duration":0.5,"size":512,"resp_headers":{"Date":["x"]}}"#,
    "2026/01/05 02:00:00.750\tINFO\thttp.log.access\thandled request\t{\"request\": {\"client_ip\": \"2001:db8::1\", \"method\": \"POST\", \"host\": \"h.org\", \"uri\": \"/é?a\", \"headers\": {\"User-Agent\": [\"A \\\"b\\\"\"]}}, \"duration\": 0.5, \"size\": 512}",
    r#"{"ClientHost":"2001:db8::1","DownstreamContentSize":512,"Duration":600000000,"OriginDuration":500000000,"RequestHost":"h.org","RequestMethod":"POST","RequestPath":"/é?a","StartUTC":"2026-01-05T02:00:00.25Z","request_User-Agent":"A \"b\"","time":"2026-01-05T02:00:01Z"}"#,
    r#"{"time":"2026-01-05T02:00:00.25Z","address":"2001:db8::1","status":null,"method":"POST","host":"h.org","path":"/é?a","user_agent":"A \"b\"","bytes":512,"upstream_ms":500.0}"#,
    r#"{"msec":"1767578400.750","remote_addr":"2001:db8::1","http_host":"h.org","request":"POST /é?a HTTP/1.1","body_bytes_sent":"512","bytes_sent":"700","request_time":"0.500","upstream_response_time":"0.200, 0.300","http_user_agent":"A \"b\""}"#,
    r#"{"@timestamp":"2026-01-05T03:00:00+01:00","client_ip":"2001:db8::1","host":"h.org","method":"POST","uri":"/é","args":"a","bytes":512,"User-Agent":"A \"b\""}"#,
    r#"{"ClientIP":"2001:db8::1","ClientRequestHost":"h.org","ClientRequestMethod":"POST","ClientRequestURI":"/é?a","ClientRequestUserAgent":"A \"b\"","EdgeResponseBytes":512,"EdgeStartTimestamp":1767578400250000000,"OriginResponseDurationMs":500}"#,
    r#"[05/Jan/2026:03:00:00 +0100] - 502, 200 200 - POST https h.org "/é?a" [Client 2001:db8::1] [Length 512] [Gzip -] [Sent-to app] "A \x22b\x22" "-""#,
    r#"[05/Jan/2026:03:00:00 +0100] 301 - POST http h.org "/é?a" [Client 2001:db8::1] [Length 512] [Gzip 2.1] "A \x22b\x22" "-""#,
    r#"[2026-01-05T02:00:00.250Z] "POST /é?a HTTP/1.1" 200 - 0 512 600 500 "2001:db8::1" "A \"b\"" "id" "h.org" "10.0.0.2:80""#,
    r#"[2026-01-05T02:00:00.250Z] "POST /é?a HTTP/1.1" 200 - via_upstream - "-" 0 512 600 500 "-" "A \"b\"" "id" "h.org" "10.0.0.2:80" outbound|80||app 10.0.0.3:1 10.0.0.3:80 [2001:db8::1]:443 - default"#,
    r#"https 2026-01-05T02:00:00Z app/a/1 2001:db8::1:443 10.0.0.2:80 0.000 0.500 0.000 200 200 9 512 "POST https://h.org/é?a HTTP/1.1" "A \"b\"" - - arn "Root=1""#,
    r#"2026-01-05T02:00:00.250000Z lb 2001:db8::1:443 10.0.0.2:80 0.000 0.500 0.000 200 200 9 512 "POST https://h.org/é?a HTTP/1.1" "A \"b\"" - -"#,
    "#Fields: date time x-edge-location sc-bytes c-ip cs-method cs(Host) cs-uri-stem cs(User-Agent) cs-uri-query x-host-header\n2026-01-05\t02:00:00\tFRA\t512\t2001:db8::1\tPOST\td1.cloudfront.net\t/%C3%A9\tA%20%22b%22\ta\th.org",
    "#Fields: date time cs-method cs-uri-stem cs-uri-query c-ip cs(User-Agent) cs-host sc-bytes time-taken\n2026-01-05 02:00:00 POST /é a 2001:db8::1 A+\"b\" h.org 512 500",
];

const PREFIXES: [&str; 12] = [
    "",
    "\x1b[0;33;1mnginx.1     | \x1b[0m",
    "\x1b[36mproxy-1  |\x1b[0m \x1b[0;33;1mnginx.1     | \x1b[0m",
    "Jan  5 10:00:00 web1 nginx: ",
    "<190>Jan 15 10:00:00 nginx[8]: ",
    "<190>1 2026-01-05T10:00:00Z 10.1.1.1 nginx 8 - - ",
    "2026-01-05T10:00:00.123456+00:00 web1 nginx[8]: ",
    "web-1  | ",
    "2026-01-05T10:00:00.004500000Z ",
    "web-1  | 2026-01-05T10:00:00.004500000Z ",
    "2026-01-05T10:00:00.004500000Z stdout F ",
    "[pod/web/nginx] ",
];

/// Gives what the last line says.
fn parse_with(format: Option<&str>, lines: &str) -> (LineKind, LogRecord) {
    let (mut parser, mut record) = (LineParser::new(format.map(|text| text.parse().unwrap())), LogRecord::default());
    let kinds: Vec<_> = lines.lines().map(|line| parser.parse(line.as_bytes(), &mut record)).collect();
    (kinds[kinds.len() - 1], record)
}

fn parse(lines: &str) -> (LineKind, LogRecord) {
    parse_with(None, lines)
}

#[track_caller]
fn assert_is_the_request((kind, record): (LineKind, LogRecord), line: &str) {
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let url = text(&record.host) + text(&record.target).trim_start_matches("http://").trim_start_matches("https://");
    assert_eq!(
        (kind, &*text(&record.method), &*url, &*text(&record.user_agent), record.bytes, record.address),
        (LineKind::Request, "POST", "h.org/é?a", "A \"b\"", 512, "2001:db8::1".parse().ok()),
        "{line}"
    );
    let time = if record.coarse { "2026-01-05T02:00:00Z" } else { "2026-01-05T02:00:00.25Z" };
    assert_eq!(record.time.to_string(), time, "{line}");
    let half = Some(Duration::from_millis(500));
    assert!(record.origin_time == half || record.coarse && record.origin_time.is_none(), "{line}");
}

#[test]
fn every_format_in_every_wrapper_gives_the_same_request() {
    for (lines, prefix) in LINES.iter().flat_map(|lines| PREFIXES.map(|prefix| (lines, prefix))) {
        let wrapped = |wrap: &dyn Fn(&str) -> String| lines.lines().map(|line| wrap(line) + "\n").collect::<String>();
        let prefixed = wrapped(&|line| format!("{prefix}{line}"));
        let of_docker =
            wrapped(&|line| serde_json::json!({"log": format!("{prefix}{line}\n"), "time": "1"}).to_string());
        let of_journal = wrapped(&|line| format!("{prefix}{}", serde_json::json!({"MESSAGE": line})));
        [prefixed, of_docker, of_journal].iter().for_each(|text| assert_is_the_request(parse(text), text));
    }
}

#[test]
fn the_status_and_the_referer_are_read() {
    for line in [
        r#"192.0.2.1 - - [05/Jan/2026:03:00:00 +0100] "GET / HTTP/1.1" 404 1 "https://a.org/" "A""#,
        r#"{"ts":1767578400.75,"request":{"uri":"/","headers":{"Referer":["https://a.org/"],"User-Agent":["A"]}},"status":404}"#,
        r#"{"StartUTC":"2026-01-05T02:00:00Z","RequestPath":"/","DownstreamStatus":404,"request_Referer":"https://a.org/"}"#,
        r#"{"time":"2026-01-05T02:00:00Z","status":null,"response_status":404,"path":"/","referer":"https://a.org/"}"#,
        r#"192.0.2.1:5 [05/Jan/2026:03:00:00.250] f b/s 0/0/0/5/5 404 1 - - ---- 1/1/0/0/0 0/0 {https://a.org/|A/1 b} "GET / HTTP/1.1""#,
    ] {
        let (_, record) = parse(line);
        assert_eq!((record.status, &record.referer[..]), (Some(404), &b"https://a.org/"[..]), "{line}");
    }
}

#[test]
fn the_start_and_the_end_of_a_combined_line_give_the_addresses() {
    for (who, more, host, address, forwarded_for) in [
        ("192.0.2.1 - two words", " 0.003", "", "192.0.2.1", ""),
        ("example.org:443 192.0.2.1 - \"\"", "", "example.org:443", "192.0.2.1", ""),
        ("example.org [2001:db8::1]:5 - -", "", "example.org", "2001:db8::1", ""),
        ("192.0.2.1:5 - -", r#" 1 "router" "http://10.0.0.2:80" 4ms"#, "", "192.0.2.1", ""),
        ("\"192.0.2.1\" - -", " \"-\"", "", "192.0.2.1", ""),
        ("192.0.2.1, 10.0.0.1 - -", "", "", "10.0.0.1", "192.0.2.1"),
        ("h.org 192.0.2.1, 10.0.0.1 - -", "", "h.org", "10.0.0.1", "192.0.2.1"),
        ("10.0.0.1 (192.0.2.1, 10.0.0.2) - -", "", "", "10.0.0.1", "192.0.2.1, 10.0.0.2"),
        ("10.0.0.1 (-) - -", "", "", "10.0.0.1", ""),
        ("10.0.0.1 - -", " \"junk, 192.0.2.1\"", "", "10.0.0.1", "junk, 192.0.2.1"),
        ("10.0.0.1 - -", " \"10.0.0.2:80\"", "", "10.0.0.1", ""),
        ("192.0.2.1 - -", " \"192.0.2.1\"", "", "192.0.2.1", ""),
        ("example.org 443 192.0.2.1 - -", "", "example.org", "192.0.2.1", ""),
        ("web1 https example.org 192.0.2.1 50123 - -", "", "example.org", "192.0.2.1", ""),
        ("10.0.0.2 80 192.0.2.1 - -", "", "10.0.0.2", "192.0.2.1", ""),
        ("example.org:443 2001:db8::1:42918 - -", "", "example.org:443", "2001:db8::1", ""),
        ("[\"example.org\"] 192.0.2.1 - -", "", "example.org", "192.0.2.1", ""),
        ("[example.org] 192.0.2.1 - -", "", "example.org", "192.0.2.1", ""),
        ("192.0.2.1 example.org ann", "", "example.org", "192.0.2.1", ""),
        ("10.0.0.1 - -", r#" "a host=x" host=h.org xff="192.0.2.1""#, "h.org", "10.0.0.1", "192.0.2.1"),
        ("192.0.2.1 - -", " h.org", "h.org", "192.0.2.1", ""),
        ("192.0.2.1 - -", r#" "-" "www.h.org" sn="h.org" rt=0.250"#, "www.h.org", "192.0.2.1", ""),
        ("192.0.2.1 - -", " TLSv1.3 index.php app.example:8080", "", "192.0.2.1", ""),
        // A client chooses its user name.
        ("192.0.2.1 - 198.51.100.1 [1 | x: ", "", "", "192.0.2.1", ""),
    ] {
        let (kind, record) = parse(&format!("{who} {COMBINED}{more}"));
        assert_eq!(
            (kind, &*record.host, record.address, &*record.forwarded_for, &*record.user_agent),
            (LineKind::Request, host.as_bytes(), address.parse().ok(), forwarded_for.as_bytes(), &b"A \"b\""[..]),
            "{who}{more}"
        );
    }
}

#[test]
fn a_short_port_after_an_ipv6_address_is_told_by_the_lines_before() {
    for (earlier, address) in
        [("192.0.2.1:5", "2001:db8::1"), ("::1:42918", "2001:db8::1"), ("192.0.2.1", "2001:db8::1:80")]
    {
        let (_, record) = parse(&format!("{earlier} - - {COMBINED}\n2001:db8::1:80 - - {COMBINED}"));
        assert_eq!(record.address, address.parse().ok(), "{earlier}");
    }
}

#[test]
fn the_end_of_a_combined_line_gives_the_origins_time() {
    for (more, milliseconds) in [
        (" 458 0.900 [shop-web-80] [] 10.0.0.7:8080 512 0.250 200 1f", Some(250)),
        (" 458 0.900 [shop-web-80] [] 10.0.0.7:80, 10.0.0.8:80 0, 512 0.125, 0.125 502, 200 1f", Some(250)),
        (" 458 0.900 [shop-web-80] [::1]:8080 512 0.250 200 1f", Some(250)),
        (" 458 0.900 [shop-web-80] [] - - - - 1f", None),
        (r#" "-" rt=0.900 uct="0.001" urt="0.125, 0.125""#, Some(250)),
        (r#" rt=0.900 urt="-""#, None),
        (" 0.900 0.250 .", Some(250)),
        (r#" "-" 0.250"#, Some(250)),
        (r#" 1 "router" "http://10.0.0.2:80" 250ms"#, Some(250)),
        (r#" "2.75" TLSv1.3 458"#, None),
    ] {
        let (_, record) = parse(&format!("192.0.2.1 - - {COMBINED}{more}"));
        assert_eq!(record.origin_time, milliseconds.map(Duration::from_millis), "{more}");
    }
}

#[test]
fn json_may_have_apaches_escapes_and_its_name_for_the_client() {
    let (_, record) = parse(r#"{"time":"2026-01-05T02:00:00Z","host":"192.0.2.1","path":"/\xc3\xa9\\x","agent":"A"}"#);
    assert_eq!(
        (record.address, &*record.host, &*record.target),
        ("192.0.2.1".parse().ok(), &b""[..], &br"/%c3%a9\x"[..])
    );
}

#[test]
fn haproxys_captures_are_told_apart_by_their_shape() {
    let start = "2001:db8::1:80 [05/Jan/2026:02:00:00.250] web~ site/app 0/0/1/500/600 200 512 - - ---- 1/1/0/0/0 0/0";
    for captures in ["{h.org|A #22b#22}", "{A #22b#22|https://a.example/long|192.0.2.1|h.org|en} {text/html}"] {
        let (kind, record) = parse(&format!("{start} {captures} \"POST /é?a HTTP/1.1\" 0/0/0 -/TLSv1.3"));
        // Its time is in this machine's zone.
        assert_is_the_request(
            (kind, LogRecord { time: "2026-01-05T02:00:00.25Z".parse().unwrap(), ..record }),
            captures,
        );
    }
    assert_eq!(parse(&format!("{start} {{h.org}} \"GET / HTTP/1.1\"")).0, LineKind::RequestWithoutAgent);
    assert_eq!(parse(&format!("{start} \"GET / HTTP/1.1\"")).0, LineKind::NoAgentField);
}

#[test]
fn what_is_no_request_is_not_taken_for_one() {
    assert_eq!(parse(&format!(r#"192.0.2.1 - - {TIME} "GET / HTTP/1.1" 200 -"#)).0, LineKind::NoAgentField);
    let cut_off = format!("192.0.2.1 - - {}", COMBINED.strip_suffix('"').unwrap());
    let handshake = format!("192.0.2.1 - - {}", COMBINED.replace("POST /", r"\x16\x03"));
    for broken in [&*cut_off, &handshake, "words", r#"{"level":"info","ts":1.5,"msg":"serving"}"#, &"a: ".repeat(9999)]
    {
        assert_eq!(parse(broken).0, LineKind::Unreadable, "{broken}");
    }
}

#[test]
fn a_users_own_format_is_read_as_nginx_writes_it() {
    for (format, line) in [
        (
            "$time_local $remote_addr $request_method $scheme://$host$request_uri $http_user_agent ${body_bytes_sent}B",
            r"05/Jan/2026:03:00:00 +0100 2001:db8::1 POST https://h.org/\xC3\xA9?a A \x22b\x22 512B",
        ),
        (
            "log_format own escape=json '$msec|$request_time|$http_x_forwarded_for|'\n  '$host|$request_method $uri$is_args$args|$bytes_sent|\"$http_user_agent\"';",
            r#"1767578400.750|0.500|2001:db8::1|h.org|POST /é?a|512|"A \"b\u0022""#,
        ),
        (
            "$time_iso8601 $host: $remote_addr $request $bytes_sent $http_user_agent",
            r#"2026-01-05T03:00:00+01:00 h.org: 2001:db8::1 POST /é?a HTTP/1.1 512 A "b""#,
        ),
    ] {
        PREFIXES
            .iter()
            .for_each(|prefix| assert_is_the_request(parse_with(Some(format), &format!("{prefix}{line}")), line));
    }
    for (format, cause) in [(" - [] \"\"", "no time"), ("$msec $request", "no User-Agent"), ("$a$b", "where $a ends")] {
        assert!(format.parse::<LogFormat>().unwrap_err().to_string().contains(cause), "{format}");
    }
}
