//! The four proxies, each given the same rules in the form that suits it best.
//!
//! None logs requests. All but the floor know crawlers by name, charge them a rate, and tell the
//! origin about the client. All keep their connections to the origin while the others have their turns.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::process::Command;

use crate::floor;
use crate::support::{Authority, BINARY, Process, Setup, free_port, nginx_arguments};
use crate::workload::Rules;

pub const NAMES: [&str; 4] = ["robotgate", "pingora, no rules", "nginx", "HAProxy"];

pub const REFUSAL: &str = "robots.txt does not allow you this path (line 167: Disallow: /).";

pub const LARGE_PATH: &str = "/one-mebibyte";

pub struct Stage<'a> {
    pub setup: Setup,
    pub authority: Authority,
    rules: &'a Rules,
    origin: u16,
    _origin: Process,
}

pub struct Peer {
    pub name: &'static str,
    pub process: Process,
    pub plain: SocketAddr,
    pub tls: SocketAddr,
}

pub fn on_core(core: u8, program: &str) -> Command {
    let mut command = Command::new("taskset");
    command.args(["-c", &core.to_string(), program]);
    command
}

fn nginx(setup: &Setup, name: &str, core: u8, http: &str) -> Command {
    let mut command = on_core(core, "nginx");
    command.args(nginx_arguments(setup, name, &format!("access_log off; keepalive_requests 100000000; {http}")));
    command
}

fn pattern(text: &str) -> String {
    text.replace('.', "\\.").replace('?', "\\?").replace('*', ".*").replace(' ', "\\s")
}

impl<'a> Stage<'a> {
    pub fn new(rules: &'a Rules) -> Self {
        let (setup, authority, origin) = (Setup::new(&rules.robots_txt()), Authority::new(), free_port());
        setup.write(&LARGE_PATH[1..], vec![b'x'; 1 << 20]);
        let (page, root) = ("x".repeat(1024), setup.arg(""));
        let server = format!(
            "server {{ listen 127.0.0.1:{origin}; location / {{ return 200 {page}; }} location = {LARGE_PATH} {{ root {root}; sendfile on; }} }}"
        );
        let process =
            Process::start(&mut nginx(&setup, "origin", 1, &server), &setup.path("origin.out")).wait_for_port(origin);
        authority.install(&setup, "example", 2100);
        Self { setup, authority, rules, origin, _origin: process }
    }

    pub fn start_peers(&self) -> Vec<Peer> {
        let others = NAMES[1..].iter().zip([Self::floor, Self::nginx, Self::haproxy]);
        let others = others.map(|(name, command)| self.start(name, |plain, tls| command(self, plain, tls)));
        std::iter::once(self.start_robotgate(NAMES[0], [""; 3])).chain(others).collect()
    }

    /// With more lines for the top of its main file, for its plain listener, and for its site.
    pub fn start_robotgate(&self, name: &'static str, [main, listener, site]: [&str; 3]) -> Peer {
        self.start(name, |plain, tls| {
            let listeners =
                format!("[[listen]]\naddress = '{plain}'\n{listener}\n[[listen]]\naddress = '{tls}'\ntls = true");
            let keys =
                format!("sites = '{name}.d'\nstate_dir = '{name}.state'\nthreads = 1\nlog.decisions = 'off'\n{main}");
            self.setup.write(&format!("{name}.toml"), format!("{keys}\n{listeners}"));
            let own = format!(
                "hosts = 'example.org'\nupstream = 'http://127.0.0.1:{}'\nrobots = '../robots.txt'\norigin.keepalive = '60s'",
                self.origin
            );
            let tls = "tls = { certificate = '../example.crt', key = '../example.key' }";
            self.setup.write(&format!("{name}.d/example.toml"), format!("{own}\n{tls}\n{site}"));
            let mut command = on_core(0, &std::env::var("BENCH_BINARY").unwrap_or_else(|_| BINARY.into()));
            command.args(["run", "--config", &self.setup.arg(&format!("{name}.toml"))]);
            command
        })
    }

    fn start(&self, name: &'static str, command: impl FnOnce(SocketAddr, SocketAddr) -> Command) -> Peer {
        let [plain, tls] = [(); 2].map(|()| SocketAddr::from(([127, 0, 0, 1], free_port())));
        let process = Process::start(&mut command(plain, tls), &self.setup.path(name)).wait_for_port(tls.port());
        Peer { name, process, plain, tls }
    }

