//! A browser's side of the browser check, step by step.

use std::net::SocketAddr;

use super::{FIREFOX, Response, get};

/// What a browser sends when it opens a page over plain HTTP.
pub const NAVIGATION: &str = "Accept: text/html,*/*;q=0.8\r\nAccept-Language: en\r\n";

pub struct CheckPage {
    pub stylesheet: Option<String>,
    pub next: Option<String>,
    /// Empty on the sandboxed page.
    pub button: String,
}

impl CheckPage {
    #[track_caller]
    pub fn of(response: &Response) -> Self {
        let is_ours = matches!(response.header("robotgate-reason"), Some("browser-check" | "crowd"));
        assert!(response.status == 403 && is_ours, "{} {}", response.status, response.text());
        assert_eq!(response.header("cache-control"), Some("no-store"));
        let text = response.text();
        let after = |start: &str| Some(text.split_once(start)?.1.split('"').next()?.replace("&amp;", "&"));
        Self {
            stylesheet: after("rel=\"stylesheet\" href=\""),
            next: after("0;url="),
            button: after("action=\"").unwrap_or_default(),
        }
    }
}

/// The header line with which a browser gives back the cookie of a response.
#[track_caller]
pub fn cookie_of(response: &Response) -> String {
    format!("Cookie: {}\r\n", response.header("set-cookie").expect("a pass").split(';').next().unwrap())
}

/// Without any scheme and host.
#[track_caller]
pub fn location_of(response: &Response) -> String {
    assert_eq!(response.status, 303, "{}", response.text());
    let location = response.header("location").unwrap();
    location.strip_prefix("http://example.org").unwrap_or(location).into()
}

/// Goes through the check at a path that robots may not have, and gives the Cookie line.
#[track_caller]
pub fn take_pass(address: SocketAddr, path: &str, extra: &str) -> String {
    let page = CheckPage::of(&get(address, FIREFOX, path, &format!("{extra}{NAVIGATION}")));
    let cookie = cookie_of(&get(address, FIREFOX, &page.stylesheet.unwrap(), extra));
    let follow = |url: String| location_of(&get(address, FIREFOX, &url, &format!("{extra}{cookie}")));
    assert_eq!(follow(follow(page.next.unwrap())), path);
    cookie
}

pub fn press_button(address: SocketAddr, page: &CheckPage, extra: &str) -> Response {
    let head = format!(
        "POST {} HTTP/1.1\r\nHost: example.org\r\nUser-Agent: {FIREFOX}\r\n{extra}Content-Length: 0\r\n\r\n",
        page.button
    );
    super::Client::connect(address).send(head).response()
}
