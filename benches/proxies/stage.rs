//! What all peers share: a folder with the rules and a certificate, and the origin with its pages.

use std::io::{BufRead, Read};
use std::net::SocketAddr;
use std::process::Command;

use crate::support::{Authority, Client, Process, Setup, eventually, free_port, nginx_arguments};
use crate::workload::Rules;

pub const PROXY_CORE: &str = "0";
/// The load generator shares it with the origin.
pub const LOAD_CORE: &str = "1";
pub const BOTH_CORES: &str = "0,1";

const SMALL_BYTES: usize = 1024;
const FORM_BYTES: usize = 2048;
const CHUNKS: usize = 5;
const CHUNK_BYTES: usize = 8000;

/// A busy proxy would read two writes as one if nothing came between them.
const PAUSE_SECONDS: f64 = 0.002;

pub struct Stage<'a> {
    pub setup: Setup,
    pub authority: Authority,
    pub rules: &'a Rules,
    pub origin: SocketAddr,
    _origin: Process,
}

/// What the origin answers.
#[derive(Clone, Copy, PartialEq)]
pub enum Page {
    /// At every path that no other page has.
    Small,
    Large,
    /// Each chunk is a write of its own.
    Chunked,
    /// The head, a pause, and the body.
    TwoParts,
    /// Only for a POST of [`form`]. Any other request gets 400.
    Receipt,
}

impl Page {
    pub fn path(self) -> &'static str {
        match self {
            Self::Small => "/articles/2026/a-page.html",
            Self::Large => "/one-mebibyte",
            Self::Chunked => "/chunked",
            Self::TwoParts => "/two-parts",
            Self::Receipt => "/form",
        }
    }

    pub fn body(self) -> String {
        match self {
            Self::Small | Self::TwoParts | Self::Receipt => "x".repeat(SMALL_BYTES),
            Self::Large => "x".repeat(1 << 20),
            Self::Chunked => (1..=CHUNKS).map(|number| number.to_string().repeat(CHUNK_BYTES)).collect(),
        }
    }

    /// nginx's `location` block. Lua is used only where nginx alone cannot write the answer.
    fn location(self, setup: &Setup) -> String {
        let (path, small) = (self.path(), Self::Small.body());
        let lua = match self {
            Self::Small => return format!("location / {{ return 200 {small}; }}"),
            Self::Large => return format!("location = {path} {{ root {}; sendfile on; }}", setup.arg("")),
            Self::Chunked => format!(
                "for number = 1, {CHUNKS} do ngx.print(tostring(number):rep({CHUNK_BYTES})) ngx.flush(true) end"
            ),
            Self::TwoParts => format!(
                "ngx.header.content_length = {SMALL_BYTES}
                 ngx.send_headers() ngx.flush(true) ngx.sleep({PAUSE_SECONDS}) ngx.print('{small}')"
            ),
            Self::Receipt => format!(
                "ngx.req.read_body()
                 if ngx.req.get_method() ~= 'POST' or ngx.req.get_body_data() ~= '{}' then return ngx.exit(400) end
                 ngx.header.content_length = {SMALL_BYTES} ngx.print('{small}')",
                form()
            ),
        };
        format!("location = {path} {{ content_by_lua_block {{ {lua} }} }}")
    }
}

pub fn form() -> String {
    format!("{:y<FORM_BYTES$}", "comment=")
}

pub fn on_core(core: &str, program: &str) -> Command {
    let mut command = Command::new("taskset");
    command.args(["-c", core, program]);
    command
}

/// `http` is the inside of its `http` block. It loads the Lua module only if that block needs it.
pub fn nginx(setup: &Setup, name: &str, core: &str, http: &str) -> Command {
    let mut command = on_core(core, "nginx");
    if http.contains("_by_lua") {
        let modules = ["ndk_http_module", "ngx_http_lua_module"];
        command.args(["-g", &modules.map(|name| format!("load_module /usr/lib/nginx/modules/{name}.so;")).concat()]);
    }
    command.args(nginx_arguments(setup, name, &format!("access_log off; keepalive_requests 100000000; {http}")));
    command
}

pub fn free_address() -> SocketAddr {
    SocketAddr::from(([127, 0, 0, 1], free_port()))
}

impl<'a> Stage<'a> {
    pub fn new(rules: &'a Rules) -> Self {
        let (setup, authority, origin) = (Setup::new(&rules.robots_txt()), Authority::new(), free_address());
        authority.install(&setup, "example", 2100);
        setup.write(&Page::Large.path()[1..], Page::Large.body());
        let pages = [Page::Small, Page::Large, Page::Chunked, Page::TwoParts, Page::Receipt];
        let server = format!("server {{ listen {origin}; {} }}", pages.map(|page| page.location(&setup)).join("\n"));
        let mut command = nginx(&setup, "origin", LOAD_CORE, &server);
        let process = Process::start(&mut command, &setup.path("origin.out")).wait_for_port(origin.port());
        check_origin(origin);
        Self { setup, authority, rules, origin, _origin: process }
    }
}

/// A proxy may join what the origin wrote apart, so only the origin itself can show that it does.
fn check_origin(origin: SocketAddr) {
    let after_head = |page: Page| {
        let mut client = Client::connect(origin);
        let head = client.send(format!("GET {} HTTP/1.1\r\nHost: example.org\r\n\r\n", page.path())).head();
        assert_eq!(head.status, 200, "the origin's {}", page.path());
        client.0
    };
    eventually("the origin's head arrives before its body", || after_head(Page::TwoParts).buffer().is_empty());

    let mut chunks = after_head(Page::Chunked);
    for expected in [CHUNK_BYTES; CHUNKS].into_iter().chain([0]) {
        let mut size = String::new();
        chunks.read_line(&mut size).unwrap();
        assert_eq!(size, format!("{expected:x}\r\n"), "the size of the origin's chunk");
        chunks.read_exact(&mut vec![0; expected + "\r\n".len()]).unwrap();
    }
}
