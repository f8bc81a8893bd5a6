//! How the last attempt to load a site or an address list went.

use std::path::PathBuf;
use std::sync::Arc;

use jiff::Timestamp;

use super::loaded_site::Site;
use crate::config::Problem;

const MAX_HOST_PROBLEMS: usize = 10;

pub struct SiteHealth {
    pub name: Arc<str>,
    pub path: Option<PathBuf>,
    pub site: Option<Arc<Site>>,
    pub config_problems: Vec<Problem>,
    pub rules_problem: Option<Problem>,
    /// About what is active, which works as it is written.
    pub warnings: Vec<Problem>,
    pub missing_rules: Option<MissingRules>,
    pub rules_changed: Option<Timestamp>,
    /// When the site's settings, or the rules of any of its hosts, last changed.
    pub policy_changed: Option<Timestamp>,
    pub rules_confirmed: Option<Timestamp>,
    /// The fields above are about the first host. These are the others that have a robots.txt of their own.
    pub other_hosts: Vec<HostHealth>,
}

pub struct HostHealth {
    pub host: Arc<str>,
    pub site: Arc<Site>,
    /// `hosts` names it. Any other host is a client's text, and may be invented.
    pub is_named: bool,
    pub problem: Option<Problem>,
    pub missing_rules: Option<MissingRules>,
    pub rules_confirmed: Option<Timestamp>,
}

/// A file or URL without which the process runs, since it has never had a good version.
pub struct Unloaded {
    /// The same in every process with this configuration.
    pub name: String,
    pub is_file: bool,
    /// `None` while a URL has not answered.
    pub problem: Option<Problem>,
}

/// The origin or the URL answers 404 for robots.txt, or gives an empty file. Both mean that all is allowed.
#[derive(Clone, Copy)]
pub struct MissingRules {
    /// Within the last day.
    pub had_rules: bool,
}

#[derive(Clone, Debug)]
pub struct ListHealth {
    pub name: String,
    pub ok: bool,
    pub confirmed: Option<Timestamp>,
}

impl SiteHealth {
    pub fn problems(&self) -> impl Iterator<Item = &Problem> {
        let of_hosts = self.host_problems().map(|(_, problem)| problem);
        self.config_problems.iter().chain(&self.rules_problem).chain(of_hosts).chain(&self.warnings)
    }

    /// An invented host that the origin turns away is no problem. Nor need an outage be told of each host.
    pub fn host_problems(&self) -> impl Iterator<Item = (&HostHealth, &Problem)> {
        let is_told_already =
            |problem: &Problem| self.rules_problem.as_ref().is_some_and(|of_first| of_first.message == problem.message);
        let hosts = self.other_hosts.iter().filter(|host| host.is_named || host.has_rules());
        let problems = hosts.filter_map(|host| Some((host, host.problem.as_ref()?)));
        problems.filter(move |(_, problem)| !is_told_already(problem)).take(MAX_HOST_PROBLEMS)
    }

    /// A site with only wildcards has no first host, and has asked the origin by its address. Many origins have no
    /// robots.txt under that name. A host that does have one then speaks for the site.
    pub fn show_a_real_host(&mut self) {
        let has_first_host = self.site.as_ref().is_none_or(|site| site.config.first_concrete_host().is_some());
        if has_first_host || self.site.as_deref().is_some_and(has_own_rules) {
            return;
        }
        let Some(place) = self.other_hosts.iter().position(HostHealth::has_rules) else { return };
        let host = self.other_hosts.remove(place);
        (self.site, self.rules_problem) = (Some(host.site), host.problem);
        (self.missing_rules, self.rules_confirmed) = (host.missing_rules, host.rules_confirmed);
    }
}

impl HostHealth {
    pub fn has_rules(&self) -> bool {
        has_own_rules(&self.site)
    }
}

fn has_own_rules(site: &Site) -> bool {
    site.policy.own_rules.as_ref().or(site.policy.rules.as_ref()).is_some_and(|rules| !rules.bytes.is_empty())
}

impl MissingRules {
    pub fn message(self, source: &str) -> String {
        match self.had_rules {
            true => format!(
                "{source} had rules, but now answers 404 or is empty, so they no longer apply; restore the file"
            ),
            false => format!("{source} answers 404 or is empty, so it holds no crawler to any rule"),
        }
    }
}
