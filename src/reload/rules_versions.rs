//! The compiled versions of a robots.txt: the current one, and the earlier ones that crawlers may still hold.

use std::collections::HashSet;
use std::sync::{Arc, Weak};

use bytes::Bytes;
use foldhash::HashMap;
use jiff::Timestamp;
use ring::digest::{Context, SHA256};

use crate::client::Registry;
use crate::diagnostic::Code;
use crate::policy::{CACHE_LIFE, LineSources, Rules};
use crate::robots::{CRAWLERS_READ_BYTES, Case, Line, Robots};
use crate::text::split_lines;

const MAX_VERSIONS: usize = 256;
/// Of memory. A compiled file takes several times its length.
const MAX_BYTES: usize = 32 << 20;

/// Equal for files that differ only in comments, `Sitemap` lines and lines that mean nothing.
pub type Fingerprint = [u8; 32];

#[derive(Clone)]
pub struct RulesVersion {
    pub rules: Arc<Rules>,
    pub fingerprint: Fingerprint,
}

/// Compiles each robots.txt once, however many sites and kept versions have the same bytes.
///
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

/// The oldest first, each with the time when it was replaced.
#[derive(Clone, Default)]
pub struct History(pub Vec<(Timestamp, RulesVersion)>);

impl History {
    /// From saved copies, the oldest first. Those past the cap are never compiled.
    pub fn restore(
        copies: impl DoubleEndedIterator<Item = (Timestamp, Bytes)>,
        mut compile: impl FnMut(Bytes) -> RulesVersion,
    ) -> Self {
        let (mut versions, mut bytes) = (Vec::new(), 0);
        for (replaced, text) in copies.rev() {
            let version = (bytes + text.len() <= MAX_BYTES).then(|| compile(text));
            let Some(version) = version.filter(|version| bytes + version.rules.memory_bytes() <= MAX_BYTES) else {
                versions.push((replaced, compile(Bytes::new())));
                break;
            };
            bytes += version.rules.memory_bytes();
            versions.push((replaced, version));
        }
        versions.reverse();
        Self(versions)
    }

    /// Notes that `old` gave way to `new`.
    pub fn record(&mut self, old: Option<RulesVersion>, new: &RulesVersion, now: Timestamp) {
        // A version that has come back needs only its latest time, which it gets when it is next replaced.
        self.0.retain(|(_, earlier)| !earlier.has_same_directives(new));
        self.0.extend(old.filter(|old| !old.has_same_directives(new)).map(|old| (now, old)));
    }

    pub fn rules(&self) -> Vec<(Timestamp, Arc<Rules>)> {
        self.0.iter().map(|(replaced, version)| (*replaced, Arc::clone(&version.rules))).collect()
    }

    /// For a new registry, or a change in the treatment of case.
    pub fn recompile(&mut self, mut compile: impl FnMut(&Rules) -> RulesVersion) {
        self.0.iter_mut().for_each(|(_, version)| *version = compile(&version.rules));
    }

    /// Drops what is over a day old, and says whether there was any.
    pub fn expire(&mut self, now: Timestamp) -> bool {
        let held = self.0.len();
        self.0.retain(|(replaced, _)| now.duration_since(*replaced) < CACHE_LIFE);
        self.0.len() != held
    }

