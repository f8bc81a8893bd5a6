//! robotgate beside nginx, HAProxy, pingora with no rules and another robotgate: one core each, in interleaved runs.
//!
//! docs/performance.md has the method, and the variables that choose what runs.

#[path = "../../tests/support/mod.rs"]
mod support;
#[path = "../workload/mod.rs"]
mod workload;

mod choice;
mod floor;
mod idle;
mod load;
mod peers;
mod plan;
mod stage;

use std::process::ExitCode;

use choice::{Choice, Rival};
use load::{Load, Run};
use peers::{Peer, Position};
use plan::Variant;
use stage::Stage;
use workload::{CHROME, LARGE, Rules, median};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Markdown, with robotgate's own figure and then its ratio to each rival's.
struct Table {
    head: String,
    rows: String,
}

fn main() -> ExitCode {
    if let Ok(settings) = std::env::var(floor::VARIABLE) {
        floor::serve(&settings);
    } else if let Err(mistake) = compare() {
        eprintln!("{mistake}");
        return ExitCode::FAILURE;
    }
    ExitCode::SUCCESS
}

fn compare() -> Result<(), String> {
    let choice = Choice::from_environment()?;
    let (usual, large) = (Rules::new(166, 54), Rules::new(166, LARGE));
    let (loads, variants) = (plan::loads(&usual, &large), plan::variants(&usual));
    let names = loads.iter().map(|(_, load)| load.name).chain(variants.iter().map(|variant| variant.load.name));
    choice.check_loads(&names.chain(idle::PROTOCOLS.map(|(name, _)| name)).collect::<Vec<_>>())?;

    println!("Medians of {} runs of {} s.", choice.rounds, choice.seconds);
    compare_with_peers(&choice, &loads);
    if choice.rivals.contains(&Rival::Defaults) {
        compare_settings(&choice, &usual, &variants);
    }
    compare_idle_connections(&choice, &usual);
    Ok(())
}

fn compare_with_peers(choice: &Choice, loads: &[(&Rules, Load)]) {
    let rivals = choice.among(&[Rival::Baseline, Rival::Floor, Rival::Nginx, Rival::Haproxy]);
    let mut speed = Table::new("Requests per CPU second. Above 1, robotgate is better.", &rivals);
    let mut latency = Table::new("Latency, 99th percentile. Below 1, robotgate is better.", &rivals);
    let mut memory = Table::new("Peak memory. Below 1, robotgate is better.", &rivals);
    for (rules, load) in loads.iter().filter(|(_, load)| choice.has_load(load.name)) {
        let stage = Stage::new(rules);
        let mut peers = vec![stage.start_at(load.position, "robotgate", &choice.binary)];
        let has_crawlers = load.requests.iter().any(|request| request.user_agent != CHROME);
        peers.extend(rivals.iter().map(|rival| stage.start_rival(*rival, load.position, has_crawlers, choice)));
        let runs = take_turns(choice, &stage, &peers.iter().map(|peer| (peer, load)).collect::<Vec<_>>());

        let cpu_time = own_median(&runs, |run| run.cpu_microseconds);
        speed.add(load.name, format!("{cpu_time:.1} µs"), ratios(&rivals, &runs, |run| 1.0 / run.cpu_microseconds));
        if load.position != Position::Edge {
            let cells = ratios(&rivals, &runs, |run| 1.0 / run.own_cpu_microseconds);
            let cpu_time = own_median(&runs, |run| run.own_cpu_microseconds);
            speed.add(&format!("{}, robotgate's part", load.name), format!("{cpu_time:.1} µs"), cells);
        }
        let p99 = own_median(&runs, |run| run.p99_milliseconds);
        latency.add(load.name, format!("{p99:.1} ms"), ratios(&rivals, &runs, |run| run.p99_milliseconds));
        let peak = peers[0].peak_mebibytes();
        let shares = peers[1..].iter().map(|peer| format!("{:.2}", peak / peer.peak_mebibytes()));
        memory.add(load.name, format!("{peak:.0} MiB"), shares);

        // A build that records its profile writes it only on a clean exit.
        peers[0].process.stop();
    }
    [speed, latency, memory].iter().for_each(Table::print);
}

