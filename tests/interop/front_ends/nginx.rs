use super::*;
use crate::programs::{self, Server, blocks};

const INCLUDE: &str = "include /usr/share/robotgate/front-ends/nginx.conf;";
const PROXY: &str = "proxy_pass http://127.0.0.1:3000;";
const WEBSOCKETS: &str =
    "proxy_http_version 1.1; proxy_set_header Upgrade $http_upgrade; proxy_set_header Connection $http_connection;";

/// Lets in the CDN's address, and anyone else who has the password.
const ADDRESS_OR_PASSWORD: &str =
    "satisfy any; allow 127.0.0.2; deny all; auth_basic staff; auth_basic_user_file /var/www/html/users;";
const OWN_CHECK: &str = "auth_request /login;";
const LOGIN: &str = "location = /login { if ($http_authorization) { return 204; } return 401; }";

fn judge() -> Judge {
    let judge = Judge::new(CURRENT, "nginx.conf");
    judge.setup.write("www/users", "staff:{PLAIN}secret\n");
    judge
}

/// `http` is written as in the manual, with its public server on port 80.
fn start(judge: &Judge, http: &str) -> Server {
    let port = free_port();
    let http = http.replace("listen 80;", &format!("listen 127.0.0.1:{port};"));
    programs::nginx_with(&judge.setup, port, &judge.localize(&http.replace(":8000", &format!(":{}", free_port()))))
}

/// A server with the snippet, which proxies whatever `more` does not take.
fn site(more: &str) -> String {
    format!("server {{ listen 80; server_name example.org; {INCLUDE} {more} location / {{ {PROXY} }} }}")
}

/// What a stranger, a stranger with the password, and the allowed address get.
fn access(front: SocketAddr, path: &str) -> [u16; 3] {
    [(STRANGER, ""), (STRANGER, PASSWORD), (CDN, "")]
        .map(|(source, extra)| Client::connect_from(source, front).get(FIREFOX, path, extra).status)
}

#[test]
fn asks_once_for_each_request() {
    for folder in [CURRENT, RELEASED] {
        let judge = Judge::new(folder, "nginx.conf");
        judge.setup.write("www/index.html", "home");
        let gate = judge.setup.start();
        // Both `/` and `/private` reach the page through an internal redirect.
        let site = "location / { try_files $uri $uri/ /index.html; } location /staff { deny all; }";
        let nginx = programs::nginx(&judge.setup, &judge.localize(&format!("{INCLUDE} {site}")));
        sees_every_status(nginx.address, &gate);
        if folder == CURRENT {
            applies_the_sites_own_settings(nginx.address, &judge.setup, &gate);
        }
        assert_eq!(get(nginx.address, FIREFOX, "/staff", "").status, 403);
        let from = |path: &str| get(nginx.address, FIREFOX, path, "X-Forwarded-For: 192.0.2.1\r\n");
        let trap = from("/trap");
        assert_eq!(
            (trap.status, trap.header("content-type"), from(&trap_link(&trap)).status),
            (200, Some("text/html; charset=utf-8"), 403)
        );
        assert!(folder == RELEASED || !nginx.process.log().contains("[warn]"), "{}", nginx.process.log());

        gate.process.freeze();
        assert_eq!(get(nginx.address, GOOGLEBOT, "/private", "").status, 200);
        lets_traffic_through_while_stopped(nginx.address, &judge.setup, gate);
    }
}

#[test]
fn the_manuals_example_refuses_a_crawler() {
    let judge = judge();
    let _gate = judge.setup.start();
    let nginx = start(&judge, &blocks("deploying.md", "nginx", "nginx")[0]);
    assert_eq!(statuses(nginx.address, "/private", ""), [200, 403]);
}

#[test]
fn odd_requests_stop_robots_and_not_people() {
    let judge = judge();
    let _gate = judge.setup.start();
    let nginx = start(&judge, &format!("large_client_header_buffers 4 256k; {WEBSOCKETS} {}", site("")));
    no_odd_request_gets_a_robot_through(nginx.address);
    people_notice_nothing(nginx.address, &judge.setup.origin);
    for unreadable in [cookies(100), many_headers(), "Cookie: a=\x01\r\n".into()] {
        assert_eq!(statuses(nginx.address, "/private", &unreadable), [200, 403]);
    }
    assert_eq!(statuses(nginx.address, "http://example.org?query", ""), [200, 200]);
}

#[test]
fn a_long_rule_still_refuses() {
    let judge = judge();
    let path = format!("/{}", "a".repeat(6000));
    judge.setup.write("robots.txt", format!("User-agent: *\nDisallow: {path}"));
    let _gate = judge.setup.start();
    let nginx = start(&judge, &site(""));
    assert_eq!(statuses(nginx.address, &path, ""), [200, 403]);
}

#[test]
fn a_request_is_judged_for_the_server_that_answers_it() {
    let judge = judge();
    let gate = judge.setup.start();
    let nginx = start(&judge, &(site("") + &site("").replace("example.org", "other.org")));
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
    eventually("the other site is there", || gate.on("x", FIREFOX, "/") == 200);
    assert_eq!(statuses(nginx.address, "/private", "Host: x\r\n"), [200, 403]);
}

