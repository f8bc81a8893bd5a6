//! robotgate.toml: what all sites share.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use http::HeaderName;
use serde::Deserialize;

use super::acme::AcmeConfig;
use super::defaults::SiteDefaults;
use super::deserialize::{deserialize_from_text, one_or_many};
use super::document::{Document, Problem};
use super::listen::{Listen, ListenMode};
use super::values::{Address, AddressSource, HostPattern, Span, StoreUrl, parse_address};
use crate::diagnostic::Mistake;

const MAX_THREADS: usize = 256;
const MAX_HEADER_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Config {
    pub sites: PathBuf,
    #[serde(deserialize_with = "one_or_many")]
    pub trusted_proxies: Vec<AddressSource>,
    /// The user has named no proxies, so `trusted_proxies` follows from the listeners.
    #[serde(skip)]
    pub trusts_by_default: bool,
    pub client_address_header: AddressHeader,
    pub clients: Option<PathBuf>,
    pub networks_file: Option<PathBuf>,
    pub state_dir: Option<PathBuf>,
    pub threads: Option<NonZeroUsize>,
    pub short_path: bool,
    pub listen: Vec<Listen>,
    pub admin: Admin,
    pub limits: LimitsConfig,
    pub verify: VerifyConfig,
    pub log: Log,
    pub history: HistoryConfig,
    pub acme: AcmeConfig,
    pub store: Option<StoreConfig>,
    pub defaults: SiteDefaults,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Admin {
    pub address: Option<Address>,
    pub socket: Option<PathBuf>,
    /// Public names under which the status page is shown on the admin address's own port.
    #[serde(deserialize_with = "one_or_many")]
    pub hosts: Vec<HostPattern>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct LimitsConfig {
    pub header_timeout: Span,
    pub idle_timeout: Span,
    pub body_timeout: Span,
    pub write_timeout: Span,
    pub drain_timeout: Span,
    pub upgrade_timeout: Span,
    pub connections: NonZeroUsize,
    pub connections_per_address: Option<NonZeroUsize>,
    pub budgets: NonZeroUsize,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct VerifyConfig {
    pub ranges: bool,
    pub dns: bool,
    pub signatures: bool,
    pub resolver: Option<Resolver>,
    pub refresh: Span,
    pub stale_after: Span,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Log {
    pub level: LogLevel,
    pub decisions: Decisions,
    pub file: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct HistoryConfig {
    /// For how long single refusals are kept, since they have addresses.
    pub keep_addresses: Span,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
}

/// Which decisions are logged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Decisions {
    #[default]
    Refusals,
    All,
    Off,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct StoreConfig {
    pub url: StoreUrl,
    pub password_file: Option<PathBuf>,
    pub ca: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub timeout: Option<Span>,
    pub prefix: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct AddressHeader(pub HeaderName);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Resolver(pub SocketAddr);

deserialize_from_text!(AddressHeader, Resolver);

impl Config {
    pub fn parse(document: &Document) -> Result<Self, Problem> {
        let mut config: Self = document.parse()?;
        if config.listen.is_empty() {
            return Err(document.error_near(
                "listen",
                Mistake::new("nothing to listen on", "add a [[listen]] table with an `address`"),
            ));
        }
        let mut listeners = config.listen.iter();
        listeners.try_for_each(Listen::check_front_end).map_err(|mistake| document.error_near("front_end", mistake))?;
        if config.limits.header_timeout.0 > MAX_HEADER_TIMEOUT {
            return Err(document.error_near(
                "header_timeout",
                Mistake::new("this lets slow clients hold connections too long", "use 30s or less"),
            ));
        }
        if config.threads.is_some_and(|threads| threads.get() > MAX_THREADS) {
            return Err(
                document.error_near("threads", Mistake::new("too many threads", format!("use {MAX_THREADS} or fewer")))
            );
        }
        if config.store.as_ref().is_some_and(|store| store.certificate.is_some() != store.key.is_some()) {
            return Err(document.error_near(
                "store",
                Mistake::new("a client certificate needs its key", "set both `certificate` and `key`"),
            ));
        }

        if !document.parse::<toml::Table>()?.contains_key("trusted_proxies") {
            config.trusted_proxies = config.default_trusted_proxies();
            config.trusts_by_default = true;
        }

        let addresses = config.listen.iter_mut().map(|listen| &mut listen.address).chain(&mut config.admin.address);
        document
            .resolve(addresses.filter_map(|address| if let Address::Unix(path) = address { Some(path) } else { None }));
        document.resolve(
            config
                .store
                .iter_mut()
                .flat_map(|store| [&mut store.password_file, &mut store.ca, &mut store.certificate, &mut store.key])
                .flatten(),
        );
        document.resolve(
            [
                &mut config.clients,
                &mut config.networks_file,
                &mut config.state_dir,
                &mut config.admin.socket,
                &mut config.log.file,
                &mut config.acme.ca,
            ]
            .into_iter()
            .flatten(),
        );
        document.resolve([&mut config.sites]);
        document.resolve(config.trusted_proxies.iter_mut().filter_map(AddressSource::file_mut));
        config.defaults.finish(document)?;
        Ok(config)
    }

    pub fn listens_as(&self, mode: ListenMode) -> bool {
        self.listen.iter().any(|listen| listen.mode == mode)
    }

    /// Takes what can change while running, and names the changed settings that cannot.
    pub fn adopt(&mut self, new: Self) -> Vec<&'static str> {
        let fixed = [
            ("admin.socket", self.admin.socket != new.admin.socket),
            ("[limits]", self.limits != new.limits),
            ("[store]", self.store != new.store),
            ("threads", self.threads != new.threads),
            ("state_dir", self.state_dir != new.state_dir),
            ("log.level", self.log.level != new.log.level),
            ("log.file", self.log.file != new.log.file),
        ];
        self.sites = new.sites;
        self.trusted_proxies = new.trusted_proxies;
        self.trusts_by_default = new.trusts_by_default;
        self.client_address_header = new.client_address_header;
        self.clients = new.clients;
        self.networks_file = new.networks_file;
        self.short_path = new.short_path;
        self.listen = new.listen;
        self.admin.address = new.admin.address;
        self.admin.hosts = new.admin.hosts;
        self.acme = new.acme;
        self.verify = new.verify;
        self.history = new.history;
        self.defaults = new.defaults;
        self.log.decisions = new.log.decisions;
        fixed.into_iter().filter_map(|(name, changed)| changed.then_some(name)).collect()
    }

    /// Where the user has named none: the machine's own addresses if a front end on it must be sending the requests,
    /// and otherwise none.
    ///
    /// Where visitors can connect, or bring their own TLS, a local peer may be a plain TCP forwarder, such as
    /// a container's. That would hand on whatever X-Forwarded-For a visitor wrote.
    pub fn default_trusted_proxies(&self) -> Vec<AddressSource> {
        let is_for_proxies = |listen: &Listen| listen.mode == ListenMode::ForwardAuth || listen.proxy_protocol;
        let has_local_front_end = self.listen.iter().all(|listen| listen.is_local() && !listen.tls)
            || self.listen.iter().any(|listen| listen.is_local() && is_for_proxies(listen));
        if !has_local_front_end {
            return Vec::new();
        }
        // A peer on a Unix socket counts as 127.0.0.1.
        let own: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
        own.map(|address| AddressSource::Network(address.into())).into()
    }
}

impl Default for Config {
    fn default() -> Self {
        Self {
            sites: "sites.d".into(),
            trusted_proxies: Vec::new(),
            trusts_by_default: false,
            client_address_header: AddressHeader(HeaderName::from_static("x-forwarded-for")),
            clients: None,
            networks_file: None,
            state_dir: None,
            threads: None,
            short_path: true,
            listen: vec![Listen::plain(Address::Tcp(([127, 0, 0, 1], 8080).into()))],
            admin: Admin::default(),
            limits: LimitsConfig::default(),
            verify: VerifyConfig::default(),
            log: Log::default(),
            history: HistoryConfig::default(),
            acme: AcmeConfig::default(),
            store: None,
            defaults: SiteDefaults::default(),
        }
    }
}

impl Default for LimitsConfig {
    fn default() -> Self {
        Self {
            header_timeout: Span::seconds(20),
            idle_timeout: Span::seconds(75),
            body_timeout: Span::seconds(60),
            write_timeout: Span::seconds(60),
            drain_timeout: Span::seconds(10),
            upgrade_timeout: Span::seconds(3600),
            connections: const { NonZeroUsize::new(8192).unwrap() },
            connections_per_address: None,
            budgets: const { NonZeroUsize::new(200_000).unwrap() },
        }
    }
}

impl Default for VerifyConfig {
    fn default() -> Self {
        Self {
            ranges: false,
            dns: false,
            signatures: false,
            resolver: None,
            refresh: Span::seconds(6 * 3600),
            stale_after: Span::seconds(3 * 86_400),
        }
    }
}

impl Default for HistoryConfig {
    fn default() -> Self {
        Self { keep_addresses: Span::seconds(7 * 86_400) }
    }
}

impl StoreConfig {
    pub fn new(url: StoreUrl) -> Self {
        Self { url, password_file: None, ca: None, certificate: None, key: None, timeout: None, prefix: None }
    }
}

impl FromStr for AddressHeader {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        let name = text.parse().ok().filter(|name| name != http::header::FORWARDED);
        name.map(Self).ok_or_else(|| {
            Mistake::new(
                format!("`{text}` is not a header of plain addresses"),
                "write one such as \"CF-Connecting-IP\"",
            )
        })
    }
}

impl FromStr for Resolver {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        parse_address(text, 53)
            .map(Self)
            .ok_or_else(|| Mistake::new(format!("`{text}` is not an address"), "write 127.0.0.53 or [::1]:5353"))
    }
}
