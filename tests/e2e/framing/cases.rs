//! What origins send, and what a client must get of it.

/// Bytes that would pass for the answer to the next request, if the relay lost its place.
pub const DECOY: &str = "HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\ndecoy";

const OK: &str = "HTTP/1.1 200 OK\r\n";
const CHUNKED: &str = "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n";
const HELLO_IN_CHUNKS: &str = "2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n";

/// Those of the reads, and of HTTP/2's frames and first window.
const BUFFER_SIZES: [usize; 5] = [16 << 10, 32 << 10, 64 << 10, 128 << 10, 256 << 10];

const FIRST_READ_BYTES: usize = 64 << 10;

/// The origin sends so much of a thing and then waits. Only a limit can end that.
const OVER_ANY_LIMIT: usize = 1_100_000;

#[derive(Clone, Debug)]
pub enum Outcome {
    Whole {
        status: u16,
        body: String,
    },
    /// 502, with nothing of the origin's response.
    Refused,
    /// 502, or a start of this body that the client can tell from a whole one.
    Broken {
        body: String,
    },
}

#[derive(Clone)]
pub struct Case {
    pub name: String,
    pub method: &'static str,
    pub sent: String,
    pub origin_closes: bool,
    /// Bytes after the end would look like the next response to any proxy, if they came late enough.
    pub must_arrive_at_once: bool,
    pub outcome: Outcome,
    /// What an HTTP/1.1 client gets before the final response.
    pub interim: &'static [u16],
    /// A header of the final response, with runs of spaces as one.
    pub header: Option<(&'static str, &'static str)>,
}

impl Case {
    fn new(name: &str, sent: String, outcome: Outcome) -> Self {
        let (origin_closes, must_arrive_at_once) = (false, false);
        let name = name.into();
        Self { name, method: "GET", sent, origin_closes, must_arrive_at_once, outcome, interim: &[], header: None }
    }

    fn then_closes(self) -> Self {
        Self { origin_closes: true, ..self }
    }

    fn then_sends(self, more: &str) -> Self {
        Self { sent: self.sent + more, must_arrive_at_once: true, ..self }
    }

    fn for_head(self) -> Self {
        Self { method: "HEAD", ..self }
    }

    fn after(self, interim: &'static [u16]) -> Self {
        Self { interim, ..self }
    }

    fn with_header(self, name: &'static str, value: &'static str) -> Self {
        Self { header: Some((name, value)), ..self }
    }
}

fn whole(name: &str, sent: String, body: &str) -> Case {
    Case::new(name, sent, Outcome::Whole { status: 200, body: body.into() })
}

fn empty(name: &str, status: u16, headers: &str) -> Case {
    Case::new(name, format!("HTTP/1.1 {status} Any\r\n{headers}\r\n"), Outcome::Whole { status, body: String::new() })
}

fn refused(name: &str, sent: String) -> Case {
    Case::new(name, sent, Outcome::Refused)
}

fn broken(name: &str, sent: String, body: &str) -> Case {
    Case::new(name, sent, Outcome::Broken { body: body.into() })
}

/// A response with these header lines, a length and the body `hello`.
fn hello(lines: &str) -> String {
    format!("{OK}{lines}Content-Length: 5\r\n\r\nhello")
}

/// No two parts of it are alike, so a part that is lost, repeated or moved shows. It also looks like framing.
fn numbered(length: usize) -> String {
    let mut text: String = (0..=length / 8).map(|line| format!("{line:x}\r\n0\r\n\r\n")).collect();
    text.truncate(length);
    text
}

fn in_chunks(body: &str, size: usize) -> String {
    let chunks = body.as_bytes().chunks(size).map(|chunk| str::from_utf8(chunk).unwrap());
    chunks.map(|chunk| format!("{:x}\r\n{chunk}\r\n", chunk.len())).collect::<String>() + "0\r\n\r\n"
}

