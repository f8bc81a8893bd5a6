//! The shared store's address and credentials, read from the files that the configuration names.

use std::path::Path;

use anyhow::{Context, Result};
use redis::{Client, ClientTlsConfig, IntoConnectionInfo, TlsCertificates};

use crate::config::{Document, StoreConfig};
use crate::text::decode;
use crate::tls::{Certificate, crypto};

pub fn client(config: &StoreConfig) -> Result<Client> {
    // The redis crate takes the process's default provider.
    crypto();
    let mut info = config.url.0.clone().into_connection_info()?;
    if let Some(path) = &config.password_file {
        let password = String::from_utf8(read(path)?).with_context(|| format!("{} is not UTF-8", path.display()))?;
        let settings = info.redis_settings().clone().set_password(password.trim_end_matches(['\r', '\n']));
        info = info.set_redis_settings(settings);
    }
    let root_cert = config.ca.as_deref().map(read).transpose()?;
    let client_tls = match (&config.certificate, &config.key) {
        (Some(certificate), Some(key)) => Some(identity(certificate, key)?),
        _ => None,
    };
    if root_cert.is_none() && client_tls.is_none() {
        return Ok(Client::open(info)?);
    }
    Client::build_with_tls(info, TlsCertificates { client_tls, root_cert })
        .context("`ca`, `certificate` and `key` under [store] need PEM files and a rediss:// URL")
}

fn identity(certificate: &Path, key: &Path) -> Result<ClientTlsConfig> {
    let (client_cert, client_key) = (read(certificate)?, read(key)?);
    // A key of another certificate would otherwise show only when the store is first tried.
    Certificate::parse(certificate, &client_cert, key, &client_key)?;
    Ok(ClientTlsConfig { client_cert, client_key })
}

fn read(path: &Path) -> Result<Vec<u8>> {
    Ok(decode(&Document::bytes_of(path)?))
}
