//! The heads of requests and responses, and the PROXY header. Each check says whether the input was accepted.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use bytes::BytesMut;
use http::{HeaderMap, Method, StatusCode, Version};
use percent_encoding::percent_decode;
use robotgate::message::HeaderEdits;
use robotgate::message::http1::{
    BodyDecoder, BodyEnd, HeadFault, HeadSplitter, PlainRequest, ProxyHeader, ResponseHead, after_chunk,
    with_escaped_target, write_chunk_size, write_request_head,
};

use super::wire::{WholeRequest, WholeResponse, header_map, however_split, request_by_pingora, response_by_pingora};

/// The input is all that a client sends.
pub fn request_head(bytes: &[u8]) -> bool {
    let (heads, _) = however_split(bytes, request_heads);
    let mut is_plain = false;
    for head in heads {
        let escaped = with_escaped_target(head.clone());
        assert!(percent_decode(&escaped).eq(percent_decode(&head)), "escapes change the meaning");
        let Some(plain) = PlainRequest::parse(&head) else { continue };
        is_plain = true;
        let ours = plain.head();
        let expected = WholeRequest {
            method: ours.method.clone(),
            target: ours.raw_target.into(),
            version: ours.version,
            headers: header_map(ours.headers.lines().iter().map(|line| (line.name, line.value))),
            body: Vec::new(),
            keeps_alive: plain.keeps_alive,
        };
        assert_eq!(request_by_pingora(&head).as_ref(), Some(&expected));
        assert_eq!(request_by_pingora(&head[..head.len() - 1]), None, "pingora's head ends earlier");

        let mut written = Vec::new();
        write_request_head(ours.method, ours.raw_target, ours.headers, &HeaderEdits::default(), &mut written);
        assert_lines_end_in_crlf(&written);
        let read_back = request_by_pingora(&written).expect("what we write is a request");
        assert_eq!(WholeRequest { version: ours.version, keeps_alive: plain.keeps_alive, ..read_back }, expected);
    }
    is_plain
}

fn request_heads(pieces: &[&[u8]]) -> (Vec<BytesMut>, Option<HeadFault>) {
    let (mut splitter, mut unread, mut heads) = (HeadSplitter::default(), BytesMut::new(), Vec::new());
    for piece in pieces {
        unread.extend_from_slice(piece);
        while let Some(head) = splitter.take_request(&mut unread).transpose() {
            match head {
                Ok(head) => heads.push(head),
                Err(fault) => return (heads, Some(fault)),
            }
        }
    }
    (heads, None)
}

fn assert_lines_end_in_crlf(head: &[u8]) {
    for line in head.split_inclusive(|byte| *byte == b'\n') {
        let is_clean =
            |text: &[u8]| !text.contains(&b'\r') && !text.contains(&0) && !matches!(text, [b' ' | b'\t', ..]);
        assert!(line.strip_suffix(b"\r\n").is_some_and(is_clean), "the line {}", line.escape_ascii());
    }
}

/// The input is all that an origin sends before it closes.
pub fn response_head(bytes: &[u8]) -> bool {
    let mut is_accepted = false;
    for method in [Method::GET, Method::HEAD] {
        let Some(response) = however_split(bytes, |pieces| read_response(pieces, &method)) else { continue };
        is_accepted |= method == Method::GET;
        // The lines that we add could take it over pingora's limit of 256.
        if bytes.split(|byte| *byte == b'\n').count() > 250 {
            continue;
        }
        let as_read =
            [Version::HTTP_11, Version::HTTP_10].map(|version| write_and_read_back(&response, &method, version));
        // pingora accepts a little more and a little less than we do, but must never read another message.
        if let Some(theirs) = response_by_pingora(bytes, &method, true).filter(|theirs| !has_odd_coding(theirs)) {
            assert_eq!(
                (&theirs.interim, theirs.status, &theirs.body),
                (&as_read[0].interim, as_read[0].status, &response.body)
            );
            if !theirs.headers.contains_key("connection") {
                assert_eq!(own_headers(&theirs.headers), own_headers(&as_read[0].headers));
            }
        }
    }
    is_accepted
}

/// We skip the empty items of a list, as RFC 9110 asks. pingora takes an empty last one for a coding of its own.
fn has_odd_coding(response: &WholeResponse) -> bool {
    let mut lines = response.headers.get_all("transfer-encoding").iter();
    lines.any(|line| !line.as_bytes().eq_ignore_ascii_case(b"chunked"))
}

/// The lines that mean nothing to a proxy. Readers may unfold a line with any number of spaces.
fn own_headers(headers: &HeaderMap) -> Vec<(&str, Vec<u8>)> {
    let own = headers.iter().filter(|(name, _)| name.as_str().starts_with("x-"));
    let without_spaces = |value: &[u8]| value.iter().copied().filter(|byte| !byte.is_ascii_whitespace()).collect();
    let mut lines: Vec<_> = own.map(|(name, value)| (name.as_str(), without_spaces(value.as_bytes()))).collect();
    lines.sort_by_key(|(name, _)| *name);
    lines
}

#[derive(Debug, PartialEq)]
struct OriginsResponse {
    /// The last is the final one.
    heads: Vec<BytesMut>,
    body: Vec<u8>,
    bytes_after_the_end: usize,
}