#[test]
fn a_server_without_a_name_needs_a_star() {
    let judge = judge();
    let _gate = judge.setup.start();
    let nginx = start(&judge, &site("").replace("example.org", "_"));
    a_star_in_hosts_binds_any_name(nginx.address, &judge);
}

#[test]
fn the_sites_rewrites_and_locations_do_not_catch_the_question() {
    let judge = judge();
    let _gate = judge.setup.start();
    for server in [
        site("rewrite ^/(.*)$ /app/$1 last;"),
        site("rewrite ^ /index.php;"),
        site("if (!-e $request_filename) { rewrite ^ /index.php last; }"),
        site("if ($uri !~ ^/private) { return 404; }"),
        site(&format!("location ~ \\. {{ deny all; }} location ~ . {{ {PROXY} }}")),
        site("").replace(INCLUDE, &format!("rewrite ^/(.*)$ /app/$1 last; {INCLUDE}")),
    ] {
        let nginx = start(&judge, &server);
        assert_eq!(statuses(nginx.address, "/private", ""), [200, 403], "{server}");
    }
}

#[test]
fn the_sites_headers_and_plain_access_rules_stay() {
    let judge = judge();
    let _gate = judge.setup.start();
    let http = "proxy_set_header X-User nobody; add_header X-Frame-Options DENY always;";
    let rules = ADDRESS_OR_PASSWORD.replace("satisfy any;", "").replace(CDN, STRANGER);
    let locations = format!("location /staff {{ {rules} {PROXY} }} location /files {{ internal; {PROXY} }}");
    let nginx = start(&judge, &format!("{http} {}", site(&locations)));
    assert_eq!(access(nginx.address, "/staff"), [401, 200, 403]);
    for (path, status) in [("/", 200), ("/staff", 403), ("/files", 404)] {
        let response = get(nginx.address, FIREFOX, path, "X-User: admin\r\n");
        assert_eq!((response.status, response.header("x-frame-options")), (status, Some("DENY")));
    }
    assert_eq!(judge.setup.origin.last().headers.all("x-user"), ["nobody"]);
}

#[test]
fn error_pages_serve_people_and_do_not_let_robots_in() {
    let judge = judge();
    judge.setup.write("www/403.html", "ours");
    judge.setup.write("www/404.html", "ours");
    let _gate = judge.setup.start();
    let nginx = start(&judge, &blocks("deploying.md", "Error pages", "nginx")[0]);
    for (path, status) in [("/", 403), ("/private", 404)] {
        let response = get(nginx.address, FIREFOX, path, "");
        assert_eq!((response.status, response.text()), (status, "ours".into()));
    }
    assert_eq!(get(nginx.address, GOOGLEBOT, "/private", "").status, 403);

    let fallback = format!("location /private {{ error_page 403 404 = @app; }} location @app {{ {PROXY} }}");
    let repeated = "location /a { error_page 404 /404.html; error_page 403 = @robotgate_403; }";
    let nginx = start(&judge, &site(&format!("{fallback} {repeated}")));
    assert_eq!(statuses(nginx.address, "/private", ""), [200, 403]);
    assert_eq!(get(nginx.address, "CCBot/2.0", "/a", "").status, 503);
}

#[test]
fn nginx_rejects_the_snippet_beside_rules_that_it_would_cancel() {
    let judge = judge();
    for rules in [ADDRESS_OR_PASSWORD, OWN_CHECK] {
        let server = site(rules).replace("listen 80", &format!("listen 127.0.0.1:{}", free_port()));
        let outcome = run(programs::nginx_command(&judge.setup, &judge.localize(&server)).arg("-t"), b"");
        assert!(outcome.stderr.contains("is duplicate"), "{}", outcome.stderr);
    }
    let _gate = judge.setup.start();
    let nginx = start(&judge, &format!("{ADDRESS_OR_PASSWORD} {}", site("")));
    assert_eq!(access(nginx.address, "/"), [403, 403, 401]);
}

#[test]
fn a_location_can_keep_its_own_rules() {
    let judge = judge();
    let _gate = judge.setup.start();
    let staff = format!("location /staff {{ {ADDRESS_OR_PASSWORD} auth_request off; {PROXY} }}");
    let nginx = start(&judge, &site(&format!("{staff} location /members {{ {OWN_CHECK} {PROXY} }} {LOGIN}")));
    assert_eq!(access(nginx.address, "/staff"), [401, 200, 200]);
    assert_eq!(access(nginx.address, "/members"), [401, 200, 401]);
    assert_eq!(statuses(nginx.address, "/private", ""), [200, 403]);
}

