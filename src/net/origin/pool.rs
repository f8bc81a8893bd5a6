//! One worker's connections to origins, and those among them that belong to one client's login.
//!
//! pingora's pool is not used, because it starts a task and makes a system call for each request.

use std::net::IpAddr;
use std::pin::pin;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Waker};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use pingora_core::ErrorType;
use pingora_core::connectors::{ConnectorOptions, TransportConnector};
use pingora_core::protocols::Stream;
use pingora_core::upstreams::peer::Peer;
use tokio::io::AsyncReadExt;

use super::connection::OriginConnection;
use crate::handlers::Failure;
use crate::message::Headers;
use crate::runtime::coarse_now;
use crate::time::Monotonic;
use crate::tls::crypto;
use crate::upstream::Server;

const SWEEP_INTERVAL: Duration = Duration::from_millis(500);

/// A client answers a login's challenge at once, without asking its user.
const LOGIN_PATIENCE: Duration = Duration::from_secs(10);

/// One for all workers, since each would hold its own copy of the system's certificates.
static CONNECTOR: LazyLock<TransportConnector> = LazyLock::new(|| {
    crypto();
    TransportConnector::new(Some(ConnectorOptions::new(1)))
});

/// A scheme counts if it starts like one of these, so that no odd spacing or variant such as `Nego2` hides it.
const CONNECTION_SCHEMES: [&[u8]; 4] = [b"ntlm", b"nego", b"kerberos", b"pku2u"];

pub struct OriginPool {
    connector: &'static TransportConnector,
    capacity: usize,
    idle: Mutex<Idle>,
}

#[derive(Default)]
struct Idle {
    /// For each server, with the time when each expires. The most recently used is last.
    by_server: HashMap<u64, Vec<(Stream, Monotonic)>>,
    /// Those on which a login is half done. They serve nothing but its next step.
    logins: HashMap<LoginOwner, (Arc<Server>, Stream, Monotonic)>,
    /// Of those in `by_server`.
    count: usize,
}

impl OriginPool {
    pub fn new(capacity: usize) -> Self {
        Self { connector: &CONNECTOR, capacity, idle: Mutex::default() }
    }

    pub async fn connect(&self, server: &Arc<Server>) -> Result<OriginConnection, Failure> {
        // Boxed, since a TLS handshake would make every request's future large.
        match Box::pin(self.connector.new_stream(&server.peer)).await {
            Ok(stream) => Ok(OriginConnection::new(Arc::clone(server), stream, false)),
            Err(error) => Err(Failure::Unreachable {
                cause: format!("{}: {}", server.peer._address, error.root_cause().to_string().trim()),
                timed_out: matches!(error.etype, ErrorType::ConnectTimedout | ErrorType::TLSHandshakeTimedout),
            }),
        }
    }

    pub fn take(&self, server: &Arc<Server>, now: Monotonic) -> Option<OriginConnection> {
        let Idle { by_server, count, .. } = &mut *self.idle.lock();
        let streams = by_server.get_mut(&server.pool_key)?;
        loop {
            let (mut stream, expires) = streams.pop()?;
            *count -= 1;
            if now < expires && is_quiet(&mut stream) {
                return Some(OriginConnection::new(Arc::clone(server), stream, true));
            }
        }
    }

    /// Never call it for a connection that has carried a login.
    pub fn put(&self, connection: OriginConnection, now: Monotonic) {
        let idle = &mut *self.idle.lock();
        if self.may_keep(idle, &connection) {
            let expires = now + connection.server.peer.idle_timeout().unwrap_or_default().into();
            idle.by_server.entry(connection.server.pool_key).or_default().push((connection.stream, expires));
            idle.count += 1;
        }
    }

    /// For when one has turned out dead. They mostly die together, and a POST would not get a second try.
    pub fn close_all_to(&self, server: &Server) {
        let idle = &mut *self.idle.lock();
        idle.count -= idle.by_server.remove(&server.pool_key).map_or(0, |streams| streams.len());
    }

    pub fn take_login(&self, owner: &LoginOwner) -> Option<OriginConnection> {
        let (server, mut stream, _) = self.idle.lock().logins.remove(owner)?;
        is_quiet(&mut stream).then(|| OriginConnection::new(server, stream, true))
    }

