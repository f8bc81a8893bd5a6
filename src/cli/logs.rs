//! Reads the logs that `replay` and `draft` are given, and shows how far that has come.

use std::fs::File;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use jiff::Timestamp;
use rustix::process::{Resource, getrlimit};

use super::args::LogArgs;
use crate::access_log::{LogFile, LogFormat, LogRecord, Reopening, Shortcomings, read_all};
use crate::text::printable;

impl LogArgs {
    /// Gives each request within `--since` and `--until` to `visit`, in the order of their times.
    pub fn read(&self, mut visit: impl FnMut(&LogRecord<&[u8]>) -> Result<()>) -> Result<Shortcomings> {
        let period = self.since.unwrap_or(Timestamp::MIN)..self.until.unwrap_or(Timestamp::MAX);
        ensure!(!period.is_empty(), "--since must be earlier than --until");
        let style = ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}, {eta} left")?;
        let progress = ProgressBar::new(0).with_style(style);
        let files = open_logs(&self.logs, self.log_format.as_ref(), &progress)?;
        let (mut first, mut last, mut has_any) = (Timestamp::MAX, Timestamp::MIN, false);
        let shortcomings = read_all(files, |record| {
            if !period.contains(&record.time) {
                (first, last) = (first.min(record.time), last.max(record.time));
                return Ok(());
            }
            has_any = true;
            visit(record)
        });
        progress.finish_and_clear();
        let shortcomings = shortcomings?;
        ensure!(has_any, "no request is within --since and --until; the log runs from {first:.0} to {last:.0}");
        Ok(shortcomings)
    }
}

fn open_logs(paths: &[PathBuf], format: Option<&LogFormat>, progress: &ProgressBar) -> Result<Vec<LogFile>> {
    let standard_input = || {
        ensure!(!std::io::stdin().is_terminal(), "name a log, or pipe one in");
        progress.set_style(ProgressStyle::with_template("{spinner} {bytes} read")?);
        LogFile::new("standard input", progress.wrap_read(std::io::stdin()), format)
    };
    if paths.is_empty() {
        return Ok(vec![standard_input()?]);
    }
    let most_open = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 2;
    let log = |(path, place): (&PathBuf, u64)| {
        if path == Path::new("-") {
            return standard_input();
        }
        let name = printable(path.as_os_str().as_encoded_bytes(), 1024);
        let file = File::open(path).with_context(|| format!("cannot read {name}"))?;
        let metadata = file.metadata()?;
        progress.inc_length(metadata.len());
        if place >= most_open && metadata.is_file() {
            return LogFile::new(&name, progress.wrap_read(Reopening::new(path, &metadata)), format);
        }
        LogFile::new(&name, progress.wrap_read(file), format)
    };
    paths.iter().zip(0..).map(log).collect()
}
