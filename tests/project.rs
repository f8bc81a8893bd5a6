//! Rules about the project itself: its layers, its dependencies and its manual.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use robotgate::config::{Config, Document, SiteConfig};
use strum::VariantNames;

/// A module imports only from the rows above its own.
const ROWS: [&[&str]; 15] = [
    &["text", "time", "diagnostic"],
    &["robots"],
    &["client"],
    &["message"],
    &["policy"],
    &["config"],
    &["state", "logging", "runtime", "tls"],
    &["store", "verify", "upstream", "access_log", "stats"],
    &["browser_check", "crowd"],
    &["site", "history"],
    &["reload", "gate", "report", "acme"],
    &["handlers"],
    &["net"],
    &["daemon"],
    &["cli"],
];

/// So many rows, from the top, have no I/O and no clock.
const PURE_ROWS: usize = 5;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn read(path: impl AsRef<Path>) -> String {
    std::fs::read_to_string(root().join(path)).unwrap()
}

fn files(path: PathBuf, extension: &str) -> Vec<PathBuf> {
    match std::fs::read_dir(&path) {
        Ok(entries) => entries.flat_map(|entry| files(entry.unwrap().path(), extension)).collect(),
        Err(_) => path.extension().is_some_and(|found| found == extension).then_some(path).into_iter().collect(),
    }
}

fn first_word(text: &str) -> &str {
    text.split(|character: char| !character.is_alphanumeric() && character != '_').next().unwrap()
}

#[test]
fn modules_keep_to_their_layers() {
    let row = |module: &str| ROWS.iter().position(|row| row.contains(&module));
    for file in files(root().join("src"), "rs") {
        let module = first_word(file.strip_prefix(root().join("src")).unwrap().to_str().unwrap());
        if matches!(module, "lib" | "main") || file.ends_with("tests.rs") {
            continue;
        }
        let (own, code) = (row(module).unwrap_or_else(|| panic!("{module} has no row")), read(&file));
        for imported in code.split("crate::").skip(1).map(first_word) {
            assert!(
                imported == module || row(imported).is_some_and(|row| row < own),
                "{} imports {imported:?}",
                file.display()
            );
        }
        let impure =
            ["std::fs", "std::env", "std::thread", "TcpStream", "::now(", "tokio", "pingora_", "redis::", "tracing::"];
        let pingora = ["pingora_"].iter().filter(|_| !matches!(module, "net" | "upstream"));
        let forbidden = impure.iter().filter(|_| own < PURE_ROWS).chain(pingora);
        forbidden.for_each(|word| assert!(!code.contains(word), "{} uses {word}", file.display()));
    }
}

/// The files of its own folder that a file names. `super::Thing` names the folder's `mod.rs`.
fn imported_siblings(file: &Path) -> Vec<PathBuf> {
    let code = read(file);
    let code = code.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let is_folder_root = file.ends_with("mod.rs");
    let lists = code.split(if is_folder_root { "use " } else { "super::" }).skip(1);
    let names = lists.flat_map(|rest| match rest.trim_start_matches("self::").strip_prefix('{') {
        Some(list) => list.split('}').next().unwrap().split(',').map(|name| first_word(name.trim())).collect(),
        None => vec![first_word(rest.trim_start_matches("self::"))],
    });
    let sibling = |name: &str| {
        let candidates = [format!("{name}.rs"), format!("{name}/mod.rs"), "mod.rs".into()];
        candidates.map(|name| file.with_file_name(name)).into_iter().find(|path| path.exists())
    };
    let mut siblings: Vec<_> = names.filter(|name| !name.is_empty()).filter_map(sibling).collect();
    // A file of an inner folder names the outer folder's files from the crate's root.
    for path in code.split("crate::").skip(1) {
        let inner = path.split_once("::").map(|(folder, rest)| format!("src/{folder}/{}.rs", first_word(rest)));
        siblings.extend(inner.map(|inner| root().join(inner)).filter(|inner| inner.exists()));
    }
    siblings.retain(|sibling| sibling != file);
    siblings
}

#[test]
fn no_files_import_each_other_in_a_circle() {
    let sources = files(root().join("src"), "rs").into_iter();
    let mut imports: BTreeMap<_, _> = sources.map(|file| (file.clone(), imported_siblings(&file))).collect();
    assert!(imports.values().map(Vec::len).sum::<usize>() > 200, "the imports were not found");
    // Takes away each file whose imports are all gone. What stays is in a circle, or imports one.
    while let Some(free) = imports.iter().find(|(_, named)| named.iter().all(|file| !imports.contains_key(file))) {
        imports.remove(&free.0.clone());
    }
    assert!(imports.is_empty(), "{:#?}", imports.keys());
}