    pub fn put_login(&self, owner: LoginOwner, connection: OriginConnection, now: Monotonic) {
        let idle = &mut *self.idle.lock();
        if self.may_keep(idle, &connection) {
            idle.logins.insert(owner, (connection.server, connection.stream, now + LOGIN_PATIENCE.into()));
        }
    }

    /// Closes the connections that have expired, or that their origin has closed.
    pub async fn sweep_forever(&self) {
        loop {
            tokio::time::sleep(SWEEP_INTERVAL).await;
            let (idle, now) = (&mut *self.idle.lock(), coarse_now());
            idle.by_server.retain(|_, streams| {
                streams.retain_mut(|(stream, expires)| now < *expires && is_quiet(stream));
                !streams.is_empty()
            });
            idle.logins.retain(|_, (_, stream, expires)| now < *expires && is_quiet(stream));
            idle.count = idle.by_server.values().map(Vec::len).sum();
        }
    }

    fn may_keep(&self, idle: &Idle, connection: &OriginConnection) -> bool {
        connection.has_ended_cleanly() && idle.count + idle.logins.len() < self.capacity
    }
}

/// False once the origin has closed it, or has sent what nobody asked for.
fn is_quiet(stream: &mut Stream) -> bool {
    // A task that has used up its turn would be told to wait, whatever the socket holds.
    pin!(tokio::task::unconstrained(stream.read(&mut [0]))).poll(&mut Context::from_waker(Waker::noop())).is_pending()
}

/// Who has begun a login with NTLM or Negotiate (RFC 4559). After one of these, an origin serves every request on that
/// connection as the same user.
///
/// A front end's connection carries the requests of many clients.
#[derive(PartialEq, Eq, Hash)]
pub struct LoginOwner {
    /// The serial number of the connection to robotgate.
    pub connection: u64,
    pub client: IpAddr,
    pub site: Arc<str>,
}

/// Whether a request may log in the connection over which it is sent.
pub fn logs_in_connection(headers: Headers) -> bool {
    let logs_in = |name| headers.get_all(name).any(|line| items(line).any(has_connection_scheme));
    logs_in("authorization") || logs_in("proxy-authorization")
}

/// Whether a 401 asks for the next step of such a login. Its challenge then has a token.
pub fn continues_login(headers: Headers) -> bool {
    let mut challenges = headers.get_all("www-authenticate").flat_map(items);
    challenges.any(|challenge| has_connection_scheme(challenge) && challenge.iter().any(u8::is_ascii_whitespace))
}

fn items(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(|byte| *byte == b',').map(<[u8]>::trim_ascii)
}

fn has_connection_scheme(value: &[u8]) -> bool {
    CONNECTION_SCHEMES
        .iter()
        .any(|scheme| value.get(..scheme.len()).is_some_and(|start| start.eq_ignore_ascii_case(scheme)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::{HeaderLine, HeaderList};

    fn holds(test: fn(Headers) -> bool, name: &str, value: &str) -> bool {
        test(
            HeaderList::from_iter(["Basic YQ==", value].map(|value| HeaderLine { name, value: value.as_bytes() }))
                .headers(),
        )
    }

    #[test]
    fn every_spelling_of_a_connections_login_is_found() {
        for value in
            ["NTLM TlRM", "ntlm\tTlRM", " NEGOTIATE YII=", "Kerberos YII=", "Nego2 YII=", "Basic YQ==, NTLM TlRM"]
        {
            assert!(holds(logs_in_connection, "AUTHORIZATION", value), "{value}");
            assert!(holds(logs_in_connection, "Proxy-Authorization", value), "{value}");
        }
        for value in ["Bearer ntlm", "Digest username=\"negotiate\"", ""] {
            assert!(!holds(logs_in_connection, "Authorization", value), "{value}");
        }
    }

    #[test]
    fn only_a_challenge_with_a_token_continues_a_login() {
        let challenges = ["NTLM TlRM", "Negotiate oYE=", "Negotiate, NTLM", "Basic realm=\"ntlm x\""];
        assert_eq!(
            challenges.map(|value| holds(continues_login, "WWW-Authenticate", value)),
            [true, true, false, false]
        );
    }
}
