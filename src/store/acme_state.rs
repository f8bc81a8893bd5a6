//! What requests and reports need to know of the orders for certificates.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;

#[derive(Default)]
pub struct AcmeState {
    /// The answer for each token.
    answers: Mutex<HashMap<Vec<u8>, Bytes>>,
    failures: Mutex<HashMap<Arc<str>, String>>,
}

/// The token is answered until this is dropped.
pub struct OfferedToken<'a> {
    state: &'a AcmeState,
    token: Vec<u8>,
}

impl AcmeState {
    pub fn offer(&self, token: &str, answer: &str) -> OfferedToken<'_> {
        self.answers.lock().insert(token.into(), Bytes::copy_from_slice(answer.as_bytes()));
        OfferedToken { state: self, token: token.into() }
    }

    /// `None` for any other request, so that another program's challenges still reach the origin.
    pub fn answer(&self, target: &[u8]) -> Option<Bytes> {
        let token = target.strip_prefix(b"/.well-known/acme-challenge/")?;
        self.answers.lock().get(token).cloned()
    }

    pub fn set_failure(&self, site: &Arc<str>, failure: Option<String>) {
        match failure {
            Some(failure) => self.failures.lock().insert(Arc::clone(site), failure),
            None => self.failures.lock().remove(site),
        };
    }

    /// Why the site's last attempt failed, if it did.
    pub fn failure(&self, site: &str) -> Option<String> {
        self.failures.lock().get(site).cloned()
    }
}

impl Drop for OfferedToken<'_> {
    fn drop(&mut self) {
        self.state.answers.lock().remove(&self.token);
    }
}
