use std::collections::HashMap;
use std::io::{self, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex};

use tungstenite::protocol::Role;

use super::client::{Headers, Stream, copy_body, read_head};
use super::{PATIENCE, free_port};

/// Beyond this many, requests are counted and not kept.
const REMEMBERED: usize = 5000;

/// A site's own server, which remembers what it was asked.
///
/// `/bytes/N` sends so many bytes, `/hold` waits for [`Origin::release`], `/events` sends one event
/// and after the release another, `/drop` hangs up, and an upgrade echoes WebSocket messages.
/// Anything else gets its [`Page`], or else a line with the size of its body.
#[derive(Clone)]
pub struct Origin {
    pub address: SocketAddr,
    state: Arc<State>,
}

#[derive(Clone, Debug)]
pub struct Seen {
    pub line: String,
    pub headers: Headers,
    pub body_length: u64,
}

#[derive(Clone)]
pub struct Page {
    pub status: u16,
    /// Whole lines, each ending in CRLF.
    pub headers: String,
    pub body: String,
}

#[derive(Default)]
struct State {
    seen: Mutex<Vec<Seen>>,
    count: AtomicU64,
    pages: Mutex<HashMap<String, Page>>,
    released: (Mutex<bool>, Condvar),
    stopped: AtomicBool,
    open: Mutex<Vec<TcpStream>>,
}

impl Origin {
    pub fn start() -> Self {
        Self::on(free_port(), None)
    }

    pub fn on(port: u16, tls: Option<Arc<rustls::ServerConfig>>) -> Self {
        let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
        let origin = Self { address: listener.local_addr().unwrap(), state: Arc::default() };
        let state = Arc::clone(&origin.state);
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten().take_while(|_| !state.stopped.load(Relaxed)) {
                socket.set_nodelay(true).unwrap();
                let mut open = state.open.lock().unwrap();
                open.retain(|socket| socket.peer_addr().is_ok());
                open.extend(socket.try_clone());
                let (state, tls, closer) = (Arc::clone(&state), tls.clone(), socket.try_clone().unwrap());
                std::thread::spawn(move || {
                    _ = match tls {
                        Some(tls) => {
                            state.serve(rustls::StreamOwned::new(rustls::ServerConnection::new(tls).unwrap(), socket))
                        }
                        None => state.serve(socket),
                    };
                    _ = closer.shutdown(Shutdown::Both);
                });
            }
        });
        origin
    }

    pub fn also_on_unix(&self, path: &Path) {
        let (listener, state) = (UnixListener::bind(path).unwrap(), Arc::clone(&self.state));
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let state = Arc::clone(&state);
                std::thread::spawn(move || state.serve(socket));
            }
        });
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// `path` may start with a host, as in `shop.example/robots.txt`.
    pub fn serve(&self, path: &str, status: u16, headers: &str, body: &str) {
        self.state
            .pages
            .lock()
            .unwrap()
            .insert(path.into(), Page { status, headers: headers.into(), body: body.into() });
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.state.seen.lock().unwrap().clone()
    }

    pub fn last(&self) -> Seen {
        self.state.seen.lock().unwrap().last().cloned().expect("a request")
    }

    pub fn times_asked(&self, path: &str) -> usize {
        self.state.seen.lock().unwrap().iter().filter(|seen| seen.path() == path).count()
    }

    pub fn count(&self) -> u64 {
        self.state.count.load(Relaxed)
    }

    pub fn release(&self) {
        *self.state.released.0.lock().unwrap() = true;
        self.state.released.1.notify_all();
    }

    /// As if killed: the port closes, and so does every connection.
    pub fn stop(&self) {
        self.state.stopped.store(true, Relaxed);
        super::eventually("the origin's port closes", || TcpStream::connect(self.address).is_err());
        self.state.open.lock().unwrap().drain(..).for_each(|socket| _ = socket.shutdown(Shutdown::Both));
    }
}