pub fn well_framed() -> Vec<Case> {
    let chunks = |name, chunks: &str, body| whole(name, format!("{CHUNKED}{chunks}"), body);
    let hints = "HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n";
    let many_headers: String = (0..200).map(|number| format!("X-{number}: {number}\r\n")).collect();
    vec![
        whole("a length", hello(""), "hello").with_header("content-length", "5"),
        whole("a length of zero", format!("{OK}Content-Length: 0\r\n\r\n"), ""),
        whole("a length with zeros and spaces", format!("{OK}content-length: \t005 \r\n\r\nhello"), "hello"),
        whole("a length, and a close", hello("Connection: close\r\n"), "hello").then_closes(),
        whole("a length named in Connection", hello("Connection: content-length\r\n"), "hello"),
        whole("a body like a response", format!("{OK}Content-Length: {}\r\n\r\n{DECOY}", DECOY.len()), DECOY),
        whole("no reason", "HTTP/1.1 200\r\nContent-Length: 5\r\n\r\nhello".into(), "hello"),
        whole("200 headers", hello(&many_headers), "hello").with_header("x-199", "199"),
        whole("a head of 60 KB", hello(&format!("X-Long: {}\r\n", "a".repeat(60_000))), "hello"),
        chunks("chunks", HELLO_IN_CHUNKS, "hello"),
        chunks("only the last chunk", "0\r\n\r\n", ""),
        chunks("sizes in both cases", "A\r\n0123456789\r\nb\r\nhello world\r\n0\r\n\r\n", "0123456789hello world"),
        chunks("sizes with zeros", "0000000000000005\r\nhello\r\n000\r\n\r\n", "hello"),
        chunks("extensions", "2;a\r\nhe\r\n3 ; b=\"c;\\\"d\"\r\nllo\r\n0;e=f\r\n\r\n", "hello"),
        chunks("trailers", "5\r\nhello\r\n0\r\nX-Sum: 1\r\nContent-Length: 99\r\n\r\n", "hello"),
        chunks("chunks like a response", &in_chunks(DECOY, 17), DECOY),
        chunks("many tiny chunks", &in_chunks(&numbered(6000), 1), &numbered(6000)),
        whole("Chunked", format!("{OK}transfer-encoding: Chunked\r\n\r\n{HELLO_IN_CHUNKS}"), "hello"),
        whole("until the close", format!("{OK}\r\n{DECOY}"), DECOY).then_closes(),
        whole("nothing until the close", format!("{OK}\r\n"), "").then_closes(),
        whole("HTTP/1.0 until the close", "HTTP/1.0 200 OK\r\n\r\nhello".into(), "hello").then_closes(),
        whole("HTTP/1.0 with a length", hello("").replace("/1.1", "/1.0"), "hello").then_closes(),
        whole("HTTP/1.0 kept alive", hello("Connection: keep-alive\r\n").replace("/1.1", "/1.0"), "hello"),
        empty("HEAD with a length", 200, "Content-Length: 5\r\n").for_head().with_header("content-length", "5"),
        empty("HEAD with chunks", 200, "Transfer-Encoding: chunked\r\n").for_head(),
        empty("HEAD with neither", 200, "").for_head(),
        empty("204", 204, ""),
        empty("204 with a length", 204, "Content-Length: 5\r\n"),
        empty("204 with chunks", 204, "Transfer-Encoding: chunked\r\n"),
        empty("304", 304, "ETag: \"a\"\r\n").with_header("etag", "\"a\""),
        empty("304 with a length", 304, "Content-Length: 5\r\n"),
        empty("304 with chunks", 304, "Transfer-Encoding: chunked\r\n"),
        whole("100 unasked", format!("HTTP/1.1 100 Continue\r\n\r\n{}", hello("")), "hello").after(&[100]),
        whole("103 twice", format!("{hints}{hints}{CHUNKED}{HELLO_IN_CHUNKS}"), "hello").after(&[103, 103]),
        whole("103 before HEAD's answer", format!("{hints}{OK}Content-Length: 5\r\n\r\n"), "").for_head().after(&[103]),
        whole("102 with a length", format!("HTTP/1.1 102 Wait\r\nContent-Length: 9\r\n\r\n{}", hello("")), "hello")
            .after(&[102]),
    ]
}

