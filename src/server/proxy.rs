//! robotgate's part in pingora's request cycle.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use http::header::ACCEPT;
use http::{HeaderName, HeaderValue};
use pingora::http::{RequestHeader, ResponseHeader};
use pingora::modules::http::HttpModules;
use pingora::protocols::l4::socket::SocketAddr;
use pingora::proxy::{FailToProxy, ProxyHttp, ProxyWarnLogContext, Session};
use pingora::upstreams::peer::HttpPeer;
use pingora::{Error, ErrorSource, ErrorType, Result};

use super::accept::Role;
use super::batching::Turn;
use super::connection::{Connection, Streaming};
use super::forwarding::{FORWARDED_PROTO, Findings, Forwarding};
use super::incoming::Asked;
use super::reply::Reply;
use super::{Service, admin, forward_auth};
use crate::gate::now;
use crate::policy::{Passage, Verdict, is_acme_challenge};
use crate::robots::{Case, Target};
use crate::source::Site;
use crate::telemetry::logging::Throttle;
use crate::telemetry::{Rejection, UpstreamError, Visitor};

static KEEP_ALIVE: HeaderName = HeaderName::from_static("keep-alive");

pub struct Proxy(pub Arc<Service>);

pub struct Exchange {
    connection: Arc<Connection>,
    judged: Option<Judged>,
    streaming: Option<Streaming>,
    /// Servers that could not be reached, and why the last could not.
    tried: Vec<SocketAddr>,
    last_failure: Option<Box<Error>>,
    sent: Option<Instant>,
}

struct Judged {
    site: Arc<Site>,
    visitor: Option<Arc<Visitor>>,
    forwarding: Forwarding,
}

impl Proxy {
    /// `None` sends the request on to the origin.
    async fn judge(&self, header: &RequestHeader, exchange: &mut Exchange) -> Option<Reply> {
        let (service, connection) = (&self.0, &exchange.connection);
        let Some(asked) = Asked::of(header) else {
            return Some(service.malformed());
        };
        let snapshot = service.gate.current.load_full();
        let Some(site) = snapshot.route(&asked.host).filter(|site| site.origin.is_some()) else {
            service.counts.reject(Rejection::NoSite);
            return Some(Reply::text(421, "No site is served here under this name.\n"));
        };
        let peer_is_trusted = snapshot.trusted.contains(connection.peer);
        // Before the gate, or following the redirect would be a crawler's second request.
        if let Some(redirect) = self.redirect_to_https(site, header, &asked, connection.is_tls, peer_is_trusted) {
            return Some(redirect);
        }
        let request = asked.request(header, connection, &snapshot);
        let decision = service.gate.decide_shared(&snapshot, site, &request).await;
        let visitor = service.record(&snapshot, site, &request, &decision);
        let own_file = decision
            .rules
            .filter(|_| site.policy.serves_robots && decision.verdict == Verdict::Pass(Passage::RobotsTxt));
        if let Some(reply) = own_file.map(|rules| Reply::robots_txt(&rules.bytes)).or_else(|| Reply::of(&decision)) {
            site.tally.count_bytes(decision.identity.class, visitor.as_deref(), reply.body.len() as u64);
            return Some(reply);
        }
        let forwarding = Forwarding {
            findings: Findings::of(&decision),
            client: request.address.unwrap_or(connection.peer),
            peer_is_trusted,
            address_header: snapshot.config.client_address_header.0.clone(),
        };
        exchange.judged = Some(Judged { site: Arc::clone(site), visitor, forwarding });
        None
    }

    fn redirect_to_https(
        &self,
        site: &Site,
        header: &RequestHeader,
        asked: &Asked,
        is_tls: bool,
        peer_is_trusted: bool,
    ) -> Option<Reply> {
        // Without a certificate, the redirect would lead people to a failed handshake.
        site.config
            .tls
            .as_ref()
            .filter(|tls| tls.redirect && !is_tls && site.certificate.is_some() && !asked.host.is_empty())?;
        let was_https = peer_is_trusted
            && header.headers.get(&FORWARDED_PROTO).is_some_and(|proto| proto.as_bytes().starts_with(b"https"));
        if was_https || is_acme_challenge(&Target::new(&asked.target, Case::Sensitive)) {
            return None;
        }
        let port = if self.0.https_port == 443 { String::new() } else { format!(":{}", self.0.https_port) };
        let location = [format!("https://{}{port}", asked.host).as_bytes(), &asked.target].concat();
        Some(Reply::redirect(&header.method, HeaderValue::try_from(location).ok()?))
    }
}

