//! The requests that a proposed robots.txt would treat differently.

use std::cmp::Reverse;
use std::collections::HashMap;

use crate::client::Class;
use crate::message::{Request, recorded_url};
use crate::policy::Decision;
use crate::report::Change;

/// Changes for further names are added up under one.
const MAX_CHANGES: usize = 1000;

/// A client, its class, and its status under each file.
type ChangeKey = (String, Class, Option<u16>, Option<u16>);

#[derive(Default)]
pub struct Changes(HashMap<ChangeKey, (u64, String)>);

impl Changes {
    pub fn compare(&mut self, request: &Request, today: &Decision, proposed: &Decision) {
        let status = |decision: &Decision| decision.verdict.refusal().map(|refusal| refusal.reason.status());
        if status(today) == status(proposed) {
            return;
        }
        let class = today.identity.class;
        let name = proposed
            .crawler()
            .or(today.crawler())
            .map_or_else(|| format!("({})", class.plural()), |crawler| crawler.name.into());
        let mut key = (name, class, status(today), status(proposed));
        if self.0.len() >= MAX_CHANGES && !self.0.contains_key(&key) {
            key.0 = format!("(more {})", class.plural());
        }
        self.0.entry(key).or_insert_with(|| (0, recorded_url(request.target, 120).into_owned())).0 += 1;
    }

    /// The largest first.
    pub fn into_sorted(self) -> Vec<Change> {
        let change =
            |((client, class, from, to), (requests, sample))| Change { client, class, from, to, requests, sample };
        let mut changes: Vec<Change> = self.0.into_iter().map(change).collect();
        changes.sort_by_cached_key(|change| (Reverse(change.requests), change.client.clone(), change.from, change.to));
        changes
    }
}
