//! The drafted robots.txt, and what it would have spared.

use std::fmt::Write;

use anyhow::{Result, ensure};
use percent_encoding::{CONTROLS, percent_encode};
use serde::Serialize;

use super::choice::{Choice, Rule, choose};
use super::sample::{Cost, Sample};
use super::urls::{Findings, Urls};
use super::{paths, queries};
use crate::client::{Class, Registry};
use crate::policy::Rules;
use crate::robots::{Case, Group, Robots};
use crate::text::{counted, grouped, percent, printable, span};

const LEAST_REQUESTS: u64 = 100;
const MAX_FAMILIES_NAMED: usize = 3;

#[derive(Serialize)]
pub struct Draft {
    pub robots_txt: String,
    pub rules: Vec<Rule>,
    /// All requests of the log.
    pub all: Cost,
    /// Those that the whole file would have refused with 403, under a site's default settings.
    pub spared: Cost,
    /// The log was longer than the sample, so all figures but `all` are estimates.
    pub is_estimate: bool,
    /// Sentences.
    pub remarks: Vec<String>,
}

impl Draft {
    /// `own` is the site's file, and `wildcard` has the classes that `*` binds.
    pub fn new(sample: &Sample, own: Option<&Robots>, registry: &Registry, wildcard: &[Class]) -> Result<Self> {
        let requests = sample.all.requests as u64;
        ensure!(
            requests >= LEAST_REQUESTS,
            "the log is too short to judge: it has {}, and a draft needs {LEAST_REQUESTS}; name the rotated logs too",
            counted(requests, "request")
        );
        let urls = Urls::new(sample);
        let mut findings = Findings::new(urls.all.len());
        let year = jiff::tz::TimeZone::UTC.to_datetime(sample.last_time).year().unsigned_abs().into();
        paths::find(&urls, year, &mut findings);
        queries::find(&urls, year, &mut findings);
        let choice = choose(&urls, &findings, own.and_then(Robots::wildcard));

        let lines: String = choice.rules.iter().map(|rule| lines_of(rule, urls.robots, sample.is_whole())).collect();
        let robots_txt = joined(own, &lines);
        let rules_of = |text: &[u8]| Rules::new(text.to_vec().into(), Case::Sensitive, registry);
        let rules = rules_of(robots_txt.as_bytes());
        let spared = spared_by(&rules, sample, registry, wildcard);
        let spared_before = own.map(|own| spared_by(&rules_of(own.text()), sample, registry, wildcard));
        let remarks = remarks(&choice, &rules.robots, spared, spared_before, &urls);
        Ok(Self { robots_txt, rules: choice.rules, all: sample.all, spared, is_estimate: !sample.is_whole(), remarks })
    }
}

fn spared_by(rules: &Rules, sample: &Sample, registry: &Registry, wildcard: &[Class]) -> Cost {
    let mut spared = Cost::default();
    for request in sample.others.requests.iter().filter(|request| !request.target.starts_with(b"/robots.txt")) {
        let binding = rules.bind(&registry.identify(&request.user_agent), wildcard);
        if binding.is_some_and(|binding| binding.group.disallows_as_sent(&request.target, Case::Sensitive)) {
            spared += Cost::of(request.bytes, request.origin_time, sample.others.weight());
        }
    }
    spared
}

fn lines_of(rule: &Rule, robots: Cost, is_exact: bool) -> String {
    let (requests, seconds) = (rule.cost.requests.round() as u64, rule.cost.origin_seconds.round() as u64);
    let (about, at_least) = if is_exact { ("", "") } else { ("about ", "at least ") };
    let mut lines = format!(
        "# {}: robots made {about}{} ({} of theirs) for {at_least}{}",
        rule.kind.description(),
        counted(requests, "request"),
        percent(requests, robots.requests as u64),
        counted(rule.urls as u64, "URL")
    );
    lines += &if seconds > 0 { format!(", which took {}.\n", span(seconds)) } else { ".\n".into() };
    // Some parsers take the first line that matches.
    for path in &rule.allow {
        _ = writeln!(lines, "# People arrive on this one from search engines.\nAllow: {path}");
    }
    lines + "Disallow: " + &rule.disallow + "\n"
}

