//! What a file or URL holds now, whether that is only an error page, and the last good thing made from it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use jiff::Timestamp;

use super::rules_versions::{is_sitemap, lines_not_understood};
use crate::config::Problem;
use crate::diagnostic::Mistake;
use crate::policy::Rules;
use crate::robots::Robots;
use crate::text::grouped;

#[derive(Clone, Debug)]
pub struct Content {
    /// Unique to this content from this source.
    pub version: u64,
    pub bytes: Result<Bytes, Problem>,
    /// When the source was last seen to be so.
    pub seen: Timestamp,
    /// The server called it `text/html`.
    pub labelled_html: bool,
}

impl Content {
    /// Keeps the earlier reading's version where nothing has changed.
    pub fn after(earlier: Option<&Self>, bytes: Result<Bytes, Problem>, labelled_html: bool) -> Self {
        static VERSIONS: AtomicU64 = AtomicU64::new(1);
        let same = earlier.filter(|earlier| earlier.bytes == bytes && earlier.labelled_html == labelled_html);
        match same {
            Some(earlier) => Self { seen: Timestamp::now(), ..earlier.clone() },
            None => Self { version: VERSIONS.fetch_add(1, Relaxed), bytes, seen: Timestamp::now(), labelled_html },
        }
    }
}

pub fn too_large(size: Option<u64>, limit: u64) -> Mistake {
    let size = size.map_or_else(|| "it is".into(), |size| format!("at {} bytes it is", grouped(size)));
    let rounded = if limit >> 20 > 0 { format!("{} MiB", limit >> 20) } else { format!("{} KiB", limit >> 10) };
    Mistake::new(format!("{size} over the limit of {} bytes ({rounded})", grouped(limit)), "make it smaller")
}

pub struct LastGood<T> {
    versions: Vec<u64>,
    pub value: Option<Arc<T>>,
    /// What is wrong with the source as it is now.
    pub problem: Option<Problem>,
}

impl<T> Default for LastGood<T> {
    fn default() -> Self {
        Self { versions: Vec::new(), value: None, problem: None }
    }
}

impl<T> LastGood<T> {
    /// The problem of a source that has never had a good version.
    pub fn unloaded(&self) -> Option<&Problem> {
        self.problem.as_ref().filter(|_| self.value.is_none())
    }

    /// Makes the next refresh build the value again, though its source is the same.
    pub fn invalidate(&mut self) {
        self.versions.clear();
    }

    /// Builds the value again if a reading has changed, and says whether there is a new one.
    /// A reading that is not there yet changes nothing.
    pub fn refresh<const N: usize>(
        &mut self,
        contents: [Option<&Content>; N],
        build: impl FnOnce([Bytes; N]) -> Result<T, Problem>,
    ) -> bool {
        let Some(contents) = contents.into_iter().collect::<Option<Vec<_>>>() else { return false };
        if contents.iter().map(|content| content.version).eq(self.versions.iter().copied()) {
            return false;
        }
        self.versions = contents.iter().map(|content| content.version).collect();
        let all_bytes: Result<Vec<Bytes>, Problem> = contents.iter().map(|content| content.bytes.clone()).collect();
        match all_bytes.and_then(|all_bytes| build(std::array::from_fn(|at| all_bytes[at].clone()))) {
            Ok(value) => (self.value, self.problem) = (Some(Arc::new(value)), None),
            Err(problem) => self.problem = Some(problem),
        }
        self.problem.is_none()
    }
}

/// Many origins send a true robots.txt as text/html, so the label alone does not decide.
pub fn is_html(rules: &Rules, labelled_html: bool) -> bool {
    // A script that has crashed often answers with a blank page.
    let is_blank = rules.bytes.trim_ascii().is_empty();
    rules.robots.is_html() || labelled_html && (is_blank || is_other_text(&rules.robots))
}

/// Whether this is JSON, prose or the like. A file that is empty or all comments is a robots.txt.
pub fn is_other_text(robots: &Robots) -> bool {
    let lines = || robots.lines().map(|line| robots.quote(line));
    // A named group alone proves nothing, since error pages repeat the request's User-Agent header.
    let has_sure_sign = robots.rule_count() > 0
        || robots.wildcard().is_some()
        || robots.groups().any(|group| !group.timing.is_empty())
        || lines().any(|line| is_sitemap(line.as_bytes()));
    if has_sure_sign {
        return false;
    }
    // The parser forgives a missing colon, and so takes "Host unreachable" for a directive.
    lines_not_understood(robots).next().is_some() || lines().any(|line| !line.contains(':'))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::robots::Case;

    fn is_other(text: &str) -> bool {
        is_other_text(&Robots::parse(text.as_bytes(), Case::Sensitive))
    }

    #[test]
    fn error_messages_are_no_robots_txt() {
        for text in [
            "{\n  \"error\": \"maintenance\"\n}",
            "[]",
            "Service temporarily unavailable",
            "# Sorry\nBack soon",
            "Host unreachable",
            "Request blocked.\nHost: example.org\nUser-Agent: robotgate/0.1.0",
            "\u{1f}\u{8b}\u{8}\0\0",
        ] {
            assert!(is_other(text), "{text}");
        }
    }

    #[test]
    fn a_file_without_rules_and_one_with_mistakes_still_are() {
        for text in [
            "",
            "\u{feff} \r\n",
            "# Welcome\n",
            "Sitemap: https://example.org/map.xml\nNoindex: /old",
            "Content-Signal: search=yes",
            "User-agent: GPTBot\nDisallow:",
            "Welcome!\nUser-agent: *\nDisallow:",
            "Warning: a script is out of date\nUser-agent: GPTBot\nCrawl-delay: 5",
        ] {
            assert!(!is_other(text), "{text}");
        }
    }
}
