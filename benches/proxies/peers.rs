//! The proxies. None logs requests, and all but the floor tell the origin about the client.
//!
//! For a load with crawlers, nginx and HAProxy get robotgate's rules in the form that suits each best. Otherwise they only relay.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::process::Command;

use crate::choice::{Choice, Rival};
use crate::floor::{self, REFUSAL};
use crate::stage::{BOTH_CORES, PROXY_CORE, Stage, free_address, nginx, on_core};
use crate::support::{Process, repository};
use crate::workload::cpu_seconds;

/// What another proxy answers to every question, where it stands in robotgate's place for forward-auth.
const PASS: [(&str, &str); 3] = [("Robotgate-Verdict", "pass"), ("Robotgate-Class", "browser"), ("CDN-Loop", "peer")];

pub struct Peer {
    pub name: &'static str,
    pub process: Process,
    /// An nginx on the same core, which then has the address `plain`.
    front_end: Option<Process>,
    pub plain: SocketAddr,
    pub tls: SocketAddr,
    pub has_rules: bool,
}

/// Where a proxy stands. The floor is always at the edge.
#[derive(Clone, Copy, PartialEq)]
pub enum Position {
    Edge,
    /// nginx asks it with the shipped Lua handler, and relays by itself.
    AskedByNginx,
    /// nginx relays through it, as in the shipped `nginx-without-lua.conf`.
    BehindNginx,
}

/// More lines for the top of robotgate's main file, for its plain listener, and for its site.
#[derive(Clone, Copy, Default)]
pub struct Changes {
    pub main: &'static str,
    pub listener: &'static str,
    pub site: &'static str,
    /// Sites beside example.org, with the hosts that [`further_host`] gives.
    pub further_sites: usize,
    /// It gets a second thread, and may use the load generator's core too.
    pub has_two_cores: bool,
}

pub struct CpuSeconds {
    pub own: f64,
    pub front_end: f64,
}

impl Changes {
    pub fn forward_auth() -> Self {
        Self { listener: "mode = 'forward-auth'", ..Self::default() }
    }
}

pub fn further_host(number: usize) -> String {
    format!("site{number}.example.org")
}

impl Peer {
    pub fn cpu_seconds(&self) -> CpuSeconds {
        let front_end = self.front_end.as_ref().map_or(0.0, |nginx| cpu_seconds(nginx.id()));
        CpuSeconds { own: cpu_seconds(self.process.id()), front_end }
    }

    pub fn peak_mebibytes(&self) -> f64 {
        self.front_end.iter().chain([&self.process]).map(|process| process.memory("VmHWM") as f64 / 1024.0).sum()
    }

    /// If robotgate fails, nginx lets the request pass, and only its log tells.
    pub fn check_front_end(&self) {
        let has_errors = self.front_end.as_ref().is_some_and(|nginx| !nginx.log().is_empty());
        assert!(!has_errors, "the nginx in front of {} has logged a problem", self.name);
    }
}

fn pattern(text: &str) -> String {
    text.replace('.', "\\.").replace('?', "\\?").replace('*', ".*").replace(' ', "\\s")
}

