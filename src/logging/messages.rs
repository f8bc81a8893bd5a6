//! robotgate's own messages, on standard error: plain for a terminal, with priorities for journald.

use std::fmt;
use std::os::unix::fs::MetadataExt;

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use super::stderr::Stderr;
use crate::config::LogLevel;
use crate::message::without_secrets_in_urls;
use crate::text::printable;

const MAX_MESSAGE_BYTES: usize = 4096;

struct Format {
    journal: bool,
    timestamps: bool,
}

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
