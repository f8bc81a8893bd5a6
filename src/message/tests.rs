use http::{HeaderName, Method, Version};

use super::forwarding::{Forwarding, Hop, IdentityHeaders, OutgoingRequest, Peer};
use super::head::{normal_host, split_url};
use super::headers::{HeaderEdits, HeaderLine, HeaderList, Headers};
use super::hop_by_hop::{Framing, UnsupportedCoding, asks_for_websocket};
use super::http1::ResponseHead;
use super::loop_detection::LoopMark;
use super::request::RefusalFormat;
use super::words::{WordSet, is_same_word};
use crate::client::{Class, Verification};

fn lines_in(text: &str) -> HeaderList<'_> {
    let fields = text.split('|').filter_map(|line| line.split_once(": "));
    fields.map(|(name, value)| HeaderLine { name, value: value.as_bytes() }).collect()
}

/// The headers after the edits, sorted, in the form that [`lines_in`] reads.
fn edited(headers: Headers, edits: HeaderEdits) -> String {
    let kept = headers.lines().iter().filter(|line| !edits.drops(line.name)).map(|line| (line.name, line.value));
    let all = kept.chain(edits.added());
    let mut lines: Vec<_> =
        all.map(|(name, value)| format!("{}: {}", name.to_lowercase(), value.escape_ascii())).collect();
    lines.sort();
    lines.join("|")
}

fn forwarded(lines: &str, loop_mark: &LoopMark) -> String {
    let lines = lines_in(lines);
    let (headers, peer) = (lines.headers(), Peer::new([192, 0, 2, 1].into(), false));
    let forwarding = Forwarding {
        identity: IdentityHeaders { class: Class::Browser, crawler: None, verification: Verification::Unchecked },
        client: peer.address,
        peer_is_trusted: false,
        hop: Hop::Counted,
        judged_mark: None,
        hidden_marks: None,
        first_headers: None,
        address_header: HeaderName::from_static("x-forwarded-for"),
    };
    let edits = forwarding.request_edits(&OutgoingRequest {
        headers,
        client_version: Version::HTTP_11,
        host: b"h",
        framing: Framing::of(headers).unwrap(),
        is_websocket: asks_for_websocket(headers),
        peer: &peer,
        loop_mark,
    });
    edited(headers, edits)
}

#[test]
fn a_request_loses_its_hop_headers_and_gets_one_plain_framing() {
    let ours = ["cdn-loop", "host", "robotgate-", "x-forwarded-"];
    for (sent, expected) in [
        ("Connection: close, X-Hop|X-Hop: 1|Keep-Alive: 1|TE: trailers|X-End: 1", "x-end: 1"),
        ("Connection: Upgrade, HTTP2-Settings|Upgrade: h2c|HTTP2-Settings: x", ""),
        ("Connection: keep-alive, Upgrade|Upgrade: WebSocket", "connection: Upgrade|upgrade: websocket"),
        ("Connection: content-length|Content-Length: 5", "content-length: 5"),
        ("Content-Length: 5, 5", "content-length: 5"),
        ("Content-Length: 5|Content-Length: 5", "content-length: 5"),
        ("Content-Length: 010", "content-length: 10"),
        ("Transfer-Encoding: Chunked", "transfer-encoding: chunked"),
    ] {
        let got = forwarded(sent, &LoopMark::new(1));
        let others: Vec<_> = got.split('|').filter(|line| !ours.iter().any(|own| line.starts_with(own))).collect();
        assert_eq!(others.join("|"), expected, "{sent}");
    }
}

#[test]
fn a_forged_header_is_replaced_once_however_it_is_spelt_or_repeated() {
    let sent = "X-FORWARDED-FOR: 1|x-forwarded-for: 2|X-Real-Ip: 3|x-real-ip: 4|X_Real_IP: 5|RobotGate-Class: search";
    let got = forwarded(sent, &LoopMark::new(1));
    let named = |start: &str| got.split('|').filter(|line| line.starts_with(start)).collect::<Vec<_>>().join("|");
    assert_eq!(
        ["x-forwarded-for", "x-real-ip", "x_", "robotgate-class"].map(named),
        ["x-forwarded-for: 192.0.2.1", "x-real-ip: 192.0.2.1", "", "robotgate-class: browser"]
    );
}

