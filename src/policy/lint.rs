//! What is well formed in a robots.txt, and yet unlikely to be what its author wants enforced.

use std::collections::{BTreeMap, HashSet};

use super::rules::{Binding, BoundAs, Rules, is_google_name, lint_signals};
use super::site_policy::Policy;
use crate::client::{Class, Entry, Registry, Unenforceable, unenforceable};
use crate::diagnostic::{Code, Severity};
use crate::robots::{Effort, Group, Line, MINUTES_PER_DAY, Notice, Rule, google_token};
use crate::text::{counted, grouped, span};
use crate::time::SECOND;

/// The engines that a message names. Googlebot is first since it reads no timing line at all.
const ENGINES: [&str; 5] = ["Googlebot", "bingbot", "Applebot", "YandexBot", "Baiduspider"];

/// So many of the `*` group's rules are looked for in a named group.
const RULES_COMPARED: usize = 50;

/// Comparing spellings is slow, and a longer list is generated anyway.
const NAMES_COMPARED: usize = 2000;

const MAX_WORDS_IN_A_NAME: usize = 5;

/// The parser's findings and the linter's, in the order of their lines.
pub fn lint(policy: &Policy, rules: &Rules, registry: &Registry, verifying: bool) -> Vec<Notice> {
    let mut notices = rules.robots.notices().to_vec();
    let lists = rules.robots.user_agent_values().take(NAMES_COMPARED);
    let lists: Vec<Notice> = lists.filter_map(|(line, value)| list_of_names(line, &value, registry)).collect();
    let lines_with_lists: HashSet<Line> = lists.iter().map(|notice| notice.line).collect();
    let named =
        rules.robots.named().iter().take(NAMES_COMPARED).filter(|group| !lines_with_lists.contains(&group.line));
    notices.extend(named.filter_map(|group| odd_name(group, registry)).chain(lists));
    notices.extend(dropped_wildcard_rules(rules, registry, &policy.wildcard));
    notices.extend(cancelled_rules(rules));
    notices.extend(search_engines_caught_by_a_word(policy, rules, registry));
    if !policy.spare_search_engines {
        notices.extend(slowed_search_engines(policy, rules, registry));
    }
    if policy.enforces_signals {
        notices.extend(lint_signals(rules, &policy.wildcard, registry));
    }
    if !verifying {
        notices.extend(open_budget(policy, rules, registry));
    }
    notices.sort_by_key(|notice| notice.line);
    notices
}

/// A group that would let an obedient crawler walk into a trap, if any does. `None` inside is the lack of a `*` group.
pub fn group_allowing<'a>(trap: &str, rules: &'a Rules, registry: &Registry) -> Option<Option<&'a Group>> {
    let (groups, paths) = (rules.robots.compiled(), [trap.to_owned(), format!("{trap}?k=0")]);
    let allows = |group: Group| {
        unenforceable(&group.name, registry).is_none()
            && paths.iter().any(|path| !disallows(&group, path.as_bytes(), rules))
    };
    let first_that_allows =
        || groups.places().find(|place| allows(groups.build(*place))).map(|place| groups.get(place));
    groups.wildcard().map_or(Some(None), |_| first_that_allows().map(Some))
}

fn disallows(group: &Group, path: &[u8], rules: &Rules) -> bool {
    group.disallows_as_sent(path, rules.robots.case())
}

/// `value` is that of a `User-agent` line.
fn list_of_names(line: Line, value: &str, registry: &Registry) -> Option<Notice> {
    // In brackets, a crawler's header may say which others it is like.
    let words = value.split('(').next()?.split([' ', ',', ';', '|', '&', '+', '/', '"', '\u{a0}']);
    let words: Vec<&str> = words.filter(|word| !word.is_empty()).collect();
    let is_known = |name: &String| registry.entry(name).is_some() || registry.is_usage_only(name);
    let looks_like_a_name = |word: &str| {
        word == "*" || word.len() > 5 && word.to_ascii_lowercase().ends_with("bot") || registry.is_fallback(word)
    };
    let (mut names, mut rest) = (Vec::<String>::new(), &words[..]);
    while words.len() > 1 && !rest.is_empty() {
        let longest =
            (1..=rest.len().min(MAX_WORDS_IN_A_NAME)).rev().map(|count| rest[..count].join(" ")).find(is_known);
        let name = longest.or_else(|| looks_like_a_name(rest[0]).then(|| rest[0].into()));
        rest = &rest[name.as_ref().map_or(1, |name| name.split(' ').count())..];
        names.extend(name.filter(|name| !names.iter().any(|earlier| earlier.eq_ignore_ascii_case(name))));
    }
    let [first, second, ..] = &names[..] else { return None };
    let message = format!("a `User-agent` line holds one name, so this one does not bind both {first} and {second}");
    Some(Notice::warning(Code::UnenforceableName, line, message, "give each crawler a `User-agent` line of its own"))
}

