//! robotgate's own messages, on standard error: plain for a terminal, with priorities for journald.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::fmt;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use crate::config::LogLevel;
use crate::message::without_secrets_in_urls;
use crate::text::printable;
use crate::time::{SECOND, Time};

const MAX_MESSAGE_BYTES: usize = 4096;

/// Messages that would make the buffer larger than this are dropped and counted.
const MAX_BUFFER_BYTES: usize = 4 << 20;

/// How long the process waits at its exit for the last messages to be taken.
const EXIT_PATIENCE: Duration = Duration::from_secs(1);

pub fn start_logging(level: LogLevel, timestamps: bool) {
    let own = match level {
        LogLevel::Error => LevelFilter::ERROR,
        LogLevel::Warn => LevelFilter::WARN,
        LogLevel::Info => LevelFilter::INFO,
        LogLevel::Debug => LevelFilter::DEBUG,
    };
    // pingora logs an error for each thing that a client does wrong.
    let others = if level == LogLevel::Debug { LevelFilter::INFO } else { LevelFilter::OFF };
    let filter = Targets::new().with_target(env!("CARGO_CRATE_NAME"), own).with_default(others);
    let output = tracing_subscriber::fmt::layer().event_format(Format { journal: stderr_is_journal(), timestamps });
    _ = tracing_subscriber::registry()
        .with(filter)
        .with(output.with_writer(|| Stderr).log_internal_errors(false))
        .try_init();
    log::set_max_level(if level == LogLevel::Debug { log::LevelFilter::Info } else { log::LevelFilter::Off });
}

/// systemd.exec(5): the variable is inherited, so it counts only if it names this very stream.
fn stderr_is_journal() -> bool {
    let stream = std::fs::metadata("/proc/self/fd/2").map(|stream| format!("{}:{}", stream.dev(), stream.ino()));
    stream.is_ok_and(|stream| std::env::var("JOURNAL_STREAM") == Ok(stream))
}

struct Format {
    journal: bool,
    timestamps: bool,
}

impl<S: Subscriber + for<'a> LookupSpan<'a>, N: for<'a> FormatFields<'a> + 'static> FormatEvent<S, N> for Format {
    fn format_event(&self, context: &FmtContext<'_, S, N>, mut writer: Writer<'_>, event: &Event<'_>) -> fmt::Result {
        let (priority, word) = match *event.metadata().level() {
            Level::ERROR => (3, "error"),
            Level::WARN => (4, "warning"),
            Level::INFO => (6, "info"),
            _ => (7, "debug"),
        };
        match (self.journal, self.timestamps) {
            (true, _) => write!(writer, "<{priority}>")?,
            (false, true) => write!(writer, "{:.0} {word}: ", jiff::Timestamp::now())?,
            (false, false) => write!(writer, "{word}: ")?,
        }
        let mut message = String::new();
        context.format_fields(Writer::new(&mut message), event)?;
        writeln!(writer, "{}", printable(without_secrets_in_urls(&message).as_bytes(), MAX_MESSAGE_BYTES))
    }
}

static BUFFERED: AtomicBool = AtomicBool::new(false);
static BUFFER: Mutex<Buffer> = Mutex::new(Buffer { lines: Vec::new(), being_written: false });
static CHANGED: Condvar = Condvar::new();
static DROPPED: AtomicU64 = AtomicU64::new(0);

struct Buffer {
    lines: Vec<u8>,
    being_written: bool,
}

/// Standard error. In the service a thread does the writing, so that a stalled reader holds up nothing else.
///
/// Takes one whole message in each write.
pub struct Stderr;

impl Write for Stderr {
    fn write(&mut self, message: &[u8]) -> io::Result<usize> {
        if !BUFFERED.load(Relaxed) {
            return io::stderr().write(message);
        }
        let mut buffer = BUFFER.lock();
        if buffer.lines.len() + message.len() > MAX_BUFFER_BYTES {
            DROPPED.fetch_add(1, Relaxed);
        } else {
            buffer.lines.extend_from_slice(message);
            CHANGED.notify_all();
        }
        Ok(message.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// From now on no write waits. The other commands do without this, and so never lose a message.
pub fn buffer_stderr() -> io::Result<()> {
    std::thread::Builder::new().name("stderr".into()).spawn(write_forever)?;
    BUFFERED.store(true, Relaxed);
    // The usual hook writes straight to standard error, from the thread that panicked.
    std::panic::set_hook(Box::new(|panic| {
        let backtrace = Some(Backtrace::capture()).filter(|backtrace| backtrace.status() == BacktraceStatus::Captured);
        let backtrace = backtrace.map(|backtrace| backtrace.to_string()).unwrap_or_default();
        _ = Stderr.write_all(format!("error: {panic}\n{backtrace}").as_bytes());
    }));
    Ok(())
}

/// Held by `main`, so that the last messages are written after an error or a panic too.
pub struct FlushOnExit;

impl Drop for FlushOnExit {
    fn drop(&mut self) {
        let is_busy = |buffer: &mut Buffer| buffer.being_written || !buffer.lines.is_empty();
        CHANGED.wait_while_for(&mut BUFFER.lock(), is_busy, EXIT_PATIENCE);
    }
}

pub fn dropped_messages() -> u64 {
    DROPPED.load(Relaxed)
}

fn write_forever() {
    loop {
        // Line by line, so that none is torn where the decision log goes to the same pipe.
        for line in next_lines().split_inclusive(|byte| *byte == b'\n') {
            if io::stderr().write_all(line).is_err() {
                DROPPED.fetch_add(1, Relaxed);
            }
        }
    }
}

fn next_lines() -> Vec<u8> {
    let mut buffer = BUFFER.lock();
    buffer.being_written = false;
    CHANGED.notify_all();
    CHANGED.wait_while(&mut buffer, |buffer| buffer.lines.is_empty());
    buffer.being_written = true;
    std::mem::take(&mut buffer.lines)
}

/// Keeps a message that clients can cause from flooding the log.
pub struct Throttle {
    every_seconds: i64,
    next_second: AtomicI64,
}

impl Throttle {
    pub const fn every(seconds: i64) -> Self {
        Self { every_seconds: seconds, next_second: AtomicI64::new(i64::MIN) }
    }

    pub const fn once() -> Self {
        Self::every(i64::MAX)
    }

    pub fn allows(&self, now: Time) -> bool {
        let now = now.monotonic.0.ratio(SECOND) as i64;
        self.next_second
            .fetch_update(Relaxed, Relaxed, |next| (now >= next).then(|| now.saturating_add(self.every_seconds)))
            .is_ok()
    }
}
