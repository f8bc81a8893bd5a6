//! Remembers what recent headers were found to be. Most requests repeat a header seen just before.

use std::cell::RefCell;
use std::hash::BuildHasher;
use std::ops::Range;

use super::{Basis, Class, Entry, Identity};

/// For each thread. A header whose slot is taken replaces what is there.
const SLOTS: usize = 256;

thread_local! {
    static RECENT: RefCell<Vec<Option<Memo>>> = RefCell::new(vec![None; SLOTS]);
}

/// An [`Identity`] with places for its references.
#[derive(Clone)]
struct Memo {
    registry: u64,
    header: Vec<u8>,
    class: Class,
    entry: Option<usize>,
    own_name: Option<Range<usize>>,
    basis: Basis,
    has_browser_header: bool,
}

/// `registry` tells one registry's `entries` from every other's.
pub fn remembered<'a>(
    registry: u64,
    entries: &'a [Entry],
    header: &'a [u8],
    identify: impl FnOnce() -> Identity<'a>,
) -> Identity<'a> {
    RECENT.with_borrow_mut(|recent| {
        let slot = &mut recent[foldhash::fast::FixedState::default().hash_one(header) as usize % SLOTS];
        if let Some(memo) = slot.as_ref().filter(|memo| memo.registry == registry && memo.header == header) {
            return memo.identity(entries, header);
        }
        let identity = identify();
        let mut copy = slot.take().map(|memo| memo.header).unwrap_or_default();
        header.clone_into(&mut copy);
        let place = |part: &[u8]| {
            let start = part.as_ptr().addr() - header.as_ptr().addr();
            start..start + part.len()
        };
        *slot = Some(Memo {
            registry,
            header: copy,
            class: identity.class,
            entry: identity.entry.map(|entry| entry.id),
            own_name: identity.name.filter(|_| identity.entry.is_none()).map(|name| place(name.as_bytes())),
            basis: identity.basis,
            has_browser_header: identity.has_browser_header,
        });
        identity
    })
}

impl Memo {
    fn identity<'a>(&self, entries: &'a [Entry], header: &'a [u8]) -> Identity<'a> {
        let entry = self.entry.map(|id| &entries[id]);
        let own_name = || str::from_utf8(&header[self.own_name.clone()?]).ok();
        Identity {
            header,
            class: self.class,
            name: entry.map(|entry| &*entry.name).or_else(own_name),
            entry,
            basis: self.basis,
            has_browser_header: self.has_browser_header,
        }
    }
}
