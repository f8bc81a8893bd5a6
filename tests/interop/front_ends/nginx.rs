//! nginx's Lua handler, and what becomes of a site that was set up for `auth_request`.

use super::*;
use crate::programs::{self, Server, blocks};

pub const HANDLER: &str = "include /usr/share/robotgate/front-ends/nginx-http.conf;";
pub const PROXY: &str = "proxy_pass http://127.0.0.1:3000;";
const WEBSOCKETS: &str =
    "proxy_http_version 1.1; proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection $http_connection;";

/// `http` is written as in the manual, with its public server on port 80 and any private one on port 8000.
pub fn start_plain(judge: &Judge, http: &str) -> Server {
    let port = free_port();
    let http = http.replace("listen 80", &format!("listen 127.0.0.1:{port}"));
    programs::nginx_with(&judge.setup, port, &judge.localize(&http.replace(":8000", &format!(":{}", free_port()))))
}

fn start(judge: &Judge, http: &str) -> Server {
    start_plain(judge, &format!("{HANDLER} {http}"))
}

/// A server that proxies whatever `more` does not take.
fn site(more: &str) -> String {
    format!("server {{ listen 80; server_name example.org; {more} location / {{ {PROXY} }} }}")
}

fn nameless_site(more: &str) -> String {
    site(more).replace("server_name example.org", "server_name _")
}

fn problems(gate: &Robotgate) -> String {
    gate.report("")["sites"][0]["problems"].to_string()
}

#[test]
fn asks_once_for_each_request() {
    let judge = Judge::new();
    judge.setup.write("www/index.html", "home");
    let gate = judge.setup.start();
    // Each path reaches the page through an internal redirect, and after a subrequest.
    let rules = "root /var/www/html; auth_request /yes; location = /yes { return 204; }";
    let nginx = start(&judge, &nameless_site(rules).replace(PROXY, "try_files $uri $uri/ /index.html;"));
    sees_every_status(nginx.address, &gate);
    applies_the_sites_own_settings(nginx.address, &judge.setup, &gate);
    let from = |path: &str| get(nginx.address, FIREFOX, path, "X-Forwarded-For: 192.0.2.1\r\n");
    let trap = from("/trap");
    assert_eq!(
        (trap.status, trap.header("content-type"), from(&trap_link(&trap)).status),
        (200, Some("text/html; charset=utf-8"), 403)
    );
    assert!(!nginx.process.log().contains("[warn]"), "{}", nginx.process.log());

    gate.process.freeze();
    assert_eq!(get(nginx.address, GOOGLEBOT, "/private", "").status, 200);
    lets_traffic_through_while_stopped(nginx.address, &judge.setup, gate);
}

#[test]
fn a_request_that_comes_back_to_nginx_is_judged_once() {
    let judge = Judge::new();
    let gate = judge.setup.start();
    let outer = site("").replace(PROXY, "proxy_pass http://127.0.0.1:8000; proxy_set_header Host $host;");
    let nginx = start(&judge, &(outer + &site("").replace("listen 80", "listen 127.0.0.1:8000")));
    assert_eq!([(); 2].map(|()| get(nginx.address, GPTBOT, "/", "").status), [200, 429]);
    let at_the_origin = judge.setup.origin.last().headers;
    assert_eq!((at_the_origin.all("robotgate-crawler"), gate.metric("requests_total", &[])), (vec!["GPTBot"], 2.0));

    let stolen_mark = format!("CDN-Loop: {}\r\n", at_the_origin.get("cdn-loop").unwrap());
    assert_eq!(Client::connect_from(STRANGER, nginx.address).get(GOOGLEBOT, "/private", &stolen_mark).status, 403);
    // A tunnel or a cache on this machine hands on a visitor's mark.
    assert_eq!(get(nginx.address, GOOGLEBOT, "/private", &stolen_mark).status, 403);
    get(nginx.address, FIREFOX, "/", "");
    let own_mark = judge.setup.origin.last().headers.get("cdn-loop").unwrap().to_owned();
    let forged = format!("CDN-Loop: {own_mark}\r\nRobotgate-Class: browser\r\nRobotgate-Verification: verified\r\n");
    assert_eq!(get(nginx.address, FIREFOX, "/", &forged).status, 200);
    assert_eq!(judge.setup.origin.last().headers.get("robotgate-verification"), None);
}

