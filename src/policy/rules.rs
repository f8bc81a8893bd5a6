//! One version of a robots.txt, ready to say which of its groups binds a client, and whom its content signals shut out.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use foldhash::{HashMap, HashSet};

use crate::client::{Class, Entry, Identity, NameIndex, Registry, unenforceable};
use crate::diagnostic::{Code, Severity};
use crate::robots::{
    Case, ContentUse, Effort, Group, Groups, Line, MAX_SIGNALS, Notice, Robots, Signal, Target, google_reading,
    release_freed_memory, strict_reading,
};

#[derive(Debug)]
pub struct Rules {
    /// The file as it was read, which is how it is served.
    pub bytes: bytes::Bytes,
    pub robots: Robots,
    pub sources: LineSources,
    index: Arc<GroupIndex>,
    /// Present where Google reads the file otherwise.
    for_google: Option<Reading>,
    /// Made when it is first needed, since only bans depend on it.
    strict: OnceLock<Reading>,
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

/// The file as another parser reads it.
#[derive(Debug)]
struct Reading {
    groups: Groups,
    index: Arc<GroupIndex>,
}

/// Finds a client's place among the named groups.
#[derive(Debug)]
struct GroupIndex {
    /// For the site's own groups, which come first.
    own: GroupFinder,
    added: GroupFinder,
}

#[derive(Debug)]
struct GroupFinder {
    first_place: usize,
    names: NameIndex,
    /// For a registry entry: the group with its own name, or else with a fallback's.
    by_entry: HashMap<usize, (usize, BoundAs)>,
}

impl Rules {
    pub fn new(bytes: bytes::Bytes, case: Case, registry: &Registry) -> Self {
        Self::with_sources(bytes, LineSources::OWN, case, registry)
    }

    pub fn with_sources(bytes: bytes::Bytes, sources: LineSources, case: Case, registry: &Registry) -> Self {
        let robots = Robots::new(&bytes, case);
        let index = Arc::new(GroupIndex::new(robots.compiled(), sources.last_own_line, registry));
        let for_google = google_reading(&robots, |name| is_google_name(name, registry)).map(|groups| {
            match groups.shares_names_with(robots.compiled()) {
                true => Reading { groups, index: Arc::clone(&index) },
                false => Reading::new(groups, sources.last_own_line, registry),
            }
        });
        release_freed_memory(&bytes);
        Self { index, for_google, strict: OnceLock::new(), bytes, robots, sources }
    }

    /// About how much memory it holds, with the file itself. It grows a little with each name that clients send.
    pub fn memory_bytes(&self) -> usize {
        let text = self.robots.text();
        let decoded = if self.bytes.as_ptr_range().contains(&text.as_ptr()) { 0 } else { text.len() };
        let readings = self.for_google.iter().chain(self.strict.get()).map(|Reading { groups, index }| {
            let index = if Arc::ptr_eq(index, &self.index) { 0 } else { index.memory_bytes() };
            index + groups.memory_bytes(Some(self.robots.compiled()))
        });
        let compiled = self.robots.memory_bytes() + self.index.memory_bytes() + readings.sum::<usize>();
        size_of::<Self>() + self.bytes.len() + decoded + compiled
    }

    /// `wildcard` lists the classes that `*` binds.
    pub fn bind(&self, identity: &Identity, wildcard: &[Class]) -> Option<Binding<'_>> {
        match &self.for_google {
            Some(reading) if identity.entry.is_some_and(is_googles) => {
                reading.index.bind(&reading.groups, identity, wildcard)
            }
            _ => self.index.bind(self.robots.compiled(), identity, wildcard),
        }
    }

    /// Whether the client would have kept away in good faith, however forgiving its parser is.
    ///
    /// Only the path as sent counts: anyone can lure an obedient crawler to `//private`.
    pub fn plainly_disallows(
        &self,
        identity: &Identity,
        target: &[u8],
        registry: &Registry,
        effort: &mut Effort,
    ) -> bool {
        let mut disallows = |group: Option<&Group>, case| {
            let hit = group.and_then(|group| group.longest_match(Target::new(target, case).sent(), effort));
            hit.is_some_and(|hit| !hit.allows()) && !effort.is_used_up()
        };
        if !disallows(self.bind(identity, &Class::ALL).map(|binding| binding.group), self.robots.case()) {
            return false;
        }
        let strict =
            self.strict.get_or_init(|| Reading::new(strict_reading(&self.bytes), self.sources.last_own_line, registry));
        let Some(binding) = strict.index.bind(&strict.groups, identity, &Class::ALL) else { return false };
        // A crawler looks for its own name. It may not know that its header also holds a library's.
        let is_own_name = identity.name.is_some_and(|name| name.eq_ignore_ascii_case(&binding.group.name));
        let may_follow_wildcard = binding.bound_as == BoundAs::Named && !is_own_name;
        disallows(Some(binding.group), Case::Sensitive)
            && (!may_follow_wildcard || disallows(strict.groups.wildcard(), Case::Sensitive))
    }
}

