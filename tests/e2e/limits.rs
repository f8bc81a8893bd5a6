use std::io::Write;
use std::net::TcpStream;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::*;
use crate::tls::secure;

fn header_of(size: usize) -> String {
    let frame = "GET / HTTP/1.1\r\nHost: example.org\r\nCookie: \r\n\r\n";
    frame.replace("Cookie: ", &format!("Cookie: {}", "x".repeat(size - frame.len())))
}

#[test]
fn a_header_may_be_64_kib_and_no_more() {
    let (setup, authority) = secure("", "");
    let gate = setup.start();
    let mut client = Client::connect(gate.proxy);
    assert_eq!([65_536, 65_536, 65_537].map(|size| client.send(header_of(size)).response().status), [200, 200, 431]);
    assert_eq!(Client::connect(gate.proxy).send(header_of(5 << 20)).response().status, 431);
    let h2 = authority.http2(gate.listeners[1]);
    assert_eq!(
        [60_000, 70_000].map(|size| h2.request("GET", "/", &[("cookie", &"x".repeat(size))], &[]).unwrap().status),
        [200, 431]
    );
}

#[test]
fn a_thousand_dribblers_do_not_stop_a_client_and_are_closed_at_the_deadline() {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
    let setup = Setup::new("").main("", "[limits]\nheader_timeout = '5s'\nidle_timeout = '1h'");
    let gate = setup.start();
    let mut dribblers: Vec<TcpStream> = (0..1000).map(|_| Client::socket(gate.proxy)).collect();
    for (socket, number) in dribblers.iter_mut().zip(0..) {
        // Half of them dribble their second request.
        let first = if number % 2 == 0 { "GET /robots.txt HTTP/1.1\r\nHost: example.org\r\n\r\n" } else { "" };
        socket.write_all(format!("{first}GET / HTTP/1.1\r\nX: ").as_bytes()).unwrap();
    }
    assert_eq!(gate.status(FIREFOX, "/"), 200);
    assert!(gate.metric("connections", &[]) >= 1000.0);
    eventually("all are closed", || {
        std::thread::sleep(std::time::Duration::from_millis(200));
        dribblers.retain_mut(|socket| socket.write_all(b"x").is_ok());
        assert_eq!(gate.status(FIREFOX, "/"), 200);
        dribblers.is_empty()
    });
    assert_eq!(gate.metric("rejected_total", &[("reason", "timeout")]), 1000.0);
}

#[test]
fn idle_connections_and_unfinished_handshakes_are_closed() {
    let (setup, authority) = secure("", "[limits]\nheader_timeout = '2s'\nidle_timeout = '300ms'");
    let gate = setup.start();
    let (mut http1, mut no_handshake) = (Client::connect(gate.proxy), Client::connect(gate.listeners[1]));
    assert_eq!(http1.get(FIREFOX, "/", "").status, 200);
    let h2 = authority.http2(gate.listeners[1]);
    assert_eq!(h2.request("GET", "/", &[], &[]).unwrap().status, 200);
    assert_eq!([http1.rest(), no_handshake.rest()], ["", ""]);
    gate.wait_for_metric("connections", &[], 0.0);
    assert_eq!(gate.metric("rejected_total", &[("reason", "timeout")]), 1.0);
}

#[test]
fn a_client_that_stops_sending_or_reading_is_dropped() {
    let (setup, authority) =
        secure("", "[limits]\nwrite_timeout = '300ms'\nbody_timeout = '300ms'\nidle_timeout = '300ms'");
    let gate = setup.start();
    let stalled = "POST / HTTP/1.1\r\nHost: example.org\r\nContent-Length: 9\r\n\r\nhalf";
    assert_eq!(Client::connect(gate.proxy).send(stalled).response().status, 408);
    let mut http1 = Client::connect(gate.proxy);
    http1.send("GET /bytes/1000000000 HTTP/1.1\r\nHost: example.org\r\n\r\n").head();
    let mut h2 = authority.http2(gate.listeners[1]);
    let request = http::Request::get("https://example.org/bytes/1000000000").body(()).unwrap();
    let unread = h2.runtime.block_on(h2.sender.send_request(request, true).unwrap().0).unwrap();
    assert_eq!(unread.status(), 200);
    gate.wait_for_metric("connections", &[], 0.0);
}

