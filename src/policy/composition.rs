//! Makes one robots.txt of a site's own and its additions. An addition can only tighten.
//!
//! The site's own lines come first, since crawlers may stop reading at 500 KiB.

use std::borrow::Cow;
use std::collections::HashMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use bytes::Bytes;

use super::rules::{Binding, BoundAs, LineSources, Rules};
use crate::client::{Class, Purpose, Registry, Unenforceable, unenforceable};
use crate::robots::{
    Group, JoinedGroup, JoinedLine, Line, MAX_ROBOTS_BYTES, NameLookup, Robots, in_rfc_form, line_in_rfc_form,
};
use crate::text::printable;

/// No group is begun past the largest robots.txt that is read, and none ends past this.
const MAX_COMPOSED_BYTES: usize = MAX_ROBOTS_BYTES as usize + (2 << 20);

/// A site with additions holds its rules twice. Only a file of many megabytes of very short lines compiles to more than this.
const MAX_OWN_MEMORY_BYTES: usize = 54 << 20;

/// An added group's blank line, comment and rule take no less, and nor does a name's line besides the name.
const MIN_GROUP_BYTES: usize = 24;
const NAME_LINE_BYTES: usize = "User-agent: \n".len();

/// A preset, a file or a list.
#[derive(Clone, PartialEq)]
pub struct Addition {
    /// What the served file and refusals call it. Anyone can read this.
    pub label: Arc<str>,
    pub text: Bytes,
}

pub struct Composition {
    pub text: Vec<u8>,
    pub sources: LineSources,
    /// For each addition that has one, the first line that could have freed a crawler.
    pub left_out: Vec<(Arc<str>, String)>,
    /// Some groups did not fit into the largest robots.txt that is read.
    pub is_cut_short: bool,
    line_count: Line,
}

/// One file, with its groups found by name.
struct Source<'a> {
    /// `None` for the site's own.
    label: Option<Arc<str>>,
    robots: &'a Robots,
    names: NameLookup<'a>,
    /// The places of the names that are left out.
    excepted: Vec<usize>,
    /// The place of `*`, and its [`Self::fingerprint`].
    wildcard: Option<(usize, u64)>,
}

/// For names that get the same lines.
enum Treatment {
    /// By the source with this number.
    ShutOut(usize),
    /// For each source, the place of the name whose lines apply.
    Joined(Vec<Option<usize>>),
}

impl Addition {
    pub fn preset(preset: Purpose, presets: &[Purpose], registry: &Registry) -> Self {
        let names: String =
            registry.names_of_preset(preset, presets).map(|name| format!("User-agent: {name}\n")).collect();
        Self { label: format!("the preset {preset}").into(), text: (names + "Disallow: /\n").into() }
    }
}

/// `except` has the names that are to be left out of the additions.
pub fn compose(own: &Rules, additions: &[Addition], except: &[String], registry: &Registry) -> Composition {
    let fits = own.memory_bytes() <= MAX_OWN_MEMORY_BYTES;
    let Some(text) = fits.then(|| in_rfc_form(&own.robots, MAX_COMPOSED_BYTES)).flatten() else {
        return Composition::without_additions(own);
    };
    let files: Vec<Robots> = additions.iter().map(|addition| Robots::new(&addition.text, own.robots.case())).collect();
    let added = additions
        .iter()
        .zip(&files)
        .map(|(addition, file)| Source::new(Some(Arc::clone(&addition.label)), file, except));
    let sources: Vec<Source> = std::iter::once(Source::new(None, &own.robots, &[])).chain(added).collect();

    let mut composition = Composition::starting_with(text);
    composition.add_to_wildcard(&sources);
    for (treatment, names) in composition.added_names(own, &sources, registry) {
        let is_added = composition.text.len() as u64 <= MAX_ROBOTS_BYTES
            && match treatment {
                Treatment::ShutOut(at) => composition.add_group(&sources, at, &names, None),
                Treatment::Joined(places) => {
                    let names_it = |at: &usize| places[*at].is_some() && places[*at] != sources[*at].wildcard_place();
                    let joined = composition.join(&sources, &places);
                    composition.add_group(
                        &sources,
                        (1..sources.len()).find(names_it).unwrap_or(0),
                        &names,
                        Some(&joined),
                    )
                }
            };
        if !is_added {
            composition.is_cut_short = true;
            break;
        }
    }
    composition
}