    /// Past the cap, one empty file stands for the oldest versions. It allows all that any of them
    /// did, so the doubt goes to the crawler. Says whether that was needed.
    pub fn cap(&mut self, empty: impl FnOnce() -> RulesVersion) -> bool {
        let mut bytes: usize = self.0.iter().map(|(_, version)| version.rules.memory_bytes()).sum();
        if self.0.len() <= MAX_VERSIONS && bytes <= MAX_BYTES {
            return false;
        }
        let mut latest = Timestamp::MIN;
        while self.0.len() >= MAX_VERSIONS || bytes > MAX_BYTES && !self.0.is_empty() {
            let (replaced, oldest) = self.0.remove(0);
            bytes = bytes.saturating_sub(oldest.rules.memory_bytes());
            latest = latest.max(replaced);
        }
        self.0.insert(0, (latest, empty()));
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::client::Registry;
    use crate::reload::rules_versions::RulesCache;
    use crate::robots::Case;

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

    fn minute(number: usize) -> Timestamp {
        Timestamp::from_second(number as i64 * 60).unwrap()
    }

    /// The history after one of these files came into force each minute.
    fn after(files: impl IntoIterator<Item = String>) -> History {
        let (mut rules_cache, registry) = (RulesCache::default(), Registry::built_in());
        let mut compile = |text: String| rules_cache.compile(text.into(), Case::Sensitive, &registry);
        let (mut history, mut current) = (History::default(), None);
        for (number, text) in files.into_iter().enumerate() {
            let new = compile(text);
            history.record(current.replace(new.clone()), &new, minute(number));
            history.cap(|| compile(String::new()));
        }
        history
    }

    fn refusing(number: usize) -> String {
        format!("User-agent: *\nDisallow: /{number}\n")
    }

    fn times(history: &History) -> Vec<Timestamp> {
        history.0.iter().map(|(replaced, _)| *replaced).collect()
    }

    #[test]
    fn every_version_is_kept_for_a_day_from_its_own_end() {
        let mut history = after((0..50).map(refusing));
        assert_eq!(times(&history), (1..50).map(minute).collect::<Vec<_>>());
        assert!(history.expire(minute(24 * 60 + 47)));
        assert_eq!(times(&history), [48, 49].map(minute));
    }

    #[test]
    fn new_comments_and_versions_that_alternate_take_no_room() {
        assert!(after((0..9).map(|number| format!("# {number}\n{}", refusing(0)))).0.is_empty());
        assert_eq!(times(&after((0..9).map(|number| refusing(number % 2)))), [minute(8)]);
    }

    #[test]
    fn the_cap_is_on_memory_and_holds_for_saved_copies_too() {
        let starred = |version: usize| -> String {
            let rules = (0..20_000).map(|number| format!("Disallow: /*{version}*{number}$\n"));
            std::iter::once("User-agent: *\n".into()).chain(rules).collect()
        };
        let (mut rules_cache, registry) = (RulesCache::default(), Registry::built_in());
        let copies = (0..50).map(|version| (minute(version), Bytes::from(starred(version))));
        assert!(copies.clone().map(|(_, text)| text.len()).sum::<usize>() < MAX_BYTES);
        let mut history = History::restore(copies, |text| rules_cache.compile(text, Case::Sensitive, &registry));
        let kept = history.0.len();
        assert!(kept > 2 && kept < 50 && history.0[0].1.rules.bytes.is_empty(), "{kept}");
        assert_eq!(times(&history), (50 - kept..50).map(minute).collect::<Vec<_>>());

        let empty = history.0[0].1.clone();
        history.0.extend_from_within(kept - 2..);
        assert!(history.cap(|| empty));
    }

    #[test]
    fn past_either_cap_an_empty_file_stands_for_the_oldest() {
        let many = after((0..MAX_VERSIONS + 10).map(refusing));
        assert_eq!(times(&many), (10..MAX_VERSIONS + 10).map(minute).collect::<Vec<_>>());
        let padded = |number, padding| refusing(number) + &"#".repeat(padding);
        let sample = Rules::new(padded(0, 1 << 20).into(), Case::Sensitive, &Registry::built_in());
        let bytes_for_each = sample.memory_bytes() as f64 / f64::from(1 << 20);
        // Two of these fit, and three do not.
        let large = after((0..4).map(|number| padded(number, (MAX_BYTES as f64 * 0.4 / bytes_for_each) as usize)));
        assert_eq!(times(&large), [1, 2, 3].map(minute));
        for history in [many, large] {
            assert!(history.0[0].1.rules.bytes.is_empty() && !history.0[1].1.rules.bytes.is_empty());
        }
    }
}
