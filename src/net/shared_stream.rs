//! A byte stream that a pingora session and its caller can both use.
//!
//! A session owns its stream and does one thing at a time. With a second handle, the caller can write
//! while the session waits to read, which is what keeps a two-way exchange from stalling.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use async_trait::async_trait;
use parking_lot::{Mutex, MutexGuard};
use pingora_core::protocols::raw_connect::ProxyDigest;
use pingora_core::protocols::{
    GetProxyDigest, GetSocketDigest, GetTimingDigest, Peek, Shutdown, SocketDigest, Ssl, TimingDigest, UniqueID,
};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};

/// All handles stay in one task, so the lock is never waited for.
pub struct SharedStream<S> {
    stream: Arc<Mutex<S>>,
}

impl<S> SharedStream<S> {
    pub fn new(stream: S) -> Self {
        Self { stream: Arc::new(Mutex::new(stream)) }
    }

    pub fn lock(&self) -> MutexGuard<'_, S> {
        self.stream.lock()
    }

    /// `None` while there is another handle.
    pub fn into_inner(self) -> Option<S> {
        Arc::into_inner(self.stream).map(Mutex::into_inner)
    }
}

impl<S> Clone for SharedStream<S> {
    fn clone(&self) -> Self {
        Self { stream: Arc::clone(&self.stream) }
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for SharedStream<S> {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.lock()).poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for SharedStream<S> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut *self.lock()).poll_write(context, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.lock()).poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut *self.lock()).poll_shutdown(context)
    }
}

#[async_trait]
impl<S: AsyncWrite + Unpin + Send> Shutdown for SharedStream<S> {
    async fn shutdown(&mut self) {
        _ = AsyncWriteExt::shutdown(self).await;
    }
}

// pingora asks the rest of every stream. robotgate keeps these facts elsewhere.

impl<S> Ssl for SharedStream<S> {}

impl<S: Send> Peek for SharedStream<S> {}

impl<S> UniqueID for SharedStream<S> {
    fn id(&self) -> i32 {
        0
    }
}

impl<S> GetTimingDigest for SharedStream<S> {
    fn get_timing_digest(&self) -> Vec<Option<TimingDigest>> {
        Vec::new()
    }
}

impl<S> GetProxyDigest for SharedStream<S> {
    fn get_proxy_digest(&self) -> Option<Arc<ProxyDigest>> {
        None
    }
}

impl<S> GetSocketDigest for SharedStream<S> {
    fn get_socket_digest(&self) -> Option<Arc<SocketDigest>> {
        None
    }
}

impl<S> std::fmt::Debug for SharedStream<S> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("SharedStream")
    }
}
