//! What a request's headers say about the browser that it claims to be.

use std::borrow::Cow;
use std::sync::LazyLock;

use memchr::memmem;

use super::head::{extension_of, normal_host, split_url};
use super::headers::names::{ACCEPT, ACCEPT_LANGUAGE, ORIGIN, REFERER, UPGRADE};
use super::request::{Request, Scheme};
use super::words::WordSet;
use crate::robots::split_query;

const FETCH_DEST: &str = "sec-fetch-dest";
const FETCH_SITE: &str = "sec-fetch-site";

static ASSET_EXTENSIONS: WordSet = WordSet::new(&[
    "avif", "css", "gif", "ico", "jpeg", "jpg", "js", "json", "jxl", "map", "mjs", "mp3", "mp4", "ogg", "png", "svg",
    "ttf", "wasm", "webm", "webp", "woff", "woff2",
]);

/// What a browser would make such a request for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestKind {
    Navigation,
    Prefetch,
    /// A subresource, a WebSocket or a form's post.
    FromAPage,
    /// From a program that borrows a browser's header, such as a feed reader, a player or a link preview.
    FeedOrMedia,
}

/// Whose page has led to a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// Also for an address that was typed, if the browser says so.
    OwnSite,
    OtherSite,
    /// A page can keep its browser from sending a Referer.
    Unknown,
}

static ENGINES: LazyLock<[memmem::Finder; 3]> =
    LazyLock::new(|| ["Safari/", "Firefox/", "Chrome/"].map(memmem::Finder::new));

pub fn claims_chrome(user_agent: &[u8]) -> bool {
    let [.., chrome] = &*ENGINES;
    chrome.find(user_agent).is_some()
}

/// Only the headers of these three are known well enough. Small browsers and apps send fewer.
pub fn claims_a_major_browser(user_agent: &[u8]) -> bool {
    user_agent.starts_with(b"Mozilla/5.0") && ENGINES.iter().any(|name| name.find(user_agent).is_some())
}

impl<'a> Request<'a> {
    pub fn kind(&self) -> RequestKind {
        if !matches!(self.method, "GET" | "HEAD") || self.is_websocket() {
            RequestKind::FromAPage
        } else if self.is_prefetch() && !(self.is_prerendered() && self.is_subresource()) {
            RequestKind::Prefetch
        } else if self.is_subresource() {
            RequestKind::FromAPage
        } else if self.header(FETCH_DEST).is_none() && (self.asks_for_a_feed() || self.asks_for_media()) {
            RequestKind::FeedOrMedia
        } else {
            RequestKind::Navigation
        }
    }

    /// Whether its answer would be shown as a page. It is quicker than [`Self::kind`], and takes no heed of feeds.
    pub fn is_for_the_screen(&self) -> bool {
        self.asks_for_a_page() && self.method == "GET" && !self.is_prefetch() && !self.is_subresource()
    }

    /// Browsers ask so for a page or a frame, and scripts cannot.
    pub fn opens_a_page(&self) -> bool {
        self.header("upgrade-insecure-requests").is_some() && self.asks_for_a_page()
    }

    /// Browsers send it only over HTTPS, and to their own machine.
    pub fn has_fetch_metadata(&self) -> bool {
        self.header(FETCH_DEST).is_some()
    }

    pub fn source(&self) -> Source {
        match (self.header(FETCH_SITE), self.referer()) {
            (Some(b"cross-site"), _) => Source::OtherSite,
            (Some(_), _) => Source::OwnSite,
            (None, Some((host, _))) if host == self.host => Source::OwnSite,
            (None, Some(_)) => Source::OtherSite,
            (None, None) => Source::Unknown,
        }
    }

    pub fn is_its_own_referer(&self) -> bool {
        self.referer().is_some_and(|(host, url)| host == self.host && url == self.target)
    }

    /// Its host, and its path with the query.
    fn referer(&self) -> Option<(Cow<'a, str>, Cow<'a, [u8]>)> {
        let (authority, target) = split_url(self.header(REFERER)?)?;
        Some((normal_host(authority?)?, target))
    }

    /// The browser builds the page ahead of its user, and does not ask again for a part that was refused.
    fn is_prerendered(&self) -> bool {
        self.header("sec-purpose").is_some_and(|purpose| purpose.ends_with(b"prerender"))
    }

    /// Whether it lacks what the major browser that it names always sends. People can change that, so it proves nothing.
    pub fn contradicts_its_name(&self) -> bool {
        self.headers.is_some() && (self.lacks_a_language() || self.lacks_fetch_metadata())
    }

    /// By the headers where they say so, and otherwise by the file's extension.
    pub fn is_for_an_asset(&self) -> bool {
        self.header(FETCH_DEST)
            .map_or_else(|| has_asset_extension(self.target), |destination| destination != b"document")
    }

    fn lacks_a_language(&self) -> bool {
        matches!(self.header(ACCEPT_LANGUAGE), None | Some(b"" | b"*"))
    }

    fn is_websocket(&self) -> bool {
        self.header(UPGRADE).is_some_and(|protocol| protocol.eq_ignore_ascii_case(b"websocket"))
    }

    fn is_subresource(&self) -> bool {
        if let Some(destination) = self.header(FETCH_DEST) {
            // A service worker that passes a page's request on changes its destination.
            return destination != b"document" && !(destination == b"empty" && self.opens_a_page());
        }
        let accept = self.header(ACCEPT).unwrap_or(b"*/*");
        if accept.starts_with(b"text/html") || self.header(REFERER).or(self.header(ORIGIN)).is_none() {
            return false;
        }
        // `wget -r` and many scripts follow a link with a Referer, and with no language.
        !(accept.ends_with(b"*/*") && self.lacks_a_language() && !has_asset_extension(self.target))
    }

    /// Browsers send `Sec-Fetch-*` only over HTTPS. Safari and Chromium's WebSockets sometimes do not.
    fn lacks_fetch_metadata(&self) -> bool {
        let claims = |name, since| version_of(self.user_agent, name).is_some_and(|version| version >= since);
        self.scheme == Scheme::Https
            && self.header(FETCH_SITE).is_none()
            && !self.is_websocket()
            && (claims(b"Chrome/", 80) || claims(b"Firefox/", 90))
    }
}

fn version_of(user_agent: &[u8], name: &[u8]) -> Option<u32> {
    let rest = &user_agent[memmem::find(user_agent, name)? + name.len()..];
    str::from_utf8(rest.split(|byte| !byte.is_ascii_digit()).next()?).ok()?.parse().ok()
}

fn has_asset_extension(target: &[u8]) -> bool {
    extension_of(split_query(target).0).is_some_and(|extension| ASSET_EXTENSIONS.contains(extension))
}
