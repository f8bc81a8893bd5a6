//! A request's body on its way to the origin, one part at a time.

use bytes::{Buf, Bytes};
use tokio::io::AsyncWriteExt;

use crate::message::Framing;
use crate::net::origin_stream::OriginStream;
use crate::net::shared_stream::SharedStream;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum UploadState {
    WaitingForClient,
    Sending {
        is_last: bool,
    },
    Complete,
    /// The origin has stopped reading. It may still have answered.
    Refused,
}

pub struct Upload {
    pub origin: SharedStream<OriginStream>,
    pub state: UploadState,
    is_chunked: bool,
    /// Framed already.
    unsent: Bytes,
}

impl Upload {
    /// `read` is what an earlier attempt has taken from the client, and `is_all` says that no more will come.
    pub fn new(origin: SharedStream<OriginStream>, framing: Framing, read: &[u8], is_all: bool) -> Self {
        let is_chunked = framing == Framing::Chunked;
        let mut upload = Self { origin, state: UploadState::WaitingForClient, is_chunked, unsent: Bytes::new() };
        match (read, is_all) {
            ([], true) if !is_chunked => upload.state = UploadState::Complete,
            ([], false) => {}
            _ => upload.queue(Bytes::copy_from_slice(read), is_all),
        }
        upload
    }

    pub fn queue(&mut self, part: Bytes, is_last: bool) {
        self.state = UploadState::Sending { is_last };
        self.unsent = if self.is_chunked { as_chunk(&part, is_last) } else { part };
    }

    pub fn is_sending(&self) -> bool {
        matches!(self.state, UploadState::Sending { .. })
    }

    /// Sends some of the queued part. It loses nothing if it is cancelled.
    pub async fn send_some(&mut self) {
        if self.unsent.has_remaining() {
            if !self.origin.write_buf(&mut self.unsent).await.is_ok_and(|written| written > 0) {
                self.state = UploadState::Refused;
            }
            return;
        }
        self.state = match (self.origin.flush().await, self.state) {
            (Err(_), _) => UploadState::Refused,
            (Ok(()), UploadState::Sending { is_last: true }) => UploadState::Complete,
            (Ok(()), _) => UploadState::WaitingForClient,
        };
    }
}

fn as_chunk(part: &[u8], is_last: bool) -> Bytes {
    let end: &[u8] = if is_last { b"0\r\n\r\n" } else { b"" };
    // An empty chunk would end the body.
    if part.is_empty() {
        return Bytes::from_static(end);
    }
    [format!("{:x}\r\n", part.len()).as_bytes(), part, b"\r\n", end].concat().into()
}