/// Responses that end at a buffer's last byte or near it, so that each byte of the last chunk gets to be the first over.
pub fn large() -> Vec<Case> {
    let mut cases = Vec::new();
    for size in BUFFER_SIZES {
        let body = numbered(size + 1);
        for length in [size - 1, size, size + 1] {
            let sent = format!("{OK}Content-Length: {length}\r\n\r\n{}", &body[..length]);
            cases.push(whole(&format!("a length of {length}"), sent, &body[..length]));
        }
        cases.push(whole(&format!("{size} bytes in chunks"), format!("{CHUNKED}{}", in_chunks(&body, 4093)), &body));
        cases.push(whole(&format!("{size} bytes until the close"), format!("{OK}\r\n{body}"), &body).then_closes());
        let cut_off = format!("{OK}Content-Length: {}\r\n\r\n{body}", body.len() + 1);
        cases.push(broken(&format!("{size} bytes, and one missing"), cut_off, &body).then_closes());
    }
    let fills_the_first_read = FIRST_READ_BYTES - format!("{CHUNKED}ffff\r\n\r\n0\r\n\r\n").len();
    for over in 0..=8 {
        let body = numbered(fills_the_first_read + over);
        let sent = format!("{CHUNKED}{}", in_chunks(&body, body.len()));
        cases.push(whole(&format!("one chunk, and {over} bytes over the first read"), sent, &body));
    }
    let body = numbered(1 << 20);
    cases.push(whole("1 MiB in two chunks", format!("{CHUNKED}{}", in_chunks(&body, 700_001)), &body));
    cases
}

pub fn ill_framed_heads() -> Vec<Case> {
    let length =
        |value: &str| refused(&format!("the length {value:?}"), format!("{OK}Content-Length: {value}\r\n\r\n{DECOY}"));
    let coding = |value: &str| {
        refused(&format!("the coding {value:?}"), format!("{OK}Transfer-Encoding: {value}\r\n\r\n{HELLO_IN_CHUNKS}"))
    };
    let status =
        |line: &str| refused(&format!("the status line {line:?}"), format!("{line}\r\nContent-Length: 0\r\n\r\n"));
    let both = |name, lines: &str| whole(name, format!("{OK}{lines}\r\n{HELLO_IN_CHUNKS}"), "hello");
    let mut cases = vec![
        whole("a length twice", hello("Content-Length: 5\r\n"), "hello").with_header("content-length", "5"),
        whole("a length twice on a line", format!("{OK}Content-Length: 5, 5\r\n\r\nhello"), "hello"),
        refused("two lengths", hello("Content-Length: 0\r\n")),
        both("a length, then chunks", "Content-Length: 3\r\nTransfer-Encoding: chunked\r\n"),
        both("chunks, then a length", "Transfer-Encoding: chunked\r\nContent-Length: 300\r\n"),
        both("a space before the coding's colon", "Transfer-Encoding : chunked\r\n"),
        whole("a space before the length's colon", format!("{OK}Content-Length : 5\r\n\r\nhello"), "hello"),
        whole("a folded line", hello("X-Note: a\r\n b\r\n\tc\r\n"), "hello").with_header("x-note", "a b c"),
        whole("a length folded into a line", hello("X-Note: a\r\n Content-Length: 0\r\n"), "hello")
            .with_header("x-note", "a Content-Length: 0"),
        whole("a folded length", format!("{OK}Content-Length:\r\n 5\r\n\r\nhello"), "hello"),
        whole("lines that end in LF", hello("X-Note: a\r\n").replace('\r', ""), "hello").with_header("x-note", "a"),
        whole("an empty line first", format!("\r\n{}", hello("")), "hello"),
        refused("lines that end in CR", hello("").replace('\n', "")).then_closes(),
        refused("a CR in a value", hello("X-Note: a\rSet-Cookie: b\r\n")),
        refused("a NUL in a value", hello("X-Note: a\0b\r\n")),
        refused("a line without a colon", hello("X-Note\r\n")),
        refused("a line without a name", hello(": a\r\n")),
        refused("a space before the first header", hello(" X-Note: a\r\n")),
        whole("chunks from HTTP/1.0", format!("{CHUNKED}{HELLO_IN_CHUNKS}").replace("/1.1", "/1.0"), "hello")
            .then_closes(),
        refused("a head without an end", format!("{OK}X-Long: {}", "a".repeat(OVER_ANY_LIMIT))),
        refused("5000 headers", hello(&"X-Note: a\r\n".repeat(5000))),
        refused("no answer", String::new()).then_closes(),
        refused("half a head", format!("{OK}Content-Le")).then_closes(),
        refused("only an interim answer", "HTTP/1.1 103 Hints\r\n\r\n".into()).then_closes().after(&[103]),
        refused("101 unasked", format!("HTTP/1.1 101 Go\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n{DECOY}")),
    ];
    cases.extend(["5, 6", "-5", "+5", "0x5", "5 5", "five", "", "18446744073709551621"].map(length));
    cases.extend(["gzip, chunked", "chunked, gzip", "chunked, chunked", "identity", "xchunked"].map(coding));
    cases.extend(["ICY 200 OK", "HTTP/2 200 OK", "HTTP/1.1 099 Low", "HTTP/1.1 2000 OK", "<html>"].map(status));
    cases
}