impl Reading {
    fn new(groups: Groups, last_own_line: Line, registry: &Registry) -> Self {
        Self { index: Arc::new(GroupIndex::new(&groups, last_own_line, registry)), groups }
    }
}

impl GroupIndex {
    fn new(groups: &Groups, last_own_line: Line, registry: &Registry) -> Self {
        let own_count = groups.count_up_to(last_own_line);
        Self {
            own: GroupFinder::new(groups, 0..own_count, registry),
            added: GroupFinder::new(groups, own_count..groups.count(), registry),
        }
    }

    fn memory_bytes(&self) -> usize {
        size_of::<Self>() + self.own.memory_bytes() + self.added.memory_bytes()
    }

    fn bind<'a>(&self, groups: &'a Groups, identity: &Identity, wildcard: &[Class]) -> Option<Binding<'a>> {
        if let Some((at, bound_as)) = self.find(groups, identity) {
            return Some(Binding { group: groups.get(at), bound_as });
        }
        let group = groups.wildcard().filter(|_| wildcard.contains(&identity.class))?;
        Some(Binding { group, bound_as: BoundAs::Wildcard })
    }

    /// An added group takes a client from one of the site's only if it has the client's own name and frees it
    /// from nothing. It repeats the rules of a fallback, but not those for other words in the header.
    fn find(&self, groups: &Groups, identity: &Identity) -> Option<(usize, BoundAs)> {
        let (of_the_site, found) = match (self.own.find(identity), self.added.find(identity)) {
            (Some(of_the_site), Some(found)) => (of_the_site, found),
            (of_the_site, found) => return of_the_site.or(found),
        };
        let added = groups.get(found.0);
        let has_its_name = identity.name.is_some_and(|name| name.eq_ignore_ascii_case(&added.name));
        let frees_nothing = of_the_site.1 == BoundAs::Fallback || added.shuts_out();
        Some(if has_its_name && frees_nothing { found } else { of_the_site })
    }
}

impl GroupFinder {
    fn new(groups: &Groups, places: Range<usize>, registry: &Registry) -> Self {
        let names = || places.clone().map(|place| groups.name_in_headers(place).unwrap_or_default());
        let has_names = names().any(|name| !name.is_empty());
        let entries = if has_names { registry.entries() } else { &[] };
        let fallbacks: HashSet<String> =
            entries.iter().flat_map(|entry| &entry.fallback).map(|name| name.to_ascii_lowercase()).collect();
        let known = names().map(|name| name.to_ascii_lowercase()).zip(places.clone()).filter(|(name, _)| {
            (registry.entry(name).is_some() || fallbacks.contains(name)) && unenforceable(name, registry).is_none()
        });
        let known: HashMap<String, usize> = known.collect();
        let place = |name: &str| known.get(&name.to_ascii_lowercase()).copied();
        let by_entry = entries.iter().filter_map(|entry| {
            let fallback = || entry.fallback.iter().find_map(|name| place(name)).map(|at| (at, BoundAs::Fallback));
            Some((entry.id, place(&entry.name).map(|at| (at, BoundAs::Named)).or_else(fallback)?))
        });
        Self { first_place: places.start, by_entry: by_entry.collect(), names: NameIndex::new(names(), registry) }
    }

    fn memory_bytes(&self) -> usize {
        self.names.memory_bytes() + self.by_entry.capacity() * size_of::<(usize, (usize, BoundAs))>()
    }

    fn find(&self, identity: &Identity) -> Option<(usize, BoundAs)> {
        let by_entry = identity.entry.and_then(|entry| self.by_entry.get(&entry.id)).copied();
        by_entry.or_else(|| Some((self.first_place + self.names.find(identity)?, BoundAs::Named)))
    }
}