#[test]
fn a_request_from_the_proxy_is_not_judged_again() {
    let judge = Judge::new();
    let gate = judge.setup.start();
    let nginx = start(&judge, &site(""));
    judge.setup.write_site("example", &format!("upstream = 'http://{}'", nginx.address));
    // Only nginx speaks HTTP/1.0 to the origin.
    eventually("nginx is the upstream", || {
        gate.status(FIREFOX, "/") == 200 && judge.setup.origin.last().line.ends_with("1.0")
    });
    assert_eq!([(); 2].map(|()| gate.status(GPTBOT, "/a%20b?c")), [200, 429]);
    assert_eq!(judge.setup.origin.last().headers.all("robotgate-crawler"), ["GPTBot"]);
}

#[test]
fn odd_requests_stop_robots_and_not_people() {
    let judge = Judge::new();
    let _gate = judge.setup.start();
    let nginx = start(&judge, &format!("large_client_header_buffers 4 256k; {WEBSOCKETS} {}", site("")));
    no_odd_request_gets_a_robot_through(nginx.address);
    people_notice_nothing(nginx.address, &judge.setup.origin);
    for unreadable in [cookies(100), many_headers(), "Cookie: a=\x01\r\n".into()] {
        assert_eq!(statuses(nginx.address, "/private", &unreadable), [200, 403]);
    }
    let late_agent = format!("GET /private HTTP/1.0\r\n{}User-Agent: {GOOGLEBOT}\r\n\r\n", many_headers());
    assert_eq!(Client::connect(nginx.address).send(late_agent).head().status, 403);
    assert_eq!(statuses(nginx.address, &format!("/{}/../private", "a".repeat(70 << 10)), ""), [200, 403]);
    assert_eq!(statuses(nginx.address, "http://example.org?query", ""), [200, 200]);
    assert!(!nginx.process.log().contains("the request passes"), "{}", nginx.process.log());
}

#[test]
fn a_refusal_leaves_the_connection_in_step() {
    let judge = Judge::new();
    let _gate = judge.setup.start();
    let nginx = start(&judge, &site(""));
    let mut client = Client::connect(nginx.address);
    let head = |method| format!("{method} /private HTTP/1.1\r\nHost: example.org\r\nUser-Agent: {GOOGLEBOT}\r\n");
    assert_eq!(client.send(head("POST") + "Content-Length: 5\r\n\r\nhello").response().status, 403);
    assert_eq!(client.send(head("HEAD") + "\r\n").head().status, 403);
    assert_eq!(client.get(FIREFOX, "/private", "").status, 200);
}

#[test]
fn http2_is_judged() {
    let judge = Judge::new();
    let _gate = judge.setup.start();
    let nginx = start(&judge, &site("").replace("listen 80", "listen 80 http2"));
    let status = |agent| {
        let flags = "-s -o /dev/null -w '%{http_code}' --http2-prior-knowledge -H 'Host: example.org' -d a=1";
        programs::shell(&judge.setup, &format!("curl {flags} -A '{agent}' http://{}/private", nginx.address)).stdout
    };
    assert_eq!([FIREFOX, GOOGLEBOT].map(status), ["200", "403"]);
}

#[test]
fn a_wrong_address_or_a_missing_handler_lets_requests_pass_and_is_logged() {
    let judge = Judge::new();
    judge.setup.origin.serve("/nginx/lua", 404, "", "some other server");
    let (snippet, address) = (judge.setup.read("snippets/nginx-http.conf"), format!("127.0.0.1:{}", judge.port));
    for (broken, cause) in [
        (snippet.clone(), "could not be asked: connection refused"),
        (snippet.replace(&address, &judge.setup.origin.address.to_string()), "the answer is no verdict: HTTP/1.1 404"),
        (snippet.replace("nginx.lua", "missing.lua"), "handler failed: cannot open"),
    ] {
        judge.setup.write("snippets/nginx-http.conf", broken);
        let nginx = start(&judge, &site(""));
        assert_eq!(statuses(nginx.address, "/private", ""), [200, 200]);
        nginx.process.wait_for_log(cause);
    }
}

