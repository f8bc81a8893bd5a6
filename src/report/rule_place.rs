//! Where a rule that has refused someone stands in robots.txt now. Edits move rules, and remove them.

use std::borrow::Cow;
use std::cell::OnceCell;

use foldhash::HashMap;
use serde::Serialize;

use crate::policy::Reason;
use crate::robots::Robots;

#[derive(Clone, Serialize)]
pub struct RulePlace {
    pub reason: Reason,
    /// Empty for a refusal by no line and no rate of the site's.
    pub rule: String,
    pub line: Option<u32>,
    /// Its number at the time, if it cannot be found now.
    pub former_line: Option<u32>,
}

pub struct RuleFinder<'a> {
    robots: Option<&'a Robots>,
    /// `None` for a text that several lines have.
    by_text: OnceCell<HashMap<Cow<'a, str>, Option<u32>>>,
}

impl<'a> RuleFinder<'a> {
    pub fn new(robots: Option<&'a Robots>) -> Self {
        Self { robots, by_text: OnceCell::new() }
    }

    pub fn place(&self, reason: Reason, rule: &str, line_then: Option<u32>) -> RulePlace {
        let line = line_then.and_then(|line| self.line_now(rule, line));
        RulePlace { reason, rule: rule.into(), line, former_line: line_then.filter(|_| line.is_none()) }
    }

    fn line_now(&self, rule: &str, line_then: u32) -> Option<u32> {
        let robots = self.robots?;
        if robots.place(line_then).is_some() && robots.quote(line_then) == rule {
            return Some(line_then);
        }
        let by_text = self.by_text.get_or_init(|| {
            let mut by_text = HashMap::default();
            for line in robots.lines() {
                by_text.entry(robots.quote(line)).and_modify(|only| *only = None).or_insert(Some(line));
            }
            by_text
        });
        *by_text.get(rule)?
    }
}

impl RulePlace {
    /// `line 4: Disallow: /x`, a rate of the site's, or else the reason.
    pub fn title(&self) -> String {
        match (self.line, self.former_line) {
            (Some(line), _) => format!("line {line}: {}", self.rule),
            (None, Some(_)) => format!("an earlier version's {}", self.rule),
            (None, None) if self.rule.is_empty() => self.reason.as_str().into(),
            (None, None) => format!("the site's rate {}", self.rule),
        }
    }
}
