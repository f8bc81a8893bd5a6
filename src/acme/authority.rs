//! Talks to one CA: our account there, and each order from its names to a chain of certificates or a reason for none.

use std::ops::Range;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use http::header::RETRY_AFTER;
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, Limited};
use instant_acme::{
    Account, AuthorizationStatus, BodyWrapper, BytesResponse, CertificateIdentifier, ChallengeType, Error, HttpClient,
    Identifier, Key, NewOrder, Order, OrderStatus, RetryPolicy,
};
use jiff::Timestamp;
use parking_lot::Mutex;
use rcgen::{CertificateParams, DistinguishedName, KeyPair, PKCS_ECDSA_P256_SHA256};
use rustls::pki_types::PrivatePkcs8KeyDer;
use tokio::sync::Semaphore;

use crate::config::{AcmeConfig, Document};
use crate::diagnostic::Mistake;
use crate::runtime::on_own_thread;
use crate::state::AcmeDir;
use crate::store::{AcmeState, OfferedToken};
use crate::text::printable;
use crate::tls::{Certificate, parse_chain};
use crate::upstream::fetch::Trust;

/// Sites that talk to the CA at once. One whose validation hangs must not hold up the others.
const MAX_CONVERSATIONS: usize = 16;

/// Threads that wait for the disk at once.
const MAX_DISK_THREADS: usize = 8;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const MAX_RESPONSE_BYTES: usize = 1 << 20;

const POLLING: RetryPolicy = RetryPolicy::new().backoff(1.5).timeout(Duration::from_secs(120));

const MAX_CAUSE_BYTES: usize = 600;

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

/// Gives the chain as PEM.
pub async fn obtain(
    account: &Account,
    names: &[String],
    key: &KeyPair,
    replaces: Option<CertificateIdentifier<'static>>,
    state: &AcmeState,
) -> Result<String> {
    let mut order = place(account, names, replaces).await?;
    let _tokens = offer_tokens(&mut order, state).await?;
    let status = order.poll_ready(&POLLING).await;
    if !matches!(status, Ok(OrderStatus::Ready)) {
        report_failed_challenge(&mut order).await?;
        bail!("the CA calls the order {:?}", status?);
    }
    let mut request = CertificateParams::new(names)?;
    request.distinguished_name = DistinguishedName::new();
    order.finalize_csr(request.serialize_request(key)?.der()).await?;
    Ok(order.poll_certificate(&POLLING).await?)
}

/// An order that names the certificate it replaces is free of the CA's rate limits.
async fn place(account: &Account, names: &[String], replaces: Option<CertificateIdentifier<'_>>) -> Result<Order> {
    let identifiers: Vec<_> = names.iter().cloned().map(Identifier::Dns).collect();
    if let Some(replaces) = replaces {
        match account.new_order(&NewOrder::new(&identifiers).replaces(replaces)).await {
            Ok(order) => return Ok(order),
            Err(Error::Api(problem)) if matches!(problem.status, Some(429 | 500..)) => bail!(Error::Api(problem)),
            // The CA lacks the field, or says `alreadyReplaced`, which it would repeat until the certificate has expired.
            Err(_) => {}
        }
    }
    Ok(account.new_order(&NewOrder::new(&identifiers)).await?)
}

async fn offer_tokens<'a>(order: &mut Order, state: &'a AcmeState) -> Result<Vec<OfferedToken<'a>>> {
    let (mut tokens, mut authorizations) = (Vec::new(), order.authorizations());
    while let Some(authorization) = authorizations.next().await {
        let mut authorization = authorization?;
        if authorization.status == AuthorizationStatus::Pending {
            let mut challenge =
                authorization.challenge(ChallengeType::Http01).context("the CA offers no HTTP challenge")?;
            tokens.push(state.offer(&challenge.token, challenge.key_authorization().as_str()));
            challenge.set_ready().await?;
        }
    }
    Ok(tokens)
}

/// The order only says that it has failed. The challenge says why.
async fn report_failed_challenge(order: &mut Order) -> Result<()> {
    let mut authorizations = order.authorizations();
    while let Some(authorization) = authorizations.next().await {
        let mut authorization = authorization?;
        let state = authorization.refresh().await?;
        if let Some(problem) = state.challenges.iter().find_map(|challenge| challenge.error.clone()) {
            return Err(Error::Api(problem).into());
        }
    }
    Ok(())
}

/// Why no certificate came, and what the operator can do about it.
pub fn describe(error: &anyhow::Error) -> String {
    let (cause, remedy) = match error.downcast_ref() {
        Some(Error::Api(problem)) => {
            let kind = problem.r#type.as_deref().and_then(|kind| kind.rsplit(':').next()).unwrap_or_default();
            (format!("the CA says: {}", problem.detail.as_deref().unwrap_or(kind)), remedy_for(kind))
        }
        Some(Error::Other(_)) => (
            format!("the CA cannot be reached: {}", error.root_cause()),
            "check the network, and `directory` and `ca` under [acme]",
        ),
        Some(Error::Json(_)) => {
            ("the CA's answer is not ACME".into(), "check `directory` under [acme], or wait if the CA has an outage")
        }
        _ => (format!("{error:#}"), ""),
    };
    Mistake::new(printable(cause.as_bytes(), MAX_CAUSE_BYTES), remedy).to_string()
}

/// By the types of RFC 8555 section 6.7.
fn remedy_for(kind: &str) -> &'static str {
    match kind {
        "dns" => "give each of the site's hosts an A or AAAA record for this server",
        "connection" => {
            "open port 80 to the internet, and have a proxy listener on it, for IPv6 too if there is an AAAA record"
        }
        "unauthorized" | "incorrectResponse" => {
            "another server has answered; have each host, and /.well-known/acme-challenge/ on port 80, lead to this robotgate"
        }
        "caa" => "allow this CA in the domain's CAA record",
        "rateLimited" => "robotgate waits for as long as the CA asks",
        "rejectedIdentifier" | "unsupportedIdentifier" | "malformed" => {
            "check that each of the site's hosts is a public name"
        }
        "invalidContact" | "unsupportedContact" => "correct `email` under [acme]",
        "externalAccountRequired" => "choose a CA that needs no external account",
        _ => "",
    }
}
