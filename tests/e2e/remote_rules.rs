use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use rustix::process::Signal;

use crate::support::*;

const RULES: &str = "User-agent: *\nDisallow: /private\n";

fn following() -> Setup {
    let setup = Setup::new("").site("#follow\npoll = '50ms'\nhosts = ['*.example.org', 'example.org']");
    setup.origin.serve("/robots.txt", 200, "ETag: \"one\"\r\n", RULES);
    setup
}

#[test]
fn the_origins_file_is_polled_conditionally_and_requests_for_it_pass_through() {
    let setup = following();
    let gate = setup.start();
    gate.wait_for_status(GPTBOT, "/private", 403);
    assert_eq!(setup.origin.seen()[0].headers.get("host"), Some("example.org"));
    eventually("a conditional poll", || {
        setup.origin.seen().iter().any(|seen| seen.headers.get("if-none-match") == Some("\"one\""))
    });
    assert_eq!(gate.get(GPTBOT, "/robots.txt").header("etag"), Some("\"one\""));
    setup.origin.serve("/robots.txt", 200, "Content-Type: text/html\r\n", "User-agent: *\nDisallow: /new\n");
    gate.wait_for_status(GPTBOT, "/new", 403);
}

#[test]
fn a_failure_keeps_the_rules_and_a_404_ends_them() {
    let setup = following();
    let gate = setup.start();
    gate.wait_for_status(GPTBOT, "/private", 403);
    for (status, headers, body, said) in [
        (500, "", "", "the answer is 500"),
        (429, "", "", "the answer is 429"),
        (200, "", "\n<!doctype html><p>Sign in", "HTML page"),
        (302, "Location: /robots.txt\r\n", "", "more than 5 redirects"),
        (200, "", &"#".repeat(17 << 20), "over the limit"),
    ] {
        setup.origin.serve("/robots.txt", status, headers, body);
        gate.process.wait_for_log(said);
        assert_eq!((gate.status(GPTBOT, "/private"), gate.metric("rules_ok", &[])), (403, 0.0));
    }
    setup.origin.serve("/robots.txt", 404, "Content-Type: text/html\r\n", "<html>Not found");
    gate.wait_for_status(GPTBOT, "/private", 200);
    gate.wait_for_metric("rules_ok", &[], 1.0);
}

#[test]
fn redirects_to_the_sites_own_hosts_go_to_the_upstream_and_others_where_they_lead() {
    let (setup, elsewhere) = (following(), Origin::start());
    setup.origin.serve("/robots.txt", 301, "Location: https://www.example.org/moved.txt\r\n", "");
    setup.origin.serve("/moved.txt", 302, &format!("Location: {}/rules\r\n", elsewhere.url()), "");
    elsewhere.serve("/rules", 200, "", RULES);
    setup.start().wait_for_status(GPTBOT, "/private", 403);
    let second = &setup.origin.seen()[1];
    assert_eq!(
        (second.headers.get("host"), second.headers.get("x-forwarded-proto")),
        (Some("www.example.org"), Some("https"))
    );
}

#[test]
fn a_url_is_enforced_and_served_and_sighup_fetches_it_at_once() {
    let elsewhere = Origin::start();
    elsewhere.serve("/rules", 200, "", RULES);
    let setup = Setup::new("").site(&format!("robots = '{}/rules'\npoll = '1d'", elsewhere.url()));
    let gate = setup.start();
    gate.wait_for_status(GPTBOT, "/private", 403);
    assert_eq!(gate.get(GPTBOT, "/robots.txt").text(), RULES);
    elsewhere.serve("/rules", 200, "", "");
    gate.process.signal(Signal::HUP);
    gate.wait_for_status(GPTBOT, "/private", 200);
}

#[test]
fn a_restart_during_an_outage_still_enforces() {
    let setup = following();
    let mut gate = setup.start();
    eventually("the copy is saved", || setup.read("state/robots/example.copy").ends_with(RULES));
    gate.process.stop();
    setup.origin.stop();
    let gate = setup.start();
    assert_eq!([gate.status(GPTBOT, "/private"), gate.status(GPTBOT, "/public")], [403, 502]);
}

#[test]
fn the_saved_copy_follows_a_new_upstream_that_serves_the_same_file() {
    let (setup, moved) = (following(), Origin::start());
    moved.serve("/robots.txt", 200, "", RULES);
    let mut gate = setup.start();
    eventually("the copy is saved", || setup.read("state/robots/example.copy").ends_with(RULES));
    setup.write_site("example", &format!("#follow\nupstream = '{}'", moved.url()));
    eventually("it names the new source", || setup.read("state/robots/example.copy").contains(&moved.url()));
    gate.process.stop();
    moved.stop();
    assert_eq!(setup.start().status(GPTBOT, "/private"), 403);
}

