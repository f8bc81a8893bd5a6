//! The files that a replay reads and writes.

use std::fs::File;
use std::io::{ErrorKind, IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use rustix::process::{Resource, getrlimit};

use crate::access_log::{LogFile, LogFormat, Reopening};
use crate::text::printable;

pub fn open_logs(paths: &[PathBuf], format: Option<&LogFormat>, progress: &ProgressBar) -> Result<Vec<LogFile>> {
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

/// In `--html access.log*`, the shell makes the first log the report's name.
pub fn check_may_be_overwritten(path: &Path) -> Result<()> {
    let mut start = Vec::new();
    let read = match std::fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        // Such as /dev/stdout.
        Ok(metadata) if !metadata.is_file() => return Ok(()),
        _ => File::open(path).and_then(|file| file.take(512).read_to_end(&mut start)),
    };
    read.with_context(|| format!("cannot write {}", path.display()))?;
    let start = String::from_utf8_lossy(&start);
    let is_a_report = start.starts_with("<!DOCTYPE html>") && start.contains("<title>robotgate replay</title>");
    // `mktemp` leaves an empty file for us, but a log is also empty when it has just been rotated.
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let was_made_for_us = start.is_empty() && (name.ends_with(".html") || name.starts_with("tmp"));
    ensure!(
        is_a_report || was_made_for_us,
        "{} exists and is not a report, so it is left as it is; name the report first, as in --html report.html access.log",
        path.display()
    );
    Ok(())
}
