//! Finds a server that takes the request, and sends it the header.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::Version;
use pingora::http::RequestHeader;
use pingora::protocols::http::v1::client::HttpSession;
use pingora::upstreams::peer::HttpPeer;
use tokio::sync::SemaphorePermit;

use super::context::{Relay, spelt};
use super::errors::{connect_failure, header_write_failure};
use super::place_watch::PlaceWatch;
use super::transfer::Transfer;
use super::upload::Upload;
use crate::handlers::Failure;
use crate::message::names::HOST;
use crate::message::{Headers, OutgoingRequest, lines_of, split_url};
use crate::net::batching::YieldOnce;
use crate::net::origin_stream::OriginStream;
use crate::net::shared_stream::SharedStream;
use crate::upstream::Origin;

/// One attempt for each of several servers, and one for a pooled connection that had closed.
const MAX_ATTEMPTS: usize = 8;

/// How far the short path has taken a request.
#[derive(Default)]
pub enum Progress {
    #[default]
    None,
    Chosen(Arc<HttpPeer>),
    Sent(SentRequest),
}

/// It went over a connection from the pool.
pub struct SentRequest {
    pub server: Arc<HttpPeer>,
    /// With all that the origin has answered so far.
    pub stream: OriginStream,
    pub at: Instant,
}

impl<'a> Relay<'a, '_> {
    pub async fn run(&mut self, origin: &Origin, mut progress: Progress) -> Result<(), Failure> {
        let _permit = self.origin_permit().await?;
        let is_idempotent = self.downstream.session.req_header().method.is_idempotent();
        if is_idempotent {
            self.downstream.session.enable_retry_buffering();
        }
        let mut unreachable = Vec::new();
        let mut failure = Failure::NoAddress;
        for _ in 0..MAX_ATTEMPTS {
            let (server, sent) = match std::mem::take(&mut progress) {
                Progress::None => (origin.choose(&unreachable).await, None),
                Progress::Chosen(server) => (Some(server), None),
                Progress::Sent(SentRequest { server, stream, at }) => (Some(server), Some((stream, at))),
            };
            let (Some(server), (stream, sent_at)) = (server, sent.unzip()) else { break };
            let (stream, was_pooled) = match self.connect(&server, stream).await {
                Ok(connected) => connected,
                // Nothing has been sent, so even a POST can go to the next server.
                Err(error) => {
                    unreachable.push(server._address.clone());
                    failure = connect_failure(&server, &error);
                    continue;
                }
            };
            failure = match self.attempt(stream, &server, sent_at).await {
                Ok(()) => return Ok(()),
                Err(failure) => failure,
            };
            let had_closed = matches!(failure, Failure::Broken { had_closed: true, .. });
            if !(was_pooled && had_closed && is_idempotent && self.can_resend()) {
                break;
            }
        }
        Err(failure)
    }

    /// An HTTP/2 connection's further requests share a stock of descriptors, and wait when it is used up.
    async fn origin_permit(&mut self) -> Result<Option<SemaphorePermit<'a>>, Failure> {
        if self.downstream.http1_stream.is_some() {
            return Ok(None);
        }
        let (own, shared) = (&self.connection.own_origin_permit, &self.connection.app.extra_streams);
        if let Ok(permit) = own.try_acquire().or_else(|_| shared.try_acquire()) {
            return Ok(Some(permit));
        }
        tokio::select! {
            permit = own.acquire() => Ok(permit.ok()),
            permit = shared.acquire() => Ok(permit.ok()),
            _ = self.downstream.closed() => Err(Failure::ClientLeft),
            () = tokio::time::sleep(self.exchange.site.config.origin.timeout.0) => Err(Failure::TooManyStreams),
        }
    }

    /// Also says whether the connection comes from the pool.
    async fn connect(&self, server: &HttpPeer, taken: Option<OriginStream>) -> pingora::Result<(OriginStream, bool)> {
        let pool = &self.connection.worker.origin_pool;
        match taken.or_else(|| pool.take(server, Instant::now())) {
            Some(stream) => Ok((stream, true)),
            None => Ok((pool.connect(server).await?, false)),
        }
    }

    fn can_resend(&self) -> bool {
        let session = &self.downstream.session;
        session.response_written().is_none() && !session.retry_buffer_truncated()
    }

    async fn attempt(
        &mut self,
        stream: OriginStream,
        server: &HttpPeer,
        sent_at: Option<Instant>,
    ) -> Result<(), Failure> {
        let stream = SharedStream::http1(stream);
        let mut origin = HttpSession::new(Box::new(stream.clone()));
        if sent_at.is_none() {
            origin.write_timeout = Some(self.exchange.site.config.origin.timeout.0);
            let request = self.outgoing_header().map_err(|_| Failure::BadRequest)?;
            YieldOnce::default().wait().await;
            origin.write_request_header(Box::new(request)).await.map_err(header_write_failure)?;
        }

        let waited = sent_at.map_or(Duration::ZERO, |at| at.elapsed());
        let upload = Upload::new(stream.clone(), self.framing, &mut self.downstream.session);
        if !Transfer::new(self, upload, &PlaceWatch::default(), waited).run(&mut origin).await? {
            return Ok(());
        }
        origin.respect_keepalive();
        let is_reusable = origin.reuse().await.is_some();
        if is_reusable && let Some(stream) = stream.into_inner() {
            self.connection.worker.origin_pool.put(server, stream, Instant::now());
        }
        Ok(())
    }

    /// The origin gets HTTP/1.1 with a plain path and a Host, whichever form the client used.
    fn outgoing_header(&self) -> pingora::Result<RequestHeader> {
        let incoming = self.downstream.session.req_header();
        let mut outgoing = incoming.clone();
        outgoing.set_version(Version::HTTP_11);
        let mut authority = incoming.uri.authority().map(|authority| authority.as_str().as_bytes());
        if let Some((Some(in_target), target)) = split_url(incoming.raw_path()) {
            outgoing.set_raw_path(&target)?;
            authority = Some(in_target);
        }
        let target = self.exchange.forwarding.target(outgoing.raw_path());
        if target.len() < outgoing.raw_path().len() {
            outgoing.set_raw_path(&Vec::from(target))?;
        }
        let usual_host = || self.exchange.site.config.first_concrete_host().unwrap_or("localhost").as_bytes();
        let lines = lines_of(&incoming.headers);
        let host = Headers(&lines).get(HOST).or(authority).unwrap_or_else(usual_host);
        let edits = self.exchange.forwarding.request_edits(&OutgoingRequest {
            headers: Headers(&lines),
            client_version: incoming.version,
            host,
            framing: self.framing,
            is_websocket: self.is_websocket,
            peer: &self.connection.peer,
            loop_mark: &self.connection.app.gate.loop_mark,
        });
        edits.removed.iter().for_each(|name| _ = outgoing.remove_header(name));
        for (name, value) in edits.replaced {
            outgoing.insert_header(spelt(name), &*value)?;
        }
        Ok(outgoing)
    }
}
