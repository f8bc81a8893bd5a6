//! The memory that robotgate holds for a connection which has had one request.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::peers::{Changes, Peer};
use crate::stage::{LOAD_CORE, Page, Stage, on_core};
use crate::support::{FIREFOX, Process, eventually};

const CONNECTIONS: usize = 3000;

/// These bring the code into memory, and are not counted.
const FIRST_CONNECTIONS: usize = 50;

/// h2load keeps a connection open while its script has a request to come, so there is a second one in ten minutes.
const SECOND_REQUEST_MILLISECONDS: u32 = 600_000;

#[derive(Clone, Copy)]
pub enum Protocol {
    Plain,
    Tls,
    Http2,
}

pub const PROTOCOLS: [(&str, Protocol); 3] = [
    ("An idle connection, HTTP/1.1", Protocol::Plain),
    ("An idle connection, TLS and HTTP/1.1", Protocol::Tls),
    ("An idle connection, TLS and HTTP/2", Protocol::Http2),
];

/// Starts a process for this measure alone, since memory that other connections have freed would be used again.
pub fn kibibytes_each(stage: &Stage, binary: &str, protocol: Protocol) -> f64 {
    // Both robotgate and h2load inherit it.
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();

    let patient = Changes { main: "limits.idle_timeout = '10m'", ..Changes::default() };
    let peer = stage.start_robotgate("idle", binary, patient);
    let _first = hold_connections(stage, &peer, protocol, FIRST_CONNECTIONS);
    let before = peer.process.memory("VmRSS");
    let _counted = hold_connections(stage, &peer, protocol, CONNECTIONS);
    let after = peer.process.memory("VmRSS");
    assert!(peer.process.descriptors() > FIRST_CONNECTIONS + CONNECTIONS, "idle connections were closed");
    (after as f64 - before as f64) / CONNECTIONS as f64
}

/// Returns once each has had its answer. They are opened one by one, or the buffers of a burst would be counted.
fn hold_connections(stage: &Stage, peer: &Peer, protocol: Protocol, count: usize) -> Process {
    let (scheme, address, flag) = match protocol {
        Protocol::Plain => ("http", peer.plain, "--h1"),
        Protocol::Tls => ("https", peer.tls, "--h1"),
        Protocol::Http2 => ("https", peer.tls, "--npn-list=h2"),
    };
    let (setup, url) = (&stage.setup, format!("{scheme}://example.org{}", Page::Small.path()));
    let [script, log, output] = ["script", "log", "out"].map(|kind| format!("load/idle-{count}.{kind}"));
    setup.write(&script, format!("0\t{url}\n{SECOND_REQUEST_MILLISECONDS}\t{url}\n"));
    let flags = [
        format!("--clients={count}"),
        format!("--timing-script-file={}", setup.arg(&script)),
        format!("--log-file={}", setup.arg(&log)),
        format!("--header=user-agent: {FIREFOX}"),
        format!("--connect-to={address}"),
    ];
    let mut command = on_core(LOAD_CORE, "h2load");
    let h2load =
        Process::start(command.args([flag, "--rate=1", "--rate-period=1ms"]).args(flags), &setup.path(&output));
    for answers in (0..count).step_by(100).chain([count]) {
        eventually("more connections have had an answer", || setup.read(&log).lines().count() >= answers);
    }
    let log = setup.read(&log);
    assert_eq!(log.lines().find(|line| line.split('\t').nth(1) != Some("200")), None, "a status other than 200");
    h2load
}
