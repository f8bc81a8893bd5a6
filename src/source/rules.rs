//! One site's robots.txt over time: the last good copy, and those that crawlers may still hold.

use std::sync::Arc;

use jiff::Timestamp;
use url::Url;

use super::loader::Inputs;
use super::reading::LastGood;
use super::remote::{Poll, Remote};
use super::saved::Saved;
use crate::client::Registry;
use crate::config::{Location, Problem, SiteConfig, Span, Upstream};
use crate::policy::{CACHE_LIFE, Rulebook};
use crate::robots::{MAX_FILE_BYTES, Severity};
use crate::text::counted;
use crate::upstream::Origin;

const DEFAULT_POLL: Span = Span::seconds(60);

/// More changes than this in a day are merged, which only lengthens a rule's grace.
const MAX_EARLIER: usize = 4;

#[derive(Default)]
pub struct Rules {
    pub source: String,
    /// The source that the copy in the state directory names. A restart trusts a copy from no other.
    saved_source: String,
    remote: Option<Remote>,
    current: LastGood<Rulebook>,
    pub earlier: Vec<(Timestamp, Arc<Rulebook>)>,
    pub changed: Option<Timestamp>,
    pub confirmed: Option<Timestamp>,
}

impl Rules {
    pub fn current(&self) -> Option<Arc<Rulebook>> {
        self.current.value.clone()
    }

    pub fn problem(&self) -> Option<Problem> {
        // An origin's outage is no fault in the configuration while there is a copy to go on with.
        let outage = self.remote.is_some() && self.current.value.is_some();
        self.current
            .problem
            .clone()
            .map(|problem| if outage { Problem { severity: Severity::Warning, ..problem } } else { problem })
    }

    pub fn poll_now(&self) {
        self.remote.iter().for_each(Remote::poll_now);
    }

    /// Follows what a new configuration names. The old rules stand until that gives good ones.
    pub fn retarget(
        &mut self,
        site: &str,
        config: &Arc<SiteConfig>,
        origin: Option<&Arc<Origin>>,
        registry: &Registry,
        inputs: &Inputs,
    ) {
        let url = match &config.robots {
            Some(Location::File(_)) => None,
            Some(Location::Url(url)) => Some(url.clone()),
            None => own_url(config),
        };
        self.source = match (&config.robots, config.upstream.first()) {
            (Some(location), _) => location.to_string(),
            (None, upstream) => format!("{}/robots.txt", upstream.map(Upstream::to_string).unwrap_or_default()),
        };
        self.remote = url.map(|url| {
            inputs.poll(Poll {
                url,
                name: self.source.clone(),
                site: origin.map(|origin| (Arc::clone(config), Arc::clone(origin))),
                starts_at_origin: config.robots.is_none(),
                absent_is_empty: true,
                limit: MAX_FILE_BYTES,
                every: config.poll.unwrap_or(DEFAULT_POLL).0,
            })
        });
        if self.current.value.is_none()
            && let Some(path) = inputs.state_path("robots", site)
        {
            let compile = |(time, bytes)| (time, Arc::new(Rulebook::new(bytes, config.case(), registry)));
            let mut copies = Saved::copies(&path, &self.source).into_iter().map(compile);
            (self.changed, self.current.value) = copies.next().unzip();
            (self.confirmed, self.earlier) = (self.changed, copies.collect());
            self.saved_source.clone_from(&self.source);
        }
    }

    /// Compiles the same bytes again, for a new registry or a change in the treatment of case.
    pub fn recompile(&mut self, config: &SiteConfig, registry: &Registry) {
        for rules in self.current.value.iter_mut().chain(self.earlier.iter_mut().map(|(_, rules)| rules)) {
            *rules = Arc::new(Rulebook::new(rules.bytes.clone(), config.case(), registry));
        }
    }

    /// Says whether anything has changed.
    pub fn refresh(&mut self, site: &str, config: &SiteConfig, registry: &Registry, inputs: &mut Inputs) -> bool {
        let reading = match (&self.remote, &config.robots) {
            (Some(remote), _) => inputs.latest(remote),
            (None, Some(Location::File(path))) => inputs.files.read(path, MAX_FILE_BYTES),
            (None, _) => None,
        };
        let before = self.current();
        let labelled_html = reading.as_ref().is_some_and(|reading| reading.labelled_html);
        let was_read = self.current.refresh([reading.as_ref()], |[bytes]| {
            let rules = Rulebook::new(bytes, config.case(), registry);
            // Many origins send a true robots.txt as text/html, so the label alone does not decide.
            if rules.robots.is_html() || labelled_html && rules.robots.groups().next().is_none() {
                let message = "this is an HTML page, not a robots.txt; put the plain text of the rules in its place";
                return Err(Problem::error("html", &self.source, message));
            }
            Ok(rules)
        });
        if self.current.problem.is_none() {
            self.confirmed = reading.map(|reading| reading.seen).or(self.confirmed);
        }
        let now = Timestamp::now();
        let held = self.earlier.len();
        self.earlier.retain(|(replaced, _)| now.duration_since(*replaced) < CACHE_LIFE);
        let same = |a: &Arc<Rulebook>, b: &Arc<Rulebook>| Arc::ptr_eq(a, b) || a.bytes == b.bytes;
        let Some(current) =
            self.current().filter(|current| !before.as_ref().is_some_and(|before| same(before, current)))
        else {
            self.current.value = before;
            if was_read && self.saved_source != self.source {
                self.save(site, inputs);
            }
            return self.earlier.len() != held;
        };

        self.changed = Some(now);
        if self.earlier.len() == MAX_EARLIER {
            self.earlier[0].0 = self.earlier.remove(1).0;
        }
        self.earlier.extend(before.map(|before| (now, before)));
        self.announce(site, &current);
        self.save(site, inputs);
        true
    }

    fn save(&mut self, site: &str, inputs: &mut Inputs) {
        let Some(path) = inputs.state_path("robots", site) else { return };
        let current = self.changed.zip(self.current());
        let copies = current.iter().chain(&self.earlier).map(|(time, rules)| (*time, rules.bytes.clone())).collect();
        inputs.to_save.push(Saved { path, source: self.source.clone(), copies });
        self.saved_source.clone_from(&self.source);
    }

    fn announce(&self, site: &str, rules: &Rulebook) {
        let robots = &rules.robots;
        let size = format!(
            "{} for {}",
            counted(robots.rule_count() as u64, "rule"),
            counted(robots.groups().count() as u64, "name")
        );
        let findings = match robots.notices().len() {
            0 => String::new(),
            findings => format!("; `robotgate check` shows {}", counted(findings as u64, "warning")),
        };
        tracing::info!("site {site}: {} is in force, {size}{findings}", self.source);
    }
}

/// The origin's own file, as a client of the site would name it.
fn own_url(config: &SiteConfig) -> Option<Url> {
    let scheme = if config.tls.is_some() { "https" } else { "http" };
    match (config.first_concrete_host(), config.upstream.first()?) {
        (Some(host), _) => format!("{scheme}://{host}/robots.txt").parse().ok(),
        (None, Upstream::Http(url)) => url.join("/robots.txt").ok(),
        (None, Upstream::Unix(_)) => "http://localhost/robots.txt".parse().ok(),
    }
}
