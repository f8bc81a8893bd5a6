use std::net::TcpListener;

use rustls::{ClientConnection, HandshakeKind, NamedGroup, ServerConnection};

use crate::support::*;

const TLS_LISTENER: &str = "[[listen]]\naddress = '127.0.0.1:0'\ntls = true\n";

/// The second listener speaks TLS.
pub fn secure(robots: &str, tables: &str) -> (Setup, Authority) {
    let (setup, authority) = (Setup::new(robots).main("", &format!("{TLS_LISTENER}{tables}")), Authority::new());
    let tls = authority.install(&setup, "example", 2100);
    (setup.site(&tls), authority)
}

#[test]
fn each_site_has_its_own_certificate() {
    let (setup, authority) = secure("", "");
    setup.write_site("shop", &authority.install(&setup, "shop", 2100));
    let gate = setup.start();
    let ask = |host: &str| {
        authority.http1(Client::socket(gate.listeners[1]), host).try_get(FIREFOX, "/", &format!("Host: {host}\r\n"))
    };
    assert_eq!(
        ["example.org", "shop.org", "other.org"].map(|host| ask(host).ok().map(|response| response.status)),
        [Some(200), Some(200), None]
    );
    assert_eq!(setup.origin.last().headers.get("x-forwarded-proto"), Some("https"));
}

#[test]
fn a_handshake_takes_one_round_trip_on_either_side() {
    let (setup, authority) = secure("", "");
    let origin = TcpListener::bind("127.0.0.1:0").unwrap();
    setup.write("ca.pem", authority.pem());
    setup
        .write_site("shop", &format!("upstream = 'https://{}'\norigin.ca = '../ca.pem'", origin.local_addr().unwrap()));
    let gate = setup.start();

    for groups in [&BROWSERS_GROUPS[..], &BROWSERS_GROUPS[1..], &[NamedGroup::secp384r1]] {
        let mut client =
            ClientConnection::new(authority.client("h2", groups), "example.org".try_into().unwrap()).unwrap();
        client.complete_io(&mut Client::socket(gate.listeners[1])).unwrap();
        assert_eq!(client.handshake_kind(), Some(HandshakeKind::Full), "{groups:?}");
    }

    let mut client = Client::connect(gate.proxy);
    client.send("GET / HTTP/1.1\r\nHost: shop.org\r\n\r\n");
    let mut server = ServerConnection::new(authority.server("127.0.0.1")).unwrap();
    server.complete_io(&mut origin.accept().unwrap().0).unwrap();
    assert_eq!(server.handshake_kind(), Some(HandshakeKind::Full));
}

#[test]
fn a_renewal_comes_into_force_only_as_a_pair() {
    let (setup, authority) = secure("", "");
    let gate = setup.start();
    let (next, year_2101) = (Authority::new(), 4_133_980_800.0);
    let works = |authority: &Authority| {
        authority.http1(Client::socket(gate.listeners[1]), "example.org").try_get(FIREFOX, "/", "").is_ok()
    };
    let (certificate, key) = next.issue("example.org", 2101);
    setup.write("example.crt", certificate);
    gate.process.wait_for_log("this key does not belong to");
    assert_eq!((works(&authority), works(&next)), (true, false));
    setup.write("example.key", key);
    gate.wait_for_metric("certificate_expiry_timestamp_seconds", &[], year_2101);
    assert_eq!((works(&authority), works(&next)), (false, true));
}

#[test]
fn the_redirect_to_https_costs_no_budget_and_leaves_acme_alone() {
    let (setup, authority) = secure("User-agent: *\nCrawl-delay: 3600", "");
    setup.write_site("example", &format!("{}redirect = true", authority.install(&setup, "example", 2100)));
    let gate = setup.start();
    let redirect = gate.get(GPTBOT, "/a?b");
    assert_eq!(
        (redirect.status, redirect.header("location")),
        (301, Some(&*format!("https://example.org:{}/a?b", gate.listeners[1].port())))
    );
    assert_eq!(authority.http1(Client::socket(gate.listeners[1]), "example.org").get(GPTBOT, "/a?b", "").status, 200);
    assert_eq!(Client::connect(gate.proxy).send("POST / HTTP/1.1\r\nHost: example.org\r\n\r\n").response().status, 308);
    assert_eq!(gate.status("certbot", "/.well-known/acme-challenge/token"), 200);
    assert_eq!(get(gate.proxy, FIREFOX, "/", "X-Forwarded-Proto: https\r\n").status, 200);
}

