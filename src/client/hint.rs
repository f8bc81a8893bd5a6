//! The telling words of a header, what each suggests, and where a word or a name does not mean what it seems to.

use std::ops::Range;

use super::user_agent::{UserAgent, contains_ignore_case};

/// Vendors whose SDK has the name of their crawler.
pub const SDK_NAMES: [&str; 2] = ["OpenAI", "cohere-ai"];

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
    /// It plays media, watches a site, tells of payments or passes on packages. Browsers have these words too, so they
    /// only answer a URL or `compatible`.
    WeakErrand,
    /// It installs software or is a library. These too only answer a URL or `compatible`.
    Tool,
    /// A driven browser, or a library that sends a browser's header.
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
    /// A TV, a console or a watch.
    Appliance,
    /// A browser engine, or an old phone.
    Platform,
    /// An operating system or a media framework. Scripts name them too, so this alone makes no browser.
    System,
    /// Not a word: a word of [`Hint::Crawl`] or [`Hint::Bot`] inside a URL.
    RobotPage,
    /// Not a word: a word of [`Hint::Feed`] or [`Hint::Errand`] inside a URL.
    ErrandPage,
}

pub const HINT_COUNT: usize = Hint::ErrandPage as usize + 1;

#[rustfmt::skip]
pub const WORDS: &[(Hint, &[&str])] = &[
    (Hint::Feed, &["feed", "rss", "podca", "subscriber", "reader", "calendar", "caldav", "carddav", "webdav"]),
    (Hint::Crawl, &["crawl", "spider", "spyder", "scrape", "scraping", "harvest", "slurp", "indexer", "indexing", "archiver"]),
    (Hint::Errand, &[
        "monitor", "uptime", "health", "synthetic", "probe", "heartbeat", "webhook", "hookshot", "callback",
        "preview", "unfurl", "embed", "thumbnail", "screenshot", "snapshot", "favicon", "opengraph", "imageproxy",
        "image proxy", "-user", "linkrot", "deadlink", "dead-link", "brokenlink", "broken-link", "broken link", "validat", "verif", "check", "activitypub", "fediverse", "webmention", "pingback", "cron",
        "notifi", "translat", "scanner", "inspector", "audit", "prerender", "optimiz", "downtime", "pinger", "synchroniz",
    ]),
    (Hint::Bot, &["bot"]),
    (Hint::Trade, &["seo", "search", "index", "archiv", "backlink", "extract", "collector", "dataset", "corpus", "survey", "-ai", " ai"]),
    (Hint::Service, &[
        "hook", "callout", "connector", "integrat", "service", "gateway", "proxy", "import", "export", "fetch", "retriev",
        "metadata", "generator", "convert", "pdf", " api", "api/", "scan", "ping", "sync", "google", "cloudflare",
    ]),
    (Hint::WeakErrand, &[
        "player", "audio", "music", "radio", "cast", "pod", "listen", "tuner", "status", "alert", "badge", "shields",
        "pay", "billing", "invoice", "hook", "gateway", "relay", "bridge", "federat", "bookmark", "module", "mirror",
        "registry", "dependenc", "proxy", "fetcher", "cdn",
    ]),
    (Hint::Tool, &["updater", "install", "package", "pkg", "torrent", "sdk", "httpclient", "http-client", "http_client", "http client", "httprequest"]),
    (Hint::Automation, &["headless", "webdriver", "render", "analyz", "analys", "test", "scan", "agent", "finder", "google-", "-google", "winhttp"]),
    (Hint::Url, &["http:", "https:", "www.", "mailto:"]),
    (Hint::Mail, &["@", "(at)", "[at]", " dot "]),
    (Hint::Domain, &[".com", ".org", ".net", ".io", ".ai", ".info", ".co.", ".de", ".fr", ".ru", ".eu", ".nl", ".jp", ".ly", ".app", ".dev"]),
    (Hint::Forge, &["github.com/", "gitlab.com/", "codeberg.org/", "sr.ht/", "sourceforge.net"]),
    (Hint::Compatible, &["compatible"]),
    (Hint::App, &["cfnetwork/", "dalvik/", "; wv)", "electron/", "fban/", "alamofire/", "exoplayer", "; scale/", "hbbtv/"]),
    (Hint::Handset, &["android", "iphone", "ipad", "; ios", "(ios", "/ios", " ios ", " ios/", "harmonyos", "kaios"]),
    (Hint::Appliance, &[
        "hbbtv", "smarttv", "smart-tv", "appletv", "apple tv", "tvos", "roku", "tizen", "web0s", "vidaa", "crkey",
        "playstation", "nintendo", "xbox", "sonos",
    ]),
    (Hint::Platform, &[
        "webkit", "gecko/", "msie ", "trident/", "presto/", "opera/", "khtml", "ucweb", "; u; ",
        "midp", "symbian", "blackberry", "teleca", "obigo", "netfront", "arachne/",
        "amiga", "beos", "browser/", "lynx/", "links (", "elinks", "w3m/", "dillo", "netsurf", "mosaic", "ladybird",
    ]),
    (Hint::System, &[
        "windows", "win32", "win64", "macintosh", "mac os", "macos", "os x", "osx", "darwin", "linux", "x11", "ubuntu",
        "debian", "fedora", "gentoo", "freebsd", "openbsd", "netbsd", "haiku", "watchos", "gstreamer", "lavf", "libvlc",
        "libmpv", "applecoremedia", "stagefright",
    ]),
];

