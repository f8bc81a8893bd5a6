//! The top agents, networks and path patterns, each with the lines that would deal with it.

use maud::{Markup, html};
use serde::Serialize;

use super::figures::duration;
use super::markup::with_code;
use super::rules::is_own_name;
use crate::client::{Class, Registry, is_public};
use crate::policy::is_asset;
use crate::robots::Target;
use crate::site::Site;
use crate::stats::{TopItem, TopLists};
use crate::text::{grouped, percent};

const IN_VIEW: usize = 5;

#[derive(Serialize)]
pub struct ListsReport {
    #[serde(flatten)]
    pub all: TopLists,
    #[serde(skip)]
    pub shown: [ShownList; 3],
}

pub struct ShownList {
    pub title: &'static str,
    pub items: Vec<(TopItem, Remedy)>,
}

pub struct Remedy {
    /// A sentence, with what is to be typed in backticks. No text of the client's goes into it.
    advice: &'static str,
    lines: Option<String>,
}

impl ListsReport {
    pub fn new(all: TopLists, site: &Site, registry: &Registry) -> Self {
        let list = |title, items: &[TopItem], remedy: &dyn Fn(&TopItem) -> Remedy| {
            let with_remedy = |item| {
                let remedy = remedy(&item);
                (item, remedy)
            };
            ShownList { title, items: TopItem::heaviest(items, IN_VIEW).into_iter().map(with_remedy).collect() }
        };
        let shown = [
            list("Paths", &all.paths, &|item| Remedy::for_path(&item.name, site)),
            list("Agents", &all.agents, &|item| Remedy::for_agent(&item.name, site, registry)),
            list("Networks", &all.networks, &|item| Remedy::for_network(item, site)),
        ];
        Self { all, shown }
    }

    /// Such as "`/a/` (60%) and `/b/` (20%)", leaving out what pages ask for by themselves. A pattern has no backtick.
    pub fn main_paths(&self) -> Option<String> {
        let all = self.all.requests.saturating_sub(self.all.parts);
        let mut paths: Vec<_> =
            self.all.paths.iter().map(|path| (path.requests.saturating_sub(path.parts), &path.name)).collect();
        paths.sort_by_key(|(count, _)| std::cmp::Reverse(*count));
        let main = paths.into_iter().take(3).enumerate().filter(|(place, (count, _))| *place == 0 || count * 10 >= all);
        let mut named: Vec<_> = main.map(|(_, (count, name))| format!("`{name}` ({})", percent(count, all))).collect();
        let last = named.pop()?;
        Some(if named.is_empty() { last } else { format!("{} and {last}", named.join(", ")) })
    }
}

impl Remedy {
    fn of(advice: &'static str, lines: impl Into<String>) -> Self {
        Self { advice, lines: Some(lines.into()) }
    }

    fn without_lines(advice: &'static str) -> Self {
        Self { advice, lines: None }
    }

    fn for_path(pattern: &str, site: &Site) -> Self {
        let example = pattern.replace("?*", "?").replace('*', "x");
        let target = Target::new(example.as_bytes(), site.policy.case);
        if site.policy.wildcard_disallows(&target) {
            return Self::for_browsers(
                "robots.txt disallows this. To hold robots under a browser's name to that, add to the site's file:",
                site,
            );
        }
        if matches!(pattern, "/" | "/*" | "/robots.txt") || is_asset(&target) {
            return Self::of(
                "Search engines need these. To slow the other robots down, add to the site's file:",
                rate_for("\"ai\", \"crawler\""),
            );
        }
        let advice = "If no search engine needs these pages, add under `User-agent: *` in robots.txt:";
        Self::of(advice, format!("Disallow: {pattern}"))
    }

    fn for_agent(header: &str, site: &Site, registry: &Registry) -> Self {
        let identity = registry.identify(header.as_bytes());
        let binding = site.policy.rules.as_ref().and_then(|rules| rules.bind(&identity, &site.policy.wildcard));
        let own_name = identity.name.filter(|name| identity.entry.is_some() || is_own_name(name));
        match (identity.class, own_name) {
            _ if binding.is_some_and(|binding| binding.group.shuts_out()) => {
                Self::without_lines("robots.txt shuts it out, so it costs the origin nothing while that is enforced.")
            }
            (Class::Browser, _) => Self::for_browsers(
                "People send this header too. To check browsers on disallowed paths, add to the site's file:",
                site,
            ),
            (Class::Ai | Class::Crawler, Some(name)) => {
                Self::of("To shut it out, add to robots.txt:", format!("User-agent: {name}\nDisallow: /"))
            }
            (class, _) => Self::of(
                "To slow down each client of its class, add to the site's file:",
                rate_for(&format!("\"{class}\"")),
            ),
        }
    }

    fn for_browsers(advice: &'static str, site: &Site) -> Self {
        match site.config.browser_check {
            None => Self::of(advice, "[browser_check]\nwhen = \"always\""),
            Some(_) => Self::of(
                "The browser check is on. To give a crowd fewer disallowed pages, set in the site's file:",
                "[crowd]\ndisallowed_rate = \"10/1m\"",
            ),
        }
    }

    fn for_network(item: &TopItem, site: &Site) -> Self {
        let Some(network) = item.network.filter(|network| is_public(network.addr())) else {
            return Self::without_lines("This network is not public. If it is a proxy's, add it to `trusted_proxies`.");
        };
        if [network.network(), network.broadcast()].iter().all(|end| site.denies(*end)) {
            return Self::without_lines("The site denies this network.");
        }
        let advice = match item.name.starts_with("AS") {
            true => {
                "This is one of its networks. If neither your visitors nor your CDN are in it, add to the site's file:"
            }
            false => "If neither your visitors nor your CDN are in it, add to the site's file:",
        };
        Self::of(advice, format!("[deny]\naddresses = [\"{network}\"]"))
    }
}

fn rate_for(classes: &str) -> String {
    format!("[[rates]]\nclasses = [{classes}]\nrate = \"60/1m\"")
}

pub fn top_tables(lists: &ListsReport) -> Markup {
    let (requests, has_time) = (lists.all.requests, lists.all.origin_seconds > 0.0);
    html! {
        .lists {
            @for list in lists.shown.iter().filter(|list| !list.items.is_empty()) {
                table {
                    tr { th { (list.title) } th.n { "Requests" } @if has_time { th.n { "Origin time" } } }
                    @for (item, remedy) in &list.items {
                        tr {
                            td { details {
                                summary { code { @if item.name.is_empty() { "(none)" } @else { (item.name) } } }
                                p.dim { (with_code(remedy.advice)) }
                                @if let Some(lines) = &remedy.lines { pre { (lines) } }
                            } }
                            td.n { (grouped(item.requests)) " " span.dim { (percent(item.requests, requests)) } }
                            @if has_time { td.n { (duration(item.origin_seconds)) } }
                        }
                    }
                }
            }
        }
    }
}