fn odd_name(group: &Group, registry: &Registry) -> Option<Notice> {
    let name = &group.name;
    if let Some(token) = google_token(name, |word| is_google_name(word, registry)) {
        let message = format!("Google reads this name as {token}, so the group binds every request of {token}");
        return Some(Notice::warning(Code::MisspeltName, group.line, message, format!("write `User-agent: {token}`")));
    }
    let (code, message, help) = match unenforceable(name, registry) {
        Some(Unenforceable::UsageOnly) => {
            let message = format!("{name} only says how your pages may be used, so this group refuses no request");
            let notice =
                Notice::warning(Code::UnenforceableName, group.line, message, "keep it: its operator reads it");
            return Some(Notice { severity: Severity::Note, ..notice });
        }
        Some(Unenforceable::Boilerplate) => (
            Code::UnenforceableName,
            "this is a browser's header or a word from one, so it binds nobody".into(),
            "name the crawler alone, as in `User-agent: ExampleBot`".into(),
        ),
        None if has_a_stray_character(name) => (
            Code::UnenforceableName,
            "this name has a character that is not ASCII, so it does not bind the crawler that it seems to".into(),
            "type the name again: pasted text can hold invisible characters and other kinds of hyphen".into(),
        ),
        None if name.contains([',', '*']) => (
            Code::UnenforceableName,
            "a name is taken whole: commas do not make a list, and `*` is no wildcard in it".into(),
            "give each crawler a `User-agent` line of its own".into(),
        ),
        None => {
            let meant = &likely_meant(name, registry)?.name;
            (
                Code::MisspeltName,
                format!("{name} is not a known crawler, and does not bind {meant}"),
                format!("did you mean `{meant}`?"),
            )
        }
    };
    Some(Notice::warning(code, group.line, message, help))
}

/// A name that is all in another script is meant so. A group's name has its invisible characters as escapes.
fn has_a_stray_character(name: &str) -> bool {
    name.contains(r"\u{") || !name.is_ascii() && name.contains(|letter: char| letter.is_ascii_alphabetic())
}

fn likely_meant<'a>(name: &str, registry: &'a Registry) -> Option<&'a Entry> {
    if registry.is_fallback(name) || registry.entry(name).is_some() {
        return None;
    }
    let letters = |name: &str| -> String {
        name.chars().filter(char::is_ascii_alphanumeric).map(|letter| letter.to_ascii_lowercase()).collect()
    };
    let written = letters(name);
    let mut prominent = registry.entries().iter().filter(|entry| entry.class.is_robot() && entry.operator.is_some());
    prominent.find(|entry| {
        let known = letters(&entry.name);
        // Short names are a letter apart by chance: BingBot and LingBot, DotBot and DocBot.
        let close = known.len() >= 9
            || known.len() >= 6 && entry.verifier.is_some() && known[..1] == written[..written.len().min(1)];
        known == written
            || close && known.len().abs_diff(written.len()) <= 1 && strsim::osa_distance(&known, &written) == 1
    })
}

