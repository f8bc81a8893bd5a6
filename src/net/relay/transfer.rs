//! The one loop that moves a request up and its response down, both at once. A WebSocket is two bodies without an end.

use std::future::poll_fn;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::{StatusCode, Version};
use pingora_core::protocols::http::date::get_cached_date;
use tokio::time::timeout;

use super::client::{Client, Closed};
use super::upload::{Upload, UploadState};
use crate::crowd::{CutOff, PlaceWatch};
use crate::handlers::{Exchange, Failure};
use crate::message::http1::ResponseHead;
use crate::message::names::ACCEPT;
use crate::message::{RequestHead, is_event_stream};
use crate::net::connection::{Connection, Streaming};
use crate::net::origin::{OriginConnection, continues_login};
use crate::runtime::{coarse_now, monotonic_now};
use crate::time::Monotonic;

/// A close and a half-close look the same. After either, the origin gets this long for each part of its answer.
const HALF_CLOSED_GRACE: Duration = Duration::from_secs(10);

/// The same, after the client has closed its side of a WebSocket.
const TUNNEL_CLOSING_GRACE: Duration = Duration::from_secs(2);

/// A request that has passed the gate. All attempts to relay it share this.
pub struct Passing<'a> {
    pub connection: &'a Connection,
    pub head: RequestHead<'a>,
    pub client: &'a mut dyn Client,
    pub exchange: &'a Exchange,
    pub tally: &'a mut Tally,
}

/// How far a request has come, for its record.
#[derive(Default)]
pub struct Tally {
    /// When the request last went to the origin.
    asked_at: Option<Monotonic>,
    /// From then until the response's head came, or until the wait for it ended.
    origin_time: Option<Duration>,
    /// Of the final response, once the client has been given its head.
    pub status: Option<StatusCode>,
    /// Of the response's body, as far as the client has been sent it.
    pub bytes: u64,
}

/// What the two messages say about using the origin's connection again.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reuse {
    Allowed,
    /// It is allowed, and the origin asks for the next step of a login.
    LoginGoesOn,
    Never,
}

/// One sending of a request, over one connection.
pub struct Transfer<'t, 'a> {
    passing: &'t mut Passing<'a>,
    upload: &'t mut Upload<'a>,
    origin: &'t mut OriginConnection,
    /// If both messages turn out whole.
    reuse: Reuse,
    /// The client has been given something, and has not taken all of it.
    is_sending: bool,
    has_received: bool,
    client_has_half_closed: bool,
    streaming: Option<Streaming<'a>>,
}

impl<'t, 'a> Transfer<'t, 'a> {
    pub fn new(passing: &'t mut Passing<'a>, upload: &'t mut Upload<'a>, origin: &'t mut OriginConnection) -> Self {
        (passing.tally.asked_at, passing.tally.origin_time) = (Some(monotonic_now()), None);
        Self {
            passing,
            upload,
            origin,
            reuse: Reuse::Never,
            is_sending: false,
            has_received: false,
            client_has_half_closed: false,
            streaming: None,
        }
    }

    /// Ends when the origin has done its part. The last of the response may still be queued for the client.
    pub async fn run(&mut self) -> Result<Reuse, Failure> {
        let (place, watch) = (&self.passing.exchange.place, PlaceWatch::default());
        let outcome = match place.needs_watching() {
            // Boxed, to keep the future of every request small.
            true => Box::pin(self.move_while_watched(&watch)).await,
            false => self.move_both_ways(&watch).await,
        };
        if outcome.as_ref().is_err_and(Failure::is_caused_by_client) && self.status().is_none() && place.is_scarce() {
            let limit = self.passing.exchange.site.config.origin.timeout.0;
            _ = Box::pin(timeout(limit, self.wait_until_origin_stops())).await;
        }
        self.passing.tally.stop_waiting();
        match outcome {
            Ok(()) if self.upload.state() == UploadState::Complete => Ok(self.reuse),
            Ok(()) => Ok(Reuse::Never),
            // The client has its answer, and only the upload has failed.
            Err(_) if self.origin.is_response_complete() => Ok(Reuse::Never),
            Err(_) if self.streaming.is_some() => Err(Failure::StreamEnded),
            Err(failure) => Err(failure),
        }
    }

