//! Buffers that exist only while they hold bytes, so that an idle connection costs little memory.

use std::io;
use std::mem::MaybeUninit;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// Holds a header and a small page, so that they come in one read and leave in one write.
pub const BUFFER_BYTES: usize = 16 << 10;

/// Reads once, and adds what came to `unread`. Gives its length.
pub fn poll_append(
    stream: &mut (impl AsyncRead + Unpin),
    context: &mut Context<'_>,
    unread: &mut BytesMut,
) -> Poll<io::Result<usize>> {
    let mut space = [MaybeUninit::uninit(); BUFFER_BYTES];
    let mut buffer = ReadBuf::uninit(&mut space);
    ready!(Pin::new(stream).poll_read(context, &mut buffer))?;
    unread.extend_from_slice(buffer.filled());
    Poll::Ready(Ok(buffer.filled().len()))
}

/// As tokio's `BufWriter`, which keeps its buffer for good.
pub struct Buffered<S> {
    pub inner: S,
    buffer: Vec<u8>,
    sent: usize,
}

impl<S: AsyncWrite + Unpin> Buffered<S> {
    pub fn new(inner: S) -> Self {
        Self { inner, buffer: Vec::new(), sent: 0 }
    }

    /// Takes bytes of any length, which the next flush sends.
    pub fn queue(&mut self, bytes: Vec<u8>) {
        if self.buffer.is_empty() { self.buffer = bytes } else { self.buffer.extend(bytes) }
    }

    fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.sent < self.buffer.len() {
            match ready!(Pin::new(&mut self.inner).poll_write(context, &self.buffer[self.sent..]))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                length => self.sent += length,
            }
        }
        (self.buffer, self.sent) = (Vec::new(), 0);
        Poll::Ready(Ok(()))
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Buffered<S> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if self.buffer.len() + bytes.len() > BUFFER_BYTES {
            ready!(self.poll_send(context))?;
        }
        if bytes.len() >= BUFFER_BYTES {
            return Pin::new(&mut self.inner).poll_write(context, bytes);
        }
        let room = BUFFER_BYTES - self.buffer.len();
        self.buffer.reserve_exact(room);
        self.buffer.extend_from_slice(bytes);
        Poll::Ready(Ok(bytes.len()))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(context))?;
        Pin::new(&mut self.inner).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(context))?;
        Pin::new(&mut self.inner).poll_shutdown(context)
    }
}
