//! After a request's header has gone out: moves its body up and the response down, both at once.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use bytes::Bytes;
use http::header::CONTENT_LENGTH;
use http::{StatusCode, Version};
use pingora_core::protocols::http::HttpTask;
use pingora_core::protocols::http::v1::client::HttpSession;
use pingora_http::ResponseHeader;
use tokio::io::AsyncWriteExt;

use super::context::{Relay, spelt};
use super::errors::origin_failure;
use super::tunnel;
use super::upload::{Upload, UploadState};
use crate::crowd::PlaceWatch;
use crate::handlers::Failure;
use crate::message::{Headers, is_event_stream, lines_of, response_edits};
use crate::net::connection::Streaming;
use crate::net::downstream::{ClientEvent, flush};
use crate::net::login::continues_login;

/// A close and a half-close look the same. After either, the origin gets this long for each part of its answer.
const HALF_CLOSED_GRACE: Duration = Duration::from_secs(10);

/// What the origin's connection may carry after a transfer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reuse {
    ForAnyone,
    ForNextLoginStep,
    /// A message is not whole, or the connection may be logged in. That cannot be kept even for the same client's
    /// connection, which may be that of a front end that nobody has told us of.
    Never,
}

pub struct Transfer<'r, 'a, 'c> {
    relay: &'r mut Relay<'a, 'c>,
    upload: Upload,
    watch: &'r PlaceWatch,
    sent: Instant,
    /// For the response's header, on the short path.
    waited: Duration,
    /// Of the final response, once its header has come.
    status: Option<StatusCode>,
    response_is_complete: bool,
    /// If both messages turn out whole.
    reuse: Reuse,
    /// Part of the response waits in the client's buffer.
    needs_flush: bool,
    client_has_half_closed: bool,
    streaming: Option<Streaming<'a>>,
}

impl<'r, 'a, 'c> Transfer<'r, 'a, 'c> {
    /// `sent_at` is for a request that the short path has sent.
    pub fn new(relay: &'r mut Relay<'a, 'c>, upload: Upload, watch: &'r PlaceWatch, sent_at: Option<Instant>) -> Self {
        let now = Instant::now();
        let sent = sent_at.unwrap_or(now);
        (relay.tally.asked_at, relay.tally.origin_time) = (Some(sent), None);
        Self {
            relay,
            upload,
            watch,
            sent,
            waited: now - sent,
            status: None,
            response_is_complete: false,
            reuse: Reuse::Never,
            needs_flush: false,
            client_has_half_closed: false,
            streaming: None,
        }
    }

    pub async fn run(mut self, origin: &mut HttpSession) -> Result<Reuse, Failure> {
        let (watch, mut place) = (self.watch, self.relay.place.take());
        let outcome = tokio::select! {
            biased;
            outcome = self.move_both_ways(origin) => outcome,
            () = watch.run(&mut place) => Err(Failure::SlowRobot),
        };
        if place.is_some() && self.status.is_none() && outcome.as_ref().is_err_and(Failure::is_caused_by_client) {
            Box::pin(self.wait_until_origin_stops(origin)).await;
        }
        self.relay.tally.stop_waiting();
        self.relay.place = place;
        outcome
    }

    /// Most origins finish a page whether or not anybody waits for it. If that freed its place, a robot
    /// could have any number of pages under way by hanging up on each.
    async fn wait_until_origin_stops(&mut self, origin: &mut HttpSession) {
        let limit = self.relay.exchange.site.config.origin.timeout.0;
        let stopped = async {
            if self.upload.state != UploadState::Complete {
                _ = self.upload.origin.shutdown().await;
            }
            while let Ok(HttpTask::Header(header, _)) = origin.read_response_task().await
                && header.status.is_informational()
            {}
        };
        _ = tokio::time::timeout(limit, stopped).await;
    }

