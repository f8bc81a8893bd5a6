//! A site's origin: its servers, their addresses and their health.

use std::collections::{BTreeSet, HashMap};
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use http::HeaderMap;
use parking_lot::Mutex;
use pingora_core::protocols::l4::socket::SocketAddr;
use pingora_core::upstreams::peer::{HttpPeer, Peer};
use pingora_core::utils::tls::{WrappedX509, parse_x509};
use pingora_load_balancing::discovery::ServiceDiscovery;
use pingora_load_balancing::health_check::HealthCheck;
use pingora_load_balancing::selection::RoundRobin;
use pingora_load_balancing::{Backend, Backends, Extensions, LoadBalancer};
use rustls::pki_types::CertificateDer;
use tokio::net::{TcpStream, UnixStream};
use tokio::runtime::Handle;
use tokio::sync::watch;
use url::Url;

use super::fetch;
use crate::config::{OriginConfig, SiteConfig, Upstream};
use crate::runtime::Task;

const RESOLVE_EVERY: Duration = Duration::from_secs(30);

/// Bounds the search for a server that is up.
const MAX_SERVERS: usize = 256;

pub struct Origin {
    servers: Servers,
    tls: fetch::Trust,
}

pub struct Server {
    pub peer: HttpPeer,
    /// Servers with the same key can use each other's connections.
    pub pool_key: u64,
}

enum Servers {
    /// One fixed address: nothing to resolve, check or choose.
    One(Arc<Server>),
    Pool {
        balancer: Arc<LoadBalancer<RoundRobin>>,
        resolved: watch::Receiver<bool>,
        _task: Task,
    },
}

/// Makes peers from a site's settings, and finds the addresses of its host names.
struct Discovery {
    site: Arc<str>,
    upstreams: Vec<Upstream>,
    config: OriginConfig,
    authority: Option<(u64, Arc<[WrappedX509]>)>,
    /// The last answer for each upstream, which stands while DNS fails, and whether it is failing.
    known: Mutex<HashMap<usize, (Vec<std::net::SocketAddr>, bool)>>,
}

impl Server {
    fn new(peer: HttpPeer) -> Arc<Self> {
        Arc::new(Self { pool_key: peer.reuse_hash(), peer })
    }
}

impl Origin {
    /// `None` for a site without an upstream. Health is checked only while `serving`.
    pub fn start(
        site: &Arc<str>,
        config: &SiteConfig,
        authority: Option<&Vec<CertificateDer<'static>>>,
        runtime: &Handle,
        serving: bool,
    ) -> Option<Arc<Self>> {
        let tls = fetch::Trust::of(authority);
        let discovery = Discovery {
            site: Arc::clone(site),
            upstreams: config.upstream.clone(),
            config: config.origin.clone(),
            authority: authority.map(|chain| {
                let identity = foldhash::quality::FixedState::default().hash_one(chain);
                (identity, chain.iter().map(|der| WrappedX509::new(der.to_vec(), parse_x509)).collect())
            }),
            known: Mutex::default(),
        };
        let fixed = match config.upstream.as_slice() {
            [] => return None,
            [only] => discovery.fixed_peer(only),
            _ => None,
        };
        if let Some(peer) = fixed {
            return Some(Arc::new(Self { servers: Servers::One(Server::new(peer)), tls }));
        }
        let mut balancer = LoadBalancer::from_backends(Backends::new(Box::new(discovery)));
        balancer.set_health_check(Box::new(ServerCheck::new(site, config, tls.clone())));
        let balancer = Arc::new(balancer);
        let (announce, resolved) = watch::channel(false);
        let task = Task::spawn(
            runtime,
            resolve_and_check(Arc::clone(&balancer), announce, config.origin.health_interval.0, serving),
        );
        Some(Arc::new(Self { servers: Servers::Pool { balancer, resolved, _task: task }, tls }))
    }