    fn floor(&self, plain: SocketAddr, tls: SocketAddr) -> Command {
        let mut command = on_core(0, std::env::current_exe().unwrap().to_str().unwrap());
        command.env(floor::VARIABLE, format!("{plain} {tls} 127.0.0.1:{} {}", self.origin, self.setup.arg("example")));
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

    /// Plain rules are locations, which nginx keeps in a tree. Maps are evaluated only when needed.
    fn nginx(&self, plain: SocketAddr, tls: SocketAddr) -> Command {
        let ((names, starred), key) = (self.expressions(), self.setup.arg("example"));
        let refuse = format!("return 403 '{REFUSAL}';");
        let locations: String = self
            .prefixes()
            .map(|path| format!("location {path} {{ if ($crawler) {{ {refuse} }} proxy_pass http://origin; }}\n"))
            .collect();
        let http = format!(
            r#"upstream origin {{ server 127.0.0.1:{}; keepalive 128; keepalive_requests 100000000; }}
            map $http_user_agent $kind {{ "~*\b(?:{names})\b" named; "~*bot|crawl|spider" crawler; }}
            map $request_uri $starred {{ "~{starred}" 1; }}
            map $kind $refused {{ named 1; crawler $starred; }}
            map $kind $crawler {{ crawler all; }}
            limit_req_zone $crawler zone=crawlers:1m rate=1000000r/s;
            server {{
                listen {plain}; listen {tls} ssl http2;
                ssl_certificate {key}.crt; ssl_certificate_key {key}.key; ssl_protocols TLSv1.3;
                proxy_http_version 1.1; proxy_set_header Connection ""; proxy_set_header Host $host;
                proxy_set_header X-Forwarded-For $remote_addr; proxy_set_header X-Forwarded-Proto $scheme; proxy_set_header X-Forwarded-Host $host;
                proxy_max_temp_file_size 0; proxy_buffers 8 64k; proxy_buffer_size 16k; proxy_busy_buffers_size 128k;
                limit_req zone=crawlers burst=1000000 nodelay;
                if ($refused) {{ {refuse} }}
                location / {{ proxy_pass http://origin; }}
                {locations}
            }}"#,
            self.origin
        );
        nginx(&self.setup, "nginx", 0, &http)
    }

    /// HAProxy keeps `path_beg` patterns in a tree, and caches what its expressions have matched.
    fn haproxy(&self, plain: SocketAddr, tls: SocketAddr) -> Command {
        let ((names, starred), setup) = (self.expressions(), &self.setup);
        setup.write("names", format!("\\b(?:{names})\\b\n"));
        setup.write("starred", starred + "\n");
        setup.write("prefixes", self.prefixes().map(|path| format!("{path}\n")).collect::<String>());
        setup.write("haproxy.pem", setup.read("example.crt") + &setup.read("example.key"));
        let (folder, refuse) =
            (setup.arg(""), format!("http-request return status 403 content-type text/plain string \"{REFUSAL}\" if"));
        let config = format!(
            "global\n nbthread 1\n maxconn 1000
            defaults\n mode http\n timeout client 30s\n timeout server 30s\n timeout connect 5s
            frontend site\n bind {plain}\n bind {tls} ssl crt {folder}haproxy.pem alpn h2,http/1.1
             stick-table type string size 1k store http_req_rate(1s)
             {refuse} {{ req.fhdr(user-agent) -m reg -i -f {folder}names }}
             option forwardfor
             http-request set-header X-Forwarded-Proto http
             http-request set-header X-Forwarded-Host %[req.hdr(host)]
             use_backend crawlers if {{ req.fhdr(user-agent) -m reg -i bot|crawl|spider }}
             default_backend people
            backend people\n http-reuse always\n server origin 127.0.0.1:{origin} pool-purge-delay 60s
            backend crawlers\n http-reuse always\n server origin 127.0.0.1:{origin} pool-purge-delay 60s
             {refuse} {{ path_beg -f {folder}prefixes }} || {{ url_reg -f {folder}starred }}
             http-request track-sc0 str(all) table site
             http-request deny deny_status 429 if {{ sc_http_req_rate(0) gt 1000000 }}\n",
            origin = self.origin
        );
        setup.write("haproxy.cfg", config);
        let mut command = on_core(0, "haproxy");
        command.args(["-db", "-f", &setup.arg("haproxy.cfg")]);
        command
    }
}