#[test]
fn with_no_good_copy_the_site_stays_up_and_says_so() {
    let setup = following();
    setup.origin.serve("/robots.txt", 503, "", "");
    setup.write("state/robots/example.copy", "{\"format\":1,\"sour");
    let gate = setup.start();
    gate.process.wait_for_log("has NO RULES and lets everything pass");
    gate.process.wait_for_log("this saved copy cannot be used");
    assert_eq!((gate.status(GPTBOT, "/private"), setup.command(&["check"]).code), (200, Some(1)));
    setup.origin.serve("/robots.txt", 200, "", RULES);
    gate.wait_for_status(GPTBOT, "/private", 403);
}

#[test]
fn an_error_message_with_status_200_keeps_the_rules_and_a_file_without_rules_ends_them() {
    let setup = following();
    let gate = setup.start();
    for (body, rules_ok, status) in [
        (r#"{"error": "maintenance"}"#, 0.0, 403),
        ("Service temporarily unavailable", 0.0, 403),
        ("", 1.0, 200),
        ("# All are welcome\n", 1.0, 200),
        ("Sitemap: https://example.org/map.xml\n", 1.0, 200),
    ] {
        setup.origin.serve("/robots.txt", 200, "", RULES);
        gate.wait_for_status(GPTBOT, "/private", 403);
        gate.wait_for_metric("rules_ok", &[], 1.0);
        setup.origin.serve("/robots.txt", 200, "", body);
        gate.wait_for_metric("rules_ok", &[], rules_ok);
        gate.wait_for_status(GPTBOT, "/private", status);
    }
}

const GZIP: &str = "Content-Encoding: gzip\r\n";

/// A server that answers every request with the latest text, gzipped.
struct Gzipping {
    url: String,
    response: Arc<Mutex<Vec<u8>>>,
}

impl Gzipping {
    fn start(text: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { url: format!("http://{}/file", listener.local_addr().unwrap()), response: Arc::default() };
        server.serve(GZIP, text);
        let response = Arc::clone(&server.response);
        std::thread::spawn(move || {
            for mut socket in listener.incoming().flatten() {
                BufReader::new(&socket).lines().map_while(Result::ok).find(String::is_empty);
                _ = socket.write_all(&response.lock().unwrap());
            }
        });
        server
    }

    fn serve(&self, headers: &str, text: &str) {
        let mut body = Vec::new();
        flate2::read::GzEncoder::new(text.as_bytes(), flate2::Compression::fast()).read_to_end(&mut body).unwrap();
        let head = format!("HTTP/1.1 200 OK\r\n{headers}Content-Length: {}\r\n\r\n", body.len());
        *self.response.lock().unwrap() = [head.as_bytes(), &body].concat();
    }
}

#[test]
fn rules_and_lists_may_come_gzipped() {
    let setup = Setup::new("").site(&format!("robots = '{}'", Gzipping::start(RULES).url));
    setup.write_main(&format!("trusted_proxies = '{}'", Gzipping::start("192.0.2.0/24").url), "");
    let gate = setup.start();
    gate.wait_for_status(GPTBOT, "/private", 403);
    assert_eq!(gate.get(GPTBOT, "/robots.txt").text(), RULES);
    gate.wait_for_metric("address_list_ok", &[], 1.0);
}

#[test]
fn gzip_without_its_label_or_over_the_limit_when_plain_keeps_the_last_good_rules() {
    let server = Gzipping::start(RULES);
    let setup = Setup::new("").site(&format!("robots = '{}'\npoll = '200ms'", server.url));
    let gate = setup.start();
    gate.wait_for_status(GPTBOT, "/private", 403);
    for (headers, text, said) in [
        ("", "User-agent: *\nDisallow:\n", "this is not a robots.txt"),
        (GZIP, &"#".repeat(17 << 20), "over the limit"),
    ] {
        server.serve(headers, text);
        gate.process.wait_for_log(said);
        assert_eq!(gate.status(GPTBOT, "/private"), 403);
    }
}

#[test]
fn a_site_gets_its_rules_while_the_polls_of_many_others_hang() {
    let (setup, hung) = (following(), Origin::start());
    for number in 0..40 {
        setup.write_site(&format!("a{number}"), &format!("robots = '{}/hold'", hung.url()));
    }
    let gate = setup.start();
    gate.wait_for_status(GPTBOT, "/private", 403);
    assert!(!gate.process.log().contains("no whole answer"), "it had to wait until the others gave up");
}
