use crate::support::*;

const POST: &str = "HTTP/1.1\r\nHost: example.org\r\nContent-Length: 2\r\n\r\nhi";

mod connections;

#[test]
fn down_is_502_and_slow_is_504() {
    let setup = Setup::new("").site("[origin]\ntimeout = '200ms'");
    let gate = setup.start();
    assert_eq!([gate.status(FIREFOX, "/hold"), gate.status(FIREFOX, "/drop")], [504, 502]);
    setup.origin.stop();
    assert_eq!(gate.status(FIREFOX, "/"), 502);
    assert_eq!(
        ["timeout", "broken", "connect"].map(|kind| gate.metric("upstream_errors_total", &[("kind", kind)])),
        [1.0; 3]
    );
    gate.process.wait_for_log("site example: the upstream failed");
}

#[test]
fn a_post_is_never_sent_twice() {
    let (setup, second) = (Setup::new(""), Origin::start());
    setup.write_site("example", &format!("upstream = ['{}', '{}']", setup.origin.url(), second.url()));
    let gate = setup.start();
    let mut client = Client::connect(gate.proxy);
    // Both pools are warm, so the POST meets a connection that is used again.
    (0..4).for_each(|_| drop(client.get(FIREFOX, "/", "")));
    assert_eq!(client.send(format!("POST /drop {POST}")).response().status, 502);
    assert_eq!(setup.origin.times_asked("/drop") + second.times_asked("/drop"), 1);
}

#[test]
fn a_dead_server_costs_no_request_and_comes_back() {
    let (setup, second) = (Setup::new(""), Origin::start());
    setup.write_site(
        "example",
        &format!("upstream = ['{}', '{}']\n[origin]\nhealth_interval = '50ms'", setup.origin.url(), second.url()),
    );
    let gate = setup.start();
    second.stop();
    for _ in 0..10 {
        assert_eq!(
            Client::connect(gate.proxy).send(format!("POST / {POST}")).response().text(),
            "origin got 2 bytes\n"
        );
    }
    gate.wait_for_metric("upstream_servers", &[("state", "down")], 1.0);
    let second = Origin::on(second.address.port(), None);
    eventually("it serves again", || gate.status(FIREFOX, "/") == 200 && second.count() > 0);
}

#[test]
fn a_failing_health_page_takes_a_server_out_unless_all_fail() {
    let (setup, sick) = (Setup::new(""), Origin::start());
    sick.serve("/up", 503, "", "");
    let upstream = format!("upstream = ['{}', '{}']", setup.origin.url(), sick.url());
    setup.write_site("example", &format!("{upstream}\n[origin]\nhealth_path = '/up'\nhealth_interval = '50ms'"));
    let gate = setup.start();
    gate.wait_for_metric("upstream_servers", &[("state", "down")], 1.0);
    (0..6).for_each(|_| drop(gate.get(FIREFOX, "/page")));
    assert_eq!((setup.origin.times_asked("/page"), sick.times_asked("/page")), (6, 0));
    setup.origin.serve("/up", 503, "", "");
    gate.wait_for_metric("upstream_servers", &[("state", "down")], 2.0);
    assert_eq!(gate.status(FIREFOX, "/page"), 200);
}

#[test]
fn a_unix_socket_and_a_host_name_serve_pages_and_their_robots_txt() {
    let setup = Setup::new("").site("#follow\nupstream = 'unix:../app.sock'");
    setup.origin.also_on_unix(&setup.path("app.sock"));
    setup.origin.serve("/robots.txt", 200, "", "User-agent: *\nDisallow: /no");
    setup.write_site("named", &format!("#follow\nupstream = 'http://localhost:{}'", setup.origin.address.port()));
    let gate = setup.start();
    for host in ["example.org", "named.org"] {
        eventually("its rules have come", || gate.on(host, GPTBOT, "/no") == 403);
        assert_eq!(gate.on(host, GPTBOT, "/yes"), 200);
    }
}

#[test]
fn an_https_origin_is_verified_for_each_site_by_itself() {
    let (setup, authority) = (Setup::new(""), Authority::new());
    let origin = Origin::on(free_port(), Some(authority.server("app.internal")));
    origin.serve("/robots.txt", 200, "", "User-agent: *\nDisallow: /no");
    setup.write("ca.pem", authority.pem());
    setup.write("other-ca.pem", Authority::new().pem());
    let site = |name, more: &str| {
        setup.write_site(name, &format!("#follow\nupstream = 'https://{}'\n[origin]\n{more}", origin.address))
    };
    site("example", "ca = '../ca.pem'\nserver_name = 'app.internal'");
    site("wrong-name", "ca = '../ca.pem'");
    site("wrong-ca", "ca = '../other-ca.pem'\nserver_name = 'app.internal'");
    site("no-ca", "server_name = 'app.internal'");
    let gate = setup.start();
    gate.wait_for_status(GPTBOT, "/no", 403);
    for host in ["wrong-name.org", "wrong-ca.org", "no-ca.org"] {
        let mut client = Client::connect(gate.proxy);
        assert_eq!(
            [client.get(FIREFOX, "/", "").status, client.get(FIREFOX, "/", &format!("Host: {host}\r\n")).status],
            [200, 502],
            "{host}"
        );
    }
}

#[test]
fn the_systems_authorities_do_not_stand_in_for_a_missing_one() {
    let (setup, authority) = (Setup::new(""), Authority::new());
    let origin = Origin::on(free_port(), Some(authority.server("127.0.0.1")));
    let upstream = format!("#follow\nupstream = 'https://{}'", origin.address);
    setup.write_site("example", &format!("{upstream}\norigin.ca = '../ca.pem'"));
    setup.write_site("system", &upstream);
    setup.write("system.pem", authority.pem());
    let mut command = std::process::Command::new(BINARY);
    command.args(["run", "--config", &setup.arg("robotgate.toml")]).env("SSL_CERT_FILE", setup.path("system.pem"));
    let gate = setup.start_with(&mut command);
    assert_eq!([gate.on("system.org", FIREFOX, "/"), gate.status(FIREFOX, "/")], [200, 502]);
    assert!(origin.seen().iter().all(|seen| seen.headers.get("host") == Some("system.org")));
    setup.write("ca.pem", authority.pem());
    gate.wait_for_status(FIREFOX, "/", 200);
}

#[test]
fn connecting_starts_no_thread_that_keeps_waking() {
    let setup = Setup::new("");
    let gate = setup.start();
    assert_eq!(gate.status(FIREFOX, "/"), 200);
    let threads = gate.process.threads();
    let names: String = threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("comm")).ok()).collect();
    // The second name is pingora's.
    assert!(names.contains("worker") && !names.contains("Timer thread"), "{names}");
}
