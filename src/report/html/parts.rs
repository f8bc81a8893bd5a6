//! Small parts that all pages use.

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
