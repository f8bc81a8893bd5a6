//! The earlier versions of a robots.txt that crawlers may still hold.

use std::sync::Arc;

use bytes::Bytes;
use jiff::Timestamp;

use super::rules_cache::RulesVersion;
use crate::policy::{CACHE_LIFE, Rules};

const MAX_VERSIONS: usize = 256;
/// Of memory. A compiled file takes several times its length.
const MAX_BYTES: usize = 32 << 20;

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
    use crate::reload::rules_cache::RulesCache;
    use crate::robots::Case;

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