/// A crawler obeys one group only, which surprises those who add a group to add a line.
fn dropped_wildcard_rules(rules: &Rules, registry: &Registry, bound: &[Class]) -> Vec<Notice> {
    let Some(wildcard) = rules.robots.wildcard().filter(|wildcard| !disallows(wildcard, b"/", rules)) else {
        return Vec::new();
    };
    let disallowing = rules.robots.rules_of(wildcard).filter(|rule| !rule.allow).take(RULES_COMPARED);
    let general: Vec<(Line, Vec<u8>)> = disallowing
        .map(|rule| (rule.line, rule.pattern.example()))
        .filter(|(_, path)| wildcard.disallows(path))
        .collect();
    let Some((first_line, _)) = general.first() else { return Vec::new() };

    // Groups for names that nobody knows are mostly jokes and old lists, unless they set a pace.
    let is_bound = |group: &&Group| match registry.entry(&group.name) {
        Some(entry) => bound.contains(&entry.class),
        None => registry.is_fallback(&group.name) || !group.timing.is_empty(),
    };
    let dropping = rules
        .robots
        .named()
        .iter()
        .take(NAMES_COMPARED)
        .filter(is_bound)
        .filter(|group| !group.opens_site && !general.iter().any(|(_, path)| group.disallows(path)));
    let notices = dropping.map(|group| {
        let message = format!(
            "{} obeys only its own group, so it may fetch what `*` disallows, as on line {first_line}",
            group.name
        );
        Notice::warning(
            Code::DropsWildcard,
            group.line,
            message,
            "repeat the `*` rules in this group, or add `Allow: /` to show that it is meant",
        )
    });
    notices.collect()
}

/// Blocks for one name merge, and Allow wins a tie. So a block that a CDN puts in front can undo the site's own.
fn cancelled_rules(rules: &Rules) -> Vec<Notice> {
    let groups = rules.robots.compiled();
    // By the end of each block: its lines from its first name on, and the place of that name.
    let mut blocks: BTreeMap<Line, (Line, usize)> = BTreeMap::new();
    for place in groups.places().take(NAMES_COMPARED) {
        for lines in groups.lines_for(place).take(NAMES_COMPARED) {
            let first = blocks.entry(lines.end).or_insert((lines.start, place));
            *first = (lines.start, place).min(*first);
            if blocks.len() > NAMES_COMPARED {
                blocks.pop_last();
            }
        }
    }
    let mut notices = Vec::new();
    for (end, (start, place)) in blocks {
        let (group, own_lines) = (groups.get(place), start..end);
        let name = &group.name;
        for rule in rules.robots.rules_in(own_lines.clone()).filter(|rule| !rule.allow).take(RULES_COMPARED) {
            let Some(allow) = cancelling_line(group, &rule).filter(|line| !own_lines.contains(line)) else { continue };
            let message = format!(
                "this rule has no effect: all groups for {name} are merged, and `{}` on line {allow} wins over it",
                rules.robots.quote(allow)
            );
            let help = format!("remove line {allow}; if a CDN adds that line, change its robots.txt setting");
            notices.push(Notice::warning(Code::CancelledRule, rule.line, message, help));
        }
    }
    notices.truncate(NAMES_COMPARED);
    notices
}

/// The Allow line that wins both for the shortest path of a rule and for a longer one.
fn cancelling_line(group: &Group, rule: &Rule) -> Option<Line> {
    let shortest = rule.pattern.example();
    let longer = [&shortest[..], b"~"].concat();
    let allowing = |path: &[u8]| group.longest_match(path, &mut Effort::default()).filter(|hit| hit.allows());
    if rule.pattern.matches(&longer) {
        allowing(&longer)?;
    }
    allowing(&shortest).map(|hit| hit.line())
}

/// Blocklists have names such as `Spider`, which is also a word in `Sogou web spider`.
fn search_engines_caught_by_a_word(policy: &Policy, rules: &Rules, registry: &Registry) -> Vec<Notice> {
    let mut by_line: BTreeMap<Line, Notice> = BTreeMap::new();
    for engine in registry.entries().iter().filter(|entry| entry.class == Class::Search) {
        let Some(Binding { group, bound_as }) =
            rules.bind(&registry.identify(engine.name.as_bytes()), &policy.wildcard)
        else {
            continue;
        };
        // The start of a name, such as `Yahoo` for `Yahoo! Slurp`, was chosen for that engine.
        let is_meant = engine.name.to_ascii_lowercase().starts_with(&group.name.to_ascii_lowercase());
        if bound_as == BoundAs::Named && !is_meant && disallows(group, b"/", rules) {
            let message =
                format!("{} is a general name, and it shuts out the search engine {}", group.name, engine.name);
            let help =
                format!("remove this line, or add a group for {} with the rules that you want for it", engine.name);
            by_line.entry(group.line).or_insert(Notice::warning(Code::GeneralName, group.line, message, help));
        }
    }
    by_line.into_values().collect()
}

