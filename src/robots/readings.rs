//! How other parsers read the same file, where that decides what a crawler may fairly be held to.

use std::sync::Arc;

use bytes::Bytes;

use super::file::Robots;
use super::groups::{Dialect, Groups};
use super::parse::{Strictness, parse};
use super::path::Case;
use super::tables::Tables;

/// RFC 9309 section 2.5: a crawler need not read further.
pub const CRAWLERS_READ_BYTES: usize = 500 << 10;

/// The groups as a crawler sees them that keeps to RFC 9309 and forgives nothing.
pub fn strict_reading(file: &Bytes) -> Groups {
    let mut text = &file[..];
    if file.len() > CRAWLERS_READ_BYTES {
        // A rule that is cut in two would be a wider rule.
        text = &file[..memchr::memrchr2(b'\n', b'\r', &file[..CRAWLERS_READ_BYTES]).unwrap_or(0)];
    }
    let text = file.slice_ref(text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text));
    let contents = parse(&text, Case::Sensitive, Strictness::Rfc).contents;
    let (tables, names) = Tables::compile(text, contents);
    Groups::new(Arc::new(tables), Arc::new(names), Dialect::Rfc)
}

/// The groups as Google's crawlers see them, or `None` where that makes no difference.
///
/// Google cuts a name at its first space, and reads `Allow: /dir/index.html` as allowing `/dir/` too.
/// Only its own names are cut, since other first words would be found in its crawlers' headers.
pub fn google_reading(robots: &Robots, is_google_name: impl Fn(&str) -> bool) -> Option<Groups> {
    let (groups, cut) = (robots.compiled(), |name: &str| google_token(name, &is_google_name).map(str::len));
    let names = match groups.named_places().any(|place| cut(&groups.name(place)).is_some()) {
        true => Arc::new(groups.names.shortened(robots.text(), cut)),
        false if robots.allows_an_index_page => Arc::clone(&groups.names),
        false => return None,
    };
    Some(Groups::new(Arc::clone(&groups.tables), names, Dialect::Google))
}

/// The crawler that Google takes a longer name for, such as `Googlebot` for `Googlebot Smartphone`.
pub fn google_token(name: &str, is_google_name: impl Fn(&str) -> bool) -> Option<&str> {
    let (first_word, _) = name.split_once(' ')?;
    is_google_name(first_word).then_some(first_word)
}
