//! One HTTP/2 connection. Each of its streams runs as a task of its own.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use pingora_core::protocols::http::v2::server::{H2Options, default_h2_options};
use pingora_core::server::ShutdownWatch;
use tokio::sync::Notify;

use super::client_stream::ClientStream;
use super::connection::Connection;
use super::downstream::Downstream;
use super::http2_stream::Http2Stream;
use super::request::answer_request;
use super::respond::{Ending, send_reply};

/// After an early answer, the rest of an upload is read and dropped for this long.
const LINGER: Duration = Duration::from_secs(5);

const MAX_STREAMS: u32 = 100;
const STREAM_WINDOW_BYTES: u32 = 65_535;

/// A window holds an upload to so much for each round trip. `h2` can widen only those of all streams at once, so that
/// is done while a connection has too few streams to fill its own window, which never grows.
const WIDE_WINDOW_BYTES: u32 = 1 << 20;
const MAX_WIDE_STREAMS: usize = 4;

pub async fn serve(connection: Connection, stream: ClientStream, shutdown: &mut ShutdownWatch) {
    let Ok(mut streams) = options().handshake(stream).await else { return };
    let (connection, mut is_going_away) = (Arc::new(connection), false);
    let (upload_flows, mut window) = (Arc::new(Notify::new()), STREAM_WINDOW_BYTES);
    let mut has_uploaded = false;
    loop {
        // Each stream holds one of the references.
        let open_streams = Arc::strong_count(&upload_flows) - 1;
        let wanted = match std::mem::take(&mut has_uploaded) {
            _ if open_streams > MAX_WIDE_STREAMS => STREAM_WINDOW_BYTES,
            true => WIDE_WINDOW_BYTES,
            false => window,
        };
        // This fails until the client has confirmed the last change, and is then tried again.
        if wanted != window && streams.set_initial_window_size(wanted).is_ok() {
            window = wanted;
        }
        // Waiting for the next stream is also what moves the bytes of all others.
        let accepted = tokio::select! {
            biased;
            _ = shutdown.changed(), if !is_going_away => {
                streams.graceful_shutdown();
                is_going_away = true;
                continue;
            }
            accepted = streams.accept() => accepted,
            () = upload_flows.notified() => {
                has_uploaded = true;
                continue;
            }
        };
        let Some(Ok((request, respond))) = accepted else { return };
        let stream =
            Http2Stream::new(request, respond, connection.app.limits.write_timeout.0, Arc::clone(&upload_flows));
        tokio::spawn(serve_stream(Arc::clone(&connection), stream));
    }
}

/// With one window for the whole connection, the body of a request that waits would block all other uploads.
fn options() -> H2Options {
    let mut options = default_h2_options();
    options.max_concurrent_streams(MAX_STREAMS);
    options.initial_window_size(STREAM_WINDOW_BYTES).initial_connection_window_size(MAX_STREAMS * STREAM_WINDOW_BYTES);
    options
}

/// It may outlast its connection, since a robot keeps its place until the origin has stopped working.
async fn serve_stream(connection: Arc<Connection>, mut stream: Http2Stream) {
    let (activity, mut cut_off) = (&connection.activity, connection.worker.cut_off.subscribe());
    let active = activity.start_request();
    tokio::select! {
        biased;
        () = answer(&connection, &mut stream) => {}
        _ = cut_off.changed() => {}
    }
    drop(active);
    if activity.requests.load(Relaxed) == 0 {
        activity.deadlines.expect_next_header();
    }
}

async fn answer(connection: &Connection, stream: &mut Http2Stream) {
    let ending = if stream.is_well_formed() {
        answer_request(connection, &mut Downstream::Http2(stream)).await
    } else {
        send_reply(connection.app.reject_malformed(), &mut Downstream::Http2(stream)).await
    };
    match ending {
        Ending::Aborted => stream.response.abort(),
        // RFC 9113 lets us reset the stream at once, but curl then drops the answer that it has.
        Ending::Complete => _ = tokio::time::timeout(LINGER, stream.discard_body()).await,
    }
}
