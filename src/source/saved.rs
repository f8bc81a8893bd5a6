//! Last good copies in the state directory: one line of JSON, then the copies end to end.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bytes::Bytes;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::store::write_atomically;

const FORMAT: u32 = 1;

pub struct Saved {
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
}

impl Saved {
    /// Nothing where there is no file, it is damaged, or it came from another source.
    pub fn copies(path: &Path, source: &str) -> Vec<(Timestamp, Bytes)> {
        let read = match fs::read(path) {
            Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Vec::new(),
            bytes => bytes.map_err(Into::into).and_then(|bytes| split(bytes.into(), source)),
        };
        read.inspect_err(|error| tracing::warn!("{}: this saved copy cannot be used: {error}", path.display()))
            .unwrap_or_default()
    }

    pub fn write(&self) -> Result<()> {
        let copies = self.copies.iter().map(|(time, bytes)| Copy { time: *time, length: bytes.len() }).collect();
        let mut file = serde_json::to_vec(&Head { format: FORMAT, source: self.source.clone(), copies })?;
        file.push(b'\n');
        self.copies.iter().for_each(|(_, bytes)| file.extend_from_slice(bytes));
        Ok(write_atomically(&self.path, &file)?)
    }
}

fn split(mut file: Bytes, source: &str) -> Result<Vec<(Timestamp, Bytes)>> {
    let end = memchr::memchr(b'\n', &file).context("it is damaged")?;
    let head: Head = serde_json::from_slice(&file.split_to(end + 1)).ok().context("it is damaged")?;
    ensure!(head.format == FORMAT, "its format {} is from a later version", head.format);
    let length = head.copies.iter().try_fold(0_usize, |sum, copy| sum.checked_add(copy.length));
    ensure!(length == Some(file.len()), "it is cut short or damaged");
    let copies = head.copies.iter().map(|copy| (copy.time, file.split_to(copy.length)));
    Ok(if head.source == source { copies.collect() } else { Vec::new() })
}
