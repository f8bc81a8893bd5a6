//! Whether one of an origin's servers is up.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use async_trait::async_trait;
use pingora_core::protocols::l4::socket::SocketAddr;
use pingora_core::upstreams::peer::HttpPeer;
use pingora_load_balancing::Backend;
use pingora_load_balancing::health_check::HealthCheck;
use tokio::net::{TcpStream, UnixStream};
use url::Url;

use super::fetch;
use crate::config::SiteConfig;

/// pingora's own checks each load the system's certificates, which a thousand sites cannot afford.
pub struct Check {
    site: Arc<str>,
    /// Without one, a server that accepts a connection is up.
    page: Option<Url>,
    timeout: Duration,
    tls: fetch::Trust,
}

impl Check {
    pub fn new(site: &Arc<str>, config: &SiteConfig, tls: fetch::Trust) -> Self {
        let host = config.first_concrete_host().unwrap_or("localhost");
        let page = config.origin.health_path.as_ref().and_then(|path| format!("http://{host}{}", path.0).parse().ok());
        Self { site: Arc::clone(site), page, timeout: config.origin.connect_timeout.0, tls }
    }

    async fn probe(&self, backend: &Backend) -> Result<()> {
        match (&self.page, &backend.addr) {
            (Some(page), _) => {
                let peer = backend.ext.get::<Arc<HttpPeer>>().context("no peer")?;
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
impl HealthCheck for Check {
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
