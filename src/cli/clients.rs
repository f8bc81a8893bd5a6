//! `robotgate clients`: the registry, as a table or as JSON.

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail};
use serde::Serialize;

use super::args::ClientsArgs;
use super::output::{say, say_json};
use crate::client::{Class, Entry, Purpose, Registry};
use crate::config::{Config, Document};
use crate::report::table;
use crate::text::printable;

#[derive(Serialize)]
struct Listed<'a> {
    name: &'a str,
    class: Class,
    purposes: &'a [Purpose],
    /// The presets that each shut it out by themselves.
    presets: Vec<Purpose>,
    operator: Option<&'a str>,
    /// The keys of `[verify]` that can verify it.
    verified_by: Vec<&'static str>,
    known_networks: bool,
    page: Option<&'a str>,
}

pub fn clients(args: &ClientsArgs) -> Result<ExitCode> {
    let registry = args.config.as_deref().map_or_else(|| Ok(Registry::built_in()), registry_of)?;
    let search = args.search.as_deref().unwrap_or_default().to_lowercase();
    let mut listed: Vec<Listed> = registry.entries().iter().map(|entry| Listed::new(entry, &registry)).collect();
    listed.retain(|client| client.cells().iter().any(|cell| cell.to_lowercase().contains(&search)));
    listed.sort_by_key(|client| client.name.to_ascii_lowercase());
    if args.json {
        say_json(&listed, true)?;
    } else if listed.is_empty() {
        bail!("no client in the registry matches `{search}`; `robotgate explain` says how a header is classed");
    } else {
        let header = ["Name", "Class", "Purposes", "Presets", "Operator", "Verified by"];
        say(table(&header, 0..0, listed.iter().map(Listed::cells)).trim_start_matches('\n'))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Reads only the two files, since loading the sites would contact their origins.
fn registry_of(main_file: &Path) -> Result<Registry> {
    match Config::parse(&Document::read(main_file)?)?.clients {
        Some(path) => Ok(Document::read(&path)?.registry()?),
        None => Ok(Registry::built_in()),
    }
}

impl<'a> Listed<'a> {
    fn new(entry: &'a Entry, registry: &Registry) -> Self {
        Self {
            name: &entry.name,
            class: entry.class,
            purposes: &entry.purposes,
            presets: Purpose::PRESETS.into_iter().filter(|preset| entry.is_in_preset(*preset, &[*preset])).collect(),
            operator: entry.operator.as_deref(),
            verified_by: registry.ways_to_verify(entry),
            known_networks: registry.has_known_networks(entry),
            page: entry.page.as_deref(),
        }
    }

    fn cells(&self) -> Vec<String> {
        let list = |purposes: &[Purpose]| purposes.iter().map(Purpose::to_string).collect::<Vec<_>>().join(", ");
        let ways: Vec<&str> =
            self.known_networks.then_some("networks").into_iter().chain(self.verified_by.clone()).collect();
        let operator = printable(self.operator.unwrap_or_default().as_bytes(), 100).into_owned();
        vec![
            self.name.into(),
            self.class.to_string(),
            list(self.purposes),
            list(&self.presets),
            operator,
            ways.join(", "),
        ]
    }
}
