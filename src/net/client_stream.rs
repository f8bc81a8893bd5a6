//! A client's byte stream: buffered both ways, and watched for a client that stops reading.

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use pingora_core::tls::ServerTlsStream;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, BufReader, ReadBuf};
use tokio::net::{TcpStream, UnixStream};

use super::batching::YieldOnce;
use super::buffering::{Buffered, poll_append};
use super::chunk_sizes::ChunkSizeCheck;
use super::deadlines::Deadlines;
use super::shared_stream::SharedStream;

/// While a request is under way, no more than this of what follows it is read ahead.
const MAX_READ_AHEAD_BYTES: usize = 64 << 10;

pub trait Stream: AsyncRead + AsyncWrite + Unpin + Send + Sync {
    /// The socket at the bottom, unless that is a Unix socket.
    fn tcp(&self) -> Option<&TcpStream>;
}

impl Stream for TcpStream {
    fn tcp(&self) -> Option<&TcpStream> {
        Some(self)
    }
}

impl Stream for UnixStream {
    fn tcp(&self) -> Option<&TcpStream> {
        None
    }
}

impl Stream for BufReader<BoxedStream> {
    fn tcp(&self) -> Option<&TcpStream> {
        self.get_ref().tcp()
    }
}

impl Stream for ServerTlsStream<BoxedStream> {
    fn tcp(&self) -> Option<&TcpStream> {
        self.get_ref().0.tcp()
    }
}

pub type BoxedStream = Box<dyn Stream>;

pub struct ClientStream {
    stream: Buffered<WriteWatch>,
    /// Read from the socket, and not yet given to a reader.
    pub unread: BytesMut,
    /// Present while a chunked request body is being read.
    pub chunk_check: Option<ChunkSizeCheck>,
    /// The origin's `Date` lines. In the header that is written next, they replace the one that pingora always sets.
    pub origin_date: Option<Vec<u8>>,
    /// A body is under way whose end the client can tell only from the close.
    pub is_in_unframed_body: bool,
    is_http2: bool,
    /// Something has been written and not flushed.
    unsent: bool,
    yield_once: YieldOnce,
}

/// Sits below the buffer, where a client that has stopped reading shows.
struct WriteWatch {
    stream: BoxedStream,
    deadlines: Arc<Deadlines>,
}

impl ClientStream {
    pub fn new(stream: BoxedStream, is_http2: bool, deadlines: Arc<Deadlines>) -> Self {
        Self {
            stream: Buffered::new(WriteWatch { stream, deadlines }),
            unread: BytesMut::new(),
            chunk_check: None,
            origin_date: None,
            is_in_unframed_body: false,
            is_http2,
            unsent: false,
            yield_once: YieldOnce::default(),
        }
    }

    /// Gives back bytes that a reader took and that belong to the next request.
    pub fn put_back(&mut self, mut bytes: BytesMut) {
        bytes.extend_from_slice(&self.unread);
        self.unread = bytes;
    }

    /// The next flush sends them.
    pub fn queue(&mut self, bytes: Vec<u8>) {
        self.stream.queue(bytes);
        self.unsent = true;
    }

    fn poll_read_ahead(&mut self, context: &mut Context<'_>) -> Poll<io::Result<usize>> {
        poll_append(&mut self.stream.inner.stream, context, &mut self.unread)
    }
}

impl Drop for ClientStream {
    /// Resets the connection where a plain close would pass a part of a body off as the whole.
    fn drop(&mut self) {
        if self.is_in_unframed_body
            && let Some(tcp) = self.stream.inner.stream.tcp()
        {
            _ = SockRef::from(tcp).set_linger(Some(Duration::ZERO));
        }
    }
}

impl SharedStream<ClientStream> {
    /// Adds to `unread`, and says whether the client is still sending.
    pub async fn read_ahead(&self) -> bool {
        poll_fn(|context| self.lock().poll_read_ahead(context)).await.is_ok_and(|length| length > 0)
    }

    /// Says whether all was sent. The connection's own deadline ends a client that reads nothing.
    pub async fn flush_queued(&self) -> bool {
        poll_fn(|context| Pin::new(&mut *self.lock()).poll_flush(context)).await.is_ok()
    }

    /// Waits until the client has closed its sending side. What it sends until then is kept.
    pub async fn closed(&self) {
        while self.lock().unread.len() < MAX_READ_AHEAD_BYTES {
            if !self.read_ahead().await {
                return;
            }
        }
        std::future::pending().await
    }
}

impl AsyncRead for ClientStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // HTTP/2 reads whenever it has nothing to write, so this is the moment to send.
        if self.is_http2 && self.unsent {
            self.unsent = Pin::new(&mut self.stream).poll_flush(context)?.is_pending();
        }
        let start = buffer.filled().len();
        if self.unread.is_empty() {
            ready!(Pin::new(&mut self.stream.inner.stream).poll_read(context, buffer))?;
        } else {
            let length = self.unread.len().min(buffer.remaining());
            buffer.put_slice(&self.unread[..length]);
            self.unread.advance(length);
        }
        if self.chunk_check.as_mut().is_some_and(|check| !check.accepts(&buffer.filled()[start..])) {
            buffer.set_filled(start);
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::InvalidData, "a chunk's size is malformed")));
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for ClientStream {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if let Some(date_lines) = self.origin_date.take()
            && let Some(header) = with_date(bytes, &date_lines)
        {
            self.queue(header);
            return Poll::Ready(Ok(bytes.len()));
        }
        if !std::mem::replace(&mut self.unsent, true) && self.is_http2 {
            context.waker().wake_by_ref();
        }
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    /// HTTP/2 flushes after each frame. Leaving it to the read of its next turn sends many in one write.
    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.is_http2 && self.unsent {
            ready!(self.yield_once.poll(context));
            ready!(Pin::new(&mut self.stream).poll_flush(context))?;
            (self.unsent, self.yield_once) = (false, YieldOnce::default());
        }
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}

fn with_date(header: &[u8], date_lines: &[u8]) -> Option<Vec<u8>> {
    let start = memchr::memmem::find(header, b"\nDate: ")? + 1;
    let end = start + memchr::memchr(b'\n', &header[start..])? + 1;
    Some([&header[..start], date_lines, &header[end..]].concat())
}

impl WriteWatch {
    fn watch<T>(&self, progress: Poll<T>) -> Poll<T> {
        match progress {
            Poll::Ready(_) => self.deadlines.write_progressed(),
            Poll::Pending => self.deadlines.write_blocked(),
        }
        progress
    }
}

impl AsyncWrite for WriteWatch {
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
