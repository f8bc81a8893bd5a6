//! What a file or URL holds now, and the last good thing made from it.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use jiff::Timestamp;

use crate::config::Problem;
use crate::diagnostic::Mistake;
use crate::text::grouped;

#[derive(Clone, Debug)]
pub struct Content {
    /// Unique to this content from this source.
    pub version: u64,
    pub bytes: Result<Bytes, Problem>,
    /// When the source was last seen to be so.
    pub seen: Timestamp,
    /// The server called it `text/html`.
    pub labelled_html: bool,
}

impl Content {
    /// Keeps the earlier reading's version where nothing has changed.
    pub fn after(earlier: Option<&Self>, bytes: Result<Bytes, Problem>, labelled_html: bool) -> Self {
        static VERSIONS: AtomicU64 = AtomicU64::new(1);
        let same = earlier.filter(|earlier| earlier.bytes == bytes && earlier.labelled_html == labelled_html);
        match same {
            Some(earlier) => Self { seen: Timestamp::now(), ..earlier.clone() },
            None => Self { version: VERSIONS.fetch_add(1, Relaxed), bytes, seen: Timestamp::now(), labelled_html },
        }
    }
}

pub fn too_large(size: Option<u64>, limit: u64) -> Mistake {
    let size = size.map_or_else(|| "it is".into(), |size| format!("at {} bytes it is", grouped(size)));
    let rounded = if limit >> 20 > 0 { format!("{} MiB", limit >> 20) } else { format!("{} KiB", limit >> 10) };
    Mistake::new(format!("{size} over the limit of {} bytes ({rounded})", grouped(limit)), "make it smaller")
}

pub struct LastGood<T> {
    versions: Vec<u64>,
    pub value: Option<Arc<T>>,
    /// What is wrong with the source as it is now.
    pub problem: Option<Problem>,
}

impl<T> Default for LastGood<T> {
    fn default() -> Self {
        Self { versions: Vec::new(), value: None, problem: None }
    }
}

impl<T> LastGood<T> {
    /// The problem of a source that has never had a good version.
    pub fn unloaded(&self) -> Option<&Problem> {
        self.problem.as_ref().filter(|_| self.value.is_none())
    }

    /// Makes the next refresh build the value again, though its source is the same.
    pub fn invalidate(&mut self) {
        self.versions.clear();
    }

    /// Builds the value again if a reading has changed, and says whether there is a new one.
    /// A reading that is not there yet changes nothing.
    pub fn refresh<const N: usize>(
        &mut self,
        contents: [Option<&Content>; N],
        build: impl FnOnce([Bytes; N]) -> Result<T, Problem>,
    ) -> bool {
        let Some(contents) = contents.into_iter().collect::<Option<Vec<_>>>() else { return false };
        if contents.iter().map(|content| content.version).eq(self.versions.iter().copied()) {
            return false;
        }
        self.versions = contents.iter().map(|content| content.version).collect();
        let all_bytes: Result<Vec<Bytes>, Problem> = contents.iter().map(|content| content.bytes.clone()).collect();
        match all_bytes.and_then(|all_bytes| build(std::array::from_fn(|at| all_bytes[at].clone()))) {
            Ok(value) => (self.value, self.problem) = (Some(Arc::new(value)), None),
            Err(problem) => self.problem = Some(problem),
        }
        self.problem.is_none()
    }
}
