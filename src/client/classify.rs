//! From the evidence in a header to a class and a name. In doubt, a client is not a crawler.

use std::ops::Range;

use super::evidence::{Evidence, Hint, Scanner};
use super::header::{Header, holds};
use super::memo::{Serial, remembered};
use super::{Class, Entry};

#[derive(Clone, Copy, Debug)]
pub struct Identity<'a> {
    pub header: &'a [u8],
    pub class: Class,
    /// The registry's spelling, else the client's own. Browsers and unknown scripts have none.
    pub name: Option<&'a str>,
    pub entry: Option<&'a Entry>,
    pub basis: Basis,
    /// It names a browser engine or a person's device, whatever else it says.
    pub has_browser_header: bool,
    /// Shared only with identities that are the same in every way.
    pub(super) serial: Serial,
}

/// Why a client got its class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    Registry,
    /// The word between these places in the header.
    Word(usize, usize),
    /// It gives a URL or a mail address, as robots do.
    Contact,
    /// It says `compatible;` and then a name that is no browser's.
    Compatible,
    /// It gives only the page of its source code, as tools that anyone may run do.
    SourceCode,
    Platform,
    Empty,
    Unrecognised,
}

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
        let header = Header::new(user_agent);
        remembered(self.serial, entries, header.0, || self.work_out(header, entries))
    }

    fn work_out<'a>(&self, header: Header<'a>, entries: &'a [Entry]) -> Identity<'a> {
        let (evidence, serial) = (self.scanner.scan(header, entries), Serial::default());
        let has_browser_header = [Hint::Platform, Hint::Handset, Hint::App].into_iter().any(|hint| evidence.has(hint));
        let known = |entry: &'a Entry| Identity {
            header: header.0,
            class: entry.class,
            name: Some(&entry.name),
            entry: Some(entry),
            basis: Basis::Registry,
            has_browser_header,
            serial,
        };
        if let Some((entry, _)) = evidence.known {
            return known(entry);
        }
        let (class, basis, word) = by_general_rules(header, &evidence);
        let introduces = |start: usize| start == 0 || header.0[..start].ends_with(b"compatible; ");
        let own_name = evidence.shared.filter(|(_, start)| class != Class::Browser && introduces(*start));
        // A library's own header often has its home page in it, which makes it no crawler.
        let only_a_library = |(entry, start): &(&Entry, usize)| match basis {
            Basis::Word(from, to) => {
                class == Class::Script || holds(entry.name.as_bytes(), &String::from_utf8_lossy(&header.0[from..to]))
            }
            Basis::Contact | Basis::Compatible => introduces(*start) && !evidence.has(Hint::RobotPage),
            _ => *start == 0 || !evidence.has(Hint::App) && header.comment(*start).is_none(),
        };
        if let Some((entry, _)) = own_name.or(evidence.script.filter(only_a_library)) {
            return known(entry);
        }
        let name =
            matches!(class, Class::Crawler | Class::Fetcher).then(|| own_words(header, &evidence, word)).flatten();
        Identity { header: header.0, class, name, entry: None, basis, has_browser_header, serial }
    }
}

fn by_general_rules(header: Header, evidence: &Evidence) -> (Class, Basis, Option<Range<usize>>) {
    let by_word = |hint: Hint, class: Class| {
        evidence
            .word(hint)
            .map(|word| (class, Basis::Word(header.word(&word).start, header.word(&word).end), Some(word)))
    };
    let by_shape = |holds: bool, class: Class, basis: Basis| holds.then_some((class, basis, None));
    let platform = evidence.has(Hint::Platform) || evidence.has(Hint::Handset);
    let contact = evidence.has(Hint::Url) || evidence.has(Hint::Mail);
    let compatible = evidence.has(Hint::Compatible) && compatible_name(header, evidence).is_some();
    // Apps are called anything, SwitchBot and Spider Solitaire included.
    let native = evidence.has(Hint::Handset) && !contact && !header.0.starts_with(b"Mozilla");
    let app = (native || evidence.has(Hint::App)) && !evidence.has(Hint::RobotPage) && !compatible;
    // Toolbars used to leave their home page in Internet Explorer's header.
    let toolbar = evidence
        .word(Hint::Url)
        .and_then(|url| header.comment(url.start))
        .is_some_and(|comment| holds(comment, "msie") && !comment.contains(&b'+') && !evidence.has(Hint::RobotPage));
    let bare = |_: &_| !platform && evidence.script.is_none();

    by_shape(app, Class::Browser, Basis::Platform)
        .or_else(|| by_word(Hint::Feed, Class::Fetcher))
        .or_else(|| by_word(Hint::Crawl, Class::Crawler))
        .or_else(|| by_word(Hint::Errand, Class::Fetcher))
        .or_else(|| by_word(Hint::Bot, Class::Crawler))
        .or_else(|| by_shape(evidence.has(Hint::RobotPage), Class::Crawler, Basis::Contact))
        .or_else(|| by_word(Hint::ErrandPage, Class::Fetcher).map(|(class, basis, _)| (class, basis, None)))
        .or_else(|| by_shape(evidence.has(Hint::Forge), Class::Script, Basis::SourceCode))
        .or_else(|| by_shape(contact && !toolbar, Class::Crawler, Basis::Contact))
        .or_else(|| by_shape(compatible, Class::Crawler, Basis::Compatible))
        .or_else(|| by_word(Hint::Trade, Class::Crawler).filter(bare))
        .or_else(|| by_word(Hint::Service, Class::Fetcher).filter(bare))
        .or_else(|| by_shape(evidence.has(Hint::Domain), Class::Crawler, Basis::Contact).filter(bare))
        .or_else(|| by_word(Hint::Automation, Class::Script))
        .or_else(|| by_word(Hint::Domain, Class::Script))
        .or_else(|| by_shape(platform, Class::Browser, Basis::Platform))
        .unwrap_or((Class::Script, if header.0.is_empty() { Basis::Empty } else { Basis::Unrecognised }, None))
}

/// What an unknown client calls itself.
fn own_words<'a>(header: Header<'a>, evidence: &Evidence, telling: Option<Range<usize>>) -> Option<&'a str> {
    let by_word = telling.and_then(|telling| {
        let mut word = header.word(&telling);
        // In "Example Crawler", the word that tells is not the one that names.
        if word.len() <= telling.len() + 2 && header.0[..word.start].ends_with(b" ") {
            let previous = header.word(&(word.start - 1..word.start - 1));
            word.start = header.name(previous.clone()).map_or(word.start, |_| previous.start);
        }
        header.name(word)
    });
    let first_product = || header.name(header.word(&(0..0))).filter(|name| !name.eq_ignore_ascii_case("mozilla"));
    let host = || header.name(header.word(&evidence.word(Hint::Domain)?));
    by_word.or_else(|| compatible_name(header, evidence)).or_else(first_product).or_else(host)
}

fn compatible_name<'a>(header: Header<'a>, evidence: &Evidence) -> Option<&'a str> {
    let after = evidence.word(Hint::Compatible)?.end;
    let start = after + header.0[after..].iter().take_while(|byte| b";,: +".contains(byte)).count();
    header
        .name(header.word(&(start..start)))
        .filter(|name| start > after && name.len() > 1 && !name.starts_with("http"))
}
