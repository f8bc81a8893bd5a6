//! Finds a server that takes the request, and sends the request again if its connection turns out to be dead.

use std::future::poll_fn;
use std::sync::Arc;

use http::Version;
use tokio::sync::SemaphorePermit;

use super::client::Client;
use super::transfer::{Passing, Reuse, Transfer};
use super::upload::Upload;
use crate::handlers::{Exchange, Failure};
use crate::net::connection::Connection;
use crate::net::origin::{LoginOwner, OriginConnection, OriginPool, logs_in_connection};
use crate::net::worker::YieldOnce;
use crate::runtime::coarse_now;
use crate::upstream::{Origin, Server};

/// So many servers are tried at most, while none can be reached.
const MAX_SERVERS_TRIED: usize = 8;

/// Carries a request to the origin, and its response back.
pub async fn relay(mut passing: Passing<'_>) -> Result<(), Failure> {
    let _permit = match passing.head.version {
        Version::HTTP_2 => origin_permit(passing.connection, passing.exchange, passing.client).await?,
        _ => None,
    };
    let asked = ask_origin(&mut passing).await;
    passing.exchange.place.give_up();
    asked?;
    // The origin's connection and the place are free by now, however slowly the client takes the last part.
    poll_fn(|context| passing.client.poll_send(context, &mut passing.tally.bytes)).await
}

/// An HTTP/2 connection's further requests share a stock of descriptors, and wait when it is used up.
async fn origin_permit<'a>(
    connection: &'a Connection,
    exchange: &Exchange,
    client: &mut dyn Client,
) -> Result<Option<SemaphorePermit<'a>>, Failure> {
    let (own, shared) = (&connection.own_origin_permit, &connection.app.extra_streams);
    if let Ok(permit) = own.try_acquire().or_else(|_| shared.try_acquire()) {
        return Ok(Some(permit));
    }
    tokio::select! {
        permit = own.acquire() => Ok(permit.ok()),
        permit = shared.acquire() => Ok(permit.ok()),
        _ = poll_fn(|context| client.poll_closed(context)) => Err(Failure::ClientLeft),
        () = tokio::time::sleep(exchange.site.config.origin.timeout.0) => Err(Failure::TooManyStreams),
    }
}

/// Sends the request twice at most, however many servers and pooled connections there are (RFC 9110 section 9.2.2).
async fn ask_origin(passing: &mut Passing<'_>) -> Result<(), Failure> {
    let Passing { connection, head, exchange, .. } = *passing;
    let (origin, pool) = (exchange.site.origin.as_deref().ok_or(Failure::NoAddress)?, &connection.worker.origin_pool);
    let login = logs_in_connection(head.headers).then(|| LoginOwner {
        connection: connection.activity.serial,
        client: exchange.forwarding.client,
        site: Arc::clone(&exchange.site.name),
    });
    let mut upload = Upload::new(connection, head, exchange, passing.client);
    YieldOnce::default().wait().await;
    let mut link = match login.as_ref().and_then(|owner| pool.take_login(owner)) {
        Some(half_logged_in) => half_logged_in,
        None => connect(pool, origin, None).await?,
    };
    let reuse = loop {
        match Transfer::new(passing, &mut upload, &mut link).run().await {
            // Only a pooled connection can have died before the request came, so the second attempt is the last.
            Err(failure @ Failure::Broken { had_closed: true, .. }) if link.was_pooled => {
                pool.close_all_to(&link.server);
                if !upload.start_again() {
                    return Err(failure);
                }
                let server = Arc::clone(&link.server);
                drop(link);
                link = connect(pool, origin, Some(server)).await?;
            }
            outcome => break outcome?,
        }
    };
    match (reuse, login) {
        (Reuse::Allowed | Reuse::LoginGoesOn, None) => pool.put(link, coarse_now()),
        (Reuse::LoginGoesOn, Some(owner)) => pool.put_login(owner, link, coarse_now()),
        // A connection that may be logged in is not kept even for the same client's connection, which may be that of
        // a front end that nobody has told us of.
        (Reuse::Allowed, Some(_)) | (Reuse::Never, _) => {}
    }
    Ok(())
}

/// Nothing is sent here, so even a POST can go on to the next server.
///
/// For a second attempt, `retried` is the server to start with, and the connection is always a new one.
async fn connect(
    pool: &OriginPool,
    origin: &Origin,
    mut retried: Option<Arc<Server>>,
) -> Result<OriginConnection, Failure> {
    let may_be_pooled = retried.is_none();
    let (mut unreachable, mut failure) = (Vec::new(), Failure::NoAddress);
    while unreachable.len() < MAX_SERVERS_TRIED {
        let server = match retried.take() {
            Some(server) => Some(server),
            None => origin.choose(&unreachable).await,
        };
        let Some(server) = server else { break };
        if may_be_pooled && let Some(link) = pool.take(&server, coarse_now()) {
            return Ok(link);
        }
        match pool.connect(&server).await {
            Ok(link) => return Ok(link),
            Err(cause) => failure = cause,
        }
        unreachable.push(server.peer._address.clone());
    }
    Err(failure)
}