    async fn move_both_ways(&mut self, origin: &mut HttpSession) -> Result<Reuse, Failure> {
        while !self.is_finished() {
            match self.step(origin).await {
                Ok(()) if self.status == Some(StatusCode::SWITCHING_PROTOCOLS) => return self.tunnel(origin).await,
                Ok(()) => {}
                // The client has its answer, and only the upload has failed.
                Err(_) if self.response_is_complete => return Ok(Reuse::Never),
                Err(_) if self.streaming.is_some() => return Err(Failure::StreamEnded),
                Err(failure) => return Err(failure),
            }
        }
        Ok(if self.upload.state == UploadState::Complete { self.reuse } else { Reuse::Never })
    }

    /// An origin that accepts a request early may still want its body. One that refuses it does not.
    fn is_finished(&self) -> bool {
        let upload_is_over = matches!(self.upload.state, UploadState::Complete | UploadState::Refused);
        self.response_is_complete && (upload_is_over || !self.status.is_some_and(|status| status.is_success()))
    }

    /// Waits for whichever side can go on. Each wait may be cancelled without losing a byte.
    async fn step(&mut self, origin: &mut HttpSession) -> Result<(), Failure> {
        let wants_body = self.upload.state == UploadState::WaitingForClient;
        let (patience, on_timeout) = self.timeout();
        let http1_stream = self.relay.downstream.http1_stream();
        self.watch.set_waits_for_client(wants_body || self.needs_flush);
        tokio::select! {
            biased;
            part = origin.read_response_task(), if !self.response_is_complete => {
                self.pass_on(part.map_err(origin_failure)?).await
            }
            // After the origin, so that parts that have arrived together leave in one write.
            flushed = flush(http1_stream), if self.needs_flush => {
                self.needs_flush = false;
                flushed.then_some(()).ok_or(Failure::ClientLeft)
            }
            () = self.upload.send_some(), if self.upload.is_sending() => Ok(()),
            event = self.relay.downstream.next_event(wants_body), if wants_body || !self.client_has_half_closed => {
                self.on_client_event(event)
            }
            () = tokio::time::sleep(patience) => Err(on_timeout),
        }
    }

    /// How long everything may stand still, and whose fault that is.
    fn timeout(&self) -> (Duration, Failure) {
        let config = &self.relay.exchange.site.config.origin;
        let for_origin = match self.status {
            None => self.relay.header_timeout().saturating_sub(self.waited),
            Some(_) if self.streaming.is_some() => config.stream_timeout.0,
            Some(_) => config.timeout.0,
        };
        if self.upload.state == UploadState::WaitingForClient {
            (self.relay.connection.app.limits.body_timeout.0, Failure::BodyTimeout)
        } else if self.needs_flush {
            (self.relay.connection.app.limits.write_timeout.0, Failure::ClientLeft)
        } else if self.client_has_half_closed && HALF_CLOSED_GRACE < for_origin {
            (HALF_CLOSED_GRACE, Failure::ClientLeft)
        } else {
            (for_origin, Failure::OriginTimeout)
        }
    }

    fn on_client_event(&mut self, event: ClientEvent) -> Result<(), Failure> {
        match event {
            ClientEvent::Body(part, is_last) => {
                self.relay.keep_for_resending(&part);
                self.upload.queue(part, is_last);
            }
            ClientEvent::BadBody => return Err(Failure::BadRequest),
            ClientEvent::HalfClosed if self.streaming.is_none() => self.client_has_half_closed = true,
            // Closing is how a client ends an event stream.
            ClientEvent::HalfClosed | ClientEvent::Left => return Err(Failure::ClientLeft),
        }
        Ok(())
    }

    async fn pass_on(&mut self, part: HttpTask) -> Result<(), Failure> {
        let is_end = part.is_end();
        match part {
            HttpTask::Header(header, _) => self.pass_on_header(header, is_end).await?,
            HttpTask::Body(part, _) => self.pass_on_body(part.unwrap_or_default(), is_end).await?,
            HttpTask::Failed(error) => return Err(origin_failure(error)),
            _ => self.pass_on_body(Bytes::new(), is_end).await?,
        }
        (self.response_is_complete, self.needs_flush) = (is_end, !is_end);
        if is_end && let Some(client) = self.relay.downstream.http1_stream() {
            client.lock().is_in_unframed_body = false;
        }
        Ok(())
    }

