//! What the built binary needs and manages at scale: memory, reloads, replay and the shared store.

#[path = "../tests/support/mod.rs"]
mod support;
mod workload;

use std::io::{BufWriter, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use support::*;
use workload::{Rules, cpu_seconds, median};

const CLIENTS: usize = 5000;

fn main() {
    sites(1);
    sites(1000);
    scrape();
    replay("in visits", visits());
    replay("each with a new header", (0..CLIENTS).cycle());
    store();
}

fn sites(count: usize) {
    let (setup, rules) = (Setup::new(""), Rules::new(6, 54).robots_txt());
    for name in std::iter::once("example".into()).chain((1..count).map(|number| format!("site{number}"))) {
        setup.write(&format!("www/{name}/robots.txt"), &rules);
        setup.write_site(&name, &format!("robots = '../www/{name}/robots.txt'"));
    }
    let gate = setup.start();
    eventually("every copy is saved", || {
        std::fs::read_dir(setup.path("state/robots")).is_ok_and(|files| files.count() == count)
    });
    let (idle, compiled) = (gate.process.memory("VmRSS") >> 10, gate.process.log().matches("is in force").count());
    let delays = (0..20).map(|round| {
        let start = Instant::now();
        setup.write("www/example/robots.txt", format!("{rules}Disallow: /round{round}/\n"));
        gate.wait_for_status("NewBot", &format!("/round{round}/"), 403);
        start.elapsed().as_secs_f64() * 1000.0
    });
    let slowest = delays.fold(0.0, f64::max);
    let recompiled = gate.process.log().matches("is in force").count() - compiled;
    let descriptors = std::fs::read_dir(format!("/proc/{}/fdinfo", gate.process.id())).unwrap().flatten();
    let watches: usize = descriptors
        .map(|info| std::fs::read_to_string(info.path()).unwrap_or_default().matches("inotify wd").count())
        .sum();
    println!(
        "{count} sites: {idle} MiB idle, {watches} inotify watches; 20 changes recompiled {recompiled} files, the slowest in force after {slowest:.0} ms"
    );
}

fn scrape() {
    let setup = Setup::new("User-agent: *\nDisallow: /no\n");
    (0..10_000).for_each(|number| setup.write_site(&format!("site{number}"), ""));
    let gate = setup.start();
    for state in ["idle", "each with refusals"] {
        // Sets the peak back to what is in use now.
        std::fs::write(format!("/proc/{}/clear_refs", gate.process.id()), "5").unwrap();
        let before = gate.process.memory("VmRSS");
        let gzipped = get(gate.admin, "test", "/metrics", "Accept-Encoding: gzip\r\n").body.len() >> 10;
        let growth = gate.process.memory("VmHWM").saturating_sub(before) >> 10;
        let plain = gate.admin("/metrics").body.len() >> 10;
        println!("10,000 sites, {state}: /metrics is {plain} KiB, or {gzipped} KiB gzipped, which takes {growth} MiB");
        let mut client = Client::connect(gate.proxy);
        for (number, who) in (0..10_000).flat_map(|number| [(number, GPTBOT), (number, GOOGLEBOT)]) {
            client.get(who, "/no", &format!("Host: site{number}.org\r\n"));
        }
        // Saves the history, so that this does not count as the scrape's.
        gate.admin("/");
    }
}

/// Who sends each request, as on a site: 50 visits at once, of 1 to 20 requests, by clients in Zipf's proportions.
fn visits() -> impl Iterator<Item = usize> {
    let (mut random, mut under_way) = (fastrand::Rng::with_seed(8), [(0, 0); 50]);
    std::iter::repeat_with(move || {
        let (client, left) = &mut under_way[random.usize(..50)];
        if *left == 0 {
            (*client, *left) = ((CLIENTS as f64).powf(random.f64()) as usize - 1, random.u8(1..=20));
        }
        *left -= 1;
        *client
    })
}

fn replay(shape: &str, clients: impl Iterator<Item = usize>) {
    const LINES: usize = 10_000_000;
    let rules = Rules::new(166, 54);
    let (setup, requests) = (Setup::new(&rules.robots_txt()), rules.mix(CLIENTS));
    let mut log = BufWriter::new(std::fs::File::create(setup.path("access.log")).unwrap());
    for (number, client) in clients.take(LINES).enumerate() {
        let (user_agent, path) = (&requests[client].0, &requests[number % CLIENTS].1);
        let time = jiff::Timestamp::from_second(1_767_571_200 + number as i64 / 20)
            .unwrap()
            .strftime("%d/%b/%Y:%H:%M:%S +0000");
        writeln!(log, "192.0.2.{} - - [{time}] \"GET {path} HTTP/1.1\" 200 5120 \"-\" \"{user_agent}\"", client % 250)
            .unwrap();
    }
    log.into_inner().unwrap().sync_all().unwrap();
    for cores in ["0", "0,1"] {
        let runs = [(); 3].map(|()| {
            let (start, mut peak) = (Instant::now(), 0);
            let arguments = [
                "-c",
                cores,
                BINARY,
                "replay",
                "--json",
                "--robots",
                &setup.arg("robots.txt"),
                &setup.arg("access.log"),
            ];
            let mut replay = Process::start(Command::new("taskset").args(arguments), &setup.path("report.json"));
            while replay.exited().is_none() {
                peak = replay.try_memory("VmHWM").unwrap_or(peak);
                std::thread::sleep(Duration::from_millis(20));
            }
            assert!(replay.log().contains(&format!("\"requests\": {LINES}")));
            (LINES as f64 / start.elapsed().as_secs_f64(), peak >> 10)
        });
        let peak = runs.iter().map(|(_, peak)| *peak).max().unwrap();
        println!(
            "replay of {LINES} lines, {shape}, on cores {cores}: {:.0} lines a second, {peak} MiB at most",
            median(runs.map(|(rate, _)| rate).into())
        );
    }
}

/// The store's own processor time for each charge, which is what bounds a fleet.
fn store() {
    let (setup, port) = (Setup::new("User-agent: *\nRequest-rate: 1000000/1s"), free_port());
    let flags = ["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""];
    let redis = Process::start(Command::new("redis-server").args(flags), &setup.path("redis.out")).wait_for_port(port);
    let door = free_port();
    setup.write_main("threads = 1", &format!("[[listen]]\naddress = '127.0.0.1:{door}'\nmode = 'forward-auth'\n[store]\nurl = 'redis://127.0.0.1:{port}'\ntimeout = '5s'"));
    let gate = setup.start();
    for connections in ["-c1", "-c64"] {
        let reading = || (gate.metric("store_charges_total", &[("result", "shared")]), cpu_seconds(redis.id()));
        let headers =
            ["Host: example.org", "User-Agent: GPTBot", "X-Forwarded-Uri: /"].map(|header| format!("-H{header}"));
        let before = reading();
        let load = Command::new("wrk")
            .args(["-t1", connections, "-d4"])
            .args(headers)
            .arg(format!("http://127.0.0.1:{door}"))
            .stdout(Stdio::null())
            .status();
        assert!(load.unwrap().success());
        let (charges, busy) = (reading().0 - before.0, reading().1 - before.1);
        println!(
            "store, wrk {connections}: {:.0} charges a second seen, {:.0} for each second of the store's processor",
            charges / 4.0,
            charges / busy
        );
    }
}
