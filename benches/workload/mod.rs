//! Rules and traffic for the benchmarks, made from fixed seeds.

// Each benchmark uses its own share of these.
#![allow(dead_code)]

use robotgate::client::{Class, Registry};

/// As many as docs.oracle.com has, the largest file in a census of 4,092.
pub const LARGE: usize = 31_843;

pub const CHROME: &str =
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) Chrome/141.0.0.0 Safari/537.36";

const WORDS: [&str; 12] =
    ["admin", "cart", "search", "login", "account", "feed", "print", "tags", "export", "api", "tmp", "checkout"];

pub struct Rules {
    /// Shut out altogether.
    pub names: Vec<String>,
    /// Disallowed for every other crawler, which also has a rate too high to reach.
    pub paths: Vec<String>,
}

impl Rules {
    /// One rule in six has a star, up to nine of them.
    pub fn new(names: usize, paths: usize) -> Self {
        let registry = Registry::built_in();
        let listed = [Class::Ai, Class::Crawler]
            .into_iter()
            .flat_map(|class| registry.entries().iter().filter(move |entry| entry.class == class));
        let names = listed
            .map(|entry| entry.name.to_string())
            .filter(|name| name.len() > 5 && !registry.is_sent_by_people(name))
            .take(names);
        let path = |number: usize| match (number, WORDS[number % WORDS.len()]) {
            (0..54, word) if number % 6 == 5 => format!("/*?{word}{number}="),
            (0..54, word) => format!("/{word}{number}/"),
            (_, word) => format!("/cd/E{:05}_01/{word}.{}/", number * 7919 % 100_000, number / 100_000),
        };
        Self { names: names.collect(), paths: (0..paths).map(path).collect() }
    }

    pub fn robots_txt(&self) -> String {
        let names: String = self.names.iter().map(|name| format!("User-agent: {name}\n")).collect();
        let paths: String = self.paths.iter().map(|path| format!("Disallow: {path}\n")).collect();
        let shut_out = if names.is_empty() { names } else { names + "Disallow: /\n\n" };
        format!("{shut_out}User-agent: *\n{paths}Request-rate: 1000000/1s\n")
    }

    /// A path, and whether the `*` group disallows it. One that is allowed is a near miss.
    pub fn path(&self, random: &mut fastrand::Rng) -> (String, bool) {
        let (rule, page) = (self.paths[random.usize(..self.paths.len())].replace('*', "list"), random.u32(..));
        if random.u8(..4) == 0 {
            (format!("{rule}{page}.html"), true)
        } else {
            (format!("{}x/{page}.html", &rule[..rule.len() - 1]), false)
        }
    }

    /// Distinct headers and paths, each with whether it is refused: half people, half crawlers.
    pub fn mix(&self, count: usize) -> Vec<(String, String, bool)> {
        let mut random = fastrand::Rng::with_seed(8);
        let request = |number: usize| {
            let (path, disallowed) = self.path(&mut random);
            match number % 10 {
                0..5 => (CHROME.replace("141.0.0", &format!("141.0.{number}")), path, false),
                5..9 => (
                    format!("Mozilla/5.0 (compatible; Googlebot/2.{number}; +http://www.google.com/bot.html)"),
                    path,
                    disallowed,
                ),
                _ if self.names.is_empty() => {
                    (format!("Mozilla/5.0 (compatible; bingbot/2.{number})"), path, disallowed)
                }
                _ => (
                    format!("Mozilla/5.0 (compatible; {}/1.{number})", self.names[random.usize(..self.names.len())]),
                    path,
                    true,
                ),
            }
        };
        (0..count).map(request).collect()
    }
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Processor time of all of a process's threads, user and system.
pub fn cpu_seconds(process: u32) -> f64 {
    let threads = std::fs::read_dir(format!("/proc/{process}/task")).unwrap().flatten();
    let stats = threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("schedstat")).ok());
    stats.map(|stat| stat.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9).sum()
}
