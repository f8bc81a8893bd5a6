//! One client connection, from its first byte until it closes or a deadline passes.
//!
//! A future has room for its largest step. So here and in `http1`, what an idle connection does not need is boxed.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use pingora_core::server::ShutdownWatch;
use socket2::Socket;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::Semaphore;

use super::address_cap::{AddressCap, AddressPermit, OpenConnections};
use super::handshake::{LOCAL_PEER, Listener, open, shake_hands};
use super::session::SharedStream;
use super::stream::{BoxedStream, ClientStream};
use super::{http1, http2};
use crate::handlers::{App, Role, TOO_MANY_CONNECTIONS};
use crate::logging::Throttle;
use crate::message::Peer;
use crate::net::connection::{Activity, Connection, Deadlines, Expiry};
use crate::net::worker::Worker;
use crate::runtime::now;
use crate::stats::Rejection;

/// Short, since a connection that is turned away still counts among all connections meanwhile.
const LINGER: Duration = Duration::from_millis(10);

/// A connection that has just been accepted, and what serving it needs.
pub struct Accepted {
    pub socket: Socket,
    pub peer: Option<IpAddr>,
    /// All connections were taken, so it may stay only if another gives way.
    pub needs_room: bool,
    pub listener: Arc<Listener>,
    pub app: Arc<App>,
    pub worker: Arc<Worker>,
    pub by_address: Arc<OpenConnections>,
    pub shutdown: ShutdownWatch,
}

pub async fn serve_connection(accepted: Box<Accepted>) {
    let (app, shutdown) = (Arc::clone(&accepted.app), accepted.shutdown.clone());
    let activity = Arc::new(Activity::new(Deadlines::new(&app.limits)));
    let mut cut_off = accepted.worker.cut_off.subscribe();
    // Moving out of a named box would leave it allocated for as long as the connection lasts.
    let accepted = *std::convert::identity(accepted);
    // A task of its own, so that the deadlines are not polled each time that a byte moves.
    let mut requests = tokio::spawn(serve_requests(accepted, Arc::clone(&activity)));
    let rejection = tokio::select! {
        biased;
        outcome = &mut requests => outcome.ok().and_then(Result::err).flatten(),
        expiry = activity.deadlines.expired() => (expiry == Expiry::TooSlow).then_some(Rejection::Timeout),
        () = activity.quiet_at_stop(&app, shutdown) => None,
        () = activity.displaced.notified() => Some(Rejection::AddressLimit),
        _ = cut_off.changed() => None,
    };
    if let Some(rejection) = rejection {
        app.counts.reject(rejection);
    }
    if !requests.is_finished() {
        requests.abort();
        // The connection counts as open until its last request has been recorded.
        _ = requests.await;
    }
}

async fn serve_requests(accepted: Accepted, activity: Arc<Activity>) -> Result<(), Option<Rejection>> {
    let Accepted { socket, peer, needs_room, listener, app, worker, by_address, mut shutdown } = accepted;
    let (mut stream, source) = Box::pin(open(&app, &listener, socket, peer)).await?;
    let cap = AddressCap::new(app.limits.connections_per_address, app.max_connections);
    if needs_room && !make_room(&by_address, source, cap) {
        turn_away(&mut stream, &listener, Duration::ZERO).await;
        return Err(Some(Rejection::ConnectionLimit));
    }
    let _permit = match source.filter(|address| is_capped(&app, &listener, *address, cap)) {
        Some(address) => match admit(&by_address, address, cap, &activity) {
            None => {
                turn_away(&mut stream, &listener, LINGER).await;
                return Err(Some(Rejection::AddressLimit));
            }
            permit => permit,
        },
        None => None,
    };
    let (stream, is_http2) = Box::pin(shake_hands(&listener, stream)).await?;
    let stream = ClientStream::new(stream, Arc::clone(&activity));
    let connection = Connection {
        app,
        worker,
        role: listener.role,
        front_end: listener.front_end,
        peer: Peer::new(source.unwrap_or(LOCAL_PEER), listener.tls.is_some()),
        activity,
        own_origin_permit: Semaphore::new(1),
        streams: AtomicUsize::new(0),
    };
    match is_http2 {
        true => Box::pin(http2::serve(Arc::new(connection), stream, &mut shutdown)).await,
        false => http1::serve(&connection, SharedStream::new(stream)).await,
    }
    Ok(())
}

/// A proxy's connections are those of many clients, so they have no cap.
fn is_capped(app: &App, listener: &Listener, address: IpAddr, cap: AddressCap) -> bool {
    let snapshot = app.gate.current.load();
    let applies = match cap {
        // Until the lists are read, it could shut out a proxy that is on them.
        AddressCap::Fixed(_) => listener.role == Role::Proxy && snapshot.proxy_lists_loaded,
        AddressCap::Share(_) => listener.role != Role::Admin,
    };
    applies && !snapshot.trusted.contains(address)
}

fn make_room(by_address: &OpenConnections, newcomer: Option<IpAddr>, cap: AddressCap) -> bool {
    static DISPLACED: Throttle = Throttle::every(60);
    let Some(network) = by_address.make_room(newcomer, cap) else { return false };
    if DISPLACED.allows(now()) {
        tracing::warn!(
            "all connections are taken, and {network} has most, so some of its own are closed for other clients; \
             if it is your proxy, add it to trusted_proxies"
        );
    }
    true
}

fn admit<'a>(
    by_address: &'a OpenConnections,
    address: IpAddr,
    cap: AddressCap,
    activity: &Arc<Activity>,
) -> Option<AddressPermit<'a>> {
    static CAPPED: Throttle = Throttle::every(60);
    let permit = by_address.admit(address, cap, activity);
    if permit.is_none() && CAPPED.allows(now()) {
        tracing::warn!(
            "{address} has all the connections that `connections_per_address` allows; if it is your proxy, add it to trusted_proxies"
        );
    }
    permit
}

async fn turn_away(stream: &mut BoxedStream, listener: &Listener, linger: Duration) {
    if listener.tls.is_none() {
        _ = stream.write_all(TOO_MANY_CONNECTIONS).await;
        // Closing on unread bytes resets the connection, which can cost the client our answer.
        _ = Box::pin(tokio::time::timeout(linger, stream.read(&mut vec![0; 4096]))).await;
    }
}
