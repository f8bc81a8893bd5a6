//! One version of a robots.txt, ready to say which of its groups binds a client.

use foldhash::HashMap;

use crate::client::{Class, Identity, NameIndex, Registry, unenforceable};
use crate::robots::{Case, Group, Robots};

#[derive(Debug)]
pub struct Rulebook {
    /// The file as it was read, which is how it is served.
    pub bytes: bytes::Bytes,
    pub robots: Robots,
    names: NameIndex,
    /// For a registry entry: the group with its own name, or else with a fallback's.
    by_entry: HashMap<usize, (usize, BoundAs)>,
}

#[derive(Clone, Copy, Debug)]
pub struct Binding<'a> {
    pub group: &'a Group,
    pub bound_as: BoundAs,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BoundAs {
    Named,
    Fallback,
    Wildcard,
}

impl Rulebook {
    pub fn new(bytes: bytes::Bytes, case: Case, registry: &Registry) -> Self {
        let robots = Robots::parse(&bytes, case);
        let names = || robots.named().iter().map(|group| group.name.as_str());
        let enforceable = names().zip(0..).filter(|(name, _)| unenforceable(name, registry).is_none());
        let places: HashMap<String, usize> = enforceable.map(|(name, at)| (name.to_ascii_lowercase(), at)).collect();
        let place = |name: &str| places.get(&name.to_ascii_lowercase()).copied();
        let entries = if places.is_empty() { &[] } else { registry.entries() };
        let by_entry = entries.iter().filter_map(|entry| {
            let fallback = || entry.fallback.iter().find_map(|name| place(name)).map(|at| (at, BoundAs::Fallback));
            Some((entry.id, place(&entry.name).map(|at| (at, BoundAs::Named)).or_else(fallback)?))
        });
        Self { by_entry: by_entry.collect(), names: NameIndex::new(names(), registry), bytes, robots }
    }

    /// `wildcard` lists the classes that `*` binds.
    pub fn bind(&self, identity: &Identity, wildcard: &[Class]) -> Option<Binding<'_>> {
        let by_entry = identity.entry.and_then(|entry| self.by_entry.get(&entry.id)).copied();
        match by_entry.or_else(|| Some((self.names.find(identity)?, BoundAs::Named))) {
            Some((at, bound_as)) => Some(Binding { group: &self.robots.named()[at], bound_as }),
            None => {
                let group = self.robots.wildcard().filter(|_| wildcard.contains(&identity.class))?;
                Some(Binding { group, bound_as: BoundAs::Wildcard })
            }
        }
    }
}
