//! The cases of httpwg, a port of h2spec to RFC 9113, against the built binary with nginx as its origin.
//!
//! h2spec itself does not run, because no package registry that the project uses has it. httpwg has cases for
//! sections 3 to 8 of the RFC. It has no counterpart of h2spec's groups "generic" and "hpack" (RFC 7541).
//! It speaks no TLS, so HAProxy carries its bytes, unread, over TLS with the ALPN name `h2`. It needs io_uring.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::process::Command;

use crate::programs;
use crate::support::*;

const CASES: usize = 107;

/// All cases run at once, so the test waits this long once, for those that get no error.
const TIMEOUT_MILLISECONDS: u32 = 20_000;

/// Several cases send a frame after a whole request, and expect that the response has not yet closed the stream.
const ORIGIN_DELAY_SECONDS: u32 = 2;

#[derive(Clone, Debug, PartialEq)]
enum Outcome {
    Passed,
    /// robotgate sent PROTOCOL_ERROR, where the case expects a more specific code.
    GenericError,
    /// The case expects an error, and none came in time.
    NoError,
    /// With what httpwg says.
    Other(String),
}

const KNOWN_FAILURES: [(Outcome, &[&str]); 7] = [
    // `h2` ends the connection with PROTOCOL_ERROR for most frames that it cannot decode. Section 5.4 allows that
    // code in place of any other: here FRAME_SIZE_ERROR, FLOW_CONTROL_ERROR and COMPRESSION_ERROR.
    (
        Outcome::GenericError,
        &[
            "invalid header block fragment",
            "sends ping frame with invalid length",
            "sends priority frame with invalid length",
            "sends rst stream frame with invalid length",
            "sends settings frame with ack and payload",
            "sends settings frame with invalid length",
            "sends settings initial window size with exceeded max window size value",
            "sends settings initial window size with invalid value",
            "sends window update frame with invalid length",
        ],
    ),
    // `h2` does the same, in place of STREAM_CLOSED, for a frame on a stream that the client has ended.
    (
        Outcome::GenericError,
        &[
            "closed sends headers frame",
            "closed sends headers frame after rst stream",
            "half closed remote sends data frame",
            "half closed remote sends headers frame",
            "sends data frame on invalid stream state",
        ],
    ),
    // The case leaves out END_HEADERS, so `h2` waits for the rest of the block before it looks at the frame.
    (Outcome::NoError, &["client sends push promise frame"]),
    // `h2` drops a pseudo-header from trailers and reports nothing, so robotgate cannot know of it.
    (Outcome::NoError, &["sends headers frame with pseudo header in trailer"]),
    // robotgate answers 400 and ends the stream, where the case expects a reset. The origin is not asked.
    (Outcome::NoError, &["sends headers frame with mismatched host authority"]),
    // robotgate answers each CONNECT with 405, and the origin is not asked.
    (Outcome::NoError, &["sends connect without authority"]),
    // Section 8.2.1 calls such a request malformed. Neither `h2` nor robotgate checks this, so it is relayed.
    (
        Outcome::NoError,
        &[
            "sends headers frame with leading space in field value",
            "sends headers frame with trailing tab in field value",
        ],
    ),
];

/// Its outcome is not judged. It sends GOAWAY and then a PING, which is answered only if both arrive in one read.
/// Otherwise `h2` has already closed the connection, as it may after a GOAWAY with no stream open.
const CASE_WITH_A_RACE: &str = "sends goaway frame with unknown error code";

