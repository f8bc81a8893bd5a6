//! Published lists of addresses: a CDN's edges, an operator's crawlers, or those whom a site denies or exempts.

use std::net::{IpAddr, SocketAddr};

use ipnet::{IpNet, IpSubnets, Ipv4Subnets, Ipv6Subnets};
use serde_json::{Map, Value};

use crate::client::{AddressSet, parse_network};
use crate::config::Location;
use crate::diagnostic::Mistake;
use crate::policy::check_denied_network;
use crate::text::decode;

/// The first column's name in a table has one of these words.
const ADDRESS_WORDS: [&str; 9] = ["ip", "ipv4", "ipv6", "cidr", "prefix", "network", "address", "range", "start"];

/// These words in the names of two columns or keys make a range of them.
const START_WORDS: [&str; 4] = ["start", "first", "from", "begin"];
const END_WORDS: [&str; 4] = ["end", "last", "to", "stop"];

/// A column or key with one of these words may have the prefix length of the address beside it.
const LENGTH_WORDS: [&str; 8] = ["prefix", "prefixlen", "length", "len", "cidr", "mask", "netmask", "bits"];

/// What the first line of a table says about the first two columns.
#[derive(Clone, Copy, PartialEq)]
enum Columns {
    Unrelated,
    Range,
    AddressAndLength,
}

pub fn parse_list(bytes: &[u8]) -> Result<AddressSet, Mistake> {
    at_least_one_network(parse_networks(bytes)?)
}

