//! Where each thing is kept.

use std::path::PathBuf;

use super::acme_dir::AcmeDir;
use crate::config::{AcmeConfig, Config};
use crate::text::sha256;

#[derive(Clone)]
pub struct StateDir(PathBuf);

impl StateDir {
    pub fn of(config: &Config) -> Option<Self> {
        config.state_dir.clone().map(Self)
    }

    pub fn robots_copies(&self, site: &str) -> PathBuf {
        self.0.join("robots").join(format!("{site}.copy"))
    }

    /// For a host other than its site's first.
    pub fn host_copies(&self, host: &str) -> PathBuf {
        self.0.join("hosts").join(format!("{host}.copy"))
    }

    pub fn hosts_with_copies(&self) -> impl Iterator<Item = String> {
        let files = std::fs::read_dir(self.0.join("hosts")).into_iter().flatten().flatten();
        files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".copy")?.to_owned()))
    }

    pub fn list_copy(&self, url: &str) -> PathBuf {
        self.0.join("lists").join(format!("{}.copy", &sha256(url.as_bytes())[..24]))
    }

    pub fn acme(&self, config: &AcmeConfig) -> AcmeDir {
        let url = &config.directory.0;
        let name = format!("{}-{}", url.host_str().unwrap_or_default(), &sha256(url.as_str().as_bytes())[..8]);
        AcmeDir(self.0.join("acme").join(name))
    }

    pub fn history(&self) -> PathBuf {
        self.0.join("history.sqlite")
    }

    pub(super) fn signing_keys(&self) -> PathBuf {
        self.0.join("signing-keys.json")
    }

    pub(super) fn bans(&self) -> PathBuf {
        self.0.join("bans.json")
    }
}

/// Where `robotgate bans` finds the running process.
pub fn control_socket(config: &Config) -> Option<PathBuf> {
    config.admin.socket.clone().or_else(|| StateDir::of(config).map(|dir| dir.0.join("control.sock")))
}