fn compare_settings(choice: &Choice, rules: &Rules, variants: &[Variant]) {
    let rivals = choice.among(&[Rival::Defaults, Rival::Baseline]);
    let mut table =
        Table::new("CPU time per request and peak memory with a setting. Below 1, robotgate is better.", &rivals);
    let mut speed = Table::new("Requests per second with a setting. Above 1, robotgate is better.", &rivals);
    for Variant { changes, load, default_load } in variants.iter().filter(|variant| choice.has_load(variant.load.name))
    {
        let stage = Stage::new(rules);
        let own = stage.start_robotgate("robotgate", &choice.binary, *changes);
        let default = stage.start_rival(Rival::Defaults, Position::Edge, true, choice);
        let baseline = choice.baseline.as_ref().map(|binary| stage.start_robotgate("baseline", binary, *changes));
        let mut turns = vec![(&own, load), (&default, default_load)];
        turns.extend(baseline.iter().map(|baseline| (baseline, load)));
        let runs = take_turns(choice, &stage, &turns);
        let cpu_time = own_median(&runs, |run| run.cpu_microseconds);
        let own_figures = format!("{cpu_time:.1} µs, {:.0} MiB", own.peak_mebibytes());
        table.add(load.name, own_figures, ratios(&rivals, &runs, |run| run.cpu_microseconds));
        if changes.has_two_cores {
            let rate = own_median(&runs, |run| run.requests_per_second);
            speed.add(load.name, format!("{rate:.0}"), ratios(&rivals, &runs, |run| run.requests_per_second));
        }
    }
    table.print();
    speed.print();
}

fn compare_idle_connections(choice: &Choice, rules: &Rules) {
    let title = "Memory for each connection. Below 1, robotgate is better.";
    let mut table = Table::new(title, &choice.among(&[Rival::Baseline]));
    for (name, protocol) in idle::PROTOCOLS.into_iter().filter(|(name, _)| choice.has_load(name)) {
        eprintln!("Measuring: {name}");
        let measure = |binary: &String| idle::kibibytes_each(&Stage::new(rules), binary, protocol);
        let own = measure(&choice.binary);
        let share = choice.baseline.as_ref().map(measure).map(|theirs| format!("{:.2}", own / theirs));
        table.add(name, format!("{own:.1} KiB"), share);
    }
    table.print();
}

/// Gives each peer's runs, in the order of `turns`. Each round starts with another peer.
fn take_turns(choice: &Choice, stage: &Stage, turns: &[(&Peer, &Load)]) -> Vec<Vec<Run>> {
    eprintln!("Measuring: {}", turns[0].1.name);
    turns.iter().for_each(|(peer, load)| load.check_answers(peer, stage));
    let mut runs: Vec<Vec<Run>> = turns.iter().map(|_| Vec::new()).collect();
    for round in 0..choice.rounds {
        for place in (0..turns.len()).map(|place| (place + round) % turns.len()) {
            let (peer, load) = turns[place];
            runs[place].push(load.run(peer, stage, choice.seconds));
        }
    }
    runs
}

fn own_median(runs: &[Vec<Run>], figure: fn(&Run) -> f64) -> f64 {
    median(runs[0].iter().map(figure).collect())
}

/// Round by round, since a shared machine's speed drifts. `runs` has robotgate's first, and then the rivals'.
fn ratios(rivals: &[Rival], runs: &[Vec<Run>], figure: fn(&Run) -> f64) -> Vec<String> {
    let cell = |(rival, theirs): (&Rival, &Vec<Run>)| {
        let mut rounds: Vec<f64> =
            runs[0].iter().zip(theirs).map(|(own, theirs)| figure(own) / figure(theirs)).collect();
        rounds.sort_by(f64::total_cmp);
        // Two builds differ by little, so the reader must be able to tell that from noise.
        let range = match rival {
            Rival::Baseline => format!(" ({:.2} to {:.2})", rounds[0], rounds[rounds.len() - 1]),
            _ => String::new(),
        };
        format!("{:.2}{range}", median(rounds))
    };
    rivals.iter().zip(&runs[1..]).map(cell).collect()
}

impl Table {
    fn new(title: &str, rivals: &[Rival]) -> Self {
        let columns: String = rivals.iter().map(|rival| format!(" ÷ {} |", rival.name())).collect();
        let rule = "---|".repeat(rivals.len());
        Self { head: format!("\n{title}\n\n| Load | robotgate |{columns}\n|---|---|{rule}"), rows: String::new() }
    }

    fn add(&mut self, name: &str, own: String, ratios: impl IntoIterator<Item = String>) {
        let ratios: String = ratios.into_iter().map(|ratio| format!(" {ratio} |")).collect();
        self.rows += &format!("\n| {name} | {own} |{ratios}");
    }

    fn print(&self) {
        if !self.rows.is_empty() {
            println!("{}{}", self.head, self.rows);
        }
    }
}