impl Stage<'_> {
    pub fn start_rival(&self, rival: Rival, position: Position, has_rules: bool, choice: &Choice) -> Peer {
        match rival {
            Rival::Baseline => self.start_at(position, "baseline", choice.baseline.as_ref().unwrap()),
            Rival::Defaults => self.start_at(position, "defaults", &choice.binary),
            Rival::Floor => self.start("floor", |plain, tls| self.floor(plain, tls)),
            Rival::Nginx => {
                let nginx = self.start("nginx", |plain, tls| self.nginx(plain, tls, position, has_rules));
                self.with_front_end(Peer { has_rules, ..nginx }, position)
            }
            Rival::Haproxy => {
                let haproxy = self.start("haproxy", |plain, tls| self.haproxy(plain, tls, position, has_rules));
                self.with_front_end(Peer { has_rules, ..haproxy }, position)
            }
        }
    }

    /// robotgate with the default settings, and the nginx that its position needs.
    pub fn start_at(&self, position: Position, name: &'static str, binary: &str) -> Peer {
        let changes = if position == Position::AskedByNginx { Changes::forward_auth() } else { Changes::default() };
        self.with_front_end(self.start_robotgate(name, binary, changes), position)
    }

    fn with_front_end(&self, peer: Peer, position: Position) -> Peer {
        let public = free_address();
        let folder = repository().join("conf/front-ends");
        let shipped = |file: &str| std::fs::read_to_string(folder.join(file)).unwrap();
        let http = match position {
            Position::Edge => return peer,
            Position::AskedByNginx => {
                let handler = shipped("nginx-http.conf")
                    .replace("/usr/share/robotgate/front-ends", folder.to_str().unwrap())
                    .replace("127.0.0.1:8081", &peer.plain.to_string());
                let site =
                    format!("listen {public}; server_name example.org; location / {{ proxy_pass http://origin; }}");
                format!("{handler}\n{}\nserver {{ {site} }}", self.nginx_relaying())
            }
            Position::BehindNginx => shipped("nginx-without-lua.conf")
                .replace("127.0.0.1:3000", &self.origin.to_string())
                .replace("127.0.0.1:8080", &peer.plain.to_string())
                .replace("listen 80;", &format!("listen {public};")),
        };
        let front_name = format!("{}-front-end", peer.name);
        let mut command = nginx(&self.setup, &front_name, PROXY_CORE, &http);
        let front_end = Process::start(&mut command, &self.setup.path(&front_name)).wait_for_port(public.port());
        Peer { front_end: Some(front_end), plain: public, ..peer }
    }

    pub fn start_robotgate(&self, name: &'static str, binary: &str, changes: Changes) -> Peer {
        let Changes { main, listener, site, further_sites, has_two_cores } = changes;
        let (threads, cores) = if has_two_cores { (2, BOTH_CORES) } else { (1, PROXY_CORE) };
        self.start(name, |plain, tls| {
            let listeners =
                format!("[[listen]]\naddress = '{plain}'\n{listener}\n[[listen]]\naddress = '{tls}'\ntls = true");
            let keys =
                format!("sites = '{name}.d'\nstate_dir = '{name}.state'\nthreads = {threads}\nlog.decisions = 'off'");
            self.setup.write(&format!("{name}.toml"), format!("{keys}\n{main}\n{listeners}"));
            let site_file =
                |host: &str| format!("hosts = '{host}'\nupstream = 'http://{}'\nrobots = '../robots.txt'", self.origin);
            let tls = "tls = { certificate = '../example.crt', key = '../example.key' }";
            self.setup.write(&format!("{name}.d/example.toml"), format!("{}\n{tls}\n{site}", site_file("example.org")));
            for number in 0..further_sites {
                self.setup.write(&format!("{name}.d/site{number}.toml"), site_file(&further_host(number)));
            }
            let mut command = on_core(cores, binary);
            command.args(["run", "--config", &self.setup.arg(&format!("{name}.toml"))]);
            command
        })
    }

    fn start(&self, name: &'static str, command: impl FnOnce(SocketAddr, SocketAddr) -> Command) -> Peer {
        let (plain, tls) = (free_address(), free_address());
        let process = Process::start(&mut command(plain, tls), &self.setup.path(name));
        let process = process.wait_for_port(plain.port()).wait_for_port(tls.port());
        Peer { name, process, front_end: None, plain, tls, has_rules: true }
    }

    fn floor(&self, plain: SocketAddr, tls: SocketAddr) -> Command {
        let mut command = on_core(PROXY_CORE, std::env::current_exe().unwrap().to_str().unwrap());
        command.env(floor::VARIABLE, format!("{plain} {tls} {} {}", self.origin, self.setup.arg("example")));
        command
    }

    /// One expression for the names, and one for the rules that have a star.
    fn expressions(&self) -> (String, String) {
        let starred = self
            .rules
            .paths
            .iter()
            .filter(|path| path.contains('*'))
            .map(|path| pattern(path.trim_start_matches("/*")));
        (
            self.rules.names.iter().map(|name| pattern(name)).collect::<Vec<_>>().join("|"),
            starred.collect::<Vec<_>>().join("|"),
        )
    }

    /// In order, since nginx is very slow to sort 31,843 locations that are not.
    fn prefixes(&self) -> impl Iterator<Item = &String> {
        self.rules.paths.iter().filter(|path| !path.contains('*')).collect::<BTreeSet<_>>().into_iter()
    }

    /// How nginx relays, whether it has the rules itself or asks robotgate.
    fn nginx_relaying(&self) -> String {
        format!(
            r#"upstream origin {{ server {}; keepalive 128; keepalive_requests 100000000; }}
            proxy_http_version 1.1; proxy_set_header Connection ""; proxy_set_header Host $host;
            proxy_set_header X-Forwarded-For $remote_addr; proxy_set_header X-Forwarded-Proto $scheme; proxy_set_header X-Forwarded-Host $host;
            proxy_max_temp_file_size 0; proxy_buffers 8 64k; proxy_buffer_size 16k; proxy_busy_buffers_size 128k;"#,
            self.origin
        )
    }

    fn nginx(&self, plain: SocketAddr, tls: SocketAddr, position: Position, has_rules: bool) -> Command {
        let (maps, rules) = if has_rules { self.nginx_rules() } else { Default::default() };
        let (relaying, key) = (self.nginx_relaying(), self.setup.arg("example"));
        let answer = match position {
            Position::AskedByNginx => {
                PASS.map(|(name, value)| format!("add_header {name} {value};")).concat() + "return 200 '';"
            }
            Position::Edge | Position::BehindNginx => "proxy_pass http://origin;".into(),
        };
        let http = format!(
            "{relaying}\n{maps}
            server {{
                listen {plain}; listen {tls} ssl http2;
                ssl_certificate {key}.crt; ssl_certificate_key {key}.key; ssl_protocols TLSv1.3;
                location / {{ {answer} }}
                {rules}
            }}"
        );
        nginx(&self.setup, "nginx", PROXY_CORE, &http)
    }

    /// For the `http` block and for the `server` block. Plain rules are locations, which nginx keeps in a tree. Maps are
    /// evaluated only when needed.
    fn nginx_rules(&self) -> (String, String) {
        let (names, starred) = self.expressions();
        let maps = format!(
            r#"map $http_user_agent $kind {{ "~*\b(?:{names})\b" named; "~*bot|crawl|spider" crawler; }}
            map $request_uri $starred {{ "~{starred}" 1; }}
            map $kind $refused {{ named 1; crawler $starred; }}
            map $kind $crawler {{ crawler all; }}
            limit_req_zone $crawler zone=crawlers:1m rate=1000000r/s;"#
        );
        let refuse = format!("return 403 '{REFUSAL}';");
        let locations: String = self
            .prefixes()
            .map(|path| format!("location {path} {{ if ($crawler) {{ {refuse} }} proxy_pass http://origin; }}\n"))
            .collect();
        (maps, format!("limit_req zone=crawlers burst=1000000 nodelay;\nif ($refused) {{ {refuse} }}\n{locations}"))
    }

    fn haproxy(&self, plain: SocketAddr, tls: SocketAddr, position: Position, has_rules: bool) -> Command {
        let rules = match position {
            Position::AskedByNginx => {
                let headers = PASS.map(|(name, value)| format!(" hdr {name} {value}"));
                format!("http-request return status 200{}", headers.concat())
            }
            _ if has_rules => self.haproxy_rules(),
            _ => String::new(),
        };
        let setup = &self.setup;
        setup.write("haproxy.pem", setup.read("example.crt") + &setup.read("example.key"));
        let config = format!(
            "global\n nbthread 1\n maxconn 1000
            defaults\n mode http\n timeout client 30s\n timeout server 30s\n timeout connect 5s\n http-reuse always
             default-server pool-purge-delay 60s
            backend people\n server origin {}
            frontend site\n bind {plain}\n bind {tls} ssl crt {} alpn h2,http/1.1
             option forwardfor
             http-request set-header X-Forwarded-Proto http
             http-request set-header X-Forwarded-Host %[req.hdr(host)]
             default_backend people
             {rules}\n",
            self.origin,
            setup.arg("haproxy.pem")
        );
        setup.write("haproxy.cfg", config);
        let mut command = on_core(PROXY_CORE, "haproxy");
        command.args(["-db", "-f", &setup.arg("haproxy.cfg")]);
        command
    }

    /// The end of the frontend, and a backend. HAProxy keeps `path_beg` patterns in a tree, and caches what its
    /// expressions have matched.
    fn haproxy_rules(&self) -> String {
        let ((names, starred), setup) = (self.expressions(), &self.setup);
        setup.write("names", format!("\\b(?:{names})\\b\n"));
        setup.write("starred", starred + "\n");
        setup.write("prefixes", self.prefixes().map(|path| format!("{path}\n")).collect::<String>());
        let (folder, refuse) =
            (setup.arg(""), format!("http-request return status 403 content-type text/plain string \"{REFUSAL}\" if"));
        format!(
            "stick-table type string size 1k store http_req_rate(1s)
             {refuse} {{ req.fhdr(user-agent) -m reg -i -f {folder}names }}
             use_backend crawlers if {{ req.fhdr(user-agent) -m reg -i bot|crawl|spider }}
            backend crawlers\n server origin {}
             {refuse} {{ path_beg -f {folder}prefixes }} || {{ url_reg -f {folder}starred }}
             http-request track-sc0 str(all) table site
             http-request deny deny_status 429 if {{ sc_http_req_rate(0) gt 1000000 }}",
            self.origin
        )
    }
}
