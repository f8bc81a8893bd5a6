//! What a ban by hand is for: one address, or a whole network.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use crate::client::{AddressSet, network_of, parse_network};
use crate::diagnostic::Mistake;

/// Anything wider is far more likely a typing mistake than a wish.
const WIDEST_IPV4: u8 = 8;
const WIDEST_IPV6: u8 = 16;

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
