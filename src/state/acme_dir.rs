//! The account and the certificates from one CA. Each CA has a folder, so that a test CA's certificates never serve.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::dir::{FORMAT, StateDir, read_if_present, write_privately};
use crate::config::AcmeConfig;
use crate::text::sha256;

pub struct AcmeDir(PathBuf);

/// Saved, so that a service that restarts every second does not order every second.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Attempts {
    pub names: Vec<String>,
    /// Since the last success.
    pub failed_orders: usize,
    /// Failures before an order was placed, since the last order.
    pub outages: usize,
    pub last: Timestamp,
    pub next: Timestamp,
    /// The CA has asked for no attempt before this.
    pub retry_after: Timestamp,
    pub error: Option<String>,
}

#[derive(Serialize)]
struct AttemptsFile<'a> {
    format: u32,
    #[serde(flatten)]
    attempts: &'a Attempts,
}

impl StateDir {
    pub fn acme(&self, config: &AcmeConfig) -> AcmeDir {
        let url = &config.directory.0;
        let name = format!("{}-{}", url.host_str().unwrap_or_default(), &sha256(url.as_str().as_bytes())[..8]);
        AcmeDir(self.acme_authorities().join(name))
    }
}

impl AcmeDir {
    /// The key and the chain are in one file, so that one rename replaces both.
    pub fn certificate(&self, site: &str) -> PathBuf {
        self.0.join("certificates").join(format!("{site}.pem"))
    }

    pub fn save_certificate(&self, site: &str, pem: &str) -> Result<()> {
        save(&self.certificate(site), pem.as_bytes())?;
        _ = std::fs::remove_file(self.of_order(site, "key"));
        Ok(())
    }

    pub fn save_next_key(&self, site: &str, pem: &str) -> Result<()> {
        save(&self.of_order(site, "key"), pem.as_bytes())
    }

    /// A damaged file costs one early attempt.
    pub fn attempts(&self, site: &str) -> Option<Attempts> {
        serde_json::from_slice(&std::fs::read(self.of_order(site, "json")).ok()?).ok()
    }

    pub fn save_attempts(&self, site: &str, attempts: &Attempts) -> Result<()> {
        save(&self.of_order(site, "json"), &serde_json::to_vec(&AttemptsFile { format: FORMAT, attempts })?)
    }

    pub fn account_key(&self) -> Result<Option<String>> {
        let path = self.0.join("account.key");
        let pem = read_if_present(&path).with_context(|| format!("cannot read {}", path.display()))?;
        Ok(pem.map(|pem| String::from_utf8_lossy(&pem).into_owned()))
    }

    pub fn save_account_key(&self, pem: String) -> Result<String> {
        save(&self.0.join("account.key"), pem.as_bytes()).map(|()| pem)
    }

    fn of_order(&self, site: &str, extension: &str) -> PathBuf {
        self.0.join("orders").join(format!("{site}.{extension}"))
    }
}

fn save(path: &Path, bytes: &[u8]) -> Result<()> {
    write_privately(path, bytes).map_err(|error| {
        anyhow::anyhow!("cannot save {}: {error}; let robotgate's user write to the state directory", path.display())
    })
}
