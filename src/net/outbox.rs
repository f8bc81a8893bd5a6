//! Bytes that wait to be written to a socket. An empty outbox holds no memory, so an idle connection costs little.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use smallvec::SmallVec;
use tokio::io::AsyncWrite;

use crate::message::http1::{after_chunk, write_chunk_size};

/// A smaller part is copied behind the bytes before it, which frees the buffer that it was read into.
const LARGE_PART_BYTES: usize = 8 << 10;

/// Holds most heads. The allocator is quickest up to this size.
const FIRST_CAPACITY: usize = 1 << 10;

#[derive(Default)]
pub struct Outbox {
    /// Large parts of a body, with the framing that goes before each.
    parts: VecDeque<Bytes>,
    /// What follows them.
    tail: Vec<u8>,
}

impl Outbox {
    /// Whatever is written here is sent after all that the outbox holds.
    pub fn tail(&mut self) -> &mut Vec<u8> {
        if self.tail.capacity() == 0 {
            self.tail = Vec::with_capacity(FIRST_CAPACITY);
        }
        &mut self.tail
    }

    /// Makes room for a head and as much of its body as would be copied behind it.
    pub fn reserve_for(&mut self, body_bytes: u64) {
        if self.tail.capacity() == 0 && (FIRST_CAPACITY as u64 / 2..LARGE_PART_BYTES as u64).contains(&body_bytes) {
            self.tail = Vec::with_capacity(FIRST_CAPACITY / 2 + body_bytes as usize);
        }
    }

    pub fn push(&mut self, part: Bytes) {
        if part.len() >= LARGE_PART_BYTES {
            let before = std::mem::take(&mut self.tail);
            self.parts.extend((!before.is_empty()).then(|| before.into()));
            self.parts.push_back(part);
        } else {
            self.tail.extend_from_slice(&part);
        }
    }

    pub fn push_chunk(&mut self, part: Bytes, is_last: bool) {
        let length = part.len();
        write_chunk_size(length, &mut self.tail);
        self.push(part);
        self.tail.extend_from_slice(after_chunk(length, is_last));
    }

    pub fn len(&self) -> usize {
        self.parts.iter().map(Bytes::len).sum::<usize>() + self.tail.len()
    }

    pub fn is_empty(&self) -> bool {
        self.parts.is_empty() && self.tail.is_empty()
    }

    pub fn has_large_part(&self) -> bool {
        !self.parts.is_empty()
    }

    /// Offers all to one write, and is ready when that has taken any of it. The outbox must not be empty.
    pub fn poll_write(
        &mut self,
        context: &mut Context<'_>,
        stream: &mut (impl AsyncWrite + Unpin),
    ) -> Poll<io::Result<()>> {
        let written = if self.parts.is_empty() {
            ready!(Pin::new(stream).poll_write(context, &self.tail))?
        } else {
            let parts = self.parts.iter().map(|part| &part[..]).chain([&self.tail[..]]);
            let slices: SmallVec<[IoSlice; 4]> = parts.map(IoSlice::new).collect();
            ready!(Pin::new(stream).poll_write_vectored(context, &slices))?
        };
        self.advance(written);
        Poll::Ready(if written > 0 { Ok(()) } else { Err(io::ErrorKind::WriteZero.into()) })
    }

    fn advance(&mut self, mut written: usize) {
        while let Some(part) = self.parts.front_mut() {
            if written < part.len() {
                return part.advance(written);
            }
            written -= part.len();
            self.parts.pop_front();
        }
        if written < self.tail.len() {
            self.tail.drain(..written);
            return;
        }
        self.tail = Vec::new();
        if self.parts.capacity() > 0 {
            self.parts = VecDeque::new();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;

    /// Takes at most so many bytes in one write.
    struct Narrow(usize, Vec<u8>);

    impl AsyncWrite for Narrow {
        fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
            self.poll_write_vectored(context, &[IoSlice::new(bytes)])
        }

        fn poll_write_vectored(
            mut self: Pin<&mut Self>,
            _: &mut Context<'_>,
            slices: &[IoSlice<'_>],
        ) -> Poll<io::Result<usize>> {
            let taken: Vec<u8> = slices.iter().flat_map(|slice| slice.iter().copied()).take(self.0).collect();
            self.1.extend(&taken);
            Poll::Ready(Ok(taken.len()))
        }

        fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }

        fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
            Poll::Ready(Ok(()))
        }
    }

    #[test]
    fn bytes_leave_in_order_however_little_each_write_takes() {
        let large = "0123456789abcdef".repeat(LARGE_PART_BYTES / 16);
        let expected = format!("head2\r\nab\r\n2000\r\n{large}\r\n2000\r\n{large}\r\n0\r\n\r\n");
        for width in [1, 7, 17, LARGE_PART_BYTES, LARGE_PART_BYTES + 17, usize::MAX] {
            let (mut outbox, mut stream) = (Outbox::default(), Narrow(width, Vec::new()));
            outbox.tail().extend_from_slice(b"head");
            for (part, is_last) in [("ab", false), ("", false), (&large, false), (&large, true)] {
                outbox.push_chunk(Bytes::copy_from_slice(part.as_bytes()), is_last);
            }
            while !outbox.is_empty() {
                assert_eq!(outbox.len() + stream.1.len(), expected.len());
                let written = outbox.poll_write(&mut Context::from_waker(Waker::noop()), &mut stream);
                assert!(matches!(written, Poll::Ready(Ok(()))));
            }
            assert_eq!(stream.1, expected.as_bytes(), "{width} bytes at a time");
            assert_eq!((outbox.parts.capacity(), outbox.tail.capacity()), (0, 0));
        }
    }
}
