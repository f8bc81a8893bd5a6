//! Patterns in a site's own file, such as its exempt paths.
//!
//! They are written as in robots.txt, but they are about the path. So by adding a query, a client can
//! neither meet an exemption, as in `/private?.css`, nor escape a rate.

use super::path::{Case, Target, split_query};
use super::rule::Pattern;

#[derive(Debug, Default)]
pub struct PathList(Vec<ListedPattern>);

#[derive(Debug)]
enum ListedPattern {
    /// `/api/` or `*.css$`.
    Path(Pattern),
    /// `*.css?` or `/feed?format=`: the first is all of the path, and the second starts at the `?`.
    PathAndQuery(Pattern, Pattern),
    /// `*format=rss`: it speaks of a query without saying where that starts.
    Anywhere(Pattern),
}

/// Where the `$` of a pattern about the path matches.
#[derive(Clone, Copy, PartialEq)]
enum Anchor {
    EndOfPath,
    /// So only a target without a query matches.
    EndOfQuery,
}

impl PathList {
    pub fn new<'a>(patterns: impl IntoIterator<Item = &'a str>, case: Case) -> Self {
        let parse = |pattern: &str| Pattern::parse(pattern.as_bytes(), case);
        let listed = patterns.into_iter().flat_map(|text| -> Vec<ListedPattern> {
            let whole = parse(text).with_other_spellings();
            if text.contains('?') {
                whole
                    .filter_map(Pattern::split_at_query)
                    .map(|(path, query)| ListedPattern::PathAndQuery(path, query))
                    .collect()
            } else if text.contains(['=', '&']) {
                whole.map(ListedPattern::Anywhere).collect()
            } else {
                whole.map(ListedPattern::Path).collect()
            }
        });
        Self(listed.collect())
    }

    /// Whether every form of the target is listed.
    pub fn contains(&self, target: &Target) -> bool {
        !self.0.is_empty() && target.always(|form| self.contains_form(form, Anchor::EndOfQuery))
    }

    /// Whether some form of the target is listed. For a list that restricts, which no spelling must get round.
    pub fn contains_any_form(&self, target: &Target) -> bool {
        !target.always(|form| !self.contains_form(form, Anchor::EndOfPath))
    }

    fn contains_form(&self, form: &[u8], anchor: Anchor) -> bool {
        let (path, query) = split_query(form);
        self.0.iter().any(|listed| match listed {
            ListedPattern::Path(pattern) => {
                (query.is_empty() || !pattern.anchored || anchor == Anchor::EndOfPath) && pattern.matches(path)
            }
            ListedPattern::PathAndQuery(of_path, of_query) => of_query.matches(query) && of_path.matches(path),
            ListedPattern::Anywhere(pattern) => pattern.matches(form),
        })
    }
}
