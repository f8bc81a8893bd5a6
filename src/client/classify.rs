//! From the evidence in a header to a class and a name: by the registry, or else by the general rules.
//!
//! In doubt, a client that the registry lacks is not a crawler.

use std::ops::Range;

use super::class::Class;
use super::hint::{Hint, is_vendors_sdk};
use super::identity::{Basis, Entry, Identity, Serial, cached_identity, digest_of};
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
            digest: digest_of(header.0),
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
        let finding = by_general_rules(header, &evidence);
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

struct Finding {
    class: Class,
    basis: Basis,
    /// The word that decided, unless it is in a URL. The client's name is likely to be around it.
    word: Option<Range<usize>>,
}

/// The first rule that fits decides.
fn by_general_rules(header: UserAgent, evidence: &Evidence) -> Finding {
    let rules = Rules { header, evidence };
    if rules.is_app() {
        return by_shape(Class::Browser, Basis::Platform);
    }
    if let Some(finding) = rules.by_stated_job() {
        return finding;
    }
    if let Some(finding) = rules.by_introduction() {
        return finding;
    }
    rules.by_weak_signs()
}

struct Rules<'a> {
    header: UserAgent<'a>,
    evidence: &'a Evidence<'a>,
}

impl Rules<'_> {
    /// Apps are called anything, SwitchBot and Spider Solitaire included, so their words do not count.
    fn is_app(&self) -> bool {
        let evidence = self.evidence;
        if evidence.has(Hint::RobotPage) || self.says_compatible() {
            return false;
        }
        evidence.has(Hint::App)
            || evidence.has(Hint::Handset) && evidence.contact().is_none() && !self.header.is_mozilla()
    }

    /// The client says what it does, in its name or in its URL.
    fn by_stated_job(&self) -> Option<Finding> {
        let jobs = [
            (Hint::Feed, Class::Fetcher),
            (Hint::Crawl, Class::Crawler),
            (Hint::Errand, Class::Fetcher),
            (Hint::Bot, Class::Crawler),
        ];
        if let Some(finding) = self.by_first_word(&jobs) {
            return Some(finding);
        }
        if self.evidence.has(Hint::RobotPage) {
            return Some(by_shape(Class::Crawler, Basis::RobotPage));
        }
        if let Some(finding) = self.by_first_word(&[(Hint::ErrandPage, Class::Fetcher)]) {
            return Some(Finding { word: None, ..finding });
        }
        self.evidence.has(Hint::Forge).then(|| by_shape(Class::Script, Basis::SourceCode))
    }

    /// Robots introduce themselves with a contact or with `compatible;`, but so does some of people's software.
    fn by_introduction(&self) -> Option<Finding> {
        let basis = match self.evidence.contact() {
            Some(_) => Basis::Contact,
            None if self.says_compatible() => Basis::Compatible,
            None => return None,
        };
        if self.runs_on_a_persons_machine() {
            return Some(by_shape(Class::Browser, Basis::Platform));
        }
        Some(self.by_kind_of_program().unwrap_or(by_shape(Class::Crawler, basis)))
    }

    /// A program that people install names the system it runs on. A service has no reason to.
    fn runs_on_a_persons_machine(&self) -> bool {
        let evidence = self.evidence;
        if self.says_compatible() || self.signs_a_copied_header() {
            return false;
        }
        evidence.has_browser_header() || evidence.has(Hint::System)
    }

    /// A robot that copies a browser's header adds a mail address or `+http…`. Browsers and their add-ons do neither.
    fn signs_a_copied_header(&self) -> bool {
        let has_plus = || ["+http", "+ http", "+www."].iter().any(|mark| contains_ignore_case(self.header.0, mark));
        contains_ignore_case(self.header.0, "mozilla/") && (self.evidence.has(Hint::Mail) || has_plus())
    }

    /// Only the client's own name counts: what follows the contact is the libraries that it was built with.
    fn by_kind_of_program(&self) -> Option<Finding> {
        if self.evidence.script.is_some() {
            return None;
        }
        let finding = self.by_first_word(&[(Hint::WeakErrand, Class::Fetcher), (Hint::Tool, Class::Script)])?;
        let start = finding.word.as_ref()?.start;
        self.evidence.contact().is_none_or(|contact| start < contact).then_some(finding)
    }

    fn by_weak_signs(&self) -> Finding {
        let evidence = self.evidence;
        // Browsers and libraries have these words in their headers for other reasons.
        if !evidence.has_browser_header() && evidence.script.is_none() {
            if let Some(finding) = self.by_first_word(&[(Hint::Trade, Class::Crawler), (Hint::Service, Class::Fetcher)])
            {
                return finding;
            }
            if self.gives_a_domain_as_contact() {
                return by_shape(Class::Crawler, Basis::Contact);
            }
        }
        if let Some(finding) = self.by_first_word(&[(Hint::Automation, Class::Script), (Hint::Domain, Class::Script)]) {
            return finding;
        }
        if evidence.has_browser_header() {
            return by_shape(Class::Browser, Basis::Platform);
        }
        by_shape(Class::Script, if self.header.0.is_empty() { Basis::Empty } else { Basis::Unrecognised })
    }

    /// A domain name that opens the header is only what a program is called if a version follows, as in `Battle.net/2.6`
    /// and `Quokka.nl HTTP client/1.0`. A commit's hash is a version too.
    fn gives_a_domain_as_contact(&self) -> bool {
        let Some(ending) = self.evidence.word(Hint::Domain) else { return false };
        let is_own_name = self.header.word(&ending).start == 0 && self.header.opens_with_a_versioned_name();
        !is_own_name && !self.evidence.has(Hint::System)
    }

    fn says_compatible(&self) -> bool {
        self.evidence.compatible_name(self.header).is_some()
    }

    fn by_first_word(&self, choices: &[(Hint, Class)]) -> Option<Finding> {
        let (word, class) = choices.iter().find_map(|(hint, class)| Some((self.evidence.word(*hint)?, *class)))?;
        let whole = self.header.word(&word);
        Some(Finding { class, basis: Basis::Word(whole.start, whole.end), word: Some(word) })
    }
}

fn by_shape(class: Class, basis: Basis) -> Finding {
    Finding { class, basis, word: None }
}
