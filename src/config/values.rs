//! The kinds of value that settings take. None can hold a bad one.

use std::fmt::{self, Display};
use std::hash::Hash;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use ipnet::IpNet;
use serde::de::{Deserialize, Deserializer};
use url::Url;

use super::deserialize::{deserialize_from_text, one_or_many, to_serde_error};
use crate::client::{Class, parse_network};
use crate::diagnostic::Mistake;
use crate::text::printable;

deserialize_from_text!(
    Contact,
    Address,
    AddressSource,
    Upstream,
    Location,
    HostPattern,
    Span,
    Network,
    PathPattern,
    Zone,
    StoreUrl
);

/// Where to listen.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Tcp(SocketAddr),
    Unix(PathBuf),
}

impl FromStr for Address {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        match text.strip_prefix("unix:").filter(|path| !path.is_empty()) {
            Some(path) => Ok(Self::Unix(path.into())),
            None => text.replacen("localhost:", "127.0.0.1:", 1).parse().map(Self::Tcp).map_err(|_| {
                Mistake::new(
                    format!("`{text}` is not an address and port"),
                    "write 127.0.0.1:8080, [::]:443 or unix:/run/robotgate/http.sock",
                )
            }),
        }
    }
}

impl Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(address) => address.fmt(f),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

/// One server of an origin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Upstream {
    Http(Url),
    Unix(PathBuf),
}

impl FromStr for Upstream {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        if let Some(path) = text.strip_prefix("unix:").filter(|path| !path.is_empty()) {
            return Ok(Self::Unix(path.into()));
        }
        let remedy = "write http://127.0.0.1:3000, https://host or unix:/run/app.sock";
        let url = web_url(text).ok_or_else(|| Mistake::new(format!("`{text}` is not an upstream"), remedy))?;
        let bare = url.path() == "/" && url.query().is_none() && url.username().is_empty() && url.password().is_none();
        bare.then_some(Self::Http(url)).ok_or_else(|| Mistake::new("an upstream has no path, query or user", remedy))
    }
}

impl Display for Upstream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Http(url) => f.write_str(url.as_str().trim_end_matches('/')),
            Self::Unix(path) => write!(f, "unix:{}", path.display()),
        }
    }
}

fn web_url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https") && url.has_host())
}

/// Where a robots.txt or an address list comes from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Location {
    File(PathBuf),
    Url(Url),
}

impl Location {
    pub(super) fn relative_to(self, folder: &Path) -> Self {
        match self {
            Self::File(path) => Self::File(folder.join(path)),
            url @ Self::Url(_) => url,
        }
    }
}

impl FromStr for Location {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        let location = if text.contains("://") {
            web_url(text).map(Self::Url)
        } else {
            (!text.is_empty()).then(|| Self::File(text.into()))
        };
        location.ok_or_else(|| {
            Mistake::new(
                format!("`{text}` is neither a file nor a URL"),
                "write a path, or a URL with http:// or https://",
            )
        })
    }
}

/// Leaves out a URL's password.
impl Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File(path) => path.display().fmt(f),
            Self::Url(url) => write!(f, "{}://{}", url.scheme(), &url[url::Position::BeforeHost..]),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum HostPattern {
    Exact(String),
    /// Every name below this one, at any depth.
    Below(String),
    Any,
}

impl HostPattern {
    pub fn exact(&self) -> Option<&str> {
        if let Self::Exact(host) = self { Some(host) } else { None }
    }

    pub fn matches(&self, host: &str) -> bool {
        match self {
            Self::Exact(name) => name == host,
            Self::Below(parent) => host.strip_suffix(parent.as_str()).is_some_and(|child| child.ends_with('.')),
            Self::Any => true,
        }
    }
}

impl FromStr for HostPattern {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        let host = |name: &str| {
            let parsed = url::Host::parse(name.trim_end_matches('.')).ok().filter(|_| !name.contains(['*', ',']));
            parsed.map(|host| host.to_string()).ok_or_else(|| {
                Mistake::new(
                    format!("`{text}` is not a host name"),
                    "write \"example.org\", \"*.example.org\" or \"*\", with no scheme or port",
                )
            })
        };
        match text.strip_prefix("*.") {
            _ if text == "*" => Ok(Self::Any),
            Some(parent) => host(parent).map(Self::Below),
            None => host(text).map(Self::Exact),
        }
    }
}

impl Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(host) => f.write_str(host),
            Self::Below(parent) => write!(f, "*.{parent}"),
            Self::Any => f.write_str("*"),
        }
    }
}

/// A length of time, from a millisecond to 30 days.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span(pub Duration);

