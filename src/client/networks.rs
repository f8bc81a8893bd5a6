//! Which autonomous system an address belongs to, from an `.mmdb` file that the user supplies.

use std::net::IpAddr;

use bytes::Bytes;
use ipnet::IpNet;
use maxminddb::{LookupResult, MaxMindDbError, Reader};
use serde::Deserialize;

use crate::diagnostic::Mistake;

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
