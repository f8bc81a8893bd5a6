//! Lines for robots.txt that shut out the crawlers that it does not name, and nobody else.

use super::crawlers::CrawlerReport;
use crate::client::{Class, Registry};
use crate::policy::Rules;
use crate::robots::Case;
use crate::stats::NameKind;

const MAX_NAMES: usize = 40;

/// A name that the registry lacks must say that it is a robot's, and must say more than that.
const ROBOT_WORDS: [&str; 4] = ["bot", "crawl", "spider", "scrap"];
const GENERAL_PARTS: [&str; 16] = [
    "robot", "bot", "crawler", "crawl", "spider", "scraper", "scrape", "web", "search", "site", "link", "news", "feed",
    "the", "my", "test",
];

/// Also says how many names there was no room for.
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
    let names = offered.iter().take(MAX_NAMES).map(|crawler| crawler.name.to_string());
    (names.collect(), offered.len().saturating_sub(MAX_NAMES))
}

fn is_unwanted(class: Class) -> bool {
    matches!(class, Class::Ai | Class::Crawler)
}

fn has_own_name(crawler: &CrawlerReport) -> bool {
    let name = crawler.name.to_ascii_lowercase();
    // Other parsers end a name at any other character, and `Example Crawler` would be `Example` to them.
    let is_one_token = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    match crawler.name_kind {
        NameKind::Listed => true,
        NameKind::Unnamed => false,
        NameKind::Unlisted => {
            let own_part = GENERAL_PARTS.iter().fold(name.clone(), |rest, part| rest.replace(part, ""));
            is_one_token
                && ROBOT_WORDS.iter().any(|word| name.contains(word))
                && own_part.bytes().filter(u8::is_ascii_alphanumeric).count() > 1
        }
    }
}
