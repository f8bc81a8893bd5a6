use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use super::metrics::{Labels, sum_of_series};
use super::{Origin, Outcome, Process, Response, eventually, get, run};

pub const BINARY: &str = env!("CARGO_BIN_EXE_robotgate");

/// Runs a command of the built binary to its end.
pub fn robotgate(arguments: &[&str], input: &[u8]) -> Outcome {
    run(Command::new(BINARY).args(arguments), input)
}

/// A folder with a configuration, one site called `example`, its robots.txt, and its origin.
pub struct Setup {
    pub folder: TempDir,
    pub origin: Origin,
}

pub struct Robotgate {
    pub process: Process,
    /// In the order of the configuration, without Unix sockets.
    pub listeners: Vec<SocketAddr>,
    pub proxy: SocketAddr,
    pub admin: SocketAddr,
}

impl Setup {
    pub fn new(robots: &str) -> Self {
        let setup = Self { folder: tempfile::tempdir().unwrap(), origin: Origin::start() };
        setup.write("robots.txt", robots);
        setup.main("", "").site("")
    }

    /// Rewrites robotgate.toml with more keys at its top, and more tables at its end.
    pub fn main(self, keys: &str, tables: &str) -> Self {
        self.write_main(keys, tables);
        self
    }

    pub fn write_main(&self, keys: &str, tables: &str) {
        let trusted = if keys.contains("trusted_proxies") { "" } else { "trusted_proxies = ['127.0.0.1']" };
        let fixed = "[[listen]]\naddress = '127.0.0.1:0'\n[admin]\naddress = '127.0.0.1:0'";
        // `make test` runs the proxy's tests a second time with this variable.
        let is_off = std::env::var_os("TEST_WITHOUT_SHORT_PATH").is_some() && !keys.contains("short_path");
        let short_path = if is_off { "short_path = false" } else { "" };
        self.write(
            "robotgate.toml",
            format!("state_dir = 'state'\n{trusted}\n{short_path}\n{keys}\n{fixed}\n{tables}\n"),
        );
    }

    /// Rewrites the site's file with more lines, which may replace its hosts, upstream and robots.
    pub fn site(self, more: &str) -> Self {
        self.write_site("example", more);
        self
    }

    /// A line `#follow` leaves out `robots`.
    pub fn write_site(&self, name: &str, more: &str) {
        let usual = [
            format!("hosts = ['{name}.org']"),
            format!("upstream = '{}'", self.origin.url()),
            "robots = '../robots.txt'".into(),
        ];
        let replaced = |line: &&String| {
            more.lines().any(|own| own.starts_with(&line[..line.find('=').unwrap() + 1]))
                || line.starts_with("robots") && more.contains("#follow")
        };
        let usual: Vec<&str> = usual.iter().filter(|line| !replaced(line)).map(String::as_str).collect();
        self.write(&format!("sites.d/{name}.toml"), format!("{}\n{more}\n", usual.join("\n")));
    }

    /// Replaces the site with a shipped recipe, for every host.
    pub fn with_recipe(self, name: &str, upstream: &str) -> Self {
        let read = |file: String| std::fs::read_to_string(super::repository().join("conf/recipes").join(file)).unwrap();
        let adapted = |line: &str| match line.split(" = ").next() {
            Some("hosts") => "hosts = '*'\n".into(),
            Some("upstream") => format!("upstream = '{upstream}'\n"),
            _ => format!("{line}\n"),
        };
        self.write("sites.d/example.toml", read(format!("{name}.toml")).lines().map(adapted).collect::<String>());
        self.write(&format!("sites.d/{name}.robots.txt"), read(format!("{name}.robots.txt")));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn arg(&self, name: &str) -> String {
        self.path(name).to_str().unwrap().into()
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    /// Runs a command with this configuration, such as `["bans", "list"]`.
    pub fn command(&self, arguments: &[&str]) -> Outcome {
        robotgate(&[arguments, &["--config", &self.arg("robotgate.toml")]].concat(), b"")
    }

    /// Gives `explain --batch` these questions, and returns one answer for each.
    pub fn explain(&self, questions: impl IntoIterator<Item = Value>) -> Vec<Value> {
        let lines: String = questions.into_iter().map(|question| format!("{question}\n")).collect();
        let output = robotgate(&["explain", "--batch", "--config", &self.arg("robotgate.toml")], lines.as_bytes());
        let answers: Vec<Value> = output.success().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert_eq!(answers.len(), lines.lines().count());
        answers
    }

    pub fn start(&self) -> Robotgate {
        self.start_with(Command::new(BINARY).args(["run", "--config", &self.arg("robotgate.toml")]))
    }

    pub fn start_with(&self, command: &mut Command) -> Robotgate {
        let mut process = Process::start(command, &self.path("robotgate.log"));
        eventually("robotgate is ready", || {
            assert_eq!(process.exited(), None, "{}", process.log());
            process.log().contains("is ready")
        });
        let log = process.log();
        let addresses =
            log.lines().filter_map(|line| line.split_once("listening on http")?.1.rsplit('/').next()?.parse().ok());
        let listeners: Vec<SocketAddr> = addresses.collect();
        Robotgate { process, proxy: listeners[0], admin: listeners[listeners.len() - 1], listeners }
    }
}

impl Robotgate {
    pub fn get(&self, user_agent: &str, path: &str) -> Response {
        get(self.proxy, user_agent, path, "")
    }

    pub fn status(&self, user_agent: &str, path: &str) -> u16 {
        self.get(user_agent, path).status
    }

    /// As forwarded by a trusted proxy for a client at `address`.
    pub fn from(&self, address: &str, user_agent: &str, path: &str) -> Response {
        get(self.proxy, user_agent, path, &format!("X-Forwarded-For: {address}\r\n"))
    }

    pub fn on(&self, host: &str, user_agent: &str, path: &str) -> u16 {
        get(self.proxy, user_agent, path, &format!("Host: {host}\r\n")).status
    }

    #[track_caller]
    pub fn wait_for_status(&self, user_agent: &str, path: &str, status: u16) {
        eventually(&format!("{path} gets {status}"), || self.status(user_agent, path) == status);
    }

    pub fn admin(&self, path: &str) -> Response {
        get(self.admin, "test", path, "")
    }

    /// `query` is empty, or such as `?q=GPTBot`.
    #[track_caller]
    pub fn report(&self, query: &str) -> Value {
        let response = self.admin(&format!("/status.json{query}"));
        assert_eq!(response.status, 200, "{}", response.text());
        serde_json::from_slice(&response.body).unwrap()
    }

    /// The sum of the series of `robotgate_NAME` that have these labels. Fails if there is no such series.
    #[track_caller]
    pub fn metric(&self, name: &str, labels: Labels) -> f64 {
        let page = self.metrics_page();
        let Some(sum) = sum_of_series(&page, name, labels) else {
            panic!("robotgate_{name} has no series with {labels:?}:\n{page}");
        };
        sum
    }

    /// `None` if there is no such series, which is not the same as zero.
    #[track_caller]
    pub fn find_metric(&self, name: &str, labels: Labels) -> Option<f64> {
        sum_of_series(&self.metrics_page(), name, labels)
    }

    /// Waits for the series to exist and to have this sum.
    #[track_caller]
    pub fn wait_for_metric(&self, name: &str, labels: Labels, value: f64) {
        eventually(&format!("{name} {labels:?} is {value}"), || self.find_metric(name, labels) == Some(value));
    }

    #[track_caller]
    fn metrics_page(&self) -> String {
        let response = self.admin("/metrics");
        assert_eq!(response.status, 200);
        response.text()
    }
}