#[test]
fn each_header_that_proxies_set_is_taken_from_a_client_in_any_spelling() {
    let names =
        "forwarded x-forwarded-port robotgate-x x-real-ip cf-connecting-ip true-client-ip fastly-client-ip x-client-ip";
    for name in names.split(' ') {
        for spelling in [name.into(), name.to_uppercase(), name.replace('-', "_")] {
            let got = forwarded(&format!("{spelling}: forged|Referer: kept"), &LoopMark::new(1));
            assert!(!got.contains("forged") && got.contains("kept"), "{got}");
        }
    }
}

#[test]
fn a_header_is_found_among_any_number_of_lines_that_look_like_it() {
    let (names, mut random) =
        (["Host", "host", "Most", "Cookie", "x", "", "Sec-Fetch-Site"], fastrand::Rng::with_seed(1));
    let values: Vec<_> = (0..600).map(|number: u32| number.to_string()).collect();
    for count in 0..values.len() {
        // Most lines share one name, so that the others often come first far down.
        let line = |value| HeaderLine { name: names.get(random.usize(..400)).unwrap_or(&"Post"), value };
        let list: HeaderList = values[..count].iter().map(String::as_bytes).map(line).collect();
        for name in names {
            let named = list.headers().lines().iter().filter(|line| line.name.eq_ignore_ascii_case(name));
            let expected: Vec<_> = named.map(|line| line.value).collect();
            assert_eq!(list.headers().get(name), expected.first().copied());
            assert_eq!(Vec::from_iter(list.headers().get_all(name)), expected);
        }
    }
}

#[test]
fn every_name_that_the_parser_takes_can_be_removed() {
    for byte in 0..=u8::MAX {
        let (text, mut lines) = ([b"Robotgate", &[byte][..], b": 1\r\n\r\n"].concat(), [httparse::EMPTY_HEADER]);
        if let Ok(httparse::Status::Complete((_, [line]))) = httparse::parse_headers(&text, &mut lines) {
            let mut edits = HeaderEdits::default();
            edits.remove(line.name);
            assert!(edits.drops(line.name), "{}", line.name);
        }
    }
}

#[test]
fn only_chunked_is_a_known_transfer_coding() {
    for coding in ["gzip, chunked", "gzip|Transfer-Encoding: chunked", "chunked, chunked", "identity"] {
        assert_eq!(
            Framing::of(lines_in(&format!("Transfer-Encoding: {coding}")).headers()),
            Err(UnsupportedCoding),
            "{coding}"
        );
    }
}

#[test]
fn a_response_is_framed_for_the_clients_version() {
    for (status, sent, version, expected) in [
        (200, "Transfer-Encoding: chunked", Version::HTTP_11, "transfer-encoding: chunked"),
        (200, "Transfer-Encoding: chunked", Version::HTTP_10, ""),
        (200, "Connection: close", Version::HTTP_11, "transfer-encoding: chunked"),
        (200, "Content-Length: 2, 2|Connection: X-Hop|X-Hop: 1", Version::HTTP_2, "content-length: 2"),
        (103, "Link: </a.css>", Version::HTTP_11, "link: </a.css>"),
        (426, "Upgrade: TLS/1.2|Content-Length: 0", Version::HTTP_11, "content-length: 0|upgrade: TLS/1.2"),
    ] {
        let head = format!("HTTP/1.1 {status} X\r\n{}\r\n\r\n", sent.replace('|', "\r\n"));
        let response = ResponseHead::parse(head.as_bytes(), &Method::GET).unwrap();
        assert_eq!(edited(response.headers(), response.for_client(version).edits), expected, "{sent} for {version:?}");
    }
}

#[test]
fn a_request_loops_once_it_has_passed_the_same_process_three_times() {
    let (own, other) = (LoopMark::new(1), LoopMark::new(2));
    let mut lines = "CDN-Loop: cdn; hop=1|Connection: CDN-Loop".to_owned();
    for pass in 0..3 {
        assert!(!own.is_looping(lines_in(&lines).headers()), "pass {pass}");
        lines = forwarded(&lines, &own);
    }
    assert_eq!(
        [own.is_looping(lines_in(&lines).headers()), other.is_looping(lines_in(&lines).headers())],
        [true, false]
    );
    assert!(lines.starts_with("cdn-loop: cdn; hop=1, robotgate-"), "{lines}");
}

