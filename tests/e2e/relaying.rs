//! Odd clients and odd origins: framing, two-way traffic, early answers, and those who leave.

use std::io::{self, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use bytes::Bytes;

use crate::support::*;
use crate::tls::secure;

/// Makes the site's origin one that hands each connection to `answer`, after the request's header.
fn with_origin(setup: Setup, more: &str, answer: fn(BufReader<TcpStream>, TcpStream) -> io::Result<()>) -> Setup {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let upstream = format!("upstream = 'http://{}'\n{more}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            std::thread::spawn(move || {
                let mut reader = BufReader::new(socket.try_clone()?);
                read_head(&mut reader)?;
                answer(reader, socket)
            });
        }
    });
    setup.site(&upstream)
}

fn request(method: &str, path: &str, rest: &str) -> String {
    format!("{method} {path} HTTP/1.1\r\nHost: example.org\r\n{rest}")
}

/// Far more than the buffers on the way can hold.
const ECHOED_BYTES: u64 = 64 << 20;

fn echoed_bytes(gate: &Robotgate, head: &str) -> u64 {
    let mut socket = Client::socket(gate.proxy);
    let mut client = Client::over(socket.try_clone().unwrap());
    client.send(head).head();
    std::thread::spawn(move || (0..ECHOED_BYTES >> 16).try_for_each(|_| socket.write_all(&[0; 1 << 16])));
    io::copy(&mut client.0.take(ECHOED_BYTES), &mut io::sink()).unwrap()
}

