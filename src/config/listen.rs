//! A `[[listen]]` table: where requests arrive, and from which front end.

use serde::Deserialize;
use strum::{Display, EnumString};

use super::values::Address;
use crate::diagnostic::Mistake;

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listen {
    pub address: Address,
    #[serde(default)]
    pub mode: ListenMode,
    pub front_end: Option<FrontEnd>,
    #[serde(default)]
    pub tls: bool,
    #[serde(default)]
    pub proxy_protocol: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ListenMode {
    #[default]
    Proxy,
    ForwardAuth,
}

/// With forward-auth it says how questions are read. Before the proxy, it says that the front end has the origin as its backup.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Display, EnumString)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum FrontEnd {
    Nginx,
    Caddy,
    Traefik,
    Envoy,
    IngressNginx,
    Apache,
    Haproxy,
}

impl Listen {
    pub fn plain(address: Address) -> Self {
        Self { address, mode: ListenMode::Proxy, front_end: None, tls: false, proxy_protocol: false }
    }

    pub fn check_front_end(&self) -> Result<(), Mistake> {
        match (self.front_end, self.mode) {
            (Some(name @ (FrontEnd::Apache | FrontEnd::Haproxy)), ListenMode::ForwardAuth) => Err(Mistake::new(
                format!("{name} does not ask by forward-auth, but sends its requests through robotgate's proxy"),
                "use a proxy listener, and give the site an upstream",
            )),
            (None | Some(FrontEnd::Nginx | FrontEnd::Apache | FrontEnd::Haproxy), _) | (_, ListenMode::ForwardAuth) => {
                Ok(())
            }
            (Some(name), ListenMode::Proxy) => Err(Mistake::new(
                format!("a proxy listener would send the questions of {name} on to the origin"),
                "add mode = \"forward-auth\", or leave `front_end` out",
            )),
        }
    }

    pub(super) fn is_local(&self) -> bool {
        match &self.address {
            Address::Tcp(socket) => socket.ip().to_canonical().is_loopback(),
            Address::Unix(_) => true,
        }
    }
}
