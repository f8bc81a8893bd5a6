//! Published lists of addresses: a CDN's edges, an operator's crawlers, or those whom a site denies.

use std::net::IpAddr;

use ipnet::{IpNet, IpSubnets, Ipv4Subnets, Ipv6Subnets};
use serde_json::Value;

use super::lists::ListKind;
use crate::client::{AddressSet, parse_network};
use crate::config::Location;
use crate::diagnostic::{Code, Mistake};
use crate::policy::check_denied_network;
use crate::text::decode;

/// Of proxies or of a crawler.
pub const TRUSTED_ADDRESSES: ListKind<AddressSet> =
    ListKind { parse: |bytes, _| parse_list(bytes), code: Code::AddressList, max_bytes: 16 << 20, holds_keys: false };

pub const DENIED_ADDRESSES: ListKind<AddressSet> = ListKind { parse: parse_deny_list, ..TRUSTED_ADDRESSES };

/// The first column's name in a table has one of these words.
const ADDRESS_WORDS: [&str; 9] = ["ip", "ipv4", "ipv6", "cidr", "prefix", "network", "address", "range", "start"];

pub fn parse_list(bytes: &[u8]) -> Result<AddressSet, Mistake> {
    at_least_one_network(parse_networks(bytes)?)
}

/// An operator may empty a file. An empty answer from a URL is a fault of its server.
fn parse_deny_list(bytes: &[u8], location: &Location) -> Result<AddressSet, Mistake> {
    let networks = parse_networks(bytes)?;
    if let Some(everyone) = networks.iter().find(|network| network.prefix_len() == 0) {
        return Err(Mistake::new(format!("{everyone} would deny everyone"), "remove it"));
    }
    networks.iter().try_for_each(|network| check_denied_network(*network))?;
    match location {
        Location::File(_) => Ok(networks.into_iter().collect()),
        Location::Url(_) => at_least_one_network(networks),
    }
}

fn at_least_one_network(networks: Vec<IpNet>) -> Result<AddressSet, Mistake> {
    if networks.is_empty() {
        return Err(Mistake::new("it holds no addresses", "check that this is the list itself"));
    }
    Ok(networks.into_iter().collect())
}

fn parse_networks(bytes: &[u8]) -> Result<Vec<IpNet>, Mistake> {
    // Files that were joined into one have further byte-order marks.
    let text = String::from_utf8_lossy(&decode(bytes)).replace('\u{feff}', "").replace("\r\n", "\n");
    if text.trim_start().starts_with(['{', '[']) { parse_json(&text) } else { parse_lines(&text) }
}

/// One document of any shape, or several, as in JSON Lines.
fn parse_json(text: &str) -> Result<Vec<IpNet>, Mistake> {
    let mut networks = Vec::new();
    for json in serde_json::Deserializer::from_str(text).into_iter::<Value>() {
        let json = json.map_err(|error| Mistake::without_remedy(format!("this is not valid JSON: {error}")))?;
        // Such an answer often names the address that asked, which would pass for a list of one.
        if json["error"].is_object()
            || json["error"] == true
            || json["error"].as_str().is_some_and(|text| !text.is_empty())
        {
            return Err(Mistake::new("it is an error message", "check that this is the list itself"));
        }
        collect(&json, &mut networks);
    }
    Ok(networks)
}

/// Each line starts with its addresses, and may have other columns, as a geofeed has. The first may name the columns.
fn parse_lines(text: &str) -> Result<Vec<IpNet>, Mistake> {
    let not_an_address = |number| {
        Mistake::new(format!("line {number} is not an address or network"), "write one a line, such as 192.0.2.0/24")
    };
    let (mut networks, mut heading) = (Vec::new(), None);
    for (line, number) in text.split(['\n', '\r']).zip(1..) {
        let fields = without_comment(line).split([',', ';', ' ', '\t', '"', '\u{a0}']);
        let fields: Vec<&str> = fields.filter(|field| !field.is_empty()).collect();
        let Some(first) = fields.first() else { continue };
        let of_line = networks_in(&fields);
        if of_line.is_empty() {
            if !networks.is_empty() || heading.is_some() || !names_an_address_column(first) {
                return Err(not_an_address(number));
            }
            heading = Some(number);
        }
        networks.extend(of_line);
    }
    // By itself it may be an error message, such as "IP blocked".
    heading.filter(|_| networks.is_empty()).map_or(Ok(networks), |number| Err(not_an_address(number)))
}

fn names_an_address_column(name: &str) -> bool {
    name.split(['_', '-']).any(|word| ADDRESS_WORDS.iter().any(|known| word.eq_ignore_ascii_case(known)))
}

fn networks_in(fields: &[&str]) -> Vec<IpNet> {
    let several = || fields.iter().map_while(|field| parse_network(field)).collect();
    match *fields {
        [first, "-", last, ..] if last.parse::<IpAddr>().is_ok() => range(first, last).unwrap_or_default(),
        [address, mask, ..] if mask.starts_with("255.") => {
            with_mask(address, mask).map_or_else(several, |one| vec![one])
        }
        [first, ..] if first.contains('-') => {
            first.split_once('-').and_then(|(first, last)| range(first, last)).unwrap_or_default()
        }
        // DShield gives a network's first address, its last, and its prefix length.
        [first, last, length, ..] if length.parse::<u8>().is_ok() => {
            let network = parse_network(&format!("{first}/{length}"));
            network.filter(|network| last.parse() == Ok(network.broadcast())).map_or_else(several, |one| vec![one])
        }
        _ => several(),
    }
}