fn may_be_added(name: &str, sources: &[Source], registry: &Registry) -> bool {
    // Google's parser reads only the first word of a name, and would merge the two groups.
    let first_word = name.split(' ').next().unwrap_or_default();
    let is_the_sites_own = [name, first_word].iter().any(|name| sources[0].place(name).is_some());
    let changes_something = sources[1..].iter().any(|source| {
        source.place(name).is_some_and(|place| source.group(place).restricts() || source.restricts_wildcard())
    });
    !is_the_sites_own && changes_something && unenforceable(name, registry) != Some(Unenforceable::Boilerplate)
}

/// Also gives what is equal for two names only if they get the same lines. `None` if a group would free the crawler.
fn treatment_of(name: &str, own: &Rules, sources: &[Source], registry: &Registry) -> Option<(Treatment, Vec<u64>)> {
    let shuts_it_out = |source: &Source| source.place(name).is_some_and(|place| source.group(place).shuts_out());
    if let Some(at) = sources.iter().position(shuts_it_out) {
        return Some((Treatment::ShutOut(at), vec![at as u64]));
    }
    // A crawler reads only one group, so its new one must repeat the one that it had.
    let earlier = own.bind(&registry.identify(name.as_bytes()), &Class::ALL);
    // Google takes `Googlebot Smartphone` for `Googlebot`, so that group may have lines that stand under another name.
    let is_a_fallback = |binding: &Binding| binding.bound_as == BoundAs::Fallback;
    if earlier.filter(is_a_fallback).is_some_and(|binding| sources[0].has_a_longer_name_for(&binding.group.name)) {
        return None;
    }
    let of_own = earlier.and_then(|binding| sources[0].place(&binding.group.name));
    let of_additions = sources[1..].iter().map(|source| source.place(name).or(source.wildcard_place()));
    let places: Vec<Option<usize>> = std::iter::once(of_own).chain(of_additions).collect();
    let fingerprints =
        sources.iter().zip(&places).map(|(source, place)| place.map_or(0, |place| source.fingerprint(place)));
    let fingerprints = fingerprints.collect();
    Some((Treatment::Joined(places), fingerprints))
}

impl<'a> Source<'a> {
    fn new(label: Option<Arc<str>>, robots: &'a Robots, except: &[String]) -> Self {
        let names = robots.compiled().lookup();
        let excepted = except.iter().filter_map(|name| names.place(name.trim())).collect();
        let source = Self { label, robots, names, excepted, wildcard: None };
        Self { wildcard: source.place("*").map(|place| (place, source.fingerprint(place))), ..source }
    }

    fn place(&self, name: &str) -> Option<usize> {
        self.names.place(name).filter(|place| !self.excepted.contains(place))
    }

    fn has_a_longer_name_for(&self, crawler: &str) -> bool {
        let groups = self.robots.compiled();
        let is_longer = |name: &str| name.split_once(' ').is_some_and(|(first, _)| first.eq_ignore_ascii_case(crawler));
        groups.named_places().any(|place| is_longer(&groups.name(place)))
    }

    fn wildcard_place(&self) -> Option<usize> {
        self.wildcard.map(|(place, _)| place)
    }

    fn group(&self, place: usize) -> Group {
        self.robots.compiled().build(place)
    }

    fn restricts_wildcard(&self) -> bool {
        self.wildcard.is_some() && self.robots.wildcard().is_some_and(Group::restricts)
    }

    /// Equal for two names only if this file says the same to both.
    fn fingerprint(&self, place: usize) -> u64 {
        if let Some((_, known)) = self.wildcard.filter(|(of_wildcard, _)| *of_wildcard == place) {
            return known;
        }
        let mut hasher = DefaultHasher::new();
        self.robots.compiled().block_marks(place).for_each(|mark| mark.hash(&mut hasher));
        hasher.finish()
    }
}

impl Composition {
    fn starting_with(mut text: Vec<u8>) -> Self {
        if text.trim_ascii().is_empty() {
            text.clear();
        }
        let line_count = memchr::memchr_iter(b'\n', &text).count() as Line;
        Self { text, sources: LineSources::after(line_count), left_out: Vec::new(), is_cut_short: false, line_count }
    }

    fn without_additions(own: &Rules) -> Self {
        Self {
            text: own.bytes.to_vec(),
            sources: LineSources::OWN,
            left_out: Vec::new(),
            is_cut_short: true,
            line_count: 0,
        }
    }

