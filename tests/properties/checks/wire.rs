//! What the checks of HTTP/1 share: bytes that arrive in pieces, and pingora as a second reader.

use std::fmt::Debug;
use std::io::Cursor;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use http::{HeaderMap, Method, StatusCode, Version};
use pingora_core::protocols::http::v1::{client, server};
use pingora_http::RequestHeader;
use tokio::io::AsyncWriteExt;

/// The same input always gets the same choices, so a finding can be repeated.
pub fn random_for(bytes: &[u8]) -> fastrand::Rng {
    fastrand::Rng::with_seed(bytes.iter().fold(0, |seed: u64, byte| seed.wrapping_mul(31).wrapping_add((*byte).into())))
}

/// Has `read` read the bytes whole, one by one, cut in two and in random pieces. Gives the result, which must not differ.
pub fn however_split<T: PartialEq + Debug>(bytes: &[u8], read: impl Fn(&[&[u8]]) -> T) -> T {
    let (mut random, whole) = (random_for(bytes), read(&[bytes]));
    let (mut random_pieces, mut rest) = (Vec::new(), bytes);
    while !rest.is_empty() {
        random_pieces.extend(rest.split_off(..random.usize(1..=rest.len().min(12))));
    }
    let (start, end) = bytes.split_at(random.usize(..=bytes.len()));
    for pieces in [bytes.chunks(1).collect(), vec![start, end], random_pieces] {
        assert_eq!(read(&pieces), whole, "in pieces of {:?}", Vec::from_iter(pieces.iter().map(|piece| piece.len())));
    }
    whole
}

/// Header lines as pingora keeps them: those of one name stay in their order.
pub fn header_map<'a>(lines: impl IntoIterator<Item = (&'a str, &'a [u8])>) -> HeaderMap {
    let typed = |(name, value): (&str, &[u8])| (name.parse().expect("a name"), value.try_into().expect("a value"));
    lines.into_iter().map(typed).collect::<Vec<(http::HeaderName, _)>>().into_iter().collect()
}

/// `None` if it would wait for more bytes.
fn at_once<T>(future: impl Future<Output = T>) -> Option<T> {
    match pin!(future).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(output) => Some(output),
        Poll::Pending => None,
    }
}

#[derive(Debug, PartialEq)]
pub struct WholeRequest {
    pub method: Method,
    pub target: Vec<u8>,
    pub version: Version,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
    pub keeps_alive: bool,
}

/// `None` if pingora refuses the request, or misses its end.
pub fn request_by_pingora(bytes: &[u8]) -> Option<WholeRequest> {
    let mut session = server::HttpSession::new(Box::new(Cursor::new(bytes.to_vec())));
    session.set_read_timeout(None);
    at_once(session.read_request())?.ok()??;
    let (keeps_alive, mut body) = (session.will_keepalive(), Vec::new());
    while let Some(part) = at_once(session.read_body_bytes())?.ok()? {
        body.extend(part);
    }
    let head = session.req_header();
    let (method, target, headers) = (head.method.clone(), head.raw_path().to_vec(), head.headers.clone());
    Some(WholeRequest { method, target, version: head.version, headers, body, keeps_alive })
}

#[derive(Debug, PartialEq)]
pub struct WholeResponse {
    pub interim: Vec<StatusCode>,
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

/// `None` if pingora refuses the response, or waits for more of it.
pub fn response_by_pingora(bytes: &[u8], method: &Method, then_closes: bool) -> Option<WholeResponse> {
    let (near, mut far) = tokio::io::duplex(1 << 20);
    let mut session = client::HttpSession::new(Box::new(near));
    let request = RequestHeader::build(method, b"/", None).unwrap();
    at_once(session.write_request_header(Box::new(request))).unwrap().unwrap();
    at_once(far.write_all(bytes)).unwrap().unwrap();
    if then_closes {
        drop(far);
    }
    let (mut interim, mut body) = (Vec::new(), Vec::new());
    let head = loop {
        let head = at_once(session.read_resp_header_parts())?.ok()?;
        if !head.status.is_informational() {
            break head;
        }
        interim.push(head.status);
    };
    while let Some(part) = at_once(session.read_body_bytes())?.ok()? {
        body.extend(part);
    }
    Some(WholeResponse { interim, status: head.status, headers: head.headers.clone(), body })
}
