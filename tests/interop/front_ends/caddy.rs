use super::*;
use crate::programs::{self, Server, blocks};

const PROXY: &str = "reverse_proxy 127.0.0.1:3000";

fn start(judge: &Judge, site: &str) -> Server {
    programs::caddy(&judge.setup, "import snippets/Caddyfile", &judge.localize(&format!("import robotgate\n{site}")))
}

#[test]
fn relays_refusals() {
    let judge = Judge::new();
    let gate = judge.setup.start();
    let caddy = start(&judge, PROXY);
    sees_every_status(caddy.address, &gate);
    applies_the_sites_own_settings(caddy.address, &judge.setup, &gate);
    let post = "POST / HTTP/1.1\r\nHost: example.org\r\nContent-Length: 2\r\n\r\nhi";
    assert_eq!(Client::connect(caddy.address).send(post).response().text(), "origin got 2 bytes\n");
    gate.process.freeze();
    assert_eq!(Client::connect(caddy.address).send(post).response().text(), "origin got 2 bytes\n");
    lets_traffic_through_while_stopped(caddy.address, &judge.setup, gate);
}

#[test]
fn the_manuals_example_refuses_a_crawler() {
    let (judge, port) = (Judge::new(), free_port());
    let _gate = judge.setup.start();
    let example = blocks("forward-auth.md", "Caddy", "caddyfile")[0]
        .replace("example.org", &format!("http://example.org:{port}"));
    let caddy = programs::caddy_with(&judge.setup, port, &judge.localize(&example));
    assert_eq!(statuses(caddy.address, "/private", ""), [200, 403]);
}

#[test]
fn odd_requests_stop_robots_and_not_people() {
    let judge = Judge::new();
    let _gate = judge.setup.start();
    let caddy = start(&judge, PROXY);
    no_odd_request_gets_a_robot_through(caddy.address);
    assert_eq!(statuses(caddy.address, "/private", "Connection: User-Agent\r\n"), [200, 403]);
    people_notice_nothing(caddy.address, &judge.setup.origin);
    a_star_in_hosts_binds_any_name(caddy.address, &judge);
}

#[test]
fn the_path_is_judged_as_the_client_sent_it() {
    let judge = Judge::new();
    judge.setup.write("www/index.html", "home");
    let _gate = judge.setup.start();
    for site in [
        format!("rewrite /private/page /index.php\n{PROXY}"),
        format!("uri strip_prefix /private\n{PROXY}"),
        format!("handle_path /private/* {{\n{PROXY}\n}}"),
        format!("handle /private/* {{\nrewrite * /\n{PROXY}\n}}"),
        format!("route {{\nrewrite * /\n{PROXY}\n}}"),
        "root * /var/www/html\ntry_files {path} /index.html\nfile_server".into(),
        "root * /var/www/html\nphp_fastcgi 127.0.0.1:3000 {\ntry_files /index.html\n}\nfile_server".into(),
    ] {
        let caddy = start(&judge, &site);
        assert_eq!(statuses(caddy.address, "/private/page", ""), [200, 403], "{site}");
    }
    let caddy = start(&judge, &format!("rewrite /public /private\n{PROXY}"));
    assert_eq!(statuses(caddy.address, "/public", ""), [200, 200]);
}

#[test]
fn the_sites_password_and_redirects_stay() {
    let judge = Judge::new();
    let _gate = judge.setup.start();
    let hash = run(std::process::Command::new("caddy").args(["hash-password", "--plaintext", "secret"]), b"").success();
    let caddy = start(&judge, &format!("basicauth /private {{\nstaff {hash}}}\nredir /old /new\n{PROXY}"));
    assert_eq!(statuses(caddy.address, "/private", ""), [401, 401]);
    assert_eq!(statuses(caddy.address, "/private", PASSWORD), [200, 403]);
    assert_eq!(statuses(caddy.address, "/old", ""), [302, 302]);
}

#[test]
fn the_sites_address_rules_sign_on_and_error_pages_stay_with_and_without_robotgate() {
    let judge = Judge::new();
    let gate = judge.setup.start();
    judge.setup.origin.serve("/sign-on", 401, "", "sign on");
    let site = format!(
        "@outside {{\npath /office\nnot remote_ip {CDN}\n}}\nerror @outside 403\nhandle_errors {{\nrespond ours 403\n}}\n\
         @anonymous not header Authorization *\nforward_auth @anonymous 127.0.0.1:3000 {{\nuri /sign-on\n}}\n{PROXY}"
    );
    let seen = |front| (access(front, "/"), access(front, "/office"), get(front, FIREFOX, "/office", PASSWORD).text());
    let alone = seen(programs::caddy(&judge.setup, "", &judge.localize(&site)).address);
    assert_eq!(alone, ([401, 200, 401], [401, 403, 401], "ours".into()));

    let caddy = start(&judge, &site);
    assert_eq!((seen(caddy.address), statuses(caddy.address, "/private", PASSWORD)), (alone.clone(), [200, 403]));
    drop(gate);
    assert_eq!(seen(caddy.address), alone);
}

#[test]
fn a_client_cannot_forge_findings() {
    let judge = Judge::new();
    let gate = judge.setup.start();
    let caddy = start(&judge, &format!("handle {{\n{PROXY}\n}}"));
    no_forged_finding_reaches_the_origin(caddy.address, &judge.setup.origin);
    drop(gate);
    no_forged_finding_reaches_the_origin(caddy.address, &judge.setup.origin);
}

#[test]
fn the_client_behind_a_cdn_is_seen() {
    let judge = Judge::new();
    let snippet = judge.setup.read("snippets/Caddyfile");
    judge.setup.write("snippets/Caddyfile", snippet.replace("lb_policy", &format!("trusted_proxies {CDN}\nlb_policy")));
    let caddy = start(&judge, PROXY);
    believes_only_the_cdn(caddy.address, &judge);
}

#[test]
fn the_browser_check_works() {
    let judge = Judge::new();
    let (gate, caddy) = (judge.setup.start(), start(&judge, PROXY));
    carries_the_browser_check(caddy.address, &judge.setup, &gate);
    hides_the_pass(caddy.address, &judge.setup);
}

#[test]
fn signatures_and_additions_work() {
    let (judge, lines) = (Judge::new(), blocks("policies.md", "With forward-auth", "caddyfile").remove(0));
    let (_gate, caddy) = (judge.setup.start(), start(&judge, &format!("{lines}\n{PROXY}")));
    verifies_signatures(caddy.address, &judge);
    serves_the_additions(caddy.address, &judge);
}
