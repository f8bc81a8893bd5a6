//! Which proxies are trusted when the user has named none.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::global::{Config, Listen, ListenMode};
use super::values::{Address, AddressSource};

impl Config {
    /// The machine's own addresses if a front end on it must be sending the requests, and otherwise none.
    ///
    /// Where visitors can connect, or bring their own TLS, a local peer may be a plain TCP forwarder, such as
    /// a container's. That would hand on whatever X-Forwarded-For a visitor wrote.
    pub fn default_trusted_proxies(&self) -> Vec<AddressSource> {
        let is_for_proxies = |listen: &Listen| listen.mode == ListenMode::ForwardAuth || listen.proxy_protocol;
        let has_local_front_end = self.listen.iter().all(|listen| is_local(listen) && !listen.tls)
            || self.listen.iter().any(|listen| is_local(listen) && is_for_proxies(listen));
        if !has_local_front_end {
            return Vec::new();
        }
        // A peer on a Unix socket counts as 127.0.0.1.
        let own: [IpAddr; 2] = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
        own.map(|address| AddressSource::Network(address.into())).into()
    }
}

fn is_local(listen: &Listen) -> bool {
    match &listen.address {
        Address::Tcp(socket) => socket.ip().to_canonical().is_loopback(),
        Address::Unix(_) => true,
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use crate::config::{Config, Document};

    fn trusted(text: &str) -> usize {
        Config::parse(&Document::new(Path::new(""), text.as_bytes()).unwrap()).unwrap().trusted_proxies.len()
    }

    #[test]
    fn the_machine_is_trusted_only_where_a_front_end_must_be_on_it() {
        for (listeners, is_trusted) in [
            ("{ address = '127.0.0.1:8080' }", true),
            ("{ address = '[::1]:8080' }, { address = 'unix:/run/gate.sock' }", true),
            ("{ address = '[::]:80' }, { address = '127.0.0.1:8081', mode = 'forward-auth' }", true),
            ("{ address = '127.0.0.1:8443', tls = true, proxy_protocol = true }", true),
            ("{ address = '0.0.0.0:8080' }", false),
            ("{ address = '10.0.0.1:8081', mode = 'forward-auth' }", false),
            ("{ address = '127.0.0.1:8080' }, { address = '[::]:80' }", false),
            ("{ address = '127.0.0.1:8080' }, { address = '127.0.0.1:8443', tls = true }", false),
        ] {
            assert_eq!(trusted(&format!("listen = [{listeners}]")) > 0, is_trusted, "{listeners}");
        }
    }

    #[test]
    fn a_list_that_is_set_stays_as_it_is() {
        assert_eq!(["", "trusted_proxies = []", "trusted_proxies = '10.0.0.1'"].map(trusted), [2, 0, 1]);
    }
}
