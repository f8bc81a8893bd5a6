//! One client connection, from its first byte to pingora and past its deadlines.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use async_trait::async_trait;
use http::HeaderValue;
use pingora::apps::{HttpServerApp, HttpServerOptions, ReusedHttpStream, ServerApp};
use pingora::protocols::http::ServerSession;
use pingora::proxy::HttpProxy;
use pingora::server::ShutdownWatch;
use socket2::Socket;
use tokio::io::BufReader;
use tokio::net::{TcpStream, UnixStream};

use super::accept::{Listener, Role};
use super::proxy::Proxy;
use super::wire::{Deadlines, Duplex, Wire};
use super::{Service, proxy_protocol};
use crate::gate::now;
use crate::telemetry::Rejection;
use crate::telemetry::logging::Throttle;

/// A peer on a Unix socket is on this machine, and is trusted if 127.0.0.1 is.
const LOCAL_PEER: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);

tokio::task_local! {
    /// pingora has no place for a connection's own facts that both HTTP versions can reach.
    static CURRENT: Arc<Connection>;
}

pub struct Connection {
    pub role: Role,
    pub is_tls: bool,
    /// The PROXY header's source where there is one.
    pub peer: IpAddr,
    pub peer_text: HeaderValue,
    pub deadlines: Arc<Deadlines>,
    streams: AtomicUsize,
}

/// Marks a connection as carrying a WebSocket or an event stream, until it is dropped.
pub struct Streaming(Arc<Connection>, Arc<Service>);

/// pingora's proxy, seen from one HTTP/2 connection, whose streams are tasks of their own.
struct Http2 {
    proxy: Arc<HttpProxy<Proxy>>,
    connection: Arc<Connection>,
    options: HttpServerOptions,
}

pub async fn serve(
    service: &Service,
    proxy: &Arc<HttpProxy<Proxy>>,
    listener: Arc<Listener>,
    socket: Socket,
    peer: Option<IpAddr>,
    shutdown: &ShutdownWatch,
) {
    let deadlines = Arc::new(Deadlines::new(&service.limits));
    let work = async {
        let (stream, peer, is_h2) = Box::pin(open(service, &listener, socket, peer)).await?;
        let peer_text = HeaderValue::try_from(peer.to_string()).expect("an address is a valid header value");
        let (role, is_tls, streams) = (listener.role, listener.tls.is_some(), AtomicUsize::new(0));
        let connection =
            Arc::new(Connection { role, is_tls, peer, peer_text, deadlines: Arc::clone(&deadlines), streams });
        let wire = Box::new(Wire::new(stream, is_h2, Arc::clone(&deadlines)));
        if is_h2 {
            let mut options = HttpServerOptions::default();
            options.h2_idle_timeout = Some(service.limits.idle_timeout.0);
            Arc::new(Http2 { proxy: Arc::clone(proxy), connection, options }).process_new(wire, shutdown).await;
        } else {
            CURRENT.scope(connection, serve_http1(proxy, wire, &deadlines, shutdown)).await;
        }
        if deadlines.header_was_too_large() { Err(Some(Rejection::HeaderTooLarge)) } else { Ok(()) }
    };
    let outcome = tokio::select! {
        biased;
        outcome = work => outcome,
        was_idle = deadlines.passed() => Err((!was_idle).then_some(Rejection::Timeout)),
    };
    if let Err(Some(rejection)) = outcome {
        service.counts.reject(rejection);
    }
}

async fn serve_http1(proxy: &Arc<HttpProxy<Proxy>>, wire: Box<Wire>, deadlines: &Deadlines, shutdown: &ShutdownWatch) {
    let mut session = ServerSession::new_http1(wire);
    // Zero is no timeout: the connection's own deadlines do that job, for a whole header at once.
    session.set_keepalive(Some(0));
    session.set_pipelining_enabled(true);
    while let Some((wire, settings)) = proxy.process_new_http(session, shutdown).await.map(ReusedHttpStream::consume) {
        deadlines.expect_next_header();
        session = ServerSession::new_http1(wire);
        if let Some(settings) = settings {
            settings.apply_to_session(&mut session);
        }
    }
}

/// Gives the stream that HTTP runs over, the client's address, and whether HTTP/2 was agreed.
async fn open(
    service: &Service,
    listener: &Listener,
    socket: Socket,
    peer: Option<IpAddr>,
) -> Result<(Duplex, IpAddr, bool), Option<Rejection>> {
    static UNTRUSTED: Throttle = Throttle::every(60);
    let stream: std::io::Result<Duplex> = match peer {
        Some(_) => {
            socket.set_tcp_nodelay(true).and_then(|()| TcpStream::from_std(socket.into())).map(|tcp| Box::new(tcp) as _)
        }
        None => UnixStream::from_std(socket.into()).map(|unix| Box::new(unix) as _),
    };
    let (mut stream, mut peer) = (stream.map_err(|_| None)?, peer.unwrap_or(LOCAL_PEER));
    if listener.proxy_protocol {
        if !service.gate.current.load().trusted.contains(peer) {
            if UNTRUSTED.allows(now()) {
                tracing::warn!(
                    "{peer} is turned away from a PROXY protocol listener; if it is your load balancer, add it to trusted_proxies"
                );
            }
            return Err(Some(Rejection::ProxyProtocol));
        }
        let mut buffered = BufReader::with_capacity(256, stream);
        peer = proxy_protocol::read_source(&mut buffered).await.map_err(|_| Rejection::ProxyProtocol)?.unwrap_or(peer);
        stream = Box::new(buffered);
    }
    let Some(acceptor) = &listener.tls else { return Ok((stream, peer, false)) };
    let stream = acceptor.accept(stream).await.map_err(|_| Rejection::Tls)?;
    let is_h2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
    Ok((Box::new(stream), peer, is_h2))
}

impl Connection {
    /// The connection whose request pingora has just read.
    pub fn current() -> Arc<Self> {
        CURRENT.get()
    }

    pub fn stream(self: &Arc<Self>, service: &Arc<Service>) -> Streaming {
        if self.streams.fetch_add(1, Relaxed) == 0 {
            service.streaming.fetch_add(1, Relaxed);
        }
        Streaming(Arc::clone(self), Arc::clone(service))
    }
}

impl Drop for Streaming {
    fn drop(&mut self) {
        if self.0.streams.fetch_sub(1, Relaxed) == 1 {
            self.1.streaming.fetch_sub(1, Relaxed);
        }
    }
}

#[async_trait]
impl HttpServerApp for Http2 {
    async fn process_new_http(
        self: &Arc<Self>,
        session: ServerSession,
        shutdown: &ShutdownWatch,
    ) -> Option<ReusedHttpStream> {
        CURRENT.scope(Arc::clone(&self.connection), self.proxy.process_new_http(session, shutdown)).await
    }

    fn server_options(&self) -> Option<&HttpServerOptions> {
        Some(&self.options)
    }
}