#[async_trait]
impl ProxyHttp for Proxy {
    type CTX = Exchange;

    fn new_ctx(&self) -> Exchange {
        let connection = Connection::current();
        connection.deadlines.header_arrived();
        Exchange { connection, judged: None, streaming: None, tried: Vec::new(), last_failure: None, sent: None }
    }

    /// Even switched off, the compression module would be built for each request.
    fn init_downstream_modules(&self, _modules: &mut HttpModules) {}

    async fn request_filter(&self, session: &mut Session, exchange: &mut Exchange) -> Result<bool> {
        let service = &self.0;
        if service.draining.load(Relaxed) {
            session.set_keepalive(None);
        }
        if session.is_http2() {
            // A client that withholds flow-control credit stalls a stream without stalling the socket.
            session.set_write_timeout(Some(service.limits.write_timeout.0));
        }
        let header = session.req_header();
        let reply = match exchange.connection.role {
            Role::Proxy => self.judge(header, exchange).await,
            Role::ForwardAuth => Some(Box::pin(forward_auth::answer(service, header, &exchange.connection)).await),
            Role::Admin => Some(Box::pin(admin::answer(service, header)).await),
        };
        if let Some(reply) = reply {
            reply.send(session, &exchange.connection).await.map_err(|error| error.into_down())?;
            return Ok(true);
        }
        let wants_events =
            session.get_header(ACCEPT).is_some_and(|accept| accept.as_bytes().starts_with(b"text/event-stream"));
        let is_tunnel = session.is_upgrade_req();
        if wants_events || is_tunnel {
            exchange.streaming = Some(exchange.connection.stream(service));
        }
        let is_stream = exchange.streaming.is_some();
        // A client may close its sending side and still want the answer; for a stream, it has left.
        session.set_abort_on_close(is_stream);
        // A tunnel's silence is timed on the origin's side, where traffic either way restarts the clock.
        session.set_read_timeout((!is_tunnel).then_some(service.limits.body_timeout.0));
        Ok(false)
    }

    async fn upstream_peer(&self, _session: &mut Session, exchange: &mut Exchange) -> Result<Box<HttpPeer>> {
        let site = &exchange.judged()?.site;
        let chosen = match &site.origin {
            Some(origin) => origin.choose(&exchange.tried).await,
            None => None,
        };
        let stream_timeout = site.config.origin.stream_timeout.0;
        let Some(mut peer) = chosen else {
            let mut error = exchange
                .last_failure
                .take()
                .unwrap_or_else(|| Error::explain(ErrorType::ConnectNoRoute, "its name has no address"));
            error.set_retry(false);
            return Err(error.into_up());
        };
        if exchange.streaming.is_some() {
            peer.options.read_timeout = Some(stream_timeout);
        }
        Ok(peer)
    }

    /// Nothing has been sent, so even a POST can go to the next server.
    fn fail_to_connect(
        &self,
        _session: &mut Session,
        peer: &HttpPeer,
        exchange: &mut Exchange,
        error: Box<Error>,
    ) -> Box<Error> {
        exchange.tried.push(peer._address.clone());
        let mut retry = Error::new_up(error.etype.clone());
        retry.set_retry(true);
        exchange.last_failure = Some(error);
        retry
    }

    async fn upstream_request_filter(
        &self,
        session: &mut Session,
        request: &mut RequestHeader,
        exchange: &mut Exchange,
    ) -> Result<()> {
        exchange.sent = Some(Instant::now());
        let Judged { site, forwarding, .. } = exchange.judged()?;
        forwarding.rewrite(request, session.req_header().version, &exchange.connection, site)?;
        Turn::default().wait().await;
        Ok(())
    }

