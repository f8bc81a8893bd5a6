//! One pass over a header, noting every known name and telling word in it.

use std::ops::Range;

use aho_corasick::Anchored;
use aho_corasick::automaton::Automaton;
use aho_corasick::dfa::DFA;
use smallvec::SmallVec;

use super::header::{Header, holds};
use super::{Class, Entry};

/// What a word in a header suggests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hint {
    /// It reads feeds or calendars for subscribers.
    Feed,
    /// It says outright that it crawls.
    Crawl,
    /// It does one errand for a person or for the site's owner.
    Errand,
    /// `bot`, which is also in the names of handsets and apps.
    Bot,
    /// A trade that crawls, in a header that is not a browser's.
    Trade,
    /// An errand too, but only in a header that is not a browser's.
    Service,
    /// A driven browser.
    Automation,
    Url,
    Mail,
    /// A bare domain name.
    Domain,
    /// A public code forge: the URL is a tool's home page, not its operator's.
    Forge,
    Compatible,
    /// The network stack or web view of an app.
    App,
    /// A phone or a tablet.
    Handset,
    /// A browser engine or a person's device.
    Platform,
    /// Not a word: a word of [`Hint::Crawl`] or [`Hint::Bot`] inside a URL.
    RobotPage,
    /// Not a word: a word of [`Hint::Feed`] or [`Hint::Errand`] inside a URL.
    ErrandPage,
}

const HINT_COUNT: usize = Hint::ErrandPage as usize + 1;

#[rustfmt::skip]
const WORDS: &[(Hint, &[&str])] = &[
    (Hint::Feed, &["feed", "rss", "podca", "subscriber", "reader", "calendar", "caldav", "carddav", "webdav"]),
    (Hint::Crawl, &["crawl", "spider", "spyder", "scrape", "scraping", "harvest", "slurp", "indexer", "indexing", "archiver"]),
    (Hint::Errand, &[
        "monitor", "uptime", "health", "synthetic", "probe", "heartbeat", "webhook", "hookshot", "callback",
        "preview", "unfurl", "embed", "thumbnail", "screenshot", "snapshot", "favicon", "opengraph", "imageproxy",
        "image proxy", "-user", "validat", "verif", "check", "activitypub", "fediverse", "webmention", "pingback", "cron",
        "notifi", "translat", "scanner", "inspector", "audit", "prerender", "optimiz",
    ]),
    (Hint::Bot, &["bot"]),
    (Hint::Trade, &["seo", "search", "index", "archiv", "backlink", "extract", "collector", "dataset", "corpus", "survey", "-ai", " ai"]),
    (Hint::Service, &[
        "hook", "callout", "connector", "integrat", "service", "gateway", "proxy", "import", "export", "fetch", "retriev",
        "metadata", "generator", "convert", "pdf", " api", "api/", "scan", "ping", "sync", "google", "cloudflare",
    ]),
    (Hint::Automation, &["headless", "webdriver", "render", "analyz", "analys", "test", "scan", "agent", "finder", "google-", "-google"]),
    (Hint::Url, &["http:", "https:", "www.", "mailto:"]),
    (Hint::Mail, &["@", "(at)", "[at]", " dot "]),
    (Hint::Domain, &[".com", ".org", ".net", ".io", ".ai", ".info", ".co.", ".de", ".fr", ".ru", ".eu", ".nl", ".jp", ".ly", ".app", ".dev"]),
    (Hint::Forge, &["github.com/", "gitlab.com/", "codeberg.org/", "sr.ht/", "sourceforge.net"]),
    (Hint::Compatible, &["compatible"]),
    (Hint::App, &["cfnetwork/", "dalvik/", "; wv)", "electron/", "fban/", "alamofire/", "exoplayer", "; scale/"]),
    (Hint::Handset, &["android", "iphone", "ipad", "; ios", "(ios"]),
    (Hint::Platform, &[
        "webkit", "gecko/", "msie ", "trident/", "presto/", "opera/", "khtml", "ucweb", "; u; ",
        "midp", "symbian", "blackberry", "hbbtv", "smarttv", "smart-tv", "appletv", "roku", "playstation", "nintendo",
        "amiga", "beos", "browser/", "lynx/", "links (", "elinks", "w3m/", "dillo", "netsurf", "mosaic", "ladybird",
    ]),
];

#[derive(Debug)]
pub struct Scanner {
    automaton: DFA,
    /// The hint of each pattern. Those after them are the registry's names.
    hints: Vec<Hint>,
}

