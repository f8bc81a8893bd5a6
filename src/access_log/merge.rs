//! Several logs as one stream of requests, in the order of their times.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use anyhow::{Result, bail};
use jiff::Timestamp;

use super::file::LogFile;
use super::record::LogRecord;
use super::shortcomings::Shortcomings;

/// A server writes a line when the request has ended. Within so many lines, they are put back in order.
const WINDOW: usize = 16_384;

/// Merges the files by time, so rotated files may come in any order and several servers' together.
pub fn merge(mut files: Vec<LogFile>, mut visit: impl FnMut(&LogRecord) -> Result<()>) -> Result<Shortcomings> {
    let mut shortcomings = Shortcomings::default();
    let mut next = BinaryHeap::new();
    for (place, file) in files.iter_mut().enumerate() {
        next.extend(file.advance(&mut shortcomings)?.map(|time| Reverse((time, place))));
    }
    if next.is_empty() {
        bail!(shortcomings.warnings.pop().unwrap_or_else(|| "there is no line to read in the log".into()));
    }
    let mut window: BTreeMap<(Timestamp, u64), LogRecord> = BTreeMap::new();
    for number in 0.. {
        let Some(Reverse((time, place))) = next.pop() else { break };
        let file = &mut files[place];
        // Whole seconds hide most of the disorder, so sorting them would not pay.
        if file.record().coarse && window.is_empty() {
            visit(file.record())?;
        } else {
            window.insert((time, number), file.record().clone());
        }
        if window.len() > WINDOW {
            window.pop_first().map_or(Ok(()), |(_, record)| visit(&record))?;
        }
        next.extend(file.advance(&mut shortcomings)?.map(|time| Reverse((time, place))));
    }
    window.values().try_for_each(visit)?;
    if !files.iter().any(LogFile::has_user_agents) {
        bail!(files.iter().find_map(LogFile::lack_of_user_agents).unwrap_or_default());
    }
    Ok(shortcomings)
}