#[test]
fn asks_on_a_unix_socket_with_no_proxy_named() {
    let judge = Judge::new();
    let (setup, socket) = (&judge.setup, format!("unix:{}", judge.setup.arg("judge.sock")));
    let listeners = format!("[{{ address = '{socket}', mode = 'forward-auth' }}]\nadmin.address = '127.0.0.1:0'");
    setup.write("robotgate.toml", format!("listen = {listeners}\nlog.file = 'decisions.jsonl'"));
    let snippet = setup.read("snippets/nginx-http.conf").replace(&format!("127.0.0.1:{}", judge.port), &socket);
    setup.write("snippets/nginx-http.conf", snippet);
    let (_gate, nginx) = (setup.start(), start(&judge, &site("")));
    assert_eq!(Client::connect_from(STRANGER, nginx.address).get(GOOGLEBOT, "/private", "").status, 403);
    assert_eq!(judge.logged_address("/private"), STRANGER);
}

#[test]
fn a_request_is_judged_for_the_server_that_answers_it() {
    let judge = Judge::new();
    let gate = judge.setup.start();
    let left_out = site(&blocks("forward-auth.md", "Blocks that should not ask", "nginx")[0]);
    let others = site("").replace("example.org", "other.org") + &left_out.replace("example.org", "left.out");
    let nginx = start(&judge, &(site("") + &others));
    for host in ["x", "127.0.0.1", "other.org,x", "a!b"] {
        assert_eq!(statuses(nginx.address, "/private", &format!("Host: {host}\r\n")), [200, 403], "{host}");
    }
    assert_eq!(statuses(nginx.address, "http://x/private", ""), [200, 403]);
    let nameless = format!("GET /private HTTP/1.0\r\nUser-Agent: {GOOGLEBOT}\r\n\r\n");
    assert_eq!(Client::connect(nginx.address).send(nameless).head().status, 403);
    let other = "Host: other.org\r\nX-Forwarded-Server: example.org\r\n";
    assert_eq!(statuses(nginx.address, "/private", other), [200, 200]);

    judge.setup.write("open.txt", "");
    judge.setup.write_site("rest", "hosts = '*'\nrobots = '../open.txt'");
    judge.set_hosts("'example.org', 'left.out'");
    eventually("the sites are there", || gate.on("x", FIREFOX, "/") == 200 && gate.on("left.out", FIREFOX, "/") == 421);
    assert_eq!(statuses(nginx.address, "/private", "Host: x\r\n"), [200, 403]);
    assert_eq!(statuses(nginx.address, "/private", "Host: left.out\r\n"), [200, 200]);
}

#[test]
fn a_server_without_a_name_needs_a_star() {
    let judge = Judge::new();
    let _gate = judge.setup.start();
    let nginx = start(&judge, &nameless_site(""));
    assert_eq!(statuses(nginx.address, "/private", "Host: a!b\r\n"), [200, 200]);
    a_star_in_hosts_binds_any_name(nginx.address, &judge);
}

#[test]
fn no_rewrite_return_or_error_page_lets_a_robot_in() {
    let judge = Judge::new();
    let _gate = judge.setup.start();
    for rules in [
        "rewrite ^/(.*)$ /app/$1 last;",
        "return 200;",
        "location /private { return 200; }",
        "location /private { rewrite_by_lua_block { return } access_by_lua_block { return } content_by_lua_block { ngx.say() } }",
        "error_page 403 = @open; location @open { return 200; }",
    ] {
        let nginx = start(&judge, &site(rules));
        assert_eq!(statuses(nginx.address, "/private", ""), [200, 403], "{rules}");
    }
}

#[test]
fn a_sites_own_handler_is_never_replaced() {
    let judge = Judge::new();
    let _gate = judge.setup.start();
    let sign_on = "if not ngx.var.http_authorization then ngx.exit(401) end";
    let own = format!("server_rewrite_by_lua_block {{ {sign_on} }}");
    assert_eq!(access(start(&judge, &site(&own)).address, "/"), [401, 200, 401]);

    let both_in_http = judge.localize(&format!("{own} {HANDLER}"));
    let outcome = run(programs::nginx_command(&judge.setup, &both_in_http).arg("-t"), b"");
    assert!(outcome.stderr.contains("is duplicate"), "{}", outcome.stderr);

    let snippet = judge.setup.read("snippets/nginx-http.conf");
    let joined = format!("{} {sign_on} }}", snippet.trim_end().strip_suffix('}').unwrap());
    let nginx = start(&judge, &site(&joined));
    assert_eq!(access(nginx.address, "/"), [401, 200, 401]);
    assert_eq!(statuses(nginx.address, "/private", PASSWORD), [200, 403]);
}

