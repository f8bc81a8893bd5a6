//! The fuzz targets' properties, on seeded input made of each format's own words.

mod checks;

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
    ($($name:ident: $rounds:expr),*) => {$(
        #[test]
        fn $name() {
            holds(checks::$name, include_str!(concat!("../../fuzz/dictionaries/", stringify!($name))), $rounds);
        }
    )*};
}

properties!(robots: 1000, path: 30_000, user_agent: 20_000, forwarded: 20_000, log_line: 20_000);
