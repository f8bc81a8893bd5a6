//! A site for real browsers, over HTTP and HTTPS, under a host name that is not localhost.

use std::io::Write;
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use crate::support::*;
use crate::webdriver::Browser;

pub const ARRIVED: &str = "origin got";
pub const HTML: &str = "Content-Type: text/html\r\nCache-Control: no-store\r\n";

/// A site behind a load balancer whose clients can change their address.
pub struct Site {
    pub setup: Setup,
    pub gate: Robotgate,
    /// Over HTTP and over HTTPS.
    pub urls: [String; 2],
    network: Arc<Mutex<(u8, Vec<TcpStream>)>>,
}

impl Site {
    pub fn start(keys: &str) -> Self {
        let listen = "[[listen]]\naddress = '127.0.0.1:0'\nproxy_protocol = true\n";
        let setup = Setup::new("User-agent: *\nDisallow: /private").main("", &format!("{listen}{listen}tls = true"));
        let tls = Authority::new().install(&setup, "example", 2100);
        setup.write_site("example", &format!("hosts = '*'\n{keys}\n{tls}"));
        let (gate, network) = (setup.start(), Arc::new(Mutex::new((1, Vec::new()))));
        let urls = [("http", 1), ("https", 2)]
            .map(|(scheme, at)| format!("{scheme}://example.org:{}", balance(gate.listeners[at], &network)));
        Self { setup, gate, urls, network }
    }

    pub fn change_address(&self) -> String {
        let (host, connections) = &mut *self.network.lock().unwrap();
        *host += 1;
        connections.drain(..).for_each(|connection| _ = connection.shutdown(Shutdown::Both));
        format!("192.0.2.{host}")
    }

    pub fn checks_given(&self) -> f64 {
        self.gate.metric("browser_checks_total", &[("result", "given")])
    }

    /// Opens the start page without any cookie.
    pub fn start_afresh(&self, browser: &Browser, url: &str) {
        let scheme = url.split(':').next().unwrap();
        let page = format!(
            "<p>Start</p><a href='{url}/private/linked'>link</a> <a id=secret rel=noreferrer href='{url}/private/linked'>secret</a>
             <a id=saved download='{scheme}-notes.txt' href=/private/notes.txt>notes</a> <a id=backup href='{url}/private/backup'>backup</a>
             <form method=post action=/private/form><button>Send</button></form>"
        );
        self.setup.origin.serve("/start", 200, HTML, &page);
        let session = "Cache-Control: no-store\r\nSet-Cookie: lax=1; Path=/; SameSite=Lax\r\n";
        self.setup.origin.serve("/private/linked", 200, session, ARRIVED);
        browser.open(&format!("{url}/start"));
        browser.call("DELETE", "/cookie", None);
    }

    /// Opens the start page under another name, with links to `url`. Gives that other site's URL.
    pub fn open_another_site(&self, browser: &Browser, url: &str) -> String {
        let other_site = url.replace("example.org", "other.org");
        browser.open(&format!("{other_site}/start"));
        other_site
    }

    /// The origin's latest request for this path.
    pub fn last(&self, path: &str) -> Seen {
        self.setup.origin.seen().into_iter().rfind(|seen| seen.path() == path).expect("a request")
    }

    pub fn assert_the_origin_saw_nothing_of_the_check(&self) {
        let seen = format!("{:?}", self.setup.origin.seen());
        assert!(
            !["robotgate=", "robotgate-ticket", "robotgate-arrival", "robotgate-strict", "/.robotgate/"]
                .iter()
                .any(|mark| seen.contains(mark)),
            "{seen}"
        );
    }
}

fn balance(target: SocketAddr, network: &Arc<Mutex<(u8, Vec<TcpStream>)>>) -> u16 {
    let (listener, network) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::clone(network));
    let port = listener.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let (Ok(mut server), (host, connections)) = (TcpStream::connect(target), &mut *network.lock().unwrap())
            else {
                return;
            };
            write!(server, "PROXY TCP4 192.0.2.{host} 127.0.0.1 1 2\r\n").unwrap();
            connections.push(client.try_clone().unwrap());
            for (mut from, mut to) in [(client.try_clone().unwrap(), server.try_clone().unwrap()), (server, client)] {
                std::thread::spawn(move || (std::io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
            }
        }
    });
    port
}
