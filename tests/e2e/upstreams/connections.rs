//! Connections to origins: whom a login on one serves, and what is sent again when one has died.

use std::io::{self, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Mutex};

use crate::support::*;

/// More than any number of attempts that would pass unnoticed.
const POOLED: usize = 12;

/// Two servers that remember things about each connection.
struct Servers {
    requests: Mutex<Vec<String>>,
    /// A connection of an earlier generation looks open, and closes when it is used.
    generation: AtomicUsize,
    together: Barrier,
}

impl Servers {
    fn serve(&self, stream: TcpStream) -> io::Result<()> {
        let (mut reader, generation) = (BufReader::new(stream), self.generation.load(SeqCst));
        let (mut is_challenged, mut is_logged_in) = (false, false);
        loop {
            let (line, headers) = read_head(&mut reader)?;
            let mut body = Vec::new();
            copy_body(&mut reader, &headers, &mut body)?;
            if generation != self.generation.load(SeqCst) {
                return Ok(());
            }
            let request = line.trim_end_matches(" HTTP/1.1");
            self.requests.lock().unwrap().push(request.into());
            let token = headers.get("authorization").and_then(|value| value.split_whitespace().nth(1));
            is_logged_in |= token == Some("ticket") || token == Some("proof") && is_challenged;
            is_challenged = token == Some("hello");
            let (status, header) = match request.split_once(' ').unwrap().1 {
                "/crash" => return Ok(()),
                "/stammer" => return reader.get_mut().write_all(b"HTTP/1.1 200"),
                "/together" => {
                    self.together.wait();
                    (200, "")
                }
                "/account" if is_challenged => (401, "WWW-Authenticate: NTLM riddle\r\n"),
                "/account" if !is_logged_in => (401, "WWW-Authenticate: NTLM\r\n"),
                _ => (200, ""),
            };
            let head = format!("HTTP/1.1 {status} X\r\n{header}Content-Length: {}\r\n\r\n", body.len());
            reader.get_mut().write_all(&[head.as_bytes(), &body].concat())?;
        }
    }

    fn times_asked(&self, request: &str) -> usize {
        self.requests.lock().unwrap().iter().filter(|seen| *seen == request).count()
    }
}

struct Site {
    gate: Robotgate,
    servers: Arc<Servers>,
    authority: Authority,
    _setup: Setup,
}

impl Site {
    fn start(server_count: usize) -> Self {
        let servers = Servers { requests: Mutex::default(), generation: 0.into(), together: Barrier::new(POOLED) };
        let servers = Arc::new(servers);
        let upstreams = (0..server_count).map(|_| {
            let (listener, servers) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::clone(&servers));
            let url = format!("http://{}", listener.local_addr().unwrap());
            std::thread::spawn(move || {
                for stream in listener.incoming().flatten() {
                    let servers = Arc::clone(&servers);
                    std::thread::spawn(move || servers.serve(stream));
                }
            });
            url
        });
        let upstreams: Vec<String> = upstreams.collect();
        let (setup, authority) = (Setup::new(""), Authority::new());
        let tls = authority.install(&setup, "example", 2100);
        let setup = setup.main("threads = 1", "[[listen]]\naddress = '127.0.0.1:0'\ntls = true");
        let setup = setup.site(&format!("upstream = {upstreams:?}\norigin.keepalive = '1h'\n{tls}"));
        Self { gate: setup.start(), servers, authority, _setup: setup }
    }

    fn fill_pool(&self) {
        let mut clients: Vec<Client> = (0..POOLED).map(|_| Client::connect(self.gate.proxy)).collect();
        clients.iter_mut().for_each(|client| _ = client.send("GET /together HTTP/1.1\r\nHost: example.org\r\n\r\n"));
        assert!(clients.iter_mut().all(|client| client.response().status == 200));
    }

    fn ask(&self, request: &str, body: &str) -> Response {
        let length = if body.is_empty() { String::new() } else { format!("Content-Length: {}\r\n", body.len()) };
        Client::connect(self.gate.proxy)
            .send(format!("{request} HTTP/1.1\r\nHost: example.org\r\n{length}\r\n{body}"))
            .response()
    }
}

#[test]
fn a_login_works_for_its_client_and_serves_nobody_else() {
    for server_count in [1, 2] {
        let site = Site::start(server_count);
        let (mut front_end, h2) = (Client::connect(site.gate.proxy), site.authority.http2(site.gate.listeners[1]));
        let mut over_http1 = |client: &str, login: &str| {
            let lines = format!("X-Forwarded-For: {client}\r\nAuthorization: {login}\r\n");
            front_end.get(FIREFOX, "/account", &lines).status
        };
        let mut over_http2 = |client: &str, login: &str| {
            h2.request("GET", "/account", &[("x-forwarded-for", client), ("authorization", login)], &[]).unwrap().status
        };
        for ask in [&mut over_http1 as &mut dyn FnMut(&str, &str) -> u16, &mut over_http2] {
            let (owner, other) = ("192.0.2.1", "192.0.2.2");
            for (step, (client, login, status)) in [
                (owner, "NTLM hello", 401),
                (other, "none", 401),
                (other, "NTLM proof", 401),
                (owner, "ntlm proof", 200),
                (other, "none", 401),
                (other, "NTLM guess", 401),
                // A front end that sends no address makes all its clients look like the owner.
                (owner, "none", 401),
                (owner, "NEGOTIATE ticket", 200),
                (owner, "NTLM guess", 401),
                (owner, "Kerberos ticket", 200),
                (other, "none", 401),
                (other, "none", 401),
            ]
            .into_iter()
            .enumerate()
            {
                assert_eq!(ask(client, login), status, "step {step} with {server_count} servers");
            }
        }
    }
}

#[test]
fn a_request_is_sent_again_once_at_most_and_only_if_that_is_safe() {
    let large = "x".repeat(100_000);
    for server_count in [1, 2] {
        let site = Site::start(server_count);
        for (request, body, sendings) in [
            ("GET /crash", "", 2),
            ("DELETE /crash", "small", 2),
            ("PUT /crash", &large, 1),
            ("POST /crash", "", 1),
            ("PATCH /crash", "small", 1),
            ("GET /stammer", "", 1),
        ] {
            site.fill_pool();
            assert_eq!(
                (site.ask(request, body).status, site.servers.times_asked(request)),
                (502, sendings),
                "{request}"
            );
        }
        site.fill_pool();
        let over_http2 = site.authority.http2(site.gate.listeners[1]).request("PUT", "/crash", &[], &["a", "b"]);
        assert_eq!((over_http2.unwrap().status, site.servers.times_asked("PUT /crash")), (502, 1 + 2));
    }
}

#[test]
fn a_pool_that_has_gone_stale_costs_no_request_that_can_be_repeated_and_is_emptied() {
    let site = Site::start(1);
    for (request, body) in [("GET /", ""), ("PUT /", "the same body")] {
        site.fill_pool();
        site.servers.generation.fetch_add(1, SeqCst);
        let response = site.ask(request, body);
        assert_eq!((response.status, &*response.text()), (200, body));
    }
    site.fill_pool();
    site.servers.generation.fetch_add(1, SeqCst);
    assert_eq!([(); 2].map(|()| site.ask("POST /", "order").status), [502, 200]);
}
