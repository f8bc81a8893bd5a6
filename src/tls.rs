//! Certificates and keys from PEM files, and the provider of cryptography.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use jiff::Timestamp;
use rustls::NamedGroup;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use x509_parser::extensions::{GeneralName, ParsedExtension};
use x509_parser::parse_x509_certificate;

use crate::config::Problem;
use crate::diagnostic::{Code, Mistake};
use crate::text::decode;

#[derive(Debug)]
pub struct Certificate {
    pub key: Arc<CertifiedKey>,
    pub valid: Range<Timestamp>,
    /// In lower case.
    pub names: Vec<String>,
    /// These two name it to its CA.
    pub serial: Vec<u8>,
    pub authority_key_id: Option<Vec<u8>>,
}

impl Certificate {
    pub fn parse(chain_path: &Path, chain: &[u8], key_path: &Path, key: &[u8]) -> Result<Self, Problem> {
        let chain = parse_chain(chain_path, chain)?;
        let key_problem = |mistake| Problem::error(Code::Certificate, key_path.display(), mistake);
        let key = PrivateKeyDer::from_pem_slice(&decode(key)).map_err(|_| {
            key_problem(Mistake::new(
                "there is no private key in it",
                "name a PEM key without a passphrase, such as privkey.pem",
            ))
        })?;
        let key = CertifiedKey::from_der(chain, key, &crypto()).map_err(|error| match error {
            rustls::Error::InconsistentKeys(_) => key_problem(Mistake::new(
                format!("this key does not belong to {}", chain_path.display()),
                "name the two files of one certificate",
            )),
            error => key_problem(Mistake::without_remedy(format!("this key cannot be used: {error}"))),
        })?;
        Ok(Self::describe(Arc::new(key)))
    }

    fn describe(key: Arc<CertifiedKey>) -> Self {
        let (_, leaf) = parse_x509_certificate(&key.cert[0]).expect("`parse_chain` has read it");
        let [start, end] = [leaf.validity().not_before, leaf.validity().not_after]
            .map(|time| Timestamp::from_second(time.timestamp()).unwrap_or(Timestamp::MAX));
        let (mut names, mut authority_key_id) = (Vec::new(), None);
        for extension in leaf.extensions() {
            match extension.parsed_extension() {
                ParsedExtension::AuthorityKeyIdentifier(found) => {
                    authority_key_id = found.key_identifier.as_ref().map(|id| id.0.to_vec());
                }
                ParsedExtension::SubjectAlternativeName(found) => {
                    let host = |name: &GeneralName| {
                        if let GeneralName::DNSName(host) = name { Some(host.to_lowercase()) } else { None }
                    };
                    names.extend(found.general_names.iter().filter_map(host));
                }
                _ => {}
            }
        }
        Self { valid: start..end, names, serial: leaf.raw_serial().to_vec(), authority_key_id, key: Arc::clone(&key) }
    }
}

/// The certificates of a PEM file. There is at least one.
pub fn parse_chain(path: &Path, pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, Problem> {
    let parse = || {
        let chain: Vec<_> = CertificateDer::pem_slice_iter(&decode(pem)).collect::<Result<_, _>>().ok()?;
        (!chain.is_empty() && chain.iter().all(|der| parse_x509_certificate(der).is_ok())).then_some(chain)
    };
    parse().ok_or_else(|| {
        Problem::error(
            Code::Certificate,
            path.display(),
            Mistake::new("there is no whole certificate in it", "name a PEM file, such as fullchain.pem"),
        )
    })
}

/// The process's one provider of cryptography: ring, which pingora is built on. Call it before pingora installs its own.
pub fn crypto() -> Arc<CryptoProvider> {
    #[expect(deprecated, reason = "pingora's TLS is built on ring")]
    let mut ring = rustls::crypto::ring::default_provider();
    // As a client, rustls sends a key for the first group alone. Few servers choose P-384, which it puts first.
    ring.kx_groups.sort_by_key(|group| group.name() != NamedGroup::X25519);
    // This fails only if it is installed already.
    _ = ring.install_default();
    Arc::clone(CryptoProvider::get_default().expect("it has just been installed"))
}
