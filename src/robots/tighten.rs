//! Joins what several files say to one crawler, so that no later file frees it from an earlier one.

use super::file::Robots;
use super::groups::Group;
use super::matcher::Matcher;
use super::rule::{Line, Rule};
use super::signal::Signal;
use super::starred::Effort;
use super::timing::Timing;

/// A line of one of the joined files, which are counted from 0.
#[derive(Clone, Copy)]
pub struct JoinedLine {
    pub file: u16,
    pub line: Line,
    is_allow_rule: bool,
}

/// The lines of one group. The site's own can be a million, so a rule's pattern is read again when it is needed.
#[derive(Default)]
pub struct JoinedGroup<'a> {
    files: Vec<&'a Robots>,
    pub rules: Vec<JoinedLine>,
    /// Timing lines and signals.
    pub other_lines: Vec<JoinedLine>,
    timing: Timing,
    has_signals: bool,
    /// Lines that could have freed the crawler.
    pub left_out: Vec<JoinedLine>,
}

impl<'a> JoinedGroup<'a> {
    /// `group` is the one that `file` has for the crawler.
    pub fn tighten(&mut self, file: &'a Robots, group: Option<&Group>) {
        let number = self.files.len() as u16;
        self.files.push(file);
        let Some(group) = group else { return };
        let joined = |line| JoinedLine { file: number, line, is_allow_rule: false };
        let joined_rule = |rule: &Rule| JoinedLine { is_allow_rule: rule.allow, ..joined(rule.line) };
        if self.rules.is_empty() {
            self.rules.extend(file.rules_of(group).map(|rule| joined_rule(&rule)));
        } else {
            self.add_rules(&file.rules_of(group).collect::<Vec<_>>(), group, joined_rule);
        }
        let stricter = group.timing.stricter_than(&self.timing);
        self.other_lines.extend(stricter.lines().map(joined));
        self.timing.merge(&stricter);
        self.add_signals(group.signals(), joined);
    }

    fn add_rules(&mut self, new: &[Rule], of_group: &Group, joined: impl Fn(&Rule) -> JoinedLine) {
        if new.is_empty() {
            return;
        }
        let may_free = self.which_may_free(new);
        // An earlier Allow would outrank a shorter Disallow that is new.
        let files = &self.files;
        self.rules
            .retain(|line| !line.is_allow_rule || !of_group.disallows(&rule_at(files, line).pattern.typical_path()));
        for (rule, may_free) in new.iter().zip(may_free) {
            if !may_free {
                self.rules.push(joined(rule));
            } else if new.iter().any(|other| !other.allow && may_outrank(rule, other)) {
                self.left_out.push(joined(rule));
            }
        }
    }

    /// Between plain rules one path tells. Where either has a star, any overlap counts.
    fn which_may_free(&self, new: &[Rule]) -> Vec<bool> {
        let (mut may_free, earlier) =
            (vec![false; new.len()], || self.rules.iter().map(|line| rule_at(&self.files, line)));
        let allows: Vec<(usize, &Rule)> = new.iter().enumerate().filter(|(_, rule)| rule.allow).collect();
        if allows.is_empty() {
            return may_free;
        }
        let Some(matcher) = Matcher::of(earlier()) else { return may_free };
        for (at, allow) in &allows {
            let hit = matcher.longest_match(&allow.pattern.typical_path(), &mut Effort::default());
            may_free[*at] = hit.is_some_and(|hit| !hit.allows());
        }
        let not_plain: Vec<(usize, &Rule)> =
            allows.iter().copied().filter(|(_, rule)| !rule.pattern.is_plain()).collect();
        for disallow in earlier().filter(|rule| !rule.allow) {
            for (at, allow) in if disallow.pattern.is_plain() { &not_plain } else { &allows } {
                may_free[*at] = may_free[*at] || may_outrank(allow, &disallow);
            }
        }
        may_free
    }

    /// A signal with a path hides the shorter ones, so it is safe only where there are no others.
    fn add_signals<'s>(&mut self, signals: impl Iterator<Item = &'s Signal>, joined: impl Fn(Line) -> JoinedLine) {
        let had_signals = self.has_signals;
        for signal in signals {
            let is_safe = !had_signals || !signal.has_path() && signal.forbids_anything();
            let lines = if is_safe { &mut self.other_lines } else { &mut self.left_out };
            lines.push(joined(signal.line));
            self.has_signals = true;
        }
    }
}

fn rule_at(files: &[&Robots], joined: &JoinedLine) -> Rule {
    let mut rules = files[usize::from(joined.file)].rules_in(joined.line..joined.line + 1);
    rules.next().expect("the line was read as a rule before")
}

fn may_outrank(allow: &Rule, disallow: &Rule) -> bool {
    allow.pattern.length >= disallow.pattern.length && allow.pattern.may_overlap(&disallow.pattern)
}
