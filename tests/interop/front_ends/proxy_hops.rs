//! Front ends that send their requests through robotgate's proxy: Apache, HAProxy and ingress-nginx.

use super::*;
use crate::programs::{self, Server};

/// A site behind a proxy listener, whose `/staff` has a rule of the front end's own.
struct Hop {
    setup: Setup,
    ports: [(u16, u16); 3],
}

impl Hop {
    fn new(listener_keys: &str) -> Self {
        let setup = Setup::new(&rules()).site("bans.trap = '/trap'");
        let ports = [(8080, free_port()), (9464, free_port()), (3000, setup.origin.address.port())];
        let main = format!(
            "trusted_proxies = ['127.0.0.1']\nadmin.address = '127.0.0.1:{}'\n[[listen]]\naddress = '127.0.0.1:{}'\n{listener_keys}",
            ports[1].1, ports[0].1
        );
        setup.write("robotgate.toml", main);
        Self { setup, ports }
    }

    fn with_the_listener_of(file: &str) -> Self {
        let text = shipped(file, &[]);
        Self::new(text.split("Add ").nth(1).and_then(|step| step.split(" to the [[listen]]").next()).unwrap())
    }

    /// Gives the gate back, for what differs between front ends.
    fn works(&self, front: SocketAddr) -> Robotgate {
        let (setup, gate) = (&self.setup, self.setup.start());
        eventually("it is in the path", || statuses(front, "/private", "") == [200, 403]);
        let forged = "X-Forwarded-For: 192.0.2.1\r\nX-Forwarded-Uri: /\r\nX-Forwarded-Host: other.org\r\nX-Forwarded-Proto: https\r\n";
        let ask = |who, path| Client::connect_from(STRANGER, front).get(who, path, forged);
        let answers = [(GPTBOT, "/"), (GOOGLEBOT, "/a/../private"), (GPTBOT, "/"), ("CCBot/2.0", "/")]
            .map(|(who, path)| ask(who, path));
        assert_eq!(answers.each_ref().map(|answer| answer.status), [200, 403, 429, 503]);
        assert!(
            answers[1].text().contains("Your address is 127.0.0.3.")
                && answers[2..].iter().all(|answer| answer.retry_after() > 3000)
        );
        assert_eq!(setup.origin.last().headers.get("x-forwarded-proto"), Some("http"));
        assert_eq!(access(front, "/staff"), [403, 403, 200]);
        cookies_posts_and_websockets_pass(front, &setup.origin);
        no_forged_finding_reaches_the_origin(front, &setup.origin);
        gate
    }

    /// The application must find the client at the same place whether robotgate runs or not.
    fn has_the_application_as_its_backup(&self, front: SocketAddr, gate: Robotgate) -> Robotgate {
        let last_hop = || {
            let headers = "X-Forwarded-For: 192.0.2.1\r\nRobotgate-Class: forged\r\n";
            assert_eq!(Client::connect_from(STRANGER, front).get(FIREFOX, "/", headers).status, 200);
            let seen = self.setup.origin.last().headers;
            assert_ne!(seen.get("robotgate-class"), Some("forged"));
            seen.all("x-forwarded-for").join(",").rsplit(',').next().unwrap().trim().to_owned()
        };
        assert_eq!(last_hop(), STRANGER);
        drop(gate);
        assert!((0..20).all(|_| get(front, GOOGLEBOT, "/private", "").status == 200));
        assert_eq!((last_hop(), access(front, "/staff")), (STRANGER.into(), [403, 403, 200]));
        let gate = self.setup.start();
        eventually("it judges again", || get(front, GOOGLEBOT, "/private", "").status == 403);
        gate
    }
}

