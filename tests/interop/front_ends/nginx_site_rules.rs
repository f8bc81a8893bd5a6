//! One site runs in an nginx with robotgate's files and in one without. People must get the same from both.

use super::nginx::{HANDLER, PROXY, start_plain};
use super::*;
use crate::programs::{Server, blocks};

/// Lets in the CDN's address, and anyone else who has the password.
const ADDRESS_OR_PASSWORD: &str =
    "satisfy any; allow 127.0.0.2; deny all; auth_basic staff; auth_basic_user_file /var/www/html/users;";

/// Rules for the `http` block, each with what `access` gives for the front page.
const RULES_IN_HTTP: [(&str, [u16; 3]); 3] =
    [("", [200; 3]), (ADDRESS_OR_PASSWORD, [401, 200, 200]), ("auth_request /sign-on;", [401, 200, 401])];

const PATHS: [&str; 14] = [
    "/",
    "/either",
    "/both",
    "/members",
    "/denied",
    "/own-page",
    "/fallback",
    "/missing",
    "/drop",
    "/files/a",
    "/download",
    "/old",
    "/folder",
    "/real-ip",
];

/// The path, the client, and its answer's status, chosen headers and body.
type Observation = (&'static str, &'static str, u16, [Option<String>; 3], String);

/// `application` is the lines that send a public location to the application.
fn site(in_http: &str, in_server: &str, application: &str) -> String {
    let both = ADDRESS_OR_PASSWORD.replace("satisfy any", "satisfy all").replace(CDN, STRANGER);
    format!(
        "{in_http} error_page 401 403 404 /pages/http.html; add_header X-Frame-Options DENY always; absolute_redirect off;
        server {{
            listen 80; server_name example.org; root /var/www/html; {in_server}
            rewrite ^/old$ /new permanent;
            location / {{ {application} }}
            location /either {{ {ADDRESS_OR_PASSWORD} {application} }}
            location /both {{ {both} {application} }}
            location /members {{ auth_request /sign-on; {application} }}
            location /denied {{ deny all; }}
            location /own-page {{ error_page 403 /pages/location.html; deny all; }}
            location /fallback {{ error_page 404 = @application; }}
            location @application {{ {application} }}
            location /missing {{ proxy_intercept_errors on; {application} }}
            location /drop {{ proxy_intercept_errors on; error_page 502 /pages/location.html; {application} }}
            location /folder {{ }}
            location /real-ip {{ set_real_ip_from 127.0.0.0/8; add_header Location $remote_addr always; {application} }}
            location /files/ {{ internal; }}
            location /pages/ {{ internal; satisfy all; allow all; auth_basic off; auth_request off; }}
            location = /sign-on {{ internal; if ($http_authorization) {{ return 204; }} return 401; }}
        }}"
    )
}

fn prepare(judge: &Judge) {
    let Setup { origin, .. } = &judge.setup;
    for name in ["pages/http.html", "pages/location.html", "files/a", "folder/index.html"] {
        judge.setup.write(&format!("www/{name}"), name);
    }
    judge.setup.write("www/users", "staff:{PLAIN}secret\n");
    origin.serve("/missing", 404, "", "the application's page");
    origin.serve("/download", 200, "X-Accel-Redirect: /files/a\r\n", "");
}

/// Sends every request before it reads any answer, so that they all wait for a hung robotgate together.
fn send_all(front: SocketAddr) -> impl FnOnce() -> Vec<Observation> {
    let visitors = [("stranger", STRANGER, ""), ("staff", STRANGER, PASSWORD), ("office", CDN, "")];
    let mut waiting = Vec::new();
    for (path, (who, source, extra)) in PATHS.into_iter().flat_map(|path| visitors.map(|visitor| (path, visitor))) {
        let mut client = Client::connect_from(source, front);
        let headers = format!("Host: example.org\r\nUser-Agent: {FIREFOX}\r\nX-Real-IP: 192.0.2.9\r\n{extra}");
        client.send(format!("GET {path} HTTP/1.1\r\n{headers}\r\n"));
        waiting.push((path, who, client));
    }
    || {
        let observe = |(path, who, mut client): (_, _, Client)| {
            let answer = client.response();
            let headers =
                ["location", "www-authenticate", "x-frame-options"].map(|name| answer.header(name).map(String::from));
            (path, who, answer.status, headers, answer.text())
        };
        waiting.into_iter().map(observe).collect()
    }
}

#[track_caller]
fn assert_same(state: &str, observed: Vec<Observation>, alone: &[Observation]) {
    assert_eq!(observed.len(), alone.len());
    observed.iter().zip(alone).for_each(|(observed, alone)| assert_eq!(observed, alone, "while robotgate {state}"));
}

