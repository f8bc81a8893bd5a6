//! Whether a request can be answered with the check's page.

use super::checkpoint::Checkpoint;
use crate::client::Class;
use crate::message::{RequestKind, Source, WordSet, claims_chrome};
use crate::policy::{Memo, is_asset, may_name_a_file, names_a_file, names_any_file};
use crate::robots::{Target, split_query};

static MEDIA_AND_FEED_EXTENSIONS: WordSet = WordSet::new(&[
    "aac", "atom", "avi", "flac", "ics", "m3u", "m3u8", "m4a", "m4b", "m4v", "mkv", "mov", "mp3", "mp4", "mpd", "oga",
    "ogg", "ogv", "opus", "rdf", "rss", "vtt", "wav", "webm", "xml",
]);

static DOWNLOAD_EXTENSIONS: WordSet = WordSet::new(&[
    "7z", "apk", "bundle", "bz2", "csv", "deb", "diff", "dmg", "doc", "docx", "epub", "exe", "gz", "iso", "jar",
    "json", "mobi", "msi", "odp", "ods", "odt", "patch", "pdf", "pptx", "rar", "rpm", "tar", "tgz", "torrent", "xlsx",
    "xz", "zip", "zst",
]);

/// What a feed is called in a segment of its path, before any extension, or in its query.
const FEED_NAMES: [&[u8]; 7] = [b"atom", b"feed", b"feedformat", b"feeds", b"ical", b"rss", b"rss2"];

/// The same for a download.
const DOWNLOAD_NAMES: [&[u8]; 10] =
    [b"attachment", b"attachments", b"dl", b"download", b"downloads", b"export", b"file", b"files", b"media", b"raw"];

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Navigation,
    /// Nobody would see the page, and the browser asks again when its user comes.
    Prefetch,
    /// The page would break it, as it would a subresource or a form's post.
    Uncheckable,
    /// From a program that borrows a browser's header, such as a feed reader, or from a link that saves a file.
    FeedOrFile,
    /// Such a program's HEAD, or its request for a document, an archive or JSON, which can cost as much as a page.
    Download,
}

impl Checkpoint<'_> {
    pub(super) fn kind(&self, target: &Target) -> Kind {
        let request = self.visit.request;
        if !self.fits_the_page() || self.settings.unchecked_paths.contains(target) {
            return Kind::Uncheckable;
        }
        let asks_for_a_feed_or_media = match request.kind() {
            RequestKind::FromAPage => return Kind::Uncheckable,
            RequestKind::Prefetch => return Kind::Prefetch,
            _ if !request.opens_a_page() && self.has_a_page_open() => return Kind::Uncheckable,
            RequestKind::Navigation if self.may_be_saved(target) => return Kind::FeedOrFile,
            RequestKind::Navigation if request.asks_for_a_page() => return Kind::Navigation,
            RequestKind::Navigation => false,
            RequestKind::FeedOrMedia => true,
        };
        if may_name_a_file(target, &DOWNLOAD_EXTENSIONS) && !target.sent().ends_with(b"/feed.json") {
            // Whatever else it claims, or `?feed` would open every archive.
            Kind::Download
        } else if asks_for_a_feed_or_media || is_feed_or_file(target) {
            Kind::FeedOrFile
        } else if request.method == "HEAD" || request.asks_for_data() {
            Kind::Download
        } else {
            Kind::Navigation
        }
    }

    /// Whether a person would see a page of ours in answer to it.
    pub fn is_navigation(&self, target: &Target) -> bool {
        self.visit.class == Class::Browser && self.visit.request.is_for_the_screen() && !self.may_be_saved(target)
    }

    /// Over plain HTTP nothing marks a page's own requests, if it hides its Referer or fetches HTML. Call for a page that passes.
    pub(super) fn note_open_page(&self) {
        let request = self.visit.request;
        if request.opens_a_page() && !request.has_fetch_metadata() {
            self.remember(Memo::OpenPage, self.visitor());
        }
    }

    fn has_a_page_open(&self) -> bool {
        !self.visit.request.has_fetch_metadata() && self.remembers(Memo::OpenPage, self.visitor())
    }

    /// Firefox and Safari ask for the target of `<a download>` as for any page, and then save whatever comes.
    fn may_be_saved(&self, target: &Target) -> bool {
        let request = self.visit.request;
        let is_a_file = || {
            self.settings.unchecked_paths.contains(target)
                || names_any_file(target)
                || target.always(|form| has_word(form, &DOWNLOAD_NAMES))
        };
        let is_linked_from_here = || request.source() == Source::OwnSite || self.has_a_page_open();
        !claims_chrome(request.user_agent) && request.opens_a_page() && is_a_file() && is_linked_from_here()
    }
}

fn is_feed_or_file(target: &Target) -> bool {
    is_asset(target)
        || names_a_file(target, &MEDIA_AND_FEED_EXTENSIONS)
        || target.always(|form| has_word(form, &FEED_NAMES))
}

/// As `feed` or `rss` in `/feed/podcast/`, `/rss.php`, `/?feed=2` and `/?format=rss`.
fn has_word(form: &[u8], words: &[&[u8]]) -> bool {
    let (path, query) = split_query(form);
    let stems = path.split(|byte| *byte == b'/').filter_map(|segment| segment.split(|byte| *byte == b'.').next());
    let parameters = query.split(|byte| b"?&".contains(byte)).filter_map(|parameter| {
        let value = [&b"format="[..], b"type=", b"action="].into_iter().find_map(|name| parameter.strip_prefix(name));
        value.or(parameter.split(|byte| *byte == b'=').next())
    });
    stems.chain(parameters).any(|word| words.contains(&word))
}
