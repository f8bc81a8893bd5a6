//! A served file with additions means to other parsers what robotgate enforces, and frees nobody.

use std::path::Path;

use robotgate::robots::{Case, Robots};
use serde_json::json;

use crate::support::*;

/// None has a fallback, which only its own operator's parser knows.
const NAMES: [&str; 8] =
    ["GPTBot", "ClaudeBot", "OAI-SearchBot", "ChatGPT-User", "SemrushBot", "CCBot", "Googlebot", "UnknownBot"];

const PATHS_PER_FILE: usize = 40;

#[test]
fn other_parsers_agree_and_nobody_is_freed() {
    let corpus = repository().join("tests/corpus/robots");
    let (mut files, mut lists) = (files_in(&corpus), vec![corpus.join("ai-blocklist.txt"), corpus.join("shop.txt")]);
    if let Some(larger) = larger_corpus() {
        files.extend(files_in(&larger.join("real")));
        lists.push(larger.join("real/ai.robots.txt"));
    }
    let presets = ["ai-training", "ai-search", "ai-input", "seo"].map(String::from);
    let additions: Vec<String> =
        presets.into_iter().chain(lists.iter().map(|list| list.display().to_string())).collect();
    let faults: Vec<String> = files.iter().flat_map(|file| faults_with(file, &additions)).collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

/// The first fault with each addition.
fn faults_with(file: &Path, additions: &[String]) -> Vec<String> {
    let own = std::fs::read(file).unwrap();
    let setup = Setup::new("").site("wildcard = 'all'");
    setup.write("robots.txt", &own);
    for (number, addition) in additions.iter().enumerate() {
        setup.write_site(&format!("site{number}"), &format!("wildcard = 'all'\nrobots_add = '{addition}'"));
    }
    let paths = paths_to_try(&own);
    let cases: Vec<(&str, &String)> =
        NAMES.iter().flat_map(|name| paths.iter().map(move |path| (*name, path))).collect();
    let hosts: Vec<String> = (0..additions.len()).map(|number| format!("site{number}.org")).collect();
    let questions = hosts.iter().map(String::as_str).chain(["example.org"]).flat_map(|host| {
        cases.iter().map(move |(name, path)| json!({ "user_agent": name, "url": format!("http://{host}{path}") }))
    });
    let refused: Vec<bool> = setup.explain(questions).iter().map(|answer| answer["reason"] == "disallow").collect();
    let (refused_with, refused_without) = refused.split_at(hosts.len() * cases.len());

    let gate = setup.start();
    let faults =
        additions.iter().zip(&hosts).zip(refused_with.chunks(cases.len())).filter_map(|((addition, host), refused)| {
            let served = get(gate.proxy, GPTBOT, "/robots.txt", &format!("Host: {host}\r\n")).body;
            let served = String::from_utf8(served).expect("RFC 9309 asks for UTF-8");
            let fault = cases.iter().enumerate().find_map(|(place, (name, path))| {
                let url = format!("http://{host}{path}");
                let is_allowed = robotstxt::DefaultMatcher::default().one_agent_allowed_by_robots(&served, name, &url);
                if refused_without[place] && !refused[place] {
                    return Some(format!("{name} is freed at {path}"));
                }
                (is_allowed == refused[place])
                    .then(|| format!("for {name} at {path}, Google's parser says {is_allowed}"))
            })?;
            Some(format!("{} with {addition}: {fault}", file.display()))
        });
    faults.collect()
}

/// Paths that the file's rules match. Those with other spellings are left out, since robotgate judges each spelling.
fn paths_to_try(file: &[u8]) -> Vec<String> {
    let robots = Robots::parse(file, Case::Sensitive);
    let mut paths: Vec<String> =
        robots.rules().filter_map(|rule| String::from_utf8(rule.pattern.example()).ok()).collect();
    paths.retain(|path| {
        let is_plain = path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/._-?=&".contains(&byte));
        is_plain && path.starts_with('/') && !["//", "/.", "/robots.txt"].iter().any(|part| path.contains(part))
    });
    fastrand::Rng::with_seed(9309).shuffle(&mut paths);
    paths.truncate(PATHS_PER_FILE);
    paths.extend(["/", "/search", "/some/page.html"].map(String::from));
    paths
}
