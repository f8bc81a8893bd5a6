//! Several logs as one stream of requests, in the order of their times.
//!
//! They are read on a second thread, since that takes about as long as judging the requests.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};
use std::sync::mpsc::{channel, sync_channel};

use anyhow::{Context, Result, bail};
use jiff::Timestamp;

use super::file::LogFile;
use super::record::LogRecord;
use super::shortcomings::Shortcomings;

const BATCH_RECORDS: usize = 2048;
/// A batch of very long lines ends early.
const BATCH_BYTES: usize = 256 << 10;
const BATCHES_AHEAD: usize = 4;

/// A server writes a line when the request has ended. Within so many lines, they are put back in order.
const REORDER_WINDOW: usize = 16_384;

/// Gives each request of the files to `visit`, in the order of their times.
pub fn read_all(files: Vec<LogFile>, mut visit: impl FnMut(&LogRecord<&[u8]>) -> Result<()>) -> Result<Shortcomings> {
    let (send_full, full) = sync_channel::<Batch>(BATCHES_AHEAD);
    // Batches go back, so that their buffers are used again.
    let (send_back, used) = channel();
    let reader = std::thread::Builder::new().name("logs".into()).spawn(move || {
        let mut batch = Batch::default();
        let shortcomings = merge(files, |record| {
            batch.push(record);
            if batch.is_full() {
                let full = std::mem::replace(&mut batch, used.try_recv().unwrap_or_default());
                send_full.send(full).ok().context("nobody reads on")?;
            }
            Ok(())
        });
        _ = send_full.send(batch);
        shortcomings
    })?;
    for mut batch in full {
        batch.records().try_for_each(|record| visit(&record))?;
        batch.records.clear();
        batch.texts.clear();
        _ = send_back.send(batch);
    }
    reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Its texts lie one after another, which moves them between cores much faster than a buffer for each would.
#[derive(Default)]
struct Batch {
    /// With the length of each text in its place.
    records: Vec<LogRecord<u32>>,
    texts: Vec<u8>,
}

impl Batch {
    fn push(&mut self, record: &LogRecord) {
        self.records.push(record.map_texts(|text| {
            self.texts.extend_from_slice(text);
            text.len() as u32
        }));
    }

    fn is_full(&self) -> bool {
        self.records.len() == BATCH_RECORDS || self.texts.len() >= BATCH_BYTES
    }

    fn records(&self) -> impl Iterator<Item = LogRecord<&[u8]>> {
        let mut texts = &self.texts[..];
        let mut next_text = move |length: &u32| texts.split_off(..*length as usize).expect("it was pushed");
        self.records.iter().map(move |record| record.map_texts(&mut next_text))
    }
}

/// Merges the files by time, so rotated files may come in any order and several servers' together.
fn merge(mut files: Vec<LogFile>, mut visit: impl FnMut(&LogRecord) -> Result<()>) -> Result<Shortcomings> {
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
        if window.len() > REORDER_WINDOW {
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
