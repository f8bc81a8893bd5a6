//! One CA: our account there, and the requests to it.

use std::ops::Range;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use bytes::Bytes;
use http::header::RETRY_AFTER;
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, Limited};
use instant_acme::{Account, BodyWrapper, BytesResponse, CertificateIdentifier, Error, HttpClient, Key};
use jiff::Timestamp;
use parking_lot::Mutex;
use rcgen::{KeyPair, PKCS_ECDSA_P256_SHA256};
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::sync::Semaphore;

use crate::config::{AcmeConfig, Document};
use crate::runtime::on_own_thread;
use crate::state::AcmeDir;
use crate::tls::{Certificate, parse_chain};
use crate::upstream::fetch::Trust;

/// Sites that talk to the CA at once. One whose validation hangs must not hold up the others.
const MAX_CONVERSATIONS: usize = 16;

/// Threads that wait for the disk at once.
const MAX_DISK_THREADS: usize = 8;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RESPONSE_BYTES: usize = 1 << 20;

pub struct Authority {
    pub config: AcmeConfig,
    dir: Arc<AcmeDir>,
    disk_threads: Arc<Semaphore>,
    pub conversations: Semaphore,
    /// Held while the account's key is made, so that all sites get the same account.
    key_lock: tokio::sync::Mutex<()>,
}

impl Authority {
    pub fn new(config: AcmeConfig, dir: AcmeDir) -> Self {
        Self {
            config,
            dir: Arc::new(dir),
            disk_threads: Arc::new(Semaphore::new(MAX_DISK_THREADS)),
            conversations: Semaphore::new(MAX_CONVERSATIONS),
            key_lock: tokio::sync::Mutex::default(),
        }
    }

    pub fn certificate_path(&self, site: &str) -> PathBuf {
        self.dir.certificate(site)
    }

    /// The one way to files, so that a stalled disk holds up nothing but certificates.
    pub async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&AcmeDir) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (turn, dir) = (Arc::clone(&self.disk_threads).acquire_owned().await?, Arc::clone(&self.dir));
        let in_turn = move || {
            let _turn = turn;
            work(&dir)
        };
        on_own_thread(in_turn).await?
    }

    /// Reads the certificates of a private CA, or those of the system.
    pub async fn connect(&self) -> Result<Http> {
        let ca = self.config.ca.clone();
        let connect = move |_: &AcmeDir| {
            let authority = ca.map(|path| parse_chain(&path, &Document::bytes_of(&path)?)).transpose()?;
            Ok(Http::new(Trust::of(authority.as_ref()).client(true))?)
        };
        self.on_disk(connect).await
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
        let builder = Account::builder_with_http(Box::new(self.connect().await?));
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
        let read_or_make = |dir: &AcmeDir| match dir.account_key()? {
            Some(pem) => Ok(pem),
            None => dir.save_account_key(new_key()?.serialize_pem()),
        };
        let pem = self.on_disk(read_or_make).await?;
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

/// The ACME library's requests, through our own client: with a private CA, timeouts, and `Retry-After`.
#[derive(Clone)]
pub struct Http {
    client: reqwest::Client,
    /// From the last response that was an error. The library drops it.
    retry_after: Arc<Mutex<Option<Timestamp>>>,
}

impl Http {
    pub fn new(client: reqwest::ClientBuilder) -> reqwest::Result<Self> {
        Ok(Self { client: client.timeout(REQUEST_TIMEOUT).build()?, retry_after: Arc::default() })
    }

    pub fn retry_after(&self) -> Option<Timestamp> {
        *self.retry_after.lock()
    }

    async fn send(self, request: Request<BodyWrapper<Bytes>>) -> reqwest::Result<BytesResponse> {
        let (head, body) = request.into_parts();
        let Ok(body) = body.collect().await;
        let request =
            self.client.request(head.method, head.uri.to_string()).headers(head.headers).body(body.to_bytes());
        let response = request.send().await?;
        if !response.status().is_success() {
            *self.retry_after.lock() = retry_after(response.headers());
        }
        Ok(http::Response::from(response).map(|body| Limited::new(body, MAX_RESPONSE_BYTES)).into())
    }
}

impl HttpClient for Http {
    fn request(
        &self,
        request: Request<BodyWrapper<Bytes>>,
    ) -> Pin<Box<dyn Future<Output = Result<BytesResponse, Error>> + Send>> {
        let sent = self.clone().send(request);
        Box::pin(async { sent.await.map_err(|error| Error::Other(error.into())) })
    }
}

/// In seconds, or as a date.
fn retry_after(headers: &HeaderMap) -> Option<Timestamp> {
    let text = headers.get(RETRY_AFTER)?.to_str().ok()?;
    match text.parse() {
        Ok(seconds) => Timestamp::now().checked_add(Duration::from_secs(seconds)).ok(),
        Err(_) => httpdate::parse_http_date(text).ok()?.try_into().ok(),
    }
}