pub(super) fn is_google_name(name: &str, registry: &Registry) -> bool {
    registry.entry(name).is_some_and(is_googles)
}

fn is_googles(entry: &Entry) -> bool {
    entry.operator.as_deref() == Some("Google")
}

/// Which addition each line of a composed robots.txt is from.
#[derive(Clone, Debug)]
pub struct LineSources {
    /// The site's own file ends here.
    pub last_own_line: Line,
    /// The first line of each run from one source. `None` marks copies of the site's own lines.
    runs: Vec<(Line, Option<Arc<str>>)>,
}

impl LineSources {
    /// For a file to which nothing is added.
    pub const OWN: Self = Self::after(Line::MAX);

    pub(super) const fn after(last_own_line: Line) -> Self {
        Self { last_own_line, runs: Vec::new() }
    }

    /// Call for each added line, in order.
    pub(super) fn note(&mut self, line: Line, label: Option<&Arc<str>>) {
        if self.runs.last().is_none_or(|(_, last)| last.as_ref() != label) {
            self.runs.push((line, label.cloned()));
        }
    }

    pub(super) fn forget_after(&mut self, last: Line) {
        self.runs.retain(|(first, _)| *first <= last);
    }

    /// `None` for a line of the site's own.
    pub fn of(&self, line: Line) -> Option<&Arc<str>> {
        self.runs[..self.runs.partition_point(|(first, _)| *first <= line)].last()?.1.as_ref()
    }
}

/// The line that refuses a crawler: every one of its purposes must be forbidden for the path.
pub(super) fn refusing_signal(group: &Group, entry: &Entry, target: &Target) -> Option<Line> {
    target.forms().find_map(|path| forbids_all_purposes(group, entry, path))
}

fn forbids_all_purposes(group: &Group, entry: &Entry, path: &[u8]) -> Option<Line> {
    let mut lines = entry.purposes.iter().map(|purpose| group.forbids(path, purpose.content_use()?));
    let first = lines.next()??;
    lines.all(|line| line.is_some()).then_some(first)
}

/// For a site that enforces signals. `wildcard` has the classes to which `*` applies.
pub(super) fn lint_signals(rules: &Rules, wildcard: &[Class], registry: &Registry) -> Vec<Notice> {
    let robots = &rules.robots;
    let warning = |line, message: &str, help: &str| Notice::warning(Code::Signal, line, message, help);
    let first_group = robots.first_named_line().unwrap_or(Line::MAX);
    let skipped = robots.skipped_signals().iter().map(|line| match *line < first_group {
        true => warning(
            *line,
            "this signal comes before any `User-agent` line, so it refuses nobody",
            "move it into a group",
        ),
        false => warning(*line, &format!("a file may have {MAX_SIGNALS} signals; this one is skipped"), "remove some"),
    });
    let mut notices: Vec<Notice> = skipped.collect();
    for signal in robots.signals().iter().filter(|signal| !signal.is_understood()) {
        let help = "write `Content-Signal: search=yes, ai-train=no` or `Content-Usage: search=y, train-ai=n`";
        notices.push(warning(signal.line, "this signal is not understood, so it refuses nobody", help));
    }
    let Some(general) = robots.wildcard() else { return notices };
    for entry in registry.entries() {
        let Some(line) = forbids_all_purposes(general, entry, b"/") else { continue };
        let own = rules.bind(&registry.identify(entry.name.as_bytes()), &[]).map(|binding| binding.group);
        if let Some(own) = own.filter(|own| own.signals().next().is_none() && !own.shuts_out()) {
            let message =
                format!("{} obeys only this group, so the signal on line {line} does not apply to it", entry.name);
            notices.push(warning(own.line, &message, "repeat the signal in this group, or give it one of its own"));
        }
    }
    let for_assistants = general.signals().find(|signal: &&Signal| signal.forbids(ContentUse::AiInput));
    if let Some(signal) = for_assistants.filter(|_| !wildcard.contains(&Class::Fetcher)) {
        let message = "assistants such as ChatGPT-User are fetchers, to which `*` does not apply on this site";
        let notice = warning(signal.line, message, "to refuse them, add \"ai-input\" to robots_add");
        notices.push(Notice { severity: Severity::Note, ..notice });
    }
    notices
}