#[test]
fn two_servers_keep_every_rule_of_the_site() {
    let judge = judge();
    let _gate = judge.setup.start();
    let recipe = &blocks("deploying.md", "Sites with access rules of their own", "nginx")[0];
    let with = |http: &str, server: &str, location: &str| {
        let rest = format!("{server} {LOGIN} location / {{ {location} {WEBSOCKETS} {PROXY} }}");
        start(&judge, &format!("{http} {}", recipe.replace("# The rest of the site's block stays as it was.", &rest)))
    };
    for (rules, expected) in [(ADDRESS_OR_PASSWORD, [401, 200, 200]), (OWN_CHECK, [401, 200, 401])] {
        for [http, server, location] in [[rules, "", ""], ["", rules, ""], ["", "", rules]] {
            let nginx = with(http, server, location);
            assert_eq!(access(nginx.address, "/"), expected, "{http} | {server} | {location}");
            assert_eq!(get(nginx.address, FIREFOX, "/", &format!("X-Real-IP: {CDN}\r\n")).status, 401);
            assert_eq!(statuses(nginx.address, "/private", PASSWORD), [200, 403]);
            assert_eq!(get(nginx.address, "CCBot/2.0", "/", PASSWORD).status, 503);
        }
    }
    let nginx = with("add_header X-Frame-Options DENY;", "rewrite ^/old$ /new redirect;", "");
    people_notice_nothing(nginx.address, &judge.setup.origin);
    let moved = get(nginx.address, FIREFOX, "/old", "");
    assert_eq!((moved.header("location"), moved.headers.all("x-frame-options")), (Some("/new"), vec!["DENY"]));
}

#[test]
fn a_client_cannot_forge_findings() {
    let judge = judge();
    let gate = judge.setup.start();
    let server = site("").replace(PROXY, &format!("proxy_set_header Host $host; {PROXY}"));
    let nginx = start(&judge, &format!("underscores_in_headers on; {server}"));
    no_forged_finding_reaches_the_origin(nginx.address, &judge.setup.origin);
    assert_eq!(get(nginx.address, FIREFOX, "/", "Robotgate-Class:\r\nRobotgate-Class: forged\r\n").status, 400);
    drop(gate);
    no_forged_finding_reaches_the_origin(nginx.address, &judge.setup.origin);
}

#[test]
fn the_client_behind_a_cdn_is_seen() {
    let judge = judge();
    let nginx = start(&judge, &site(""));
    believes_only_the_cdn(nginx.address, &judge);

    // The second, brief question leaves out the CDN's own header.
    let _gate = judge.setup.start();
    let extra = format!("X-Our-Own: 203.0.113.7\r\nX-Forwarded-For: 203.0.113.7\r\n{}", many_headers());
    Client::connect_from(CDN, nginx.address).get(GOOGLEBOT, "/brief", &extra);
    assert_eq!(judge.logged_address("/brief"), "203.0.113.7");
}

#[test]
fn the_browser_check_works_beside_a_rule_against_dot_files() {
    let judge = judge();
    let gate = judge.setup.start();
    let site = format!(
        r"{INCLUDE} location ~ /\. {{ deny all; }} location / {{ {PROXY} proxy_set_header Cookie $robotgate_other_cookies; }}"
    );
    let (map, port) = (blocks("browser-check.md", "Front ends and CDNs", "nginx").remove(0), free_port());
    let nginx = programs::nginx_with(
        &judge.setup,
        port,
        &format!("{map} server {{ listen 127.0.0.1:{port}; {} }}", judge.localize(&site)),
    );
    carries_the_browser_check(nginx.address, &judge.setup, &gate);
    hides_the_pass(nginx.address, &judge.setup);
    CheckPage::of(&get(nginx.address, FIREFOX, "/private", &(many_headers() + NAVIGATION)));
}

#[test]
fn the_browser_check_works_beside_the_sites_own_error_pages_and_rewrites() {
    for site in [
        format!("error_page 403 /403.html; {INCLUDE} location / {{ {PROXY} }}"),
        format!("{INCLUDE} location / {{ {PROXY} error_page 502 /50x.html; error_page 403 = @robotgate_403; }}"),
        format!(
            "{INCLUDE} rewrite ^(.*[^/])$ $1/ permanent; if ($request_method = POST) {{ return 405; }} location / {{ {PROXY} }}"
        ),
    ] {
        let judge = judge();
        let gate = judge.setup.start();
        let nginx = programs::nginx(&judge.setup, &judge.localize(&site));
        with_browser_check(&judge.setup, &gate);
        let open = |path: &str, extra: &str| get(nginx.address, FIREFOX, path, &format!("{NAVIGATION}{extra}"));
        assert_eq!(open("/private/", &take_pass(nginx.address, "/private/", "")).status, 200, "{site}");
        let ticket = location_of(&press_button(nginx.address, &CheckPage::of(&open("/private/", "")), ""));
        assert_eq!(open(&location_of(&open(&ticket, "")), "").status, 200, "{site}");
        assert!(!nginx.process.log().contains("uninitialized"), "{}", nginx.process.log());
    }
}

#[test]
fn signatures_and_additions_work() {
    let (judge, lines) = (judge(), blocks("policies.md", "With forward-auth", "nginx").remove(0));
    let (_gate, nginx) = (judge.setup.start(), start(&judge, &site(&lines)));
    verifies_signatures(nginx.address, &judge);
    serves_the_additions(nginx.address, &judge);
}
