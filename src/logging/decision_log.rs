//! One JSON line for each decision. A request only appends to a buffer; a thread does the writing.

use std::borrow::Cow;
use std::fs::{self, File};
use std::io::{self, Write};
use std::net::IpAddr;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use parking_lot::{Condvar, Mutex};
use rustix::fs::{OFlags, fcntl_setfl};
use serde::Serialize;

use crate::client::{Class, Identity, SignatureResult, Verification};
use crate::message::names::REFERER;
use crate::message::{Request, recorded_url, recorded_user_agent};
use crate::policy::{Decision, Reason, Standing};
use crate::text::printable;
use crate::time::Micros;

/// Lines that would make the buffer larger than this are dropped and counted.
const MAX_BUFFER_BYTES: usize = 4 << 20;

/// Lets lines gather into one write.
const GATHER: Duration = Duration::from_millis(20);

/// How long the start waits for the file to be opened.
const OPEN_PATIENCE: Duration = Duration::from_millis(250);

/// The most of a path or a header that a line holds.
const MAX_FIELD_BYTES: usize = 2048;

/// A line that waits for its response. It is written when it is dropped, so a request that is cut off has one too.
pub struct OpenLine {
    log: Arc<DecisionLog>,
    json: Vec<u8>,
    pub response: ResponseFacts,
}

#[derive(Default)]
pub struct DecisionLog {
    buffer: Mutex<Vec<u8>>,
    filled: Condvar,
    /// Held while writing, so that a flush can wait for the writer.
    output: Mutex<Output>,
    dropped: AtomicU64,
}

#[derive(Default)]
struct Output {
    /// Standard output where there is none.
    path: Option<PathBuf>,
    file: Option<File>,
    /// The last write failed.
    failing: bool,
    /// What has been written ends in the middle of a line.
    torn: bool,
}

impl DecisionLog {
    pub fn start(path: Option<PathBuf>) -> io::Result<Arc<Self>> {
        let log = Arc::new(Self { output: Mutex::new(Output { path, ..Output::default() }), ..Self::default() });
        let (opened, first_try) = std::sync::mpsc::sync_channel(1);
        let writer = Arc::clone(&log);
        std::thread::Builder::new().name("decision-log".into()).spawn(move || {
            // Says at once if the file cannot be opened, and gives fail2ban a file to follow.
            writer.flush();
            _ = opened.send(());
            loop {
                writer.filled.wait_while(&mut writer.buffer.lock(), |buffer| buffer.is_empty());
                std::thread::sleep(GATHER);
                writer.flush();
            }
        })?;
        _ = first_try.recv_timeout(OPEN_PATIENCE);
        Ok(log)
    }

    pub fn open_line(self: &Arc<Self>, line: &Line) -> Box<OpenLine> {
        let mut json = Vec::with_capacity(768);
        _ = serde_json::to_writer(&mut json, line);
        Box::new(OpenLine { log: Arc::clone(self), json, response: ResponseFacts::default() })
    }

    fn append(&self, json: &[u8]) {
        let mut buffer = self.buffer.lock();
        if buffer.len() + json.len() > MAX_BUFFER_BYTES {
            self.dropped.fetch_add(1, Relaxed);
            return;
        }
        if buffer.is_empty() {
            self.filled.notify_one();
        }
        buffer.extend_from_slice(json);
    }

    pub fn flush(&self) {
        let mut output = self.output.lock();
        let lines = std::mem::take(&mut *self.buffer.lock());
        self.write(&mut output, &lines);
    }

    pub fn dropped(&self) -> u64 {
        self.dropped.load(Relaxed)
    }

    fn write(&self, output: &mut Output, mut lines: &[u8]) {
        let outcome = output.write(&mut lines);
        self.dropped.fetch_add(memchr::memchr_iter(b'\n', lines).count() as u64, Relaxed);
        if let (Err(error), false) = (&outcome, output.failing) {
            let name = output.path.as_deref().unwrap_or(Path::new("standard output"));
            tracing::warn!(
                "cannot write the decision log to {}: {error}; its lines are dropped until that works",
                name.display()
            );
        }
        output.failing = outcome.is_err();
    }
}

impl Drop for OpenLine {
    fn drop(&mut self) {
        // Joins the two objects: `{a}` and `{b}` become `{a,b}`.
        self.json.pop();
        let joint = self.json.len();
        _ = serde_json::to_writer(&mut self.json, &self.response);
        self.json[joint] = b',';
        self.json.push(b'\n');
        self.log.append(&self.json);
    }
}

