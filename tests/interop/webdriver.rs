//! Drives a real Chromium or Firefox. Every host name leads to loopback.

use std::net::SocketAddr;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

const CHROME: &str =
    "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Engine {
    Chromium,
    Firefox,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Settings {
    Default,
    NoScripts,
    NoCookies,
}

pub struct Browser {
    address: SocketAddr,
    session: String,
    _driver: Process,
}

impl Browser {
    /// `None` where its driver is not installed.
    pub fn start(setup: &Setup, engine: Engine, settings: Settings) -> Option<Self> {
        let program = if engine == Engine::Chromium { "chromedriver" } else { "geckodriver" };
        if Command::new(program).arg("--version").output().is_err() {
            skip(&format!("{program} is not installed; `make test-interop` fetches it"));
            return None;
        }
        let port = free_port();
        let mut command = Command::new(program);
        command.arg(format!("--port={port}")).env("HOME", setup.path("")).env("no_proxy", "*");
        let driver = Process::start(&mut command, &setup.path(&format!("{program}-{port}.out"))).wait_for_port(port);
        let mut browser = Self { address: ([127, 0, 0, 1], port).into(), session: String::new(), _driver: driver };
        let downloads = setup.arg("downloads");
        std::fs::create_dir_all(&downloads).unwrap();
        let mut wanted =
            if engine == Engine::Chromium { chromium(settings, &downloads) } else { firefox(settings, &downloads) };
        wanted["acceptInsecureCerts"] = true.into();
        let created = browser.post("", json!({"capabilities": {"alwaysMatch": wanted}}));
        browser.session = format!("/{}", created["sessionId"].as_str().unwrap_or_else(|| panic!("{created}")));
        Some(browser)
    }

    pub fn open(&self, url: &str) {
        self.post("/url", json!({"url": url}));
    }

    pub fn url(&self) -> String {
        self.call("GET", "/url", None).as_str().unwrap_or_default().into()
    }

    #[track_caller]
    pub fn wait_for_text(&self, text: &str) {
        eventually(&format!("the page says {text:?}"), || {
            self.call("GET", "/source", None).as_str().is_some_and(|page| page.contains(text))
        });
    }

    /// For robotgate's page that does not go on by itself.
    #[track_caller]
    pub fn wait_for_button(&self) {
        eventually("the page waits for its button", || {
            let page = self.call("GET", "/source", None).to_string();
            page.contains("/.robotgate/continue") && !page.contains("http-equiv")
        });
    }

    pub fn click(&self, selector: &str) {
        self.post(&format!("/element/{}/click", self.find(selector)), json!({}));
    }

    pub fn type_into(&self, selector: &str, text: &str) {
        self.post(&format!("/element/{}/value", self.find(selector)), json!({"text": text}));
    }

    fn find(&self, selector: &str) -> String {
        let found = self.post("/element", json!({"using": "css selector", "value": selector}));
        found.as_object().and_then(|found| found.values().next()?.as_str()).unwrap().into()
    }

    pub fn post(&self, path: &str, body: Value) -> Value {
        self.call("POST", path, Some(body))
    }

    pub fn call(&self, method: &str, path: &str, body: Option<Value>) -> Value {
        let (address, body) = (self.address, body.map(|body| body.to_string()).unwrap_or_default());
        let request = format!(
            "{method} /session{}{path} HTTP/1.1\r\nHost: {address}\r\nContent-Type: application/json\r\nContent-Length: {}\r\n\r\n{body}",
            self.session,
            body.len()
        );
        let socket = Client::socket(address);
        // A browser can take long to start on a busy machine.
        socket.set_read_timeout(Some(4 * PATIENCE)).unwrap();
        let response = Client::over(socket).send(request).try_response();
        response.ok().and_then(|response| serde_json::from_slice::<Value>(&response.body).ok()).unwrap_or_default()["value"].take()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        self.call("DELETE", "", None);
    }
}

fn chromium(settings: Settings, downloads: &str) -> Value {
    let mut arguments: Vec<String> = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--disable-dev-shm-usage",
        "--disable-background-networking",
        "--disable-component-update",
        "--no-proxy-server",
        "--host-resolver-rules=MAP example.org 127.0.0.1, MAP other.org 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE localhost",
        // Its own says HeadlessChrome, which is no person's.
        &format!("--user-agent={CHROME}"),
    ]
    .map(String::from)
    .into();
    if rustix::process::geteuid().is_root() {
        arguments.push("--no-sandbox".into());
    }
    let blocks = |kind| if settings == kind { 2 } else { 1 };
    let preferences = json!({
        "profile.default_content_setting_values.javascript": blocks(Settings::NoScripts),
        "profile.default_content_setting_values.cookies": blocks(Settings::NoCookies),
        "profile.default_content_setting_values.automatic_downloads": 1,
        "download.default_directory": downloads,
    });
    json!({"goog:chromeOptions": {"args": arguments, "prefs": preferences}})
}

fn firefox(settings: Settings, downloads: &str) -> Value {
    let mut preferences = json!({
        "network.dns.forceResolve": "127.0.0.1",
        "network.proxy.type": 0,
        "dom.security.https_first": false,
        "browser.download.folderList": 2,
        "browser.download.dir": downloads,
        "javascript.enabled": settings != Settings::NoScripts,
    });
    if settings == Settings::NoCookies {
        preferences["network.cookie.cookieBehavior"] = 2.into();
    }
    json!({"moz:firefoxOptions": {"args": ["-headless"], "prefs": preferences}})
}
