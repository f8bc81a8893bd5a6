//! The requests that use no budget: a page's assets, or the paths that a site lists in their place.

use http::StatusCode;

use crate::message::{Headers, WordSet, extension_of, is_page};
use crate::robots::{Limit, PathList, Target, split_query};
use crate::time::Micros;

static ASSET_EXTENSIONS: WordSet = WordSet::new(&[
    "apng",
    "avif",
    "bmp",
    "css",
    "cur",
    "eot",
    "gif",
    "heic",
    "ico",
    "jpeg",
    "jpg",
    "js",
    "jxl",
    "mjs",
    "otf",
    "png",
    "svg",
    "svgz",
    "ttf",
    "wasm",
    "webmanifest",
    "webp",
    "woff",
    "woff2",
]);

/// How the paths end at which Next.js, Astro, MediaWiki and WordPress serve the asset that a query names.
const ASSET_LOADERS: [&[u8]; 5] =
    [b"/_next/image", b"/_image", b"/load.php", b"/load-scripts.php", b"/load-styles.php"];

/// A program with such a name gets the rest of the path, as in `/index.php/Main_Page/a.css`.
static PROGRAM_EXTENSIONS: WordSet =
    WordSet::new(&["asp", "aspx", "cfm", "cgi", "do", "htm", "html", "jsp", "php", "pl"]);

/// Under these, a forge has a page for each file of a repository.
static FORGE_VIEWS: WordSet = WordSet::new(&["blame", "blob", "branch", "commit", "commits", "tree"]);

/// A first page brings many assets. Later pages share most of theirs with it.
const ASSETS_OF_A_FIRST_PAGE: u32 = 50;
const ASSETS_OF_A_LATER_PAGE: u32 = 10;

#[derive(Debug)]
pub enum Uncharged {
    Assets,
    Paths(PathList),
}

impl Uncharged {
    pub fn contains(&self, method: &str, target: &Target) -> bool {
        match self {
            Self::Assets => matches!(method, "GET" | "HEAD") && is_asset(target),
            Self::Paths(paths) => paths.contains(target),
        }
    }

    /// Whether it is an asset's name in a path that may be a page's, so that only the answer can tell.
    pub fn may_contain(&self, method: &str, target: &Target) -> bool {
        matches!(self, Self::Assets)
            && matches!(method, "GET" | "HEAD")
            && target.always(|form| names_an_asset(path_of(form)))
    }

    /// Whether this answer to an asset's name is an error or a redirect, of which a crawler may have only so many.
    pub fn is_a_miss(&self, status: StatusCode) -> bool {
        matches!(self, Self::Assets) && status.as_u16() >= 300 && status != StatusCode::NOT_MODIFIED
    }

    /// Whether this answer shows that an uncharged request must be charged after all.
    pub fn is_charged_for(&self, status: StatusCode, headers: Headers) -> bool {
        is_page(status, headers) || matches!(self, Self::Assets) && status.is_success() && headers.announce_json()
    }
}

/// How many assets go with a limit on pages, where no answer shows which of them are really pages.
pub fn asset_allowance(pages: Limit) -> Limit {
    Limit {
        interval: (pages.interval / ASSETS_OF_A_LATER_PAGE).max(Micros(1)),
        burst: pages.burst.saturating_mul(ASSETS_OF_A_FIRST_PAGE),
        line: pages.line,
    }
}

/// A style, a script, an image or a font.
pub fn is_asset(target: &Target) -> bool {
    target.always(|form| names_an_asset(path_of(form)) && !is_likely_a_page(path_of(form)))
}

/// Whether every form of the path has one of these extensions, and nothing in it says that it is a page all the same.
pub fn names_a_file(target: &Target, extensions: &WordSet) -> bool {
    target.always(|form| ends_in_extension(path_of(form), extensions) && !is_likely_a_page(path_of(form)))
}

/// Whether every form of the path has an extension that is no program's, and nothing in it says that it is a page.
pub fn names_any_file(target: &Target) -> bool {
    target.always(|form| {
        let path = path_of(form);
        let extension = extension_of(path).unwrap_or_default();
        (1..=8).contains(&extension.len())
            && extension.iter().any(u8::is_ascii_alphabetic)
            && !PROGRAM_EXTENSIONS.contains(extension)
            && !is_likely_a_page(path)
    })
}

/// Whether some form of the path has one of these extensions.
pub fn may_name_a_file(target: &Target, extensions: &WordSet) -> bool {
    target.forms().any(|form| ends_in_extension(path_of(form), extensions))
}

fn path_of(form: &[u8]) -> &[u8] {
    split_query(form).0
}

fn names_an_asset(path: &[u8]) -> bool {
    // An origin that decodes twice would take what follows for a query or a fragment.
    let may_end_sooner = || path.contains(&b'#') || path.windows(3).any(|escape| escape == b"%3F");
    (ends_in_extension(path, &ASSET_EXTENSIONS) || ASSET_LOADERS.iter().any(|loader| path.ends_with(loader)))
        && !may_end_sooner()
}

fn is_likely_a_page(path: &[u8]) -> bool {
    let mut segments = path.rsplit(|byte| *byte == b'/');
    let name = segments.next().unwrap_or_default();
    // A wiki has pages such as `File:Cat.png`. A colon after a digit is in a time of day.
    let has_namespace = name.windows(2).any(|pair| pair[1] == b':' && !pair[0].is_ascii_digit());
    has_namespace
        || segments.any(|folder| ends_in_extension(folder, &PROGRAM_EXTENSIONS) || FORGE_VIEWS.contains(folder))
}

/// A name that starts with its only dot has none.
fn ends_in_extension(path: &[u8], extensions: &WordSet) -> bool {
    extension_of(path).is_some_and(|extension| {
        extensions.contains(extension) && !matches!(path[..path.len() - extension.len() - 1], [] | [.., b'/'])
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::robots::Case;

    fn is_uncharged(method: &str, path: &str) -> bool {
        Uncharged::Assets.contains(method, &Target::new(path.as_bytes(), Case::Sensitive))
    }

    #[test]
    fn an_asset_is_known_by_its_extension_in_any_case_and_with_any_query() {
        for path in ["/a.css", "/static/app.min.js?v=3", "/DCIM/CAT.JPG", "/f/a%20b.woff2", "//img/a.webp?w=300"] {
            assert!(is_uncharged("GET", path), "{path}");
        }
    }

    #[test]
    fn an_extension_does_not_make_an_asset_of_a_page() {
        for path in [
            "/page?.css",
            "/page?file=a.css",
            "/page;.css",
            "/page;a.css",
            "/page/.css",
            "/page%3Fa.css",
            "/page%23a.css",
            "/a.css/../page",
            "/a.css/page",
            "/index.php/Main_Page/a.css",
            "/index.php%2Fa.css",
            "/wiki/File%3ACat.png",
            "/owner/project/blame/main/app.js",
            "/report.pdf",
        ] {
            assert!(!is_uncharged("GET", path), "{path}");
        }
        assert!(!is_uncharged("POST", "/a.css"));
    }
}
