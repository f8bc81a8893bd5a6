//! What a release wrote keeps opening, and what it offered stays.

use std::collections::BTreeSet;
use std::process::Command;

use serde_json::Value;

use crate::support::*;

/// The origin that the released files name, which each test replaces with its own.
const CONFIGURED_ORIGIN: &str = "http://127.0.0.1:3000";
const SAVED_ORIGIN: &str = "http://127.0.0.1:22744";

/// The values of these labels come from the configuration or the traffic.
const FREE_LABELS: [&str; 6] = ["site", "crawler", "list", "line", "rule", "version"];

fn install(setup: &Setup, folder: &str, files: &[&str]) {
    for name in files {
        let text = released::read(&format!("{folder}/{name}")).replace(CONFIGURED_ORIGIN, &setup.origin.url());
        setup.write(name, text.replace("/var/lib/robotgate", "state"));
    }
}

#[test]
fn released_configurations_are_accepted_with_every_key() {
    let setup = Setup::new("");
    let is_accepted = || {
        let outcome = setup.command(&["check", "--json"]).json();
        assert!(outcome["errors"] == 0 && outcome["sites"] == 1, "{outcome:#}");
    };
    setup.origin.serve("/robots.txt", 200, "", "User-agent: *\nDisallow: /private");
    install(&setup, "packaged", &["robotgate.toml", "sites.d/example.toml"]);
    is_accepted();

    let files =
        ["robotgate.toml", "sites.d/example.toml", "clients.toml", "proxies.txt", "robots.txt", "store-password"];
    install(&setup, "every-key", &files);
    let authority = Authority::new();
    authority.install(&setup, "example", 2100);
    setup.write("ca.pem", authority.pem());
    is_accepted();
}

fn list_copy(url: &str) -> String {
    let digest = ring::digest::digest(&ring::digest::SHA256, url.as_bytes());
    format!("state/lists/{}.copy", data_encoding::HEXLOWER.encode(&digest.as_ref()[..12]))
}

#[test]
fn a_released_state_directory_opens_whole() {
    let setup = Setup::new("").site("#follow\nspare_search_engines = true");
    let list = format!("{}/edges", setup.origin.url());
    setup.write_main(&format!("trusted_proxies = ['127.0.0.1', '{list}']"), "");
    for path in ["/robots.txt", "/edges"] {
        setup.origin.serve(path, 503, "", "");
    }
    let restore = |from: &str, to: &str| {
        setup.write(to, released::as_if_just_written(&released::read(from)).replace(SAVED_ORIGIN, &setup.origin.url()));
    };
    restore("state/bans.json", "state/bans.json");
    restore("state/robots/example.copy", "state/robots/example.copy");
    restore(&list_copy(&format!("{SAVED_ORIGIN}/edges")), &list_copy(&list));
    let gate = setup.start();

    let statuses = |who| ["/always", "/second", "/third"].map(|path| gate.status(who, path));
    assert_eq!(statuses(GPTBOT), [403; 3], "the current rules");
    assert_eq!(statuses(GOOGLEBOT), [403, 200, 200], "the earlier versions");
    let status = |address| gate.from(address, FIREFOX, "/").status;
    assert_eq!(["192.0.2.1", "2001:db8::7", "192.0.2.2"].map(status), [403, 403, 200], "two bans and a lifted one");
    assert_eq!(status("192.0.2.1, 203.0.113.9"), 403, "the list of proxies");
}

#[test]
fn nothing_that_was_released_goes_missing() {
    if let Ok(binary) = std::env::var("ROBOTGATE_RECORD") {
        let file = repository().join(format!("tests/fixtures/{}/interface.txt", env!("CARGO_PKG_VERSION")));
        return std::fs::write(file, Interface::of(&binary).0.into_iter().map(|line| line + "\n").collect::<String>())
            .unwrap();
    }
    let (today, released) = (Interface::of(BINARY), released::read("interface.txt"));
    let changelog = std::fs::read_to_string(repository().join("CHANGELOG.md")).unwrap();
    let is_missing = |line: &&str| !today.0.contains(*line) && !is_named_as_removed(line, &changelog);
    let missing: Vec<&str> = released.lines().filter(is_missing).collect();
    assert!(missing.is_empty(), "restore these, or name them under \"### Removed\" in CHANGELOG.md: {missing:#?}");
}

