use std::net::SocketAddr;

use crate::programs::{self, Server, shipped};
use crate::support::*;

/// A site with no upstream behind a forward-auth listener, and that listener's port.
fn judge() -> (Setup, u16) {
    let rules = format!(
        "User-agent: *\nDisallow: /private\nDisallow: /trap\nUser-agent: GPTBot\nRequest-rate: 1/1h\nUser-agent: CCBot\nVisit-time: {}",
        closed_hours()
    );
    let port = free_port();
    let setup =
        Setup::new(&rules).main("", &format!("[[listen]]\naddress = '127.0.0.1:{port}'\nmode = 'forward-auth'"));
    setup.write("sites.d/example.toml", "hosts = ['example.org']\nrobots = '../robots.txt'\n[bans]\ntrap = '/trap'");
    (setup, port)
}

fn sees_every_status(front: SocketAddr, gate: &Robotgate) {
    let mut client = Client::connect(front);
    let forged = "X-Forwarded-Uri: /\r\nX-Original-URI: /\r\nX-Forwarded-Host: other.org\r\n";
    for (who, path, extra, status, reason) in [
        (FIREFOX, "/private", "", 200, None),
        (GPTBOT, "/", "", 200, None),
        (GOOGLEBOT, "/a/../private?b", forged, 403, Some("disallow")),
        (GPTBOT, "/", "", 429, Some("rate")),
        ("CCBot/2.0", "/", "", 503, Some("visit-time")),
        (GOOGLEBOT, "/private", "Host: other.org\r\n", 200, None),
    ] {
        let response = client.get(who, path, extra);
        assert_eq!(
            (response.status, response.header("robotgate-reason")),
            (status, reason),
            "{who} at {path}: {}",
            response.text()
        );
        if reason.is_some() {
            assert!(response.text().contains("(line "), "{}", response.text());
            assert_eq!(
                (response.headers.all("cache-control"), response.headers.all("content-type")),
                (vec!["no-store"], vec!["text/plain; charset=utf-8"])
            );
            assert_eq!(response.header("retry-after").is_some_and(|_| response.retry_after() > 3000), status != 403);
        }
    }
    assert_eq!((gate.metric("requests_total", &[]), gate.status(FIREFOX, "/")), (5.0, 421));
}

/// Not one request may fail, from the moment robotgate is gone.
fn lets_traffic_through_while_stopped(front: SocketAddr, setup: &Setup, gate: Robotgate) {
    drop(gate);
    assert!((0..20).all(|_| get(front, GOOGLEBOT, "/private", "").status == 200));
    let _gate = setup.start();
    eventually("it judges again", || get(front, GOOGLEBOT, "/private", "").status == 403);
}

#[test]
fn nginx_asks_once_for_each_request() {
    let (setup, port) = judge();
    setup.write("snippet.conf", shipped("front-ends/nginx.conf", &[(8081, port)]));
    setup.write("www/index.html", "home");
    let gate = setup.start();
    // Both `/` and `/private` reach the page through an internal redirect.
    let site = "location / { try_files $uri $uri/ /index.html; } location /staff { deny all; }";
    let nginx = programs::nginx(&setup, &format!("include {}; {site}", setup.arg("snippet.conf")));
    sees_every_status(nginx.address, &gate);
    assert_eq!(get(nginx.address, FIREFOX, "/staff", "").status, 403);
    let from = |path: &str| get(nginx.address, FIREFOX, path, "X-Forwarded-For: 192.0.2.1\r\n");
    let trap = from("/trap");
    assert_eq!(
        (trap.status, trap.header("content-type"), from(&trap_link(&trap)).status),
        (200, Some("text/html; charset=utf-8"), 403)
    );

    gate.process.freeze();
    assert_eq!(get(nginx.address, GOOGLEBOT, "/private", "").status, 200);
    lets_traffic_through_while_stopped(nginx.address, &setup, gate);
}

#[test]
fn caddy_relays_refusals() {
    let (setup, port) = judge();
    setup.write("snippet", shipped("front-ends/Caddyfile", &[(8081, port), (8082, free_port())]));
    let gate = setup.start();
    let caddy =
        programs::caddy(&setup, "import snippet", &format!("import robotgate\nreverse_proxy {}", setup.origin.address));
    sees_every_status(caddy.address, &gate);
    let post = "POST / HTTP/1.1\r\nHost: example.org\r\nContent-Length: 2\r\n\r\nhi";
    assert_eq!(Client::connect(caddy.address).send(post).response().text(), "origin got 2 bytes\n");
    gate.process.freeze();
    assert_eq!(Client::connect(caddy.address).send(post).response().text(), "origin got 2 bytes\n");
    lets_traffic_through_while_stopped(caddy.address, &setup, gate);
}

#[test]
fn traefik_relays_refusals() {
    let (setup, port) = judge();
    let snippet = shipped("front-ends/traefik.yml", &[(8081, port), (8082, free_port())]);
    setup.write("traefik/robotgate.yml", &snippet);
    let site = "{entryPoints: [web], rule: 'PathPrefix(`/`)', service: site, middlewares: [robotgate@file]}";
    setup.write(
        "traefik/site.yml",
        format!(
            "http: {{routers: {{site: {site}}}, services: {{site: {{loadBalancer: {{servers: [url: '{}']}}}}}}}}",
            setup.origin.url()
        ),
    );
    let gate = setup.start();
    let flags: Vec<&str> = snippet.split_whitespace().filter(|word| word.starts_with("--")).collect();
    let Some(Server { address, process: _traefik }) = programs::traefik(&setup, &flags) else { return };
    eventually("Traefik has its routes", || get(address, FIREFOX, "/", "Host: other.org\r\n").status == 200);
    sees_every_status(address, &gate);
    eventually("Traefik has logged it", || setup.read("traefik.log").contains("CCBot"));
    let replayed = setup.command(&["replay", "--json", &setup.arg("traefik.log")]).json();
    assert_eq!(replayed["refused"], serde_json::json!({"403": 1, "429": 1, "503": 1}));

    // Traefik needs its health check to notice, as the snippet says.
    drop(gate);
    eventually("traffic passes", || get(address, GOOGLEBOT, "/private", "").status == 200);
    let _gate = setup.start();
    eventually("it judges again", || get(address, GOOGLEBOT, "/private", "").status == 403);
}
