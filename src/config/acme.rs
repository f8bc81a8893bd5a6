//! `[acme]` in robotgate.toml, and `[tls]` in a site's file.

use std::path::PathBuf;
use std::str::FromStr;

use serde::Deserialize;
use url::Url;

use super::deserialize::deserialize_from_text;
use super::values::HostPattern;
use crate::diagnostic::Mistake;

const LETS_ENCRYPT: &str = "https://acme-v02.api.letsencrypt.org/directory";

/// Let's Encrypt's limit.
const MAX_NAMES: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct AcmeConfig {
    pub email: Option<Email>,
    pub directory: DirectoryUrl,
    pub ca: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Tls {
    pub acme: bool,
    /// With `acme`, these serve until its first certificate has come.
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
    pub redirect: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Email(pub String);

#[derive(Clone, Debug, PartialEq)]
pub struct DirectoryUrl(pub Url);

deserialize_from_text!(Email, DirectoryUrl);

impl Tls {
    pub fn validate(&self, hosts: &[HostPattern]) -> Result<(), Mistake> {
        if self.certificate.is_some() != self.key.is_some() || self.key.is_none() && !self.acme {
            return Err(Mistake::new(
                "the site has no whole certificate",
                "set both `certificate` and `key`, or `acme = true`",
            ));
        }
        let is_beyond_acme = |host: &&HostPattern| {
            host.exact().is_none_or(|name| name.starts_with('[') || name.parse::<std::net::Ipv4Addr>().is_ok())
        };
        match hosts.iter().find(is_beyond_acme).filter(|_| self.acme) {
            Some(host) => Err(Mistake::new(
                format!(
                    "robotgate cannot get a certificate for {host}, because its HTTP challenge proves only one name at a time"
                ),
                "name each host, or get a wildcard certificate with a tool that uses DNS and set `acme = false`",
            )),
            None if self.acme && hosts.len() > MAX_NAMES => Err(Mistake::new(
                format!("one certificate can have {MAX_NAMES} names"),
                "divide the hosts among several sites",
            )),
            None => Ok(()),
        }
    }
}

impl FromStr for Email {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        let address = text.trim().trim_start_matches("mailto:");
        let has_both_parts =
            address.split_once('@').is_some_and(|(user, domain)| !user.is_empty() && domain.contains('.'));
        match has_both_parts && address.bytes().all(|byte| byte.is_ascii_graphic() && byte != b',') {
            true => Ok(Self(address.into())),
            false => {
                Err(Mistake::new(format!("`{text}` is not an email address"), "write one such as ops@example.org"))
            }
        }
    }
}

impl FromStr for DirectoryUrl {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        let url = text.parse().ok().filter(|url: &Url| url.scheme() == "https");
        url.map(Self).ok_or_else(|| {
            Mistake::new(format!("`{text}` is not an https URL"), format!("write one such as {LETS_ENCRYPT}"))
        })
    }
}

impl Default for DirectoryUrl {
    fn default() -> Self {
        LETS_ENCRYPT.parse().expect("it is an https URL")
    }
}