#[test]
fn hosts_and_urls_are_split_and_not_normalised() {
    let host = |text: &str| normal_host(text.as_bytes()).map(String::from);
    assert_eq!(
        ["A.org.:80", "[::1]:8", "a:b", "a/b", "[::1", "é"].map(host),
        [Some("a.org".into()), Some("[::1]".into()), None, None, None, None]
    );
    let (authority, target) = split_url(b"HTTP://h//a/../b?c#d").unwrap();
    assert_eq!((authority, &*target), (Some(&b"h"[..]), &b"//a/../b?c"[..]));
}

#[test]
fn a_refusal_takes_the_form_that_the_client_weighs_highest() {
    for (accept, format) in [
        ("*/*", RefusalFormat::Text),
        ("text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8", RefusalFormat::Html),
        ("application/json, text/plain, */*", RefusalFormat::Json),
        ("text/html;q=0.5|Accept: application/vnd.github+json", RefusalFormat::Json),
        ("Application/JSON; charset=utf-8; q=0", RefusalFormat::Text),
        ("text/plain, text/html", RefusalFormat::Text),
    ] {
        assert_eq!(RefusalFormat::preferred_by(lines_in(&format!("Accept: {accept}")).headers()), format, "{accept}");
    }
}

#[test]
fn a_proof_holds_for_one_request_with_its_findings_and_not_for_long() {
    let (mark, then) = (LoopMark::new(1), jiff::Timestamp::UNIX_EPOCH + jiff::SignedDuration::from_hours(1));
    let identity = IdentityHeaders { class: Class::Browser, crawler: None, verification: Verification::Unchecked };
    let proof = mark.with_proof(mark.digest("GET", "h", b"/", Headers::default()), identity.headers().collect(), then);
    let holds = |mark: &LoopMark, host, target: &str, more: &str, seconds| {
        let text = format!("CDN-Loop: other, {proof}|{more}");
        let (lines, now) = (lines_in(&text), then + jiff::SignedDuration::from_secs(seconds));
        let digest = mark.digest("GET", host, target.as_bytes(), lines.headers());
        mark.proven_findings(digest, lines.headers(), now).is_some()
    };
    let found = "Robotgate-Class: browser";
    assert!(holds(&mark, "h", "/", found, 10));
    assert!(!holds(&mark, "h", "/", found, 11));
    assert!(!holds(&mark, "other", "/", found, 0));
    assert!(!holds(&mark, "h", "/private", found, 0));
    assert!(!holds(&mark, "h", "/", "Robotgate-Class: search", 0));
    assert!(!holds(&mark, "h", "/", &format!("{found}|Robotgate-Verification: verified"), 0));
    assert!(!holds(&mark, "h", "/", &format!("{found}|User-Agent: GPTBot"), 0));
    assert!(!holds(&LoopMark::new(1), "h", "/", found, 0));
}

#[test]
fn words_are_the_same_only_if_they_differ_in_nothing_but_case() {
    let word = b"X-Forwarded_Proto-2@[";
    for length in 1..=word.len() {
        let word = &word[..length];
        assert!(!is_same_word(word, &word[..length - 1]));
        for (place, byte) in (0..length).flat_map(|place| (0..=u8::MAX).map(move |byte| (place, byte))) {
            let mut other = word.to_ascii_lowercase();
            other[place] = byte;
            let both_ways = [is_same_word(word, &other), is_same_word(&other, word)];
            assert_eq!(both_ways, [word.eq_ignore_ascii_case(&other); 2], "{other:?}");
        }
    }
}

#[test]
fn a_set_has_its_words_in_any_case_and_none_that_only_look_like_them() {
    let set = WordSet::new(&["js", "mp3", "x-real-ip", "proxy-authorization"]);
    let found = |words: &str| words.split(' ').filter(|word| set.contains(word)).count();
    assert_eq!(found("js JS Mp3 X-Real-IP Proxy-Authorization"), 5);
    assert_eq!(found(" s cs mps x-real_ip x-real-ipp proxy-authentication"), 0);
}
