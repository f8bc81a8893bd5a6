//! Refused clients that are people, act for people, or bring them. An operator must see these first.

use std::cmp::Reverse;
use std::sync::Arc;

use serde::Serialize;

use super::crawlers::CrawlerReport;
use crate::client::Class;
use crate::text::counted;

#[derive(Clone, Serialize)]
pub struct Harmed {
    pub name: Arc<str>,
    pub class: Class,
    /// Refused, or only observed. Those of impostors are left out.
    pub requests: u64,
    pub observed: u64,
    pub shed: u64,
    pub most_by: Option<String>,
}

impl Harmed {
    /// People, then search engines, then tools, and each of those by how much was refused.
    pub fn among(crawlers: &[CrawlerReport]) -> Vec<Self> {
        let wanted = crawlers.iter().filter(|crawler| !matches!(crawler.class, Class::Ai | Class::Crawler));
        let mut harmed: Vec<Self> = wanted.map(Self::new).filter(|harmed| harmed.requests > 0).collect();
        harmed.sort_by_key(|harmed| {
            (harmed.class != Class::Browser, harmed.class != Class::Search, Reverse(harmed.requests))
        });
        harmed
    }

    fn new(crawler: &CrawlerReport) -> Self {
        let requests = crawler.refused.total().saturating_sub(crawler.refused_impostors);
        let of_its_own = crawler.broken.iter().filter(|line| line.count > line.impostors);
        Self {
            name: Arc::clone(&crawler.name),
            class: crawler.class,
            requests,
            observed: crawler.observed.total().min(requests),
            shed: crawler.shed.min(requests),
            most_by: of_its_own.min_by_key(|line| Reverse(line.count - line.impostors)).map(|line| line.place.title()),
        }
    }

    /// Such as `Googlebot (search): 2 requests`.
    pub fn summary(&self) -> String {
        let class = if *self.name == *self.class.unnamed() { String::new() } else { format!(" ({})", self.class) };
        format!("{}{class}: {}", self.name, counted(self.requests, "request"))
    }
}