#[test]
fn http2_is_judged_alike_and_its_cookies_are_joined() {
    let (setup, authority) = secure("User-agent: *\nDisallow: /private", "");
    let gate = setup.start();
    let h2 = authority.http2(gate.listeners[1]);
    let refused = h2.request("GET", "/private", &[("user-agent", GPTBOT)], &[]).unwrap();
    assert!(refused.status == 403 && refused.text().contains("Disallow: /private"));
    let head = h2.request("HEAD", "/private", &[("user-agent", GPTBOT)], &[]).unwrap();
    assert_eq!((head.status, head.body.len()), (403, 0));
    assert_eq!(h2.request("GET", "/", &[("cookie", "a=1"), ("cookie", "b=2")], &[]).unwrap().status, 200);
    let told = setup.origin.last().headers;
    assert_eq!(
        (told.all("cookie"), told.get("host"), told.get("x-forwarded-host")),
        (vec!["a=1; b=2"], Some("example.org"), Some("example.org"))
    );
    setup.origin.stop();
    assert_eq!(h2.request("GET", "/", &[], &[]).unwrap().status, 502);
}

/// pingora would end the chunked body twice, and the origin's 400 would go to the next client.
#[test]
fn an_http2_upload_that_ends_in_an_empty_frame_poisons_no_other_request() {
    let (setup, authority) = secure("", "");
    let gate = setup.start();
    let h2 = authority.http2(gate.listeners[1]);
    for _ in 0..20 {
        assert_eq!(h2.request("POST", "/", &[], &["hello", ""]).unwrap().text(), "origin got 5 bytes\n");
    }
    assert!(setup.origin.seen().iter().all(|seen| seen.line == "POST / HTTP/1.1"), "{:?}", setup.origin.seen());
}

#[test]
fn the_proxy_protocol_names_the_client_for_trusted_peers_only() {
    let (setup, authority) =
        secure("", "proxy_protocol = true\n[[listen]]\naddress = '127.0.0.1:0'\nproxy_protocol = true");
    let gate = setup.start();
    let v1 = b"PROXY TCP6 2001:db8::7 2001:db8::1 4000 80\r\n";
    let v2 = |command: u8| {
        [&b"\r\n\r\n\0\r\nQUIT\n"[..], &[command, 0x11, 0, 16, 192, 0, 2, 7, 192, 0, 2, 1, 15, 160, 1, 187, 4, 0, 1, 0]]
            .concat()
    };
    for (header, client) in [
        (v1.to_vec(), "2001:db8::7"),
        (v2(0x21), "192.0.2.7"),
        (v2(0x20), "127.0.0.1"),
        (b"PROXY UNKNOWN\r\n".to_vec(), "127.0.0.1"),
    ] {
        let in_one_packet = [&header[..], b"GET / HTTP/1.1\r\nHost: example.org\r\n\r\n"].concat();
        assert_eq!(Client::connect(gate.listeners[2]).send(in_one_packet).response().status, 200);
        let mut socket = Client::socket(gate.listeners[1]);
        std::io::Write::write_all(&mut socket, &header).unwrap();
        assert_eq!(authority.http1(socket, "example.org").get(FIREFOX, "/", "").status, 200);
        assert!(
            setup.origin.seen().iter().rev().take(2).all(|seen| seen.headers.get("x-forwarded-for") == Some(client))
        );
    }
    assert!(Client::connect(gate.listeners[2]).try_get(FIREFOX, "/", "").is_err());
    setup.write("robotgate.toml", setup.read("robotgate.toml").replace("['127.0.0.1']", "['192.0.2.1']"));
    eventually("an untrusted peer is turned away", || {
        Client::connect(gate.listeners[2]).send(v1).try_get(FIREFOX, "/", "").is_err()
    });
    gate.process.wait_for_log("turned away from a PROXY protocol listener");
}

#[test]
fn what_acme_cannot_do_is_a_clear_error() {
    let setup = Setup::new("");
    for (site, cause) in [
        ("hosts = ['example.org', '*.example.org']\ntls.acme = true", "cannot get a certificate for *.example.org"),
        ("hosts = '*'\ntls.acme = true", "a tool that uses DNS"),
        ("tls.redirect = true", "set both `certificate` and `key`, or `acme = true`"),
    ] {
        setup.write_site("example", site);
        let outcome = setup.command(&["check"]);
        assert!(outcome.code == Some(1) && outcome.stdout.contains(cause), "{}", outcome.stdout);
    }
    setup.write_site("example", "tls.acme = true");
    setup.write("robotgate.toml", "");
    assert!(setup.command(&["check"]).stdout.contains("set `state_dir`"));
    let flags = robotgate(
        &[
            "run",
            "--upstream",
            &setup.origin.url(),
            "--host",
            "*.example.org",
            "--acme",
            "a@example.org",
            "--state-dir",
            &setup.arg("state"),
        ],
        b"",
    );
    assert!(flags.code == Some(1) && flags.stderr.contains("name each host with --host"));
}
