//! What a connection goes through before HTTP: the PROXY header, and the TLS handshake.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use arc_swap::ArcSwap;
use rustls::crypto::CryptoProvider;
use rustls::server::{Acceptor, ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{NamedGroup, ServerConfig};
use socket2::Socket;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::LazyConfigAcceptor;

use super::stream::BoxedStream;
use crate::config::FrontEnd;
use crate::handlers::{App, Role};
use crate::logging::Throttle;
use crate::message::http1::ProxyHeader;
use crate::runtime::now;
use crate::site::Snapshot;
use crate::stats::Rejection;
use crate::tls::crypto;

/// A peer on a Unix socket is on this machine, and is trusted if 127.0.0.1 is.
pub const LOCAL_PEER: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

/// Browsers send a key for one of these in their first message.
const QUICK_GROUPS: [NamedGroup; 2] = [NamedGroup::X25519, NamedGroup::secp256r1];

/// How the connections of one listening socket are treated.
pub struct Listener {
    pub role: Role,
    pub front_end: Option<FrontEnd>,
    pub tls: Option<TlsAcceptor>,
    pub proxy_protocol: bool,
}

/// rustls chooses P-384 whenever both sides have it, which costs a browser a round trip and us several times the work.
/// So only a client that has none of the quick groups meets a configuration with it.
pub struct TlsAcceptor {
    with_quick_groups: Arc<ServerConfig>,
    with_all_groups: Arc<ServerConfig>,
}

/// Gives the stream after any PROXY header, and the client's address. A client on a Unix socket has none.
pub async fn open(
    app: &App,
    listener: &Listener,
    socket: Socket,
    peer: Option<IpAddr>,
) -> Result<(BoxedStream, Option<IpAddr>), Option<Rejection>> {
    static UNTRUSTED: Throttle = Throttle::every(60);
    let stream: std::io::Result<BoxedStream> = match peer {
        Some(_) => TcpStream::from_std(socket.into()).map(|tcp| Box::new(tcp) as _),
        None => UnixStream::from_std(socket.into()).map(|unix| Box::new(unix) as _),
    };
    let (mut stream, mut source) = (stream.map_err(|_| None)?, peer);
    if listener.proxy_protocol {
        let peer = peer.unwrap_or(LOCAL_PEER);
        if !app.gate.current.load().trusted.contains(peer) {
            if UNTRUSTED.allows(now()) {
                tracing::warn!(
                    "{peer} is turned away from a PROXY protocol listener; if it is your load balancer, add it to trusted_proxies"
                );
            }
            return Err(Some(Rejection::ProxyProtocol));
        }
        let mut buffered = BufReader::with_capacity(256, stream);
        source = read_proxy_header(&mut buffered).await.ok_or(Rejection::ProxyProtocol)?.source.or(source);
        stream = Box::new(buffered);
    }
    Ok((stream, source))
}

/// Takes the header and not a byte more. `None` if it is malformed or cut off.
async fn read_proxy_header(stream: &mut BufReader<BoxedStream>) -> Option<ProxyHeader> {
    let mut received = Vec::new();
    loop {
        let consumed = received.len();
        received.extend(stream.fill_buf().await.ok().filter(|bytes| !bytes.is_empty())?);
        let header = ProxyHeader::parse(&received).ok()?;
        stream.consume(header.map_or(received.len(), |header| header.length) - consumed);
        if header.is_some() {
            return header;
        }
    }
}

/// Gives the stream that HTTP runs over, and whether HTTP/2 was agreed.
pub async fn shake_hands(
    acceptor: &TlsAcceptor,
    stream: BoxedStream,
) -> Result<(BoxedStream, bool), Option<Rejection>> {
    let start = LazyConfigAcceptor::new(Acceptor::default(), stream).await.map_err(|_| Rejection::Tls)?;
    let has_quick_group = start
        .client_hello()
        .named_groups()
        .is_some_and(|groups| QUICK_GROUPS.iter().any(|quick| groups.contains(quick)));
    let config = if has_quick_group { &acceptor.with_quick_groups } else { &acceptor.with_all_groups };
    let stream = start.into_stream(Arc::clone(config)).await.map_err(|_| Rejection::Tls)?;
    let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
    Ok((Box::new(stream), is_http2))
}

/// Chooses each handshake's certificate from the current snapshot, so a renewal needs no restart.
struct ByName(Arc<ArcSwap<Snapshot>>);

pub fn tls_acceptor(current: &Arc<ArcSwap<Snapshot>>) -> Result<TlsAcceptor, rustls::Error> {
    let config_with = |provider| {
        let versions = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        let mut config = versions.with_no_client_auth().with_cert_resolver(Arc::new(ByName(Arc::clone(current))));
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into(), b"http/1.0".into()];
        config.ticketer = rustls::crypto::ring::Ticketer::new()?;
        Ok::<_, rustls::Error>(Arc::new(config))
    };
    let mut quick = CryptoProvider::clone(&crypto());
    quick.kx_groups.retain(|group| QUICK_GROUPS.contains(&group.name()));
    Ok(TlsAcceptor { with_quick_groups: config_with(Arc::new(quick))?, with_all_groups: config_with(crypto())? })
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
