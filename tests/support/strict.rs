//! Reads HTTP/1 responses as a client that forgives nothing, to judge what robotgate writes.

use std::io::{self, BufRead, ErrorKind, Read};

use super::client::{Headers, Response};

/// What a client has once the response has ended, in one way or another.
#[derive(Debug, Default)]
pub struct Received {
    /// The statuses before the final one.
    pub interim: Vec<u16>,
    pub status_line: String,
    /// With as much of the body as came. `None` if no whole head came.
    pub response: Option<Response>,
    /// As far as the client can tell.
    pub is_whole: bool,
}

impl Received {
    /// Fails the test if the response is malformed, or if the wait for it times out.
    pub fn read(reader: &mut impl BufRead, is_to_head: bool) -> Self {
        let mut received = Self::default();
        match received.fill(reader, is_to_head) {
            Ok(()) => received.is_whole = true,
            Err(error) if matches!(error.kind(), ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset) => {}
            Err(error) => panic!("the response did not end: {error}, after {:?}", received.status_line),
        }
        received
    }

    /// The response, if the client would take it for whole.
    pub fn whole(&self) -> Option<&Response> {
        self.response.as_ref().filter(|_| self.is_whole)
    }

    fn fill(&mut self, reader: &mut impl BufRead, is_to_head: bool) -> io::Result<()> {
        let response = loop {
            self.status_line = read_line(reader)?;
            let status = self.status_line.strip_prefix("HTTP/1.1 ").and_then(|rest| rest.split_once(' '));
            let status = status.and_then(|(digits, _)| digits.parse().ok()).expect(&self.status_line);
            let headers = read_fields(reader)?;
            if status >= 200 {
                break self.response.insert(Response { status, headers, body: Vec::new() });
            }
            self.interim.push(status);
        };
        if is_to_head || matches!(response.status, 204 | 304) {
            return Ok(());
        }
        let Response { headers, body, .. } = response;
        match (&headers.all("content-length")[..], &headers.all("transfer-encoding")[..]) {
            ([], []) => reader.read_to_end(body).map(drop),
            ([length], []) => read_exactly(reader, number(length, 10), body),
            ([], ["chunked"]) => read_chunks(reader, body),
            _ => panic!("the framing is ambiguous: {headers:?}"),
        }
    }
}

fn read_line(reader: &mut impl BufRead) -> io::Result<String> {
    let mut line = Vec::new();
    reader.read_until(b'\n', &mut line)?;
    if !line.ends_with(b"\n") {
        return Err(ErrorKind::UnexpectedEof.into());
    }
    let line = String::from_utf8_lossy(&line);
    let text = line.strip_suffix("\r\n").filter(|text| !text.contains(['\r', '\0']));
    Ok(text.unwrap_or_else(|| panic!("a malformed line: {line:.200?}")).into())
}

fn read_fields(reader: &mut impl BufRead) -> io::Result<Headers> {
    let mut headers = Headers::default();
    loop {
        let line = read_line(reader)?;
        if line.is_empty() {
            return Ok(headers);
        }
        let field = line.split_once(':').filter(|(name, _)| name.parse::<http::HeaderName>().is_ok());
        let (name, value) = field.unwrap_or_else(|| panic!("a malformed header: {line:.200?}"));
        headers.0.push((name.into(), value.trim_ascii().into()));
    }
}

fn read_chunks(reader: &mut impl BufRead, body: &mut Vec<u8>) -> io::Result<()> {
    loop {
        let size = number(&read_line(reader)?, 16);
        if size == 0 {
            return read_fields(reader).map(drop);
        }
        read_exactly(reader, size, body)?;
        assert_eq!(read_line(reader)?, "", "a chunk is longer than it says");
    }
}

fn read_exactly(reader: &mut impl BufRead, length: u64, body: &mut Vec<u8>) -> io::Result<()> {
    let count = reader.take(length).read_to_end(body)?;
    if count as u64 == length { Ok(()) } else { Err(ErrorKind::UnexpectedEof.into()) }
}

fn number(digits: &str, radix: u32) -> u64 {
    let number = u64::from_str_radix(digits, radix).ok().filter(|_| !digits.starts_with('+'));
    number.unwrap_or_else(|| panic!("not a length: {digits:.200?}"))
}
