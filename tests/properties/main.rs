//! The fuzz targets' properties, on seeded input made of each format's own words.

mod checks;

use std::path::Path;

/// A dictionary of the fuzzer: one quoted word a line.
fn words(dictionary: &str) -> Vec<Vec<u8>> {
    let unquote = |line: &str| {
        percent_encoding::percent_decode_str(&line[1..line.len() - 1].replace('%', "%25").replace("\\x", "%")).collect()
    };
    dictionary.lines().map(unquote).collect()
}

fn holds(check: fn(&[u8]), dictionary: &str, rounds: usize) {
    let (words, mut random) = (words(dictionary), fastrand::Rng::with_seed(9));
    for _ in 0..rounds {
        let mut input = Vec::new();
        for _ in 0..random.usize(..24) {
            input.extend(if random.u8(..12) == 0 {
                vec![random.u8(..)]
            } else {
                words[random.usize(..words.len())].clone()
            });
        }
        assert!(std::panic::catch_unwind(|| check(&input)).is_ok(), "for {}", input.escape_ascii());
    }
}

macro_rules! properties {
    ($($name:ident: $rounds:expr),*) => {
        const SEEDED: &[&str] = &[$(stringify!($name)),*];
        $(
            #[test]
            fn $name() {
                holds(checks::$name, include_str!(concat!("../../fuzz/dictionaries/", stringify!($name))), $rounds);
            }
        )*
    };
}

properties!(robots: 1000, path: 30_000, user_agent: 20_000, forwarded: 20_000, log_line: 20_000, pass: 2000, additions: 3000, signature: 10_000);

#[test]
fn every_fuzz_target_has_a_seeded_run() {
    let fuzz = Path::new(env!("CARGO_MANIFEST_DIR")).join("fuzz");
    let read = |path: &str| std::fs::read_to_string(fuzz.join(path)).unwrap();
    let manifest: toml::Table = read("manifest.toml").parse().unwrap();
    let targets = manifest["bin"].as_array().unwrap();
    for target in targets {
        let (name, path) = (target["name"].as_str().unwrap(), target["path"].as_str().unwrap());
        assert!(SEEDED.contains(&name), "add the fuzz target {name} to `properties!`");
        assert!(read(path).contains(&format!("robotgate_fuzz::{name}(")), "{path} must call the check {name}");
    }
    let files = std::fs::read_dir(fuzz.join("fuzz_targets")).unwrap().count();
    assert_eq!((targets.len(), files), (SEEDED.len(), SEEDED.len()), "each property needs a [[bin]] and a file");
}
