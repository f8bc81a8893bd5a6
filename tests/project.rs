//! Rules about the project itself: its layers, its imports and its manual.

use std::collections::{BTreeMap, BTreeSet};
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
    &["browser_check", "crowd", "draft"],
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

fn is_in_word(character: char) -> bool {
    character.is_alphanumeric() || character == '_'
}

fn first_word(text: &str) -> &str {
    text.split(|character| !is_in_word(character)).next().unwrap()
}

/// Folders and a file from the project's root, such as `["src", "net", "worker"]`. A `mod.rs` is its folder.
type Module = Vec<String>;

/// The code of each module in a folder, without its comments and tests.
fn modules(folder: &str) -> BTreeMap<Module, String> {
    let mut modules = BTreeMap::<Module, String>::new();
    for file in files(root().join(folder), "rs") {
        let path = file.strip_prefix(root()).unwrap().to_str().unwrap().trim_end_matches(".rs");
        if path.ends_with("tests") || path.contains("/tests/") {
            continue;
        }
        let module = path.split('/').filter(|name| !matches!(*name, "mod" | "lib" | "main")).map(String::from);
        let text = read(&file);
        let lines = text.split("mod tests {").next().unwrap().lines();
        // In a module that is written out in its file, `super` is that file.
        let code = lines.filter(|line| !line.trim_start().starts_with("//") && !line.starts_with("    use super::"));
        modules.entry(module.collect()).or_default().extend(code.flat_map(|line| [line, "\n"]));
    }
    assert!(!modules.is_empty(), "{folder} has no code");
    modules
}

/// Each path of two names or more in the code, with lists such as `a::{b, c::d}` written out.
fn paths(code: &str) -> Vec<Vec<&str>> {
    /// Gives what follows the path or the list at the start of `text`.
    fn read_tree<'a>(text: &'a str, mut path: Vec<&'a str>, paths: &mut Vec<Vec<&'a str>>) -> &'a str {
        if let Some(mut rest) = text.strip_prefix('{') {
            loop {
                rest = read_tree(rest.trim_start(), path.clone(), paths);
                let Some(end) = rest.find([',', '}']) else { return "" };
                let is_last = rest[end..].starts_with('}');
                rest = &rest[end + 1..];
                if is_last {
                    return rest;
                }
            }
        }
        let (name, rest) = text.split_at(if text.starts_with('*') { 1 } else { first_word(text).len() });
        path.push(name);
        match rest.strip_prefix("::") {
            Some(rest) => return read_tree(rest, path, paths),
            None if path.len() > 1 && !name.is_empty() => paths.push(path),
            None => {}
        }
        rest
    }
    let (mut paths, mut rest) = (Vec::new(), code);
    while let Some(start) = rest.find(is_in_word) {
        // This says who may see a thing, and imports nothing.
        let is_visibility = rest[start..].starts_with("pub(in ");
        rest = match rest.split_once(')') {
            Some((_, after)) if is_visibility => after,
            _ => read_tree(&rest[start..], Vec::new(), &mut paths),
        };
    }
    paths
}

/// Who imports whom. `crate::net::Thing` imports `net/mod.rs`, which in turn imports the file that has the thing.
fn imports(modules: &BTreeMap<Module, String>) -> BTreeSet<(&Module, &Module)> {
    let child = |parent: &[String], name: &str| [parent, &[name.into()]].concat();
    let is_crate = |module: &&[String]| root().join(module.join("/")).join("main.rs").exists();
    let mut imports = BTreeSet::new();
    for (module, code) in modules {
        let crate_root = (1..module.len()).map(|length| &module[..length]).find(is_crate).unwrap_or(module);
        'paths: for path in paths(code) {
            let mut target = module.clone();
            for (place, name) in path.into_iter().enumerate() {
                match name {
                    "crate" => target = crate_root.into(),
                    "super" => _ = target.pop(),
                    "self" => {}
                    _ if modules.contains_key(&child(&target, name)) => target.push(name.into()),
                    // Another crate, or code that `#[path]` borrows from another folder.
                    _ if place == 0 || modules[&target].contains(&format!("mod {name};")) => continue 'paths,
                    _ => break,
                }
            }
            let (target, _) = modules.get_key_value(&target).expect("a module");
            imports.extend((target != module).then_some((module, target)));
        }
    }
    imports
}

