use std::net::SocketAddr;

use serde_json::json;

use crate::programs;
use crate::support::*;

/// Sends mixed traffic through a front end that logs it, and compares the replay with what was answered.
fn replays_to_what_the_proxy_answered(log: &str, front_end: impl Fn(&Setup, SocketAddr) -> programs::Server) {
    let rules = format!(
        "User-agent: *\nDisallow: /no\nDisallow: /*é\nUser-agent: GPTBot\nDisallow: /no\nRequest-rate: 7/1d\nUser-agent: CCBot\nVisit-time: {}",
        closed_hours()
    );
    let setup = Setup::new(&rules).site("hosts = '*'");
    let gate = setup.start();
    let front = front_end(&setup, gate.proxy);
    let (mut random, mut client) = (fastrand::Rng::with_seed(6), Client::connect(front.address));
    let agents = [FIREFOX, GOOGLEBOT, GPTBOT, "CCBot/2.0", "curl/8", "New\"Bot\\ (é)", ""];
    let paths = ["/", "/no", "/a/../no?b", "/caf%C3%A9", "/café", "/robots.txt", "/yes?no"];
    let statuses: Vec<u16> =
        (0..400).map(|_| client.get(agents[random.usize(..7)], paths[random.usize(..7)], "").status).collect();
    let count = |status| statuses.iter().filter(|answered| **answered == status).count();
    assert!([403, 429, 503].into_iter().all(|status| count(status) > 10));
    eventually("all is logged", || setup.read(log).lines().count() == 400);
    let report = robotgate(&["replay", "--json", "--robots", &setup.arg("robots.txt"), &setup.arg(log)], b"").json();
    assert_eq!(
        json!([report["requests"], report["refused"]]),
        json!([400, {"403": count(403), "429": count(429), "503": count(503)}])
    );
}

#[test]
fn nginxs_log() {
    replays_to_what_the_proxy_answered("nginx.log", |setup, proxy| {
        programs::nginx(setup, &format!("location / {{ proxy_pass http://{proxy}; }}"))
    });
}

#[test]
fn caddys_log() {
    replays_to_what_the_proxy_answered("caddy.log", |setup, proxy| {
        programs::caddy(setup, "", &format!("reverse_proxy {proxy}"))
    });
}
