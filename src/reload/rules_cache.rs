//! Compiles each robots.txt once, however many sites and kept versions have the same bytes.

use std::collections::HashSet;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use foldhash::HashMap;
use ring::digest::{Context, SHA256};

use crate::client::Registry;
use crate::diagnostic::Code;
use crate::policy::{LineSources, Rules};
use crate::robots::{CRAWLERS_READ_BYTES, Case, Line, Robots};
use crate::text::split_lines;

/// Equal for files that differ only in comments, `Sitemap` lines and lines that mean nothing.
pub type Fingerprint = [u8; 32];

#[derive(Clone)]
pub struct RulesVersion {
    pub rules: Arc<Rules>,
    pub fingerprint: Fingerprint,
}

/// Keyed by the bytes, by where the site's own lines end, and by whether case matters. Good for one registry only.
#[derive(Default)]
pub struct RulesCache(HashMap<(Bytes, Line, bool), (Weak<Rules>, Fingerprint)>);

impl RulesVersion {
    pub fn has_same_directives(&self, other: &Self) -> bool {
        self.fingerprint == other.fingerprint
    }
}

impl RulesCache {
    pub fn compile(&mut self, bytes: Bytes, case: Case, registry: &Registry) -> RulesVersion {
        self.compile_with_sources(bytes, LineSources::OWN, case, registry)
    }

    pub fn compile_with_sources(
        &mut self,
        bytes: Bytes,
        sources: LineSources,
        case: Case,
        registry: &Registry,
    ) -> RulesVersion {
        let key = (bytes.clone(), sources.last_own_line, case == Case::Sensitive);
        if let Some((rules, fingerprint)) = self.0.get(&key)
            && let Some(rules) = rules.upgrade()
        {
            return RulesVersion { rules, fingerprint: *fingerprint };
        }
        let rules = Arc::new(Rules::with_sources(bytes, sources, case, registry));
        let fingerprint = fingerprint(&rules);
        self.0.insert(key, (Arc::downgrade(&rules), fingerprint));
        RulesVersion { rules, fingerprint }
    }

    pub fn forget_unused(&mut self) {
        self.0.retain(|_, (rules, _)| rules.strong_count() > 0);
    }
}

pub fn lines_not_understood(robots: &Robots) -> impl Iterator<Item = Line> {
    robots.notices().iter().filter(|notice| notice.code == Code::NotUnderstood).map(|notice| notice.line)
}

pub fn is_sitemap(line: &[u8]) -> bool {
    line.get(..8).is_some_and(|start| start.eq_ignore_ascii_case(b"sitemap:"))
}

/// Reads the text itself, since `Robots::quote` cuts long lines short.
fn fingerprint(rules: &Rules) -> Fingerprint {
    let skipped: HashSet<Line> = lines_not_understood(&rules.robots).collect();
    let text = rules.robots.text();
    let mut digest = Context::new(&SHA256);
    // A longer comment can push a rule out of the part that crawlers read, so that part counts apart.
    for part in [&text[..text.len().min(CRAWLERS_READ_BYTES)], text] {
        for (line, number) in split_lines(part).zip(1..) {
            let directive = line[..memchr::memchr(b'#', line).unwrap_or(line.len())].trim_ascii();
            if directive.is_empty() || is_sitemap(directive) || skipped.contains(&number) {
                continue;
            }
            digest.update(directive);
            digest.update(b"\n");
        }
        digest.update(b"\n");
    }
    digest.finish().as_ref().try_into().expect("SHA-256 has 32 bytes")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_same_bytes_are_compiled_once_for_each_treatment_of_case() {
        let (mut rules_cache, registry) = (RulesCache::default(), Registry::built_in());
        let [first, second, other] = [Case::Sensitive, Case::Sensitive, Case::Insensitive]
            .map(|case| rules_cache.compile(b"User-agent: *\nDisallow: /a".to_vec().into(), case, &registry).rules);
        assert!(Arc::ptr_eq(&first, &second) && !Arc::ptr_eq(&first, &other));
        drop(other);
        rules_cache.forget_unused();
        assert_eq!(rules_cache.0.len(), 1);
    }

    #[test]
    fn only_directives_make_a_version_new() {
        let (mut rules_cache, registry) = (RulesCache::default(), Registry::built_in());
        let mut compile = |text: String| rules_cache.compile(text.into(), Case::Sensitive, &registry);
        let rule = format!("Disallow: /{}", "a".repeat(300));
        let first = compile(format!("User-agent: *\n{rule}\n"));
        for (text, same) in [
            (format!("# 12:00\r\nUser-agent: * # all\r\n\r\nMade at 12:00\r{rule}\nSitemap: /map?v=2"), true),
            (format!("User-agent: *\n{rule}b\n"), false),
            (format!("User-agent: *\n{rule}\nCrawl-delay: 1"), false),
            (format!("User-agent: *\n{}\n{rule}\n", "#".repeat(CRAWLERS_READ_BYTES)), false),
        ] {
            assert_eq!(compile(text).has_same_directives(&first), same);
        }
    }
}
