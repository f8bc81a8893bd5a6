//! Where a client is: its own address behind trusted proxies, sets of addresses, and the autonomous systems in an
//! `.mmdb` file that the user supplies.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;

use bytes::Bytes;
use ipnet::{IpNet, Ipv6Net};
use maxminddb::{LookupResult, MaxMindDbError, Reader};
use serde::{Deserialize, Deserializer, de};

use crate::diagnostic::Mistake;

/// No real chain of proxies is longer; it bounds the work that one header can cause.
const MAX_HOPS: usize = 32;

/// Sorted, disjoint ranges. IPv4 is held in its mapped form, so both spellings are found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AddressSet(Arc<[(u128, u128)]>);

impl AddressSet {
    pub fn union<'a>(sets: impl Iterator<Item = &'a Self>) -> Self {
        Self::of_ranges(sets.flat_map(|set| set.0.iter()).copied().collect())
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        let address = number(address);
        let after = self.0.partition_point(|(first, _)| *first <= address);
        after > 0 && address <= self.0[after - 1].1
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether it has a sixteenth of all addresses of IPv4 or of IPv6. No provider has nearly so many.
    pub fn is_nearly_everyone(&self) -> bool {
        let size_within = |(start, end): (u128, u128)| {
            let overlaps = self.0.iter().filter_map(|(first, last)| end.min(*last).checked_sub(start.max(*first)));
            overlaps.map(|distance| distance.saturating_add(1)).fold(0, u128::saturating_add)
        };
        let ipv4 = (number(Ipv4Addr::UNSPECIFIED.into()), number(Ipv4Addr::BROADCAST.into()));
        size_within(ipv4) >= 1 << 28 || size_within((0, u128::MAX)) >= 1 << 124
    }

    fn of_ranges(mut ranges: Vec<(u128, u128)>) -> Self {
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let overlaps = next.0 <= kept.1;
            kept.1 = if overlaps { kept.1.max(next.1) } else { kept.1 };
            overlaps
        });
        Self(ranges.into())
    }
}

impl FromIterator<IpNet> for AddressSet {
    fn from_iter<I: IntoIterator<Item = IpNet>>(networks: I) -> Self {
        Self::of_ranges(networks.into_iter().map(|net| (number(net.network()), number(net.broadcast()))).collect())
    }
}

impl<'de> Deserialize<'de> for AddressSet {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let parse = |text: &String| {
            parse_network(text.trim())
                .ok_or_else(|| de::Error::custom(format!("`{text}` is not an address or network")))
        };
        Vec::<String>::deserialize(deserializer)?.iter().map(parse).collect()
    }
}

fn number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(v4) => v4.to_ipv6_mapped().to_bits(),
        IpAddr::V6(v6) => v6.to_bits(),
    }
}

/// A network in CIDR form, or one address.
pub fn parse_network(text: &str) -> Option<IpNet> {
    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
}

/// What one subscriber holds: an IPv4 address, or an IPv6 /64.
pub fn network_of(address: IpAddr) -> IpNet {
    match address.to_canonical() {
        IpAddr::V6(v6) => Ipv6Net::new_assert(Ipv6Addr::from_bits(v6.to_bits() >> 64 << 64), 64).into(),
        v4 => v4.into(),
    }
}

/// False for addresses that say nothing about who is asking, such as a load balancer's.
pub fn is_public(address: IpAddr) -> bool {
    let local = match address.to_canonical() {
        IpAddr::V4(v4) => {
            let carrier_nat = v4.octets()[0] == 100 && v4.octets()[1] >> 6 == 1;
            v4.is_private() || v4.is_loopback() || v4.is_link_local() || v4.is_unspecified() || carrier_nat
        }
        IpAddr::V6(v6) => v6.is_loopback() || v6.is_unspecified() || v6.is_unique_local() || v6.is_unicast_link_local(),
    };
    !local
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Forwarded {
    pub address: IpAddr,
    /// The header names a further address that was not believed.
    pub unread: bool,
}

/// Walks a forwarding header's lines from the right, for as long as the hop that wrote an entry is trusted.
pub fn client_address<'a>(
    peer: IpAddr,
    lines: impl DoubleEndedIterator<Item = &'a [u8]>,
    trusted: &AddressSet,
) -> Forwarded {
    let mut address = peer.to_canonical();
    let entries = lines.rev().flat_map(|line| line.rsplit(|byte| *byte == b',')).map(<[u8]>::trim_ascii);
    for entry in entries.take(MAX_HOPS).filter(|entry| !entry.is_empty()) {
        if !trusted.contains(address) {
            return Forwarded { address, unread: true };
        }
        // Past junk nothing can be believed, so the last trusted hop stands for the client.
        let Some(next) = parse_forwarded_entry(entry) else { break };
        address = next.to_canonical();
    }
    Forwarded { address, unread: false }
}

/// An address, which may have quotes, brackets or a port.
pub fn parse_forwarded_entry(entry: &[u8]) -> Option<IpAddr> {
    let text = str::from_utf8(entry).ok()?.trim_matches('"');
    let with_port = || text.parse::<SocketAddr>().ok().map(|socket| socket.ip());
    text.parse().ok().or_else(with_port).or_else(|| text.strip_prefix('[')?.strip_suffix(']')?.parse().ok())
}

pub struct Networks(Reader<Bytes>);

pub struct AutonomousSystem<'a> {
    pub number: u32,
    /// The file's text, which may be empty.
    pub owner: &'a str,
    /// The one of its networks that has the address.
    pub network: IpNet,
}

/// As MaxMind and DB-IP name the fields, or else as IPinfo does.
#[derive(Deserialize)]
struct Record<'a> {
    autonomous_system_number: Option<u32>,
    autonomous_system_organization: Option<&'a str>,
    asn: Option<&'a str>,
    as_name: Option<&'a str>,
    name: Option<&'a str>,
}

impl Networks {
    /// Reads every record, so that damage shows now and not at some later look-up.
    pub fn parse(bytes: Bytes) -> Result<Self, Mistake> {
        let damaged = |error: MaxMindDbError| {
            Mistake::new(format!("it is not a whole .mmdb file ({error})"), "download it again, and unpack it")
        };
        let (reader, mut has_systems) = (Reader::from_source(bytes).map_err(damaged)?, false);
        for found in reader.networks(Default::default()).map_err(damaged)? {
            has_systems |= found.and_then(|found| system_of(&found)).map_err(damaged)?.is_some();
        }
        match has_systems {
            true => Ok(Self(reader)),
            false => Err(Mistake::new("it gives no network an ASN", "use a file of ASNs, and not one of places")),
        }
    }

    pub fn find(&self, address: IpAddr) -> Option<AutonomousSystem<'_>> {
        self.0.lookup(address.to_canonical()).and_then(|found| system_of(&found)).ok().flatten()
    }
}

fn system_of<'a>(found: &LookupResult<'a, Bytes>) -> Result<Option<AutonomousSystem<'a>>, MaxMindDbError> {
    let (Some(record), network) = (found.decode::<Record>()?, found.network()?) else { return Ok(None) };
    let number = record.autonomous_system_number.or_else(|| record.asn?.trim_start_matches("AS").parse().ok());
    let owner = record.autonomous_system_organization.or(record.as_name).or(record.name).unwrap_or_default();
    let network = IpNet::new_assert(network.ip(), network.prefix());
    Ok(number.map(|number| AutonomousSystem { number, owner, network }))
}