fn slowed_search_engines(policy: &Policy, rules: &Rules, registry: &Registry) -> Vec<Notice> {
    let mut by_line: BTreeMap<Line, (Vec<&str>, String)> = BTreeMap::new();
    for engine in ENGINES {
        let Some(binding) = rules.bind(&registry.identify(engine.as_bytes()), &policy.wildcard) else { continue };
        let timing = &binding.group.timing;
        let is_spared = binding.bound_as == BoundAs::Wildcard && policy.spares_verified_search_engines;
        if is_spared || disallows(binding.group, b"/", rules) {
            continue;
        }
        let (open, closed): (Vec<u16>, Vec<u16>) =
            (0..MINUTES_PER_DAY).partition(|minute| timing.closed_by(*minute).is_none());
        if let Some((_, line)) = closed.first().and_then(|minute| timing.closed_by(*minute)) {
            let length = if closed.len() % 60 == 0 {
                counted(closed.len() as u64 / 60, "hour")
            } else {
                span(closed.len() as u64 * 60)
            };
            by_line
                .entry(line)
                .or_insert_with(|| (Vec::new(), format!("closed for {length} a day, with 503")))
                .0
                .push(engine);
        }
        let strictest: Vec<_> =
            open.iter().map(|minute| timing.limits(*minute).into_iter().max_by_key(|limit| limit.interval)).collect();
        let Some(slowest) = strictest.iter().flatten().max_by_key(|limit| limit.interval) else { continue };
        // Whoever gives bingbot or Baiduspider a rate by name has chosen it for that engine.
        if binding.bound_as != BoundAs::Wildcard && engine != ENGINES[0] {
            continue;
        }
        let limited = strictest.iter().flatten().count();
        let pages: f64 = strictest.iter().flatten().map(|limit| (SECOND * 60).ratio(limit.interval)).sum();
        let when = if limited == open.len() {
            "a day".into()
        } else {
            format!("in {} of each day", span(limited as u64 * 60))
        };
        let figure = if pages < 0.995 {
            "less than one page".into()
        } else {
            format!("at most {} pages", grouped(pages.round() as u64))
        };
        by_line
            .entry(slowest.line)
            .or_insert_with(|| (Vec::new(), format!("{figure} {when}, then 429")))
            .0
            .push(engine);
    }
    let help = "Google reads no timing line, and drops pages that answer 429 or 503 for days; keep such lines under `*`, and do not set spare_search_engines = false";
    let notices = by_line.into_iter().map(|(line, (engines, consequence))| {
        let others = if engines.len() > 1 { format!(" (so too {})", engines[1..].join(", ")) } else { String::new() };
        Notice::warning(Code::SlowsSearch, line, format!("{}: {consequence}{others}", engines[0]), help)
    });
    notices.collect()
}

fn open_budget(policy: &Policy, rules: &Rules, registry: &Registry) -> Option<Notice> {
    let charged = |entry: &&Entry| {
        let needs_a_switch = registry.ways_to_verify(entry).iter().any(|way| *way != "signatures");
        needs_a_switch
            && !registry.has_known_networks(entry)
            && !(policy.spare_search_engines && entry.class == Class::Search)
    };
    registry.entries().iter().filter(charged).find_map(|entry| {
        let timing = &rules.bind(&registry.identify(entry.name.as_bytes()), &policy.wildcard)?.group.timing;
        let line = [0]
            .into_iter()
            .chain(timing.rate_changes())
            .find_map(|minute| timing.limits(minute).first().map(|limit| limit.line))?;
        let message = format!("verification is off, so anyone who claims to be {} can spend its budget", entry.name);
        let notice = Notice::warning(
            Code::UnverifiedBudget,
            line,
            message,
            "switch on `ranges` or `dns` under [verify] in robotgate.toml",
        );
        Some(Notice { severity: Severity::Note, ..notice })
    })
}