    async fn request_body_filter(
        &self,
        _session: &mut Session,
        body: &mut Option<Bytes>,
        end_of_stream: bool,
        _exchange: &mut Exchange,
    ) -> Result<()> {
        // pingora would write an empty last frame as a second end of the body, which the origin
        // takes for the start of the next request on that connection: someone else's.
        body.take_if(|body| end_of_stream && body.is_empty());
        Ok(())
    }

    async fn response_filter(
        &self,
        session: &mut Session,
        response: &mut ResponseHeader,
        exchange: &mut Exchange,
    ) -> Result<()> {
        let interim = response.status.is_informational() && response.status != 101;
        // `100 Continue` asks for the body, so it must not count as answering before the body.
        session.set_close_on_response_before_downstream_finish(!interim);
        if interim {
            return Ok(());
        }
        response.remove_header(&KEEP_ALIVE);
        if self.0.draining.load(Relaxed) {
            session.set_keepalive(None);
        }
        let latency = exchange.sent.map_or(Duration::ZERO, |sent| sent.elapsed());
        exchange.judged()?.site.tally.count_upstream_response(response.status.as_u16(), latency);
        Ok(())
    }

    async fn fail_to_proxy(&self, session: &mut Session, error: &Error, exchange: &mut Exchange) -> FailToProxy {
        static FAILING: Throttle = Throttle::every(5);
        let timed_out = matches!(
            error.etype,
            ErrorType::ConnectTimedout
                | ErrorType::TLSHandshakeTimedout
                | ErrorType::ReadTimedout
                | ErrorType::WriteTimedout
        );
        let reply = match (&error.esource, timed_out) {
            (ErrorSource::Downstream, true) => Reply::text(408, "The request's body took too long.\n"),
            (ErrorSource::Downstream, false) => Reply::text(400, "The request is malformed.\n"),
            (_, true) => Reply::text(504, "The site's server took too long to answer.\n"),
            (_, false) => Reply::text(502, "The site's server cannot be reached.\n"),
        };
        let answered = session
            .response_written()
            .is_some_and(|response| !response.status.is_informational() || response.status == 101);
        // Tunnels and streams end in every way, and that is no fault of the origin.
        let at_fault = error.esource != ErrorSource::Downstream && !(answered && exchange.streaming.is_some());
        if let Some(Judged { site, .. }) = exchange.judged.as_ref().filter(|_| at_fault) {
            site.tally.count_upstream_error(match exchange.sent {
                _ if timed_out => UpstreamError::Timeout,
                None => UpstreamError::Connect,
                Some(_) => UpstreamError::Broken,
            });
            if FAILING.allows(now()) {
                tracing::error!("site {}: the upstream failed: {}", site.name, describe(error, exchange.tried.last()));
            }
        }
        let error_code = reply.header.status.as_u16();
        if !answered {
            session.set_keepalive(None);
            _ = reply.send(session, &exchange.connection).await;
            // For HTTP/2 this would reset the stream that has just been answered.
            if !session.is_http2() {
                session.shutdown().await;
            }
        }
        FailToProxy { error_code, can_reuse_downstream: false }
    }

    async fn logging(&self, session: &mut Session, _error: Option<&Error>, exchange: &mut Exchange) {
        if let Some(Judged { site, visitor, forwarding }) = &exchange.judged {
            site.tally.count_bytes(forwarding.findings.class, visitor.as_deref(), session.body_bytes_sent() as u64);
        }
    }

    fn suppress_error_log(&self, _session: &Session, _exchange: &Exchange, _error: &Error) -> bool {
        !tracing::enabled!(tracing::Level::DEBUG)
    }

    fn suppress_proxy_warn_log(
        &self,
        _session: &Session,
        _exchange: &Exchange,
        _error: &Error,
        _context: ProxyWarnLogContext,
    ) -> bool {
        true
    }
}

impl Exchange {
    fn judged(&self) -> Result<&Judged> {
        self.judged.as_ref().ok_or_else(|| Error::explain(ErrorType::InternalError, "an unjudged request was proxied"))
    }
}

fn describe(error: &Error, server: Option<&SocketAddr>) -> String {
    let cause = error.root_cause().to_string();
    server.map_or_else(|| cause.trim().into(), |server| format!("{server}: {}", cause.trim()))
}
