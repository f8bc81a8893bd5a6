//! Where a rule that has refused someone stands in robots.txt now. Edits move rules, and remove them.

use serde::Serialize;

use crate::client::Class;
use crate::config::GuardMode;
use crate::policy::{BoundAs, Reason, Rules};
use crate::robots::{Effort, Group, Target};
use crate::site::{Site, Snapshot};
use crate::stats::RefusalRecord;

#[derive(Clone, Serialize)]
pub struct RulePlace {
    pub reason: Reason,
    /// Empty for a refusal by no line and no rate of the site's.
    pub rule: String,
    pub line: Option<u32>,
    /// Its number at the time, if it cannot be found now.
    pub former_line: Option<u32>,
}

/// A rule as it was when it refused a client.
pub struct PastRule<'a> {
    pub reason: Reason,
    pub rule: &'a str,
    pub line: Option<u32>,
    pub host: &'a str,
    pub user_agent: &'a str,
    /// The name of its group, where that was saved.
    pub bound_as: Option<&'a str>,
    /// Some that it refused.
    pub paths: &'a [String],
}

pub struct RuleFinder<'a> {
    pub snapshot: &'a Snapshot,
    pub site: &'a Site,
}

impl<'a> RuleFinder<'a> {
    pub fn place(&self, past: &PastRule) -> RulePlace {
        let line = past.line.and_then(|_| self.line_now(past));
        let former_line = past.line.filter(|_| line.is_none());
        RulePlace { reason: past.reason, rule: past.rule.into(), line, former_line }
    }

    /// Whether the site's file no longer has the setting that refused the request, or now exempts it.
    pub fn has_lifted(&self, record: &RefusalRecord) -> bool {
        let (Site { policy, config, crowd, .. }, address) = (self.site, record.address);
        let identity = self.snapshot.registry.identify(record.user_agent.as_bytes());
        let has_exempt_name = || {
            let names = if identity.is_known_crawler() { &policy.exempt_crawlers } else { &policy.exempt_agents };
            !record.impostor && names.find(&identity).is_some()
        };
        let is_gone = match record.reason {
            Reason::Crowd => {
                return crowd.mode == GuardMode::Off
                    || address.is_some_and(|address| policy.exempt_addresses.contains(address));
            }
            Reason::Banned => record.denied && address.is_some_and(|address| !self.site.denies(address)),
            Reason::Impostor => !policy.deny_impostors,
            _ if has_exempt_name() => true,
            Reason::Busy => crowd.robot_share.is_none(),
            Reason::BrowserCheck => config.browser_check.is_none(),
            _ if record.line.is_some() => {
                let is_doubted = record.class == Class::Browser && config.browser_check.is_some();
                record.bound_as.as_deref() == Some("*") && !policy.wildcard.contains(&record.class) && !is_doubted
            }
            _ if record.rule.is_empty() => config.browser_check.is_none(),
            _ => !policy.rates.iter().any(|rate| rate.text == record.rule && rate.classes.contains(&record.class)),
        };
        is_gone || policy.exemption(&Target::new(record.path.as_bytes(), policy.case), address).is_some()
    }

    /// Many groups have the same lines, so it asks the client's own group which of its lines apply.
    fn line_now(&self, past: &PastRule) -> Option<u32> {
        let rules = self.rules_of(past.host)?;
        let group = self.group_of(past, rules)?;
        let judge =
            |path: &str| group.judge(&Target::new(path.as_bytes(), rules.robots.case()), &mut Effort::default());
        let is_allowed_by_a_line = |path: &String| judge(path).is_some_and(|hit| hit.allows());
        if past.reason == Reason::Disallow && !past.paths.is_empty() && past.paths.iter().all(is_allowed_by_a_line) {
            return None;
        }
        // A saved path may be cut short or have lost a secret. A pattern matches its own text.
        let pattern = past.rule.split_once(':').map(|(_, pattern)| pattern.trim().trim_end_matches('$'));
        let paths = past.paths.iter().map(String::as_str).chain(pattern);
        let hits = paths.filter_map(judge);
        let others = group.timing.lines().chain(group.signals().map(|signal| signal.line));
        let alike = hits.map(|hit| hit.line()).chain(others).filter(|line| rules.robots.quote(*line) == past.rule);
        alike.min_by_key(|line| Some(*line) != past.line)
    }

    /// Each host may have a file of its own.
    fn rules_of(&self, host: &str) -> Option<&'a Rules> {
        let of_host = self.snapshot.route(host).filter(|site| site.name == self.site.name && !host.is_empty());
        of_host.map_or(self.site, |site| site).policy.rules.as_deref()
    }

    /// `None` if that group is gone, or another binds the client by now.
    fn group_of(&self, past: &PastRule, rules: &'a Rules) -> Option<&'a Group> {
        let binding = rules.bind(&self.snapshot.registry.identify(past.user_agent.as_bytes()), &Class::ALL);
        let is_the_same = |group: &Group| past.bound_as.is_none_or(|name| name.eq_ignore_ascii_case(&group.name));
        match binding {
            Some(binding) if is_the_same(binding.group) => Some(binding.group),
            Some(binding) if binding.bound_as != BoundAs::Wildcard => None,
            // A signature names a client whose User-Agent does not.
            _ => rules.robots.group_named(past.bound_as?),
        }
    }
}

impl RulePlace {
    /// `line 4: Disallow: /x`, a rate of the site's, or else the reason.
    pub fn title(&self) -> String {
        match (self.line, self.former_line) {
            (Some(line), _) => format!("line {line}: {}", self.rule),
            (None, Some(_)) => format!("an earlier version's {}", self.rule),
            (None, None) if self.rule.is_empty() => self.reason.as_str().into(),
            (None, None) => format!("the site's rate {}", self.rule),
        }
    }
}
