//! The signing keys in the state directory, so that passes survive a restart.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::dir::{FORMAT, StateDir, check_format, read_if_present, write_privately};

#[derive(Serialize, Deserialize)]
struct Contents {
    format: u32,
    keys: BTreeMap<i64, String>,
}

pub struct KeyFile {
    path: PathBuf,
    /// The keys' revision that the file holds.
    revision: u64,
    failing: bool,
}

impl KeyFile {
    /// Also gives the keys in the file. Without them, browsers are only checked once more.
    pub fn open(dir: &StateDir) -> (Self, BTreeMap<i64, String>) {
        let path = dir.signing_keys();
        let keys =
            read(&path).inspect_err(|error| tracing::warn!("{}: its keys cannot be used: {error}", path.display()));
        (Self { path, revision: 0, failing: false }, keys.unwrap_or_default())
    }

    pub fn save_if_changed(&mut self, revision: u64, keys: impl FnOnce() -> BTreeMap<i64, String>) {
        if revision == self.revision {
            return;
        }
        let contents = serde_json::to_vec(&Contents { format: FORMAT, keys: keys() });
        match contents.map_err(Into::into).and_then(|contents| write_privately(&self.path, &contents)) {
            Ok(()) => (self.revision, self.failing) = (revision, false),
            Err(error) if !std::mem::replace(&mut self.failing, true) => {
                tracing::warn!("cannot save {}: {error}; passes will not survive a restart", self.path.display());
            }
            Err(_) => {}
        }
    }
}

fn read(path: &Path) -> Result<BTreeMap<i64, String>> {
    let Some(bytes) = read_if_present(path)? else { return Ok(BTreeMap::new()) };
    let contents: Contents = serde_json::from_slice(&bytes)?;
    check_format(contents.format)?;
    ensure!(contents.keys.values().all(|secret| secret.len() == 64), "it is damaged");
    Ok(contents.keys)
}