/// Whether the header is an SDK's, which opens with this name and a slash, and gives no contact.
pub fn is_vendors_sdk(header: UserAgent, name: &str) -> bool {
    let rest = header.0.strip_prefix(name.as_bytes());
    SDK_NAMES.contains(&name) && rest.is_some_and(|rest| rest.starts_with(b"/") && !contains_ignore_case(rest, "://"))
}

/// Whether the letters of a telling word are there by chance.
pub fn is_false_match(header: UserAgent, hint: Hint, found: &Range<usize>) -> bool {
    let (before, word, after) = (&header.0[..found.start], &header.0[found.clone()], &header.0[found.end..]);
    match hint {
        Hint::Feed => is_feedback(after),
        Hint::Errand | Hint::Automation | Hint::Service => ends_another_word(before, word),
        Hint::Bot => only_spells_bot(word, after),
        Hint::Trade => only_starts_with_ai(word, after),
        Hint::Mail => word == b"@" && !is_host(header.surroundings(found).1),
        Hint::Domain => !is_domain_ending(before, word, after),
        // A URL that holds `linux` or `android` says nothing of where the client runs.
        Hint::System | Hint::Handset | Hint::Appliance | Hint::WeakErrand | Hint::Tool => header.in_contact(found),
        _ => false,
    }
}

/// As in "TelegramBot (like TwitterBot)".
pub fn is_comparison(header: UserAgent, name: &Range<usize>) -> bool {
    header.0[..name.start].ends_with(b"like ")
}

/// Android's comment holds the phone's model, which may be called Yeti. Some crawlers put their name there too.
pub fn is_handset_model(header: UserAgent, name: &Range<usize>) -> bool {
    let is_android = |comment: &[u8]| comment.starts_with(b"Linux; ") && contains_ignore_case(comment, "android");
    if !header.comment(name.start).is_some_and(is_android) {
        return false;
    }
    let no_phone_is_called_so =
        ["bot", "spider", "crawl", "google"].iter().any(|word| contains_ignore_case(&header.0[name.clone()], word));
    !no_phone_is_called_so && header.describes_device(name)
}

/// Whether `bot` ends the name of a phone or of its maker.
pub fn is_handset_bot(header: UserAgent, bot: &Range<usize>) -> bool {
    is_cubot(&header.0[..bot.start]) || header.describes_device(bot)
}

/// Old browsers said `compatible` and then their system; robots say it and then their own name.
pub fn is_old_browser(header: UserAgent, compatible: &Range<usize>) -> bool {
    #[rustfmt::skip]
    const SYSTEMS: [&str; 20] = [
        "msie", "windows", "win32", "mac", "linux", "bsd", "sunos", "konqueror", "gecko/", "amiga", "beos", "os/2",
        "risc os", "browse", "office", "phone", "tablet", "midp", "brew ", "palm",
    ];
    let rest = &header.0[compatible.end..];
    let comment = header.comment(compatible.start).unwrap_or(rest);
    // With a URL beside it, a system further on is not enough: `(compatible; Quokka; Linux; http://…)`.
    if contains_ignore_case(comment, "http:")
        || contains_ignore_case(comment, "https:")
        || contains_ignore_case(comment, "www.")
    {
        return contains_ignore_case(&rest[..rest.len().min("; MSIE".len())], "msie");
    }
    SYSTEMS.iter().any(|system| contains_ignore_case(comment, system))
}

fn is_feedback(after_feed: &[u8]) -> bool {
    after_feed.starts_with(b"back")
}

/// As `cron` ends "Micron", and `test` "latest". Longer words do not turn up so.
fn ends_another_word(before: &[u8], word: &[u8]) -> bool {
    word.len() == 4 && word[0].is_ascii_lowercase() && before.last().is_some_and(u8::is_ascii_alphabetic)
}

/// As in "Bottle", "BOTECH" and "TurboTax", but not "bots" or "BotLite".
fn only_spells_bot(word: &[u8], after: &[u8]) -> bool {
    match after.first() {
        _ if word == b"boT" => true,
        None | Some(b's' | b'S') => false,
        Some(next) => next.is_ascii_lowercase() || word == b"BOT" && next.is_ascii_uppercase(),
    }
}

/// As in "MacBook Air".
fn only_starts_with_ai(word: &[u8], after: &[u8]) -> bool {
    word[1..].eq_ignore_ascii_case(b"ai") && after.first().is_some_and(u8::is_ascii_alphabetic)
}

/// `.NET CLR` and `com.example.app.beta` are not domain names.
fn is_domain_ending(before: &[u8], word: &[u8], after: &[u8]) -> bool {
    let goes_on = after.first().is_some_and(|next| next.is_ascii_alphanumeric() || *next == b'.');
    before.last().is_some_and(u8::is_ascii_alphabetic) && (word.ends_with(b".") || !goes_on)
}

/// This maker's name also comes first in headers, where no rule about position would catch it.
fn is_cubot(before: &[u8]) -> bool {
    let (rest, last) = before.split_at(before.len().saturating_sub(2));
    last.eq_ignore_ascii_case(b"cu") && !rest.last().is_some_and(u8::is_ascii_alphabetic)
}

fn is_host(text: &[u8]) -> bool {
    text.windows(3).any(|three| three[0] == b'.' && three[1].is_ascii_alphabetic() && three[2].is_ascii_alphabetic())
}
