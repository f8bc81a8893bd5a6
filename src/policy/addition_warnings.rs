//! What an operator should know about the additions to a site's robots.txt.

use std::collections::BTreeMap;

use super::composition::{Addition, Composition};
use super::rules::Rules;
use crate::client::{Class, Registry, Unenforceable, unenforceable};
use crate::diagnostic::{Code, Mistake};
use crate::robots::{CRAWLERS_READ_BYTES, Group, Robots};

const NAMES_SHOWN: usize = 5;

const BROWSERS: [(&str, &str); 4] = [
    (
        "Chrome",
        "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36",
    ),
    (
        "Edge",
        "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/140.0.0.0 Safari/537.36 Edg/140.0.0.0",
    ),
    ("Firefox", "Mozilla/5.0 (X11; Ubuntu; Linux x86_64; rv:140.0) Gecko/20100101 Firefox/140.0"),
    (
        "Safari",
        "Mozilla/5.0 (iPhone; CPU iPhone OS 18_6 like Mac OS X) AppleWebKit/605.1.15 (KHTML, like Gecko) Version/18.6 Mobile/15E148 Safari/604.1",
    ),
];

/// A site's rules with and without its additions.
pub struct AdditionReview<'a> {
    pub own: &'a Rules,
    pub composed: &'a Rules,
    pub additions: &'a [Addition],
    pub except: &'a [String],
    pub wildcard: &'a [Class],
    pub registry: &'a Registry,
}

impl Composition {
    pub fn warnings(&self) -> Vec<(Code, Mistake)> {
        let left_out = self.left_out.iter().map(|(label, line)| {
            let cause = format!("`{line}` of {label} is left out, because it could free a crawler from other rules");
            Mistake::new(cause, "to make an exception, give the crawler a group in the site's own robots.txt")
        });
        let too_long = if self.is_cut_short {
            Some("the additions do not all fit into a robots.txt of 16 MiB, so the last are left out")
        } else {
            let cause = "with its additions robots.txt is over 500 KiB, and crawlers may not read as far as them";
            (self.text.len() > CRAWLERS_READ_BYTES).then_some(cause)
        };
        let too_long = too_long.map(|cause| Mistake::new(cause, "shorten the file or the additions"));
        left_out.chain(too_long).map(|mistake| (Code::AdditionLeftOut, mistake)).collect()
    }
}

impl AdditionReview<'_> {
    pub fn warnings(&self) -> Vec<(Code, Mistake)> {
        let engines = self.registry.entries().iter().filter(|entry| entry.class == Class::Search);
        let engines = self.newly_shut_out("search engine", engines.map(|entry| (&*entry.name, &*entry.name)));
        let browsers = self.newly_shut_out("browser", BROWSERS.into_iter());
        let names = self.additions.iter().filter_map(|addition| self.browser_names(addition));
        let for_people = browsers.into_iter().chain(names).map(|mistake| (Code::ShutsOutBrowser, mistake));
        engines.into_iter().map(|mistake| (Code::ShutsOutSearch, mistake)).chain(for_people).collect()
    }

    /// `clients` are names, each with a User-Agent header.
    fn newly_shut_out<'c>(&self, kind: &str, clients: impl Iterator<Item = (&'c str, &'c str)>) -> Vec<Mistake> {
        let mut by_group: BTreeMap<(&str, &str), Vec<&str>> = BTreeMap::new();
        for (name, header) in clients {
            let Some(group) = self.closed_group(self.composed, header) else { continue };
            let line = group.longest_match(b"/", &mut Default::default()).map(|hit| hit.line());
            if let Some(label) = line.and_then(|line| self.composed.sources.of(line))
                && self.closed_group(self.own, header).is_none()
            {
                by_group.entry((label, &group.name)).or_default().push(name);
            }
        }
        let warnings = by_group.into_iter().map(|((label, group), names)| {
            let plural = if names.len() > 1 { "s" } else { "" };
            Mistake::new(
                format!("{label} shuts out the {kind}{plural} {}", shortened(&names)),
                format!("if that is not meant, add \"{group}\" to robots_add_except"),
            )
        });
        warnings.collect()
    }

    /// The client's group, if that disallows the front page.
    fn closed_group<'r>(&self, rules: &'r Rules, header: &str) -> Option<&'r Group> {
        let binding = rules.bind(&self.registry.identify(header.as_bytes()), self.wildcard)?;
        Some(binding.group).filter(|group| group.disallows(b"/"))
    }

    fn browser_names(&self, addition: &Addition) -> Option<Mistake> {
        let robots = Robots::parse(&addition.text, self.own.robots.case());
        let is_a_browsers = |name: &String| {
            let is_sent_by_people = self.registry.is_sent_by_people(name) && self.registry.entry(name).is_none();
            (is_sent_by_people || unenforceable(name, self.registry) == Some(Unenforceable::Boilerplate))
                && !self.except.iter().any(|left_out| left_out.trim().eq_ignore_ascii_case(name))
        };
        let closed = robots.groups().filter(|group| group.name != "*" && group.disallows(b"/"));
        let names: Vec<String> = closed.map(|group| group.name).filter(is_a_browsers).collect();
        let names: Vec<&str> = names.iter().map(String::as_str).collect();
        (!names.is_empty()).then(|| {
            Mistake::new(
                format!("{} would shut out browsers that send {}", addition.label, shortened(&names)),
                "robotgate never applies such a name to a browser; add it to robots_add_except to end this warning",
            )
        })
    }
}

fn shortened(names: &[&str]) -> String {
    match names.split_at_checked(NAMES_SHOWN).filter(|(_, rest)| !rest.is_empty()) {
        Some((shown, rest)) => format!("{} and {} more", shown.join(", "), rest.len()),
        None => names.join(", "),
    }
}