#[derive(Default)]
pub struct Evidence<'a> {
    /// The first word that gave each hint.
    words: [Option<(u16, u16)>; HINT_COUNT],
    /// The earliest known name other than a script's, and where it starts.
    pub known: Option<(&'a Entry, usize)>,
    /// Scripts come second, since a crawler often names its HTTP library too.
    pub script: Option<(&'a Entry, usize)>,
    /// A known name that people's apps send as well.
    pub shared: Option<(&'a Entry, usize)>,
    /// A handset is called something-bot, and apps repeat the model further on.
    handset_bot: bool,
}

impl Scanner {
    pub fn new(entries: &[Entry]) -> Self {
        let words = WORDS.iter().flat_map(|(hint, words)| words.iter().map(move |word| (*hint, *word)));
        let automaton = DFA::builder()
            .ascii_case_insensitive(true)
            .prefilter(false)
            .build(words.clone().map(|(_, word)| word).chain(entries.iter().map(|entry| &*entry.name)))
            .expect("the limit on a file's size keeps the automaton far below its own");
        Self { automaton, hints: words.map(|(hint, _)| hint).collect() }
    }

    pub fn scan<'a>(&self, header: Header, entries: &'a [Entry]) -> Evidence<'a> {
        let (automaton, mut evidence) = (&self.automaton, Evidence::default());
        let mut words = SmallVec::<[(Hint, Range<usize>); 12]>::new();
        let Ok(mut state) = automaton.start_state(Anchored::No) else { return evidence };
        // Stepped by hand, since the library's overlapping search starts afresh for each match.
        for (byte, end) in header.0.iter().zip(1..) {
            state = automaton.next_state(Anchored::No, state, *byte);
            if !automaton.is_match(state) {
                continue;
            }
            for pattern in (0..automaton.match_len(state)).map(|place| automaton.match_pattern(state, place)) {
                let found = end - automaton.pattern_len(pattern)..end;
                match self.hints.get(pattern.as_usize()) {
                    Some(hint) => words.push((*hint, found)),
                    None => evidence.note_name(header, &entries[pattern.as_usize() - self.hints.len()], found),
                }
            }
        }
        // Once a client is known by name, its words decide nothing.
        let is_known = evidence.known.is_some();
        for (hint, found) in words.into_iter().filter(|(hint, _)| !is_known || *hint == Hint::Platform) {
            evidence.note_word(header, hint, found);
        }
        evidence
    }
}

impl<'a> Evidence<'a> {
    pub fn word(&self, hint: Hint) -> Option<Range<usize>> {
        self.words[hint as usize].map(|(start, end)| start.into()..end.into())
    }

    pub fn has(&self, hint: Hint) -> bool {
        self.words[hint as usize].is_some()
    }

    fn note_name(&mut self, header: Header, entry: &'a Entry, found: Range<usize>) {
        let slot = match entry.class {
            _ if entry.sent_by_people => &mut self.shared,
            Class::Script => &mut self.script,
            _ => &mut self.known,
        };
        // Matches come in the order of their ends, so one that starts no later is the longer name.
        let earliest = slot.is_none_or(|(_, start)| found.start <= start);
        let handset = || {
            header
                .comment(found.start)
                .is_some_and(|comment| comment.starts_with(b"Linux; ") && holds(comment, "android"))
        };
        if earliest && header.is_name(&found) && !header.0[..found.start].ends_with(b"like ") && !handset() {
            *slot = Some((entry, found.start));
        }
    }

    fn note_word(&mut self, header: Header, hint: Hint, found: Range<usize>) {
        if self.has(hint) {
            return;
        }
        let (before, after) = (&header.0[..found.start], &header.0[found.end..]);
        let word = &header.0[found.clone()];
        let hint = match hint {
            Hint::Feed if after.starts_with(b"back") => return,
            // As in "Micron" and "latest".
            Hint::Errand | Hint::Automation | Hint::Service
                if word.len() == 4
                    && word[0].is_ascii_lowercase()
                    && before.last().is_some_and(u8::is_ascii_alphabetic) =>
            {
                return;
            }
            Hint::Bot if word == b"boT" || matches!(after, [b'a'..=b'r' | b't'..=b'z', ..]) => return,
            Hint::Feed | Hint::Errand if header.in_contact(&found) => Hint::ErrandPage,
            Hint::Crawl | Hint::Bot if header.in_contact(&found) => Hint::RobotPage,
            Hint::Bot if self.handset_bot || is_cubot(before) || header.in_platform_comment(found.start) => {
                self.handset_bot = true;
                return;
            }
            Hint::Feed | Hint::Crawl | Hint::Errand | Hint::Automation if header.in_platform_comment(found.start) => {
                return;
            }
            Hint::Mail if word == b"@" && !is_host(header.surroundings(&found).1) => return,
            // `.NET CLR` and `com.example.app` are not domain names.
            Hint::Domain if !before.last().is_some_and(u8::is_ascii_alphabetic) => return,
            Hint::Domain
                if !word.ends_with(b".")
                    && after.first().is_some_and(|next| next.is_ascii_alphanumeric() || *next == b'.') =>
            {
                return;
            }
            Hint::Compatible if header.comment(found.start).is_some_and(names_a_system) => Hint::Platform,
            other => other,
        };
        self.words[hint as usize].get_or_insert((found.start as u16, found.end as u16));
    }
}

/// This maker's name also comes first in headers, where no rule about position would catch it.
fn is_cubot(before: &[u8]) -> bool {
    let (rest, last) = before.split_at(before.len().saturating_sub(2));
    last.eq_ignore_ascii_case(b"cu") && !rest.last().is_some_and(u8::is_ascii_alphabetic)
}

fn is_host(text: &[u8]) -> bool {
    text.windows(3).any(|three| three[0] == b'.' && three[1].is_ascii_alphabetic() && three[2].is_ascii_alphabetic())
}

/// Old browsers said `compatible` and then their system; robots say it and then their own name.
fn names_a_system(comment: &[u8]) -> bool {
    ["msie", "windows", "mac", "linux", "bsd", "konqueror", "amiga", "beos", "os/2", "browse", "office"]
        .iter()
        .any(|system| holds(comment, system))
}
