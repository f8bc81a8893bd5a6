//! robotgate beside nginx, HAProxy and pingora with no rules: one core each, in interleaved runs.
//!
//! The proxy has core 0; the load and the origin share core 1. BENCH_ROUNDS, BENCH_SECONDS and
//! BENCH_LOAD (part of a load's name) shorten a run.

#[path = "../../tests/support/mod.rs"]
mod support;
#[path = "../workload/mod.rs"]
mod workload;

mod floor;
mod load;
mod peers;

use load::{Load, Run};
use peers::{LARGE_PATH, NAMES, Peer, Stage};
use support::{GOOGLEBOT, GPTBOT};
use workload::{CHROME, LARGE, Rules, median};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// What a site adds for the browser check, a rate of its own and a share of the origin. None of them refuses here.
const FEATURES: &str = "origin.robot_concurrency = 1000\nbrowser_check = {}\n\
    [[rates]]\nrate = '1000000/1s'\nclasses = ['search', 'browser']\n";

/// A browser's own headers, without which the check would doubt it.
const NAVIGATION: &str = "Accept-Language: en\r\nAccept-Encoding: gzip\r\nUpgrade-Insecure-Requests: 1\r\n";

const PAGE: &str = "/articles/2026/a-page.html";

struct Settings {
    rounds: u32,
    seconds: u32,
    only: String,
}

fn main() {
    if let Ok(settings) = std::env::var(floor::VARIABLE) {
        return floor::serve(&settings);
    }
    let setting = |name: &str, usual: u32| std::env::var(name).map_or(usual, |value| value.parse().unwrap());
    let only = std::env::var("BENCH_LOAD").unwrap_or_default();
    let settings = Settings { rounds: setting("BENCH_ROUNDS", 11), seconds: setting("BENCH_SECONDS", 1), only };
    println!("Medians of {} runs of {} s.", settings.rounds, settings.seconds);
    compare_with_peers(&settings);
    compare_with_itself(&settings);
}

fn compare_with_peers(settings: &Settings) {
    let (usual, large) = (Rules::new(166, 54), Rules::new(166, LARGE));
    let loads = [
        (&usual, Load::one("A browser passes", CHROME, PAGE)),
        (&usual, Load::one("A crawler passes", GOOGLEBOT, PAGE)),
        (&usual, Load::of("A crawler is refused", vec![(GPTBOT.into(), PAGE.into(), true)])),
        (&usual, Load::of("Mixed requests", usual.mix(5000))),
        (&large, Load::of("Mixed requests, 31,843 rules", large.mix(5000))),
        (&usual, Load { body_bytes: 1 << 20, ..Load::one("A response of 1 MiB", CHROME, LARGE_PATH) }),
        (&usual, Load { http2: true, ..Load::one("TLS and HTTP/2", CHROME, PAGE) }),
    ];
    let titles = ["Requests per CPU second", "Latency, 99th percentile", "Peak memory"];
    let columns = NAMES[1..].join(" | ÷ ");
    let mut tables =
        titles.map(|title| format!("\n{title}\n\n| Load | robotgate | ÷ {columns} |\n|---|---|---|---|---|"));
    for (rules, load) in loads.iter().filter(|(_, load)| load.name.contains(&settings.only)) {
        let stage = Stage::new(rules);
        let mut peers = stage.start_peers();
        let runs = take_turns(settings, &stage, &peers.iter().map(|peer| (peer, load)).collect::<Vec<_>>());
        let (ours, others) = (&runs[0], || runs[1..].iter());
        let rows: [(String, Vec<f64>); 3] = [
            (cpu_time(ours), others().map(|theirs| ratio(ours, theirs, |run| run.per_cpu_second)).collect()),
            (
                format!("{:.1} ms", median(ours.iter().map(|run| run.p99_milliseconds).collect())),
                others().map(|theirs| ratio(ours, theirs, |run| run.p99_milliseconds)).collect(),
            ),
            (
                format!("{:.0} MiB", mebibytes(&peers[0])),
                peers[1..].iter().map(|peer| mebibytes(&peers[0]) / mebibytes(peer)).collect(),
            ),
        ];
        for (table, (own, ratios)) in tables.iter_mut().zip(rows) {
            let ratios: String = ratios.iter().map(|ratio| format!(" {ratio:.2} |")).collect();
            *table += &format!("\n| {} | {own} |{ratios}", load.name);
        }
        // A build that records its profile writes it only on a clean exit.
        peers[0].process.stop();
    }
    println!("{}", tables.join("\n"));
}

/// Each against robotgate as a proxy for the same client, with the default settings.
fn compare_with_itself(settings: &Settings) {
    let rules = Rules::new(166, 54);
    let stage = Stage::new(&rules);
    let browser = |name| Load { headers: NAVIGATION.into(), ..Load::one(name, CHROME, PAGE) };
    let crawler = |name| Load::one(name, GOOGLEBOT, PAGE);
    let question = Load { headers: format!("X-Forwarded-Uri: {PAGE}\r\n"), body_bytes: 0, ..crawler("") };
    let variants = [
        (browser("A browser, with all three features"), ["", "", FEATURES], None),
        (crawler("A crawler, with all three features"), ["", "", FEATURES], None),
        (crawler("A crawler, by forward-auth"), ["", "mode = 'forward-auth'", ""], Some(&question)),
        (crawler("A crawler, without the short path"), ["short_path = false", "", ""], None),
    ];
    println!("\n| Variant | CPU time per request | ÷ the default proxy |\n|---|---|---|");
    for (load, changes, own_load) in variants.iter().filter(|(load, ..)| load.name.contains(&settings.only)) {
        let [variant, default] =
            [("variant", *changes), ("default", [""; 3])].map(|(name, changes)| stage.start_robotgate(name, changes));
        let runs = take_turns(settings, &stage, &[(&variant, own_load.unwrap_or(load)), (&default, load)]);
        let cost = ratio(&runs[0], &runs[1], |run| 1.0 / run.per_cpu_second);
        println!("| {} | {} | {cost:.2} |", load.name, cpu_time(&runs[0]));
    }
}

fn take_turns(settings: &Settings, stage: &Stage, turns: &[(&Peer, &Load)]) -> Vec<Vec<Run>> {
    turns.iter().for_each(|(peer, load)| load.check_answers(peer, stage));
    let mut runs: Vec<Vec<Run>> = turns.iter().map(|_| Vec::new()).collect();
    for round in 0..settings.rounds as usize {
        for place in (0..turns.len()).map(|place| (place + round) % turns.len()) {
            let (peer, load) = turns[place];
            runs[place].push(load.run(peer, stage, settings.seconds));
        }
    }
    runs
}

/// Round by round, since a shared machine's speed drifts.
fn ratio(ours: &[Run], theirs: &[Run], figure: fn(&Run) -> f64) -> f64 {
    median(ours.iter().zip(theirs).map(|(ours, theirs)| figure(ours) / figure(theirs)).collect())
}

fn cpu_time(runs: &[Run]) -> String {
    format!("{:.1} µs", median(runs.iter().map(|run| 1e6 / run.per_cpu_second).collect()))
}

fn mebibytes(peer: &Peer) -> f64 {
    peer.process.memory("VmHWM") as f64 / 1024.0
}
