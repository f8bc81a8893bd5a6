//! robotgate's own GET requests: to an origin's server, or to a URL that the operator named.

use std::sync::{Arc, LazyLock};

use anyhow::{Context, Result};
use http::{HeaderMap, header};
use pingora_core::protocols::l4::socket::SocketAddr;
use pingora_core::upstreams::peer::HttpPeer;
use reqwest::{Client, ClientBuilder, Response, redirect};
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, RootCertStore};
use url::{Position, Url};

use crate::tls::crypto;

const USER_AGENT: &str = concat!("robotgate/", env!("CARGO_PKG_VERSION"));

/// The authorities that a server's certificate may come from: a site's own, or else the system's.
#[derive(Clone)]
pub struct Trust(Option<Arc<RootCertStore>>);

impl Trust {
    pub fn of(authority: Option<&Vec<CertificateDer<'static>>>) -> Self {
        Self(authority.map(|chain| store(chain.clone())))
    }

    pub fn client(&self, tls: bool) -> ClientBuilder {
        static SYSTEM: LazyLock<Arc<RootCertStore>> =
            LazyLock::new(|| store(pingora_core::tls::load_native_certs().unwrap_or_default()));
        let roots = self.0.clone().unwrap_or_else(|| if tls { Arc::clone(&SYSTEM) } else { store(Vec::new()) });
        let versions = ClientConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions();
        let config =
            versions.expect("ring has the default versions").with_root_certificates(roots).with_no_client_auth();
        Client::builder()
            .tls_backend_preconfigured(config)
            .redirect(redirect::Policy::none())
            .no_proxy()
            .user_agent(USER_AGENT)
    }
}

/// The first client for TLS reads the system's certificates, and a disk may stall.
async fn client_off_thread(trust: Trust, tls: bool) -> Result<ClientBuilder> {
    Ok(if tls { tokio::task::spawn_blocking(move || trust.client(tls)).await? } else { trust.client(tls) })
}

fn store(certificates: Vec<CertificateDer<'static>>) -> Arc<RootCertStore> {
    let mut store = RootCertStore::empty();
    store.add_parsable_certificates(certificates);
    Arc::new(store)
}

pub async fn get(url: &Url, headers: &HeaderMap) -> Result<Response> {
    let client = client_off_thread(Trust(None), url.scheme() == "https").await?.build()?;
    Ok(client.get(url.clone()).headers(headers.clone()).send().await?)
}

/// Asks one server for a URL of its site, as if a client had asked for it through the proxy.
pub async fn get_from(peer: &HttpPeer, trust: &Trust, url: &Url, headers: &HeaderMap) -> Result<Response> {
    let client = client_off_thread(trust.clone(), peer.is_tls()).await?;
    let (client, server) = match &peer._address {
        SocketAddr::Unix(address) => {
            (client.unix_socket(address.as_pathname().context("no path")?), "http://localhost".into())
        }
        SocketAddr::Inet(address) if !peer.is_tls() => (client, format!("http://{address}")),
        SocketAddr::Inet(address) if peer.sni.parse::<std::net::IpAddr>().is_ok() => {
            (client, format!("https://{address}"))
        }
        SocketAddr::Inet(address) => {
            (client.resolve(&peer.sni, *address), format!("https://{}:{}", peer.sni, address.port()))
        }
    };
    let request = client.build()?.get(format!("{server}{}", &url[Position::BeforePath..Position::AfterQuery]));
    let request = request
        .header(header::HOST, &url[Position::BeforeHost..Position::AfterPort])
        .header("x-forwarded-proto", url.scheme());
    Ok(request.headers(headers.clone()).send().await?)
}
