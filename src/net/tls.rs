//! Chooses each handshake's certificate from the current snapshot, so a renewal needs no restart.

use std::sync::Arc;

use arc_swap::ArcSwap;
use pingora_core::tls::TlsAcceptor;
use rustls::ServerConfig;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;

use crate::site::Snapshot;
use crate::tls::crypto;

struct ByName(Arc<ArcSwap<Snapshot>>);

pub fn tls_acceptor(current: &Arc<ArcSwap<Snapshot>>) -> Result<TlsAcceptor, rustls::Error> {
    let versions = ServerConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions()?;
    let mut config = versions.with_no_client_auth().with_cert_resolver(Arc::new(ByName(Arc::clone(current))));
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into(), b"http/1.0".into()];
    config.ticketer = rustls::crypto::ring::Ticketer::new()?;
    Ok(Arc::new(config).into())
}

impl ResolvesServerCert for ByName {
    /// A client that names no host gets the first site's certificate; one that names a stranger gets none.
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let snapshot = self.0.load();
        let site = match hello.server_name() {
            Some(name) => snapshot.route(name),
            None => snapshot.route("").into_iter().chain(snapshot.loaded()).find(|site| site.certificate.is_some()),
        };
        Some(Arc::clone(&site?.certificate.as_ref()?.key))
    }
}

impl std::fmt::Debug for ByName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("ByName")
    }
}