/// An operator may empty a file. An empty answer from a URL is a fault of its server.
pub fn parse_deny_list(bytes: &[u8], location: &Location) -> Result<AddressSet, Mistake> {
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

pub fn parse_exempt_list(bytes: &[u8]) -> Result<AddressSet, Mistake> {
    let too_wide = || {
        Mistake::new(
            "it covers so many addresses that it would exempt nearly everyone",
            "list only the provider's own networks",
        )
    };
    Some(parse_list(bytes)?).filter(|list| !list.is_nearly_everyone()).ok_or_else(too_wide)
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
    let (mut networks, mut is_empty) = (Vec::new(), true);
    for json in serde_json::Deserializer::from_str(text).into_iter::<Value>() {
        let json = json.map_err(|error| Mistake::without_remedy(format!("this is not valid JSON: {error}")))?;
        // Such an answer often names the address that asked, which would pass for a list of one.
        if is_error_message(&json) {
            return Err(Mistake::new("it is an error message", "check that this is the list itself"));
        }
        is_empty &= is_empty_list(&json);
        collect(&json, true, &mut networks)?;
    }
    if networks.is_empty() && !is_empty {
        return Err(Mistake::new("it holds no addresses", "check that this is the list itself; an empty list is []"));
    }
    Ok(networks)
}

fn is_error_message(json: &Value) -> bool {
    let is_set = |value: &Value| match value {
        Value::Bool(is_set) => *is_set,
        Value::String(text) => !text.is_empty(),
        Value::Array(items) => !items.is_empty(),
        Value::Object(fields) => !fields.is_empty(),
        _ => false,
    };
    is_set(&json["error"]) || is_set(&json["errors"]) || json["success"] == false
}

/// `[]`, or such as `{"addresses":[]}`.
fn is_empty_list(json: &Value) -> bool {
    match json {
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => !fields.is_empty() && fields.values().all(is_empty_list),
        _ => false,
    }
}

/// Each line starts with its addresses, and may have other columns, as a geofeed has. The first may name the columns.
fn parse_lines(text: &str) -> Result<Vec<IpNet>, Mistake> {
    let not_an_address = |number| {
        Mistake::new(
            format!("line {number} is not an address or network"),
            "write one a line, such as 192.0.2.0/24 or 192.0.2.0-192.0.2.99",
        )
    };
    let (mut networks, mut heading) = (Vec::new(), None);
    let (mut columns, mut has_semicolon_columns) = (Columns::Unrelated, false);
    for (line, number) in text.replace('\u{2013}', "-").split(['\n', '\r']).zip(1..) {
        let line = without_comment(line);
        let entry = if has_semicolon_columns { line } else { without_remark(line) };
        let fields = entry.split([',', ';', ' ', '\t', '"', '\u{a0}']);
        let fields: Vec<&str> = fields.filter(|field| !field.is_empty()).collect();
        let Some(first) = fields.first() else { continue };
        let of_line = networks_in(&fields, columns).unwrap_or_default();
        if of_line.is_empty() {
            if !networks.is_empty() || heading.is_some() || !has_word(first, &ADDRESS_WORDS) {
                return Err(not_an_address(number));
            }
            (heading, columns, has_semicolon_columns) = (Some(number), columns_named(line), line.contains(';'));
        }
        networks.extend(of_line);
    }
    // By itself it may be an error message, such as "IP blocked".
    heading.filter(|_| networks.is_empty()).map_or(Ok(networks), |number| Err(not_an_address(number)))
}

/// The name may be written as `start_ip`, `Start IP` or `startIp`.
fn has_word(name: &str, words: &[&str]) -> bool {
    let (mut spaced, mut follows_lower_case) = (String::new(), false);
    for letter in name.chars() {
        spaced.extend((follows_lower_case && letter.is_ascii_uppercase()).then_some(' '));
        spaced.push(letter.to_ascii_lowercase());
        follows_lower_case = letter.is_ascii_lowercase();
    }
    spaced.split(['_', '-', ' ', '"']).any(|word| words.contains(&word))
}

fn columns_named(heading: &str) -> Columns {
    let separators: &[char] = if heading.contains([',', ';', '\t']) { &[',', ';', '\t'] } else { &[' '] };
    let mut names = heading.split(separators).filter(|name| !name.is_empty());
    match (names.next(), names.next()) {
        (Some(first), _) if has_word(first, &START_WORDS) => Columns::Range,
        (_, Some(second)) if has_word(second, &LENGTH_WORDS) => Columns::AddressAndLength,
        _ => Columns::Unrelated,
    }
}

/// `None` if the line could be read only in part.
fn networks_in(fields: &[&str], columns: Columns) -> Option<Vec<IpNet>> {
    let is_address = |text: &str| text.parse::<IpAddr>().is_ok();
    let is_numeric = |text: &str| !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
    let is_range_end = |text: &str| is_address(text) || is_numeric(text);
    let several = || Some(fields.iter().map_while(|field| parse_network(field)).collect());
    match *fields {
        [first, ..] if first.contains('/') => several(),
        [first, "-", last, ..] if is_range_end(last) => range(first, last),
        [first, last, ..] if last.strip_prefix('-').is_some_and(is_range_end) => range(first, &last[1..]),
        [first, last, ..] if first.ends_with('-') => range(first.trim_end_matches('-'), last),
        [first, ..] if first.contains('-') => dashed_range(first),
        [first, last, ..] if columns == Columns::Range && is_range_end(last) => range(first, last),
        [address, mask, ..] if mask.starts_with("255.") => Some(vec![with_length(address, mask)?]),
        // A wildcard mask, as routers write it.
        [_, mask, ..] if mask.starts_with("0.") && is_address(mask) => None,
        [address, length, ..] if length.starts_with('/') && is_numeric(&length[1..]) => {
            Some(vec![with_length(address, &length[1..])?])
        }
        [address, length, ..] if columns == Columns::AddressAndLength && is_numeric(length) => {
            Some(vec![with_length(address, length)?])
        }
        [first, last, ref rest @ ..] => {
            // DShield gives a network's first address, its last, and its prefix length.
            let network = rest.first().and_then(|length| with_length(first, length));
            match network.filter(|network| last.parse() == Ok(network.broadcast())) {
                Some(network) => Some(vec![network]),
                None if are_ends_of_a_block(first, last) => None,
                None => several(),
            }
        }
        _ => several(),
    }
}

/// Without a heading, nothing says whether such a pair is a range or two addresses.
fn are_ends_of_a_block(first: &str, last: &str) -> bool {
    first.ends_with(".0") && last.ends_with(".255") || first.ends_with("::") && last.ends_with(":ffff")
}

fn dashed_range(text: &str) -> Option<Vec<IpNet>> {
    text.split_once('-').and_then(|(first, last)| range(first.trim(), last.trim()))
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

/// `length` is a prefix length or a mask.
fn with_length(address: &str, length: &str) -> Option<IpNet> {
    let address = address.parse().ok()?;
    match length.parse() {
        Ok(length) => IpNet::new(address, length).ok(),
        Err(_) => IpNet::with_netmask(address, length.parse().ok()?).ok(),
    }
}

/// Block lists such as Spamhaus's start a comment line with a semicolon.
fn without_comment(line: &str) -> &str {
    if line.trim_start().starts_with(';') { "" } else { line.split('#').next().unwrap_or_default() }
}

/// A semicolon may also separate addresses. It starts a remark if a space is before it, or other words follow it.
fn without_remark(line: &str) -> &str {
    let starts_a_remark = |at: &usize| {
        let mut words = line[at + 1..].split([';', ',']).next().unwrap_or_default().split_whitespace();
        line[..*at].ends_with(char::is_whitespace) || words.any(|word| parse_network(word).is_none())
    };
    line.match_indices(';').map(|(at, _)| at).find(starts_a_remark).map_or(line, |at| &line[..at])
}

/// `is_entry` says that the value stands where an address would, and not in a field such as a host name.
fn collect(value: &Value, is_entry: bool, networks: &mut Vec<IpNet>) -> Result<(), Mistake> {
    match value {
        Value::String(text) => match networks_of(text) {
            Some(found) => networks.extend(found),
            None if is_entry && resembles_an_address(text) => return Err(not_a_network(text)),
            None => {}
        },
        Value::Array(items) => items.iter().try_for_each(|item| collect(item, true, networks))?,
        Value::Object(fields) if is_rented_from_amazon(fields) => {}
        Value::Object(fields) => {
            networks.extend(network_in_two_fields(fields)?);
            for (key, field) in fields {
                match networks_of(key) {
                    Some(found) => networks.extend(found),
                    None if resembles_an_address(key) => return Err(not_a_network(key)),
                    None => collect(field, has_word(key, &ADDRESS_WORDS), networks)?,
                }
            }
        }
        _ => {}
    }
    Ok(())
}

fn networks_of(text: &str) -> Option<Vec<IpNet>> {
    parse_network(text.trim()).map(|network| vec![network]).or_else(|| dashed_range(text))
}

fn resembles_an_address(text: &str) -> bool {
    let start = text.trim().split(['/', '-', ' ', ',']).next().unwrap_or_default();
    let is_dotted = start.split('.').count() == 4 && start.bytes().all(|byte| b"0123456789.*".contains(&byte));
    is_dotted || start.parse::<IpAddr>().is_ok() || start.parse::<SocketAddr>().is_ok()
}

fn not_a_network(text: &str) -> Mistake {
    let shown: String = text.chars().take(80).collect();
    Mistake::new(format!("{shown:?} is not an address or network"), "write it as 192.0.2.0/24 or 192.0.2.0-192.0.2.99")
}

/// Amazon's one list has CloudFront's networks, and also those that anyone can rent.
fn is_rented_from_amazon(fields: &Map<String, Value>) -> bool {
    (fields.contains_key("ip_prefix") || fields.contains_key("ipv6_prefix"))
        && fields.get("service").and_then(Value::as_str).is_some_and(|service| !service.starts_with("CLOUDFRONT"))
}

/// As in `{"start":"192.0.2.0","end":"192.0.2.99"}` and `{"ip":"192.0.2.0","prefix":24}`.
fn network_in_two_fields(fields: &Map<String, Value>) -> Result<Vec<IpNet>, Mistake> {
    let named =
        |words: &'static [&str]| fields.iter().filter(move |(key, _)| has_word(key, words)).map(|(_, field)| field);
    let address = |words| named(words).filter_map(Value::as_str).find(|text| text.parse::<IpAddr>().is_ok());
    if let (Some(first), Some(last)) = (address(&START_WORDS), address(&END_WORDS)) {
        return range(first, last).ok_or_else(|| not_a_network(&format!("{first}-{last}")));
    }
    let length = named(&LENGTH_WORDS).find_map(|field| field.as_u64().or_else(|| field.as_str()?.parse().ok()));
    let (Some(address), Some(length)) = (address(&ADDRESS_WORDS), length) else { return Ok(Vec::new()) };
    let network = format!("{address}/{length}");
    networks_of(&network).ok_or_else(|| not_a_network(&network))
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

    #[test]
    fn an_entry_is_read_whole_and_a_remark_is_not_read() {
        let block: AddressSet = parse_network("203.0.113.0/24").into_iter().collect();
        for list in [
            r#"[{"ip":"203.0.113.0/24","service":"ssh","host":"192.0.2.1-static.example"}]"#,
            r#"{"prefixes":[{"ipv4Prefix":"203.0.113.0/24","service":"Google Cloud"}]}"#,
            r#"{"203.0.113.0/24":{"score":9,"reporter":"192.0.2.1"}}"#,
            r#"["203.0.113.0-203.0.113.255"]"#,
            r#"[{"startIp":"203.0.113.0","endIp":"203.0.113.255"}]"#,
            r#"{"errors":[],"result":[{"ip":"203.0.113.0","prefix":24}]}"#,
            "start_ip,end_ip,country\n203.0.113.0,203.0.113.255,XX",
            "IP From ; IP To\n203.0.113.0 ; 203.0.113.255",
            "network,prefix\n203.0.113.0,24",
            "ipAddress,score\n203.0.113.0/24,8",
            "203.0.113.0 -203.0.113.255",
            "203.0.113.0 \u{2013} 203.0.113.255",
            "203.0.113.0 /24",
            "203.0.113.0/24 ; 192.0.2.1 reported it",
            "203.0.113.0/24;192.0.2.1 reported it",
            "203.0.113.0/25; 203.0.113.0/24",
        ] {
            assert_eq!(parse_list(list.as_bytes()).as_ref(), Ok(&block), "{list}");
        }
    }

    #[test]
    fn a_deny_file_that_would_be_read_in_part_or_as_empty_is_an_error() {
        for list in [
            r#"{"message":"rate limited"}"#,
            r#"{"errors":[{"detail":"too many","ip":"192.0.2.1"}]}"#,
            r#"["nobody"]"#,
            r#"["203.0.113.7/33","192.0.2.1"]"#,
            r#"[{"ip":"203.0.113.256"},{"ip":"192.0.2.1"}]"#,
            r#"[{"start":"203.0.113.9","end":"203.0.113.5"}]"#,
            "203.0.113.0 - 255",
            "203.0.113.0,203.0.113.255,XX",
            "203.0.113.0 0.0.0.255",
            "start_ip,count\n203.0.113.0,256",
            "network,prefix\n203.0.113.0,33",
        ] {
            assert!(parse_deny_list(list.as_bytes(), &Location::File("deny.txt".into())).is_err(), "{list}");
        }
    }
}
