//! A web server behind robotgate's proxy keeps its address rules, and an application its client's address.

use std::process::Command;

use super::*;
use crate::programs::{self, Server, blocks};

/// `/local` is for the machine itself, and `/office` for the CDN's address.
fn keeps_its_address_rules(start: impl Fn(&Setup, bool) -> Server) {
    for has_our_file in [false, true] {
        let setup = Setup::new("");
        ["www/local", "www/office"].iter().for_each(|name| setup.write(name, "secret"));
        let server = start(&setup, has_our_file);
        setup.write_site("example", &format!("upstream = 'http://{}'", server.address));
        let gate = setup.start();
        let statuses = |to, source, extra: &str| {
            ["/local", "/office"].map(|path| Client::connect_from(source, to).get(FIREFOX, path, extra).status)
        };
        if !has_our_file {
            assert_eq!(statuses(gate.proxy, STRANGER, ""), [200, 403], "the file would not be needed");
            continue;
        }
        for (source, expected) in [("127.0.0.1", [200, 403]), (CDN, [403, 200]), (STRANGER, [403, 403])] {
            assert_eq!([server.address, gate.proxy].map(|to| statuses(to, source, "")), [expected; 2], "{source}");
            let through_a_front_end = format!("X-Forwarded-For: 192.0.2.1, {source}\r\n");
            assert!(source == "127.0.0.1" || statuses(gate.proxy, "127.0.0.1", &through_a_front_end) == expected);
        }
        for odd in ["192.0.2.1:5555", "[2001:db8::1]:5555", "unknown", "127.0.0.1, unknown"] {
            assert_eq!(statuses(gate.proxy, "127.0.0.1", &format!("X-Forwarded-For: {odd}\r\n")), [403, 403], "{odd}");
        }
        for forged in ["X-Forwarded-For: 127.0.0.1", "X-Forwarded-For: 127.0.0.2", "X-Forwarded-For: junk"] {
            assert_eq!(statuses(gate.proxy, STRANGER, &format!("{forged}\r\n")), [403, 403], "{forged}");
        }
    }
}

#[test]
fn apache_keeps_its_address_rules() {
    keeps_its_address_rules(|setup, has_our_file| {
        let ours = if has_our_file { shipped("origins/apache.conf", &[]) } else { String::new() };
        let rule = |path, address| format!("<Location {path}>\nRequire ip {address}\n</Location>\n");
        programs::apache(setup, &(ours + &rule("/local", "127.0.0.1") + &rule("/office", CDN)))
    });
}

#[test]
fn nginx_keeps_its_address_rules() {
    keeps_its_address_rules(|setup, has_our_file| {
        let port = free_port();
        setup.write("origins/nginx.conf", if has_our_file { shipped("origins/nginx.conf", &[]) } else { "".into() });
        let rules = format!(
            "root {}; location /local {{ allow 127.0.0.1; deny all; }} location /office {{ allow {CDN}; deny all; }}",
            setup.arg("www")
        );
        let server = blocks("deploying.md", "Apache or nginx behind robotgate", "nginx")[0]
            .replace(":8000", &format!(":{port}"))
            .replace("/usr/share/robotgate/", &setup.arg(""))
            .replace("root /var/www/html;", &rules);
        programs::nginx_with(setup, port, &server)
    });
}

#[test]
fn run_with_flags_believes_a_front_end_on_this_machine_and_no_other() {
    let setup = Setup::new("");
    let told = |flags: &[&str], source| {
        let mut command = Command::new(BINARY);
        command.args(["run", "--upstream", &setup.origin.url(), "--listen", "127.0.0.1:0"]).args(flags);
        let gate = setup.start_with(&mut command);
        let claims = "X-Forwarded-For: 192.0.2.1\r\nX-Forwarded-Proto: https\r\n";
        assert_eq!(Client::connect_from(source, gate.proxy).get(FIREFOX, "/page", claims).status, 200);
        let seen = setup.origin.seen().into_iter().rfind(|seen| seen.path() == "/page").unwrap();
        ["x-forwarded-for", "x-forwarded-proto"].map(|name| seen.headers.get(name).unwrap().to_owned())
    };
    assert_eq!(told(&[], "127.0.0.1"), ["192.0.2.1", "https"]);
    assert_eq!(told(&["--trusted-proxy", "127.0.0.1"], "127.0.0.1"), ["192.0.2.1, 127.0.0.1", "https"]);
    assert_eq!(told(&[], STRANGER), [STRANGER, "http"]);
    assert_eq!(told(&["--trusted-proxy", CDN], "127.0.0.1"), ["127.0.0.1", "http"]);
}