    /// The next server that has not been tried: a healthy one, else any, since a check can be wrong.
    pub async fn choose(&self, tried: &[SocketAddr]) -> Option<Arc<Server>> {
        let (balancer, resolved) = match &self.servers {
            Servers::One(server) => return tried.is_empty().then(|| Arc::clone(server)),
            Servers::Pool { balancer, resolved, .. } => (balancer, resolved),
        };
        if !*resolved.borrow() {
            resolved.clone().wait_for(|resolved| *resolved).await.ok()?;
        }
        let untried = |backend: &Backend| !tried.contains(&backend.addr);
        let healthy = balancer.select_with(b"", MAX_SERVERS, |backend, healthy| healthy && untried(backend));
        let backend =
            healthy.or_else(|| balancer.backends().get_backend().iter().find(|backend| untried(backend)).cloned())?;
        backend.ext.get::<Arc<Server>>().cloned()
    }

    /// robotgate's own request for a URL of the site, sent to the first server that answers it.
    pub async fn get(&self, url: &Url, headers: &HeaderMap) -> Result<reqwest::Response> {
        let mut tried = Vec::new();
        let mut outcome = None;
        while let Some(server) = self.choose(&tried).await {
            let response = fetch::get_from(&server.peer, &self.tls, url, headers).await;
            if response.as_ref().is_ok_and(|response| !response.status().is_server_error()) {
                return response;
            }
            tried.push(server.peer._address.clone());
            outcome = Some(response);
        }
        outcome.context("the upstream's name has no address")?
    }

    /// How many servers are up and how many down, where they are checked.
    pub fn health(&self) -> Option<(usize, usize)> {
        let Servers::Pool { balancer, .. } = &self.servers else { return None };
        let all = balancer.backends().get_backend();
        let up = all.iter().filter(|backend| balancer.backends().ready(backend)).count();
        Some((up, all.len() - up))
    }
}

async fn resolve_and_check(
    balancer: Arc<LoadBalancer<RoundRobin>>,
    resolved: watch::Sender<bool>,
    interval: Duration,
    serving: bool,
) {
    let mut next_resolve = tokio::time::Instant::now();
    loop {
        let backends = balancer.backends().get_backend();
        // A server that is down may have moved, as containers do.
        let doubtful = backends.is_empty() || backends.iter().any(|backend| !balancer.backends().ready(backend));
        if doubtful || next_resolve <= tokio::time::Instant::now() {
            _ = balancer.update().await;
            resolved.send_replace(true);
            next_resolve = tokio::time::Instant::now() + RESOLVE_EVERY;
        }
        if !serving {
            return;
        }
        balancer.backends().run_health_check(true).await;
        tokio::time::sleep(interval).await;
    }
}

impl Discovery {
    fn fixed_peer(&self, upstream: &Upstream) -> Option<HttpPeer> {
        match upstream {
            Upstream::Unix(path) => {
                Some(self.configured(HttpPeer::new_uds(path.to_str()?, false, String::new()).ok()?))
            }
            Upstream::Http(url) => Some(
                self.peer(url, (bare_host(url).parse::<std::net::IpAddr>().ok()?, url.port_or_known_default()?).into()),
            ),
        }
    }

    fn peer(&self, url: &Url, address: std::net::SocketAddr) -> HttpPeer {
        let tls = url.scheme() == "https";
        // pingora verifies nothing when the name is empty.
        let name = if tls { self.config.server_name.as_deref().unwrap_or(bare_host(url)) } else { "" };
        self.configured(HttpPeer::new(address, tls, name.into()))
    }

    fn configured(&self, mut peer: HttpPeer) -> HttpPeer {
        peer.options.total_connection_timeout = Some(self.config.connect_timeout.0);
        peer.options.idle_timeout = Some(self.config.keepalive.0);
        if let Some((identity, authority)) = &self.authority {
            // The pool's key ignores the authority, so one site could reuse what another's had let in.
            (peer.group_key, peer.options.ca) = (*identity, Some(Arc::clone(authority)));
        }
        peer
    }