/// The new lines go into the site's own group for `*`, since some crawlers read only the first such group.
fn joined(own: Option<&Robots>, lines: &str) -> String {
    let text = own.map(|own| as_utf8(own.text())).unwrap_or_default();
    let line_break = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let mut own_lines: Vec<&str> =
        crate::text::split_lines(text.as_bytes()).filter_map(|line| str::from_utf8(line).ok()).collect();
    own_lines.pop_if(|last| last.is_empty());
    match (own.and_then(end_of_wildcards_names), lines) {
        (_, "") if !own_lines.is_empty() => return text,
        (_, "") => own_lines.extend(["User-agent: *", "Disallow:"]),
        (Some(place), _) => {
            // It says that nothing is disallowed.
            let is_empty_rule = |line: &&str| line.trim().eq_ignore_ascii_case("disallow:");
            let replaced = usize::from(own_lines.get(place).is_some_and(is_empty_rule));
            own_lines.splice(place..place + replaced, lines.lines());
        }
        (None, _) => {
            own_lines.extend(own_lines.last().filter(|last| !last.is_empty()).map(|_| ""));
            own_lines.extend(["User-agent: *"].into_iter().chain(lines.lines()));
        }
    }
    own_lines.join(line_break) + line_break
}

/// In a rule, a byte in another encoding means the same as its escape.
fn as_utf8(text: &[u8]) -> String {
    text.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), percent_encode(chunk.invalid(), CONTROLS))).collect()
}

/// The number of the last `User-agent` line of the first group that has `*`.
fn end_of_wildcards_names(own: &Robots) -> Option<usize> {
    let names: Vec<_> = own.user_agent_values().collect();
    let first = names.iter().position(|(_, name)| name == "*")?;
    let is_directive = |line| !own.quote(line).split('#').next().unwrap_or_default().trim().is_empty();
    let mut last = names[first].0;
    for (line, _) in &names[first + 1..] {
        if (last + 1..*line).any(is_directive) {
            break;
        }
        last = *line;
    }
    Some(last as usize)
}

/// `spared_before` is present if the site has a file of its own.
fn remarks(choice: &Choice, drafted: &Robots, spared: Cost, spared_before: Option<Cost>, urls: &Urls) -> Vec<String> {
    let left = choice.left_for_arrivals.iter().take(MAX_FAMILIES_NAMED).map(|(pattern, count)| {
        format!(
            "There is no rule for {pattern}, since people arrive on {} there from search engines.",
            counted(*count as u64, "page")
        )
    });
    let mut remarks: Vec<String> = left.collect();
    if choice.rules.is_empty() {
        let which = if spared_before.is_some() { "that the file allows" } else { "in this log" };
        let apart = if remarks.is_empty() { "" } else { "other " };
        remarks
            .push(format!("No rule is added, since no {apart}endless or costly URLs were found among those {which}."));
        return remarks;
    }
    let spared_before = spared_before.unwrap_or_default().requests;
    if spared_before > 0.0 {
        let requests = counted(spared_before.round() as u64, "request");
        remarks.insert(0, format!("Without the new rules, it would have been spared {requests}."));
    }
    let examples: Vec<_> = choice.rules.iter().map(|rule| rule.disallow.replace('*', "x").replace('$', "")).collect();
    let lacks_a_rule =
        |group: &Group| examples.iter().any(|example| !group.disallows_as_sent(example.as_bytes(), Case::Sensitive));
    let with_other_rules = drafted.groups().filter(|group| group.name != "*" && lacks_a_rule(group));
    let names: Vec<_> = with_other_rules.map(|group| printable(group.name.as_bytes(), 40).into_owned()).collect();
    if let Some(first) = names.first() {
        remarks.push(format!(
            "The new rules do not apply to a crawler with a group of its own, such as {first}. The file has {}.",
            grouped(names.len() as u64)
        ));
    }
    let covered: f64 = choice.rules.iter().map(|rule| rule.cost.requests).sum();
    if covered > 1.1 * (spared.requests - spared_before) {
        remarks.push(format!(
            "The new rules cover {} by robots. That may include scripts, and scrapers under a browser's name, which robotgate \
             holds to `User-agent: *` only during a crowd or with the browser check.",
            counted(covered.round() as u64, "request")
        ));
    }
    if !urls.all.iter().any(|url| url.arrival.is_some()) {
        remarks.push("The log shows nobody arriving from a search engine, so check that no rule hides a page that should be found.".into());
    }
    remarks
}
