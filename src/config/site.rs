//! sites.d/NAME.toml: one site.

use std::collections::BTreeSet;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use serde::Deserialize;

use super::acme::Tls;
use super::deserialize::one_or_many;
use super::document::{Document, Problem, SourceLine};
use super::site_tables::{AdditionSource, BrowserCheckConfig, CrowdConfig, Exempt, RateConfig, Wait};
use super::values::{AddressSource, Classes, Contact, HostPattern, Location, PathPattern, Span, Upstream, Zone};
use crate::client::Class;
use crate::diagnostic::Mistake;
use crate::policy::{Mode, check_denied_network};
use crate::robots::{Case, PathList};

/// Bounds the work of a request.
const MAX_RATES: usize = 32;

const MAX_ADDITIONS: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct SiteConfig {
    #[serde(deserialize_with = "one_or_many")]
    pub hosts: Vec<HostPattern>,
    #[serde(deserialize_with = "one_or_many")]
    pub upstream: Vec<Upstream>,
    pub robots: Option<Location>,
    #[serde(deserialize_with = "one_or_many")]
    pub robots_add: Vec<AdditionSource>,
    #[serde(deserialize_with = "one_or_many")]
    pub robots_add_except: Vec<String>,
    pub enforce_signals: bool,
    pub serve_robots: Option<bool>,
    pub poll: Option<Span>,
    pub mode: Mode,
    pub wildcard: Classes,
    pub time_zone: Zone,
    pub case_insensitive: bool,
    /// Left out, it spares verified search engines the rate and time rules of `*`.
    pub spare_search_engines: Option<bool>,
    pub deny_impostors: bool,
    /// Left out, it stands for assets.
    pub uncharged: Option<Vec<PathPattern>>,
    pub rate_wait: Wait,
    pub rates: Vec<RateConfig>,
    pub contact: Option<Contact>,
    /// `false` takes nothing from `[defaults]`.
    pub defaults: Option<bool>,
    pub exempt: Exempt,
    pub deny: Deny,
    pub pages: Pages,
    pub origin: OriginConfig,
    pub tls: Option<Tls>,
    pub bans: Option<BanConfig>,
    pub browser_check: Option<BrowserCheckConfig>,
    pub crowd: CrowdConfig,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Deny {
    #[serde(deserialize_with = "one_or_many")]
    pub addresses: Vec<AddressSource>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Pages {
    pub refusal: Option<PathBuf>,
    pub check: Option<PathBuf>,
    /// Where those files are named, for when they cannot be read.
    #[serde(skip)]
    pub refusal_named_at: Option<SourceLine>,
    #[serde(skip)]
    pub check_named_at: Option<SourceLine>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct OriginConfig {
    pub connect_timeout: Span,
    pub timeout: Span,
    pub stream_timeout: Span,
    pub keepalive: Span,
    pub ca: Option<PathBuf>,
    pub server_name: Option<String>,
    pub health_path: Option<PathPattern>,
    pub health_interval: Span,
    pub robot_concurrency: Option<NonZeroU32>,
    pub robot_wait: Wait,
    pub robot_classes: Option<Classes>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct BanConfig {
    pub strikes: Option<NonZeroU32>,
    pub period: Span,
    pub duration: Span,
    pub trap: Option<String>,
}

impl SiteConfig {
    /// A site that takes no defaults.
    pub fn parse(document: &Document) -> Result<Self, Problem> {
        document.parse::<Self>()?.checked(document)
    }

    /// Checks a whole site, and makes its paths start at the document's folder.
    pub(super) fn checked(mut self, document: &Document) -> Result<Self, Problem> {
        let validity = self.validate_as_a_site().and_then(|()| self.validate_settings());
        validity.map_err(|(key, mistake)| document.error_near(key, mistake))?;
        self.resolve_paths(document);
        Ok(self)
    }

    /// `SiteDefaults::copy_paths` has the same keys.
    pub(super) fn resolve_paths(&mut self, document: &Document) {
        document.resolve(
            self.upstream
                .iter_mut()
                .filter_map(|upstream| if let Upstream::Unix(path) = upstream { Some(path) } else { None }),
        );
        document.resolve(self.tls.iter_mut().flat_map(|tls| [&mut tls.certificate, &mut tls.key]).flatten());
        document.resolve(self.origin.ca.iter_mut().chain(&mut self.pages.refusal).chain(&mut self.pages.check));
        document.resolve(
            self.deny.addresses.iter_mut().chain(&mut self.exempt.addresses).filter_map(AddressSource::file_mut),
        );
        document.resolve(self.robots_add.iter_mut().filter_map(AdditionSource::file_mut));
        self.robots = self.robots.take().map(|robots| robots.relative_to(document.folder()));
        self.pages.refusal_named_at = self.pages.refusal.as_ref().map(|_| document.line_with("refusal"));
        let check_name = self.pages.check.as_ref().and_then(|path| path.file_name()?.to_str());
        self.pages.check_named_at = check_name.map(|name| document.line_with(name));
    }

    fn validate_as_a_site(&self) -> Result<(), (&'static str, Mistake)> {
        if self.hosts.is_empty() {
            let remedy = "add hosts = [\"example.org\"], or [\"*\"] for every other host";
            return Err(("hosts", Mistake::new("the site has no hosts", remedy)));
        }
        if self.upstream.is_empty() && self.robots.is_none() && self.robots_add.is_empty() {
            let remedy = "add upstream = \"http://127.0.0.1:3000\", or for forward-auth name its robots.txt";
            return Err(("hosts", Mistake::new("the site has neither `upstream` nor `robots`", remedy)));
        }
        let Some(tls) = &self.tls else { return Ok(()) };
        tls.validate(&self.hosts).map_err(|mistake| (if tls.acme { "hosts" } else { "tls" }, mistake))
    }

    pub(super) fn validate_settings(&self) -> Result<(), (&'static str, Mistake)> {
        let mut denied = self.deny.addresses.iter().filter_map(AddressSource::network);
        denied.try_for_each(check_denied_network).map_err(|mistake| ("deny", mistake))?;
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/-_~.".contains(&byte);
        let is_plain_path = |path: &str| {
            path.len() > 1
                && path.starts_with('/')
                && path.bytes().all(plain)
                && !path.contains("//")
                && !path.contains("/.")
        };
        let faults = [
            (
                self.origin
                    .server_name
                    .as_deref()
                    .is_some_and(|name| rustls::pki_types::ServerName::try_from(name).is_err()),
                "server_name",
                Mistake::new("this is not a host name", "write the name on the origin's certificate"),
            ),
            (
                self.origin.health_path.as_ref().is_some_and(|path| !path.0.starts_with('/')),
                "health_path",
                Mistake::new("this is not a path", "write one such as \"/healthz\""),
            ),
            (
                self.exempt.agents.iter().any(|name| name.trim().is_empty()),
                "agents",
                Mistake::new("an agent's name is empty", "remove it"),
            ),
            (
                self.bans.as_ref().is_some_and(|bans| bans.strikes.is_none() && bans.trap.is_none()),
                "bans",
                Mistake::new("nothing here can lead to a ban", "set `strikes` or `trap`, or remove the table"),
            ),
            (
                self.bans.as_ref().and_then(|bans| bans.strikes).is_some_and(|strikes| strikes.get() > 100),
                "strikes",
                Mistake::new("this is more strikes than are remembered", "use 100 or fewer"),
            ),
            (
                self.trap().is_some_and(|trap| !is_plain_path(trap)),
                "trap",
                Mistake::new("a trap is one plain path", "write one such as \"/archive/index-all\""),
            ),
            (
                self.rates.iter().any(|rate| rate.classes.as_ref().is_some_and(|classes| classes.0.is_empty())),
                "classes = []",
                Mistake::new("this rate applies to no class", "name a class, or leave the key out"),
            ),
            (
                self.robots_add.len() > MAX_ADDITIONS,
                "robots_add",
                Mistake::new("the site has too many additions", format!("use {MAX_ADDITIONS} or fewer")),
            ),
            (
                self.rates.len() > MAX_RATES,
                "rates",
                Mistake::new("the site has too many rates", format!("use {MAX_RATES} or fewer")),
            ),
            (
                self.origin.robot_classes.as_ref().is_some_and(|classes| classes.0.contains(&Class::Browser)),
                "robot_classes",
                Mistake::new("people are never queued", "name the classes, and leave out \"browser\""),
            ),
        ];
        faults.into_iter().find(|(found, ..)| *found).map_or(Ok(()), |(_, key, mistake)| Err((key, mistake)))
    }

    pub fn case(&self) -> Case {
        if self.case_insensitive { Case::Insensitive } else { Case::Sensitive }
    }

    /// Compiles some of the site's patterns.
    pub fn path_list(&self, paths: &[PathPattern]) -> PathList {
        PathList::new(paths.iter().map(|path| path.0.as_str()), self.case())
    }

    pub fn uses_acme(&self) -> bool {
        self.tls.as_ref().is_some_and(|tls| tls.acme)
    }

    /// Sorted, so that the order of `hosts` changes no certificate.
    pub fn certificate_names(&self) -> Vec<String> {
        let names: BTreeSet<&str> = self.hosts.iter().filter_map(HostPattern::exact).collect();
        names.into_iter().map(Into::into).collect()
    }

    pub fn trap(&self) -> Option<&str> {
        self.bans.as_ref()?.trap.as_deref()
    }

    /// Whether it can refuse a request that robots.txt allows.
    pub fn has_limits_of_its_own(&self) -> bool {
        self.enforce_signals
            || !self.rates.is_empty()
            || !self.deny.addresses.is_empty()
            || self.origin.robot_concurrency.is_some()
    }

    /// The Host of robotgate's own requests to the origin.
    pub fn first_concrete_host(&self) -> Option<&str> {
        self.hosts.iter().find_map(HostPattern::exact)
    }

    pub fn poll_interval(&self) -> Duration {
        self.poll.unwrap_or(Span::seconds(60)).0
    }

    /// Whether each host is judged by the robots.txt that the origin has for it.
    pub fn follows_each_host(&self) -> bool {
        self.robots.is_none() && !self.upstream.is_empty()
    }

    /// Whether some of those hosts are known only from requests.
    pub fn learns_hosts(&self) -> bool {
        self.follows_each_host() && self.hosts.iter().any(|pattern| pattern.exact().is_none())
    }

    /// Whether a host is named by this site, so that asking it would come back through the proxy.
    pub fn owns(&self, host: &str) -> bool {
        !self.upstream.is_empty()
            && self.hosts.iter().any(|pattern| *pattern != HostPattern::Any && pattern.matches(host))
    }

    /// Whether robotgate answers `/robots.txt` itself.
    pub fn serves_robots(&self) -> bool {
        self.has_own_robots() && self.serve_robots != Some(false)
    }

    /// Whether the rules are enforced while the origin publishes a robots.txt of its own.
    pub fn withholds_robots(&self) -> bool {
        self.has_own_robots() && self.serve_robots == Some(false)
    }

    /// A warning, where crawlers may be acting on a file that the operator only meant to try out.
    pub fn published_draft(&self) -> Option<Mistake> {
        let is_published = self.serve_robots.is_none() && self.has_own_robots() && !self.upstream.is_empty();
        (self.mode == Mode::Observe && is_published).then(|| {
            Mistake::new(
                "the site only observes, but its rules are served at /robots.txt, where crawlers act on them",
                "set serve_robots = false if they are a draft, or serve_robots = true if that is meant",
            )
        })
    }

    /// Whether some of the rules come from somewhere other than the origin.
    fn has_own_robots(&self) -> bool {
        match &self.robots {
            _ if !self.robots_add.is_empty() => true,
            Some(Location::File(_)) => true,
            Some(Location::Url(url)) => !self.owns(url.host_str().unwrap_or_default()),
            None => false,
        }
    }
}

impl Default for OriginConfig {
    fn default() -> Self {
        Self {
            connect_timeout: Span::seconds(5),
            timeout: Span::seconds(60),
            stream_timeout: Span::seconds(3600),
            // Below gunicorn's 2 s and the 5 s of Node and Apache: a POST cannot be retried on a closed connection.
            keepalive: Span::seconds(1),
            ca: None,
            server_name: None,
            health_path: None,
            health_interval: Span::seconds(2),
            robot_concurrency: None,
            robot_wait: Wait(Duration::from_secs(2)),
            robot_classes: None,
        }
    }
}

impl Default for BanConfig {
    fn default() -> Self {
        Self { strikes: None, period: Span::seconds(600), duration: Span::seconds(3600), trap: None }
    }
}
