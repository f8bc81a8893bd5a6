//! Checks a request's signatures against the key sets that are already here. A request never causes a fetch.

use std::sync::Arc;

use data_encoding::BASE64URL_NOPAD;
use ring::digest::{SHA256, digest};
use ring::signature::{ED25519, UnparsedPublicKey};
use serde::Deserialize;
use url::Url;

use crate::client::SignatureCheck;
use crate::diagnostic::Mistake;
use crate::message::{Request, Signature};
use crate::text::decode;

const WELL_KNOWN_PATH: &str = "/.well-known/http-message-signatures-directory";

/// By so many seconds the signer's clock may differ from ours.
const CLOCK_SKEW: i64 = 60;

/// A signature can be replayed until it expires, so none counts for longer than this.
const MAX_LIFE: i64 = 86_400;

/// An operator that signs its requests.
pub struct SignatureAgent {
    /// Its place among the registry's verifiers.
    pub verifier: usize,
    /// From [`directory_of`].
    pub directory: Url,
    /// `None` until they have been read.
    pub keys: Option<Arc<KeySet>>,
}

/// An origin stands for its well-known directory, so both spellings give the same URL.
pub fn directory_of(agent: &str) -> Option<Url> {
    let mut url = Url::parse(agent).ok()?;
    if url.path() == "/" {
        url.set_path(WELL_KNOWN_PATH);
    }
    Some(url)
}

/// The signer's verifier, or else why the first signature does not count. `None` for an unsigned request.
///
/// `is_own_authority` keeps a signature that was made for another site from being replayed here.
pub(super) fn find_signer(
    agents: &[SignatureAgent],
    request: &Request,
    is_own_authority: impl Fn(&[u8]) -> bool,
) -> Option<Result<usize, SignatureCheck>> {
    let mut first_failure = None;
    for signature in request.signatures() {
        let authority = request.authorities().find(|authority| is_own_authority(authority));
        match signature.and_then(|signature| check(&signature, agents, request, authority)) {
            Ok(verifier) => return Some(Ok(verifier)),
            Err(failure) => _ = first_failure.get_or_insert(failure),
        }
    }
    first_failure.map(Err)
}

/// The cheap tests come first.
fn check(
    signature: &Signature,
    agents: &[SignatureAgent],
    request: &Request,
    authority: Option<&[u8]>,
) -> Result<usize, SignatureCheck> {
    let (directory, now) = (directory_of(&signature.agent), request.time.wall.as_second());
    let agent = agents.iter().find(|agent| Some(&agent.directory) == directory.as_ref());
    let agent = agent.ok_or(SignatureCheck::UnknownAgent)?;
    let is_for_tests = agent.directory.domain().is_some_and(|domain| domain.ends_with(".test"));
    let key = agent.keys.as_ref().and_then(|keys| keys.find(&signature.key_id, now));
    let key = key.filter(|key| is_for_tests || !key.is_public_example()).ok_or(SignatureCheck::UnknownKey)?;
    let end = signature.expires.min(signature.created + MAX_LIFE);
    if now < signature.created - CLOCK_SKEW || now > end + CLOCK_SKEW {
        return Err(SignatureCheck::OutOfDate);
    }
    let base =
        signature.base(request, authority.ok_or(SignatureCheck::Mismatch)?).ok_or(SignatureCheck::BadCoverage)?;
    if key.has_signed(&base, &signature.bytes) { Ok(agent.verifier) } else { Err(SignatureCheck::Mismatch) }
}

pub const MAX_KEY_SET_BYTES: u64 = 256 << 10;
const MAX_KEYS: usize = 100;

/// The key of RFC 9421's examples, whose private half anyone can read.
const EXAMPLE_THUMBPRINT: &str = "poqkLGiymh_W0uP6PZFw-dvez3QJT5SolqXBCW38r0U";

pub struct KeySet(Vec<Key>);

pub struct Key {
    /// As in RFC 7638.
    thumbprint: String,
    /// What its own set calls it. That means nothing in any other set.
    kid: Option<String>,
    public: Vec<u8>,
    not_before: Option<f64>,
    expires: Option<f64>,
}

#[derive(Deserialize)]
struct WrittenSet {
    keys: Vec<WrittenKey>,
}

#[derive(Deserialize)]
struct WrittenKey {
    kid: Option<serde_json::Value>,
    crv: Option<String>,
    x: Option<String>,
    nbf: Option<f64>,
    exp: Option<f64>,
}

impl KeySet {
    /// Keys of other kinds than Ed25519 are skipped. An empty set is how an operator withdraws its keys.
    pub fn parse(bytes: &[u8]) -> Result<Self, Mistake> {
        let remedy = r#"a key set looks like {"keys": [{"kty": "OKP", "crv": "Ed25519", "x": "..."}]}"#;
        let written: WrittenSet = serde_json::from_slice(&decode(bytes))
            .map_err(|error| Mistake::new(format!("this is not a key set: {error}"), remedy))?;
        if written.keys.len() > MAX_KEYS {
            return Err(Mistake::without_remedy(format!("it has more than {MAX_KEYS} keys")));
        }
        let keys = written.keys.into_iter().filter(|key| key.crv.as_deref() == Some("Ed25519")).map(Key::new);
        let damaged = || Mistake::new("the `x` of an Ed25519 key is not 32 bytes in base64url", remedy);
        keys.collect::<Option<_>>().map(Self).ok_or_else(damaged)
    }

    /// `id` is a thumbprint, as Web Bot Auth asks, or else a `kid`. `now` is in seconds since 1970.
    pub fn find(&self, id: &str, now: i64) -> Option<&Key> {
        let valid = || self.0.iter().filter(|key| key.is_valid_at(now as f64));
        valid().find(|key| key.thumbprint == id).or_else(|| valid().find(|key| key.kid.as_deref() == Some(id)))
    }
}

impl Key {
    fn new(written: WrittenKey) -> Option<Self> {
        let x = written.x?;
        let x = x.trim_end_matches('=');
        let public = BASE64URL_NOPAD.decode(x.as_bytes()).ok().filter(|public| public.len() == 32)?;
        let canonical = format!(r#"{{"crv":"Ed25519","kty":"OKP","x":"{x}"}}"#);
        let thumbprint = BASE64URL_NOPAD.encode(digest(&SHA256, canonical.as_bytes()).as_ref());
        let kid = written.kid.and_then(|kid| Some(kid.as_str()?.into()));
        Some(Self {
            thumbprint,
            kid,
            public,
            not_before: written.nbf.map(in_seconds),
            expires: written.exp.map(in_seconds),
        })
    }

    pub fn is_public_example(&self) -> bool {
        self.thumbprint == EXAMPLE_THUMBPRINT
    }

    pub fn has_signed(&self, message: &[u8], signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, &self.public).verify(message, signature).is_ok()
    }

    fn is_valid_at(&self, now: f64) -> bool {
        self.not_before.is_none_or(|start| start <= now) && self.expires.is_none_or(|end| now < end)
    }
}

/// An early draft's example gave these times in milliseconds, and directories have copied that.
fn in_seconds(time: f64) -> f64 {
    if time > 1e11 { time / 1000.0 } else { time }
}