    async fn pass_on_header(&mut self, mut header: Box<ResponseHeader>, is_end: bool) -> Result<(), Failure> {
        let is_interim = header.status.is_informational() && header.status != StatusCode::SWITCHING_PROTOCOLS;
        if is_interim && self.relay.downstream.request().version == Version::HTTP_10 {
            return Ok(());
        }
        self.rewrite(&mut header, !is_end)?;
        if !is_interim {
            self.on_final_header(&header).await;
        }
        self.watch.set_waits_for_client(true);
        self.relay.downstream.send_header(header, is_end).await?;
        self.relay.tally.status = self.status;
        Ok(())
    }

    async fn pass_on_body(&mut self, part: Bytes, is_end: bool) -> Result<(), Failure> {
        self.watch.set_waits_for_client(true);
        self.relay.downstream.send_body(part, is_end, &mut self.relay.tally.bytes).await
    }

    fn rewrite(&self, header: &mut ResponseHeader, has_body: bool) -> Result<(), Failure> {
        if header.status == StatusCode::SWITCHING_PROTOCOLS && !self.relay.is_websocket {
            return Err(Failure::BadResponse("it switches protocols without being asked"));
        }
        let client_version = self.relay.downstream.request().version;
        let edits = response_edits(header.status, Headers(&lines_of(&header.headers)), has_body, client_version)
            .map_err(|_| Failure::BadResponse("it uses a transfer coding other than chunked"))?;
        header.set_version(Version::HTTP_11);
        edits.removed.iter().for_each(|name| _ = header.remove_header(name));
        edits
            .replaced
            .into_iter()
            .try_for_each(|(name, value)| header.insert_header(spelt(name), &*value))
            .map_err(origin_failure)
    }

    async fn on_final_header(&mut self, header: &ResponseHeader) {
        let connection = self.relay.connection;
        let latency = self.sent.elapsed();
        (self.status, self.relay.tally.origin_time) = (Some(header.status), Some(latency));
        let lines = lines_of(&header.headers);
        self.reuse = match header.status {
            _ if !self.relay.logs_in => Reuse::ForAnyone,
            StatusCode::UNAUTHORIZED if continues_login(Headers(&lines)) => Reuse::ForNextLoginStep,
            _ => Reuse::Never,
        };
        self.relay.exchange.on_response(&connection.app, header.status, Headers(&lines), latency).await;
        if header.status == StatusCode::SWITCHING_PROTOCOLS || is_event_stream(Headers(&lines)) {
            self.streaming = Some(connection.start_streaming());
            self.watch.set_stream();
        }
        let ends_by_closing =
            self.relay.downstream.request().version == Version::HTTP_10 && !header.headers.contains_key(CONTENT_LENGTH);
        if ends_by_closing && let Some(client) = self.relay.downstream.http1_stream() {
            client.lock().is_in_unframed_body = header.status != StatusCode::SWITCHING_PROTOCOLS;
        }
        if ends_by_closing || connection.app.draining.load(Relaxed) {
            self.relay.downstream.close_after_response();
        }
    }

    async fn tunnel(&mut self, origin: &mut HttpSession) -> Result<Reuse, Failure> {
        let client = self.relay.downstream.http1_stream().ok_or(Failure::ClientLeft)?;
        let silence = self.relay.exchange.site.config.origin.stream_timeout.0;
        let (to_origin, sent_bytes) = (self.upload.origin.clone(), &mut self.relay.tally.bytes);
        Box::pin(tunnel::run(client.clone(), origin, to_origin, silence, sent_bytes)).await;
        Ok(Reuse::Never)
    }
}