/// Whether the first sentence of an item under a heading "Removed" names this line of the interface, in backticks.
/// The test below shows how each kind is written. A field covers the fields in it, and a metric covers its labels.
fn is_named_as_removed(line: &str, changelog: &str) -> bool {
    let words: Vec<&str> = line.split(' ').collect();
    let sections = changelog.split("\n### Removed\n").skip(1).filter_map(|rest| rest.split("\n#").next());
    sections.flat_map(|section| section.split("\n- ")).any(|item| {
        // What follows the first sentence is the step to take, which may name things that stay.
        let named: Vec<&str> = item.split(". ").next().unwrap().split('`').skip(1).step_by(2).collect();
        named.iter().any(|name| match words[..] {
            ["flag", ..] => *name == words[1..].join(" ").trim(),
            ["json", path, ..] => {
                path.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
            }
            ["metric", metric, detail] => {
                *name == metric || *name == format!("{metric}{{{}}}", detail.replace('=', "=\"") + "\"")
            }
            ["header", _, header] => name.eq_ignore_ascii_case(header),
            ["route", route, _] => *name == route,
            _ => false,
        })
    })
}

#[test]
fn a_removal_counts_only_where_the_changelog_names_it() {
    let changelog = "\n### Removed\n\n- `replay --html` and `status.sites[].chart` are gone. Use `replay --json`.\n\
        - So are `robotgate_a`, `robotgate_b{kind=\"x\"}`, `X-Old` and `/old`.\n\n### Added\n\n- `/new`\n";
    for (line, is_named) in [
        ("flag replay --html", true),
        ("flag check --html", false),
        ("flag replay --json", false),
        ("json status.sites[].chart.bars[] number", true),
        ("json status.sites[].charts", false),
        ("json status.sites array", false),
        ("metric robotgate_a {site}", true),
        ("metric robotgate_b kind=x", true),
        ("metric robotgate_b kind=y", false),
        ("header 429 x-old", true),
        ("route /old 200", true),
        ("route /new 200", false),
    ] {
        assert_eq!(is_named_as_removed(line, changelog), is_named, "{line}");
    }
}

/// One line for each thing that a script can rely on, found by asking a binary.
#[derive(Default)]
struct Interface(BTreeSet<String>);

impl Interface {
    fn of(binary: &str) -> Self {
        let mut interface = Self::default();
        for command in ["", "run", "demo", "check", "explain", "replay", "bans", "bans list", "bans add", "bans remove"]
        {
            let help = run(Command::new(binary).args(command.split_whitespace()).arg("--help"), b"").success();
            interface.add_flags(command, &help);
        }
        let setup = busy_setup();
        let command = |arguments: &[&str], input: &str| {
            let mut command = Command::new(binary);
            command.current_dir(setup.path("")).args(arguments).args(["--json", "--config", "robotgate.toml"]);
            run(&mut command, input.as_bytes()).json()
        };
        let mut gate = setup.start_with(Command::new(binary).args(["run", "--config", &setup.arg("robotgate.toml")]));
        interface.add_traffic(&setup, &gate);
        for action in [&["add", "192.0.2.8"][..], &["add", "192.0.2.9"], &["list"], &["remove", "192.0.2.8"]] {
            interface.add_json(&format!("bans-{}", action[0]), &command(&[&["bans"], action].concat(), ""));
        }
        for route in ["/", "/status.json", "/metrics", "/healthz", "/readyz"] {
            interface.0.insert(format!("route {route} {}", gate.admin(route).status));
        }
        interface.add_metrics(&gate.admin("/metrics").text());
        interface.add_json("status", &serde_json::from_slice(&gate.admin("/status.json").body).unwrap());
        gate.process.stop();

        let log = setup.read("decisions.jsonl");
        log.lines().for_each(|line| interface.add_json("decision-log", &serde_json::from_str(line).unwrap()));
        interface.add_json("check", &command(&["check"], ""));
        for (who, url) in [(GPTBOT, "/no"), ("CCBot", "/"), (GPTBOT, "http://observed.org/no")] {
            interface.add_json("explain", &command(&["explain", "--site", "example", "--user-agent", who, url], ""));
        }
        let replay = ["replay", "--site", "example", "--against", "proposed.txt"];
        interface.add_json("replay", &command(&replay, &(log + "not a line of a log\n")));
        interface
    }

