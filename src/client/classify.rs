//! From the evidence in a header to a class and a name: by the registry, or else by the general rules.

use std::ops::Range;

use super::cache::cached_identity;
use super::class::Class;
use super::entry::Entry;
use super::exceptions::is_vendors_sdk;
use super::hint::Hint;
use super::identity::{Basis, Identity, Serial};
use super::rules;
use super::rules::Finding;
use super::scan::{Evidence, Scanner};
use super::user_agent::{UserAgent, contains_ignore_case};

#[derive(Debug)]
pub struct Classifier {
    scanner: Scanner,
    serial: Serial,
}

impl Classifier {
    pub fn new(entries: &[Entry]) -> Self {
        Self { scanner: Scanner::new(entries), serial: Serial::default() }
    }

    pub fn identify<'a>(&self, user_agent: &'a [u8], entries: &'a [Entry]) -> Identity<'a> {
        let header = UserAgent::new(user_agent);
        cached_identity(self.serial, entries, header.0, || self.work_out(header, entries))
    }

    fn work_out<'a>(&self, header: UserAgent<'a>, entries: &'a [Entry]) -> Identity<'a> {
        let evidence = self.scanner.scan(header, entries);
        let identity = |class, name, entry, basis| Identity {
            header: header.0,
            class,
            name,
            entry,
            basis,
            has_browser_header: evidence.has_browser_header(),
            has_device_or_app: evidence.has_device_or_app(),
            serial: Serial::default(),
        };
        let listed = |entry: &'a Entry| identity(entry.class, Some(&*entry.name), Some(entry), Basis::Registry);
        if let Some((entry, _)) = evidence.known.or(evidence.shared)
            && is_vendors_sdk(header, &entry.name)
        {
            return identity(Class::Script, None, None, Basis::Word(0, entry.name.len()));
        }
        if let Some((entry, _)) = evidence.known {
            return listed(entry);
        }
        let finding = rules::apply(header, &evidence);
        // Pinterest's fetcher opens with that name, while its app adds it to a browser's header.
        if let Some((entry, start)) = evidence.shared
            && finding.class != Class::Browser
            && header.introduces(start)
        {
            return listed(entry);
        }
        if let Some((entry, start)) = evidence.script
            && script_is_the_client(header, &evidence, &finding, entry, start)
        {
            return listed(entry);
        }
        let has_name = matches!(finding.class, Class::Crawler | Class::Fetcher);
        let name = if has_name { own_name(header, &evidence, finding.word) } else { None };
        identity(finding.class, name, None, finding.basis)
    }
}

/// Whether a known tool or library speaks for itself, and not for a crawler or an app that was built with it.
fn script_is_the_client(
    header: UserAgent,
    evidence: &Evidence,
    finding: &Finding,
    script: &Entry,
    start: usize,
) -> bool {
    match finding.basis {
        Basis::Word(from, to) if finding.word.is_some() => {
            let word = String::from_utf8_lossy(&header.0[from..to]);
            finding.class == Class::Script || contains_ignore_case(script.name.as_bytes(), &word)
        }
        // A tool's header often has its home page in it, and no word in that URL outranks the registry.
        Basis::Word(..) | Basis::Contact | Basis::RobotPage | Basis::Compatible => header.introduces(start),
        _ => start == 0 || !evidence.has(Hint::App) && header.comment(start).is_none(),
    }
}

/// What an unknown client calls itself.
fn own_name<'a>(header: UserAgent<'a>, evidence: &Evidence, telling: Option<Range<usize>>) -> Option<&'a str> {
    if let Some(name) = telling.and_then(|telling| name_around(header, telling)) {
        return Some(name);
    }
    if let Some(name) = evidence.compatible_name(header) {
        return Some(name);
    }
    if let Some(first) = header.name(header.word(&(0..0)))
        && !first.eq_ignore_ascii_case("mozilla")
    {
        return Some(first);
    }
    header.name(header.word(&evidence.word(Hint::Domain)?))
}

fn name_around<'a>(header: UserAgent<'a>, telling: Range<usize>) -> Option<&'a str> {
    let mut word = header.word(&telling);
    // In "Example Crawler", the word that tells is not the one that names.
    if word.len() <= telling.len() + 2 && header.0[..word.start].ends_with(b" ") {
        let previous = header.word(&(word.start - 1..word.start - 1));
        word.start = header.name(previous.clone()).map_or(word.start, |_| previous.start);
    }
    header.name(word)
}
