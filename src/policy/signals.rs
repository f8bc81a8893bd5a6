//! Whether a site's content signals shut out a crawler, and what is likely to be wrong with them.

use super::rules::Rules;
use crate::client::{Class, Entry, Registry};
use crate::diagnostic::{Code, Severity};
use crate::robots::{ContentUse, Group, Line, MAX_SIGNALS, Notice, Signal, Target};

/// The line that refuses a crawler: every one of its purposes must be forbidden for the path.
pub(super) fn refusing_signal(group: &Group, entry: &Entry, target: &Target) -> Option<Line> {
    target.forms().find_map(|path| forbids_all_purposes(group, entry, path))
}

fn forbids_all_purposes(group: &Group, entry: &Entry, path: &[u8]) -> Option<Line> {
    let mut lines = entry.purposes.iter().map(|purpose| group.forbids(path, purpose.content_use()?));
    let first = lines.next()??;
    lines.all(|line| line.is_some()).then_some(first)
}

/// For a site that enforces signals. `wildcard` has the classes to which `*` applies.
pub(super) fn lint_signals(rules: &Rules, wildcard: &[Class], registry: &Registry) -> Vec<Notice> {
    let robots = &rules.robots;
    let warning = |line, message: &str, help: &str| Notice::warning(Code::Signal, line, message, help);
    let first_group = robots.first_named_line().unwrap_or(Line::MAX);
    let skipped = robots.skipped_signals().iter().map(|line| match *line < first_group {
        true => warning(
            *line,
            "this signal comes before any `User-agent` line, so it refuses nobody",
            "move it into a group",
        ),
        false => warning(*line, &format!("a file may have {MAX_SIGNALS} signals; this one is skipped"), "remove some"),
    });
    let mut notices: Vec<Notice> = skipped.collect();
    for signal in robots.signals().iter().filter(|signal| !signal.is_understood()) {
        let help = "write `Content-Signal: search=yes, ai-train=no` or `Content-Usage: search=y, train-ai=n`";
        notices.push(warning(signal.line, "this signal is not understood, so it refuses nobody", help));
    }
    let Some(general) = robots.wildcard() else { return notices };
    for entry in registry.entries() {
        let Some(line) = forbids_all_purposes(general, entry, b"/") else { continue };
        let own = rules.bind(&registry.identify(entry.name.as_bytes()), &[]).map(|binding| binding.group);
        if let Some(own) = own.filter(|own| own.signals().next().is_none() && !own.shuts_out()) {
            let message =
                format!("{} obeys only this group, so the signal on line {line} does not apply to it", entry.name);
            notices.push(warning(own.line, &message, "repeat the signal in this group, or give it one of its own"));
        }
    }
    let for_assistants = general.signals().find(|signal: &&Signal| signal.forbids(ContentUse::AiInput));
    if let Some(signal) = for_assistants.filter(|_| !wildcard.contains(&Class::Fetcher)) {
        let message = "assistants such as ChatGPT-User are fetchers, to which `*` does not apply on this site";
        let notice = warning(signal.line, message, "to refuse them, add \"ai-input\" to robots_add");
        notices.push(Notice { severity: Severity::Note, ..notice });
    }
    notices
}
