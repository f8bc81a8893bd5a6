//! The clients that are known by name: the built-in file, with the operator's laid over it.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use serde::Deserialize;

use super::address::AddressSet;
use super::class::{Class, Purpose};
use super::classify::Classifier;
use super::identity::{Entry, Identity};
use crate::diagnostic::Mistake;

const BUILT_IN: [&str; 2] = [include_str!("networks.toml"), include_str!("clients.toml")];

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct RegistryFile {
    pub clients: Vec<toml::Spanned<Listing>>,
    pub people: Vec<String>,
    pub usage_only: Vec<String>,
    pub opt_outs: BTreeMap<Purpose, Vec<String>>,
    pub verify: BTreeMap<String, Verifier>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Listing {
    names: Vec<String>,
    class: Class,
    operator: Option<Arc<str>>,
    #[serde(default)]
    purposes: Vec<Purpose>,
    #[serde(default)]
    presets: Vec<Purpose>,
    page: Option<Arc<str>>,
    #[serde(default)]
    fallback: Vec<String>,
    verify: Option<String>,
    #[serde(default)]
    framework: bool,
}

/// How an operator says that its crawlers can be told from impostors.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Verifier {
    /// Where its crawlers are known to come from. A table that replaces another keeps these, unless it has its own.
    networks: Option<AddressSet>,
    /// URLs or files of address lists.
    pub ranges: Vec<String>,
    /// Host names, each with one `*`, to which the addresses resolve.
    pub dns: Vec<String>,
    /// What its signed requests have in `Signature-Agent`.
    pub signature_agent: Option<String>,
    /// A file or URL with its keys, where that is not the agent's well-known directory.
    pub keys: Option<String>,
}

#[derive(Debug)]
pub struct Registry {
    entries: Vec<Entry>,
    by_name: HashMap<String, usize>,
    verifiers: Vec<Verifier>,
    people: HashSet<String>,
    usage_only: HashSet<String>,
    opt_outs: Vec<(Purpose, String)>,
    classifier: Classifier,
}

impl Registry {
    pub fn built_in() -> Self {
        Self::with(&RegistryFile::default()).expect("the built-in registry is tested")
    }

    /// Fails with the offset of the entry at fault in `own`, and what is wrong with it.
    pub fn with(own: &RegistryFile) -> Result<Self, (usize, Mistake)> {
        let [networks, clients] = BUILT_IN.map(|text| toml::from_str(text).expect("the built-in registry is tested"));
        Self::from_files(&[&networks, &clients, own])
    }

    pub(super) fn from_files(files: &[&RegistryFile]) -> Result<Self, (usize, Mistake)> {
        let lowered = |list: fn(&RegistryFile) -> &Vec<String>| -> HashSet<String> {
            files.iter().flat_map(|file| list(file)).map(|name| name.to_ascii_lowercase()).collect()
        };
        let (people, usage_only) = (lowered(|file| &file.people), lowered(|file| &file.usage_only));
        let verifiers = merged_verifiers(files);
        let mut entries: Vec<Entry> = Vec::new();
        let mut by_name = HashMap::new();
        for listing in files.iter().flat_map(|file| &file.clients) {
            let (offset, listing) = (listing.span().start, listing.get_ref());
            let verifier = listing.verify.as_ref().map(|wanted| {
                let place = verifiers.keys().position(|name| *name == wanted);
                place.ok_or_else(|| {
                    (
                        offset,
                        Mistake::new(format!("there is no [verify.{wanted}] table"), "add one, or remove `verify`"),
                    )
                })
            });
            let verifier = verifier.transpose()?;
            check_presets(&listing.presets).map_err(|mistake| (offset, mistake))?;
            for name in &listing.names {
                check_name(name).map_err(|mistake| (offset, mistake))?;
                let lower = name.to_ascii_lowercase();
                let sent_by_people = people.contains(&lower);
                let id = *by_name.entry(lower).or_insert(entries.len());
                let Listing { class, operator, purposes, presets, page, fallback, .. } = listing.clone();
                let entry = Entry {
                    id,
                    name: name.as_str().into(),
                    class,
                    operator,
                    purposes,
                    presets,
                    page,
                    fallback,
                    verifier,
                    is_framework: listing.framework,
                    sent_by_people,
                };
                match entries.get_mut(id) {
                    Some(earlier) => *earlier = entry,
                    None => entries.push(entry),
                }
            }
        }
        let mut opt_outs = Vec::new();
        for (purpose, names) in files.iter().flat_map(|file| &file.opt_outs) {
            names.iter().try_for_each(|name| check_name(name)).map_err(|mistake| (0, mistake))?;
            opt_outs.extend(names.iter().map(|name| (*purpose, name.clone())));
        }
        let classifier = Classifier::new(&entries);
        Ok(Self {
            entries,
            by_name,
            verifiers: verifiers.into_values().collect(),
            people,
            usage_only,
            opt_outs,
            classifier,
        })
    }

