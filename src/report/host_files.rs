//! The robots.txt files of a site's hosts. Hosts that have the same file are shown together.

use std::sync::Arc;

use serde::Serialize;

use crate::site::{HostHealth, MissingRules, Site, SiteHealth};
use crate::stats::{LineHits, LineReport};

const MAX_FILES: usize = 10;
const MAX_HOSTS_NAMED: usize = 10;
const MAX_LINES: usize = 50;

/// A file that is not the first host's.
#[derive(Serialize)]
pub struct HostFile {
    /// The first few of `host_count`.
    pub hosts: Vec<Arc<str>>,
    pub host_count: usize,
    pub line_count: usize,
    pub lines: Vec<LineReport>,
}

impl HostFile {
    /// Those of named hosts first. Also says how many files there are in all.
    pub fn all(first: &Site, others: &[HostHealth]) -> (Vec<Self>, usize) {
        let file_of = |site: &Site| site.policy.rules.as_ref().map(Arc::as_ptr);
        // A host that is neither named nor has a file may be invented.
        let is_real = |host: &&HostHealth| host.is_named || host.has_rules();
        let mut hosts: Vec<_> =
            others.iter().filter(is_real).filter(|host| file_of(&host.site) != file_of(first)).collect();
        hosts.sort_by_key(|host| (file_of(&host.site), !host.is_named, &host.host));
        let mut files: Vec<_> = hosts.chunk_by(|a, b| file_of(&a.site) == file_of(&b.site)).collect();
        files.sort_by_key(|hosts| (!hosts[0].is_named, &hosts[0].host));
        (files.iter().take(MAX_FILES).map(|hosts| Self::new(hosts)).collect(), files.len())
    }

    fn new(hosts: &[&HostHealth]) -> Self {
        let mut hits: Vec<&LineHits> = hosts.iter().map(|host| &*host.site.line_hits).collect();
        hits.sort_by_key(|hits| std::ptr::from_ref(*hits));
        hits.dedup_by_key(|hits| std::ptr::from_ref(*hits));
        Self {
            hosts: hosts.iter().take(MAX_HOSTS_NAMED).map(|host| Arc::clone(&host.host)).collect(),
            host_count: hosts.len(),
            line_count: hits[0].line_count(),
            lines: LineHits::report_together(&hits, MAX_LINES),
        }
    }
}

/// Hosts other than the first that had rules, and now have no file. A host that the origin turns away never had any.
pub fn lost_files(health: &SiteHealth) -> impl Iterator<Item = (&HostHealth, MissingRules)> {
    health.other_hosts.iter().filter_map(|host| Some((host, host.missing_rules.filter(|missing| missing.had_rules)?)))
}
