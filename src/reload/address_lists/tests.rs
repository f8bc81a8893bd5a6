//! Address lists as their publishers write them.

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