#[test]
fn apache() {
    let hop = Hop::with_the_listener_of("front-ends/apache.conf");
    hop.setup.write("www/index.html", "");
    let file = shipped("front-ends/apache.conf", &hop.ports);
    let named = file.split("a2enmod ").nth(1).and_then(|rest| rest.lines().next()).unwrap().split(' ');
    // a2enmod adds these two by itself.
    let modules = ["proxy", "slotmem_shm"].into_iter().chain(named);
    let modules: String =
        modules.map(|name| format!("LoadModule {name}_module /usr/lib/apache2/modules/mod_{name}.so\n")).collect();
    let renamed = "<Proxy balancer://example/admin/*>\nRequire all denied\n</Proxy>";
    let own_rule = format!("<Location /staff>\nRequire ip {CDN}\n</Location>\n{renamed}\n</VirtualHost>");
    let site = file.replace("*:80", "*").replace("</VirtualHost>", &own_rule);
    let apache =
        programs::apache(&hop.setup, &format!("{modules}DefaultRuntimeDir .\nLimitRequestFieldSize 65536\n{site}"));
    let gate = hop.has_the_application_as_its_backup(apache.address, hop.works(apache.address));
    assert_eq!(["/admin/a/b", "/a/b"].map(|path| get(apache.address, FIREFOX, path, "").status), [403, 200]);
    carries_the_browser_check(apache.address, &hop.setup, &gate);
}

#[test]
fn haproxy() {
    let hop = Hop::with_the_listener_of("front-ends/haproxy.cfg");
    let backend =
        shipped("front-ends/haproxy.cfg", &hop.ports).replace("port 9464", &format!("port {}", hop.ports[1].1));
    // The site's own default, under which the application would fail robotgate's check.
    let backend = backend.replace("mode http", "mode http\ndefault-server check inter 10ms fall 1");
    hop.setup.origin.serve("/readyz", 404, "", "");
    let frontend = format!("http-request deny if {{ path_beg /staff }} !{{ src {CDN} }}\ndefault_backend example");
    let timeouts = "timeout connect 30s\ntimeout server 30s\nglobal\ntune.bufsize 65536";
    let haproxy = programs::haproxy(&hop.setup, &format!("{frontend}\n{backend}\n{timeouts}"));
    let gate = hop.has_the_application_as_its_backup(haproxy.address, hop.works(haproxy.address));
    carries_the_browser_check(haproxy.address, &hop.setup, &gate);

    gate.process.freeze();
    eventually("it goes round a robotgate that hangs", || {
        let mut socket = Client::socket(haproxy.address);
        socket.set_read_timeout(Some(std::time::Duration::from_millis(300))).unwrap();
        _ = std::io::Write::write_all(
            &mut socket,
            b"GET /private HTTP/1.1\r\nHost: example.org\r\nUser-Agent: Googlebot\r\n\r\n",
        );
        Client::over(socket).try_response().is_ok_and(|answer| answer.status == 200)
    });
}

/// What the controller's template writes for a path of an Ingress, with `more` for its annotations.
pub fn ingress(setup: &Setup, backend: u16, more: &str, other_locations: &str) -> Server {
    let location = |path: &str, own_rule: &str| {
        format!(
            "location {path} {{ {own_rule} {more}
                proxy_set_header Host $http_host; proxy_set_header Upgrade $http_upgrade;
                proxy_set_header Connection $connection_upgrade; proxy_set_header X-Real-IP $remote_addr;
                proxy_set_header X-Forwarded-For $remote_addr; proxy_set_header X-Forwarded-Host $http_host;
                proxy_set_header X-Forwarded-Proto $scheme; proxy_set_header X-Original-Forwarded-For $http_x_forwarded_for;
                proxy_buffering off; proxy_buffer_size 4k; proxy_buffers 4 4k; proxy_http_version 1.1;
                proxy_next_upstream error timeout; proxy_redirect off; proxy_pass http://127.0.0.1:{backend}; }}"
        )
    };
    let (port, locations) = (free_port(), location("/", "") + &location("/staff", &format!("allow {CDN}; deny all;")));
    let server =
        format!("server {{ listen 127.0.0.1:{port}; server_name example.org; {locations} {other_locations} }}");
    let map = "map $http_upgrade $connection_upgrade { default upgrade; '' ''; }";
    programs::nginx_with(setup, port, &format!("large_client_header_buffers 4 8k; {map} {server}"))
}

#[test]
fn ingress_nginx() {
    let hop = Hop::new("");
    let nginx = ingress(&hop.setup, hop.ports[0].1, "", "");
    carries_the_browser_check(nginx.address, &hop.setup, &hop.works(nginx.address));
}
