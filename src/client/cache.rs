//! Remembers what recent headers were found to be. Most requests repeat a header seen just before.

use std::cell::RefCell;
use std::hash::{BuildHasher, Hash};
use std::ops::Range;

use super::class::Class;
use super::identity::{Basis, Entry, Identity, Serial};

/// For each thread. A header whose slot is taken replaces what is there.
const SLOTS: usize = 4096;

thread_local! {
    /// Boxed, so that an empty slot costs little.
    static RECENT: RefCell<Vec<Option<Box<CachedIdentity>>>> = RefCell::new(vec![None; SLOTS]);
    static NAMES_FOUND: RefCell<Vec<Option<NameFound>>> = RefCell::new(vec![None; SLOTS]);
}

/// A list of names and an identity, and the place in that list of the name that its header holds.
type NameFound = ([Serial; 2], Option<usize>);

/// An [`Identity`] with places for its references.
#[derive(Clone)]
struct CachedIdentity {
    registry: Serial,
    serial: Serial,
    header: Vec<u8>,
    digest: u64,
    class: Class,
    entry: Option<usize>,
    own_name: Option<Range<usize>>,
    basis: Basis,
    has_browser_header: bool,
    has_device_or_app: bool,
}

pub fn cached_identity<'a>(
    registry: Serial,
    entries: &'a [Entry],
    header: &'a [u8],
    identify: impl FnOnce() -> Identity<'a>,
) -> Identity<'a> {
    RECENT.with_borrow_mut(|recent| {
        let slot = &mut recent[slot_of(header)];
        if let Some(cached) = slot.as_ref().filter(|cached| cached.registry == registry && cached.header == header) {
            return cached.identity(entries, header);
        }
        let identity = identify();
        let mut copy = slot.take().map(|cached| cached.header).unwrap_or_default();
        header.clone_into(&mut copy);
        let place = |part: &[u8]| {
            let start = part.as_ptr().addr() - header.as_ptr().addr();
            start..start + part.len()
        };
        *slot = Some(Box::new(CachedIdentity {
            registry,
            serial: identity.serial,
            header: copy,
            digest: identity.digest,
            class: identity.class,
            entry: identity.entry.map(|entry| entry.id),
            own_name: identity.name.filter(|_| identity.entry.is_none()).map(|name| place(name.as_bytes())),
            basis: identity.basis,
            has_browser_header: identity.has_browser_header,
            has_device_or_app: identity.has_device_or_app,
        }));
        identity
    })
}

pub fn cached_name(names: Serial, identity: &Identity, find: impl FnOnce() -> Option<usize>) -> Option<usize> {
    let key = [names, identity.serial];
    NAMES_FOUND.with_borrow_mut(|found| match &mut found[slot_of(key)] {
        Some((known, place)) if *known == key => *place,
        slot => slot.insert((key, find())).1,
    })
}

fn slot_of(key: impl Hash) -> usize {
    foldhash::fast::FixedState::default().hash_one(key) as usize % SLOTS
}

impl CachedIdentity {
    fn identity<'a>(&self, entries: &'a [Entry], header: &'a [u8]) -> Identity<'a> {
        let entry = self.entry.map(|id| &entries[id]);
        let own_name = || str::from_utf8(&header[self.own_name.clone()?]).ok();
        Identity {
            header,
            digest: self.digest,
            class: self.class,
            name: entry.map(|entry| &*entry.name).or_else(own_name),
            entry,
            basis: self.basis,
            has_browser_header: self.has_browser_header,
            has_device_or_app: self.has_device_or_app,
            serial: self.serial,
        }
    }
}
