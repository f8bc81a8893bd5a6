//! The shipped file in a real Envoy. `tests/e2e/forward_auth.rs` asks as Envoy does, and needs none.

use std::process::Command;

use super::*;

#[test]
#[ignore = "neither Debian nor conda-forge has Envoy; run it with --ignored where `envoy` is on the PATH"]
fn relays_refusals_and_the_check() {
    let (judge, port) = (Judge::asked_by("envoy"), free_port());
    let setup = &judge.setup;
    let own_rule = "- match: {prefix: /staff}\n                          direct_response: {status: 401}\n                        - match: {prefix: /}";
    let file = [(8081, judge.port), (3000, setup.origin.address.port()), (10000, port)].iter().fold(
        shipped("front-ends/envoy.yaml", &[]).replace("0.0.0.0", "127.0.0.1").replace("- match: {prefix: /}", own_rule),
        |file, (from, to)| file.replace(&format!("port_value: {from}}}"), &format!("port_value: {to}}}")),
    );
    setup.write("envoy.yaml", file);
    let mut command = Command::new("envoy");
    command.args(["--disable-hot-restart", "--concurrency", "1", "--config-path", &setup.arg("envoy.yaml")]);
    let (gate, _envoy) = (setup.start(), Process::start(&mut command, &setup.path("envoy.out")).wait_for_port(port));
    let front = SocketAddr::from(([127, 0, 0, 1], port));

    sees_every_status(front, &gate);
    applies_the_sites_own_settings(front, setup, &gate);
    let forged = "X-Forwarded-For: 192.0.2.1\r\nX-Forwarded-Method: POST\r\n";
    for path in ["/healthz/../private", "/private/a"] {
        assert_eq!(Client::connect_from(STRANGER, front).get(GOOGLEBOT, path, forged).status, 403);
    }
    assert_eq!((judge.logged_address("/private/a"), access(front, "/staff")), (STRANGER.into(), [401; 3]));
    cookies_posts_and_websockets_pass(front, &setup.origin);
    no_forged_finding_reaches_the_origin(front, &setup.origin);
    carries_the_browser_check(front, setup, &gate);
    assert_eq!(gate.report("")["problems"], serde_json::json!([]));
    lets_traffic_through_while_stopped(front, setup, gate);
}
