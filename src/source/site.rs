//! Keeps one site up to date. Nothing that goes wrong here touches another site.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::pki_types::CertificateDer;

use super::certificate::parse_chain;
use super::loader::{Inputs, Purpose};
use super::reading::LastGood;
use super::rules::Rules;
use super::{Certificate, Site, SiteHealth};
use crate::client::Registry;
use crate::config::{self, Document, Problem, SiteConfig};
use crate::telemetry::{Depth, LineHits, Tally};
use crate::upstream::Origin;

pub struct SiteLoader {
    name: Arc<str>,
    /// Absent for the site that flags describe.
    pub path: Option<PathBuf>,
    /// What the file says, which a clash of hosts can keep from coming into force.
    pub proposed: LastGood<SiteConfig>,
    pub accepted: Option<Arc<SiteConfig>>,
    pub clash: Option<Problem>,
    authority: LastGood<Vec<CertificateDer<'static>>>,
    certificate: LastGood<Certificate>,
    rules: Rules,
    pub site: Option<Arc<Site>>,
}

impl SiteLoader {
    pub fn new(name: &str, path: Option<PathBuf>) -> Self {
        Self {
            name: name.into(),
            path,
            proposed: LastGood::default(),
            accepted: None,
            clash: None,
            authority: LastGood::default(),
            certificate: LastGood::default(),
            rules: Rules::default(),
            site: None,
        }
    }

    pub fn read_config(&mut self, inputs: &mut Inputs) {
        let Some(path) = &self.path else { return };
        let reading = inputs.files.read(path, config::MAX_FILE_BYTES);
        self.proposed.refresh([reading.as_ref()], |[bytes]| SiteConfig::parse(&Document::new(path, &bytes)?));
    }

    /// Brings the accepted configuration into force, and says whether anything has changed.
    pub fn refresh(&mut self, registry: &Registry, registry_changed: bool, inputs: &mut Inputs) -> bool {
        let Some(config) = self.accepted.clone() else { return false };
        let old = self.site.clone();
        let config_changed = old.as_ref().is_none_or(|old| !Arc::ptr_eq(&old.config, &config));
        let (authority_changed, certificate_changed) = self.read_pem_files(&config, inputs);

        let same_origin = |old: &&Arc<Site>| {
            let same = || {
                (&old.config.upstream, &old.config.origin, &old.config.hosts)
                    == (&config.upstream, &config.origin, &config.hosts)
            };
            !authority_changed && (!config_changed || same())
        };
        let origin = match old.as_ref().filter(same_origin) {
            Some(old) => old.origin.clone(),
            None => Origin::start(
                &self.name,
                &config,
                self.authority.value.as_deref(),
                &inputs.runtime,
                inputs.purpose == Purpose::Serve,
            ),
        };
        if registry_changed || old.as_ref().is_some_and(|old| old.config.case() != config.case()) {
            self.rules.recompile(&config, registry);
        }
        if config_changed || authority_changed {
            self.rules.retarget(&self.name, &config, origin.as_ref(), registry, inputs);
        }
        let rules_changed = self.rules.refresh(&self.name, &config, registry, inputs);
        if !(config_changed || authority_changed || certificate_changed || registry_changed || rules_changed) {
            return false;
        }
        if config_changed {
            let hosts: Vec<String> = config.hosts.iter().map(ToString::to_string).collect();
            let mode = if config.mode == crate::policy::Mode::Enforce {
                "enforcing"
            } else {
                "observing, so nothing is refused,"
            };
            tracing::info!("site {}: {mode} for {}", self.name, hosts.join(", "));
        }

        let policy = config.policy(registry, self.rules.current(), self.rules.earlier.clone());
        let depth = if inputs.purpose == Purpose::Serve { Depth::LIVE } else { Depth::REPLAY };
        self.site = Some(Arc::new(Site {
            name: Arc::clone(&self.name),
            line_hits: LineHits::carried_over(old.as_ref().map(|old| &old.line_hits), policy.rules.as_ref()),
            tally: old.map_or_else(|| Arc::new(Tally::new(&self.name, depth)), |old| Arc::clone(&old.tally)),
            source: self.rules.source.clone(),
            certificate: self.certificate.value.clone(),
            config,
            policy,
            origin,
        }));
        true
    }

    /// Says whether the origin's authority and the site's certificate have changed.
    fn read_pem_files(&mut self, config: &SiteConfig, inputs: &mut Inputs) -> (bool, bool) {
        let mut read = |path: &Path| inputs.files.read(path, config::MAX_FILE_BYTES);
        let authority_changed = match &config.origin.ca {
            Some(path) => self.authority.refresh([read(path).as_ref()], |[pem]| Ok(parse_chain(path, &pem)?.0)),
            None => std::mem::take(&mut self.authority).value.is_some(),
        };
        let certificate_changed = match &config.tls {
            Some(tls) => {
                self.certificate.refresh([read(&tls.certificate).as_ref(), read(&tls.key).as_ref()], |[chain, key]| {
                    let certificate = Certificate::parse(&tls.certificate, &chain, &tls.key, &key)?;
                    let ends = jiff::Timestamp::from_second(certificate.expires).unwrap_or(jiff::Timestamp::MAX);
                    tracing::info!("site {}: {} is in use, valid until {ends}", self.name, tls.certificate.display());
                    Ok(certificate)
                })
            }
            None => std::mem::take(&mut self.certificate).value.is_some(),
        };
        (authority_changed, certificate_changed)
    }

    pub fn poll_now(&self) {
        self.rules.poll_now();
    }

    pub fn health(&self) -> SiteHealth {
        let of_config = [&self.proposed.problem, &self.clash, &self.authority.problem, &self.certificate.problem];
        SiteHealth {
            name: Arc::clone(&self.name),
            path: self.path.clone(),
            site: self.site.clone(),
            config_problems: of_config.into_iter().flatten().cloned().collect(),
            rules_problem: self.rules.problem(),
            rules_changed: self.rules.changed,
            rules_confirmed: self.rules.confirmed,
        }
    }
}
