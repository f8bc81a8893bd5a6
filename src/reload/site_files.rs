//! Keeps up to date the local files that a site serves with: its certificate and its own HTML pages.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::content::{Content, LastGood};
use super::files::Files;
use super::inputs::Inputs;
use crate::browser_check::{CheckPage, parse_check_page};
use crate::config::{Document, MAX_CONFIG_BYTES, Pages, Problem, SiteConfig, SourceLine};
use crate::diagnostic::{Code, Mistake};
use crate::policy::{MAX_PAGE_BYTES, RefusalPage};
use crate::tls::Certificate;

/// One site's certificate, from the files that it names or from the one that ACME has left in the state directory.
#[derive(Default)]
pub struct CertificateLoader {
    named: LastGood<Certificate>,
    obtained: LastGood<Certificate>,
    /// It stays while the site changes from one source to another, until that has a certificate.
    current: Option<Arc<Certificate>>,
    lacks_state_dir: Option<Problem>,
}

impl CertificateLoader {
    pub fn current(&self) -> Option<Arc<Certificate>> {
        self.current.clone()
    }

    pub fn problem(&self) -> Option<Problem> {
        [&self.lacks_state_dir, &self.obtained.problem, &self.named.problem].into_iter().flatten().next().cloned()
    }

    /// Says whether it has changed.
    pub fn refresh(&mut self, site: &str, config: &SiteConfig, inputs: &mut Inputs) -> bool {
        let Some(tls) = &config.tls else { return std::mem::take(self).current.is_some() };
        self.lacks_state_dir = (tls.acme && inputs.acme_dir.is_none()).then(|| {
            let mistake =
                Mistake::new("`acme = true` needs a place for certificates", "set `state_dir` in robotgate.toml");
            Problem::error(Code::Certificate, format!("site {site}"), mistake)
        });
        match inputs.acme_dir.as_ref().filter(|_| tls.acme).map(|dir| dir.certificate(site)) {
            Some(path) => {
                read_certificate(&mut self.obtained, site, &path, &path, inputs);
                // It is no fault that the first has yet to come, or that only the service's user may read it.
                self.obtained.problem.take_if(|problem| problem.code == Code::Unreadable);
            }
            None => self.obtained = LastGood::default(),
        }
        match tls.certificate.as_ref().zip(tls.key.as_ref()).filter(|_| self.obtained.value.is_none()) {
            Some((chain, key)) => read_certificate(&mut self.named, site, chain, key, inputs),
            None => self.named = LastGood::default(),
        }
        let Some(best) = self.obtained.value.as_ref().or(self.named.value.as_ref()) else { return false };
        self.current.replace(Arc::clone(best)).is_none_or(|old| !Arc::ptr_eq(&old, best))
    }
}

fn read_certificate(
    last_good: &mut LastGood<Certificate>,
    site: &str,
    chain_path: &Path,
    key_path: &Path,
    inputs: &mut Inputs,
) {
    let [chain, key] = [chain_path, key_path].map(|path| inputs.files.read(path, MAX_CONFIG_BYTES));
    last_good.refresh([chain.as_ref(), key.as_ref()], |[chain, key]| {
        let certificate = Certificate::parse(chain_path, &chain, key_path, &key)?;
        tracing::info!("site {site}: {} is in use, valid until {}", chain_path.display(), certificate.valid.end);
        Ok(certificate)
    });
}

/// Keeps a site's own HTML pages up to date.
#[derive(Default)]
pub struct PageLoader {
    pub refusal: LastGood<RefusalPage>,
    pub check: LastGood<CheckPage>,
}

impl PageLoader {
    /// Says whether a page has changed.
    pub fn refresh(&mut self, pages: &Pages, config_changed: bool, files: &mut Files) -> bool {
        if config_changed {
            // A problem may point at a line of the old configuration.
            self.refusal.invalidate();
            self.check.invalidate();
        }
        let refusal = pages.refusal.as_ref().zip(pages.refusal_named_at.as_ref());
        let check = pages.check.as_ref().zip(pages.check_named_at.as_ref());
        read_page(&mut self.refusal, refusal, RefusalPage::parse, files)
            | read_page(&mut self.check, check, parse_check_page, files)
    }
}

fn read_page<T>(
    page: &mut LastGood<T>,
    source: Option<(&PathBuf, &SourceLine)>,
    parse: fn(&str) -> Result<T, (usize, Mistake)>,
    files: &mut Files,
) -> bool {
    let Some((path, named_at)) = source else { return std::mem::take(page).value.is_some() };
    let mut content = files.read(path, MAX_PAGE_BYTES);
    if let Some(Content { bytes: Err(problem), .. }) = &mut content {
        let mistake = Mistake::new(format!("{}: {}", problem.file, problem.message), &*problem.help);
        *problem = named_at.error(problem.code, mistake);
    }
    page.refresh([content.as_ref()], |[bytes]| Document::new(path, &bytes)?.parse_with(parse))
}