    async fn move_while_watched(&mut self, watch: &PlaceWatch) -> Result<(), Failure> {
        let place = &self.passing.exchange.place;
        tokio::select! {
            biased;
            outcome = self.move_both_ways(watch) => outcome,
            cause = watch.run(place) => Err(match cause {
                CutOff::SlowRobot => Failure::SlowRobot,
                CutOff::Crowd => Failure::Crowd,
            }),
        }
    }

    async fn move_both_ways(&mut self, watch: &PlaceWatch) -> Result<(), Failure> {
        while !self.is_finished() {
            let mut still_since = None;
            poll_fn(|context| match self.poll_step(context) {
                Poll::Pending => {
                    watch.set_waits_for_client(self.is_sending || self.upload.state() == UploadState::WaitingForClient);
                    self.poll_standstill(context, &mut still_since).map(Err)
                }
                moved => moved,
            })
            .await?;
            if std::mem::take(&mut self.has_received) {
                self.pass_on_received().await?;
            }
        }
        Ok(())
    }

    /// An origin that accepts a request early may still want its body. One that refuses it does not.
    fn is_finished(&self) -> bool {
        let upload_is_over = matches!(self.upload.state(), UploadState::Complete | UploadState::Refused);
        self.origin.is_response_complete()
            && (upload_is_over || !self.status().is_some_and(|status| status.is_success()))
    }

    /// Is ready when anything has moved. Each way gets a turn, so that neither can starve the other.
    fn poll_step(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        let up = self.upload.poll_move(context, self.passing.client, self.origin)?;
        if up.is_ready() && self.upload.state() == UploadState::Complete {
            return Poll::Ready(Ok(()));
        }
        let down = self.poll_download(context)?;
        if up.is_ready() || down.is_ready() {
            return Poll::Ready(Ok(()));
        }
        // A client that closes while its body is awaited shows in reading that body.
        if self.client_has_half_closed || self.upload.state() == UploadState::WaitingForClient {
            return Poll::Pending;
        }
        let closed = ready!(self.passing.client.poll_closed(context));
        // Closing is how a client ends an event stream.
        if closed == Closed::Wholly || self.streaming.is_some() && !self.is_tunnel() {
            return Poll::Ready(Err(Failure::ClientLeft));
        }
        self.client_has_half_closed = true;
        Poll::Ready(Ok(()))
    }

    /// The origin is read only when the client has taken all, so a slow client costs one buffer.
    fn poll_download(&mut self, context: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        if self.is_sending {
            let sent = self.passing.client.poll_send(context, &mut self.passing.tally.bytes)?;
            self.is_sending = sent.is_pending();
            if self.is_sending {
                self.origin.read_less();
            }
            return sent.map(Ok);
        }
        if self.origin.is_response_complete() {
            return Poll::Pending;
        }
        ready!(self.origin.poll_receive(context))?;
        self.has_received = true;
        Poll::Ready(Ok(()))
    }

    /// Is ready when nothing has moved for too long, and says whose fault that is.
    fn poll_standstill(&mut self, context: &mut Context<'_>, since: &mut Option<Monotonic>) -> Poll<Failure> {
        if self.is_sending {
            return Poll::Pending;
        }
        let (patience, failure) = self.patience();
        let deadline = *since.get_or_insert_with(coarse_now) + patience.into();
        self.passing.client.poll_deadline(context, deadline).map(|()| failure)
    }

    fn patience(&self) -> (Duration, Failure) {
        if self.upload.state() == UploadState::WaitingForClient && !self.is_tunnel() {
            return (self.passing.connection.app.limits.body_timeout.0, Failure::BodyTimeout);
        }
        // Some origins hold back the head until the first event, and a browser gives up for good on a 504.
        let is_stream = match self.status() {
            None => {
                self.passing.head.headers.get(ACCEPT).is_some_and(|accept| accept.starts_with(b"text/event-stream"))
            }
            Some(_) => self.streaming.is_some(),
        };
        let config = &self.passing.exchange.site.config.origin;
        let for_origin = if is_stream { config.stream_timeout.0 } else { config.timeout.0 };
        let grace = if self.is_tunnel() { TUNNEL_CLOSING_GRACE } else { HALF_CLOSED_GRACE };
        match self.client_has_half_closed && grace < for_origin {
            true => (grace, Failure::ClientLeft),
            false => (for_origin, Failure::OriginTimeout),
        }
    }

