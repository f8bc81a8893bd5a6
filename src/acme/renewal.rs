//! Keeps the certificate of each site that asks for ACME current.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use jiff::{SignedDuration, Timestamp};
use tokio::runtime::Handle;
use tokio::sync::watch;

use super::authority::{Authority, Http, describe, identifier_of, new_key, obtain};
use super::schedule::{self, later};
use crate::config::Document;
use crate::runtime::Task;
use crate::site::Snapshot;
use crate::state::{AcmeDir, Attempts, StateDir};
use crate::store::AcmeState;
use crate::tls::Certificate;

/// So that it notices a clock that was set, and a file that was removed.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);

/// Between two questions about the renewal window: the least, the most, and after no answer.
const ASKING: (Duration, Duration, Duration) =
    (Duration::from_secs(60), Duration::from_secs(86_400), Duration::from_secs(6 * 3600));

/// A wrong `Retry-After` must not stop renewals for good.
const LONGEST_RETRY_AFTER: SignedDuration = SignedDuration::from_hours(7 * 24);

/// Runs one renewal for each site that asks for ACME.
pub struct Manager {
    state: Arc<AcmeState>,
    authority: Option<Arc<Authority>>,
    renewals: HashMap<Arc<str>, Running>,
    reloads: watch::Sender<()>,
}

struct Running {
    names: Vec<String>,
    expiry: watch::Sender<Option<Timestamp>>,
    _task: Task,
}

impl Manager {
    pub fn new(state: Arc<AcmeState>) -> Self {
        Self { state, authority: None, renewals: HashMap::new(), reloads: watch::Sender::new(()) }
    }

    /// Call with each new snapshot.
    pub fn follow(&mut self, snapshot: &Snapshot, runtime: &Handle) {
        let (config, Some(dir)) = (&snapshot.config.acme, StateDir::of(&snapshot.config)) else { return };
        let kept = self.authority.take().filter(|authority| authority.config == *config);
        let is_same_authority = kept.is_some();
        let new = || Arc::new(Authority::new(config.clone(), dir.acme(config)));
        let authority = self.authority.insert(kept.unwrap_or_else(new));

        let sites = snapshot.loaded().filter(|site| site.config.uses_acme());
        let wanted: HashMap<_, _> = sites.map(|site| (&site.name, (site, site.config.certificate_names()))).collect();
        self.renewals.retain(|site, running| {
            let stays = is_same_authority && wanted.get(site).is_some_and(|(_, names)| *names == running.names);
            if !stays {
                self.state.set_failure(site, None);
            }
            stays
        });
        for (name, (site, names)) in wanted {
            let expires_at = site.certificate.as_ref().map(|certificate| certificate.valid.end);
            let running = self.renewals.entry(Arc::clone(name)).or_insert_with(|| {
                let (expiry, watching) = watch::channel(expires_at);
                let (authority, state) = (Arc::clone(authority), Arc::clone(&self.state));
                let renewal = Renewal::new(Arc::clone(name), names.clone(), authority, state, watching);
                Running { names, expiry, _task: Task::spawn(runtime, renewal.run(self.reloads.subscribe())) }
            });
            running.expiry.send_replace(expires_at);
        }
    }

    /// Ends each back-off, as after SIGHUP.
    pub fn retry_soon(&self) {
        self.reloads.send_replace(());
    }
}

/// Keeps one site's certificate current.
struct Renewal {
    site: Arc<str>,
    authority: Arc<Authority>,
    state: Arc<AcmeState>,
    attempts: Attempts,
    suggestion: Option<Suggestion>,
    /// Of the certificate that is being served, which may also come from files.
    expiry: watch::Receiver<Option<Timestamp>>,
}

/// What the CA has said about one certificate.
struct Suggestion {
    serial: Vec<u8>,
    renew_at: Option<Timestamp>,
    ask_again_at: Timestamp,
}

impl Renewal {
    fn new(
        site: Arc<str>,
        names: Vec<String>,
        authority: Arc<Authority>,
        state: Arc<AcmeState>,
        expiry: watch::Receiver<Option<Timestamp>>,
    ) -> Self {
        Self { site, authority, state, attempts: Attempts { names, ..Attempts::default() }, suggestion: None, expiry }
    }

    async fn run(mut self, mut reloads: watch::Receiver<()>) {
        self.resume_attempts().await;
        if self.attempts.error.is_some() {
            self.report_failure();
        }
        loop {
            let current = self.saved_certificate().await;
            let mut wake_at = self.renewal_time(current.as_ref()).await;
            let now = Timestamp::now();
            if wake_at <= now {
                wake_at = self.earliest_attempt(now);
            } else if self.attempts.error.take().is_some() {
                self.state.set_failure(&self.site, None);
            }
            if wake_at <= now {
                self.attempt(current.as_ref()).await;
                continue;
            }
            let wait = Duration::try_from(wake_at.duration_since(now)).unwrap_or_default().min(LONGEST_SLEEP);
            if let Ok(Ok(())) = tokio::time::timeout(wait, reloads.changed()).await {
                schedule::note_reload(&mut self.attempts);
            }
        }
    }

