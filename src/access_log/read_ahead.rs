//! Reads the logs on a second thread, since that takes about as long as judging the requests.

use std::sync::mpsc::{channel, sync_channel};

use anyhow::{Context, Result};

use super::file::LogFile;
use super::merge::merge;
use super::record::LogRecord;
use super::shortcomings::Shortcomings;

const BATCH: usize = 512;
const BATCHES_AHEAD: usize = 4;

/// Gives each request of the files to `visit`, in the order of their times.
pub fn read_all(files: Vec<LogFile>, mut visit: impl FnMut(&LogRecord) -> Result<()>) -> Result<Shortcomings> {
    let (send_full, full) = sync_channel::<Vec<LogRecord>>(BATCHES_AHEAD);
    // Batches go back, so that their buffers are used again.
    let (send_back, used) = channel();
    let reader = std::thread::Builder::new().name("logs".into()).spawn(move || {
        let next_batch = || used.try_recv().unwrap_or_else(|_| vec![LogRecord::default(); BATCH]);
        let (mut batch, mut filled) = (next_batch(), 0);
        let shortcomings = merge(files, |record| {
            std::mem::swap(&mut batch[filled], record);
            filled = (filled + 1) % BATCH;
            if filled == 0 {
                send_full.send(std::mem::replace(&mut batch, next_batch())).ok().context("nobody reads on")?;
            }
            Ok(())
        });
        batch.truncate(filled);
        _ = send_full.send(batch);
        shortcomings
    })?;
    for batch in full {
        batch.iter().try_for_each(&mut visit)?;
        _ = send_back.send(batch);
    }
    reader.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
