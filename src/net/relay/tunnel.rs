//! A WebSocket after its handshake: bytes go each way, and neither way waits for the other.

use std::io;
use std::time::Duration;

use pingora_core::protocols::http::v1::client::HttpSession;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::Notify;

use crate::net::client_stream::ClientStream;
use crate::net::origin_stream::OriginStream;
use crate::net::shared_stream::SharedStream;

const BUFFER_BYTES: usize = 16 << 10;

/// How long the origin has to finish after the client has closed.
const CLOSING_TIME: Duration = Duration::from_secs(2);

/// Ends when a side closes, or both are silent for `silence`. Adds the bytes that the client gets to `sent_bytes`.
///
/// The origin is read through its session, which may hold bytes that came with the handshake.
pub async fn run(
    mut client: SharedStream<ClientStream>,
    origin: &mut HttpSession,
    mut to_origin: SharedStream<OriginStream>,
    silence: Duration,
    sent_bytes: &mut u64,
) {
    let (traffic, mut to_client) = (Notify::new(), client.clone());
    let down = async {
        while let Ok(Some(bytes)) = origin.read_body_ref().await
            && send(&mut to_client, bytes).await.is_ok()
        {
            *sent_bytes += bytes.len() as u64;
            traffic.notify_one();
        }
    };
    let up = async {
        let mut buffer = Vec::with_capacity(BUFFER_BYTES);
        while client.read_buf(&mut buffer).await.is_ok_and(|length| length > 0) {
            // An origin that has stopped reading may have more to say, so this is not the end.
            _ = send(&mut to_origin, &buffer).await;
            buffer.clear();
            traffic.notify_one();
        }
        _ = to_origin.shutdown().await;
        tokio::time::sleep(CLOSING_TIME).await;
    };
    let silent = async { while tokio::time::timeout(silence, traffic.notified()).await.is_ok() {} };
    tokio::select! {
        () = down => {}
        () = up => {}
        () = silent => {}
    }
}

async fn send(stream: &mut (impl AsyncWrite + Unpin), bytes: &[u8]) -> io::Result<()> {
    stream.write_all(bytes).await?;
    stream.flush().await
}