/// `start` gives the nginx that has robotgate's files. `end_hang` runs while its requests wait for a frozen robotgate.
fn compare(start: impl Fn(&Judge, &Robotgate, &str) -> Server, end_hang: impl Fn(&Robotgate)) {
    for (in_http, front_page) in RULES_IN_HTTP {
        let judge = Judge::new();
        prepare(&judge);
        let alone = start_plain(&judge, &site(in_http, "", PROXY));
        assert_eq!([access(alone.address, "/"), access(alone.address, "/files/a")], [front_page, [404; 3]]);
        assert_eq!(get(alone.address, FIREFOX, "/download", PASSWORD).text(), "files/a");
        let alone = send_all(alone.address)();

        judge.setup.write_site("example", "mode = 'enforce'");
        let gate = judge.setup.start();
        let nginx = start(&judge, &gate, in_http);
        let crawler = || get(nginx.address, GOOGLEBOT, "/private", PASSWORD);
        assert_eq!(crawler().header("robotgate-reason"), Some("disallow"));
        assert_same("enforces", send_all(nginx.address)(), &alone);

        judge.setup.write_site("example", "mode = 'observe'");
        eventually("it observes", || crawler().status == 200);
        assert_same("observes", send_all(nginx.address)(), &alone);

        gate.process.freeze();
        let answers = send_all(nginx.address);
        end_hang(&gate);
        assert_same("hangs", answers(), &alone);

        drop(gate);
        assert_same("is stopped", send_all(nginx.address)(), &alone);
    }
}

#[test]
fn with_lua() {
    let older_include = "include /usr/share/robotgate/front-ends/nginx.conf;";
    compare(
        |judge, _, in_http| start_plain(judge, &site(&format!("{HANDLER} {in_http}"), older_include, PROXY)),
        |_| {},
    );
}

#[test]
fn without_lua() {
    let start = |judge: &Judge, gate: &Robotgate, in_http: &str| {
        let pattern = shipped("front-ends/nginx-without-lua.conf", &[(8080, gate.proxy.port())]);
        let (upstream, server) = pattern.split_once("\nserver {").unwrap();
        let application = server.split(['{', '}']).nth(1).unwrap();
        start_plain(judge, &site(&format!("{upstream}\n{in_http}"), "", application))
    };
    // nginx cannot tell a hung hop from a slow page, so these requests wait until systemd's watchdog does this.
    compare(start, |gate| gate.process.signal(rustix::process::Signal::KILL));
}

#[test]
fn without_lua_a_slow_page_is_sent_once_and_harms_no_other() {
    let judge = Judge::new();
    judge.setup.write_site("example", "");
    let (gate, origin) = (judge.setup.start(), &judge.setup.origin);
    let pattern = shipped("front-ends/nginx-without-lua.conf", &[]);
    for line in blocks("forward-auth.md", "nginx without Lua", "nginx").concat().lines() {
        assert!(pattern.contains(line), "the manual has {line}");
    }
    let pattern = pattern.replace(":8080", &format!(":{}", gate.proxy.port()));
    let nginx = start_plain(&judge, &format!("proxy_read_timeout 2s; {pattern}"));
    assert_eq!(get(nginx.address, FIREFOX, "/hold", "").status, 504);
    assert_eq!(origin.seen().iter().filter(|seen| seen.path() == "/hold").count(), 1);
    origin.release();
    assert_eq!(statuses(nginx.address, "/private", ""), [200, 403]);

    drop(gate);
    get(nginx.address, FIREFOX, "/", "Robotgate-Verification: verified\r\n");
    assert_eq!((origin.last().path(), origin.last().headers.get("robotgate-verification")), ("/", None));
}

#[test]
fn without_lua_the_application_gets_each_request_once_and_alike() {
    let judge = Judge::new();
    judge.setup.write_site("example", "");
    let (gate, origin) = (judge.setup.start(), &judge.setup.origin);
    let pattern = shipped("front-ends/nginx-without-lua.conf", &[(8080, gate.proxy.port())]);
    let nginx = start_plain(&judge, &pattern);
    origin.serve("/failing", 502, "", "the application's own");
    assert_eq!(get(nginx.address, FIREFOX, "/failing", "").text(), "the application's own");
    assert_eq!(origin.times_asked("/failing"), 1);

    let hops = || {
        Client::connect_from(STRANGER, nginx.address).get(FIREFOX, "/", "X-Forwarded-For: 10.0.0.1\r\n");
        origin.last().headers.get("x-forwarded-for").unwrap().to_owned()
    };
    let while_it_runs = hops();
    drop(gate);
    assert_eq!([while_it_runs, hops()], [(); 2].map(|()| format!("10.0.0.1, {STRANGER}")));
}

#[test]
fn without_lua_a_dead_application_gets_the_sites_own_page() {
    let judge = Judge::new();
    judge.setup.write_site("example", "");
    judge.setup.write("www/down.html", "back soon");
    let gate = judge.setup.start();
    let own_page = "error_page 502 /down.html; location = /down.html { root /var/www/html; } location / {";
    let pattern = shipped("front-ends/nginx-without-lua.conf", &[(8080, gate.proxy.port())]);
    let nginx = start_plain(&judge, &pattern.replace("location / {", own_page));
    judge.setup.origin.stop();
    let answer = get(nginx.address, FIREFOX, "/", "");
    assert_eq!((answer.status, answer.text().as_str()), (502, "back soon"));
}