impl Output {
    /// Leaves in `lines` what was not written.
    fn write(&mut self, lines: &mut &[u8]) -> io::Result<()> {
        let mut stdout = io::stdout();
        let sink: &mut dyn Write = match &self.path {
            Some(path) => {
                let identity = |metadata: io::Result<fs::Metadata>| metadata.ok().map(|file| (file.dev(), file.ino()));
                let not_rotated =
                    self.file.take().filter(|file| identity(file.metadata()) == identity(fs::metadata(path)));
                self.file.insert(not_rotated.map_or_else(|| open(path), Ok)?)
            }
            None => &mut stdout,
        };
        if self.torn {
            sink.write_all(b"\n")?;
            self.torn = false;
        }
        while !lines.is_empty() {
            let written = sink.write(lines)?;
            if written == 0 {
                return Err(io::ErrorKind::WriteZero.into());
            }
            self.torn = lines[written - 1] != b'\n';
            *lines = &lines[written..];
        }
        sink.flush()
    }
}

/// Fails for a named pipe that has no reader, where a plain open would wait for one without a word.
fn open(path: &Path) -> io::Result<File> {
    let file = File::options()
        .append(true)
        .create(true)
        .mode(0o640)
        .custom_flags(OFlags::NONBLOCK.bits() as i32)
        .open(path)?;
    // Writes may wait, since a reader that is only slow should lose nothing.
    fcntl_setfl(&file, OFlags::APPEND)?;
    Ok(file)
}

/// The fail2ban filter relies on this order: all that a client writes comes after all that it matches.
#[derive(Serialize)]
pub struct Line<'a> {
    time: Timestamp,
    site: &'a str,
    address: Option<IpAddr>,
    status: Option<u16>,
    reason: Option<Reason>,
    applied: bool,
    class: Class,
    verification: Verification,
    retry_after: Option<u64>,
    held_ms: u64,
    queued_ms: u64,
    standing: Option<Standing>,
    line: Option<u32>,
    rule: Option<Cow<'a, str>>,
    rule_source: Option<&'a Arc<str>>,
    signature: Option<SignatureResult>,
    judged: bool,
    crawler: Option<&'a str>,
    method: Cow<'a, str>,
    host: &'a str,
    path: Cow<'a, str>,
    user_agent: Cow<'a, str>,
    referer: Option<Cow<'a, str>>,
}

/// The end of a line. Each part is `None` where robotgate has not seen it.
#[derive(Default, Serialize)]
pub struct ResponseFacts {
    response_status: Option<u16>,
    bytes: Option<u64>,
    upstream_ms: Option<f64>,
}

impl<'a> Line<'a> {
    pub fn judged(site: &'a str, request: &Request<'a>, decision: &Decision<'a>) -> Self {
        let refusal = decision.verdict.refusal();
        Self {
            status: refusal.map(|refusal| refusal.reason.status()),
            reason: refusal.map(|refusal| refusal.reason),
            applied: decision.applied || refusal.is_none(),
            verification: decision.verification,
            retry_after: refusal.and_then(|refusal| refusal.retry_after),
            held_ms: decision.hold.ceil_milliseconds(),
            queued_ms: decision.queued.map_or(0, Micros::ceil_milliseconds),
            standing: decision.standing,
            line: decision.verdict.line(),
            rule: decision.rule(),
            rule_source: decision.rule_source(),
            signature: decision.signature.map(|signature| signature.result()),
            judged: true,
            crawler: decision.crawler().map(|crawler| crawler.name),
            ..Self::unjudged(site, request, &decision.identity)
        }
    }

    /// For a request that was answered before it came to a site's rules, as with a redirect to HTTPS.
    pub fn unjudged(site: &'a str, request: &Request<'a>, identity: &Identity<'a>) -> Self {
        Self {
            time: request.time.wall,
            site,
            address: request.address,
            status: None,
            reason: None,
            applied: true,
            class: identity.class,
            verification: Verification::Unchecked,
            retry_after: None,
            held_ms: 0,
            queued_ms: 0,
            standing: None,
            line: None,
            rule: None,
            rule_source: None,
            signature: None,
            judged: false,
            crawler: identity.name,
            method: printable(request.method.as_bytes(), 32),
            host: request.host,
            path: recorded_url(request.target, MAX_FIELD_BYTES),
            user_agent: recorded_user_agent(request.user_agent, MAX_FIELD_BYTES),
            referer: request.header(REFERER).map(|referer| recorded_url(referer, MAX_FIELD_BYTES)),
        }
    }
}

impl ResponseFacts {
    pub fn new(status: Option<StatusCode>, bytes: Option<u64>, origin_time: Option<Duration>) -> Self {
        let upstream_ms = origin_time.map(|time| time.as_micros() as f64 / 1e3);
        Self { response_status: status.map(|status| status.as_u16()), bytes, upstream_ms }
    }
}
