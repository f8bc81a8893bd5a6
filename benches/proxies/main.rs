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
use peers::{NAMES, Peer, Stage};
use support::{GOOGLEBOT, GPTBOT};
use workload::{CHROME, LARGE, Rules, median};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    if let Ok(settings) = std::env::var(floor::VARIABLE) {
        return floor::serve(&settings);
    }
    let setting = |name: &str, usual: u32| std::env::var(name).map_or(usual, |value| value.parse().unwrap());
    let (rounds, seconds, only) =
        (setting("BENCH_ROUNDS", 11), setting("BENCH_SECONDS", 1), std::env::var("BENCH_LOAD").unwrap_or_default());
    let (usual, large) = (Rules::new(166, 54), Rules::new(166, LARGE));
    let one =
        |user_agent: &str, refused| vec![(user_agent.to_owned(), "/articles/2026/a-page.html".to_owned(), refused)];
    let loads = [
        (&usual, Load { name: "browser passes", requests: one(CHROME, false), http2: false }),
        (&usual, Load { name: "crawler passes", requests: one(GOOGLEBOT, false), http2: false }),
        (&usual, Load { name: "refusal", requests: one(GPTBOT, true), http2: false }),
        (&usual, Load { name: "mix of 5,000", requests: usual.mix(5000), http2: false }),
        (&large, Load { name: "mix, 31,843 rules", requests: large.mix(5000), http2: false }),
        (&usual, Load { name: "TLS, HTTP/2", requests: one(CHROME, false), http2: true }),
    ];

    println!(
        "Medians of {rounds} runs of {seconds} s. Each cell: requests per CPU second / p99 latency / peak memory, as robotgate's figure over the peer's.\n"
    );
    println!("| Load | robotgate | {} |\n|---|---|---|---|---|", NAMES[1..].join(" | "));
    for (rules, load) in loads.iter().filter(|(_, load)| load.name.contains(&only)) {
        let stage = Stage::new(rules);
        let mut peers = stage.start_peers();
        peers.iter().for_each(|peer| load.check_answers(peer, &stage));
        let mut runs: [Vec<Run>; NAMES.len()] = Default::default();
        for round in 0..rounds as usize {
            for place in (0..peers.len()).map(|place| (place + round) % peers.len()) {
                runs[place].push(load.run(&peers[place], &stage, seconds));
            }
        }
        let ours = &runs[0];
        let ratios = peers.iter().zip(&runs).skip(1).map(|(peer, theirs)| {
            // Round by round, since a shared machine's speed drifts.
            let ratio = |figure: fn(&Run) -> f64| {
                median(ours.iter().zip(theirs).map(|(ours, theirs)| figure(ours) / figure(theirs)).collect())
            };
            let (rate, latency) = (ratio(|run| run.per_cpu_second), ratio(|run| run.p99_milliseconds));
            format!("**{rate:.2}** / {latency:.2} / {:.2}", mebibytes(&peers[0]) / mebibytes(peer))
        });
        println!(
            "| {} | {:.1} µs / {:.1} ms / {:.0} MiB | {} |",
            load.name,
            median(ours.iter().map(|run| 1e6 / run.per_cpu_second).collect()),
            median(ours.iter().map(|run| run.p99_milliseconds).collect()),
            mebibytes(&peers[0]),
            ratios.collect::<Vec<_>>().join(" | ")
        );
        // A build that records its profile writes it only on a clean exit.
        peers[0].process.stop();
    }
}

fn mebibytes(peer: &Peer) -> f64 {
    peer.process.memory("VmHWM") as f64 / 1024.0
}
