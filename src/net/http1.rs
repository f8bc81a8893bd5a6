//! The requests of one HTTP/1 connection, one after another.

use std::time::Duration;

use bytes::BytesMut;
use http::header::TRANSFER_ENCODING;
use pingora_core::protocols::http::ServerSession;
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use super::chunk_sizes::ChunkSizeCheck;
use super::client_stream::ClientStream;
use super::connection::Connection;
use super::downstream::Downstream;
use super::recording::Recording;
use super::relay::Progress;
use super::request::{answer_request, forward};
use super::request_head::{NoHead, read_head};
use super::respond::{Ending, write_reply};
use super::shared_stream::SharedStream;
use super::short_path::{Outcome, ShortPath};
use crate::handlers::Reply;

/// Closing on unread bytes resets the connection, which can cost the client our answer. So a client
/// that is still sending is read from until it pauses, or for the longer time at most.
const LINGER_PAUSE: Duration = Duration::from_secs(2);
const LINGER_LIMIT: Duration = Duration::from_secs(10);

enum Next {
    Request,
    Close,
    /// The client may still be sending.
    LingerAndClose,
}

pub async fn serve(connection: &Connection, client: SharedStream<ClientStream>) {
    let deadlines = &connection.activity.deadlines;
    let has_short_path = connection.app.gate.current.load().config.short_path;
    let mut short_path = has_short_path.then(|| ShortPath::new(connection, &client));
    let last = loop {
        let head = read_head(&client, deadlines).await;
        let _active = connection.activity.start_request();
        let next = match head {
            Ok(head) => Box::pin(serve_request(connection, &client, short_path.as_mut(), head)).await,
            Err(NoHead::Closed) => return,
            Err(NoHead::TooLarge) => Box::pin(reject(&client, connection.app.reject_large_header())).await,
        };
        match next {
            Next::Request if client.flush_queued().await => deadlines.expect_next_header(),
            Next::Request => return,
            last => break last,
        }
    };
    if client.lock().is_in_unframed_body {
        client.flush_queued().await;
        return;
    }
    _ = client.clone().shutdown().await;
    if matches!(last, Next::LingerAndClose) {
        _ = Box::pin(timeout(LINGER_LIMIT, linger(&client))).await;
    }
}

async fn serve_request(
    connection: &Connection,
    client: &SharedStream<ClientStream>,
    short_path: Option<&mut ShortPath<'_>>,
    head: BytesMut,
) -> Next {
    let outcome = match short_path {
        Some(short_path) => short_path.answer(&head).await,
        None => Outcome::NotPlain,
    };
    let passed = match outcome {
        Outcome::Answered { keeps_alive: true } => return Next::Request,
        Outcome::Answered { .. } if client.lock().unread.is_empty() => return Next::Close,
        Outcome::Answered { .. } => return Next::LingerAndClose,
        Outcome::NotPlain => None,
        Outcome::Unfinished(passed) => Some(passed),
    };
    // Boxed, so that a plain request does not hold room for it.
    Box::pin(serve_in_session(connection, client, head, passed)).await
}

async fn serve_in_session(
    connection: &Connection,
    client: &SharedStream<ClientStream>,
    head: BytesMut,
    passed: Option<Box<(Recording, Progress)>>,
) -> Next {
    let mut session = ServerSession::new_http1(Box::new(client.clone()));
    // The connection's own deadlines and the relay do all timing.
    session.set_read_timeout(None);
    session.set_pipelining_enabled(true);
    session.set_pipelined_prefix(head);
    if !session.read_request().await.unwrap_or(false) {
        return reject(client, connection.app.reject_malformed()).await;
    }
    client.lock().chunk_check = session.get_header(TRANSFER_ENCODING).map(|_| ChunkSizeCheck::default());

    let mut downstream = Downstream::Http1(&mut session, client);
    let ending = match passed.map(|passed| *passed) {
        Some((recording, progress)) => forward(connection, &mut downstream, recording, progress).await,
        None => answer_request(connection, &mut downstream).await,
    };
    let close = match session.is_body_done() && client.lock().unread.is_empty() {
        true => Next::Close,
        false => Next::LingerAndClose,
    };
    if ending == Ending::Aborted {
        return close;
    }
    let Ok(Some(reusable)) = session.finish().await else { return close };
    if let (_, Some(next_request)) = reusable.into_parts() {
        client.lock().put_back(next_request);
    }
    Next::Request
}

/// Answers what could not be read as a request.
async fn reject(client: &SharedStream<ClientStream>, reply: Reply) -> Next {
    _ = write_reply(reply, &mut ServerSession::new_http1(Box::new(client.clone())), true).await;
    Next::LingerAndClose
}

async fn linger(client: &SharedStream<ClientStream>) {
    while timeout(LINGER_PAUSE, client.read_ahead()).await == Ok(true) {
        client.lock().unread.clear();
    }
}