    async fn resolve(&self, place: usize, url: &Url) -> Vec<std::net::SocketAddr> {
        let lookup = tokio::net::lookup_host((bare_host(url), url.port_or_known_default().unwrap_or(80)));
        let found =
            tokio::time::timeout(self.config.connect_timeout.0, lookup).await.unwrap_or_else(|late| Err(late.into()));
        let mut known = self.known.lock();
        let (addresses, failing) = known.entry(place).or_default();
        match found {
            Ok(found) => (*addresses, *failing) = (found.collect(), false),
            Err(error) if !std::mem::replace(failing, true) => {
                tracing::warn!("site {}: cannot resolve {}: {error}", self.site, bare_host(url))
            }
            Err(_) => {}
        }
        addresses.clone()
    }
}

#[async_trait]
impl ServiceDiscovery for Discovery {
    async fn discover(&self) -> pingora_core::Result<(BTreeSet<Backend>, HashMap<u64, bool>)> {
        let mut peers = Vec::new();
        for (place, upstream) in self.upstreams.iter().enumerate() {
            match (self.fixed_peer(upstream), upstream) {
                (None, Upstream::Http(url)) => {
                    peers.extend(self.resolve(place, url).await.into_iter().map(|address| self.peer(url, address)))
                }
                (fixed, _) => peers.extend(fixed),
            }
        }
        let backends = peers.into_iter().map(|peer| {
            let mut backend = Backend { addr: peer._address.clone(), weight: 1, ext: Extensions::new() };
            backend.ext.insert(Server::new(peer));
            backend
        });
        Ok((backends.collect(), HashMap::new()))
    }
}

fn bare_host(url: &Url) -> &str {
    url.host_str().unwrap_or_default().trim_matches(['[', ']'])
}

/// Whether a server is up. pingora's own checks each load the system's certificates, which a thousand sites cannot afford.
struct ServerCheck {
    site: Arc<str>,
    /// Without one, a server that accepts a connection is up.
    page: Option<Url>,
    timeout: Duration,
    tls: fetch::Trust,
}

impl ServerCheck {
    fn new(site: &Arc<str>, config: &SiteConfig, tls: fetch::Trust) -> Self {
        let host = config.first_concrete_host().unwrap_or("localhost");
        let page = config.origin.health_path.as_ref().and_then(|path| format!("http://{host}{}", path.0).parse().ok());
        Self { site: Arc::clone(site), page, timeout: config.origin.connect_timeout.0, tls }
    }

    async fn probe(&self, backend: &Backend) -> Result<()> {
        match (&self.page, &backend.addr) {
            (Some(page), _) => {
                let peer = &backend.ext.get::<Arc<Server>>().context("no peer")?.peer;
                let status = fetch::get_from(peer, &self.tls, page, &Default::default()).await?.status();
                ensure!(status.as_u16() < 400, "the answer is {status}");
            }
            (None, SocketAddr::Inet(address)) => drop(TcpStream::connect(address).await?),
            (None, SocketAddr::Unix(address)) => {
                drop(UnixStream::connect(address.as_pathname().context("no path")?).await?)
            }
        }
        Ok(())
    }
}

#[async_trait]
impl HealthCheck for ServerCheck {
    async fn check(&self, backend: &Backend) -> pingora_core::Result<()> {
        let outcome =
            tokio::time::timeout(self.timeout, self.probe(backend)).await.unwrap_or_else(|late| Err(late.into()));
        outcome.map_err(|error| pingora_core::Error::explain(pingora_core::ErrorType::ConnectError, error.to_string()))
    }

    async fn health_status_change(&self, backend: &Backend, healthy: bool) {
        match healthy {
            true => tracing::info!("site {}: upstream {} is up again", self.site, backend.addr),
            false => {
                tracing::warn!("site {}: upstream {} failed its health check and is left out", self.site, backend.addr)
            }
        }
    }

    fn health_threshold(&self, _success: bool) -> usize {
        1
    }
}
