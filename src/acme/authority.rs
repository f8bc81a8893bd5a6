//! One CA, and our account there.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result};
use instant_acme::{Account, CertificateIdentifier, Error, Key};
use jiff::Timestamp;
use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256};
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::sync::{Mutex, Semaphore};

use super::http::Http;
use crate::config::AcmeConfig;
use crate::state::AcmeDir;
use crate::tls::{Certificate, parse_chain};
use crate::upstream::fetch::Trust;

/// Sites that talk to the CA at once. One whose validation hangs must not hold up the others.
const MAX_CONVERSATIONS: usize = 16;

pub struct Authority {
    pub config: AcmeConfig,
    pub dir: AcmeDir,
    pub conversations: Semaphore,
    /// Held while the account's key is made, so that all sites get the same account.
    key_lock: Mutex<()>,
}

impl Authority {
    pub fn new(config: AcmeConfig, dir: AcmeDir) -> Self {
        Self { config, dir, conversations: Semaphore::new(MAX_CONVERSATIONS), key_lock: Mutex::default() }
    }

    pub fn connect(&self) -> Result<Http> {
        let read = |path: &std::path::PathBuf| -> Result<_> {
            let pem = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            Ok(parse_chain(path, &pem)?)
        };
        let authority = self.config.ca.as_ref().map(read).transpose()?;
        Ok(Http::new(Trust::of(authority.as_ref()).client(true))?)
    }

    /// The CA gives the same account for the same key, so only the key is saved, and it is saved first.
    pub async fn sign_in(&self, http: &Http) -> Result<Account> {
        let key = self.account_key().await?;
        let key = (Key::from_pkcs8_der(key.clone_key())?, key.into());
        let builder = Account::builder_with_http(Box::new(http.clone()));
        let (account, _) = builder.create_from_key(key, self.config.directory.0.to_string()).await?;
        if let Some(email) = &self.config.email {
            account.update_contacts(&[&format!("mailto:{}", email.0)]).await?;
        }
        Ok(account)
    }

    /// When the CA wants a certificate renewed, and when to ask again: RFC 9773. `None` if it has no such service.
    pub async fn renewal_window(&self, certificate: &Certificate) -> Result<Option<(Range<Timestamp>, Duration)>> {
        let Some(identifier) = identifier_of(certificate) else { return Ok(None) };
        // This question is not signed, so it needs no account's address.
        let builder = Account::builder_with_http(Box::new(self.connect()?));
        let client = builder.from_parts(String::new(), self.account_key().await?, self.config.directory.0.to_string());
        let (info, ask_again_in) = match client.await?.renewal_info(&identifier).await {
            Err(Error::Unsupported(_)) => return Ok(None),
            answer => answer?,
        };
        let [start, end] = [info.suggested_window.start, info.suggested_window.end].map(|time| time.unix_timestamp());
        Ok(Some((Timestamp::from_second(start)?..Timestamp::from_second(end)?, ask_again_in)))
    }

    async fn account_key(&self) -> Result<PrivatePkcs8KeyDer<'static>> {
        let _alone = self.key_lock.lock().await;
        let pem = match self.dir.account_key()? {
            Some(pem) => pem,
            None => self.dir.save_account_key(new_key()?.serialize_pem())?,
        };
        let key = KeyPair::from_pem(&pem).context("the account's key in the state directory is damaged; remove it")?;
        Ok(key.serialize_der().into())
    }
}

pub fn identifier_of(certificate: &Certificate) -> Option<CertificateIdentifier<'static>> {
    Some(CertificateIdentifier::new(certificate.authority_key_id.as_deref()?.into(), (&*certificate.serial).into()))
}

/// Of the one kind that every CA and every browser takes.
pub fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?)
}
