//! Changes to a message's headers.

use std::borrow::Cow;

use http::HeaderName;
use smallvec::SmallVec;

/// A transport removes first and sets second, and adds nothing of its own.
#[derive(Debug, Default)]
pub struct HeaderEdits<'a> {
    pub removed: SmallVec<[HeaderName; 2]>,
    /// Each replaces all lines of its name. The name is spelt as it is to be sent.
    pub replaced: Vec<(Cow<'static, str>, Cow<'a, [u8]>)>,
}

impl<'a> HeaderEdits<'a> {
    pub fn remove(&mut self, name: &str) {
        self.removed.extend(HeaderName::try_from(name));
    }

    /// It also replaces what an earlier call has set. The value must be made of header values and of our own text, since it is sent as it is.
    pub fn set(&mut self, name: impl Into<Cow<'static, str>>, value: impl Into<Cow<'a, [u8]>>) {
        let name = name.into();
        self.replaced.retain(|(earlier, _)| !earlier.eq_ignore_ascii_case(&name));
        self.replaced.push((name, value.into()));
    }

    /// Whether the message's own lines of this name are left out.
    pub fn drops(&self, name: &str) -> bool {
        self.removed.iter().any(|removed| name.eq_ignore_ascii_case(removed.as_str()))
            || self.replaced.iter().any(|(replaced, _)| name.eq_ignore_ascii_case(replaced))
    }
}

/// The items of a header that holds a list, over all of its lines.
pub fn list_items<'a>(lines: impl Iterator<Item = &'a [u8]>) -> impl Iterator<Item = &'a [u8]> {
    let items = lines.flat_map(|line| line.split(|byte| *byte == b','));
    items.map(<[u8]>::trim_ascii).filter(|item| !item.is_empty())
}

/// One line made of several.
pub fn joined<'a>(mut lines: impl Iterator<Item = &'a [u8]>, separator: &[u8]) -> Cow<'a, [u8]> {
    let mut joined = Cow::Borrowed(lines.next().unwrap_or_default());
    for line in lines {
        joined.to_mut().extend(separator.iter().chain(line));
    }
    joined
}
