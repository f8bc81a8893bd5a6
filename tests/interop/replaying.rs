use std::net::SocketAddr;

use serde_json::json;

use crate::programs;
use crate::support::*;

/// Sends mixed traffic through a front end that logs it, and compares the replay with what was answered.
fn replays_to_what_the_proxy_answered(
    log: &str,
    flags: &[&str],
    front_end: impl Fn(&Setup, SocketAddr) -> Option<programs::Server>,
) {
    let rules = format!(
        "User-agent: *\nDisallow: /no\nDisallow: /*é\nUser-agent: GPTBot\nDisallow: /no\nRequest-rate: 7/1d\nUser-agent: CCBot\nVisit-time: {}",
        closed_hours()
    );
    let setup = Setup::new(&rules).site("hosts = '*'");
    let gate = setup.start();
    let Some(front) = front_end(&setup, gate.proxy) else { return };
    let (mut random, mut client) = (fastrand::Rng::with_seed(6), Client::connect(front.address));
    let agents = [FIREFOX, GOOGLEBOT, GPTBOT, "CCBot/2.0", "curl/8", "New\"Bot\\ (é)", ""];
    let paths = ["/", "/no", "/a/../no?b", "/caf%C3%A9", "/café", "/robots.txt", "/yes?no"];
    let responses: Vec<Response> =
        (0..400).map(|_| client.get(agents[random.usize(..7)], paths[random.usize(..7)], "")).collect();
    let count = |status| responses.iter().filter(|response| response.status == status).count();
    assert!([403, 429, 503].into_iter().all(|status| count(status) > 10));
    eventually("all is logged", || setup.read(log).lines().count() == 400);
    let (robots, log) = (setup.arg("robots.txt"), setup.arg(log));
    let report = robotgate(&[&["replay", "--json", "--robots", &robots, &log], flags].concat(), b"").json();
    assert_eq!(
        json!([report["requests"], report["refused"], report["no_address"]]),
        json!([400, {"403": count(403), "429": count(429), "503": count(503)}, 0])
    );
    // Some servers count the headers too.
    let bytes: usize = responses.iter().map(|response| response.body.len()).sum();
    assert!((bytes..bytes + 400 * 300).contains(&(report["bytes"].as_u64().unwrap() as usize)));
}

fn nginx_logging(setup: &Setup, proxy: SocketAddr, format: &str) -> Option<programs::Server> {
    let (port, log) = (free_port(), setup.arg("own.log"));
    let server = format!("listen 127.0.0.1:{port}; access_log {log} own; location / {{ proxy_pass http://{proxy}; }}");
    Some(programs::nginx_with(setup, port, &format!("{format} server {{ {server} }}")))
}

#[test]
fn nginxs_log() {
    replays_to_what_the_proxy_answered("nginx.log", &[], |setup, proxy| {
        Some(programs::nginx(setup, &format!("location / {{ proxy_pass http://{proxy}; }}")))
    });
}

#[test]
fn nginxs_json() {
    let format = r#"log_format own escape=json '{"time":"$time_iso8601","remote_addr":"$remote_addr","request":"$request",'
        '"body_bytes_sent":$body_bytes_sent,"upstream_response_time":"$upstream_response_time","ua":"$http_user_agent"}';"#;
    replays_to_what_the_proxy_answered("own.log", &[], |setup, proxy| nginx_logging(setup, proxy, format));
}

#[test]
fn a_format_pasted_from_nginx_conf() {
    let format = r#"log_format own '$msec\t$host$request_uri\t$http_user_agent '
        '[$remote_addr] $request_method $body_bytes_sent rt=$request_time';"#;
    replays_to_what_the_proxy_answered("own.log", &["--log-format", format], |setup, proxy| {
        nginx_logging(setup, proxy, format)
    });
}

#[test]
fn caddys_log() {
    replays_to_what_the_proxy_answered("caddy.log", &[], |setup, proxy| {
        Some(programs::caddy(setup, "", &format!("reverse_proxy {proxy}")))
    });
}

#[test]
fn caddys_console_log() {
    replays_to_what_the_proxy_answered("caddy.log", &[], |setup, proxy| {
        let (port, log) = (free_port(), setup.arg("caddy.log"));
        let site =
            format!("http://:{port} {{\nlog {{\noutput file {log}\nformat console\n}}\nreverse_proxy {proxy}\n}}\n");
        Some(programs::caddy_with(setup, port, &site))
    });
}

#[test]
fn haproxys_log() {
    replays_to_what_the_proxy_answered("haproxy.log", &[], |setup, proxy| {
        let captures = "capture request header Host len 64\ncapture request header User-Agent len 512";
        Some(programs::haproxy(
            setup,
            &format!("option httplog\noption accept-invalid-http-request\n{captures}\nserver gate {proxy}"),
        ))
    });
}
