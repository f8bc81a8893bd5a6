//! The telling words of a header, and what each suggests.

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