#[test]
fn modules_keep_to_their_layers() {
    let modules = modules("src");
    let row = |module: &Module| {
        let row = ROWS.iter().position(|row| module.get(1).is_some_and(|name| row.contains(&name.as_str())));
        row.or((module.len() == 1).then_some(ROWS.len())).unwrap_or_else(|| panic!("{} has no row", module[1]))
    };
    for (user, used) in imports(&modules) {
        assert!(user.get(1) == used.get(1) || row(used) < row(user), "{} imports {}", user.join("/"), used.join("/"));
    }
    for (module, code) in modules.iter().filter(|(module, _)| row(module) < PURE_ROWS) {
        let from_std = ["fs", "env", "thread", "process", "TcpStream", "UnixStream"];
        for path in paths(code) {
            let is_impure = matches!(path[0], "tokio" | "redis" | "tracing" | "reqwest" | "rusqlite" | "rustix")
                || path[0] == "std" && path.iter().any(|name| from_std.contains(name))
                || path.ends_with(&["now"]);
            assert!(!is_impure, "{} uses {}", module.join("/"), path.join("::"));
        }
    }
}

#[test]
fn only_net_and_upstream_use_pingora_and_only_net_uses_h2() {
    let mut users = BTreeSet::new();
    for (module, code) in modules("src") {
        let crates = paths(&code).into_iter().map(|path| path[0].split('_').next().unwrap());
        let top = module.get(1).unwrap_or(&module[0]);
        users.extend(crates.filter(|name| matches!(*name, "pingora" | "h2")).map(|name| format!("{top} uses {name}")));
    }
    assert_eq!(Vec::from_iter(users), ["net uses h2", "net uses pingora", "upstream uses pingora"]);
}

#[test]
fn the_browser_check_and_the_crowd_know_no_site_and_no_socket() {
    let forbidden = [
        "Site",
        "TcpStream",
        "TcpListener",
        "UnixStream",
        "UnixListener",
        "UdpSocket",
        "socket2",
        "AsyncRead",
        "AsyncWrite",
    ];
    for (module, code) in ["src/browser_check", "src/crowd"].into_iter().flat_map(modules) {
        let found = code.split(|character| !is_in_word(character)).find(|word| forbidden.contains(word));
        assert_eq!(found, None, "in {}", module.join("/"));
    }
}

/// An import counts between the two entries of the innermost folder that holds both files. So a folder is in a circle
/// if any of its files imports a neighbour that imports any of them.
#[test]
fn no_files_or_folders_import_each_other_in_a_circle() {
    for folder in ["src", "benches"] {
        let modules = modules(folder);
        let mut edges = BTreeSet::new();
        for (user, used) in imports(&modules) {
            let shared = user.iter().zip(used).take_while(|(one, other)| one == other).count();
            let entry = |module: &Module| {
                format!("{}/{}", module[..shared].join("/"), module.get(shared).map_or("mod", |name| name))
            };
            edges.insert((entry(user), entry(used)));
        }
        assert!(edges.len() >= modules.len() / 4, "the imports of {folder} were not found");
        // An import is in no circle if nothing leads to it, or nothing leads on from it.
        loop {
            let (users, used): (BTreeSet<_>, BTreeSet<_>) = edges.iter().cloned().unzip();
            if edges.extract_if(.., |(from, to)| !used.contains(from) || !users.contains(to)).count() == 0 {
                break;
            }
        }
        assert!(edges.is_empty(), "these imports make a circle: {edges:?}");
    }
}

#[test]
fn no_file_of_src_has_over_400_lines() {
    let mut long = files(root().join("src"), "rs");
    assert!(!long.is_empty());
    long.retain(|file| read(file).lines().count() > 400);
    assert!(long.is_empty(), "{long:#?}");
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
fn the_map_of_the_code_names_only_files_that_exist() {
    let map = read("docs/code.md");
    let mut named: Vec<&str> = map.split('`').skip(1).step_by(2).filter(|name| name.contains('/')).collect();
    assert!(named.len() > 30);
    named.retain(|name| !root().join(name).exists() && !root().join("src").join(name).exists());
    assert_eq!(named, [""; 0]);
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
