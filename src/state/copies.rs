//! Last good copies in the state directory: one line of JSON, then the copies end to end.

use std::collections::{HashMap, HashSet};
use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use jiff::Timestamp;
use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};

use super::dir::{FORMAT, check_format, read_if_present, write_atomically, write_privately};
use crate::message::without_secrets_in_urls;
use crate::text::sha256;

const SAVE_RETRY: Duration = Duration::from_secs(5);

pub struct SavedCopies {
    pub path: PathBuf,
    pub source: String,
    /// The current copy with when it was read, then earlier ones with when they were replaced.
    pub copies: Vec<(Timestamp, Bytes)>,
}

#[derive(Serialize, Deserialize)]
struct Head {
    format: u32,
    source: String,
    copies: Vec<Copy>,
}

#[derive(Serialize, Deserialize)]
struct Copy {
    time: Timestamp,
    length: usize,
    /// Of the copy's bytes. Older files of this format have none.
    sha256: Option<String>,
}

impl SavedCopies {
    /// `None` where there is no file, or it is damaged.
    pub fn read(path: PathBuf) -> Option<Self> {
        let read = match read_if_present(&path) {
            Ok(bytes) => Self::parse(path.clone(), bytes?.into()),
            Err(error) => Err(error.into()),
        };
        read.inspect_err(|error| tracing::warn!("{}: this saved copy cannot be used: {error}", path.display())).ok()
    }

    /// Without any copy, it removes the file.
    pub fn write(&self) -> Result<()> {
        if self.copies.is_empty() {
            return match std::fs::remove_file(&self.path) {
                Err(error) if error.kind() != ErrorKind::NotFound => Err(error.into()),
                _ => Ok(()),
            };
        }
        let copies = self.copies.iter().map(|(time, bytes)| Copy {
            time: *time,
            length: bytes.len(),
            sha256: Some(sha256(bytes)),
        });
        let head = serde_json::to_vec(&Head { format: FORMAT, source: self.source.clone(), copies: copies.collect() })?;
        let parts = [&head[..], b"\n"].into_iter().chain(self.copies.iter().map(|(_, bytes)| &bytes[..]));
        let parts = Vec::from_iter(parts);
        // The source may be a URL with a key.
        match without_secrets_in_urls(&self.source) == self.source {
            true => Ok(write_atomically(&self.path, &parts)?),
            false => Ok(write_privately(&self.path, &parts.concat())?),
        }
    }

    fn parse(path: PathBuf, mut file: Bytes) -> Result<Self> {
        let end = memchr::memchr(b'\n', &file).context("it is damaged")?;
        let head: Head = serde_json::from_slice(&file.split_to(end + 1)).ok().context("it is damaged")?;
        check_format(head.format)?;
        let length = head.copies.iter().try_fold(0_usize, |sum, copy| sum.checked_add(copy.length));
        ensure!(length == Some(file.len()), "it is cut short or damaged");
        let mut copies = Vec::new();
        for copy in head.copies {
            // A slice would keep the whole file in memory for as long as one copy is in use.
            let bytes = Bytes::copy_from_slice(&file.split_to(copy.length));
            ensure!(copy.sha256.is_none_or(|expected| expected == sha256(&bytes)), "it is damaged");
            copies.push((copy.time, bytes));
        }
        Ok(Self { path, source: head.source, copies })
    }
}

/// Writes copies to the state directory on a thread of its own, so that a slow disk delays no change.
#[derive(Default)]
pub struct Saver {
    /// Only the newest copy for each path, which bounds this while the disk stalls.
    waiting: Mutex<HashMap<PathBuf, SavedCopies>>,
    added: Condvar,
    /// Held while writing, so that a flush can wait for the thread.
    failed: Mutex<HashMap<PathBuf, SavedCopies>>,
}

impl Saver {
    pub fn start() -> std::io::Result<Arc<Self>> {
        let saver = Arc::new(Self::default());
        let writer = Arc::clone(&saver);
        std::thread::Builder::new().name("save".into()).spawn(move || {
            loop {
                writer.added.wait_while_for(&mut writer.waiting.lock(), |waiting| waiting.is_empty(), SAVE_RETRY);
                writer.flush();
            }
        })?;
        Ok(saver)
    }

    pub fn add(&self, copies: Vec<SavedCopies>) {
        self.waiting.lock().extend(copies.into_iter().map(|saved| (saved.path.clone(), saved)));
        self.added.notify_one();
    }

    /// Writes all that waits. What fails is tried again later, and said once.
    pub fn flush(&self) {
        let mut unsaved = self.failed.lock();
        let reported: HashSet<PathBuf> = unsaved.keys().cloned().collect();
        let new = std::mem::take(&mut *self.waiting.lock());
        unsaved.extend(new);
        unsaved.retain(|path, saved| {
            let Err(error) = saved.write() else { return false };
            if !reported.contains(path) {
                tracing::warn!("cannot save {}: {error}; a restart will start without this copy", path.display());
            }
            true
        });
    }
}