    async fn on_disk<T: Send + 'static>(
        &self,
        work: impl FnOnce(&AcmeDir, &str) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let site = Arc::clone(&self.site);
        self.authority.on_disk(move |dir| work(dir, &site)).await
    }

    async fn resume_attempts(&mut self) {
        let saved = self.on_disk(|dir, site| Ok(dir.attempts(site))).await.ok().flatten();
        // Other names may be just what the operator has mended.
        let Some(saved) = saved.filter(|saved| saved.names == self.attempts.names) else { return };
        self.attempts = saved;
        // So may the settings for reaching the CA, and trying those uses up no limit.
        if self.attempts.outages > 0 && self.attempts.failed_orders == 0 {
            schedule::note_reload(&mut self.attempts);
        }
    }

    async fn save_attempts(&self, attempts: Attempts) -> Result<()> {
        self.on_disk(move |dir, site| dir.save_attempts(site, &attempts)).await
    }

    fn earliest_attempt(&self, now: Timestamp) -> Timestamp {
        schedule::earliest_attempt(&self.attempts, now, *self.expiry.borrow())
    }

    async fn saved_certificate(&self) -> Option<Certificate> {
        let read = |dir: &AcmeDir, site: &str| {
            let path = dir.certificate(site);
            let pem = Document::bytes_of(&path)?;
            Ok(Certificate::parse(&path, &pem, &path, &pem)?)
        };
        self.on_disk(read).await.ok()
    }

    async fn renewal_time(&mut self, current: Option<&Certificate>) -> Timestamp {
        let now = Timestamp::now();
        let has_all_names =
            |certificate: &Certificate| self.attempts.names.iter().all(|name| certificate.names.contains(name));
        let Some(current) = current.filter(|current| has_all_names(current) && now < current.valid.end) else {
            return Timestamp::MIN;
        };
        let known = self.suggestion.take().filter(|known| known.serial == current.serial);
        let suggestion = match known {
            Some(known) if now < known.ask_again_at => known,
            known => self.ask(current, known.and_then(|known| known.renew_at)).await,
        };
        let suggested = self.suggestion.insert(suggestion).renew_at.filter(|time| *time < current.valid.end);
        suggested.unwrap_or_else(|| schedule::usual_renewal(&current.valid))
    }

    /// Without an answer, the earlier one stands.
    async fn ask(&self, current: &Certificate, earlier: Option<Timestamp>) -> Suggestion {
        let _turn = self.authority.conversations.acquire().await;
        let answer = self.authority.renewal_window(current).await.unwrap_or_else(|error| {
            tracing::debug!("site {}: the CA does not say when to renew: {}", self.site, describe(&error));
            None
        });
        let wait = answer.as_ref().map_or(ASKING.2, |(_, wait)| (*wait).clamp(ASKING.0, ASKING.1));
        Suggestion {
            serial: current.serial.clone(),
            renew_at: answer.map(|(window, _)| schedule::suggested_renewal(&window, &current.serial)).or(earlier),
            ask_again_at: Timestamp::now().checked_add(wait).unwrap_or(Timestamp::MAX),
        }
    }

    async fn attempt(&mut self, current: Option<&Certificate>) {
        let authority = Arc::clone(&self.authority);
        let _turn = authority.conversations.acquire().await;
        let orders_before = self.attempts.failed_orders;
        let (outcome, retry_after) = match authority.connect().await {
            Ok(http) => (self.order(&http, current).await, http.retry_after()),
            Err(error) => (Err(error), None),
        };
        let now = Timestamp::now();
        match outcome {
            Ok(certificate) => {
                tracing::info!(
                    "site {}: the CA has issued a certificate for {}",
                    self.site,
                    self.attempts.names.join(", ")
                );
                schedule::note_success(&mut self.attempts, now, &certificate.valid);
                self.state.set_failure(&self.site, None);
            }
            Err(error) => {
                if self.attempts.failed_orders == orders_before {
                    schedule::note_outage(&mut self.attempts, now);
                }
                self.attempts.retry_after = retry_after.unwrap_or_default().min(later(now, LONGEST_RETRY_AFTER));
                self.attempts.error = Some(describe(&error));
                self.report_failure();
            }
        }
        // An order is placed only after such a write has worked, so its failure has been reported or does no harm.
        _ = self.save_attempts(self.attempts.clone()).await;
    }

    async fn order(&mut self, http: &Http, current: Option<&Certificate>) -> Result<Certificate> {
        let account = self.authority.sign_in(http).await?;
        let key = new_key()?;
        let key_pem = key.serialize_pem();
        self.on_disk(move |dir, site| dir.save_next_key(site, &key_pem)).await?;
        let mut attempts = self.attempts.clone();
        schedule::note_order(&mut attempts, Timestamp::now());
        self.save_attempts(attempts.clone()).await?;
        self.attempts = attempts;

        let (site, names) = (&self.site, &self.attempts.names);
        tracing::info!(
            "site {site}: ordering a certificate for {} from {}",
            names.join(", "),
            self.authority.config.directory.0
        );
        let chain = obtain(&account, names, &key, current.and_then(identifier_of), &self.state).await?;
        let (pem, path) = (key.serialize_pem() + &chain, self.authority.certificate_path(site));
        let certificate = Certificate::parse(&path, pem.as_bytes(), &path, pem.as_bytes());
        let certificate = certificate.context("the CA's certificate cannot be used")?;
        ensure!(names.iter().all(|name| certificate.names.contains(name)), "the CA's certificate lacks a name");
        // Ordering again would use up the CA's limit, so this one is kept until the disk takes it.
        let save = move |dir: &AcmeDir, site: &str| dir.save_certificate(site, &pem);
        while let Err(error) = self.on_disk(save.clone()).await {
            tracing::error!("site {site}: {error:#}");
            self.state.set_failure(site, Some(format!("{error:#}")));
            tokio::time::sleep(LONGEST_SLEEP).await;
        }
        Ok(certificate)
    }

    fn report_failure(&self) {
        let next = self.earliest_attempt(Timestamp::now());
        let error = self.attempts.error.as_deref().unwrap_or_default();
        let message = format!("cannot get a certificate: {error}. The next attempt is at {next:.0}");
        tracing::error!("site {}: {message}", self.site);
        self.state.set_failure(&self.site, Some(message));
    }
}