#[test]
fn a_websocket_carries_much_both_ways_at_once() {
    let setup = with_origin(Setup::new(""), "", |mut from, mut to| {
        to.write_all(b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n")?;
        io::copy(&mut from, &mut to).map(drop)
    });
    let upgrade = request("GET", "/", "Connection: upgrade\r\nUpgrade: websocket\r\n\r\n");
    assert_eq!(echoed_bytes(&setup.start(), &upgrade), ECHOED_BYTES);
}

#[test]
fn an_origin_may_answer_a_post_while_it_reads_it() {
    let setup = with_origin(Setup::new(""), "", |from, mut to| {
        to.write_all(format!("HTTP/1.1 200 OK\r\nContent-Length: {ECHOED_BYTES}\r\n\r\n").as_bytes())?;
        io::copy(&mut from.take(ECHOED_BYTES), &mut to).map(drop)
    });
    let post = request("POST", "/", &format!("Content-Length: {ECHOED_BYTES}\r\n\r\n"));
    assert_eq!(echoed_bytes(&setup.start(), &post), ECHOED_BYTES);
}

#[test]
fn an_http_1_0_client_gets_no_chunks_and_no_interim_answer() {
    let setup = with_origin(Setup::new(""), "", |_, mut to| {
        to.write_all(b"HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n")?;
        to.write_all(b"Connection: X-Hop\r\nX-Hop: 1\r\nX-End: 1\r\n\r\n2\r\nhi\r\n0\r\n\r\n")
    });
    let gate = setup.start();
    let mut client = Client::connect(gate.proxy);
    let head = client.send("GET / HTTP/1.0\r\nHost: example.org\r\nConnection: keep-alive\r\n\r\n").head();
    let headers = ["transfer-encoding", "x-hop", "x-end", "connection"].map(|name| head.header(name));
    assert_eq!((head.status, headers, &*client.rest()), (200, [None, None, Some("1"), Some("close")], "hi"));
}

#[test]
fn a_response_that_is_cut_short_does_not_look_whole() {
    let (setup, authority) = secure("", "");
    let tls = authority.install(&setup, "example", 2100);
    let setup = with_origin(setup, &tls, |_, mut to| {
        to.write_all(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n")
    });
    let gate = setup.start();
    assert_eq!(Client::connect(gate.proxy).try_get(FIREFOX, "/", "").unwrap_err().kind(), io::ErrorKind::UnexpectedEof);
    assert!(authority.http2(gate.listeners[1]).request("GET", "/", &[], &[]).is_err());
    assert_eq!(gate.metric("upstream_errors_total", &[("kind", "broken")]), 2.0);
}

#[test]
fn odd_framing_is_made_plain_or_refused() {
    let setup = Setup::new("");
    let gate = setup.start();
    let post = |rest: &str| Client::connect(gate.proxy).send(request("POST", "/", rest)).response().status;
    for lengths in ["Content-Length: 5, 5", "Content-Length: 5\r\nContent-Length: 5"] {
        assert_eq!(post(&format!("{lengths}\r\n\r\nhello")), 200);
        assert_eq!(setup.origin.last().headers.all("content-length"), ["5"]);
    }
    assert_eq!(post("Transfer-Encoding: gzip, chunked\r\n\r\n5\r\nhello\r\n0\r\n\r\n"), 501);
    assert_eq!(post("Transfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n\r\n\r\n"), 400);
    assert_eq!(post("Content-Length: 5, 6\r\n\r\nhello"), 400);
    assert_eq!(setup.origin.count(), 2);

    let chunked = request("POST", "/", "Transfer-Encoding: chunked\r\n\r\n5;a=b\r\nhello\r\n0\r\nTrailer: 1\r\n\r\n");
    let mut client = Client::connect(gate.proxy);
    client.send(chunked.repeat(2) + "\r\n" + &request("GET", "/", "\r\n"));
    let answers = [(); 3].map(|()| client.response().text());
    assert_eq!(answers, ["origin got 5 bytes\n", "origin got 5 bytes\n", "origin got 0 bytes\n"]);
}

#[test]
fn raw_bytes_in_a_target_are_escaped_and_judged_and_junk_is_counted() {
    let setup = Setup::new("User-agent: *\nDisallow: /*\"");
    let gate = setup.start();
    let ask = |who: &str, target: &[u8]| {
        let rest = format!(" HTTP/1.1\r\nHost: example.org\r\nUser-Agent: {who}\r\n\r\n");
        Client::connect(gate.proxy).send([b"GET ", target, rest.as_bytes()].concat()).response().status
    };
    assert_eq!([ask(FIREFOX, b"/<a>`?q=\"<\xe9>"), ask(GPTBOT, b"/?q=\"")], [200, 403]);
    assert_eq!(setup.origin.last().path(), "/%3Ca%3E%60?q=%22%3C%E9%3E");
    for junk in [&b"\x16\x03\x01\x02\x00"[..], b"GET / HTTP/1.1\r\nHost: example.org\r\nX: \x01\r\n\r\n"] {
        let answer = Client::connect(gate.proxy).send(junk).response();
        assert_eq!((answer.status, &*answer.text()), (400, "The request is malformed.\n"));
    }
    assert_eq!(gate.metric("rejected_total", &[("reason", "malformed")]), 2.0);
}

#[test]
fn the_answer_makes_a_stream_and_the_request_does_not() {
    let setup = Setup::new("").main("", "[limits]\nbody_timeout = '200ms'").site("[origin]\ntimeout = '300ms'");
    let gate = setup.start();
    let mut events = Client::connect(gate.proxy);
    events.send(request("GET", "/events", "Accept: */*\r\nConnection: close\r\n\r\n")).head();
    for upgrade in ["h2c", "websocket"] {
        let ask = |method, rest| {
            request(method, "/hold", &format!("Connection: upgrade\r\nUpgrade: {upgrade}\r\n{rest}\r\n"))
        };
        let statuses = [ask("POST", "Content-Length: 9\r\n"), ask("GET", "")]
            .map(|request| Client::connect(gate.proxy).send(request).response().status);
        assert_eq!(statuses, [408, 504], "{upgrade}");
    }
    // Those answers show that the ordinary timeout has passed for the stream too.
    setup.origin.release();
    assert!(events.rest().contains("data: 2"));
}

#[test]
fn an_early_answer_reaches_a_client_that_goes_on_uploading() {
    let (setup, authority) = secure("", "");
    let tls = authority.install(&setup, "example", 2100);
    let setup = with_origin(setup, &tls, |_, mut to| to.write_all(b"HTTP/1.1 413 Large\r\nContent-Length: 0\r\n\r\n"));
    let gate = setup.start();
    let mut http1 = Client::connect(gate.proxy);
    http1.send(request("POST", "/", "Content-Length: 33554432\r\n\r\n")).send(vec![0; 32 << 20]);
    assert_eq!(http1.response().status, 413);

    let mut h2 = authority.http2(gate.listeners[1]);
    let (response, mut body) =
        h2.sender.send_request(http::Request::post("https://example.org/").body(()).unwrap(), false).unwrap();
    assert_eq!(h2.runtime.block_on(response).unwrap().status(), 413);
    // A reset would have come before the answer to a later request.
    h2.request("GET", "/robots.txt", &[], &[]).unwrap();
    body.send_data(Bytes::from_static(b"more"), true).unwrap();
}

#[test]
fn clients_that_have_left_give_up_their_connections_before_the_origin_answers() {
    let setup = Setup::new("").site("[origin]\ntimeout = '1h'");
    let gate = setup.start();
    let mut clients = [(); 2].map(|()| Client::connect(gate.proxy));
    clients[0].send(request("GET", "/hold", "\r\n"));
    clients[1].send(request("GET", "/hold", "\r\nGET /next"));
    eventually("both are at the origin", || setup.origin.times_asked("/hold") == 2);
    drop(clients);
    gate.wait_for_metric("connections", &[], 0.0);
    assert_eq!(gate.metric("upstream_errors_total", &[]), 0.0);
}

#[test]
fn http2_streams_leave_descriptors_for_other_clients() {
    let (setup, authority) = secure("", "");
    let command = format!("ulimit -n 128 && exec {BINARY} run --config {}", setup.arg("robotgate.toml"));
    let gate = setup.start_with(Command::new("sh").args(["-c", &command]));
    let mut connections = [(); 2].map(|()| authority.http2(gate.listeners[1]));
    let mut waiting = Vec::new();
    for (place, h2) in connections.iter_mut().enumerate() {
        for _ in 0..90 {
            let request = http::Request::get("https://example.org/hold").body(()).unwrap();
            let mut sender = h2.runtime.block_on(h2.sender.clone().ready()).unwrap();
            waiting.push((place, sender.send_request(request, true).unwrap().0));
        }
    }
    gate.wait_for_metric("requests_total", &[], 180.0);
    assert_eq!(gate.status(FIREFOX, "/"), 200);
    assert_eq!(authority.http2(gate.listeners[1]).request("GET", "/", &[], &[]).unwrap().status, 200);
    setup.origin.release();
    for (place, response) in waiting {
        assert_eq!(connections[place].runtime.block_on(response).unwrap().status(), 200);
    }
}

#[test]
fn idle_connections_of_any_kind_do_not_hold_up_a_stop() {
    let (setup, authority) = secure("", "[limits]\ndrain_timeout = '1h'\nheader_timeout = '30s'\nidle_timeout = '1h'");
    let mut gate = setup.start();
    let silent_h2 = authority.http2(gate.listeners[1]);
    assert_eq!(silent_h2.request("GET", "/", &[], &[]).unwrap().status, 200);
    // With its one thread held, this client answers neither GOAWAY nor PING.
    let (_release, held) = std::sync::mpsc::channel::<()>();
    silent_h2.runtime.spawn(async move { held.recv() });
    let _before_handshake = Client::connect(gate.listeners[1]);
    gate.wait_for_metric("connections", &[], 2.0);
    assert!(gate.process.stop().success());
}

#[test]
fn a_loop_through_another_proxy_gets_508_and_a_chain_works() {
    let (front, back) = (Setup::new(""), Setup::new(""));
    let (first, second) = (front.start(), back.start());
    front.write_site("example", &format!("upstream = 'http://{}'", second.proxy));
    eventually("the chain reaches the far origin", || first.status(FIREFOX, "/") == 200 && back.origin.count() > 0);
    back.write_site("example", &format!("upstream = 'http://{}'", first.proxy));
    first.wait_for_status(FIREFOX, "/", 508);
    assert_eq!(first.metric("rejected_total", &[("reason", "loop")]), 1.0);
    first.process.wait_for_log("sends requests back to robotgate");
}

#[test]
fn a_body_that_ends_by_closing_is_reset_unless_it_is_whole() {
    let read_all = |answer| {
        let setup = with_origin(Setup::new(""), "", answer);
        let gate = setup.start();
        let mut client = Client::connect(gate.proxy);
        client.send("GET / HTTP/1.0\r\nHost: example.org\r\n\r\n");
        client.0.read_to_end(&mut Vec::new()).map(drop).map_err(|error| error.kind())
    };
    const START: &[u8] = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n";
    assert_eq!(read_all(|_, mut to| to.write_all(&[START, b"0\r\n\r\n"].concat())), Ok(()));
    assert_eq!(read_all(|_, mut to| to.write_all(START)), Err(io::ErrorKind::ConnectionReset));
}

#[test]
fn a_204_loses_its_length_over_http2() {
    let (setup, authority) = secure("", "");
    let tls = authority.install(&setup, "example", 2100);
    let setup = with_origin(setup, &tls, |_, mut to| to.write_all(b"HTTP/1.1 204 No\r\nContent-Length: 5\r\n\r\n"));
    let gate = setup.start();
    let response = authority.http2(gate.listeners[1]).request("GET", "/", &[], &[]).unwrap();
    assert_eq!((response.status, response.header("content-length")), (204, None));
}

#[test]
fn an_http2_upload_that_flows_gets_a_wider_window() {
    let (setup, authority) = secure("", "");
    let gate = setup.start();
    let mut h2 = authority.http2(gate.listeners[1]);
    let post = http::Request::post("https://example.org/").body(()).unwrap();
    let (_response, mut body) = h2.sender.send_request(post, false).unwrap();
    eventually("the client may send more than the first window", || {
        body.send_data(Bytes::from(vec![0; 16 << 10]), false).unwrap();
        body.reserve_capacity(1 << 20);
        body.capacity() > 128 << 10
    });
}
