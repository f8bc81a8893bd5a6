//! Recognises a request that has come back through other proxies, by the `CDN-Loop` header of RFC 8586.
//!
//! `Via` would also do, but nginx stops compressing its answers when it sees one.

use std::hash::{BuildHasher, RandomState};

use jiff::Timestamp;

use super::headers::names::USER_AGENT;
use super::headers::{HeaderEdits, Headers, joined, list_items};

const CDN_LOOP: &str = "cdn-loop";

/// A site may call itself or a neighbour and copy the headers, so one return is not yet a loop.
const MAX_PASSES: usize = 3;

/// A page that echoes headers shows a proof to its client, who can repeat that one request for this long.
const PROOF_SECONDS: i64 = 10;

/// This process's entry in the header. Each process has its own, so a chain of robotgates is no loop.
#[derive(Debug)]
pub struct LoopMark {
    name: String,
    /// SipHash with a random key that never leaves the process.
    key: RandomState,
}

/// The headers that tell the origin who a client is.
pub(super) const FINDING_NAMES: [&str; 3] = ["Robotgate-Class", "Robotgate-Crawler", "Robotgate-Verification"];

/// Names and values, in the order of [`FINDING_NAMES`].
type Findings<'a> = Vec<(&'static str, &'a str)>;

impl LoopMark {
    pub fn new(process_id: u64) -> Self {
        Self { name: format!("robotgate-{process_id:016x}"), key: RandomState::new() }
    }

    pub fn is_looping(&self, headers: Headers) -> bool {
        self.own_parameters(headers).count() >= MAX_PASSES
    }

    /// Of what a request is judged for. It leaves out the address, which changes from hop to hop.
    pub fn digest(&self, method: &str, host: &str, target: &[u8], headers: Headers) -> u64 {
        self.key.hash_one((method, host, target, headers.get_all(USER_AGENT).collect::<Vec<_>>()))
    }

    /// The entry for a request that has passed, which spares it a second judgement.
    pub fn with_proof(&self, digest: u64, findings: Findings, now: Timestamp) -> String {
        format!("{}{}", self.name, self.proof(digest, &findings, now.as_second()))
    }

    /// The request's findings, if this process has just made them for this very request.
    pub fn proven_findings<'a>(&self, digest: u64, headers: Headers<'a>, now: Timestamp) -> Option<Findings<'a>> {
        let parameters = str::from_utf8(self.own_parameters(headers).last()?).ok()?;
        let second: i64 = parameters.strip_prefix("; judged=")?.split_once('-')?.0.parse().ok()?;
        let findings = FINDING_NAMES
            .into_iter()
            .filter_map(|name| Some((name, str::from_utf8(headers.get(name)?).ok()?)))
            .collect();
        let is_fresh = (now.as_second() - PROOF_SECONDS..=now.as_second()).contains(&second);
        // Hashes are compared, so that the time taken says nothing about the right proof.
        let is_ours = self.key.hash_one(parameters) == self.key.hash_one(self.proof(digest, &findings, second));
        (is_fresh && is_ours).then_some(findings)
    }

    pub(super) fn append<'a>(&'a self, with_proof: Option<&'a str>, headers: Headers<'a>, edits: &mut HeaderEdits<'a>) {
        let entry = with_proof.unwrap_or(&self.name);
        match headers.contains(CDN_LOOP) {
            true => edits.set("CDN-Loop", joined(headers.get_all(CDN_LOOP).chain([entry.as_bytes()]), b", ")),
            false => edits.set("CDN-Loop", entry.as_bytes()),
        }
    }

    fn proof(&self, digest: u64, findings: &Findings, second: i64) -> String {
        format!("; judged={second}-{:016x}", self.key.hash_one((digest, findings, second)))
    }

    /// What follows the name, in each of this process's entries.
    fn own_parameters<'a>(&self, headers: Headers<'a>) -> impl Iterator<Item = &'a [u8]> {
        list_items(headers.get_all(CDN_LOOP)).filter_map(|entry| entry.strip_prefix(self.name.as_bytes()))
    }
}