    pub fn identify<'a>(&'a self, user_agent: &'a [u8]) -> Identity<'a> {
        self.classifier.identify(user_agent, &self.entries)
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    pub fn entry(&self, name: &str) -> Option<&Entry> {
        self.by_name.get(&name.to_ascii_lowercase()).map(|id| &self.entries[*id])
    }

    /// The names that `preset` disallows on a site that has all of `presets`.
    pub fn names_of_preset(&self, preset: Purpose, presets: &[Purpose]) -> impl Iterator<Item = &str> {
        let is_covered = move |entry: &&Entry| entry.is_in_preset(preset, presets);
        let opt_outs = self.opt_outs.iter().filter(move |(purpose, _)| *purpose == preset);
        self.entries.iter().filter(is_covered).map(|entry| &*entry.name).chain(opt_outs.map(|(_, name)| name.as_str()))
    }

    pub fn is_fallback(&self, name: &str) -> bool {
        self.entries.iter().flat_map(|entry| &entry.fallback).any(|fallback| fallback.eq_ignore_ascii_case(name))
    }

    pub fn verifiers(&self) -> &[Verifier] {
        &self.verifiers
    }

    pub fn has_known_networks(&self, entry: &Entry) -> bool {
        entry.verifier.is_some_and(|place| self.verifiers[place].networks().is_some())
    }

    /// The keys of `[verify]` that can verify a client.
    pub fn ways_to_verify(&self, entry: &Entry) -> Vec<&'static str> {
        let Some(verifier) = entry.verifier.map(|place| &self.verifiers[place]) else { return Vec::new() };
        let ways = [
            ("ranges", !verifier.ranges.is_empty()),
            ("dns", !verifier.dns.is_empty()),
            ("signatures", verifier.signature_agent.is_some()),
        ];
        ways.into_iter().filter_map(|(key, is_possible)| is_possible.then_some(key)).collect()
    }

    /// Also true for such a name with more words after it, as in `MSIE 6.0`.
    pub fn is_sent_by_people(&self, name: &str) -> bool {
        let lower = name.to_ascii_lowercase();
        let numbered = lower.split_once(' ').filter(|(_, rest)| rest.starts_with(|first: char| first.is_ascii_digit()));
        self.people.contains(numbered.map_or(lower.as_str(), |(word, _)| word))
    }

    pub fn is_usage_only(&self, name: &str) -> bool {
        self.usage_only.contains(&name.to_ascii_lowercase())
    }
}

fn merged_verifiers<'a>(files: &[&'a RegistryFile]) -> BTreeMap<&'a String, Verifier> {
    let mut verifiers: BTreeMap<&String, Verifier> = BTreeMap::new();
    for (name, table) in files.iter().flat_map(|file| &file.verify) {
        let networks = table.networks.clone().or_else(|| verifiers.remove(name)?.networks);
        verifiers.insert(name, Verifier { networks, ..table.clone() });
    }
    verifiers
}

fn check_presets(presets: &[Purpose]) -> Result<(), Mistake> {
    let Some(wrong) = presets.iter().find(|preset| !Purpose::PRESETS.contains(preset)) else { return Ok(()) };
    let choices = Purpose::PRESETS.map(|preset| preset.to_string()).join(", ");
    Err(Mistake::new(format!("`{wrong}` is not a preset"), format!("choose from {choices}")))
}

fn check_name(name: &str) -> Result<(), Mistake> {
    if name.trim().is_empty() || !name.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
        return Err(Mistake::new(format!("{name:?} cannot be a name"), "write it in ASCII, as the header has it"));
    }
    Ok(())
}

impl Verifier {
    pub fn networks(&self) -> Option<&AddressSet> {
        self.networks.as_ref().filter(|networks| !networks.is_empty())
    }

    pub fn accepts_host(&self, host: &str) -> bool {
        let host = host.trim_end_matches('.').to_ascii_lowercase();
        self.dns.iter().map(|pattern| pattern.to_ascii_lowercase()).any(|pattern| match pattern.split_once('*') {
            // The dot keeps `*googlebot.com`, a likely slip, from accepting `evilgooglebot.com`.
            Some((start, end)) => host
                .strip_prefix(start)
                .is_some_and(|rest| rest.ends_with(&format!(".{}", end.trim_start_matches('.')))),
            None => host.ends_with(&format!(".{}", pattern.trim_start_matches('.'))),
        })
    }
}
