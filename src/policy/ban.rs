//! One ban, as the state directory and the shared store keep it, and the addresses that one may be for.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;
use std::sync::Arc;

use enum_map::Enum;
use ipnet::IpNet;
use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize};
use strum::IntoStaticStr;

use crate::client::{AddressSet, network_of, parse_network};
use crate::diagnostic::Mistake;
use crate::message::{Request, recorded_url, recorded_user_agent, without_secrets, without_secrets_in_urls};
use crate::text::printable;

const MAX_EVIDENCE_BYTES: usize = 200;

/// A ban by hand of a wider network is far more likely a typing mistake than a wish.
const WIDEST_IPV4: u8 = 8;
const WIDEST_IPV6: u8 = 16;

/// Stored in the state directory and the shared store, so fields may be added but never changed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ban {
    /// [`Ban::ALL_SITES`] for a ban by hand that names no site.
    pub site: Arc<str>,
    /// The sites on which a ban for all sites has been lifted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub except: Vec<Arc<str>>,
    pub network: IpNet,
    /// Of two records for one address, the later holds. But an earned ban never replaces one by hand.
    pub since: Timestamp,
    pub until: Timestamp,
    pub cause: Cause,
    /// Earned in observe mode, so never enforced.
    #[serde(default)]
    pub observed: bool,
    /// Kept until `until`, so that a node that missed the news cannot bring the ban back.
    #[serde(default)]
    pub lifted: bool,
    /// Of the request that earned it, made printable. A ban by hand has neither.
    #[serde(default, deserialize_with = "user_agent_without_secrets")]
    pub user_agent: Option<Box<str>>,
    #[serde(default, deserialize_with = "path_without_secrets")]
    pub path: Option<Box<str>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Enum, IntoStaticStr)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Cause {
    Strikes,
    Trap,
    Manual,
}

impl Cause {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

impl Ban {
    pub const ALL_SITES: &str = "*";

    pub fn new(site: &Arc<str>, network: IpNet, cause: Cause, now: Timestamp, length: std::time::Duration) -> Self {
        let until = now.checked_add(length).unwrap_or(Timestamp::MAX);
        Self {
            site: Arc::clone(site),
            except: Vec::new(),
            network,
            since: now,
            until,
            cause,
            observed: false,
            lifted: false,
            user_agent: None,
            path: None,
        }
    }

    pub fn earned_by(self, request: &Request) -> Self {
        let user_agent = Some(recorded_user_agent(request.user_agent, MAX_EVIDENCE_BYTES).into());
        Self { user_agent, path: Some(recorded_url(request.target, MAX_EVIDENCE_BYTES).into()), ..self }
    }

    /// Such as `a request for /a as GPTBot/1.2`.
    pub fn evidence(&self) -> Option<String> {
        // Again, since another node or a hand may have written the record.
        let shown = |text: &str| printable(text.as_bytes(), 4 * MAX_EVIDENCE_BYTES).into_owned();
        Some(format!("a request for {} as {}", shown(self.path.as_deref()?), shown(self.user_agent.as_deref()?)))
    }

    pub fn is_for_all_sites(&self) -> bool {
        self.cause == Cause::Manual && *self.site == *Self::ALL_SITES
    }

    pub fn applies_to(&self, site: &str) -> bool {
        if self.is_for_all_sites() { !self.except.iter().any(|spared| **spared == *site) } else { *self.site == *site }
    }

    /// As a list of one site's bans shows it.
    pub fn on_site(&self, site: &Arc<str>) -> Self {
        Self { site: Arc::clone(site), except: Vec::new(), ..self.clone() }
    }

    /// Such as `shop`, or `every site but shop and blog`.
    pub fn sites_in_words(&self) -> String {
        match (self.is_for_all_sites(), self.except.is_empty()) {
            (false, _) => self.site.to_string(),
            (true, true) => "every site".into(),
            (true, false) => format!("every site but {}", self.except.join(" and ")),
        }
    }

    pub fn is_active(&self, now: Timestamp) -> bool {
        !self.lifted && now < self.until
    }
}

/// The record may come from a release that kept them: through the state directory, the store or an upgrade.
fn path_without_secrets<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Box<str>>, D::Error> {
    let path = Option::<String>::deserialize(from)?;
    Ok(path.map(|path| String::from_utf8_lossy(&without_secrets(path.as_bytes())).into()))
}

fn user_agent_without_secrets<'de, D: Deserializer<'de>>(from: D) -> Result<Option<Box<str>>, D::Error> {
    Ok(Option::<String>::deserialize(from)?.map(|header| without_secrets_in_urls(&header).into()))
}

/// What a ban by hand is for: one address, or a whole network.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct BanTarget(pub IpNet);

fn widest_prefix(network: IpNet) -> u8 {
    if network.addr().is_ipv4() { WIDEST_IPV4 } else { WIDEST_IPV6 }
}

/// Some logs write IPv4 as `::ffff:192.0.2.1`.
fn unmapped(network: IpNet) -> IpNet {
    match (network.addr().to_canonical(), network.prefix_len().checked_sub(96)) {
        (address @ IpAddr::V4(_), Some(prefix)) => IpNet::new_assert(address, prefix),
        _ => network,
    }
}

/// A deny list may hold a huge network such as 224.0.0.0/3, but 203.0.113.5/2 has lost a digit.
pub fn check_denied_network(network: IpNet) -> Result<(), Mistake> {
    if network.prefix_len() >= widest_prefix(network) || network == network.trunc() {
        return Ok(());
    }
    Err(Mistake::new(format!("{network} would deny all of {}", network.trunc()), "correct the number after the slash"))
}

impl BanTarget {
    /// Never less than one subscriber has, which for IPv6 is a /64.
    pub fn network(self) -> IpNet {
        let subscriber = network_of(self.0.addr());
        if self.0.prefix_len() >= subscriber.prefix_len() { subscriber } else { self.0.trunc() }
    }

    /// Whether it is one address, and the set has it. A wider ban spares such addresses by itself.
    pub fn is_within(self, addresses: &AddressSet) -> bool {
        self.is_one_address() && addresses.contains(self.0.addr())
    }

    fn is_one_address(self) -> bool {
        self.0.prefix_len() == self.0.max_prefix_len()
    }
}

impl FromStr for BanTarget {
    type Err = Mistake;

    fn from_str(text: &str) -> Result<Self, Mistake> {
        let network = parse_network(text).map(unmapped).ok_or_else(|| {
            Mistake::new("this is not an address or a network", "write 192.0.2.1, 192.0.2.0/24 or 2001:db8::/48")
        })?;
        let widest = widest_prefix(network);
        if network.prefix_len() < widest {
            return Err(Mistake::new(
                "so wide a ban would shut out much of the internet",
                format!("use /{widest} or narrower"),
            ));
        }
        Ok(Self(network))
    }
}

impl fmt::Display for BanTarget {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_one_address() { self.0.addr().fmt(f) } else { self.0.fmt(f) }
    }
}

impl TryFrom<String> for BanTarget {
    type Error = Mistake;

    fn try_from(text: String) -> Result<Self, Mistake> {
        text.parse()
    }
}

impl From<BanTarget> for String {
    fn from(target: BanTarget) -> Self {
        target.to_string()
    }
}
