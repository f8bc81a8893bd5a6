//! A client's byte stream: buffered both ways, and watched for a client that stops reading.

use std::io;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use pingora_core::tls::ServerTlsStream;
use socket2::SockRef;
use tokio::io::{AsyncRead, AsyncWrite, BufReader, ReadBuf};
use tokio::net::{TcpStream, UnixStream};

use crate::message::http1::ChunkParser;
use crate::net::outbox::Outbox;
use crate::net::supervisor::Activity;

const READ_AHEAD_BYTES: usize = 16 << 10;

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
    stream: BoxedStream,
    activity: Arc<Activity>,
    /// Read from the socket, and not yet given to a reader.
    pub unread: BytesMut,
    pub outbox: Outbox,
    /// Present while pingora reads a chunked body.
    pub chunk_check: Option<ChunkParser>,
    /// A body is under way whose end the client can tell only from the close.
    pub is_in_unframed_body: bool,
}

impl ClientStream {
    pub fn new(stream: BoxedStream, activity: Arc<Activity>) -> Self {
        let (unread, outbox) = Default::default();
        Self { stream, activity, unread, outbox, chunk_check: None, is_in_unframed_body: false }
    }

    /// Reads once into `unread`, and says whether the client is still sending.
    pub fn poll_read_ahead(&mut self, context: &mut Context<'_>) -> Poll<bool> {
        // On the stack, so that a connection holds no buffer while it waits.
        let mut space = [MaybeUninit::uninit(); READ_AHEAD_BYTES];
        let mut buffer = ReadBuf::uninit(&mut space);
        let read = ready!(Pin::new(&mut self.stream).poll_read(context, &mut buffer));
        self.unread.extend_from_slice(buffer.filled());
        Poll::Ready(read.is_ok() && !buffer.filled().is_empty())
    }

    /// For a reader that has a buffer of its own.
    pub fn poll_read(&mut self, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        if self.unread.is_empty() {
            ready!(Pin::new(&mut self.stream).poll_read(context, buffer))?;
        } else {
            let length = self.unread.len().min(buffer.remaining());
            buffer.put_slice(&self.unread[..length]);
            self.unread.advance(length);
        }
        if self.chunk_check.as_mut().is_some_and(|parser| parser.check(&buffer.filled()[start..]).is_err()) {
            buffer.set_filled(start);
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::InvalidData, "the chunks are malformed")));
        }
        Poll::Ready(Ok(()))
    }

    /// Sends all of the outbox.
    pub fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while !self.outbox.is_empty() {
            let written = self.outbox.poll_write(context, &mut self.stream);
            ready!(self.watch(written))?;
        }
        let flushed = Pin::new(&mut self.stream).poll_flush(context);
        self.watch(flushed)
    }

    pub fn poll_shutdown(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if !self.outbox.is_empty() {
            ready!(self.poll_send(context))?;
        }
        let closed = Pin::new(&mut self.stream).poll_shutdown(context);
        self.watch(closed)
    }

    fn watch<T>(&self, progress: Poll<T>) -> Poll<T> {
        match progress {
            Poll::Ready(_) => self.activity.deadlines.write_progressed(),
            Poll::Pending => self.activity.deadlines.write_blocked(),
        }
        progress
    }
}

impl Drop for ClientStream {
    /// Resets the connection where a plain close would pass a part of a body off as the whole.
    fn drop(&mut self) {
        if self.is_in_unframed_body
            && let Some(tcp) = self.stream.tcp()
        {
            _ = SockRef::from(tcp).set_linger(Some(Duration::ZERO));
        }
    }
}
