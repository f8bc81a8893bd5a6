use std::io::{BufRead, Read, Write};

use tungstenite::Message;

use crate::support::*;

mod endings;

fn websocket(gate: &Robotgate) -> tungstenite::WebSocket<std::net::TcpStream> {
    tungstenite::client("ws://example.org/socket", Client::socket(gate.proxy)).unwrap().0
}

fn echoes(socket: &mut tungstenite::WebSocket<std::net::TcpStream>) -> bool {
    socket.send(Message::text("hello")).is_ok() && socket.read().is_ok_and(|message| message == Message::text("hello"))
}

fn line(client: &mut Client) -> String {
    let mut line = String::new();
    client.0.read_line(&mut line).unwrap();
    line
}

/// An origin that answers the handshake very quickly must not cost the tunnel. Nothing here is retried.
#[test]
fn no_websocket_is_dropped_after_its_handshake() {
    let setup = Setup::new("").main("threads = 4", "");
    let gate = setup.start();
    let dropped: usize = std::thread::scope(|scope| {
        let clients: Vec<_> =
            (0..8).map(|_| scope.spawn(|| (0..250).filter(|_| !echoes(&mut websocket(&gate))).count())).collect();
        clients.into_iter().map(|client| client.join().unwrap()).sum()
    });
    assert_eq!(dropped, 0);
}

#[test]
fn silent_streams_outlast_every_ordinary_timeout() {
    let limits =
        "[limits]\nidle_timeout = '300ms'\nbody_timeout = '300ms'\nwrite_timeout = '300ms'\nheader_timeout = '1s'";
    let setup = Setup::new("").main("", limits).site("[origin]\ntimeout = '300ms'");
    let gate = setup.start();
    let (mut socket, mut events) = (websocket(&gate), Client::connect(gate.proxy));
    events.send("GET /events HTTP/1.1\r\nHost: example.org\r\nAccept: text/event-stream\r\n\r\n").head();
    assert_eq!([line(&mut events), line(&mut events)], ["9\r\n", "data: 1\n"]);
    // Those timeouts have all passed once a later connection has met the longest of them.
    assert_eq!(Client::connect(gate.proxy).rest(), "");
    assert!(echoes(&mut socket));
    setup.origin.release();
    assert!(events.rest().contains("data: 2"));
}

#[test]
fn the_start_of_a_slow_page_is_not_held_back() {
    let setup = Setup::new("");
    let gate = setup.start();
    let mut client = Client::connect(gate.proxy);
    client.send("GET /half HTTP/1.1\r\nHost: example.org\r\n\r\n").head();
    assert_eq!(line(&mut client), "a\n");
    setup.origin.release();
    assert_eq!(line(&mut client), "b\n");
}

#[test]
fn ranges_and_repeated_headers_pass_and_hop_headers_do_not() {
    let setup = Setup::new("");
    setup.origin.serve(
        "/film",
        206,
        "Content-Range: bytes 2-4/10\r\nSet-Cookie: a=1\r\nSet-Cookie: b=2\r\nKeep-Alive: timeout=1\r\n",
        "234",
    );
    let gate = setup.start();
    let part = get(gate.proxy, FIREFOX, "/film", "Range: bytes=2-4\r\nSignature-Agent: \"x\"\r\n");
    assert_eq!((part.status, part.header("content-range"), &*part.text()), (206, Some("bytes 2-4/10"), "234"));
    assert_eq!((part.headers.all("set-cookie"), part.header("keep-alive")), (vec!["a=1", "b=2"], None));
    let told = setup.origin.last().headers;
    assert_eq!((told.get("range"), told.get("signature-agent")), (Some("bytes=2-4"), Some("\"x\"")));
}

