//! What a report says about robots.txt: the files of a site's hosts, the hits on their lines, and lines to add.

use std::sync::Arc;

use maud::{Markup, html};
use serde::Serialize;

use super::crawlers::CrawlerReport;
use super::markup::blank_if_zero;
use crate::client::{Class, Registry};
use crate::policy::Rules;
use crate::robots::Case;
use crate::site::{HostHealth, MissingRules, Site, SiteHealth};
use crate::stats::{LineHits, LineReport, NameKind};
use crate::text::counted;

const MAX_FILES: usize = 10;
const MAX_HOSTS_NAMED: usize = 10;
const MAX_LINES: usize = 50;

const MAX_NAMES_TO_SHUT_OUT: usize = 40;

/// A name that the registry lacks must say that it is a robot's, and must say more than that.
const ROBOT_WORDS: [&str; 4] = ["bot", "crawl", "spider", "scrap"];
const GENERAL_PARTS: [&str; 16] = [
    "robot", "bot", "crawler", "crawl", "spider", "scraper", "scrape", "web", "search", "site", "link", "news", "feed",
    "the", "my", "test",
];

/// A file that is not the first host's. Hosts that have the same file are shown together.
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

pub fn rule_table(lines: &[LineReport], line_count: usize) -> Markup {
    html! {
        @if lines.is_empty() { p.dim { "robots.txt has none." } } @else {
            table.rules {
                tr { th.n { "Line" } th { "Rule" } th.n { "Allowed" } th.n { "Against it" } }
                @for line in lines {
                    tr {
                        td.n.dim { (line.line) }
                        td { code { (line.text) } @if let Some(source) = &line.source { " " span.dim { "from " (source) } } }
                        td.n { (blank_if_zero(line.passed)) } td.n.no { (blank_if_zero(line.refused)) }
                    }
                }
            }
            @if line_count > lines.len() {
                p.dim { (lines.len()) " of " (counted(line_count as u64, "line")) ": those with hits, then the first." }
            }
        }
    }
}

/// The crawlers that the file does not name, and nobody else. Also says how many names there was no room for.
pub fn names_to_shut_out(crawlers: &[CrawlerReport], registry: &Registry) -> (Vec<String>, usize) {
    let (unwanted, welcome): (Vec<_>, Vec<_>) = crawlers.iter().partition(|crawler| is_unwanted(crawler.class));
    let mut offered: Vec<_> =
        unwanted.into_iter().filter(|crawler| !crawler.named_in_file && has_own_name(crawler)).collect();
    if offered.is_empty() {
        return Default::default();
    }
    // Tries the lines, by the rules that would apply them.
    let groups: String = offered.iter().map(|crawler| format!("User-agent: {}\nDisallow: /\n", crawler.name)).collect();
    let rules = Rules::new(groups.into(), Case::Sensitive, registry);
    let binding_name = |header: &str| Some(&rules.bind(&registry.identify(header.as_bytes()), &[])?.group.name);
    let known = registry.entries().iter().filter(|entry| !is_unwanted(entry.class)).map(|entry| &entry.name);
    let harmful: Vec<_> =
        known.chain(welcome.iter().map(|client| &client.header)).filter_map(|header| binding_name(header)).collect();
    offered.retain(|crawler| {
        binding_name(&crawler.header)
            .is_some_and(|name| name.eq_ignore_ascii_case(&crawler.name) && !harmful.contains(&name))
    });
    let names = offered.iter().take(MAX_NAMES_TO_SHUT_OUT).map(|crawler| crawler.name.to_string());
    (names.collect(), offered.len().saturating_sub(MAX_NAMES_TO_SHUT_OUT))
}

fn is_unwanted(class: Class) -> bool {
    matches!(class, Class::Ai | Class::Crawler)
}

fn has_own_name(crawler: &CrawlerReport) -> bool {
    match crawler.name_kind {
        NameKind::Listed => true,
        NameKind::Unnamed => false,
        NameKind::Unlisted => is_own_name(&crawler.name),
    }
}

/// Whether a name that only its client vouches for is fit for a `User-agent` line.
pub fn is_own_name(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    // Other parsers end a name at any other character, and `Example Crawler` would be `Example` to them.
    let is_one_token = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    let own_part = GENERAL_PARTS.iter().fold(name.clone(), |rest, part| rest.replace(part, ""));
    is_one_token
        && ROBOT_WORDS.iter().any(|word| name.contains(word))
        && own_part.bytes().filter(u8::is_ascii_alphanumeric).count() > 1
}

pub fn lines_to_paste(names: &[String], more: usize) -> Option<String> {
    let names: String = names.iter().map(|name| format!("User-agent: {name}\n")).collect();
    let note = if more > 0 { format!("# {more} less busy crawlers are left out.\n") } else { String::new() };
    (!names.is_empty()).then(|| format!("{names}Disallow: /\n{note}"))
}

pub fn advice(names: &[String], more: usize) -> Markup {
    html! {
        @if let Some(lines) = lines_to_paste(names, more) {
            h3 { "Crawlers that the file does not name" }
            p.dim { "To shut them out, add these lines." }
            pre { (lines) }
        }
    }
}