#[test]
fn one_address_may_use_all_room_but_gives_way_when_there_is_none() {
    let setup = Setup::new("").main("threads = 1", "[limits]\nconnections = 4");
    let gate = setup.start();
    // Each is served before the next connects, so that it is clear which is the newest.
    let mut office = [(); 4].map(|()| {
        let mut client = Client::connect_from("127.0.0.2", gate.proxy);
        assert_eq!(client.get(FIREFOX, "/", "").status, 200);
        client
    });
    assert_eq!(Client::connect_from("127.0.0.2", gate.proxy).response().status, 503);
    for busy in [0, 1, 3] {
        office[busy].send("GET /hold HTTP/1.1\r\nHost: example.org\r\n\r\n");
    }
    eventually("three are busy", || setup.origin.times_asked("/hold") == 3);

    // The idle connection goes first, and then the newest. A trusted proxy is let in like anyone else.
    let mut visitors = Vec::new();
    for (source, closed) in [("127.0.0.3", 2), ("127.0.0.1", 3)] {
        let mut visitor = Client::connect_from(source, gate.proxy);
        assert_eq!((visitor.get(FIREFOX, "/", "").status, &*office[closed].rest()), (200, ""));
        visitors.push(visitor);
    }
    setup.origin.release();
    assert_eq!([0, 1].map(|kept| office[kept].response().status), [200, 200]);
    gate.wait_for_metric("rejected_total", &[("reason", "address-limit")], 2.0);
    gate.process.wait_for_log("127.0.0.2/32 has most");
}

#[test]
fn behind_the_proxy_protocol_a_clients_network_gives_way_unless_a_cap_is_set() {
    for (cap, for_others) in [("", 200), ("connections_per_address = 4", 503)] {
        let tables =
            format!("[[listen]]\naddress = '127.0.0.1:0'\nproxy_protocol = true\n[limits]\nconnections = 4\n{cap}");
        let setup = Setup::new("").main("", &tables);
        let gate = setup.start();
        let open = |source: &str| {
            let mut client = Client::connect(gate.listeners[1]);
            client.send(format!("PROXY TCP6 {source} ::1 1 2\r\nGET / HTTP/1.1\r\nHost: example.org\r\n\r\n"));
            (client.response().status, client)
        };
        let greedy = [1, 2, 3, 4, 5].map(|host| open(&format!("2001:db8::{host}")));
        assert_eq!(greedy.each_ref().map(|(status, _)| *status), [200, 200, 200, 200, 503]);
        assert_eq!(open("2001:db8:0:1::1").0, for_others);
    }
}

/// At a twelfth of the limit, since a debug build is slow. `make soak` tries the whole.
#[test]
fn a_large_robots_txt_of_any_shape_takes_a_few_times_its_size() {
    const FILE_KIB: u64 = 1280;
    type Lines = fn(usize) -> String;
    let peak_kib = |robots: &str, path: &str| {
        let setup = Setup::new(&format!("User-agent: *\n{robots}\nUser-agent: LastBot\nDisallow: /\n"));
        let setup = setup.main("threads = 1", "").site("robots_add = ['ai-training']");
        let gate = setup.start();
        assert_eq!(
            [("ExampleBot", path), ("LastBot", "/"), (GPTBOT, "/")].map(|(who, path)| gate.status(who, path)),
            [403; 3]
        );
        gate.process.memory("VmHWM")
    };
    let idle = peak_kib("Disallow: /7x", "/7x");
    let shapes: [Lines; 5] = [
        |number| format!("Disallow: /{number}x\n"),
        |number| format!("Disallow: /*{number}*x\n"),
        |number| format!("Disallow: /{number}x\nCrawl-delay: 1\nUser-agent: N{number}\nUser-agent: *\n"),
        |number| if number == 0 { "Disallow: /7x\n".into() } else { format!("User-agent: N{number}\n") },
        |number| if number == 0 { "Disallow: /7x\nAllow: /".into() } else { "*a".repeat(100) },
    ];
    for (shape, lines) in shapes.into_iter().enumerate() {
        let robots: Vec<u8> = (0..).map(lines).flat_map(String::into_bytes).take(FILE_KIB as usize * 1024).collect();
        let added = peak_kib(str::from_utf8(&robots).unwrap(), "/7x").saturating_sub(idle);
        assert!(added < 15 * FILE_KIB, "shape {shape} takes {added} KiB");
    }
}

#[test]
fn past_the_cap_a_connection_gets_503_and_monitoring_goes_on() {
    let setup = Setup::new("").main("", "[limits]\nconnections = 5");
    let gate = setup.start();
    let mut open: Vec<Client> = (0..5).map(|_| Client::connect(gate.proxy)).collect();
    assert!(open.iter_mut().all(|client| client.get(FIREFOX, "/", "").status == 200));
    let turned_away = Client::connect(gate.proxy).response();
    assert_eq!(
        (turned_away.status, turned_away.retry_after(), &*turned_away.text()),
        (503, 1, "Too many connections.\n")
    );
    assert_eq!(gate.metric("rejected_total", &[("reason", "connection-limit")]), 1.0);
    open.pop();
    gate.wait_for_metric("connections", &[], 4.0);
    assert_eq!(gate.status(FIREFOX, "/"), 200);
}
