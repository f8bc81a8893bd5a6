//! Recognises a request that has come back through other proxies, by the `CDN-Loop` header of RFC 8586.
//!
//! `Via` would also do, but nginx stops compressing its answers when it sees one.

use super::edits::{HeaderEdits, joined, list_items};
use super::headers::Headers;

const CDN_LOOP: &str = "cdn-loop";

/// A site may call itself or a neighbour and copy the headers, so one return is not yet a loop.
const MAX_PASSES: usize = 3;

/// This process's entry in the header. Each process has its own, so a chain of robotgates is no loop.
#[derive(Debug)]
pub struct LoopMark(String);

impl LoopMark {
    pub fn new(process_id: u64) -> Self {
        Self(format!("robotgate-{process_id:016x}"))
    }

    pub fn is_looping(&self, headers: Headers) -> bool {
        self.passes(headers) >= MAX_PASSES
    }

    /// How often this process has passed the request on.
    pub fn passes(&self, headers: Headers) -> usize {
        list_items(headers.get_all(CDN_LOOP)).filter(|entry| *entry == self.0.as_bytes()).count()
    }

    /// For a front end, which adds it to a request that has passed.
    pub fn as_header(&self) -> (&'static str, &str) {
        (CDN_LOOP, &self.0)
    }

    pub(super) fn append<'a>(&'a self, headers: Headers<'a>, edits: &mut HeaderEdits<'a>) {
        edits.set("CDN-Loop", joined(headers.get_all(CDN_LOOP).chain([self.0.as_bytes()]), b", "));
    }
}
