//! Bans in the state directory, so that they survive a restart.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use serde::{Deserialize, Serialize};

use super::dir::{FORMAT, StateDir, check_format, read_if_present, write_atomically};
use crate::policy::Ban;

#[derive(Serialize, Deserialize)]
struct Contents {
    format: u32,
    bans: Vec<Entry>,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    #[serde(flatten)]
    ban: Ban,
    /// One changed digit would ban somebody else. Older files of this format have none.
    crc32: Option<u32>,
}

pub struct BanFile {
    path: PathBuf,
    /// The table's revision that the file holds.
    revision: u64,
    /// The file could not be read, so it is set aside rather than overwritten.
    unreadable: bool,
    failing: bool,
}

impl BanFile {
    /// Also gives the bans in the file. A file that cannot be read costs its bans and nothing else.
    pub fn open(dir: &StateDir) -> (Self, Vec<Ban>) {
        let path = dir.bans();
        let read =
            read(&path).inspect_err(|error| tracing::warn!("{}: its bans cannot be used: {error}", path.display()));
        let file = Self { path, revision: 0, unreadable: read.is_err(), failing: false };
        (file, read.unwrap_or_default())
    }

    /// `revision` counts the table's changes. A failure is logged once, and the next call tries again.
    pub fn save_if_changed(&mut self, revision: u64, bans: impl FnOnce() -> Vec<Ban>) -> Result<()> {
        if revision == self.revision {
            return Ok(());
        }
        if self.unreadable {
            self.unreadable = std::fs::rename(&self.path, self.path.with_added_extension("damaged")).is_err();
        }
        let entries = bans().into_iter().map(|ban| Entry { crc32: Some(checksum(&ban)), ban });
        let contents = serde_json::to_vec(&Contents { format: FORMAT, bans: entries.collect() });
        let saved = contents.map_err(Into::into).and_then(|contents| write_atomically(&self.path, &[&contents]));
        let saved = saved.map_err(|error| anyhow!("cannot save {}: {error}", self.path.display()));
        match &saved {
            Ok(()) => self.revision = revision,
            Err(error) if !self.failing => tracing::warn!("{error}; new bans will not survive a restart"),
            Err(_) => {}
        }
        self.failing = saved.is_err();
        saved
    }
}

fn read(path: &Path) -> Result<Vec<Ban>> {
    let Some(bytes) = read_if_present(path)? else { return Ok(Vec::new()) };
    let contents: Contents = serde_json::from_slice(&bytes)?;
    check_format(contents.format)?;
    let is_whole = |entry: &Entry| entry.crc32.is_none_or(|expected| expected == checksum(&entry.ban));
    ensure!(contents.bans.iter().all(is_whole), "it is damaged");
    Ok(contents.bans.into_iter().map(|entry| entry.ban).collect())
}

/// Of who is banned, where, and for how long.
fn checksum(ban: &Ban) -> u32 {
    let mut crc = flate2::Crc::new();
    crc.update(format!("{} {} {}", ban.network, ban.site, ban.until.duration_since(ban.since).as_secs()).as_bytes());
    crc.sum()
}
