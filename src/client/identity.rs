//! Who a User-Agent header says that a client is, and what the registry knows of that client.
//!
//! Most requests repeat a header seen just before, so each thread remembers what recent ones were found to be.

use std::cell::RefCell;
use std::hash::{BuildHasher, Hash};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use siphasher::sip::SipHasher13;

use super::class::{Class, Purpose};

/// For each thread. A header whose slot is taken replaces what is there.
const SLOTS: usize = 4096;

#[derive(Clone, Copy, Debug)]
pub struct Identity<'a> {
    pub header: &'a [u8],
    /// Of the header. It is the same in every release, and no secret.
    pub digest: u64,
    pub class: Class,
    /// The registry's spelling, else the client's own. Browsers and unknown scripts have none.
    pub name: Option<&'a str>,
    pub entry: Option<&'a Entry>,
    pub basis: Basis,
    /// It names a browser engine or a person's device, whatever else it says.
    pub has_browser_header: bool,
    /// It names a phone, a TV or an app's web view.
    pub(super) has_device_or_app: bool,
    /// Shared only with identities that are the same in every way.
    pub(super) serial: Serial,
}

/// Why a client got its class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Basis {
    Registry,
    /// The request is signed with a key of its operator.
    Signature,
    /// The word between these places in the header.
    Word(usize, usize),
    /// It gives a URL or a mail address, as robots do.
    Contact,
    /// Its URL has a word such as bot or crawler.
    RobotPage,
    /// Its header does not say what it is for, and its request is none that a crawler makes.
    Errand,
    /// It says `compatible;` and then a name that is no browser's.
    Compatible,
    /// It gives only the page of its source code, as tools that anyone may run do.
    SourceCode,
    Platform,
    Empty,
    Unrecognised,
}

/// Each is new in the process, so that nothing remembered outlives what it was worked out from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Serial(u64);

impl<'a> Identity<'a> {
    /// The entry's name stands in for the header, which says nothing once a signature has.
    pub fn by_signature(entry: &'a Entry) -> Self {
        Self {
            header: entry.name.as_bytes(),
            digest: digest_of(entry.name.as_bytes()),
            class: entry.class,
            name: Some(&entry.name),
            entry: Some(entry),
            basis: Basis::Signature,
            has_browser_header: false,
            has_device_or_app: false,
            serial: Serial::default(),
        }
    }

    /// The registry lists it as one that roams of its own accord.
    pub fn is_known_crawler(&self) -> bool {
        self.entry.is_some() && self.class.is_robot()
    }

    /// A known crawler that one operator runs, and so no tool of a site's own user.
    pub fn is_an_operators_crawler(&self) -> bool {
        self.class.is_robot() && self.entry.is_some_and(|entry| !entry.is_framework)
    }

    /// Webhooks, feed readers and fediverse servers introduce themselves as crawlers do, so the class is a guess.
    pub fn is_crawler_for_want_of_a_purpose(&self) -> bool {
        self.class == Class::Crawler && matches!(self.basis, Basis::Contact | Basis::Compatible)
    }

    pub fn on_an_errand(self) -> Self {
        Self { class: Class::Fetcher, basis: Basis::Errand, serial: Serial::default(), ..self }
    }
}

pub(super) fn digest_of(header: &[u8]) -> u64 {
    SipHasher13::new().hash(header)
}

impl Default for Serial {
    fn default() -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self(NEXT.fetch_add(1, Relaxed))
    }
}

/// One client that the registry knows by name.
#[derive(Debug)]
pub struct Entry {
    /// Its place in [`Registry::entries`].
    pub id: usize,
    pub name: Arc<str>,
    pub class: Class,
    pub operator: Option<Arc<str>>,
    /// Empty where they are not known.
    pub purposes: Vec<Purpose>,
    /// The presets that shut it out, whatever its purposes are.
    pub presets: Vec<Purpose>,
    /// The operator's own page about it.
    pub page: Option<Arc<str>>,
    /// Names whose group it obeys, in order, where it has none of its own.
    pub fallback: Vec<String>,
    /// Its place in [`Registry::verifiers`].
    pub verifier: Option<usize>,
    /// Anyone may run it, so the name tells nothing of who does.
    pub is_framework: bool,
    pub(super) sent_by_people: bool,
}

impl Entry {
    /// Whether `preset` shuts it out on a site that has all of `presets`.
    pub fn is_in_preset(&self, preset: Purpose, presets: &[Purpose]) -> bool {
        self.presets.contains(&preset)
            || self.purposes.contains(&preset) && self.purposes.iter().all(|purpose| presets.contains(purpose))
    }
}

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
