//! Finds a server that takes the request, and sends it the header.

use std::sync::Arc;
use std::time::Instant;

use http::Version;
use pingora_core::protocols::http::v1::client::HttpSession;
use pingora_core::upstreams::peer::HttpPeer;
use pingora_http::RequestHeader;
use tokio::sync::SemaphorePermit;

use super::context::{Relay, spelt};
use super::errors::{connect_failure, header_write_failure};
use super::transfer::{Reuse, Transfer};
use super::upload::Upload;
use crate::crowd::PlaceWatch;
use crate::handlers::Failure;
use crate::message::names::HOST;
use crate::message::{Headers, OutgoingRequest, lines_of, split_url};
use crate::net::batching::YieldOnce;
use crate::net::origin_stream::OriginStream;
use crate::net::shared_stream::SharedStream;
use crate::upstream::Origin;

/// So many servers are tried at most, while none can be reached.
const MAX_SERVERS_TRIED: usize = 8;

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

/// A connection to a server, for one sending of the request.
struct Attempt {
    server: Arc<HttpPeer>,
    stream: SharedStream<OriginStream>,
    was_pooled: bool,
    /// If the short path has sent the request already.
    sent_at: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pooled {
    Allowed,
    Avoided,
}

impl Attempt {
    fn new(server: Arc<HttpPeer>, stream: OriginStream, was_pooled: bool) -> Self {
        Self { server, stream: SharedStream::new(stream), was_pooled, sent_at: None }
    }
}

impl<'a> Relay<'a, '_> {
    /// Sends the request twice at most, however many servers and pooled connections there are (RFC 9110 section 9.2.2).
    pub async fn run(&mut self, origin: &Origin, progress: Progress) -> Result<(), Failure> {
        let _permit = self.origin_permit().await?;
        let pool = &self.connection.worker.origin_pool;
        let mut attempt = match progress {
            Progress::Sent(SentRequest { server, stream, at }) => {
                Attempt { sent_at: Some(at), ..Attempt::new(server, stream, true) }
            }
            Progress::Chosen(server) => self.connect(origin, Some(server), Pooled::Allowed).await?,
            Progress::None => match self.login_owner().and_then(|owner| pool.take_login(&owner)) {
                Some((server, stream)) => Attempt::new(server, stream, true),
                None => self.connect(origin, None, Pooled::Allowed).await?,
            },
        };
        loop {
            let failure = match self.send(&attempt).await {
                Ok(reuse) => {
                    self.put_away(attempt, reuse);
                    return Ok(());
                }
                Err(failure) => failure,
            };
            // Only a pooled connection can have died before the request came, so the second attempt is the last.
            let had_closed = matches!(failure, Failure::Broken { had_closed: true, .. });
            if !attempt.was_pooled || !had_closed || attempt.stream.lock().has_answered {
                return Err(failure);
            }
            pool.close_all_to(&attempt.server);
            if self.kept_body.is_none() {
                return Err(failure);
            }
            drop(attempt.stream);
            attempt = self.connect(origin, Some(attempt.server), Pooled::Avoided).await?;
        }
    }

    /// An HTTP/2 connection's further requests share a stock of descriptors, and wait when it is used up.
    async fn origin_permit(&mut self) -> Result<Option<SemaphorePermit<'a>>, Failure> {
        if self.downstream.http1_stream().is_some() {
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

    /// Starts with `chosen`. Nothing is sent here, so even a POST can go on to the next server.
    async fn connect(
        &mut self,
        origin: &Origin,
        mut chosen: Option<Arc<HttpPeer>>,
        pooled: Pooled,
    ) -> Result<Attempt, Failure> {
        let pool = &self.connection.worker.origin_pool;
        let (mut unreachable, mut failure) = (Vec::new(), Failure::NoAddress);
        while unreachable.len() < MAX_SERVERS_TRIED {
            if chosen.is_none() {
                chosen = origin.choose(&unreachable).await;
            }
            let Some(server) = chosen.take() else { break };
            if pooled == Pooled::Allowed
                && let Some(stream) = pool.take(&server, Instant::now())
            {
                return Ok(Attempt::new(server, stream, true));
            }
            match pool.connect(&server).await {
                Ok(stream) => return Ok(Attempt::new(server, stream, false)),
                Err(error) => {
                    unreachable.push(server._address.clone());
                    failure = connect_failure(&server, &error);
                }
            }
        }
        Err(failure)
    }

    async fn send(&mut self, attempt: &Attempt) -> Result<Reuse, Failure> {
        let mut origin = HttpSession::new(Box::new(attempt.stream.clone()));
        if attempt.sent_at.is_none() {
            origin.write_timeout = Some(self.exchange.site.config.origin.timeout.0);
            let request = self.outgoing_header().map_err(|_| Failure::BadRequest)?;
            YieldOnce::default().wait().await;
            origin.write_request_header(Box::new(request)).await.map_err(header_write_failure)?;
        }
        let (read, is_all) = (self.kept_body.as_deref().unwrap_or_default(), self.downstream.is_body_done());
        let upload = Upload::new(attempt.stream.clone(), self.framing, read, is_all);
        let reuse = Transfer::new(self, upload, &PlaceWatch::default(), attempt.sent_at).run(&mut origin).await?;
        if reuse == Reuse::Never {
            return Ok(reuse);
        }
        origin.respect_keepalive();
        Ok(origin.reuse().await.map_or(Reuse::Never, |_| reuse))
    }

    fn put_away(&self, attempt: Attempt, reuse: Reuse) {
        let (pool, now) = (&self.connection.worker.origin_pool, Instant::now());
        let Some(stream) = attempt.stream.into_inner() else { return };
        match (reuse, self.login_owner()) {
            (Reuse::ForAnyone, _) => pool.put(&attempt.server, stream, now),
            (Reuse::ForNextLoginStep, Some(owner)) => pool.put_login(owner, attempt.server, stream, now),
            _ => {}
        }
    }

    /// The origin gets HTTP/1.1 with a plain path and a Host, whichever form the client used.
    fn outgoing_header(&self) -> pingora_core::Result<RequestHeader> {
        let incoming = self.downstream.request();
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
