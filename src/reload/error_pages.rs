//! Tells a robots.txt from an error page that stands in its place.

use super::rules_versions::{is_sitemap, lines_not_understood};
use crate::policy::Rules;
use crate::robots::Robots;

/// Many origins send a true robots.txt as text/html, so the label alone does not decide.
pub fn is_html(rules: &Rules, labelled_html: bool) -> bool {
    // A script that has crashed often answers with a blank page.
    let is_blank = rules.bytes.trim_ascii().is_empty();
    rules.robots.is_html() || labelled_html && (is_blank || is_other_text(&rules.robots))
}

/// Whether this is JSON, prose or the like. A file that is empty or all comments is a robots.txt.
pub fn is_other_text(robots: &Robots) -> bool {
    let lines = || robots.lines().map(|line| robots.quote(line));
    // A named group alone proves nothing, since error pages repeat the request's User-Agent header.
    let has_sure_sign = robots.rule_count() > 0
        || robots.wildcard().is_some()
        || robots.groups().any(|group| !group.timing.is_empty())
        || lines().any(|line| is_sitemap(line.as_bytes()));
    if has_sure_sign {
        return false;
    }
    // The parser forgives a missing colon, and so takes "Host unreachable" for a directive.
    lines_not_understood(robots).next().is_some() || lines().any(|line| !line.contains(':'))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::robots::Case;

    fn is_other(text: &str) -> bool {
        is_other_text(&Robots::parse(text.as_bytes(), Case::Sensitive))
    }

    #[test]
    fn error_messages_are_no_robots_txt() {
        for text in [
            "{\n  \"error\": \"maintenance\"\n}",
            "[]",
            "Service temporarily unavailable",
            "# Sorry\nBack soon",
            "Host unreachable",
            "Request blocked.\nHost: example.org\nUser-Agent: robotgate/0.1.0",
            "\u{1f}\u{8b}\u{8}\0\0",
        ] {
            assert!(is_other(text), "{text}");
        }
    }

    #[test]
    fn a_file_without_rules_and_one_with_mistakes_still_are() {
        for text in [
            "",
            "\u{feff} \r\n",
            "# Welcome\n",
            "Sitemap: https://example.org/map.xml\nNoindex: /old",
            "Content-Signal: search=yes",
            "User-agent: GPTBot\nDisallow:",
            "Welcome!\nUser-agent: *\nDisallow:",
            "Warning: a script is out of date\nUser-agent: GPTBot\nCrawl-delay: 5",
        ] {
            assert!(!is_other(text), "{text}");
        }
    }
}
