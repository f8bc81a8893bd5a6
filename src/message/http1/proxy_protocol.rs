//! The header in which a TCP load balancer names the client: PROXY protocol, versions 1 and 2.

use std::net::IpAddr;

use ppp::{v1, v2};

const MAX_V1_BYTES: usize = 107;
const V2_FIXED_BYTES: usize = 16;

/// Room for the extensions that cloud load balancers add.
const MAX_V2_BYTES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProxyHeader {
    pub length: usize,
    /// `None` for the balancer's own connections, such as health checks.
    pub source: Option<IpAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BadProxyHeader;

impl ProxyHeader {
    /// `received` are the first bytes of a connection. `None` until they hold the whole header.
    pub fn parse(received: &[u8]) -> Result<Option<Self>, BadProxyHeader> {
        let is_v2 = received.starts_with(b"\r");
        let length = if is_v2 { v2_length(received)? } else { v1_length(received)? };
        let Some(header) = length.and_then(|length| received.get(..length)) else { return Ok(None) };
        let source = if is_v2 { v2_source(header)? } else { v1_source(header)? };
        Ok(Some(Self { length: header.len(), source: source.map(|source| source.to_canonical()) }))
    }
}

fn v1_length(received: &[u8]) -> Result<Option<usize>, BadProxyHeader> {
    match memchr::memchr(b'\n', &received[..received.len().min(MAX_V1_BYTES)]) {
        None if received.len() >= MAX_V1_BYTES => Err(BadProxyHeader),
        line_feed => Ok(line_feed.map(|at| at + 1)),
    }
}

fn v2_length(received: &[u8]) -> Result<Option<usize>, BadProxyHeader> {
    let Some([.., high, low]) = received.first_chunk::<V2_FIXED_BYTES>() else { return Ok(None) };
    let length = V2_FIXED_BYTES + usize::from(u16::from_be_bytes([*high, *low]));
    if length > MAX_V2_BYTES { Err(BadProxyHeader) } else { Ok(Some(length)) }
}

fn v1_source(header: &[u8]) -> Result<Option<IpAddr>, BadProxyHeader> {
    if !header.is_ascii() {
        return Err(BadProxyHeader);
    }
    Ok(match v1::Header::try_from(header).map_err(|_| BadProxyHeader)?.addresses {
        v1::Addresses::Tcp4(addresses) => Some(addresses.source_address.into()),
        v1::Addresses::Tcp6(addresses) => Some(addresses.source_address.into()),
        v1::Addresses::Unknown => None,
    })
}

fn v2_source(header: &[u8]) -> Result<Option<IpAddr>, BadProxyHeader> {
    let header = v2::Header::try_from(header).map_err(|_| BadProxyHeader)?;
    Ok(match (header.command, header.addresses) {
        (v2::Command::Proxy, v2::Addresses::IPv4(addresses)) => Some(addresses.source_address.into()),
        (v2::Command::Proxy, v2::Addresses::IPv6(addresses)) => Some(addresses.source_address.into()),
        _ => None,
    })
}