    fn add_flags(&mut self, command: &str, help: &str) {
        for line in help.lines() {
            let flags = line.split([' ', ',']).filter(|word| !word.is_empty()).take_while(|word| word.starts_with('-'));
            self.0.extend(flags.map(|flag| format!("flag {command} {flag}")));
        }
    }

    fn add_traffic(&mut self, setup: &Setup, gate: &Robotgate) {
        let requests =
            [(GPTBOT, "/robots.txt"), (GPTBOT, "/no"), (GPTBOT, "/"), (GPTBOT, "/"), ("CCBot", "/"), (GOOGLEBOT, "/")];
        for (who, path) in requests {
            let response = gate.from("192.0.2.1", who, path);
            if response.status != 200 {
                let names =
                    response.headers.0.iter().map(|(name, _)| name.to_lowercase()).filter(|name| name != "connection");
                self.0.extend(names.map(|name| format!("header {} {name}", response.status)));
            }
        }
        let forwarded = setup.origin.seen().into_iter().flat_map(|seen| seen.headers.0);
        self.0.extend(forwarded.map(|(name, _)| format!("header to-origin {}", name.to_lowercase())));
        gate.on("observed.org", GPTBOT, "/no");
    }

    fn add_metrics(&mut self, page: &str) {
        self.0.extend(page.lines().filter_map(|line| Some(format!("metric {}", line.strip_prefix("# TYPE ")?))));
        for series in page.lines().filter(|line| !line.starts_with('#')) {
            let Some((name, labels)) = series.split_once('{') else { continue };
            let labels: Vec<(&str, &str)> =
                labels.split("\"}").next().unwrap().split("\",").filter_map(|label| label.split_once("=\"")).collect();
            // All on one line, since one more label breaks queries too.
            let names: BTreeSet<&str> = labels.iter().map(|(label, _)| *label).collect();
            self.0.insert(format!("metric {name} {{{}}}", Vec::from_iter(names).join(",")));
            let fixed = labels.iter().filter(|(label, _)| !FREE_LABELS.contains(label));
            self.0.extend(fixed.map(|(label, value)| format!("metric {name} {label}={value}")));
        }
    }

    fn add_json(&mut self, path: &str, value: &Value) {
        let kind = match value {
            Value::Object(fields) => {
                return fields.iter().for_each(|(name, field)| self.add_json(&format!("{path}.{name}"), field));
            }
            Value::Array(items) => {
                items.iter().for_each(|item| self.add_json(&format!("{path}[]"), item));
                "array"
            }
            Value::Null => "",
            Value::Bool(_) => "boolean",
            Value::Number(_) => "number",
            Value::String(_) => "string",
        };
        // A field that is null in one answer may have a value in the next, so only its name counts.
        self.0.insert(format!("json {path}"));
        self.0.insert(format!("json {path} {kind}").trim_end().into());
    }
}

/// Switches on all that has metrics or fields of its own. Nothing listens at the store's socket.
fn busy_setup() -> Setup {
    let closed = closed_hours();
    let setup = Setup::new(&format!(
        "User-agent: *\nDisalow: /no\nCrawl-delay: 3600\n\nUser-agent: CCBot\nVisit-time: {closed}\n"
    ));
    let (store, resolver) = (setup.arg("store.sock"), DnsServer::start(&[]).address);
    setup.write("proxies.txt", "127.0.0.1");
    setup.write("proposed.txt", "User-agent: *\nDisallow: /");
    setup.write_main(
        "trusted_proxies = 'proxies.txt'",
        &format!(
            "[store]\nurl = 'unix://{store}'\n[verify]\ndns = true\nresolver = '{resolver}'\n\
             [log]\nfile = 'decisions.jsonl'\ndecisions = 'all'"
        ),
    );
    let tls = Authority::new().install(&setup, "example", 2100);
    setup.write_site("example", &format!("upstream = 'http://localhost:{}'\n{tls}", setup.origin.address.port()));
    setup.write_site("observed", "mode = 'observe'");
    setup
}