pub fn ill_framed_bodies() -> Vec<Case> {
    let chunks = |name: &str, chunks: &str| broken(name, format!("{CHUNKED}2\r\nhe\r\n{chunks}"), "hello");
    let size = |line: &str| chunks(&format!("the size line {line:?}"), &format!("{line}llo\r\n0\r\n\r\n"));
    let cut_off = |rest: &str| chunks(&format!("chunks that stop after {rest:?}"), rest).then_closes();
    let mut cases = vec![
        broken("no body", format!("{OK}Content-Length: 5\r\n\r\n"), "").then_closes(),
        broken("a body that is a byte short", format!("{OK}Content-Length: 6\r\n\r\nhello"), "hello").then_closes(),
        broken("no chunks", CHUNKED.into(), "").then_closes(),
        chunks("a chunk that is longer than it says", "3\r\nllo!\r\n0\r\n\r\n"),
        chunks("no line end after a chunk", "3\r\nllo0\r\n\r\n"),
        chunks("two other bytes after a chunk", "3\r\nllo..0\r\n\r\n"),
        chunks("CR after a chunk", "3\r\nllo\r0\r\n\r\n"),
        chunks("LF after a chunk", "3\r\nllo\n0\r\n\r\n"),
        chunks("an empty line for the last chunk", "3\r\nllo\r\n\r\n\r\n"),
        chunks("a chunk of an exbibyte", "1000000000000000\r\nllo").then_closes(),
        chunks("an extension without an end", &format!("3;{}", "a".repeat(OVER_ANY_LIMIT))),
        chunks("trailers without an end", &format!("3\r\nllo\r\n0\r\n{}", "X-Sum: 1\r\n".repeat(OVER_ANY_LIMIT / 10))),
        whole("more than the length", hello(""), "hello").then_sends(DECOY),
        whole("a line end after the length", hello(""), "hello").then_sends("\r\n"),
        whole("more than a length of zero", format!("{OK}Content-Length: 0\r\n\r\n"), "").then_sends(DECOY),
        whole("more after the last chunk", format!("{CHUNKED}{HELLO_IN_CHUNKS}"), "hello").then_sends(DECOY),
        empty("a body for HEAD", 200, &format!("Content-Length: {}\r\n", DECOY.len())).for_head().then_sends(DECOY),
        empty("a body with 204", 204, &format!("Content-Length: {}\r\n", DECOY.len())).then_sends(DECOY),
        empty("a body with 304", 304, "").then_sends(DECOY),
    ];
    cases.extend(["x\r\n", "-3\r\n", "+3\r\n", "0x3\r\n", " 3\r\n", "3 3\r\n", "3\r", "3\n"].map(size));
    cases.extend([";a\r\n", "3;a\nb\r\n", "3;a\rb\r\n"].map(size));
    // A size that overflows must not wrap round to 3, or to the last chunk's 0.
    cases.extend(["10000000000000003\r\n", "10000000000000000\r\n\r\n"].map(size));
    cases.extend(["", "3", "3\r\n", "3\r\nl", "3\r\nllo", "3\r\nllo\r\n", "3\r\nllo\r\n0"].map(cut_off));
    cases.extend(["3\r\nllo\r\n0\r\n", "3\r\nllo\r\n0\r\nX-Sum: 1\r\n"].map(cut_off));
    cases
}