#[test]
fn every_dependency_is_used() {
    let manifest: toml::Table = read("Cargo.toml").parse().unwrap();
    for (table, folders) in [("dependencies", &["src"][..]), ("dev-dependencies", &["src", "tests", "benches"])] {
        let code: String = folders.iter().flat_map(|folder| files(root().join(folder), "rs")).map(read).collect();
        for name in manifest[table].as_table().unwrap().keys() {
            assert!(code.contains(&format!("{}::", name.replace('-', "_"))), "{name} is not used");
        }
    }
}

/// TOML 1.1 allows a line break between the keys of an inline table, but many readers know only 1.0.
#[test]
fn registry_entries_break_lines_only_inside_lists() {
    let registry = read("src/client/clients.toml");
    let ends_entry_or_opens_list = |line: &str| line.ends_with("},") || line.ends_with('[');
    let entries: Vec<&str> = registry.lines().filter(|line| line.trim_start().starts_with('{')).collect();
    let broken: Vec<_> = entries.iter().filter(|line| !ends_entry_or_opens_list(line)).collect();
    assert!(!entries.is_empty() && broken.is_empty(), "{broken:#?}");
}

/// Asks the parser itself, by giving each table a key that it does not know.
#[test]
fn every_configuration_key_is_in_the_manual() {
    fn keys(table: &str, parse: fn(&Document) -> Option<String>) -> Vec<String> {
        let header = match table {
            "" => String::new(),
            "listen" | "rates" => format!("[[{table}]]\n"),
            _ => format!("[{table}]\n"),
        };
        let help =
            parse(&Document::new(Path::new(""), format!("{header}zzzz = 1").as_bytes()).unwrap()).unwrap_or_default();
        let known = help.strip_prefix("the keys here are ").and_then(|rest| rest.split(" (").next());
        known.into_iter().flat_map(|known| known.split(", ")).map(String::from).collect()
    }
    let manual = read("docs/configuration.md") + &read("docs/limits.md");
    let parsers: [fn(&Document) -> Option<String>; 2] = [
        |file| Config::parse(file).err().map(|problem| problem.help.into()),
        |file| SiteConfig::parse(file).err().map(|problem| problem.help.into()),
    ];
    let mut all = Vec::new();
    for (key, parse) in parsers.into_iter().flat_map(|parse| keys("", parse).into_iter().map(move |key| (key, parse))) {
        // The main file's `defaults` has the keys of a site file.
        let inner = if key == "defaults" { Vec::new() } else { keys(&key, parse) };
        all.extend(inner.iter().map(|inner| format!("{key}.{inner}")).chain(inner.is_empty().then(|| key.clone())));
    }
    assert!(all.len() > 50, "{all:?}");
    all.retain(|key| !manual.contains(&format!("`{key}`")));
    assert_eq!(all, [""; 0]);
}

#[test]
fn the_manual_has_every_metric_and_no_other() {
    let mut defined: Vec<&str> = robotgate::report::Family::VARIANTS.into();
    defined.sort_unstable();
    let manual = read("docs/monitoring.md");
    let mut documented: Vec<&str> =
        manual.split("`robotgate_").skip(1).map(first_word).filter(|name| !name.starts_with("process_")).collect();
    documented.sort_unstable();
    assert_eq!(documented, defined);
}

#[test]
fn the_manuals_links_lead_somewhere() {
    for page in files(root().join("docs"), "md")
        .into_iter()
        .chain(["README.md", "SECURITY.md", "CHANGELOG.md"].map(|name| root().join(name)))
    {
        for link in read(&page)
            .split("](")
            .skip(1)
            .filter_map(|rest| rest.split(')').next())
            .filter(|link| !link.contains("://"))
        {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let slug = |heading: &str| {
                heading.trim_start_matches(['#', ' ']).to_lowercase().replace(' ', "-").replace(['\'', '.', '/'], "")
            };
            let found = target.exists()
                && (anchor.is_empty()
                    || read(&target).lines().any(|line| line.starts_with('#') && slug(line) == anchor));
            assert!(found, "{link} in {}", page.display());
        }
    }
}