impl Span {
    pub const LONGEST: Duration = Duration::from_secs(30 * 86_400);

    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl FromStr for Span {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        let allowed =
            parse_duration(text).filter(|duration| (Duration::from_millis(1)..=Self::LONGEST).contains(duration));
        allowed.map(Self).ok_or_else(|| {
            Mistake::new(
                format!("`{text}` is not a length of time from 1ms to 30d"),
                "write it as 500ms, 30s, 10m, 1h or 7d",
            )
        })
    }
}

pub fn parse_duration(text: &str) -> Option<Duration> {
    let days = jiff::SpanRelativeTo::days_are_24_hours();
    text.parse::<jiff::Span>().and_then(|span| span.to_duration(days)).and_then(Duration::try_from).ok()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Network(pub IpNet);

impl FromStr for Network {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        parse_network(text).map(Self).ok_or_else(|| {
            Mistake::new(
                format!("`{text}` is not an address or network"),
                "write 192.0.2.1, 10.0.0.0/8 or 2001:db8::/32",
            )
        })
    }
}

/// An address, or `address:port`.
pub fn parse_address(text: &str, default_port: u16) -> Option<SocketAddr> {
    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(|address| (address, default_port).into()))
}

/// A path as robots.txt would write it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PathPattern(pub String);

impl FromStr for PathPattern {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        let rooted = text.starts_with(['/', '*']).then(|| Self(text.into()));
        rooted.ok_or_else(|| {
            Mistake::new(
                format!("`{text}` is not a path pattern"),
                "start it with / or *, as in \"/api/\" or \"*.css$\"",
            )
        })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Zone(pub jiff::tz::TimeZone);

impl Default for Zone {
    fn default() -> Self {
        Self(jiff::tz::TimeZone::UTC)
    }
}

impl FromStr for Zone {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        let zone = jiff::tz::TimeZone::get(text).map(Self);
        zone.map_err(|_| {
            Mistake::new(
                format!("`{text}` is not a time zone known here"),
                "write a name such as \"Europe/Berlin\", and install tzdata",
            )
        })
    }
}

/// A set of classes. By default, those to which `*` applies.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Classes(pub Vec<Class>);

impl Default for Classes {
    fn default() -> Self {
        Self(Class::ROBOTS.into())
    }
}

impl FromStr for Classes {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        let words = text.split(',').map(str::trim).filter(|word| !word.is_empty());
        let classes = words
            .map(|word| if word == "all" { Ok(Class::ALL.to_vec()) } else { word.parse().map(|class| vec![class]) });
        Ok(Self(
            classes
                .collect::<Result<Vec<_>, _>>()
                .map_err(|mistake: Mistake| Mistake { remedy: mistake.remedy + ", or all", ..mistake })?
                .concat(),
        ))
    }
}

impl<'de> Deserialize<'de> for Classes {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        one_or_many::<D, String>(deserializer)?.join(",").parse().map_err(to_serde_error)
    }
}

#[derive(Clone, PartialEq, Eq)]
pub struct StoreUrl(pub Url);

impl FromStr for StoreUrl {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        let url = redis::parse_redis_url(text)
            .filter(|url| redis::IntoConnectionInfo::into_connection_info(url.clone()).is_ok());
        url.map(Self).ok_or_else(|| {
            Mistake::new(
                "this is not a store's URL",
                "write redis://host:6379, rediss://host for TLS, or unix:///run/redis.sock",
            )
        })
    }
}

/// Leaves out the password, which may be before the host or in the query.
impl Display for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}", self.0.scheme(), &self.0[url::Position::BeforeHost..url::Position::AfterPath])
    }
}

impl fmt::Debug for StoreUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

/// Addresses, written in place or kept in a list.
#[derive(Clone, Debug, PartialEq)]
pub enum AddressSource {
    Network(IpNet),
    List(Location),
}

impl FromStr for AddressSource {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        // A mistyped network must not be taken for the name of a file.
        let numeric = text.chars().all(|character| character.is_ascii_hexdigit() || ".:/*- ,".contains(character));
        let list = !numeric && text.contains(['/', '.']);
        if list { text.parse().map(Self::List) } else { text.parse().map(|Network(network)| Self::Network(network)) }
    }
}

impl AddressSource {
    pub fn network(&self) -> Option<IpNet> {
        if let Self::Network(network) = self { Some(*network) } else { None }
    }

    pub(super) fn file_mut(&mut self) -> Option<&mut PathBuf> {
        if let Self::List(Location::File(path)) = self { Some(path) } else { None }
    }
}

/// How to reach a site's operator: one line, such as a mail address or a URL.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Contact(pub String);

impl FromStr for Contact {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        if text.trim().is_empty() || printable(text.as_bytes(), 256) != text {
            let remedy = "write one such as \"mailto:ops@example.org\"";
            return Err(Mistake::new("a contact is one line of at most 256 bytes", remedy));
        }
        Ok(Self(text.trim().into()))
    }
}
