//! Last good copies in the state directory: one line of JSON, then the copies end to end.

use std::io::ErrorKind;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::file::{FORMAT, check_format, read_if_present, write_atomically};
use crate::text::sha256;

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
        Ok(write_atomically(&self.path, &Vec::from_iter(parts))?)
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
