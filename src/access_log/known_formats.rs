//! The formats of plain text that need no `--log-format`, written as nginx would write them.
//!
//! `$_` is a word that is of no use here. The other names that start with `_` are in `field.rs`.

use std::sync::LazyLock;

use super::format::LogFormat;

/// They are tried in this order.
const FORMATS: [&str; 13] = [
    // The combined format of nginx, Apache, Traefik and Varnish.
    r#"$_who [$time_local] "$request" $status $bytes "$http_referer" "$http_user_agent"$_more"#,
    r#"$_who [$time_local] "$request" $status $bytes $unused "$http_referer" "$http_user_agent"$_more"#,
    // Nginx Proxy Manager, for proxy hosts and for others.
    r#"[$time_local] $_ $unused $status - $method $_ $host "$request_uri" [Client $remote_addr] [Length $bytes] $unused] "$http_user_agent"$unused"#,
    r#"[$time_local] $status - $method $_ $host "$request_uri" [Client $remote_addr] [Length $bytes] $unused] "$http_user_agent"$unused"#,
    // Envoy as Istio sets it up, and Envoy by default.
    r#"[$start_time] "$request" $status $_ $_ $_ "$_" $_ $bytes $duration $upstream_ms "$xff" "$http_user_agent" "$_" "$host" "$_" $_ $_ $_ $_address_and_port $unused"#,
    r#"[$start_time] "$request" $status $_ $_ $bytes $duration $upstream_ms "$xff" "$http_user_agent" "$_" "$host"$unused"#,
    // HAProxy's httplog and httpslog, with captured response headers, with request headers only, and with none.
    r#"$_address_and_port [$start_time] $_ $_ $_/$_/$_/$upstream_ms/$_ $status $bytes $_ $_ $_ $_ $_ {$_captures} {$_} "$request"$unused"#,
    r#"$_address_and_port [$start_time] $_ $_ $_/$_/$_/$upstream_ms/$_ $status $bytes $_ $_ $_ $_ $_ {$_captures} "$request"$unused"#,
    r#"$_address_and_port [$start_time] $_ $_ $_/$_/$_/$upstream_ms/$_ $status $bytes $_ $_ $_ $_ $_ "$request"$unused"#,
    // AWS's Application Load Balancer. Its time is when it answered.
    r#"$_ $time $_ $_address_and_port $_ $_ $upstream_time $_ $status $_ $_ $bytes "$request" "$http_user_agent"$unused"#,
    // AWS's Classic Load Balancer. Its time is when the request came.
    r#"$start_time $_ $_address_and_port $_ $_ $upstream_time $_ $status $_ $_ $bytes "$request" "$http_user_agent"$unused"#,
    // The common format. It is known so that the error can say what it lacks.
    r#"$_who [$time_local] "$request" $status $bytes"#,
    r#"$_who [$time_local] "$request" $status $bytes "$http_referer""#,
];

pub static KNOWN_FORMATS: LazyLock<[LogFormat; FORMATS.len()]> =
    LazyLock::new(|| FORMATS.map(|format| LogFormat::compile(format).expect("our own formats are valid")));
