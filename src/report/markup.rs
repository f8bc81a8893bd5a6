//! What all parts of a page share: its frame, small pieces of HTML, and its links.

use std::time::Duration;

use jiff::Timestamp;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use crate::text::grouped;

pub fn document(title: &str, subtitle: Markup, content: Markup) -> String {
    let markup = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) }
                link rel="icon" href="data:,";
                style { (PreEscaped(include_str!("page.css"))) }
            }
            body {
                header { h1 { (title) } p.dim { (subtitle) } }
                main { (content) }
                footer.dim { "robotgate " (env!("CARGO_PKG_VERSION")) }
            }
        }
    };
    markup.into_string()
}

/// Shows the parts between backticks as code.
pub fn with_code(sentence: &str) -> Markup {
    html! { @for (place, part) in sentence.split('`').enumerate() { @if place % 2 == 1 { code { (part) } } @else { (part) } } }
}

pub fn tile(count: u64, label: &str) -> Markup {
    html! { div { b { (grouped(count)) } (label) } }
}

pub fn blank_if_zero(count: u64) -> String {
    if count == 0 { String::new() } else { grouped(count) }
}

pub fn height(count: u64, peak: u64) -> String {
    format!("height:{:.1}%", count as f64 * 100.0 / peak.max(1) as f64)
}

pub fn minute(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M").to_string()
}

pub fn second(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// What the operator has asked the status page for, and the links that change it.
#[derive(Clone)]
pub struct View {
    pub site: Option<String>,
    /// As it was written, such as `7d`.
    pub period: Option<String>,
    pub query: Option<String>,
    pub started: Timestamp,
    pub is_in_a_fleet: bool,
    pub keep_addresses: Duration,
}

impl View {
    pub const DEFAULT_PERIOD: &str = "30d";

    pub fn period(&self) -> &str {
        self.period.as_deref().unwrap_or(Self::DEFAULT_PERIOD)
    }

    pub(super) fn of_site(&self, site: Option<&str>) -> Self {
        Self { site: site.map(Into::into), query: None, ..self.clone() }
    }

    pub(super) fn of_period(&self, period: &str) -> Self {
        Self { period: Some(period.into()), query: None, ..self.clone() }
    }

    /// On all sites, since a customer seldom says which one it was.
    pub(super) fn searching(&self, query: &str) -> Self {
        Self { query: Some(query.into()), site: None, ..self.clone() }
    }

    /// It is relative, so that it works below a front end's path.
    pub(super) fn link(&self) -> String {
        let pairs = [("site", &self.site), ("period", &self.period), ("q", &self.query)];
        let given = pairs.into_iter().filter_map(|(key, value)| Some((key, value.as_ref()?)));
        format!("?{}", url::form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish())
    }
}