impl Seen {
    pub fn path(&self) -> &str {
        self.line.split(' ').nth(1).unwrap_or_default()
    }
}

impl State {
    fn serve(&self, stream: impl Stream) -> io::Result<()> {
        let mut reader = BufReader::new(stream);
        loop {
            let (line, headers) = read_head(&mut reader)?;
            if headers.get("expect").is_some() {
                reader.get_mut().write_all(b"HTTP/1.1 100 Continue\r\n\r\n")?;
            }
            let seen = Seen { body_length: copy_body(&mut reader, &headers, &mut io::sink())?, line, headers };
            if (self.count.fetch_add(1, Relaxed) as usize) < REMEMBERED {
                self.seen.lock().unwrap().push(seen.clone());
            }
            let stream = reader.get_mut();
            if let Some(key) = seen.headers.get("sec-websocket-key") {
                return echo(stream, key);
            }
            match seen.path() {
                _ if !seen.line.ends_with(" HTTP/1.1") && !seen.line.ends_with(" HTTP/1.0") => {
                    return stream.write_all(b"HTTP/1.1 400 Bad\r\nContent-Length: 0\r\n\r\n");
                }
                "/drop" => return Ok(()),
                "/events" => {
                    stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n9\r\ndata: 1\n\n\r\n")?;
                    self.wait_for_release();
                    stream.write_all(b"9\r\ndata: 2\n\n\r\n0\r\n\r\n")?;
                }
                "/half" => {
                    stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\na\n")?;
                    self.wait_for_release();
                    stream.write_all(b"b\n")?;
                }
                path if path.starts_with("/bytes/") => {
                    let length: u64 = path["/bytes/".len()..].parse().unwrap();
                    stream.write_all(format!("HTTP/1.1 200 OK\r\nContent-Length: {length}\r\n\r\n").as_bytes())?;
                    io::copy(
                        &mut BufReader::with_capacity(1 << 16, std::fs::File::open("/dev/zero")?.take(length)),
                        stream,
                    )?;
                }
                _ => stream.write_all(self.page(&seen).as_bytes())?,
            }
            if seen.line.ends_with("1.0") {
                return Ok(());
            }
        }
    }

    fn page(&self, seen: &Seen) -> String {
        if seen.path() == "/hold" {
            self.wait_for_release();
        }
        let usual = || Page {
            status: 200,
            headers: "Keep-Alive: timeout=5\r\n".into(),
            body: format!("origin got {} bytes\n", seen.body_length),
        };
        let Page { status, headers, body } = {
            let pages = self.pages.lock().unwrap();
            let of_the_host = format!("{}{}", seen.headers.get("host").unwrap_or_default(), seen.path());
            pages.get(&of_the_host).or(pages.get(seen.path())).cloned().unwrap_or_else(usual)
        };
        if seen.headers.get("if-none-match").is_some_and(|tag| headers.contains(tag)) {
            return "HTTP/1.1 304 Not Modified\r\n\r\n".into();
        }
        let sent = if seen.line.starts_with("HEAD") { "" } else { &body };
        format!("HTTP/1.1 {status} Status\r\n{headers}Content-Length: {}\r\n\r\n{sent}", body.len())
    }

    fn wait_for_release(&self) {
        drop(self.released.1.wait_timeout_while(self.released.0.lock().unwrap(), 2 * PATIENCE, |released| !*released));
    }
}

fn echo(stream: &mut impl Stream, key: &str) -> io::Result<()> {
    let accept = tungstenite::handshake::derive_accept_key(key.as_bytes());
    let head = format!(
        "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: {accept}\r\n\r\n"
    );
    stream.write_all(head.as_bytes())?;
    let mut socket = tungstenite::WebSocket::from_raw_socket(stream, Role::Server, None);
    while let Ok(message) = socket.read() {
        socket.send(message).map_err(io::Error::other)?;
    }
    Ok(())
}