/// As the relay reads it. `None` unless it is whole.
fn read_response(pieces: &[&[u8]], method: &Method) -> Option<OriginsResponse> {
    let (mut pieces, mut splitter, mut unread) = (pieces.iter(), HeadSplitter::default(), BytesMut::new());
    let (mut heads, mut body) = (Vec::new(), Vec::new());
    let mut decoder = loop {
        let Some(bytes) = splitter.take_response(&mut unread).ok()? else {
            unread.extend_from_slice(pieces.next()?);
            continue;
        };
        let head =
            ResponseHead::parse(&bytes, method).ok().filter(|head| head.status != StatusCode::SWITCHING_PROTOCOLS)?;
        assert!(!head.keeps_alive || head.body_end != BodyEnd::Close);
        heads.push(bytes.clone());
        if !head.is_interim() {
            break BodyDecoder::new(head.body_end);
        }
    };
    body.extend(decoder.take(&mut unread).ok()?);
    for piece in pieces {
        unread.extend_from_slice(piece);
        body.extend(decoder.take(&mut unread).ok()?);
    }
    decoder.note_close();
    decoder.is_complete().then(|| OriginsResponse { heads, body, bytes_after_the_end: unread.len() })
}

fn write_and_read_back(response: &OriginsResponse, method: &Method, client_version: Version) -> WholeResponse {
    let (mut written, mut statuses, mut last) = (Vec::new(), Vec::new(), None);
    for bytes in &response.heads {
        let head = ResponseHead::parse(bytes, method).unwrap();
        let outgoing = head.for_client(client_version);
        outgoing.write(true, &mut written);
        statuses.push(head.status);
        last = Some((outgoing.body_end, header_map(outgoing.lines().chain([("connection", &b"keep-alive"[..])]))));
    }
    assert_lines_end_in_crlf(&written);
    let (body_end, headers) = last.unwrap();
    let framings = ["content-length", "transfer-encoding"].map(|name| headers.get_all(name).iter().count());
    assert!(framings[0] + framings[1] <= 1, "the framing is ambiguous");
    assert!(client_version == Version::HTTP_11 || framings[1] == 0, "HTTP/1.0 has no chunks");

    let body = &response.body;
    if body_end == BodyEnd::LastChunk {
        write_chunk_size(body.len(), &mut written);
        written.extend([body, after_chunk(body.len(), true)].concat());
    } else {
        written.extend(body);
    }
    let expected = WholeResponse { status: statuses.pop().unwrap(), interim: statuses, headers, body: body.clone() };
    let ends_by_closing = body_end == BodyEnd::Close;
    assert_eq!(response_by_pingora(&written, method, ends_by_closing).as_ref(), Some(&expected));
    let too_little = if ends_by_closing { &written[..] } else { &written[..written.len() - 1] };
    assert_eq!(response_by_pingora(too_little, method, false), None, "pingora's response ends earlier");
    expected
}

const V2_SIGNATURE: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";

/// The input is the start of a connection. It also supplies the addresses and the extensions of well-formed headers.
pub fn proxy_header(bytes: &[u8]) -> bool {
    let mut octets = [0; 16];
    octets.iter_mut().zip(bytes.iter().rev()).for_each(|(octet, byte)| *octet = *byte);
    let (v4, v6) = (Ipv4Addr::new(octets[0], octets[1], octets[2], octets[3]), Ipv6Addr::from(octets));
    let v2 = |command_and_family: [u8; 2], source: &[u8]| {
        let rest = [source, &vec![9; source.len() + 4], &bytes[..bytes.len().min(100)]].concat();
        [V2_SIGNATURE, &command_and_family, &(rest.len() as u16).to_be_bytes(), &rest].concat()
    };
    for (header, source) in [
        (format!("PROXY TCP4 {v4} 192.0.2.9 1024 443\r\n").into_bytes(), Some(v4.into())),
        (format!("PROXY TCP6 {v6} 2001:db8::9 1024 443\r\n").into_bytes(), Some(v6.to_canonical())),
        (v2([0x21, 0x11], &v4.octets()), Some(v4.into())),
        (v2([0x21, 0x21], &octets), Some(v6.to_canonical())),
        (v2([0x20, 0x11], &v4.octets()), None),
    ] {
        let followed = [&header, bytes].concat();
        assert_eq!(ProxyHeader::parse(&followed), Ok(Some(ProxyHeader { length: header.len(), source })));
    }

    // Each read gives the parser all bytes so far, and its first answer must be the last.
    let (answer, mut starts) = (ProxyHeader::parse(bytes), 0..=bytes.len());
    let first_answer_at = starts.find(|length| ProxyHeader::parse(&bytes[..*length]) != Ok(None));
    assert!(first_answer_at.is_none_or(|length| ProxyHeader::parse(&bytes[..length]) == answer));
    let Ok(Some(ProxyHeader { length, source })) = answer else { return false };
    assert_eq!(first_answer_at, Some(length), "it is known at its last byte");
    assert_eq!(source, naive_source(&bytes[..length]).map(|source| source.to_canonical()));
    true
}

/// Of a header that is known to be well formed.
fn naive_source(header: &[u8]) -> Option<IpAddr> {
    match header.strip_prefix(V2_SIGNATURE) {
        Some([0x21, 0x10..=0x12, _, _, addresses @ ..]) => Some((*addresses.first_chunk::<4>().unwrap()).into()),
        Some([0x21, 0x20..=0x22, _, _, addresses @ ..]) => Some((*addresses.first_chunk::<16>().unwrap()).into()),
        Some(_) => None,
        None => {
            let line = str::from_utf8(header).unwrap();
            match line.split([' ', '\r', '\n']).collect::<Vec<_>>()[..] {
                ["PROXY", "TCP4" | "TCP6", source, ..] => Some(source.parse().unwrap()),
                ["PROXY", "UNKNOWN", ..] => None,
                _ => panic!("this is no PROXY header"),
            }
        }
    }
}
