//! A client's byte stream as pingora wants it, with the bounds that pingora lacks.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use async_trait::async_trait;
use pingora::protocols::raw_connect::ProxyDigest;
use pingora::protocols::{
    ALPN, GetProxyDigest, GetSocketDigest, GetTimingDigest, Peek, Shutdown, SocketDigest, Ssl, TimingDigest, UniqueID,
};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufWriter, ReadBuf};
use tokio::time::{Instant, Sleep};

use super::batching::Turn;
use crate::config::Limits;

const MAX_HEADER_BYTES: usize = 64 << 10;

/// Holds a header and a small page, so that they leave in one write.
const WRITE_BUFFER_BYTES: usize = 16 << 10;

/// How long a client that is still sending is heard out, so that a reset does not cost it our answer.
const LINGER: Duration = Duration::from_secs(2);

const TOO_LARGE: &[u8] = b"HTTP/1.1 431 Request Header Fields Too Large\r\nConnection: close\r\nContent-Type: text/plain\r\nContent-Length: 35\r\n\r\nThe request header is over 64 KiB.\n";

const NEVER: u64 = u64::MAX;
const NOT_IN_HEADER: usize = usize::MAX;

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send + Sync {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Stream for T {}

pub type Duplex = Box<dyn Stream>;

/// Moving a deadline is one store. One timer for the connection wakes now and then to look.
pub struct Deadlines {
    start: Instant,
    header_timeout: Duration,
    idle_timeout: Duration,
    write_timeout: Duration,
    /// Milliseconds from `start`.
    read_due: AtomicU64,
    write_due: AtomicU64,
    /// Between requests, with no byte of the next one yet.
    idle: AtomicBool,
    header_bytes: AtomicUsize,
    too_large: AtomicBool,
    linger: AtomicBool,
}

impl Deadlines {
    /// The first deadline covers the PROXY header, the TLS handshake and the first request's header.
    pub fn new(limits: &Limits) -> Self {
        Self {
            start: Instant::now(),
            header_timeout: limits.header_timeout.0,
            idle_timeout: limits.idle_timeout.0,
            write_timeout: limits.write_timeout.0,
            read_due: AtomicU64::new(limits.header_timeout.0.as_millis() as u64),
            write_due: AtomicU64::new(NEVER),
            idle: AtomicBool::new(false),
            header_bytes: AtomicUsize::new(0),
            too_large: AtomicBool::new(false),
            linger: AtomicBool::new(false),
        }
    }

    pub fn header_arrived(&self) {
        self.read_due.store(NEVER, Relaxed);
        self.header_bytes.store(NOT_IN_HEADER, Relaxed);
        self.idle.store(false, Relaxed);
    }

    pub fn expect_next_header(&self) {
        self.read_due.store(self.after(self.idle_timeout), Relaxed);
        self.header_bytes.store(0, Relaxed);
        self.idle.store(true, Relaxed);
    }

    /// For an answer that is sent before the request's body has been read.
    pub fn linger_on_close(&self) {
        self.linger.store(true, Relaxed);
    }

    pub fn header_was_too_large(&self) -> bool {
        self.too_large.load(Relaxed)
    }

    /// Waits for a deadline to pass, and says whether the connection was merely idle.
    pub async fn passed(&self) -> bool {
        // No deadline is set closer than this, so none can pass unseen during a sleep this long.
        let shortest = self.header_timeout.min(self.idle_timeout).min(self.write_timeout);
        loop {
            let due = self.read_due.load(Relaxed).min(self.write_due.load(Relaxed));
            match due.checked_sub(self.after(Duration::ZERO)) {
                Some(left @ 1..) => tokio::time::sleep(Duration::from_millis(left).min(shortest)).await,
                _ => return self.idle.load(Relaxed),
            }
        }
    }

    fn after(&self, wait: Duration) -> u64 {
        (self.start.elapsed() + wait).as_millis() as u64
    }
}

pub struct Wire {
    stream: BufWriter<Watched>,
    is_h2: bool,
    /// Something has been written and not flushed.
    unsent: bool,
    turn: Turn,
    lingering: Option<Pin<Box<Sleep>>>,
}

/// Sits below the buffer, where a client that has stopped reading shows.
struct Watched {
    stream: Duplex,
    deadlines: Arc<Deadlines>,
}

impl Wire {
    pub fn new(stream: Duplex, is_h2: bool, deadlines: Arc<Deadlines>) -> Self {
        if is_h2 {
            // HTTP/2 bounds its own headers.
            deadlines.header_bytes.store(NOT_IN_HEADER, Relaxed);
        }
        Self {
            stream: BufWriter::with_capacity(WRITE_BUFFER_BYTES, Watched { stream, deadlines }),
            is_h2,
            unsent: false,
            turn: Turn::default(),
            lingering: None,
        }
    }
}

impl AsyncRead for Wire {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // Both protocols read whenever they have nothing to write, so this is the moment to send.
        // pingora itself flushes a response of known length only at its end.
        if self.unsent {
            self.unsent = Pin::new(&mut self.stream).poll_flush(context)?.is_pending();
        }
        let Watched { stream, deadlines } = self.stream.get_mut();
        let so_far = deadlines.header_bytes.load(Relaxed);
        if so_far == NOT_IN_HEADER {
            return Pin::new(stream).poll_read(context, buffer);
        }
        if so_far >= MAX_HEADER_BYTES {
            deadlines.too_large.store(true, Relaxed);
            deadlines.linger_on_close();
            // It fits the buffer, which pingora flushes as it closes after our error.
            ready!(Pin::new(&mut self.stream).poll_write(context, TOO_LARGE))?;
            return Poll::Ready(Err(io::ErrorKind::InvalidData.into()));
        }
        if so_far > 0 && deadlines.idle.swap(false, Relaxed) {
            deadlines.read_due.store(deadlines.after(deadlines.header_timeout), Relaxed);
        }
        let (before, room) = (buffer.filled().len(), MAX_HEADER_BYTES - so_far);
        if buffer.remaining() <= room {
            ready!(Pin::new(stream).poll_read(context, buffer))?;
        } else {
            let mut part = ReadBuf::new(buffer.initialize_unfilled_to(room));
            ready!(Pin::new(stream).poll_read(context, &mut part))?;
            let read = part.filled().len();
            buffer.advance(read);
        }
        deadlines.header_bytes.store(so_far + buffer.filled().len() - before, Relaxed);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Wire {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if !std::mem::replace(&mut self.unsent, true) && self.is_h2 {
            context.waker().wake_by_ref();
        }
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    /// HTTP/2 flushes after each frame. Leaving it to the read of its next turn sends many in one write.
    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.is_h2 && self.unsent {
            ready!(self.turn.poll(context));
            ready!(Pin::new(&mut self.stream).poll_flush(context))?;
            (self.unsent, self.turn) = (false, Turn::default());
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let Self { stream, lingering, .. } = &mut *self;
        if lingering.is_none() {
            ready!(Pin::new(&mut *stream).poll_shutdown(context))?;
            *lingering = stream.get_ref().deadlines.linger.load(Relaxed).then(|| Box::pin(tokio::time::sleep(LINGER)));
        }
        while lingering.as_mut().is_some_and(|timer| timer.as_mut().poll(context).is_pending()) {
            let mut dropped = [0; 4096];
            let mut dropped = ReadBuf::new(&mut dropped);
            ready!(Pin::new(&mut stream.get_mut().stream).poll_read(context, &mut dropped))?;
            if dropped.filled().is_empty() {
                break;
            }
        }
        Poll::Ready(Ok(()))
    }
}

impl Watched {
    fn watch<T>(&self, progress: Poll<T>) -> Poll<T> {
        let due = &self.deadlines.write_due;
        if progress.is_ready() {
            due.store(NEVER, Relaxed);
        } else if due.load(Relaxed) == NEVER {
            due.store(self.deadlines.after(self.deadlines.write_timeout), Relaxed);
        }
        progress
    }
}

impl AsyncWrite for Watched {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let progress = Pin::new(&mut self.stream).poll_write(context, bytes);
        self.watch(progress)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let progress = Pin::new(&mut self.stream).poll_flush(context);
        self.watch(progress)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let progress = Pin::new(&mut self.stream).poll_shutdown(context);
        self.watch(progress)
    }
}

#[async_trait]
impl Shutdown for Wire {
    async fn shutdown(&mut self) {
        _ = AsyncWriteExt::shutdown(self).await;
    }
}

impl Ssl for Wire {
    fn selected_alpn_proto(&self) -> Option<ALPN> {
        self.is_h2.then_some(ALPN::H2)
    }
}

// The rest is asked of every stream. robotgate keeps these facts in its `Connection` instead.

impl Peek for Wire {}

impl UniqueID for Wire {
    fn id(&self) -> i32 {
        0
    }
}

impl GetTimingDigest for Wire {
    fn get_timing_digest(&self) -> Vec<Option<TimingDigest>> {
        Vec::new()
    }
}

impl GetProxyDigest for Wire {
    fn get_proxy_digest(&self) -> Option<Arc<ProxyDigest>> {
        None
    }
}

impl GetSocketDigest for Wire {
    fn get_socket_digest(&self) -> Option<Arc<SocketDigest>> {
        None
    }
}

impl std::fmt::Debug for Wire {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Wire")
    }
}