    /// Queues all that has arrived, so that it leaves in one write. For a small response, this happens once.
    async fn pass_on_received(&mut self) -> Result<(), Failure> {
        while self.status().is_none() {
            let Some(bytes) = self.origin.take_head()? else { return Ok(()) };
            let response = ResponseHead::parse(&bytes, self.passing.head.method)?;
            if !response.is_interim() {
                self.pass_on_final_head(&response).await?;
            } else if self.passing.head.version == Version::HTTP_11 {
                self.passing.client.queue_head(&response.for_client(Version::HTTP_11))?;
                self.is_sending = true;
            }
        }
        let part = self.origin.take_body()?;
        self.passing.client.queue_body(part, self.origin.is_response_complete());
        self.is_sending = true;
        Ok(())
    }

    async fn pass_on_final_head(&mut self, response: &ResponseHead<'_>) -> Result<(), Failure> {
        let (connection, status, headers) = (self.passing.connection, response.status, response.headers());
        let starts_tunnel = status == StatusCode::SWITCHING_PROTOCOLS;
        if starts_tunnel && !self.upload.is_websocket {
            return Err(Failure::BadResponse("it switches protocols without being asked"));
        }
        let latency = self.passing.tally.stop_waiting().unwrap_or_default();
        let pass = self.passing.exchange.on_response(&connection.app, status, headers, latency).await;
        self.reuse = match status {
            _ if !response.keeps_alive => Reuse::Never,
            StatusCode::UNAUTHORIZED if continues_login(headers) => Reuse::LoginGoesOn,
            _ => Reuse::Allowed,
        };
        if starts_tunnel {
            self.upload.start_tunnel();
        }
        if starts_tunnel || is_event_stream(headers) {
            self.streaming = Some(connection.start_streaming());
            // It never ends, and is mostly idle.
            self.passing.exchange.place.give_up();
        }
        if connection.app.draining.load(Relaxed) {
            self.passing.client.close_after_response();
        }

        let mut outgoing = response.for_client(self.passing.head.version);
        if !starts_tunnel && (!headers.contains("date") || outgoing.edits.drops("date")) {
            outgoing.edits.set("Date", get_cached_date().as_bytes().to_vec());
        }
        if let Some(cookie) = pass {
            outgoing.edits.append("Set-Cookie", headers, cookie.into_bytes());
            // A shared cache would hand one pass to everybody.
            outgoing.edits.append("Cache-Control", headers, &b"private"[..]);
        }
        self.passing.client.queue_head(&outgoing)?;
        self.passing.tally.status = Some(status);
        self.origin.start_body(response.body_end);
        Ok(())
    }

    /// Most origins finish a page whether or not anybody waits for it. If that freed its place, a client
    /// could have any number of pages under way by hanging up on each.
    async fn wait_until_origin_stops(&mut self) -> Result<(), Failure> {
        if self.upload.state() != UploadState::Complete {
            _ = poll_fn(|context| self.origin.poll_shutdown(context)).await;
        }
        loop {
            match self.origin.take_head()? {
                Some(bytes) if ResponseHead::parse(&bytes, self.passing.head.method)?.is_interim() => {}
                Some(_) => return Ok(()),
                None => poll_fn(|context| self.origin.poll_receive(context)).await?,
            }
        }
    }

    /// `None` until the final head has been passed on.
    fn status(&self) -> Option<StatusCode> {
        self.passing.tally.status
    }

    fn is_tunnel(&self) -> bool {
        self.status() == Some(StatusCode::SWITCHING_PROTOCOLS)
    }
}

impl Tally {
    /// Ends the wait for the response's head, if it has not ended yet.
    pub fn stop_waiting(&mut self) -> Option<Duration> {
        self.origin_time = self.origin_time.or_else(|| Some((monotonic_now() - self.asked_at?).into()));
        self.origin_time
    }
}