#[test]
fn the_origin_gets_robotgates_findings_and_not_the_clients() {
    let judge = Judge::new();
    let (gate, origin) = (judge.setup.start(), &judge.setup.origin);
    let nginx = start(&judge, &format!("underscores_in_headers on; {}", site("")));
    no_forged_finding_reaches_the_origin(nginx.address, origin);
    get(nginx.address, GOOGLEBOT, "/", &format!("Robotgate-Class:\r\n{}Robotgate-Class: forged\r\n", many_headers()));
    assert_eq!(origin.last().headers.all("robotgate-class"), ["search"]);
    drop(gate);
    no_forged_finding_reaches_the_origin(nginx.address, origin);
}

#[test]
fn the_client_behind_a_cdn_is_seen() {
    let judge = Judge::new();
    let nginx = start(&judge, &site(""));
    believes_only_the_cdn(nginx.address, &judge);

    // The second, brief question leaves out the CDN's own header.
    let _gate = judge.setup.start();
    let extra = format!("X-Our-Own: 203.0.113.7\r\nX-Forwarded-For: 203.0.113.7\r\n{}", many_headers());
    Client::connect_from(CDN, nginx.address).get(GOOGLEBOT, "/brief", &extra);
    assert_eq!(judge.logged_address("/brief"), "203.0.113.7");

    let nginx = start(&judge, &site(&format!("set_real_ip_from {STRANGER};")));
    Client::connect_from(STRANGER, nginx.address).get(GOOGLEBOT, "/real", "X-Real-IP: 203.0.113.8\r\n");
    assert_eq!(judge.logged_address("/real"), "203.0.113.8");
}

#[test]
fn the_browser_check_works_beside_error_pages_and_a_rule_against_dot_files() {
    let judge = Judge::new();
    let gate = judge.setup.start();
    let rules = r"error_page 403 /403.html; if ($request_method = POST) { return 405; } location ~ /\. { deny all; }";
    let nginx = start(&judge, &site(rules).replace(PROXY, &format!("error_page 404 /404.html; {PROXY}")));
    carries_the_browser_check(nginx.address, &judge.setup, &gate);
    hides_the_pass(nginx.address, &judge.setup);
    CheckPage::of(&get(nginx.address, FIREFOX, "/private", &(many_headers() + NAVIGATION)));
}

#[test]
fn signatures_and_additions_work() {
    let (judge, lines) = (Judge::new(), blocks("policies.md", "With forward-auth", "nginx").remove(0));
    let (_gate, nginx) = (judge.setup.start(), start(&judge, &site(&lines)));
    verifies_signatures(nginx.address, &judge);
    serves_the_additions(nginx.address, &judge);
}

#[test]
fn a_question_through_auth_request_is_answered_and_reported() {
    let judge = Judge::new();
    let gate = judge.setup.start();
    let nginx = start_plain(&judge, &nameless_site(include_str!("nginx-auth-request.conf")));
    sees_every_status(nginx.address, &gate);
    with_browser_check(&judge.setup, &gate);
    assert_eq!(get(nginx.address, FIREFOX, "/private", &take_pass(nginx.address, "/private", "")).status, 200);
    assert!(problems(&gate).contains("asks through auth_request") && problems(&gate).contains("nginx-http.conf"));
    assert_eq!(gate.metric("site_warning", &[("kind", "nginx-auth-request")]), 1.0);
}

#[test]
fn a_site_that_includes_nginx_conf_starts_and_is_reported_until_it_asks() {
    let judge = Judge::new();
    let gate = judge.setup.start();
    let rules = "include /usr/share/robotgate/front-ends/nginx.conf;
        location /staff { error_page 404 /404.html; error_page 403 = @robotgate_403; deny all; }";
    let http = |more: &str| format!("log_format own $robotgate_reason; {}", site(&format!("{rules} {more}")));
    for own in ["", "server_rewrite_by_lua_block { return }"] {
        let nginx = start_plain(&judge, &http(own));
        assert_eq!(["/private", "/staff"].map(|path| statuses(nginx.address, path, "")), [[200, 200], [403, 403]]);
    }
    assert!(problems(&gate).contains("are not judged") && problems(&gate).contains("nginx-http.conf"));

    assert_eq!(statuses(start(&judge, &http("")).address, "/private", ""), [200, 403]);
    assert_eq!(problems(&gate), "[]");
}
