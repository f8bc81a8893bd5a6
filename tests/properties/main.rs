//! The fuzz targets' properties, on seeded input made of each format's own words.

mod checks;

use std::path::Path;

use fastrand::Rng;

/// A dictionary of the fuzzer has one quoted word a line, and comments.
fn words(dictionary: &str) -> Vec<Vec<u8>> {
    let unquote = |line: &str| {
        percent_encoding::percent_decode_str(&line[1..line.len() - 1].replace('%', "%25").replace("\\x", "%")).collect()
    };
    dictionary.lines().filter(|line| !line.starts_with('#')).map(unquote).collect()
}

fn any_word(words: &[Vec<u8>], random: &mut Rng) -> Vec<u8> {
    if random.u8(..12) == 0 { vec![random.u8(..)] } else { words[random.usize(..words.len())].clone() }
}

fn run<T>(check: fn(&[u8]) -> T, input: &[u8]) -> T {
    std::panic::catch_unwind(|| check(input)).unwrap_or_else(|_| panic!("for {}", input.escape_ascii()))
}

fn holds_for_random_words(check: fn(&[u8]), dictionary: &str, rounds: usize) {
    let (words, mut random) = (words(dictionary), Rng::with_seed(9));
    for _ in 0..rounds {
        let input: Vec<u8> = (0..random.usize(..24)).flat_map(|_| any_word(&words, &mut random)).collect();
        run(check, &input);
    }
}

/// For a strict format, in which random words would seldom get past the first bytes. The check says if it accepts.
fn holds_for_edited_examples(check: fn(&[u8]) -> bool, dictionary: &str, rounds: usize) {
    let (examples, parts) = dictionary.split_once("# Words").expect("examples, and then words");
    let (examples, words, mut random) = (words(examples), words(parts.trim_start()), Rng::with_seed(9));
    for example in &examples {
        assert!(run(check, example), "{} is refused", example.escape_ascii());
    }
    let mut accepted = 0;
    for _ in 0..rounds {
        let mut input = examples[random.usize(..examples.len())].clone();
        for _ in 0..random.usize(1..4) {
            let anywhere = random.usize(..=input.len());
            let line_start = input[..anywhere].iter().rposition(|byte| *byte == b'\n').map_or(0, |end| end + 1);
            let start = if random.bool() { anywhere } else { line_start };
            let end = input.len().min(start + [0, 0, 1, 2][random.usize(..4)]);
            input.splice(start..end, if random.u8(..8) == 0 { Vec::new() } else { any_word(&words, &mut random) });
        }
        accepted += usize::from(run(check, &input));
    }
    assert!((rounds / 20..rounds - rounds / 20).contains(&accepted), "{accepted} of {rounds} inputs are accepted");
}

macro_rules! properties {
    ($($name:ident: $holds:ident($rounds:expr),)*) => {
        const SEEDED: &[&str] = &[$(stringify!($name)),*];
        $(
            #[test]
            fn $name() {
                $holds(checks::$name, include_str!(concat!("../../fuzz/dictionaries/", stringify!($name))), $rounds);
            }
        )*
    };
}

properties! {
    robots: holds_for_random_words(1000),
    path: holds_for_random_words(30_000),
    user_agent: holds_for_random_words(20_000),
    forwarded: holds_for_random_words(20_000),
    log_line: holds_for_random_words(20_000),
    pass: holds_for_random_words(2000),
    additions: holds_for_random_words(3000),
    signature: holds_for_random_words(10_000),
    small_parsers: holds_for_random_words(40000),
    request_head: holds_for_edited_examples(10_000),
    response_head: holds_for_edited_examples(5000),
    chunked_response: holds_for_edited_examples(5000),
    chunked_request: holds_for_edited_examples(5000),
    proxy_header: holds_for_edited_examples(10_000),
}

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

#[test]
fn an_addition_frees_no_crawler_from_a_group_that_only_google_gives_it() {
    checks::additions(b"Googlebot Smartphone\nDisallow: /a\n|Googlebot-Image\nDisallow: /b\n");
}
