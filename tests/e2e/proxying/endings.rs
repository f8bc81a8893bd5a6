//! However a transfer ends, the decision log has its status and its bytes.

use std::io::{self, Read};

use super::{echoes, websocket};
use crate::support::*;
use crate::tls::secure;

const LOG: &str = "[log]\ndecisions = 'all'\nfile = 'decisions.jsonl'";
const READ_BYTES: u64 = 1 << 20;

fn start_download(gate: &Robotgate, length: u64) -> Client {
    let mut client = Client::connect(gate.proxy);
    client.send(format!("GET /bytes/{length} HTTP/1.1\r\nHost: example.org\r\n\r\n")).head();
    assert_eq!(io::copy(&mut client.0.by_ref().take(READ_BYTES), &mut io::sink()).unwrap(), READ_BYTES);
    client
}

/// The status and the bytes in the line that holds `text`.
#[track_caller]
fn logged(setup: &Setup, text: &str) -> (Option<u64>, u64) {
    let find = || setup.read("decisions.jsonl").lines().find(|line| line.contains(text))?.parse().ok();
    eventually(&format!("{text} is logged"), || find().is_some());
    let line: serde_json::Value = find().unwrap();
    assert!(line["upstream_ms"].is_number(), "{line}");
    (line["response_status"].as_u64(), line["bytes"].as_u64().unwrap())
}

/// A part that is under way when a transfer is cut off is not counted.
#[track_caller]
fn assert_download_is_logged(setup: &Setup, length: u64) -> u64 {
    let (status, bytes) = logged(setup, &format!("/bytes/{length}"));
    assert!(status == Some(200) && bytes > READ_BYTES / 2 && bytes < length, "{status:?} {bytes}");
    bytes
}

#[test]
fn a_download_that_stalls_or_is_reset_is_recorded() {
    let (setup, authority) = secure("", &format!("[limits]\nwrite_timeout = '2s'\n{LOG}"));
    let gate = setup.start();
    let _stalled = start_download(&gate, 900_000_001);
    drop(start_download(&gate, 900_000_002));
    let mut h2 = authority.http2(gate.listeners[1]);
    let unread = h2.start(FIREFOX, "/bytes/900000003");
    let _unread = h2.runtime.block_on(unread).unwrap();

    let bytes = assert_download_is_logged(&setup, 900_000_001) + assert_download_is_logged(&setup, 900_000_002);
    // That is all that the stream's first window allows.
    assert_eq!(logged(&setup, "/bytes/900000003"), (Some(200), 65_535));
    gate.wait_for_metric("response_bytes_total", &[], (bytes + 65_535) as f64);
}

#[test]
fn what_a_stop_cuts_off_is_recorded() {
    let (setup, authority) = secure("", &format!("[limits]\ndrain_timeout = '100ms'\n{LOG}"));
    let mut gate = setup.start();
    let _download = start_download(&gate, 900_000_001);
    let mut tunnel = websocket(&gate);
    assert!(echoes(&mut tunnel));
    let mut h2 = authority.http2(gate.listeners[1]);
    let mut events = h2.start(FIREFOX, "/events");
    let mut events = h2.runtime.block_on(&mut events).unwrap().into_body();
    let event = h2.runtime.block_on(events.data()).unwrap().unwrap();
    let mut unanswered = Client::connect(gate.proxy);
    unanswered.send("GET /hold HTTP/1.1\r\nHost: example.org\r\n\r\n");
    eventually("it is at the origin", || setup.origin.times_asked("/hold") == 1);
    assert!(gate.process.stop().success());

    assert_download_is_logged(&setup, 900_000_001);
    assert_eq!(logged(&setup, "/events"), (Some(200), event.len() as u64));
    assert_eq!(logged(&setup, "/hold"), (None, 0));
    assert!(logged(&setup, "\"response_status\":101").1 > 0);
}
