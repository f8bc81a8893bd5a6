//! The sockets that the service accepts on, which follow the configuration.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;

use crate::config::FrontEnd;
use crate::config::{Address, Config, ListenMode};
use crate::handlers::Role;
use crate::net::{Acceptor, ListenSocket, Listener, OpenSocket, Sockets, tls_acceptor};
use crate::runtime::Task;

/// One `[[listen]]` table, or the admin address.
#[derive(Clone, PartialEq)]
pub struct Wanted {
    address: Address,
    role: Role,
    front_end: Option<FrontEnd>,
    tls: bool,
    proxy_protocol: bool,
}

/// Bound, and not yet accepted on.
pub type Bound = Vec<(Wanted, OpenSocket)>;

pub struct Listeners {
    acceptor: Arc<Acceptor>,
    sockets: Sockets,
    open: Vec<OpenListener>,
    /// A change that failed after old listeners had been closed for it. Trying again would disturb them again.
    given_up: Option<Vec<Wanted>>,
}

struct OpenListener {
    wanted: Wanted,
    socket: OpenSocket,
    accepting: Task,
}

impl Wanted {
    /// With the admin address last.
    pub fn all(config: &Config) -> Vec<Self> {
        let listeners = config.listen.iter().map(|listen| Self {
            address: listen.address.clone(),
            role: if listen.mode == ListenMode::Proxy { Role::Proxy } else { Role::ForwardAuth },
            front_end: listen.front_end,
            tls: listen.tls,
            proxy_protocol: listen.proxy_protocol,
        });
        let admin = |address| Self { address, role: Role::Admin, front_end: None, tls: false, proxy_protocol: false };
        listeners.chain(config.admin.address.clone().map(admin)).collect()
    }

    fn shares_a_port_with(&self, other: &Self) -> bool {
        match (&self.address, &other.address) {
            (Address::Tcp(own), Address::Tcp(other)) => own.port() == other.port(),
            (own, other) => own == other,
        }
    }
}

/// Binds all of `some`, or none. `all` is every listener that the process is to have.
pub fn bind(sockets: &mut Sockets, some: &[Wanted], all: &[Wanted]) -> Result<Bound> {
    let all: Vec<&Address> = all.iter().map(|wanted| &wanted.address).collect();
    let mut bound = Vec::new();
    for wanted in some {
        match sockets.open(&wanted.address, wanted.role == Role::Admin, &all) {
            Ok(socket) => bound.push((wanted.clone(), socket)),
            Err(error) => {
                bound.into_iter().for_each(|(_, socket)| sockets.close(socket));
                return Err(error);
            }
        }
    }
    Ok(bound)
}

impl Listeners {
    pub fn start(acceptor: Arc<Acceptor>, sockets: Sockets, bound: Bound) -> Result<Self> {
        let mut listeners = Self { acceptor, sockets, open: Vec::new(), given_up: None };
        listeners.accept_on(bound)?;
        Ok(listeners)
    }

    /// If a new address cannot be bound, the old listeners stay, and the next call tries again.
    pub async fn follow(&mut self, config: &Config) {
        let wanted = Wanted::all(config);
        if self.given_up.as_ref() == Some(&wanted) {
            return;
        }
        self.given_up = None;
        let problem = self.change_to(&wanted).await.err();
        let problem = problem.map(|error| format!("{error}; until that works, the old listeners stay"));
        let known = &mut *self.acceptor.app.listener_problem.lock();
        if let Some(problem) = problem.as_ref().filter(|_| problem != *known) {
            tracing::error!("{problem}");
        }
        *known = problem;
    }

    pub fn forget_failure(&mut self) {
        self.given_up = None;
    }

    /// As bound, with the admin address last.
    pub fn addresses(&self) -> Vec<Address> {
        self.open.iter().map(OpenListener::address).collect()
    }

    pub fn sockets(&self) -> Vec<&OpenSocket> {
        self.open.iter().map(|open| &open.socket).chain(self.sockets.unused()).collect()
    }

    pub fn close_all(&mut self) {
        self.open.clear();
    }

    /// The admin address goes on saying that the service is stopping.
    pub fn close_all_but_admin(&mut self) {
        self.open.retain(|open| open.wanted.role == Role::Admin);
    }

    async fn change_to(&mut self, all: &[Wanted]) -> Result<()> {
        let (mut added, mut removed) = (all.to_vec(), Vec::new());
        for open in &self.open {
            match added.iter().position(|wanted| *wanted == open.wanted) {
                Some(place) => _ = added.remove(place),
                None => removed.push(open.wanted.clone()),
            }
        }
        // A port that an old listener has can be bound only once that has closed.
        let (later, at_once): (Vec<_>, Vec<_>) =
            added.into_iter().partition(|new| removed.iter().any(|old| old.shares_a_port_with(new)));
        let bound = bind(&mut self.sockets, &at_once, all)?;
        self.accept_on(bound)?;
        self.stop(&removed, all).await;
        let bound = bind(&mut self.sockets, &later, all);
        if bound.is_err() {
            self.given_up = Some(all.to_vec());
            let restored = bind(&mut self.sockets, &removed, &removed)?;
            self.accept_on(restored)?;
        }
        self.sockets.close_unused();
        self.accept_on(bound?)
    }

    /// A socket whose address stays is kept open, so that only its settings change and no connection is refused.
    async fn stop(&mut self, removed: &[Wanted], all: &[Wanted]) {
        for wanted in removed {
            let Some(place) = self.open.iter().rposition(|open| open.wanted == *wanted) else { continue };
            let open = self.open.remove(place);
            tracing::info!("{} no longer listening on {}", wanted.role, open.address());
            open.accepting.stop().await;
            match all.iter().any(|new| new.address == wanted.address) {
                true => self.sockets.keep(open.socket),
                false => self.sockets.close(open.socket),
            }
        }
    }

    fn accept_on(&mut self, bound: Bound) -> Result<()> {
        let (app, runtime) = (&self.acceptor.app, &self.acceptor.workers[0].runtime);
        for (wanted, socket) in bound {
            let tls = wanted.tls.then(|| tls_acceptor(&app.gate.current)).transpose()?;
            let listener = Arc::new(Listener {
                role: wanted.role,
                front_end: wanted.front_end,
                tls,
                proxy_protocol: wanted.proxy_protocol,
            });
            let _entered = runtime.enter();
            let accepting = Arc::clone(&self.acceptor).run(ListenSocket::new(socket.socket.try_clone()?)?, listener);
            let open = OpenListener { wanted, socket, accepting: Task::spawn(runtime, accepting) };
            let scheme = if open.wanted.tls { "https" } else { "http" };
            match open.address() {
                Address::Tcp(tcp) => tracing::info!("{} listening on {scheme}://{tcp}", open.wanted.role),
                path => tracing::info!("{} listening on {path}", open.wanted.role),
            }
            self.open.push(open);
        }
        let port = |open: &OpenListener| if let Address::Tcp(tcp) = open.address() { Some(tcp.port()) } else { None };
        let port_of = |is_it: fn(&Wanted) -> bool| self.open.iter().filter(|open| is_it(&open.wanted)).find_map(port);
        app.https_port.store(port_of(|wanted| wanted.tls).unwrap_or(443), Relaxed);
        app.admin_port.store(port_of(|wanted| wanted.role == Role::Admin).unwrap_or(0), Relaxed);
        Ok(())
    }
}

impl OpenListener {
    fn address(&self) -> Address {
        self.socket.local_address().unwrap_or_else(|| self.wanted.address.clone())
    }
}