#[test]
fn only_the_known_cases_fail() {
    // httpwg must give up first, since it accepts a closed connection in place of any error.
    let patient = "limits.header_timeout = '30s'";
    let (setup, authority) =
        (Setup::new("").main(patient, "[[listen]]\naddress = '127.0.0.1:0'\ntls = true"), Authority::new());
    let page = format!("ngx.req.read_body() ngx.sleep({ORIGIN_DELAY_SECONDS}) ngx.print('a page')");
    let origin = programs::nginx(&setup, &format!("location / {{ content_by_lua_block {{ {page} }} }}"));
    // httpwg asks for the host `localhost`.
    let site = format!("hosts = ['example.org', 'localhost']\nupstream = 'http://{}'", origin.address);
    setup.write_site("example", &format!("{site}\n{}", authority.install(&setup, "example", 2100)));
    setup.write("authority.pem", authority.pem());
    let gate = setup.start();
    let port = free_port();
    let _tunnel = start_tunnel(&setup, port, gate.listeners[1]);

    let variables = "RUST_LOG=httpwg=debug RUST_BACKTRACE=0 SEQUENTIAL=0";
    let timeouts = format!("--connect-timeout {TIMEOUT_MILLISECONDS} --frame-timeout {TIMEOUT_MILLISECONDS}");
    let script = format!("{variables} httpwg --verbose {timeouts} --address 127.0.0.1:{port} 2>&1");
    let log = programs::shell(&setup, &script).stdout;

    let outcomes = outcomes(&log);
    assert_eq!(outcomes.len(), CASES, "{log}");
    let known: BTreeMap<&str, &Outcome> =
        KNOWN_FAILURES.iter().flat_map(|(outcome, cases)| cases.iter().map(move |case| (*case, outcome))).collect();
    assert_eq!(known.keys().find(|case| !outcomes.contains_key(**case)), None, "a listed case does not exist");
    let surprises: Vec<String> = outcomes
        .iter()
        .map(|(case, outcome)| (case, outcome, known.get(case.as_str()).copied().unwrap_or(&Outcome::Passed)))
        .filter(|(case, outcome, expected)| outcome != expected && *case != CASE_WITH_A_RACE)
        .map(|(case, outcome, expected)| format!("{case}: {outcome:?}, and not {expected:?}"))
        .collect();
    assert!(surprises.is_empty(), "{}", surprises.join("\n"));

    // A crash closes connections too.
    assert!(!gate.process.log().contains("panicked"), "{}", gate.process.log());
    assert_eq!(gate.status(FIREFOX, "/robots.txt"), 200);
}

/// It offers only the cheapest key exchange, since a build that is not optimised must answer all cases at once.
fn start_tunnel(setup: &Setup, port: u16, robotgate: SocketAddr) -> Process {
    let openssl = "openssl_conf = init\n[init]\nssl_conf = ssl\n[ssl]\nsystem_default = tls\n[tls]\nGroups = X25519\n";
    setup.write("openssl.cnf", openssl);
    let config = format!(
        "listen tunnel
         bind 127.0.0.1:{port}
         mode tcp
         timeout connect 60s
         timeout client 60s
         timeout server 60s
         server robotgate {robotgate} ssl ca-file authority.pem sni str(example.org) alpn h2\n"
    );
    setup.write("tunnel.cfg", config);
    let mut command = Command::new("haproxy");
    command.args(["-db", "-f", "tunnel.cfg"]).env("OPENSSL_CONF", "openssl.cnf").current_dir(setup.path(""));
    Process::start(&mut command, &setup.path("tunnel.out")).wait_for_port(port)
}

/// Reads httpwg's output. A case that panics has no verdict there.
fn outcomes(log: &str) -> BTreeMap<String, Outcome> {
    let name = |line: &str| line.rsplit(" :: ").next().unwrap().to_owned();
    let (mut outcomes, mut is_late) = (BTreeMap::new(), false);
    let mut lines = log.lines();
    while let Some(line) = lines.next() {
        // When its reader times out, httpwg takes the silence for a closed connection, and lets the case pass.
        is_late |= line.contains("timed out reading frame");
        let outcome = if line.contains("Running test: ") {
            Outcome::Other("no verdict".into())
        } else if line.contains("Test passed: ") {
            if is_late { Outcome::NoError } else { Outcome::Passed }
        } else if line.contains("Test failed: ") {
            match lines.find(|line| !line.trim().is_empty()).unwrap_or_default() {
                reason if reason.contains("but got ProtocolError") => Outcome::GenericError,
                reason if reason.contains("Timed out while waiting") => Outcome::NoError,
                reason => Outcome::Other(reason.into()),
            }
        } else {
            continue;
        };
        outcomes.insert(name(line), outcome);
    }
    outcomes
}
