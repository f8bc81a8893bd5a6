//! pingora's reader of HTTP/1 requests. It takes each one that has a body, an upgrade or anything doubtful, which is
//! where requests are smuggled. It only reads: the response is written past it.

use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use async_trait::async_trait;
use bytes::{Bytes, BytesMut};
use http::Method;
use http::header::{CONTENT_LENGTH, EXPECT, TRANSFER_ENCODING};
use parking_lot::{Mutex, MutexGuard};
use pingora_core::protocols::http::v1::server::HttpSession;
use pingora_core::protocols::raw_connect::ProxyDigest;
use pingora_core::protocols::{
    GetProxyDigest, GetSocketDigest, GetTimingDigest, Peek, Shutdown, SocketDigest, Ssl, TimingDigest, UniqueID,
};
use pingora_http::RequestHeader;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use super::stream::ClientStream;
use crate::handlers::Failure;
use crate::message::http1::{ChunkParser, with_escaped_target};

/// A body up to this size that nobody wants is read and dropped, which keeps the connection.
const MAX_DRAINED_BYTES: u64 = 64 << 10;
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

/// The body of a request whose head pingora has read.
pub struct Session {
    reader: HttpSession,
    stream: SharedStream,
    is_worth_draining: bool,
}

impl Session {
    /// `None` if the request is malformed.
    pub async fn read_head(head: BytesMut, stream: &SharedStream) -> Option<(RequestHeader, Self)> {
        let mut reader = HttpSession::new(Box::new(stream.clone()));
        // The connection's own deadlines and the relay do all timing.
        reader.set_read_timeout(None);
        reader.set_total_drain_timeout(Some(DRAIN_TIMEOUT));
        reader.set_pipelining_enabled(true);
        reader.set_pipelined_prefix(with_escaped_target(head));
        reader.read_request().await.ok()??;
        stream.lock().chunk_check = reader.get_header(TRANSFER_ENCODING).map(|_| ChunkParser::default());

        // The reader looks at the header for the last time here. The relay borrows that while it reads the body.
        reader.is_body_done();
        let header =
            std::mem::replace(reader.req_header_mut(), RequestHeader::build_no_case(Method::GET, b"/", Some(0)).ok()?);
        let length = header.headers.get(CONTENT_LENGTH).and_then(|length| length.to_str().ok()?.parse::<u64>().ok());
        let is_worth_draining =
            length.is_some_and(|length| length <= MAX_DRAINED_BYTES) && !header.headers.contains_key(EXPECT);
        Some((header, Self { reader, stream: stream.clone(), is_worth_draining }))
    }

    pub fn is_body_read(&mut self) -> bool {
        self.reader.is_body_done()
    }

    /// pingora keeps its position outside the future, so each poll may start a new one.
    pub fn poll_body(&mut self, context: &mut Context<'_>) -> Poll<Result<Bytes, Failure>> {
        let part = pin!(self.reader.read_body_bytes()).poll(context);
        part.map_ok(Option::unwrap_or_default).map_err(|_| Failure::BadRequest)
    }

    /// Whether another request can follow, if the response starts now.
    pub fn keeps_alive(&mut self) -> bool {
        self.reader.will_keepalive() && (self.is_worth_draining || self.is_body_read())
    }

    /// Drops the rest of the body, and gives back to the stream what follows it. Says whether that worked.
    pub async fn finish(self) -> bool {
        let Ok(Some(reusable)) = self.reader.reuse().await else { return false };
        if let (_, Some(mut next_request)) = reusable.into_parts() {
            let unread = &mut self.stream.lock().unread;
            next_request.extend_from_slice(unread);
            *unread = next_request;
        }
        true
    }
}

/// A session must own its stream. With a second handle, the response can be written while the session waits to read.
///
/// All handles stay in one task, so the lock is never waited for.
#[derive(Clone)]
pub struct SharedStream(Arc<Mutex<ClientStream>>);

impl SharedStream {
    pub fn new(stream: ClientStream) -> Self {
        Self(Arc::new(Mutex::new(stream)))
    }

    pub fn lock(&self) -> MutexGuard<'_, ClientStream> {
        self.0.lock()
    }
}

impl AsyncRead for SharedStream {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        self.lock().poll_read(context, buffer)
    }
}

// pingora asks the rest of every stream. A session that only reads needs none of it.

impl AsyncWrite for SharedStream {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, _: &[u8]) -> Poll<io::Result<usize>> {
        Poll::Ready(Err(io::ErrorKind::Unsupported.into()))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}

#[async_trait]
impl Shutdown for SharedStream {
    async fn shutdown(&mut self) {}
}

impl Ssl for SharedStream {}

impl Peek for SharedStream {}

impl UniqueID for SharedStream {
    fn id(&self) -> i32 {
        0
    }
}

impl GetTimingDigest for SharedStream {
    fn get_timing_digest(&self) -> Vec<Option<TimingDigest>> {
        Vec::new()
    }
}

impl GetProxyDigest for SharedStream {
    fn get_proxy_digest(&self) -> Option<Arc<ProxyDigest>> {
        None
    }
}

impl GetSocketDigest for SharedStream {
    fn get_socket_digest(&self) -> Option<Arc<SocketDigest>> {
        None
    }
}

impl std::fmt::Debug for SharedStream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("SharedStream")
    }
}
