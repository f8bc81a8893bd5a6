//! A connection to an origin, into which bytes that were read can be put back.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use bytes::{Buf, Bytes};
use pingora_core::protocols::Stream;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

pub struct OriginStream {
    stream: Stream,
    /// The next reader gets these first.
    pub unread: Bytes,
    /// Something has been read since the connection left the pool.
    pub has_answered: bool,
}

impl OriginStream {
    pub fn new(stream: Stream) -> Self {
        Self { stream, unread: Bytes::new(), has_answered: false }
    }

    /// False once the origin has closed it, or has sent what nobody asked for.
    pub fn is_quiet(&mut self) -> bool {
        // A task that has used up its turn would be told to wait, whatever the socket holds.
        let read = std::future::poll_fn(|context| Pin::new(&mut *self).poll_read(context, &mut ReadBuf::new(&mut [0])));
        std::pin::pin!(tokio::task::unconstrained(read)).poll(&mut Context::from_waker(Waker::noop())).is_pending()
    }
}

impl AsyncRead for OriginStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.unread.is_empty() {
            let room = buffer.remaining();
            let read = Pin::new(&mut self.stream).poll_read(context, buffer);
            self.has_answered |= buffer.remaining() < room;
            return read;
        }
        let length = self.unread.len().min(buffer.remaining());
        buffer.put_slice(&self.unread[..length]);
        self.unread.advance(length);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for OriginStream {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