    /// In the order of the additions, and no more than could fit.
    fn added_names<'a>(
        &mut self,
        own: &Rules,
        sources: &[Source<'a>],
        registry: &Registry,
    ) -> Vec<(Treatment, Vec<Cow<'a, str>>)> {
        let (mut groups, mut length) = (Vec::<(Treatment, Vec<_>)>::new(), self.text.len());
        let mut group_of_fingerprints: HashMap<Vec<u64>, usize> = HashMap::new();
        for (at, source) in sources.iter().enumerate().skip(1) {
            let of_source = source.robots.compiled();
            for name in of_source.named_places().map(|place| of_source.name(place)) {
                let is_new = sources[1..at].iter().all(|earlier| earlier.names.place(&name).is_none());
                if !is_new || !may_be_added(&name, sources, registry) {
                    continue;
                }
                let Some((treatment, fingerprints)) = treatment_of(&name, own, sources, registry) else { continue };
                let group = group_of_fingerprints.get(&fingerprints).copied();
                length += NAME_LINE_BYTES + name.len() + if group.is_none() { MIN_GROUP_BYTES } else { 0 };
                if length > MAX_COMPOSED_BYTES {
                    self.is_cut_short = true;
                    return groups;
                }
                match group {
                    Some(group) => groups[group].1.push(name),
                    None => {
                        group_of_fingerprints.insert(fingerprints, groups.len());
                        groups.push((treatment, vec![name]));
                    }
                }
            }
        }
        groups
    }

    /// RFC 9309 merges this group with the site's own for `*`, so it has the new lines only.
    fn add_to_wildcard(&mut self, sources: &[Source]) {
        let Some(first) = (1..sources.len()).find(|at| sources[*at].restricts_wildcard()) else { return };
        let mut joined = self.join(sources, &sources.iter().map(Source::wildcard_place).collect::<Vec<_>>());
        joined.rules.retain(|line| line.file > 0);
        joined.other_lines.retain(|line| line.file > 0);
        self.is_cut_short |= !self.add_group(sources, first, &["*".into()], Some(&joined));
    }

    fn join<'a>(&mut self, sources: &[Source<'a>], places: &[Option<usize>]) -> JoinedGroup<'a> {
        let mut joined = JoinedGroup::default();
        for (source, place) in sources.iter().zip(places) {
            joined.tighten(source.robots, place.map(|place| source.group(place)).as_ref());
        }
        for line in &joined.left_out {
            let (label, text) = written(sources, line);
            if let Some(label) = label.filter(|label| self.left_out.iter().all(|(earlier, _)| earlier != *label)) {
                self.left_out.push((Arc::clone(label), printable(&text, 200).into_owned()));
            }
        }
        joined
    }

    /// Says whether it fits. Without `joined` lines, the group disallows everything.
    fn add_group(
        &mut self,
        sources: &[Source],
        named_by: usize,
        names: &[Cow<str>],
        joined: Option<&JoinedGroup>,
    ) -> bool {
        let label = sources[named_by].label.as_ref();
        let (old_length, old_line_count) = (self.text.len(), self.line_count);
        if self.line_count > 0 {
            self.add_line(label, b"");
        }
        self.add_line(label, format!("# Added from {}", label.map_or("", |label| label)).as_bytes());
        names.iter().for_each(|name| self.add_line(label, format!("User-agent: {name}").as_bytes()));
        for line in joined.into_iter().flat_map(|joined| joined.rules.iter().chain(&joined.other_lines)) {
            let (label, text) = written(sources, line);
            if self.text.len() + text.len() > MAX_COMPOSED_BYTES {
                self.text.truncate(old_length);
                self.line_count = old_line_count;
                self.sources.forget_after(old_line_count);
                return false;
            }
            self.add_line(label, &text);
        }
        match joined {
            None => self.add_line(label, b"Disallow: /"),
            // Without a rule, the group would not end before the next.
            Some(joined) if joined.rules.is_empty() => self.add_line(label, b"Disallow:"),
            Some(_) => {}
        }
        true
    }

    fn add_line(&mut self, label: Option<&Arc<str>>, line: &[u8]) {
        self.text.extend_from_slice(line);
        self.text.push(b'\n');
        self.line_count += 1;
        self.sources.note(self.line_count, label);
    }
}

/// With the label of its source.
fn written<'a>(sources: &'a [Source], joined: &JoinedLine) -> (Option<&'a Arc<str>>, Vec<u8>) {
    let source = &sources[usize::from(joined.file)];
    (source.label.as_ref(), line_in_rfc_form(source.robots, joined.line, MAX_COMPOSED_BYTES))
}