/// `None` unless the two are in order and of one family.
fn range(first: &str, last: &str) -> Option<Vec<IpNet>> {
    let subnets: IpSubnets = match (first.parse().ok()?, last.parse().ok()?) {
        (IpAddr::V4(first), IpAddr::V4(last)) if first <= last => Ipv4Subnets::new(first, last, 0).into(),
        (IpAddr::V6(first), IpAddr::V6(last)) if first <= last => Ipv6Subnets::new(first, last, 0).into(),
        _ => return None,
    };
    Some(subnets.collect())
}

fn with_mask(address: &str, mask: &str) -> Option<IpNet> {
    IpNet::with_netmask(address.parse().ok()?, mask.parse().ok()?).ok()
}

/// Block lists such as Spamhaus's start a comment line with a semicolon.
fn without_comment(line: &str) -> &str {
    if line.trim_start().starts_with(';') { "" } else { line.split('#').next().unwrap_or_default() }
}

fn collect(value: &Value, networks: &mut Vec<IpNet>) {
    match value {
        Value::String(text) => networks.extend(parse_network(text)),
        Value::Array(items) => items.iter().for_each(|item| collect(item, networks)),
        // Amazon's one list also has the ranges that anyone can rent.
        Value::Object(fields)
            if fields
                .get("service")
                .and_then(Value::as_str)
                .is_some_and(|service| !service.starts_with("CLOUDFRONT")) => {}
        Value::Object(fields) => fields.values().for_each(|field| collect(field, networks)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_publishers_shape_reads_alike() {
        let expected: AddressSet = ["192.0.2.0/24", "2001:db8::/32"].into_iter().filter_map(parse_network).collect();
        for list in [
            "\u{feff}# edges\r\n192.0.2.0/24\r\n\r\n2001:db8::/32,US,,\r\n",
            r#"{"creationTime":"2026-01-01","prefixes":[{"ipv4Prefix":"192.0.2.0/24"},{"ipv6Prefix":"2001:db8::/32"}]}"#,
            "; DROP list\n192.0.2.0/24 ; SBL1\n2001:db8::/32 ; SBL2\n",
            "{\"cidr\":\"192.0.2.0/24\",\"sblid\":\"SBL1\"}\r\n\u{feff}{\"cidr\":\"2001:db8::/32\"}\n{\"type\":\"metadata\"}\n",
            "ip_prefix,country,region,city,postal\n192.0.2.0/24,US,US-CA,San Jose,\n\"2001:db8::/32\",DE,,,\n",
            "Start\tEnd\tNetblock\n192.0.2.0\t192.0.2.255\t24\t500\n2001:db8::/32 - a remark",
            "192.0.2.0 255.255.255.0\n2001:db8::-2001:db8:ffff:ffff:ffff:ffff:ffff:ffff",
            "192.0.2.0 - 192.0.2.255\n2001:db8::/32",
            r#"{"addresses":["192.0.2.0/24"],"ipv6_addresses":["2001:db8::/32"]}"#,
            r#"{"prefixes":[{"ip_prefix":"192.0.2.0/24","service":"CLOUDFRONT"},{"ip_prefix":"198.51.100.0/24","service":"EC2"}],
                "ipv6_prefixes":[{"ipv6_prefix":"2001:db8::/32","service":"CLOUDFRONT_ORIGIN_FACING"}]}"#,
        ] {
            assert_eq!(parse_list(list.as_bytes()).as_ref(), Ok(&expected), "{list}");
        }
    }

    #[test]
    fn a_deny_file_may_be_empty_but_not_shut_out_the_world_by_a_slip() {
        let (file, url) = (Location::File("deny.txt".into()), "https://lists.example/deny".parse().unwrap());
        for (list, in_a_file, at_a_url) in [
            ("[]", true, false),
            ("# nobody", true, false),
            ("IP blocked", false, false),
            ("192.0.2/24,US\n203.0.113.5", false, false),
            ("203.0.113.9-203.0.113.5", false, false),
            ("{\"cidr\":\"203.0.113.5\"}\n{\"cidr\":\"203.0", false, false),
            ("224.0.0.0/3\n203.0.113.5/24", true, true),
            ("203.0.113.5/2", false, false),
            ("2001:db8::/3", false, false),
            ("0.0.0.0/0", false, false),
        ] {
            let is_taken = [&file, &url].map(|location| parse_deny_list(list.as_bytes(), location).is_ok());
            assert_eq!(is_taken, [in_a_file, at_a_url], "{list}");
        }
    }

    #[test]
    fn a_page_a_stump_or_nothing_is_an_error() {
        for list in
            ["<html>", "{\"prefixes\":[", "{}", r#"{"error":"blocked","ip":"192.0.2.1"}"#, "", "192.0.2.0/24\n192.0"]
        {
            assert!(parse_list(list.as_bytes()).is_err(), "{list}");
        }
    }
}
