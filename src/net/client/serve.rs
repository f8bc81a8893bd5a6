//! One client connection, from its first byte until it ends or the supervisor closes it.
//!
//! A future has room for its largest step. So here and in `http1`, what an idle connection does not need is boxed.

use std::future::poll_fn;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::task::Poll;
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
use crate::net::connection::Connection;
use crate::net::supervisor::Activity;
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
    let (app, worker) = (Arc::clone(&accepted.app), Arc::clone(&accepted.worker));
    let _until_recorded = worker.cut_off.subscribe();
    let activity = Activity::of_this_task(&app.limits).await;
    let _supervised = worker.supervisor.add(&activity);
    let mut requests = pin!(serve_requests(accepted, &activity));
    let rejection = poll_fn(|context| match activity.poll_closing() {
        Poll::Pending => requests.as_mut().poll(context).map(|outcome| outcome.err().flatten()),
        closing => closing,
    });
    if let Some(rejection) = rejection.await {
        app.counts.reject(rejection);
    }
}

async fn serve_requests(accepted: Box<Accepted>, activity: &Arc<Activity>) -> Result<(), Option<Rejection>> {
    // Moving out of a named box would leave it allocated for as long as the connection lasts.
    let Accepted { socket, peer, needs_room, listener, app, worker, by_address, mut shutdown } =
        *std::convert::identity(accepted);
    let (mut stream, source) = Box::pin(open(&app, &listener, socket, peer)).await?;
    let cap = AddressCap::new(app.limits.connections_per_address, app.max_connections);
    if needs_room && !make_room(&by_address, source, cap) {
        turn_away(&mut stream, &listener, Duration::ZERO).await;
        return Err(Some(Rejection::ConnectionLimit));
    }
    let _permit = match source.filter(|address| is_capped(&app, &listener, *address, cap)) {
        Some(address) => match admit(&by_address, address, cap, activity) {
            None => {
                turn_away(&mut stream, &listener, LINGER).await;
                return Err(Some(Rejection::AddressLimit));
            }
            permit => permit,
        },
        None => None,
    };
    let (stream, is_http2) = match &listener.tls {
        Some(acceptor) => Box::pin(shake_hands(acceptor, stream)).await?,
        None => (stream, false),
    };
    let stream = ClientStream::new(stream, Arc::clone(activity));
    let connection = Connection {
        app,
        worker,
        role: listener.role,
        front_end: listener.front_end,
        peer: Peer::new(source.unwrap_or(LOCAL_PEER), listener.tls.is_some()),
        activity: Arc::clone(activity),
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