#[test]
fn the_origins_date_reaches_every_client_and_a_missing_one_is_added() {
    const DATE: &str = "Mon, 05 Jan 2026 10:00:00 GMT";
    let (setup, authority) = crate::tls::secure("", "");
    setup.origin.serve("/small", 200, &format!("date: {DATE}\r\n"), "page");
    setup.origin.serve("/large", 200, &format!("Date: {DATE}\r\n"), &"page".repeat(50_000));
    let gate = setup.start();
    let (mut http1, h2) = (Client::connect(gate.proxy), authority.http2(gate.listeners[1]));
    for path in ["/undated", "/small", "/large", "/undated"] {
        let old = format!("GET {path} HTTP/1.0\r\nHost: example.org\r\n\r\n");
        let over_http_1_0 = Client::connect(gate.proxy).send(old).response();
        for response in [over_http_1_0, http1.get(FIREFOX, path, ""), h2.request("GET", path, &[], &[]).unwrap()] {
            let [date] = response.headers.all("date")[..] else { panic!("{path}: {:?}", response.headers) };
            assert_eq!((date == DATE, date.len()), (path != "/undated", DATE.len()), "{path}");
        }
    }
}

#[test]
fn an_http2_request_that_names_two_hosts_gets_400_and_its_connection_goes_on() {
    let (setup, authority) = crate::tls::secure("", "");
    let gate = setup.start();
    let h2 = authority.http2(gate.listeners[1]);
    let status = |host| h2.request("GET", "/", &[("host", host)], &[]).unwrap().status;
    assert_eq!(["other.org", "a@example.org", "example.org"].map(status), [400, 400, 200]);
    assert_eq!(setup.origin.times_asked("/"), 1);
}

#[test]
fn expect_continue_is_relayed_and_keeps_the_connection_but_a_refusal_comes_first() {
    let setup = Setup::new("User-agent: *\nDisallow: /");
    let gate = setup.start();
    let put = |who| {
        format!(
            "PUT / HTTP/1.1\r\nHost: example.org\r\nUser-Agent: {who}\r\nExpect: 100-continue\r\nContent-Length: 5\r\n\r\n"
        )
    };
    let mut client = Client::connect(gate.proxy);
    assert_eq!(client.send(put("curl/8")).head().status, 100);
    assert_eq!(client.send("hello").response().text(), "origin got 5 bytes\n");
    assert_eq!(client.send(put("GPTBot")).response().status, 403);
}

#[test]
fn pipelined_requests_are_each_judged_and_a_half_closed_client_is_answered() {
    let setup = Setup::new("User-agent: *\nDisallow: /no");
    let gate = setup.start();
    let mut socket = Client::socket(gate.proxy);
    let requests = ["/1", "/no", "/2"]
        .map(|path| format!("GET {path} HTTP/1.1\r\nHost: example.org\r\nUser-Agent: GPTBot\r\n\r\n"));
    socket.write_all(requests.concat().as_bytes()).unwrap();
    let mut client = Client::over(socket.try_clone().unwrap());
    assert_eq!([(); 3].map(|()| client.response().status), [200, 403, 200]);
    client.send(&requests[0]);
    socket.shutdown(std::net::Shutdown::Write).unwrap();
    assert_eq!(client.response().status, 200);
}

#[test]
fn a_gigabyte_goes_each_way_at_flat_memory() {
    const GIGABYTE: u64 = 1 << 30;
    let setup = Setup::new("");
    let gate = setup.start();
    let mut client = Client::connect(gate.proxy);
    client.get(FIREFOX, "/", "");
    let before = gate.process.memory("VmHWM");

    client.send(format!("GET /bytes/{GIGABYTE} HTTP/1.1\r\nHost: example.org\r\n\r\n")).head();
    let mut body = std::io::BufReader::with_capacity(1 << 16, client.0.by_ref().take(GIGABYTE));
    assert_eq!(std::io::copy(&mut body, &mut std::io::sink()).unwrap(), GIGABYTE);
    client.send("POST / HTTP/1.1\r\nHost: example.org\r\nTransfer-Encoding: chunked\r\n\r\n");
    let chunk = [&b"100000\r\n"[..], &vec![0; 1 << 20], b"\r\n"].concat();
    (0..1024).for_each(|_| _ = client.send(&chunk));
    assert_eq!(client.send("0\r\n\r\n").response().text(), format!("origin got {GIGABYTE} bytes\n"));
    let grown = gate.process.memory("VmHWM") - before;
    assert!(grown < 16 << 10, "grew by {grown} KiB");
}
